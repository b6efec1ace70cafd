"""Small media files, written with PyAV, and a stand-in for speech that needs no model."""

import struct
from fractions import Fraction

import av
import numpy as np

from spefe_hf.media.decoding import iter_pictures
from spefe_hf.media.recognition import BLANK, HOP, LETTERS
from spefe_hf.media.sound import SAMPLE_RATE, iter_sound
from spefe_hf.media.spelling import spell


def write_media(path, sound=None, pictures=None, times=None, rotation=0, sound_start=0.0, **options):
    """`pictures` are RGB arrays, shown at `times` or 25 a second. The player must turn them by `rotation`."""
    with av.open(str(path), "w", container_options=options) as container:
        if pictures is not None:
            height, width = pictures[0].shape[:2]
            codec = "libvpx" if path.suffix == ".webm" else "mpeg4"
            video = container.add_stream(codec, rate=25, bit_rate=4_000_000, width=width, height=height)
            video.codec_context.time_base = Fraction(1, 1000)
        if sound is not None:
            codec = {".mp4": "aac", ".m4a": "aac", ".webm": "libopus"}.get(path.suffix, "pcm_s16le")
            audio = container.add_stream(codec, rate=SAMPLE_RATE, layout="mono")
            for start in range(0, len(sound), 1600):
                frame = av.AudioFrame.from_ndarray(
                    np.float32(sound[None, start : start + 1600]), "flt", "mono"
                )
                frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
                frame.pts = start + round(sound_start * SAMPLE_RATE)
                container.mux(audio.encode(frame))
            container.mux(audio.encode())
        if pictures is not None:
            for k, picture in enumerate(pictures):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
                frame.pts, frame.time_base = round(1000 * (times[k] if times else k / 25)), Fraction(1, 1000)
                container.mux(video.encode(frame))
            container.mux(video.encode())
    if rotation:
        _set_rotation(path, rotation)
    return path


def _set_rotation(path, degrees):
    """Writes the matrix in the header of an MP4's first track, which PyAV can do only from release 18."""
    content = bytearray(path.read_bytes())
    cos, sin = (round(65536 * part(np.radians(degrees))) for part in (np.cos, np.sin))
    struct.pack_into(
        ">5i", content, content.index(b"tkhd", content.rindex(b"moov")) + 44, cos, -sin, 0, sin, cos
    )
    path.write_bytes(content)


def read_sound(path):
    return np.concatenate(list(iter_sound(path)))


def read_pictures(path):
    return [np.asarray(picture.image()) for picture in iter_pictures(path, 1000)]


def silence(seconds):
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)


def grey_pictures(count):
    return [np.full((48, 64, 3), 128, np.uint8)] * count


def say(script):
    """Sound in which each letter is one frame at a level of its own, and each (word, start, end) in it.

    `script` is words, with `_` for a pause of a second.
    """
    levels, words = [0] * 10, []
    for word in script.split():
        if word == "_":
            levels += [0] * 50
        elif letters := spell(word):
            start = len(levels)
            for letter in letters:
                levels += [1 + LETTERS.index(letter), 0, 0]
            words.append((word, start / 50, len(levels) / 50))
            levels += [0] * 3
    return np.repeat(np.float32([*levels, *[0] * 10]) / 32, HOP), words


def hear(samples):
    """`score_letters` for the sound that `say` makes."""
    levels = (32 * np.median(samples[: len(samples) // HOP * HOP].reshape(-1, HOP), 1)).round().astype(int)
    scores = np.full((len(levels), BLANK + 1), -12, np.float32)
    scores[np.arange(len(levels)), np.where(levels > 0, levels - 1, BLANK)] = 0
    return scores
