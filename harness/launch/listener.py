"""Whoever follows a sweep. This one stays silent, and the command line's prints."""

from collections.abc import Sequence

from harness.stages import Planned


class Listener:
    def say(self, line: str) -> None: ...

    def begin(self, runs: Sequence[Planned], resumed: int) -> None: ...

    def started(self, run: Planned) -> None: ...

    def compares(self, run: Planned, among: Sequence[Planned]) -> None:
        """A comparison begins. Each is known by its side A."""

    def ended(self, run: Planned) -> None: ...

    def close(self) -> None: ...
