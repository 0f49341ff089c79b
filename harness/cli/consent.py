"""Shows what a run's folder would run beyond the shipped recipes and locks, and asks whether it may."""

import sys
from collections.abc import Callable, Sequence

from harness.errors import RigbenchError, UsageError
from harness.system.text import one_line


def show_untrusted(untrusted: Sequence[str], tell: Callable[[str], None]) -> None:
    """Lists the things that need consent, if there are any."""
    if untrusted:
        tell("Beyond the shipped recipes and locks, this replay would use:")
    for line in untrusted:
        tell(f"  {one_line(line)}")


def ask_consent() -> None:
    """Returns only if the user says yes at a terminal."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise UsageError("There is no terminal to ask at. Read those things, and add --trust if you trust them.")
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RigbenchError("Nothing was built or run.")
