"""Turns a worker's report into a result, and checks its answers unless the reference passes its budget."""

import contextlib
import itertools
import statistics
from pathlib import Path
from typing import TYPE_CHECKING

from harness.contract.forms import ONNX
from harness.contract.job import Effective, Optimizer
from harness.environments.environment import note_sizes
from harness.errors import UnsupportedError
from harness.models.budget import Budget, PreparationError, run_in_own_process
from harness.plan.support import is_exported
from harness.records.record import Correctness
from harness.records.statistics import summarise_steps
from harness.runs.failures import diagnose_failure
from harness.runs.prepare import run_model_task
from harness.runs.score import outputs_left_to_the_loss
from harness.runs.worker import compile_folder, partial_result
from harness.runs.worker_report import WorkerReport
from harness.stages import Planned, Prepared, RunResult, Status
from harness.system.cache import Announce

if TYPE_CHECKING:
    from harness.models.checks.batch import CheckSettings
    from harness.models.checks.summary import RunVerdict

# Comparing outputs takes about a dozen times their size.
_LIGHT_OUTPUT_BYTES = 2**23
# Why each reference passed its budget. It is kept so that a sweep waits only once for one that is too large.
_OVER_BUDGET: dict[str, str] = {}
_STATE_IS_LOST = (
    "The module keeps state between calls, and its export only repeats the first call. Pass the state in and out as "
    "tensors, or use framework=torch."
)


def check_run(prepared: Prepared, report: WorkerReport, scratch: Path, announce: Announce) -> RunResult:
    """Returns a run's status and timings, with a verdict on the answers that its worker left in `scratch`."""
    if not report.finished:
        return diagnose_failure(prepared, report)
    note_sizes(compile_folder(prepared.site))
    facts, result = report.facts, partial_result(prepared, report, Status("ok"))
    batches = itertools.islice(itertools.cycle(prepared.planned.spec.batches), len(facts.samples_s))
    timings = summarise_steps(facts.as_dict(), facts.examples_per_step or statistics.fmean(batches))
    try:
        _require_as_asked(prepared, result.effective)
        if prepared.planned.spec.workload.check == "generation":
            from harness.runs.generation import check_generation

            return _with_verdict(*check_generation(prepared, result.replace(timings=timings), scratch, announce))
        return _check_answers(prepared.planned, scratch, result.replace(timings=timings), announce)
    except UnsupportedError as refusal:
        # Timings of something else than was asked for are not kept.
        return result.replace(status=Status.of(refusal), energy=None)


def _require_as_asked(prepared: Prepared, effective: Effective) -> None:
    """Refuses a run in which the framework fell back to another device or dtype."""
    run, file = prepared.planned, prepared.forms and prepared.forms.original_onnx
    pairs = {"device": (run.request.device, effective.device), "dtype": (run.request.dtype, effective.dtype)}
    if run.model and run.model.form == ONNX and file and file.dtype in (None, run.request.dtype):
        # The user's file ran as it is, and `effective` says what the framework made of it.
        del pairs["dtype"]
    for group, (asked, used) in pairs.items():
        if used not in (None, asked):
            raise UnsupportedError(
                f"{run.recipe.title} fell back to {used} when {asked} was asked for. Use {group}={used}."
            )


def _check_settings_of(run: Planned) -> "CheckSettings":
    """Returns what the run's answers are checked for, and how closely."""
    # NumPy is loaded only now, so it doesn't delay the first worker.
    from harness.models.checks.batch import CheckSettings

    workload, options = run.spec.workload, run.spec.workload.with_defaults()
    optimizer = Optimizer(options["optimizer"], options["learning_rate"]) if workload.check == "updates" else None
    narrow_sums = run.spec.dtype.name in run.recipe.supports.narrow_sums
    return CheckSettings(
        run.spec.dtype,
        narrow_sums,
        workload.has_backward_pass,
        optimizer,
        outputs_left_to_the_loss(run),
        run.spec.limits.quality_loss is not None,
    )


def cache_references(run: Planned, announce: Announce) -> None:
    """Computes the reference's answers for each of the run's batches, so that its check finds them cached."""
    from harness.models.checks.batch import compute_references

    # What is generated, and so its reference, is known only after the run.
    for batch in dict.fromkeys(run.spec.batches) if run.spec.workload.check != "generation" else ():
        with contextlib.suppress(PreparationError):
            run_model_task(run, announce, compute_references, batch, _check_settings_of(run))


def _check_answers(run: Planned, scratch: Path, result: RunResult, announce: Announce) -> RunResult:
    """Adds the worst verdict among the run's batch sizes to the result. Each size may have its own kernels."""
    if not run.model:
        return _check_script(run, scratch, result)
    checks = [
        _check_batch(run, each, _check_settings_of(run), scratch, announce) for each in dict.fromkeys(run.spec.batches)
    ]
    worst = max(
        checks, key=lambda each: (bool(each.reason), not each.correctness.passed, each.correctness.logit_error or 0)
    )
    if run.model.answers_from_state and is_exported(run.model, run.recipe):
        worst = worst.amended(note=_STATE_IS_LOST)
    return _with_verdict(result, worst)


def _with_verdict(result: RunResult, checked: "RunVerdict") -> RunResult:
    status = Status("wrong", checked.reason) if checked.reason else result.status
    return result.replace(status=status, correctness=checked.correctness)


def _check_script(run: Planned, scratch: Path, result: RunResult) -> RunResult:
    """Compares a script's outputs with those that it expects, if it names any."""
    if not (files := list(scratch.glob("expected/*.npy"))):
        return result
    from harness.models.checks.script import check_script

    if sum(file.stat().st_size for file in files) < _LIGHT_OUTPUT_BYTES:
        return _with_verdict(result, check_script(run.spec.dtype, scratch))
    try:
        return _with_verdict(
            result, run_in_own_process(Budget.of(run.spec.limits), check_script, run.spec.dtype, scratch)
        )
    except PreparationError as failure:
        return result.replace(correctness=Correctness(note=f"Comparing its outputs {failure}"))


def _check_batch(
    run: Planned, batch: int, settings: "CheckSettings", scratch: Path, announce: Announce
) -> "RunVerdict":
    """Checks the answers for one batch size. If the reference passes its budget, a note says so."""
    from harness.models.checks.batch import check_batch
    from harness.models.checks.summary import RunVerdict

    model_hash = run.request.params["model.sha256"]
    work = repr((run.sweep_id, model_hash, run.spec.seed, run.spec.limits, batch, settings))
    if work not in _OVER_BUDGET:
        size = sum(file.stat().st_size for file in scratch.glob(f"outputs-{batch}-*/*"))
        try:
            return run_model_task(
                run, announce, check_batch, batch, settings, scratch, is_light=size < _LIGHT_OUTPUT_BYTES
            )
        except PreparationError as failure:
            _OVER_BUDGET[work] = str(failure)
    if not settings.backward:
        return RunVerdict(Correctness(note=f"Its reference {_OVER_BUDGET[work]}"), None)
    # The outputs alone may fit, and can still be wrong.
    forward = _check_batch(run, batch, settings.replace(backward=False, optimizer=None), scratch, announce)
    if not forward.correctness.passed:
        return forward
    note = f"The reference for its gradients {_OVER_BUDGET[work]}"
    return RunVerdict(forward.correctness.replace(passed=None, note=note), None)
