"""Measures how far a tensor departs from its truth, so that no offset, mask or large channel hides an error."""

import numpy as np

from harness.contract.tensors import Array

# The error of values that are missing or not finite. No error is larger, so that JSON can hold them all.
BOUNDLESS = 1e6
# Fewer values than this have no spread to speak of.
_FEWEST_TO_CENTRE, _FEWEST_IN_A_SLICE = 8, 16
# For normal values, the standard deviation over the median distance from the middle.
_SPREAD_OVER_MEDIAN = 1.48
# Attention masks add -10,000 or less. They count as masks if they lie far below all other values.
_HIGHEST_MASK, _ANY_MASK, _GAP = -5e3, -1e8, 50


def departure(found: Array | None, truth: Array, counted: Array | bool = True) -> float:
    """Returns the root mean square of the error, over the spread of the truth. For integers, the share that differ.

    Each channel is held against its own spread. Every axis is tried as that of the channels, and the worst counts.
    """
    if found is None or found.size != truth.size:
        return BOUNDLESS
    found, truth = np.asarray(found).reshape(truth.shape or 1), np.asarray(truth).reshape(truth.shape or 1)
    if np.array_equal(found, truth):
        return 0.0
    if truth.dtype.kind != "f":
        return float(np.mean(counted & ((np.round(found) if found.dtype.kind == "f" else found) != truth)))
    counted = counted & comparable(found, truth)
    with np.errstate(all="ignore"):
        truth = np.where(counted, truth, np.float64(0))
        error = np.where(counted, found, np.float64(0)) - truth
        axes = [axis for axis, size in enumerate(truth.shape) if 1 < size <= truth.size // _FEWEST_IN_A_SLICE]
        errors = [_by_channel(error, truth, counted, axis) for axis in ([], *([each] for each in axes))]
        if len(axes) < sum(size > 1 for size in truth.shape) and counted.sum() >= _FEWEST_IN_A_SLICE:
            errors.append(_by_value(error[counted], truth[counted]))
        worst = np.max(errors)
    return float(worst) if worst < BOUNDLESS else BOUNDLESS


def comparable(found: Array, truth: Array) -> Array:
    """Marks the values whose truth is finite, but for those that both tensors have masked."""
    is_finite = np.isfinite(truth)
    if not (is_low := truth <= _HIGHEST_MASK).any():
        return is_finite
    rest = np.abs(truth[is_finite & ~is_low])
    below = min(_HIGHEST_MASK, -_GAP * float(rest.max())) if rest.size else _ANY_MASK
    return is_finite & ~((truth <= np.float64(below)) & (found <= np.float64(below)))


def _by_channel(error: Array, truth: Array, counted: Array, axis: list[int]) -> float:
    """Returns the root mean square of the channels' errors. With no axis, all values are one channel."""
    every = list(range(truth.ndim))
    others = tuple(each for each in every if each not in axis)
    count = np.atleast_1d(counted.sum(axis=others))
    if not (is_counted := count > 0).any():
        return 0.0
    sums = truth.sum(axis=others), *(np.einsum(each, every, each, every, axis) for each in (truth, error))
    mean, power, squared_error = ((each / count)[is_counted] for each in sums)
    spread = np.sqrt(np.maximum(power - mean**2 * (count[is_counted] >= _FEWEST_TO_CENTRE), 0))
    # Flat channels, and those that are nearly dead, would be held to less than rounding.
    spread = np.maximum(spread, np.abs(mean) / 1000)
    usual = np.median(spread[spread > 0]) if (spread > 0).any() else 4.0
    return float(np.sqrt(np.mean(squared_error / np.maximum(spread, usual / 4) ** 2)))


def _by_value(error: Array, truth: Array) -> float:
    """Holds each value against its own size, or the usual one. This serves where a channel has too few values."""
    sizes = np.abs(truth - np.median(truth))
    if not sizes.any():
        return 0.0
    usual = max(np.median(sizes[sizes > 0]) * _SPREAD_OVER_MEDIAN, np.abs(truth).max() / 1000)
    return float(np.sqrt(np.mean((error / np.maximum(sizes, usual)) ** 2)))
