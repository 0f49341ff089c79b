"""The table that closes a sweep: a row for each point."""

import collections
import os
import statistics
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.cli.tables import print_table
from harness.config.workloads import declared_metrics
from harness.contract.medians import SAMPLES_FOR_PERCENTILE
from harness.launch.outcomes import Outcome
from harness.printable import one_line
from harness.results.axes import flat_request, format_setting, varying_keys
from harness.results.fields import number
from harness.results.rounds import across_rounds
from harness.units import format_bytes, format_seconds

_STATED_ONCE = ("framework", "version", "model", "workload", "dtype", "device", "batch", "threads")
_METRICS = {name: metric for name, metric in declared_metrics().items() if metric.heading}
_PEAKS = {"device peak": "device_peak_bytes", "peak": "peak_rss_bytes"}
_MOST_ROWS = 200


def print_points(outcomes: list[Outcome]) -> None:
    by_point: dict[str, list[Outcome]] = collections.defaultdict(list)
    for outcome in outcomes:
        by_point[outcome.record["point_id"]].append(outcome)
    if len(by_point) <= _MOST_ROWS:
        _print_points(list(by_point.values()))
        if any(outcome.record.get("profile") for outcome in outcomes):
            from harness.cli.profiles import print_profiles

            print_profiles([[each.record for each in rounds] for rounds in by_point.values()])
    else:
        print(f"{len(by_point):,} points are too many to show here. `python -m harness report` filters them.")


def print_totals(outcomes: list[Outcome]) -> None:
    counts = collections.Counter(outcome.status for outcome in outcomes)
    print(", ".join(f"{count:,} {status}" for status, count in counts.items()), end=". ")
    folders = [outcome.folder for outcome in outcomes]
    sweeps = {folder.parent for folder in folders}
    places = folders if len(folders) == 1 else sweeps if len(sweeps) == 1 else {sweep.parent for sweep in sweeps}
    print(f"Record{'s' * (len(folders) > 1)}: {', '.join(sorted(map(_near, places)))}", flush=True)
    _print_warnings(outcomes)


def _print_points(points: list[list[Outcome]]) -> None:
    requests = [flat_request(rounds[0].record["request"]) | {"round": None} for rounds in points]
    keys = varying_keys(requests)
    same = {name: requests[0][name] for name in _STATED_ONCE if len({request[name] for request in requests}) == 1}
    print(
        textwrap.fill(" ".join(f"{name}={value}" for name, value in same.items() if value is not None), 79), end="\n\n"
    )
    figures = [_figures(rounds) for rounds in points]
    present = dict.fromkeys(name for each in figures for name in each)
    shown = [name for name in _figure_names(present) if name in present]
    rows = [
        [
            *(format_setting(name, request.get(name)) for name in keys),
            _status(rounds),
            *(found.get(name, "-") for name in shown),
        ]
        for request, rounds, found in zip(requests, points, figures, strict=True)
    ]
    print_table([*keys, "status", *shown], rows, numeric=set(shown) - {"check"})
    if "95%" in shown:
        several = any(len(rounds) > 1 for rounds in points)
        print(
            "\n95%: "
            + (
                "of the median, across rounds."
                if several
                else "within one process. Processes differ more: rounds=6 shows how much."
            ),
            end="",
        )
    print()


def _figure_names(present: Iterable[str]) -> list[str]:
    """The metrics stand between the times and the memory."""
    first = ["median ms", "95%", *(f"p{percent} ms" for percent in SAMPLES_FOR_PERCENTILE), "Batch FPS"]
    last = [*_PEAKS, "cosine", "check"]
    return [*first, *(name for name in present if name not in first + last), *last]


def _status(rounds: list[Outcome]) -> str:
    counts = collections.Counter(outcome.status for outcome in rounds)
    text = ", ".join(status if len(rounds) == 1 else f"{count} {status}" for status, count in counts.items())
    if expect := rounds[0].expect:
        text += (
            " (expected)" if all(each.succeeds for each in rounds) else f" (expected {' or '.join(expect.statuses)})"
        )
    return text


def _figures(rounds: list[Outcome]) -> dict[str, str]:
    records = [outcome.record for outcome in rounds]
    found = {}
    for heading, name in _PEAKS.items():
        if peaks := [peak for record in records if (peak := number(record["memory"].get(name)))]:
            found[heading] = format_bytes(int(max(peaks)))
    if not (timed := [record for record in records if record["timings"]]):
        return found
    summary = across_rounds([record["timings"]["median_s"] for record in timed])
    found["median ms"] = _figure(summary.median_s * 1000)
    found["Batch FPS"] = _figure(statistics.median(record["timings"]["batch_fps"] or 0 for record in timed))
    if len(rounds) == 1 and (precision := timed[0]["timings"].get("precision")) is not None:
        found["95%"] = f"±{precision:.1%}"
    elif summary.ci95_s:
        found["95%"] = "-".join(_figure(bound * 1000) for bound in summary.ci95_s)
    if percent := timed[0]["request"]["params"].get("measure.percentile"):
        found[f"p{percent} ms"] = _figure(1000 * statistics.median(each["timings"][f"p{percent}_s"] for each in timed))
    for name, latest in timed[-1]["metrics"].items() if timed[0]["request"]["workload"] == "script" else ():
        numbers = [value for record in timed if (value := number(record["metrics"].get(name))) is not None]
        heading = f"metrics.{name}" if name in ("status", *_figure_names(())) else name
        found[one_line(heading)] = _metric(statistics.median(numbers), "") if numbers else one_line(str(latest))
    for name, metric in _METRICS.items():
        if values := [value for record in timed if (value := number(record["metrics"].get(name))) is not None]:
            found[str(metric.heading)] = _metric(statistics.median(values), metric.unit)
    cosines = [record["correctness"].get("cosine") for record in timed if record["request"]["dtype"] == "int8"]
    if cosines and None not in cosines:
        found["cosine"] = f"{min(cosines):.4f}"
    passed = {record["correctness"]["passed"] for record in timed}
    return found | {"check": "FAIL" if False in passed else "unchecked" if None in passed else "pass"}


def _print_warnings(outcomes: list[Outcome]) -> None:
    by_kind: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
    for warning in (warning for outcome in outcomes for warning in outcome.record.get("warnings", [])):
        by_kind[warning["kind"]].append(warning)
    for first, *others in by_kind.values():
        more = f" ({len(others):,} more run{'s' * (len(others) > 1)} like it)" if others else ""
        print(textwrap.fill(f"warning{more}: {first['message']} {first['remedy']}", 79), file=sys.stderr)


def _near(folder: Path) -> str:
    return one_line(os.path.relpath(folder) if folder.is_relative_to(Path.cwd()) else str(folder))


def _metric(value: float, unit: str) -> str:
    if unit in ("s", "bytes"):
        return format_seconds(value) if unit == "s" else format_bytes(value)
    return f"{value:.0%}" if unit == "0 to 1" else f"{value:,.0f}" if value == int(value) else _figure(value)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:#.3g}".rstrip(".")
