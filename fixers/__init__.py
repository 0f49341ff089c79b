"""Diagnoses and mends native library paths in an install or a wheel, for macOS and Linux, from either.

The names in `__all__` are the whole public interface. Every module in this package is private.
"""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` for this would be most of the cost of `import fixers`.
if TYPE_CHECKING:
    from fixers.checking import check
    from fixers.errors import FixersError, InputError, JournalError, MissingToolError, RepairError
    from fixers.explaining import explain
    from fixers.fixing import fix, undo
    from fixers.reports import Explanation, Finding, FixResult, Import, Refusal, Repair, Report, UndoResult, WheelResult
    from fixers.wheels.repair import repair_wheel

__all__ = [
    "Explanation",
    "Finding",
    "FixResult",
    "FixersError",
    "Import",
    "InputError",
    "JournalError",
    "MissingToolError",
    "Refusal",
    "Repair",
    "RepairError",
    "Report",
    "UndoResult",
    "WheelResult",
    "check",
    "explain",
    "fix",
    "repair_wheel",
    "undo",
]

_FUNCTIONS = {
    "check": "checking",
    "fix": "fixing",
    "undo": "fixing",
    "explain": "explaining",
    "repair_wheel": "wheels.repair",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'fixers' has no attribute {name!r}")
        module = _FUNCTIONS.get(name, "errors" if name.endswith("Error") else "reports")
        return getattr(import_module(f"fixers.{module}"), name)
