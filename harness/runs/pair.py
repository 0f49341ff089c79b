"""Measures two runs against each other, in fresh workers: in turns, or else one after the other."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import psutil

from harness.environments.compile_cache import clear_if_cut
from harness.processes.memory import free_bytes
from harness.runs.measure import judged, measure, measure_prepared, profiled_if_asked
from harness.runs.prepare import prepare
from harness.runs.side import DroppedOutError, Side
from harness.runs.turns import TurnsTaken, freed_on_suspension, take_turns
from harness.runs.worker_process import compile_folder
from harness.runs.worker_report import WorkerReport
from harness.stages import Built, Findings, Prepared, Refused
from harness.units import format_bytes

# A worker needs some extra memory to hand over its outputs.
_HEADROOM = 1.2


class NoTurnsError(Exception):
    """The text says why, and goes on from "since"."""


@dataclass(frozen=True)
class PairFindings:
    # A's and B's.
    findings: list[Findings]
    # None where they ran one after the other.
    turns: TurnsTaken | None = None

    def ratio_of(self, statuses: Collection[str]) -> float | None:
        """None unless both ended in one of these ways."""
        first, second = (each.timings if each.conclusion.status in statuses else None for each in self.findings)
        if not (first and second):
            return None
        return self.turns.ratio if self.turns else max(second.median_s, 1e-9) / max(first.median_s, 1e-9)


def one_after_the_other(
    runs: Sequence[Built | Refused], order: Sequence[int], announce: Callable[[str], None]
) -> PairFindings:
    found = {}
    for place in order:
        run = runs[place]
        found[place] = measure(run, announce) if isinstance(run, Built) else Findings(run.conclusion)
        if found[place].conclusion.status == "interrupted":
            raise KeyboardInterrupt
    return PairFindings([found[0], found[1]])


def in_turns(
    runs: Sequence[Built | Refused], order: Sequence[int], within: float, announce: Callable[[str], None]
) -> PairFindings:
    """They start in this `order`. If one fails, the other is measured alone. Raises NoTurnsError."""
    stages = [prepare(run, announce) if isinstance(run, Built) else Findings(run.conclusion) for run in runs]
    prepared = [each for each in stages if isinstance(each, Prepared)]
    if len(prepared) < len(runs):
        alone = (each if isinstance(each, Findings) else measure_prepared(each, announce) for each in stages)
        return PairFindings(list(alone))
    for each in prepared:
        clear_if_cut(compile_folder(each.site), announce)
    with contextlib.ExitStack() as clean_up:
        sides, turns = _conduct(prepared, order, within, clean_up)
        reports = [side.report() for side in sides]
        if any(each.ending.stopped_for == "interrupt" for each in reports):
            raise KeyboardInterrupt
        findings = [
            judged(each, report, side.scratch, announce)
            for each, report, side in zip(prepared, reports, sides, strict=True)
        ]
    if any(map(_ran_out_for_the_others_sake, findings)):
        raise NoTurnsError("memory ran out while both were held")
    if turns:
        findings = [_without_the_other(findings[side], reports[side], reports[1 - side]) for side in range(2)]
    return PairFindings(list(map(profiled_if_asked, prepared, findings)), turns)


def _conduct(
    prepared: Sequence[Prepared], order: Sequence[int], within: float, clean_up: contextlib.ExitStack
) -> tuple[list[Side], TurnsTaken | None]:
    started: list[Side] = []
    clean_up.enter_context(freed_on_suspension(started))
    began, are_warm, turns = time.monotonic(), True, None
    for place in order:
        if started and are_warm:
            _require_room_beside(started[0])
        started.append(side := Side(prepared[place], clean_up))
        try:
            side.wait_until_warm()
        except DroppedOutError:
            are_warm = False
            continue
        if not side.leash.stop():
            raise NoTurnsError("a side's processes are out of reach, and can't be stopped")
    sides = [started[order.index(place)] for place in range(len(order))]
    with contextlib.suppress(DroppedOutError):
        specs = [each.planned.spec for each in prepared]
        turns = take_turns(sides, specs, within, time.monotonic() - began) if are_warm else None
    for side in sides:
        side.release(alone=turns is None)
        if turns is None:
            side.report()
    return sides, turns


def _require_room_beside(side: Side) -> None:
    """The other side is taken to be as large. A machine that swaps would slow both down, and kill neither."""
    held = 0
    for process in side.leash.members():
        with contextlib.suppress(psutil.Error):
            held += process.memory_info().rss
    if (free := free_bytes()) < _HEADROOM * held:
        raise NoTurnsError(f"one side holds {format_bytes(held)}, and only {format_bytes(free)} are free for the other")


def _ran_out_for_the_others_sake(findings: Findings) -> bool:
    if findings.conclusion.status != "oom" or not (memory := findings.memory):
        return False
    return not (memory.device_limit_bytes if memory.where == "device" else memory.limit_bytes)


def _without_the_other(findings: Findings, own: WorkerReport, other: WorkerReport) -> Findings:
    """The machine's and the GPU's counters can't tell the two sides apart."""
    load, gpu = findings.other_load, dict(findings.gpu)
    if load is not None and own.facts.watched_s:
        load = round(max(0.0, load - (other.facts.turns_cpu_s or 0) / own.facts.watched_s), 2)
    if gpu:
        gpu |= {
            "busy_share": None,
            "other_bytes": None,
            "other_processes": max(0, (gpu.get("other_processes") or 0) - 1),
        }
    return dataclasses.replace(findings, other_load=load, energy=None, gpu=gpu)
