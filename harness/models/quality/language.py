"""A language model's loss on some passages: KL, perplexity and top-token agreement, each with its interval."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import special

from harness.contract.tensors import Array
from harness.models.quality import intervals
from harness.models.quality.losses import MOST_KL, divergences
from harness.records.record import Quality

# Neighbouring tokens fare alike, so the intervals come from the means of runs of about this many.
_RUN, _FEWEST_RUNS = 16, 4
_MOST_SURPRISE = 50.0


def score_passages(found: Path, true: Path | None, passages: Sequence[list[int]], limit: float | None) -> Quality:
    """Scores a run's logits for the passages' last tokens. Without the original's, only the perplexity is known."""
    runs, originals = np.load(found, "r"), np.load(true or found, "r")
    parts = [_by_token(*each) for each in zip(runs, originals, passages, strict=True)]
    kl, surprise, true_surprise, agrees = np.concatenate(parts, axis=1)
    count = max(_FEWEST_RUNS, len(kl) // _RUN)

    def interval_of(values: Array) -> intervals.IntervalAt:
        means = np.array([each.mean() for each in np.array_split(values, count)])
        # The runs differ in length by one, which must not move the estimate out of its interval.
        return intervals.of_a_mean(means - means.mean() + values.mean())

    quality = Quality(
        examples=len(kl),
        perplexity=math.exp(surprise.mean()),
        perplexity_interval=[math.exp(each) for each in interval_of(surprise)(count)],
    )
    if not true:
        return quality
    kl_interval, changed = interval_of(kl), intervals.of_changed_answers(1 - agrees.mean(), 0)(len(kl))
    # The runs' means show no spread if every token agrees, and Tango's interval takes the tokens for independent.
    ends = [*interval_of(agrees)(count), *(1 - each for each in changed)]
    quality = quality.replace(
        loss=math.expm1(kl.mean()),
        interval=[math.expm1(each) for each in kl_interval(count)],
        measure="kl",
        kl=float(kl.mean()),
        kl_interval=list(kl_interval(count)),
        agreement=float(agrees.mean()),
        agreement_interval=[max(min(ends), 0.0), min(max(ends), 1.0)],
        reference_perplexity=math.exp(true_surprise.mean()),
    )
    if limit is None or kl.mean() > math.log1p(limit):
        return quality
    if kl_interval(count)[1] <= math.log1p(limit):
        return quality.replace(proved=True)
    needed = intervals.examples_needed(kl_interval, count, math.log1p(limit))
    return quality.replace(proved=False, examples_needed=needed and math.ceil(needed * len(kl) / count))


def _by_token(found: Array, true: Array, passage: list[int]) -> Array:
    """Returns a row each for the KL, the two surprises at the text's own token, and whether the top tokens agree."""
    places = np.arange(len(found)), passage[-len(found) :]
    with np.errstate(all="ignore"):
        ours, theirs = (special.log_softmax(each.astype(np.float64), axis=-1) for each in (found, true))
        surprises = [np.nan_to_num(-each[places], nan=MOST_KL).clip(0, _MOST_SURPRISE) for each in (ours, theirs)]
        return np.array([divergences(ours, theirs), *surprises, found.argmax(axis=-1) == true.argmax(axis=-1)])
