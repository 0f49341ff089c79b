"""Carries out runs and comparisons in this process. Claims let several calls resume one sweep at once."""

import contextlib
import json
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from harness.executors.progress import Listener
from harness.plan.resume import ResumableRuns, Slot, slot_of
from harness.records.reading import read_stores
from harness.runs.pipeline import measure_and_record
from harness.stages import Built, Planned, Refused
from harness.system.cache import Announce, take_lock
from harness.system.hashing import hash_data

if TYPE_CHECKING:
    from harness.compare.job import ComparisonJob
_FOLDER = ".claims"


def execute(job: "Built | Refused | ComparisonJob", announce: Announce) -> None:
    """Carries out one run or comparison, and records it."""
    if not isinstance(job, Built | Refused):
        from harness.compare.job import run_comparison

        run_comparison(job, announce)
    elif job.planned.spec.workload.is_search:
        from harness.search.max_batch import find_max_batch

        measure_and_record(job, announce, find_max_batch)
    else:
        measure_and_record(job, announce)


def execute_and_report(run: Built | Refused, listener: Listener) -> None:
    """Carries out one run, and tells the listener of its end, also after Ctrl-C."""
    try:
        execute(run, listener.say)
    finally:
        listener.ended(run.planned)


def run_here(
    runs: Sequence[Built | Refused],
    comparisons: "Sequence[ComparisonJob]",
    finished: ResumableRuns,
    folders: dict[Slot, Path],
    listener: Listener,
) -> None:
    """Carries out the runs and then the comparisons. `folders` gains those that another call has done meanwhile."""
    for run in runs:
        listener.started(run.planned)
        with _claim_run(run.planned, finished) as done_elsewhere:
            if done_elsewhere:
                folders[slot_of(run.planned)] = done_elsewhere
                listener.ended(run.planned.replace(folder=done_elsewhere))
            else:
                execute_and_report(run, listener)
    for comparison in comparisons:
        listener.compares(comparison.planned, [each.planned for each in comparisons])
        execute(comparison, listener.say)


@contextlib.contextmanager
def _locked(store: Path, name: str, on_wait: Callable[[], None]) -> Iterator[IO[str]]:
    """Holds a lock file of the store, and gives it open. It calls `on_wait` before waiting for another holder."""
    (store / _FOLDER).mkdir(exist_ok=True)
    with os.fdopen(os.open(store / _FOLDER / name, os.O_RDWR | os.O_CREAT, 0o666), "r+") as claim:
        take_lock(claim, on_wait)
        yield claim


@contextlib.contextmanager
def _claim_run(run: Planned, finished: ResumableRuns) -> Iterator[Path | None]:
    """Waits while another call on this machine has the run, and gives that call's folder if it has finished it."""
    if not run.spec.resume:
        yield None
        return
    store = run.spec.output
    with _locked(store, hash_data([run.point_id, run.request.round, platform.node()])[:16], lambda: None) as claim:
        earlier = []
        with contextlib.suppress(ValueError, TypeError):
            earlier = read_stores([store / json.loads(claim.read())]).runs
        others = next((each.folder for each in earlier if finished.stands_for(run, each.record)), None)
        if not others:
            claim.seek(0)
            claim.truncate()
            claim.write(json.dumps(str(run.folder.relative_to(store))))
            claim.flush()
        yield others


def lock_stores(stores: set[Path], announce: Callable[[str], None]) -> contextlib.ExitStack:
    """Keeps other calls from submitting to these stores until it is closed, since they can't see our jobs before."""
    held = contextlib.ExitStack()
    message = "Waiting for another call that resumes this store"
    for store in sorted(stores):
        held.enter_context(_locked(store, "launcher", lambda: announce(message)))
    return held
