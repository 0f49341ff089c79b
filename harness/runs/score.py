"""Finds what a run loses on all of the user's examples. A worker of its own does that, and moves no timing."""

from pathlib import Path
from typing import TYPE_CHECKING

from harness.contract.forms import with_calibration
from harness.models.model import CHECKED_EXAMPLES, CLASSES, Scoring
from harness.plan.support import may_calibrate
from harness.records.record import Quality
from harness.runs.all_answers import NoAnswersError, answer_all, original_of, originals_answers
from harness.stages import Planned, Prepared, RunResult, Status
from harness.system.cache import Announce, scratch_folder
from harness.system.text import format_share

if TYPE_CHECKING:
    from harness.models.checks.summary import RunVerdict

_MADE_UP = "The loss is unknown on made-up inputs, so only the check decides. Give real examples with model.input."
_NO_ORIGINAL = "The file is quantised already, so its loss is unknown. Name its original with model.reference."
# By sweep and point. Rounds and pairs repeat a point, and it is scored only once.
# A language model's text is checked too.
_SCORED: "dict[tuple[str, str], tuple[Quality, RunVerdict | None] | Status]" = {}


def add_quality(prepared: Prepared, result: RunResult, announce: Announce) -> RunResult:
    """Adds the loss to a timed run on the user's examples. Beyond limits.quality_loss, the run is wrong."""
    run, limit = prepared.planned, prepared.planned.spec.limits.quality_loss
    if not result.timings:
        return result
    if not ((scoring := _scoring_of(run)) or run.spec.workload.check == "generation"):
        return result if limit is None else result.replace(quality=Quality(note=_why_unscored(run)))
    if (key := (run.sweep_id, run.point_id)) not in _SCORED:
        try:
            if scoring:
                _SCORED[key] = _score(prepared, result, scoring, announce), None
            else:
                from harness.runs.generation import score_generation

                _SCORED[key] = score_generation(prepared, result, announce)
        except NoAnswersError as failure:
            _SCORED[key] = failure.status
    if isinstance(scored := _SCORED[key], Status):
        # What can't answer the user's examples is no setup to rely on, however quick it was on the first few.
        return result.replace(status=scored, timings=None, energy=None) if result.status.name == "ok" else result
    quality, further = scored
    if further and result.correctness.passed:
        result = _with_further_check(result, further)
    if quality.loss is None and result.correctness.passed and outputs_left_to_the_loss(run):
        note = f"The check left the worst examples to the loss. {quality.note}"
        result = result.replace(correctness=result.correctness.replace(passed=None, note=note))
    if limit is not None and quality.loss is not None and quality.loss > limit and result.status.name == "ok":
        result = result.replace(status=Status("wrong", _beyond_the_limit(run, quality, limit)))
    return result.replace(quality=quality)


def _with_further_check(result: RunResult, further: "RunVerdict") -> RunResult:
    """Adds the verdict on a language model's text to a run whose own generation has passed."""
    own, checked = result.correctness, further.correctness
    correctness = own.replace(passed=checked.passed, note=checked.note, outputs=own.outputs | checked.outputs)
    return result.replace(
        correctness=correctness, status=Status("wrong", further.reason) if further.reason else result.status
    )


def cache_originals_answers(prepared: Prepared, announce: Announce) -> None:
    """Has the original answer the examples now, so that the run finds that done. The run records what fails."""
    if (scoring := _scoring_of(prepared.planned)) and original_of(prepared.planned):
        originals_answers(prepared, scoring, announce)


def outputs_left_to_the_loss(run: Planned) -> tuple[str, ...]:
    """Names the outputs in which the check leaves int8's worst examples to the loss.

    A classifier's close calls always change, and a limit says how many examples may. The loss must see more of them
    than the check does.
    """
    scoring = _scoring_of(run)
    if not (scoring and run.spec.dtype.name == "int8" and scoring.dataset.count > 2 * CHECKED_EXAMPLES):
        return ()
    is_limited = run.spec.limits.quality_loss is not None
    return tuple(name for name, kind in scoring.kinds.items() if original_of(run) and (is_limited or kind == CLASSES))


def _scoring_of(run: Planned) -> Scoring | None:
    return run.model.scoring if run.model and run.spec.workload.name == "forward" else None


def _why_unscored(run: Planned) -> str:
    if run.spec.workload.name != "forward":
        return "Only workload=forward and generate are scored, so the loss is unknown, and only the check decides."
    if run.model and not run.model.synthetic_inputs:
        return "The loss is unknown on a single example, so only the check decides. Give more with model.input."
    if run.model and run.spec.model.input:
        return f"{' and '.join(run.model.synthetic_inputs)} is not among your inputs. {_MADE_UP}"
    return _MADE_UP


def _beyond_the_limit(run: Planned, quality: Quality, limit: float) -> str:
    assert quality.loss is not None
    what = {"accuracy": "of accuracy", "agreement": "in answers that changed", "cosine": "of cosine", "kl": "by KL"}
    without_int8 = "Use the original" if run.spec.model.reference else "Use a wider dtype"
    remedy = "Let `rigbench tune` keep some layers in floats" if run.spec.dtype.method else without_int8
    if run.spec.workload.check == "generation":
        remedy = "Use more bits"
    return (
        f"It loses {format_share(quality.loss)} {what[str(quality.measure)]} on {quality.counted}, and "
        f"limits.quality_loss allows {100 * limit:g}%. {remedy}, or raise the limit."
    )


def _score(prepared: Prepared, result: RunResult, scoring: Scoring, announce: Announce) -> Quality:
    from harness.models.quality.summary import score_answers

    run, dataset = prepared.planned, scoring.dataset
    assert run.model
    calibration = set(dataset.for_calibration(run.spec.seed)) if may_calibrate(run.spec, run.model) else set()
    order = [index for index in range(dataset.count) if index not in calibration]
    true = originals_answers(prepared, scoring, announce) if original_of(run) else _NO_ORIGINAL
    if len(order) < 2:
        return Quality(note="Calibrating leaves a single example, so the loss is unknown. Give more with model.input.")
    if isinstance(true, str) and not scoring.labels:
        return Quality(note=true)
    with scratch_folder() as scratch:
        found, kernels = scratch / "answers", result.kernels.choices if result.kernels else None
        answer_all(prepared, list(scoring.kinds), found, scratch, announce, kernels=kernels)
        if isinstance(true, Path):
            quality = score_answers(scoring, found, true, order, run.spec.limits.quality_loss)
            quality, needed = quality.replace(calibration_examples=sorted(calibration)), quality.examples_needed
            return quality.replace(examples_needed=with_calibration(needed)) if needed and calibration else quality
        alone = score_answers(scoring, found, found, order, None)
    return Quality(examples=alone.examples, accuracy=alone.accuracy, note=true)
