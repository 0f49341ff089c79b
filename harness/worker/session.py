"""What every workload is given, and the measuring that they share."""

from __future__ import annotations

import functools
import gc
from dataclasses import dataclass
from typing import Any, Callable, Sequence

from harness.worker.adapter import Adapter
from harness.worker.events import Events
from harness.worker.job import Job
from harness.worker.sampling import Sampler, per_cycle, precision_of
from harness.worker.self_report import cpu_counters, other_load
from harness.worker.timing import time_steps


@dataclass(frozen=True)
class Session:
    job: Job
    events: Events
    adapter: Adapter

    def measure(self, cycle: Sequence[Callable[[], Any]]) -> list[float]:
        sampler = Sampler(functools.partial(time_steps, cycle), len(cycle), self.job.measure)
        # What import and compile left behind is not for the steps' collections to walk through.
        gc.freeze()
        with self.events.phase("warmup"):
            warmup, steady = sampler.warm_up()
        with self.events.phase("steps"):
            before = cpu_counters()
            samples = sampler.measure()
            after = cpu_counters()
        self.events.send(
            warmup_samples_s=warmup,
            steady=steady,
            samples_s=samples,
            precision=precision_of(per_cycle(samples, len(cycle))),
            other_load=other_load(before, after),
        )
        return samples
