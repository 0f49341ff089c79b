"""Rewrites an export into the forms that runtimes compute fastest. No rewrite changes what is computed."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir


def rewrite_for_runtimes(graph: Any) -> None:
    """Applies the rewrites to an onnx_ir graph, in place."""
    for node in list(graph.all_nodes()):
        if node.op_type in ("Erf", "Tanh"):
            _halve_gelus_input(node)
        elif node.op_type == "LayerNormalization":
            _keep_residual_apart(node)
    _drop_inner_shapes(graph)


def _halve_gelus_input(curve: Any) -> None:
    """Turns GELU's x * (0.5 * (1 + curve)) into (0.5 * x) * (1 + curve), which ONNX Runtime fuses into one kernel."""
    plus_one = _only_consumer(curve, "Add")
    halving = _only_consumer(plus_one, "Mul")
    product = _only_consumer(halving, "Mul")
    if product is None or not any(_is_scalar(each, 0.5) for each in halving.inputs):
        return
    factor, halved = plus_one.outputs[0], halving.outputs[0]
    x = product.inputs[1 - product.inputs.index(halved)]
    halving.replace_input_with(halving.inputs.index(factor), x)
    halved.shape = x.shape
    product.replace_input_with(0, halved)
    product.replace_input_with(1, factor)
    # x may be computed later than the curve.
    product.prepend(halving)


def _keep_residual_apart(norm: Any) -> None:
    """Puts a Reshape that changes nothing between a residual's Add and its LayerNormalization.

    ONNX Runtime would fuse the two into SkipLayerNormalization, which on a CPU takes several times as long as both.
    A float16 export is mostly for GPUs, where the fusion saves a launch, so it is left alone. A Sum in place of the Add
    isn't fused either, but runs on one thread.
    """
    x = norm.inputs[0]
    if x.producer() is None or x.producer().op_type != "Add" or x.dtype != onnx_ir.DataType.FLOAT or x.shape is None:
        return
    name = norm.outputs[0].name
    # A size of 0 stands for the input's own.
    sizes = onnx_ir.val(f"{name}_sizes", const_value=onnx_ir.tensor(np.zeros(len(x.shape), np.int64)))
    norm.graph.register_initializer(sizes)
    same = onnx_ir.Value(name=f"{name}_input", type=x.type, shape=x.shape)
    norm.prepend(onnx_ir.node("Reshape", [x, sizes], outputs=[same], metadata_props=dict(norm.metadata_props)))
    norm.replace_input_with(0, same)


def _drop_inner_shapes(graph: Any) -> None:
    """Leaves the shapes of inner float32 tensors for the runtime to infer.

    Given them all, ONNX Runtime plans which tensors share a buffer, and on a CPU attention is slower under that plan.
    """
    for node in graph.all_nodes():
        for value in node.outputs:
            if value.dtype == onnx_ir.DataType.FLOAT and not value.is_graph_output():
                value.shape = None


def _only_consumer(node: Any, op_type: str) -> Any:
    """Returns the one node that uses this node's result, if it is of this type and nothing else needs the result."""
    if node is None or node.outputs[0].is_graph_output() or len(uses := list(node.outputs[0].uses())) != 1:
        return None
    consumer = uses[0].node
    return consumer if consumer.op_type == op_type and consumer.graph is node.graph else None


def _is_scalar(value: Any, number: float) -> bool:
    tensor = onnx_ir.convenience.get_const_tensor(value)
    return tensor is not None and not len(tensor.shape) and bool(tensor.numpy() == number)
