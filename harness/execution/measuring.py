"""One worker's run, judged: from its events and outputs to the parts of a record."""

import dataclasses
import itertools
import statistics
from pathlib import Path
from typing import Any

from harness.execution.conversion import ConversionFailedError, converted_folder
from harness.execution.failures import explain_failure
from harness.execution.plan import Run
from harness.execution.scratch import scratch_folder
from harness.execution.verdict import Verdict
from harness.execution.worker_process import WorkerReport, make_job, run_worker
from harness.processes.supervise import Limits
from harness.results.record import Effective, Kernels, Memory
from harness.results.statistics import summarise
from harness.results.store import LOG

# The parts of the record that a run fills in, by field name, and its "surroundings" for the field `host`.
Findings = dict[str, Any]


def measure(run: Run, findings: Findings) -> Verdict:
    spec = run.spec
    # A GPU's driver maps far more than it uses, which a limit on allocations would count.
    limits = Limits(spec.timeout_s, spec.limits.memory, refuse_allocations=spec.device.is_cpu)
    log = run.folder / LOG
    with scratch_folder() as scratch:
        try:
            report = run_worker(run, make_job(run, scratch, converted_folder(run, log)), limits, log)
        except ConversionFailedError as failure:
            report = failure.report
        facts = report.facts
        findings["memory"] = Memory(
            peak_rss_bytes=report.ending.peak_bytes,
            limit_bytes=spec.limits.memory,
            device_peak_bytes=facts.get("device_peak_bytes"),
        )
        findings["surroundings"] = {name: facts.get(name) for name in ("system", "other_load")}
        findings["effective"] = Effective(**facts.get("effective", {}))
        findings["kernels"] = Kernels(**facts["kernels"]) if "kernels" in facts else None
        findings["metrics"] = facts.get("metrics", {})
        if report.ending.stopped_for == "interrupt":
            raise KeyboardInterrupt
        if not report.finished:
            return _failed(run, report, findings)
        if fallback := _fallback(run, findings["effective"]):
            return fallback
        cycle = spec.workload.batches or (spec.batch,)
        batches = list(itertools.islice(itertools.cycle(cycle), len(facts["samples_s"])))
        findings["timings"] = summarise(facts, facts.get("examples_per_step") or statistics.fmean(batches))
        return _checked(run, cycle, scratch, findings) if run.network_folder else Verdict("ok")


def _failed(run: Run, report: WorkerReport, findings: Findings) -> Verdict:
    verdict, shortage = explain_failure(run, report)
    if shortage:
        details = dataclasses.asdict(shortage) | {"phase": report.facts.get("phase", "import")}
        findings["memory"] = dataclasses.replace(findings["memory"], **details)
    if "traceback" in report.facts:
        findings["metrics"] |= {"traceback": report.facts["traceback"]}
    return verdict


def _fallback(run: Run, effective: Effective) -> Verdict | None:
    """Timings of something else than was asked for are not kept."""
    for group, asked, used in (
        ("device", run.request.device, effective.device),
        ("dtype", run.request.dtype, effective.dtype),
    ):
        if used is not None and used != asked:
            reason = f"{run.recipe.title} fell back to {used} when {asked} was asked for. Use {group}={used}."
            return Verdict("unsupported", reason)
    return None


def _checked(run: Run, cycle: tuple[int, ...], scratch: Path, findings: Findings) -> Verdict:
    """Each batch size is checked, since each may have its own kernels. The record holds the worst."""
    # NumPy is loaded only now, so it doesn't delay the first worker.
    from harness.models.checks import check_outputs
    from harness.worker.network import Network, outputs_folder

    assert run.network_folder
    network, spec = Network(run.network_folder), run.spec
    backward = spec.workload.in_worker == "forward_backward"
    checks = [
        check_outputs(
            network, network.order(batch, spec.seed), outputs_folder(scratch, batch), spec.dtype, backward=backward
        )
        for batch in dict.fromkeys(cycle)
    ]
    worst = max(checks, key=lambda check: (check.reason is not None, check.correctness.logit_error or 0))
    findings["correctness"] = worst.correctness
    if run.model and run.model.lacking:
        findings["metrics"] |= {"untranslated": run.model.lacking}
        if worst.correctness.passed is None:
            note = f"The reference lacks {run.model.lacking}. Give model.input and model.expected to check it."
            findings["correctness"] = dataclasses.replace(worst.correctness, note=note)
    return Verdict("wrong" if worst.reason else "ok", worst.reason)
