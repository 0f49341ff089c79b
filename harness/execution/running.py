"""Carries out one prepared run, and leaves its folder whole."""

import dataclasses
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness import __version__
from harness.config.resolved import resolved_tree, to_yaml
from harness.execution.conversion import ConversionFailedError, converted_folder
from harness.execution.failures import explain_failure
from harness.execution.plan import Run, Verdict
from harness.execution.request import masked, without_secrets
from harness.execution.scratch import scratch_folder
from harness.execution.worker_process import WorkerReport, make_job, run_worker, worker_variables
from harness.processes.supervise import Limits
from harness.results import store
from harness.results.host import describe_host
from harness.results.log_lines import closing_lines
from harness.results.record import Effective, EnvironmentFacts, Memory, ModelFacts, Record
from harness.results.statistics import summarise

# The parts of the record that a run fills in, by field name.
Findings = dict[str, Any]


def execute(run: Run) -> str:
    """Returns the status. Ctrl-C makes that `interrupted`, and is not raised."""
    started_at = datetime.now(UTC).isoformat(timespec="milliseconds")
    load = [round(average, 2) for average in os.getloadavg()]
    run.folder.mkdir(parents=True, exist_ok=True)
    findings: Findings = {"memory": Memory(limit_bytes=run.spec.limits.memory)}
    try:
        verdict = run.verdict or _measure(run, findings)
    except KeyboardInterrupt:
        verdict = Verdict("interrupted", "It was interrupted. Run it again.")
    record = Record(
        rigbench_version=__version__,
        started_at=started_at,
        sweep_id=run.sweep_id,
        point_id=run.point_id,
        status=verdict.status,
        reason=_with_log_named(verdict),
        request=run.request,
        model=ModelFacts(
            source_format=run.model.source_format,
            input_shape=[run.spec.batch, *run.model.example_shape],
            parameter_count=run.model.parameter_count,
        ),
        verification=run.environment.verification if run.environment else None,
        environment=_environment_facts(run),
        host=describe_host(load, translated=run.target.translated),
        **findings,
    )
    _save(run, record, verdict.log)
    return record.status


def _measure(run: Run, findings: Findings) -> Verdict:
    spec = run.spec
    # A GPU's driver maps far more than it uses, which a limit on allocations would count.
    limits = Limits(spec.timeout_s, spec.limits.memory, refuse_allocations=spec.device.name.endswith("cpu"))
    with scratch_folder() as scratch:
        try:
            report = run_worker(run, make_job(run, scratch, converted_folder(run, scratch)), limits)
        except ConversionFailedError as failure:
            report = failure.report
        facts = report.facts
        findings["memory"] = dataclasses.replace(findings["memory"], peak_rss_bytes=report.ending.peak_bytes)
        findings["effective"] = Effective(**facts.get("effective", {}))
        if not report.finished or report.ending.stopped_for == "interrupt":
            return _failed(run, report, findings)
        if fallback := _fallback(run, findings["effective"]):
            return fallback
        findings["timings"] = summarise(facts, spec.batch)
        return _checked(run, scratch, findings)


def _failed(run: Run, report: WorkerReport, findings: Findings) -> Verdict:
    verdict, shortage = explain_failure(run, report)
    if shortage:
        details = dataclasses.asdict(shortage) | {"phase": report.facts.get("phase", "import")}
        findings["memory"] = dataclasses.replace(findings["memory"], **details)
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


def _checked(run: Run, outputs: Path, findings: Findings) -> Verdict:
    # NumPy is loaded only now, so it doesn't delay the first worker.
    from harness.models.checks import check_outputs
    from harness.worker.network import Network

    assert run.network_folder
    network, spec = Network(run.network_folder), run.spec
    backward = spec.workload.name == "forward_backward"
    check = check_outputs(network, network.order(spec.batch, spec.seed), outputs, spec.dtype, backward=backward)
    findings["correctness"] = check.correctness
    return Verdict("wrong" if check.reason else "ok", check.reason)


def _with_log_named(verdict: Verdict) -> str | None:
    return f"{verdict.reason} The installer's output is in {store.LOG}." if verdict.log else verdict.reason


def _environment_facts(run: Run) -> EnvironmentFacts:
    lock_sha256 = run.lock.sha256 if run.lock else None
    if not (environment := run.environment):
        return EnvironmentFacts(lock_sha256=lock_sha256)
    return EnvironmentFacts(
        path=str(environment.prefix),
        python=environment.python_version,
        lock_sha256=lock_sha256,
        packages=environment.packages,
        fixes=environment.fixes,
        variables=masked(worker_variables(run)),
    )


def _save(run: Run, record: Record, installers_log: str) -> None:
    """The record goes last: a folder that has one is whole."""
    config = resolved_tree(without_secrets(run.spec))
    config["platform"] = {"name": run.target.platform, "arch": run.target.arch}
    config["framework"]["version"] = run.request.version
    config["threads"] = run.request.threads
    (run.folder / store.CONFIG).write_text(to_yaml(config), encoding="utf-8", errors="backslashreplace")
    if run.lock:
        (run.folder / store.LOCK).write_text(run.lock.text, encoding="utf-8")
    with (run.folder / store.LOG).open("a", encoding="utf-8", errors="backslashreplace") as log:
        log.write(installers_log + "".join(f"{line}\n" for line in closing_lines(record)))
    store.save_record(run.folder, record)
