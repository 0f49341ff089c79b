"""Shows progress on stderr: a line for each finished run, and on a terminal a bar below them.

A heartbeat fills any silence. On a terminal it is rewritten in place, and in a log it is a line of its own.
"""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from harness.executors.finished import FinishedRun
from harness.executors.heartbeat import Heartbeat
from harness.records.axes import flat_request, format_setting, varying_keys
from harness.records.record import TRY_BLAME
from harness.stages import Planned
from harness.system.credentials import mask_name
from harness.system.text import format_seconds, format_share, one_line, printable_lines

if TYPE_CHECKING:
    import rich.progress

_ALWAYS_IN_LABEL = ("framework", "model")
_SHOWN_BY_VALUE = (*_ALWAYS_IN_LABEL, "version", "platform", "arch", "dtype", "algo", "device", "workload", "runtime")
_CLEAR_LINE = "\r\x1b[K"


def _printable(line: str) -> str:
    return printable_lines(mask_name(line))


def say(line: str) -> None:
    """Prints a line on stderr. A closed stderr is no reason to stop a sweep."""
    _write(f"{_printable(line)}\n")


def _write(text: str) -> None:
    try:
        print(text, end="", file=sys.stderr, flush=True)
    except OSError:
        # What is left in the buffer would fail again at the exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class Listener:
    """Is told how a call goes on. This base class stays silent."""

    def say(self, line: str) -> None:
        """Takes a message."""

    def working(self) -> contextlib.AbstractContextManager[None]:
        """Marks work that may take long. Meanwhile only this listener may print."""
        return contextlib.nullcontext()

    def begin(self, runs: Sequence[Planned], resumed: int) -> None:
        """Takes all the planned runs, and how many of them the store already has."""

    def started(self, run: Planned) -> None:
        """Is told that a run begins."""

    def compares(self, run: Planned, among: Sequence[Planned]) -> None:
        """Is told that a comparison begins. Each is known by its side A."""

    def ended(self, run: Planned) -> None:
        """Is told that a run has left its record."""

    def close(self) -> None:
        """Is told that no further run follows."""


class Messages(Listener):
    """Prints a call's messages and its heartbeat, and nothing about its single runs."""

    def __init__(self) -> None:
        self._heartbeat, self._has_beat_to_clear = Heartbeat(self._show_beat), False

    def say(self, line: str) -> None:
        with self._heartbeat.speaking():
            self._clear_beat()
            self._print(line)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        try:
            with self._heartbeat.beating():
                yield
        finally:
            self._clear_beat()

    def _print(self, line: str) -> None:
        say(line)

    def _show_beat(self, text: str) -> None:
        self._has_beat_to_clear = _is_on_a_screen()
        _write(f"{_CLEAR_LINE}{text}" if self._has_beat_to_clear else f"{text}\n")

    def _clear_beat(self) -> None:
        if self._has_beat_to_clear:
            self._has_beat_to_clear = False
            _write(_CLEAR_LINE)


def _is_on_a_screen() -> bool:
    """Tells whether stderr is a terminal on which a line can be rewritten."""
    return sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


class Progress(Messages):
    """Prints a call's messages, and a line for each finished run."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: rich.progress.Progress | None = None
        self._total = self._done = 0
        self._keys: list[str] = []

    def _show_beat(self, text: str) -> None:
        if self._bar and _is_on_a_screen():
            self._update_bar(beat=text)
        else:
            super()._show_beat(text)

    def _clear_beat(self) -> None:
        if self._bar and self._bar.tasks[0].fields["beat"]:
            self._update_bar(beat="")
        super()._clear_beat()

    def _update_bar(self, **fields: Any) -> None:
        if bar := self._bar:
            with contextlib.suppress(OSError):
                bar.update(bar.task_ids[0], refresh=True, **fields)

    def _print(self, line: str) -> None:
        if self._bar:
            with contextlib.suppress(OSError):
                self._bar.console.print(_printable(line), markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            say(line)

    def begin(self, runs: Sequence[Planned], resumed: int) -> None:
        self._total, self._done = len(runs), resumed
        varying = varying_keys([flat_request(run.request) for run in runs])
        self._keys = list(dict.fromkeys([*_ALWAYS_IN_LABEL, *varying]))
        if self._done:
            self.say(f"Resuming: {self._done:,} of {self._total:,} runs are in the store already")
        if runs and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
            from rich.progress import Progress as Bar

            text = TextColumn("{task.description}", markup=False)
            # In a column of its own, so that a long label doesn't push it off the screen.
            beat = TextColumn("{task.fields[beat]}", markup=False)
            # Drawn only when something happens: a thread that redraws it would disturb the timings.
            columns = BarColumn(bar_width=24), MofNCompleteColumn(), text, beat
            with self._heartbeat.speaking():
                self._clear_beat()
                self._bar = Bar(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
                self._bar.add_task("", total=self._total, beat="")
                self._bar.start()

    def started(self, run: Planned) -> None:
        if self._bar:
            self._update_bar(description=self._label(run), completed=self._done)

    def compares(self, run: Planned, among: Sequence[Planned]) -> None:
        assert run.versus
        self.close()
        self._keys = varying_keys([flat_request(each.request) for each in among])
        first, second = (f"{run.versus.key}={each}" for each in run.versus.values)
        which = f"[{among.index(run) + 1}/{len(among)}] {self._label(run)}: " if len(among) > 1 else ""
        self.say(one_line(f"{which}A is {first}, and B is {second}"))

    def ended(self, run: Planned) -> None:
        if finished := FinishedRun.of(run, run.folder):
            self._done += 1
            self.say(f"[{self._done}/{self._total}] {self._label(run)}: {one_line(_in_brief(finished))}")
            self.started(run)

    def close(self) -> None:
        if self._bar:
            with self._heartbeat.speaking(), contextlib.suppress(OSError):
                bar, self._bar = self._bar, None
                bar.stop()

    def _label(self, run: Planned) -> str:
        request = flat_request(run.request)
        settings = {name: format_setting(name, request[name]) for name in self._keys if request.get(name) is not None}
        words = (value if name in _SHOWN_BY_VALUE else f"{name}={value}" for name, value in settings.items())
        return one_line(" ".join(words))


def _in_brief(run: FinishedRun) -> str:
    record = run.record
    text = run.status + (" (as expected)" if run.expect and run.succeeds and run.status != "ok" else "")
    if timings := record.timings:
        text += f", {format_seconds(timings.median_s)} a step"
    if record.request.workload == "max_batch" and (largest := record.metrics.get("max_batch")):
        text += f" at batch {largest:,}"
    if record.request.workload == "generate":
        # Its cosine is with its own weights' answer, and says nothing of what those lose.
        text += f", loss {format_share(loss)}" if (loss := record.read_number("quality", "loss")) is not None else ""
    elif record.request.dtype == "int8" and (cosine := record.correctness.cosine) is not None:
        text += f", cosine {cosine:.4f}"
    if kinds := [warning.kind.replace("_", " ") for warning in record.warnings]:
        text += f" ({', '.join(kinds)})"
    if note := record.correctness.note:
        text += f". Unchecked: {note}"
    command = f"To find the layer: rigbench blame {shlex.quote(os.path.relpath(run.folder))}"
    return f"{text}. {record.reason.replace(TRY_BLAME, command)}" if record.reason else text
