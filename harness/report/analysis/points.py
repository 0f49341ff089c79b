"""Gathers runs into points. Only runs that agree in the request and in the conditions are rounds of one point."""

import collections
import functools
import operator
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from harness.config.workloads import declared_workloads
from harness.records.axes import flat_request
from harness.records.conditions import Machine, conditions_of, machine_of, modules_hash, name_machines
from harness.records.reading import StoredRun
from harness.records.record import SUCCESSFUL, Quality, Record, RunWarning, number, plain
from harness.records.statistics import interval_across_rounds, outlier_indices

Settings = dict[str, Any]

# Known only for a run that got far enough.
OUTCOMES = ("effective.device", "effective.dtype", "effective.threads", "found_batch", "own_modules")
LOSS_LIMIT = "limits.quality_loss"
_GENERATE = "generate"
_SHORTEST_S = 1e-9
_SIMPLE = {str, int, float, type(None)}
# Fewer rounds than this give an interval by Student's t, which says nothing once it spans more than this factor.
ROUNDS_FOR_A_MARGIN, _WIDEST_TELLING = 6, 2
_DESCRIBING = operator.attrgetter(
    *("name", "cpu", "gpu", "cores", "usable_cores", "memory_bytes", "os", "kernel", "libc", "translated"),
    *("core_set", "container", "variables"),
)


def worst_quality(records: Iterable[Record]) -> Quality | None:
    """Returns the quality of the round that lost most, so that a loss and its interval belong together."""
    found = [record.quality for record in records if record.quality]
    return max(found[::-1], key=lambda each: (each.loss is not None, each.loss or 0)) if found else None


class Point:
    """The rounds of one request under one set of conditions, oldest first."""

    def __init__(self, settings: Settings, machine: Machine, runs: list[StoredRun]) -> None:
        self.settings, self.machine, self.runs = settings, machine, runs
        statuses = [run.record.status for run in runs]
        self.status: str = "wrong" if "wrong" in statuses else "ok" if "ok" in statuses else statuses[-1]
        # Right and wrong answers are different work, so their times are not mixed either.
        self.timed = [run for run in runs if run.record.status == self.status and run.record.timings]
        # What the figures come from.
        self.records = [run.record for run in self.timed or runs if run.record.status == self.status]
        self._timings = [run.record.timings for run in self.timed if run.record.timings]
        self.times = [max(each.median_s, _SHORTEST_S) for each in self._timings]
        self.median_s = self.times[0] if len(self.times) == 1 else statistics.median(self.times) if self.times else None
        self.interval = self._interval()
        self.outliers = [self.timed[index] for index in outlier_indices(self.times)] if len(self.times) > 2 else []
        self.quality = worst_quality(self.records)
        self.marks: list[str] = []
        self.reason: str | None = None
        self._mark(statuses)

    @property
    def has_failed(self) -> bool:
        """Whether any of its rounds failed."""
        return self.reason is not None and any(run.record.status not in SUCCESSFUL for run in self.runs)

    @property
    def generates(self) -> bool:
        return bool(self.settings["workload"] == _GENERATE)

    @property
    def loss_limit(self) -> float | None:
        return number(self.settings.get(LOSS_LIMIT))

    @property
    def is_over_limit(self) -> bool:
        """Whether it is `wrong` and loses more than its limit allows."""
        loss, limit = self.quality.loss if self.quality else None, self.loss_limit
        return self.status == "wrong" and loss is not None and limit is not None and loss > limit

    @property
    def check(self) -> str | None:
        """PASS, FAIL or unchecked. A point can pass the check and still be `wrong` for its loss."""
        if self.is_over_limit:
            passed = {record.correctness.passed for record in self.records}
            return "FAIL" if False in passed else "unchecked" if None in passed else "PASS"
        if self.status == "wrong":
            return "FAIL"
        return None if not self.timed else "unchecked" if "unchecked" in self.marks else "PASS"

    @property
    def has_too_few_rounds(self) -> bool:
        """Whether its rounds are too few for their interval to say anything."""
        ends = self.interval
        return 1 < len(self.times) < ROUNDS_FOR_A_MARGIN and ends is not None and ends[1] > ends[0] * _WIDEST_TELLING

    @property
    def margin(self) -> float | None:
        """The longer side of the interval across rounds, as a share of the median."""
        if len(self.times) < 2 or self.has_too_few_rounds or not (self.interval and self.median_s):
            return None
        return max(abs(end / self.median_s - 1) for end in self.interval)

    @property
    def warnings(self) -> list[tuple[StoredRun, RunWarning]]:
        """The warnings that its runs left, each with its run."""
        return [(run, each) for run in self.runs for each in run.record.warnings]

    @functools.cached_property
    def round_names(self) -> dict[StoredRun, str]:
        """Each run's number as a round. Every call counts from 0, so a number that repeats is given with its call."""
        numbers = [run.record.request.round for run in self.runs]
        if len(set(numbers)) == len(numbers):
            return dict(zip(self.runs, map(str, numbers), strict=True))
        calls: dict[tuple[str, int], int] = {}
        repeats: collections.Counter[tuple[str, int]] = collections.Counter()
        names = {}
        for run, turn in zip(self.runs, numbers, strict=True):
            # A call that was resumed, or that compared this point with several others, counts again.
            repeats[run.record.sweep_id, turn] += 1
            call = calls.setdefault((run.record.sweep_id, repeats[run.record.sweep_id, turn]), len(calls) + 1)
            names[run] = f"{turn} of call {call}"
        return names

    @property
    def work_deciding_inputs(self) -> list[str]:
        """The synthetic inputs whose values decide how much work its step is."""
        return self.runs[-1].record.model.work_deciding_inputs or []

    @property
    def outcome(self) -> str:
        """The status, with what else a reader must know before trusting the figures."""
        return ", ".join(self.marks if self.status == "wrong" else [self.status, *self.marks])

    @property
    def explained(self) -> str:
        return f"{self.outcome}: {self.reason}" if self.reason else self.outcome

    def _interval(self) -> tuple[float, float] | None:
        if len(self.times) != 1:
            return interval_across_rounds(self.times) if self.times else None
        ends = self._timings[0].ci95_s
        return (ends[0], ends[1]) if ends and all(ends) else None

    def _mark(self, statuses: list[str]) -> None:
        if self.status == "wrong":
            self.marks.append("wrong")
        if self.status == "ok" and any(run.record.correctness.passed is None for run in self.timed):
            self.marks.append("unchecked")
        if self.status == "ok" and self.quality and self.quality.proved is False and self.quality.loss is not None:
            self.marks.append("unproved")
        if self.timed and self.settings["emulated"]:
            self.marks.append("emulated")
        if self.outliers:
            self.marks.append("outlier")
        if statuses.count("ok") == len(statuses):
            return
        others = collections.Counter(status for status in statuses if status != self.status)
        self.marks += [f"{count} of {len(statuses)} rounds {status}" for status, count in others.items()]
        failed = [run.record for run in self.runs if run.record.status != "ok"]
        telling = [record for record in failed if record.status == self.status] or failed
        self.reason = telling[-1].reason or "The record gives no reason."


class _Conditions:
    """The conditions of runs. Thousands of runs share a few, so each is worked out once."""

    def __init__(self) -> None:
        self.found: list[tuple[Machine, Settings]] = []
        self._indices: dict[tuple[Any, ...], int] = {}
        self._by_evidence: dict[str, int] = {}
        self._latest: tuple[list[Any], int] = ([], 0)

    def index_of(self, record: Record) -> int:
        """Returns the index in `found` of a run's machine and conditions."""
        host, environment = record.host, record.environment
        evidence = [
            _DESCRIBING(host),
            bool(host.slurm_job),
            record.gpu and record.gpu.driver,
            environment.lock_sha256 or environment.packages,
            environment.source,
            record.rigbench_version,
        ]
        if evidence != self._latest[0]:
            if (key := repr(evidence)) not in self._by_evidence:
                machine, conditions = machine_of(host), conditions_of(record)
                self._by_evidence[key] = self._indices.setdefault((machine, *conditions.items()), len(self.found))
                if self._by_evidence[key] == len(self.found):
                    self.found.append((machine, conditions))
            self._latest = (evidence, self._by_evidence[key])
        return self._latest[1]


def _outcome(record: Record) -> tuple[Any, ...]:
    effective = record.effective
    reported = effective.device, effective.dtype, effective.threads, record.metrics.get("max_batch")
    return (*map(plain, reported), modules_hash(record))


def _by_outcome(runs: list[StoredRun]) -> dict[tuple[Any, ...], list[StoredRun]]:
    """Splits rounds by their values of OUTCOMES. A round that failed early joins the first that didn't."""
    if len(runs) == 1:
        return {_outcome(runs[0].record): runs}
    usual = _outcome(next((run for run in runs if run.record.timings), runs[0]).record)
    groups: dict[tuple[Any, ...], list[StoredRun]] = {}
    for run in runs:
        groups.setdefault(_outcome(run.record) if run.record.timings else usual, []).append(run)
    return groups


def gather_points(*stores: Sequence[StoredRun], each_run: bool = False) -> list[list[Point]]:
    """Returns the points of each list of runs. Machines have the same names in all of them."""
    known = _Conditions()
    grouped = [_group(runs, known, each_run) for runs in stores]
    names = name_machines(machine for machine, _ in known.found)
    stated = [{"machine": names[machine], **conditions} for machine, conditions in known.found]
    return [
        [
            Point(
                {**request, **stated[index], **dict(zip(OUTCOMES, outcome, strict=True))},
                known.found[index][0],
                rounds,
            )
            for request, index, runs in groups
            for outcome, rounds in _by_outcome(runs).items()
        ]
        for groups in grouped
    ]


def _group(
    runs: Sequence[StoredRun], known: _Conditions, each_run: bool
) -> list[tuple[Settings, int, list[StoredRun]]]:
    groups: dict[tuple[frozenset[Any], int], tuple[Settings, int, list[StoredRun]]] = {}
    for run in runs:
        record = run.record
        request, index = _cell_sized(flat_request(record.request)), known.index_of(record)
        if request["workload"] == _GENERATE:
            request = _default_lengths(request) | request
        if each_run:
            request["started_at"] = record.started_at
        else:
            del request["round"]
        # The request itself is the key, and not its id, since a record may have been edited.
        groups.setdefault((frozenset(request.items()), index), (request, index, []))[2].append(run)
    return list(groups.values())


def _default_lengths(request: Settings) -> Settings:
    """Returns the counts of tokens that a generating request leaves out at their defaults. A reader needs them."""
    keys = declared_workloads()[_GENERATE].keys
    has_own_prompt = "workload.prompt" in request or str(request.get("model.input")).lower().endswith((".npz", ".npy"))
    names = ["new_tokens", "scored_tokens", *["prompt_tokens"] * (not has_own_prompt)]
    return {f"workload.{name}": keys[name].as_key().default for name in names}


def _cell_sized(request: Settings) -> Settings:
    if _SIMPLE.issuperset(map(type, request.values())):
        return request
    return {name: plain(value) for name, value in request.items()}
