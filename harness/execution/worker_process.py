"""Starts one worker, and gathers what it tells."""

import contextlib
import dataclasses
import json
import math
import os
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.environments.variables import chosen_variables, with_inherited
from harness.execution.plan import Run
from harness.execution.runtimes.container import Entry
from harness.locations import PACKAGE
from harness.processes.supervise import Ending, Limits, supervise
from harness.results.host import recorded_variables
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


def _compile_cache(run: Run) -> Path:
    assert run.environment
    return run.environment.compiled_for(run.container.identity if run.container else None)


def worker_variables(run: Run) -> dict[str, str]:
    assert run.environment
    prefix, users, managed = run.environment.prefix, run.spec.framework.env, run.environment.lock is not None
    return chosen_variables(run.recipe, prefix, _compile_cache(run), run.request.threads, users, managed=managed)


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


def run_worker(run: Run, job: Job, limits: Limits, log_file: Path | None) -> WorkerReport:
    assert run.environment
    received = bytearray()
    # The pipe is on the local disk, since shared ones may not have named pipes.
    with tempfile.TemporaryDirectory(prefix="rigbench-") as local, contextlib.ExitStack() as clean_up:
        pipe, job_file = Path(local, "events"), Path(local, "job.json")
        os.mkfifo(pipe)
        dataclasses.replace(job, events_pipe=str(pipe)).write(job_file)
        command: list[str | Path] = [run.environment.python, _ENTRY_POINT, job_file]
        variables = with_inherited(worker_variables(run), run.environment.prefix)
        if container := run.container:
            entry = _entry(run, job, limits, Path(local))
            command = container.command(command, entry)
            clean_up.callback(container.remove, entry.name)
            if container.has_own_processes:
                # The engine applies the memory limit, and its client needs our own variables.
                variables, limits = os.environ | dict(entry.variables), Limits(limits.seconds)
            else:
                variables = dict(entry.variables) | dict(entry.places)
        # Open for writing too, or it would read as ended until the worker opens it.
        events = clean_up.enter_context(pipe.open("r+b", buffering=0))
        listeners = {events.fileno(): received.extend}
        ending = supervise(command, limits=limits, variables=variables, log_file=log_file, listeners=listeners)
    facts: dict[str, Any] = {}
    for line in received.splitlines():
        # A worker that is killed may leave half a line.
        with contextlib.suppress(ValueError, TypeError):
            facts |= json.loads(line)
    ending = _as_inside(run, ending, facts)
    if facts.get("finished") and (ending.peak_bytes or 0) > (limits.memory_bytes or math.inf):
        # It passed the limit between two looks. Whether a run fits must not depend on when we looked.
        return WorkerReport(
            facts | {"finished": False, "phase": None}, dataclasses.replace(ending, stopped_for="memory")
        )
    return WorkerReport(facts, ending)


def _entry(run: Run, job: Job, limits: Limits, local: Path) -> Entry:
    assert run.environment
    (compile_cache := _compile_cache(run)).mkdir(parents=True, exist_ok=True)
    users_files = (run.spec.workload.path, adapter_file(run))
    # A venv's Python is a link into the install that it was made from.
    readable = [PACKAGE, run.environment.prefix, run.environment.python.resolve().parent.parent]
    readable += [file.parent for file in users_files if file] + ([run.network_folder] if run.network_folder else [])
    steering = {name: value for name, value in recorded_variables().items() if not name.startswith("LD_")}
    return Entry(
        readable=readable,
        writable=[compile_cache, Path(job.scratch_folder), local],
        # Libraries ask for the user's name, which the image doesn't know.
        variables=steering | {"USER": "rigbench"} | worker_variables(run),
        places={"HOME": "/tmp", "PATH": f"{run.environment.prefix}/bin:/usr/local/bin:/usr/bin:/bin"},
        memory_bytes=limits.memory_bytes,
        wants_gpu=not run.spec.device.is_cpu,
        name=local.name.replace("_", "0"),
    )


def _as_inside(run: Run, ending: Ending, facts: dict[str, Any]) -> Ending:
    """Every engine reports a death by signal as an exit status, and none has the worker's peak for its own."""
    if not run.container:
        return ending
    signalled = 128 < ending.returncode <= 128 + signal.NSIG
    seen = None if run.container.has_own_processes else ending.peak_bytes
    return dataclasses.replace(
        ending,
        returncode=128 - ending.returncode if signalled else ending.returncode,
        peak_bytes=max(seen or 0, facts.get("peak_rss_bytes") or 0) or None,
    )
