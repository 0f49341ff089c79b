"""What every workload is given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Sequence

from harness.contract.adapter import Adapter, Job, ModelFiles
from harness.contract.events import Events
from harness.worker.loop import measure_steps
from harness.worker.probes.device import DeviceMemory
from harness.worker.probes.host import OtherLoad


@dataclass(frozen=True)
class Session:
    job: Job
    events: Events
    adapter: Adapter

    def model(self) -> ModelFiles:
        return ModelFiles(self.job, self.adapter.whole_operators)

    def measure(self, cycle: Sequence[Callable[[], Any]]) -> list[float]:
        """Times these steps in turn, and tells the parent."""
        return measure_steps(cycle, self.job.measure, [OtherLoad(), DeviceMemory(self.adapter)], self.events)
