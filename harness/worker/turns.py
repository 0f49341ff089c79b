"""Takes steps when the parent says so. In between, the parent stops this process, and the other side has its turn."""

from __future__ import annotations

import json
import socket
from typing import Any, Callable, Sequence

from harness.contract.medians import median, per_cycle
from harness.worker.probes.host import own_seconds


class Turns:
    def __init__(self, address: str, take: Callable[[int], Sequence[float]], cycle: int) -> None:
        """Returns when the first order has come, and so the other side has started too."""
        self._take, self._cycle, self._line = take, cycle, socket.socket(socket.AF_UNIX)
        self._line.connect(address)
        self._line.recv(1, socket.MSG_PEEK)
        # Of the timed steps alone.
        self.cpu_s = 0.0

    def serve(self) -> list[float] | None:
        """The timed steps, or None if there is no other side, and this one is to go on alone."""
        samples: list[float] = []
        with self._line as line:
            for order in map(json.loads, line.makefile("rb")):
                if "then" in order:
                    return samples if order["then"] == "finish" else None
                line.sendall(json.dumps(self._turn(order, samples)).encode() + b"\n")
        raise ConnectionError("Rigbench ended the turns")

    def _turn(self, order: dict[str, Any], samples: list[float]) -> dict[str, float]:
        # The other side has filled the CPU's caches, and this side's threads have been asleep.
        self._take(order["untimed"] * self._cycle)
        before = own_seconds()
        turn = self._take(order["timed"] * self._cycle)
        cpu_s = own_seconds() - before
        if order["counts"]:
            samples += turn
            self.cpu_s += cpu_s
        return {"step_s": median(per_cycle(turn, self._cycle)) / self._cycle, "cores": cpu_s / (sum(turn) or 1)}
