"""Finds the layer to blame for a stored run, for Python and for the command line."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from harness.api.stored_run import StoredRun, read_stored_run
from harness.api.sweep import Folder, python_call
from harness.config import values
from harness.config.composer import Composer
from harness.errors import RigbenchError, UsageError
from harness.executors.executor import Executor
from harness.executors.progress import Listener, Messages
from harness.records.store import require_writable
from harness.runs.build import Builder
from harness.stages import Refused
from harness.system.cache import scratch_folder

if TYPE_CHECKING:
    from harness.search.blame import Finding


def blame(
    run: str | os.PathLike[str], *settings: str, to: Folder = None, trust: bool = False, progress: bool = False
) -> dict[str, Any]:
    """Finds the layer that makes the run in this folder wrong or lossy, and returns what `blame --json` prints.

    The reproducer goes into the folder `to`. A run that needs more than the shipped recipes and locks raises
    UsageError, unless you `trust` it. Nothing is printed without `progress`.
    """
    listener = Messages() if progress else Listener()
    with python_call((), None, {}) as call:
        stored = read_stored_run(run, settings, call.composer, listener.say)
        if stored.untrusted and not trust:
            raise UsageError(f"This run would use {'; '.join(stored.untrusted)}. Pass trust=True if you trust that.")
        return run_blame(stored, call.composer, to, listener).data


def run_blame(stored: StoredRun, composer: Composer, to: Folder, listener: Listener) -> "Finding":
    """Repeats a stored run on this machine, and studies its layers. It writes no record."""
    from harness.search.blame import blame_run
    from harness.search.worst_examples import on_the_worst_examples

    folder = values.path(os.fspath(to or f"blame-{stored.record.point_id[:8]}"))
    # It is made only once there is a reproducer.
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    require_writable(existing, "The folder", "Name another for the reproducer with --to DIR.")
    stored.require_unchanged()
    executor = Executor(composer, {}, listener)
    with listener.working(), scratch_folder() as scratch:
        point = dataclasses.replace(stored.point, spec=stored.point.spec.replace(output=scratch, verify="quick"))
        [run] = executor.plan(executor.resolve([point]))
        if isinstance(built := Builder(listener.say).build(on_the_worst_examples(run, stored.record)), Refused):
            raise RigbenchError(f"The run can't be repeated here. {built.status.reason}")
        return blame_run(built, stored.record.status == "wrong", folder, listener.say)
