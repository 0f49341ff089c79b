"""Saves a built module with torch.save, and with the user's code that it is made of."""

from __future__ import annotations

import copy
import json
import os
import pickle
import pickletools
import random
import subprocess
import sys
import types
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from harness.contract.magnitudes import are_alike
from harness.torch_tasks.built import Built, as_array
from harness.torch_tasks.own_code import copy_own_code, without_folders
from harness.torch_tasks.shared_state import shared_state
from harness.worker.own_modules import is_own

FILE, CODE = "model.pt", "code"
_ENTRY_POINT = Path(__file__).parent.parent / "worker" / "__main__.py"
_SYSTEMS = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/")


def save_module(built: Built, copies: Mapping[str, str], folder: Path) -> list[str]:
    """Writes the module and its code into `folder`, and returns the packages that its classes come from."""
    pickling = types.ModuleType("pickling")
    vars(pickling)["Pickler"] = _pickler_without(built.inputs.values())
    torch.save(built.module, folder / FILE, pickle_module=pickling)
    with zipfile.ZipFile(folder / FILE) as archive:
        steps = pickletools.genops(archive.read(f"{Path(FILE).stem}/data.pkl"))
        names = {str(argument).partition(" ")[::2] for step, argument, _ in steps if step.name == "GLOBAL"}
    return copy_own_code(names, copies, folder / CODE)


def _pickler_without(examples: Iterable[Any]) -> type:
    """Returns a pickler that writes the same bytes in every process, and neither paths nor these example tensors."""
    private = {each.untyped_storage().data_ptr() for each in examples if each.layout == torch.strided}

    # Only the pickler that is written in Python lets sets and texts be replaced.
    class Pickler(pickle._Pickler):
        def reducer_override(self, value: Any) -> Any:
            if type(value) in (set, frozenset):
                return type(value), (sorted(value, key=repr),)
            if (type(value) is str or isinstance(value, PurePath)) and without_folders(str(value)) != str(value):
                return type(value), (without_folders(str(value)),)
            if type(value) is not torch.Tensor or value.layout != torch.strided:
                return NotImplemented
            if value.untyped_storage().data_ptr() in private:
                return torch.zeros_like(value).__reduce_ex__(2)
            # A view would take all that it is a part of along.
            is_part = value.untyped_storage().nbytes() > value.numel() * value.element_size()
            return value.detach().clone().__reduce_ex__(2) if is_part else NotImplemented

    return Pickler


def seed_all() -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)


def require_same_answers(folder: Path, trial: dict[str, Any], scratch: Path) -> None:
    """Raises RuntimeError unless the saved module repeats an answer in a process that has none of the user's files.

    `trial` has the `tensors`, the source of the call's `arguments` and `outputs`, and the `expected` outputs.
    """
    files = (each.relative_to(folder / CODE).with_suffix("") for each in (folder / CODE).rglob("*.py"))
    modules = [".".join(each.parts).removesuffix(".__init__") for each in files]
    here = {"threads": torch.get_num_threads(), "modules": modules, "state": shared_state(modules)}
    torch.save(trial | here, scratch / "trial.pt")
    (task := scratch / "trial.json").write_text(json.dumps(str(folder)))
    command = [sys.executable, "-B", str(_ENTRY_POINT), str(task), __name__]
    ended = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
    if ended.returncode:
        raise RuntimeError((ended.stderr.strip().splitlines() or [f"status {ended.returncode}"])[-1])


def main(task: Path) -> None:
    """Carries out the trial, and says on the last line of its errors why that failed."""
    folder, trial = json.loads(task.read_bytes()), torch.load(task.with_suffix(".pt"))
    opened: list[Any] = []
    sys.addaudithook(lambda event, facts: opened.append(facts[0]) if event == "open" else None)
    sys.path.insert(0, f"{folder}/{CODE}")
    # In a pack that name is taken.
    sys.modules["inference"] = types.ModuleType("inference")
    torch.set_num_threads(trial["threads"])
    model = torch.load(Path(folder, FILE), weights_only=False)
    # The second call shows state that is kept outside the module.
    for _ in range(2):
        names = {"model": copy.deepcopy(model, {id(each): each for each in model.parameters()})}
        names["tensors"] = copy.deepcopy(trial["tensors"])
        seed_all()
        with torch.inference_mode():
            names["result"] = eval(f"model({trial['arguments']})", names)
        for name, found in eval(trial["outputs"], names).items():
            if not are_alike(as_array(trial["expected"][name]), as_array(found), 1e-4 if found.is_cpu else 1e-2):
                sys.exit(f"its {name} depends on something outside the module")
    # A few examples may never show that build() has changed a setting.
    for name, value in shared_state(trial["modules"]).items():
        if trial["state"].get(name, value) != value:
            sys.exit(f"its {name} is set outside the module")
    files = (os.fsdecode(each) for each in list(opened) if isinstance(each, (str, bytes, os.PathLike)))
    for file in (each for each in files if each.startswith("/") and is_own(each) and Path(each).is_file()):
        if not file.startswith((f"{folder}/", *_SYSTEMS)):
            sys.exit(f"its code reads {Path(file).name}")
    # PyTorch's exit handlers take a second.
    os._exit(0)
