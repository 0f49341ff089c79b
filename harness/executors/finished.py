"""How a sweep ended, as read back from the store."""

from pathlib import Path

from harness.config.experiments import Closing, Expectation
from harness.frozen import Frozen
from harness.records.record import SUCCESSFUL, Record
from harness.records.store import listed_runs, load_record
from harness.stages import Planned


class FinishedRun(Frozen):
    """A run's record, with what its experiment expects of it."""

    record: Record
    folder: Path
    expect: Expectation | None
    closings: frozenset[Closing]
    fail_on: tuple[str, ...]

    @classmethod
    def of(cls, run: Planned, folder: Path) -> "FinishedRun | None":
        """Reads a run back from a folder. Returns None if it left no record."""
        record = load_record(folder)
        return cls(record, folder, run.expect, run.closings, run.spec.fail_on) if record else None

    @property
    def status(self) -> str:
        return self.record.status

    @property
    def fails(self) -> bool:
        return not self.succeeds if self.expect else self.status in self.fail_on

    @property
    def succeeds(self) -> bool:
        return self.expect.is_met(self.status, self.record.reason) if self.expect else self.status in SUCCESSFUL


def read_finished_runs(run: Planned, folder: Path) -> list[FinishedRun]:
    """Reads a job's runs back. A comparison has those of its pairs, and one of its own only if its job was lost."""
    folders = [*listed_runs(folder), folder] if run.versus else [folder]
    return list(filter(None, (FinishedRun.of(run, each) for each in folders)))


class SweepResult(Frozen):
    """The runs that a sweep finished, and whether it was interrupted."""

    # By point, and within a point by round.
    runs: list[FinishedRun]
    planned: int
    interrupted: bool

    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return 130
        return int(any(each.fails for each in self.runs) or not any(each.succeeds for each in self.runs))
