"""What only the worker can tell of itself, since it may be inside a container."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path
from typing import Any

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


class CpuTime:
    """Of all the worker's threads, and of the children that it waited for."""

    def start(self) -> None:
        self._before = own_seconds()

    def stop(self) -> dict[str, Any]:
        return {"steps_cpu_s": own_seconds() - self._before}


def own_seconds() -> float:
    return time.process_time() + sum(os.times()[2:4])


class OtherLoad:
    """How many cores other work kept busy during the steps. Linux only."""

    def start(self) -> None:
        self._before, self._started = _others_seconds(), time.monotonic()

    def stop(self) -> dict[str, Any]:
        after, span = _others_seconds(), time.monotonic() - self._started
        if self._before is None or after is None or span < _SHORTEST_SPAN_S:
            return {}
        return {"other_load": round(max(0.0, (after - self._before) / span), 2), "watched_s": span}


def _others_seconds() -> float | None:
    ticks = _found("/proc/stat", r"^cpu +(.*)")
    if not ticks:
        return None
    user, nice, kernel, _, _, interrupts, soft_interrupts, stolen = map(int, ticks.split()[:8])
    busy = (user + nice + kernel + interrupts + soft_interrupts + stolen) / os.sysconf("SC_CLK_TCK")
    return busy - sum(os.times()[:4])
