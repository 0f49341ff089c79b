"""Lets several calls resume one sweep at once, and still do each run once."""

import contextlib
import json
import os
import platform
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from harness.plan.resume import ResumableRuns
from harness.records.reading import read_stores
from harness.stages import Planned
from harness.system.cache import take_lock
from harness.system.hashing import hash_data

_FOLDER = ".claims"


@contextlib.contextmanager
def _locked(store: Path, name: str, on_wait: Callable[[], None]) -> Iterator[IO[str]]:
    """Holds a lock file of the store, and gives it open. It calls `on_wait` before waiting for another holder."""
    (store / _FOLDER).mkdir(exist_ok=True)
    with os.fdopen(os.open(store / _FOLDER / name, os.O_RDWR | os.O_CREAT, 0o666), "r+") as claim:
        take_lock(claim, on_wait)
        yield claim


@contextlib.contextmanager
def claim_run(run: Planned, finished: ResumableRuns) -> Iterator[Path | None]:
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
