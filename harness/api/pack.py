"""Packs a stored run, for Python and for the command line."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.api.stored_run import StoredRun, read_stored_run
from harness.api.sweep import python_call
from harness.config import values
from harness.config.composer import Composer
from harness.config.overrides import read_arguments
from harness.config.schema import build
from harness.config.spec import PlatformSpec, RunSpec, RuntimeSpec
from harness.environments.lock import read_lock
from harness.environments.targets import Target
from harness.errors import RigbenchError, UsageError
from harness.executors.executor import Executor
from harness.executors.progress import Listener, Messages
from harness.plan.expand import RequestedPoint
from harness.records.record import SUCCESSFUL, Record
from harness.records.seal import is_own_run
from harness.runs.build import Builder
from harness.stages import Refused
from harness.system.cache import scratch_folder

if TYPE_CHECKING:
    from harness.packing.summary import Packed

Place = str | os.PathLike[str]
# All others could make the pack something else than what was measured.
_MAY_BE_SET = re.compile(
    r"model\.(path|input|id|reference|expected|params\..*)|framework\.(adapter|recipe|source|env\..*)|project"
    r"|limits\.(timeout|memory|preparation_.*)"
)


def pack(
    run: Place, *settings: str, to: Place, with_examples: bool = False, trust: bool = False, progress: bool = False
) -> dict[str, Any]:
    """Packs the run in this folder into the new folder `to`, and returns what `pack --json` prints.

    `settings` may name another platform, or where a file has moved. Someone else's run that needs more than the
    shipped recipes and locks raises UsageError, unless you `trust` it. Nothing is printed without `progress`.
    """
    listener = Messages() if progress else Listener()
    with python_call((), None, {}) as call:
        stored, platform = read_run_to_pack(run, settings, call.composer, listener)
        if stored.untrusted and not trust:
            raise UsageError(f"This run would use {'; '.join(stored.untrusted)}. Pass trust=True if you trust that.")
        return run_pack(stored, platform, place_for_pack(to), call.composer, listener, with_examples).data


def place_for_pack(to: Place) -> Path:
    """Returns the pack's folder, and refuses one that is taken."""
    from harness.packing.delivery import require_free

    if not os.fspath(to):
        raise UsageError("The pack's folder has an empty name. Name a new folder.")
    require_free(folder := values.path(os.fspath(to)))
    return folder


def read_run_to_pack(
    run: Place, settings: Sequence[str], composer: Composer, listener: Listener
) -> tuple[StoredRun, PlatformSpec]:
    """Reads a run that may be packed, and the platform that `settings` ask for. Nothing is built or run."""
    for_the_pack = [each for each in settings if each.lstrip("+ ").startswith("platform")]
    axes = read_arguments(for_the_pack, composer, multirun=False)
    if any(len(each) > 1 for each in axes.values()):
        raise UsageError("A pack is for one platform. Make one for each.")
    asked = {key.partition(".")[2] or "name": found[0] for key, found in axes.items()}
    stored = read_stored_run(run, [each for each in settings if each not in for_the_pack], composer, listener.say)
    if other := [key for key in stored.own_keys if not _MAY_BE_SET.fullmatch(key)]:
        raise UsageError(f"A pack holds what was measured, so it can't take {other[0]}. Run with it, and pack that.")
    require_packable_keys(stored.point.spec)
    _require_passed(stored.record)
    # What this user has run here, they have trusted already.
    untrusted = [] if is_own_run(stored.folder, stored.record) else stored.untrusted
    return stored.replace(untrusted=untrusted), build(PlatformSpec, {"name": "auto"} | asked)


def _require_passed(record: Record) -> None:
    if record.status not in SUCCESSFUL:
        raise UsageError(f"This run's status is {record.status}, so it is not packed. {record.reason}")
    if record.status == "ok" and not record.correctness.passed:
        note = record.correctness.note or "Run it again with this release."
        raise UsageError(f"This run's answers were not checked, so it is not packed. {note}")


def require_packable_keys(spec: RunSpec) -> None:
    """Refuses settings of which no pack can be made."""
    if spec.workload.name not in ("forward", "generate") or len(spec.batches) > 1:
        raise UsageError("A pack answers examples at one batch size. Pack such a run of workload=forward or generate.")
    if spec.framework.python:
        raise UsageError("A pack holds a locked runtime, and framework.python has no lock. Run it without that key.")


def run_pack(
    stored: StoredRun, platform: PlatformSpec, folder: Path, composer: Composer, listener: Listener, with_examples: bool
) -> "Packed":
    """Repeats a stored run on this machine, and packs it. It writes no record."""
    from harness.packing.code import why_not_packable
    from harness.packing.pipeline import PackRequest, pack_run
    from harness.packing.targets import choose_pack_target

    stored.require_unchanged()
    request, executor = stored.record.request, Executor(composer, {}, listener)
    own = Target(request.platform, request.arch)
    with listener.working(), scratch_folder() as scratch:
        [run] = executor.plan(executor.resolve([_on_this_machine(stored.point, own, scratch)]))
        if run.model and run.request.params.get("model.sha256") != request.params.get("model.sha256", run.model.sha256):
            raise UsageError("The model or its examples are not those of that run. Run it again, and pack the new run.")
        target = choose_pack_target(run.recipe, platform, own, request.version)
        if why_not := why_not_packable(run, runs_here=target.runs_here):
            raise UsageError(f"This run can't be packed. {why_not}")
        if isinstance(built := Builder(listener.say).build(run), Refused):
            raise RigbenchError(f"The run can't be repeated here, so it is not packed. {built.status.reason}")
        lock = read_lock(file) if target == own and (file := stored.point.lock_file) else None
        asked = PackRequest(built, stored.folder, stored.record, lock, target, folder, with_examples)
        return pack_run(asked, listener.say)


def _on_this_machine(point: RequestedPoint, own: Target, output: Path) -> RequestedPoint:
    """Returns the point as it runs on the bare host. One for another platform gets the same release for this one."""
    spec = point.spec.replace(output=output, verify="quick", profile=False, runtime=RuntimeSpec(name="host"))
    if own.runs_here:
        return dataclasses.replace(point, spec=spec)
    return dataclasses.replace(point, spec=spec.replace(platform=PlatformSpec(name="auto")), lock_file=None)
