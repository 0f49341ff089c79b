"""How much memory a tree of processes holds, and how much is free."""

import contextlib
import ctypes
import struct
import sys

import psutil

from harness.contract.memory_kills import counter_file

_RUSAGE_INFO_V2 = 2
# struct rusage_info_v2: a 16-byte UUID and eighteen 64-bit counters.
_RUSAGE_V2 = struct.Struct("=16x18Q")
# macOS compresses memory out of the resident size, but not out of the physical footprint.
_PHYS_FOOTPRINT, _DISKIO_BYTESWRITTEN = 7, 17


def _macos_counter(pid: int, index: int) -> int:
    usage = ctypes.create_string_buffer(_RUSAGE_V2.size)
    if ctypes.CDLL("/usr/lib/libSystem.B.dylib").proc_pid_rusage(pid, _RUSAGE_INFO_V2, usage) != 0:
        return 0
    return int(_RUSAGE_V2.unpack(usage.raw)[index])


class TreeWatch:
    """Samples the descendants of one process."""

    def __init__(self, root: int) -> None:
        self._root = psutil.Process(root)
        self._seen: set[psutil.Process] = set()

    def bytes_held(self) -> int:
        """Looks for the descendants again, and returns the memory that they hold together."""
        try:
            members = self._root.children(recursive=True)
        except psutil.Error:
            return 0
        self._seen = {process for process in self._seen if process.is_running()}.union(members)
        return sum(self._held_by(process, alone=len(self._seen) == 1) for process in self._seen)

    @staticmethod
    def _held_by(process: psutil.Process, *, alone: bool) -> int:
        try:
            if sys.platform == "darwin":
                return _macos_counter(process.pid, _PHYS_FOOTPRINT)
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


def free_bytes() -> int:
    """Returns the memory that further processes may take without swapping or passing a control group's limit."""
    free = [psutil.virtual_memory().available]
    for group in counter.parents if (counter := counter_file()) else ():
        for limit_file, held in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            with contextlib.suppress(OSError, ValueError):
                counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                free.append(int((group / limit_file).read_text()) - int(counts.get(held, 0)))
    return int(min(free))
