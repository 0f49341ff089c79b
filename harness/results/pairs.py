"""Judges pairs of runs, each of which gave a ratio of B's step to A's.

Pairs are added until there is a verdict, and an ordinary interval that is looked at again and again errs far more
often than it claims. These are confidence sequences: the chance that one ever misses the truth, at any look, is alpha.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

FASTER, SLOWER, SAME, UNDECIDED, NOT_COMPARED = "faster", "slower", "same", "undecided", "not compared"
# The chance of any false verdict in a call, and the share within which two sides are the same.
ALPHA, WITHIN = 0.01, 0.02
# The keys of the pairs that `tune` measures, to confirm its winner and to choose it. Their values are whole setups.
SETUP, FINALIST = "setup", "finalist"
# The confidence sequence is narrowest for a change of about this many standard deviations of a pair.
_EXPECTED_EFFECT = 4.0
# The mean's confidence sequence gets this share of alpha, and the median's gets the rest.
_SHARE_FOR_THE_MEAN = 0.75


@dataclass(frozen=True)
class PairedVerdict:
    verdict: str
    # B's step over A's.
    ratio: float
    # None while the pairs are too few.
    interval: tuple[float, float] | None
    pairs: int

    @property
    def smallest_visible(self) -> float | None:
        """About the smallest change that would have got a verdict, as a share."""
        return self.interval and math.sqrt(self.interval[1] / self.interval[0]) - 1

    def is_slower_than(self, share: float) -> bool:
        """A slowdown is certain, and is put at more than this."""
        return self.interval is not None and self.interval[0] > 1 and self.ratio > 1 + share

    def is_clear_of(self, ratios: Sequence[float]) -> bool:
        """Whether the interval rules out each of these."""
        return self.interval is not None and not any(self.interval[0] <= each <= self.interval[1] for each in ratios)

    def may_hide(self, share: float) -> bool:
        """Whether it is undecided, and leaves room for a slowdown of more than this."""
        return self.verdict == UNDECIDED and (self.interval is None or self.interval[1] > 1 + share)


def judge_pairs(ratios: Sequence[float], alpha: float, within: float) -> PairedVerdict:
    logarithms = sorted(map(math.log, ratios))
    candidates = [
        (statistics.fmean(logarithms), _of_the_mean(logarithms, alpha * _SHARE_FOR_THE_MEAN)),
        (statistics.median(logarithms), _of_the_median(logarithms, alpha * (1 - _SHARE_FOR_THE_MEAN))),
    ]
    if not (known := [(ends[1] - ends[0], centre, ends) for centre, ends in candidates if ends]):
        return PairedVerdict(UNDECIDED, math.exp(statistics.median(logarithms)), None, len(ratios))
    # The mean's interval is usually narrower. The median's is not widened by one process that happens to stay slow.
    _, centre, (low, high) = min(known)
    band = math.log1p(within)
    verdict = SAME if -band <= low and high <= band else SLOWER if low > 0 else FASTER if high < 0 else UNDECIDED
    return PairedVerdict(verdict, math.exp(centre), (math.exp(low), math.exp(high)), len(ratios))


def fewest_pairs(alpha: float) -> int:
    """That give an interval at all."""
    return next(count for count in itertools.count(2) if _reach(count, alpha * _SHARE_FOR_THE_MEAN))


def _reach(count: int, alpha: float) -> float | None:
    """In standard deviations: Lai's sequence for a normal mean whose variance is unknown."""
    growth = 1 + count * _EXPECTED_EFFECT**2
    root = (alpha**2 / growth) ** (1 / count)
    return math.sqrt(growth * (1 - root) / (growth * root - 1)) if growth * root > 1 else None


def _of_the_mean(values: Sequence[float], alpha: float) -> tuple[float, float] | None:
    if (reach := _reach(len(values), alpha)) is None:
        return None
    # Beyond this nothing is said anyway, and it could overflow.
    mean, half = statistics.fmean(values), min(reach * statistics.pstdev(values), 20)
    return mean - half, mean + half


def _of_the_median(ordered: Sequence[float], alpha: float) -> tuple[float, float] | None:
    """The sign test against a beta mixture, which assumes no distribution."""
    count = len(ordered)

    def is_ruled_out(below: int) -> bool:
        evidence = math.lgamma(below + 0.5) + math.lgamma(count - below + 0.5) - math.lgamma(count + 1)
        return count * math.log(2) + evidence - math.log(math.pi) >= -math.log(alpha)

    outside = sum(1 for _ in itertools.takewhile(is_ruled_out, range(count // 2)))
    return (ordered[outside - 1], ordered[-outside]) if outside else None
