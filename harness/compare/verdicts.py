"""The verdicts of a comparison, and the figures that one rests on."""

import math
from collections.abc import Sequence

from harness.frozen import Frozen

FASTER, SLOWER, NOT_COMPARED = "faster", "slower", "not compared"
# Pairs can show that two sides are the same. Rounds can only fail to show a difference.
SAME, UNDECIDED = "same", "undecided"
NO_DIFFERENCE, TOO_FEW = "no difference found", "too few rounds"
# The chance of any false verdict in a call, and the share within which two sides are the same.
ALPHA, WITHIN = 0.01, 0.02

Interval = tuple[float, float]


class Judgement(Frozen):
    """A verdict on one figure of two sides, such as their time."""

    verdict: str
    # B's over A's.
    ratio: float
    # None while the pairs or rounds are too few.
    interval: Interval | None
    # How many pairs it rests on. None for rounds.
    pairs: int | None = None
    # Two-sided, and not corrected for the number of points. None for pairs.
    p_value: float | None = None
    # For each side, with `too few rounds`.
    rounds_needed: int | None = None

    @property
    def smallest_visible(self) -> float | None:
        """About the smallest change that would have got a verdict, as a share."""
        return self.interval and math.sqrt(self.interval[1] / self.interval[0]) - 1

    def is_above(self, ratio: float) -> bool:
        """Tells whether the whole interval lies above a ratio."""
        return self.verdict != TOO_FEW and self.interval is not None and self.interval[0] > ratio

    def is_at_most(self, ratio: float) -> bool:
        """Tells whether the interval rules out anything above a ratio."""
        return self.verdict != TOO_FEW and self.interval is not None and self.interval[1] <= ratio

    def is_clear_of(self, ratios: Sequence[float]) -> bool:
        """Tells whether the interval rules out each of these ratios."""
        return all(self.is_above(each) or self.is_at_most(each) for each in ratios)
