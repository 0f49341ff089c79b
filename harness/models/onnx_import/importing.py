"""A user's ONNX file as a Model."""

import functools
import math
from pathlib import Path

import numpy as np
import onnx

from harness.config.spec import ModelSpec
from harness.errors import UsageError
from harness.hashing import hash_data, hash_file
from harness.models.model import Model
from harness.models.onnx_import.lowering import Lowered, lower, standard_opset
from harness.models.onnx_import.reading import ModelFile, read_model_file
from harness.models.onnx_import.rebatching import free_batch
from harness.models.onnx_import.tracing import LackingError
from harness.models.weights import write_examples
from harness.worker.network import Network


def import_model(spec: ModelSpec) -> Model:
    file = read_model_file(spec)
    lowered, lacking = _lowered(spec, file)
    if lowered and file.expected is not None and (size := lowered.graph.nodes[-1].shape[1]) != file.expected.shape[1]:
        raise UsageError(
            f"model.expected: {spec.expected} has {file.expected.shape[1]} values for each example, but the model's "
            f"first output has {size}. Give that output."
        )
    stored = sum(math.prod(each.dims) for each in file.proto.graph.initializer if each.data_type != each.INT64)
    users_files = [each for each in (spec.path, spec.input, spec.expected, *file.external_files) if each]
    return Model(
        source_format="onnx",
        opset=standard_opset(file.proto),
        producer=f"{file.proto.producer_name} {file.proto.producer_version}".strip() or None,
        example_shape=tuple(file.input_shape[1:]),
        parameter_count=lowered.graph.parameter_count if lowered else stored,
        sha256=hash_data([file.input_shape, *map(hash_file, users_files)]),
        lacking=lacking,
        # The file is read again then, so that a sweep over many models holds none of them.
        write=functools.partial(_write, spec),
    )


def _lowered(spec: ModelSpec, file: ModelFile) -> tuple[Lowered | None, str | None]:
    try:
        return lower(file.proto, file.input_name, file.input_shape), None
    except LackingError as lacking:
        return None, str(lacking)
    except ValueError as error:
        raise UsageError(
            f"{spec.path} can't take an input of the shape {file.input_shape}: {error}. "
            "Check the input's shape, or export the model again."
        ) from None


def _write(spec: ModelSpec, seed: int, folder: Path) -> None:
    file, network = read_model_file(spec), Network(folder)
    lowered, _ = _lowered(spec, file)
    write_examples(network, file.input_shape[1:], lowered.graph if lowered else None, seed, file.examples)
    if lowered:
        for name, weight in lowered.weights.items():
            np.save(network.weight_file(name), weight)
    if file.expected is not None:
        np.save(network.expected_file, file.expected)
    free_batch(file.proto, file.input_name, file.input_shape[0])
    # Exporters stamp the newest IR version whether or not they use it, and older runtimes refuse that.
    needed = onnx.helper.find_min_ir_version_for(file.proto.opset_import, ignore_unknown=True)
    file.proto.ir_version = min(file.proto.ir_version, max(needed, 8))
    onnx.save(file.proto, network.onnx_file, save_as_external_data=bool(file.external_files), location="model.data")
