"""What every workload is given, and the phases that they share."""

from __future__ import annotations

import contextlib
import gc
import time
from dataclasses import dataclass
from typing import Any, Callable, Iterator

from harness.worker.adapter import Adapter
from harness.worker.events import Events
from harness.worker.job import Job
from harness.worker.timing import time_steps


@contextlib.contextmanager
def phase(events: Events, name: str) -> Iterator[None]:
    """Tell the parent where we are, in case we die there, and afterwards how long it took."""
    events.send(phase=name)
    start = time.perf_counter()
    yield
    events.send(**{f"{name}_s": time.perf_counter() - start})


@dataclass(frozen=True)
class Session:
    job: Job
    events: Events
    adapter: Adapter

    def phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        return phase(self.events, name)

    def measure(self, run: Callable[[], Any]) -> None:
        # What import and compile left behind is not the steps' garbage to collect.
        gc.collect()
        with self.phase("warmup"):
            warmup = time_steps(run, self.job.measure["warmup"])
        with self.phase("steps"):
            samples = time_steps(run, self.job.measure["steps"])
        self.events.send(warmup_samples_s=warmup, samples_s=samples)
