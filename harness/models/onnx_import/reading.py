"""Reads a user's model and its data, and says clearly what is wrong with either."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from harness.config.spec import ModelSpec
from harness.errors import UsageError
from harness.worker.network import Array

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
_MOST_EXAMPLES = 16


@dataclass(frozen=True)
class ModelFile:
    proto: onnx.ModelProto
    external_files: list[Path]
    input_name: str
    # With the file's own batch, or 1 where it is free.
    input_shape: list[int]
    examples: Array | None
    expected: Array | None


def read_model_file(spec: ModelSpec) -> ModelFile:
    assert spec.path
    proto = _parse(spec.path)
    external_files = _load_external_data(proto, spec.path)
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = [each for each in proto.graph.input if each.name not in weights]
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type not in _FLOATS:
        found = ", ".join(helper.printable_value_info(each).lstrip("%") for each in inputs) or "none"
        raise UsageError(
            f"{spec.path} must have one input, of floats, but has: {found}. Run such a model with workload=script."
        )
    declared = [each.dim_value if each.dim_value > 0 else None for each in inputs[0].type.tensor_type.shape.dim]
    if not inputs[0].type.tensor_type.HasField("shape") and spec.shape:
        declared = [None] * (1 + len(spec.shape))
    if len(declared) < 2:
        raise UsageError(
            f"{spec.path} gives its input no batch axis followed by others. Export it with one; "
            "if it only leaves the shape open, give an example's, as in model.shape=[3,224,224]."
        )
    if not proto.graph.output[0].type.HasField("tensor_type") and proto.graph.output[0].type.WhichOneof("value"):
        raise UsageError(f"The first output of {spec.path} is no tensor. Export it with a tensor first.")
    examples = _read_examples(spec.input, declared[1:]) if spec.input else None
    shape = _example_shape(spec, declared, examples)
    expected = _read_expected(spec.expected, examples) if spec.expected else None
    examples, expected = (None if each is None else each[:_MOST_EXAMPLES] for each in (examples, expected))
    return ModelFile(proto, external_files, inputs[0].name, [declared[0] or 1, *shape], examples, expected)


def _parse(path: Path) -> onnx.ModelProto:
    with path.open("rb") as stream:
        start = stream.read(64)
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(path.read_bytes())
    except Exception:
        # Protobuf's implementations raise different types.
        proto = onnx.ModelProto()
    if proto.graph.output and proto.opset_import:
        return proto
    if start.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`.")
    # A model opens with field 1, its IR version, which is a small number.
    if len(start) > 1 and start[0] == 8 and 0 < start[1] < 32:
        raise UsageError(f"{path} starts like an ONNX model, but is cut short or damaged. Download or export it again.")
    raise UsageError(f"{path} is not an ONNX model. Export the model to ONNX, and name that file.")


def _load_external_data(proto: onnx.ModelProto, path: Path) -> list[Path]:
    tensors = [*proto.graph.initializer, *(each.t for node in proto.graph.node for each in node.attribute)]
    files = set()
    for tensor in filter(external_data_helper.uses_external_data, tensors):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = Path(entries.get("location", ""))
        file = path.parent / location
        if location.is_absolute() or ".." in location.parts:
            raise UsageError(f"{path} takes weights from outside its own folder ({location}). Export it again.")
        try:
            # Read here because onnx's own loader refuses links, and model hubs' caches are made of them.
            with file.open("rb") as stream:
                stream.seek(int(entries.get("offset", 0)))
                tensor.raw_data = stream.read(int(entries.get("length", -1)))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
            numpy_helper.to_array(tensor)
        except OSError as error:
            raise UsageError(
                f"{path} keeps its weights in the external data file {file}, which can't be read ({error.strerror}). "
                "Put that file beside the model."
            ) from None
        except ValueError:
            raise UsageError(f"The external data file {file} is cut short. Download or export it again.") from None
        files.add(file)
    return sorted(files)


def _read_array(path: Path, key: str) -> Array:
    try:
        array = numpy_helper.to_array(onnx.load_tensor(path)) if path.suffix == ".pb" else np.load(path)
        if array.dtype.kind in "fiu" and array.size:
            return array
    except Exception:
        # NumPy and protobuf raise many types for a file that is not theirs.
        pass
    raise UsageError(f"{key}: {path} is not one whole array of numbers. Write it with numpy.save.")


def _read_examples(path: Path, wanted: list[int | None]) -> Array:
    array = _read_array(path, "model.input")
    examples = array[None] if array.ndim == len(wanted) else array
    if not _fits(examples.shape[1:], wanted):
        raise UsageError(
            f"model.input: {path} has the shape {list(array.shape)}, but the model takes {_shown(wanted)}. "
            "Reshape or transpose it."
        )
    if not np.isfinite(examples).all():
        raise UsageError(f"model.input: {path} holds NaN or infinite values. Give finite ones.")
    return examples.astype(np.float64 if examples.dtype == np.float64 else np.float32)


def _read_expected(path: Path, examples: Array | None) -> Array:
    if examples is None:
        raise UsageError("model.expected needs model.input, the examples that give those outputs.")
    array = _read_array(path, "model.expected")
    if len(examples) > 1 and array.shape[:1] != (len(examples),):
        raise UsageError(
            f"model.expected: {path} has the shape {list(array.shape)}, but model.input holds {len(examples)} "
            "examples. Give one output for each."
        )
    return array.reshape(len(examples), -1).astype(np.float64)


def _example_shape(spec: ModelSpec, declared: list[int | None], examples: Array | None) -> list[int]:
    given = examples.shape[1:] if examples is not None else spec.shape or declared[1:]
    if None in given or not _fits(given, declared[1:]):
        raise UsageError(
            f"{spec.path} takes {_shown(declared[1:])}. Give one example's sizes, as in model.shape=[3,224,224], "
            "or examples with model.input."
        )
    return [int(size or 0) for size in given]


def _fits(shape: Array, wanted: list[int | None]) -> bool:
    return len(shape) == len(wanted) and all(want in (None, size) for size, want in zip(shape, wanted, strict=True))


def _shown(example_shape: list[int | None]) -> str:
    return "[" + ", ".join(["batch", *(str(size or "any") for size in example_shape)]) + "]"
