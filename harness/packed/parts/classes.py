"""Adds a label to a classifier's outputs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from harness.packed.parts.outputs import outputs_by_example

MODEL = Path(__file__).parent / "model"
OUTPUT = "logits"
ARE_PROBABILITIES = False
LABELS = json.loads((MODEL / "labels.json").read_bytes())


def predict_batch(inputs: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns each example's likeliest class and its probability, with the model's own outputs."""
    answers = []
    for outputs in outputs_by_example(inputs):
        row = outputs[OUTPUT].astype(np.float32).ravel()
        if not np.isfinite(row.max()):
            raise ValueError(f"The model's {OUTPUT} are not finite, so it has no label. Check the input's range.")
        score = row.max() if ARE_PROBABILITIES else 1 / np.exp(row - row.max()).sum()
        answers.append({"label": LABELS[row.argmax()], "score": score, **outputs})
    return answers
