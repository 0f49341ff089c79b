"""The comparisons of one call, each with the two points that it is about."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from harness.compare.paired_test import FINALIST, SETUP
from harness.compare.result import AS_MEASURED, ComparisonResult, Criteria
from harness.compare.verdicts import ALPHA
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.records.axes import format_setting
from harness.records.reading import StoredRun
from harness.report.analysis.caveats import Outlier, describe_outlier
from harness.report.analysis.commands import Commands
from harness.report.analysis.filters import Filters, find_key, keys_in, select
from harness.report.analysis.keys import Keys, in_order
from harness.report.analysis.points import Point, gather_points
from harness.report.analysis.table import order_of
from harness.report.compare.pairing import Sides, differences_of, may_differ, pair_up
from harness.system.text import one_line


class Match(Frozen):
    """One comparison, and the points of its sides."""

    base: Point
    new: Point
    result: ComparisonResult
    # The key whose two values the sides are, unless they are two stores.
    key: str | None
    # What else differs. By key: the two values.
    differences: dict[str, tuple[Any, Any]]


class Comparisons(Frozen):
    """All the comparisons of one call, and the points that found no partner."""

    matches: list[Match]
    # The keys that tell the matches apart.
    label_keys: list[str]
    criteria: Criteria
    # None if `versus` chose the partners.
    sides: Sides | None = None
    only_in_base: list[Point] = []
    only_in_new: list[Point] = []

    @property
    def results(self) -> list[ComparisonResult]:
        return [each.result for each in self.matches]

    @property
    def points(self) -> list[Point]:
        """The points that have a partner."""
        return list(dict.fromkeys(point for each in self.matches for point in (each.base, each.new)))

    @property
    def keys(self) -> Keys:
        return Keys(self.points or [*self.only_in_base, *self.only_in_new])

    @property
    def confidence(self) -> str:
        """The confidence of all the intervals together."""
        return f"{(1 - (self.criteria.alpha or ALPHA)) * 100:g}%"

    def differences(self) -> list[tuple[str, Any, Any, int]]:
        """Returns each key that differs, with its two values and the number of matches that it concerns."""
        counts = collections.Counter((key, *both) for each in self.matches for key, both in each.differences.items())
        return [(key, ours, theirs, count) for (key, ours, theirs), count in counts.items()]

    def outliers(self) -> list[Outlier]:
        """Describes the outlying rounds of every compared point."""
        commands = Commands()
        named = {
            pair: None for each in self.matches for pair in zip((each.base, each.new), each.result.names, strict=True)
        }
        return [describe_outlier(point, self.label_keys, commands, name) for point, name in named if point.outliers]


def telling_keys(*sides: Iterable[Point]) -> list[str]:
    """Returns the keys that tell the points of one side apart."""
    return in_order({key for side in sides if side for key in Keys(dict.fromkeys(side)).shown})


def _share_alpha(criteria: Criteria, count: int) -> Criteria:
    """Applies Bonferroni's correction, which keeps every interval in step with its verdict."""
    return criteria.replace(alpha=(criteria.alpha or ALPHA) / max(count, 1))


def compare_sides(sides: Sides, criteria: Criteria, ignored: Sequence[str] = ()) -> Comparisons:
    """Compares each point with its partner on the other side."""
    compared, present = [sides.by] if sides.by else [], keys_in([*sides.base, *sides.new])
    partners = pair_up(sides.base, sides.new, [*compared, *(find_key(key, present) for key in ignored)])
    paired = dict.fromkeys(point for pair in partners for point in pair)
    varying = Keys(paired).varying
    label_keys = telling_keys(*zip(*partners, strict=True))
    timed = sum(all(each.status == "ok" and each.times for each in pair) for pair in partners)
    for_each = _share_alpha(criteria, timed)
    matches = []
    for base, new in partners:
        records = [[run.record for run in point.runs] for point in (base, new)]
        result = ComparisonResult(records, sides.names, for_each)
        if result.pairs and not criteria.alpha:
            result = ComparisonResult(records, sides.names, criteria)
        matches.append(Match(base, new, result, sides.by, differences_of(base, new, varying, compared)))

    def values(match: Match) -> tuple[Any, ...]:
        return tuple(point.settings.get(key) for point in (match.base, match.new) for key in label_keys)

    order = order_of(list(map(values, matches)))
    matches.sort(key=lambda match: order(values(match)))
    lonely = ([point for point in side if point not in paired] for side in (sides.base, sides.new))
    return Comparisons(matches, label_keys, criteria, sides, *lonely)


def how_to_pair(sides: Sides) -> str:
    """Gives the remedy for sides that have no point in common."""
    if not (sides.base and sides.new):
        return "The filters leave one side empty. Leave one out."
    apart = [
        key
        for key in Keys([*sides.base, *sides.new]).shown
        if key != sides.by and not {p.settings.get(key) for p in sides.base} & {p.settings.get(key) for p in sides.new}
    ]
    if not (strict := [key for key in apart if not may_differ(key)]):
        return "Measure the same points on both sides, or pick among the candidates with --where."
    return one_line(f"The sides differ in {', '.join(strict)}. To compare anyway, add --ignore {','.join(strict)}.")


def runs_of_versus(runs: Iterable[StoredRun]) -> list[tuple[list[StoredRun], list[StoredRun]]]:
    """Returns A's and B's runs for each comparison, oldest first. A pair of `tune`'s finalists is none."""
    by_id: dict[str, tuple[list[StoredRun], list[StoredRun]]] = collections.defaultdict(lambda: ([], []))
    for run in runs:
        if (pair := run.record.pair) and pair.key != FINALIST:
            by_id[pair.versus][pair.side != "A"].append(run)
    return [sides for sides in by_id.values() if all(sides)]


def result_of_versus(sides: Sequence[Sequence[StoredRun]], criteria: Criteria = AS_MEASURED) -> ComparisonResult:
    """Judges one comparison of `versus` from A's and B's runs."""
    asked = sides[0][-1].record.pair
    assert asked
    key, values = asked.key, [*map(str, asked.values), "?", "?"][:2]
    if key == "workload.prompt":
        values = [format_setting(key, each) for each in values]
    names = values if key == SETUP else [f"{key}={value}" for value in values]
    return ComparisonResult([[run.record for run in side] for side in sides], names, criteria)


def comparisons_of_versus(
    runs: Iterable[StoredRun],
    criteria: Criteria = AS_MEASURED,
    filters: Filters = (),
    problems: list[str] | None = None,
) -> Comparisons:
    """Finds the comparisons that `versus` made, oldest first."""
    whole = runs_of_versus(runs)
    gathered = gather_points(*(side for sides in whole for side in sides))
    points = select(gathered, filters, [] if problems is None else problems) if whole else []
    kept = [(sides, a[-1], b[-1]) for sides, a, b in zip(whole, points[::2], points[1::2], strict=True) if a and b]
    for_each, matches = _share_alpha(criteria, len(kept)) if criteria.alpha else criteria, []
    for sides, base, new in kept:
        key = pair.key if (pair := sides[0][-1].record.pair) else ""
        matches.append(Match(base, new, result_of_versus(sides, for_each), key, _differences(key, base, new)))
    # What a comparison's sides differ in is in their names already.
    label_keys = [
        key
        for key in telling_keys([each.base for each in matches])
        if any(each.base.settings.get(key) == each.new.settings.get(key) for each in matches)
    ]
    return Comparisons(matches, label_keys, criteria)


def _differences(compared_key: str, ours: Point, theirs: Point) -> dict[str, tuple[Any, Any]]:
    """Finds what differs beside the key and what follows from it. A version need not bring another NumPy."""
    keys = in_order(keys_in([ours, theirs]))
    try:
        compared = [find_key(compared_key, set(keys))]
    except UsageError:
        # Both values may be ones that no record states, such as the default.
        compared = []
    found = {
        key: both
        for key, both in differences_of(ours, theirs, keys, compared).items()
        # An adapter leaves out what its framework can't tell.
        if not (key.startswith("effective.") and None in both)
    }
    before, now = (point.runs[-1].record.environment.packages or {} for point in (ours, theirs))
    changed = {name: (before[name], now[name]) for name in before if name in now and before[name] != now[name]}
    own = (ours.settings["version"], theirs.settings["version"])
    return found | {
        name: changed[name] for name in ("python", "numpy", *sorted(changed)) if changed.get(name, own) != own
    }
