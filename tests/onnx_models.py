"""Small ONNX files, written as an exporter would."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.shape_inference import infer_shapes

from harness.contract.composites import expand_composites
from harness.contract.model_files import graph_inputs
from harness.models.model import InputFacts
from harness.models.references import float64
from harness.models.sources.described import describe_layers
from harness.models.sources.onnx_model import describe_file
from harness.system.users_files import UsersFiles


class Sketch:
    """`sketch.Conv(x, array, pads=...)` adds a node. Arrays become initializers."""

    def __init__(self, shape=None, opset=17, **inputs):
        """One float input `x` of this shape, or the `inputs`, each as a dtype and a shape."""
        self.inputs = inputs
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
        """`output` is a value, or several by the names that the model gives them."""
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in (self.inputs or {"x": ("float32", self.shape)}).items()
        ]
        renamed = output if isinstance(output, dict) else {}
        nodes = [*self.nodes, *(helper.make_node("Identity", [value], [name]) for name, value in renamed.items())]
        graph = helper.make_graph(nodes, "sketch", inputs, [], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])
        for domain in {node.domain for node in nodes} - {""}:
            model.opset_import.add(domain=domain, version=1)
        types = {each.name: each.type.tensor_type.elem_type for each in infer_shapes(model).graph.value_info}
        for name in renamed or [output]:
            model.graph.output.append(
                helper.make_tensor_value_info(name, types.get(name) or onnx.TensorProto.FLOAT, None)
            )
        return model

    def save(self, output, file, **options):
        onnx.save(self.model(output), file, **options)
        return file


def described(spec):
    return describe_file(spec, UsersFiles()) if spec.path else describe_layers(spec)


def onnx_own_answer(model, inputs):
    """By ONNX's own evaluator, which shares nothing with ours."""
    return ReferenceEvaluator(model).run(None, {"x": inputs})[0]


def facts_of(sketch):
    return {
        name: InputFacts(dtype, tuple(shape), 0)
        for name, (dtype, shape) in (sketch.inputs or {"x": ("float32", sketch.shape)}).items()
    }


def in_float64(translation):
    """A translation's graph in the plain operators, and its parameters."""
    graph = expand_composites(translation.graph)
    weights = {
        each.name: translation.values(each.name) if each.number is None else np.full(each.shape, float(each.number))
        for each in graph.parameters
    }
    return graph, {name: each if each.dtype == np.int64 else each.astype(np.float64) for name, each in weights.items()}


def our_answer(translation, inputs):
    graph, weights = in_float64(translation)
    return float64.forward(graph, weights, graph_inputs(graph, inputs, "float64"))


def small_classifier(opset=17):
    """With a batch of 1 baked into its input and into a Reshape."""
    s = Sketch([1, 3, 224, 224], opset)
    y = s.Relu(s.Conv("x", s.drawn(4, 3, 8, 8), s.drawn(4), strides=[8, 8], kernel_shape=[8, 8]))
    y = s.Reshape(s.MaxPool(y, kernel_shape=[4, 4], strides=[4, 4]), [1, 196])
    return s, s.Gemm(y, s.drawn(10, 196), s.drawn(10), transB=1, **({"broadcast": 1} if opset < 7 else {}))


def every_operator():
    """Reaches each operator that an image classifier has, with the attributes that adapters most easily get wrong."""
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


def every_newer_operator(batch="batch", length="length"):
    """A decoder as PyTorch exports one, with an upsampling head. With `every_operator` it reaches all there are."""
    s = Sketch(opset=20, ids=("int64", [batch, length]), mask=("int64", [batch, length]))
    count = s.Gather(s.Shape("ids"), 1)
    kept = s.Cast("mask", to=onnx.TensorProto.BOOL)
    places = s.Mul(s.CumSum("mask", 1), "mask")
    x = s.Add(s.Gather(s.drawn(11, 8) * 3, s.Reshape("ids", s.Shape("ids"))), s.Gather(s.drawn(20, 8) * 3, places))
    x = s.LayerNormalization(x, s.drawn(8, mean=1), s.drawn(8))
    parts = s.Split(s.MatMul(x, s.drawn(24, 8).T.copy()), axis=2, num_outputs=3, outputs=3)
    q, k, v = (s.Transpose(s.Reshape(each, [0, 0, 2, 4]), perm=[0, 2, 1, 3]) for each in parts)
    steps = s.Range(0, count, 1)
    allowed = s.And(s.GreaterOrEqual(s.Unsqueeze(steps, [1]), steps), s.Unsqueeze(kept, [1, 2]))
    shares = s.Softmax(s.Where(allowed, s.MatMul(q, s.Transpose(k, perm=[0, 1, 3, 2])), -3.4e38))
    shares = s.Where(s.IsNaN(shares), 0.0, shares)
    hidden = s.Gelu(s.Reshape(s.Transpose(s.MatMul(shares, v), perm=[0, 2, 1, 3]), [0, 0, 8]))
    image = s.Reshape(s.Gather(hidden, 0, axis=1), [-1, 2, 2, 2])
    image = s.ConvTranspose(
        image,
        s.drawn(2, 3, 3, 2),
        s.drawn(6),
        group=2,
        strides=[2, 3],
        dilations=[1, 2],
        pads=[1, 0, 0, 1],
        output_padding=[1, 0],
    )
    image = s.Resize(s.Tile(image, [1, 1, 1, 2]), "", np.float32([1, 1, 2, 3.5]), mode="linear")
    image = s.Log(s.Add(s.Softplus(s.Where(s.Less(image, 0.1), image, s.Gelu(image, approximate="tanh"))), 1.0))
    return s, {"hidden": hidden, "image": image}
