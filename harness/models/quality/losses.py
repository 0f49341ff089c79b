"""Compares a run's answers to all examples with the original's, a few at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from harness.contract.rows import in_chunks, mapped, read_rows
from harness.contract.tensors import Array
from harness.models.model import CLASSES, DISTRIBUTIONS
from harness.models.quality import intervals
from harness.records.record import Quality

# Fewer values than this have no direction to speak of.
_FEWEST_FOR_A_COSINE = 8
# An original with a lower Cohen's kappa than this is right hardly more often than by chance.
_LEAST_KAPPA = 0.2
# A channel that is smaller than this share of the largest holds only rounding.
_SMALLEST_CHANNEL = 1e-6
_MASKED_BELOW = -1e4
# No position counts for more than this, so that NaN or minus infinity still gives a figure.
MOST_KL = 20.0


class Answers(NamedTuple):
    """The files with one output's rows: the run's, and the original's."""

    found: str
    true: str
    # The examples that are scored.
    order: Sequence[int]

    def chunks(self) -> Iterator[tuple[Array, Array]]:
        """Yields the run's and the original's rows in double precision, some at a time."""
        # Working on a chunk takes several copies of it.
        for part in in_chunks(self.order, 8 * mapped(self.true)[0].nbytes):
            found, true = (read_rows(file, part).astype(np.float64) for file in (self.found, self.true))
            yield found.reshape(true.shape), true


class Loss(NamedTuple):
    """One output's figures, and the interval of its loss."""

    figures: Quality
    interval: intervals.IntervalAt
    # How far each example is off.
    by_example: Array
    # Whether the original fails on the labels, which then say nothing of what is lost.
    is_at_chance: bool = False


def loss_of(answers: Answers, kind: str, labels: Sequence[int] | None, *, is_pooled: bool) -> Loss:
    """Returns what one output loses. `labels` has the class of every example, scored or not."""
    with np.errstate(all="ignore"):
        if kind == CLASSES:
            return _of_classes(answers, None if labels is None else np.array(labels)[answers.order])
        if mapped(answers.true).dtype.kind != "f":
            return _of_integers(answers)
        return _of_distributions(answers) if kind == DISTRIBUTIONS else _of_values(answers, is_pooled)


def _of_classes(answers: Answers, labels: Array | None) -> Loss:
    """Returns the accuracy lost, or without labels the share of answers that changed."""
    is_number, size = mapped(answers.true).dtype.kind != "f", mapped(answers.true)[0].size
    # A single score is a probability or a logit.
    is_share = size == 1 and all(((true >= 0) & (true <= 1)).all() for _, true in answers.chunks())

    def choices(rows: Array, if_not_a_number: int) -> Array:
        rows = rows.reshape(len(rows), -1)
        best = rows.argmax(axis=1) if size > 1 else rows[:, 0].round() if is_number else rows[:, 0] > is_share / 2
        # NaN is no answer, though argmax would give one.
        return np.where(np.isnan(rows).any(axis=1), if_not_a_number, best)

    pairs = [(choices(found, -1), choices(true, -2)) for found, true in answers.chunks()]
    found, true = map(np.concatenate, zip(*pairs, strict=True))
    if labels is None:
        return _of_changes(found != true)
    right, was_right = found == labels, true == labels
    figures = Quality(
        loss=int(was_right.sum() - right.sum()) / len(labels),
        measure="accuracy",
        accuracy=float(right.mean()),
        reference_accuracy=float(was_right.mean()),
        agreement=float(np.mean(found == true)),
    )
    chance = sum(np.mean(labels == each) * np.mean(true == each) for each in np.unique(labels))
    is_at_chance = bool(np.ptp(labels) and was_right.mean() < chance + _LEAST_KAPPA * (1 - chance))
    interval = intervals.of_changed_answers(np.mean(was_right & ~right), np.mean(right & ~was_right))
    return Loss(figures, interval, (found != true) * (1 + was_right), is_at_chance)


def _of_integers(answers: Answers) -> Loss:
    """Returns the share of values that changed. Where both hold the commonest, as a mask's background, none counts."""
    values, counts = np.unique(next(answers.chunks())[1], return_counts=True)
    background, shares = values[counts.argmax()], []
    for found, true in answers.chunks():
        counted = _by_example((found.round() != background) | (true != background)).sum(axis=1)
        shares.append(_by_example(found.round() != true).sum(axis=1) / np.maximum(counted, 1))
    return _of_changes(np.concatenate(shares))


def _of_changes(changed: Array) -> Loss:
    """Returns the share that changed, from the share of each example's answer."""
    share = float(changed.mean())
    signed = intervals.of_changed_answers(share, 0)
    figures = Quality(loss=share, measure="agreement", agreement=1 - share)
    return Loss(figures, lambda count: (max(signed(count)[0], 0.0), signed(count)[1]), changed)


def divergences(ours: Array, theirs: Array) -> Array:
    """Returns the KL divergence of each row of our log-probabilities from the original's."""
    terms = np.where(np.exp(theirs) > 0, np.exp(theirs) * (theirs - ours), 0).sum(axis=-1)
    return np.nan_to_num(terms, nan=MOST_KL).clip(0, MOST_KL)


def _of_distributions(answers: Answers) -> Loss:
    """Returns exp(KL) - 1, by which the perplexity of the original's own predictions grows."""
    by_example, agreeing = [], []
    for found, true in answers.chunks():
        ours, theirs = special.log_softmax(found, axis=-1), special.log_softmax(true, axis=-1)
        by_example.append(_by_example(divergences(ours, theirs)).mean(axis=1))
        agreeing.append(_by_example(found.argmax(axis=-1) == true.argmax(axis=-1)).mean(axis=1))
    each = np.concatenate(by_example)
    kl, interval = float(each.mean()), intervals.of_a_mean(each)
    figures = Quality(loss=math.expm1(kl), measure="kl", kl=kl, agreement=float(np.concatenate(agreeing).mean()))
    return Loss(
        figures, lambda count: (math.expm1(interval(count)[0]), math.expm1(min(interval(count)[1], MOST_KL))), each
    )


def _of_values(answers: Answers, is_pooled: bool) -> Loss:
    """Returns 1 minus the mean cosine.

    Only a pooled vector is used by its direction alone. Any other output is also compared with the channels of each
    axis standardised, and the worst of these views counts. So no offset, scale or large channel hides an error.
    """
    shape = mapped(answers.true).shape[1:]
    variances = [] if is_pooled else list(_channel_variances(answers))

    def views(found: Array, true: Array) -> list[Array]:
        # For standardised values, half the mean squared error is 1 minus their cosine.
        standardised = [_by_example((found - true) ** 2 / each).mean(axis=1) / 2 for each in variances]
        has_a_direction = is_pooled or math.prod(shape) >= _FEWEST_FOR_A_COSINE
        return [*standardised, *([_cosine_distances(found, true)] if has_a_direction else [])]

    parts = [np.where(broken, 1, views(found, true)).clip(0, 1) for found, true, broken in _finite_chunks(answers)]
    losses = max(np.concatenate(parts, axis=1), key=np.mean)
    loss = float(losses.mean())
    return Loss(Quality(loss=loss, measure="cosine", cosine=1 - loss), intervals.of_a_mean(losses), losses)


def _finite_chunks(answers: Answers) -> Iterator[tuple[Array, Array, Array]]:
    """Yields rows with zeros for masks, NaN and infinity, and marks the examples where only the run has the latter."""
    for found, true in answers.chunks():
        counted = np.isfinite(true) & ~((true <= _MASKED_BELOW) & (found <= _MASKED_BELOW))
        broken = _by_example(counted & ~np.isfinite(found)).any(axis=1)
        yield np.where(counted & np.isfinite(found), found, 0), np.where(counted, true, 0), broken


def _channel_variances(answers: Answers) -> Iterator[Array]:
    """Yields, for each axis, the variance over all examples that each slice along it is held against."""
    totals = np.zeros((3, *mapped(answers.true).shape[1:]))
    for found, true, _ in _finite_chunks(answers):
        totals += [true.sum(axis=0), np.square(true).sum(axis=0), np.square(found - true).sum(axis=0)]
    for axis in range(1, totals.ndim):
        others = tuple(each for each in range(1, totals.ndim) if each != axis)
        means, squares, errors = totals.mean(axis=others, keepdims=True) / len(answers.order)
        variances = squares - means**2
        # A channel that hardly varies is held to a tenth of its size or of the others' spread, whichever is less.
        steady = np.maximum(np.minimum(squares, variances.mean()) / 100, squares / 1e6)
        least = np.maximum(steady, _SMALLEST_CHANNEL**2 * squares.max() + 1e-300)
        # No channel counts for more than one that is lost altogether.
        yield np.maximum(np.maximum(variances, least), errors / 2)


def _cosine_distances(found: Array, true: Array) -> Array:
    ours, theirs = (np.linalg.norm(_by_example(each), axis=1) for each in (found, true))
    cosines = _by_example(found * true).sum(axis=1) / (ours * theirs)
    # Two answers of zeros agree.
    return (1 - np.where(ours * theirs > 0, cosines, ours == theirs)).clip(0, 2)


def _by_example(array: Array) -> Array:
    return array.reshape(len(array), -1)
