"""The 95% interval of a loss, and how many examples would bring it within a limit."""

import math
from collections.abc import Callable

from scipy import optimize, special

from harness.contract.tensors import Array

_Z = 1.959964
_MOST_NEEDED = 10**9
# Gives the interval that this many examples would have, if they fared as those that were scored.
IntervalAt = Callable[[int], tuple[float, float]]


def of_changed_answers(worse: float, better: float) -> IntervalAt:
    """Returns the interval of the share of answers that got `worse`, less the share that got `better`.

    This is Tango's score interval for paired proportions. Unlike a normal one, it is wide when no answer has changed.
    """

    def deviation(loss: float) -> float:
        """Returns one example's standard deviation, at the likeliest shares that give this loss."""
        linear = (2 - worse + better) * loss - worse - better
        likeliest_better = (math.sqrt(max(linear**2 + 8 * better * loss * (1 - loss), 0)) - linear) / 4
        return math.sqrt(max(2 * likeliest_better + loss * (1 - loss), 0))

    def end(sign: int, count: int) -> float:
        def excess(loss: float) -> float:
            return abs(worse - better - loss) * math.sqrt(count) - _Z * deviation(loss)

        # Where nothing has changed, the estimate itself is a root too.
        nearest = worse - better + sign * 1e-13
        return float(optimize.brentq(excess, nearest, sign)) if sign * nearest < 1 else sign

    return lambda count: (end(-1, count), end(1, count))


def of_a_mean(losses: Array) -> IntervalAt:
    """Returns Student's interval for the mean of each example's loss. No such loss is below zero."""
    mean, deviation = float(losses.mean()), float(losses.std(ddof=1))

    def interval(count: int) -> tuple[float, float]:
        half = float(special.stdtrit(count - 1, 0.975)) * deviation / math.sqrt(count)
        return max(mean - half, 0.0), mean + half

    return interval


def examples_needed(interval: IntervalAt, count: int, limit: float) -> int | None:
    """Returns the fewest examples, more than `count`, whose interval would end within the limit. None if none would."""
    if interval(_MOST_NEEDED)[1] > limit:
        return None
    too_few, enough = count, _MOST_NEEDED
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if interval(middle)[1] <= limit else (middle, enough)
    return enough
