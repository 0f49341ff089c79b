"""What only the worker can tell of itself, since it may be inside a container."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path

# The counters move in steps of 10 ms.
_SHORTEST_SPAN_S = 0.1


def _found(file: str, pattern: str) -> str | None:
    with contextlib.suppress(OSError):
        match = re.search(pattern, Path(file).read_text(), re.MULTILINE)
        return match[1] if match else None
    return None


def system() -> dict[str, str | None]:
    libc = None
    with contextlib.suppress(ValueError, OSError):
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    return {"os": _found("/etc/os-release", r'^PRETTY_NAME="?([^"\n]*)'), "libc": libc}


def peak_rss_bytes() -> int | None:
    kibibytes = _found("/proc/self/status", r"^VmHWM:\s*(\d+)")
    return int(kibibytes) * 1024 if kibibytes else None


def cpu_counters() -> tuple[float, float] | None:
    """The seconds that the machine's cores have spent on others than this worker, and the time. Linux only."""
    ticks = _found("/proc/stat", r"^cpu +(.*)")
    if not ticks:
        return None
    user, nice, kernel, _, _, interrupts, soft_interrupts, stolen = map(int, ticks.split()[:8])
    busy = (user + nice + kernel + interrupts + soft_interrupts + stolen) / os.sysconf("SC_CLK_TCK")
    times = os.times()
    return busy - sum(times[:4]), time.monotonic()


def other_load(before: tuple[float, float] | None, after: tuple[float, float] | None) -> float | None:
    """How many cores other work kept busy in between."""
    if not (before and after) or after[1] - before[1] < _SHORTEST_SPAN_S:
        return None
    return round(max(0.0, (after[0] - before[0]) / (after[1] - before[1])), 2)
