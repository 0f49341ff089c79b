"""The comparisons of `versus` for a terminal, for a pull request, and as data."""

import dataclasses
from typing import Any

from harness.printable import one_line
from harness.report.compare.gate import Gate
from harness.report.compare.versus import CONFIDENCE, Told, Verdicts, answer
from harness.report.formats.exports import as_json
from harness.report.formats.grid import Grid
from harness.report.formats.markdown import escaped, markdown_table
from harness.report.formats.terminal import draw, paragraph
from harness.report.operators import changes_in_words
from harness.report.text import format_interval, format_ratio


def versus_grid(verdicts: Verdicts) -> Grid:
    """Of one comparison, a row for each side. Of several, a row for each."""
    if len(verdicts.told) == 1:
        figures, names = verdicts.told[0].figures, verdicts.told[0].matchup.names
        rows = [[name, *(sides[side] for sides in figures.values())] for side, name in enumerate(names)]
        return Grid([["side"], *([title] for title in figures)], rows, [False, *[True] * len(figures)], 1)
    titles = list(dict.fromkeys(title for each in verdicts.told for title in each.figures))
    named = len({tuple(each.matchup.names) for each in verdicts.told}) > 1
    rows = [_row(each, titles, named) for each in verdicts.told]
    headings = ["comparison", "verdict", "ratio", f"{CONFIDENCE} interval", "pairs", *titles]
    return Grid([[each] for each in headings], rows, [False, False, *[True] * (len(headings) - 2)], 1)


def _row(told: Told, titles: list[str], named: bool) -> list[str]:
    judged, sides = told.matchup.judged, " against ".join(told.matchup.names[::-1]) if named else ""
    interval = format_interval(judged.interval) if judged and judged.interval else "-"
    return [
        f"{sides} {told.label}".strip() or "-",
        told.matchup.verdict,
        *([format_ratio(judged.ratio), interval, str(judged.pairs)] if judged else ["-"] * 3),
        *(" -> ".join(told.figures.get(title, "-")) for title in titles),
    ]


def _remarks(verdicts: Verdicts, gate: Gate | None) -> list[str]:
    failed = [each for each in verdicts.told if not each.matchup.judged and len(verdicts.told) > 1]
    others = dict.fromkeys(filter(None, (each.what_else_differs for each in verdicts.told)))
    return [
        *(f"At {each.label}, {answer(each.matchup)}" for each in failed),
        *(
            f"Operators that changed{each.label and ' at '}{each.label}: {changes_in_words(changes)}."
            for each in verdicts.told
            if (changes := each.matchup.operator_changes)
        ),
        *(f"What else differs: {each}." for each in others),
        *verdicts.notes(gate),
    ]


def versus_lead(verdicts: Verdicts, gate: Gate | None) -> list[str]:
    return [one_line(verdicts.headline), *([gate.message] if gate else [])]


def versus_text(verdicts: Verdicts, gate: Gate | None, width: int | None) -> str:
    grid, remarks = versus_grid(verdicts), "\n".join(map(paragraph, _remarks(verdicts, gate)))
    table = draw(grid, width) if len(grid.headings) > 1 else ""
    return "\n\n".join(filter(None, ["\n".join(versus_lead(verdicts, gate)), table, remarks])) + "\n"


def versus_markdown(verdicts: Verdicts, gate: Gate | None) -> str:
    machines = dict.fromkeys(point.machine.description for point in verdicts.points)
    remarks = [*_remarks(verdicts, gate), f"Machine: {'; '.join(machines)}."]
    bullets = "\n".join(f"- {escaped(one_line(each))}" for each in remarks)
    lead = "\n\n".join(f"**{escaped(each)}**" for each in versus_lead(verdicts, gate))
    return f"{lead}\n\n{markdown_table(versus_grid(verdicts))}\n\n{bullets}\n"


def versus_data(told: Told) -> dict[str, Any]:
    matchup, judged = told.matchup, told.matchup.judged
    figures = {
        field: matchup.medians(section, field)
        for section, field in (("timings", "median_s"), ("memory", "peak_rss_bytes"), ("memory", "device_peak_bytes"))
    }
    sides = {
        name: {
            "setting": matchup.names[side],
            "status": failure["status"] if failure else "ok",
            "reason": failure and failure["reason"],
            **{field: sides[side] for field, sides in figures.items()},
        }
        for side, (name, failure) in enumerate(zip("ab", matchup.failures, strict=True))
    }
    return {
        "verdict": matchup.verdict,
        "ratio": judged and judged.ratio,
        "interval": judged and judged.interval,
        "pairs": judged.pairs if judged else 0,
        "smallest_visible": judged and judged.smallest_visible,
        "in_turns": bool(judged) and not matchup.why_no_turns,
        "answer": answer(matchup),
        "point": told.settings,
        **sides,
        "differences": told.differences,
        "operators": list(map(dataclasses.asdict, matchup.operator_changes)),
    }


def versus_json(verdicts: Verdicts, gate: Gate | None) -> str:
    """At the top stands the comparison that most needs a look, which is the only one unless other keys sweep."""
    every = list(map(versus_data, verdicts.told))
    rest = {"comparisons": every, "notes": verdicts.notes(gate), "gate": gate and dataclasses.asdict(gate)}
    return as_json(versus_data(verdicts.most_urgent) | rest)
