"""Finds the largest batch that fits. Each probe is a whole run in a fresh worker, as a real one is."""

import contextlib
from collections.abc import Callable
from typing import Any

from harness.config.spec import MOST_BATCH, MeasureSpec, RunSpec
from harness.plan.resume import ResumableRuns
from harness.records.record import TIMED, Memory, RecordParser
from harness.runs.pipeline import measure
from harness.runs.record import Start, make_record
from harness.search.search import middle
from harness.stages import STOPPED_FROM_OUTSIDE, Built, Planned, RunResult
from harness.system.atomic_files import write_atomically
from harness.system.text import format_bytes

# Allocators settle within their first few steps.
_FEW_STEPS = MeasureSpec(steps=2, warmup=0)
# The record that an unfinished search would leave. Not even SIGKILL loses its probes then.
_SO_FAR = "search.json"
Probe = dict[str, Any]


def find_max_batch(built: Built, announce: Callable[[str], None]) -> RunResult:
    """Doubles and then halves the batch until the largest that fits is found, and returns its timed run."""
    run, probes = built.planned, _earlier_probes(built.planned)
    if probes:
        announce(f"Resuming the search after {len(probes)} of its probes")
    try:
        while True:
            batch, is_timed = _next_batch(probes, run.spec)
            spec = run.spec.replace(batch=batch)
            spec = spec if is_timed else spec.replace(measure=_FEW_STEPS, profile=False)
            result = measure(Built(run.replace(spec=spec), built.site), announce)
            if (status := result.status.name) == "interrupted":
                return RunResult(result.status, metrics={"probes": probes})
            probes.append(_probe(batch, result))
            announce(f"  batch {batch:,}: {_in_brief(probes[-1])}")
            found = is_timed and status in TIMED
            if found or _bounds(probes)[1] == 1 or status not in (*TIMED, "oom"):
                (run.folder / _SO_FAR).unlink(missing_ok=True)
                return _conclude(result, probes, found=found)
            so_far = RunResult(STOPPED_FROM_OUTSIDE, metrics={"probes": probes}, modules=result.modules)
            write_atomically(run.folder / _SO_FAR, make_record(run, built.site, so_far, Start()).to_json())
    except KeyboardInterrupt:
        return RunResult(STOPPED_FROM_OUTSIDE, metrics={"probes": probes})


def _conclude(result: RunResult, probes: list[Probe], *, found: bool) -> RunResult:
    batch, status = probes[-1]["batch"], result.status
    search = {"max_batch": batch if found else None, "smallest_too_large": _bounds(probes)[1], "probes": probes}
    if not found:
        status = status.replace(reason=f"At batch {batch}: {status.reason}")
    return result.replace(status=status, metrics=result.metrics | search)


def _bounds(probes: list[Probe]) -> tuple[int, int | None]:
    """Returns the largest batch that is known to fit, and the smallest that is known not to."""
    too_large = min((each["batch"] for each in probes if each["status"] == "oom"), default=None)
    fitted = (each["batch"] for each in probes if each["status"] in TIMED)
    return max((each for each in fitted if too_large is None or each < too_large), default=0), too_large


def _next_batch(probes: list[Probe], spec: RunSpec) -> tuple[int, bool]:
    """Returns the next batch, and whether it gets the timed run. If that runs out, the search goes on below it."""
    if not probes:
        return spec.batch, False
    fits, too_large = _bounds(probes)
    if too_large is None:
        return min(fits * 2, MOST_BATCH), fits == MOST_BATCH
    if too_large - fits > fits * spec.workload.options.get("resolution", 0) and (batch := middle(fits, too_large)):
        return batch, False
    return fits, True


def _probe(batch: int, result: RunResult) -> Probe:
    memory = result.memory or Memory()
    told = {name: getattr(memory, name) for name in ("peak_rss_bytes", "device_peak_bytes", "where")}
    return {"batch": batch, "status": result.status.name, **told}


def _in_brief(probe: Probe) -> str:
    if probe["status"] not in TIMED:
        return f"out of {probe['where']} memory" if probe["where"] else str(probe["status"])
    if peak := probe["device_peak_bytes"]:
        return f"fits, in {format_bytes(peak)} of device memory"
    return f"fits, in {format_bytes(probe['peak_rss_bytes'])}" if probe["peak_rss_bytes"] else "fits"


def _earlier_probes(run: Planned) -> list[Probe]:
    """Returns the probes of this run's furthest unfinished search. A requeued job finds its own without `resume`."""
    files = run.spec.output.glob(f"*/*/{_SO_FAR}") if run.spec.resume else [run.folder / _SO_FAR]
    here, searches = ResumableRuns([], on_this_host=True), []
    for file in files:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            record = RecordParser().parse(file.read_bytes())
            is_same = (record.point_id, record.request.round) == (run.point_id, run.request.round)
            probes = record.metrics["probes"]
            if is_same and here.has_conditions_of(run, record) and _next_batch(probes, run.spec)[0] > 0:
                searches.append(probes)
    return max(searches, key=len, default=[])
