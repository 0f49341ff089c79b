"""The operators in NumPy. Each returns its output, and a function from that output's gradient to its inputs'."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from harness.worker.graph import Node
from harness.worker.network import Array

Backward = Callable[[Array], Sequence[Array | None]]
Result = tuple[Array, Backward]


def _padded(node: Node, x: Array, value: float = 0.0) -> Array:
    top, left, bottom, right = node["pads"]
    return np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=value)


def _taps(node: Node) -> Iterator[tuple[Any, ...]]:
    """For each place in the window, the index of the padded input that it sees across all windows."""
    (rows, columns), (down, across) = node.shape[2:], node["strides"]
    row_gap, column_gap = node.attributes.get("dilations", (1, 1))
    for row, column in np.ndindex(*node["kernel_shape"]):
        top, left = row * row_gap, column * column_gap
        yield ..., slice(top, top + rows * down, down), slice(left, left + columns * across, across)


def _windows(node: Node, x: Array, padding: float = 0.0) -> Array:
    """Shaped as batch, channel, place in the window, row, column."""
    padded = _padded(node, x, padding)
    return np.stack([padded[tap] for tap in _taps(node)], axis=2)


def _scattered(node: Node, x: Array, window_gradients: Array) -> Array:
    total = _padded(node, np.zeros_like(x))
    for place, tap in enumerate(_taps(node)):
        total[tap] += window_gradients[:, :, place]
    top, left = node["pads"][:2]
    return total[..., top : top + x.shape[2], left : left + x.shape[3]]


def conv(node: Node, x: Array, weight: Array, bias: Array | None = None) -> Result:
    batch, groups, pixels = len(x), node["group"], node.shape[2] * node.shape[3]
    filters = weight.reshape(groups, len(weight) // groups, -1)

    def columns() -> Array:
        return _windows(node, x).reshape(batch, groups, -1, pixels)

    def backward(gradient: Array) -> list[Array]:
        grouped = gradient.reshape(batch, groups, -1, pixels)
        to_windows = (filters.swapaxes(1, 2) @ grouped).reshape(batch, x.shape[1], -1, *node.shape[2:])
        to_weight = (grouped @ columns().swapaxes(2, 3)).sum(axis=0).reshape(weight.shape)
        return [_scattered(node, x, to_windows), to_weight, gradient.sum(axis=(0, 2, 3))]

    y = (filters @ columns()).reshape(batch, *node.shape[1:])
    return (y if bias is None else y + bias[:, None, None]), backward


def max_pool(node: Node, x: Array) -> Result:
    windows = _windows(node, x, -np.inf)
    first = np.arange(windows.shape[2])[:, None, None] == windows.argmax(axis=2, keepdims=True)
    return windows.max(axis=2), lambda gradient: [_scattered(node, x, first * gradient[:, :, None])]


def max_pool_feeding_every_tie(node: Node, x: Array) -> Result:
    """The mistake of some frameworks. It is here to recognise them by, never to pass them."""
    windows = _windows(node, x, -np.inf)
    tied = windows == windows.max(axis=2, keepdims=True)
    return windows.max(axis=2), lambda gradient: [_scattered(node, x, tied * gradient[:, :, None])]


def average_pool(node: Node, x: Array) -> Result:
    windows = _windows(node, x)
    shape = windows.shape

    def backward(gradient: Array) -> list[Array]:
        return [_scattered(node, x, np.broadcast_to(gradient[:, :, None] / shape[2], shape))]

    return windows.mean(axis=2), backward


def gemm(node: Node, x: Array, weight: Array, bias: Array) -> Result:
    return x @ weight.T + bias, lambda gradient: [gradient @ weight, gradient.T @ x, gradient.sum(axis=0)]


def relu(node: Node, x: Array) -> Result:
    return np.maximum(x, 0), lambda gradient: [gradient * (x > 0)]


def concat(node: Node, *parts: Array) -> Result:
    edges = np.cumsum([part.shape[node["axis"]] for part in parts])[:-1]
    return np.concatenate(parts, node["axis"]), lambda gradient: np.split(gradient, edges, node["axis"])


def reshape(node: Node, x: Array) -> Result:
    return x.reshape(-1, *node.shape[1:]), lambda gradient: [gradient.reshape(x.shape)]


OPERATORS: dict[str, Callable[..., Result]] = {
    "AveragePool": average_pool,
    "Concat": concat,
    "Conv": conv,
    "Gemm": gemm,
    "MaxPool": max_pool,
    "Relu": relu,
    "Reshape": reshape,
}
