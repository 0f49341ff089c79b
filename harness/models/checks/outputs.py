"""Judges one output: as a whole, and then part by part."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from harness.config.spec import DtypeSpec
from harness.contract.magnitudes import NOTHING, Band, magnitudes_of
from harness.contract.tensors import Array
from harness.frozen import Frozen
from harness.models.checks import measures
from harness.models.checks.allowance import Limit
from harness.models.checks.pairs import Pair
from harness.models.checks.parts import judge_parts, restrict_to_band
from harness.models.checks.slices import Slices
from harness.models.precision import epsilon_of, stored_as
from harness.records.record import IF_WRONG, OutputCheck

_LEAST_TOP_K_AGREEMENT = 0.8
# Under the user's own limit on the loss, the check need only catch what is gross.
MOST_COSINE_DISTANCE, GROSS_COSINE_DISTANCE = 0.05, 0.2
# So an answer's length may be off by a factor of 1.25, or of 2.
_LENGTH_PER_DISTANCE = 5
# What users and ONNX's evaluator give was most likely computed in float32.
_FLOAT32_TOLERANCE = 2e-4
# With a wider tolerance on the relative L2 error, an output scaled by one half would pass.
_WIDEST_WITH_POWER = 0.5
# A lower mask may be clipped to the dtype's lowest number, or become minus infinity.
_ANY_MASK = -1e8
_CANCELLED_ROUNDINGS = 64
_SUBJECTS = {"logits": "logits", "output": "values of the output"}
# A near tie may fall the other way.
_MISMATCHES = {"float64": 0.0, "float32": 1e-4} | dict.fromkeys(("float16", "bfloat16", "tf32", "int8"), 0.2)
# So many near ties don't all fall the other way in one channel or example.
_FEWEST_IN_A_SLICE = 8


class Advice(Frozen):
    """The sentences that depend on where the truth comes from, and on what the user has given already."""

    if_not_finite: str
    if_wrong: str


class OutputVerdict(Frozen):
    """The verdict on one output."""

    check: OutputCheck
    # Why it is wrong.
    reason: str | None = None
    # Whether an answer of zeros would have failed.
    has_power: bool = False
    plaidbench: measures.PlaidbenchErrors | None = None
    # The size of the largest true value, masks aside.
    largest: float = 0.0


def finite_or_none(value: float | None) -> float | None:
    """Returns the value, or None for NaN and infinity, which JSON can't hold."""
    return float(value) if value is not None and math.isfinite(value) else None


def unchecked(note: str) -> OutputVerdict:
    """Returns the verdict on an output that could not be checked."""
    return OutputVerdict(OutputCheck(note=note))


def check_shape(name: str, found: Array | None, truth: Array, against: str) -> OutputVerdict | None:
    """Returns a failure if the output is missing or has another shape than its truth."""
    if found is None:
        reason = f"The output {name} is missing, so not all of the model's work was done. {IF_WRONG}"
    elif found.size != truth.size or (found.ndim == truth.ndim and found.shape != truth.shape):
        reason = (
            f"The output {name} has the shape {list(found.shape)}, and the {against}'s {list(truth.shape)}. "
            "Check which is right."
        )
    else:
        return None
    return OutputVerdict(OutputCheck(passed=False, against=against), reason)


def limit_for(dtype: DtypeSpec, noise: Callable[[], Array | None] = lambda: None, *, is_exact: bool = True) -> Limit:
    """Chooses an output's measure and tolerance, by the dtype and by whether its truth `is_exact`."""
    if dtype.logit_tolerance:
        measure, tolerance = "logit_error", max(dtype.logit_tolerance, 0 if is_exact else _FLOAT32_TOLERANCE)
    elif dtype.name == "int8":
        measure, tolerance = "cosine_distance", MOST_COSINE_DISTANCE
    else:
        measure, tolerance = "relative_l2", None
    return Limit(measure, tolerance, dtype.name, noise, is_exact)


def judge(name: str, pair: Pair, against: str, limit: Limit, advice: Advice) -> OutputVerdict:
    """Judges one output against its truth."""
    if pair.truth.dtype.kind not in "fc" or pair.found.dtype.kind in "US":
        check, fault = _judge_exactly(name, pair, against, limit.dtype)
        return OutputVerdict(check, fault and f"{fault} {advice.if_wrong}", _has_power(pair))
    with np.errstate(all="ignore"):
        counted = pair.counted & ~_masked_alike(pair, limit.dtype)
        is_odd = bool((counted & ~np.isfinite(pair.truth) & (pair.found != pair.truth)).any())
        counted &= np.isfinite(pair.truth)
        if not counted.any():
            return unchecked(advice.if_not_finite)
        judged = _judge_finite(name, pair.replace(counted=counted), against, limit, advice)
    # Near a pole even the finite values are ill-conditioned, so the run gets no verdict.
    return _without_verdict(judged, advice.if_not_finite) if is_odd else judged


def excuse_zero_outputs(judged: Mapping[str, OutputVerdict], dtype: str) -> dict[str, OutputVerdict]:
    """Passes an output whose truth is zero beside the others', as that of a bias's gradient before a normalisation is.

    What a framework gives there is the rounding of the terms that cancel, and those are about as large as the others.
    """
    largest = max(each.largest for each in judged.values())
    allowed = largest * min(_CANCELLED_ROUNDINGS * epsilon_of("float16" if dtype == "int8" else dtype), 0.02)

    def excused(each: OutputVerdict) -> OutputVerdict:
        error = each.check.max_abs_error
        if not each.reason or error is None or error > allowed or each.largest > NOTHING * largest:
            return each
        check = each.check.replace(passed=True, measure="max_abs_error", error=error, tolerance=allowed)
        return each.replace(check=check, reason=None, has_power=False)

    return {name: excused(each) for name, each in judged.items()}


def _has_power(pair: Pair) -> bool:
    """Tells whether zeros would fail. A lone zero is an answer, but many are what an idle step leaves."""
    return pair.truth.size == 1 or bool((pair.counted & (pair.truth != np.zeros((), pair.truth.dtype))).any())


def _without_verdict(judged: OutputVerdict, note: str) -> OutputVerdict:
    return judged.replace(check=judged.check.replace(passed=None, note=note), reason=None)


def _largest_number(dtype: str) -> float:
    return float(np.finfo(stored_as(dtype)).max)


def _masked_alike(pair: Pair, dtype: str) -> Array:
    """Marks where the output and its truth both hold a mask at or beyond the end of the dtype's range."""
    lowest = np.float64(-0.9 * min(_largest_number(dtype), _largest_number("float32")))
    return (pair.truth.real <= min(lowest, np.float64(_ANY_MASK))) & (pair.found.real <= lowest)


def _judge_finite(name: str, pair: Pair, against: str, limit: Limit, advice: Advice) -> OutputVerdict:
    """Judges the values whose truth is finite: as a whole, and then part by part."""
    what, dtype = _SUBJECTS.get(name, f"values of the output {name}"), limit.dtype
    magnitudes = magnitudes_of(pair.truth, pair.counted)
    unmasked, noise = (
        restrict_to_band(pair, Band(0, magnitudes.masks_from)),
        limit.noise() if limit.tolerance is None else None,
    )
    whole = Slices(unmasked, None, magnitudes.largest or 1.0, magnitudes.zero_below, noise)
    check, fault = _judge_whole(what, whole, against, limit)
    judged = OutputVerdict(check, None, _has_power(unmasked), measures.plaidbench_errors(unmasked), magnitudes.largest)
    if limit.measure == "relative_l2" and not (check.tolerance or math.inf) < _WIDEST_WITH_POWER:
        note = f"Rounding to {dtype} alone spoils the output {name}, so no check could fail. Use a wider dtype."
        return _without_verdict(judged, note)
    remedy = advice.if_wrong
    if whole.largest[0] * whole.unit > _largest_number(dtype):
        fault, remedy = f"The true {what} are too large for {dtype}.", "Use a wider dtype."
    elif not_finite := int(np.sum(pair.counted & ~np.isfinite(pair.found))):
        fault = f"{not_finite:,} of {int(pair.counted.sum()):,} {what} are NaN or infinite."
    elif magnitudes.largest:
        part, wrong_examples = judge_parts(pair, magnitudes, limit, noise)
        if part and not fault and dtype == "float32" and (noise := limit.noise()) is not None:
            # Only now is it worth asking the reference whether those values come from a cancellation.
            part, wrong_examples = judge_parts(pair, magnitudes, limit, noise)
        if fault and wrong_examples:
            fault += f" They are wrong in {wrong_examples}."
        elif part and not fault:
            fault = " ".join(filter(None, [f"The {what}", part.where, f"{part.what}."]))
            if not part.is_certain:
                doubt = "That may be a fault, or what is left where large values cancel."
                return _without_verdict(judged, f"{fault} {doubt}")
            check = check.replace(measure=part.measure, error=finite_or_none(part.error), tolerance=part.tolerance)
    check = check.replace(passed=fault is None)
    return judged.replace(check=check, reason=fault and f"{fault} {remedy}")


def _judge_whole(what: str, whole: Slices, against: str, limit: Limit) -> tuple[OutputCheck, str | None]:
    """Judges all values together. Returns the check, and why it failed."""
    pair, dtype = whole.pair, limit.dtype
    scale, size = float(measures.scale_of(whole.spread, whole.largest)[0]) or 1.0, float(whole.size[0]) or 1.0
    cosine, length_factor = measures.cosine_and_length_factor(pair, limit.is_scored * (1 - _LEAST_TOP_K_AGREEMENT))
    errors = {
        "logit_error": float(whole.largest_error[0]) / scale,
        "relative_l2": float(whole.error[0]) / size,
        "cosine_distance": max(0.0, 1 - cosine) if math.isfinite(cosine) else math.nan,
    }
    error, agreement = errors[limit.measure], measures.top_k_agreement(pair, scale * whole.unit)
    tolerance = limit.tolerance or measures.noise_tolerance(
        float(whole.noise[0]) / size, float(whole.count[0]) / pair.repeats, dtype
    )
    check = OutputCheck(
        against=against,
        measure=limit.measure,
        error=finite_or_none(error),
        tolerance=finite_or_none(tolerance),
        logit_error=finite_or_none(errors["logit_error"]),
        max_abs_error=finite_or_none(whole.largest_error[0] * whole.unit),
        relative_l2=finite_or_none(errors["relative_l2"]),
        cosine=finite_or_none(cosine),
        top_k_agreement=agreement,
    )
    if limit.measure == "cosine_distance":
        return check, _int8_fault(what, cosine, length_factor, agreement, tolerance)
    if error <= tolerance:
        return check, None
    if limit.measure == "logit_error":
        fault = f"The {what} are off by up to {error:.2g} of their standard deviation"
        return check, f"{fault}, and {dtype} allows {tolerance:g}."
    return check, (
        f"The {what} are off by {error:.2g} (relative L2 error), and rounding this model to {dtype} explains "
        f"{tolerance:.2g} at most."
    )


def _int8_fault(what: str, cosine: float, length_factor: float, agreement: float | None, distance: float) -> str | None:
    """Says why an int8 output is too unlike its truth, if it is."""
    if cosine < 1 - distance:
        return f"The {what} have a cosine of {cosine:.3f} with the truth, and int8 needs {1 - distance:g}."
    if length_factor > 1 + _LENGTH_PER_DISTANCE * distance:
        return f"The {what} differ in size from the truth by a factor of {length_factor:.3g}."
    if agreement is not None and agreement < _LEAST_TOP_K_AGREEMENT:
        return (
            f"In the {what}, only {agreement:.0%} of the rows rank the true best high enough, "
            f"and int8 needs {_LEAST_TOP_K_AGREEMENT:.0%}."
        )
    return None


def _judge_exactly(name: str, pair: Pair, against: str, dtype: str) -> tuple[OutputCheck, str | None]:
    """Counts the integers, truth values or texts that differ. Returns the check, and why it failed."""
    differs, count = _differs(pair.found, pair.truth) & pair.counted, int(pair.counted.sum())
    # Where nearly all values are the same, as in a sparse mask, a constant must still fail.
    uncommon = 1 - np.unique(pair.truth[pair.counted], return_counts=True)[1].max() / count
    tolerance = float(min(_MISMATCHES.get(dtype, 0.0), uncommon / 2))
    share, fault = float(differs.sum() / count), None
    if share > tolerance:
        fault = f"{int(differs.sum()):,} of the {count:,} values of the output {name} differ."
    elif share and (where := _spoiled_slice(pair, differs)):
        fault, tolerance = f"The values of the output {name} differ throughout {where}.", 0.0
    return OutputCheck(passed=not fault, against=against, measure="mismatch", error=share, tolerance=tolerance), fault


def _differs(found: Array, truth: Array) -> Array:
    if (found.dtype.kind in "US") != (truth.dtype.kind in "US"):
        return np.ones(truth.shape, bool)
    if found.dtype.kind not in "fc":
        return found != truth
    # An integer that was computed in floats may be off by their rounding, and by no more.
    truth = truth.astype(np.float64)
    slack = np.clip(4 * np.finfo(np.float32).eps * np.abs(truth), 0.01, 0.25)
    with np.errstate(invalid="ignore"):
        return ~(np.abs(found - truth) <= slack)


def _spoiled_slice(pair: Pair, differs: Array) -> str | None:
    """Names an example that is mostly wrong, or a channel that is constant where its truth is not."""
    for axis in range(pair.truth.ndim):
        found, truth, wrong, counted = (
            np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1)
            for each in (pair.found, pair.truth, differs, pair.counted)
        )
        is_row = axis == 0
        is_enough = wrong.sum(axis=1) >= _FEWEST_IN_A_SLICE * (1 if is_row else pair.repeats)
        is_constant = ((found == found[:, :1]) | ~counted).all(axis=1)
        is_negated = (wrong.sum(axis=1) == ((truth != 0) & counted).sum(axis=1)) & (truth.dtype.kind in "ib")
        is_spoiled = is_enough & (is_constant | is_negated | (is_row & (wrong.sum(axis=1) > counted.sum(axis=1) * 0.6)))
        if is_spoiled.any():
            index = is_spoiled.argmax()
            return f"row {index}" if is_row else f"channel {index} of axis {axis - pair.is_stacked}"
    return None
