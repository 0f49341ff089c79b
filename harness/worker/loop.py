"""The timed loop: when to stop warming up, and when to stop measuring. In a pair, the parent says when."""

from __future__ import annotations

import itertools
import json
import socket
import time
from dataclasses import dataclass
from typing import Any, Callable, Iterator, Mapping, Sequence

from harness.contract import medians
from harness.contract.medians import median, per_cycle, precision_of
from harness.worker.probes.host import Counters, time_used

# Times that many steps.
Take = Callable[[int], Sequence[float]]

_WINDOW = 3
_FEWEST = 10
_MOST = 100_000
# Precision is checked only after the samples have grown by this fraction. Frequent checks would stop on a lucky run.
_GROWTH = 0.25
_WARMUP_SHARE_OF_TIME = 0.5


def time_steps(cycle: Sequence[Callable[[], Any]], count: int) -> list[float]:
    """Times this many steps. Each result is dropped within its own time, so two are never held at once."""
    clock = time.perf_counter
    samples = []
    for run in itertools.islice(itertools.cycle(cycle), count):
        start = clock()
        run()
        samples.append(clock() - start)
    return samples


@dataclass(frozen=True)
class Sampler:
    """Decides how many steps to take, for the warm-up and for the measurement."""

    take: Take
    cycle: int
    # The keys of `measure`.
    settings: Mapping[str, Any]
    # How long a probe needs the timed steps to go on. A fixed count and `max_time` come first.
    shortest_window_s: float = 0.0
    looks_for_rare_steps: bool = False

    def warm_up(self) -> tuple[list[float], bool | None]:
        """Returns the warm-up's times, and whether they had stopped falling. For a fixed count that is not judged."""
        if self.settings["warmup"] is not None:
            return list(self.take(self.settings["warmup"])), None
        return self._until(self._is_steady, 2 * _WINDOW, self.settings["max_time"] * _WARMUP_SHARE_OF_TIME)

    def measure(self) -> list[float]:
        """Times steps until their median is known well enough, or a limit is reached."""
        if self.settings["steps"] is not None:
            return list(self.take(self.settings["steps"]))
        samples = self._until(self._is_precise, _FEWEST, self.settings["max_time"])[0]
        while len(samples) < medians.SAMPLES_FOR_PERCENTILE.get(self.settings.get("percentile") or 0, 0):
            samples += self.take(self.cycle)
        return samples

    def _is_steady(self, cycle_times: list[float]) -> bool:
        # The windows widen as it goes on, so that a long slow decline is still seen.
        window = max(_WINDOW, len(cycle_times) // 3)
        earlier, later = median(cycle_times[-2 * window : -window]), median(cycle_times[-window:])
        return bool(later >= earlier * (1 - self.settings["precision"]))

    def _is_precise(self, cycle_times: list[float]) -> bool:
        are_few = len(cycle_times) < medians.ENOUGH_STEPS and sum(cycle_times) < medians.TIME_FOR_ENOUGH_STEPS_S
        if self.looks_for_rare_steps and are_few:
            return False
        return sum(cycle_times) >= self.shortest_window_s and bool(
            (precision_of(cycle_times) or 0) <= self.settings["precision"]
        )

    def _until(self, enough: Callable[[list[float]], bool], fewest: int, seconds: float) -> tuple[list[float], bool]:
        """Times cycles until there are `enough` or a limit is reached. Returns the times, and whether they suffice."""
        samples: list[float] = []
        spent, next_look = 0.0, fewest
        while spent < seconds and len(samples) < _MOST:
            turn = self.take(self.cycle)
            samples += turn
            spent += sum(turn)
            if len(samples) >= next_look * self.cycle:
                if enough(per_cycle(samples, self.cycle)):
                    return samples, True
                next_look += max(2, int(next_look * _GROWTH))
        return samples, False


class Turns:
    """The worker's side of a pair. Between its turns the parent stops this process, and the other side runs."""

    def __init__(self, address: str, take: Callable[[int], Sequence[float]], cycle: int) -> None:
        """Serves the trial steps, and returns once the measurement is ordered to begin."""
        self._take, self._cycle, self._socket = take, cycle, socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        # Of the timed steps alone.
        self.cpu_s = 0.0
        self._orders: Iterator[dict[str, Any]] = map(json.loads, self._socket.makefile("rb"))
        for order in self._orders:
            if "then" in order or order["counts"]:
                self._orders = itertools.chain([order], self._orders)
                break
            self._take_turn(order, [])

    def serve(self) -> list[float] | None:
        """Returns the timed steps, or None if there is no other side, and this one is to go on alone."""
        samples: list[float] = []
        with self._socket:
            for order in self._orders:
                if "then" in order:
                    return samples if order["then"] == "finish" else None
                self._take_turn(order, samples)
        raise ConnectionError("Rigbench ended the turns")

    def _take_turn(self, order: dict[str, Any], samples: list[float]) -> None:
        # The other side has filled the CPU's caches, and this side's threads have been asleep.
        _, untimed = self._steps(order["untimed"])
        turn, timed = self._steps(order["timed"])
        if order["counts"]:
            samples += turn
            self.cpu_s += timed["cpu_s"]
        step_s = median(per_cycle(turn, self._cycle)) / self._cycle
        self._socket.sendall(json.dumps({"step_s": step_s, "untimed": untimed, "timed": timed}).encode() + b"\n")

    def _steps(self, cycles: int) -> tuple[Sequence[float], dict[str, float]]:
        """Takes some steps, and returns their times with what they used in all."""
        before = Counters.read()
        times = self._take(cycles * self._cycle)
        used = time_used(sum(times), before, Counters.read())
        return times, {**used, "steps": len(times), "longest_s": max(times, default=0.0)}
