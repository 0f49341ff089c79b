"""Judges each part of an output on its own scale: each slice along each axis, and each band of like values."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.contract.magnitudes import Band, Magnitudes
from harness.contract.tensors import Array
from harness.frozen import Frozen
from harness.models.checks.allowance import Allowance, Limit, compute_allowances
from harness.models.checks.pairs import Pair
from harness.models.checks.slices import Slices
from harness.models.precision import epsilon_of

# Where large values cancel, they leave up to about this many of their own roundings.
_CANCELLED_ROUNDINGS = 4
_STRAY_CHANCE = 1e-5
# An answer that has gone this share of the way to a wrong one is that wrong one.
_MOST_OF_THE_WAY = 0.75
# A channel's error may be the same in all its values, and so counts as a single draw.
_ROUNDINGS_FOR_ONE_DRAW = 12
_MOST_RIVALS = 16


class Fault(Frozen):
    """What is wrong with some part of an output."""

    # Which values, as in "in channel 3 of axis 1", and what is the matter with them, as in "are off by 0.2".
    where: str
    what: str
    measure: str
    error: float
    tolerance: float
    # False if the rounding of the output's larger values could explain it too.
    is_certain: bool = True


def restrict_to_band(pair: Pair, band: Band) -> Pair:
    """Returns the pair with only this band's values counted."""
    if band == (0, np.inf):
        return pair
    sizes = np.abs(pair.truth)
    return pair.replace(counted=pair.counted & (sizes >= band.least) & (sizes < band.most))


def judge_parts(
    pair: Pair, magnitudes: Magnitudes, limit: Limit, noise: Array | None
) -> tuple[Fault | None, str | None]:
    """Returns the most telling fault, and which examples fail, as in "15 of 16 examples". Either may be None."""
    faults: list[Fault] = []
    wrong_examples = None
    for band, slices, allowance in _every_slicing(pair, magnitudes, limit, noise):
        if limit.is_scored and slices.are_examples:
            continue
        is_ordinary = band.least < magnitudes.masks_from
        failing = allowance.error > allowance.tolerance
        is_doubtful = _could_be_cancellation(slices, limit, magnitudes.largest) & is_ordinary
        for is_certain, chosen in ((True, failing & ~is_doubtful), (False, failing & is_doubtful)):
            if chosen.any():
                where = _describe_slices(slices, chosen, band, magnitudes)
                faults.append(_beyond_tolerance(where, slices, allowance, chosen, limit, is_certain))
        for trial in _try_plain_faults(slices, allowance):
            if (chosen := trial.is_found & ~failing).any():
                where, most = _describe_slices(slices, chosen, band, magnitudes), float(trial.progress[chosen].max())
                what, is_certain = f"are {trial.description}", not is_doubtful[chosen].all()
                faults.append(Fault(where, what, "plain_fault", most, _MOST_OF_THE_WAY, is_certain))
            failing = failing | trial.is_found
        if slices.are_examples and failing.any():
            wrong_examples = wrong_examples or slices.describe(failing)
    return min(faults, key=lambda each: not each.is_certain, default=None), wrong_examples


def _every_slicing(
    pair: Pair, magnitudes: Magnitudes, limit: Limit, noise: Array | None
) -> Iterator[tuple[Band, Slices, Allowance]]:
    """Yields each band with each slicing of it, the last being the whole. Zeros belong only to the band of all."""
    unmasked = Band(0.0, magnitudes.masks_from)
    apart = [Band(max(each.least, magnitudes.zero_below), each.most) for each in magnitudes.bands if each != unmasked]
    for band in (unmasked, *apart):
        part = restrict_to_band(pair, band)
        unit = magnitudes.largest if band is unmasked else float(np.abs(pair.truth[part.counted]).max(initial=0))
        if band.most < magnitudes.masks_from and unit:
            part = _without_strays(part, gap=band.most / unit)
        # The first axis comes last, since a channel says more about a fault than an example does.
        axes = [axis for axis in (*range(1, pair.truth.ndim), 0) if pair.truth.shape[axis] > 1]
        slicings = [Slices(part, axis, unit or 1.0, magnitudes.zero_below, noise) for axis in (*axes, None)]
        for slices, allowance in zip(slicings, compute_allowances(slicings, limit), strict=True):
            yield band, slices, allowance


def _without_strays(band: Pair, gap: float) -> Pair:
    """Leaves out the worst few values of a lower band: as many as may be large ones that fell near zero by chance."""
    count = int(int(math.log(_STRAY_CHANCE) / -math.log(max(gap, 4))) * band.repeats)
    if not 0 < count < band.counted.sum():
        return band
    errors, counted = np.where(band.counted, np.abs(band.found - band.truth), -1).ravel(), band.counted.copy()
    counted.flat[np.argpartition(errors, -count)[-count:]] = False
    return band.replace(counted=counted)


def _could_be_cancellation(slices: Slices, limit: Limit, largest: float) -> Array:
    """Marks the slices whose error is as small and as aimless as what is left where the largest values cancel."""
    if limit.tolerance is None or limit.dtype == "int8":
        # The rounded reference shows what cancels, and no quantiser is excused for drowning a channel.
        return np.zeros(len(slices.count), bool)
    largest /= slices.unit
    with np.errstate(all="ignore"):
        along_the_truth = np.nan_to_num((slices.covariance / slices.spread) ** 2, posinf=0)
        systematic = (np.abs(slices.mean_error) ** 2 + along_the_truth) / slices.error**2
        # A line fits a few values by chance.
        by_chance = 1 - 1e-3 ** (2 / np.maximum(slices.distinct - 2, 1e-3))
    is_aimless = systematic <= np.maximum(0.25, by_chance)
    if not limit.is_truth_exact:
        is_aimless |= slices.size < _CANCELLED_ROUNDINGS * epsilon_of("float32") * largest
    return is_aimless & (slices.error < _CANCELLED_ROUNDINGS * epsilon_of(limit.precision) * largest)


def _describe_slices(slices: Slices, chosen: Array, band: Band, magnitudes: Magnitudes) -> str:
    """Says in words which values the chosen slices are."""
    words = [] if slices.axis is None else [f"in {slices.describe(chosen)}"]
    if band.least:
        is_top = band.most >= magnitudes.masks_from or band.most == np.inf
        words.insert(0, f"of a size above {band.least:.2g}" if is_top else f"of a size up to {slices.unit:.2g}")
    return " ".join(words)


def _beyond_tolerance(
    where: str, slices: Slices, allowance: Allowance, chosen: Array, limit: Limit, is_certain: bool
) -> Fault:
    worst = int(np.argmax(np.where(chosen, allowance.error / allowance.tolerance, 0)))
    error, tolerance, size = (
        float(each[worst]) * slices.unit for each in (allowance.error, allowance.tolerance, slices.size)
    )
    what = f"are off by {error:.2g} where they are about {size:.2g}, and {limit.dtype} allows {tolerance:.2g} there"
    return Fault(where, what, "slice_error", error, tolerance, is_certain)


class Trial(NamedTuple):
    """One kind of plainly wrong answer. The arrays have one entry for each slice."""

    # What the values are then, as in "they are constant".
    description: str
    # Whether the answer has made that change, where it exceeds honest rounding.
    is_found: Array
    # The share of the way to it that the answer has gone.
    progress: Array


def _try_plain_faults(slices: Slices, allowance: Allowance) -> Iterator[Trial]:
    """Yields a trial of the slices for each kind of plainly wrong answer."""
    with np.errstate(all="ignore"):
        lost_value = -(slices.covariance + (slices.mean_error * slices.mean.conj()).real) / slices.size**2
        lost_variation = -slices.covariance / slices.spread**2
    # A small probability that is off by a factor is not yet zeroed.
    most = 1 - (1 - _MOST_OF_THE_WAY) / allowance.amplification**2
    is_tried = slices.size > _ROUNDINGS_FOR_ONE_DRAW * allowance.rounding
    yield Trial("zeroed or negated", is_tried & (lost_value > most), lost_value)
    is_tried = slices.spread > _roundings_for(slices.distinct - 1) * allowance.rounding
    yield Trial("constant, or unrelated to the truth", is_tried & (lost_variation > most), lost_variation)
    if slices.axis == 0 and slices.pair.truth.ndim > 1:
        yield _another_examples_answer(slices, allowance)


def _roundings_for(count: Array) -> Array:
    """Returns how many roundings a change of this many values must be, for honest rounding never to mimic it."""
    return 2 + 12 / np.sqrt(np.maximum(count, 1))


def _another_examples_answer(slices: Slices, allowance: Allowance) -> Trial:
    pair = slices.pair
    _, rivals = np.unique(pair.examples or np.arange(len(pair.truth)), return_index=True)
    progress = np.zeros(len(pair.truth))
    for rows, found, truth in pair.blocks():
        others, error = tuple(range(1, truth.ndim)), np.where(pair.counted[rows], found - truth, 0) / slices.unit
        for rival in rivals[:_MOST_RIVALS]:
            change = np.where(pair.counted[rows] & pair.counted[rival], pair.truth[rival] - truth, 0) / slices.unit
            squares = np.sum(np.abs(change) ** 2, others)
            least = _roundings_for(slices.count[rows]) * allowance.rounding[rows]
            exceeds = np.sqrt(squares / slices.count[rows]) > least
            along = np.sum((error * change.conj()).real, others) / np.where(exceeds, squares, np.inf)
            progress[rows] = np.maximum(progress[rows], along)
    return Trial("those of another example", progress > _MOST_OF_THE_WAY, progress)
