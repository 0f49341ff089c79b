"""Frees a model from the batch size that its exporter baked in."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def free_batch(model: onnx.ModelProto, input_name: str, batch: int) -> None:
    """Edits `model`, which is our copy in memory."""
    graph = model.graph
    del graph.value_info[:]
    for output in graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    axes = next(each for each in graph.input if each.name == input_name).type.tensor_type.shape.dim
    if axes:
        if not axes[0].HasField("dim_value"):
            return
        axes[0].dim_param = "batch"
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Constant" and node.attribute[0].name == "value_ints":
            constants[node.output[0]] = numpy_helper.from_array(np.array(node.attribute[0].ints, np.int64))
    batched, shapes = {input_name}, []
    for node in graph.node:
        if node.op_type == "Shape" or not batched.intersection(node.input):
            continue
        batched.update(node.output)
        if node.op_type == "Reshape" and len(node.input) == 2 and node.input[1] in constants:
            shape = numpy_helper.to_array(constants[node.input[1]]).copy()
            if len(shape) and (shape[0] == batch or (shape[0] > 0 and -1 not in shape)):
                # Only one size can be left to follow; otherwise 0 copies the input's first.
                shape[0] = 0 if -1 in shape else -1
                del node.attribute[:]
                # A constant of its own, since weights may share the old one.
                node.input[1] = f"{node.output[0]}.rebatched"
                shapes.append(helper.make_node("Constant", [], [node.input[1]], value=numpy_helper.from_array(shape)))
    for constant in shapes:
        graph.node.insert(0, constant)
