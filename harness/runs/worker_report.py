"""What a worker reported in its events, and how its process ended."""

import contextlib
import json
from typing import Any

import msgspec

from harness.frozen import Frozen
from harness.records.record import Energy
from harness.system.supervise import ProcessExit
from harness.system.text import format_seconds


class EnergyWindow(Frozen):
    """The joules that all timed steps used, by part, and the time over which they were counted."""

    joules: dict[str, float]
    window_s: float
    shortest_window_s: float

    def per_step(self, steps: int) -> Energy:
        """Returns the energy of one step, with a note if the window was too short for the counter."""
        note = None
        if self.window_s < self.shortest_window_s:
            note = (
                f"The steps took {format_seconds(self.window_s)}, and the counter needs "
                f"{format_seconds(self.shortest_window_s)}. Raise measure.steps or measure.max_time."
            )
        device_j, cpu_j = (self.joules[part] / steps if self.joules.get(part) else None for part in ("device", "cpu"))
        return Energy(device_j=device_j, cpu_j=cpu_j, window_s=self.window_s, note=note)


class ProfileFacts(Frozen):
    """What the profiler saw."""

    steps: int
    step_s: float
    # Each one's type, name, and seconds in a step.
    operators: list[tuple[str, str, float]]


class WorkerFacts(Frozen):
    """A worker's events, merged. One that failed has sent only some."""

    system: dict[str, str | None] = {}
    # Where it last was. None before the import.
    phase: str | None = None
    finished: bool = False
    unsupported: str | None = None
    error: str = ""
    traceback: str = ""
    import_s: float | None = None
    load_s: float | None = None
    compile_s: float | None = None
    warmup_samples_s: list[float] = []
    samples_s: list[float] = []
    steps_cpu_s: float | None = None
    # The CPU time including the untimed steps of its turns, and the wall time over which that was measured.
    turns_cpu_s: float | None = None
    watched_s: float | None = None
    steady: bool | None = None
    precision: float | None = None
    examples_per_step: float | None = None
    other_load: float | None = None
    energy: EnergyWindow | None = None
    profile: ProfileFacts | None = None
    gpu: dict[str, Any] = {}
    peak_rss_bytes: int | None = None
    largest_child_bytes: int = 0
    memory_kills: int = 0
    modules: dict[str, dict[str, str]] = {}
    packages: dict[str, str] = {}
    # These come from adapters, and go to the record as they are.
    device_peak_bytes: Any = None
    effective: dict[str, Any] = {}
    kernels: dict[str, Any] | None = None
    metrics: Any = None


def read_events(received: bytes | bytearray) -> WorkerFacts:
    """Merges the lines of JSON that a worker sent. A later value replaces an earlier one."""
    merged: dict[str, Any] = {}
    for line in received.splitlines():
        # A worker that is killed may leave half a line. A record can't hold NaN.
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            event = json.loads(line, parse_constant=lambda _: None)
            # These arrive piece by piece.
            for name in event.keys() & {"metrics", "modules"}:
                event[name] = merged.get(name, {}) | event[name]
            merged |= event
    return msgspec.convert(merged, WorkerFacts)


class WorkerReport(Frozen):
    """All that is known of one worker once it has ended."""

    facts: WorkerFacts
    process_exit: ProcessExit

    @property
    def finished(self) -> bool:
        """Tells whether the worker did all its work, and ended cleanly."""
        return (
            self.facts.finished
            and self.process_exit.returncode == 0
            and self.process_exit.stopped_for in (None, "timeout")
        )
