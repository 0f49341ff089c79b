"""What the page's script needs to know, by column. Whatever many runs share is stated once."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.records.older_formats import where_search_ran_out
from harness.records.record import Record, number
from harness.report.analysis.default_columns import RANKINGS, RATIO, TOO_CLOSE, counted_things
from harness.report.analysis.generation import (
    division_of,
    generated_text,
    scored_on,
    setup_keys,
    setup_name,
    speed_in_words,
    token_rate,
)
from harness.report.analysis.headline import CHECKS, SENTENCES, example_counts, what_ran
from harness.report.analysis.keys import assignments, brief_name, setting_text
from harness.report.analysis.losses import loss_with_interval, loss_words
from harness.report.analysis.metrics import METRICS, find_metrics, read_numbers
from harness.report.analysis.overview import Overview
from harness.report.analysis.points import Point
from harness.report.analysis.ranking import DOUBTS, LIMITS, Evidence, Grouping, Ranking, distrust
from harness.report.analysis.table import labels_for, natural
from harness.report.formats.page_columns import pack, pack_exactly, share
from harness.report.formats.page_lead import MOST, PAIRED_NOTE, failure_of, folder_of
from harness.report.formats.page_profiles import profiles_of
from harness.report.formats.page_search import search_data
from harness.system.text import SHARE_DECIMALS, printable_lines

# Beyond this many samples in a page, long runs keep only the extremes of each stretch.
_MOST_SAMPLES = 1_500_000
_MOST_IN_A_RUN, _FEWEST_IN_A_RUN = 2_000, 40
_ERRORS = ("logit_error", "tolerance", "cosine", "max_error", "fail_ratio")
_CHARTED_KEYS = ("batch", "found_batch", "limits.memory", "limits.device_memory")


def _numbers(records: Sequence[Record], section: str, name: str) -> str:
    return pack(read_numbers(records, section, name))


def _thin(samples: list[float], most: int) -> list[float]:
    if len(samples) <= most:
        return samples
    steps = np.array(samples, dtype=float)
    starts = np.linspace(0, len(samples), most // 2, endpoint=False).astype(int)
    extremes: list[float] = np.ravel(
        [np.minimum.reduceat(steps, starts), np.maximum.reduceat(steps, starts)], "F"
    ).tolist()
    return extremes


def _key(name: str, column: list[Any], *, is_shown: bool) -> dict[str, Any]:
    values = sorted(set(column), key=natural)
    indices, labels = {value: index for index, value in enumerate(values)}, labels_for(name, values)
    named = [{name: value} for value in values] if is_shown else []
    return {
        "name": name,
        # How a card writes each value: in the name of a point, and in its title.
        "brief": [each[name] is not None and printable_lines(brief_name(each, each)) for each in named],
        "assigned": [assignments(each, each) for each in named],
        "values": [labels[value] for value in values],
        "places": list(map(indices.__getitem__, column)),
    }


def _runs(points: Sequence[Point]) -> dict[str, Any]:
    runs = [run for point in points for run in point.runs]
    machines = [point.settings["machine"] for point in points for _ in point.runs]
    records = [run.record for run in runs]
    timings = [record.timings for record in records]
    most = max(_FEWEST_IN_A_RUN, min(_MOST_IN_A_RUN, _MOST_SAMPLES // len(runs)))
    samples = [_thin(each.samples_s, most) if each else [] for each in timings]
    hosts = [record.host for record in records]
    warnings = ([[each.kind, each.message, each.remedy] for each in record.warnings] for record in records)
    systems = ((host.name, host.container and host.container.as_dict(), host.variables) for host in hosts)
    commits = [str(record.labels.get("commit") or "") for record in records]
    return {
        "round": [name for point in points for name in point.round_names.values()],
        "started": [record.started_at for record in records],
        "folder": list(map(folder_of, runs)),
        "commit": share(commits, commits),
        "status": [record.status for record in records],
        "reason": [record.reason for record in records],
        "host": share(systems, machines),
        "load": pack([host.load[0] if host.load else None for host in hosts]),
        "median": _numbers(records, "timings", "median_s"),
        "compile": _numbers(records, "timings", "compile_s"),
        "rate": _numbers(records, "timings", "batch_fps"),
        "peak": _numbers(records, "memory", "peak_rss_bytes"),
        "device_peak": _numbers(records, "memory", "device_peak_bytes"),
        "steps": [len(each.samples_s) if each else 0 for each in timings],
        "kept": list(map(len, samples)),
        "samples": pack(list(itertools.chain.from_iterable(samples))),
        "warnings": share(warnings, itertools.repeat("")),
    }


def _shortage(point: Point) -> dict[str, Any] | None:
    """Returns where memory ran out, in a run or in a search for the largest batch."""
    metrics, found = point.runs[-1].record.metrics, None
    if ran_out := [run.record for run in point.runs if run.record.status == "oom"]:
        found = {"batch": point.settings["batch"], **ran_out[0].memory.as_dict()}
    elif too_large := number(metrics.get("smallest_too_large")):
        where = where_search_ran_out(metrics.get("probes"), has_host_limit=bool(point.settings.get("limits.memory")))
        found = {"batch": too_large, "where": where, "phase": "search"}
    if found:
        limit = "limits.device_memory" if found.get("where") == "device" else "limits.memory"
        found["limit_bytes"] = point.settings.get(limit)
    return found


def _points(overview: Overview) -> dict[str, Any]:
    points = overview.points
    telling = [(point.timed or point.runs)[-1] for point in points]
    records = [run.record for run in telling]
    hints = [str(point.settings["lock"]) for point in points]
    installs = ((each.environment.python, each.environment.packages, each.environment.fixes) for each in records)
    checks = [record.correctness for record in records]
    models = [f"{point.settings['model']} {point.settings['framework']}" for point in points]
    intervals = [None if point.has_too_few_rounds else point.interval for point in points]
    return {
        "runs": [len(point.runs) for point in points],
        "status": [point.status for point in points],
        "timed": [len(point.timed) for point in points],
        "check": [point.check for point in points],
        "quality": {index: point.quality.as_dict() for index, point in enumerate(points) if point.quality},
        "marks": [point.marks for point in points],
        "outliers": {index: list(map(p.runs.index, p.outliers)) for index, p in enumerate(points) if p.outliers},
        "low": pack([ends and ends[0] for ends in intervals]),
        "high": pack([ends and ends[1] for ends in intervals]),
        **{key: pack([number(point.settings.get(key)) for point in points]) for key in _CHARTED_KEYS},
        "shortage": {
            index: found
            for index, point in enumerate(points)
            if (point.reason or point.settings["found_batch"]) and (found := _shortage(point))
        },
        "command": list(map(overview.commands.to_repeat, telling)),
        "machine": share((point.machine for point in points), (point.settings["machine"] for point in points)),
        "install": share(installs, hints),
        **{name: _numbers(records, "correctness", name) for name in _ERRORS},
        "gradients": {index: check.gradients.as_dict() for index, check in enumerate(checks) if check.gradients},
        "gpu": {index: record.gpu.as_dict() for index, record in enumerate(records) if record.gpu},
        "energy": {index: record.energy.as_dict() for index, record in enumerate(records) if record.energy},
        "effective": share((record.effective.as_dict() for record in records), hints),
        "kernels": share(map(_kernels, records), models),
        "profile": profiles_of(overview),
        "metrics": {index: record.metrics for index, record in enumerate(records) if record.metrics},
    }


def _kernels(record: Record) -> list[Any]:
    kernels = record.kernels
    return [kernels.note, kernels.switches, kernels.choices] if kernels else [None] * 3


def _scored(overview: Overview) -> dict[int, dict[str, Any]]:
    """Describes each timed point whose loss is known, for the charts of speed against loss."""
    ranking, found = overview.ranking, {}
    groups: dict[tuple[Any, ...], int] = {}
    lengths = {"workload.scored_tokens"}.intersection(overview.keys.varying)
    for index, point in enumerate(overview.points):
        if not (point.timed and (quality := point.quality) and quality.loss is not None):
            continue
        group = (ranking.work[point], quality.measure, scored_on(point))
        work = assignments(point.settings, dict.fromkeys([*ranking.by_step.title_keys, "model.input", *lengths]))
        # Rounded as they are written, so that no point beats another by the rounding of floats.
        loss, *ends = (
            round(each, SHARE_DECIMALS) for each in (quality.loss, *(quality.interval or [quality.loss] * 2))
        )
        found[index] = {
            "group": groups.setdefault(group, len(groups)),
            "title": printable_lines(f"Loss by {quality.measure or 'an unknown measure'}{work and f' at {work}'}."),
            "loss": loss,
            "interval": ends,
            "text": loss_with_interval(quality),
            "limit": point.loss_limit,
            "is_over_limit": point.is_over_limit,
        }
    return found


def _generation(overview: Overview) -> dict[int, dict[str, Any]]:
    """Describes each generating point, for the cards, the panel and the charts against the prompt's length."""
    points = {index: point for index, point in enumerate(overview.points) if point.generates}
    first_token, length = find_metrics(["first_token_s", "prompt_tokens"], list(points.values()))
    texts: dict[tuple[Any, ...], int] = {}
    return {
        index: {
            "names": [setup_name(point, overview.keys, with_batch=each) for each in (False, True)],
            "division": (division := division_of(point)) and division.words,
            "speed": speed_in_words(point),
            "rate": token_rate(point),
            "first_token": first_token.of(point),
            "peak": METRICS["peak_memory"].of(point),
            "device_peak": METRICS["device_memory"].of(point),
            "prompt_tokens": number(length.of(point) or point.settings.get("workload.prompt_tokens")),
            "scored_on": texts.setdefault(scored_on(point), len(texts)),
            "prompt": printable_lines(str(point.settings.get("workload.prompt") or "")),
            "text": printable_lines(generated_text(point) or ""),
        }
        for index, point in points.items()
    }


def page_data(overview: Overview) -> dict[str, Any]:
    """Returns all that the page's script reads."""
    table, keys, points = overview.table, overview.keys, overview.points
    return {
        "keys": [_key(name, keys.columns[name], is_shown=name in keys.shown) for name in keys.varying],
        "shown": [name for name in (*table.row_keys, *table.column_keys) if name in keys.varying],
        "usual": {name: labels_for(name, set(keys.columns[name]))[value] for name, value in table.usual.items()},
        "constant": {name: setting_text(name, value) for name, value in keys.constant.items()},
        "table": {
            "labels": len(table.row_headings),
            "status": table.has_status_column,
            "groups": list(map(printable_lines, table.group_titles())),
            "ratio": next(
                (
                    index
                    for index, each in enumerate(table.measures)
                    if each.metric.words is not None and each.metric.name == RATIO
                ),
                None,
            ),
            "in_setup_names": setup_keys(keys),
            "tags": overview.layout.has_own_metrics,
            "cells": [indices for _, indices in table.rows],
            "measures": [
                measure.texts if measure.is_text else pack([_lowest(value) for value in measure.values])
                for measure in table.measures
            ],
        },
        "lead": lead_data(overview),
        "scored": _scored(overview),
        "generation": _generation(overview),
        "points": _points(overview),
        "runs": _runs(points),
        "search": search_data(overview),
    }


def _lowest(value: float | tuple[float, float] | None) -> float | None:
    return value[0] if isinstance(value, tuple) else value


def _grouping(grouping: Grouping, points: Sequence[Point]) -> dict[str, Any]:
    return {
        "groups": pack_exactly(map(grouping.groups.get, points)),
        "times": pack_exactly(map(grouping.times.get, points)),
        "title_keys": grouping.title_keys,
        "divided": pack_exactly(map(grouping.divided.get, points)),
    }


def _evidence(ranking: Ranking, points: Sequence[Point]) -> dict[str, str]:
    """Packs each field of the evidence but the machine, which the script has among its keys."""
    found = list(map(ranking.evidence.get, points))
    names = (name for name in Evidence._fields if name != "machine")
    return {name: pack_exactly(each and getattr(each, name) for each in found) for name in names}


def _remarks(points: Sequence[Point]) -> list[tuple[str, list[int]]]:
    """Returns each sentence of `what_ran`, with the points that it is about."""
    about: dict[str, list[int]] = {sentence: [] for sentence in what_ran(points)}
    for index, point in enumerate(points if about else ()):
        for sentence in what_ran([point]):
            about[sentence].append(index)
    return [(printable_lines(sentence), indices) for sentence, indices in about.items()]


def lead_data(overview: Overview) -> dict[str, Any]:
    """Returns what the script needs to rank the points that pass its filters, and to word that as Python does."""
    points, ranking = overview.points, overview.ranking
    indices = {point: index for index, point in enumerate(points)}
    things = [counted_things(point) or "" for point in points]
    losses = list(map(loss_words, points))
    return {
        "keys": overview.keys.shown,
        "by_step": _grouping(ranking.by_step, points),
        "by_example": _grouping(ranking.by_example, points),
        "work_but_for_labels": pack_exactly(map(ranking.work_but_for_labels.get, points)),
        "evidence": _evidence(ranking, points),
        "distrust": list(map(distrust, points)),
        "turns": {
            indices[point]: {indices[rival]: judged for rival, judged in turns.items()}
            for point, turns in ranking.turns.items()
        },
        "median": pack_exactly(point.median_s for point in points),
        "things": share(things, things),
        "losses": share((each._asdict() for each in losses), map("".join, losses)),
        "examples": [example_counts([point]) for point in points],
        "has_synthetic_work": [index for index, point in enumerate(points) if point.work_deciding_inputs],
        "remarks": _remarks(points),
        "failures": {index: failure_of(point, overview.keys) for index, point in enumerate(points) if point.has_failed},
        "limits": LIMITS._asdict(),
        "most": MOST,
        "doubts": DOUBTS,
        "rankings": [wording._asdict() for wording in RANKINGS.values()],
        "words": {
            "too_close": TOO_CLOSE,
            "paired": PAIRED_NOTE,
            "checks": CHECKS,
            **SENTENCES,
        },
    }
