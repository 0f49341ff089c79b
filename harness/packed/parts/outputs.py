"""Gives each example its own part of the model's outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from harness.packed.parts.adapter import run

# The axis that holds the examples. An output that has none goes whole to each of them.
OUTPUT_AXES: dict[str, int | None] = {}
# These have a row for each token.
PADDED: list[str] = []


def predict_batch(inputs: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns each example's outputs, without the positions that are padding."""
    outputs = {name: np.array(each) for name, each in run(inputs).items()}
    count = max((outputs[name].shape[axis] for name, axis in OUTPUT_AXES.items() if axis is not None), default=1)
    answers = [
        {name: outputs[name] if axis is None else outputs[name].take(row, axis) for name, axis in OUTPUT_AXES.items()}
        for row in range(count)
    ]
    for name in PADDED:
        for answer, mask in zip(answers, inputs["attention_mask"]):
            answer[name] = answer[name][mask != 0]
    return answers
