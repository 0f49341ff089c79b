"""Walks an ONNX graph: folds what is constant, and expresses the rest in the neutral graph's operators."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness.models.onnx_import import arithmetic_rules, layer_rules, shape_rules
from harness.models.onnx_import.tracing import Call, LackingError, Traced, Tracer
from harness.worker.graph import Graph
from harness.worker.network import Array

RULES = arithmetic_rules.RULES | layer_rules.RULES | shape_rules.RULES
_STANDARD = ("", "ai.onnx")


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    weights: dict[str, Array]


def standard_opset(model: onnx.ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in _STANDARD), 1)


def lower(model: onnx.ModelProto, input_name: str, input_shape: list[int]) -> Lowered:
    """Raises LackingError with the operators that we lack, and ValueError for a graph that makes no sense."""
    tracer, opset = Tracer(input_shape), standard_opset(model)
    values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values |= {input_name: tracer.input, "": None}
    nodes = _needed(model.graph)
    for place, node in enumerate(nodes):
        if absent := [name for name in node.input if name not in values]:
            raise LackingError(f"the value '{absent[0]}' that {node.op_type} takes")
        try:
            results = _apply(tracer, node, opset, [values[name] for name in node.input])
        except LackingError as form:
            later = {each.op_type for each in nodes[place + 1 :]} - {*RULES, "Constant", node.op_type}
            raise LackingError(", ".join([f"{node.op_type} {form}".strip(), *sorted(later)])) from None
        except (ValueError, IndexError, TypeError, ZeroDivisionError) as error:
            raise ValueError(f"at the {node.op_type} node '{node.name or node.output[0]}', {error}") from None
        values |= {name: result for name, result in zip(node.output, results, strict=False) if name}
    output = values.get(model.graph.output[0].name)
    if not isinstance(output, Traced):
        raise LackingError("an output that is constant, or is an operator's second result")
    # One row for each example, whatever the output's rank.
    flat = [input_shape[0], math.prod(output.shape) // input_shape[0]]
    if output.shape != flat or output is tracer.input:
        output = tracer.node("Reshape", [output], flat)
    graph = tracer.builder.graph(output.name)
    return Lowered(graph, {each.name: tracer.weights[each.name] for each in graph.parameters})


def _needed(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    wanted, nodes = {graph.output[0].name}, []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


def _apply(tracer: Tracer, node: onnx.NodeProto, opset: int, inputs: list[Any]) -> list[Any]:
    if node.domain not in _STANDARD:
        raise LackingError(f"of the domain {node.domain}")
    if not any(isinstance(each, Traced) for each in inputs):
        return _folded(node, opset, inputs)
    if node.op_type not in RULES:
        raise LackingError
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes = {name: value.decode() if isinstance(value, bytes) else value for name, value in attributes.items()}
    result = RULES[node.op_type](tracer, Call(node.op_type, opset, inputs, attributes, len(node.output)))
    return result if isinstance(result, list) else [result]


def _folded(node: onnx.NodeProto, opset: int, inputs: list[Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    untyped = helper.make_empty_tensor_value_info
    alone = helper.make_graph([node], "constant", list(map(untyped, feeds)), list(map(untyped, node.output)))
    try:
        return [np.asarray(result) for result in ReferenceEvaluator(alone, opsets={"": opset}).run(None, feeds)]
    except Exception:
        # The evaluator has no exception of its own for what it can't do.
        raise LackingError("on constants") from None
