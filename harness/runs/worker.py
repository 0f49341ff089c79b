"""Starts one worker, and gathers the events that it sends."""

import contextlib
import dataclasses
import importlib.util
import math
import os
import signal
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.config.spec import RunSpec
from harness.contract.job import Effective, Job
from harness.environments.containers.container import Entry
from harness.environments.variables import chosen_variables, with_inherited
from harness.plan.inherited_env import inherited_variables
from harness.records.record import Kernels, Memory
from harness.runs.worker_report import WorkerFacts, WorkerReport, read_events
from harness.stages import Planned, Prepared, RunResult, Site, Status
from harness.system.locations import PACKAGE, WORKER_ENTRY_POINT
from harness.system.supervise import Limits, ProcessExit, supervise

if TYPE_CHECKING:
    from harness.system.pause_control import PauseControl


def compile_folder(site: Site) -> Path:
    """Returns the folder in which the site's framework caches what it compiles."""
    return site.environment.compiled_for(site.container.identity if site.container else None)


def worker_variables(run: Planned, site: Site) -> dict[str, str]:
    """Returns the environment variables that Rigbench, the recipe and the user set for a worker."""
    prefix, users, managed = site.environment.prefix, run.spec.framework.env, site.environment.lock is not None
    return chosen_variables(run.recipe, prefix, compile_folder(site), run.request.threads, users, managed=managed)


def limits_of(spec: RunSpec) -> Limits:
    """Returns the limits of time and memory for a run's worker."""
    # A GPU's driver maps far more than it uses, which a limit on allocations would count.
    return Limits(spec.timeout_s, spec.limits.memory, refuse_allocations=spec.device.is_cpu)


def make_job(prepared: Prepared, scratch: Path) -> Job:
    """Returns the worker's instructions. It leaves its answers in `scratch`."""
    run, spec = prepared.planned, prepared.planned.spec
    files = {key: run.files.copy_of(each) for key, each in spec.framework.options.items() if isinstance(each, Path)}
    return Job(
        adapter_file=str(run.adapter_file),
        dtype=spec.dtype.name,
        mixed=bool(spec.dtype.mixed),
        quantising=prepared.quantising,
        device=spec.device.name,
        device_index=spec.device.index,
        algo=spec.algo.name,
        threads=run.request.threads,
        batch=spec.batch,
        seed=spec.seed,
        workload=spec.workload.in_worker,
        workload_options=_as_json(spec.workload.with_defaults()),
        options=_as_json(run.recipe.option_defaults | spec.framework.options | files),
        measure=dataclasses.asdict(spec.measure),
        model=prepared.forms,
        copies={str(file): str(run.files.copy_of(file)) for file in run.users_code},
        model_folder=str(run.model.folder) if run.model else None,
        converted_folder=str(prepared.converted) if prepared.converted else None,
        convert_only=False,
        scratch_folder=str(scratch),
        events_pipe="",
        lists_packages=run.versus is not None,
        device_memory_limit=spec.limits.device_memory,
        nvml_file=nvml.origin if spec.device.name == "cuda" and (nvml := importlib.util.find_spec("pynvml")) else None,
    )


def _as_json(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}


def partial_result(prepared: Prepared, report: WorkerReport, status: Status) -> RunResult:
    """Returns a result with all that the worker reported, except its timings."""
    facts, project = report.facts, prepared.site.environment.project
    return RunResult(
        status,
        effective=Effective(**facts.effective),
        kernels=Kernels(**facts.kernels) if facts.kernels else None,
        conversions=prepared.conversions,
        metrics=prepared.metrics | (facts.metrics or {}),
        memory=Memory(
            peak_rss_bytes=report.process_exit.peak_bytes,
            limit_bytes=prepared.planned.spec.limits.memory,
            device_peak_bytes=facts.device_peak_bytes,
            device_limit_bytes=prepared.planned.spec.limits.device_memory,
        ),
        energy=facts.energy.per_step(len(facts.samples_s)) if facts.energy else None,
        gpu=facts.gpu,
        system=facts.system,
        other_load=facts.other_load,
        modules=facts.modules,
        packages=facts.packages,
        project_modules=project.modules if project else {},
    )


def run_worker(
    prepared: Prepared, job: Job, limits: Limits, log_file: Path | None, pause_control: "PauseControl | None" = None
) -> WorkerReport:
    """Runs a job in a fresh process, on the host or in the site's container, and reports how that went."""
    run, site = prepared.planned, prepared.site
    received, memory_limit = bytearray(), limits.memory_bytes or math.inf
    # The pipe is on the local disk, since shared ones may not have named pipes.
    with tempfile.TemporaryDirectory(prefix="rigbench-") as local, contextlib.ExitStack() as clean_up:
        pipe, job_file = Path(local, "events"), Path(local, "job.json")
        os.mkfifo(pipe)
        dataclasses.replace(job, events_pipe=str(pipe)).write(job_file)
        command: list[str | Path] = [site.environment.python, WORKER_ENTRY_POINT, job_file]
        variables = with_inherited(worker_variables(run, site), site.environment.prefix)
        if container := site.container:
            entry = _container_entry(prepared, job, limits, Path(local))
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
        process_exit = supervise(
            command,
            limits=limits,
            variables=variables,
            log_file=log_file,
            listeners=listeners,
            pause_control=pause_control,
        )
    facts = read_events(received)
    process_exit = _exit_inside_container(site, process_exit, facts)
    # Whether a run fits must not depend on when we looked, nor on whether the worker missed a child that was killed.
    passed_limit = facts.finished and limits.counts_mapped_files and (process_exit.peak_bytes or 0) > memory_limit
    if (passed_limit or process_exit.memory_kills) and process_exit.stopped_for != "interrupt":
        process_exit = process_exit.replace(stopped_for="memory")
        facts = facts.replace(phase="unknown") if facts.finished else facts
    return WorkerReport(facts, process_exit)


def _container_entry(prepared: Prepared, job: Job, limits: Limits, local: Path) -> "Entry":
    """Returns the folders, variables and limits that the worker gets in its container."""
    run, site = prepared.planned, prepared.site
    (compile_cache := compile_folder(site)).mkdir(parents=True, exist_ok=True)
    # A venv's Python is a link into the install that it was made from.
    readable = [PACKAGE, *site.environment.prefixes, site.environment.python.resolve().parent.parent]
    readable += site.environment.project.layers if site.environment.project else []
    readable += [file.parent for file in (run.recipe.adapter_file, *run.users_code, *map(Path, job.copies.values()))]
    readable += [Path(each) for each in (job.model_folder, job.nvml_file) if each]
    readable += run.model_dependencies.folders
    readable += (
        [Path(each).parent for each in job.model.dataset.files.values()] if job.model and job.model.dataset else []
    )
    turns_folder = [Path(job.turns_address).parent] if job.turns_address else []
    inherited = {name: value for name, value in inherited_variables(run.recipe).items() if not name.startswith("LD_")}
    return Entry(
        readable=readable,
        writable=[compile_cache, Path(job.scratch_folder), local, *turns_folder],
        # Libraries ask for the user's name, which the image doesn't know.
        variables=inherited | run.model_dependencies.variables | {"USER": "rigbench"} | worker_variables(run, site),
        places={"HOME": "/tmp", "PATH": f"{site.environment.prefix}/bin:/usr/local/bin:/usr/bin:/bin"},
        memory_bytes=limits.memory_bytes,
        wants_gpu=not run.spec.device.is_cpu,
        name=local.name.replace("_", "0"),
    )


def _exit_inside_container(site: Site, process_exit: ProcessExit, facts: WorkerFacts) -> ProcessExit:
    """Returns the exit of the worker itself. Engines turn a signal into an exit status, and don't know its peak."""
    if not site.container:
        return process_exit
    signalled = 128 < process_exit.returncode <= 128 + signal.NSIG
    apart = site.container.has_own_processes
    peaks = [facts.peak_rss_bytes, facts.largest_child_bytes, None if apart else process_exit.peak_bytes]
    return process_exit.replace(
        returncode=128 - process_exit.returncode if signalled else process_exit.returncode,
        peak_bytes=max(filter(None, peaks), default=None),
        memory_kills=facts.memory_kills if apart else process_exit.memory_kills,
    )
