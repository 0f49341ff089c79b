"""What the page shows of profiles: where a point's step goes, and which operators differ from another point's."""

import collections
from typing import Any

from harness.compare.result import ComparisonResult
from harness.records.profiles import OperatorChange, by_type, changed_operators, operator_shares, why_no_profile
from harness.report.analysis.overview import Overview
from harness.report.analysis.points import Point
from harness.report.analysis.ranking import DOUBTS, Ranking, find_doubt

_MOST_TYPES = 12


def has_profile(point: Point) -> bool:
    """Tells whether one of a point's rounds has operators with their shares of the step."""
    return any(record.profile and operator_shares([record]) for record in point.records)


def _bases(profiled: list[Point], ranking: Ranking) -> dict[Point, Point]:
    """Finds for each point the fastest other one that does the same work, whatever its labels, in its framework.

    Each framework has operators of its own, so two frameworks' profiles have nothing to hold against each other.
    """
    groups = collections.defaultdict(list)
    for point in profiled:
        if (work := ranking.work_but_for_labels.get(point)) is not None:
            groups[work, point.settings["framework"]].append(point)
    bases: dict[Point, Point] = {}
    for group in groups.values():
        fastest, *others = sorted(group, key=lambda point: point.median_s or 0)
        if others:
            bases |= dict.fromkeys(others, fastest) | {fastest: others[0]}
    return bases


def _changes(base: Point, new: Point, ranking: Ranking) -> tuple[list[OperatorChange], str | None]:
    """Returns the operators that changed, or else the name of the doubt that the two points' times differ at all."""
    assert base.median_s and new.median_s
    if new in ranking.turns.get(base, {}):
        result = ComparisonResult([base.records, new.records])
        return result.operator_changes, result.verdict if result.verdict in DOUBTS else None
    ratio = new.median_s / base.median_s
    leader, rival = (base, new) if ratio >= 1 else (new, base)
    doubt = find_doubt(ranking.evidence[leader], ranking.evidence[rival], max(ratio, 1 / ratio), None)
    return [] if doubt else changed_operators(base.records, new.records, base.median_s, ratio), doubt


def profiles_of(overview: Overview) -> dict[int, dict[str, Any]]:
    """Describes each point for which a profile was asked. One that got none has only the reason."""
    indices = {point: index for index, point in enumerate(overview.points) if any(r.profile for r in point.records)}
    shares = {point: found for point in indices if (found := operator_shares(point.records))}
    bases = _bases(list(shares), overview.ranking)
    described: dict[int, dict[str, Any]] = {}
    for point, index in indices.items():
        if point not in shares:
            described[index] = {"note": " ".join(why_no_profile(point.records))}
            continue
        types = [[each.type, each.count, each.share, each.largest] for each in by_type(shares[point])[:_MOST_TYPES]]
        described[index] = {"types": types, "accounted": sum(shares[point].values())}
        if base := bases.get(point):
            changes, doubt = _changes(base, point, overview.ranking)
            listed = [each.as_dict() for each in changes[:_MOST_TYPES]]
            described[index]["against"] = {"base": indices[base], "changes": listed, "doubt": doubt}
    return described
