"""Plain text for a terminal or a pipe. It has no colour and no escape codes."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, chop_cells

from harness.report.analysis.caveats import Outlier, kinds_of_warning
from harness.report.analysis.generation import all_generate
from harness.report.analysis.headline import headline_lines
from harness.report.analysis.overview import Overview
from harness.report.analysis.points import ROUNDS_FOR_A_MARGIN, Point
from harness.report.formats.grid import Grid, sign_notes, text_grid
from harness.system.text import one_line

_PROSE_WIDTH, _NARROWEST_TERMINAL = 79, 80
_GAP, _NARROW_GAP = "  ", " "
# A long list goes to the other formats whole.
_MOST_OUTLIERS = 10


def paragraph(text: str, indent: str = "", hanging: str = "    ") -> str:
    """Wraps text to the width of prose, with a hanging indent."""
    text = one_line(text)
    if len(indent) + len(text) <= _PROSE_WIDTH:
        return indent + text
    return textwrap.fill(
        text, _PROSE_WIDTH, initial_indent=indent, subsequent_indent=indent + hanging, break_on_hyphens=False
    )


def draw(grid: Grid, width: int | None) -> str:
    """Draws a grid. In a pipe a row stays on one line, to be searched for, and a terminal gets a wide table in parts.

    This is not left to rich, which needs a millisecond for a row, and folds numbers that don't fit.
    """
    bodies = list(zip(*grid.rows, strict=True))
    headings = _on_one_line_if_they_fit(grid.headings, bodies, width or _PROSE_WIDTH)
    room = width or (_NARROWEST_TERMINAL if grid.splits_headings else _PROSE_WIDTH)
    if grid.splits_headings and _needed_width(headings, bodies) > room:
        headings = [" ".join(heading).split() for heading in headings]
    depth = max(map(len, headings))
    columns = [
        _clean([*[""] * (depth - len(heading)), *heading, *cells])
        for heading, cells in zip(headings, bodies, strict=True)
    ]
    if width:
        columns = [_fold(column, width - 10) for column in columns]
    padded = [_pad(column, right) for column, right in zip(columns, grid.numeric, strict=True)]
    if _width(padded) > room >= _width(padded, _NARROW_GAP):
        return _lines(padded, depth, _NARROW_GAP)
    labels, others = padded[: grid.labels], padded[grid.labels :]
    if width and _width(padded) > width and _width(labels) + max(_width([each]) for each in others) + 2 > width:
        # The labels alone are too wide to repeat, so a number stands for them.
        numbers = [*[""] * (depth - 1), "#", *map(str, range(1, len(grid.rows) + 1))]
        labels, others = [_pad(numbers, True)], padded
    return "\n\n".join(_lines([*labels, *part], depth) for part in _parts(labels, others, width))


def _on_one_line_if_they_fit(headings: list[list[str]], bodies: Sequence[Sequence[str]], width: int) -> list[list[str]]:
    """Joins each unit to its metric's name, if that fits. The values of keys across the top keep their own lines."""
    if any(len(heading) > 1 and not heading[1].startswith("(") for heading in headings):
        return headings
    joined = [[" ".join(heading)] for heading in headings]
    return joined if _needed_width(joined, bodies) <= width else headings


def _needed_width(headings: list[list[str]], bodies: Sequence[Sequence[str]]) -> int:
    columns = zip(headings, bodies, strict=True)
    return sum(max(map(len, (*heading, *cells))) + len(_GAP) for heading, cells in columns) - len(_GAP)


def _clean(column: list[str]) -> list[str]:
    return column if "".join(column).isprintable() else list(map(one_line, column))


def _fold(column: list[str], most: int) -> list[str]:
    return [text if cell_len(text) <= most else chop_cells(text, most - 3)[0] + "..." for text in column]


def _pad(column: list[str], right: bool) -> list[str]:
    if "".join(column).isascii():
        size = max(map(len, column))
        return [text.rjust(size) for text in column] if right else [text.ljust(size) for text in column]
    size = max(map(cell_len, column))
    fills = (" " * (size - cell_len(text)) for text in column)
    return [fill + text if right else text + fill for fill, text in zip(fills, column, strict=True)]


def _width(columns: Sequence[list[str]], gap: str = _GAP) -> int:
    return sum(cell_len(column[0]) + len(gap) for column in columns) - len(gap)


def _parts(labels: list[list[str]], others: list[list[str]], width: int | None) -> Iterator[list[list[str]]]:
    part: list[list[str]] = []
    for column in others:
        if width and part and _width([*labels, *part, column]) > width:
            yield part
            part = []
        part.append(column)
    yield part


def _lines(columns: list[list[str]], depth: int, gap: str = _GAP) -> str:
    lines = [gap.join(cells).rstrip() for cells in zip(*columns, strict=True)]
    return "\n".join([*filter(None, lines[:depth]), "-" * _width(columns, gap), *lines[depth:]])


def section(title: str, lines: Iterable[str]) -> str:
    """Returns the lines under their title, or nothing if there are none."""
    body = "\n".join(lines)
    return f"{title}\n{body}" if body else ""


def outlier_section(outliers: Sequence[Outlier]) -> str:
    """Lists the outliers. A command is never wrapped, so that it can be copied."""
    lines = [
        f"{paragraph(f'{each.point}: {each.message} To measure it again:', '  ', '')}\n    {each.command}"
        for each in outliers[:_MOST_OUTLIERS]
    ]
    if len(outliers) > _MOST_OUTLIERS:
        lines.append(f"  And {len(outliers) - _MOST_OUTLIERS:,} more, which --json lists.")
    return section("Outliers:", lines)


def headline_text(overview: Overview) -> str:
    """Returns the report's first sentences, wrapped."""
    return "\n".join(map(paragraph, headline_lines(overview.points, overview.ranking)))


def too_few_rounds(points: Sequence[Point]) -> str:
    """Says how many rounds a margin needs, if some point has too few."""
    if all_generate(points) or not any(point.has_too_few_rounds for point in points):
        return ""
    where = " in some rows" if any(point.margin is not None for point in points) else ""
    return f"Too few rounds for a margin{where}: use rounds={ROUNDS_FOR_A_MARGIN}."


def report_text(overview: Overview, width: int | None, *, explains: bool) -> str:
    """Returns the whole report for a terminal of this width."""
    reasons: dict[str, int] = {}

    def cite(reason: str) -> str:
        return f"[{reasons.setdefault(reason, len(reasons) + 1)}]"

    table = draw(text_grid(overview.table, cite, overview.signs, width and width // 4), width)
    notes = [f"[{index}] {reason}" for reason, index in reasons.items()]
    notes += sign_notes(overview.signs)
    top = "\n".join([headline_text(overview), "", table, *map(paragraph, notes)])
    if explains:
        return "\n\n".join(filter(None, [top, *_explanations(overview)])) + "\n"
    kinds = ", ".join(kinds_of_warning(overview.points))
    parts = overview.tally, too_few_rounds(overview.points), kinds and f"Warnings: {kinds}.", "See --explain."
    closing = " ".join(filter(None, parts))
    # Notes already set the table off from what follows.
    return "\n".join([top, *([] if notes else [""]), *map(paragraph, filter(None, [overview.setup, closing]))]) + "\n"


def _explanations(overview: Overview) -> list[str]:
    return [
        "\n".join(paragraph(f"{name}: {fact}") for name, fact in overview.facts()),
        outlier_section(overview.outliers),
        section("Warnings:", (paragraph(warning, "  ", "  ") for warning in overview.warnings)),
        "\n".join(paragraph(f"{name}: {meaning}") for name, meaning in overview.definitions().items()),
        paragraph(f"{overview.tally} {too_few_rounds(overview.points)}".strip()),
    ]
