"""Judges one output."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from harness.contract.tensors import Array
from harness.models.checks import measures
from harness.models.checks.measures import Pair
from harness.models.precision import stored_as
from harness.results.record import OutputCheck
from harness.statuses import IF_WRONG

_LEAST_COSINE, _LEAST_TOP_K_AGREEMENT, _MOST_LENGTH_FACTOR = 0.95, 0.8, 1.25
# With a wider tolerance on the relative L2 error, an output scaled by one half would pass.
_WIDEST_WITH_POWER = 0.5
_IF_QUANTISED_BADLY = "Calibrate on real examples with model.input, quantise the file yourself, or use a wider dtype."


@dataclass(frozen=True)
class Limit:
    """Which of an output's errors decides, and the most that it may be."""

    measure: str
    tolerance: float


BY_COSINE = Limit("cosine_distance", round(1 - _LEAST_COSINE, 9))


@dataclass(frozen=True)
class Judged:
    check: OutputCheck
    # Why it is wrong.
    reason: str | None = None


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def unchecked(note: str) -> Judged:
    return Judged(OutputCheck(note=note))


def misfit(name: str, found: Array | None, truth: Array, against: str) -> Judged | None:
    if found is None:
        reason = f"The output {name} is missing, so not all of the model's work was done. {IF_WRONG}"
    elif found.size != truth.size or (found.ndim == truth.ndim and found.shape != truth.shape):
        reason = (
            f"The output {name} has the shape {list(found.shape)}, and the {against}'s {list(truth.shape)}. "
            "Check which is right."
        )
    else:
        return None
    return Judged(OutputCheck(passed=False, against=against), reason)


def judge_exactly(name: str, pair: Pair, against: str, tolerance: float) -> Judged:
    """For integers, truth values and text."""
    found, truth = pair.values()
    if found.dtype.kind == "f":
        found = np.round(found)
    share = float(np.mean(found != truth))
    check = OutputCheck(
        passed=share <= tolerance, against=against, measure="mismatch", error=share, tolerance=tolerance
    )
    reason = f"{share * found.size:,.0f} of the {found.size:,} values of the output {name} differ. {IF_WRONG}"
    return Judged(check, None if check.passed else reason)


def judge(name: str, pair: Pair, against: str, limit: Limit, dtype: str) -> Judged:
    found, truth = pair.values()
    what = "logits" if name == "logits" else f"values of the output {name}"
    with np.errstate(all="ignore"):
        cosine, length_factor = measures.likeness(pair)
        errors = {
            "logit_error": measures.logit_error(found, truth),
            "relative_l2": measures.relative_l2(found, truth),
            "cosine_distance": max(0.0, 1 - cosine) if math.isfinite(cosine) else math.nan,
        }
        agreement, error = measures.top_k_agreement(pair), errors[limit.measure]
        check = OutputCheck(
            against=against,
            measure=limit.measure,
            error=finite(error),
            tolerance=finite(limit.tolerance),
            logit_error=finite(errors["logit_error"]),
            max_abs_error=finite(np.abs(truth - found).max()),
            relative_l2=finite(errors["relative_l2"]),
            cosine=finite(cosine),
            top_k_agreement=agreement,
        )
    if limit.measure == "relative_l2" and not limit.tolerance < _WIDEST_WITH_POWER:
        note = f"Rounding to {dtype} alone spoils the output {name}, so no check could fail. Use a wider dtype."
        return Judged(dataclasses.replace(check, note=note))
    if dtype != "int8" and np.abs(truth).max() > np.finfo(stored_as(dtype)).max:
        reason = f"The true {what} are too large for {dtype}. Use a wider dtype."
        return Judged(dataclasses.replace(check, passed=False), reason)
    fault: str | None
    if not_finite := int(np.sum(~np.isfinite(found))):
        fault = f"{not_finite:,} of {found.size:,} {what} are NaN or infinite."
    elif limit.measure == "cosine_distance":
        fault = _unlike(what, cosine, length_factor, agreement)
    elif error <= limit.tolerance:
        fault = None
    elif limit.measure == "logit_error":
        fault = (
            f"The {what} are off by up to {error:.2g} of their standard deviation, "
            f"and {dtype} allows {limit.tolerance:g}."
        )
    else:
        fault = (
            f"The {what} are off by {error:.2g} (relative L2 error), and rounding this model to {dtype} explains "
            f"{limit.tolerance:.2g} at most."
        )
    remedy = _IF_QUANTISED_BADLY if dtype == "int8" else IF_WRONG
    return Judged(dataclasses.replace(check, passed=fault is None), fault and f"{fault} {remedy}")


def _unlike(what: str, cosine: float, length_factor: float, agreement: float | None) -> str | None:
    if cosine < _LEAST_COSINE:
        return f"The {what} have a cosine of {cosine:.3f} with the truth, and int8 needs {_LEAST_COSINE}."
    if length_factor > _MOST_LENGTH_FACTOR:
        return f"The {what} differ in size from the truth by a factor of {length_factor:.3g}."
    if agreement is not None and agreement < _LEAST_TOP_K_AGREEMENT:
        return (
            f"In the {what}, only {agreement:.0%} of the rows rank the true best high enough, "
            f"and int8 needs {_LEAST_TOP_K_AGREEMENT:.0%}."
        )
    return None
