"""Gives each example its own part of the model's outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from harness.packed.parts.adapter import run

# An input with the axis that holds the examples. For each output: that axis, and the rows of one example along it.
BATCHED: tuple[str, int] | None = None
OUTPUT_AXES: dict[str, tuple[int, int]] = {}
# These have a row for each token.
PADDED: list[str] = []


def outputs_by_example(inputs: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns each example's outputs, without padding. An output with no axis for them goes whole to each."""
    count = inputs[BATCHED[0]].shape[BATCHED[1]] if BATCHED else 1
    answers: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, output in run(inputs).items():
        (axis, rows), values = OUTPUT_AXES.get(name, (0, 0)), np.array(output)
        parts = [values] * count
        if rows and values.shape[axis] == rows * count:
            parts = [each.squeeze(axis) if rows == 1 else each for each in np.split(values, count, axis)]
        elif rows and count > 1:
            raise ValueError(f"The size of {name} depends on the data, so it can't be split. Pack a run with batch=1.")
        for row, part in enumerate(parts):
            answers[row][name] = part[inputs["attention_mask"][row] != 0] if name in PADDED else part
    return answers
