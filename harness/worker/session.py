"""What every workload is given, and the measuring that they share."""

from __future__ import annotations

import gc
from dataclasses import dataclass
from typing import Any, Callable, Sequence

from harness.worker.adapter import Adapter
from harness.worker.events import Events
from harness.worker.job import Job
from harness.worker.timing import time_steps


@dataclass(frozen=True)
class Session:
    job: Job
    events: Events
    adapter: Adapter

    def measure(self, cycle: Sequence[Callable[[], Any]]) -> list[float]:
        # What import and compile left behind is not the steps' garbage to collect.
        gc.collect()
        with self.events.phase("warmup"):
            warmup = time_steps(cycle, self.job.measure["warmup"])
        with self.events.phase("steps"):
            samples = time_steps(cycle, self.job.measure["steps"])
        self.events.send(warmup_samples_s=warmup, samples_s=samples)
        return samples
