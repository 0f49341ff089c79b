"""Has an adapter write its framework's own model file: once, and in a process that is neither timed nor measured."""

import dataclasses
from pathlib import Path

from harness.durable import fill_once
from harness.execution.plan import Run
from harness.execution.worker_process import WorkerReport, adapter_file, make_job, run_worker
from harness.hashing import hash_data, hash_file
from harness.processes.supervise import Limits

# The limits of a run are for its measured worker. This is only against a hang.
_SECONDS = 3600


class ConversionFailedError(Exception):
    def __init__(self, report: WorkerReport) -> None:
        self.report = report


def converted_folder(run: Run, log_file: Path | None = None) -> Path | None:
    if not (run.recipe.converts and run.network_folder):
        return None
    assert run.environment

    def fill(folder: Path) -> None:
        job = dataclasses.replace(make_job(run, folder, folder), convert_only=True)
        # On the host, so that a container runs the very same file.
        report = run_worker(dataclasses.replace(run, container=None), job, Limits(_SECONDS), log_file)
        if not report.finished:
            raise ConversionFailedError(report)

    made_by = hash_data([run.environment.packages, hash_file(adapter_file(run)), run.spec.device.name])[:12]
    return fill_once(run.network_folder / f"{run.recipe.name}-{run.spec.dtype.name}-{made_by}", fill)
