"""A local media file opened safely: its streams' frames on one clock, and its pictures upright."""

import errno
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from ..errors import ReaderError

MAX_SECONDS = 4 * 3600
MAX_PIXELS = 4096 * 4096
WORKING_SIDE = 1280  # the face models read crops of 256 pixels, so larger pictures only cost time
MAX_BAD_PACKETS = 5  # a stream that was cut without re-encoding often starts or ends with a broken packet

# Only containers that hold their own data. Playlists (HLS, DASH, concat, SDP) name other files and URLs.
CONTAINERS = "mov,matroska,avi,mpeg,mpegvideo,mpegts,flv,asf,ogg,wav,w64,aiff,caf,flac,mp3,aac,amr"
# Tags are often not UTF-8. PyAV 19 bears that by itself, and has dropped the option that asked for it.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
_UNSPECIFIED = 2  # FFmpeg's value for a colour tag that says nothing


class Recording(NamedTuple):
    path: Path
    seconds: float  # of its sound and pictures
    has_audio: bool
    has_video: bool


def probe(path: Path) -> Recording:
    """Decode nothing, and refuse what is unreadable or past the limits before any model loads."""
    with open_container(path) as container:
        audio, video = audio_stream(container), _video_stream(container)
        if audio is None and video is None:
            raise ValueError(f"{path} holds neither sound nor video. Give a video or audio recording.")
        for stream in (audio, video):
            if stream is not None and stream.codec_context is None:
                raise ValueError(f"{path} has {stream.type} in an unknown codec. Export it as MP4.")
        if video is not None:
            _check_size(path, video.codec_context.width, video.codec_context.height)
        seconds = _measure_seconds(path, container)
        return Recording(path, seconds, audio is not None, video is not None)


def _measure_seconds(path: Path, container: InputContainer) -> float:
    """The header's duration, unless there is none, as in a browser's WebM, or it counts subtitles too."""
    if container.duration and not (container.streams.subtitles or container.streams.data):
        check_duration(path, seconds := container.duration / av.time_base)
        return seconds
    origin, seconds = (container.start_time or 0) / av.time_base, 0.0
    for packet in _iter_packets(path, container):
        if packet.stream.type in ("audio", "video"):
            check_duration(path, seconds := max(seconds, _packet_end(packet) - origin))
    return seconds


@contextmanager
def open_container(path: Path, formats: str = CONTAINERS) -> Iterator[InputContainer]:
    """Python opens the file and FFmpeg may open nothing, so no name or content can reach a URL."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Give the path of a local file; URLs are not opened.")
    options = {"format_whitelist": formats, "protocol_whitelist": "none"}
    unreadable = (
        "is corrupt, or is not in a supported format (playlists are not followed). "
        "Check that it plays, and export it again."
    )
    with path.open("rb") as file:
        try:
            container = av.open(file, "r", container_options=options, **_ANY_TAGS)
        except av.FFmpegError as error:
            raise _explain(path, error, unreadable) from error
        except OSError as error:  # from `file`, which refuses FFmpeg's seek to before an empty file's start
            if error.errno == errno.EINVAL:
                raise ValueError(f"{path} {unreadable}") from error
            raise OSError(error.errno, error.strerror, str(path)) from error
        with container:
            try:
                yield container
            except av.FFmpegError as error:  # what the file's own data causes is explained where it is read
                raise ReaderError.on(path, error) from error


def _explain(path: Path, error: av.FFmpegError, damage: str) -> Exception:
    """Why FFmpeg could not read the file's data. It has many codes for damage, and few for anything else."""
    if isinstance(error, MemoryError | av.error.BugError | av.error.OptionNotFoundError):
        return ReaderError.on(path, error)
    lacking = av.error.PatchWelcomeError | av.error.ExperimentalError | av.error.DecoderNotFoundError
    if isinstance(error, lacking) or error.errno in (errno.ENOSYS, errno.ENOTSUP):
        return ValueError(
            f"{path} uses a feature that the FFmpeg in PyAV {av.__version__} lacks ({error.strerror}). "
            "Upgrade av, or convert the file to MP4 with H.264 and AAC."
        )
    return ValueError(f"{path} {damage}")


class Picture(NamedTuple):
    """A frame and the time for which it stands. `image` converts it, as many are never looked at."""

    path: Path
    start: float
    end: float
    frame: av.VideoFrame
    pixel_aspect: float
    reformatter: VideoReformatter

    def image(self, side: int = WORKING_SIDE) -> Image.Image:
        """In RGB, with neither side longer than `side`."""
        width, height = self.frame.width * self.pixel_aspect, self.frame.height
        scale = min(1.0, side / max(width, height))
        size = max(1, round(width * scale)), max(1, round(height * scale))
        try:
            image = Image.fromarray(self._to_rgb(*size))
        except av.FFmpegError as error:
            raise ReaderError.on(self.path, error) from error
        # Phones store the sensor's picture, with the turn that a player must apply.
        return image.rotate(self.frame.rotation, expand=True) if self.frame.rotation else image

    def _to_rgb(self, width: int, height: int) -> np.ndarray:
        try:
            return self.reformatter.reformat(self.frame, width, height, "rgb24").to_ndarray()
        except av.FFmpegError:
            # FFmpeg's scaler refuses rare colour tags. Without them, only the hues shift.
            for tag in ("colorspace", "color_primaries", "color_trc"):
                if hasattr(self.frame, tag):
                    setattr(self.frame, tag, _UNSPECIFIED)
            return self.reformatter.reformat(self.frame, width, height, "rgb24").to_ndarray()


def iter_pictures(path: Path, rate: float) -> Generator[Picture, None, None]:
    """About `rate` pictures a second at most. Each lasts until the next, whatever the frame rate."""
    with open_container(path) as container:
        stream = _video_stream(container)
        aspect, reformatter = float(stream.sample_aspect_ratio or 1), VideoReformatter()
        held, start, end = None, 0.0, 0.0
        for time, frame in iter_frames(path, container, stream):
            _check_size(path, frame.width, frame.height)
            if held is None:
                held, start = frame, time
            elif time - start >= 0.9 / rate:  # the slack takes every second frame of 30 a second for 15
                yield Picture(path, start, time, held, aspect, reformatter)
                held, start = frame, time
            end = time + max(_frame_seconds(frame), 1 / rate)
        if held is not None:
            yield Picture(path, start, end, held, aspect, reformatter)


def iter_frames(path: Path, container: InputContainer, stream: Any) -> Iterator[tuple[float, Any]]:
    """Each frame with its time in seconds, as a player shows it."""
    origin = (container.start_time or 0) / av.time_base
    end, bad_packets = 0.0, 0
    for packet in _iter_packets(path, container):
        if packet.stream is not stream:
            continue
        try:
            frames: list[Any] = packet.decode()
        except av.FFmpegError as error:
            frames, bad_packets = [], bad_packets + 1
            if bad_packets > MAX_BAD_PACKETS:
                damage = f"is corrupt: its {stream.type} breaks at {end:.1f} s. Export it again."
                raise _explain(path, error, damage) from error
        for frame in frames:
            time = end if frame.pts is None else frame.time - origin
            end = time + _frame_seconds(frame)
            check_duration(path, time)
            yield time, frame


def _iter_packets(path: Path, container: InputContainer) -> Iterator[Any]:
    reached = 0.0
    try:
        for packet in container.demux():
            reached = max(reached, _packet_end(packet))
            yield packet
    except av.FFmpegError as error:
        raise _explain(path, error, f"is corrupt: it breaks at {reached:.1f} s. Export it again.") from error
    except OSError as error:  # from the disk, and without the file's name
        raise OSError(error.errno, error.strerror, str(path)) from error
    # These two containers state their duration. Others leave it to an estimate, which proves nothing.
    stated = (container.duration or 0) / av.time_base
    if container.format.name.startswith(("mov", "matroska")) and reached < stated - 1:
        raise ValueError(
            f"{path} is cut short: it ends at {reached:.1f} s of {stated:.1f} s. Copy or download it again."
        )


def _packet_end(packet: av.Packet) -> float:
    return 0.0 if packet.pts is None else float((packet.pts + (packet.duration or 0)) * packet.time_base)


def _frame_seconds(frame: Any) -> float:
    if isinstance(frame, av.AudioFrame):
        return frame.samples / frame.sample_rate
    return float(frame.duration * (frame.time_base or 0))


def audio_stream(container: InputContainer) -> Any:
    return container.streams.best("audio")


def _video_stream(container: InputContainer) -> Any:
    cover = av.stream.Disposition.attached_pic  # the cover art of an audio file is no video of its speaker
    return next((stream for stream in container.streams.video if not stream.disposition & cover), None)


def check_duration(path: Path, seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ValueError(
            f"{path} is longer than the limit of {MAX_SECONDS // 3600} hours. Cut it into parts."
        )


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"{path} is {width} x {height}, past the limit of {MAX_PIXELS / 1e6:.1f} megapixels. "
            "Export it at 4K or less."
        )
