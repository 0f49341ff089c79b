"""Turns a classifier's output into a label."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from harness.packed.parts.adapter import run

MODEL = Path(__file__).parent / "model"
OUTPUT = "logits"
ARE_PROBABILITIES = False
LABELS = json.loads((MODEL / "labels.json").read_bytes())


def predict_batch(inputs: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns each example's likeliest class, with its probability and the model's own output."""
    answers = []
    for row in np.array(run(inputs)[OUTPUT], np.float32).reshape(-1, len(LABELS)):
        shares = row if ARE_PROBABILITIES else np.exp(row - row.max())
        best = row.argmax()
        answers.append({"label": LABELS[best], "score": shares[best] / shares.sum(), OUTPUT: row})
    return answers
