"""Has an adapter write its framework's own model file: once, and in a process that is neither timed nor measured."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from harness.cache import fill_once
from harness.config.spec import OPTION_PREFIX
from harness.errors import UnsupportedError
from harness.hashing import hash_data, hash_file
from harness.models.budget import Budget
from harness.processes.supervise import Limits
from harness.results.store import LOG
from harness.runs.worker_process import make_job, run_worker
from harness.stages import Findings, Prepared, Site

_REFUSAL = "refusal.txt"


class ConversionFailedError(Exception):
    def __init__(self, findings: Findings) -> None:
        self.findings = findings


def converted(prepared: Prepared, announce: Callable[[str], None]) -> Path:
    """The folder that holds the result. Raises UnsupportedError if the adapter won't take this form of the model."""
    run, environment, paths = prepared.planned, prepared.site.environment, prepared.paths
    assert prepared.folder and paths
    budget = Budget.of(run.spec.limits)

    def fill(folder: Path) -> None:
        # On the host, so that a container runs the very same file.
        on_host = dataclasses.replace(prepared, site=Site(environment), converted=folder)
        job = dataclasses.replace(make_job(on_host, folder), convert_only=True)
        run.folder.mkdir(parents=True, exist_ok=True)
        report = run_worker(
            on_host, job, Limits(budget.seconds, budget.memory_bytes, refuse_allocations=False), run.folder / LOG
        )
        # Only a refusal of the file is cached, since a missing device may appear later.
        if report.facts.unsupported and report.facts.phase == "convert" and paths.runs_users_file:
            (folder / _REFUSAL).write_text(report.facts.unsupported, encoding="utf-8")
        elif report.ending.stopped_for in ("memory", "timeout"):
            raise budget.passed(report.ending.stopped_for)
        elif not report.finished:
            from harness.runs.failures import failure_findings

            raise ConversionFailedError(failure_findings(on_host, report))

    files = sorted({paths.examples, str(paths.unit_graph), *paths.graphs.values(), *paths.onnx_files.values()})
    adapter = run.files.sha256(run.adapter_file) if run.adapter_file in run.users_code else hash_file(run.adapter_file)
    options = {name: value for name, value in run.request.params.items() if name.startswith(OPTION_PREFIX)}
    by_whom = [environment.packages, adapter, run.spec.device.name, options]
    name = f"{run.recipe.name}-{run.spec.dtype.name}-{hash_data([files, by_whom])[:12]}"
    folder = fill_once(prepared.folder / name, fill, announce, what=f"conversion of {run.request.model}")
    if (folder / _REFUSAL).exists():
        raise UnsupportedError((folder / _REFUSAL).read_text(encoding="utf-8"))
    return folder
