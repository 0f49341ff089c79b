"""What the page says first: the winners with the ratios to them, the failures, and the verdicts of `versus`.

This is the top as it stands without JavaScript. assets/lead.js draws it for the rows that pass the filters.
"""

import itertools
from typing import Any
from urllib.parse import urlencode

from harness.records.reading import StoredRun
from harness.report.analysis.default_columns import TOO_CLOSE, times_as_long
from harness.report.analysis.generation import setup_name
from harness.report.analysis.headline import (
    closing_lines,
    failures_in_words,
    kind_of_failure,
    more_rankings,
    ranked_value,
    sentences_on_loss,
    title_of,
    with_loss,
)
from harness.report.analysis.keys import Keys, assignments, brief_name
from harness.report.analysis.overview import Overview
from harness.report.analysis.points import Point
from harness.report.analysis.ranking import Contest, Ranking
from harness.report.compare.comparisons import result_of_versus, runs_of_versus
from harness.report.compare.sentences import answer, changes_in_words
from harness.system.text import format_count, printable_lines

MOST = {"cards": 6, "entrants": 4, "failures": 3, "verdicts": 50}
PAIRED_NOTE = "Where two took turns, the ratio is that of their pairs."
_LONGEST_REASON = 280


def folder_of(run: StoredRun) -> str:
    """Returns a run's folder within its store."""
    return f"{run.record.sweep_id}/{run.path.rpartition('/')[2]}"


def mark_of(point: Point, ranking: Ranking) -> str:
    """Returns the CSS class of a winner, or of a point that is too close to call."""
    return "best" if point in ranking.winners else "close" if point in ranking.too_close else ""


def _link(point: Point) -> str:
    """Returns the link that opens a point's row."""
    return "#" + urlencode({"open": folder_of(point.runs[0])}, errors="replace")


def _card(contest: Contest, ranking: Ranking) -> dict[str, Any]:
    def name(point: Point) -> str:
        if contest.division:
            return setup_name(point, ranking.keys, with_batch=ranking.by_throughput)
        return brief_name(point.settings, contest.naming_keys)

    entrants = [
        {
            "name": name(point) + (f" ({', '.join(point.marks)})" if point.marks else ""),
            "link": _link(point),
            "figure": with_loss(ranked_value(point, ranking).removesuffix(" a step"), point),
            "ratio": times_as_long(ratio),
            "mark": mark_of(point, ranking),
        }
        for point, ratio in itertools.islice(contest.ratios.items(), MOST["entrants"])
    ]
    notes = [contest.why_too_close] if contest.doubts else []
    notes += sentences_on_loss(contest, MOST["entrants"])
    if contest.has_paired_ratios:
        notes.append(PAIRED_NOTE)
    if (more := len(contest.ratios) - MOST["entrants"]) > 0:
        notes.append(f"The table has {format_count(more, 'more point')}.")
    title = title_of(contest, ranking) + (f": {TOO_CLOSE} to call" if contest.doubts else "")
    return {"title": title, "entrants": entrants, "note": " ".join(notes)}


def _order_of_failure(point: Point) -> int:
    """Ranks a failure. A wrong answer matters most, and what a framework never claimed to do matters least."""
    return {"wrong": 0, "unsupported": 2}.get(point.status, 1)


def failure_of(point: Point, keys: Keys) -> dict[str, Any]:
    """Describes a failed point for the top of the page."""
    outcome = point.explained
    return {
        "name": printable_lines(brief_name(point.settings, keys.shown or ["model", "framework"])),
        "outcome": printable_lines(outcome if len(outcome) <= _LONGEST_REASON else f"{outcome[:_LONGEST_REASON]}..."),
        "kind": kind_of_failure(point),
        "order": _order_of_failure(point),
    }


def lead_of(overview: Overview) -> dict[str, Any]:
    """Returns the cards, the sentence and the failures at the top of the page."""
    points, ranking = overview.points, overview.ranking
    failed = sorted((point for point in points if point.has_failed), key=_order_of_failure)
    return {
        "cards": [_card(contest, ranking) for contest in ranking.contests[: MOST["cards"]]],
        "sentence": " ".join([*more_rankings(ranking, MOST["cards"]), *closing_lines(points, ranking)]),
        "failure_count": failures_in_words(points),
        "failures": [failure_of(point, overview.keys) | {"link": _link(point)} for point in failed[: MOST["failures"]]],
    }


def verdicts_of(overview: Overview) -> list[dict[str, Any]]:
    """Returns each comparison in the store, oldest first: where it holds, what it found, and each side's points."""
    points = overview.points
    indices = {run: index for index, point in enumerate(points) for run in point.runs if run.record.pair}
    # What the table leaves unsaid in most rows, a verdict does too, but never its model.
    usual = {key: value for key, value in overview.table.usual.items() if not key.startswith("model.")}
    verdicts = []
    for runs in runs_of_versus(sorted(indices, key=lambda run: run.record.started_at)):
        sides = [sorted({indices[run] for run in side}) for side in runs]
        first, *others = (points[index].settings for side in sides for index in side)
        shared = [key for key in overview.keys.shown if all(each.get(key) == first.get(key) for each in others)]
        named = [key for key in shared if key not in usual or first.get(key) != usual[key]]
        result = result_of_versus(runs)
        said = {"answer": answer(result), "operators": changes_in_words(result.operator_changes)}
        verdicts.append({"where": assignments(first, named), "sides": sides, **said})
    return verdicts
