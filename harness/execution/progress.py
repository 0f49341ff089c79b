"""Progress, on stderr: a line for each finished run, and on a terminal a bar below them."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress


class Progress:
    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None
        self._total = self._done = 0

    def say(self, line: str) -> None:
        if self._bar:
            self._bar.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            print(line, file=sys.stderr, flush=True)

    def begin(self, total: int) -> None:
        self._total = total
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
            from rich.progress import Progress as Bar

            columns = BarColumn(bar_width=24), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
            # Drawn only when something happens: a thread that redraws it would disturb the timings.
            self._bar = Bar(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
            self._bar.add_task("", total=total)
            self._bar.start()

    def started(self, label: str) -> None:
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=label, completed=self._done, refresh=True)

    def finished(self, label: str, result: str) -> None:
        self._done += 1
        self.say(f"[{self._done}/{self._total}] {label}: {result}")

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
