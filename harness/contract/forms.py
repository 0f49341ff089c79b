"""The forms in which a framework can take a model: the neutral graph, a module, a hub folder, an ONNX or GGUF file."""

from __future__ import annotations

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

GRAPH, ONNX, MODULE, HUB, GGUF = "graph", "onnx", "module", "hub", "gguf"
FROM_A_FILE = "file"
# Why an output may differ from one call to the next.
RANDOM_NUMBERS = "random numbers that the model draws"
HIDDEN_STATE = "state from earlier calls that the module keeps outside its own attributes"


def file_metrics(file: Path) -> dict[str, Any]:
    """Returns the record's `model_file` and `model_bytes`. Weights may lie beside the file, under the same stem."""
    parts = [each for each in file.parent.iterdir() if each.name.startswith(f"{file.stem}.")]
    return {"model_file": str(file), "model_bytes": sum(each.stat().st_size for each in parts)}


@dataclass(frozen=True)
class ModuleOrigin:
    """How a PyTorch module is built. Every process that needs it builds it from this."""

    # FROM_A_FILE, transformers, timm or GGUF.
    library: str
    # The user's file, or the folder of a hub model.
    path: str
    params: dict[str, Any]
    seed: int
    training: bool
    # The copy of the user's file that was taken when the call began.
    copy: str | None = None
    # The axis of its inputs that is taken for the batch, if any is.
    batch_axis: int | None = 0
    trusts_code: bool = False
    # The commit of the other repository that holds its code.
    code_commit: str | None = None
    allows_pickles: bool = False
    # For a GGUF file: the folder with its config and its tokenizer, as transformers saves them.
    config_folder: str | None = None
    # A folder with the weights that building would draw at random.
    drawn_weights: str | None = None
    # What a call of it changes: these inputs in place, and its own attributes.
    changed_inputs: Sequence[str] = ()
    keeps_state: bool = False


@dataclass(frozen=True)
class GraphForm:
    """Where a model's neutral graph lies."""

    # By batch, as text. A graph that is batch-scalable has one file, at batch 1, which serves every batch.
    files: dict[str, str]
    batch_scalable: bool
    # Beside an ONNX file, the graph only tells the layers.
    has_weights: bool = False


@dataclass(frozen=True)
class OnnxForm:
    """Where a model's ONNX files lie."""

    # By batch, as text.
    files: dict[str, str]
    # The batches whose file takes no other.
    fixed_batches: list[int]
    # Whether it was written from the neutral graph. Otherwise it is the user's file or a module's export.
    is_from_graph: bool = False
    # What the user's file or the export computes in.
    dtype: str | None = None


@dataclass(frozen=True)
class Dataset:
    """Where all of the user's examples lie."""

    # By input: its .npy file, the axis that holds the examples if one does, and the type that the model takes.
    files: dict[str, str]
    batch_axes: dict[str, int]
    dtypes: dict[str, str]
    count: int

    def for_calibration(self, seed: int) -> list[int]:
        """Draws the examples that calibrate. Such a run is scored on the rest."""
        return sorted(random.Random(seed).sample(range(self.count), _calibrating(self.count)))


def _calibrating(count: int) -> int:
    """Returns how many of so many examples calibrate: a fifth, or half of a few, and 100 at most."""
    return min(100, max(count // 5, min(count // 2, 32)))


def with_calibration(scored: int) -> int:
    """Returns how many examples it takes for this many to be left after calibrating."""
    return next(count for count in range(scored, scored + 101) if count - _calibrating(count) >= scored)


@dataclass(frozen=True)
class ModelForms:
    """A model's examples, and the forms of it that one run gets."""

    examples: str
    outputs: list[str]
    # Whether each example's answer is its own, so that a batch may be split.
    keeps_examples_apart: bool
    graph: GraphForm | None = None
    onnx: OnnxForm | None = None
    module: ModuleOrigin | None = None
    dataset: Dataset | None = None
    # A language model's config, safetensors and tokenizer, in Hugging Face's layout.
    hub_folder: str | None = None
    gguf_file: str | None = None

    @property
    def original_onnx(self) -> OnnxForm | None:
        """The ONNX files, if they are the user's own or a module's export."""
        return self.onnx if self.onnx and not self.onnx.is_from_graph else None

    @classmethod
    def from_json(cls, tree: dict[str, Any]) -> ModelForms:
        """Rebuilds the forms from a job's file."""
        kinds = {GRAPH: GraphForm, ONNX: OnnxForm, MODULE: ModuleOrigin, "dataset": Dataset}
        return cls(**{**tree, **{name: kind(**tree[name]) for name, kind in kinds.items() if tree[name]}})
