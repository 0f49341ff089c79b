"""A table as rows of text, for the terminal and for Markdown."""

from collections.abc import Callable, Mapping, Sequence

from harness.frozen import Frozen
from harness.report.analysis.overview import CLOSE, WINNER
from harness.report.analysis.points import Point
from harness.report.analysis.table import Table


class Grid(Frozen):
    """The texts of a table's headings and cells."""

    # The lines of each column's heading.
    headings: list[list[str]]
    rows: Sequence[Sequence[str]]
    numeric: list[bool]
    # So many columns on the left say what a row is.
    labels: int
    # Whether a terminal may put each word of a heading on a line of its own, to keep the table whole.
    splits_headings: bool = False


_SIGNS = {
    WINNER: "the fastest of the points that do the same work",
    CLOSE: "points that are too close to call: any of them may be the fastest at its work",
}


def sign_notes(signs: Mapping[Point, str]) -> list[str]:
    """Explains each sign that occurs."""
    notes = [f"{sign} marks {meaning}." for sign, meaning in _SIGNS.items() if sign in signs.values()]
    return notes + ["In generation they go by tokens/s, for each size or limit."] * any(p.generates for p in signs)


def text_grid(table: Table, cite: Callable[[str], str], signs: Mapping[Point, str], longest: int | None = None) -> Grid:
    """Writes a table's cells. `cite` gives what stands in a cell for a reason, or for settings over `longest`."""
    measures, with_status = table.measures, table.has_status_column
    headings = [[key] for key in (*table.row_headings, *table.status_headings)]
    numeric = [False] * len(headings)
    labels = len(headings)
    for names in table.group_names:
        for measure in measures:
            headings.append([*names, *measure.heading])
            numeric.append(not measure.is_text)
    figures = list(zip(*(measure.texts for measure in measures), strict=True))
    rows = []
    for row_labels, (_, indices) in zip(table.row_labels, table.rows, strict=True):
        row = list(row_labels)
        if table.usual and longest and len(row[-1]) > longest:
            row[-1] = cite(row[-1])
        for index in indices:
            if index is None:
                row += [""] * len(measures)
                continue
            point, texts = table.points[index], figures[index]
            if point in signs:
                texts = signed(table, texts, signs[point])
            reason = f" {cite(point.reason)}".rstrip() if point.reason else ""
            row += (
                [", ".join(table.status_of(point)) + reason, *texts] if with_status else _marked(point, texts, reason)
            )
        rows.append(row)
    return Grid(headings, rows, numeric, labels, table.is_compact)


def signed(table: Table, figures: Sequence[str], sign: str) -> tuple[str, ...]:
    """Puts a sign before a point's first figure, or in a compact table before the one that it is ranked by."""
    names = [each.metric.name for each in table.measures]
    ranked = names.index("tokens_per_s") if table.is_compact and "tokens_per_s" in names else 0
    return tuple(sign * (index == ranked) + text for index, text in enumerate(figures))


def _marked(point: Point, figures: Sequence[str], reason: str) -> Sequence[str]:
    if not point.timed:
        return [point.outcome + reason, *figures[1:]]
    if not point.marks:
        return figures
    # Marks go first, so that the numbers stay aligned.
    others = [f"(wrong) {text}" if point.status == "wrong" else text for text in figures[1:]]
    return [f"({', '.join(point.marks)}{reason}) {figures[0]}", *others]
