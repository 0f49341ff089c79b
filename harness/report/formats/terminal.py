"""Plain text for a terminal or a pipe. It has no colour and no escape codes."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, chop_cells

from harness.printable import one_line
from harness.report.analysis.findings import Outlier
from harness.report.analysis.overview import Overview
from harness.report.formats.grid import Grid, text_grid

_PROSE_WIDTH = 79
_GAP = "  "
# A long list goes to the other formats whole.
_MOST_OUTLIERS = 10


def paragraph(text: str, indent: str = "", hanging: str = "    ") -> str:
    text = one_line(text)
    if len(indent) + len(text) <= _PROSE_WIDTH:
        return indent + text
    return textwrap.fill(
        text, _PROSE_WIDTH, initial_indent=indent, subsequent_indent=indent + hanging, break_on_hyphens=False
    )


def draw(grid: Grid, width: int | None) -> str:
    """In a pipe a row stays on one line, so that it can be searched for. A terminal gets a wide table in parts.

    This is not left to rich, which needs a millisecond for a row, and folds numbers that don't fit.
    """
    depth = max(map(len, grid.headings))
    columns = [
        _cleaned([*[""] * (depth - len(heading)), *heading, *cells])
        for heading, cells in zip(grid.headings, zip(*grid.rows, strict=True), strict=True)
    ]
    if width:
        columns = [_folded(column, width - 10) for column in columns]
    padded = [_padded(column, right) for column, right in zip(columns, grid.numeric, strict=True)]
    labels, others = padded[: grid.labels], padded[grid.labels :]
    if width and _width(padded) > width and _width(labels) + max(_width([each]) for each in others) + 2 > width:
        # The labels alone are too wide to repeat, so a number stands for them.
        numbers = [*[""] * (depth - 1), "#", *map(str, range(1, len(grid.rows) + 1))]
        labels, others = [_padded(numbers, True)], padded
    return "\n\n".join(_lines([*labels, *part], depth) for part in _parts(labels, others, width))


def _cleaned(column: list[str]) -> list[str]:
    return column if "".join(column).isprintable() else list(map(one_line, column))


def _folded(column: list[str], most: int) -> list[str]:
    return [text if cell_len(text) <= most else chop_cells(text, most - 3)[0] + "..." for text in column]


def _padded(column: list[str], right: bool) -> list[str]:
    if "".join(column).isascii():
        size = max(map(len, column))
        return [text.rjust(size) for text in column] if right else [text.ljust(size) for text in column]
    size = max(map(cell_len, column))
    fills = (" " * (size - cell_len(text)) for text in column)
    return [fill + text if right else text + fill for fill, text in zip(fills, column, strict=True)]


def _width(columns: Sequence[list[str]]) -> int:
    return sum(cell_len(column[0]) + len(_GAP) for column in columns) - len(_GAP)


def _parts(labels: list[list[str]], others: list[list[str]], width: int | None) -> Iterator[list[list[str]]]:
    part: list[list[str]] = []
    for column in others:
        if width and part and _width([*labels, *part, column]) > width:
            yield part
            part = []
        part.append(column)
    yield part


def _lines(columns: list[list[str]], depth: int) -> str:
    lines = [_GAP.join(cells).rstrip() for cells in zip(*columns, strict=True)]
    return "\n".join([*filter(None, lines[:depth]), "-" * _width(columns), *lines[depth:]])


def section(title: str, lines: Iterable[str]) -> str:
    body = "\n".join(lines)
    return f"{title}\n{body}" if body else ""


def outlier_section(outliers: Sequence[Outlier]) -> str:
    """A command is never wrapped, so that it can be copied."""
    lines = [
        f"{paragraph(f'{each.point}: {each.message} To measure it again:', '  ', '')}\n    {each.command}"
        for each in outliers[:_MOST_OUTLIERS]
    ]
    if len(outliers) > _MOST_OUTLIERS:
        lines.append(f"  And {len(outliers) - _MOST_OUTLIERS:,} more, which --json lists.")
    return section("Outliers:", lines)


def report_text(overview: Overview, width: int | None) -> str:
    reasons: dict[str, int] = {}
    grid = text_grid(
        overview.table, lambda reason: f"[{reasons.setdefault(reason, len(reasons) + 1)}]", width and width // 4
    )
    self_evident = ("median", "mean", "rounds", "steps", "peak RSS", "correctness")
    blocks = [
        "\n".join(paragraph(f"{name}: {fact}") for name, fact in overview.facts()),
        draw(grid, width),
        "\n".join(paragraph(f"[{place}] {reason}") for reason, place in reasons.items()),
        outlier_section(overview.outliers),
        section("Warnings:", (paragraph(warning, "  ", "  ") for warning in overview.warnings)),
        "\n".join(
            paragraph(f"{name}: {meaning}")
            for name, meaning in overview.definitions().items()
            if name not in self_evident
        ),
        paragraph(overview.tally),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
