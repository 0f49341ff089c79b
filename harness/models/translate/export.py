"""The neutral graph as an ONNX model, so that a runtime that reads ONNX needs no table of operators."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from harness.contract.composites import spelled_out
from harness.contract.graph import Graph, Node, Parameter
from harness.contract.tensors import Array

# Old enough for every ONNX Runtime that has a lock. The newer opset is used only for its LayerNormalization.
_OPSET, _NEWER_OPSET, _IR_VERSION = 13, 17, 8
_ELEMENTWISE = ("Add", "Div", "Max", "Mul", "Sub")
# Protobuf's limit is 2 GiB.
_LARGEST_INLINE_BYTES = 3 * 2**29


def save_onnx(model: onnx.ModelProto, folder: Path) -> None:
    is_large = sum(len(each.raw_data) for each in model.graph.initializer) > _LARGEST_INLINE_BYTES
    onnx.save(model, folder / "model.onnx", save_as_external_data=is_large, location="model.data")


def export(graph: Graph, values: Callable[[Parameter], Array], dtype: str, *, stretches: bool) -> onnx.ModelProto:
    """A graph that `stretches` becomes a model that takes any batch."""
    return _Exporter(spelled_out(graph, whole=["LayerNormalization"]), values, dtype, stretches).model()


class _Exporter:
    def __init__(self, graph: Graph, values: Callable[[Parameter], Array], dtype: str, stretches: bool) -> None:
        self._graph, self._values, self._dtype = graph, values, dtype
        self._element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._growing = graph.from_inputs() if stretches else set()
        self._parameters = {each.name: each for each in graph.parameters}
        # The model's own names stand at both ends. A slash keeps ours apart from them.
        ends = {result: name for name, result in reversed(graph.outputs.items()) if name not in graph.inputs}
        self._names = ends | {each.name: name for name, each in graph.inputs.items()}
        self._nodes: list[onnx.NodeProto] = []
        self._tensors: dict[str, TensorProto] = {}

    def model(self) -> onnx.ModelProto:
        graph = self._graph
        for node in graph.nodes:
            self._add(node)
        for name, result in graph.outputs.items():
            if self._value(result) != name and name not in graph.inputs:
                self._emit("Identity", [self._value(result)], name)
        inputs = {
            name: helper.make_tensor_value_info(
                name,
                TensorProto.INT64 if each.integer else self._element,
                ["batch", *each.shape[1:]] if self._growing else each.shape,
            )
            for name, each in graph.inputs.items()
        }
        outputs = [
            inputs.get(name) or helper.make_tensor_value_info(name, self._element, [None] * len(shape))
            for name, shape in graph.output_shapes.items()
        ]
        opset = _NEWER_OPSET if any(node.op == "LayerNormalization" for node in graph.nodes) else _OPSET
        body = helper.make_graph(self._nodes, "network", list(inputs.values()), outputs, list(self._tensors.values()))
        return helper.make_model(body, opset_imports=[helper.make_opsetid("", opset)], ir_version=_IR_VERSION)

    def _value(self, name: str, shape: tuple[int, ...] | None = None) -> str:
        """A parameter is written in `shape`, if one is given."""
        if name not in self._parameters:
            return self._names.get(name, f"/{name}")
        written = f"/{name}" if shape is None else f"/{name}/{len(shape)}"
        if written not in self._tensors:
            array = self._values(self._parameters[name])
            self._tensors[written] = numpy_helper.from_array(array if shape is None else array.reshape(shape), written)
        return written

    def _emit(self, op: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output

    def _add(self, node: Node) -> None:
        output, attributes = self._value(node.name), node.attributes
        if node.op == "LayerNormalization":
            inputs = [self._value(node.inputs[0]), *(self._value(name, (-1,)) for name in node.inputs[1:])]
        elif node.op in _ELEMENTWISE and not self._parameters.keys() >= set(node.inputs):
            # Runtimes recognise a pattern such as Gelu's only by scalars.
            pairs = zip(node.inputs, node.input_shapes, strict=True)
            inputs = [self._value(name, () if max(shape) == 1 else None) for name, shape in pairs]
        else:
            inputs = list(map(self._value, node.inputs))
        for place, constant in enumerate(self._constant_inputs(node)):
            inputs.append(name := f"/{node.name}/setting{place}")
            self._tensors[name], attributes = numpy_helper.from_array(constant, name), {}
        if node.op == "Cast":
            attributes = {"to": TensorProto.INT64 if node["integer"] else self._element}
        elif node.op == "Where":
            inputs[0] = self._emit("Cast", inputs[:1], f"/{node.name}/condition", to=TensorProto.BOOL)
        if node.op in ("Equal", "Less"):
            self._emit("Cast", [self._emit(node.op, inputs, f"/{node.name}/truth")], output, to=self._element)
        else:
            self._emit(node.op, inputs, output, **attributes)

    def _constant_inputs(self, node: Node) -> list[Array]:
        """For the operators that take as inputs what the neutral graph holds as attributes or shapes."""
        if node.op in ("Expand", "Reshape"):
            follows = 1 if node.op == "Expand" else -1
            return [np.array([follows if node.name in self._growing else node.shape[0], *node.shape[1:]])]
        if node.op == "Slice":
            return [np.array(each) for each in (node["starts"], node["ends"], range(1, len(node.shape)), node["steps"])]
        if node.op == "Pad":
            return [np.array(node["pads"]), np.array(node["value"], self._dtype)]
        scalars = {"Clip": ("min", "max"), "Pow": ("exponent",)}.get(node.op, ())
        return [np.array(node[name], self._dtype) for name in scalars]
