"""The session that every workload is given, which times its steps or profiles them."""

from __future__ import annotations

import collections
import functools
import gc
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, NoReturn, Protocol, Sequence

from harness.contract.adapter import Adapter, Job, ModelFiles
from harness.contract.events import Events
from harness.contract.medians import per_cycle, precision_of
from harness.worker.loop import Sampler, time_steps
from harness.worker.probes.device import DeviceMemory
from harness.worker.probes.energy import Energy, nvml_counters, rapl_counters
from harness.worker.probes.host import CpuTime, OtherLoad
from harness.worker.probes.nvidia import GpuState, open_card

_WARMUP_S, _MOST_WARMUP = 0.5, 5
# A trace grows with every step.
_PROFILED_S, _FEWEST, _MOST = 1.5, 2, 30


class Probe(Protocol):
    """Something that is started before the timed steps and stopped after them."""

    def start(self) -> None: ...

    def stop(self) -> dict[str, Any]:
        """Returns its readings, which go to the parent as events."""


class ProfileFinished(BaseException):
    """Leaves the workload, whose answers the timed run has handed over already."""


@dataclass(frozen=True)
class Session:
    """A job, with its adapter and its pipe to the parent."""

    job: Job
    events: Events
    adapter: Adapter

    def model(self) -> ModelFiles:
        return ModelFiles(self.job, self.adapter.whole_operators)

    def measure(self, cycle: Sequence[Callable[[], Any]], *, looks_for_rare_steps: bool = False) -> list[float]:
        """Warms up, times these steps in turn, and sends the results."""
        job, events = self.job, self.events
        if job.profiles:
            _take_profile(cycle, self.adapter, events)
        card = open_card(job)
        memory, energy = DeviceMemory(self.adapter, card, events), Energy(nvml_counters(card) + rapl_counters())
        memory.require_within_limit()
        probes: list[Probe] = [memory, OtherLoad(), *([GpuState(card)] if card else []), energy, CpuTime()]
        take = functools.partial(time_steps, cycle)
        sampler = Sampler(take, len(cycle), job.measure, energy.shortest_window_s, looks_for_rare_steps)
        # What import and compile left behind is not for the steps' collections to walk through.
        gc.freeze()
        with events.phase("warmup"):
            warmup, steady = sampler.warm_up()
        with events.phase("steps"):
            samples = None
            if job.turns_address:
                from harness.worker.loop import Turns

                turns = Turns(job.turns_address, take, len(cycle))
                samples, readings = _watched(turns.serve, probes)
                readings.update(turns_cpu_s=readings.get("steps_cpu_s"), steps_cpu_s=turns.cpu_s)
            if samples is None:
                samples, readings = _watched(sampler.measure, probes)
        precision = precision_of(per_cycle(samples, len(cycle)))
        events.send(warmup_samples_s=warmup, steady=steady, samples_s=samples, precision=precision, **readings)
        return list(samples)


def _watched(measure: Callable[[], Any], probes: Sequence[Probe]) -> tuple[Any, dict[str, Any]]:
    """Returns the samples and the probes' readings. The last probe is the nearest to the steps at both ends."""
    for probe in probes:
        probe.start()
    return measure(), {name: value for probe in reversed(probes) for name, value in probe.stop().items()}


def _take_profile(cycle: Sequence[Callable[[], Any]], adapter: Adapter, events: Events) -> NoReturn:
    """Profiles a few steps, sends each operator's time per step, and leaves the workload."""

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
    raise ProfileFinished
