"""The failures that Rigbench explains in one message, without a traceback."""

from __future__ import annotations

from typing import Iterable


class RigbenchError(Exception):
    """Its text names the cause and the remedy."""

    exit_status = 1


class UsageError(RigbenchError):
    """The call, or a file that it names, is wrong."""

    exit_status = 2


class RunStoppedError(RigbenchError):
    """A run can't go on. This becomes its record, and the sweep continues."""

    status = "crashed"

    def __init__(self, reason: str = "", log: str = "") -> None:
        super().__init__(reason)
        self.log = log


class UnsupportedError(RunStoppedError):
    """What was asked can't run as asked. The text says why, and what would do."""

    status = "unsupported"


class BuildError(RunStoppedError):
    status = "build_failed"


class DownloadError(BuildError):
    """A server, or the way to it, is at fault, and not what was asked of it."""


class LoadError(RunStoppedError):
    status = "load_failed"


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    # Workers import this module too, and have no use for difflib.
    import difflib

    choices = sorted(set(known))
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is nothing to choose from."
