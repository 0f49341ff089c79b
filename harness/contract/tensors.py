"""Named arrays on disk, and the examples that a batch is drawn from."""

from __future__ import annotations

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

Array = Any
NAMES, _AXES = "names.json", "batch_axes.json"


def save_tensors(folder: Path, tensors: Mapping[str, Array]) -> None:
    """Saves named arrays in a folder. The files are numbered, since a tensor's name can hold anything."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(tensors):
        array = np.asarray(tensors[name])
        np.save(folder / f"{number}.npy", array.astype(str) if array.dtype == object else array)
    (folder / NAMES).write_text(json.dumps(list(tensors)))


def load_tensors(folder: Path) -> dict[str, Array]:
    """Loads what `save_tensors` saved. Large arrays stay on disk until they are read."""
    tensors = {}
    for number, name in enumerate(json.loads((folder / NAMES).read_text())):
        file = folder / f"{number}.npy"
        tensors[name] = np.load(file, mmap_mode="r" if file.stat().st_size > 2**24 else None)
    return tensors


@dataclass(frozen=True)
class Examples:
    """A model's few distinct examples, which fill every batch."""

    inputs: dict[str, Array]
    # The axis that holds the examples, for each input that has one. The other inputs are the same in every batch.
    batch_axes: dict[str, int]
    # A class for each example, for the loss of a backward pass.
    labels: Array

    def order(self, batch: int, seed: int) -> list[int]:
        """Returns the example for each row of a batch. In a regular order, rows that a kernel mixes up could pass."""
        draw, count = random.Random(seed).random, len(self.labels)
        return [index if index < count else int(draw() * count) for index in range(batch)]

    def orders(self, batch: int, seed: int) -> list[list[int]]:
        """Returns the order of the timed batch, and of as many further ones as it takes to hold every example."""
        count = len(self.labels)
        further = ([(start + index) % count for index in range(batch)] for start in range(batch, count, batch))
        return [self.order(batch, seed), *further]

    def batch_of(self, order: Sequence[int]) -> dict[str, Array]:
        """Returns the inputs for a batch of these examples."""
        return {
            name: np.take(np.asarray(each), order, self.batch_axes[name]) if name in self.batch_axes else np.array(each)
            for name, each in self.inputs.items()
        }

    def save(self, folder: Path) -> None:
        save_tensors(folder, self.inputs)
        np.save(folder / "labels.npy", self.labels)
        (folder / _AXES).write_text(json.dumps(self.batch_axes))

    @classmethod
    def load(cls, folder: Path) -> Examples:
        return cls(load_tensors(folder), json.loads((folder / _AXES).read_text()), np.load(folder / "labels.npy"))


def handover_folders(scratch: Path, batch: int, number: int = 0) -> tuple[Path, Path]:
    """Returns the folders where a worker leaves the outputs and the gradients for one of `Examples.orders`."""
    return scratch / f"outputs-{batch}-{number}", scratch / f"gradients-{batch}-{number}"


def script_folders(scratch: Path, *, from_setup: bool = False) -> tuple[Path, Path]:
    """Returns the folders where a worker leaves a script's outputs, and the script's own truth for them.

    If the timed steps changed the script's state, there is a second pair, computed from the state that `setup` left.
    """
    suffix = "-from-setup" if from_setup else ""
    return scratch / f"outputs{suffix}", scratch / f"expected{suffix}"
