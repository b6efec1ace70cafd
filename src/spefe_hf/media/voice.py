"""Pitch, voicing, energy and spectral shape for each 10 ms of sound."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from transformers.audio_utils import mel_filter_bank

from .sound import SAMPLE_RATE

VOICE_FEATURES = (
    "pitch",  # semitones above REFERENCE_PITCH, interpolated through unvoiced frames
    "pitch_change",  # semitones since the frame before, without sign; 0 unless both are voiced
    "voiced",  # 0 or 1, so a word's mean is its voiced share
    "periodicity",  # 0 for noise, 1 for a pure tone
    "energy",  # dB relative to full scale
    "spectral_centroid",  # kHz
    "spectral_flatness",  # dB; 0 for white noise
    "spectral_tilt",  # dB of 1 to 5 kHz over what lies below
    "spectral_flux",  # dB by which the mel bands moved since the frame before
    *(f"mfcc_{k}" for k in range(1, 13)),
)
LOWEST_PITCH, HIGHEST_PITCH, REFERENCE_PITCH = 60, 500, 160  # Hz
VOICED_PERIODICITY = 0.65

_HOP, _WINDOW, _FFT, _BANDS = 160, 400, 512, 26
_LONGEST_PERIOD, _SHORTEST_PERIOD = SAMPLE_RATE // LOWEST_PITCH + 1, SAMPLE_RATE // HIGHEST_PITCH
_HERTZ = np.fft.rfftfreq(_FFT, 1 / SAMPLE_RATE)
_MEL = mel_filter_bank(len(_HERTZ), _BANDS, 50, 7600, SAMPLE_RATE)
_COSINES = np.cos(np.pi / _BANDS * np.outer(np.arange(_BANDS) + 0.5, np.arange(1, 13))) * (2 / _BANDS) ** 0.5
_FLOOR = 1e-10


def measure_voice(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(frames, 21) VOICE_FEATURES, and the (frames, 2) seconds that each frame stands for."""
    count, span, margin = max(1, len(samples) // _HOP), _WINDOW + _LONGEST_PERIOD, (_WINDOW - _HOP) // 2
    spans = sliding_window_view(np.pad(samples.astype(float), (margin, span)), span)[::_HOP][:count]
    spans = spans - spans.mean(1, keepdims=True)
    frames = spans[:, :_WINDOW]

    hertz, periodicity = _track_pitch(spans)
    voiced, semitones = periodicity > VOICED_PERIODICITY, 12 * np.log2(hertz / REFERENCE_PITCH)
    steps = np.arange(count)
    pitch = np.interp(steps, steps[voiced], semitones[voiced]) if voiced.any() else np.zeros(count)
    change = abs(np.diff(pitch, prepend=pitch[0])) * (voiced & np.roll(voiced, 1))
    change[change > 3] = 0  # no voice moves that fast: the tracker jumped to another harmonic

    power = abs(np.fft.rfft(frames * np.hanning(_WINDOW), _FFT)) ** 2 + _FLOOR
    bands = _decibels(power @ _MEL)
    low, high = power[:, _HERTZ < 1000].sum(1), power[:, (_HERTZ >= 1000) & (_HERTZ < 5000)].sum(1)
    features = [
        pitch,
        change,
        voiced,
        periodicity,
        _decibels((frames**2).mean(1) + _FLOOR),
        power @ _HERTZ / power.sum(1) / 1000,
        _decibels(power).mean(1) - _decibels(power.mean(1)),
        _decibels(high / low),
        abs(np.diff(bands, axis=0, prepend=bands[:1])).mean(1),
        bands @ _COSINES,
    ]
    return np.column_stack(features).astype(np.float32), (steps[:, None] + [0, 1]) * _HOP / SAMPLE_RATE


def _track_pitch(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hertz and periodicity by YIN (de Cheveigné and Kawahara, 2002): the first lag that repeats a frame."""
    lags = np.arange(_LONGEST_PERIOD + 1)
    products = np.fft.irfft(np.fft.rfft(spans, 1024) * np.fft.rfft(spans[:, :_WINDOW], 1024).conj())[:, lags]
    running = np.pad(np.cumsum(spans**2, 1), ((0, 0), (1, 0)))
    energies = running[:, lags + _WINDOW] - running[:, lags]
    difference = (energies[:, :1] + energies - 2 * products).clip(0)[:, 1:] + _FLOOR
    # (frames, lags from _SHORTEST_PERIOD - 1): each lag's difference over the mean of those up to it
    ratio = (difference * lags[1:] / difference.cumsum(1))[:, _SHORTEST_PERIOD - 2 :]
    before, at, after = ratio[:, :-2], ratio[:, 1:-1], ratio[:, 2:]
    dips = (at <= before) & (at <= after) & (at < at.min(1, keepdims=True) + 0.1)
    best = np.arange(len(spans)), np.where(dips.any(1), dips.argmax(1), at.argmin(1))
    before, at, after = before[best], at[best], after[best]
    shift = ((before - after) / (2 * (before - 2 * at + after)).clip(_FLOOR)).clip(-1, 1)  # a parabola's tip
    return SAMPLE_RATE / (_SHORTEST_PERIOD + best[1] + shift), (1 - at).clip(0, 1)


def _decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power)
