"""Lists the setups that `tune` chooses among, and finds the fastest that is still right.

Each runs once, the best meet in pairs, and one is confirmed.
"""

import itertools
import math
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from harness.compare.paired_test import FINALIST, SETUP
from harness.compare.verdicts import FASTER, WITHIN, Judgement
from harness.config.overrides import Axes
from harness.config.schema import Role
from harness.config.spec import OPTION_PREFIX, role_of
from harness.config.workloads import declared_workloads
from harness.errors import UsageError
from harness.plan.expand import format_value
from harness.records.record import Record, Timings
from harness.records.warnings import synthetic_work
from harness.search.search import Question, Trial
from harness.stages import Planned, Versus

Settings = dict[str, Any]
_MOST_SETUPS = 1000
DEFAULTS = 0
# On a noisy machine a single run's quickest step can be off by a third, but seldom by this factor.
_CLEARLY_LOST = 1.5
_MOST_FINALISTS = 8
# One pair decides a heat, so its turns need not be more precise than a process is.
_WITHIN_A_HEAT = 0.05
# No single run and no heat starts after these shares of the budget.
_SHARE_FOR_RUNS, _SHARE_FOR_HEATS = 0.5, 0.7
# The answers of like work differ by no more than these shares: in float32 or wider, and in a smaller dtype.
_ALIKE, _ALIKE_WHEN_SMALL = 0.02, 0.4
_SAY_WHAT_IS_COMPUTED = ("model.", "workload.path", "workload.params.")
_OTHER_WORK = (
    "Its answers are not those of the defaults, so it computes something else. "
    "If a script draws its inputs, seed them with job.seed."
)


class Setup(NamedTuple):
    """One of the choices, and the overrides that give it."""

    overrides: list[str]
    run: Planned


def find_setups(axes: Axes, usual_framework: str, plan: Callable[[Sequence[Settings]], list[Planned]]) -> list[Setup]:
    """Returns the setups that the call sweeps over, each once, with the defaults first."""
    fixed = {key: found[0] for key, found in axes.items() if len(found) == 1}
    swept = {key: found for key, found in axes.items() if len(found) > 1}
    if idle := [key for key in swept if role_of(key) in (Role.CALL, Role.LABEL)]:
        raise UsageError(f"{idle[0]} is no part of a setup. Give it one value.")
    # These say what is measured, so leaving one out would measure something else.
    defaults = {key: found[0] for key, found in swept.items() if role_of(key) in (Role.WORK, Role.CODE)}
    if usual_framework not in swept.get("framework", [usual_framework]):
        defaults["framework"] = swept["framework"][0]
    swept = swept or _worth_trying(plan([fixed])[0], fixed)
    if (count := math.prod(map(len, swept.values()))) > _MOST_SETUPS:
        raise UsageError(f"These are {count:,} setups, and tune takes {_MOST_SETUPS:,} at most. Sweep fewer values.")
    choices = [defaults, *(dict(zip(swept, each, strict=True)) for each in itertools.product(*swept.values()))]
    distinct: dict[str, Setup] = {}
    for choice, run in zip(choices, plan([fixed | each for each in choices]), strict=True):
        distinct.setdefault(run.point_id, Setup(_overrides(choice, run), run))
    for _, run in distinct.values():
        if run.model and run.model.work_deciding_inputs:
            raise UsageError(synthetic_work(run.model.name, run.model.work_deciding_inputs))
    _require_like_work(list(distinct.values()), swept)
    if len(distinct) < 2:
        raise UsageError("All the values that are swept give the same setup. Sweep others, as in threads=1,2.")
    return list(distinct.values())


def _require_like_work(setups: Sequence[Setup], swept: Axes) -> None:
    """Refuses setups whose work is known to differ before they run. Their answers tell of the others."""

    def work_of(run: Planned) -> object:
        workload = run.spec.workload
        same = (*declared_workloads()[workload.name].setup_keys, "batches", "path", "params")
        options = {name: value for name, value in workload.options.items() if name not in same}
        return workload.name, options, run.model and sorted(each.shape_at(1) for each in run.model.inputs.values())

    if other := next((each for each in setups if work_of(each.run) != work_of(setups[0].run)), None):
        keys = [each.partition("=")[0] for each in other.overrides if each not in setups[0].overrides]
        key = next((each for each in keys if each.startswith(("model", "workload"))), next(iter(swept)))
        raise UsageError(
            f"The values of {key} are different work, so the smallest would win. Run tune once for each value."
        )


def _worth_trying(run: Planned, fixed: Settings) -> Axes:
    """Returns the options that the recipe marks as worth trying for this run, with their values."""
    request = run.request.as_dict()
    axes: Axes = {
        OPTION_PREFIX + name: [option.default, *option.worth_trying]
        for name, option in run.recipe.options.items()
        if option.worth_trying
        and OPTION_PREFIX + name not in fixed
        and all(request[key] == value for key, value in option.worth_trying_with.items())
    }
    if not axes:
        raise UsageError(
            f"{run.recipe.title} has no further option that is worth trying. "
            "Sweep the keys to choose among, as in threads=1,2 or dtype=float32,bfloat16."
        )
    return axes


def _overrides(choice: Settings, run: Planned) -> list[str]:
    """Returns a choice as overrides, without the options that are at their default, or another framework's."""
    return [
        f"{key}={format_value(key, value)}"
        for key, value in choice.items()
        if not key.startswith(OPTION_PREFIX) or key.removeprefix(OPTION_PREFIX) in run.spec.framework.options
    ]


class Rejection(NamedTuple):
    """Why a setup is out."""

    status: str
    reason: str | None


class Tuning:
    """A search of some setups for the fastest, and what it has found so far."""

    def __init__(self, setups: Sequence[Sequence[str]], within: float | None, budget_s: float | None) -> None:
        """Takes each setup as its overrides. The first is the defaults."""
        self.setups, self.within, self._budget_s = setups, within or WITHIN, budget_s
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
        return " ".join(self.setups[index]) if index != DEFAULTS else "the defaults"

    @property
    def baseline(self) -> int | None:
        """The defaults, or if those were rejected, the first setup that wasn't."""
        return next((index for index in self.records if index not in self.rejected), None)

    @property
    def winner(self) -> int | None:
        return self.favourite if self.judged and self.judged.verdict == FASTER else None

    def search(self) -> Generator[Question, Trial, None]:
        """Yields each run or comparison to make, and is sent its trial."""
        for index in range(len(self.setups)):
            if self.baseline is not None and self._is_past(_SHARE_FOR_RUNS):
                break
            title = f"[{index + 1}/{len(self.setups)}] {self.name_of(index)}"
            trial = yield Question((index,), title, times_preparation=self._budget_s is not None)
            self._started += trial.preparation_s
            self.records[index] = trial.worst(0)
            self._vet((index,), trial)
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

    def _knock_out(self) -> Generator[Question, Trial, int]:
        """Returns the last finalist standing. The simplest starts, and more overrides must be clearly faster."""
        left = {index: self._timings(index) for index in self.records if index not in self.rejected}
        # A busy machine only ever makes a step slower.
        quickest = {index: min(timings.samples_s) / self.examples_of(index) for index, timings in left.items()}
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
        """Rejects the setups that failed, went unchecked beside checked ones, or do other work."""
        for side, index in enumerate(indices):
            self.runs += ((index, record) for record in trial.records[side])
            if (record := trial.worst(side)).status != "ok":
                self.rejected[index] = Rejection(record.status, record.reason)
        if any(self.is_checked(index) for index in self.records):
            for index, record in self.records.items():
                if not self.is_checked(index):
                    self.rejected.setdefault(index, Rejection("unchecked", record.correctness.note))
        for index in self.records.keys() - self.rejected.keys():
            if self.does_like_work(index) is False:
                self.rejected[index] = Rejection("other work", _OTHER_WORK)

    def does_like_work(self, index: int) -> bool | None:
        """Tells whether a setup with another model or script gives the baseline's answers. None if that is unknown."""
        assert self.baseline is not None
        record, work = self.records[index], _work_of(self.records[self.baseline])
        if _work_of(record) == work:
            return True
        peers = (each for other, each in self.records.items() if other not in self.rejected and _work_of(each) == work)
        peer = next((each for each in peers if each.request.batch == record.request.batch), None)
        return _answer_alike(record, peer) if peer else None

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


def _work_of(record: Record) -> dict[str, object]:
    """Returns what a request says of its model or its script."""
    request = record.request
    named = {key: value for key, value in request.params.items() if key.startswith(_SAY_WHAT_IS_COMPUTED)}
    return named | {"model": request.model}


def _answer_alike(one: Record, other: Record) -> bool | None:
    ours, theirs = (each.correctness.output_sketch for each in (one, other))
    if not (ours and theirs):
        return None
    is_small = any(each.request.dtype not in ("float32", "float64") for each in (one, other))
    size = max(math.hypot(*ours[1:]), math.hypot(*theirs[1:]))
    return ours[0] == theirs[0] and math.dist(ours, theirs) <= (_ALIKE_WHEN_SMALL if is_small else _ALIKE) * size
