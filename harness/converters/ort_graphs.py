"""Reads and writes ONNX files, and finds what ONNX Runtime makes of them."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any, Iterator

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper

BASIC = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
_EXTENDED = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED


def has_external_data(file: Path) -> bool:
    """Tells whether a file's weights lie beside it, under our name for them or the quantisers'."""
    return file.with_suffix(".data").exists() or file.with_suffix(".onnx.data").exists()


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
