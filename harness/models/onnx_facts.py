"""What can be read off an ONNX graph without running it."""

import collections
import math
from collections.abc import Iterator

import onnx
from onnx import TensorProto

_FLOATS: dict[int, str] = {TensorProto.FLOAT: "float32", TensorProto.FLOAT16: "float16", TensorProto.DOUBLE: "float64"}
RANDOM_OPERATORS = (
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
)
# These pass their first input's values on, in another shape or type.
_MOVING = ("Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_PICKING = ("Gather", "GatherElements", "GatherND", "ReduceMax", "Split", "TopK")
_AXIS_KEEPING = ("Add", "Cast", "Div", "Identity", "Mul", "Pad", "Sub")
# ONNX defines the first axis of these operators' input as the batch, and that of the recurrent ones as time.
_BATCH_FIRST = ("Conv", "ConvTranspose", "AveragePool", "MaxPool", "BatchNormalization", "GlobalAveragePool")
_RECURRENT = ("GRU", "LSTM", "RNN")
# By operator: the inputs whose values set the size of its result, or how often something runs.
_SIZING = {
    **dict.fromkeys(("ConstantOfShape", "If", "NonZero", "Unique"), (0,)),
    **dict.fromkeys(("Compress", "Expand", "OneHot", "Pad", "Tile", "TopK", "Upsample"), (1,)),
    **dict.fromkeys(_RECURRENT, (4,)),
    "Loop": (0, 1),
    "NonMaxSuppression": (0, 1, 2, 3, 4),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 4),
}


def every_graph(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yields this graph, and the bodies of its branches and loops."""
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from every_graph(body)


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """Lists the graphs that a branch or a loop holds."""
    return [each.g for each in node.attribute if each.type == each.GRAPH]


def layer_name(node: onnx.NodeProto) -> str:
    """Returns the name by which users know a node: its own, or for an unnamed one that of its first output."""
    return node.name or next(filter(None, node.output), "")


def standard_opset(model: onnx.ModelProto) -> int:
    """Returns the version of ONNX's standard operators that the model uses."""
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Lists the inputs that must be fed. Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [each for each in graph.input if each.name not in weights]


def constants_of(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    """Returns the graph's initializers and the tensors of its Constant nodes, by name."""
    nodes = (node for node in graph.node if node.op_type == "Constant" and node.attribute[0].name == "value")
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    return initializers | {node.output[0]: node.attribute[0].t for node in nodes}


def stored_values(graph: onnx.GraphProto) -> int:
    """Counts the values of the graph's weights."""
    return sum(math.prod(each.dims) for each in graph.initializer if each.data_type != TensorProto.INT64)


def computing_dtype(graph: onnx.GraphProto) -> str | None:
    """Returns int8 if it is quantised; else the type that most of its weights are used in, or that of its inputs."""
    sizes: collections.Counter[int] = collections.Counter()
    for body in every_graph(graph):
        if any(word in node.op_type for node in body.node for word in ("Quantize", "Integer", "QLinear", "QGemm")):
            return "int8"
        casts = {node.input[0]: node.attribute[-1].i for node in body.node if node.op_type == "Cast"}
        for name, tensor in constants_of(body).items():
            sizes[casts.get(name, tensor.data_type)] += math.prod(tensor.dims) - 1
    ends = [each.type.tensor_type.elem_type for each in [*fed_inputs(graph), *graph.output]]
    return next((_FLOATS[each] for each in [*dict((+sizes).most_common()), *ends] if each in _FLOATS), None)


def _draws_random_numbers(node: onnx.NodeProto, constants: dict[str, TensorProto]) -> bool:
    if node.op_type == "Dropout" and any(node.input[2:]):
        training = constants.get(node.input[2])
        return training is None or bool(onnx.numpy_helper.to_array(training))
    return node.op_type in RANDOM_OPERATORS


def random_values(graph: onnx.GraphProto) -> set[str]:
    """Returns the names of the values that depend on random numbers."""
    constants, reached = constants_of(graph), set[str]()
    for node in graph.node:
        inner = [each for body in bodies_of(node) for part in every_graph(body) for each in part.node]
        if any(_draws_random_numbers(each, constants) or reached.intersection(each.input) for each in [node, *inner]):
            reached.update(filter(None, node.output))
    return reached


def values_decide_work(graph: onnx.GraphProto, reached: set[str]) -> bool:
    """Tells whether the values in `reached` set a tensor's size or a loop's length. Adds what depends on them."""
    for node in graph.node:
        if any(each in reached for index, each in enumerate(node.input) if index in _SIZING.get(node.op_type, ())):
            return True
        depends = node.op_type not in ("Shape", "Size") and not reached.isdisjoint(node.input)
        for body in bodies_of(node):
            # A loop's first two inputs are its counter and its condition, and its first output says whether to go on.
            is_loop = node.op_type == "Loop"
            reached.update(each.name for each in body.input[2 * is_loop :] if depends)
            if values_decide_work(body, reached) or (is_loop and body.output[0].name in reached):
                return True
            depends |= any(each.name in reached for each in body.output)
        if depends:
            reached.update(filter(None, node.output))
    return False


def sigmoid_values(graph: onnx.GraphProto) -> set[str]:
    """Returns the names of the values that hold a sigmoid's results, and nothing else."""
    reached = set[str]()
    for node in graph.node:
        moved = node.input if node.op_type == "Concat" else node.input[:1]
        if node.op_type == "Sigmoid" or (node.op_type in (*_MOVING, *_PICKING) and reached.issuperset(moved)):
            reached.update(node.output)
    return reached


def _readers(graph: onnx.GraphProto, name: str, through: tuple[str, ...]) -> Iterator[tuple[onnx.NodeProto, int]]:
    """Yields each node that takes this value, perhaps after operators of the kinds `through`, and at which index."""
    same = {name}
    for node in graph.node:
        for index, each in enumerate(node.input):
            if each in same and node.op_type in through and (index == 0 or node.op_type == "Concat"):
                same.add(node.output[0])
            elif each in same:
                yield node, index


def table_size(graph: onnx.GraphProto, name: str) -> int | None:
    """Returns the size of the smallest table that this input indexes."""
    shapes = {each: list(tensor.dims) for each, tensor in constants_of(graph).items()}
    for node in graph.node:
        if node.op_type in ("Cast", "DequantizeLinear", "Identity") and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
    sizes = []
    for node, index in _readers(graph, name, _MOVING):
        if node.op_type.startswith("Gather") and index == 1 and node.input[0] in shapes:
            sizes.append(shapes[node.input[0]][next((each.i for each in node.attribute if each.name == "axis"), 0)])
        elif node.op_type.endswith("EmbedLayerNormalization") and index < 2:
            sizes += shapes.get(node.input[2 + 2 * index], [])[:1]
    return min(sizes, default=None)


def is_defined_batch_first(graph: onnx.GraphProto, name: str) -> bool:
    """Tells whether this input goes into an operator whose first axis ONNX defines as the batch."""
    return any(node.op_type in _BATCH_FIRST and not index for node, index in _readers(graph, name, _AXIS_KEEPING))


def feeds_a_dense_layer(graph: onnx.GraphProto, name: str) -> bool:
    """Tells whether this input is multiplied by a constant matrix."""
    constants = constants_of(graph)
    return any(
        node.op_type in ("Gemm", "MatMul") and not index and node.input[1] in constants
        for node, index in _readers(graph, name, (*_AXIS_KEEPING, "Flatten"))
    )


def is_defined_time_first(graph: onnx.GraphProto, name: str) -> bool:
    """Tells whether this input is a recurrent layer's sequence or state, whose first axis is no batch."""
    return any(
        node.op_type in _RECURRENT
        and index != 4
        and not any(each.name == "layout" and each.i for each in node.attribute)
        for node, index in _readers(graph, name, _AXIS_KEEPING)
    )
