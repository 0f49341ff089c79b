"""Lays out a language model's matrices for OpenVINO, and reads back what NNCF has made of them."""

from __future__ import annotations

import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openvino
import openvino.opset13 as ops
from openvino._offline_transformations import compress_model_transformation

from harness.contract.quantised import PRODUCT, TABLE, save_quantised
from harness.contract.tensors import Array

# By the type of an operator: the input that may be a matrix of weights, and its use.
_READERS = {"MatMul": (1, PRODUCT), "Gather": (0, TABLE)}
_NARROW = {"bfloat16": openvino.Type.bf16, "float16": openvino.Type.f16}
_COMPUTED = ("cos_cache", "sin_cache")
_ROWS_AT_ONCE = 512


class Matrix(NamedTuple):
    """A matrix of weights, with a row for each output or token."""

    rows: Array
    # The operators that read it.
    readers: list[Any]


def lay_out_by_rows(network: Any, dtype: str, folder: Path) -> list[Matrix]:
    """Stores each matrix by rows, as the kernels read it, and in 16 bits if the run's `dtype` has so many.

    A tied embedding and head become one constant. The copies lie in unnamed files in `folder`, to spare memory.
    """
    found: dict[tuple[str, bool], Matrix] = {}
    for node in network.get_ordered_ops():
        if node.get_type_name() in _READERS and (source := _constant_read_by(node)):
            constant, is_turned = source
            matrix = Matrix(constant.data.T if is_turned else constant.data, [])
            found.setdefault((constant.get_name(), is_turned), matrix).readers.append(node)
    starts = np.cumsum([0, *(each.rows.size for each in found.values())])
    with tempfile.TemporaryFile(dir=folder) as file:
        copies = np.memmap(file, np.uint16 if dtype in _NARROW else np.float32, "w+", shape=int(starts[-1]) + 1)
    laid_out = []
    for number, (rows, readers) in enumerate(found.values()):
        copy = copies[starts[number] : starts[number + 1]].reshape(rows.shape)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            copy[start : start + _ROWS_AT_ONCE] = _stored_as(dtype, rows[start : start + _ROWS_AT_ONCE])
        tensor = openvino.Tensor(copy, openvino.Shape(rows.shape), _NARROW.get(dtype, openvino.Type.f32))
        weights = openvino.op.Constant(tensor, shared_memory=True)
        weights.set_friendly_name(f"weights_{number}")
        weights = _decompressed(weights) if dtype in _NARROW else weights
        for node in readers:
            node.input(_READERS[node.get_type_name()][0]).replace_source_output(weights.output(0))
            if node.get_type_name() == "MatMul":
                node.set_attribute("transpose_b", True)
        laid_out.append(Matrix(copy, readers))
    network.validate_nodes_and_infer_types()
    return laid_out


def _decompressed(weights: Any) -> Any:
    """Returns a conversion to float32 that the plugin leaves to its kernels. Without a mark it would widen at once.

    Python can't set that mark, so the node is taken from a small model that OpenVINO has compressed.
    """
    result = ops.relu(np.ones((2, 2), np.float32))
    compress_model_transformation(openvino.Model([result], []))
    conversion = result.input_value(0).get_node()
    conversion.input(0).replace_source_output(weights.output(0))
    return conversion


def _constant_read_by(node: Any) -> tuple[Any, bool] | None:
    """Returns the float32 matrix that an operator reads, and whether its columns are the rows that are wanted."""
    index, use = _READERS[node.get_type_name()]
    source = node.input_value(index).get_node()
    is_turned = use == PRODUCT and not node.get_attributes()["transpose_b"]
    if source.get_type_name() == "Transpose":
        source, is_turned = source.input_value(0).get_node(), not is_turned
    if source.get_type_name() != "Constant" or source.get_friendly_name().startswith(_COMPUTED):
        return None
    return (source, is_turned) if len(source.shape) == 2 and source.get_element_type() == openvino.Type.f32 else None


def _stored_as(dtype: str, values: Array) -> Array:
    """Returns floats as they are, or as the bits of the nearest numbers of 16 bits. NumPy has no bfloat16."""
    if dtype == "bfloat16":
        bits = np.ascontiguousarray(values).view(np.uint32)
        return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return values.astype(np.float16).view(np.uint16) if dtype == "float16" else values


def save_compressed(matrix: Matrix, folder: Path) -> None:
    """Saves a matrix for the check, if NNCF has replaced it with (codes - zero points) * scales."""
    uses, parts = set(), {}
    for node in matrix.readers:
        index, use = _READERS[node.get_type_name()]
        if (product := _source_of(node, index)).get_type_name() == "Multiply":
            difference = _source_of(product, 0)
            parts = {
                "codes": _source_of(difference, 0),
                "zeros": _source_of(difference, 1),
                "scales": _source_of(product, 1),
            }
            uses.add(use)
    if parts:
        codes, zeros, scales = (_values_of(each).reshape(len(matrix.rows), -1) for each in parts.values())
        scales, block = scales.astype(np.float32), codes.shape[1] // scales.shape[1]
        save_quantised(folder, matrix.rows, codes, scales, -scales * zeros, block, sorted(uses))


def _source_of(node: Any, index: int) -> Any:
    """Returns the operator whose values reach an input, past any change of type or shape."""
    source = node.input_value(index).get_node()
    return _source_of(source, 0) if source.get_type_name() in ("Convert", "Reshape") else source


def _values_of(constant: Any) -> Array:
    values = constant.data
    if constant.get_element_type().bitwidth == 4:
        return np.stack([values & 15, values >> 4], axis=-1).ravel()[: math.prod(constant.shape)]
    return values


def bits_per_weight(network: Any) -> float:
    """Returns the mean bits of a model's stored weights, with their scales and zero points."""
    size = count = 0
    for node in network.get_ops():
        name, kind = node.get_friendly_name(), node.get_output_element_type(0) if node.get_output_size() else None
        is_stored = node.get_type_name() == "Constant" and not name.startswith(_COMPUTED)
        if is_stored and kind and (kind.is_real() or kind.bitwidth in (4, 8)) and math.prod(node.shape) > 1:
            size += node.get_byte_size()
            count += 0 if name.endswith(("/scale", "/zero_point")) else math.prod(node.shape)
    return float(8 * size / count)
