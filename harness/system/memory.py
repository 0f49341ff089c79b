"""How much memory a tree of processes holds, how much this process may use, and how much is free."""

import contextlib
import ctypes
import functools
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from harness.contract.memory_kills import counter_file

_RUSAGE_INFO_V2 = 2
# struct rusage_info_v2: a 16-byte UUID and eighteen 64-bit counters.
_RUSAGE_V2 = struct.Struct("=16x18Q")
# macOS compresses memory out of the resident size, but not out of the physical footprint. That has no mapped files.
_PHYS_FOOTPRINT, _DISKIO_BYTESWRITTEN = 7, 17


def _macos_counter(pid: int, index: int) -> int:
    usage = ctypes.create_string_buffer(_RUSAGE_V2.size)
    if ctypes.CDLL("/usr/lib/libSystem.B.dylib").proc_pid_rusage(pid, _RUSAGE_INFO_V2, usage) != 0:
        return 0
    return int(_RUSAGE_V2.unpack(usage.raw)[index])


def _anonymous_bytes(process: psutil.Process, *, alone: bool) -> int:
    """Returns the memory that a process holds on Linux, without the mapped files, which the kernel can drop."""
    with contextlib.suppress(OSError):
        shares = "" if alone else Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        if found := re.search(r"^Pss_Anon:\s*(\d+) kB", shares, re.MULTILINE):
            return int(found[1]) * 1024
    held = process.memory_info()
    return int(held.rss - held.shared)


class TreeWatch:
    """Samples the descendants of one process."""

    def __init__(self, root: int, *, counts_mapped_files: bool = True) -> None:
        self._root, self._counts_mapped_files = psutil.Process(root), counts_mapped_files
        self._seen: set[psutil.Process] = set()

    def bytes_held(self) -> int:
        """Looks for the descendants again, and returns the memory that they hold together."""
        try:
            members = self._root.children(recursive=True)
        except psutil.Error:
            return 0
        self._seen = {process for process in self._seen if process.is_running()}.union(members)
        return sum(self._held_by(process, alone=len(self._seen) == 1) for process in self._seen)

    def _held_by(self, process: psutil.Process, *, alone: bool) -> int:
        try:
            if sys.platform == "darwin":
                return _macos_counter(process.pid, _PHYS_FOOTPRINT)
            if not self._counts_mapped_files:
                return _anonymous_bytes(process, alone=alone)
            # Forked processes share pages, which only the slower proportional size counts once.
            return int(process.memory_info().rss if alone else process.memory_full_info().pss)
        except psutil.Error:
            return 0

    def activity(self) -> tuple[float, int]:
        """Returns the CPU seconds and the bytes written of the processes that the last look saw."""
        seconds, written = 0.0, 0
        for process in self._seen:
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
                if sys.platform == "darwin":
                    written += _macos_counter(process.pid, _DISKIO_BYTESWRITTEN)
                else:
                    written += process.io_counters().write_chars
        return seconds, written

    def kill_survivors(self) -> None:
        """Kills the processes that were seen. On macOS the watchdog can't reach those that left their group."""
        for process in self._seen:
            with contextlib.suppress(psutil.Error):
                process.kill()


def _group_limits() -> Iterator[tuple[int, int]]:
    """Yields the limit of each control group above this process that has one, and the anonymous memory in it."""
    for group in counter.parents if (counter := counter_file()) else ():
        for limit_file, held in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            with contextlib.suppress(OSError, ValueError):
                counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                yield int((group / limit_file).read_text()), int(counts.get(held, 0))


@functools.cache
def usable_bytes() -> int:
    """Returns the machine's memory, or a control group's limit if that is less. Other processes don't change it."""
    return int(min([psutil.virtual_memory().total, *(limit for limit, _ in _group_limits())]))


def free_bytes() -> int:
    """Returns the memory that further processes may take without swapping or passing a control group's limit."""
    return int(min([psutil.virtual_memory().available, *(limit - held for limit, held in _group_limits())]))
