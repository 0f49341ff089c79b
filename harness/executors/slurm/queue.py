"""Submits runs to Slurm and waits for them. The jobs outlive a call, so they are listed for the calls that follow."""

import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.compare.job import ComparisonJob
from harness.errors import RigbenchError
from harness.executors.handover import LAUNCHER_FOLDER, ensure_record, hand_over, handover_file, launcher_folder
from harness.executors.progress import Listener
from harness.executors.slurm.allocation import fit_allocation
from harness.frozen import Frozen
from harness.plan.resume import Slot, slot_of
from harness.records.store import has_final_record
from harness.stages import Built, Planned
from harness.system.atomic_files import write_atomically
from harness.system.slurm import cluster_name, live_jobs

_JOBS_FILE = "jobs.json"
# Slurm's default MaxArraySize is 1001.
_LARGEST_ARRAY = 1000
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 15.0
_SILENCES_BEFORE_GIVING_UP = 40


class QueuedRun(Frozen):
    """A run that Slurm has."""

    planned: Planned
    job_id: str
    handover: Path


class _SavedJob(Frozen):
    id: str
    slot: tuple[Any, ...]
    folder: Path
    handover: Path
    # The cluster and the user. A store may be shared, and `squeue` tells only of our own jobs on this cluster.
    owner: str | None


def _save_jobs(jobs: Sequence[QueuedRun], folder: Path) -> None:
    """Lists the submitted jobs in the launcher's folder, where later calls find them."""
    owner = _this_owner()
    listed = [
        {
            "id": job.job_id,
            "slot": _job_slot(job.planned),
            "folder": job.planned.folder.name,
            "store": str(job.planned.spec.output),
            "owner": owner,
        }
        for job in jobs
    ]
    write_atomically(folder / _JOBS_FILE, json.dumps(listed))


def queued_jobs(runs: Sequence[Planned]) -> dict[Slot, QueuedRun]:
    """Returns the runs whose jobs earlier calls left in the queue. Those that have ended since get a record."""
    resumed = {(run.spec.output, *_job_slot(run)): run for run in runs if run.spec.resume}
    saved = _saved_jobs({run.spec.output for run in resumed.values()})
    if not (jobs := [job for job in saved if job.slot in resumed and not has_final_record(job.folder)]):
        return {}
    if (live := live_jobs()) is None:
        raise RigbenchError("Slurm does not answer `squeue`, so jobs might be submitted twice. Try again later.")
    queued, owner = {}, _this_owner()
    for job in jobs:
        run = resumed[job.slot].replace(folder=job.folder, sweep_id=job.folder.parent.name)
        if job.id in live and job.owner in (owner, None):
            queued[slot_of(run)] = QueuedRun(run, job.id, job.handover)
        elif job.owner == owner and job.folder.is_dir():
            ensure_record(run, _output_hint(job.id))
    return queued


def clear_handovers(stores: Iterable[Path]) -> None:
    """Deletes the handover files of jobs that ended while no call waited for them."""
    # Listed before Slurm is asked, or a job that another call is submitting would seem to have ended.
    left = [job for job in _saved_jobs(stores) if os.access(job.handover, os.R_OK)]
    if left and (live := live_jobs()) is not None:
        owner = _this_owner()
        for job in left:
            if job.owner == owner and job.id not in live:
                job.handover.unlink(missing_ok=True)


def _output_hint(job_id: str) -> str:
    """Returns the sentence that says where a job's output is."""
    return f" It was Slurm's job {job_id}, whose output is under {LAUNCHER_FOLDER}/.submitit."


def _saved_jobs(stores: Iterable[Path]) -> Iterator[_SavedJob]:
    for file in (file for store in stores for file in store.glob(f"*/{LAUNCHER_FOLDER}/{_JOBS_FILE}")):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            for number, job in enumerate(json.loads(file.read_text())):
                store = Path(job["store"])
                folder, handover = store / file.parent.parent.name / job["folder"], handover_file(file.parent, number)
                yield _SavedJob(job["id"], (store, *job["slot"]), folder, handover, job.get("owner"))


def _this_owner() -> str:
    return f"{os.getuid()}@{cluster_name()}"


def _job_slot(run: Planned) -> tuple[Any, ...]:
    """Returns what matches a run with its saved job. For the user's own install, its packages stand in for a lock."""
    lock, own = run.install.lock, run.install.own
    return *slot_of(run)[1:], lock and lock.sha256, str(own and own.packages)


def submit(built: Sequence[Built | ComparisonJob], context: HydraContext, config: DictConfig) -> list[QueuedRun]:
    """Submits the runs as job arrays, without waiting for them."""
    import submitit

    runs, folder = [each.planned for each in built], launcher_folder(built)
    fit_allocation(config, [side.planned for job in built for side in job.sides])
    queued: list[QueuedRun] = []

    def note_job(job: Any) -> list[None]:
        queued.append(QueuedRun(runs[len(queued)], str(job.job_id), handover_file(folder, len(queued))))
        return [None]

    try:
        with hand_over(built, context, config) as (launcher, jobs):
            for start in range(0, len(jobs), _LARGEST_ARRAY):
                # The launcher would wait for each result in turn, and give up on all when one job is lost.
                with mock.patch.object(submitit.Job, "results", note_job):
                    launcher.launch(jobs[start : start + _LARGEST_ARRAY], initial_job_idx=start)
                _save_jobs(queued, folder)
    except submitit.core.utils.FailedJobError as error:
        raise RigbenchError(f"Slurm refused the jobs: {str(error).strip()}. Adjust the hydra.launcher keys.") from None
    finally:
        for never_submitted in range(len(queued), len(runs)):
            handover_file(folder, never_submitted).unlink(missing_ok=True)
    return queued


def wait_for(runs: Sequence[QueuedRun], listener: Listener) -> None:
    """Polls the queue until each run has a record, and tells the listener of each."""
    arrays = " ".join(dict.fromkeys(run.job_id.partition("_")[0] for run in runs))
    listener.say(
        f"Waiting for {len(runs)} jobs on Slurm. They outlive this call: "
        f"resume=true waits again, and `scancel {arrays}` ends them."
    )
    waiting = list(runs)
    pause, silences = _FIRST_PAUSE_S, 0
    while waiting:
        time.sleep(pause)
        live = live_jobs()
        silences = silences + 1 if live is None else 0
        if silences > _SILENCES_BEFORE_GIVING_UP:
            raise RigbenchError("Slurm has stopped answering `squeue`. When it is back, call again with resume=true.")
        unfinished = []
        for run in waiting:
            # An `interrupted` record doesn't end the wait, since Slurm may have requeued the job.
            if has_final_record(run.planned.folder) or (live is not None and run.job_id not in live):
                ensure_record(run.planned, _output_hint(run.job_id))
                run.handover.unlink(missing_ok=True)
                listener.ended(run.planned)
            else:
                unfinished.append(run)
        pause = min(pause * 1.1, _LONGEST_PAUSE_S) if len(unfinished) == len(waiting) else _FIRST_PAUSE_S
        waiting = unfinished
