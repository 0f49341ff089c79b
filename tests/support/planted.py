"""Generated models, and faults that are planted in one of their layers."""

import copy

import numpy as np
import onnx
from onnx import numpy_helper

from tests.calls import ADAPTERS
from tests.onnx_models import Sketch

_WEIGHTED = ("Conv", "Gemm", "MatMul", "LayerNormalization", "BatchNormalization")


def _convolutional(random):
    sketch, width = Sketch(["batch", 3, 12, 12]), 8
    x = sketch.Conv("x", sketch.drawn(width, 3, 3, 3), sketch.drawn(width), pads=[1] * 4)
    for _ in range(random.integers(2, 5)):
        y = sketch.Conv(x, sketch.drawn(width, width, 3, 3), sketch.drawn(width), pads=[1] * 4)
        scale, variance = sketch.drawn(width, mean=1), np.ones(width, np.float32)
        y = sketch.BatchNormalization(y, scale, sketch.drawn(width), sketch.drawn(width), variance)
        y = getattr(sketch, random.choice(["Relu", "Tanh", "HardSwish", "Softplus"]))(y)
        x = sketch.Add(x, y) if random.random() < 0.5 else sketch.MaxPool(y, kernel_shape=[2, 2])
    x = sketch.Flatten(sketch.GlobalAveragePool(x))
    return sketch, sketch.Gemm(x, sketch.drawn(10, width), sketch.drawn(10), transB=1)


def _dense(random):
    sketch, x = Sketch(["batch", 32]), "x"
    for _ in range(random.integers(3, 8)):
        x = sketch.Gemm(x, sketch.drawn(32, 32), sketch.drawn(32))
        x = getattr(sketch, random.choice(["Relu", "Tanh", "Sigmoid", "Elu", "LeakyRelu"]))(x)
    return sketch, sketch.MatMul(x, sketch.drawn(32, 10))


def _attending(random):
    sketch, x = Sketch(["batch", 8, 16]), "x"
    for _ in range(random.integers(1, 4)):
        query, key, value = (sketch.MatMul(x, sketch.drawn(16, 16)) for _ in range(3))
        scores = sketch.Mul(sketch.MatMul(query, sketch.Transpose(key, perm=[0, 2, 1])), 0.25)
        scores = sketch.Add(scores, np.triu(np.full((8, 8), -1e4, np.float32), 1))
        x = sketch.Add(x, sketch.MatMul(sketch.Softmax(scores), value))
        x = sketch.LayerNormalization(x, sketch.drawn(16, mean=1), sketch.drawn(16))
        x = sketch.Add(x, sketch.MatMul(sketch.Relu(sketch.MatMul(x, sketch.drawn(16, 16))), sketch.drawn(16, 16)))
    return sketch, x


def named(sketch):
    for place, node in enumerate(sketch.nodes):
        node.name = f"{node.op_type.lower()}{place}"
    return sketch


def plant(seed, folder):
    """Writes a model with a fault. Returns the keys that run it, and the faulty layer's name.

    With an even seed the runtime makes the mistake. With an odd one the file differs from its original.
    """
    random = np.random.default_rng(seed)
    sketch, output = (_convolutional, _dense, _attending)[seed % 3](random)
    model, file = named(sketch).model(output), folder / f"model{seed}.onnx"
    onnx.save(model, file)
    if seed % 2 == 0:
        # A softmax ignores a shift of its scores, so a fault there would be none.
        node = random.choice([each for each in sketch.nodes if each.op_type not in ("Mul", "Transpose", "Add")])
        faults = ["scaled"] if node.op_type == "MatMul" else ["scaled", "shifted", "clipped"]
        variables = f"framework.env.LAYER={node.name}", f"framework.env.FAULT={random.choice(faults)}"
        return [f"model.path={file}", f"framework.adapter={ADAPTERS / 'faulty_layer.py'}", *variables], node.name
    faulty = copy.deepcopy(model)
    node = random.choice([each for each in faulty.graph.node if each.op_type in _WEIGHTED and each.input[1][0] == "w"])
    _spoil_weights(faulty, node, random)
    onnx.save(faulty, spoiled := folder / f"spoiled{seed}.onnx")
    return [f"model.path={spoiled}", f"model.reference={file}"], node.name


def _spoil_weights(model, node, random):
    tensor = next(each for each in model.graph.initializer if each.name == node.input[1])
    weights = numpy_helper.to_array(tensor).copy()
    match random.integers(3):
        case 0:
            weights[0] = 0
        case 1:
            weights *= 1.05
        case _:
            weights = weights[..., ::-1].copy()
    tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))


def sensitive(folder):
    """Six dense layers. The input of `dense3` has an outlier channel, which that layer ignores."""
    sketch, x = Sketch(["batch", 64]), "x"
    for place in range(6):
        weights, bias = sketch.drawn(64, 64) * 1.4, sketch.drawn(64)
        if place == 2:
            bias[0] = 300
        if place == 3:
            weights[0] = 0
        x = sketch.MatMul(x, weights)
        sketch.nodes[-1].name = f"dense{place}"
        x = sketch.Add(x, bias) if place == 5 else sketch.Relu(sketch.Add(x, bias))
    return sketch.save(x, folder / "sensitive.onnx")


def gelu(folder):
    """A GELU that is written with Erf between two products. Returns the file and the GELU's nodes."""
    sketch = Sketch(["batch", 8, 32])
    x = sketch.MatMul(sketch.Tanh("x"), sketch.drawn(32, 32) * 3)
    y = sketch.Mul(sketch.Mul(x, sketch.Add(sketch.Erf(sketch.Div(x, 2**0.5)), 1.0)), 0.5)
    output = sketch.Sigmoid(sketch.MatMul(y, sketch.drawn(32, 32)))
    return named(sketch).save(output, folder / "gelu.onnx"), [each.name for each in sketch.nodes[2:7]]
