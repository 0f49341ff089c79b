"""Measures two runs against each other, in fresh workers: in turns, or else one after the other."""

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import psutil

from harness.compare.side import DroppedOutError, Side
from harness.compare.turns import (
    PairTiming,
    freed_on_suspension,
    run_unstopped,
    take_turns,
    timing_of,
    turns_hide_a_wait,
)
from harness.environments.environment import clear_if_truncated
from harness.runs.check import check_run
from harness.runs.pipeline import measure_prepared
from harness.runs.prepare import prepare_model
from harness.runs.profile import add_profile
from harness.runs.score import add_quality
from harness.runs.worker import compile_folder
from harness.runs.worker_report import WorkerReport
from harness.stages import Built, Prepared, Refused, RunResult
from harness.system.memory import free_bytes
from harness.system.text import format_bytes

# A worker needs some extra memory to hand over its outputs.
_HEADROOM = 1.2


class NoTurnsError(Exception):
    """The sides can't take turns. The text says why, and goes on from "since"."""


class TurnSettings(NamedTuple):
    """What the turns of a pair have to look for."""

    # The change that the comparison has to see, as a share.
    within: float
    looks_for_rare_steps: bool
    # Whether each side first runs alone for a while, to see if taking turns changes its step.
    looks_for_waits: bool


def measure_pair(
    runs: Sequence[Built | Refused], order: Sequence[int], turns: TurnSettings | None, announce: Callable[[str], None]
) -> tuple[list[RunResult], PairTiming | None]:
    """Measures the two in turns, or without `turns` one after the other. Raises NoTurnsError.

    They start in this `order`. If one fails, the other is measured alone. Returns A's and B's result, and how their
    times compare if both got through their steps.
    """
    stages = [prepare_model(run, announce) if isinstance(run, Built) else RunResult(run.status) for run in runs]
    prepared = [each for each in stages if isinstance(each, Prepared)]
    if len(prepared) < len(runs):
        alone = (each if isinstance(each, RunResult) else measure_prepared(each, announce) for each in stages)
        return list(alone), None
    for each in prepared:
        clear_if_truncated(compile_folder(each.site), announce)
    with contextlib.ExitStack() as clean_up:
        sides, timing = (
            _in_turns(prepared, order, turns, clean_up) if turns else _one_after_the_other(prepared, order, clean_up)
        )
        reports = list(map(_report_of, sides))
        results = [
            check_run(each, report, side.scratch, announce)
            for each, report, side in zip(prepared, reports, sides, strict=True)
        ]
    if turns and any(map(_ran_out_for_the_others_sake, results)):
        raise NoTurnsError("memory ran out while both were held")
    if turns and timing:
        results = [_without_the_other(results[side], reports[side], reports[1 - side]) for side in range(2)]
    scored = [add_quality(each, result, announce) for each, result in zip(prepared, results, strict=True)]
    return list(map(add_profile, prepared, scored)), timing


def _report_of(side: Side) -> WorkerReport:
    if (report := side.report()).process_exit.stopped_for == "interrupt":
        raise KeyboardInterrupt
    return report


def _one_after_the_other(
    prepared: Sequence[Prepared], order: Sequence[int], clean_up: contextlib.ExitStack
) -> tuple[list[Side], PairTiming | None]:
    started, stretches = {}, {}
    for index in order:
        started[index] = side = Side(prepared[index], clean_up)
        with contextlib.suppress(DroppedOutError):
            side.wait_until_warm()
            stretches[index] = run_unstopped(side, prepared[index].planned.spec.measure, counts=True)
        side.release(alone=False)
        _report_of(side)
    sides = [started[0], started[1]]
    if len(stretches) < len(sides) or not all(side.report().finished for side in sides):
        return sides, None
    first, second = (max(statistics.median(side.report().facts.samples_s), 1e-9) for side in sides)
    has_children = any(each.childrens_cpu_s for each in stretches.values())
    return sides, timing_of([stretches[0].used, stretches[1].used], second / first, has_children=has_children)


def _in_turns(
    prepared: Sequence[Prepared], order: Sequence[int], settings: TurnSettings, clean_up: contextlib.ExitStack
) -> tuple[list[Side], PairTiming | None]:
    started: list[Side] = []
    clean_up.enter_context(freed_on_suspension(started))
    specs, alone = [each.planned.spec for each in prepared], {}
    start_up_s, are_warm, timing = 0.0, True, None
    for index in order:
        if started and are_warm:
            _require_room_beside(started[0])
        began = time.monotonic()
        started.append(side := Side(prepared[index], clean_up))
        try:
            side.wait_until_warm()
            start_up_s += time.monotonic() - began
            if settings.looks_for_waits:
                alone[index] = run_unstopped(side, specs[index].measure, counts=False)
        except DroppedOutError:
            are_warm = False
            continue
        if not side.pause_control.stop():
            raise NoTurnsError("a side's processes are out of reach, and can't be stopped")
    sides = [started[order.index(index)] for index in range(len(order))]
    if are_warm:
        with contextlib.suppress(DroppedOutError):
            timing, in_turns = take_turns(
                sides, specs, settings.within, start_up_s, looks_for_rare_steps=settings.looks_for_rare_steps
            )
            for index, stretch in alone.items():
                if turns_hide_a_wait(stretch, in_turns[index]):
                    raise NoTurnsError(f"side {'AB'[index]} waits for something that goes on while it is stopped")
                # A wait that comes later could still be hidden.
                timing = timing.replace(steps=min(timing.steps, stretch.used.steps))
    for side in sides:
        side.release(alone=timing is None)
        if timing is None:
            side.report()
    return sides, timing


def _require_room_beside(side: Side) -> None:
    """Raises NoTurnsError unless a second side as large would fit. Swapping would slow both down, and kill neither."""
    held = 0
    for process in side.pause_control.members():
        with contextlib.suppress(psutil.Error):
            held += process.memory_info().rss
    if (free := free_bytes()) < _HEADROOM * held:
        raise NoTurnsError(f"one side holds {format_bytes(held)}, and only {format_bytes(free)} are free for the other")


def _ran_out_for_the_others_sake(result: RunResult) -> bool:
    if result.status.name != "oom" or not (memory := result.memory):
        return False
    return not (memory.device_limit_bytes if memory.where == "device" else memory.limit_bytes)


def _without_the_other(result: RunResult, own: WorkerReport, other: WorkerReport) -> RunResult:
    """Takes the other side out of the machine's and the GPU's counters, which can't tell the two apart."""
    load, gpu = result.other_load, dict(result.gpu)
    if load is not None and own.facts.watched_s:
        load = round(max(0.0, load - (other.facts.turns_cpu_s or 0) / own.facts.watched_s), 2)
    if gpu:
        gpu |= {
            "busy_share": None,
            "other_bytes": None,
            "other_processes": max(0, (gpu.get("other_processes") or 0) - 1),
        }
    return result.replace(other_load=load, energy=None, gpu=gpu)
