"""The report as an XLSX workbook. Numbers are numbers, and text is never a formula or a link."""

import functools
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

import xlsxwriter

from harness.records.record import number
from harness.report.analysis.caveats import MARKS
from harness.report.analysis.metrics import SHARE, all_metrics
from harness.report.analysis.overview import Overview
from harness.report.analysis.table import Measure
from harness.system.text import printable_lines

_LONGEST_TEXT = 32_767
_WIDEST_COLUMN = 50


class _Book:
    """A workbook that is being written, with its shared formats."""

    def __init__(self, stream: io.BytesIO) -> None:
        self.workbook = xlsxwriter.Workbook(stream, {"in_memory": True, "nan_inf_to_errors": True})
        self._heading = self.workbook.add_format({"bold": True, "bottom": 1, "text_wrap": True, "valign": "top"})
        self.number_format = functools.cache(lambda pattern: self.workbook.add_format({"num_format": pattern}))

    def add_sheet(self, name: str, headings: Sequence[str], rows: Sequence[Sequence[Any]], frozen: int = 0) -> Any:
        """Adds a sheet. A cell is text, a number, a number with its format, or None."""
        sheet = self.workbook.add_worksheet(name)
        for column, heading in enumerate(headings):
            sheet.write_string(0, column, printable_lines(heading), self._heading)
            texts = [*heading.split("\n"), *(row[column] for row in rows[:200] if isinstance(row[column], str))]
            sheet.set_column(column, column, min(max(10, *map(len, texts)) + 3, _WIDEST_COLUMN))
        for line, row in enumerate(rows, start=1):
            for column, value in enumerate(row):
                if isinstance(value, str):
                    text = printable_lines(value)[:_LONGEST_TEXT]
                    # XlsxWriter would copy a text of this form into the file as its own XML.
                    sheet.write_string(line, column, f"{text} " if text.startswith("<r>") else text)
                elif isinstance(value, tuple):
                    sheet.write_number(line, column, *value)
                elif number(value) is not None:
                    sheet.write_number(line, column, value)
                elif value is not None:
                    sheet.write_string(line, column, str(value))
        sheet.freeze_panes(1, min(frozen, 4))
        sheet.autofilter(0, 0, len(rows), len(headings) - 1)
        return sheet


def _headings(measure: Measure) -> list[str]:
    if measure.metric.name == "interval":
        return [f"95% {end} ({measure.unit})" for end in ("low", "high")]
    return [end.replace("_", " ") for end in measure.metric.ends or ()] or [" ".join(measure.heading)]


def _cells(book: _Book, measure: Measure, index: int | None, suffix: str) -> Iterable[Any]:
    value = None if index is None else measure.values[index]
    for each in (value or (None, None)) if measure.metric.ends else [value]:
        if each is None or measure.is_text:
            yield each
        elif measure.metric.unit == SHARE:
            yield each, book.number_format("0.00##%" + suffix)
        else:
            scaled = each * measure.factor
            digits = max(0, 2 - math.floor(math.log10(abs(scaled)))) if scaled % 1 else 0
            pattern = "0.00E+00" if digits > 6 else f"#,##0.{'0' * digits}".rstrip(".")
            yield scaled, book.number_format(pattern + suffix)


def _add_table(book: _Book, overview: Overview) -> None:
    table = overview.data_table
    headings = [*table.row_keys, *["status"] * table.has_status_column]
    for title in table.group_titles():
        headings += [f"{title}\n{each}".lstrip("\n") for measure in table.measures for each in _headings(measure)]
    rows = []
    for (values, indices), labels in zip(table.rows, table.key_labels, strict=True):
        row: list[Any] = [value if str(value) == label else label for value, label in zip(values, labels, strict=True)]
        for index in indices:
            point = None if index is None else table.points[index]
            # As the end of a number's format, the marks leave it a number.
            marks = ", ".join(point.marks) if point and not table.has_status_column else ""
            suffix = f'" ({marks})"' if marks else ""
            cells = [cell for measure in table.measures for cell in _cells(book, measure, index, suffix)]
            if point and table.has_status_column:
                cells.insert(0, point.explained)
            elif point and not point.timed:
                cells[0] = point.explained
            row += cells
        rows.append(row)
    book.add_sheet("Table", headings, rows, len(table.row_keys))


def _notes(overview: Overview) -> list[Sequence[str]]:
    return [
        ("runs", overview.tally),
        *overview.facts(),
        *(
            ("outlier", f"{each.point}: {each.message} To measure it again: {each.command}")
            for each in overview.outliers
        ),
        *(("warning", each) for each in overview.warnings),
        *(("left out", each) for each in overview.problems),
        *(
            (f"{each.title} ({each.unit or 'count'})", f"{each.definition} In Data: {', '.join(each.as_columns([]))}.")
            for each in all_metrics(overview.points)
        ),
        *MARKS.items(),
    ]


def report_workbook(overview: Overview) -> bytes:
    """Returns the report as an XLSX file, with the sheets Table, Data and Notes."""
    stream = io.BytesIO()
    book = _Book(stream)
    _add_table(book, overview)
    book.add_sheet("Data", list(overview.tidy), list(zip(*overview.tidy.values(), strict=True)))
    book.add_sheet("Notes", ["what", "says"], _notes(overview)).set_column(1, 1, 140)
    book.workbook.close()
    return stream.getvalue()
