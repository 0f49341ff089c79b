"""Counts the processes that Linux killed for lack of memory in this process's control group."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

# For cgroup v1 and v2: the group's line in /proc/self/cgroup, the mount point, and the file that counts OOM kills.
_LAYOUTS = (
    (r"^\d+:memory:/(.*)", Path("/sys/fs/cgroup/memory"), "memory.oom_control"),
    (r"^0::/(.*)", Path("/sys/fs/cgroup"), "memory.events"),
)


class MemoryKills:
    """Counts the kills from its creation on."""

    def __init__(self) -> None:
        self._file = counter_file()
        self._before, self._others = count_kills(self._file), self._members()

    def since(self) -> int:
        """Returns the number of kills, less one for each process that was in the group before and is now gone."""
        kills = count_kills(self._file) - self._before
        return max(0, kills - len(self._others - self._members())) if kills else 0

    def _members(self) -> set[str]:
        with contextlib.suppress(OSError):
            lists = self._file.parent.rglob("cgroup.procs") if self._file else ()
            return {pid for each in lists for pid in _read_text(each).split()}
        return set()


def count_kills(file: Path | None) -> int:
    """Returns the number of kills in one of Linux's files of counters, or 0 if it has none."""
    found = re.search(r"^oom_kill (\d+)", _read_text(file), re.MULTILINE) if file else None
    return int(found[1]) if found else 0


def counter_file() -> Path | None:
    """Returns the file in which Linux counts the kills in this process's control group."""
    memberships = _read_text(Path("/proc/self/cgroup"))
    for line, mount, name in _LAYOUTS:
        if found := re.search(line, memberships, re.MULTILINE):
            # A container has its own group mounted at the top, and a group with no count is counted in one above it.
            files = (mount / group / name for group in (Path(found[1]), *Path(found[1]).parents))
            return next(filter(_read_text, files), None)
    return None


def _read_text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
