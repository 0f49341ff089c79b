"""Our own reference: the neutral graph in float64 NumPy, forward and backward."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from harness.contract.graph import Graph, Node
from harness.contract.tensors import Array
from harness.frozen import Frozen
from harness.models.precision import epsilon_of, rounded
from harness.models.references.numpy_operators import OPERATORS, Backward, Operator, Result

Operators = Mapping[str, Operator]


class Rounding(Frozen):
    """How a framework loses digits in a small dtype."""

    dtype: str
    # Whether it also adds up the terms of a product in that dtype.
    narrow_sums: bool = False

    def __call__(self, value: Array) -> Array:
        return rounded(value, self.dtype) if value.dtype.kind == "f" else value


def _terms_of_a_sum(node: Node) -> int:
    if node.op in ("Gemm", "MatMul"):
        return node.input_shapes[0][-1]
    if node.op in ("Conv", "ConvTranspose"):
        return math.prod(node.input_shapes[1][1:])
    if node.op in ("AveragePool", "ReduceMean"):
        return math.prod(node.input_shapes[0]) // math.prod(node.shape)
    return 1


def rounding_operators(rounding: Rounding) -> Operators:
    """Returns operators that round each result as a framework would."""
    generator = np.random.default_rng(0)

    def apply(operator: Operator, node: Node, *operands: Array) -> Result:
        y, backward = operator(node, *operands)
        if rounding.narrow_sums and (terms := _terms_of_a_sum(node)) > 1:
            # Each partial sum is rounded. They grow as a random walk does, so on average they have half its power.
            unit = epsilon_of(rounding.dtype) / math.sqrt(24)
            y = y + generator.standard_normal(y.shape) * unit * math.sqrt(terms / 2 * np.mean(y * y))
        return rounding(y), backward

    return {name: functools.partial(apply, operator) for name, operator in OPERATORS.items()}


def forward(
    graph: Graph,
    weights: Mapping[str, Array],
    inputs: Mapping[str, Array],
    operators: Operators = OPERATORS,
    tape: list[tuple[Node, Backward]] | None = None,
) -> dict[str, Array]:
    """Evaluates the graph. Each node's backward function is added to `tape`."""

    def apply(operator: Callable[..., Result], node: Node, *arguments: Array) -> Array:
        value, backward = operator(node, *arguments)
        if tape is not None:
            tape.append((node, backward))
        return value

    bound = {name: functools.partial(apply, operator) for name, operator in operators.items()}
    # The checks report values that are not finite.
    with np.errstate(all="ignore"):
        return graph.bind(bound)(inputs, weights)


def add_gradients(
    total: dict[str, Array],
    share: float,
    graph: Graph,
    weights: Mapping[str, Array],
    inputs: Mapping[str, Array],
    labels: Mapping[str, Array],
    operators: Operators = OPERATORS,
) -> None:
    """Adds this share of each parameter's gradient of the loss that harness.contract.adapter.Feed defines."""
    tape: list[tuple[Node, Backward]] = []
    outputs, learning = forward(graph, weights, inputs, operators, tape), graph.downstream(graph.trainable)

    # Only its own layer uses a dense weight, whose gradient is too large to copy for each example.
    own = {node.inputs[1] for node in graph.nodes if node.op == "Gemm"}

    def add(name: str, gradient: Array) -> None:
        if name in total and name in own:
            total[name] += gradient
        elif name in learning:
            total[name] = total[name] + gradient if name in total else gradient

    with np.errstate(all="ignore"):
        for name, classes in labels.items():
            rows = outputs[name].reshape(len(classes), -1)
            slope = np.exp(rows - rows.max(axis=1, keepdims=True))
            slope /= slope.sum(axis=1, keepdims=True)
            slope[np.arange(len(classes)), classes] -= 1
            add(graph.outputs[name], slope.reshape(outputs[name].shape) * (share / len(classes)))
        while tape:
            node, backward = tape.pop()
            if node.name in total:
                for name, gradient in zip(node.inputs, backward(total.pop(node.name)), strict=False):
                    add(name, gradient)
