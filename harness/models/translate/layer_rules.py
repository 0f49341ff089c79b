"""Rules for the operators that have weights or windows."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from harness.frozen import Frozen
from harness.models.model import UnsupportedOpsError
from harness.models.translate.tracing import Call, Traced, Tracer

# Below any activation, and still finite in float16.
_LOWEST = -60000.0


class _Window(Frozen):
    """The window of a convolution or a pooling. It has two dimensions: a one-dimensional one has a height of 1."""

    x: Traced
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]
    # How much further the last window reaches when sizes are rounded up.
    overhang: list[int]
    size: list[int]

    @property
    def is_symmetric(self) -> bool:
        return self.before == self.after and not any(self.overhang)

    def attributes(self, *, padded: bool) -> dict[str, Any]:
        return {"kernel_shape": self.kernel, "strides": self.strides, "pads": [0] * 4 if padded else self.before * 2}

    def padded(self, tracer: Tracer, value: float = 0.0) -> Traced:
        return tracer.pad(self.x, self.before, np.add(self.after, self.overhang).tolist(), value)

    def taps(self) -> list[dict[int, slice]]:
        by_axis = [
            [slice(index * gap, index * gap + (size - 1) * stride + 1, stride) for index in range(kernel)]
            for kernel, gap, size, stride in zip(self.kernel, self.dilations, self.size, self.strides, strict=True)
        ]
        return [{2: rows, 3: columns} for rows, columns in itertools.product(*by_axis)]


def _window(tracer: Tracer, call: Call, kernel: list[int]) -> _Window:
    rank = len(kernel)
    if rank not in (1, 2):
        raise UnsupportedOpsError(f"in {rank} dimensions")
    lift = 2 - rank
    x = tracer.reshape(call.x, [*call.x.shape[:2], *[1] * lift, *call.x.shape[2:]])
    kernel = [1] * lift + kernel
    strides, dilations = ([1] * lift + call.setting(name, default=[1] * rank) for name in ("strides", "dilations"))
    pads = call.setting("pads", default=[0] * 2 * rank)
    before, after = [0] * lift + pads[:rank], [0] * lift + pads[rank:]
    mode, overhang, size = call.setting("auto_pad", default="NOTSET"), [], []
    for axis, (extent, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        reach = (kernel[axis] - 1) * dilations[axis] + 1
        if mode.startswith("SAME"):
            total = max(0, (math.ceil(extent / stride) - 1) * stride + reach - extent)
            before[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after[axis] = total - before[axis]
        room = extent + before[axis] + after[axis] - reach
        count = room // stride + 1
        # A further window counts only if it starts before the trailing padding.
        if call.setting("ceil_mode") and room % stride and count * stride < extent + before[axis]:
            count += 1
        size.append(count)
        overhang.append(max(0, (count - 1) * stride - room))
    return _Window(x, kernel, strides, dilations, before, after, overhang, size)


def _restore_rank(tracer: Tracer, call: Call, y: Traced) -> Traced:
    return y if call.x.rank == 4 else tracer.reshape(y, [*y.shape[:2], y.shape[3]])


def _conv(tracer: Tracer, call: Call) -> Traced:
    weight, bias, group = call.constant(1), call.constant(2), call.setting("group", default=1)
    assert weight is not None
    window = _window(tracer, call, list(weight.shape[2:]))
    if weight.shape[1] * group != call.x.shape[1]:
        raise ValueError(f"its filters take {weight.shape[1] * group} channels, and its input has {call.x.shape[1]}")
    x = window.x if window.is_symmetric else window.padded(tracer)
    inputs: list[Traced | str] = [x, tracer.weight("Conv", "weight", weight.reshape(*weight.shape[:2], *window.kernel))]
    if bias is not None:
        inputs.append(tracer.weight("Conv", "bias", bias))
    attributes = window.attributes(padded=not window.is_symmetric) | {"dilations": window.dilations, "group": group}
    y = tracer.node("Conv", inputs, [x.shape[0], len(weight), *window.size], **attributes)
    return _restore_rank(tracer, call, y)


def _conv_transpose(tracer: Tracer, call: Call) -> Traced:
    """Translates it. The neutral one has no padding and no bias, so its result is cropped and shifted afterwards."""
    weight, bias, group = np.asarray(call.constant(1)), call.constant(2), call.setting("group", default=1)
    rank = weight.ndim - 2
    if rank not in (1, 2):
        raise UnsupportedOpsError(f"in {rank} dimensions")
    if call.setting("output_shape") or call.setting("auto_pad", default="NOTSET").startswith("SAME"):
        raise UnsupportedOpsError("that works out its own padding")
    if len(weight) != call.x.shape[1]:
        raise ValueError(f"its filters take {len(weight)} channels, and its input has {call.x.shape[1]}")
    lift = 2 - rank
    x = tracer.reshape(call.x, [*call.x.shape[:2], *[1] * lift, *call.x.shape[2:]])
    kernel = [1] * lift + list(weight.shape[2:])
    strides, dilations = ([1] * lift + call.setting(name, default=[1] * rank) for name in ("strides", "dilations"))
    size = [(x.shape[2 + i] - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1 for i in (0, 1)]
    filters = tracer.weight("ConvTranspose", "weight", weight.reshape(*weight.shape[:2], *kernel))
    shape, window = [x.shape[0], weight.shape[1] * group, *size], {"strides": strides, "dilations": dilations}
    if bias is not None:
        bias = tracer.weight("ConvTranspose", "bias", bias.reshape(1, -1, 1, 1))
    y = tracer.node("ConvTranspose", [x, filters], shape, kernel_shape=kernel, group=group, **window)
    pads = np.array(call.setting("pads", default=[0] * 2 * rank))
    y = tracer.pad(y, -pads[:rank], call.setting("output_padding", default=0) - pads[rank:])
    return _restore_rank(tracer, call, y if bias is None else tracer.node("Add", [y, bias], y.shape))


def _pool(tracer: Tracer, window: _Window, op: str, padding: float, combine: str, **attributes: Any) -> Traced:
    shape = [*window.x.shape[:2], *window.size]
    if window.dilations != [1, 1]:
        x = window.padded(tracer, padding)
        taps = [tracer.slice(x, tap) for tap in window.taps()]
        y = functools.reduce(functools.partial(tracer.elementwise, combine), taps)
        return y if op == "MaxPool" else tracer.elementwise("Div", y, math.prod(window.kernel))
    usual = window.is_symmetric and all(pad <= k // 2 for pad, k in zip(window.before, window.kernel, strict=True))
    x = window.x if usual else window.padded(tracer, padding)
    return tracer.node(op, [x], shape, **window.attributes(padded=not usual), **attributes)


def _max_pool(tracer: Tracer, call: Call) -> Traced:
    window = _window(tracer, call, call.setting("kernel_shape"))
    return _restore_rank(tracer, call, _pool(tracer, window, "MaxPool", _LOWEST, "Max"))


def _average_pool(tracer: Tracer, call: Call) -> Traced:
    window = _window(tracer, call, call.setting("kernel_shape"))
    y = _pool(tracer, window, "AveragePool", 0.0, "Add", count_include_pad=1)
    # The pooling divided by the whole window. This corrects the windows of which only a part counts.
    sides = list(zip(window.before, window.after, strict=True))
    counted = np.pad(np.ones(window.x.shape[2:]), sides, constant_values=call.setting("count_include_pad", default=0))
    counted = np.pad(counted, [(0, extra) for extra in window.overhang])
    share = np.mean([counted[tap[2], tap[3]] for tap in window.taps()], axis=0)
    return _restore_rank(tracer, call, y if (share == 1).all() else tracer.elementwise("Div", y, share))


def _global_max_pool(tracer: Tracer, call: Call) -> Traced:
    x = call.x
    area = math.prod(x.shape[2:])
    window = {"kernel_shape": [1, area], "strides": [1, 1], "pads": [0] * 4}
    y = tracer.node("MaxPool", [tracer.reshape(x, [*x.shape[:2], 1, area])], [*x.shape[:2], 1, 1], **window)
    return tracer.reshape(y, [*x.shape[:2], *[1] * (x.rank - 2)])


def _batch_normalization(tracer: Tracer, call: Call) -> Traced:
    x, op = call.x, "BatchNormalization"
    values = [np.asarray(call.constant(position)) for position in range(1, 5)]
    if call.setting("training_mode") or values[0].shape != (x.shape[1],):
        raise UnsupportedOpsError("in training mode or with statistics for each pixel")
    image = x if x.rank == 4 else tracer.reshape(x, [*x.shape[:2], 1, math.prod(x.shape[2:])])
    roles = ("scale", "bias", "mean", "variance")
    inputs = [
        tracer.weight(op, role, value, trainable=role in roles[:2]) for role, value in zip(roles, values, strict=True)
    ]
    y = tracer.node(op, [image, *inputs], image.shape, epsilon=call.setting("epsilon", default=1e-5))
    return tracer.reshape(y, x.shape)


def _layer_normalization(tracer: Tracer, call: Call) -> Traced:
    """Translates a layer normalisation. The neutral one is along the last axis."""
    x, axis = call.x, call.axis(-1)
    if not all(
        each is None or (isinstance(each, np.ndarray) and each.ndim <= x.rank - axis) for each in call.inputs[1:]
    ):
        return _standardise(tracer, call, range(axis, x.rank), [])
    rows = tracer.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    scale, bias = (
        np.broadcast_to(0.0 if value is None else value, x.shape[axis:]).reshape(*[1] * axis, -1)
        for value in (call.constant(1), call.constant(2))
    )
    inputs = [rows, tracer.constant(scale), tracer.constant(bias)]
    y = tracer.node("LayerNormalization", inputs, rows.shape, epsilon=call.setting("epsilon", default=1e-5))
    return tracer.reshape(y, x.shape)


def _standardise(tracer: Tracer, call: Call, axes: range, per_channel: list[int]) -> Traced:
    centred = tracer.elementwise("Sub", call.x, tracer.mean(call.x, axes))
    variance = tracer.mean(tracer.elementwise("Mul", centred, centred), axes)
    steadied = tracer.elementwise("Add", variance, call.setting("epsilon", default=1e-5))
    y = tracer.elementwise("Mul", centred, tracer.unary("Pow", steadied, exponent=-0.5))
    for op, value in zip(("Mul", "Add"), call.inputs[1:], strict=False):
        if value is not None:
            y = tracer.elementwise(op, y, tracer.reshape(value, [*value.shape, *per_channel]))
    return y


def _local_response_normalization(tracer: Tracer, call: Call) -> Traced:
    x, size = call.x, call.setting("size")
    area = math.prod(x.shape[2:])
    squares = tracer.reshape(tracer.elementwise("Mul", x, x), [x.shape[0], 1, x.shape[1], area])
    padded = tracer.pad(squares, [(size - 1) // 2, 0], [size // 2, 0])
    window = {"kernel_shape": [size, 1], "strides": [1, 1], "pads": [0] * 4, "count_include_pad": 1}
    mean = tracer.reshape(tracer.node("AveragePool", [padded], squares.shape, **window), x.shape)
    scaled = tracer.elementwise("Mul", mean, call.setting("alpha", default=1e-4))
    base = tracer.elementwise("Add", scaled, call.setting("bias", default=1.0))
    return tracer.elementwise("Mul", x, tracer.unary("Pow", base, exponent=-call.setting("beta", default=0.75)))


RULES: dict[str, Callable[[Tracer, Call], Any]] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_normalization,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": lambda tracer, call: tracer.mean(call.x, range(2, call.x.rank)),
    "GlobalMaxPool": _global_max_pool,
    "InstanceNormalization": lambda tracer, call: _standardise(
        tracer, call, range(2, call.x.rank), [1] * (call.x.rank - 2)
    ),
    "LayerNormalization": _layer_normalization,
    "LRN": _local_response_normalization,
    "MaxPool": _max_pool,
}
