"""Finds which part of each output belongs to which example of a batch."""

import contextlib

import numpy as np

from harness.errors import RigbenchError
from harness.models.budget import PreparationError
from harness.packing.repeating import Repeat
from harness.runs.all_answers import known_batch_axes
from harness.runs.prepare import run_model_task


def find_output_axes(repeat: Repeat) -> dict[str, int]:
    """Returns the axis that holds the examples, for each output that has one. A size alone is no proof of that."""
    run, every = repeat.run, [outputs for _, outputs in repeat.batches]
    steady = {name: x.shape for name, x in every[0].items() if all(each[name].shape == x.shape for each in every)}
    declared: dict[str, int] = getattr(repeat.model.source, "output_axes", {})
    if run.spec.batch == 1:
        # All is the one example's, so only an axis of size 1 is at stake.
        return {name: axis for name, shape in steady.items() if shape[(axis := declared.get(name, 0)) :][:1] == (1,)}
    with contextlib.suppress(PreparationError):
        if (known := run_model_task(run, lambda line: None, known_batch_axes)) is not None:
            return {name: axis for name, axis in known.items() if name in steady and axis < len(steady[name])}
    # The examples bear on each other, as in a file that is quantised dynamically. Only one with a free batch declares.
    can_declare = repeat.model.source_format == "onnx" and not repeat.model.fixed_batch
    axes = declared if can_declare else {name: 0 for name, shape in steady.items() if shape[:1] == (run.spec.batch,)}
    for name in sorted(every[0].keys() - axes.keys()):
        if not (every[1:] and all(np.array_equal(each[name], every[0][name]) for each in every)):
            raise RigbenchError(
                f"Nothing was packed, since nothing tells which part of the output {name} belongs to which example. "
                "Run it with batch=1, and pack that."
            )
    return {name: axis for name, axis in axes.items() if name in every[0]}
