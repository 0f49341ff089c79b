"""Comparisons in words: the answer, and then what it rests on and what it leaves open."""

import collections
from collections.abc import Iterator, Sequence

from harness.compare.gate import PASSED, TOO_LITTLE_TO_JUDGE, GateResult
from harness.compare.paired_test import fewest_pairs, share_that_could_hide
from harness.compare.result import ComparisonResult
from harness.compare.verdicts import (
    ALPHA,
    FASTER,
    NO_DIFFERENCE,
    NOT_COMPARED,
    SAME,
    SLOWER,
    TOO_FEW,
    UNDECIDED,
    Judgement,
)
from harness.records.profiles import OperatorChange, why_no_profile
from harness.report.analysis.generation import QUANT, are_scored_alike
from harness.report.analysis.headline import what_ran
from harness.report.analysis.keys import QUANTISING_KEYS
from harness.report.analysis.losses import loss_with_interval, loss_words
from harness.report.analysis.points import worst_quality
from harness.report.compare.comparisons import Comparisons, Match
from harness.report.text import format_ratio
from harness.system.text import format_count, format_seconds

MOST_URGENT_FIRST = (SLOWER, NOT_COMPARED, UNDECIDED, TOO_FEW, FASTER, NO_DIFFERENCE, SAME)
_USUAL_CONFIDENCE = f"{1 - ALPHA:.0%}"
_CHANGES_NAMED = 3
_CHANGES_THE_LOSS = ("dtype", *QUANTISING_KEYS, QUANT)
_CHANGES_THE_WORK = (
    "batch",
    "workload.batches",
    "workload.items",
    "workload.prompt",
    "workload.prompt_tokens",
    "workload.new_tokens",
)


def _percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.2 else f"{share:,.0%}"


def shown_interval(judged: Judgement | None) -> str:
    """Writes the interval, or nothing with too few rounds, since it can then span any factor."""
    ends = judged.interval if judged and judged.verdict != TOO_FEW else None
    return "-".join(map(format_ratio, ends or ()))


def changes_in_words(changes: Sequence[OperatorChange]) -> str:
    """Lists the operators that changed most, each with its two times."""
    return "; ".join(
        f"{each.type}{f' ({each.name})' if each.name else ''} from {format_seconds(each.before_s)} "
        f"to {format_seconds(each.after_s)}"
        for each in changes[:_CHANGES_NAMED]
    )


def ratio_in_words(judged: Judgement, confidence: str = _USUAL_CONFIDENCE) -> str:
    """Writes a ratio with its interval."""
    interval = f", {confidence} interval {ends}" if (ends := shown_interval(judged)) else ""
    return f"ratio {format_ratio(judged.ratio)}{interval}"


def answer(result: ComparisonResult, confidence: str = _USUAL_CONFIDENCE) -> str:
    """Says how one comparison came out, starting with its verdict."""
    if not (judged := result.judged):
        failed = [(name, each) for name, each in zip(result.names, result.failures, strict=True) if each]
        causes = [f"{name} ended {each.status}. {each.reason or ''}".strip() for name, each in failed]
        return f"{NOT_COMPARED}: {result.refusal or ' '.join(causes) or 'no pair is whole.'}"
    verdict = f"{judged.verdict}: {_finding(result, judged)} ({ratio_in_words(judged, confidence)})."
    return " ".join([verdict, *_both_losses(result), *caveats(result)])


def _both_losses(result: ComparisonResult) -> Iterator[str]:
    qualities = list(map(worst_quality, result.records))
    if any(each and each.loss is not None for each in qualities):
        base, new = (
            f"{loss_with_interval(each)} for {name}" for each, name in zip(qualities, result.names, strict=True)
        )
        yield f"The loss is {new}, and {base}."
        if all(each and each.loss is not None for each in qualities) and not are_scored_alike(result.records):
            yield "They were scored on different data, so the losses can't be compared."


def _finding(result: ComparisonResult, judged: Judgement) -> str:
    first, second = result.names
    if judged.verdict == SLOWER:
        return f"{second} takes {_percent(judged.ratio - 1)} longer than {first}"
    if judged.verdict == FASTER:
        return f"{second} takes {_percent(1 - judged.ratio)} less time than {first}"
    if judged.verdict == SAME:
        return f"{second} is within {result.within * 100:g}% of {first}"
    if judged.verdict == TOO_FEW:
        return f"{second} against {first}"
    if (visible := judged.smallest_visible) is not None:
        return f"{second} against {first}, where only a change of {_percent(visible)} or more could have been seen"
    needed = fewest_pairs(result.alpha)
    return f"{second} against {first}, with {judged.pairs} of the {needed} pairs that any verdict needs"


def caveats(result: ComparisonResult) -> Iterator[str]:
    """Yields what a reader of the verdict must know too."""
    if (rare := result.rare_steps) and result.judged and result.typical_ratio:
        typical, doing = result.typical_ratio, "wait" if rare.wait else "do more work"
        cause = "the cause" if abs(typical - 1) < abs(result.judged.ratio - typical) / 2 else "part of the cause"
        yield (
            f"Rare slow steps of {result.names[rare.side]}, which {doing}, are {cause}: "
            f"the typical step's ratio is {format_ratio(typical)}."
        )
    if result.lost_check:
        yield f"{result.names[1]} has lost a check: {result.lost_check}"


def headline(comparisons: Comparisons) -> str:
    """Returns the answer of a single comparison, or counts the verdicts of several."""
    results = comparisons.results
    if len(results) < 2:
        return answer(results[0], comparisons.confidence) if results else ""
    verdicts = collections.Counter(each.verdict for each in results)
    tally = ", ".join(f"{verdicts[each]:,} {each}" for each in MOST_URGENT_FIRST if each in verdicts)
    sides = {" against ".join(each.names[::-1]) for each in results}
    return f"{sides.pop() if len(sides) == 1 else 'B against A'}: {tally}."


def notes(comparisons: Comparisons, gate: GateResult | None) -> list[str]:
    """Says how it was measured, what that can't have shown, and how to go on."""
    judged = [each for each in comparisons.matches if each.result.judged]
    paired = [each.result for each in judged if each.result.pairs]
    found = [
        *(comparisons.sides.notes if comparisons.sides else []),
        *_on_pairs(paired, gate),
        *_caveats_for_rounds([each.result for each in judged if not each.result.pairs], comparisons, gate),
        *_on_the_work(judged),
        *_on_the_loss(judged),
    ]
    for each in comparisons.matches[:1]:
        if each.key == "framework.version" and each.result.pairs and sum(map(bool, each.result.failures)) == 1:
            ends = "..".join(name.partition("=")[2] for name in each.result.names)
            found.append(f"`bisect {each.key}={ends}` finds the release where that changed.")
    points = comparisons.points
    if any("unchecked" in point.marks and point.settings["model"] for point in points):
        found.append("Some answers could not be checked. The records' correctness.note says why.")
    if gate and any("unchecked" in point.marks and point.settings["workload"] == "script" for point in points):
        found.append(
            "The script's answers were not checked, so B may compute something else. step_expected checks them."
        )
    return [*found, *what_ran(points), *why_no_profile(record for point in points for record in point.records)]


def _on_pairs(results: list[ComparisonResult], gate: GateResult | None) -> Iterator[str]:
    obstacles = dict.fromkeys(filter(None, (each.why_no_turns for each in results)))
    if len(results) == 1:
        how = "" if obstacles else " that took turns"
        yield f"Measured in {format_count(len(results[0].pairs), 'pair')} of fresh processes{how}."
    yield from (f"The sides ran one after the other, which is far less precise, since {why}." for why in obstacles)
    cleared = results if gate and gate.exit_status == PASSED else [each for each in results if each.verdict == SAME]
    if cleared:
        hidden = max(share_that_could_hide(len(each.pairs), ALPHA) for each in cleared)
        yield (
            f"That holds for the first {min(each.steps for each in cleared):,} steps of a process. It doesn't rule out "
            f"steps that get slow later, or a slow state in under {hidden:.0%} of the processes. "
            "measure.steps=N takes more steps, and rounds=N more pairs."
        )
    if gate and gate.exit_status == TOO_LITTLE_TO_JUDGE and results:
        yield "To decide it, allow a larger --budget, or a higher limit with --fail-slower."
    elif not gate and any(each.verdict == UNDECIDED for each in results):
        yield "To go on, add resume=true, a larger --budget, or a wider --within."


def _caveats_for_rounds(
    results: list[ComparisonResult], comparisons: Comparisons, gate: GateResult | None
) -> Iterator[str]:
    """Yields the least effect, the sides that ran apart, the rounds still needed, and what a pass leaves open."""
    if not results:
        return
    if (min_effect := comparisons.criteria.min_effect) is not None:
        yield f"A verdict needs a difference of more than {min_effect * 100:g}%."
    if apart := sum(not each.is_interleaved and each.verdict != TOO_FEW for each in results):
        yield (
            f"At {format_count(apart, 'point')} the sides were not interleaved. Machines drift, so there the interval "
            "spans the usual rounds of both sides and a margin. `versus` sees far smaller changes."
        )
    if needed := max(each.judged.rounds_needed or 0 for each in results if each.judged):
        yield f"For a verdict on {format_count(len(results), 'point')}, measure both sides with rounds={needed}."
    if gate and gate.exit_status == PASSED:
        steps = min(each.steps for each in results)
        yield f"That holds for most processes. It doesn't rule out a slow step that is rarer than one in {steps:,}."


def _on_the_loss(matches: list[Match]) -> list[str]:
    """Says which limit is unproved, and which loss is unknown where the sides compute in different ways."""
    said = []
    for match in matches:
        sides = (match.base, match.new)
        differ = any(match.base.settings.get(key) != match.new.settings.get(key) for key in _CHANGES_THE_LOSS)
        said += [loss_words(point).caveat for point in sides if differ or "unproved" in point.marks]
    return list(dict.fromkeys(filter(None, said)))


def _on_the_work(matches: list[Match]) -> Iterator[str]:
    if any(key == each.key or key in each.differences for each in matches for key in _CHANGES_THE_WORK):
        yield "The sides do different amounts of work in a step. `report` shows their throughput."
    if any(each.base.generates for each in matches):
        yield "For workload=generate the ratio is that of a whole step: the prompt and all the new tokens."
    if any(each.base.settings["found_batch"] for each in matches):
        yield "For workload=max_batch the ratio is that of the time per example."
