"""Has an adapter write its framework's own model file: once, and in a process that is neither timed nor measured."""

import dataclasses
from pathlib import Path

from harness.errors import UnsupportedError
from harness.hashing import hash_file
from harness.processes.supervise import Limits
from harness.results.store import LOG
from harness.runs.failures import failure_findings
from harness.runs.worker_process import make_job, run_worker
from harness.stages import Findings, Prepared, Site

# The limits of a run are for its measured worker. This is only against a hang.
_SECONDS = 3600
_REFUSAL = "refusal.txt"


class ConversionFailedError(Exception):
    def __init__(self, findings: Findings) -> None:
        self.findings = findings


def converted(prepared: Prepared) -> Path:
    """The folder that holds the result. Raises UnsupportedError if the adapter won't take this form of the model."""
    run, environment, paths = prepared.planned, prepared.site.environment, prepared.paths
    assert prepared.stored and paths

    def fill(folder: Path) -> None:
        # On the host, so that a container runs the very same file.
        on_host = dataclasses.replace(prepared, site=Site(environment), converted=folder)
        job = dataclasses.replace(make_job(on_host, folder), convert_only=True)
        run.folder.mkdir(parents=True, exist_ok=True)
        report = run_worker(on_host, job, Limits(_SECONDS), run.folder / LOG)
        # A refusal of the device may not last, but one of the file does.
        if report.facts.unsupported and report.facts.phase == "convert" and paths.runs_users_file:
            (folder / _REFUSAL).write_text(report.facts.unsupported, encoding="utf-8")
        elif not report.finished:
            raise ConversionFailedError(failure_findings(on_host, report))

    files = sorted({paths.examples, str(paths.unit_graph), *paths.graphs.values(), *paths.onnx_files.values()})
    by_whom = [environment.packages, hash_file(run.adapter_file), run.spec.device.name, run.spec.framework.options]
    folder = prepared.stored.entry(f"{run.recipe.name}-{run.spec.dtype.name}", [files, by_whom], fill)
    if (folder / _REFUSAL).exists():
        raise UnsupportedError((folder / _REFUSAL).read_text(encoding="utf-8"))
    return folder
