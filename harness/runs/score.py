"""Finds what a run loses on all of the user's examples. A worker of its own does that, and moves no timing."""

import dataclasses
from pathlib import Path

from harness.config.spec import AlgoSpec, DeviceSpec, DtypeSpec, FrameworkSpec, WorkloadSpec
from harness.contract.forms import MODULE, with_calibration
from harness.environments.building import obtain_environment
from harness.environments.locking import obtain_lock
from harness.environments.recipe import find_recipe
from harness.environments.selection import select
from harness.environments.targets import Target
from harness.errors import RunStoppedError, UsageError
from harness.models.budget import Budget, PreparationError
from harness.models.model import CHECKED_EXAMPLES, CLASSES, Model, NoReferenceError, Scoring
from harness.models.stored import StoredModel
from harness.plan.support import may_calibrate
from harness.records.record import Quality
from harness.records.store import LOG
from harness.runs.failures import diagnose_failure
from harness.runs.prepare import prepare_model, run_model_task
from harness.runs.worker import make_job, run_worker
from harness.stages import Built, Planned, Prepared, RunResult, Site, Status
from harness.system.cache import Announce, fill_once, scratch_folder
from harness.system.hashing import hash_data
from harness.system.supervise import Limits
from harness.system.text import format_share

# Raise this when the original would now leave other rows for the same examples.
_REVISION = 2
# Of one output: the values that are kept of all examples together, and the fewest and the most for one example.
_ALL_VALUES, _FEWEST_VALUES, _MOST_VALUES = 2**28, 2**12, 2**20
_EXAMPLES_IN_ONE_BUDGET = 1000
_MADE_UP = "The loss is unknown on made-up inputs, so only the check decides. Give real examples with model.input."
_NO_ORIGINAL = "The file is quantised already, so its loss is unknown. Name its original with model.reference."
# By sweep and point. Rounds and pairs repeat a point, and it is scored only once.
_SCORED: dict[tuple[str, str], Quality | Status] = {}


class _NoAnswersError(Exception):
    """A worker didn't answer all examples."""

    def __init__(self, status: Status) -> None:
        self.status = status


def add_quality(prepared: Prepared, result: RunResult, announce: Announce) -> RunResult:
    """Adds the loss to a timed run on the user's examples. Beyond limits.quality_loss, the run is wrong."""
    run, limit = prepared.planned, prepared.planned.spec.limits.quality_loss
    if not result.timings:
        return result
    if not (scoring := _scoring_of(run)):
        return result if limit is None else result.replace(quality=Quality(note=_why_unscored(run)))
    if (key := (run.sweep_id, run.point_id)) not in _SCORED:
        try:
            _SCORED[key] = _score(prepared, result, scoring, announce)
        except _NoAnswersError as failure:
            _SCORED[key] = failure.status
    if isinstance(quality := _SCORED[key], Status):
        # What can't answer the user's examples is no setup to rely on, however quick it was on the first few.
        return result.replace(status=quality, timings=None, energy=None) if result.status.name == "ok" else result
    if limit is not None and quality.loss is not None and quality.loss > limit and result.status.name == "ok":
        result = result.replace(status=Status("wrong", _beyond_the_limit(run, quality, limit)))
    return result.replace(quality=quality)


def cache_originals_answers(prepared: Prepared, announce: Announce) -> None:
    """Has the original answer the examples now, so that the run finds that done. The run records what fails."""
    if (scoring := _scoring_of(prepared.planned)) and _original_of(prepared.planned):
        _originals_answers(prepared, scoring, announce)


def outputs_left_to_the_loss(run: Planned) -> tuple[str, ...]:
    """Names the outputs in which the check leaves int8's worst examples to the loss.

    A classifier's close calls always change, and a limit says how many examples may. The loss must see more of them
    than the check does.
    """
    scoring = _scoring_of(run)
    if not (scoring and run.spec.dtype.name == "int8" and scoring.dataset.count > 2 * CHECKED_EXAMPLES):
        return ()
    is_limited = run.spec.limits.quality_loss is not None
    return tuple(name for name, kind in scoring.kinds.items() if _original_of(run) and (is_limited or kind == CLASSES))


def _scoring_of(run: Planned) -> Scoring | None:
    return run.model.scoring if run.model and run.spec.workload.name == "forward" else None


def _why_unscored(run: Planned) -> str:
    if run.spec.workload.name != "forward":
        return "Only workload=forward is scored, so the loss is unknown, and only the check decides."
    if run.model and not run.model.synthetic_inputs:
        return "The loss is unknown on a single example, so only the check decides. Give more with model.input."
    if run.model and run.spec.model.input:
        return f"{' and '.join(run.model.synthetic_inputs)} is not among your inputs. {_MADE_UP}"
    return _MADE_UP


def _original_of(run: Planned) -> Model | None:
    assert run.model
    original = run.model.original or run.model
    return None if original.dtype == "int8" else original


def _beyond_the_limit(run: Planned, quality: Quality, limit: float) -> str:
    assert quality.loss is not None
    what = {"accuracy": "of accuracy", "agreement": "in answers that changed", "cosine": "of cosine", "kl": "by KL"}
    remedy = (
        "Let `rigbench tune` keep some layers in floats"
        if run.spec.dtype.method
        else "Use the original"
        if run.spec.model.reference
        else "Use a wider dtype"
    )
    return (
        f"It loses {format_share(quality.loss)} {what[str(quality.measure)]} on {quality.examples:,} examples, and "
        f"limits.quality_loss allows {100 * limit:g}%. {remedy}, or raise the limit."
    )


def _score(prepared: Prepared, result: RunResult, scoring: Scoring, announce: Announce) -> Quality:
    from harness.models.quality.summary import score_answers

    run, dataset = prepared.planned, scoring.dataset
    assert run.model
    calibration = set(dataset.for_calibration(run.spec.seed)) if may_calibrate(run.spec, run.model) else set()
    order = [index for index in range(dataset.count) if index not in calibration]
    true = _originals_answers(prepared, scoring, announce) if _original_of(run) else _NO_ORIGINAL
    if len(order) < 2:
        return Quality(note="Calibrating leaves a single example, so the loss is unknown. Give more with model.input.")
    if isinstance(true, str) and not scoring.labels:
        return Quality(note=true)
    with scratch_folder() as scratch:
        found, kernels = scratch / "answers", result.kernels.choices if result.kernels else None
        _answer_all(prepared, list(scoring.kinds), found, scratch, announce, kernels=kernels)
        if isinstance(true, Path):
            quality = score_answers(scoring, found, true, order, run.spec.limits.quality_loss)
            needed = quality.examples_needed
            return quality.replace(examples_needed=with_calibration(needed)) if needed and calibration else quality
        alone = score_answers(scoring, found, found, order, None)
    return Quality(examples=alone.examples, accuracy=alone.accuracy, note=true)


def _answer_all(
    prepared: Prepared,
    outputs: list[str],
    folder: Path,
    scratch: Path,
    announce: Announce,
    *,
    doing: str = "Scoring",
    kernels: list[dict[str, object]] | None = None,
) -> None:
    """Has a worker write its answers to all examples into a folder. Raises _NoAnswersError."""
    from harness.contract.rows import rows_written
    from harness.models.data.progress import showing_progress

    run = prepared.planned
    assert run.model and run.model.scoring
    scoring, count = run.model.scoring, run.model.scoring.dataset.count
    most = min(max(_ALL_VALUES // count, _FEWEST_VALUES), _MOST_VALUES)
    arguments = {
        "folder": str(folder),
        "outputs": outputs,
        "axes": _output_axes(run, announce),
        "pooling": scoring.pooling,
        "most_values": most,
    }
    job = dataclasses.replace(make_job(prepared, scratch), scoring=arguments, chosen_kernels=kernels)
    budget = Budget.of(run.spec.limits)
    seconds = max(run.spec.timeout_s, budget.seconds * max(1, count / _EXAMPLES_IN_ONE_BUDGET))
    run.folder.mkdir(parents=True, exist_ok=True)
    with showing_progress(doing, folder / "0", count, announce):
        report = run_worker(prepared, job, Limits(seconds), run.folder / LOG)
    if report.process_exit.stopped_for == "interrupt":
        raise KeyboardInterrupt
    if not report.finished:
        where = f"{doing} stopped after {rows_written(folder / '0'):,} of {count:,} examples."
        if report.process_exit.stopped_for == "timeout":
            raise _NoAnswersError(Status("timeout", f"{where} Raise limits.preparation_timeout, or give fewer."))
        status = diagnose_failure(prepared, report).status
        raise _NoAnswersError(status.replace(reason=f"{where} {status.reason}"))


def _output_axes(run: Planned, announce: Announce) -> dict[str, int]:
    """Returns the batch's axis in each output, as far as the check's reference shows it. Sizes can mislead."""
    try:
        return run_model_task(run, announce, _batch_axes) if run.spec.batch > 1 else {}
    except PreparationError:
        return {}


def _batch_axes(stored: StoredModel) -> dict[str, int]:
    from harness.models.references.answers import Answers

    try:
        return Answers(stored, stored.examples).batch_axes or {}
    except NoReferenceError:
        return {}


def _originals_answers(prepared: Prepared, scoring: Scoring, announce: Announce) -> Path | str:
    """Returns the cache's folder with the original's answers to all examples, or else a note on why there is none."""
    run, model = prepared.planned, prepared.planned.model
    assert model and prepared.forms
    try:
        built = _as_the_original(run, keeps_examples_apart=prepared.forms.keeps_examples_apart, announce=announce)
        original = built.planned.model
        assert original
        # A quantiser may have renamed the outputs.
        theirs = model.outputs if model.outputs.keys() == original.outputs.keys() else original.outputs
        outputs = [dict(zip(model.outputs, theirs, strict=True))[name] for name in scoring.kinds]

        def fill(folder: Path) -> None:
            if isinstance(ready := prepare_model(built, announce), RunResult):
                raise _NoAnswersError(ready.status)
            with scratch_folder() as scratch:
                _answer_all(ready, outputs, folder, scratch, announce, doing="Running the original")

        made_from = [_REVISION, original.sha256, outputs, scoring.pooling, built.planned.spec.batch]
        name = f"scores-{hash_data([made_from, built.site.environment.packages])[:12]}"
        return fill_once(original.folder / name, fill, announce, what=f"answers of {original.name}")
    except _NoAnswersError as failure:
        return f"The loss is unknown, since the original gave no answers. {failure.status.reason}"
    except (RunStoppedError, UsageError) as failure:
        return f"The loss is unknown, since the original can't be run. {failure}"


def _as_the_original(run: Planned, *, keeps_examples_apart: bool, announce: Announce) -> Built:
    """Returns the run that gives the original's answers: a module on PyTorch, and a file on ONNX Runtime, on the CPU.

    The references of the check are more exact, but would take hours for thousands of examples.
    """
    original = _original_of(run)
    assert run.model and original
    if original.form == MODULE:
        recipe, environment = find_recipe("torch"), original.dependencies.environment
        framework = FrameworkSpec(name=recipe.name, env=run.spec.framework.env)
    else:
        recipe = find_recipe("onnxruntime")
        environment = obtain_environment(recipe, obtain_lock(select(recipe, Target.host(), None), announce), announce)
        # Its fusions may be what is at fault.
        framework = FrameworkSpec(name=recipe.name, options={"optimization_level": "basic"})
    assert environment
    spec = run.spec.replace(
        framework=framework,
        dtype=DtypeSpec(name=original.dtype or "float32", logit_tolerance=1),
        algo=AlgoSpec(name="guess_once"),
        device=DeviceSpec(name="cpu"),
        workload=WorkloadSpec("forward", {}),
        batch=original.smallest_batch if keeps_examples_apart else run.spec.batch,
    )
    request = run.request.replace(params={})
    assert run.model.scoring
    # The original may take wider floats.
    dtypes = {name: each.dtype for name, each in original.inputs.items()}
    dataset = dataclasses.replace(run.model.scoring.dataset, dtypes=dtypes)
    model = original.replace(scoring=run.model.scoring.replace(dataset=dataset))
    return Built(run.replace(spec=spec, recipe=recipe, model=model, request=request, versus=None), Site(environment))
