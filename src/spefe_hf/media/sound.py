"""A recording's sound as one channel of samples."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from .decoding import audio_stream, check_duration, iter_frames, open_container

SAMPLE_RATE = 16_000
CLOCK_TOLERANCE = 0.1  # seconds by which sound may stray from its timestamps before it is put back on them


def iter_sound(path: Path) -> Iterator[np.ndarray]:
    """Mono float32 blocks at SAMPLE_RATE. Silence fills gaps, so sample n sounds at n / SAMPLE_RATE."""
    with open_container(path) as container:
        resampler, form, clock = av.AudioResampler(), None, 0.0
        for time, frame in iter_frames(path, container, audio_stream(container)):
            while time - clock > CLOCK_TOLERANCE:
                gap = min(time - clock, 10.0)
                yield np.zeros(round(gap * SAMPLE_RATE), np.float32)
                clock += gap
            if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
                resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
            clock += frame.samples / frame.sample_rate
            check_duration(path, clock)
            frame.pts = None
            yield from (np.nan_to_num(block.to_ndarray()[0]) for block in resampler.resample(frame))
        if form:
            yield from (np.nan_to_num(block.to_ndarray()[0]) for block in resampler.resample(None))
