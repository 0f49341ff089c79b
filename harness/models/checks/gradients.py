"""Judges every parameter's gradient, and an optimizer's first updates.

The true update is worked out in float64 from the framework's own gradients, which are checked apart. From the true
gradients it would prove nothing: AdamW turns the rounding of a gradient near zero into a whole step.
"""

import math
import mmap
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from harness.config.spec import DtypeSpec
from harness.contract.job import CHECKED_UPDATES, Optimizer, update_folders
from harness.contract.tensors import Array, load_tensors
from harness.models.checks.outputs import finite_or_none
from harness.models.precision import epsilon_of
from harness.models.references.answers import Answers
from harness.records.record import IF_WRONG, GradientCheck

_CHUNK = 2**20
# A gradient this much smaller than the typical one is rounding error. The true gradient of attention's key bias is 0.
_VANISHING = 1e-9
# An update goes through about this many roundings, and float32's averages lose more, in 1 - beta.
_ROUNDINGS, _LEAST_TOLERANCE = 8, 1e-3


def check_gradients(
    answers: Answers, order: Sequence[int], found: Mapping[str, Array], tolerance: float, *, has_max_pooling: bool
) -> tuple[GradientCheck, str | None]:
    """Holds the gradients against the reference's. Returns the check, and why it failed."""
    check = _compare(answers.gradients(order), found, tolerance)
    if check.passed:
        return check, None
    size = "not finite or missing" if check.max_error is None else f"off by {check.max_error:.2g}"
    facts = (
        f"{len(check.failing)} of {check.checked} gradients are wrong; {check.worst} is {size} "
        f"(relative L2 error; {check.tolerance:g} is allowed)."
    )
    if has_max_pooling and _compare(answers.gradients(order, feeding_every_tie=True), found, tolerance).passed:
        return check, (
            f"{facts} The cause is pooling ties: this framework's max pooling sends the gradient to every tied "
            "maximum, and a reference that does the same matches it. Train this network on another framework."
        )
    return check, f"{facts} {IF_WRONG}"


def _lengths(expected: Array, found: Array | None) -> tuple[float, float]:
    """Returns the L2 norms of the difference and of the truth."""
    if found is None or found.shape != expected.shape:
        return math.inf, 1.0
    if not expected.ndim:
        expected, found = expected[None], found[None]
    missed = size = 0.0
    rows = max(1, _CHUNK * len(expected) // max(expected.size, 1))
    for start in range(0, len(expected), rows):
        part = expected[start : start + rows].ravel()
        with np.errstate(all="ignore"):
            difference = found[start : start + rows].ravel() - part
            missed += difference @ difference
        size += part @ part
        for each in (expected, found):
            if isinstance(each.base, mmap.mmap):
                # Otherwise the resident memory would grow to the size of the files.
                each.base.madvise(mmap.MADV_DONTNEED)
    return math.inf if math.isnan(missed) else math.sqrt(missed), math.sqrt(size)


def _compare(expected: Mapping[str, Array], found: Mapping[str, Array], tolerance: float) -> GradientCheck:
    lengths = {name: _lengths(truth, found.get(name)) for name, truth in expected.items()}
    usual = statistics.median([size for _, size in lengths.values()] or [0]) or 1.0
    errors = {name: missed / (size if size > _VANISHING * usual else usual) for name, (missed, size) in lengths.items()}
    return _summarise_errors(errors, tolerance)


def _summarise_errors(errors: Mapping[str, float], tolerance: float) -> GradientCheck:
    """Sums up each parameter's error as one check."""
    failing = [name for name, error in errors.items() if error > tolerance]
    worst = max(errors, key=lambda name: errors[name], default=None)
    largest = finite_or_none(errors[worst]) if worst else None
    return GradientCheck(
        passed=not failing, max_error=largest, tolerance=tolerance, checked=len(errors), worst=worst, failing=failing
    )


def check_updates(
    optimizer: Optimizer, dtype: DtypeSpec, scratch: Path, *, has_gradients: Sequence[str]
) -> tuple[GradientCheck, str | None, str | None]:
    """Checks the updates in `scratch`. Returns the check, why it failed, and why it proves nothing."""
    folders = [update_folders(scratch, number) for number in range(CHECKED_UPDATES + 1)]
    weights, gradients = [load_tensors(each) for each, _ in folders], [load_tensors(each) for _, each in folders[1:]]
    stored = "float32" if dtype.mixed or dtype.name == "tf32" else dtype.name
    tolerance = max(_ROUNDINGS * epsilon_of(stored), _LEAST_TOLERANCE)
    errors, a_skip_would_show = {}, False
    for name in has_gradients:
        if not all(name in each for each in (*weights, *gradients)):
            errors[name] = math.inf
            continue
        found = [each[name].astype(np.float64) for each in weights]
        moves = _true_moves(optimizer, found, [each[name].astype(np.float64) for each in gradients])
        for before, after, move in zip(found, found[1:], moves, strict=False):
            errors[name] = max(errors.get(name, 0.0), _error(after - before, move, before, stored))
            a_skip_would_show |= _error(np.zeros_like(move), move, before, stored) > 2 * tolerance
    check = _summarise_errors(errors, tolerance)
    failing, worst, largest = check.failing, check.worst, check.max_error
    reason = note = None
    if failing and largest is None:
        remedy = "Add dtype.mixed=true, or use bfloat16." if stored == "float16" else IF_WRONG
        reason = f"After an update, {worst} is missing or holds NaN or infinity. {remedy}"
    elif failing:
        reason = (
            f"{len(failing)} of {len(errors)} parameters were not updated as {optimizer.name} prescribes; the change "
            f"of {worst} is off by {largest:.2g} (relative L2 error; {tolerance:.2g} is allowed). {IF_WRONG}"
        )
    elif not a_skip_would_show:
        note = (
            f"The updates vanish in the rounding of {stored} weights, so a skipped one would pass. "
            f"Raise workload.learning_rate{', or add dtype.mixed=true' if stored.endswith('16') else ''}."
        )
    elif all(np.array_equal(gradients[0][name], gradients[1][name]) for name in errors):
        reason = f"The second step's gradients are those of the first, so it did not use the new weights. {IF_WRONG}"
    return check.replace(passed=not reason), reason, note


def _true_moves(optimizer: Optimizer, weights: Sequence[Array], gradients: Sequence[Array]) -> Iterator[Array]:
    (first, second), mean, mean_square = optimizer.betas, 0.0, 0.0
    for number, (weight, gradient) in enumerate(zip(weights, gradients, strict=False), start=1):
        if optimizer.name == "sgd":
            yield -optimizer.learning_rate * gradient
            continue
        mean, mean_square = first * mean + (1 - first) * gradient, second * mean_square + (1 - second) * gradient**2
        direction = mean / (1 - first**number) / (np.sqrt(mean_square / (1 - second**number)) + optimizer.epsilon)
        yield -optimizer.learning_rate * (direction + optimizer.weight_decay * weight)


def _error(move: Array, true_move: Array, weight: Array, dtype: str) -> float:
    """Returns a move's error relative to the true move, beyond what storing the new weights must lose."""
    with np.errstate(all="ignore"):
        lost = epsilon_of(dtype) * np.maximum(np.abs(weight), np.abs(weight + true_move))
        missed = float(np.linalg.norm(np.maximum(np.abs(move - true_move) - lost, 0)))
    size = float(np.linalg.norm(true_move)) or 1.0
    return missed / size if math.isfinite(missed) else math.inf
