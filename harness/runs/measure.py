"""One worker's run, judged: from its events and answers to findings."""

import dataclasses
import itertools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from harness.contract.effective import Effective
from harness.errors import UnsupportedError
from harness.processes.supervise import Limits
from harness.results.statistics import summarise
from harness.results.store import LOG
from harness.runs.failures import failure_findings
from harness.runs.prepare import prepare
from harness.runs.scratch import scratch_folder
from harness.runs.worker_process import findings_so_far, make_job, run_worker
from harness.stages import Built, Conclusion, Findings, Planned, Prepared

if TYPE_CHECKING:
    from harness.models.checks.batch import Standard


def measure(built: Built, announce: Callable[[str], None]) -> Findings:
    prepared = prepare(built, announce)
    if isinstance(prepared, Findings):
        return prepared
    spec = built.planned.spec
    # A GPU's driver maps far more than it uses, which a limit on allocations would count.
    limits = Limits(spec.timeout_s, spec.limits.memory, refuse_allocations=spec.device.is_cpu)
    with scratch_folder() as scratch:
        report = run_worker(prepared, make_job(prepared, scratch), limits, built.planned.folder / LOG)
        if not report.finished:
            return failure_findings(prepared, report)
        facts, findings = report.facts, findings_so_far(prepared, report, Conclusion("ok"))
        batches = itertools.islice(itertools.cycle(spec.batches), len(facts.samples_s))
        timings = summarise(msgspec.structs.asdict(facts), facts.examples_per_step or statistics.fmean(batches))
        try:
            _require_as_asked(prepared, findings.effective)
            return _checked(prepared, scratch, dataclasses.replace(findings, timings=timings))
        except UnsupportedError as refusal:
            # Timings of something else than was asked for are not kept.
            return dataclasses.replace(findings, conclusion=Conclusion.of(refusal))


def prepare_for_a_job(built: Built, announce: Callable[[str], None]) -> None:
    """A job elsewhere should spend its allocation on nothing but its own run. It will record what fails here."""
    prepared = prepare(built, announce)
    if isinstance(prepared, Prepared) and prepared.stored:
        from harness.models.checks.batch import compute_references

        for batch in built.planned.spec.batches:
            compute_references(prepared.stored, batch, _standard(built.planned))


def _require_as_asked(prepared: Prepared, effective: Effective) -> None:
    run, paths = prepared.planned, prepared.paths
    pairs = {"device": (run.request.device, effective.device), "dtype": (run.request.dtype, effective.dtype)}
    if paths and paths.runs_users_file and paths.file_dtype in (None, run.request.dtype):
        # The file ran as it is, and `effective` says what the framework made of it.
        del pairs["dtype"]
    for group, (asked, used) in pairs.items():
        if used not in (None, asked):
            raise UnsupportedError(
                f"{run.recipe.title} fell back to {used} when {asked} was asked for. Use {group}={used}."
            )


def _standard(run: Planned) -> "Standard":
    # NumPy is loaded only now, so it doesn't delay the first worker.
    from harness.models.checks.batch import Standard

    narrow_sums = run.spec.dtype.name in run.recipe.supports.narrow_sums
    return Standard(run.spec.dtype, narrow_sums, backward=run.spec.workload.check == "gradients")


def _checked(prepared: Prepared, scratch: Path, findings: Findings) -> Findings:
    """Each batch size is checked, since each may have its own kernels. The record holds the worst."""
    if not prepared.stored:
        return findings
    from harness.models.checks.batch import check_batch

    run = prepared.planned
    checks = [check_batch(prepared.stored, batch, _standard(run), scratch) for batch in dict.fromkeys(run.spec.batches)]
    worst = max(
        checks, key=lambda each: (bool(each.reason), not each.correctness.passed, each.correctness.logit_error or 0)
    )
    conclusion = Conclusion("wrong", worst.reason) if worst.reason else findings.conclusion
    return dataclasses.replace(findings, conclusion=conclusion, correctness=worst.correctness)
