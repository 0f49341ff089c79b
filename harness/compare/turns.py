"""Lets two warm workers take turns, so that a change in the machine's speed hits both alike.

A side can also run without being stopped, which shows whether taking turns changes its step.
"""

import contextlib
import math
import random
import signal
import statistics
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import psutil

from harness.compare.side import Side, TimeUsed, Turn
from harness.config.spec import MeasureSpec, RunSpec
from harness.contract.medians import ENOUGH_STEPS, SAMPLES_FOR_PERCENTILE, TIME_FOR_ENOUGH_STEPS_S
from harness.frozen import Frozen

# A machine's speed changes within tenths of a second, so turns are as short as a median allows.
_TURN_S = 0.01
# A model with very short steps gets shorter turns still, which fewer of those changes fall between.
_SHORTEST_TURN_S, _STEPS_OF_A_SHORT_TURN = 0.003, 20
# A step this long needs no untimed step before it, since refilling the CPU's caches costs little beside it.
_LONG_STEP_S = 0.05
# Data that fits in the last-level cache takes several passes to displace the other side's.
_MOST_UNTIMED = 8
_FEWEST_TURNS, _FEWEST_LONG_TURNS, _VERY_LONG_TURN_S = 12, 4, 0.25
# Beyond this share of `within`, more turns help less than a further pair does.
_ENOUGH_PRECISION = 0.1
# The turns may take this many times as long as starting the two workers did.
_TIME_FOR_TURNS = 1.5
_ALIKE, _ONE_CORE = 1.5, 1.1
# The median of a turn with this many steps tells the machine's speed, whatever rare slow steps it holds.
_STEPS_FOR_A_SPEED = 8
_FEWEST_STEPS = 4
# A measurement of very short steps goes on for this long.
_SHORTEST_STRETCH_S = 0.25
# Less than this share of a step may be noise in the kernel's accounts.
_NOTABLE_WAIT = 0.02
# One step must have become shorter by this share of a whole stretch.
_NOTABLE_SINGLE_WAIT = 0.05


class PairTiming(Frozen):
    """How one pair of processes compared. Each ratio is B's over A's."""

    # Of the total time, for each step.
    ratio: float
    # Of the typical step, which rare slow ones don't move.
    typical_ratio: float
    # How many steps the process with fewer took.
    steps: int
    # For each side. None if they ran one after the other.
    turns: int | None = None
    # The one core that both were kept on.
    core: int | None = None


class Stretch(Frozen):
    """What a side used in a number of steps."""

    used: TimeUsed
    childrens_cpu_s: float


def timing_of(used: Sequence[TimeUsed], typical_ratio: float, *, has_children: bool) -> PairTiming:
    """Compares the two sides' timed steps. What pushed a side off the CPU is noise, unless it may be its own child."""
    totals = [max(each.wall_s - (0 if has_children else each.preempted_s), 1e-9) / each.steps for each in used]
    return PairTiming(totals[1] / totals[0], typical_ratio, min(each.steps for each in used))


def take_turns(
    sides: Sequence[Side], specs: Sequence[RunSpec], within: float, start_up_s: float, *, looks_for_rare_steps: bool
) -> tuple[PairTiming, list[Stretch]]:
    """Returns how the sides compare, and all that each did in its turns. Raises DroppedOutError.

    Both are stopped before and after.
    """
    started = time.monotonic()
    trials = [_trial_turn(side) for side in sides]
    core = _shared_core(sides, specs, trials)
    orders = _orders([max(each.step_s, 1e-7) for each in trials], specs)
    turn_s = max(each.step_s * timed for each, (_, timed) in zip(trials, orders, strict=True))
    fewest, most = _counts(orders, specs, turn_s)
    before = [side.childrens_cpu_s() for side in sides]
    turns: list[list[Turn]] = [[], []]
    logarithms: list[float] = []
    steps, chance = [0, 0], random.Random()
    while len(logarithms) < most:
        # With turns of one length, a slow step that comes at a fixed period could fall among the untimed every time.
        more = chance.random()
        # A B, then B A: a steady drift cancels.
        for index in (1, 0) if len(logarithms) % 2 else (0, 1):
            untimed, timed = orders[index]
            turns[index].append(turn := sides[index].turn(untimed + round(untimed * more), timed))
            steps[index] += turn.untimed.steps + turn.timed.steps
        logarithms.append(math.log(max(turns[1][-1].step_s, 1e-9) / max(turns[0][-1].step_s, 1e-9)))
        if len(logarithms) < fewest or len(logarithms) % 2:
            continue
        spent_s = time.monotonic() - started
        if looks_for_rare_steps and min(steps) < ENOUGH_STEPS and spent_s < 2 * TIME_FOR_ENOUGH_STEPS_S:
            continue
        if spent_s > _TIME_FOR_TURNS * start_up_s or _error_of_the_centre(logarithms) < _ENOUGH_PRECISION * within:
            break
    stretches = [
        Stretch(sum((each.untimed + each.timed for each in own), TimeUsed()), side.childrens_cpu_s() - earlier)
        for side, own, earlier in zip(sides, turns, before, strict=True)
    ]
    used = [sum((each.timed for each in own), TimeUsed()) for own in turns]
    typical_ratio = math.exp(_centre(logarithms))
    # A model's steps all do the same work. A script may well have slow spells of its own.
    if all(spec.workload.runs_a_model for spec in specs) and min(count for _, count in orders) >= _STEPS_FOR_A_SPEED:
        excess_s = excess_from_speed_changes([[each.step_s for each in own] for own in turns], typical_ratio)
        used[1] = used[1].replace(wall_s=used[1].wall_s - excess_s * used[1].steps)
    timing = timing_of(used, typical_ratio, has_children=any(each.childrens_cpu_s for each in stretches))
    return timing.replace(steps=min(steps), turns=len(logarithms), core=core), stretches


def excess_from_speed_changes(medians_s: Sequence[Sequence[float]], typical_ratio: float) -> float:
    """Returns the seconds a step that B lost, or gained, when the machine's speed changed between A's turn and its own.

    `medians_s` holds the median step of each of A's and of B's turns. Only a swing that both sides show is put down to
    the machine, so on a steady one nothing is.
    """
    expected, found = [each * typical_ratio for each in medians_s[0]], medians_s[1]
    swing = min(max(each) - min(each) for each in (expected, found))
    return statistics.fmean(min(max(own - other, -swing), swing) for own, other in zip(found, expected, strict=True))


def _trial_turn(side: Side) -> Turn:
    """Finds out how long a step takes. A long one is tried again, since it may be a rare one."""
    first = side.turn(0, 1, counts=False)
    if _LONG_STEP_S <= first.step_s < TIME_FOR_ENOUGH_STEPS_S:
        first = min(first, side.turn(0, 1, counts=False), key=lambda turn: turn.step_s)
    if first.step_s >= _LONG_STEP_S:
        return first
    return side.turn(_untimed_steps(first.step_s), _timed_steps(first.step_s, _TURN_S), counts=False)


def _untimed_steps(step_s: float) -> int:
    return min(_MOST_UNTIMED, _timed_steps(step_s, _TURN_S)) if step_s < _LONG_STEP_S else 0


def _timed_steps(step_s: float, turn_s: float) -> int:
    return max(1, round(turn_s / max(step_s, 1e-6)))


def _orders(steps_s: Sequence[float], specs: Sequence[RunSpec]) -> list[tuple[int, int]]:
    """Returns the untimed and the timed steps of each side's turn. Sides that are alike get the same."""
    if max(steps_s) < _ALIKE * min(steps_s):
        steps_s = [max(steps_s)] * 2
    turn_s = max(_TURN_S, *steps_s)
    if all(spec.workload.runs_a_model for spec in specs):
        turn_s = min(turn_s, max(_SHORTEST_TURN_S, _STEPS_OF_A_SHORT_TURN * max(steps_s)))
    # A fixed count of steps is spread over enough turns.
    most = [max(1, (spec.measure.steps or sys.maxsize) // _FEWEST_TURNS) for spec in specs]
    return [
        (_untimed_steps(step_s), min(_timed_steps(step_s, turn_s), limit))
        for step_s, limit in zip(steps_s, most, strict=True)
    ]


def _counts(orders: Sequence[tuple[int, int]], specs: Sequence[RunSpec], turn_s: float) -> tuple[int, int]:
    """Returns the fewest and the most turns for each side, by the keys of `measure`."""

    def turns_for(steps: Sequence[int | None]) -> int:
        return max(math.ceil((count or 0) / timed) for count, (_, timed) in zip(steps, orders, strict=True))

    if fixed := turns_for([spec.measure.steps for spec in specs]):
        return fixed, fixed
    needed = turns_for([SAMPLES_FOR_PERCENTILE.get(spec.measure.percentile or 0) for spec in specs])
    most = max(2, needed, math.ceil(min(spec.measure.max_time for spec in specs) / turn_s))
    return max(needed, _FEWEST_TURNS if turn_s < _VERY_LONG_TURN_S else _FEWEST_LONG_TURNS), most


def _centre(values: Sequence[float]) -> float:
    """Returns the mean of the middle half, which no disturbed turn moves, and which is steadier than the median."""
    quarter = len(values) // 4
    return statistics.fmean(sorted(values)[quarter : len(values) - quarter])


def _error_of_the_centre(values: Sequence[float]) -> float:
    low, _, high = statistics.quantiles(values)
    return 2 * statistics.stdev(min(max(each, low), high) for each in values) / math.sqrt(len(values))


def _shared_core(sides: Sequence[Side], specs: Sequence[RunSpec], trials: Sequence[Turn]) -> int | None:
    """Pins sides that need only one core to the same one, and returns it. Cores differ in speed, and change."""
    members = [side.pause_control.members() for side in sides]
    is_one_each = all(len(each) == 1 for each in members) and all(
        each.timed.cpu_s < _ONE_CORE * each.timed.wall_s for each in trials
    )
    asks_for_one = all(
        spec.threads == 1 and spec.device.is_cpu and spec.workload.name != "dataloader" for spec in specs
    )
    if sys.platform != "linux" or not (is_one_each and asks_for_one):
        return None
    try:
        core = int(members[0][0].cpu_num())
    except psutil.Error:
        return None
    for side in sides:
        side.pin({core})
    return core


@contextlib.contextmanager
def freed_on_suspension(sides: Sequence[Side]) -> Iterator[None]:
    """Makes Ctrl-Z leave no side stopped, and its pause count against no time limit. `sides` may still grow."""

    def suspend(number: int, _: Any) -> None:
        waiting = [side for side in sides if side.pause_control.is_stopped]
        for side in sides:
            side.pause_control.resume()
            side.pause_control.pause_clock(True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, suspend)
        for side in sides:
            side.pause_control.pause_clock(False)
        for side in waiting:
            side.pause_control.stop()

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTSTP) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTSTP, suspend)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)


def run_unstopped(side: Side, measure: MeasureSpec, *, counts: bool) -> Stretch:
    """Lets a side run freely. If that `counts`, it is the side's measurement. Raises DroppedOutError."""
    before, used, taken = side.childrens_cpu_s(), TimeUsed(), 0
    while (wanted := _steps_wanted(measure, used.wall_s / taken if taken else 0)) > taken:
        # The estimate of a step is poor at first, so each order only doubles the count.
        more = min(wanted - taken, max(taken, 1))
        used += side.take_steps(0, more, counts=counts).timed
        taken += more
        # A look for waits must not use up the time limit that a fixed count of steps needs.
        if not counts and used.wall_s > measure.max_time:
            break
    return Stretch(used, side.childrens_cpu_s() - before)


def _steps_wanted(measure: MeasureSpec, step_s: float) -> int:
    step_s = max(step_s, 1e-6)
    enough = min(ENOUGH_STEPS, max(_FEWEST_STEPS, math.ceil(TIME_FOR_ENOUGH_STEPS_S / step_s)))
    enough = min(enough, max(1, math.ceil(measure.max_time / step_s)))
    for_the_percentile = SAMPLES_FOR_PERCENTILE.get(measure.percentile or 0, 0)
    return measure.steps or max(enough, for_the_percentile, math.ceil(_SHORTEST_STRETCH_S / step_s))


def turns_hide_a_wait(alone: Stretch, in_turns: Stretch) -> bool:
    """Tells whether a side waited less in turns, as for a disk or a server that works on while the side is stopped.

    The machine's changing speed can move any one of three figures, so all must have fallen: the step, the time that
    it waited, and the part of it in which none of the side's threads or processes computed.
    """

    def for_each_step(stretch: Stretch) -> tuple[float, ...]:
        used = stretch.used
        step_s = used.wall_s - used.preempted_s
        idle_s = step_s - used.cpu_s - stretch.childrens_cpu_s
        return tuple(each / used.steps for each in (step_s, used.waited_s, idle_s))

    # A wait may come too seldom for a mean to show it, so the longest steps are compared too.
    shortened_s = alone.used.longest_s - in_turns.used.longest_s - alone.used.preempted_s
    if _NOTABLE_SINGLE_WAIT * alone.used.wall_s < shortened_s < alone.used.waited_s:
        return True
    before, after = for_each_step(alone), for_each_step(in_turns)
    # One rare wait more or less is chance, provided that the turns had as long a one.
    has_its_like = in_turns.used.longest_s > 0.9 * alone.used.longest_s
    chance_s = has_its_like * (alone.used.longest_s - before[0]) / min(alone.used.steps, in_turns.used.steps)
    return min(early - late for early, late in zip(before, after, strict=True)) > _NOTABLE_WAIT * before[0] + chance_s
