"""What the records of `versus` say: each comparison's runs, and its verdict."""

import collections
import functools
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from harness.results.fields import mapping, number, sequence
from harness.results.pairs import (
    ALPHA,
    FASTER,
    FINALIST,
    NOT_COMPARED,
    SETUP,
    SLOWER,
    WITHIN,
    PairedVerdict,
    judge_pairs,
)
from harness.results.profiles import OperatorChange, changed_operators
from harness.results.reading import StoredRun
from harness.results.store import RecordData


def pair_of(record: RecordData) -> dict[str, Any]:
    return mapping(record.get("pair"))


def paired_verdict(
    base: Iterable[RecordData], new: Iterable[RecordData], alpha: float | None = None, within: float | None = None
) -> PairedVerdict | None:
    """Of `new` against `base`, from the pairs that they share. The defaults are what those were measured for."""
    theirs = {(str(pair.get("id")), str(pair.get("side"))) for pair in map(pair_of, new)}
    shared = [
        pair
        for pair in map(pair_of, base)
        if 0 < (number(pair.get("ratio")) or 0) < 1e12
        and (str(pair.get("id")), "B" if pair.get("side") == "A" else "A") in theirs
    ]
    if not shared:
        return None
    ratios = [pair["ratio"] if pair.get("side") == "A" else 1 / pair["ratio"] for pair in shared]
    alpha, usual_within = alpha or _share(shared[-1].get("alpha"), ALPHA), _share(shared[-1].get("within"), WITHIN)
    return judge_pairs(ratios, alpha, usual_within if within is None else within)


def _share(written: Any, usual: float) -> float:
    """A record may have been edited."""
    return float(written) if 1e-12 < (number(written) or 0) < 1 else usual


class StoredMatchup:
    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self.runs = [[run for run in runs if pair_of(run.record).get("side") == name] for name in "AB"]
        self.records = [[run.record for run in side] for side in self.runs]
        self._pair = pair_of(runs[-1].record)

    @property
    def key(self) -> str:
        return str(self._pair.get("key"))

    @property
    def values(self) -> list[str]:
        """Each side's, as it was written."""
        return [*map(str, sequence(self._pair.get("values"))), "?", "?"][:2]

    @property
    def names(self) -> list[str]:
        return self.values if self.key == SETUP else [f"{self.key}={value}" for value in self.values]

    @property
    def alpha(self) -> float:
        return _share(self._pair.get("alpha"), ALPHA)

    @property
    def within(self) -> float:
        return _share(self._pair.get("within"), WITHIN)

    @property
    def why_no_turns(self) -> str | None:
        return self._pair.get("note")

    @functools.cached_property
    def failures(self) -> list[RecordData | None]:
        """For each side, its last run that is not `ok`."""
        return [next((each for each in reversed(side) if each["status"] != "ok"), None) for side in self.records]

    @functools.cached_property
    def judged(self) -> PairedVerdict | None:
        return None if any(self.failures) else paired_verdict(self.records[0], self.records[1])

    @property
    def verdict(self) -> str:
        return self.judged.verdict if self.judged else NOT_COMPARED

    @functools.cached_property
    def operator_changes(self) -> list[OperatorChange]:
        """Where both sides have profiles, and their times differ."""
        judged, step_s = self.judged, self.medians("timings", "median_s")[0]
        if not (judged and step_s and judged.verdict in (FASTER, SLOWER)):
            return []
        return changed_operators(self.records[0], self.records[1], step_s, judged.ratio)

    def medians(self, section: str, field: str) -> list[float | None]:
        """Of one field of the records, for each side."""
        found = [[number(mapping(each.get(section)).get(field)) for each in side] for side in self.records]
        known = [[value for value in side if value is not None] for side in found]
        return [statistics.median(side) if side else None for side in known]


def stored_matchups(runs: Iterable[StoredRun]) -> list[StoredMatchup]:
    """Those that have runs of both sides, oldest first. A single pair of `tune`'s finalists asks for no verdict."""
    by_id: dict[str, list[StoredRun]] = collections.defaultdict(list)
    for run in runs:
        if run.record.get("pair") and pair_of(run.record).get("key") != FINALIST:
            by_id[str(pair_of(run.record).get("versus"))].append(run)
    return [matchup for matchup in map(StoredMatchup, by_id.values()) if all(matchup.runs)]
