"""Leaves a run's folder whole: its config, lock, log and record."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from harness.config.resolved import resolved_tree, to_yaml
from harness.config.spec import OPTION_PREFIX
from harness.config.user_text import mask_setting
from harness.contract.job import Effective
from harness.environments.environment import InstalledProject
from harness.frozen import Frozen
from harness.plan.inherited_env import recorded_variables
from harness.records import store
from harness.records.host import describe_host, driver_versions
from harness.records.record import (
    TRY_BLAME,
    ContainerFacts,
    EffectiveFacts,
    EnvironmentFacts,
    Gpu,
    Host,
    Memory,
    ModelFacts,
    ProjectFacts,
    Record,
)
from harness.records.seal import seal_of
from harness.records.warnings import compiler_warnings, find_warnings, graph_warnings, quality_warnings, thread_warnings
from harness.runs.worker import worker_variables
from harness.stages import Planned, RunResult, Site
from harness.system.credentials import Secrets, is_mask, mask, mask_text, mask_variables, secrets_in
from harness.version import __version__

# These hold words of the user's, of a script or of an exception. Everything else is a name, a path or another fact.
_FREE_TEXT = frozenset({"reason", "note", "metrics"})
_FACTS_AMONG_METRICS = frozenset({"model_file", "probes", "start_method"})
# Numbers and hashes, and the parts that are masked by their keys as they are made.
_KEPT = frozenset({"timings", "request", "labels", "sha256", "lock_sha256", "output_sha256", "commit"})


class Start(Frozen):
    """The time and the machine's load before a run."""

    at: str = msgspec.field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))
    load: list[float] = msgspec.field(default_factory=lambda: [round(average, 2) for average in os.getloadavg()])


def record_run(run: Planned, site: Site | None, result: RunResult, start: Start) -> None:
    """Writes a run's record into its folder, with the config and the locks that a replay needs."""
    record, installers_log = make_record(run, site, result, start), result.status.log
    config, source = resolved_tree(run.spec), run.install.source
    config["platform"] = {"name": run.target.platform, "arch": run.target.arch}
    config["framework"]["version"] = None if run.spec.framework.python or source else run.request.version
    config["framework"]["source"] = source.pinned if source else None
    config["framework"]["recipe"] = run.recipe.name if run.recipe.is_shipped else str(run.recipe.folder)
    config["threads"] = run.request.threads
    if run.project:
        config["project"] = run.project.pinned
    files = {store.CONFIG: to_yaml(mask_setting("", config, run.recipe.choice_keys))}
    if site and site.suite_log is not None:
        files[store.SUITE_LOG] = mask_text(site.suite_log)
    if run.install.lock:
        files[store.LOCK] = run.install.lock.text
    if (read_in := run.model_dependencies.environment) and read_in.lock:
        files[store.MODEL_LOCK] = read_in.lock.text
    if installed := _installed_project(run, site):
        files[store.PROJECT_LOCK] = installed.lock.text
    record = record.replace(seal=seal_of(record, files))
    store.save_run(run.folder, record, files, (installers_log and mask_text(installers_log)) + _end_of_log(record))


def make_record(run: Planned, site: Site | None, result: RunResult, start: Start) -> Record:
    """Puts together a run's record, with its secrets masked."""
    host, limits = _host(run, site, result, start.load), run.spec.limits
    gpu = Gpu(**result.gpu | driver_versions()) if run.request.device == "cuda" else None
    reason = result.status.reason
    if result.status.log:
        reason = f"{str(reason).rstrip('.')}. The whole output is in {store.LOG}."
    if _is_for_blame(run, result):
        reason = f"{reason} {TRY_BLAME}"
    is_paired = bool(result.pair and result.pair.steps)
    record = Record(
        rigbench_version=__version__,
        started_at=start.at,
        sweep_id=run.sweep_id,
        point_id=run.point_id,
        status=result.status.name,
        reason=reason,
        warnings=[
            *find_warnings(run.request, result.timings, host, gpu, is_paired=is_paired),
            *quality_warnings(result.quality, limits.quality_loss if result.status.name == "ok" else None),
            *thread_warnings(run.request, result.effective),
            *graph_warnings(result.metrics),
            *compiler_warnings(result.metrics),
        ],
        labels=({"commit": run.commit} if run.commit else {}) | mask_setting("label", run.spec.label),
        pair=result.pair,
        request=run.request,
        model=_model_facts(run, result),
        effective=_effective_facts(result.effective, run),
        timings=result.timings,
        kernels=result.kernels,
        metrics=result.metrics,
        memory=result.memory or Memory(limit_bytes=limits.memory, device_limit_bytes=limits.device_memory),
        energy=result.energy,
        profile=result.profile,
        gpu=gpu,
        correctness=result.correctness,
        quality=result.quality,
        verification=site.environment.verification if site else None,
        environment=_environment_facts(run, site, result),
        host=host,
    )
    # Only now, after its facts have been judged.
    clean: Record = _redact(record, Secrets(), is_name=True)
    return clean


def _is_for_blame(run: Planned, result: RunResult) -> bool:
    """Tells whether the run is wrong in a way that `blame` can trace: in the outputs of a model's forward pass."""
    workload, check = run.spec.workload, result.correctness
    if result.status.name != "wrong" or not run.model or workload.check == "generation" or workload.is_search:
        return False
    loses_too_much = bool(result.quality) and check.passed is not False
    return loses_too_much or any(each.passed is False for each in check.outputs.values())


def _effective_facts(effective: Effective, run: Planned) -> EffectiveFacts:
    """Returns what the framework reports back, with each option masked that the request holds masked."""
    secret = [name for name in effective.options or () if is_mask(run.request.params.get(OPTION_PREFIX + name))]
    stated = {name: run.request.params[OPTION_PREFIX + name] for name in secret}
    return EffectiveFacts(**vars(effective) | ({"options": effective.options | stated} if stated else {}))


def _host(run: Planned, site: Site | None, result: RunResult, load: list[float]) -> Host:
    container = None
    if image := run.spec.runtime.image:
        engine = site.container.engine if site and site.container else None
        container = ContainerFacts(engine=engine, image=image, **result.system)
    variables = recorded_variables(run, [Path(each["file"]) for each in result.modules.values()])
    return describe_host(load, result.other_load, container, variables, translated=run.target.translated)


def _model_facts(run: Planned, result: RunResult) -> ModelFacts:
    if not (model := run.model):
        return ModelFacts(inputs=None)
    batch = result.metrics.get("max_batch") or run.spec.batch
    return ModelFacts(
        source_format=model.source_format,
        opset=model.opset,
        producer=model.producer,
        input_shape=next(iter(model.inputs.values())).shape_at(batch),
        parameter_count=model.parameter_count,
        dtype=model.dtype,
        files=model.dependencies.files,
        part=model.part,
        conversions=result.conversions,
        work_deciding_inputs=list(model.work_deciding_inputs),
        inputs={
            name: {"dtype": each.dtype, "shape": each.shape_at(batch), "batch_axis": each.batch_axis}
            for name, each in model.inputs.items()
        },
    )


def _environment_facts(run: Planned, site: Site | None, result: RunResult) -> EnvironmentFacts:
    lock_sha256 = run.install.lock.sha256 if run.install.lock else None
    source = None
    if built := run.install.source:
        pin = "commit" if built.kind == "git" else "sha256"
        source = {"kind": built.kind, "location": built.shown, "ref": built.ref, pin: built.identity}
    if not site:
        return EnvironmentFacts(lock_sha256=lock_sha256, source=source, project=_project_facts(run, site))
    return EnvironmentFacts(
        path=str(site.environment.prefix),
        python=site.environment.python_version,
        lock_sha256=lock_sha256,
        packages=site.environment.packages,
        fixes=site.environment.fixes,
        source=source,
        project=_project_facts(run, site),
        modules=result.modules,
        variables=mask_variables(worker_variables(run, site)),
    )


def _installed_project(run: Planned, site: Site | None) -> InstalledProject | None:
    """Returns the project as the worker has it, or else as the module's export had it."""
    read_in = run.model_dependencies.environment
    return (site.environment.project if site else None) or (read_in.project if read_in else None)


def _project_facts(run: Planned, site: Site | None) -> ProjectFacts | None:
    if not (project := run.project):
        return None
    installed = _installed_project(run, site)
    return ProjectFacts(
        location=str(project.folder),
        ref=project.ref,
        commit=project.commit,
        changed_files=len(project.changes),
        left_out=list(map(str, project.left_out)),
        name=installed.name if installed else None,
        version=installed.version if installed else None,
        path=str(installed.layers[0]) if installed else None,
        lock_sha256=installed.lock.sha256 if installed else None,
    )


def _end_of_log(record: Record) -> str:
    """Returns the lines that close a run's log: its status, warnings, check and timing."""

    def rounded(value: float | None) -> str:
        return "nan" if value is None else str(float(f"{value:.3g}"))

    lines = [f"Status: {record.status}" + (f". {record.reason}" if record.reason else "")]
    lines += [f"Warning: {warning.message} {warning.remedy}" for warning in record.warnings]
    if (check := record.correctness).passed is not None:
        lines.append(
            f"Correctness: {'PASS' if check.passed else 'FAIL'}, max_error: {rounded(check.max_error)}, "
            f"max_abs_error: {rounded(check.max_abs_error)}, fail_ratio: {rounded(check.fail_ratio)}"
        )
    if timings := record.timings:
        lines.append(
            f"{datetime.now():%Y-%m-%d %H:%M:%S.%f}: {record.request.workload.title().replace('_', '-')} across "
            f"{len(timings.samples_s)} steps, {timings.mean_s:.3f} +/- {timings.sd_s:.3f} sec / batch"
        )
    return "\n".join(lines) + "\n"


def _redact(value: Any, secrets: Secrets, *, is_name: bool) -> Any:
    """Returns a record, or a part of one, with each secret masked."""

    def part(name: str, item: Any) -> Any:
        if name in _KEPT and is_name:
            return item
        if not is_name and isinstance(item, str) and item in secrets_in(name, item):
            return mask(item)
        return _redact(item, secrets, is_name=name in _FACTS_AMONG_METRICS or (is_name and name not in _FREE_TEXT))

    if isinstance(value, str):
        return secrets.mask_text(value, is_name=is_name)
    if not is_name and isinstance(value, int) and str(value) in secrets.spellings:
        return mask(str(value))
    if isinstance(value, list | tuple):
        return [_redact(item, secrets, is_name=is_name) for item in value]
    if isinstance(value, dict):
        # A script names its own metrics, and may name one after a parameter.
        return {
            secrets.mask_text(str(name), is_name=is_name or name not in secrets.spellings): part(str(name), item)
            for name, item in value.items()
        }
    if isinstance(value, Frozen):
        return value.replace(**{name: part(name, item) for name, item in value.as_dict().items()})
    return value
