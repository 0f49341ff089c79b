"""Finds between which two revisions of a framework its time, its answer or its status changed."""

import collections
import math
from collections.abc import Generator, Sequence
from typing import NamedTuple

from harness.compare.verdicts import FASTER, SLOWER
from harness.environments.history import Revision
from harness.records.record import TIMED, Record
from harness.search.search import Question, Trial, middle
from harness.stages import Versus

TIME, ANSWER, STATUS = "time", "answer", "status"
# Releases differ a little for many small reasons.
USUAL_WITHIN = 0.05
# Two wrong answers are the same one if their errors agree this well.
_SAME_ERROR = 0.01
# A revision fails or is wrong only if it is so in this many starts in a row: while searching, and to confirm that.
_TRIES, _TRIES_TO_CONFIRM = 4, 8


class Difference(NamedTuple):
    """How two revisions, given by index, differ: in time, answer or status."""

    before: int
    after: int
    trial: Trial
    kinds: tuple[str, ...]


class Bisection:
    """A search of some revisions for changes, and what it has found so far."""

    def __init__(self, revisions: Sequence[Revision], versus: Versus, *, measures_all: bool) -> None:
        self.revisions, self.within, self.measures_all = revisions, versus.within or USUAL_WITHIN, measures_all
        self._versus = versus._replace(within=self.within, times_wrong_answers=True)
        self._band = 1 / (1 + self.within), 1 + self.within
        # By the two indices: the latest trial that was not a confirmation.
        self.trials: dict[tuple[int, int], Trial] = {}
        self._confirmed: dict[tuple[int, int], Difference] = {}
        self._held_against_the_band: dict[tuple[int, int], Difference] = {}
        # By index: the record that says why.
        self.stepped_over: dict[int, Record] = {}
        # By index: the runs that ended otherwise than others of the same revision, and how many runs it had in all.
        self.flaky: dict[int, list[Record]] = collections.defaultdict(list)
        self.starts: collections.Counter[int] = collections.Counter()
        # The first and the last that could be built, unless all are measured.
        self.ends: Difference | None = None

    @property
    def changes(self) -> list[Difference]:
        return [each for _, each in sorted(self._confirmed.items()) if each.kinds]

    @property
    def undecided(self) -> list[Difference]:
        """The comparisons whose budget ran out before a change of time was either seen or ruled out."""
        return [
            each
            for each in self._held_against_the_band.values()
            if each.trial.judged and TIME not in each.kinds and not each.trial.judged.is_clear_of(self._band)
        ]

    def search(self) -> Generator[Question, Trial, None]:
        """Yields each comparison to make, and is sent its trial."""
        return self._step_by_step() if self.measures_all else self._from_the_ends()

    def _from_the_ends(self) -> Generator[Question, Trial, None]:
        low, high = 0, len(self.revisions) - 1
        while low < high:
            found = yield from self._compare(low, high, self._band)
            if low in self.stepped_over or high in self.stepped_over:
                low, high = low + (low in self.stepped_over), high - (high in self.stepped_over)
                continue
            self.ends = found
            for kind in found.kinds:
                yield from self._narrow(kind, found)
            return

    def _narrow(self, kind: str, ends: Difference) -> Generator[Question, Trial, None]:
        """Halves a range down to one change. A time that changed more than once is followed into the larger change."""
        low, high, left_out = ends.before, ends.after, set(self.stepped_over)
        ratio = ends.trial.judged.ratio if ends.trial.judged else 1
        while (index := middle(low, high, left_out)) is not None:
            found = yield from self._compare(low, index, (math.sqrt(ratio),) if kind == TIME else ())
            judged = found.trial.judged
            if index in self.stepped_over or (kind != STATUS and not judged):
                left_out.add(index)
                self.stepped_over[index] = found.trial.best(1 if found.trial.status(1) not in TIMED else 0)
            elif kind == TIME and judged:
                if math.log(judged.ratio) / math.log(ratio) > 0.5:
                    high, ratio = index, judged.ratio
                else:
                    low, ratio = index, ratio / judged.ratio
            else:
                low, high = (low, index) if kind in found.kinds else (index, high)
        yield from self._confirm(low, high)

    def _step_by_step(self) -> Generator[Question, Trial, None]:
        low, last_timed = 0, None
        for high in range(1, len(self.revisions)):
            found = yield from self._compare(low, high, self._band)
            if found.trial.status(0) in TIMED:
                last_timed = low
            if found.kinds:
                yield from self._confirm(low, high)
            # Across releases that don't run, the time or the answer may have changed too.
            if last_timed is not None and last_timed < low and found.trial.status(1) in TIMED:
                across = yield from self._compare(last_timed, high, self._band)
                if across.kinds:
                    yield from self._confirm(last_timed, high)
            if high not in self.stepped_over:
                low = high

    def _compare(self, before: int, after: int, edges: tuple[float, ...]) -> Generator[Question, Trial, Difference]:
        """Compares two revisions, unless a trial is known. Without edges time doesn't matter, so one pair will do."""
        trial = self.trials.get((before, after))
        if not trial or (trial.judged and edges and not trial.judged.is_clear_of(edges)):
            trial = self.trials[before, after] = yield from self._ask(before, after, edges, confirms=False)
        found = self._difference(before, after, trial)
        if edges == self._band:
            self._held_against_the_band[before, after] = found
        return found

    def _confirm(self, before: int, after: int) -> Generator[Question, Trial, None]:
        """Compares in fresh pairs, which the search has not picked for a large ratio or a chance failure."""
        if (before, after) not in self._confirmed:
            trial = yield from self._ask(before, after, self._band, confirms=True)
            found = self._difference(before, after, trial)
            if any(len(_chance_failures(trial, side)) >= len(trial.records[side]) / 2 for side in range(2)):
                # A side that fails so often shows that the other may have failed every time by chance.
                found = found._replace(kinds=tuple(kind for kind in found.kinds if kind == TIME))
            self._confirmed[before, after] = self._held_against_the_band[before, after] = found

    def _ask(
        self, before: int, after: int, edges: tuple[float, ...], *, confirms: bool
    ) -> Generator[Question, Trial, Trial]:
        names = self.revisions[before].name, self.revisions[after].name
        tries = _TRIES_TO_CONFIRM if confirms else _TRIES
        versus = self._versus._replace(values=names, edges=edges, most_pairs=None if edges else 1, tries=tries)
        title = f"{'Confirming' if confirms else 'Comparing'} {names[0]} and {names[1]}"
        between = f", with {after - before - 1} between them" if after - before > 1 else ""
        trial = yield Question((before, after), title + between, versus, confirms)
        for side, index in enumerate((before, after)):
            self.starts[index] += len(trial.records[side])
            if failures := _chance_failures(trial, side):
                self.flaky[index] += failures
        return trial

    def _difference(self, before: int, after: int, trial: Trial) -> Difference:
        sides = enumerate((before, after))
        unbuilt = {index: trial.best(side) for side, index in sides if trial.status(side) == "build_failed"}
        self.stepped_over |= unbuilt
        return Difference(before, after, trial, () if unbuilt else self._kinds(trial))

    def _kinds(self, trial: Trial) -> tuple[str, ...]:
        if not (judged := trial.judged):
            # Two failures that each come in both revisions are one flaky state.
            endings = [{each.status for each in side} for side in trial.records]
            differ = trial.status(0) not in endings[1] or trial.status(1) not in endings[0]
            return (STATUS,) if differ else ()
        has_time = judged.verdict in (FASTER, SLOWER) and not self._band[0] <= judged.ratio <= self._band[1]
        return tuple(kind for kind, has in ((TIME, has_time), (ANSWER, _answers_differ(trial))) if has)


def _chance_failures(trial: Trial, side: int) -> list[Record]:
    """Returns the runs that failed where others of the same revision got further."""
    status = trial.status(side)
    return [each for each in trial.records[side] if status in TIMED and each.status != status]


def _answers_differ(trial: Trial) -> bool:
    """Tells whether two revisions answer differently. Two answers that both pass differ only in their rounding."""
    if not trial.status(0) == trial.status(1) == "wrong":
        return trial.status(0) != trial.status(1)
    lower, upper = sorted(
        sorted(each.correctness.max_abs_error or 0 for each in side if each.status == "wrong") for side in trial.records
    )
    # An error that changes from run to run must not pass for a change between revisions.
    return upper[0] > lower[-1] * (1 + _SAME_ERROR)
