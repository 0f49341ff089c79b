"""An ONNX model as a network of layers, from which the nodes between some tensors can be cut out."""

import functools
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import NodeProto, TensorProto, helper

from harness.contract.tensors import Array
from harness.models.onnx_facts import bodies_of, every_graph, fed_inputs

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Shape inference reads the values of shapes and axes, and of nothing as large as this.
_LARGEST_SETTING = 64


def operands_of(node: NodeProto) -> list[str]:
    """Lists the values that a node reads, also from within its branches or its loop."""
    inner = [part for body in bodies_of(node) for part in every_graph(body)]
    used = [name for part in inner for each in part.node for name in each.input]
    return list(filter(None, [*node.input, *used, *(each.name for part in inner for each in part.output)]))


class Network:
    """An ONNX model, with what makes and what reads each of its tensors."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto, self.nodes = proto, list(proto.graph.node)
        self.inputs = [each.name for each in fed_inputs(proto.graph)]
        self.outputs = [each.name for each in proto.graph.output]
        self._weights = {each.name: each for each in proto.graph.initializer}
        self._places = {name: place for place, node in enumerate(self.nodes) for name in node.output if name}
        self.readers: dict[str, list[NodeProto]] = {}
        # The tensors that depend on the inputs' values, and not only on their shapes.
        self.varying = set(self.inputs)
        for node in self.nodes:
            for name in (operands := dict.fromkeys(operands_of(node))):
                self.readers.setdefault(name, []).append(node)
            if node.op_type not in ("Shape", "Size") and not self.varying.isdisjoint(operands):
                self.varying.update(filter(None, node.output))

    @classmethod
    def read(cls, file: Path) -> "Network":
        return cls(onnx.load(file))

    def maker_of(self, tensor: str) -> NodeProto | None:
        return self.nodes[self._places[tensor]] if tensor in self._places else None

    def is_weighted(self, node: NodeProto) -> bool:
        """Tells whether a node multiplies what the model computes by weights."""
        return node.op_type in PRODUCTS and len(self.varying.intersection(node.input[:2])) == 1

    @functools.cached_property
    def types(self) -> dict[str, int | None]:
        """Each tensor's type of element, or None for a value that is no tensor. What ONNX can't infer is left out."""
        graph = self.proto.graph
        small = [each for each in graph.initializer if len(each.dims) < 2 and sum(each.dims) <= _LARGEST_SETTING]
        large = [self._weights[name] for name in self._weights.keys() - {each.name for each in small}]
        declared = [helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in large]
        light = self._model_of(self.nodes, [*fed_inputs(graph), *declared], graph.output, small)
        light.graph.value_info.extend(graph.value_info)
        graph = onnx.shape_inference.infer_shapes(light).graph
        return {
            each.name: each.type.tensor_type.elem_type or None
            for each in [*graph.input, *graph.value_info, *graph.output]
            if each.type.tensor_type.elem_type or each.type.WhichOneof("value") not in (None, "tensor_type")
        }

    def activations(self) -> list[str]:
        """Lists the tensors of floats that lie between the inputs and the outputs, in the order of their making."""
        made = (name for node in self.between(self.inputs, self.outputs) for name in node.output)
        needed = self.readers.keys() | self.outputs
        return [
            name
            for name in made
            if name in self.varying and name in needed and self.types.get(name, TensorProto.FLOAT) in FLOATS
        ]

    def between(self, known: Container[str], wanted: Iterable[str]) -> list[NodeProto]:
        """Lists the nodes that make the `wanted` tensors from `known` ones."""
        places, waiting = set[int](), list(wanted)
        while waiting:
            if (place := self._places.get(waiting.pop())) is not None and place not in places:
                places.add(place)
                waiting += [name for name in operands_of(self.nodes[place]) if name not in known]
        return [self.nodes[place] for place in sorted(places)]

    def cut_out(self, known: Mapping[str, Array], wanted: Sequence[str]) -> onnx.ModelProto:
        """Returns a model that makes the `wanted` tensors. Its inputs are among the `known`, and have their shapes."""
        nodes = self.between(known, wanted)
        made = {name for node in nodes for name in node.output}
        used = dict.fromkeys(name for node in nodes for name in operands_of(node) if name not in made)
        inputs = [
            helper.make_tensor_value_info(name, self.type_of(name, known[name]), known[name].shape)
            for name in used
            if name in known
        ]
        weights = [self._weights[name] for name in used if name in self._weights]
        return self._model_of(nodes, inputs, map(self.declaration_of, wanted), weights)

    def type_of(self, tensor: str, value: Array) -> int:
        """Returns a tensor's type in the file. A framework may have computed it in another."""
        return self.types.get(tensor) or helper.np_dtype_to_tensor_dtype(value.dtype)

    def declaration_of(self, tensor: str) -> onnx.ValueInfoProto:
        """Returns what declares a tensor as an output."""
        if kind := self.types.get(tensor):
            return helper.make_tensor_value_info(tensor, kind, None)
        return helper.make_empty_tensor_value_info(tensor)

    def _model_of(
        self,
        nodes: Sequence[NodeProto],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Iterable[onnx.ValueInfoProto],
        weights: Sequence[TensorProto],
    ) -> onnx.ModelProto:
        # Before version 4, every weight had to be an input too.
        model = onnx.ModelProto(ir_version=max(self.proto.ir_version, 4), opset_import=self.proto.opset_import)
        model.functions.extend(self.proto.functions)
        model.graph.CopyFrom(helper.make_graph(nodes, "layers", inputs, list(outputs)))
        model.graph.initializer.extend(weights)
        return model
