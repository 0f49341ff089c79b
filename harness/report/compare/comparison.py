"""Compares two sets of points: verdicts, what else differs, and whether a gate opens."""

import collections
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.errors import UsageError
from harness.printable import one_line
from harness.report.analysis.commands import Commands
from harness.report.analysis.filters import Filters, find_key, keys_in, meant_values, no_such_value, select
from harness.report.analysis.findings import Outlier, find_outliers
from harness.report.analysis.keys import find_keys, in_order, setting_text
from harness.report.analysis.points import Point, gather
from harness.report.analysis.stores import Store, open_stores
from harness.report.analysis.table import order_of
from harness.report.compare.gate import TOO_LITTLE_TO_JUDGE, Gate
from harness.report.compare.pairing import Pair, differences_of, may_differ, pair_up
from harness.report.compare.verdicts import MIN_EFFECT, NO_DIFFERENCE, TOO_FEW, Judgement, are_interleaved, judge
from harness.report.text import first_few
from harness.results.fields import number
from harness.results.matchups import paired_verdict
from harness.results.pairs import ALPHA, SAME, SLOWER, PairedVerdict
from harness.results.profiles import OperatorChange, changed_operators
from harness.results.reading import StoredRun
from harness.units import counted

_CHANGES_THE_WORK = ("batch", "workload.batches", "workload.items")


@dataclass(frozen=True)
class Sides:
    base: list[Point]
    new: list[Point]
    names: tuple[str, str]
    # The key that is compared, if the sides are two of its values.
    by: str | None = None
    notes: list[str] = field(default_factory=list)


def two_stores(base: Store, new: Store, filters: Filters, problems: list[str]) -> Sides:
    runs, notes = [open_stores([store], problems) for store in (base, new)], []
    if shared := _shared(runs[0], runs[1]):
        notes.append(f"The stores share {counted(len(shared), 'run')}.")
        for side, whole in enumerate(runs):
            if own := [run for run in whole if _identity(run) not in shared]:
                runs[side] = own
                notes[0] += f" {('BASE', 'NEW')[side]} is taken without them."
    ours, theirs = select(gather(*runs), filters, problems)
    return Sides(ours, theirs, (str(base), str(new)), notes=notes)


def _identity(run: StoredRun) -> tuple[str, str, str]:
    return run.record["started_at"], run.record["sweep_id"], run.record["point_id"]


def _shared(base: list[StoredRun], new: list[StoredRun]) -> set[tuple[str, str, str]]:
    """Where one store lies inside the other, or began as its copy. Stores that only overlap are taken as they are."""
    records = {_identity(run): run.record for run in base}
    shared = {_identity(run) for run in new if records.get(_identity(run)) == run.record}
    return shared if len(shared) in (len(base), len(new)) else set()


def two_values(stores: Sequence[Store], by: tuple[str, list[str]], filters: Filters, problems: list[str]) -> Sides:
    if len(by[1]) != 2:
        raise UsageError(one_line(f"--by takes two values, the base first: --by {by[0]}=A,B."))
    [points] = select(gather(open_stores(stores, problems)), filters, problems)
    key = find_key(by[0], keys_in(points))
    present = {point.settings.get(key) for point in points}
    meant = [meant_values(key, written, present) for written in by[1]]
    for written, values in zip(by[1], meant, strict=True):
        if not values:
            raise no_such_value(key, written, present)
    if both := meant[0] & meant[1]:
        same = setting_text(key, both.pop())
        raise UsageError(one_line(f"'{by[1][0]}' and '{by[1][1]}' both mean {key}={same}. Give two different values."))
    base, new = ([point for point in points if point.settings.get(key) in values] for values in meant)
    first, second = (f"{key}={first_few(sorted(setting_text(key, each) for each in values))}" for values in meant)
    return Sides(base, new, (first, second), key)


@dataclass(frozen=True)
class Match:
    base: Point
    new: Point
    # By key: the two values.
    differences: dict[str, tuple[Any, Any]]
    # None unless both sides have timings of right answers.
    judgement: Judgement | None
    interleaved: bool
    # If the judgement is that of pairs which `versus` measured.
    paired: PairedVerdict | None = None

    @property
    def operator_changes(self) -> list[OperatorChange]:
        """Where both sides have profiles, unless no difference was found."""
        if not (self.judgement and self.base.median_s) or self.judgement.verdict in (SAME, NO_DIFFERENCE):
            return []
        return changed_operators(self.base.records, self.new.records, self.base.median_s, self.judgement.ratio)

    @property
    def status_changed(self) -> bool:
        return _statuses(self.base) != _statuses(self.new)

    @property
    def no_longer_runs(self) -> bool:
        """A round that was stopped from outside says nothing about the point."""
        worked = self.base.status in ("ok", "prepared")
        return worked and bool(_statuses(self.new) - _statuses(self.base) - {"ok", "interrupted"})


def _statuses(point: Point) -> set[str]:
    return {run.record["status"] for run in point.runs}


def _can_be_judged(pair: Pair) -> bool:
    return all(point.status == "ok" and point.times for point in pair)


def _times(point: Point) -> list[float]:
    """A search that finds a larger batch has longer steps without being slower."""
    batch = number(point.settings["found_batch"]) or 0
    return [time / batch for time in point.times] if batch > 0 else point.times


def _telling_keys(*sides: Sequence[Point]) -> list[str]:
    """What tells the points of one side apart."""
    found = (find_keys([point.settings for point in dict.fromkeys(side)]) for side in sides if side)
    return in_order({key for keys in found for key in keys.shown})


class Comparison:
    def __init__(
        self, sides: Sides, ignored: Sequence[str] = (), alpha: float | None = None, min_effect: float | None = None
    ) -> None:
        """Unless it is given, a minimum effect applies only to sides that were not interleaved."""
        self.sides, self.alpha, self.min_effect, self._is_alpha_given = sides, alpha or ALPHA, min_effect, bool(alpha)
        everything = [*sides.base, *sides.new]
        self._compared = [sides.by] if sides.by else []
        present = keys_in(everything)
        pairs = pair_up(sides.base, sides.new, [*self._compared, *(find_key(key, present) for key in ignored)])
        self.judged = sum(map(_can_be_judged, pairs))
        self.paired = list(dict.fromkeys(point for pair in pairs for point in pair))
        self.keys = find_keys([point.settings for point in self.paired or everything])
        self.label_keys = _telling_keys(*zip(*pairs, strict=True))
        self.matches = self._sorted([self._match(pair) for pair in pairs])
        paired = set(self.paired)
        self.only_in_base = [point for point in sides.base if point not in paired]
        self.only_in_new = [point for point in sides.new if point not in paired]

    @property
    def alpha_each(self) -> float:
        """Bonferroni's correction, which keeps every interval in step with its verdict."""
        return self.alpha / max(self.judged, 1)

    @functools.cached_property
    def naming_keys(self) -> list[str]:
        """Enough for the points without a partner too."""
        return _telling_keys(self.sides.base, self.sides.new)

    def _sorted(self, matches: list[Match]) -> list[Match]:
        def values(match: Match) -> tuple[Any, ...]:
            return tuple(point.settings.get(key) for point in (match.base, match.new) for key in self.label_keys)

        order = order_of(list(map(values, matches)))
        return sorted(matches, key=lambda match: order(values(match)))

    def _match(self, pair: Pair) -> Match:
        base, new = pair
        differences = differences_of(base, new, self.keys.varying, self._compared)
        if not _can_be_judged(pair):
            return Match(base, new, differences, None, False)
        if paired := paired_verdict(
            base.records, new.records, self.alpha_each if self._is_alpha_given else None, self.min_effect or None
        ):
            return Match(
                base, new, differences, Judgement(paired.ratio, paired.interval, None, paired.verdict), True, paired
            )
        starts = [[run.record["started_at"] for run in point.timed] for point in pair]
        interleaved = are_interleaved(*starts)
        min_effect = self.min_effect if self.min_effect is not None else 0 if interleaved else MIN_EFFECT
        return Match(base, new, differences, judge(_times(base), _times(new), self.alpha_each, min_effect), interleaved)

    def differences(self) -> list[tuple[str, Any, Any, int]]:
        """Each key with its two values, and the number of points that it concerns."""
        counts = collections.Counter(
            (key, *values) for match in self.matches for key, values in match.differences.items()
        )
        return [(key, ours, theirs, count) for (key, ours, theirs), count in counts.items()]

    def how_to_pair(self) -> str:
        """For sides that have no point in common."""
        if not (self.sides.base and self.sides.new):
            return "The filters leave one side empty. Leave one out."
        apart = [
            key
            for key in self.keys.shown
            if key != self.sides.by
            and not {p.settings.get(key) for p in self.sides.base} & {p.settings.get(key) for p in self.sides.new}
        ]
        if not (strict := [key for key in apart if not may_differ(key)]):
            return "Measure the same points on both sides, or pick among the candidates with --where."
        return one_line(f"The sides differ in {', '.join(strict)}. To compare anyway, add --ignore {','.join(strict)}.")

    def outliers(self) -> list[Outlier]:
        commands, found = Commands(), []
        for side, name in enumerate(self.sides.names):
            points = dict.fromkeys((match.base, match.new)[side] for match in self.matches)
            found += find_outliers(points, self.label_keys, commands, prefix=name)
        return found

    def notes(self) -> list[str]:
        notes = list(self.sides.notes)
        judged = [(match, match.judgement) for match in self.matches if match.judgement]
        apart = [match for match, judgement in judged if not match.interleaved and judgement.verdict != TOO_FEW]
        if self.min_effect is not None:
            notes.append(f"A verdict needs a difference of more than {self.min_effect * 100:g}%.")
        elif apart:
            notes.append(
                f"At {counted(len(apart), 'point')} the sides were not interleaved. Machines drift, so there a verdict "
                f"needs the whole interval to lie beyond {MIN_EFFECT:.0%} (--min-effect)."
            )
        if count := sum(bool(match.paired) for match in self.matches):
            notes.append(f"At {counted(count, 'point')} the verdict is that of the pairs which `versus` measured.")
        if needed := max((judgement.rounds_needed or 0 for _, judgement in judged), default=0):
            notes.append(f"For a verdict on {counted(self.judged, 'point')}, measure both sides with rounds={needed}.")
        if any(self.sides.by == key or key in match.differences for match, _ in judged for key in _CHANGES_THE_WORK):
            notes.append("The sides do different amounts of work in a step. `report` shows their throughput.")
        if any(match.base.settings["found_batch"] for match, _ in judged):
            notes.append("For workload=max_batch the ratio is that of the time per example.")
        return notes

    def gate(self, percent: float) -> Gate:
        judgements = [match.judgement for match in self.matches if match.judgement and not match.paired]
        paired, share = [match.paired for match in self.matches if match.paired], percent / 100
        slower = sum(each.verdict == SLOWER and each.ratio > 1 + share for each in judgements)
        looked_for = f"slower by more than {percent:g}%"
        failures = {
            looked_for: slower + sum(each.is_slower_than(share) for each in paired),
            "no longer running": sum(match.no_longer_runs for match in self.matches),
        }
        worked = [match for match in self.matches if match.base.status == "ok"]
        gaps = {
            "with too few rounds": sum(each.verdict == TOO_FEW for each in judgements),
            "undecided": sum(each.may_hide(share) for each in paired),
            "without timings in NEW": sum(not match.judgement and not match.no_longer_runs for match in worked),
            "only in BASE (measure it, or leave it out with --where)": sum(p.status == "ok" for p in self.only_in_base),
        }
        gate = Gate.of(percent, failures, gaps, looked_for)
        if gate.exit_status == 0 and not (judgements or paired):
            return Gate(percent, TOO_LITTLE_TO_JUDGE, "Too little to judge: no point has timings on both sides.")
        return gate
