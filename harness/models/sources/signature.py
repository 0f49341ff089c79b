"""Settles the sizes of an ONNX file's inputs, and which axis is the batch. It asks, and never guesses."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from harness.config.spec import ModelSpec
from harness.contract.tensors import Array
from harness.errors import UsageError, suggest
from harness.frozen import Frozen
from harness.models import onnx_facts
from harness.models.model import InputFacts

Dimension = int | str
Shapes = Mapping[str, list[Dimension]]
_NAMED_AS_BATCH = re.compile(r".*batch.*|bs|bsz", re.IGNORECASE)
# What exporters call an open first axis when nobody has named it, and the usual short names.
_UNNAMED = re.compile(r"[nbm?]|none|\w+_0|unk_+\d+|.*dynamic.*|(n_|num_)?(examples|images)", re.IGNORECASE)
# torch.export numbers its dimensions, so two such names are two dimensions.
_NUMBERED = re.compile(r"[su]\d+")


class Signature(Frozen):
    """A file's inputs with every size settled."""

    inputs: dict[str, InputFacts]
    dims: dict[str, int]
    fixed_batch: int | None


def tensor_dtype(value: onnx.ValueInfoProto) -> str | None:
    """Returns NumPy's name for a value's type, or None if it is no tensor or NumPy lacks the type."""
    if not value.type.HasField("tensor_type") or not value.type.tensor_type.elem_type:
        return None
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    return "str" if dtype.kind == "O" else dtype.name if dtype.isbuiltin == 1 and dtype.kind in "fiub" else None


def declared_shape(value: onnx.ValueInfoProto) -> list[Dimension] | None:
    """Returns a value's shape in the file. An open axis without a name is called after its tensor and index."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        each.dim_value if each.dim_value > 0 else _key_safe(each.dim_param.strip("?") or f"{value.name}_{axis}")
        for axis, each in enumerate(value.type.tensor_type.shape.dim)
    ]


def _key_safe(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_") or "_"


def format_shapes(shapes: Shapes) -> str:
    return "; ".join(f"{name} [{', '.join(map(str, shape))}]" for name, shape in shapes.items())


def read_signature(graph: onnx.GraphProto, spec: ModelSpec, given: Mapping[str, Array]) -> Signature:
    """Settles the inputs' sizes. `given` is the user's own inputs, which may lack the batch's axis."""
    values = onnx_facts.fed_inputs(graph)
    dtypes = {each.name: _input_dtype(each, spec) for each in values}
    declared = {each.name: _shape_with_rank(each, spec, given.get(each.name)) for each in values}
    if spec.shape and len(declared) != 1:
        raise UsageError(
            f"model.shape suits a file with one input, and {spec.path} takes {format_shapes(declared)}. Use model.dims."
        )
    axes = _batch_axes(graph, spec, declared)
    beside = {
        name: [size for axis, size in enumerate(shape) if axis != axes.get(name)] for name, shape in declared.items()
    }
    dims = _asked_dims(spec, declared, beside)
    for name in declared:
        if spec.shape:
            _match_sizes(dims, beside[name], spec.shape, "model.shape", {name: declared[name]})
        if name in given:
            sizes = list(given[name].shape)
            if name in axes and len(sizes) == len(declared[name]):
                del sizes[axes[name]]
            what = f"model.input: {spec.input} has the shape {list(given[name].shape)}, which"
            _match_sizes(dims, beside[name], sizes, what, {name: declared[name]})
    still_open = [size for shape in beside.values() for size in shape if isinstance(size, str) and size not in dims]
    if still_open:
        keys = " ".join(f"model.dims.{each}=N" for each in dict.fromkeys(still_open))
        batch = "" if axes else " If one of them is the batch, name it with model.batch_dim instead."
        raise UsageError(
            f"{spec.path} takes {format_shapes(declared)}. Give the open sizes with {keys}, or examples with "
            f"model.input.{batch}"
        )
    fixed_batch = next((size for name, axis in axes.items() if isinstance(size := declared[name][axis], int)), None)
    inputs = {}
    for name, shape in beside.items():
        sizes = [dims[size] if isinstance(size, str) else size for size in shape]
        if name in axes:
            sizes.insert(axes[name], fixed_batch or 1)
        inputs[name] = InputFacts(dtypes[name], tuple(sizes), axes.get(name))
    return Signature(inputs, dims, fixed_batch)


def _input_dtype(value: onnx.ValueInfoProto, spec: ModelSpec) -> str:
    if dtype := tensor_dtype(value):
        return dtype
    raise UsageError(
        f"The input {value.name} of {spec.path} is of the type {helper.printable_type(value.type)}, which NumPy can't "
        "hold. Export the model with plain tensors, or run it with workload=script."
    )


def _shape_with_rank(value: onnx.ValueInfoProto, spec: ModelSpec, given: Array) -> list[Dimension]:
    if (shape := declared_shape(value)) is not None:
        return shape
    if not spec.shape and given is None:
        raise UsageError(
            f"{spec.path} leaves the shape of {value.name} open. Give one example's, as in model.shape=[3,224,224], "
            "or examples with model.input."
        )
    rank = 1 + len(spec.shape) if spec.shape else np.ndim(given)
    return [_key_safe(f"{value.name}_{axis}") for axis in range(rank)]


def _batch_axes(graph: onnx.GraphProto, spec: ModelSpec, declared: Shapes) -> dict[str, int]:
    """Returns the batch's axis in each input, if the user, the names or the operators make it plain."""
    if spec.batch_dim is not None:
        return _chosen_axes(spec, declared)
    for dimension in (size for shape in declared.values() for size in shape):
        if isinstance(dimension, str) and _NAMED_AS_BATCH.fullmatch(dimension):
            return {name: shape.index(dimension) for name, shape in declared.items() if dimension in shape}
    if any(onnx_facts.is_defined_time_first(graph, name) for name in declared):
        return {}
    # model.shape is one example's, so it says that the first axis is the batch.
    if spec.shape and all(len(shape) == 1 + len(spec.shape) for shape in declared.values()):
        return dict.fromkeys(declared, 0)
    firsts = {name: shape[0] for name, shape in declared.items() if shape}
    if any(isinstance(size, str) for size in firsts.values()):
        is_one = len({size for size in firsts.values() if isinstance(size, str)}) == 1
        unnamed = re.compile(f"{_UNNAMED.pattern}|{_NUMBERED.pattern}", re.IGNORECASE) if is_one else _UNNAMED
        return {
            name: 0
            for name, size in firsts.items()
            if isinstance(size, str)
            and size not in spec.dims
            and (onnx_facts.is_defined_batch_first(graph, name) or (unnamed.fullmatch(size) and declared[name][1:]))
        } | {name: 0 for name, size in firsts.items() if size in ("n", "N") and size not in spec.dims}
    tensors = {name: size for name, size in firsts.items() if len(declared[name]) > 1}
    is_plain = all(size == 1 or onnx_facts.is_defined_batch_first(graph, name) for name, size in tensors.items())
    if len(declared) == 1 and len(next(iter(declared.values()))) == 2:
        is_plain = is_plain or onnx_facts.feeds_a_dense_layer(graph, next(iter(declared)))
    return dict.fromkeys(tensors, 0) if is_plain and len(set(tensors.values())) == 1 else {}


def _chosen_axes(spec: ModelSpec, declared: Shapes) -> dict[str, int]:
    chosen = str(spec.batch_dim)
    axes = {name: shape.index(chosen) for name, shape in declared.items() if chosen in shape}
    if not axes and chosen.isdigit():
        # The first input that has such an axis says which dimension is meant.
        having = {name: shape[int(chosen)] for name, shape in declared.items() if len(shape) > int(chosen)}
        first = next(iter(having.values()), None)
        axes = {name: int(chosen) for name, size in having.items() if size == first or type(size) is type(first) is str}
    if not axes and chosen.lower() != "none":
        raise UsageError(
            f"model.batch_dim={chosen} is no dimension of {spec.path}, which takes {format_shapes(declared)}. "
            "Give a name, an index from 0, or none."
        )
    return axes


def _asked_dims(spec: ModelSpec, declared: Shapes, beside: Shapes) -> dict[str, int]:
    known = [size for shape in beside.values() for size in shape if isinstance(size, str)]
    for name, size in spec.dims.items():
        if name not in known and any(name in shape for shape in declared.values()):
            raise UsageError(f"{name} is the batch of {spec.path}. Write batch={size} in place of model.dims.{name}.")
        if name not in known:
            hint = suggest(name, known) if known else "It has no open sizes, so leave that key out."
            raise UsageError(f"{spec.path} has no dimension '{name}': it takes {format_shapes(declared)}. {hint}")
    return dict(spec.dims)


def _match_sizes(
    dims: dict[str, int], wanted: list[Dimension], sizes: Sequence[int], what: str, declared: Shapes
) -> None:
    """Takes the open sizes from these, and holds the others against them."""
    known = "".join(
        f", with {name}={dims[name]}" for name in dict.fromkeys(wanted) if name in dims and isinstance(name, str)
    )
    fits = len(wanted) == len(sizes) and all(
        size == (dims.setdefault(want, size) if isinstance(want, str) else want)
        for want, size in zip(wanted, sizes, strict=True)
    )
    if not fits:
        raise UsageError(
            f"{what} doesn't fit: the model takes {format_shapes(declared)}{known}. Reshape or transpose it."
        )
