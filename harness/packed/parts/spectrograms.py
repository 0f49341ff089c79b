"""Turns sounds into log-mel spectrograms, as Whisper's feature extractor does."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

import numpy as np

from harness.packed.parts.resampling import resample

MODEL = Path(__file__).parent / "model"
INPUT_NAME = "input_features"
DTYPE = "float32"
RATE = 16000
# In samples: the length of every sound once it is padded, that of a frame, and the step between two frames.
LENGTH = 480000
FRAME = 400
HOP = 160

mel_filters = np.load(MODEL / "mel_filters.npy")


def log_mel(samples: Any) -> Any:
    """Returns a sound's spectrogram, with a row for each band."""
    if len(samples) > LENGTH:
        raise ValueError(
            f"A sound lasts {len(samples) / RATE:g} s, and the model takes {LENGTH / RATE:g} s at most. Shorten it."
        )
    padded = np.pad(np.pad(samples, (0, LENGTH - len(samples))), FRAME // 2, "reflect")
    frames = padded[HOP * np.arange(LENGTH // HOP)[:, None] + np.arange(FRAME)]
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME + 1)[:-1])) ** 2
    logs = np.log10(np.maximum(mel_filters.T @ power.T, 1e-10))
    return (np.maximum(logs, logs.max() - 8) + 4) / 4


def encode(examples: Sequence[tuple[int, Any]]) -> dict[str, Any]:
    """Returns the model's input for a batch of sounds. Each is its rate, and one channel's samples from -1 to 1."""
    return {INPUT_NAME: np.array([log_mel(resample(samples, rate, RATE)) for rate, samples in examples], DTYPE)}
