"""The timed loop."""

from __future__ import annotations

import itertools
import time
from typing import Any, Callable, Sequence


def time_steps(cycle: Sequence[Callable[[], Any]], count: int) -> list[float]:
    """Each step's result is dropped within its own time, so two steps' outputs are never held at once."""
    clock = time.perf_counter
    samples = []
    for run in itertools.islice(itertools.cycle(cycle), count):
        start = clock()
        run()
        samples.append(clock() - start)
    return samples
