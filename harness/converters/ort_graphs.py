"""Reads and writes ONNX files, and finds what ONNX Runtime makes of them."""

from __future__ import annotations

import collections
import math
import tempfile
from pathlib import Path
from typing import Any, Iterator

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper

from harness.contract.decoder import FUSED_ATTENTION

BASIC = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
_EXTENDED = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
_WEIGHT_BITS: dict[int, int] = {
    TensorProto.FLOAT: 32,
    TensorProto.FLOAT16: 16,
    TensorProto.INT8: 8,
    TensorProto.UINT8: 8,
}


def has_external_data(file: Path) -> bool:
    """Tells whether a file's weights lie beside it, under our name for them or the quantisers'."""
    return file.with_suffix(".data").exists() or file.with_suffix(".onnx.data").exists()


def has_fused_attention(file: Path) -> bool:
    """Tells whether a file is a graph of onnxruntime-genai's builder, which always has its weights beside it."""
    entries = onnx.load(str(file), load_external_data=False).metadata_props if has_external_data(file) else []
    return any(each.key == FUSED_ATTENTION for each in entries)


def stored_weights(file: Path) -> dict[str, Any]:
    """Returns a file's `bits_per_weight`, with scales and zero points, and the `block_kernels` by their bits."""
    graph = onnx.load(str(file), load_external_data=False).graph
    packed: dict[str, int] = {}
    kernels: dict[int, int] = collections.Counter()
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Reshape"}
    # RoPE's tables are computed, and are no weights.
    computed = {name for node in graph.node if node.op_type == "GroupQueryAttention" for name in node.input[7:9]}
    for node in graph.node:
        if node.op_type in ("MatMulNBits", "GatherBlockQuantized"):
            codes = node.input[node.op_type == "MatMulNBits"]
            bits = packed[sources.get(codes, codes)] = next(each.i for each in node.attribute if each.name == "bits")
            kernels[bits] += node.op_type == "MatMulNBits"
    size = count = 0
    for each in graph.initializer:
        if each.dims and each.data_type in _WEIGHT_BITS and each.name not in computed:
            size += (stored := math.prod(each.dims) * _WEIGHT_BITS[each.data_type])
            if not each.name.endswith(("_scale", "_scales", "_zero_point")):
                count += stored // packed.get(each.name, _WEIGHT_BITS[each.data_type])
    return {"bits_per_weight": size / count, "block_kernels": kernels}


def save(model: onnx.ModelProto, file: Path, *, external_data: bool) -> Path:
    """Writes a model, with its weights in it or beside it."""
    onnx.save(model, str(file), save_as_external_data=external_data, location=f"{file.stem}.data")
    return file


def optimise(source: Path, target: Path, level: Any) -> Path:
    """Writes what a session on a CPU makes of a file."""
    options = ort.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(target)
    if has_external_data(source):
        weights = f"{target.stem}.data"
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", weights)
    ort.InferenceSession(str(source), options, providers=["CPUExecutionProvider"])
    return target


def optimised_graph(file: Path, level: Any) -> onnx.GraphProto:
    """Returns the graph that a session on a CPU really runs."""
    with tempfile.TemporaryDirectory() as folder:
        # The last level only changes layouts, and its result can't be saved.
        saved = optimise(file, Path(folder, "optimised.onnx"), min(level, _EXTENDED, key=int))
        return onnx.load(str(saved), load_external_data=False).graph


def shape_nodes(file: Path, level: Any) -> list[tuple[str, str]]:
    """Lists, by name and type, the nodes that compute from shapes and constants alone.

    The graph is taken as it is when a session divides it among its providers, which is after the basic level.
    """
    graph = optimised_graph(file, min(level, BASIC, key=int))
    return [(node.name, node.op_type) for node in _without_data(graph, set())]


def _without_data(graph: onnx.GraphProto, outer_data: set[str]) -> Iterator[onnx.NodeProto]:
    weights = {each.name for each in graph.initializer}
    data = outer_data | {each.name for each in graph.input if each.name not in weights}
    for node in graph.node:
        bodies = [each.g for each in node.attribute if each.type == each.GRAPH]
        for body in bodies:
            yield from _without_data(body, data)
        if node.op_type in ("Shape", "Size") or not (bodies or data.intersection(node.input)):
            yield node
        else:
            data.update(filter(None, node.output))


def write_overflow_probe(file: Path) -> None:
    """Writes a model whose output `y` is its input `x` of 16 by 16 bytes times a matrix of the largest int8 weight."""
    weights = onnx.numpy_helper.from_array(np.full((16, 16), 127, np.int8), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "overflow",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, [16, 16])],
        [helper.make_tensor_value_info("y", TensorProto.INT32, [16, 16])],
        [weights],
    )
    file.write_bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8).SerializeToString()
    )
