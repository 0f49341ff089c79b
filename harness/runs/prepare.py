"""Puts a run's model into the form that its framework takes."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from harness.config.spec import OPTION_PREFIX, VARIABLE_PREFIX
from harness.contract.decoder import TOKENS
from harness.contract.forms import GGUF, ONNX, ModelForms, file_metrics
from harness.contract.job import Quantising
from harness.errors import RunStoppedError, UnsupportedError
from harness.models.budget import Budget, PreparationError, run_in_own_process
from harness.models.conversions import BUILD, EXPORT, TRANSLATE, WRITE, FormRequest, Route, follow_route
from harness.models.float_layers import CannotQuantiseError, layers_of, plan_quantising
from harness.models.model import Model, UnsupportedOpsError
from harness.models.needs import require_room_to_convert
from harness.models.stored import NotCachedError, StoredModel, with_stored_model
from harness.plan.support import route_of, untranslatable_error
from harness.records.store import LOG
from harness.runs.failures import diagnose_failure
from harness.runs.worker import make_job, run_worker
from harness.stages import Built, Planned, Prepared, RunResult, Site, Status
from harness.system.cache import Announce, fill_once
from harness.system.hashing import hash_data, hash_file
from harness.system.locations import PACKAGE

T = TypeVar("T")
# Starting a process would take longer than work of this size.
_SMALL_TASK_BYTES = 2**27
# Raise this when the conversions that older releases cached can no longer be used.
_CONVERSION_REVISION = 2
# Why an adapter refused a conversion, by folder. It may have lacked memory or disk, so this lasts only for the call.
_REFUSALS: dict[Path, str] = {}


class _ConversionFailedError(Exception):
    """An adapter's conversion crashed, and this is the run's result."""

    def __init__(self, result: RunResult) -> None:
        self.result = result


def prepare_model(built: Built, announce: Announce) -> Prepared | RunResult:
    """Converts the run's model, if it has one. A result is returned in its place if the run can't go on."""
    run = built.planned
    if not (model := run.model):
        return Prepared(run, built.site)
    try:
        _require_free_batch(run, model, announce)
        if (route := route_of(model, run.recipe)) == (BUILD,):
            return _prepare_built_graph(built, model, announce)
        if route or model.form != ONNX:
            return _prepare_by(route, built, model, announce)
        return _prepare_users_file(built, model, announce)
    except _ConversionFailedError as failure:
        return failure.result
    except UnsupportedOpsError as unsupported:
        return RunResult(Status.of(untranslatable_error(run.recipe, str(unsupported))))
    except PreparationError as failure:
        return RunResult(Status(failure.status, f"Preparing the model {failure}", failure.log))
    except RunStoppedError as refusal:
        return RunResult(Status.of(refusal))


def _require_free_batch(run: Planned, model: Model, announce: Announce) -> None:
    """Refuses another batch for a file whose own batch is baked into its graph."""
    is_scalable = operator.attrgetter("batching.batch_scalable")
    if model.changes_fixed_batch(run.spec.batches) and not run_model_task(run, announce, is_scalable):
        from harness.models.checks.batch import require_free_batch

        # Where its answers can't be had, the check will say so.
        with contextlib.suppress(PreparationError):
            run_model_task(run, announce, require_free_batch)


def _prepare_users_file(built: Built, model: Model, announce: Announce) -> Prepared:
    """Gives the framework the user's ONNX file, or if that won't do, one that is rebuilt from its translation."""
    try:
        return _prepare_by((), built, model, announce, graph="the user's file")
    except CannotQuantiseError:
        raise
    except UnsupportedError as refusal:
        obstacle = str(refusal).rstrip(".")
    if model.unsupported_ops:
        raise UnsupportedError(
            f"{built.planned.recipe.title} can't run the file as it is: {obstacle}. It uses {model.unsupported_ops}, "
            "so it can't be rebuilt either. Leave dtype out, or try another framework.version."
        )
    note = f"rebuilt, since the file won't do: {obstacle}"
    return _prepare_by((TRANSLATE, WRITE), built, model, announce, graph=note)


def _prepare_built_graph(built: Built, model: Model, announce: Announce) -> Prepared:
    """Gives the framework the graph of onnxruntime-genai's builder, or if that won't do, the module's export."""
    recipe = built.planned.recipe
    version = recipe.version_among(built.site.environment.packages)
    try:
        if not recipe.runs_genai_graphs(version):
            raise UnsupportedError(f"{recipe.title} {version} is too old for it")
        return _prepare_by((BUILD,), built, model, announce)
    except CannotQuantiseError:
        raise
    except UnsupportedError as refusal:
        note = f"exported, since onnxruntime-genai's graph won't do. {str(refusal).rstrip('.')}."
    announce(f"{model.name} gets {note}")
    return _prepare_by((EXPORT,), built, model, announce, graph=note)


def _prepare_by(route: Route, built: Built, model: Model, announce: Announce, **metrics: Any) -> Prepared:
    """Follows a route of conversions, and then has the adapter convert the result if its recipe says so."""
    run, form = built.planned, route[-1].target if route else model.form
    supervised = functools.partial(run_model_task, run, announce)
    if model.form == GGUF and run.spec.model.path:
        run.files.require_unchanged(run.spec.model.path)
    spec, converter = run.spec, gguf_converter_of(built)
    wanted = FormRequest(model, form, spec.batches, spec.dtype, supervised, announce, converter, spec.device.name)
    if model.unsupported_ops:
        metrics["untranslated"] = model.unsupported_ops
    names = [each.name for each in route]
    forms = follow_route(route, wanted)
    quantising = _plan_quantising(run, forms, announce)
    if forms.onnx and not quantising:
        # An adapter that runs another file reports that one.
        metrics |= file_metrics(Path(forms.onnx.files[str(run.spec.batch)]))
    prepared = Prepared(run, built.site, forms, quantising=quantising, conversions=names, metrics=metrics)
    if not (run.recipe.converts or quantising or (model.generates and run.recipe.converts_for_generation)):
        return prepared
    converted = _convert_by_adapter(prepared, announce)
    return prepared.replace(converted=converted, conversions=[*names, "convert"])


def gguf_converter_of(run: Built | Prepared) -> Path | None:
    """Returns the script by which the run's build of its framework turns a hub model into a GGUF file."""
    script, prefixes = run.planned.recipe.gguf_converter, run.site.environment.prefixes
    found = (file for each in prefixes for file in each.glob(f"lib/python*/site-packages/{script}"))
    return next(found, None) if script else None


def _plan_quantising(run: Planned, forms: ModelForms, announce: Announce) -> Quantising | None:
    """Returns the method and the layers that stay in floats, if the run quantises an ONNX file."""
    dtype = run.spec.dtype
    if not (dtype.method and run.model and forms.onnx):
        return None
    # The files for other batches have the same layers.
    layers = run_model_task(run, announce, layers_of, forms.onnx.files[str(run.spec.batch)])
    has_attention, tokens = run.model.layer_counts.attentions > 0, TOKENS if run.model.generates else None
    return plan_quantising(layers, dtype.method, dtype.keep or (), has_attention=has_attention, tokens=tokens)


def _convert_by_adapter(prepared: Prepared, announce: Announce) -> Path:
    """Has the adapter write its framework's own model file, and returns its folder in the cache.

    That is done once, by a worker that is not measured. Raises UnsupportedError if the adapter refuses the ONNX file.
    """
    run, environment, forms = prepared.planned, prepared.site.environment, prepared.forms
    assert run.model and forms
    budget = Budget.of(run.spec.limits)

    def fill(folder: Path) -> None:
        if run.model and (
            run.spec.dtype.is_quantised or (forms.hub_folder and _is_cast(run.model, run.spec.dtype.name))
        ):
            # The quantisers read all of an ONNX file, unless the builder wrote it. Others work tensor by tensor.
            holds = "float32" if prepared.quantising and BUILD.name not in prepared.conversions else None
            require_room_to_convert(run.model.parameter_count, run.spec.dtype.name, folder, announce, holds=holds)
        # On the host, so that a container runs the very same file.
        on_host = prepared.replace(site=Site(environment), converted=folder)
        job = dataclasses.replace(make_job(on_host, folder), convert_only=True)
        run.folder.mkdir(parents=True, exist_ok=True)
        report = run_worker(on_host, job, budget.limits, run.folder / LOG)
        if report.facts.unsupported and report.facts.phase == "convert" and forms.original_onnx:
            _REFUSALS[folder] = report.facts.unsupported
            raise UnsupportedError(report.facts.unsupported)
        if report.process_exit.stopped_for in ("memory", "timeout"):
            raise budget.exceeded(report.process_exit.stopped_for)
        if not report.finished:
            raise _ConversionFailedError(diagnose_failure(on_host, report))

    files = {file for form in (forms.graph, forms.onnx) if form for file in form.files.values()}
    # A language model is never calibrated, so one conversion serves every prompt.
    files.update(filter(None, [forms.hub_folder, forms.gguf_file, None if run.model.generates else forms.examples]))
    adapter = run.files.sha256(run.adapter_file) if run.adapter_file in run.users_code else hash_file(run.adapter_file)
    deciding = (OPTION_PREFIX, VARIABLE_PREFIX, "project.identity", "framework.source.identity")
    idle = [OPTION_PREFIX + name for name, each in run.recipe.options.items() if each.only_at_run_time]
    settings = {key: value for key, value in run.request.params.items() if key.startswith(deciding) and key not in idle}
    made_by = [
        _CONVERSION_REVISION,
        environment.packages,
        environment.own_files,
        adapter,
        run.spec.device.name,
        settings,
    ]
    made_by += map(hash_file, sorted(PACKAGE.glob("converters/*.py"))) if run.recipe.shipped_adapter else ()
    made_by += [vars(prepared.quantising)] if prepared.quantising else ()
    name = f"{run.recipe.name}-{run.spec.dtype.name}-{hash_data([sorted(files), made_by])[:12]}"
    if (folder := run.model.folder / name) in _REFUSALS:
        raise UnsupportedError(_REFUSALS[folder])
    return fill_once(folder, fill, announce, what=f"conversion of {run.request.model}")


def _is_cast(model: Model, dtype: str) -> bool:
    """Tells whether a hub language model's weights are stored in another type."""
    from harness.models.sources.module_source import module_source_of

    language = module_source_of(model).description.language
    return bool(language and language.stored_as != dtype)


def run_model_task(
    run: Planned, announce: Announce, task: Callable[..., T], *arguments: Any, is_light: bool = True
) -> T:
    """Calls `task` with the run's stored model and the arguments, in a process of its own under the run's budget.

    A task that `is_light` needs little beyond what it caches. It stays in this process if that is cached or small.
    """
    assert run.model
    announced: list[str] = []
    if is_light:
        working_bytes = run.model.working_bytes(max(run.spec.batches))
        may_fill = working_bytes is not None and working_bytes < _SMALL_TASK_BYTES
        try:
            return task(StoredModel(run.model, run.spec.seed, announce, may_fill=may_fill), *arguments)
        except NotCachedError as absence:
            announced = absence.announcements
            for line in announced:
                announce(line)
    budget = Budget.of(run.spec.limits)
    result, lines = run_in_own_process(budget, with_stored_model, run.model, run.spec.seed, task, arguments)
    for line in dict.fromkeys(lines):
        if line not in announced:
            announce(line)
    return result  # type: ignore[no-any-return]
