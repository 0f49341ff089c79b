"""Describes what a user's code keeps outside its objects: in the globals of its modules, and in its classes."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from harness.torch_tasks.built import as_array
from harness.torch_tasks.own_code import without_folders

_DEEPEST = 4


def shared_state(modules: Iterable[str]) -> dict[str, str]:
    """Returns a hash of each value that these modules and their classes hold, by its full name."""
    found = {}
    for module in (each for each in modules if each in sys.modules):
        names = dict(vars(sys.modules[module]))
        for kind in [each for each in names.values() if isinstance(each, type) and each.__module__ == module]:
            names.update({f"{kind.__name__}.{name}": value for name, value in vars(kind).items()})
        for name, value in names.items():
            if not name.rpartition(".")[2].startswith(("__", "_abc")):
                found[f"{module}.{name}"] = hashlib.sha256(repr(_plain(value, _DEEPEST)).encode()).hexdigest()
    return found


def _plain(value: Any, depth: int) -> Any:
    """Returns a value as data that is the same in every process. A path counts by its last part."""
    if value is None or isinstance(value, (bool, int, float, bytes, np.generic, torch.dtype)):
        return value
    if isinstance(value, str):
        return without_folders(value)
    if isinstance(value, np.ndarray) or torch.is_tensor(value):
        return hashlib.sha256((as_array(value) if torch.is_tensor(value) else value).tobytes()).hexdigest()
    if isinstance(value, type) or (callable(value) and hasattr(value, "__qualname__")):
        return value.__qualname__
    if not depth:
        return None
    if isinstance(value, Mapping):
        return sorted(repr([_plain(each, depth - 1) for each in item]) for item in value.items())
    if isinstance(value, (list, tuple, set, frozenset)):
        items = [repr(_plain(each, depth - 1)) for each in value]
        return items if isinstance(value, (list, tuple)) else sorted(items)
    # A library's module, a logger or a path holds no setting of the user's.
    holds_settings = type(value).__module__.partition(".")[0] not in ("builtins", "logging", "pathlib", "typing")
    return _plain(vars(value), depth - 1) if holds_settings and hasattr(value, "__dict__") else None
