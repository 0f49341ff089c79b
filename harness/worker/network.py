"""A network on disk: its graph, weights and examples. The parent writes it once, and every framework reads it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Iterator, Mapping

import numpy as np

from harness.worker.graph import Graph
from harness.worker.job import example_order

Array = Any


class Network:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Absent for a user's file with operators that the neutral graph lacks.
        self.graph_file = folder / "graph.json"
        # These two exist only for a user's model: the file with its batch freed, and the outputs that the user expects.
        self.onnx_file = folder / "model.onnx"
        self.expected_file = folder / "expected.npy"

    @functools.cached_property
    def graph(self) -> Graph:
        return Graph.from_json(self.graph_file.read_text(encoding="utf-8"))

    @functools.cached_property
    def examples(self) -> Array:
        return np.load(self.folder / "examples.npy")

    @functools.cached_property
    def labels(self) -> Array:
        return np.load(self.folder / "labels.npy")

    def weights(self, dtype: str) -> Iterator[tuple[str, Array]]:
        """One at a time, so that a framework that copies them needs no second set in memory."""
        for parameter in self.graph.parameters:
            yield parameter.name, np.load(self.weight_file(parameter.name)).astype(dtype, copy=False)

    def weight_file(self, name: str) -> Path:
        return self.folder / f"weight.{name}.npy"

    def order(self, batch: int, seed: int) -> list[int]:
        return example_order(batch, len(self.examples), seed)


def outputs_folder(scratch: Path, batch: int) -> Path:
    return scratch / f"batch-{batch}"


def save_outputs(folder: Path, logits: Array, gradients: Mapping[str, Array]) -> None:
    np.save(folder / "logits.npy", logits)
    for name in gradients:
        np.save(folder / f"gradient.{name}.npy", gradients[name])


def load_logits(folder: Path) -> Array:
    return np.load(folder / "logits.npy")


def load_gradient(folder: Path, name: str) -> Array | None:
    file = folder / f"gradient.{name}.npy"
    return np.load(file, mmap_mode="r") if file.exists() else None
