"""Carries out one prepared run, and leaves its folder whole."""

import os
from datetime import UTC, datetime

from harness import __version__
from harness.config.resolved import resolved_tree, to_yaml
from harness.credentials import masked
from harness.execution.max_batch import find_max_batch
from harness.execution.measuring import Findings, measure
from harness.execution.plan import Run
from harness.execution.verdict import Verdict
from harness.execution.worker_process import worker_variables
from harness.results import store
from harness.results.host import describe_host
from harness.results.log_lines import closing_lines
from harness.results.record import ContainerFacts, EnvironmentFacts, Host, Memory, ModelFacts, Record
from harness.results.warnings import find_warnings


def execute(run: Run) -> None:
    """Ctrl-C is raised again once its record is written."""
    started_at = datetime.now(UTC).isoformat(timespec="microseconds")
    load = [round(average, 2) for average in os.getloadavg()]
    run.folder.mkdir(parents=True, exist_ok=True)
    findings: Findings = {}
    try:
        verdict = run.verdict or (find_max_batch if run.spec.workload.name == "max_batch" else measure)(run, findings)
    except KeyboardInterrupt:
        _record(
            run,
            Verdict("interrupted", "It was stopped from outside. Run it again with resume=true."),
            findings,
            started_at,
            load,
        )
        raise
    _record(run, verdict, findings, started_at, load)


def _record(run: Run, verdict: Verdict, findings: Findings, started_at: str, load: list[float]) -> None:
    findings.setdefault("memory", Memory(limit_bytes=run.spec.limits.memory))
    host = _host(run, findings.pop("surroundings", {}), load)
    record = Record(
        rigbench_version=__version__,
        started_at=started_at,
        sweep_id=run.sweep_id,
        point_id=run.point_id,
        status=verdict.status,
        reason=_with_log_named(verdict),
        request=run.request,
        model=_model_facts(run, findings),
        verification=run.environment.verification if run.environment else None,
        environment=_environment_facts(run),
        host=host,
        warnings=find_warnings(run.request, findings.get("timings"), host),
        **findings,
    )
    _save(run, record, verdict.log)


def _host(run: Run, surroundings: Findings, load: list[float]) -> Host:
    container = None
    if image := run.spec.runtime.image:
        engine = run.container.engine if run.container else None
        container = ContainerFacts(engine=engine, image=image, **(surroundings.get("system") or {}))
    return describe_host(load, surroundings.get("other_load"), container, translated=run.target.translated)


def _model_facts(run: Run, findings: Findings) -> ModelFacts:
    if not (model := run.model):
        return ModelFacts()
    batch = findings.get("metrics", {}).get("max_batch") or (run.spec.workload.batches or [run.spec.batch])[0]
    return ModelFacts(
        source_format=model.source_format,
        opset=model.opset,
        producer=model.producer,
        input_shape=[batch, *model.example_shape],
        parameter_count=model.parameter_count,
    )


def _with_log_named(verdict: Verdict) -> str | None:
    return f"{str(verdict.reason).rstrip('.')}. The whole output is in {store.LOG}." if verdict.log else verdict.reason


def _environment_facts(run: Run) -> EnvironmentFacts:
    lock_sha256 = run.lock.sha256 if run.lock else None
    source = None
    if built := run.source:
        pin = "commit" if built.kind == "git" else "sha256"
        source = {"kind": built.kind, "location": built.shown, "ref": built.ref, pin: built.identity}
    if not (environment := run.environment):
        return EnvironmentFacts(lock_sha256=lock_sha256, source=source)
    return EnvironmentFacts(
        path=str(environment.prefix),
        python=environment.python_version,
        lock_sha256=lock_sha256,
        packages=environment.packages,
        fixes=environment.fixes,
        source=source,
        variables=masked(worker_variables(run)),
    )


def _save(run: Run, record: Record, installers_log: str) -> None:
    """The record goes last: a folder that has one is whole."""
    config = resolved_tree(run.spec)
    config["platform"] = {"name": run.target.platform, "arch": run.target.arch}
    config["framework"]["version"] = None if run.spec.framework.python or run.source else run.request.version
    config["framework"]["source"] = run.source.pinned if run.source else None
    config["framework"]["recipe"] = run.recipe.name if run.recipe.is_shipped else str(run.recipe.folder)
    config["threads"] = run.request.threads
    (run.folder / store.CONFIG).write_text(to_yaml(config), encoding="utf-8", errors="backslashreplace")
    if run.suite_log is not None:
        (run.folder / store.SUITE_LOG).write_text(run.suite_log, encoding="utf-8")
    if run.lock:
        (run.folder / store.LOCK).write_text(run.lock.text, encoding="utf-8")
    with (run.folder / store.LOG).open("a", encoding="utf-8", errors="backslashreplace") as log:
        log.write(installers_log + "".join(f"{line}\n" for line in closing_lines(record)))
    store.save_record(run.folder, record)
