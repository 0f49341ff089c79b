"""Builds or resumes a comparison, and adds fresh pairs until there is a verdict or the budget is spent."""

import collections
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.compare.gate import FAILED, PAIRS_TO_PASS, PASSED, Gate
from harness.compare.pair import NoTurnsError, TurnSettings, measure_pair
from harness.compare.paired_test import fewest_pairs, judge_pairs
from harness.compare.result import ComparisonResult, Criteria
from harness.compare.separation import why_not_apart
from harness.compare.verdicts import ALPHA, UNDECIDED, WITHIN, Judgement
from harness.frozen import Frozen
from harness.plan.resume import ResumableRuns
from harness.records.older_formats import compared_total_time
from harness.records.reading import StoredRun, read_stores
from harness.records.record import TIMED, Pair, Record
from harness.records.store import PAIRS, listed_runs, load_record
from harness.runs.build import Builder
from harness.runs.record import Start, record_run
from harness.stages import Built, Planned, Refused, Versus
from harness.system.atomic_files import write_atomically

# Without a budget, it goes on for this long, and with slow steps for this many pairs beyond the fewest.
_USUAL_BUDGET_S, _USUAL_BUDGET_OF_A_GATE_S, _USUAL_FURTHER_PAIRS = 120.0, 300.0, 6
SIDES = "AB"


class ComparisonJob(Frozen):
    """Two runs that differ in one key. Its folder is A's, and lists the folders of its pairs' runs."""

    sides: tuple[Built | Refused, Built | Refused]
    versus: Versus
    # The chance of a false verdict.
    alpha: float
    # Stands in the record of each of its runs.
    id: str
    # The runs that an earlier call made: A's and B's in turn.
    earlier: tuple[Path, ...] = ()

    @property
    def planned(self) -> Planned:
        return self.sides[0].planned

    @property
    def within(self) -> float:
        """The share within which the sides count as the same."""
        return self.versus.within or WITHIN

    @property
    def gate(self) -> Gate:
        return Gate(self.versus.fail_slower, self.versus.fail_memory)


def judge_records(records: Sequence[Record], versus: Versus, alpha: float) -> Judgement | None:
    """Judges those pairs that gave a ratio. `records` are A's and B's in turn."""
    ratios = [each.pair.ratio / versus.par for each in records[::2] if each.pair and each.pair.ratio]
    return judge_pairs(ratios, alpha, versus.within or WITHIN) if ratios else None


def run_comparison(job: ComparisonJob, announce: Callable[[str], None]) -> None:
    """Measures pairs until the comparison is over. An interrupted pair leaves no record, and a requeued job goes on."""
    folder, started = job.planned.folder, time.monotonic()
    runs = listed_runs(folder) or list(job.earlier)
    records = list(filter(None, map(load_record, runs)))
    stored, why_no_turns = len(records), records[-1].pair.note if records and records[-1].pair else None
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        is_over = bool(records) and _is_over(job, records, time.monotonic() - started, is_new=len(records) == stored)
        names = [str(each.relative_to(folder.parent.parent)) for each in runs]
        write_atomically(folder / PAIRS, json.dumps({"is_over": is_over, "runs": names}))
        if is_over:
            return
        why_no_turns, folders = _add_pair(job, records, why_no_turns, announce)
        runs += folders
        records += filter(None, map(load_record, folders))


def _is_over(job: ComparisonJob, records: Sequence[Record], spent_s: float, *, is_new: bool) -> bool:
    """Tells whether to stop adding pairs. `is_new` means that this call has measured none yet."""
    versus, judged = job.versus, judge_records(records, job.versus, job.alpha)
    ratios = [each.pair and each.pair.ratio for each in records[::2]]
    if (records[-1].pair and records[-1].pair.refusal) or any(isinstance(side, Refused) for side in job.sides):
        return True
    if not all(any(each.status == "ok" for each in records[side::2]) for side in range(2)):
        if len(ratios) < versus.tries:
            return False
        if not judged:
            return True
    if len(ratios) >= (patience := 2 * versus.tries - 1) and not any(ratios[-patience:]):
        return True
    pairs = (judged and judged.pairs) or 0
    if judged and pairs >= job.planned.spec.rounds and _is_known(job, judged, records):
        return True
    if versus.most_pairs:
        return pairs >= versus.most_pairs
    if is_new or not judged:
        return False
    if versus.budget_s is not None:
        return spent_s >= versus.budget_s
    is_gated = job.gate.is_set
    fewest = (PAIRS_TO_PASS if is_gated else fewest_pairs(job.alpha)) + _USUAL_FURTHER_PAIRS
    usual_s = _USUAL_BUDGET_OF_A_GATE_S if is_gated else _USUAL_BUDGET_S
    return spent_s >= usual_s and pairs >= max(fewest, job.planned.spec.rounds)


def _is_known(job: ComparisonJob, judged: Judgement, records: Sequence[Record]) -> bool:
    """Tells whether the pairs so far answer what was asked."""
    if job.versus.edges:
        return judged.is_clear_of(job.versus.edges)
    if not (gate := job.gate).is_set:
        return judged.verdict != UNDECIDED
    result = ComparisonResult([records[::2], records[1::2]], criteria=Criteria(limit=gate.limit))
    status = gate.judge([result]).exit_status
    return status == FAILED or (status == PASSED and (gate.slower is not None or judged.verdict != UNDECIDED))


def _add_pair(
    job: ComparisonJob, records: Sequence[Record], why_no_turns: str | None, announce: Callable[[str], None]
) -> tuple[str | None, list[Path]]:
    """Measures and records one more pair. Returns why it took no turns, if it didn't, and its two folders."""
    number, versus = len(records) // 2, job.versus
    sides = [_for_pair(job, side, number) for side in range(2)]
    # Each side gets its own start, or the records of two equal sides would look like copies of one record.
    starts = [Start() for _ in sides]
    order = (1, 0) if number % 2 else (0, 1)
    # A search's single pairs are quick looks, and what it reports is confirmed in others.
    is_thorough = not versus.most_pairs
    looks_for_rare_steps = is_thorough or job.planned.spec.workload.name == "script"
    turns = TurnSettings(
        job.within,
        looks_for_rare_steps,
        looks_for_waits=is_thorough and not judge_records(records, job.versus, job.alpha),
    )
    try:
        results, measured = measure_pair(sides, order, None if why_no_turns else turns, announce)
    except NoTurnsError as obstacle:
        why_no_turns = str(obstacle)
        announce(f"The sides run one after the other, since {why_no_turns}")
        results, measured = measure_pair(sides, order, None, announce)
    refusal = why_not_apart([each.planned for each in sides], results)
    counted = TIMED if versus.times_wrong_answers else ["ok"]
    timing = measured if all(each.status.name in counted for each in results) else None
    pair = Pair(
        versus=job.id,
        id=f"{job.planned.sweep_id}/{job.planned.folder.name}/{number + 1}",
        key=versus.key,
        values=list(versus.values),
        ratio=timing.ratio if timing and not refusal else None,
        typical_ratio=timing.typical_ratio if timing else None,
        steps=timing.steps if timing else None,
        turns=measured.turns if measured else None,
        core=measured.core if measured else None,
        note=why_no_turns,
        refusal=refusal,
        within=job.within,
        alpha=job.alpha,
        side=SIDES[0],
    )
    for name, run, result, start in zip(SIDES, sides, results, starts, strict=True):
        record_run(run.planned, run.site, result.replace(pair=pair.replace(side=name)), start)
    if pair.ratio:
        outcome = f"B over A is {pair.ratio / versus.par:.3f}{'' if versus.par == 1 else ' for each example'}"
    else:
        outcome = ", ".join(f"{name} {each.status.name}" for name, each in zip(SIDES, results, strict=True))
    announce(f"  pair {number + 1}: {outcome}")
    return why_no_turns, [each.planned.folder for each in sides]


def _for_pair(job: ComparisonJob, side: int, number: int) -> Built | Refused:
    run, home = job.sides[side], job.planned.folder
    folder = home.with_name(f"{home.name}-{number + 1:02}{SIDES[side]}")
    folder.mkdir(exist_ok=True)
    request = run.planned.request.replace(round=number)
    return run.replace(planned=run.planned.replace(request=request, folder=folder))


def build_comparisons(
    facing: Sequence[tuple[Planned, Planned]], count: int, builder: Builder, *, on_this_host: bool
) -> list[ComparisonJob]:
    """Builds a job for each two runs. All `count` comparisons of the call share the chance of a false verdict."""
    stores = {first.spec.output for first, _ in facing if first.spec.resume}
    stored = {store: read_stores([store]).runs for store in stores}
    finished, comparisons = ResumableRuns([], on_this_host=on_this_host), []
    for first, second in facing:
        assert first.versus
        identity = f"{first.sweep_id}/{first.folder.name}"
        job = ComparisonJob((builder.build(first), builder.build(second)), first.versus, ALPHA / count, identity)
        comparisons.append(_resume(job, stored.get(first.spec.output, []), finished))
    return comparisons


def _resume(job: ComparisonJob, stored: Sequence[StoredRun], finished: ResumableRuns) -> ComparisonJob:
    """Returns the job with the pairs of the latest comparison of the same two runs under the same conditions."""
    planned = {name: run.planned for name, run in zip(SIDES, job.sides, strict=True)}
    pairs: dict[tuple[str, str], dict[str, Path]] = collections.defaultdict(dict)
    for run in stored:
        if not (pair := run.record.pair) or not (wanted := planned.get(pair.side)):
            continue
        is_alike = pair.ratio and compared_total_time(pair) and pair.key == job.versus.key
        if is_alike and run.record.point_id == wanted.point_id and finished.stands_for(wanted, run.record):
            pairs[pair.versus, pair.id][pair.side] = run.folder
    whole = [(identity, folders) for (identity, _), folders in pairs.items() if len(folders) == len(SIDES)]
    if not whole:
        return job
    latest = whole[-1][0]
    earlier = tuple(folders[name] for identity, folders in whole if identity == latest for name in SIDES)
    return job.replace(id=latest, earlier=earlier)
