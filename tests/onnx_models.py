"""Small ONNX files, written as an exporter would."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


class Sketch:
    """`sketch.Conv(x, array, pads=...)` adds a node. Arrays become initializers."""

    def __init__(self, shape, opset=17):
        self.shape, self.opset, self.nodes, self.weights = shape, opset, [], []
        self.random = np.random.default_rng(0)

    def drawn(self, *shape, mean=0.0):
        return (mean + self.random.standard_normal(shape) / np.prod(shape[1:] or [25]) ** 0.5).astype(np.float32)

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{op}/{len(self.nodes)}:{place}" for place in range(outputs)]
            self.nodes.append(helper.make_node(op, [self._named(each) for each in inputs], names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def _named(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def model(self, output):
        source = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        result = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "sketch", [source], [result], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])

    def save(self, output, file, **options):
        onnx.save(self.model(output), file, **options)
        return file


def onnx_own_answer(model, inputs):
    """By ONNX's own evaluator, which shares nothing with ours."""
    return ReferenceEvaluator(model).run(None, {"x": inputs})[0]


def small_classifier(opset=17):
    """With a batch of 1 baked into its input and into a Reshape."""
    s = Sketch([1, 3, 224, 224], opset)
    y = s.Relu(s.Conv("x", s.drawn(4, 3, 8, 8), s.drawn(4), strides=[8, 8], kernel_shape=[8, 8]))
    y = s.Reshape(s.MaxPool(y, kernel_shape=[4, 4], strides=[4, 4]), [1, 196])
    return s, s.Gemm(y, s.drawn(10, 196), s.drawn(10), transB=1, **({"broadcast": 1} if opset < 7 else {}))


def every_operator():
    """Reaches each operator of the neutral graph but Erf, with the attributes that adapters most easily get wrong."""
    s = Sketch([1, 4, 16, 14])
    y = s.Conv("x", s.drawn(6, 2, 3, 2), s.drawn(6), group=2, dilations=[2, 1], pads=[2, 1, 2, 1], strides=[1, 2])
    y = s.BatchNormalization(s.Relu(y), s.drawn(6, mean=1), s.drawn(6), s.drawn(6), s.drawn(6, mean=1))
    y = s.Conv(s.HardSwish(y), s.drawn(6, 1, 3, 3), group=6, auto_pad="SAME_UPPER", strides=[2, 1])
    y = s.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    gate = s.Gemm(s.Flatten(s.GlobalAveragePool(y)), s.drawn(6, 6), s.drawn(6))
    y = s.Mul(y, s.Sigmoid(s.Reshape(gate, [1, 6, 1, 1])))
    left, right = s.Split(y, axis=1, outputs=2)
    right = s.AveragePool(s.Elu(right), kernel_shape=[3, 3], pads=[1, 1, 1, 1])
    y = s.Concat(s.Max(left, s.Tanh(right)), s.LRN(s.LeakyRelu(right), size=3, alpha=0.5), axis=1)
    y = s.Reshape(s.Transpose(s.Reshape(y, [1, 2, 3, 4, 4]), perm=[0, 2, 1, 3, 4]), [1, -1])
    y = s.Softmax(s.Gemm(y, s.drawn(32, 96) * 5, s.drawn(32), transB=1))
    return s, s.Reshape(s.LogSoftmax(s.MatMul(y, s.drawn(32, 6) * 9)), [1, 2, 3])
