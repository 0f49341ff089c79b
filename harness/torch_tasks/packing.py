"""Writes the model that has run into a pack, and returns the settings for the recipe's lines that load it."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import torch

from harness.contract.forms import FROM_A_FILE, ModuleOrigin
from harness.errors import UnsupportedError
from harness.torch_tasks import pickling, programs
from harness.torch_tasks.built import Built
from harness.torch_tasks.call_source import arguments_source, dict_source, outputs_source
from harness.torch_tasks.programs import ForwardPass, Tensors

_QUOTE_LENGTH = 200
_REMEDY = "Define its classes and functions at the top of a file, and let only build() read files."


def pack_language_model(built: Built, origin: ModuleOrigin, folder: Path) -> dict[str, Any]:
    """Saves a module that generates."""
    try:
        return _pickle(built, origin, folder)
    except Exception as error:
        raise UnsupportedError(f"torch.save can't save the module ({_cause_of(error)}). {_REMEDY}") from None


def pack_module(
    built: Built, origin: ModuleOrigin, forward: ForwardPass, folder: Path, scratch: Path
) -> dict[str, Any]:
    """Saves a module with its own code. One that doesn't work so, away from the user's files, is exported."""
    first = built.snapshot() if origin.keeps_state else None
    pickling.seed_all()
    with torch.no_grad():
        result = built.result_for(forward.copies())
    expected = {name: each.clone() for name, each in built.named(result).items()}
    call = {"arguments": arguments_source(built), "outputs": outputs_source(built, result)}
    if first:
        first.restore()
    try:
        settings = _pickle(built, origin, folder) | {f"call.{name}": source for name, source in call.items()}
        if origin.library == FROM_A_FILE or settings["code"]:
            pickling.require_same_answers(folder, {**call, "tensors": forward.copies(), "expected": expected}, scratch)
        return settings
    except Exception as error:
        why_not = _cause_of(error)
    shutil.rmtree(folder)
    folder.mkdir()
    try:
        programs.save_exported(forward, folder)
    except Exception as error:
        raise UnsupportedError(
            f"The module can be neither saved with its code ({why_not}) nor exported ({_cause_of(error)}). {_REMEDY}"
        ) from None
    return {"saved": "export", "model_file": programs.EXPORTED, **_call_by_position(forward.inputs, expected)}


def pack_compiled(forward: ForwardPass, mode: str, folder: Path, scratch: Path) -> dict[str, Any]:
    """Compiles a forward pass ahead of time, since torch.compile would need a C++ compiler where the pack lands."""
    with torch.no_grad():
        outputs = forward.compute(forward.copies())
    try:
        programs.save_compiled(forward, mode, folder, scratch)
    except Exception as error:
        raise UnsupportedError(
            f"A pack has no compiler, and this model can't be compiled ahead of time ({_cause_of(error)}). "
            "Run it without framework.options.compile, and pack that."
        ) from None
    settings = {"saved": "library", "model_file": programs.COMPILED, "for_this_cpu": True, "one_shape": True}
    return settings | _call_by_position(forward.inputs, outputs)


def _pickle(built: Built, origin: ModuleOrigin, folder: Path) -> dict[str, Any]:
    packages = pickling.save_module(built, {origin.path: origin.copy} if origin.copy else {}, folder)
    return {
        "saved": "pickle",
        "model_file": pickling.FILE,
        "code": pickling.CODE if (folder / pickling.CODE).exists() else None,
        "imports": ", ".join(each for each in packages if each not in ("numpy", "torch")) or None,
    }


def _call_by_position(inputs: Tensors, outputs: Tensors) -> dict[str, str]:
    return {
        "call.arguments": arguments_source(Built(None, dict(inputs), by_position=True)),
        "call.outputs": dict_source({name: f"result[{index}]" for index, name in enumerate(outputs)}),
    }


def _cause_of(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:_QUOTE_LENGTH].rstrip(". :")
