"""How a run ends."""

from dataclasses import dataclass

from harness.errors import RunStoppedError


@dataclass(frozen=True)
class Verdict:
    status: str
    reason: str | None = None
    # What an installer or a compiler printed.
    log: str = ""

    @classmethod
    def of(cls, error: RunStoppedError) -> "Verdict":
        return cls(error.status, str(error), error.log)
