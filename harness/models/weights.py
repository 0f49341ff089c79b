"""Seeded weights and examples. They are drawn in float32, so float32 and float64 runs hold the very same values."""

from pathlib import Path

import numpy as np

from harness.models.layers import Blueprint
from harness.worker.network import Network

DISTINCT_EXAMPLES = 4


def write_seeded(blueprint: Blueprint, seed: int, folder: Path) -> None:
    graph, network = blueprint.graph, Network(folder)
    for number, parameter in enumerate(graph.parameters, start=1):
        draw = blueprint.draws[parameter.name]
        weight = np.random.default_rng([seed, number]).standard_normal(parameter.shape, dtype=np.float32)
        weight *= draw.spread
        weight += draw.mean
        np.save(network.weight_file(parameter.name), weight)
    generator = np.random.default_rng([seed, 0])
    examples = generator.standard_normal([DISTINCT_EXAMPLES, *graph.input_shape[1:]], dtype=np.float32)
    np.save(folder / "examples.npy", examples)
    np.save(folder / "labels.npy", generator.integers(graph.nodes[-1].shape[-1], size=DISTINCT_EXAMPLES))
    (folder / "graph.json").write_text(graph.to_json(), encoding="utf-8")
