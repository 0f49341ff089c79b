"""How far one output lies from its truth, and how far it may."""

import math
from dataclasses import dataclass

import numpy as np

from harness.contract.tensors import Array
from harness.models.precision import epsilon_of

TOP_K = 5
# Fewer values than this have no mean to speak of.
_FEWEST_TO_CENTRE = 8
# In a short row, a value within this share of the output's standard deviation ties with the best.
_NEAR_TIE = 0.5
# The errors of correct frameworks were within 8% of the rounded reference's error.
_MARGIN = 3


@dataclass(frozen=True)
class Pair:
    """An output and its truth, as float64 and in the same shape."""

    found: Array
    truth: Array
    # Where they count: not padding, and not where the model itself gives NaN.
    counted: Array
    examples: int

    def values(self) -> tuple[Array, Array]:
        return self.found[self.counted], self.truth[self.counted]


def root_mean_square(values: Array) -> float:
    """Scaled first, since the squares of a double's extremes overflow or vanish."""
    most = float(np.abs(values).max(initial=0))
    return most * math.sqrt(np.mean((values / most) ** 2)) if 0 < most < math.inf else most


def scale_of(truth: Array) -> float:
    """Values that hardly differ, such as flat probabilities, can't be held to less than their rounding."""
    return float(max(root_mean_square(truth - truth.mean()), np.abs(truth).max() / 100)) or 1.0


def logit_error(found: Array, truth: Array) -> float:
    return float(np.abs(truth - found).max() / scale_of(truth))


def relative_l2(found: Array, truth: Array) -> float:
    return root_mean_square(found - truth) / (root_mean_square(truth) or 1.0)


def following_tolerance(rounding_error: float, truth: Array, dtype: str) -> float:
    """For `relative_l2`, from the root mean square by which the rounded reference misses. Few values scatter more."""
    predicted = max(rounding_error / (root_mean_square(truth) or 1.0), epsilon_of(dtype) / 4)
    return _MARGIN * (1 + 2 / len(truth)) * predicted


def likeness(pair: Pair) -> tuple[float, float]:
    """The least cosine of an example's values, and the most by which their lengths differ, as a factor.

    The truth's mean is taken from both first. Logits that all lie near -7 would otherwise agree whatever they said.
    """
    cosines, factors = [1.0], [1.0]
    rows = (each.reshape(pair.examples, -1) for each in (pair.found, pair.truth, pair.counted))
    for found, truth, counted in zip(*rows, strict=True):
        found, truth = found[counted], truth[counted]
        mean = truth.mean() if truth.size >= _FEWEST_TO_CENTRE and np.ptp(truth) > np.abs(truth).max() / 100 else 0
        ours, theirs = root_mean_square(found - mean), root_mean_square(truth - mean)
        if ours and theirs:
            cosines.append(float(np.mean((found - mean) / ours * (truth - mean) / theirs)))
            factors.append(max(ours / theirs, theirs / ours))
        elif ours or theirs:
            cosines.append(0.0)
    return float(np.min(cosines)), float(np.max(factors))


def top_k_agreement(pair: Pair) -> float | None:
    """The share of rows along the last axis whose true best is among the best five found, or in a short row first."""
    if pair.truth.ndim not in (1, 2, 3) or pair.truth.shape[-1] < 2:
        return None
    whole = pair.counted.all(axis=-1)
    found, truth = pair.found[whole], pair.truth[whole]
    if not len(truth):
        return None
    if truth.shape[-1] <= TOP_K:
        chosen = np.take_along_axis(truth, found.argmax(axis=-1)[:, None], axis=-1)[:, 0]
        return float(np.mean(truth.max(axis=-1) - chosen <= _NEAR_TIE * scale_of(truth)))
    # A tie in the truth, as after a ReLU or a Tanh that is saturated, may be broken either way.
    best = np.where(truth == truth.max(axis=-1, keepdims=True), found, -np.inf).max(axis=-1, keepdims=True)
    return float(np.mean((found > best).sum(axis=-1) < TOP_K))
