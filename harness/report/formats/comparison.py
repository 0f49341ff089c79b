"""Comparisons for a terminal, and as Markdown for a pull request."""

from harness.compare.gate import GateResult
from harness.compare.result import MEMORIES, ComparisonResult
from harness.report.analysis.caveats import warnings_of
from harness.report.analysis.keys import assignments, setting_text
from harness.report.analysis.metrics import METRICS
from harness.report.analysis.points import Point
from harness.report.compare.comparisons import Comparisons, Match, telling_keys
from harness.report.compare.sentences import caveats, changes_in_words, headline, notes, shown_interval
from harness.report.formats.grid import Grid
from harness.report.formats.markdown import escape, markdown_table
from harness.report.formats.terminal import draw, outlier_section, paragraph, section
from harness.report.text import format_number, format_ratio
from harness.system.text import format_bytes, format_count, format_seconds, format_share, one_line

_MOST_LISTED = 30
_OF_GENERATION = (("first token", "first_token_s", format_seconds), ("tokens/s", "tokens_per_s", format_number))


def _step(point: Point) -> str:
    if point.median_s is None:
        return point.status
    marks = [mark for mark in point.marks if mark in ("wrong", "emulated")]
    return (f"({', '.join(marks)}) " if marks else "") + format_seconds(point.median_s)


def _figures(match: Match) -> dict[str, list[str]]:
    """Returns the figures that a match has, by title, each for both sides."""
    found = {"median step": [_step(match.base), _step(match.new)]}
    if match.result.rare_steps:
        found["mean step"] = [format_seconds(each or 0) for each in match.result.medians("timings", "mean_s")]
    if match.base.generates:
        for title, name, write in _OF_GENERATION:
            if any(both := match.result.medians("metrics", name)):
                found[title] = [write(each) if each else "-" for each in both]
    for name in ("loss", "accuracy"):
        if (shares := [METRICS[name].of(match.base), METRICS[name].of(match.new)]) != [None, None]:
            found[name] = ["-" if each is None else format_share(each) for each in shares]
    for title, field in MEMORIES.items():
        if any(peaks := match.result.medians("memory", field)):
            found[title] = [format_bytes(each) if each else "-" for each in peaks]
    return found


def _count(match: Match) -> str:
    if not match.result.judged:
        return "-"
    if match.result.pairs:
        return format_count(len(match.result.pairs), "pair")
    counts = dict.fromkeys(len(point.times) for point in (match.base, match.new))
    return " and ".join([*map(str, list(counts)[:-1]), format_count(list(counts)[-1], "round")])


def _grid(comparisons: Comparisons) -> Grid:
    """Makes a row for each side of one comparison, or a row for each of several."""
    matches, keys = comparisons.matches, comparisons.label_keys
    figures = list(map(_figures, matches))
    titles = list(dict.fromkeys(title for each in figures for title in each))
    if len(matches) == 1:
        names = matches[0].result.names
        rows = [[name, *(figures[0][title][side] for title in titles)] for side, name in enumerate(names)]
        return Grid([[each] for each in ("side", *titles)], rows, [False, *[True] * len(titles)], 1)
    sides = [" against ".join(each.result.names[::-1]) for each in matches]
    distinct = {(name, assignments(each.new.settings, keys)) for name, each in zip(sides, matches, strict=True)}
    if len(distinct) < len(sides):
        sides = [f"{name}, {each.new.runs[-1].record.sweep_id}" for name, each in zip(sides, matches, strict=True)]
    labels = [*(["comparison"] if len(set(sides)) > 1 or not keys else []), *keys]
    rows = []
    for match, name, own in zip(matches, sides, figures, strict=True):
        both, judged = (match.base, match.new), match.result.judged
        values = [" -> ".join(dict.fromkeys(setting_text(key, p.settings.get(key)) for p in both)) for key in keys]
        rows.append(
            [
                *[name, *values][-len(labels) :],
                format_ratio(judged.ratio) if judged else "-",
                shown_interval(judged) or "-",
                match.result.verdict,
                _count(match),
                *(" -> ".join(own.get(title, "-")) for title in titles),
            ]
        )
    headings = [*labels, "ratio", "interval", "verdict", "from", *titles]
    numeric = [*[False] * len(labels), True, True, False, True, *[True] * len(titles)]
    return Grid([[each] for each in headings], rows, numeric, len(labels))


def _name(point: Point, keys: list[str]) -> str:
    return assignments(point.settings, keys or ["model", "workload", "framework", "dtype", "batch"])


def _what_the_table_lacks(match: Match) -> list[str]:
    result = match.result
    if result.refusal:
        return [result.refusal]
    has_failed = result.status_changed or (result.pairs and not result.judged)
    change = f"{match.base.explained if result.pairs else match.base.outcome} -> {match.new.explained}"
    return [*([change] if has_failed else []), *caveats(result)]


def _lists(comparisons: Comparisons) -> dict[str, list[str]]:
    """Returns what follows the notes, by title."""
    matches, keys = comparisons.matches, comparisons.label_keys
    is_in_the_headline = len(matches) == 1 and not (matches[0].result.judged and matches[0].result.status_changed)
    base = [*(each.base for each in matches), *comparisons.only_in_base]
    naming = telling_keys(base, [*(each.new for each in matches), *comparisons.only_in_new])
    found = {
        "Failures and caveats:": [
            f"{_name(each.new, keys)}: {said}"
            for each in ([] if is_in_the_headline else matches)
            for said in _what_the_table_lacks(each)
        ],
        "Operators that changed:": [
            (f"{_name(each.new, keys)}: " if keys else "") + changes_in_words(changes)
            for each in matches
            if (changes := each.result.operator_changes)
        ],
        "What else differs:": [
            f"{key}: {setting_text(key, ours)} -> {setting_text(key, theirs)}"
            + (f" ({format_count(count, 'point')})" if count < len(matches) else "")
            for key, ours, theirs, count in comparisons.differences()
        ],
        "Without a partner, only in base:": [f"{_name(p, naming)} ({p.status})" for p in comparisons.only_in_base],
        "Without a partner, only in new:": [f"{_name(p, naming)} ({p.status})" for p in comparisons.only_in_new],
        "Warnings:": warnings_of(comparisons.points, keys),
    }
    return {title: _cut_short(lines) for title, lines in found.items() if lines}


def _cut_short(lines: list[str]) -> list[str]:
    more = [f"And {len(lines) - _MOST_LISTED:,} more, which --json lists."] if len(lines) > _MOST_LISTED else []
    return [*lines[:_MOST_LISTED], *more]


def lead(comparisons: Comparisons, gate: GateResult | None) -> list[str]:
    """Returns the first lines: the answer, and the gate's."""
    return [one_line(each) for each in (headline(comparisons), gate and gate.message) if each]


def as_text(comparisons: Comparisons, gate: GateResult | None, width: int | None) -> str:
    """Returns the comparisons for a terminal of this width."""
    blocks = [
        "\n".join(lead(comparisons, gate)),
        draw(_grid(comparisons), width) if comparisons.matches else "",
        "\n".join(map(paragraph, notes(comparisons, gate))),
        *(
            section(title, (paragraph(each, "  ", "  ") for each in lines))
            for title, lines in _lists(comparisons).items()
        ),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_markdown(comparisons: Comparisons, gate: GateResult | None) -> str:
    """Returns the comparisons for a pull request."""
    machines = dict.fromkeys(point.machine.description for point in comparisons.points)
    remarks = [
        *notes(comparisons, gate),
        *(f"{title} {each}" for title, lines in _lists(comparisons).items() for each in lines),
        f"Machine: {'; '.join(machines)}.",
    ]
    blocks = [
        *(f"**{escape(each)}**" for each in lead(comparisons, gate)),
        markdown_table(_grid(comparisons)) if comparisons.matches else "",
        "\n".join(f"- {escape(one_line(each))}" for each in remarks),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def closing_lines(comparisons: Comparisons) -> str:
    """Returns what stands in place of the explanation."""
    chosen, outliers = comparisons.keys.not_default, sum(len(point.outliers) for point in comparisons.points)
    closing = (f"{format_count(outliers, 'outlying round')}. " if outliers else "") + "See --explain."
    return "\n".join(map(paragraph, filter(None, [assignments(chosen, chosen), closing])))


def explanation(comparisons: Comparisons) -> str:
    """Returns the settings, the machines, the outliers and the method."""
    stated = comparisons.keys.stated
    machines = {setting_text("machine", each.settings["machine"]): each.machine for each in comparisons.points}
    facts = [
        f"Throughout: {assignments(stated, stated)}",
        *(f"Machine {name}: {machine.description}" for name, machine in machines.items()),
    ]
    judged = [each for each in comparisons.results if each.judged]
    blocks = ["\n".join(map(paragraph, facts)), outlier_section(comparisons.outliers())]
    return "\n\n".join(filter(None, [*blocks, _method(judged) if judged else ""]))


def _method(judged: list[ComparisonResult]) -> str:
    confidence = f"{max(0, 1 - sum(each.alpha for each in judged)) * 100:g}%"
    many = f" for all {len(judged):,} points together" if len(judged) > 1 else ""
    tests = {"a confidence sequence over the pairs" if each.pairs else "the Mann-Whitney test" for each in judged}
    return paragraph(
        f"The ratio is the new time over the base's, so above 1 is slower. The interval is that of "
        f"{' or '.join(sorted(tests))}, and its confidence is {confidence}{many}.",
        hanging="",
    )
