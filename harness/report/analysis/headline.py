"""What a report says before anything else, in whole sentences.

assets/lead.js words the same for the rows that pass the page's filters. Change the two together.
"""

import collections
from collections.abc import Sequence

from harness.records.warnings import synthetic_work
from harness.report.analysis.default_columns import RANKINGS, TOO_CLOSE, throughput_of
from harness.report.analysis.generation import all_generate, scored_on, setup_name, speed_in_words, token_rate
from harness.report.analysis.keys import assignments
from harness.report.analysis.losses import loss_words
from harness.report.analysis.points import Point
from harness.report.analysis.ranking import Contest, Ranking
from harness.report.text import format_number
from harness.system.text import format_count, format_seconds

_MOST_CONTESTS, _MOST_DIVISIONS, _MOST_NAMED = 4, 12, 3
CHECKS = {"FAIL": "but the answers are wrong", "unchecked": "and the answers are unchecked"}
SENTENCES = {
    "over_limit": "but it loses too much",
    "prepared": "The framework was built and mended for another platform. Replay the run there to time it.",
    "untimed": "No point has a valid timing.",
    "all_over_limit": "No point is right and within its limit on the loss.",
    "no_rival": "(no rival)",
    "by_tokens": "Generation is ranked by the tokens a second after the first token.",
    "other_texts": "The losses come from different texts or lengths of text, so they can't be compared.",
    "other_work": "The points do different work, so none is ranked.",
    "labels": "A label is no setup, so points with different labels are not ranked.",
}


def title_of(contest: Contest, ranking: Ranking) -> str:
    """Returns a contest's title, with the work that it is about."""
    wording = RANKINGS[ranking.by_throughput]
    title = wording.unchecked_title if "unchecked" in contest.leader.marks else wording.title
    if contest.division:
        alone = SENTENCES["no_rival"] * (len(contest.ratios) == 1)
        return " ".join(filter(None, [title, contest.division.words, contest.work and f"with {contest.work}", alone]))
    return f"{title} at {contest.work}" if contest.work else title


def ranked_value(point: Point, ranking: Ranking) -> str:
    """Writes a point's value of the metric that the points were ranked by."""
    if rate := token_rate(point):
        return f"{format_number(rate)} tokens/s"
    return (ranking.by_throughput and throughput_of(point)) or f"{format_seconds(point.median_s or 0)} a step"


def sentences_on_loss(contest: Contest, named: int) -> list[str]:
    """States a winner's loss. Without a winner, it says what is unknown or unproved of the first `named` points."""
    if not contest.doubts:
        return loss_words(contest.leader).sentences
    return list(dict.fromkeys(filter(None, (loss_words(point).caveat for point in contest.too_close[:named]))))


def with_loss(figure: str, point: Point) -> str:
    """Adds a point's loss to its time or throughput, in brief."""
    return ", ".join(filter(None, [figure, loss_words(point).brief]))


def _contest_line(contest: Contest, ranking: Ranking) -> str:
    def name(point: Point) -> str:
        if contest.division:
            return setup_name(point, ranking.keys, with_batch=ranking.by_throughput)
        return assignments(point.settings, contest.naming_keys) or "the defaults"

    title, leader, close = title_of(contest, ranking), contest.leader, contest.too_close
    emulated = ", emulated" if "emulated" in leader.marks else ""
    # The divisions' lines stay short, and their caveats follow them all.
    on_loss = [] if contest.division else sentences_on_loss(contest, _MOST_NAMED)
    if not close:
        figure = ranked_value(leader, ranking) + emulated
        return " ".join(
            [f"{title}: {name(leader)}, {with_loss(figure, leader) if contest.division else figure}.", *on_loss]
        )
    named = [
        f"{name(each)} ({with_loss(ranked_value(each, ranking) + emulated, each)})" for each in close[:_MOST_NAMED]
    ]
    *others, last = [*named, f"{len(close) - _MOST_NAMED:,} more"] if close[_MOST_NAMED:] else named
    undecided = f"{title}: {TOO_CLOSE} to call between {', '.join(others)} and {last}."
    return " ".join([undecided, contest.why_too_close, *on_loss])


def _single_point_line(point: Point) -> str:
    if point.status == "prepared":
        return SENTENCES["prepared"]
    if point.median_s is None:
        return f"The run ended {point.status}."
    rate = f" ({throughput})" if (throughput := throughput_of(point)) else ""
    right = "and the answers are right" + (f" for {examples}" if (examples := _examples([point])) else "")
    is_only_lossy = point.is_over_limit and point.check != "FAIL"
    check = SENTENCES["over_limit"] if is_only_lossy else CHECKS.get(point.check or "", right)
    speed = speed_in_words(point) or f"A step takes {format_seconds(point.median_s)}{rate}"
    return " ".join([f"{speed}, {check}.", *loss_words(point).sentences])


def example_counts(points: Sequence[Point]) -> list[int]:
    """Returns how many examples the points that passed were checked on, as far as their records say."""
    checks = (record.correctness for point in points for record in point.records)
    return sorted({each.examples for each in checks if each.passed and each.examples})


def _examples(points: Sequence[Point]) -> str:
    counts = example_counts(points)
    if not counts:
        return ""
    return f"{counts[0]:,} to {counts[-1]:,} examples" if counts[1:] else format_count(counts[0], "example")


def what_ran(points: Sequence[Point]) -> list[str]:
    """Returns sentences on where the work is not what a reader would take it for."""
    timed = [point for point in points if point.timed]
    parts = {(point.settings["model"], part) for point in timed if (part := point.records[-1].model.part)}
    deciding = {(point.settings["model"], *point.work_deciding_inputs) for point in timed if point.work_deciding_inputs}
    return [
        *(f"Only the {part} of {model} ran." for model, part in sorted(parts, key=str)),
        *(synthetic_work(model, names) for model, *names in sorted(deciding, key=str)),
    ]


def closing_lines(points: Sequence[Point], ranking: Ranking) -> list[str]:
    """Returns the sentences that follow the winners, or stand in their place."""
    if not ranking.contests:
        return [_without_a_contest(points, ranking), *what_ran(points)]
    examples = _examples(points)
    on_checks = [f"The answers were checked on {examples}."] if examples else []
    return [*_on_generation(points, ranking), *on_checks, *what_ran(points)]


def _on_generation(points: Sequence[Point], ranking: Ranking) -> list[str]:
    """Says what generating points are ranked by, and whether their losses can be held against each other."""
    texts = {
        scored_on(each)
        for each in points
        if each.generates and each.timed and each.quality and each.quality.loss is not None
    }
    applies = {"by_tokens": any(token_rate(each.leader) for each in ranking.contests), "other_texts": len(texts) > 1}
    return [SENTENCES[name] for name in applies if applies[name]]


def kind_of_failure(point: Point) -> str:
    """Returns the words under which a failed point is counted."""
    return "with a failed round" if point.status == "ok" else point.status


def failures_in_words(points: Sequence[Point]) -> str:
    """Says how many points failed, and how."""
    failed = [point for point in points if point.has_failed]
    kinds = collections.Counter(map(kind_of_failure, failed))
    listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    return f"{len(failed):,} of {format_count(len(points), 'point')} failed: {listed}." if failed else ""


def _without_a_contest(points: Sequence[Point], ranking: Ranking) -> str:
    if len(points) == 1:
        return _single_point_line(points[0])
    valid = [point for point in points if point.status == "ok" and point.median_s]
    times = sorted(point.median_s or 0 for point in valid)
    if not times:
        return SENTENCES["all_over_limit" if any(point.is_over_limit for point in points) else "untimed"]
    span = " to ".join(dict.fromkeys(map(format_seconds, (times[0], times[-1]))))
    speed, figure = f"A step takes {span}", f"{span} a step"
    if all(rates := sorted(token_rate(point) or 0 for point in valid)):
        figure = " to ".join(dict.fromkeys(map(format_number, (rates[0], rates[-1])))) + " tokens/s"
        speed = f"They generate {figure}"
    if len(times) == 1:
        return " ".join([f"Only one point has a valid timing, of {figure}.", *loss_words(valid[0]).sentences])
    if any(point.work_deciding_inputs for point in points):
        return f"{speed}, and no winner is named."
    is_for_labels = len(set(ranking.work_but_for_labels.values())) < len(times)
    return f"{speed}. {SENTENCES['labels' if is_for_labels else 'other_work']}"


def more_rankings(ranking: Ranking, shown: int) -> list[str]:
    """Says how many contests there are beyond those shown, if any."""
    more = len(ranking.contests) - shown
    return [f"The table has {format_count(more, 'more ranking')}."] if more > 0 else []


def most_contests(ranking: Ranking) -> int:
    """Returns how many contests the headline names. Those of generation have short lines, and come in groups."""
    return _MOST_DIVISIONS if all_generate([each.leader for each in ranking.contests]) else _MOST_CONTESTS


def headline_lines(points: Sequence[Point], ranking: Ranking) -> list[str]:
    """Returns the sentences that a report starts with."""
    contests = ranking.contests[: most_contests(ranking)]
    named = (point for each in contests if each.division for point in each.too_close[:_MOST_NAMED] or [each.leader])
    return [
        *(_contest_line(contest, ranking) for contest in contests),
        *more_rankings(ranking, len(contests)),
        *dict.fromkeys(filter(None, (loss_words(point).caveat for point in named))),
        *closing_lines(points, ranking),
    ]
