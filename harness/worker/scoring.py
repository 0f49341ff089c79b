"""Answers all of the user's examples with the step that was timed, and keeps what scoring needs of each answer."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Mapping, Sequence

import numpy as np

from harness.contract.rows import RowWriter
from harness.contract.tensors import Array
from harness.worker.model_steps import answer_of, compile_steps
from harness.worker.session import Session

_MASK = "attention_mask"


def answer_all(
    session: Session,
    folder: str,
    outputs: Sequence[str],
    axes: Mapping[str, int],
    pooling: str | None,
    most_values: int,
) -> None:
    """Writes a row for each example into a numbered subfolder for each output.

    `axes` has the batch's axis in the outputs where that is known.
    An output is left unfinished if it has no axis for the batch, or if its shape depends on the example.
    """
    steps, batch = compile_steps(session, backward=False), session.job.batch
    dataset = steps.model.forms.dataset
    assert dataset
    writers = {name: RowWriter(Path(folder, str(number)), dataset.count) for number, name in enumerate(outputs)}
    with session.events.phase("scoring"):
        for start in range(0, dataset.count, batch):
            inputs = steps.model.dataset_inputs([(start + index) % dataset.count for index in range(batch)])
            masks = np.array(inputs[_MASK]) if dataset.batch_axes.get(_MASK) == 0 else [None] * batch
            steps.set_inputs(batch, inputs)
            answer = answer_of(steps[batch]).outputs
            for name in list(writers):
                examples = list(_by_example(answer.get(name), batch, axes.get(name, 0)))[: dataset.count - start]
                rows = [_digest(each, mask, pooling, most_values) for each, mask in zip(examples, masks)]
                if rows and writers[name].fits({"": rows[0][None]}):
                    writers[name].append({"": np.stack(rows)})
                else:
                    del writers[name]


def _by_example(output: Array | None, batch: int, usual_axis: int) -> Array:
    """Returns an output with its examples along the first axis, or nothing if no axis holds them."""
    if output is None or not (output := np.asarray(output)).size:
        return []
    axes = [axis for axis in (usual_axis, *range(output.ndim)) if output.shape[axis : axis + 1] == (batch,)]
    return np.moveaxis(output, axes[0], 0) if axes else []


def _digest(answer: Array, mask: Array, pooling: str | None, most_values: int) -> Array:
    """Reduces one example's answer to its pooled vector, or to evenly spread positions that are no padding."""
    answer = np.atleast_1d(answer).astype(np.float32 if answer.dtype.kind == "f" else np.int64)
    has_tokens = mask is not None and answer.ndim > 1 and mask.shape == answer.shape[:1] and mask.any()
    axis = 0 if has_tokens or pooling else int(np.argmax(answer.shape))
    positions = np.flatnonzero(mask) if has_tokens else np.arange(answer.shape[axis])
    if pooling:
        tokens = answer[positions]
        return {"mean": tokens.mean(0), "max": tokens.max(0), "first": tokens[0], "last": tokens[-1]}[pooling]
    if answer.ndim == 1:
        return answer
    # Every example gets as many, so a short text's positions are repeated.
    count = min(answer.shape[axis], math.ceil(most_values * answer.shape[axis] / answer.size))
    return np.take(answer, positions[(2 * np.arange(count) + 1) * len(positions) // (2 * count)], axis)
