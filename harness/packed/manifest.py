"""A pack's layout, and pack.json, which tells its commands what they need to know."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

MANIFEST, INFERENCE = "pack.json", "inference.py"
MODEL, EXAMPLES, PYTHON, SUPPORT = "model", "examples", "python", "support"
# In the folder of the examples.
ANSWERS, ARRAYS, PROMPTS = "answers.npz", "inputs.npz", "prompts.json"
# In the folder of a model that runs through its adapter. HERE stands for that folder in the job's paths.
JOB, ADAPTER, HERE = "job.json", "adapter.py", "{model}"


@dataclass(frozen=True)
class Manifest:
    """What a pack holds, what it needs of a machine, and how closely its answers must match there."""

    # As in "MiniLM on ONNX Runtime 1.32.0, in int8".
    title: str
    target: str
    # The oldest glibc or macOS that it runs on.
    system_version: str
    # Those that a runtime which is compiled for one CPU needs, by Linux's names.
    instructions: list[str]
    # text, image or sound. With None it takes only arrays.
    kind: str | None
    text_column: str | None
    # By name: its `dtype`, its `shape` in the run, and its `batch_axis`.
    inputs: dict[str, dict[str, Any]]
    batch: int
    # Set for a language model.
    new_tokens: int | None
    has_chat_template: bool
    # The file or folder in examples/ that holds the examples.
    examples: str
    # By output: the most relative error on the CPU that gave the right answers, and on any other.
    tolerances: dict[str, list[float]]
    # That CPU, or None if the pack can't run on it.
    cpu: str | None
    # None for a run that was only prepared.
    run_median_s: float | None
    # Of the model's files, by their paths in the pack.
    sha256: dict[str, str]

    def write(self, pack: Path) -> None:
        (pack / MANIFEST).write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, pack: Path) -> Manifest:
        return cls(**json.loads((pack / MANIFEST).read_bytes()))
