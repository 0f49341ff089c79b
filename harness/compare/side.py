"""One side of a pair: a worker that runs under its own supervisor, and takes steps when it is told to."""

import contextlib
import dataclasses
import json
import os
import socket
import struct
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import psutil

from harness.frozen import Frozen
from harness.records.store import LOG
from harness.runs.worker import limits_of, make_job, run_worker
from harness.runs.worker_report import WorkerReport
from harness.stages import Prepared
from harness.system.cache import scratch_folder
from harness.system.pause_control import PauseControl
from harness.system.supervise import readable

_LOCAL_PEERPID = 2


class DroppedOutError(Exception):
    """The worker has ended, and its report tells why."""


class TimeUsed(Frozen):
    """What some steps took in all, as the worker's `time_used` splits it."""

    steps: int = 0
    wall_s: float = 0
    cpu_s: float = 0
    waited_s: float = 0
    preempted_s: float = 0
    longest_s: float = 0

    def __add__(self, other: "TimeUsed") -> "TimeUsed":
        return TimeUsed(
            self.steps + other.steps,
            self.wall_s + other.wall_s,
            self.cpu_s + other.cpu_s,
            self.waited_s + other.waited_s,
            self.preempted_s + other.preempted_s,
            max(self.longest_s, other.longest_s),
        )


class Turn(Frozen):
    """What one side did in one turn."""

    # The median of its timed steps.
    step_s: float
    untimed: TimeUsed
    timed: TimeUsed


class Side:
    """A running worker, and the socket by which it is told to take steps."""

    def __init__(self, prepared: Prepared, clean_up: contextlib.ExitStack) -> None:
        """Starts the worker. `clean_up` ends it if it still runs then."""
        self.scratch = clean_up.enter_context(scratch_folder())
        self.pause_control = clean_up.enter_context(contextlib.closing(PauseControl()))
        # Not in TMPDIR: a socket's path may have only about a hundred bytes.
        address = Path(clean_up.enter_context(tempfile.TemporaryDirectory(prefix="rigbench-", dir="/tmp")), "turns")
        self._door = clean_up.enter_context(socket.socket(socket.AF_UNIX))
        self._door.bind(str(address))
        self._door.listen()
        self._ended, ended_signal = map(clean_up.enter_context, socket.socketpair())
        self._clean_up, self._line = clean_up, self._door
        job = dataclasses.replace(make_job(prepared, self.scratch), turns_address=str(address))
        arguments = prepared, job, limits_of(prepared.planned.spec), prepared.planned.folder / LOG, self.pause_control
        supervisor = clean_up.enter_context(ThreadPoolExecutor(1))
        clean_up.callback(self.pause_control.end)
        self._report: Future[WorkerReport] = supervisor.submit(run_worker, *arguments)
        self._report.add_done_callback(lambda _: ended_signal.close())

    def wait_until_warm(self) -> None:
        """Waits until the worker has warmed up and connected. Raises DroppedOutError."""
        self._wait()
        self._line = self._clean_up.enter_context(self._door.accept()[0])
        self.pause_control.attach(_process_at_the_other_end(self._line))

    def turn(self, untimed: int, timed: int, *, counts: bool = True) -> Turn:
        """Lets it go on for so many steps, and stops it again. Raises DroppedOutError."""
        self.pause_control.resume()
        taken = self.take_steps(untimed, timed, counts=counts)
        self.pause_control.stop()
        return taken

    def take_steps(self, untimed: int, timed: int, *, counts: bool) -> Turn:
        """Has a side that is not stopped take so many steps. Only those that count go into its record."""
        answer = b""
        try:
            self._tell({"untimed": untimed, "timed": timed, "counts": counts})
            while not answer.endswith(b"\n"):
                self._wait()
                if not (more := self._line.recv(4096)):
                    raise DroppedOutError
                answer += more
        except ConnectionError:
            raise DroppedOutError from None
        return msgspec.json.decode(answer, type=Turn)

    def childrens_cpu_s(self) -> float:
        """Returns the CPU time so far of the processes that the worker has started and that still run."""
        total = 0.0
        for child in self.pause_control.members()[1:]:
            with contextlib.suppress(psutil.Error):
                total += sum(child.cpu_times()[:2])
        return total

    def pin(self, cores: set[int]) -> None:
        """Keeps all of the worker's threads on these cores."""
        for process in self.pause_control.members():
            with contextlib.suppress(OSError):
                for thread in Path(f"/proc/{process.pid}/task").iterdir():
                    os.sched_setaffinity(int(thread.name), cores)

    def release(self, *, alone: bool) -> None:
        """Lets the worker hand over its answers and end. With `alone`, it first times its steps as any run does."""
        self.pause_control.resume()
        with contextlib.suppress(OSError):
            self._tell({"then": "measure alone" if alone else "finish"})

    def report(self) -> WorkerReport:
        """Waits for the worker to end, and returns its report."""
        return self._report.result()

    def _tell(self, order: dict[str, Any]) -> None:
        self._line.sendall(json.dumps(order).encode() + b"\n")

    def _wait(self) -> None:
        if self._line.fileno() not in readable([self._line.fileno(), self._ended.fileno()]):
            raise DroppedOutError


def _process_at_the_other_end(line: socket.socket) -> int:
    """Returns the peer's process id as we number it, also inside a container. It is 0 if we can't see it."""
    if sys.platform == "darwin":
        return line.getsockopt(0, _LOCAL_PEERPID)
    return int(struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
