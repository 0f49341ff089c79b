"""Lists the setups that `tune` chooses among, and finds the fastest that is still right.

Each runs once, the best meet in pairs, and one is confirmed.
"""

import functools
import math
import time
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from harness.compare.paired_test import FINALIST, SETUP
from harness.compare.verdicts import FASTER, WITHIN, Judgement
from harness.records.record import Record, Timings
from harness.search.float_layers import fewest_layers
from harness.search.search import Question, Trial
from harness.stages import Versus
from harness.system.text import format_count, format_share

DEFAULTS = 0
# On a noisy machine a single run's quickest step can be off by a third, but seldom by this factor.
_CLEARLY_LOST = 1.5
_MOST_FINALISTS = 8
# What a setup may lose if the user has set no limit.
USUAL_LOSS = 0.02
# Up to this many layers are kept in floats however slow that is, since the user may want to know which they are.
_FEW_LAYERS = 4
# One pair decides a heat, so its turns need not be more precise than a process is.
_WITHIN_A_HEAT = 0.05
# No single run and no heat starts after these shares of the budget.
_SHARE_FOR_RUNS, _SHARE_FOR_HEATS = 0.5, 0.7
# The answers of like work differ by no more than these shares: in float32 or wider, and in a smaller dtype.
_ALIKE, _ALIKE_WHEN_SMALL = 0.02, 0.4
# Two files of one language model differ by no more than this factor in their count of weights.
_WITH_A_SECOND_EMBEDDING = 1.5
_SAY_WHAT_IS_COMPUTED = ("model.", "workload.path", "workload.params.")
_OTHER_MODEL = "It is another model than that of the defaults. Run tune once for each model."
_OTHER_WORK = (
    "Its answers are not those of the defaults, so it computes something else. "
    "If a script draws its inputs, seed them with job.seed."
)


class FloatLayers(NamedTuple):
    """The means to keep some of a quantised setup's layers in floats."""

    # Takes a setup's index, and returns its quantised layers with the most harmful first.
    rank: Callable[[int], list[str]]
    # Plans that setup with these layers kept, as the next index, and returns its overrides.
    add: Callable[[int, Sequence[str]], list[str]]


class Rejection(NamedTuple):
    """Why a setup is out."""

    status: str
    reason: str | None


class Tuning:
    """A search of some setups for the fastest, and what it has found so far."""

    def __init__(
        self,
        setups: Sequence[Sequence[str]],
        within: float | None,
        budget_s: float | None,
        layers: FloatLayers | None = None,
    ) -> None:
        """Takes each setup as its overrides. The first is the defaults. `layers` serves to mend lossy int8."""
        self.setups, self.within, self._budget_s, self._layers = list(setups), within or WITHIN, budget_s, layers
        # The setups that the search for float layers tried, but for those that it ended with.
        self.passed_over: set[int] = set()
        self._started = time.monotonic()
        self._heats: dict[tuple[int, int], float] = {}
        # By index: the record of its single run.
        self.records: dict[int, Record] = {}
        # Every run, those of the pairs too, with its setup's index.
        self.runs: list[tuple[int, Record]] = []
        self.rejected: dict[int, Rejection] = {}
        self.finalists: list[int] = []
        self.ran_out_of_time = False
        # The last one standing, and its time for an example over the baseline's.
        self.favourite: int | None = None
        self.judged: Judgement | None = None

    def name_of(self, index: int) -> str:
        """Returns a setup's name for a reader."""
        if index == DEFAULTS:
            return "the defaults"
        return " ".join(
            f"dtype.keep=[{each.count(',') + 1} layers]" if each.startswith("dtype.keep=") and "," in each else each
            for each in self.setups[index]
        )

    @property
    def baseline(self) -> int | None:
        """The defaults, or if those were rejected, the first setup that wasn't."""
        return next(iter(self._in_the_running), None)

    @property
    def _in_the_running(self) -> list[int]:
        return [index for index in self.records if index not in self.rejected and index not in self.passed_over]

    @property
    def winner(self) -> int | None:
        return self.favourite if self.judged and self.judged.verdict == FASTER else None

    def search(self) -> Generator[Question, Trial, None]:
        """Yields each run or comparison to make, and is sent its trial."""
        for index in range(len(self.setups)):
            if self.baseline is not None and self._is_past(_SHARE_FOR_RUNS):
                break
            yield from self._run_once(index, f"[{index + 1}/{len(self.setups)}] {self.name_of(index)}")
        if self._layers:
            yield from self._keep_layers_in_floats(self._layers)
        # A setup that fails late is rejected, and the others are looked at again.
        while (baseline := self.baseline) is not None:
            rejections = len(self.rejected)
            self.favourite = yield from self._knock_out()
            if len(self.rejected) == rejections and self.favourite != baseline:
                left_s = self._budget_s and max(0.0, self._budget_s - (time.monotonic() - self._started))
                versus = Versus(SETUP, self.within, left_s)
                self.judged = yield from self._pairs(baseline, self.favourite, versus, "Confirming")
            if len(self.rejected) == rejections:
                return

    def _run_once(self, index: int, title: str) -> Generator[Question, Trial, None]:
        trial = yield Question((index,), title, times_preparation=self._budget_s is not None)
        self._started += trial.preparation_s
        self.records[index] = trial.worst(0)
        self._vet((index,), trial)

    def _keep_layers_in_floats(self, layers: FloatLayers) -> Generator[Question, Trial, None]:
        """Mends the quickest int8 setup that is wrong, and then each other that is quicker than all that are right."""
        # The study of layers needs a single pass through the network, which generation is not.
        wrong = {index: each for index, each in self.records.items() if each.status == "wrong" and not generates(each)}
        params = {index: record.request.params for index, record in wrong.items()}
        quantised = [index for index in params if "dtype.method" in params[index] and "dtype.keep" not in params[index]]
        for rank, index in enumerate(sorted(quantised, key=self.quickest_of)):
            if (rank and self._lag_of(index) >= 1) or self._is_past(_SHARE_FOR_HEATS):
                return
            tried: dict[tuple[str, ...], int] = {}
            kept = yield from fewest_layers(
                layers.rank(index), functools.partial(self._try_keeping, layers, index, tried)
            )
            self.passed_over.discard(tried.get(tuple(kept or ()), -1))

    def _try_keeping(
        self, layers: FloatLayers, base: int, tried: dict[tuple[str, ...], int], kept: Sequence[str]
    ) -> Generator[Question, Trial, bool | None]:
        """Runs a setup with some layers in floats, and tells whether it is right. None says that going on is futile."""
        if self._is_past(_SHARE_FOR_HEATS):
            return None
        index = tried[tuple(kept)] = len(self.setups)
        self.setups.append(layers.add(base, kept))
        self.passed_over.add(index)
        yield from self._run_once(index, f"With {format_count(len(kept), 'layer')} in floats, {self.name_of(base)}")
        if index not in self.rejected:
            return True
        is_futile = not self.records[index].timings or (
            len(kept) >= _FEW_LAYERS and self._lag_of(index) > _CLEARLY_LOST
        )
        return None if is_futile else False

    def quickest_of(self, index: int) -> float:
        """Returns a setup's least time for an example. A busy machine only ever makes a step slower."""
        return max(min(self._timings(index).samples_s), 1e-12) / self.examples_of(index)

    def _lag_of(self, index: int) -> float:
        """Returns a setup's time over that of the quickest that is right, or 0 if none is."""
        return self.quickest_of(index) / min(map(self.quickest_of, self._in_the_running), default=math.inf)

    def _knock_out(self) -> Generator[Question, Trial, int]:
        """Returns the last finalist standing. The simplest starts, and more overrides must be clearly faster."""
        left = {index: self._timings(index) for index in self._in_the_running}
        quickest = {index: self.quickest_of(index) for index in left}
        # Rare slow steps show only in the mean, which noise can spoil. So either figure keeps a setup in.
        means = {index: timings.mean_s / self.examples_of(index) for index, timings in left.items()}
        behind = {
            index: min(each[index] / max(min(each.values()), 1e-12) for each in (quickest, means)) for index in means
        }
        close = (index for index in behind if behind[index] <= _CLEARLY_LOST)
        self.finalists = sorted(close, key=behind.__getitem__)[:_MOST_FINALISTS]
        leader, *challengers = sorted(self.finalists, key=self._complexity)
        for challenger in challengers:
            if (leader, challenger) not in self._heats:
                if self._is_past(_SHARE_FOR_HEATS):
                    # Those that have lost a heat are out. Among the others, the single runs must decide.
                    return min([leader, *challengers[challengers.index(challenger) :]], key=means.__getitem__)
                versus = Versus(FINALIST, _WITHIN_A_HEAT, most_pairs=1)
                if not (judged := (yield from self._pairs(leader, challenger, versus, "Trying"))):
                    break
                self._heats[leader, challenger] = judged.ratio
            margin = self.within if self._complexity(challenger) > self._complexity(leader) else 0
            if self._heats[leader, challenger] * (1 + margin) < 1:
                leader = challenger
        return leader

    def _pairs(
        self, first: int, second: int, versus: Versus, doing: str
    ) -> Generator[Question, Trial, Judgement | None]:
        names = self.name_of(first), self.name_of(second)
        versus = versus._replace(values=names, par=self.examples_of(second) / self.examples_of(first))
        trial = yield Question((first, second), f"{doing} {names[1]} against {names[0]}", versus)
        self._vet((first, second), trial)
        return None if {first, second} & self.rejected.keys() else trial.judged

    def _vet(self, indices: Sequence[int], trial: Trial) -> None:
        """Rejects the setups that failed, lose too much, went unchecked beside checked ones, or do other work."""
        for side, index in enumerate(indices):
            self.runs += ((index, record) for record in trial.records[side])
            if (record := trial.worst(side)).status != "ok":
                self.rejected[index] = Rejection(record.status, record.reason)
            elif "limits.quality_loss" not in record.request.params and (loss := self.loss_of(index) or 0) > USUAL_LOSS:
                why = f"It loses {format_share(loss)}, and tune allows {USUAL_LOSS:.0%} without limits.quality_loss."
                self.rejected[index] = Rejection("lossy", why)
        for index, record in self.records.items():
            # A file that is quantised already has no known loss, and is judged by its answers' likeness.
            peers = (other for other, each in self.records.items() if _work_of(each) == _work_of(record))
            if record.quality and self.loss_of(index) is None and any(self.loss_of(each) is not None for each in peers):
                self.rejected.setdefault(index, Rejection("unscored", record.quality.note))
        if any(self.is_checked(index) for index in self.records):
            for index, record in self.records.items():
                if not self.is_checked(index):
                    self.rejected.setdefault(index, Rejection("unchecked", record.correctness.note))
        for index in self.records.keys() - self.rejected.keys() - self.passed_over:
            if self.does_like_work(index) is False:
                why = _OTHER_MODEL if generates(self.records[index]) else _OTHER_WORK
                self.rejected[index] = Rejection("other work", why)

    def does_like_work(self, index: int) -> bool | None:
        """Tells whether a setup with another model or script gives the baseline's answers. None if that is unknown."""
        assert self.baseline is not None
        record, work = self.records[index], _work_of(self.records[self.baseline])
        if _work_of(record) == work:
            return True
        peers = (each for other, each in self.records.items() if other not in self.rejected and _work_of(each) == work)
        peer = next((each for each in peers if each.request.batch == record.request.batch), None)
        return _answer_alike(record, peer) if peer else None

    def loss_of(self, index: int) -> float | None:
        """Returns what a setup loses on the user's examples, if that is known."""
        quality = self.records[index].quality
        return quality.loss if quality else None

    def is_checked(self, index: int) -> bool:
        """Tells whether a setup's answers could be checked."""
        return self.records[index].correctness.passed is not None

    def examples_of(self, index: int) -> float:
        """Returns the examples in a setup's step. Setups of different batches are compared by their time for one."""
        timings = self._timings(index)
        return round((timings.batch_fps or 0) * timings.median_s, 6) or 1.0

    def _timings(self, index: int) -> Timings:
        timings = self.records[index].timings
        assert timings
        return timings

    def _complexity(self, index: int) -> int:
        return len(self.setups[index]) if index != DEFAULTS else -1

    def _is_past(self, share: float) -> bool:
        is_past = time.monotonic() - self._started > share * (self._budget_s or math.inf)
        self.ran_out_of_time |= is_past
        return is_past


def generates(record: Record) -> bool:
    """Tells whether a run is one of workload=generate."""
    return record.request.workload == "generate"


def _work_of(record: Record) -> dict[str, object]:
    """Returns what a request says of its model or its script."""
    request = record.request
    named = {key: value for key, value in request.params.items() if key.startswith(_SAY_WHAT_IS_COMPUTED)}
    return named | {"model": request.model}


def _are_one_language_model(one: Record, other: Record) -> bool | None:
    """Tells whether two files stand for one model. Their texts can't: after one other token, all the rest differs."""
    ours, theirs = (each.quality.reference_perplexity if each.quality else None for each in (one, other))
    if ours and theirs:
        return math.isclose(ours, theirs, rel_tol=_ALIKE)
    fewer, more = sorted(each.model.parameter_count or 0 for each in (one, other))
    return False if 0 < fewer * _WITH_A_SECOND_EMBEDDING < more else None


def _answer_alike(one: Record, other: Record) -> bool | None:
    is_small = any(each.request.dtype not in ("float32", "float64") for each in (one, other))
    if is_small and generates(one):
        return _are_one_language_model(one, other)
    ours, theirs = (each.correctness.output_sketch for each in (one, other))
    if not (ours and theirs):
        return None
    size = max(math.hypot(*ours[1:]), math.hypot(*theirs[1:]))
    return ours[0] == theirs[0] and math.dist(ours, theirs) <= (_ALIKE_WHEN_SMALL if is_small else _ALIKE) * size
