"""Rules for activations and arithmetic."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from harness.models.onnx_import.tracing import Call, LackingError, Traced, Tracer


def _chained(op: str) -> Callable[[Tracer, Call], Traced]:
    def rule(tracer: Tracer, call: Call) -> Traced:
        operands = list(call.inputs)
        if call.opset < 7 and "axis" in call.attributes:
            # Before opset 7 the second operand is aligned at `axis`, and not at the end.
            second = operands[1]
            shape = [*second.shape, *[1] * (len(operands[0].shape) - call.attributes["axis"] - len(second.shape))]
            operands[1] = tracer.reshape(second, shape) if isinstance(second, Traced) else second.reshape(shape)
        operands.sort(key=lambda operand: op in ("Add", "Mul", "Max") and not isinstance(operand, Traced))
        result: Traced = functools.reduce(functools.partial(tracer.binary, op), operands)
        return result

    return rule


def _negated(tracer: Tracer, x: Any) -> Any:
    return tracer.binary("Mul", x, -1) if isinstance(x, Traced) else -x


def _least(tracer: Tracer, call: Call) -> Any:
    negated = [_negated(tracer, each) for each in call.inputs]
    return _negated(tracer, _chained("Max")(tracer, Call("Max", call.opset, negated, {}, 1)))


def _leaky(tracer: Tracer, x: Traced, slope: Any) -> Traced:
    positive = tracer.unary("Relu", x)
    return tracer.binary("Add", positive, tracer.binary("Mul", tracer.binary("Sub", x, positive), slope))


def _parametric(tracer: Tracer, call: Call) -> Traced:
    slope = np.asarray(call.constant(1))
    by_channel = call.opset < 7 and slope.ndim == 1
    return _leaky(tracer, call.x, slope.reshape(-1, *[1] * (call.x.rank - 2)) if by_channel else slope)


def _exponential(tracer: Tracer, x: Traced, alpha: float) -> Traced:
    positive = tracer.unary("Relu", x)
    below = tracer.binary("Sub", tracer.unary("Exp", tracer.binary("Sub", x, positive)), 1)
    return tracer.binary("Add", positive, tracer.binary("Mul", below, alpha))


def _scaled_exponential(tracer: Tracer, call: Call) -> Traced:
    y = _exponential(tracer, call.x, call.setting("alpha", default=1.6732631921768188))
    return tracer.binary("Mul", y, call.setting("gamma", default=1.0507010221481323))


def _clip(tracer: Tracer, call: Call) -> Any:
    low, high = (np.ravel(call.setting(*each))[0] for each in (("min", 1, -math.inf), ("max", 2, math.inf)))
    # Exporters write the largest float32 for "no bound", which other dtypes can't hold.
    if high > 1e38:
        return call.x if low < -1e38 else tracer.binary("Max", call.x, low)
    if low < -1e38:
        return _negated(tracer, tracer.binary("Max", _negated(tracer, call.x), -high))
    return tracer.unary("Clip", call.x, min=float(low), max=float(high))


def _hard_sigmoid(tracer: Tracer, x: Traced, alpha: float, beta: float) -> Traced:
    return tracer.unary("Clip", tracer.binary("Add", tracer.binary("Mul", x, alpha), beta), min=0.0, max=1.0)


def _gelu(tracer: Tracer, call: Call) -> Traced:
    x = call.x
    if call.setting("approximate") == "tanh":
        cubic = tracer.binary(
            "Mul", x, tracer.binary("Add", tracer.binary("Mul", tracer.binary("Mul", x, x), 0.044715), 1)
        )
        curve = tracer.unary("Tanh", tracer.binary("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = tracer.unary("Erf", tracer.binary("Mul", x, math.sqrt(0.5)))
    return tracer.binary("Mul", tracer.binary("Mul", x, 0.5), tracer.binary("Add", curve, 1))


def _power(tracer: Tracer, call: Call) -> Traced:
    exponent = np.asarray(call.constant(1))
    if exponent.size != 1:
        raise LackingError("with more than one exponent")
    if exponent.item() == 2:
        return tracer.binary("Mul", call.x, call.x)
    return tracer.unary("Pow", call.x, exponent=float(exponent.item()))


def _softmax(tracer: Tracer, call: Call) -> Traced:
    """The neutral graph has it along the rows of a matrix."""
    x = call.x
    axis = tracer.axis(x, call.setting("axis", default=1 if call.opset < 13 else -1))
    # Before opset 13 it spans all axes from `axis` on.
    order = list(range(x.rank)) if call.opset < 13 else [*(each for each in range(x.rank) if each != axis), axis]
    width = math.prod(x.shape[axis:]) if call.opset < 13 else x.shape[axis]
    moved = tracer.transpose(x, order)
    rows = tracer.unary(call.op, tracer.reshape(moved, [math.prod(x.shape) // width, width]), axis=1)
    return tracer.transpose(tracer.reshape(rows, moved.shape), np.argsort(order).tolist())


def _reduce(tracer: Tracer, call: Call) -> Traced:
    x, axes = call.x, call.setting("axes", 1)
    if not axes and call.setting("noop_with_empty_axes"):
        return x
    axes = [tracer.axis(x, axis) for axis in axes or range(x.rank)]
    y = tracer.mean(x, axes)
    if call.op == "ReduceSum":
        y = tracer.binary("Mul", y, math.prod(x.shape[axis] for axis in axes))
    if call.setting("keepdims", default=1):
        return y
    return tracer.reshape(y, [size for axis, size in enumerate(x.shape) if axis not in axes])


RULES: dict[str, Callable[[Tracer, Call], Any]] = {
    **{op: _chained(op) for op in ("Add", "Sub", "Mul", "Div", "Max")},
    **dict.fromkeys(("Erf", "Exp", "Relu", "Sigmoid", "Tanh"), lambda tracer, call: tracer.unary(call.op, call.x)),
    "Abs": lambda tracer, call: _leaky(tracer, call.x, -1),
    "Clip": _clip,
    "Elu": lambda tracer, call: _exponential(tracer, call.x, call.setting("alpha", default=1.0)),
    "Gelu": _gelu,
    "HardSigmoid": lambda tracer, call: _hard_sigmoid(
        tracer, call.x, call.setting("alpha", default=0.2), call.setting("beta", default=0.5)
    ),
    "HardSwish": lambda tracer, call: tracer.binary("Mul", call.x, _hard_sigmoid(tracer, call.x, 1 / 6, 0.5)),
    "LeakyRelu": lambda tracer, call: _leaky(tracer, call.x, call.setting("alpha", default=0.01)),
    "LogSoftmax": _softmax,
    "Mean": lambda tracer, call: tracer.binary("Div", _chained("Add")(tracer, call), len(call.inputs)),
    "Min": _least,
    "Neg": lambda tracer, call: _negated(tracer, call.x),
    "Pow": _power,
    "PRelu": _parametric,
    "Reciprocal": lambda tracer, call: tracer.binary("Div", 1, call.x),
    "ReduceMean": _reduce,
    "ReduceSum": _reduce,
    "Selu": _scaled_exponential,
    "Softmax": _softmax,
    "Sqrt": lambda tracer, call: tracer.unary("Pow", call.x, exponent=0.5),
    "Sum": _chained("Add"),
    "Swish": lambda tracer, call: tracer.binary(
        "Mul", call.x, tracer.unary("Sigmoid", tracer.binary("Mul", call.x, call.setting("alpha", default=1.0)))
    ),
}
