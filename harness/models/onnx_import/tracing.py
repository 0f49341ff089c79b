"""The neutral graph's few operators as functions, for the rules that express ONNX's many in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.models.graph_builder import GraphBuilder
from harness.worker.graph import INPUT
from harness.worker.network import Array


class LackingError(Exception):
    """The neutral graph can't express this form of an operator. The text says which form."""


@dataclass(frozen=True)
class Traced:
    """A value that depends on the input. Its shape is the one at the file's own batch. Constants are plain arrays."""

    name: str
    shape: list[int]

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True)
class Call:
    """One node of the file."""

    op: str
    opset: int
    inputs: list[Any]
    attributes: dict[str, Any]
    output_count: int

    @property
    def x(self) -> Traced:
        if not isinstance(self.inputs[0], Traced):
            raise LackingError("with a constant as its data")
        return self.inputs[0]

    def constant(self, position: int) -> Array | None:
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, Traced):
            raise LackingError(f"whose input {position + 1} is not constant")
        return value

    def setting(self, name: str, position: int | None = None, default: Any = None) -> Any:
        """What older opsets hold in an attribute, newer ones often take as an input."""
        value = None if position is None else self.constant(position)
        return self.attributes.get(name, default) if value is None else value.tolist()


class Tracer:
    def __init__(self, input_shape: list[int]) -> None:
        self._batch = input_shape[0]
        self.builder = GraphBuilder([1, *input_shape[1:]])
        self.input = Traced(INPUT, input_shape)
        self.weights: dict[str, Array] = {}

    def node(self, op: str, inputs: Sequence[Traced | str], shape: Sequence[int], **attributes: Any) -> Traced:
        sizes = [int(size) for size in shape]
        if not sizes or sizes[0] % self._batch:
            raise LackingError("that mixes a batch's examples")
        if min(sizes) < 1:
            raise LackingError("with an empty result")
        names = [each if isinstance(each, str) else each.name for each in inputs]
        return Traced(self.builder.node(op, names, [sizes[0] // self._batch, *sizes[1:]], **attributes), sizes)

    def weight(self, op: str, role: str, value: Array, *, trainable: bool = True) -> str:
        """A parameter of the next `op` node."""
        name = f"{self.builder.next_name(op)}.{role}"
        self.weights[name] = np.ascontiguousarray(value, np.float64 if value.dtype == np.float64 else np.float32)
        return self.builder.parameter(name, list(value.shape), trainable=trainable)

    def axis(self, x: Traced, axis: int) -> int:
        if axis % x.rank == 0:
            raise LackingError("along the batch axis")
        return axis % x.rank

    def unary(self, op: str, x: Traced, **attributes: Any) -> Traced:
        return self.node(op, [x], x.shape, **attributes)

    def binary(self, op: str, a: Any, b: Any) -> Traced:
        """Both operands get the same rank, so adapters need only stretch axes of size 1."""
        shape = np.broadcast_shapes(
            *(tuple(each.shape) if isinstance(each, Traced) else np.shape(each) for each in (a, b))
        )
        operands: list[Traced | str] = []
        for role, operand in (("left", a), ("right", b)):
            if isinstance(operand, Traced):
                if operand.rank != len(shape) or operand.shape[0] != shape[0]:
                    raise LackingError("that broadcasts along the batch axis")
                operands.append(operand)
            else:
                value = np.array(operand, ndmin=len(shape), dtype=np.float64)
                if len(value) != 1:
                    raise LackingError("with a constant for each example")
                operands.append(self.weight(op, role, value, trainable=False))
        return self.node(op, operands, shape)

    def reshape(self, x: Traced, shape: Sequence[int]) -> Traced:
        if math.prod(shape) != math.prod(x.shape):
            raise ValueError(f"the shape {x.shape} can't become {list(shape)}")
        return x if list(shape) == x.shape else self.node("Reshape", [x], shape)

    def transpose(self, x: Traced, order: Sequence[int]) -> Traced:
        if order[0] != 0:
            raise LackingError("that moves the batch axis")
        if list(order) == sorted(order):
            return x
        return self.node("Transpose", [x], [x.shape[axis] for axis in order], perm=[int(axis) for axis in order])

    def pad(self, x: Traced, before: Sequence[int], after: Sequence[int], value: float = 0.0) -> Traced:
        """The amounts are for the last axes."""
        before, after = ([0] * (x.rank - len(side)) + [int(each) for each in side] for side in (before, after))
        if not any([*before, *after]):
            return x
        if before[0] or after[0]:
            raise LackingError("along the batch axis")
        return self.node(
            "Pad", [x], np.sum([x.shape, before, after], axis=0).tolist(), pads=[*before, *after], value=float(value)
        )

    def slice(self, x: Traced, by_axis: dict[int, slice]) -> Traced:
        ranges = [range(size)[by_axis.get(axis, slice(None))] for axis, size in enumerate(x.shape)]
        if ranges[0] != range(x.shape[0]):
            raise LackingError("along the batch axis")
        if any(each.step < 0 for each in ranges):
            raise LackingError("with a negative step")
        if (shape := [len(each) for each in ranges]) == x.shape:
            return x
        starts, ends, steps = zip(*((each.start, each.stop, each.step) for each in ranges[1:]), strict=True)
        return self.node("Slice", [x], shape, starts=list(starts), ends=list(ends), steps=list(steps))

    def concat(self, parts: Sequence[Traced], axis: int) -> Traced:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return parts[0] if len(parts) == 1 else self.node("Concat", parts, shape, axis=axis)

    def mean(self, x: Traced, axes: Sequence[int]) -> Traced:
        axes = sorted(self.axis(x, axis) for axis in axes)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.node("ReduceMean", [x], shape, axes=axes, keepdims=1)
