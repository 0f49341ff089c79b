"""Carries out one task for the parent. Its result, or one sentence on its failure, goes into the task's folder."""

from __future__ import annotations

import gc
import importlib
import json
import os
import re
import traceback
from pathlib import Path

from harness.contract.forms import ModuleOrigin
from harness.errors import RigbenchError
from harness.worker.own_modules import is_own

_QUOTE_LENGTH = 300
# By task: the module that has a function of that name. Each imports PyTorch, whose failure must be reported too.
_MODULES = {
    "describe": "describing",
    "encode": "encoding",
    "describe_encoder": "encoder_settings",
    "export": "exporting",
    "build_graph": "genai_building",
    "answer": "float64",
    "differentiate": "float64",
    "tokenise": "tokenising",
    "save_tokenizer": "tokenising",
    "check_and_decode": "language_reference",
    "convert_to_gguf": "gguf_converting",
}


def _what_went_wrong(error: BaseException) -> str:
    """Describes an error by its cause, which the exporter wraps in advice, and its last line in the user's code."""
    while type(error).__module__.startswith("torch.onnx") and error.__cause__:
        error = error.__cause__
    lines = re.sub(r"\x1b\[\d+m", "", str(error)).strip().splitlines()
    # A first line that ends in a colon only announces the cause.
    lines = [f"{lines[0]} {lines[1].strip()}"] if lines[1:] and lines[0].endswith(":") else lines
    message = ": ".join([type(error).__name__, *lines[:1]]).rstrip(". :")[:_QUOTE_LENGTH]
    frames = [each for each in traceback.extract_tb(error.__traceback__) if Path(each.filename).is_absolute()]
    own = [each for each in frames if is_own(each.filename)]
    return f'raised "{message}"' + (f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else "")


def main(task_file: Path) -> None:
    """Runs the task in this file, and writes beside it whether that failed."""
    task = json.loads(task_file.read_text(encoding="utf-8"))
    reply: dict[str, str] = {}
    # Imports and tracing make millions of objects that stay, and the usual collections take a quarter of their time.
    gc.set_threshold(200_000)
    try:
        module = importlib.import_module(f"harness.torch_tasks.{_MODULES[task['name']]}")
        getattr(module, task["name"])(ModuleOrigin(**task["origin"]), Path(task["folder"]), **task["arguments"])
    except RigbenchError as error:
        reply = {"refusal": str(error)}
    except BaseException as error:
        traceback.print_exc()
        reply = {"failure": _what_went_wrong(error)}
    task_file.with_name("outcome.json").write_text(json.dumps(reply), encoding="utf-8")
    # PyTorch's exit handlers take a second.
    os._exit(0)
