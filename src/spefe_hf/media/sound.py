"""A recording's audio tracks, each as one channel of samples."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import av
import numpy as np

from .decoding import audio_stream, check_duration, iter_frames, open_container

SAMPLE_RATE = 16_000
CLOCK_TOLERANCE = 0.1  # seconds by which sound may stray from its timestamps before it is put back on them
MIX_SECONDS = 2  # how the channels are mixed is decided anew after this long
MOST_MIXED_CHANNELS = 8  # of more, some releases of FFmpeg drop those that they take for ceiling speakers
LEAST_MIX_POWER = 0.2  # of the loudest channel's. A mix that is weaker has lost the sound.


def list_tracks(path: Path) -> dict[int, bool]:
    """Whether each audio track can be decoded, by its number from 1. The one that players choose is first."""
    with open_container(path) as container:
        chosen = audio_stream(container).index
        tracks = sorted(enumerate(container.streams.audio, 1), key=lambda track: track[1].index != chosen)
        return {number: stream.codec_context is not None for number, stream in tracks}


def iter_sound(path: Path, track: int | None = None) -> Generator[np.ndarray, None, None]:
    """Mono float32 blocks at SAMPLE_RATE. Silence fills gaps, so sample n sounds at n / SAMPLE_RATE."""
    for _, blocks in groupby(_iter_channels(path, track), key=len):
        for block in _join_blocks(blocks, MIX_SECONDS * SAMPLE_RATE):
            yield _mix(block[0], block[1:])


def _join_blocks(blocks: Iterable[np.ndarray], samples: int) -> Iterator[np.ndarray]:
    """The same sound in blocks of `samples`, and a shorter last one."""
    held, count = [], 0
    for block in blocks:
        held.append(block)
        count += block.shape[-1]
        while count >= samples:
            whole, rest = np.split(np.concatenate(held, -1), [samples], -1)
            yield whole
            held, count = [rest], count - samples
    if count:
        yield np.concatenate(held, -1)


def _mix(standard: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """FFmpeg's mix, unless that lost the sound: it cancels opposite channels, and skips the bass one."""
    slopes = np.diff(channels.astype(float))  # so that rumble counts for little
    products = slopes @ slopes.T
    powers = products.diagonal()
    if (np.diff(standard.astype(float)) ** 2).sum() >= LEAST_MIX_POWER * powers.max(initial=0):
        return standard
    shares = products[powers.argmax()] / powers.max()  # how much of the loudest channel each one holds
    alike = shares**2 * powers.max() > powers / 4
    signs = np.where(alike, np.sign(shares * shares[alike][0]), 1)
    return (signs @ channels / abs(shares).sum()).astype(np.float32)


def _iter_channels(path: Path, track: int | None) -> Iterator[np.ndarray]:
    """(1 + channels, samples): FFmpeg's mix, and then each channel."""
    with open_container(path) as container:
        stream = container.streams.audio[track - 1] if track else audio_stream(container)
        resampler, form, clock = _Resampler(), None, 0.0
        for time, frame in iter_frames(path, container, stream):
            while time - clock > CLOCK_TOLERANCE:
                gap = min(time - clock, 10.0)
                yield np.zeros((1, round(gap * SAMPLE_RATE)), np.float32)
                clock += gap
            if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
                resampler = _Resampler()
            clock += frame.samples / frame.sample_rate
            check_duration(path, clock)
            frame.pts = None
            yield from resampler.resample(frame)
        if form:
            yield from resampler.resample(None)


class _Resampler:
    def __init__(self) -> None:
        self._apart, self._mixed = (
            av.AudioResampler("flt", layout, SAMPLE_RATE) for layout in (None, "mono")
        )

    def resample(self, frame: av.AudioFrame | None) -> Iterator[np.ndarray]:
        apart = [block.to_ndarray().reshape(block.samples, -1).T for block in self._apart.resample(frame)]
        mixed = [np.zeros_like(block[:1]) for block in apart]
        if frame is None or len(frame.layout.channels) <= MOST_MIXED_CHANNELS:
            with suppress(av.FFmpegError):  # FFmpeg mixes only the layouts that it knows
                mixed = [block.to_ndarray() for block in self._mixed.resample(frame)] or mixed
        return (np.nan_to_num(np.vstack(rows)) for rows in zip(mixed, apart, strict=True))
