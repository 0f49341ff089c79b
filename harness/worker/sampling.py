"""When to stop warming up, and when to stop measuring."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import median
from typing import Any, Callable, Mapping, Sequence

# Times that many steps.
Take = Callable[[int], Sequence[float]]

_WINDOW = 3
_FEWEST = 10
_MOST = 100_000
# Looking again only after this much more keeps the looks few, and with them the chance of stopping on a lucky run.
_GROWTH = 0.25
_WARMUP_SHARE_OF_TIME = 0.5


def median_interval(samples: Sequence[float]) -> list[float] | None:
    """A 95% interval of the median from order statistics, which assumes no distribution. It needs six samples."""
    count = len(samples)
    if count > 1000:
        outside = math.floor((count - 1.96 * math.sqrt(count)) / 2)
    else:
        outside, tail = 0, 1
        while 2 * tail / 2**count <= 0.05:
            outside += 1
            tail += math.comb(count, outside)
    ordered = sorted(samples)
    return [ordered[outside - 1], ordered[-outside]] if outside else None


def per_cycle(samples: Sequence[float], cycle: int) -> list[float]:
    """Steps at different batches can't be compared, but whole turns through the batches can."""
    return [sum(samples[start : start + cycle]) for start in range(0, len(samples) - cycle + 1, cycle)]


def precision_of(samples: Sequence[float]) -> float | None:
    """Half the width of the median's interval, as a share of the median."""
    interval = median_interval(samples)
    return (interval[1] - interval[0]) / 2 / median(samples) if interval and interval[0] > 0 else None


@dataclass(frozen=True)
class Sampler:
    take: Take
    cycle: int
    # The keys of `measure`.
    settings: Mapping[str, Any]

    def warm_up(self) -> tuple[list[float], bool | None]:
        """The steps, and whether they had stopped getting faster. For a fixed count that is not judged."""
        if self.settings["warmup"] is not None:
            return list(self.take(self.settings["warmup"])), None
        return self._until(self._is_steady, 2 * _WINDOW, self.settings["max_time"] * _WARMUP_SHARE_OF_TIME)

    def measure(self) -> list[float]:
        if self.settings["steps"] is not None:
            return list(self.take(self.settings["steps"]))
        return self._until(self._is_precise, _FEWEST, self.settings["max_time"])[0]

    def _is_steady(self, turns: list[float]) -> bool:
        # The windows widen as it goes on, so that a long slow decline is still seen.
        window = max(_WINDOW, len(turns) // 3)
        earlier, later = median(turns[-2 * window : -window]), median(turns[-window:])
        return bool(later >= earlier * (1 - self.settings["precision"]))

    def _is_precise(self, turns: list[float]) -> bool:
        return bool((precision_of(turns) or 0) <= self.settings["precision"])

    def _until(self, enough: Callable[[list[float]], bool], fewest: int, seconds: float) -> tuple[list[float], bool]:
        samples: list[float] = []
        spent, next_look = 0.0, fewest
        while spent < seconds and len(samples) < _MOST:
            turn = self.take(self.cycle)
            samples += turn
            spent += sum(turn)
            if len(samples) >= next_look * self.cycle:
                if enough(per_cycle(samples, self.cycle)):
                    return samples, True
                next_look += max(2, int(next_look * _GROWTH))
        return samples, False
