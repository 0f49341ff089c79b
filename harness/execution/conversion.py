"""Has an adapter write its framework's own model file: once, and in a process that is neither timed nor measured."""

import dataclasses
from pathlib import Path

from harness.durable import fill_once
from harness.execution.plan import Run
from harness.execution.worker_process import WorkerReport, adapter_file, make_job, run_worker
from harness.hashing import hash_data, hash_file
from harness.processes.supervise import Limits


class ConversionFailedError(Exception):
    def __init__(self, report: WorkerReport) -> None:
        self.report = report


def converted_folder(run: Run, scratch: Path) -> Path | None:
    if not (run.recipe.converts and run.network_folder):
        return None
    assert run.environment

    def fill(folder: Path) -> None:
        job = dataclasses.replace(make_job(run, scratch, folder), convert_only=True)
        report = run_worker(run, job, Limits(run.spec.timeout_s))
        if not report.finished:
            raise ConversionFailedError(report)

    made_by = hash_data([run.environment.packages, hash_file(adapter_file(run)), run.spec.device.name])[:12]
    return fill_once(run.network_folder / f"{run.recipe.name}-{run.spec.dtype.name}-{made_by}", fill)
