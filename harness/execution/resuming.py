"""Finds the runs that a store already has."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from harness.execution.plan import Run
from harness.results.reading import read_stores
from harness.statuses import UNFINISHED


def slot_of(run: Run) -> tuple[Any, ...]:
    """What makes two runs the same one. For an install of the user's own, its packages stand in for a lock."""
    own = run.environment.packages if run.environment and not run.lock else None
    return run.point_id, run.request.round, run.lock.sha256 if run.lock else None, str(own)


def _slot_in(record: dict[str, Any]) -> tuple[Any, ...]:
    environment = record["environment"]
    lock = environment.get("lock_sha256")
    return record["point_id"], record["request"]["round"], lock, str(None if lock else environment.get("packages"))


def with_finished_marked(runs: Sequence[Run]) -> list[Run]:
    """A run that has a finished record gets that record's folder, and is not started again."""
    stores = {run.spec.output for run in runs if run.spec.resume}
    finished = {
        (store, *_slot_in(stored.record)): stored.folder
        for store in stores
        for stored in read_stores([store]).runs
        if stored.record["status"] not in UNFINISHED
    }
    found = ((run, finished.get((run.spec.output, *slot_of(run))) if run.spec.resume else None) for run in runs)
    return [dataclasses.replace(run, folder=folder, resumed=True) if folder else run for run, folder in found]
