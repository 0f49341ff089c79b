"""What became of the memory of the worker's children. In an engine's container, nobody else can tell."""

from __future__ import annotations

import resource
import sys

from harness.contract.memory_kills import MemoryKills


class Children:
    def __init__(self) -> None:
        self._kills = MemoryKills()

    def facts(self) -> dict[str, int]:
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return {"memory_kills": self._kills.since(), "largest_child_bytes": largest}
