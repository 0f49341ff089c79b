"""Works out how much error honest rounding leaves in each slice of an output, and how much is allowed there."""

from collections.abc import Callable, Sequence

import numpy as np

from harness.contract.tensors import Array
from harness.frozen import Frozen
from harness.models.checks.measures import scale_of
from harness.models.checks.slices import Slices
from harness.models.precision import epsilon_of, smallest_of

# The errors of single channels reach several times the typical one.
_MARGIN = 10
# The typical error along one axis may be this many times the root mean square along another.
_ACROSS_AXES = {"relative_l2": 2, "logit_error": 6}
# The typical error is read off the run itself, but only within these bounds, as shares of a slice's scale.
_TYPICAL_ERRORS = {
    "float64": (2e-12, 1e-11),
    "float32": (4e-6, 2e-5),
    "float16": (2.5e-4, 2e-3),
    "tf32": (2.5e-4, 2e-3),
    "bfloat16": (2e-3, 1e-2),
}
_LEAST_INT8_ERROR, _MOST_INT8_ERROR = 0.01, 0.7
# The most that the limits on the cosine and the lengths let through.
_MOST_INT8_ERROR_OF_A_BAND = 0.45
# The chances that are allowed for: that a slice is small by luck, and that it is tiny by luck.
_OFTEN, _HARDLY_EVER = 0.05, 1e-6
# Runtimes approximate the tails of Sigmoid and Erf to this absolute error, whatever their dtype.
_TAILS_ERROR = 1e-7


class Limit(Frozen):
    """The tolerance that one output is held to."""

    # Which of the whole output's errors decides, and the most that it may be. None lets it follow the noise.
    measure: str
    tolerance: float | None
    dtype: str
    # For each value, how far rounding to the dtype moves the reference. It gives None if that can't be computed.
    noise: Callable[[], Array | None] = lambda: None
    # False for a truth that was itself computed in float32.
    is_truth_exact: bool = True
    # Whether single examples may be off in int8, since the loss over all of the user's counts those.
    is_scored: bool = False

    @property
    def precision(self) -> str:
        """The coarser of the run's dtype and the truth's."""
        return "float32" if self.dtype == "float64" and not self.is_truth_exact else self.dtype


class Allowance(Frozen):
    """The error that slices have and may have. Each array has one entry for each slice, in the slices' unit."""

    # The slice's error, by the measure that decides, and the most that it may be.
    error: Array
    tolerance: Array
    # The root mean square that honest rounding leaves.
    rounding: Array
    # The factor by which a small probability's relative error may exceed that, since its logit is large.
    amplification: Array


def compute_allowances(slicings: Sequence[Slices], limit: Limit) -> list[Allowance]:
    """Returns an allowance for each way of slicing the same values. The last of `slicings` is the whole."""
    whole = slicings[-1]
    scales = [_error_scales(each, whole) for each in slicings]
    # A fault in one channel shows in every example, and the other way round, so the axis with the least is believed.
    typical = min(
        _typical(each.error, scale, each)
        for each, scale in zip(slicings, scales, strict=True)
        if len(scale) > 2 or each is whole
    )
    return [_allowance(each, whole, scale, typical, limit) for each, scale in zip(slicings, scales, strict=True)]


def _allowance(slices: Slices, whole: Slices, scale: Array, typical: float, limit: Limit) -> Allowance:
    true_size = slices.size * slices.unit
    is_tail = slices.has_one_sign & (true_size > 0) & (true_size < 1) & (slices.mean.imag == 0)
    amplification = 1 - np.log(np.where(is_tail, true_size, 1))
    tails_error = is_tail * _TAILS_ERROR * min(1 / slices.unit, 100 * whole.largest[0]) * (limit.precision != "float64")
    if limit.measure == "cosine_distance":
        return _for_int8(slices, whole, scale, amplification, tails_error)
    error = slices.largest_error if limit.measure == "logit_error" else slices.error
    if limit.tolerance is None:
        least = _typical(slices.noise, scale, slices)
        most, stated = 3 * least, 0.0
    else:
        least, most = _TYPICAL_ERRORS.get(limit.precision, (_LEAST_INT8_ERROR, _LEAST_INT8_ERROR))
        most = max(most, min(limit.tolerance, 0.3) / _MARGIN)
        own: Array = np.where(slices.distinct < 3, scale, scale_of(slices.spread, slices.largest))
        stated = limit.tolerance * own
    computed = np.clip(min(_typical(error, scale, slices), _ACROSS_AXES[limit.measure] * typical), least, most) * scale
    followed = np.maximum(slices.noise, slices.size * _share(whole.noise, whole.size))
    floor = np.maximum(tails_error, smallest_of(limit.precision) / slices.unit)
    stored = epsilon_of(limit.precision) / 4 * (slices.largest if limit.measure == "logit_error" else slices.size)
    tolerance = _MARGIN * _largest(computed * amplification, followed, floor, stored * 0.6)
    return Allowance(error, np.maximum(tolerance, stated), _largest(computed, followed, floor, stored), amplification)


def _for_int8(slices: Slices, whole: Slices, scale: Array, amplification: Array, tails_error: Array) -> Allowance:
    """Returns int8's allowance. Quantising leaves a like error in all channels, which is honest until one drowns."""
    overall = float(np.clip(_share(whole.error, whole.spread), _LEAST_INT8_ERROR, 0.32)[0])
    typical = float(np.clip(_typical(slices.error, scale, slices), _LEAST_INT8_ERROR, overall))
    rounding = typical * scale
    shared = np.quantile(slices.error[slices.nonzero > 0], 0.5, method="lower") if slices.nonzero.any() else 0
    # Probabilities have steps of 1/256, and a channel that is mostly zeros or far below all others is dead.
    are_shares = whole.largest[0] * whole.unit <= 1 and whole.has_one_sign[0]
    is_dead = (slices.nonzero < slices.count / 2) | (slices.size < 1e-7 * whole.largest[0])
    floor = _largest(
        tails_error, np.where(is_dead, max(shared, overall * whole.spread[0]), 0), are_shares / 1536 / slices.unit
    )
    usual = _MARGIN * _largest(rounding * amplification, shared, 0.01 * slices.size)
    most = _MOST_INT8_ERROR_OF_A_BAND if slices.axis is None else max(_MOST_INT8_ERROR, 4 * typical)
    drowning = most * np.maximum(scale, 0.05 * slices.size) * amplification
    tolerance = np.maximum(np.minimum(usual, drowning), _MARGIN * floor)
    # The error of a probability goes with its own size.
    rounding = np.where(amplification > 1, np.minimum(rounding, typical * slices.size), rounding)
    return Allowance(slices.error, tolerance, _largest(rounding, floor, 0.005 * slices.size), amplification)


def _error_scales(slices: Slices, whole: Slices) -> Array:
    """Returns the size that each slice's rounding errors go with.

    That is how much its values vary, and not how large they are: a channel whose mean is near zero by chance is
    computed from terms as large as the others'. A slice counts as smaller than the rest only beyond chance.
    """
    pooled, freedom = scale_of(whole.spread, whole.largest), np.maximum(slices.distinct - 1, 1)
    is_known = (slices.distinct >= 3) & (slices.spread > 0)
    is_dense = is_known & (slices.nonzero >= slices.count / 2)
    if slices.axis is None or not is_known.any():
        return np.maximum(pooled, slices.size * (slices.distinct < 3))
    usual_mean = np.median(slices.mean[is_known].real)
    beside_the_offset = np.minimum(slices.size, np.hypot(slices.spread, np.abs(slices.mean - usual_mean)))
    spread = slices.spread * np.sqrt(slices.count / np.maximum(slices.nonzero, 1))
    own = np.minimum(spread * _typical(beside_the_offset, slices.spread, slices), np.maximum(spread, pooled))
    likely = own * _OFTEN ** (-1 / freedom)
    # Channels of a like size are known to exist if a quarter of them is that small.
    like = np.quantile(likely[is_dense], 0.25, method="higher") if is_dense.any() else 0
    by_luck = np.minimum(np.where(is_dense, like, pooled), own * _HARDLY_EVER ** (-1 / freedom))
    scale = np.maximum(likely, by_luck)
    is_constant = (slices.distinct >= 3) & (slices.spread <= 1e-9 * slices.size)
    return np.where(is_constant, slices.size, np.where(is_known, scale, np.maximum(pooled, slices.size)))


def _typical(values: Array, scales: Array, slices: Slices) -> float:
    """Returns the median of the values over their scales, among the slices that are not dead."""
    is_live = (slices.nonzero > 0) & (scales > 0)
    return float(np.quantile(values[is_live] / scales[is_live], 0.5, method="lower")) if is_live.any() else 0.0


def _share(part: Array, whole: Array) -> Array:
    return part / np.where(whole > 0, whole, np.inf)


def _largest(*arrays: Array) -> Array:
    return np.max(np.broadcast_arrays(*arrays), axis=0)
