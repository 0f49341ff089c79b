"""Watchers that start and stop round the timed steps, and what a worker can tell of its own process."""

from __future__ import annotations

from typing import Any, Protocol


class Probe(Protocol):
    def start(self) -> None: ...

    def stop(self) -> dict[str, Any]:
        """Its findings, which go to the parent as events."""
