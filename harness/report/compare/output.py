"""A comparison as text, and as JSON."""

import collections
import dataclasses
from typing import Any

from harness.report.analysis.figures import FIGURES
from harness.report.analysis.findings import warnings_of
from harness.report.analysis.keys import assignments, setting_text
from harness.report.analysis.points import Point
from harness.report.compare.comparison import Comparison, Match
from harness.report.compare.gate import Gate
from harness.report.compare.verdicts import TOO_FEW, Judgement
from harness.report.formats.exports import as_json
from harness.report.formats.grid import Grid
from harness.report.formats.terminal import draw, outlier_section, paragraph, pointer_to_more, section
from harness.report.operators import changes_in_words
from harness.report.text import format_interval, format_number, format_ratio
from harness.results.pairs import NOT_COMPARED
from harness.units import counted

_MOST_LISTED = 30


def _verdict(match: Match) -> str:
    return match.judgement.verdict if match.judgement else NOT_COMPARED


def _time(point: Point, factor: float) -> str:
    if point.median_s is None:
        return point.status
    marks = [mark for mark in point.marks if mark in ("wrong", "emulated")]
    return (f"({', '.join(marks)}) " if marks else "") + format_number(point.median_s * factor)


def _interval(judgement: Judgement) -> str:
    """With too few rounds it can span any factor, and the verdict says why there is none."""
    return "" if judgement.verdict == TOO_FEW else format_interval(judgement.interval or ())


def _row(match: Match, keys: list[str], factor: float) -> list[str]:
    pair = (match.base, match.new)
    labels = [" -> ".join(dict.fromkeys(setting_text(key, point.settings.get(key)) for point in pair)) for key in keys]
    ratio, interval = "-", "-"
    if judgement := match.judgement:
        ratio = format_ratio(judgement.ratio)
        interval = _interval(judgement) or "-"
    return [*labels, ratio, interval, _verdict(match), *(_time(point, factor) for point in pair)]


def _rounds(match: Match) -> str:
    return " and ".join(dict.fromkeys(str(len(point.times)) for point in (match.base, match.new)))


def _round_counts(comparison: Comparison) -> set[str]:
    return {_rounds(match) for match in comparison.matches if match.judgement}


def _table(comparison: Comparison, width: int | None) -> str:
    keys, matches = comparison.label_keys, comparison.matches
    quickest = min((time for match in matches for time in match.base.times + match.new.times), default=0)
    unit, factor = ("(ms)", 1000) if quickest < 0.1 else ("(s)", 1)
    headings = [["ratio"], ["interval"], ["verdict"], ["base", unit], ["new", unit]]
    numeric = [*[False] * len(keys), True, True, False, True, True]
    rows = [_row(match, keys, factor) for match in matches]
    if len(_round_counts(comparison)) > 1:
        headings.append(["rounds"])
        numeric.append(True)
        rows = [[*row, _rounds(match)] for row, match in zip(rows, matches, strict=True)]
    return draw(Grid([*([key] for key in keys), *headings], rows, numeric, len(keys)), width)


def _name(point: Point, keys: list[str]) -> str:
    return assignments(point.settings, keys or ["model", "workload", "framework", "dtype", "batch"])


def _listing(title: str, lines: list[str]) -> str:
    more = [f"And {len(lines) - _MOST_LISTED:,} more, which --json lists."] if len(lines) > _MOST_LISTED else []
    return section(title, (paragraph(line, "  ", "  ") for line in [*lines[:_MOST_LISTED], *more]))


def _differences(comparison: Comparison) -> list[str]:
    return [
        f"{key}: {setting_text(key, ours)} -> {setting_text(key, theirs)}"
        + (f" ({counted(count, 'point')})" if count < len(comparison.matches) else "")
        for key, ours, theirs, count in comparison.differences()
    ]


def _method(comparison: Comparison) -> str:
    many = f" for all {comparison.judged:,} points together" if comparison.judged > 1 else ""
    counts = _round_counts(comparison)
    rounds = f" Rounds a side: {counts.pop()}." if len(counts) == 1 else ""
    return (
        "The ratio is the new step time over the base's, so above 1 is slower. "
        f"The confidence is {(1 - comparison.alpha) * 100:g}%{many}.{rounds}"
    )


def _headline(comparison: Comparison) -> str:
    matches = comparison.matches
    if len(matches) != 1:
        verdicts = collections.Counter(map(_verdict, matches)).most_common()
        tally = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts)
        return f"Verdicts: {tally}." if tally else ""
    if not (judgement := matches[0].judgement):
        return f"Verdict: {NOT_COMPARED}. Base is {matches[0].base.status}, and new is {matches[0].new.status}."
    interval = f" ({ends})" if (ends := _interval(judgement)) else ""
    return f"Verdict: {judgement.verdict}. New takes {format_ratio(judgement.ratio)} times as long{interval}."


def _explanations(comparison: Comparison) -> list[str]:
    stated = comparison.keys.stated
    machines = {setting_text("machine", each.settings["machine"]): each.machine for each in comparison.paired}
    facts = [
        f"Throughout: {assignments(stated, stated)}",
        *(f"Machine {name}: {machine.description}" for name, machine in machines.items()),
    ]
    return [
        "\n".join(map(paragraph, facts)),
        outlier_section(comparison.outliers()),
        _listing("Warnings:", warnings_of(comparison.paired, comparison.keys.shown)),
        paragraph(_method(comparison), hanging="") if comparison.judged else "",
    ]


def _in_brief(comparison: Comparison) -> str:
    chosen, outliers = comparison.keys.not_default, sum(len(point.outliers) for point in comparison.paired)
    closing = (f"{counted(outliers, 'outlying round')}. " if outliers else "") + pointer_to_more(comparison.paired)
    return "\n".join(map(paragraph, filter(None, [assignments(chosen, chosen), closing])))


def comparison_text(comparison: Comparison, gate: Gate | None, width: int | None, *, explains: bool) -> str:
    sides = comparison.sides
    changes = [
        f"{_name(match.new, comparison.label_keys)}: {match.base.outcome} -> {match.new.explained}"
        for match in comparison.matches
        if match.status_changed
    ]
    operators = [
        f"{_name(match.new, comparison.label_keys)}: {changes_in_words(found)}"
        for match in comparison.matches
        if (found := match.operator_changes)
    ]
    lonely = {"base": comparison.only_in_base, "new": comparison.only_in_new}
    heading = [_headline(comparison), gate.message if gate else "", f"Base: {sides.names[0]}", f"New: {sides.names[1]}"]
    blocks = [
        "\n".join(map(paragraph, filter(None, heading))),
        _table(comparison, width) if comparison.matches else "",
        "\n".join(paragraph(note, hanging="") for note in comparison.notes() if comparison.judged),
        _listing("Operators that changed:", operators),
        _listing("What else differs:", _differences(comparison)),
        _listing("Changes of status:", changes),
        *(
            _listing(
                f"Without a partner, only in {side}:",
                [f"{_name(p, comparison.naming_keys)} ({p.status})" for p in points],
            )
            for side, points in lonely.items()
        ),
        *(_explanations(comparison) if explains else [_in_brief(comparison)]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _described(point: Point) -> dict[str, Any]:
    return {
        "status": point.status,
        "marks": point.marks,
        "reason": point.reason,
        "median_s": point.median_s,
        "batch_fps": FIGURES["batch_fps"].of(point),
        "rounds": len(point.times),
        "settings": {key: value for key, value in point.settings.items() if value is not None},
    }


def _match_data(match: Match, keys: list[str]) -> dict[str, Any]:
    unjudged = {"ratio": None, "interval": None, "p_value": None, "verdict": NOT_COMPARED, "rounds_needed": None}
    return {
        "point": {key: match.new.settings.get(key) for key in keys},
        **(dataclasses.asdict(match.judgement) if match.judgement else unjudged),
        "interleaved": match.interleaved,
        "pairs": match.paired and match.paired.pairs,
        "status_changed": match.status_changed,
        "differences": match.differences,
        "operators": list(map(dataclasses.asdict, match.operator_changes)),
        "base": _described(match.base),
        "new": _described(match.new),
    }


def comparison_json(comparison: Comparison, gate: Gate | None, problems: list[str]) -> str:
    return as_json(
        {
            "base": comparison.sides.names[0],
            "new": comparison.sides.names[1],
            "alpha": comparison.alpha,
            "alpha_per_point": comparison.alpha_each,
            "points": [_match_data(match, comparison.label_keys) for match in comparison.matches],
            "differences": [
                dict(zip(("key", "base", "new", "points"), each, strict=True)) for each in comparison.differences()
            ],
            "only_in_base": list(map(_described, comparison.only_in_base)),
            "only_in_new": list(map(_described, comparison.only_in_new)),
            "outliers": list(map(dataclasses.asdict, comparison.outliers())),
            "warnings": warnings_of(comparison.paired),
            "notes": comparison.notes(),
            "skipped": problems,
            "gate": gate and dataclasses.asdict(gate),
        }
    )
