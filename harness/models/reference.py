"""The float64 reference, forward and backward. Its results are cached beside the network."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from harness.durable import fill_once
from harness.hashing import hash_data
from harness.models.numpy_operators import OPERATORS, Backward, Result, max_pool_feeding_every_tie
from harness.worker.graph import Graph, Node
from harness.worker.network import Array, Network, load_logits, save_outputs

Operators = Mapping[str, Callable[..., Result]]


def forward(
    graph: Graph,
    weights: Mapping[str, Array],
    inputs: Array,
    operators: Operators = OPERATORS,
    tape: list[tuple[Node, Backward]] | None = None,
) -> Array:
    def apply(operator: Callable[..., Result], node: Node, *arguments: Array) -> Array:
        value, backward = operator(node, *arguments)
        if tape is not None:
            tape.append((node, backward))
        return value

    bound = {name: functools.partial(apply, operator) for name, operator in operators.items()}
    # The checks report values that are not finite.
    with np.errstate(all="ignore"):
        return graph.bind(bound)(inputs, weights)


def forward_backward(
    graph: Graph,
    weights: Mapping[str, Array],
    inputs: Array,
    labels: Array,
    shares: Array,
    operators: Operators = OPERATORS,
) -> tuple[Array, dict[str, Array]]:
    """The logits, and the gradients of the cross-entropy in which each example counts by its share."""
    tape: list[tuple[Node, Backward]] = []
    logits = forward(graph, weights, inputs, operators, tape)
    slope = np.exp(logits - logits.max(axis=1, keepdims=True))
    slope /= slope.sum(axis=1, keepdims=True)
    slope[np.arange(len(labels)), labels] -= 1
    gradients = {graph.nodes[-1].name: slope * shares[:, None]}
    while tape:
        node, backward = tape.pop()
        for name, gradient in zip(node.inputs, backward(gradients.pop(node.name)), strict=False):
            if gradient is not None:
                gradients[name] = gradients[name] + gradient if name in gradients else gradient
    return logits, {name: gradients[name] for name in graph.trainable}


def expected_logits(network: Network) -> Array | None:
    """One row for each distinct example: the user's own, else the reference's, else there is no truth."""
    if network.expected_file.exists():
        return np.load(network.expected_file)
    if not network.graph_file.exists():
        return None

    def fill(folder: Path) -> None:
        weights = dict(network.weights("float64"))
        rows = [forward(network.graph, weights, example[None].astype(np.float64)) for example in network.examples]
        save_outputs(folder, np.concatenate(rows), {})

    return load_logits(fill_once(network.folder / "reference", fill))


def expected_gradients(network: Network, order: list[int], *, feeding_every_tie: bool = False) -> Path:
    """The folder that holds the gradients for a batch with these examples."""
    used, counts = np.unique(order, return_counts=True)
    shares = counts / len(order)
    operators = OPERATORS | {"MaxPool": max_pool_feeding_every_tie} if feeding_every_tie else OPERATORS

    def fill(folder: Path) -> None:
        weights, inputs = dict(network.weights("float64")), network.examples[used].astype(np.float64)
        save_outputs(folder, *forward_backward(network.graph, weights, inputs, network.labels[used], shares, operators))

    return fill_once(network.folder / f"gradients-{hash_data([shares.tolist(), feeding_every_tie])[:12]}", fill)
