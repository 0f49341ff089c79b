"""What all searches share. A search is a generator: it yields what to try next, and is sent how that went."""

from collections.abc import Callable, Collection, Generator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from harness.config.versus import Versus
from harness.results.pairs import PairedVerdict
from harness.results.store import RecordData

Asked = TypeVar("Asked")
Told = TypeVar("Told")


def pursue(search: Generator[Asked, Told, None], attempt: Callable[[Asked], Told]) -> bool:
    """False if it was interrupted. The search then holds what it has found so far."""
    try:
        asked = next(search)
        while True:
            asked = search.send(attempt(asked))
    except StopIteration:
        return True
    except KeyboardInterrupt:
        return False


def middle(low: int, high: int, left_out: Collection[int] = ()) -> int | None:
    """The number between the two that halves them best."""
    centre = (low + high) // 2
    nearest = (centre + offset for reach in range(len(left_out) + 2) for offset in (-reach, reach))
    return next((each for each in nearest if low < each < high and each not in left_out), None)


class Question(NamedTuple):
    """One of a search's points to be run alone, or two to be compared."""

    places: tuple[int, ...]
    # For the progress.
    title: str
    versus: Versus | None = None
    profile: bool = False


@dataclass(frozen=True)
class Trial:
    # For each of the question's places.
    records: list[list[RecordData]]
    judged: PairedVerdict | None = None

    def telling(self, side: int) -> RecordData:
        """The last run that is not `ok`, or else the last."""
        return next((each for each in reversed(self.records[side]) if each["status"] != "ok"), self.records[side][-1])

    def status(self, side: int) -> str:
        return str(self.telling(side)["status"])
