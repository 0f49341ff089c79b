"""What the parent asks of a worker. It travels as a JSON file."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.contract.forms import ModelForms

POLICIES = ("guess_once", "guess_on_shape_change", "time_once", "time_on_shape_change")
# AdamW's first update is only the gradient's sign. The second shows that it keeps its averages.
CHECKED_UPDATES = 2
# The file in which a worker leaves what its adapter says of the files that it wrote for a pack.
PACKED_SETTINGS = "packed.json"
QUANTISED = ("int8", "int4")


def float_type_of(dtype: str, *, mixed: bool) -> str:
    """Returns the type of the inputs and the stored weights. The framework narrows or quantises from there."""
    return "float32" if mixed or dtype in (*QUANTISED, "bfloat16", "tf32") else dtype


@dataclass(frozen=True)
class Quantising:
    """How an adapter is to quantise the model's ONNX files."""

    # dynamic, static or weights.
    method: str
    # Every layer that stays in floats, with the names of its outputs. Runtimes rename nodes, and seldom tensors.
    float_layers: dict[str, list[str]]
    # Those of them that dtype.keep names, with what is folded into these, such as a bias.
    kept: list[str]
    has_attention: bool


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know for one run."""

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
    # Holds all of the model's files.
    model_folder: str | None
    # Holds what the adapter's `convert` wrote. With `convert_only`, that is the whole job.
    converted_folder: str | None
    convert_only: bool
    scratch_folder: str
    events_pipe: str
    # Each of the recipe's options, as the user set it or at its default.
    options: dict[str, Any] = field(default_factory=dict)
    model: ModelForms | None = None
    # For each file of the user's code, the copy that was taken when the call began.
    copies: dict[str, str] = field(default_factory=dict)
    # In bytes. An adapter passes it to its allocator if it can. Either way the peak is held against it.
    device_memory_limit: int | None = None
    mixed: bool = False
    # It is set when the adapter is to quantise, by one of its recipe's methods.
    quantising: Quantising | None = None
    nvml_file: str | None = None
    # The socket on which it is told to take its turns, if it is one side of a pair.
    turns_address: str | None = None
    # Whether it tells where each package came from, which a comparison needs to know that its sides are apart.
    lists_packages: bool = False
    # Makes this the pass that profiles. It keeps the kernels that the timed run chose.
    trace_file: str | None = None
    chosen_kernels: list[dict[str, Any]] | None = None
    # Makes this the pass that answers all of the user's examples: the arguments of worker/scoring.py.
    scoring: dict[str, Any] | None = None
    # Makes this the pass in which `generate` reads the passages in this .npy file, and times nothing.
    passages_file: str | None = None
    # Where the adapter may write its model for a pack, once the answers are handed over.
    pack_folder: str | None = None

    @property
    def profiles(self) -> bool:
        return self.trace_file is not None

    @property
    def float_type(self) -> str:
        return float_type_of(self.dtype, mixed=self.mixed)

    @property
    def params(self) -> dict[str, Any]:
        """A script's parameters."""
        return dict(self.workload_options.get("params") or {})

    @property
    def batches(self) -> list[int]:
        """The batch size of each step, in turn."""
        return list(self.workload_options.get("batches") or [self.batch])

    def write(self, file: Path) -> None:
        file.write_text(json.dumps(self, default=vars), encoding="utf-8")

    @classmethod
    def read(cls, file: Path) -> Job:
        return cls.from_json(json.loads(file.read_text(encoding="utf-8")))

    @classmethod
    def from_json(cls, tree: dict[str, Any]) -> Job:
        tree["model"] = tree["model"] and ModelForms.from_json(tree["model"])
        tree["quantising"] = tree["quantising"] and Quantising(**tree["quantising"])
        return cls(**tree)


@dataclass(frozen=True)
class Effective:
    """The settings that really held in a run. Each is None where the framework doesn't tell."""

    device: str | None = None
    dtype: str | None = None
    algo: str | None = None
    threads: int | None = None
    # The recipe's options, as far as they can be read back.
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Optimizer:
    """An optimizer's name and settings."""

    # adamw, or sgd, which has no momentum.
    name: str
    learning_rate: float
    # AdamW's, at PyTorch's defaults.
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0.01


def update_folders(scratch: Path, number: int) -> tuple[Path, Path]:
    """Returns the folders for the weights after this many updates, and for the gradients of the last one."""
    return scratch / f"weights-after-{number}", scratch / f"gradients-of-update-{number}"
