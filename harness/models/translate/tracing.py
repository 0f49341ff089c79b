"""The neutral graph's few operators as functions, for the rules that express ONNX's many in them."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from harness.contract.graph import Parameter
from harness.contract.tensors import Array
from harness.frozen import Frozen
from harness.models.graph_builder import GraphBuilder
from harness.models.model import InputFacts, UnsupportedOpsError

_FLOAT = np.dtype(np.float32)


class Traced(Frozen):
    """A value in the graph. What doesn't depend on the inputs is as a rule a plain array instead."""

    name: str
    # A scalar has none here, and one axis in the graph.
    shape: list[int]
    # Its type in the file, and whether the graph holds it as integers.
    dtype: np.dtype[Any] = _FLOAT
    integer: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)


class Call(Frozen):
    """One node of the file."""

    op: str
    opset: int
    inputs: list[Any]
    attributes: dict[str, Any]
    output_count: int

    @property
    def x(self) -> Traced:
        """The first input, which must depend on the model's inputs."""
        if not isinstance(self.inputs[0], Traced):
            raise UnsupportedOpsError("with a constant as its data")
        return self.inputs[0]

    @property
    def result_dtype(self) -> np.dtype[Any]:
        if self.op == "Cast":
            return helper.tensor_dtype_to_np_dtype(self.attributes["to"])
        if self.op in ("Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less", "LessOrEqual"):
            return np.dtype(bool)
        dtype: np.dtype[Any] = self.inputs[1 if self.op in ("CastLike", "Where") else 0].dtype
        return dtype

    def constant(self, position: int) -> Array | None:
        """Returns the input at this position, which must be constant, or None if it is left out."""
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, Traced):
            raise UnsupportedOpsError(f"whose input {position + 1} is not constant")
        return value

    def setting(self, name: str, position: int | None = None, default: Any = None) -> Any:
        """Returns an attribute, or the input at `position`, where newer opsets have often moved it."""
        value = None if position is None else self.constant(position)
        return self.attributes.get(name, default) if value is None else value.tolist()

    def axis(self, default: int) -> int:
        return int(self.setting("axis", default=default)) % len(self.inputs[0].shape)


class Tracer:
    """Builds a neutral graph. Most methods add the operator that they are named after, and return its result."""

    def __init__(self) -> None:
        self.builder = GraphBuilder()
        self.arrays: dict[str, Array] = {}
        # Those of the arrays that belong to a layer, and not to the sizes that it is run at.
        self.weights: set[str] = set()

    def input(self, name: str, facts: InputFacts, batch: int) -> Traced:
        dtype, shape = np.dtype(facts.dtype), facts.shape_at(batch)
        if dtype.kind not in "fiub":
            raise UnsupportedOpsError(f"an input of the type {facts.dtype}")
        integer = dtype.kind in "iu"
        return Traced(self.builder.input(name, shape or [1], integer=integer), shape, dtype, integer)

    def node(self, op: str, inputs: Sequence[Traced | str], shape: Sequence[int], **attributes: Any) -> Traced:
        """Adds a node that computes floats from floats. A name among the inputs stands for a value as it is."""
        sizes = [int(size) for size in shape]
        if min(sizes, default=1) < 1:
            raise UnsupportedOpsError("with an empty result")
        names = [each if isinstance(each, str) else self.as_floats(each).name for each in inputs]
        return Traced(self.builder.node(op, names, sizes or [1], **attributes), sizes)

    def as_floats(self, x: Traced) -> Traced:
        return self.node("Cast", [x.name], x.shape, integer=False) if x.integer else x

    def weight(self, op: str, role: str, value: Array, *, trainable: bool = True) -> str:
        """Adds a parameter of the next `op` node."""
        name = f"{self.builder.next_name(op)}.{role}"
        self.arrays[name] = np.ascontiguousarray(value, np.float64 if value.dtype == np.float64 else np.float32)
        self.weights.add(name)
        return self.builder.parameter(Parameter(name, list(value.shape), trainable))

    def constant(self, value: Any, *, integer: bool = False) -> Traced:
        """Adds a constant. It is named by its content, since the graphs for all batches share their parameters."""
        if isinstance(value, Traced):
            return value
        array = np.asarray(value)
        if array.dtype.kind not in "fiub":
            raise UnsupportedOpsError(f"with a constant of the type {array.dtype}")
        stored = np.ascontiguousarray(array, np.int64 if integer else np.promote_types(array.dtype, np.float32))
        content = hashlib.sha256(repr((stored.shape, stored.dtype)).encode() + stored.tobytes())
        name = f"constant.{content.hexdigest()[:12]}"
        number = float(stored.item()) if stored.size == 1 and not integer and not np.isnan(stored).any() else None
        if number is None:
            self.arrays[name] = stored
        self.builder.parameter(Parameter(name, list(stored.shape), trainable=False, integer=integer, number=number))
        return Traced(name, list(array.shape), array.dtype, integer)

    def unary(self, op: str, x: Traced, **attributes: Any) -> Traced:
        return self.node(op, [x], x.shape, **attributes)

    def elementwise(self, op: str, *operands: Any) -> Traced:
        """Adds an elementwise node. Its operands get the same rank, so adapters need only broadcast axes of 1."""
        shape = np.broadcast_shapes(*(tuple(getattr(each, "shape", ())) for each in operands))
        return self.node(op, [self._of_rank(each, len(shape)) for each in operands], shape)

    def _of_rank(self, value: Any, rank: int) -> Traced:
        shape = list(getattr(value, "shape", ()))
        return self.reshape(value, [1] * (rank - len(shape)) + shape)

    def reshape(self, x: Any, shape: Sequence[int]) -> Traced:
        if not isinstance(x, Traced):
            return self.constant(np.reshape(x, shape))
        if math.prod(shape) != math.prod(x.shape):
            raise ValueError(f"the shape {x.shape} can't become {list(shape)}")
        same = (list(shape) or [1]) == (x.shape or [1])
        name = x.name if same else self.node("Reshape", [x.name], shape).name
        return Traced(name, [int(size) for size in shape], x.dtype, x.integer)

    def expand(self, x: Any, shape: Sequence[int]) -> Traced:
        x = self._of_rank(x, len(shape))
        return x if x.shape == list(shape) else self.node("Expand", [x], shape)

    def transpose(self, x: Traced, order: Sequence[int]) -> Traced:
        if list(order) == sorted(order):
            return x
        return self.node("Transpose", [x], [x.shape[axis] for axis in order], perm=[int(axis) for axis in order])

    def pad(self, x: Traced, before: Any, after: Any, value: float = 0.0) -> Traced:
        """Pads the last axes by these amounts. A negative one crops."""
        before, after = ([0] * (x.rank - len(side)) + [int(each) for each in side] for side in (before, after))
        kept = (slice(max(0, -a), size + min(0, b)) for a, b, size in zip(before, after, x.shape, strict=True))
        x = self.slice(x, dict(enumerate(kept)))
        pads = [max(0, each) for each in [*before, *after]]
        if not any(pads):
            return x
        shape = np.sum([x.shape, pads[: x.rank], pads[x.rank :]], axis=0)
        return self.node("Pad", [x], shape.tolist(), pads=pads, value=float(value))

    def slice(self, x: Traced, by_axis: dict[int, slice]) -> Traced:
        ranges = [range(size)[by_axis.get(axis, slice(None))] for axis, size in enumerate(x.shape)]
        if any(each.step < 0 for each in ranges):
            raise UnsupportedOpsError("with a negative step")
        if (shape := [len(each) for each in ranges]) == x.shape:
            return x
        if shape[0] != x.shape[0]:
            # A Slice takes its first axis whole, so it gets another in front.
            inner = self.slice(self.reshape(x, [1, *x.shape]), {axis + 1: each for axis, each in by_axis.items()})
            return self.reshape(inner, shape)
        starts, ends, steps = zip(*((each.start, each.stop, each.step) for each in ranges[1:]), strict=True)
        return self.node("Slice", [x], shape, starts=list(starts), ends=list(ends), steps=list(steps))

    def gather(self, x: Traced | str, indices: Traced, axis: int) -> Traced:
        whole = self.builder.shapes[x] if isinstance(x, str) else x.shape
        integers = indices.name if indices.integer else self.node("Cast", [indices], indices.shape, integer=True).name
        y = self.node("Gather", [x, integers], [*whole[:axis], *(indices.shape or [1]), *whole[axis + 1 :]], axis=axis)
        return self.reshape(y, [*whole[:axis], *indices.shape, *whole[axis + 1 :]])

    def concat(self, parts: Sequence[Traced], axis: int) -> Traced:
        shape = list(parts[0].shape)
        if any(part.shape[:axis] + part.shape[axis + 1 :] != shape[:axis] + shape[axis + 1 :] for part in parts):
            raise ValueError(f"the shapes {[part.shape for part in parts]} can't be joined along the axis {axis}")
        shape[axis] = sum(part.shape[axis] for part in parts)
        return parts[0] if len(parts) == 1 else self.node("Concat", parts, shape, axis=axis)

    def mean(self, x: Traced, axes: Sequence[int]) -> Traced:
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.node("ReduceMean", [x], shape, axes=sorted(axes), keepdims=1) if axes else x

    def sum(self, x: Traced, axes: Sequence[int]) -> Traced:
        return self.elementwise("Mul", self.mean(x, axes), math.prod(x.shape[axis] for axis in axes)) if axes else x
