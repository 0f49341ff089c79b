"""Carries out one run in this process, and records it however it ends."""

from collections.abc import Callable

from harness.runs.measure import measure
from harness.runs.recording import Start, record_run
from harness.searches.max_batch import find_max_batch
from harness.stages import STOPPED_FROM_OUTSIDE, Built, Findings, Refused


def execute(run: Built | Refused, announce: Callable[[str], None]) -> None:
    """Ctrl-C is raised again once its record is written."""
    start = Start()
    run.planned.folder.mkdir(parents=True, exist_ok=True)
    try:
        if isinstance(run, Refused):
            findings = Findings(run.conclusion)
        else:
            findings = (find_max_batch if run.planned.spec.workload.name == "max_batch" else measure)(run, announce)
    except KeyboardInterrupt:
        findings = Findings(STOPPED_FROM_OUTSIDE)
    record_run(run.planned, run.site, findings, start)
    if findings.conclusion == STOPPED_FROM_OUTSIDE:
        raise KeyboardInterrupt
