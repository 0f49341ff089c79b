"""Whether some comparisons let a change through. A pass and a failure each need evidence."""

import collections
import functools
import math
from collections.abc import Iterator, Sequence

from harness.compare.result import ComparisonResult
from harness.compare.verdicts import TOO_FEW
from harness.frozen import Frozen
from harness.system.text import format_count

PASSED, FAILED, TOO_LITTLE_TO_JUDGE = 0, 1, 2
# A few pairs can agree and all miss a state that slows some processes. Ten miss one of 37% once in a hundred tries.
PAIRS_TO_PASS = 10


class GateResult(Frozen):
    """What a gate decided, and why."""

    # The slowdown that is allowed. None if only memory is gated.
    percent: float | None
    exit_status: int
    message: str


class Gate(Frozen):
    """By how many percent B may be slower, and may need more memory. None is no limit."""

    slower: float | None = None
    memory: float | None = None

    @property
    def is_set(self) -> bool:
        return self.slower is not None or self.memory is not None

    @property
    def limit(self) -> float:
        """The slowdown that is allowed, as a share."""
        return math.inf if self.slower is None else self.slower / 100

    def judge(self, results: Sequence[ComparisonResult], without_a_partner: int = 0) -> GateResult:
        """Decides on all results together. A failure that is certain counts even if other points can't be judged."""
        result = functools.partial(GateResult, self.slower)
        if failures := collections.Counter(what for each in results for what in self._failures(each)):
            return result(FAILED, f"Failed: {_listed(failures)}.")
        gaps = collections.Counter(what for each in results for what in self._gaps(each))
        gaps["only in BASE (measure it, or leave it out with --where)"] = without_a_partner
        if +gaps or not any(each.judged for each in results):
            why = _listed(+gaps) or "no point has timings on both sides"
            return result(TOO_LITTLE_TO_JUDGE, f"Too little to judge: {why}.")
        limits = (self._slowdown, self.slower), (self._growth, self.memory)
        ruled_out = " or ".join(what for what, limit in limits if limit is not None)
        return result(PASSED, f"Passed: no point is {ruled_out}.")

    @property
    def _slowdown(self) -> str:
        return f"slower by more than {self.slower or 0:g}%"

    @property
    def _growth(self) -> str:
        return f"using over {self.memory or 0:g}% more memory"

    def _failures(self, result: ComparisonResult) -> Iterator[str]:
        if result.refusal:
            return
        if result.no_longer_runs:
            yield "no longer running"
        if result.lost_check:
            yield "no longer checked"
        if result.judged and result.judged.is_above(1 + self.limit):
            yield self._slowdown
        if self.memory is not None and any(each.is_above(1 + self.memory / 100) for each in result.memory):
            yield self._growth

    def _gaps(self, result: ComparisonResult) -> Iterator[str]:
        """Yields what keeps a result from passing, though it doesn't fail."""
        if result.refusal:
            yield "whose sides are not apart"
        elif not result.base_works and result.pairs:
            yield "whose base, side A, failed"
        elif not result.judged:
            if result.base_works and result.medians("timings", "median_s")[0]:
                yield "without timings in NEW"
        elif result.verdict == TOO_FEW:
            yield "with too few rounds"
        else:
            if self.slower is not None and (gap := self._gap_in_time(result)):
                yield gap
            peaks = result.memory
            if self.memory is not None and not (peaks and all(p.is_at_most(1 + self.memory / 100) for p in peaks)):
                yield f"that may be {self._growth}"

    def _gap_in_time(self, result: ComparisonResult) -> str | None:
        judged, total, limit = result.judged, result.total_time, 1 + self.limit
        assert judged
        if judged.interval and not judged.is_at_most(limit):
            return f"that may be {self._slowdown}"
        if not total:
            return "measured by an earlier release, which timed only the typical step"
        if judged.pairs and judged.pairs < PAIRS_TO_PASS:
            return f"with fewer than the {PAIRS_TO_PASS} pairs that a pass needs"
        return None if total.is_at_most(limit) else f"whose slow steps may make it {self._slowdown}"


def _listed(counts: collections.Counter[str]) -> str:
    return "; ".join(f"{format_count(count, 'point')} {what}" for what, count in counts.items())
