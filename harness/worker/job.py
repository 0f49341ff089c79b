"""What the parent asks of a worker. It travels as a JSON file."""

from __future__ import annotations

import dataclasses
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

POLICIES = ("guess_once", "guess_on_shape_change", "time_once", "time_on_shape_change")


@dataclass(frozen=True)
class Job:
    adapter_file: str
    dtype: str
    device: str
    device_index: int
    algo: str
    threads: int
    batch: int
    seed: int
    workload: str
    workload_options: dict[str, Any]
    measure: dict[str, Any]
    network_folder: str | None
    # Holds what the adapter's `convert` wrote. With `convert_only`, that is the whole job.
    converted_folder: str | None
    convert_only: bool
    scratch_folder: str
    events_pipe: str

    @property
    def float_type(self) -> str:
        """The type of the inputs and the stored weights. A quantised network takes floats."""
        return "float32" if self.dtype == "int8" else self.dtype

    def write(self, file: Path) -> None:
        file.write_text(json.dumps(dataclasses.asdict(self)), encoding="utf-8")

    @classmethod
    def read(cls, file: Path) -> Job:
        return cls(**json.loads(file.read_text(encoding="utf-8")))


def example_order(batch: int, distinct: int, seed: int) -> list[int]:
    """Which example stands at each place of a batch. In a regular order, rows that a kernel mixes up could pass."""
    draw = random.Random(seed).random
    return [place if place < distinct else int(draw() * distinct) for place in range(batch)]
