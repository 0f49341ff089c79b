"""Gives each example its own part of the model's outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from harness.packed.parts.adapter import run

# An input with the axis that holds the examples, and that axis in each output.
BATCHED: tuple[str, int] | None = None
OUTPUT_AXES: dict[str, int] = {}
# These have a row for each token.
PADDED: list[str] = []


def predict_batch(inputs: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns each example's outputs, without padding. An output with no axis for them goes whole to each."""
    count = inputs[BATCHED[0]].shape[BATCHED[1]] if BATCHED else 1
    answers: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, output in run(inputs).items():
        axis, values = OUTPUT_AXES.get(name), np.array(output)
        for row, answer in enumerate(answers):
            answer[name] = values.take(row, axis) if axis is not None and values.shape[axis] == count else values
            if name in PADDED:
                answer[name] = answer[name][inputs["attention_mask"][row] != 0]
    return answers
