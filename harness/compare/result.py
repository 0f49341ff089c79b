"""The result of comparing two sides' records, whether they took turns in pairs or ran as rounds."""

import functools
import math
import statistics
from collections.abc import Callable, Sequence

from harness.compare.paired_test import judge_pairs
from harness.compare.verdicts import ALPHA, FASTER, NO_DIFFERENCE, NOT_COMPARED, SAME, SLOWER, WITHIN, Judgement
from harness.frozen import Frozen
from harness.records.older_formats import compared_total_time
from harness.records.profiles import OperatorChange, changed_operators
from harness.records.record import Correctness, OutputCheck, Record

MEMORIES = {"peak memory": "peak_rss_bytes", "device memory": "device_peak_bytes"}
# Rare slow steps are named once they move the ratio by this share.
_NOTABLE = 0.02
_SHORTEST_S, _LARGEST_RATIO = 1e-9, 1e12


class Criteria(Frozen):
    """What a verdict takes. Where a field is None, pairs go by what they were measured for."""

    # The chance of a false verdict in this one comparison.
    alpha: float | None = None
    # Within this share, pairs are the same, and rounds get no verdict.
    min_effect: float | None = None
    # The slowdown that a gate allows. A larger one is never called the same.
    limit: float = math.inf


AS_MEASURED = Criteria()


class RareSteps(Frozen):
    """Slow steps that are too rare to move the typical step, and that move the total time."""

    # 0 if A has them, and 1 if B has.
    side: int
    # Whether they wait, and don't compute.
    wait: bool


class ComparisonResult:
    """How side B compares with side A. The terminal, the gate, Markdown and the page all read this."""

    def __init__(
        self,
        records: Sequence[Sequence[Record]],
        names: Sequence[str] = ("A", "B"),
        criteria: Criteria = AS_MEASURED,
    ) -> None:
        """Takes all of A's records and all of B's, oldest first."""
        self.records, self.names, self._criteria = records, names, criteria
        self._ok = [[each for each in side if each.status == "ok" and each.timings] for side in records]
        # For each side, its last run that is not `ok`.
        self.failures = [next((each for each in side[::-1] if each.status != "ok"), None) for side in records]
        theirs = {(each.pair.id, each.pair.side == "A"): each for each in records[1] if each.pair}
        # The two records of each pair that the sides share.
        self.pairs = [
            (each, theirs[partner])
            for each in records[0]
            if each.pair and (partner := (each.pair.id, each.pair.side != "A")) in theirs
        ]
        self._asked = asked = self.pairs[-1][0].pair if self.pairs else None
        self.why_no_turns = asked.note if asked else None
        # Why the two sides are not two things, if they aren't.
        self.refusal = asked.refusal if asked else None

    @property
    def alpha(self) -> float:
        return self._criteria.alpha or _share(self._asked.alpha if self._asked else None, ALPHA)

    @property
    def within(self) -> float:
        """The share within which pairs are the same."""
        asked, measured = self._criteria.min_effect, _share(self._asked.within if self._asked else None, WITHIN)
        return min(measured if asked is None else asked, self._criteria.limit)

    @property
    def verdict(self) -> str:
        return self.judged.verdict if self.judged else NOT_COMPARED

    @functools.cached_property
    def is_interleaved(self) -> bool:
        if self.pairs:
            return True
        # SciPy takes half a second to import, and pairs have no use for it.
        from harness.compare.unpaired_test import are_interleaved

        return all(self._ok) and are_interleaved(*([each.started_at for each in side] for side in self._ok))

    @functools.cached_property
    def judged(self) -> Judgement | None:
        """The verdict on the time. None unless both sides have timings of right answers."""
        if self.pairs:
            ratios = self._pairs_ratios("ratio")
            is_sound = ratios and not (self.refusal or any(each.status != "ok" for p in self.pairs for each in p))
            return judge_pairs(ratios, self.alpha, self.within) if is_sound else None
        if not all(self._ok) or any(each.status == "wrong" for side in self.records for each in side):
            return None
        # A round's median is far steadier than its mean, so it decides unless the sides differ in their slow steps.
        tails = self._of_rounds(_mean_over_median, drifts=False)
        has_rare_steps = tails.is_above(1 + _NOTABLE) or tails.is_at_most(1 / (1 + _NOTABLE))
        return self._of_rounds(_mean_step if has_rare_steps else _median_step)

    @functools.cached_property
    def total_time(self) -> Judgement | None:
        """The verdict on the total time, which a pass needs. None for pairs that timed only the typical step."""
        if not (self.judged and self.pairs):
            return self.judged and self._of_rounds(_mean_step)
        timed = (each.pair for each, _ in self.pairs if each.pair and each.pair.ratio)
        return self.judged if all(map(compared_total_time, timed)) else None

    @functools.cached_property
    def typical_ratio(self) -> float | None:
        """B's typical step over A's."""
        if not self.judged:
            return None
        if not self.pairs:
            return self._of_rounds(_median_step).ratio
        return statistics.geometric_mean(self._pairs_ratios("typical_ratio") or [self.judged.ratio])

    @functools.cached_property
    def rare_steps(self) -> RareSteps | None:
        """The slow steps that make the verdict differ from what the typical step would give."""
        judged, typical = self.judged, self.typical_ratio
        if not (judged and typical):
            return None
        is_most_of_it = abs(math.log(judged.ratio / typical)) > abs(math.log(typical))
        is_beyond_noise = judged.is_clear_of([typical]) or (is_most_of_it and judged.is_clear_of([1]))
        if not is_beyond_noise or 1 / (1 + _NOTABLE) <= judged.ratio / typical <= 1 + _NOTABLE:
            return None
        side = int(judged.ratio > typical)
        means, steps = self.medians("timings", "mean_s"), self.medians("timings", "median_s")
        # Other work interrupts the longer step more often, which moves the typical ratio and is neither side's doing.
        tails = [(mean or 0) / max(step or 0, _SHORTEST_S) for mean, step in zip(means, steps, strict=True)]
        if tails[side] < tails[1 - side] * math.sqrt(max(judged.ratio / typical, typical / judged.ratio)):
            return None
        cpus, step_s = self.medians("timings", "cpu_s"), steps[0] or 0
        added_cpu_s = (cpus[1] or 0) - (cpus[0] or 0) * typical
        return RareSteps(side, wait=added_cpu_s / ((judged.ratio - typical) * max(step_s, _SHORTEST_S)) < 0.5)

    @property
    def steps(self) -> int:
        """How many steps every process took. A slow step that is rarer can't have been seen."""
        runs = [each for pair in self.pairs for each in pair] or [*self._ok[0], *self._ok[1]]
        return min(((each.pair.steps if each.pair else 0) or len(_samples(each)) for each in runs), default=0)

    @functools.cached_property
    def memory(self) -> list[Judgement]:
        """The verdict on each kind of peak memory that all runs have."""
        found = []
        for field in MEMORIES.values() if self.judged else ():

            def peak(record: Record, field: str = field) -> float:
                return record.read_number("memory", field) or 0

            if not all(peak(each) > 0 for side in self._ok for each in side):
                continue
            ratios = [peak(second) / peak(first) for first, second in self.pairs]
            found.append(judge_pairs(ratios, self.alpha, WITHIN) if ratios else self._of_rounds(peak, drifts=False))
        return found

    @property
    def base_works(self) -> bool:
        statuses = {each.status for each in self.records[0]}
        return not self.failures[0] if self.pairs else bool(statuses & {"ok", "prepared"}) and "wrong" not in statuses

    @property
    def status_changed(self) -> bool:
        return {each.status for each in self.records[0]} != {each.status for each in self.records[1]}

    @property
    def no_longer_runs(self) -> bool:
        """Whether B fails in a way that A doesn't. A run that was stopped from outside says nothing."""
        before, now = ({each.status for each in side} for side in self.records)
        return self.base_works and bool(now - before - {"ok", "interrupted"})

    @functools.cached_property
    def lost_check(self) -> str | None:
        """Says what A's runs had checked and one of B's has not, and why."""
        if not all(self._ok):
            return None
        checked = set.intersection(*({name for name, why in _checks(each).items() if not why} for each in self._ok[0]))
        lost = ((name, why) for each in self._ok[1] for name, why in _checks(each).items() if why and name in checked)
        return next((f"{name} went unchecked. {why}" for name, why in lost), None)

    @functools.cached_property
    def operator_changes(self) -> list[OperatorChange]:
        """The operators whose time changed, if both sides have profiles and a difference was found."""
        step_s = self.medians("timings", "median_s")[0]
        has_changed = self.verdict in (FASTER, SLOWER) if self.pairs else self.verdict not in (SAME, NO_DIFFERENCE)
        if not (has_changed and step_s and self.typical_ratio):
            return []
        return changed_operators(self._ok[0], self._ok[1], step_s, self.typical_ratio)

    def medians(self, section: str, field: str) -> list[float | None]:
        """Returns the median of one field of the records, for each side."""
        sides = (ok or side for ok, side in zip(self._ok, self.records, strict=True))
        found = [[each.read_number(section, field) for each in side] for side in sides]
        known = [[value for value in side if value is not None] for side in found]
        return [statistics.median(side) if side else None for side in known]

    def _pairs_ratios(self, field: str) -> list[float]:
        """Returns each pair's ratio as B's over A's, though the sides may have been measured the other way round."""
        ratios = ((first.read_number("pair", field), first.pair.side) for first, _ in self.pairs if first.pair)
        return [ratio if side == "A" else 1 / ratio for ratio, side in ratios if ratio and 0 < ratio < _LARGEST_RATIO]

    def _of_rounds(self, figure: Callable[[Record], float], *, drifts: bool = True) -> Judgement:
        from harness.compare.unpaired_test import DRIFT, judge_rounds

        base, new = (list(map(figure, side)) for side in self._ok)
        if not drifts:
            return judge_rounds(base, new, self.alpha)
        asked, limit = self._criteria.min_effect, self._criteria.limit
        drift = None if self.is_interleaved else DRIFT if asked is None else min(DRIFT, asked)
        return judge_rounds(base, new, self.alpha, min(asked or 0, limit), drift)


def _samples(record: Record) -> list[float]:
    return record.timings.samples_s if record.timings else []


def _share(written: float | None, usual: float) -> float:
    """Reads a share from a record, which may have been edited."""
    return written if written and 1e-12 < written < 1 else usual


def _median_step(record: Record) -> float:
    """Returns a run's median step. A search's is for one example, since a larger batch's longer step is not slower."""
    assert record.timings
    return max(record.timings.median_s, _SHORTEST_S) / max(record.read_number("metrics", "max_batch") or 1, 1)


def _mean_over_median(record: Record) -> float:
    samples = [each for each in _samples(record) if each > 0]
    return statistics.fmean(samples) / statistics.median(samples) if samples else 1


def _mean_step(record: Record) -> float:
    return _median_step(record) * _mean_over_median(record)


def _checks(record: Record) -> dict[str, str | None]:
    """Returns what a run could have checked, each with the reason if it didn't."""
    checks: dict[str, Correctness | OutputCheck] = {"the answers": record.correctness}
    checks |= {f"the output {name}": each for name, each in record.correctness.outputs.items()}
    return {
        name: None if check.passed else check.note or "It has nothing to be checked against."
        for name, check in checks.items()
    }
