"""The timed loop."""

from __future__ import annotations

import time
from typing import Any, Callable


def time_steps(run: Callable[[], Any], count: int) -> list[float]:
    """Each step's result is dropped within its own time, so two steps' outputs are never held at once."""
    clock = time.perf_counter
    samples = []
    for _ in range(count):
        start = clock()
        run()
        samples.append(clock() - start)
    return samples
