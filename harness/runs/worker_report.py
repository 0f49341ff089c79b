"""What a worker told, and how it ended."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any

import msgspec

from harness.credentials import Secrets
from harness.processes.supervise import Ending


class WorkerFacts(msgspec.Struct, frozen=True):
    """Its events, merged. A worker that failed has told only some."""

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
    steady: bool | None = None
    precision: float | None = None
    examples_per_step: float | None = None
    other_load: float | None = None
    peak_rss_bytes: int | None = None
    modules: dict[str, dict[str, str]] = {}
    # These come from adapters, and go to the record as they are.
    device_peak_bytes: Any = None
    effective: dict[str, Any] = {}
    kernels: dict[str, Any] | None = None
    metrics: Any = None


def read_events(received: bytes | bytearray, secrets: Secrets) -> WorkerFacts:
    merged: dict[str, Any] = {}
    for line in received.splitlines():
        # A worker that is killed may leave half a line. A record can't hold NaN.
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            event = json.loads(line, parse_constant=lambda _: None)
            # These arrive piece by piece.
            for name in event.keys() & {"metrics", "modules"}:
                event[name] = merged.get(name, {}) | event[name]
            merged |= event
    merged |= {name: secrets.scrubbed(value) for name, value in merged.items() if not name.endswith("samples_s")}
    return msgspec.convert(merged, WorkerFacts)


@dataclass(frozen=True)
class WorkerReport:
    facts: WorkerFacts
    ending: Ending

    @property
    def finished(self) -> bool:
        return self.facts.finished and self.ending.returncode == 0 and self.ending.stopped_for in (None, "timeout")
