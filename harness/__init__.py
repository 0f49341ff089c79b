"""Rigbench's harness. docs/design.md says what is public; here it is the names in `__all__`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.api import bisect, run, tune, versus
    from harness.errors import UsageError

__version__ = "0.2.0"
__all__ = ["UsageError", "bisect", "run", "tune", "versus"]


def __getattr__(name: str) -> Any:
    """Importing the package loads nothing, so that every command starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    from harness import api

    return getattr(api, name)
