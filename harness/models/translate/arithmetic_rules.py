"""Rules for activations, arithmetic and products of matrices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from harness.contract.tensors import Array
from harness.models.model import UnsupportedOpsError
from harness.models.translate.tracing import Call, Traced, Tracer


def _chained(op: str) -> Callable[[Tracer, Call], Traced]:
    """Returns the rule that folds any number of operands with this operator."""

    def rule(tracer: Tracer, call: Call) -> Traced:
        operands = list(call.inputs)
        if call.opset < 7 and "axis" in call.attributes:
            # Before opset 7 the second operand is aligned at `axis`, and not at the end.
            second = operands[1]
            shape = [*second.shape, *[1] * (len(operands[0].shape) - call.attributes["axis"] - len(second.shape))]
            operands[1] = tracer.reshape(second, shape) if isinstance(second, Traced) else second.reshape(shape)
        operands.sort(key=lambda operand: op in ("Add", "Mul", "Max") and not isinstance(operand, Traced))
        result: Traced = functools.reduce(functools.partial(tracer.elementwise, op), operands)
        return result

    return rule


def _negate(tracer: Tracer, x: Any) -> Any:
    return tracer.elementwise("Mul", x, -1) if isinstance(x, Traced) else -x


def _min(tracer: Tracer, call: Call) -> Any:
    negated = [_negate(tracer, each) for each in call.inputs]
    return _negate(tracer, _chained("Max")(tracer, Call("Max", call.opset, negated, {}, 1)))


def _leaky_relu(tracer: Tracer, x: Traced, slope: Any) -> Traced:
    positive = tracer.unary("Relu", x)
    return tracer.elementwise("Add", positive, tracer.elementwise("Mul", tracer.elementwise("Sub", x, positive), slope))


def _prelu(tracer: Tracer, call: Call) -> Traced:
    slope = call.inputs[1]
    by_channel = call.opset < 7 and isinstance(slope, np.ndarray) and slope.ndim == 1
    return _leaky_relu(tracer, call.x, slope.reshape(-1, *[1] * (call.x.rank - 2)) if by_channel else slope)


def _elu(tracer: Tracer, x: Traced, alpha: float) -> Traced:
    positive = tracer.unary("Relu", x)
    below = tracer.elementwise("Sub", tracer.unary("Exp", tracer.elementwise("Sub", x, positive)), 1)
    return tracer.elementwise("Add", positive, tracer.elementwise("Mul", below, alpha))


def _selu(tracer: Tracer, call: Call) -> Traced:
    y = _elu(tracer, call.x, call.setting("alpha", default=1.6732631921768188))
    return tracer.elementwise("Mul", y, call.setting("gamma", default=1.0507010221481323))


def _clip(tracer: Tracer, call: Call) -> Any:
    low, high = (np.ravel(call.setting(*each))[0] for each in (("min", 1, -math.inf), ("max", 2, math.inf)))
    # Exporters write the largest float32 for "no bound", which other dtypes can't hold.
    if high > 1e38:
        return call.x if low < -1e38 else tracer.elementwise("Max", call.x, low)
    if low < -1e38:
        return _negate(tracer, tracer.elementwise("Max", _negate(tracer, call.x), -high))
    return tracer.unary("Clip", call.x, min=float(low), max=float(high))


def _hard_sigmoid(tracer: Tracer, x: Traced, alpha: float, beta: float) -> Traced:
    return tracer.unary("Clip", tracer.elementwise("Add", tracer.elementwise("Mul", x, alpha), beta), min=0.0, max=1.0)


def _power(tracer: Tracer, call: Call) -> Traced:
    exponent = np.asarray(call.constant(1))
    if exponent.size != 1 or exponent.ndim > call.x.rank:
        raise UnsupportedOpsError("with more than one exponent")
    if exponent.item() == 2:
        return tracer.elementwise("Mul", call.x, call.x)
    return tracer.unary("Pow", call.x, exponent=float(exponent.item()))


def _softmax(tracer: Tracer, call: Call) -> Traced:
    """Translates a softmax. The neutral graph has it along the rows of a matrix."""
    x = call.x
    axis = call.axis(1 if call.opset < 13 else -1)
    # Before opset 13 it spans all axes from `axis` on.
    order = list(range(x.rank)) if call.opset < 13 else [*(each for each in range(x.rank) if each != axis), axis]
    width = math.prod(x.shape[axis:]) if call.opset < 13 else x.shape[axis]
    moved = tracer.transpose(x, order)
    rows = tracer.unary(call.op, tracer.reshape(moved, [math.prod(x.shape) // width, width]), axis=1)
    return tracer.transpose(tracer.reshape(rows, moved.shape), np.argsort(order).tolist())


def _reduce(tracer: Tracer, call: Call) -> Traced:
    x, axes = call.x, call.setting("axes", 1)
    if call.op in ("ReduceL2", "ReduceSumSquare"):
        x = tracer.elementwise("Mul", x, x)
    if not axes:
        axes = [] if call.setting("noop_with_empty_axes") else range(x.rank)
    axes = [axis % x.rank for axis in axes]
    y = tracer.mean(x, axes) if call.op == "ReduceMean" else tracer.sum(x, axes)
    if call.op == "ReduceL2":
        y = tracer.unary("Pow", y, exponent=0.5)
    if call.setting("keepdims", default=1):
        return y
    return tracer.reshape(y, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _logical_not(tracer: Tracer, truth: Any) -> Traced:
    """Negates truth values, which are 0 and 1."""
    return tracer.elementwise("Sub", 1, truth)


def _or_equal(tracer: Tracer, less: Any, more: Any) -> Traced:
    return tracer.elementwise("Add", tracer.elementwise("Less", less, more), tracer.elementwise("Equal", less, more))


def _cast(tracer: Tracer, call: Call) -> Traced:
    x, to = call.x, call.result_dtype
    if to.kind == "b":
        return x if x.dtype.kind == "b" else _logical_not(tracer, tracer.elementwise("Equal", x, 0))
    if to.kind == "f" and to.itemsize > 1:
        return tracer.as_floats(x)
    if x.dtype.kind == "b" or (x.dtype.kind in "iu" and to.kind == "i" and to.itemsize >= 4):
        return x
    raise UnsupportedOpsError(f"from {x.dtype} to {to}")


def _dense(tracer: Tracer, x: Traced, weight: Array, bias: Array | None) -> Traced:
    """Adds a dense layer, whose weight is outputs by inputs."""
    if weight.shape[1] != x.shape[-1]:
        raise ValueError(f"its weight takes {weight.shape[1]} features, and its input has {x.shape[-1]}")
    rows = tracer.reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]])
    biases = np.zeros(len(weight), weight.dtype) if bias is None else np.broadcast_to(bias, (1, len(weight)))[0]
    factors = tracer.weight("Gemm", "weight", weight)
    added = tracer.weight("Gemm", "bias", biases, trainable=bias is not None)
    y = tracer.node("Gemm", [rows, factors, added], [rows.shape[0], len(weight)], transB=1)
    return tracer.reshape(y, [*x.shape[:-1], len(weight)])


def _product(tracer: Tracer, a: Any, b: Any) -> Traced:
    """Multiplies as NumPy's matmul does. The neutral one takes two stacks of matrices with the same leading axes."""
    left, right = list(a.shape), list(b.shape)
    rows, columns = left[-2:-1], right[-1:] if len(right) > 1 else []
    left, right = left if rows else [1, *left], right if columns else [*right, 1]
    if left[-1] != right[-2]:
        raise ValueError(f"the shapes {list(a.shape)} and {list(b.shape)} can't be multiplied")
    leading = list(np.broadcast_shapes(tuple(left[:-2]), tuple(right[:-2])))
    stack = leading or [1]
    operands = [tracer.expand(tracer.reshape(x, shape), [*stack, *shape[-2:]]) for x, shape in ((a, left), (b, right))]
    return tracer.reshape(tracer.node("MatMul", operands, [*stack, left[-2], right[-1]]), [*leading, *rows, *columns])


def _matmul(tracer: Tracer, call: Call) -> Traced:
    a, b = call.inputs
    return _dense(tracer, a, b.T, None) if isinstance(b, np.ndarray) and b.ndim == 2 else _product(tracer, a, b)


def _gemm(tracer: Tracer, call: Call) -> Traced:
    (a, b), bias = call.inputs[:2], call.inputs[2] if len(call.inputs) > 2 else None
    alpha, beta = call.setting("alpha", default=1.0), call.setting("beta", default=1.0)
    if len(a.shape) != 2 and call.opset > 9:
        raise UnsupportedOpsError("on what is no matrix")
    # Early exporters left the flattening to Gemm.
    x = tracer.reshape(a, [a.shape[0], math.prod(a.shape[1:])])
    x = tracer.transpose(x, [1, 0]) if call.setting("transA") else x
    if isinstance(b, np.ndarray):
        weight = (b if call.setting("transB") else b.T) * alpha
        if not isinstance(bias, Traced) and (bias is None or bias.ndim < 2 or len(bias) == 1):
            return _dense(tracer, x, weight, None if bias is None else bias * beta)
        y = _dense(tracer, x, weight, None)
    else:
        y = _scaled(tracer, _product(tracer, x, tracer.transpose(b, [1, 0]) if call.setting("transB") else b), alpha)
    return y if bias is None or not beta else tracer.elementwise("Add", y, _scaled(tracer, bias, beta))


def _scaled(tracer: Tracer, x: Any, factor: float) -> Any:
    return x if factor == 1 else tracer.elementwise("Mul", x, factor)


def _einsum(tracer: Tracer, call: Call) -> Traced:
    written, arrow, wanted = call.setting("equation").replace(" ", "").partition("->")
    terms = written.split(",")
    if "." in written or len(terms) > 2 or any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedOpsError("with an ellipsis, a diagonal or more than two operands")
    wanted = wanted if arrow else "".join(sorted(letter for letter in "".join(terms) if written.count(letter) == 1))
    operands = [tracer.constant(each) for each in call.inputs]
    sizes = {
        letter: size
        for term, x in zip(terms, operands, strict=True)
        for letter, size in zip(term, x.shape, strict=True)
    }

    def arranged(x: Traced, term: str, *groups: str) -> Traced:
        """Gives an operand one axis for each group of letters. Any other letter is summed over."""
        kept = "".join(groups)
        summed = [axis for axis, letter in enumerate(term) if letter not in kept]
        x = tracer.transpose(tracer.sum(x, summed), [*map(term.index, kept), *summed])
        return tracer.reshape(x, [math.prod(sizes[letter] for letter in group) for group in groups])

    if len(terms) == 1:
        return arranged(operands[0], terms[0], *wanted)
    left, right = terms
    both = "".join(letter for letter in wanted if letter in left and letter in right)
    inner = "".join(letter for letter in left if letter in right and letter not in wanted)
    rows, columns = ("".join(letter for letter in wanted if letter in term and letter not in both) for term in terms)
    y = _product(
        tracer, arranged(operands[0], left, both, rows, inner), arranged(operands[1], right, both, inner, columns)
    )
    letters = both + rows + columns
    return arranged(tracer.reshape(y, [sizes[letter] for letter in letters]), letters, *wanted)


def _cumulative_sum(tracer: Tracer, call: Call) -> Traced:
    x = call.x
    if np.ravel(call.setting("axis", 1))[0] % x.rank != x.rank - 1:
        raise UnsupportedOpsError("along another axis than the last")
    counted = np.tri(x.shape[-1], k=-call.setting("exclusive", default=0))
    return _product(tracer, x, counted if call.setting("reverse") else counted.T)


RULES: dict[str, Callable[[Tracer, Call], Any]] = {
    **{op: _chained(op) for op in ("Add", "Sub", "Mul", "Div", "Max")},
    **dict.fromkeys(
        ("Erf", "Exp", "Log", "Relu", "Sigmoid", "Softplus", "Tanh"), lambda tracer, call: tracer.unary(call.op, call.x)
    ),
    "Abs": lambda tracer, call: _leaky_relu(tracer, call.x, -1),
    "And": _chained("Mul"),
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Elu": lambda tracer, call: _elu(tracer, call.x, call.setting("alpha", default=1.0)),
    "Equal": _chained("Equal"),
    "Gelu": lambda tracer, call: tracer.unary("Gelu", call.x, approximate=call.setting("approximate", default="none")),
    "Greater": lambda tracer, call: tracer.elementwise("Less", *reversed(call.inputs)),
    "GreaterOrEqual": lambda tracer, call: _or_equal(tracer, *reversed(call.inputs)),
    "HardSigmoid": lambda tracer, call: _hard_sigmoid(
        tracer, call.x, call.setting("alpha", default=0.2), call.setting("beta", default=0.5)
    ),
    "HardSwish": lambda tracer, call: tracer.elementwise("Mul", call.x, _hard_sigmoid(tracer, call.x, 1 / 6, 0.5)),
    "IsNaN": lambda tracer, call: _logical_not(tracer, tracer.elementwise("Equal", call.x, call.x)),
    "LeakyRelu": lambda tracer, call: _leaky_relu(tracer, call.x, call.setting("alpha", default=0.01)),
    "Less": _chained("Less"),
    "LessOrEqual": lambda tracer, call: _or_equal(tracer, *call.inputs),
    "LogSoftmax": _softmax,
    "Mean": lambda tracer, call: tracer.elementwise("Div", _chained("Add")(tracer, call), len(call.inputs)),
    "Min": _min,
    "Neg": lambda tracer, call: _negate(tracer, call.x),
    "Not": lambda tracer, call: _logical_not(tracer, call.x),
    "Or": _chained("Max"),
    "Pow": _power,
    "PRelu": _prelu,
    "Reciprocal": lambda tracer, call: tracer.elementwise("Div", 1, call.x),
    **dict.fromkeys(("ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare"), _reduce),
    "Selu": _selu,
    "Softmax": _softmax,
    "Sqrt": lambda tracer, call: tracer.unary("Pow", call.x, exponent=0.5),
    "Sum": _chained("Add"),
    "Swish": lambda tracer, call: tracer.elementwise(
        "Mul", call.x, tracer.unary("Sigmoid", tracer.elementwise("Mul", call.x, call.setting("alpha", default=1.0)))
    ),
    "Where": lambda tracer, call: tracer.elementwise("Where", *call.inputs),
    "CumSum": _cumulative_sum,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _matmul,
}
