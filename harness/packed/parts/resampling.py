"""Resamples a sound. The parts for sounds get this function in place of their import of it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def resample(samples: Any, rate: int, wanted: int) -> Any:
    """Returns a sound at the wanted rate, by the polyphase filter that scipy.signal.resample_poly uses."""
    samples, common = np.asarray(samples, np.float32), math.gcd(rate, wanted)
    if rate == wanted:
        return samples
    up, down, half = wanted // common, rate // common, 10 * max(rate, wanted) // common
    taps = np.sinc(np.arange(-half, half + 1) / max(up, down)) * np.kaiser(2 * half + 1, 5.0)
    # Each row holds the taps that meet the samples in one phase.
    phases = np.pad(taps * up / taps.sum(), (0, -len(taps) % up)).reshape(-1, up).T
    width = phases.shape[1]
    result, padded = np.zeros(math.ceil(len(samples) * up / down), np.float32), np.pad(samples, width)
    for first in range(min(up, len(result))):
        start, phase = divmod(first * down + half, up)
        shape, strides = (len(result[first::up]), width), (down * padded.itemsize, padded.itemsize)
        windows = np.lib.stride_tricks.as_strided(padded[start + 1 :], shape, strides)
        result[first::up] = np.einsum("ij,j", windows, phases[phase, ::-1])
    return result
