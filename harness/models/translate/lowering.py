"""Walks an ONNX graph at known sizes: folds what is constant, and expresses the rest in the neutral operators."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper

from harness.models.model import InputFacts, Translation, UnsupportedOpsError
from harness.models.onnx_facts import RANDOM_OPERATORS, standard_opset
from harness.models.translate import arithmetic_rules, layer_rules, shape_rules
from harness.models.translate.tracing import Call, Traced, Tracer

RULES = arithmetic_rules.RULES | layer_rules.RULES | shape_rules.RULES
_STANDARD = ("", "ai.onnx")
# Integers are computed as floats. That is exact for these operators, if the type is too wide to wrap round.
_EXACT = ("Abs", "Add", "Clip", "CumSum", "Max", "Min", "Mul", "Neg", "Sub")
_ONLY_MOVING = (*shape_rules.RULES.keys() - {"Resize", "Upsample"}, "Cast", "CastLike", "Where")
_USUALLY_FOLDED = ("Constant", "ConstantOfShape", "Range")


class IndexBeyondError(ValueError):
    """An index lies beyond its table, as when a sequence has too many positions. No runtime could go on."""


def lower(model: onnx.ModelProto, inputs: Mapping[str, InputFacts], batch: int) -> Translation:
    """Translates a model at this batch. Raises UnsupportedOpsError, or ValueError if its graph makes no sense."""
    if model.functions:
        model = inliner.inline_local_functions(model)
    tracer, opset = Tracer(), standard_opset(model)
    values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values |= {name: tracer.input(name, facts, batch) for name, facts in inputs.items()} | {"": None}
    nodes = _needed_nodes(model.graph)
    for index, node in enumerate(nodes):
        if absent := [name for name in node.input if name not in values]:
            raise UnsupportedOpsError(f"the value '{absent[0]}' that {node.op_type} takes")
        try:
            results = _apply(tracer, node, opset, [values[name] for name in node.input])
        except UnsupportedOpsError as form:
            later = {each.op_type for each in nodes[index + 1 :]} - {*RULES, *_USUALLY_FOLDED, node.op_type}
            raise UnsupportedOpsError(", ".join([f"{node.op_type} {form}".strip(), *sorted(later)])) from None
        except (ValueError, LookupError, TypeError, ArithmeticError, AttributeError) as error:
            raise ValueError(f"at the {node.op_type} node '{node.name or node.output[0]}', {error}") from error
        values |= {name: result for name, result in zip(node.output, results, strict=False) if name}
    graph = tracer.builder.graph({each.name: _output(tracer, each.name, values) for each in model.graph.output})
    weights, content = sorted(each.name for each in graph.parameters if each.name in tracer.weights), hashlib.sha256()
    for name in weights:
        content.update(f"{name}{tracer.arrays[name].shape}".encode())
        content.update(tracer.arrays[name])
    return Translation(graph, tracer.arrays.__getitem__, frozenset(weights), content.hexdigest())


def _output(tracer: Tracer, name: str, values: Mapping[str, Any]) -> str:
    """Returns the name of a node that gives this output as floats."""
    if not isinstance(values.get(name), Traced | np.ndarray):
        raise UnsupportedOpsError(f"the output '{name}', which is no tensor or is an operator's second result")
    output = tracer.as_floats(tracer.constant(values[name]))
    is_computed = any(node.name == output.name for node in tracer.builder.nodes)
    return output.name if is_computed else tracer.node("Reshape", [output], output.shape).name


def _needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    wanted, nodes = {each.name for each in graph.output}, []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


def _apply(tracer: Tracer, node: onnx.NodeProto, opset: int, inputs: list[Any]) -> list[Any]:
    op = node.op_type
    if node.domain not in _STANDARD:
        raise UnsupportedOpsError(f"of the domain {node.domain}")
    if op == "CastLike" and isinstance(inputs[0], np.ndarray):
        return [inputs[0].astype(inputs[1].dtype)]
    if op not in RANDOM_OPERATORS and not any(isinstance(each, Traced) for each in inputs):
        return _fold_constants(node, opset, inputs)
    if op not in RULES:
        raise UnsupportedOpsError
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes = {name: value.decode() if isinstance(value, bytes) else value for name, value in attributes.items()}
    call = Call(op, opset, inputs, attributes, len(node.output))
    dtype = call.result_dtype
    is_exact = op in _ONLY_MOVING or (op in _EXACT and dtype.kind == "i" and dtype.itemsize > 2)
    if dtype.kind in "iu" and not is_exact:
        raise UnsupportedOpsError(f"on {dtype}")
    result = RULES[op](tracer, call)
    return [
        each.replace(dtype=dtype) if isinstance(each, Traced) else each
        for each in (result if isinstance(result, list) else [result])
    ]


def _fold_constants(node: onnx.NodeProto, opset: int, inputs: list[Any]) -> list[Any]:
    """Evaluates a node whose inputs are all constant."""
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [numpy_helper.to_array(node.attribute[0].t)]
    if node.op_type == "Gather" and np.size(inputs[1]):
        size = np.shape(inputs[0])[next((each.i for each in node.attribute if each.name == "axis"), 0)]
        if np.max(inputs[1]) >= size:
            raise IndexBeyondError(f"entry {np.max(inputs[1]) + 1} is asked of a table that has only {size}")
    from onnx.reference import ReferenceEvaluator

    feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    untyped = helper.make_empty_tensor_value_info
    alone = helper.make_graph([node], "constant", list(map(untyped, feeds)), list(map(untyped, node.output)))
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in ReferenceEvaluator(alone, opsets={"": opset}).run(None, feeds)]
    except MemoryError:
        raise UnsupportedOpsError("on constants that are too large") from None
    except Exception:
        # The evaluator has no exception of its own for what it can't do.
        raise UnsupportedOpsError("on constants") from None
