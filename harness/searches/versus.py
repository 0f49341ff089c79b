"""Adds fresh pairs of two runs until it is known which is faster, or the budget is spent."""

import dataclasses
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.config.versus import Versus
from harness.durable import write_atomically
from harness.results.pairs import SLOWER, UNDECIDED, PairedVerdict, fewest_pairs, judge_pairs
from harness.results.store import PAIRS, listed_runs, load_record
from harness.runs.pair import NoTurnsError, PairFindings, in_turns, one_after_the_other
from harness.runs.recording import Start, record_run
from harness.stages import Built, Planned, Refused
from harness.statuses import TIMED

# Without a budget, it goes on for this long, and with slow steps for this many pairs beyond the fewest.
_USUAL_BUDGET_S, _USUAL_FURTHER_PAIRS = 120.0, 6
SIDES = "AB"


@dataclass(frozen=True)
class Matchup:
    """Two runs that differ in one key. Its folder is A's, and lists the folders of its pairs' runs."""

    sides: tuple[Built | Refused, Built | Refused]
    versus: Versus
    # The chance of a false verdict.
    alpha: float
    within: float
    # Stands in the record of each of its runs.
    id: str
    # The runs that an earlier call made: A's and B's in turn.
    earlier: tuple[Path, ...] = ()

    @property
    def planned(self) -> Planned:
        return self.sides[0].planned

    def judge(self, ratios: Sequence[float]) -> PairedVerdict:
        return judge_pairs([each / self.versus.par for each in ratios], self.alpha, self.within)


def settle_matchup(matchup: Matchup, announce: Callable[[str], None]) -> None:
    """A pair that is interrupted leaves no record. A job that is requeued goes on from its own pairs."""
    folder, started = matchup.planned.folder, time.monotonic()
    runs = listed_runs(folder) or list(matchup.earlier)
    stored = [record["pair"] for each in runs[::2] if (record := load_record(each))]
    ratios: list[float | None] = [each["ratio"] for each in stored]
    why_no_turns = stored[-1]["note"] if stored else None
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        is_over = _is_over(matchup, ratios, time.monotonic() - started, is_new=len(ratios) == len(stored))
        names = [str(each.relative_to(folder.parent.parent)) for each in runs]
        write_atomically(folder / PAIRS, json.dumps({"is_over": is_over, "runs": names}))
        if is_over:
            return
        number = len(ratios)
        sides = [_for_pair(matchup, side, number) for side in range(2)]
        # Each side gets its own start, or the records of two equal sides would look like copies of one record.
        starts = [Start() for _ in sides]
        order = (1, 0) if number % 2 else (0, 1)
        try:
            found = None if why_no_turns else in_turns(sides, order, matchup.within, announce)
        except NoTurnsError as obstacle:
            found, why_no_turns = None, str(obstacle)
            announce(f"The sides run one after the other, since {why_no_turns}")
        found = found or one_after_the_other(sides, order, announce)
        ratios.append(found.ratio_of(TIMED if matchup.versus.times_wrong_answers else ["ok"]))
        _record(matchup, sides, found, ratios, starts, why_no_turns)
        runs += [each.planned.folder for each in sides]
        announce(f"  pair {number + 1}: {_in_brief(found, ratios[-1], matchup.versus.par)}")


def _is_over(matchup: Matchup, ratios: Sequence[float | None], spent_s: float, *, is_new: bool) -> bool:
    if len(known := [each for each in ratios if each]) < len(ratios):
        return True
    versus = matchup.versus
    if len(known) >= matchup.planned.spec.rounds and _is_known(matchup.judge(known), versus):
        return True
    if versus.most_pairs:
        return len(known) >= versus.most_pairs
    if is_new:
        return False
    if versus.budget_s is not None:
        return spent_s >= versus.budget_s
    fewest = max(fewest_pairs(matchup.alpha) + _USUAL_FURTHER_PAIRS, matchup.planned.spec.rounds)
    return spent_s >= _USUAL_BUDGET_S and len(known) >= fewest


def _is_known(judged: PairedVerdict, versus: Versus) -> bool:
    if versus.edges:
        return judged.is_clear_of(versus.edges)
    if judged.verdict == SLOWER and judged.interval and versus.gate is not None:
        return not judged.interval[0] <= 1 + versus.gate < judged.interval[1]
    return judged.verdict != UNDECIDED


def _for_pair(matchup: Matchup, side: int, number: int) -> Built | Refused:
    run, home = matchup.sides[side], matchup.planned.folder
    folder = home.with_name(f"{home.name}-{number + 1:02}{SIDES[side]}")
    folder.mkdir(exist_ok=True)
    request = dataclasses.replace(run.planned.request, round=number)
    return dataclasses.replace(run, planned=dataclasses.replace(run.planned, request=request, folder=folder))


def _record(
    matchup: Matchup,
    sides: Sequence[Built | Refused],
    found: PairFindings,
    ratios: Sequence[float | None],
    starts: Sequence[Start],
    note: str | None,
) -> None:
    turns, versus = found.turns, matchup.versus
    pair = {
        "versus": matchup.id,
        "id": f"{matchup.planned.sweep_id}/{matchup.planned.folder.name}/{len(ratios)}",
        "key": versus.key,
        "values": list(versus.values),
        "ratio": ratios[-1],
        "turns": turns and turns.count,
        "core": turns and turns.core,
        "note": note,
        "within": matchup.within,
        "alpha": matchup.alpha,
    }
    for name, run, findings, start in zip(SIDES, sides, found.findings, starts, strict=True):
        record_run(run.planned, run.site, dataclasses.replace(findings, pair=pair | {"side": name}), start)


def _in_brief(found: PairFindings, ratio: float | None, par: float) -> str:
    if ratio:
        return f"B over A is {ratio / par:.3f}{'' if par == 1 else ' for each example'}"
    return ", ".join(f"{name} {each.conclusion.status}" for name, each in zip(SIDES, found.findings, strict=True))
