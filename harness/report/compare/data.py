"""Comparisons as data, for --json and for the Python API."""

from typing import Any

from harness.compare.gate import GateResult
from harness.compare.result import MEMORIES
from harness.compare.verdicts import ALPHA
from harness.report.analysis.caveats import warnings_of
from harness.report.analysis.metrics import METRICS
from harness.report.analysis.points import Point
from harness.report.compare.comparisons import Comparisons, Match
from harness.report.compare.sentences import MOST_URGENT_FIRST, answer, notes


def _match_data(match: Match, comparisons: Comparisons) -> dict[str, Any]:
    result, judged = match.result, match.result.judged
    return {
        "verdict": result.verdict,
        "ratio": judged and judged.ratio,
        "interval": judged and judged.interval,
        "typical_ratio": result.typical_ratio,
        "pairs": judged and judged.pairs,
        "smallest_visible": judged and judged.smallest_visible,
        "lost_check": result.lost_check,
        "answer": answer(result, comparisons.confidence),
        "point": {key: match.new.settings.get(key) for key in comparisons.label_keys},
        "differences": match.differences,
        "operators": [each.as_dict() for each in result.operator_changes],
    }


def _quality_data(point: Point) -> dict[str, Any]:
    return {name: METRICS[name].of(point) for name in ("loss", "loss_interval", "accuracy")}


def versus_rows(comparisons: Comparisons) -> list[dict[str, Any]]:
    """Describes each comparison that `versus` made, with its sides as `a` and `b`."""
    rows = []
    for match in comparisons.matches:
        result, row = match.result, _match_data(match, comparisons)
        figures = {"median_s": result.medians("timings", "median_s")}
        figures |= {field: result.medians("memory", field) for field in MEMORIES.values()}
        for side, (name, failure) in enumerate(zip("ab", result.failures, strict=True)):
            row[name] = {
                "setting": result.names[side],
                "status": failure.status if failure else "ok",
                "reason": failure and failure.reason,
                **{field: both[side] for field, both in figures.items()},
                **_quality_data((match.base, match.new)[side]),
            }
        rows.append(row | {"pairs": row["pairs"] or 0, "in_turns": bool(result.judged) and not result.why_no_turns})
    return rows


def comparisons_data(comparisons: Comparisons, gate: GateResult | None) -> dict[str, Any]:
    """Returns what --json prints. For `versus`, the comparison that most needs a look stands at the top."""
    if comparisons.sides:
        return _sides_data(comparisons, gate, comparisons.sides.names)
    rows = versus_rows(comparisons)
    said = [*notes(comparisons, gate), *(f"Warning {each}" for each in warnings_of(comparisons.points))]
    most_urgent = min(rows, key=lambda row: MOST_URGENT_FIRST.index(row["verdict"]))
    return most_urgent | {"comparisons": rows, "notes": said, "gate": gate and gate.as_dict()}


def _point_data(point: Point) -> dict[str, Any]:
    return {
        "status": point.status,
        "marks": point.marks,
        "reason": point.reason,
        "median_s": point.median_s,
        "batch_fps": METRICS["batch_fps"].of(point),
        **_quality_data(point),
        "rounds": len(point.times),
        "settings": {key: value for key, value in point.settings.items() if value is not None},
    }


def _sides_data(comparisons: Comparisons, gate: GateResult | None, names: tuple[str, str]) -> dict[str, Any]:
    """Describes two stores, or two values of a key, point by point."""
    points = [
        _match_data(each, comparisons)
        | {
            "p_value": (judged := each.result.judged) and judged.p_value,
            "rounds_needed": judged and judged.rounds_needed,
            "interleaved": bool(judged) and each.result.is_interleaved,
            "status_changed": each.result.status_changed,
            "base": _point_data(each.base),
            "new": _point_data(each.new),
        }
        for each in comparisons.matches
    ]
    alpha = comparisons.criteria.alpha or ALPHA
    return {
        "base": names[0],
        "new": names[1],
        "alpha": alpha,
        "alpha_per_point": min((each.alpha for each in comparisons.results), default=alpha),
        "points": points,
        "differences": [dict(zip(("key", "base", "new", "points"), d, strict=True)) for d in comparisons.differences()],
        "only_in_base": list(map(_point_data, comparisons.only_in_base)),
        "only_in_new": list(map(_point_data, comparisons.only_in_new)),
        "outliers": [each.as_dict() for each in comparisons.outliers()],
        "warnings": warnings_of(comparisons.points),
        "notes": notes(comparisons, gate),
        "gate": gate and gate.as_dict(),
    }
