"""Takes a few steps under the framework's profiler. This is all that the worker then does."""

from __future__ import annotations

import collections
from pathlib import Path
from typing import Any, Callable, NoReturn, Sequence

from harness.contract.adapter import Adapter
from harness.contract.events import Events
from harness.worker.loop import time_steps

_WARMUP_S, _MOST_WARMUP = 0.5, 5
# A trace grows with every step.
_PROFILED_S, _FEWEST, _MOST = 1.5, 2, 30


class PassOver(BaseException):
    """Leaves the workload, whose answers the timed run has handed over already."""


def take_profile(cycle: Sequence[Callable[[], Any]], adapter: Adapter, events: Events) -> NoReturn:
    def one_cycle() -> float:
        return sum(time_steps(cycle, len(cycle)))

    with events.phase("profile"):
        warmup = [one_cycle()]
        while len(warmup) < _MOST_WARMUP and sum(warmup) < _WARMUP_S:
            warmup.append(one_cycle())
        count = max(_FEWEST, min(_MOST, int(_PROFILED_S / max(warmup[-1], 1e-9))))
        taken: list[float] = []

        def take_steps() -> None:
            taken.extend(one_cycle() for _ in range(count))

        totals: dict[tuple[str, str], float] = collections.defaultdict(float)
        assert adapter.job.trace_file
        for operator in adapter.profile(take_steps, Path(adapter.job.trace_file)):
            totals[str(operator.type), str(operator.name)] += float(operator.seconds)
    if not taken:
        raise RuntimeError("the adapter's profile method never called take_steps")
    steps = len(taken) * len(cycle)
    operators = [(*names, seconds / steps) for names, seconds in totals.items() if seconds > 0]
    events.send(profile={"steps": steps, "step_s": sum(taken) / steps, "operators": operators})
    raise PassOver
