"""The table that closes a sweep."""

import collections
import os
import textwrap
from pathlib import Path

from harness.cli.tables import print_table
from harness.execution.sweep import Outcome, SweepResult
from harness.results.axes import flat_request, format_setting, varying_keys
from harness.units import format_bytes

_STATED_ONCE = ("framework", "version", "model", "workload", "dtype", "device", "batch", "threads")
_FIGURES = ("median ms", "FPS", "peak")


def print_summary(result: SweepResult) -> None:
    if not (outcomes := result.outcomes):
        return
    requests = [flat_request(outcome.record["request"]) for outcome in outcomes]
    keys = varying_keys(requests)
    constant = [
        name
        for name in _STATED_ONCE
        if len({request[name] for request in requests}) == 1 and requests[0][name] is not None
    ]
    print(textwrap.fill(" ".join(f"{name}={format_setting(name, requests[0][name])}" for name in constant), 79))
    print()
    rows = [
        [*(format_setting(name, request.get(name)) for name in keys), *_cells(outcome)]
        for request, outcome in zip(requests, outcomes, strict=True)
    ]
    print_table([*keys, "status", *_FIGURES, "check"], rows, numeric=_FIGURES)
    counts = collections.Counter(outcome.status for outcome in outcomes)
    print("\n" + ", ".join(f"{count} {status}" for status, count in counts.items()), end=". ")
    folders = [outcome.folder for outcome in outcomes]
    places = {_near(folder if len(folders) == 1 else folder.parent): None for folder in folders}
    print(f"Record{'s' * (len(folders) > 1)}: {', '.join(places)}")


def _near(folder: Path) -> str:
    return os.path.relpath(folder) if folder.is_relative_to(Path.cwd()) else str(folder)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 999.5 else f"{value:#.3g}".rstrip(".")


def _cells(outcome: Outcome) -> list[str]:
    record = outcome.record
    timings, peak = record["timings"], record["memory"]["peak_rss_bytes"]
    status = outcome.status
    if outcome.expect:
        status += " (expected)" if outcome.succeeds else f" (expected {' or '.join(outcome.expect)})"
    check = {True: "pass", False: "FAIL", None: "unchecked" if timings else "-"}[record["correctness"]["passed"]]
    figures = [timings["median_s"] * 1000, timings["fps"]] if timings else [None, None]
    return [status, *map(_figure, figures), format_bytes(peak) if peak else "-", check]
