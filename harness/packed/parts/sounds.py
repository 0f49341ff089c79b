"""Turns sounds into waveforms, as they are or as wav2vec2's feature extractor does."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from harness.packed.parts.resampling import resample

INPUT_NAME = "input_values"
DTYPE = "float32"
RATE = 16000
# Sounds are padded to the length that was timed, and may have so many samples at most.
LENGTH = 16000
MOST_SAMPLES = 16000
PAD_VALUE = 0.0
STANDARDISES = True


def encode(examples: Sequence[tuple[int, Any]]) -> dict[str, Any]:
    """Returns the model's input for a batch of sounds. Each is its rate, and one channel's samples from -1 to 1."""
    sounds = [resample(samples, rate, RATE) for rate, samples in examples]
    length = max(LENGTH, *map(len, sounds))
    if length > MOST_SAMPLES:
        raise ValueError(
            f"A sound lasts {length / RATE:g} s, and the model takes {MOST_SAMPLES / RATE:g} s at most. Shorten it."
        )
    if STANDARDISES:
        sounds = [(each - each.mean()) / np.sqrt(each.var() + 1e-7) for each in sounds]
    padded = [np.pad(each, (0, length - len(each)), constant_values=PAD_VALUE) for each in sounds]
    return {INPUT_NAME: np.array(padded, DTYPE)}
