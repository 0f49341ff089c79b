"""Has a run, and the original model, answer all of the user's examples."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from harness.config.spec import AlgoSpec, DeviceSpec, DtypeSpec, FrameworkSpec, WorkloadSpec
from harness.contract.forms import MODULE
from harness.contract.job import Job
from harness.environments.building import obtain_environment
from harness.environments.locking import obtain_lock
from harness.environments.recipe import find_recipe
from harness.environments.selection import select
from harness.environments.targets import Target
from harness.errors import RunStoppedError, UsageError
from harness.models.budget import Budget, PreparationError
from harness.models.model import Model, NoReferenceError, Scoring
from harness.models.stored import StoredModel
from harness.records.store import LOG
from harness.runs.failures import diagnose_failure
from harness.runs.prepare import prepare_model, run_model_task
from harness.runs.worker import make_job, run_worker
from harness.stages import Built, Planned, Prepared, RunResult, Site, Status
from harness.system.cache import Announce, fill_once, scratch_folder
from harness.system.hashing import hash_data
from harness.system.supervise import Limits

# Raise this when the original would now leave other rows for the same examples.
_REVISION = 2
# Of one output: the values that are kept of all examples together, and the fewest and the most for one example.
_ALL_VALUES, _FEWEST_VALUES, _MOST_VALUES = 2**28, 2**12, 2**20
_EXAMPLES_IN_ONE_BUDGET = 1000


class NoAnswersError(Exception):
    """A worker didn't answer all examples."""

    def __init__(self, status: Status) -> None:
        self.status = status


def original_of(run: Planned) -> Model | None:
    """Returns the model that a run's loss is taken against, or None if it has only a quantised file."""
    assert run.model
    original = run.model.original or run.model
    return None if original.dtype == "int8" else original


def answer_all(
    prepared: Prepared,
    outputs: list[str],
    folder: Path,
    scratch: Path,
    announce: Announce,
    *,
    doing: str = "Scoring",
    kernels: list[dict[str, object]] | None = None,
) -> None:
    """Has a worker write its answers to all examples into a folder. Raises NoAnswersError."""
    from harness.contract.rows import rows_written
    from harness.models.data.progress import counting_rows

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

    def where() -> str:
        return f"{doing} stopped after {rows_written(folder / '0'):,} of {count:,} examples."

    with counting_rows(folder / "0", count):
        run_scoring_worker(prepared, job, count / _EXAMPLES_IN_ONE_BUDGET, where)


def run_scoring_worker(prepared: Prepared, job: Job, budgets: float, where: Callable[[], str]) -> None:
    """Runs an untimed worker for as long as so many budgets allow. Raises NoAnswersError, which begins with `where`."""
    run = prepared.planned
    seconds = max(run.spec.timeout_s, Budget.of(run.spec.limits).seconds * max(1, budgets))
    run.folder.mkdir(parents=True, exist_ok=True)
    report = run_worker(prepared, job, Limits(seconds), run.folder / LOG)
    if report.process_exit.stopped_for == "interrupt":
        raise KeyboardInterrupt
    if not report.finished:
        if report.process_exit.stopped_for == "timeout":
            raise NoAnswersError(Status("timeout", f"{where()} Raise limits.preparation_timeout, or give fewer."))
        status = diagnose_failure(prepared, report).status
        raise NoAnswersError(status.replace(reason=f"{where()} {status.reason}"))


def _output_axes(run: Planned, announce: Announce) -> dict[str, int]:
    """Returns the batch's axis in each output, as far as the check's reference shows it. Sizes can mislead."""
    try:
        return (run_model_task(run, announce, known_batch_axes) if run.spec.batch > 1 else None) or {}
    except PreparationError:
        return {}


def known_batch_axes(stored: StoredModel) -> dict[str, int] | None:
    """Returns the axis of each output that grows with the batch, or None unless each example's answer is its own."""
    from harness.models.references.answers import Answers

    try:
        return Answers(stored, stored.examples).batch_axes
    except NoReferenceError:
        return None


def originals_answers(prepared: Prepared, scoring: Scoring, announce: Announce) -> Path | str:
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
                raise NoAnswersError(ready.status)
            with scratch_folder() as scratch:
                answer_all(ready, outputs, folder, scratch, announce, doing="Running the original")

        made_from = [_REVISION, original.sha256, outputs, scoring.pooling, built.planned.spec.batch]
        name = f"scores-{hash_data([made_from, built.site.environment.packages])[:12]}"
        return fill_once(original.folder / name, fill, announce, what=f"answers of {original.name}")
    except NoAnswersError as failure:
        return f"The loss is unknown, since the original gave no answers. {failure.status.reason}"
    except (RunStoppedError, UsageError) as failure:
        return f"The loss is unknown, since the original can't be run. {failure}"


def _as_the_original(run: Planned, *, keeps_examples_apart: bool, announce: Announce) -> Built:
    """Returns the run that gives the original's answers: a module on PyTorch, and a file on ONNX Runtime, on the CPU.

    The references of the check are more exact, but would take hours for thousands of examples.
    """
    original = original_of(run)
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
