"""What a report says before anything else, in whole sentences."""

import collections
from collections.abc import Sequence

from harness.report.analysis.glance import throughput_of
from harness.report.analysis.keys import assignments
from harness.report.analysis.points import Point
from harness.report.analysis.standings import Contest, Standings
from harness.units import counted, format_seconds

_MOST_CONTESTS = 4
_CHECKS = {"wrong": "but the answers are wrong", "unchecked": "and the answers are unchecked"}


def title_of(contest: Contest, standings: Standings) -> str:
    is_checked = "unchecked" not in contest.winner.marks
    if standings.by_throughput:
        title = "Highest throughput" if is_checked else "Highest throughput (unchecked)"
    else:
        title = "Fastest correct" if is_checked else "Fastest (unchecked)"
    return f"{title} at {contest.work}" if contest.work else title


def figure_of(point: Point, standings: Standings) -> str:
    """The one that the points were ranked by."""
    return (standings.by_throughput and throughput_of(point)) or f"{format_seconds(point.median_s or 0)} a step"


def _of_a_contest(contest: Contest, standings: Standings) -> str:
    winner = contest.winner
    emulated = ", emulated" if "emulated" in winner.marks else ""
    close = " The next is too close to call." if contest.is_close else ""
    name = assignments(winner.settings, contest.naming_keys) or "the defaults"
    return f"{title_of(contest, standings)}: {name}, {figure_of(winner, standings)}{emulated}.{close}"


def _of_one_point(point: Point) -> str:
    if point.median_s is None:
        return f"The run ended {point.status}."
    rate = f" ({throughput})" if (throughput := throughput_of(point)) else ""
    check = next((said for mark, said in _CHECKS.items() if mark in point.marks), "and the answers are right")
    return f"A step takes {format_seconds(point.median_s)}{rate}, {check}."


def failures_in_words(points: Sequence[Point]) -> str:
    failed = [point for point in points if point.has_failed]
    kinds = collections.Counter("with a failed round" if point.status == "ok" else point.status for point in failed)
    listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    return f"{len(failed):,} of {counted(len(points), 'point')} failed: {listed}." if failed else ""


def without_a_contest(points: Sequence[Point]) -> str:
    if len(points) == 1:
        return _of_one_point(points[0])
    times = sorted(point.median_s for point in points if point.status == "ok" and point.median_s)
    if not times:
        return "No point has a valid timing."
    span = " to ".join(dict.fromkeys(map(format_seconds, (times[0], times[-1]))))
    if len(times) == 1:
        return f"Only one point has a valid timing, of {span} a step."
    return f"A step takes {span}. The points do different work, so none is ranked."


def answer_lines(points: Sequence[Point], standings: Standings) -> list[str]:
    lines = [_of_a_contest(contest, standings) for contest in standings.contests[:_MOST_CONTESTS]]
    if (more := len(standings.contests) - _MOST_CONTESTS) > 0:
        lines.append(f"The table marks {counted(more, 'more winner')}.")
    return lines or [without_a_contest(points)]
