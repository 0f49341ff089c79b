"""Measures of how far a whole output lies from its truth, and how far it may."""

import math

import numpy as np

from harness.contract.tensors import Array
from harness.frozen import Frozen
from harness.models.checks.pairs import Pair
from harness.models.precision import epsilon_of

TOP_K = 5
# plaidbench's precision. Its figures are kept as it defines them, but don't decide.
_PRECISION = 5e-4
# Fewer values than this have no mean to speak of.
_FEWEST_TO_CENTRE = 8
# In a short row, a value within this share of the output's standard deviation ties with the best.
_NEAR_TIE = 0.5
# The errors of correct frameworks were within 8% of the rounded reference's error.
_MARGIN = 3


class PlaidbenchErrors(Frozen):
    """The largest relative error, and the count of failing values among all, as plaidbench defines them."""

    largest: float
    failing: int
    count: int


def root_mean_square(values: Array) -> float:
    """Returns the root mean square. It scales first, since the squares of a double's extremes overflow or vanish."""
    sizes = np.abs(values)
    most = float(sizes.max(initial=0))
    return most * math.sqrt(np.mean((sizes / most) ** 2)) if 0 < most < math.inf else most


def scale_of(spread: Array, largest: Array) -> Array:
    """Returns the scale for errors: the spread, but for flat values, which would be held to less than rounding."""
    return np.maximum(spread, largest / 100)


def noise_tolerance(relative_rounding_error: float, count: float, dtype: str) -> float:
    """Returns the tolerance on `relative_l2`, from the rounded reference's error. Few values scatter more."""
    return _MARGIN * (1 + 2 / max(count, 1)) * max(relative_rounding_error, epsilon_of(dtype) / 4)


def cosine_and_length_factor(pair: Pair, excused: float = 0) -> tuple[float, float]:
    """Returns the least cosine of an example's values, and the largest factor by which their lengths differ.

    The worst examples, up to the share `excused`, are left out.
    The truth's mean is taken from both first. Logits that all lie near -7 would otherwise agree whatever they said.
    """
    cosines, factors, wide = [1.0], [1.0], np.result_type(pair.found.dtype, pair.truth.dtype, np.float64)
    for row in range(len(pair.truth)) if pair.examples or pair.is_stacked else [slice(None)]:
        found, truth = (each[row][pair.counted[row]].astype(wide, copy=False) for each in (pair.found, pair.truth))
        is_varied = truth.size >= _FEWEST_TO_CENTRE and np.ptp(truth.real) > np.abs(truth).max() / 100
        mean = truth.mean() if is_varied else 0
        ours, theirs = root_mean_square(found - mean), root_mean_square(truth - mean)
        if ours and theirs:
            cosines.append(float(np.vdot((found - mean) / ours, (truth - mean) / theirs).real / truth.size))
            factors.append(max(ours / theirs, theirs / ours))
        elif ours or theirs:
            cosines.append(0.0)
    least, most = np.quantile(cosines, excused, method="lower"), np.quantile(factors, 1 - excused, method="higher")
    return float(least), float(most)


def top_k_agreement(pair: Pair, scale: float) -> float | None:
    """Returns the share of last-axis rows whose true best is among the best five found, or in a short row first."""
    rank = pair.truth.ndim - pair.is_stacked
    if rank not in (1, 2, 3) or pair.truth.shape[-1] < 2 or "c" in (pair.truth.dtype.kind, pair.found.dtype.kind):
        return None
    agreeing = []
    for rows, found, truth in pair.blocks() if pair.truth.ndim > 1 else [(slice(None), pair.found, pair.truth)]:
        counted = pair.counted[rows]
        found, truth = (np.where(counted, each, -np.inf)[counted.any(axis=-1)] for each in (found, truth))
        if truth.shape[-1] <= TOP_K:
            chosen = np.take_along_axis(truth, found.argmax(axis=-1)[:, None], axis=-1)[:, 0]
            agreeing.append(truth.max(axis=-1) - chosen <= _NEAR_TIE * scale)
        else:
            # A tie in the truth, as after a ReLU or a Tanh that is saturated, may be broken either way.
            best = np.where(truth == truth.max(axis=-1, keepdims=True), found, -np.inf).max(axis=-1, keepdims=True)
            agreeing.append((found > best).sum(axis=-1) < TOP_K)
    return float(np.mean(np.concatenate(agreeing)))


def plaidbench_errors(pair: Pair) -> PlaidbenchErrors:
    """Measures each value's relative error as plaidbench does."""
    largest, failing = [], 0
    for rows, found, truth in pair.blocks():
        relative = (np.abs(truth - found) / (np.abs(found) + 1e-6 / _PRECISION))[pair.counted[rows]]
        largest.append(relative.max(initial=0))
        failing += int(np.sum(~(relative <= _PRECISION)))
    return PlaidbenchErrors(float(np.max(largest)), failing, int(pair.counted.sum()))
