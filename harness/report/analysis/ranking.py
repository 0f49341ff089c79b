"""Which point is the fastest that is right, among those that do the same work, and whether the runs leave a doubt.

Points of workload=generate are ranked by their tokens a second, and each size of weights has a contest of its own.
assets/ranking.js does the same for the rows that pass the page's filters. It gets the evidence, the limits and the
words from here, and a browser test holds the two to the same answers. Change the two together.
"""

import collections
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from harness.compare.paired_test import judge_pairs
from harness.compare.result import ComparisonResult
from harness.compare.verdicts import FASTER, SAME, SLOWER, Judgement
from harness.config.schema import Role
from harness.config.spec import LABEL_PREFIX, VARIABLE_PREFIX, role_of
from harness.frozen import Frozen
from harness.records.conditions import SHELL_PREFIX
from harness.records.record import Record
from harness.records.statistics import interval_across_rounds
from harness.report.analysis.generation import Division, division_of, token_rate, token_rate_of, token_rates
from harness.report.analysis.keys import Keys, assignments
from harness.report.analysis.metrics import METRICS
from harness.report.analysis.points import Point
from harness.report.analysis.table import order_of

_BATCHES = ("batch", "found_batch")
# By rival: its verdict against a point that it took turns with, and its time over that point's.
Turns = dict[Point, tuple[str, float]]


class Limits(NamedTuple):
    """The sizes from which a difference between two points' runs casts doubt."""

    # Single rounds of one point often differ by this factor, and a machine drifts as far.
    noise: float = 1.1
    # Beyond this gap between two points' runs, their intervals don't cover the machine's drift.
    gap_s: float = 600
    # Loads differ beyond these shares of the cores. Less is enough where the run had no cores to spare.
    load: float = 0.25
    load_when_busy: float = 0.1


LIMITS = Limits()
_LEAD = f"a lead of {LIMITS.noise - 1:.0%}"
DOUBTS = {
    "load": "They ran under different load.",
    "single_round": f"A single round needs {_LEAD}.",
    "overlap": "Their times vary by more than the lead.",
    "machines": f"Runs on different machines need {_LEAD}.",
    "apart": f"Runs at different times need {_LEAD}.",
    "slow_steps": "In total time, slow steps cost the first its lead.",
    "same": "When they took turns, the verdict was same.",
    "undecided": "When they took turns, the verdict was undecided.",
    "conflict": "The comparisons among them contradict each other.",
}
_CROWDED = ("busy", "shared_gpu")


class Evidence(NamedTuple):
    """What a timed point's runs say beside their median. The unknown is NaN, for which no comparison holds."""

    # The ends of the median's interval across rounds, and the mean step, as multiples of the median.
    low: float
    high: float
    mean: float
    rounds: int
    # When its first and its last round started.
    first_s: float
    last_s: float
    # The share of the machine's cores that other work used.
    load: float
    # Other work crowded so many of its rounds that the median is one of them.
    is_busy: bool
    machine: str


def _evidence_of(point: Point) -> Evidence:
    """Gathers the evidence of a timed point."""
    median, records = point.median_s or math.nan, point.records
    # An interval that is too wide to print is the best reason of all for doubt. A single round's is of its steps,
    # and says nothing of how processes differ.
    low, high = point.interval if point.interval and len(records) > 1 else (median, median)
    if (rate := token_rate(point)) and (ends := interval_across_rounds([rate / each for each in token_rates(point)])):
        low, high = (median * end for end in ends)
    hosts = (record.host for record in records)
    loads = [host.other_load / host.cores for host in hosts if host.other_load is not None and host.cores]
    return Evidence(
        low / median,
        high / median,
        (METRICS["mean"].of(point) or median) / median,
        len(records),
        _start_s(records[0]),
        _start_s(records[-1]),
        statistics.median(loads) if loads else math.nan,
        2 * sum(any(each.kind in _CROWDED for each in record.warnings) for record in records) >= len(records),
        point.settings["machine"],
    )


def _step_time(point: Point) -> float | None:
    """Returns the time that a point is ranked by: that of a step, or in generation that of a further token."""
    return point.settings["batch"] / rate if (rate := token_rate(point)) else point.median_s


def _time_per_example(point: Point) -> float | None:
    return 1 / rate if (rate := token_rate(point) or METRICS["batch_fps"].of(point)) else None


def _judge_turns(base: Point, new: Point) -> Judgement | None:
    """Judges the pairs of two points by the time that they are ranked by."""
    result = ComparisonResult([base.records, new.records])
    if not (result.judged and token_rate(base) and token_rate(new)):
        return result.judged
    ratios = [(token_rate_of(ours) or 1) / (token_rate_of(theirs) or 1) for ours, theirs in result.pairs]
    return judge_pairs(ratios, result.alpha, result.within) if ratios else None


def _start_s(record: Record) -> float:
    try:
        return datetime.fromisoformat(record.started_at).timestamp()
    except (ValueError, OverflowError):
        return math.nan


def find_doubt(leader: Evidence, rival: Evidence, ratio: float, verdict: str | None) -> str | None:
    """Returns the name in DOUBTS of why the rival may be as fast as the leader, or None if it is slower.

    `ratio` is the rival's median over the leader's, and `verdict` is the rival's if the two took turns.
    """
    total = ratio * rival.mean / leader.mean
    if verdict == SLOWER:
        # The pairs of earlier releases compared only the typical step.
        return "slow_steps" if total * LIMITS.noise < 1 else None
    if verdict:
        return "same" if verdict == SAME else "conflict" if verdict == FASTER else "undecided"
    is_narrow = ratio < LIMITS.noise
    doubts = {
        "conflict": ratio < 1,
        "load": _had_more_load(rival, leader),
        "single_round": is_narrow and min(leader.rounds, rival.rounds) == 1,
        "overlap": ratio * rival.low <= leader.high,
        "machines": is_narrow and rival.machine != leader.machine,
        "apart": is_narrow and _are_far_apart(leader, rival),
        "slow_steps": total < 1 or (total < LIMITS.noise and total * LIMITS.noise < ratio),
    }
    return next((name for name, holds in doubts.items() if holds), None)


def _had_more_load(one: Evidence, other: Evidence) -> bool:
    """Tells whether one point ran under more load. Load only slows a run, so a lead that was won under more stands.

    No lead over a run under more load is safe: threads that wait for each other can lose any factor to it.
    """
    if one.is_busy and not other.is_busy:
        return True
    return one.load - other.load > (LIMITS.load_when_busy if one.is_busy else LIMITS.load)


def _are_far_apart(one: Evidence, other: Evidence) -> bool:
    return one.first_s - other.last_s > LIMITS.gap_s or other.first_s - one.last_s > LIMITS.gap_s


class Contest(Frozen):
    """Points that do the same work."""

    # What tells this work from that of the other points. Empty if all do the same.
    work: str
    # Each has its time over the leader's. The leader comes first, and then those that may be as fast.
    ratios: dict[Point, float]
    naming_keys: list[str]
    # For each rival that may be as fast as the leader, the name of the reason.
    doubts: dict[Point, str]
    has_paired_ratios: bool
    # For generation: which part of that work's points these are.
    division: Division | None

    @property
    def leader(self) -> Point:
        """The first point, which is the winner only if there is no doubt."""
        return next(iter(self.ratios))

    @property
    def too_close(self) -> list[Point]:
        """The points of which any may be the fastest. Empty if there is a winner."""
        return [self.leader, *self.doubts] if self.doubts else []

    @property
    def why_too_close(self) -> str:
        return " ".join(DOUBTS[name] for name in dict.fromkeys(self.doubts.values()))


class Grouping(Frozen):
    """A way to divide points into contests."""

    # For each point that can be ranked: the number of its contest, in the order of showing, and its time.
    groups: dict[Point, int]
    times: dict[Point, float]
    # The keys that may name a contest's work.
    title_keys: list[str]
    # The number of each timed generating point's work. Its divisions are all named once it has two such points.
    divided: dict[Point, int]


def distrust(point: Point) -> int:
    """Rates how little a point's time can be trusted. A point leads only if no other is rated lower."""
    return 2 * ("unchecked" in point.marks) + ("emulated" in point.marks)


def _separates_contests(key: str) -> bool:
    """Tells whether points that differ in this key do different work, or stand for a change that no record shows."""
    return key in _BATCHES or role_of(key) in (Role.WORK, Role.LABEL)


class Ranking:
    """The contests among some points, with their winners and each point's ratio."""

    def __init__(self, points: Sequence[Point], keys: Keys) -> None:
        self._points, self.keys = points, keys
        self._work = sorted(filter(_separates_contests, keys.varying), key=lambda key: key not in keys.shown)
        self.by_step = self._grouping(self._work, _step_time)
        self.evidence: dict[Point, Evidence] = {point: _evidence_of(point) for point in self.by_step.times}
        self.turns = self._turns()
        self.contests = self._contests(self.by_step)
        # Where only the batch varies, the question is which batch gets the most done.
        self.by_throughput = not self.contests
        if self.by_throughput:
            self.contests = self._contests(self.by_example)
        self.ratios = {point: ratio for contest in self.contests for point, ratio in contest.ratios.items()}
        self.winners = {contest.leader for contest in self.contests if not contest.doubts}
        self.too_close = {point for contest in self.contests for point in contest.too_close}

    @functools.cached_property
    def by_example(self) -> Grouping:
        work = [key for key in self._work if key not in _BATCHES]
        return self._grouping(work, _time_per_example)

    @functools.cached_property
    def work(self) -> dict[Point, tuple[object, ...]]:
        """What each point's work is, also for one that can't be ranked."""
        return dict(zip(self._points, self.keys.tuples(self._work), strict=True))

    @functools.cached_property
    def work_but_for_labels(self) -> dict[Point, int]:
        """Numbers the groups that the points would form if they had no labels."""
        work = [key for key in self._work if not key.startswith(LABEL_PREFIX)]
        return self._grouping(work, _step_time).groups if work != self._work else self.by_step.groups

    def _grouping(self, work: list[str], time_of: Callable[[Point], float | None]) -> Grouping:
        values = dict(zip(self._points, self.keys.tuples(work), strict=True))
        distinct = list(set(values.values()))
        numbers = {each: number for number, each in enumerate(sorted(distinct, key=order_of(distinct)))}
        times = {
            point: time
            for point in self._points
            if point.status == "ok" and point.timed and not point.work_deciding_inputs and (time := time_of(point))
        }
        # A variable that a module reads is part of the model's hash, and tells a reader more than that does.
        variables = (VARIABLE_PREFIX, SHELL_PREFIX) if "model.sha256" in work else ()
        title_keys = [key for key in self.keys.shown if key in work or key.startswith(variables)]
        parts = {point: (numbers[values[point]], division_of(point) or ()) for point in times}
        contests = {each: number for number, each in enumerate(sorted(set(parts.values())))}
        divided = {point: numbers[values[point]] for point in self._points if point.generates and point.timed}
        return Grouping({point: contests[parts[point]] for point in times}, times, title_keys, divided)

    def _turns(self) -> dict[Point, Turns]:
        """Finds the rivals that took turns with each point, in enough pairs for an interval."""
        sharing: dict[tuple[int, int, str], dict[Point, None]] = collections.defaultdict(dict)
        for point, group in self.by_step.groups.items():
            for record in point.records:
                if record.pair:
                    sharing[group, distrust(point), record.pair.id][point] = None
        turns: dict[Point, Turns] = collections.defaultdict(dict)
        met = (both for points in sharing.values() for both in itertools.permutations(points, 2))
        for base, new in dict.fromkeys(met):
            if (judged := _judge_turns(base, new)) and judged.interval:
                turns[base][new] = (judged.verdict, judged.ratio)
        return dict(turns)

    def _contests(self, grouping: Grouping) -> list[Contest]:
        members: dict[int, list[Point]] = collections.defaultdict(list)
        for point, group in grouping.groups.items():
            members[group].append(point)
        sizes = collections.Counter(grouping.divided.values())
        return [
            self._contest(points, grouping)
            for _, points in sorted(members.items())
            if len(points) > 1 or sizes[grouping.divided.get(points[0], -1)] > 1
        ]

    def _without_losers(self, doubts: dict[Point, str]) -> dict[Point, str]:
        """Drops the rivals that lost in turns to another of them, unless all did."""
        losers = {
            rival for point in doubts for rival, (verdict, _) in self.turns.get(point, {}).items() if verdict == SLOWER
        }
        return {point: doubt for point, doubt in doubts.items() if point not in losers} or doubts

    def _contest(self, points: list[Point], grouping: Grouping) -> Contest:
        times = grouping.times
        ranked = sorted(points, key=lambda point: (distrust(point), times[point]))
        leader = ranked[0]
        # Pairs that took turns are far more precise than the medians of separate runs, so they overrule those.
        for rival in ranked:
            if rival in (turns := self.turns.get(leader, {})) and turns[rival][0] == FASTER:
                leader = rival
        turns, ratios, doubts, has_paired_ratios = self.turns.get(leader, {}), {}, {}, False
        for point in ranked:
            ratios[point] = times[point] / times[leader]
            verdict, paired_ratio = turns.get(point, (None, 1))
            is_rival = point is not leader and distrust(point) == distrust(leader)
            if is_rival and (doubt := find_doubt(self.evidence[leader], self.evidence[point], ratios[point], verdict)):
                doubts[point] = doubt
            if verdict == SLOWER:
                ratios[point], has_paired_ratios = paired_ratio, True
        doubts = self._without_losers(doubts)
        ranked.sort(key=lambda point: (point is not leader, point not in doubts, distrust(point), ratios[point]))
        settings = leader.settings
        shown = self.keys.shown
        naming = [key for key in shown if any(each.settings.get(key) != settings.get(key) for each in ranked)]
        return Contest(
            assignments(settings, [key for key in grouping.title_keys if key not in naming]),
            {point: ratios[point] for point in ranked},
            naming,
            {point: doubts[point] for point in ranked if point in doubts},
            has_paired_ratios,
            division_of(leader),
        )
