"""Rigbench's harness. docs/design.md says what is public; here it is the names in `__all__`."""

import importlib
from typing import TYPE_CHECKING, Any

from harness.version import __version__ as __version__

if TYPE_CHECKING:
    from harness.api.blame import blame
    from harness.api.pack import pack
    from harness.api.searches import bisect, tune, versus
    from harness.api.sweep import run
    from harness.errors import UsageError

__all__ = ["UsageError", "bisect", "blame", "pack", "run", "tune", "versus"]
_MODULES = {
    "UsageError": "harness.errors",
    "blame": "harness.api.blame",
    "pack": "harness.api.pack",
    "run": "harness.api.sweep",
}


def __getattr__(name: str) -> Any:
    """Importing the package loads nothing, so that every command starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES.get(name, "harness.api.searches")), name)
