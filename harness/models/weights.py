"""Seeded weights and examples. They are drawn in float32, so float32 and float64 runs hold the very same values."""

from pathlib import Path

import numpy as np

from harness.models.layers import Blueprint
from harness.worker.graph import Graph
from harness.worker.network import Array, Network

DISTINCT_EXAMPLES = 4


def write_seeded(blueprint: Blueprint, seed: int, folder: Path) -> None:
    graph, network = blueprint.graph, Network(folder)
    for number, parameter in enumerate(graph.parameters, start=1):
        draw = blueprint.draws[parameter.name]
        weight = np.random.default_rng([seed, number]).standard_normal(parameter.shape, dtype=np.float32)
        weight *= draw.spread
        weight += draw.mean
        np.save(network.weight_file(parameter.name), weight)
    write_examples(network, graph.input_shape[1:], graph, seed)


def write_examples(network: Network, shape: list[int], graph: Graph | None, seed: int, given: Array = None) -> None:
    """And with a graph, that and a label for each example."""
    generator = np.random.default_rng([seed, 0])
    examples = generator.standard_normal([DISTINCT_EXAMPLES, *shape], dtype=np.float32) if given is None else given
    np.save(network.folder / "examples.npy", examples)
    if graph:
        np.save(network.folder / "labels.npy", generator.integers(graph.nodes[-1].shape[-1], size=len(examples)))
        network.graph_file.write_text(graph.to_json(), encoding="utf-8")
