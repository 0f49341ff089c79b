"""Runs in a new pack's Python for the packer. It repeats the run's answers, and stores those of the examples."""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any, Mapping

import numpy as np

from harness.contract.decoder import LOGITS, TOKENS
from harness.contract.items import load_example
from harness.contract.tensors import Array, load_tensors, save_tensors
from harness.packed.arrays import write_arrays
from harness.packed.manifest import ANSWERS, EXAMPLES, Manifest
from harness.packed.observing import OUTPUT, logits_along, observe
from harness.packed.predict import reset_state

CONTINUED_TOKENS = 8


def main(task_file: Path) -> None:
    """Carries out the task in this file, and leaves what the packer judges beside it."""
    task, scratch = json.loads(task_file.read_bytes()), task_file.parent
    pack, opened = Path(task["pack"]), set()
    sys.addaudithook(lambda event, arguments: opened.add(arguments[0]) if event == "open" else None)
    sys.path.insert(0, str(pack))
    manifest, inference = Manifest.read(pack), importlib.import_module("inference")
    for number, folder in enumerate(task["batches"]):
        inputs, count = load_tensors(Path(folder)), manifest.new_tokens
        reset_state(inference)
        outputs = {LOGITS: logits_along(inference, inputs[TOKENS], count)} if count else inference.run(inputs)
        save_tensors(scratch / f"outputs-{number}", outputs)
    if manifest.new_tokens and manifest.batch > 1:
        first = load_tensors(Path(task["batches"][0]))[TOKENS][:1]
        save_tensors(scratch / "alone", {LOGITS: logits_along(inference, first, manifest.new_tokens)})
    for number, values in enumerate(task["encodings"]):
        rows = [_encode(inference, manifest, each) for each in values]
        save_tensors(scratch / f"encoded-{number}", {name: np.concatenate([x[name] for x in rows]) for name in rows[0]})
    if manifest.new_tokens:
        _continue_prompts(inference, pack / EXAMPLES / manifest.examples)
    values = observe(inference, manifest, pack).values
    unchecked = [key for key in values if key.startswith(OUTPUT) and key.partition(" ")[2] not in manifest.tolerances]
    write_arrays(pack / EXAMPLES / ANSWERS, {key: each for key, each in values.items() if key not in unchecked})
    files = [getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values())]
    read = [str(Path(each).absolute()) for each in list(opened) if isinstance(each, (str, Path))]
    found = {"modules": sorted(each for each in files if isinstance(each, str)), "opened": sorted(read)}
    (scratch / "found.json").write_text(json.dumps(found))
    # A runtime's exit handlers can take seconds.
    os._exit(0)


def _encode(inference: Any, manifest: Manifest, value: str) -> Mapping[str, Array]:
    if manifest.new_tokens:
        return {TOKENS: np.array([inference.encode(value)])}
    arrays: Mapping[str, Array] = inference.encode([load_example(str(manifest.kind), value)])
    return arrays


def _continue_prompts(inference: Any, file: Path) -> None:
    prompts = json.loads(file.read_bytes())
    for each in prompts:
        each["continued"] = [int(x[0]) for x in inference.generate(np.array([each["tokens"]]), CONTINUED_TOKENS)]
    file.write_text(json.dumps(prompts, ensure_ascii=False) + "\n", encoding="utf-8")
