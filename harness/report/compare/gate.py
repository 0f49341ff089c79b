"""Whether a comparison lets a change through."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.units import counted

TOO_LITTLE_TO_JUDGE = 2


@dataclass(frozen=True)
class Gate:
    # The slowdown that is allowed. None if only memory is gated.
    percent: float | None
    exit_status: int
    message: str

    @classmethod
    def of(cls, percent: float | None, failures: Mapping[str, int], gaps: Mapping[str, int], looked_for: str) -> "Gate":
        """Each counts points by what is amiss. A failure that is certain counts even if others can't be judged."""
        if any(failures.values()):
            return cls(percent, 1, f"Failed: {_listed(failures)}.")
        if any(gaps.values()):
            return cls(percent, TOO_LITTLE_TO_JUDGE, f"Too little to judge: {_listed(gaps)}.")
        return cls(percent, 0, f"Passed: no point was found {looked_for}.")


def _listed(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{counted(count, 'point')} {what}" for what, count in counts.items() if count)
