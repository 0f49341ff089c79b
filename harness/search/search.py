"""What searches share. `bisect` and `tune` are generators: each yields what to try next, and is sent how that went."""

from collections.abc import Callable, Collection, Generator
from typing import NamedTuple

from harness.compare.verdicts import Judgement
from harness.frozen import Frozen
from harness.records.record import Record
from harness.stages import Versus


def middle(low: int, high: int, left_out: Collection[int] = ()) -> int | None:
    """Returns the number between the two that halves them best, or None if none is left."""
    centre = (low + high) // 2
    nearest = (centre + offset for reach in range(len(left_out) + 2) for offset in (-reach, reach))
    return next((each for each in nearest if low < each < high and each not in left_out), None)


class Question(NamedTuple):
    """One of a search's points to be run alone, or two to be compared."""

    indices: tuple[int, ...]
    # For the progress.
    title: str
    versus: Versus | None = None
    profile: bool = False
    # Whether to prepare a single run beforehand, and tell how long that took.
    times_preparation: bool = False


class Trial(Frozen):
    """The answer to a question: the records of its runs, and their verdict."""

    # For each of the question's indices.
    records: list[list[Record]]
    # From those of its pairs in which both sides were timed.
    judged: Judgement | None = None
    # The time that went to building and converting what later calls find in the cache.
    preparation_s: float = 0

    def worst(self, side: int) -> Record:
        """Returns the last run that is not `ok`, or else the last."""
        return next((each for each in reversed(self.records[side]) if each.status != "ok"), self.records[side][-1])

    def best(self, side: int) -> Record:
        """Returns the last run that is `ok`, or else the last that was timed, or else the last."""
        return max(reversed(self.records[side]), key=lambda each: (each.status == "ok", bool(each.timings)))

    def status(self, side: int) -> str:
        """Returns the status that a side has when it doesn't fail by chance."""
        return self.best(side).status


def run_search(search: Generator[Question, Trial, None], attempt: Callable[[Question], Trial]) -> bool:
    """Drives a search to its end. Returns False if it was interrupted, and the search then holds what it has found."""
    try:
        asked = next(search)
        while True:
            asked = search.send(attempt(asked))
    except StopIteration:
        return True
    except KeyboardInterrupt:
        return False
