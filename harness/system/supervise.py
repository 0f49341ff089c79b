"""Runs a command to its end under limits. The caller sleeps meanwhile, but for a look at the memory now and then."""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from harness.contract.memory_kills import MemoryKills, count_kills
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.system.credentials import Secrets, mask

_KEPT_BYTES = 2**20
if TYPE_CHECKING:
    from harness.system.pause_control import PauseControl

_WATCHDOG = Path(__file__).with_name("watchdog.py")
# It counts the kills for lack of memory in any control group.
_SYSTEM_COUNTERS = Path("/proc/vmstat")
_LOOK_WITH_LIMIT_S = 0.1
_LOOK_WITHOUT_LIMIT_S = 1.0
_SLEEP_PER_LOOK = 100
# A watchdog that was told to stop its command has this long.
_GRACE_S = 5.0
_STALL_VARIABLE, _USUAL_STALL_S = "RIGBENCH_STALL_SECONDS", 120.0
# Less than these is only the ticking of timers.
_BUSY_SHARE, _BUSY_BYTES = 0.05, 2**14

StopCause = Literal["timeout", "memory", "interrupt", "stall"]


class _HeadAndTail:
    """The first and the last MiB of a stream."""

    def __init__(self) -> None:
        self.head, self._tail, self._dropped = bytearray(), bytearray(), 0

    def add(self, data: bytes) -> bytes:
        """Takes in more of the stream, and returns the part that went into the head."""
        room = _KEPT_BYTES - len(self.head)
        self.head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - _KEPT_BYTES) > 0:
            del self._tail[:excess]
            self._dropped += excess
        return data[:room]

    @property
    def rest(self) -> bytes:
        """What follows the head, up to the end of a line."""
        gap = f"\n[{self._dropped:,} bytes of output left out]\n".encode() if self._dropped else b""
        rest = gap + self._tail
        return rest + b"\n" if self.head and not (rest or self.head).endswith(b"\n") else rest


class _MaskedFile:
    """A log file with secrets masked. It gets the first MiB as it comes, and the last MiB at the end."""

    def __init__(self, file: Path, secrets: Secrets) -> None:
        self._masks = {os.fsencode(each): mask(each).encode() for each in secrets.spellings}
        self._secret = re.compile(b"|".join(map(re.escape, self._masks)))
        self._held_back, self._kept = b"", _HeadAndTail()
        self._stream = file.open("ab", buffering=0)

    def write(self, data: bytes) -> None:
        if self._masks:
            data = self._held_back + data
            # A secret may arrive in two pieces, so an end that could be its start waits for what follows.
            whole = max((found.end() for found in self._secret.finditer(data)), default=0)
            starts = range(max(whole, len(data) - max(map(len, self._masks))), len(data))
            cut = next((at for at in starts if any(each.startswith(data[at:]) for each in self._masks)), len(data))
            data, self._held_back = self._secret.sub(lambda found: self._masks[found[0]], data[:cut]), data[cut:]
        self._stream.write(self._kept.add(data))

    def close(self) -> None:
        with self._stream:
            self._stream.write(self._kept.add(self._held_back) + self._kept.rest)


class BoundedLog:
    """Collects a command's output, and copies it to a file. The command's `variables` may hold further secrets."""

    def __init__(self, file: Path | None, variables: Mapping[str, str] | None = None) -> None:
        self._printed, self._file = _HeadAndTail(), _MaskedFile(file, Secrets(variables)) if file else None

    def write(self, data: bytes) -> None:
        self._printed.add(data)
        if self._file:
            self._file.write(data)

    def close(self) -> str:
        """Finishes the file, and returns the output unmasked, to be judged. Whoever stores or shows it masks it."""
        if self._file:
            self._file.close()
        return (self._printed.head + self._printed.rest).decode(errors="replace")


class Limits(Frozen):
    """The bounds at which a command is stopped."""

    seconds: float | None = None
    memory_bytes: int | None = None
    # Makes an allocation fail inside the process, which can then say what it was doing. Linux only.
    refuse_allocations: bool = True
    # How long it may go without printing, writing or computing.
    stall_seconds: float | None = None
    # Whether the resident pages of mapped files count towards `memory_bytes`.
    counts_mapped_files: bool = True


class ProcessExit(Frozen):
    """How a supervised command ended, and what it printed."""

    returncode: int
    output: str
    stopped_for: StopCause | None
    peak_bytes: int | None
    # Whether the kernel killed any process for lack of memory meanwhile.
    kernel_ran_out: bool
    # How many of those were the command's own.
    memory_kills: int = 0


def supervise(
    command: Sequence[str | Path],
    *,
    limits: Limits | None = None,
    variables: Mapping[str, str] | None = None,
    folder: Path | None = None,
    log_file: Path | None = None,
    listeners: Mapping[int, Callable[[bytes], None]] | None = None,
    pause_control: "PauseControl | None" = None,
) -> ProcessExit:
    """Runs a command under a watchdog, and returns how it ended. Ctrl-C is reported there, and not raised.

    `listeners` get what arrives on further file descriptors.
    """
    limits = limits or Limits()
    data_limit = limits.memory_bytes if limits.refuse_allocations and sys.platform == "linux" else None
    log = BoundedLog(log_file, variables)
    kills = MemoryKills()
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", _WATCHDOG, str(theirs.fileno()), str(data_limit or 0), *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                cwd=folder,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        assert watchdog.stdout
        with watchdog.stdout:
            readers = {watchdog.stdout.fileno(): log.write, **(listeners or {})}
            watch = _Watch(watchdog, ours, limits, readers, pause_control)
            watch.wait()
    return watch.process_exit(log.close(), kills.since())


def run_tool(
    command: Sequence[str | Path],
    *,
    variables: Mapping[str, str] | None = None,
    seconds: float | None = None,
    folder: Path = Path("/"),
    downloads: bool = False,
) -> ProcessExit:
    """Supervises an installer or a probe, and raises Ctrl-C. A tool that `downloads` is stopped if it stalls."""
    limits = Limits(seconds, stall_seconds=_stall_seconds() if downloads else None)
    # By default from the root, so that no file in the user's folder shadows a module or configures the tool.
    process_exit = supervise(command, limits=limits, variables=variables, folder=folder)
    if process_exit.stopped_for == "interrupt":
        raise KeyboardInterrupt
    return process_exit


def _stall_seconds() -> float:
    try:
        return float(os.environ.get(_STALL_VARIABLE, _USUAL_STALL_S))
    except ValueError:
        raise UsageError(f"{_STALL_VARIABLE} must be a number of seconds, such as 600.") from None


def stall_advice() -> str:
    """Returns the end of the sentence that explains a stalled download."""
    return (
        f"nothing arrived for {_stall_seconds():g} seconds. Check the network and the mirror, or wait longer with "
        f"{_STALL_VARIABLE}."
    )


class _Watch:
    """Follows one command: reads its output, enforces its limits, and takes the watchdog's report."""

    def __init__(
        self,
        watchdog: "subprocess.Popen[bytes]",
        channel: socket.socket,
        limits: Limits,
        listeners: dict[int, Callable[[bytes], None]],
        pause_control: "PauseControl | None",
    ) -> None:
        # Loaded only now, while the command is already starting.
        from harness.system.memory import TreeWatch

        self._watchdog, self._channel, self._limits = watchdog, channel, limits
        self._report = bytearray()
        self._listeners = listeners | {channel.fileno(): self._report.extend}
        self._pause_control = pause_control
        if pause_control:
            self._listeners[pause_control.orders] = self._relay_orders
        self._tree = TreeWatch(watchdog.pid, counts_mapped_files=limits.counts_mapped_files)
        self._kills_before = count_kills(_SYSTEM_COUNTERS)
        self._first_deadline = time.monotonic() + (limits.seconds or float("inf"))
        self._stopped_for: StopCause | None = None
        self._tree_peak = self._last_held = 0
        self._kill_at = float("inf")
        # When it last did something, and how much it had done by then.
        self._active_at, self._activity = time.monotonic(), (0.0, 0)

    @property
    def _deadline(self) -> float:
        return self._first_deadline + (self._pause_control.paused_s if self._pause_control else 0)

    def _relay_orders(self, orders: bytes) -> None:
        """Passes the pause control's process groups on to the watchdog, and stops the command if it asks for that."""
        groups, ends, _ = orders.partition(b"end\n")
        with contextlib.suppress(OSError):
            self._channel.sendall(groups)
        if ends:
            self._stop("interrupt")

    def wait(self) -> None:
        """Reads and checks until the watchdog has ended, and then kills whatever is left."""
        interval = _LOOK_WITH_LIMIT_S if self._limits.memory_bytes else _LOOK_WITHOUT_LIMIT_S
        next_look = min(time.monotonic() + interval, self._deadline)
        while self._channel.fileno() in self._listeners:
            try:
                self._read_ready(max(0, next_look - time.monotonic()))
                if (now := time.monotonic()) >= next_look:
                    spent = time.process_time()
                    self._check_limits(now)
                    # Among thousands of processes a look takes long, and must stay a small share of the time.
                    next_look = now + max(interval, (time.process_time() - spent) * _SLEEP_PER_LOOK)
                    next_look = next_look if self._stopped_for else min(next_look, self._deadline)
            except KeyboardInterrupt:
                self._stop("interrupt")
        self._watchdog.wait()
        self._tree.kill_survivors()
        if len(reported := self._report.split()) == 1:
            # The watchdog itself was killed, so the command's process group is left to us.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(int(reported[0]), signal.SIGKILL)
            if self._pause_control:
                self._pause_control.kill()
        # Bounded, in case a process that escaped us is still writing.
        for _ in range(64):
            if not self._read_ready(0):
                break

    def _read_ready(self, timeout: float) -> bool:
        """Hands what arrives within the timeout to its listeners, and tells whether anything did."""
        ready = readable(self._listeners, timeout)
        for descriptor in ready:
            if data := os.read(descriptor, 2**16):
                self._listeners[descriptor](data)
                self._active_at = time.monotonic()
            else:
                del self._listeners[descriptor]
        return bool(ready)

    def _check_limits(self, now: float) -> None:
        held = self._tree.bytes_held()
        # Two looks in a row must agree: between vfork and exec a child shows all its parent's memory again.
        lasting, self._last_held = min(held, self._last_held), held
        self._tree_peak = max(self._tree_peak, lasting)
        if self._limits.memory_bytes and lasting > self._limits.memory_bytes:
            self._stop("memory")
        elif now >= self._deadline:
            self._stop("timeout")
        elif self._limits.stall_seconds and self._has_stalled(now, self._limits.stall_seconds):
            self._stop("stall")
        # A watchdog that someone has stopped would neither report nor obey.
        self._watchdog.send_signal(signal.SIGCONT)
        if now >= self._kill_at:
            self._tree.kill_survivors()
            self._watchdog.kill()

    def _has_stalled(self, now: float, seconds: float) -> bool:
        before, (computed, written) = self._activity, self._tree.activity()
        # The counts fall when a process ends, which is progress too.
        if not (0 <= computed - before[0] < _BUSY_SHARE * seconds and 0 <= written - before[1] < _BUSY_BYTES):
            self._active_at, self._activity = now, (computed, written)
        return now - self._active_at > seconds

    def _stop(self, cause: StopCause) -> None:
        """Tells the watchdog to kill the command, by closing our side of the channel."""
        if self._stopped_for is None or cause == "interrupt":
            self._stopped_for = cause
        self._kill_at = min(self._kill_at, time.monotonic() + _GRACE_S)
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def process_exit(self, output: str, memory_kills: int) -> ProcessExit:
        reported = [int(word) for word in self._report.split()]
        whole = len(reported) == 3
        returncode = os.waitstatus_to_exitcode(reported[1]) if whole else self._watchdog.returncode
        return ProcessExit(
            returncode=returncode,
            output=output,
            stopped_for=self._stopped_for,
            peak_bytes=max(self._tree_peak, reported[2] if whole else 0) or None,
            kernel_ran_out=count_kills(_SYSTEM_COUNTERS) > self._kills_before,
            memory_kills=memory_kills,
        )


def readable(descriptors: Iterable[int], seconds: float | None = None) -> list[int]:
    """Returns the descriptors that have data or have ended, as soon as there is one or the time is up."""
    watched = select.poll()
    for descriptor in descriptors:
        watched.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in watched.poll(None if seconds is None else seconds * 1000)]
