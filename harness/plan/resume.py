"""Finds the runs that a store already has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.results.reading import read_stores
from harness.stages import Planned
from harness.statuses import UNFINISHED

Slot = tuple[Any, ...]


def slot_of(run: Planned) -> Slot:
    """What makes two runs the same one. For an install of the user's own, its packages stand in for a lock."""
    lock, own = run.install.lock, run.install.own
    return run.spec.output, run.point_id, run.request.round, lock and lock.sha256, str(own and own.packages)


def _slot_in(store: Path, record: dict[str, Any]) -> Slot:
    environment = record["environment"]
    lock = environment.get("lock_sha256")
    packages = None if lock else environment.get("packages")
    return store, record["point_id"], record["request"]["round"], lock, str(packages)


def finished_folders(runs: Sequence[Planned]) -> dict[Slot, Path]:
    """Of the records in the stores that these runs resume."""
    return {
        _slot_in(store, stored.record): stored.folder
        for store in {run.spec.output for run in runs if run.spec.resume}
        for stored in read_stores([store]).runs
        if stored.record["status"] not in UNFINISHED
    }
