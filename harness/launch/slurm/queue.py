"""Submits runs, remembers their jobs, and waits for them."""

import contextlib
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from hydra.types import HydraContext
from omegaconf import DictConfig

from harness import machine
from harness.durable import write_atomically
from harness.errors import RigbenchError
from harness.launch.handover import FOLDER, hand_over, record_if_vanished
from harness.launch.launchers import Queued
from harness.launch.listener import Listener
from harness.launch.slurm.allocation import fit_allocation
from harness.plan.resume import Slot, slot_of
from harness.results.store import RESULT
from harness.stages import Built, Planned

_JOBS_FILE = "jobs.json"
# Slurm's default MaxArraySize is 1001.
_LARGEST_ARRAY = 1000
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 15.0
# A shared disk may show a node's file late.
_LOOKS_BEFORE_VANISHED = 3
_SILENCES_BEFORE_GIVING_UP = 40


def _live_jobs() -> set[str] | None:
    listed = machine.output_of("squeue", "--me", "--noheader", "--array", "--format=%i")
    return None if listed is None else set(listed.split())


def submit(built: Sequence[Built], context: HydraContext, config: DictConfig) -> list[Queued]:
    import submitit

    runs = [each.planned for each in built]
    fit_allocation(config, runs)
    launcher, jobs = hand_over(built, context, config)
    ids: list[str] = []

    def note(job: Any) -> list[None]:
        ids.append(str(job.job_id))
        return [None]

    for start in range(0, len(jobs), _LARGEST_ARRAY):
        try:
            # The launcher would wait for each result in turn, and give up on all when one job is lost.
            with mock.patch.object(submitit.Job, "results", note):
                launcher.launch(jobs[start : start + _LARGEST_ARRAY], initial_job_idx=start)
        except submitit.core.utils.FailedJobError as error:
            raise RigbenchError(
                f"Slurm refused the jobs: {str(error).strip()}. Adjust the hydra.launcher keys."
            ) from None
        finally:
            listed = [
                {"id": job_id, "slot": _job_slot(run), "folder": run.folder.name, "store": str(run.spec.output)}
                for run, job_id in zip(runs, ids, strict=False)
            ]
            write_atomically(runs[0].folder.parent / FOLDER / _JOBS_FILE, json.dumps(listed))
    return list(map(Queued, runs, ids))


def queued_jobs(runs: Sequence[Planned]) -> dict[Slot, tuple[str, Path]]:
    """The jobs that an earlier call left in the queue, each with its folder."""
    stores = {run.spec.output for run in runs if run.spec.resume}
    files = [file for store in stores for file in store.glob(f"*/{FOLDER}/{_JOBS_FILE}")]
    live = _live_jobs() if files else set()
    if live is None:
        raise RigbenchError("Slurm does not answer `squeue`, so jobs might be submitted twice. Try again later.")
    queued = {}
    for file in files:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            for job in json.loads(file.read_text()):
                folder = Path(job["store"], file.parent.parent.name, job["folder"])
                if job["id"] in live and not (folder / RESULT).exists():
                    queued[Path(job["store"]), *job["slot"]] = job["id"], folder
    return {slot_of(run): job for run in runs if (job := queued.get((run.spec.output, *_job_slot(run))))}


def _job_slot(run: Planned) -> tuple[Any, ...]:
    """For an install of the user's own, its packages stand in for a lock."""
    lock, own = run.install.lock, run.install.own
    return run.point_id, run.request.round, lock and lock.sha256, str(own and own.packages)


def wait_for(runs: Sequence[Queued], listener: Listener) -> None:
    arrays = " ".join(dict.fromkeys(run.job_id.partition("_")[0] for run in runs))
    listener.say(
        f"Waiting for {len(runs)} jobs on Slurm. They outlive this call: "
        f"resume=true waits again, and `scancel {arrays}` ends them."
    )
    waiting = [(run, 0) for run in runs]
    pause, silences = _FIRST_PAUSE_S, 0
    while waiting:
        time.sleep(pause)
        live = _live_jobs()
        silences = silences + 1 if live is None else 0
        if silences > _SILENCES_BEFORE_GIVING_UP:
            raise RigbenchError("Slurm has stopped answering `squeue`. When it is back, call again with resume=true.")
        still = []
        for run, absences in waiting:
            absences += live is not None and run.job_id not in live
            if (run.planned.folder / RESULT).exists() or absences >= _LOOKS_BEFORE_VANISHED:
                record_if_vanished(
                    run.planned, f" It was Slurm's job {run.job_id}, whose output is under {FOLDER}/.submitit."
                )
                listener.ended(run.planned)
            else:
                still.append((run, absences))
        pause = min(pause * 1.1, _LONGEST_PAUSE_S) if len(still) == len(waiting) else _FIRST_PAUSE_S
        waiting = still
