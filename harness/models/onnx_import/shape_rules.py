"""Rules for the operators that move values and compute none."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from harness.models.onnx_import.tracing import Call, LackingError, Traced, Tracer


def _reshape(tracer: Tracer, call: Call) -> Traced:
    x = call.x
    shape = [size or x.shape[axis] for axis, size in enumerate(call.setting("shape", 1))]
    return tracer.reshape(x, [math.prod(x.shape) // -math.prod(shape) if size == -1 else size for size in shape])


def _flatten(tracer: Tracer, call: Call) -> Traced:
    shape, axis = call.x.shape, call.setting("axis", default=1)
    return tracer.reshape(call.x, [math.prod(shape[:axis]), math.prod(shape[axis:])])


def _squeeze(tracer: Tracer, call: Call) -> Traced:
    x, axes = call.x, call.setting("axes", 1)
    # Without axes, a batch of 1 would lose its own axis too.
    dropped = [axis % x.rank for axis in axes] if axes else [axis for axis in range(1, x.rank) if x.shape[axis] == 1]
    return tracer.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def _unsqueeze(tracer: Tracer, call: Call) -> Traced:
    axes, shape = call.setting("axes", 1), list(call.x.shape)
    for axis in sorted(axis % (call.x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return tracer.reshape(call.x, shape)


def _concat(tracer: Tracer, call: Call) -> Traced:
    if not all(isinstance(part, Traced) for part in call.inputs):
        raise LackingError("with a constant part")
    return tracer.concat(call.inputs, tracer.axis(call.x, call.setting("axis", default=1)))


def _slice(tracer: Tracer, call: Call) -> Traced:
    starts, ends = call.setting("starts", 1), call.setting("ends", 2)
    axes, steps = call.setting("axes", 3, range(len(starts))), call.setting("steps", 4, [1] * len(starts))
    return tracer.slice(
        call.x, dict(zip((axis % call.x.rank for axis in axes), map(slice, starts, ends, steps), strict=True))
    )


def _split(tracer: Tracer, call: Call) -> list[Traced]:
    axis = tracer.axis(call.x, call.setting("axis", default=0))
    sizes = call.setting("split", 1) or [math.ceil(call.x.shape[axis] / call.output_count)] * call.output_count
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [tracer.slice(call.x, {axis: slice(start, end)}) for start, end in edges]


def _picked(tracer: Tracer, x: Traced, axis: int, places: list[int]) -> list[Traced]:
    return [tracer.slice(x, {axis: slice(place, place + 1)}) for place in places]


def _gather(tracer: Tracer, call: Call) -> Traced:
    x, indices = call.x, np.asarray(call.constant(1))
    axis = tracer.axis(x, call.setting("axis", default=0))
    y = tracer.concat(_picked(tracer, x, axis, (indices.ravel() % x.shape[axis]).tolist()), axis)
    return tracer.reshape(y, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def _pad(tracer: Tracer, call: Call) -> Traced:
    x, pads, mode = call.x, call.setting("pads", 1), call.setting("mode", default="constant")
    before, after = np.zeros(x.rank, int), np.zeros(x.rank, int)
    axes = call.setting("axes", 3, list(range(x.rank)))
    before[axes], after[axes] = pads[: len(axes)], pads[len(axes) :]
    # A negative amount crops.
    cropped = (slice(max(0, -int(a)), size + min(0, int(b))) for a, b, size in zip(before, after, x.shape, strict=True))
    x = tracer.slice(x, dict(enumerate(cropped)))
    before, after = np.maximum(before, 0), np.maximum(after, 0)
    if mode == "constant":
        return tracer.pad(x, before.tolist(), after.tolist(), np.ravel(call.setting("value", 2, 0.0))[0])
    for axis in np.flatnonzero(before + after).tolist():
        size = x.shape[tracer.axis(x, axis)]
        places = np.pad(np.arange(size), (before[axis], after[axis]), mode).tolist()
        leading, trailing = places[: before[axis]], places[before[axis] + size :]
        x = tracer.concat([*_picked(tracer, x, axis, leading), x, *_picked(tracer, x, axis, trailing)], axis)
    return x


def _cast(tracer: Tracer, call: Call) -> Traced:
    if call.setting("to") not in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16):
        raise LackingError("to a type that is no float")
    return call.x


def _dropout(tracer: Tracer, call: Call) -> Traced:
    if call.setting("training_mode", 2):
        raise LackingError("in training mode")
    return call.x


RULES: dict[str, Callable[[Tracer, Call], Any]] = {
    "Cast": _cast,
    "Concat": _concat,
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Gather": _gather,
    "Identity": lambda tracer, call: call.x,
    "Pad": _pad,
    "Reshape": _reshape,
    "Shape": lambda tracer, call: np.array(call.x.shape[call.setting("start") : call.setting("end")], np.int64),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": lambda tracer, call: tracer.transpose(call.x, call.setting("perm", default=range(call.x.rank)[::-1])),
    "Unsqueeze": _unsqueeze,
}
