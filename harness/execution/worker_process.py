"""Starts one worker, and gathers what it tells."""

import contextlib
import dataclasses
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.environments.variables import chosen_variables, with_inherited
from harness.execution.plan import Run
from harness.locations import PACKAGE
from harness.processes.supervise import Ending, Limits, supervise
from harness.results.store import LOG
from harness.worker.job import Job

_ENTRY_POINT = PACKAGE / "worker" / "__main__.py"


@dataclass(frozen=True)
class WorkerReport:
    # The worker's events, merged.
    facts: dict[str, Any]
    ending: Ending

    @property
    def finished(self) -> bool:
        return bool(self.facts.get("finished")) and self.ending.returncode == 0


def adapter_file(run: Run) -> Path:
    return run.spec.framework.adapter or run.recipe.adapter_file


def worker_variables(run: Run) -> dict[str, str]:
    assert run.environment
    prefix, cache = run.environment.prefix, run.environment.compile_cache
    users, managed = run.spec.framework.env, run.environment.lock is not None
    return chosen_variables(run.recipe, prefix, cache, run.request.threads, users, managed=managed)


def make_job(run: Run, scratch: Path, converted: Path | None) -> Job:
    spec = run.spec
    return Job(
        adapter_file=str(adapter_file(run)),
        dtype=spec.dtype.name,
        device=spec.device.name,
        device_index=spec.device.index,
        algo=spec.algo.name,
        threads=run.request.threads,
        batch=spec.batch,
        seed=spec.seed,
        workload=spec.workload.in_worker,
        workload_options=json.loads(json.dumps(dataclasses.asdict(spec.workload), default=str)),
        measure=dataclasses.asdict(spec.measure),
        network_folder=str(run.network_folder) if run.network_folder else None,
        converted_folder=str(converted) if converted else None,
        convert_only=False,
        scratch_folder=str(scratch),
        events_pipe="",
    )


def run_worker(run: Run, job: Job, limits: Limits) -> WorkerReport:
    assert run.environment
    received = bytearray()
    # The pipe is on the local disk, since shared ones may not have named pipes.
    with tempfile.TemporaryDirectory(prefix="rigbench-") as local:
        pipe, job_file = Path(local, "events"), Path(local, "job.json")
        os.mkfifo(pipe)
        dataclasses.replace(job, events_pipe=str(pipe)).write(job_file)
        # Open for writing too, or it would read as ended until the worker opens it.
        with pipe.open("r+b", buffering=0) as events:
            ending = supervise(
                [run.environment.python, _ENTRY_POINT, job_file],
                limits=limits,
                variables=with_inherited(worker_variables(run), run.environment.prefix),
                log_file=run.folder / LOG,
                listeners={events.fileno(): received.extend},
            )
    facts: dict[str, Any] = {}
    for line in received.splitlines():
        # A worker that is killed may leave half a line.
        with contextlib.suppress(ValueError, TypeError):
            facts |= json.loads(line)
    return WorkerReport(facts, ending)
