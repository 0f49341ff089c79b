"""Reads a user's texts from a .txt, .csv, .tsv or .jsonl file, row by row."""

from __future__ import annotations

import csv
import io
import json
import re
from pathlib import Path
from typing import Any, Dict, Iterator, Sequence, Tuple

from harness.contract.media_folders import MOST_EXAMPLES
from harness.errors import UsageError

TABLES = (".csv", ".tsv", ".jsonl")
_MOST_BYTES, _LONGEST_TEXT = 2**28, csv.field_size_limit()
_TEXT_NAMES = ("text", "sentence", "review", "content", "comment", "document", "prompt", "input", "tweet", "message")
LABEL_NAMES = ("label", "labels", "class", "target", "category", "sentiment")
# A column of such a name is the other half of a pair of texts.
_PAIRED_NAMES = ("text_pair", "question", "query", "premise", "hypothesis", "context", "passage")
# A row's place in its file, and its cells by column.
Row = Tuple[str, Dict[str, Any]]


def require_small(path: Path) -> None:
    """Refuses a file of texts that is too large, without reading it."""
    if path.stat().st_size > _MOST_BYTES:
        raise UsageError(f"model.input: {path} is larger than {_MOST_BYTES >> 20} MiB, the limit. Give a sample.")


def read_text(path: Path) -> str:
    """Returns the content of a file of texts."""
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"model.input: line {line} of {path} is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in content:
        raise UsageError(f"model.input: {path} is not text in UTF-8. Save the file as UTF-8.")
    if content.count("\n") > MOST_EXAMPLES + 1:
        raise UsageError(f"model.input: {path} has more than {MOST_EXAMPLES:,} lines, the limit. Give a sample.")
    return content


def read_rows(path: Path) -> tuple[list[Row], list[str]]:
    """Returns a file's rows that are not blank, and the names of its columns."""
    content = read_text(path)
    rows = list(_rows_of(content, path)) if content.strip() else []
    return rows, list(dict.fromkeys(name for _, cells in rows for name in cells))


def _rows_of(content: str, path: Path) -> Iterator[Row]:
    if (suffix := path.suffix.lower()) in (".csv", ".tsv"):
        yield from _table_rows(content, path)
        return
    for number, line in enumerate(content.split("\n"), start=1):
        if line.strip():
            place = f"line {number} of {path}"
            try:
                cells = {"text": line} if suffix == ".txt" else json.loads(line)
            except (ValueError, RecursionError):
                cells = None
            if not isinstance(cells, dict):
                raise UsageError(
                    f'model.input: {place} is no JSON object. Put one on each line, as in {{"text": "Hi"}}.'
                )
            yield place, cells


def _table_rows(content: str, path: Path) -> Iterator[Row]:
    """Yields a table's rows, numbered as a spreadsheet shows them."""
    # Excel understands a first line that names the separator.
    table = re.sub(r"\A(sep=.\n)?\n*", "", content)
    blank, header = content.count("\n") - table.count("\n"), re.sub('"[^"]*"', "", table.partition("\n")[0])
    # Spreadsheets in much of the world write semicolons.
    separator = max("\t;," if path.suffix.lower() == ".tsv" else ",;\t", key=header.count)
    # Most programs write tab-separated values without quoting, and a text may then begin with a quote.
    is_plain = (
        "\t" in header
        and separator == "\t"
        and len({line.count("\t") for line in table.split("\n") if line.strip()}) == 1
    )
    quoting: Any = csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(table), delimiter=separator, skipinitialspace=True, quoting=quoting, strict=True)
    try:
        names, *body = [[_unquoted(cell) for cell in cells] if is_plain else cells for cells in reader] or [[]]
    except csv.Error as error:
        raise UsageError(_table_fault(error, f"line {reader.line_num + blank} of {path}")) from None
    names = [name.strip() for name in names]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UsageError(f"model.input: {path} has two columns named {_quoted(repeated[0])}. Rename one.")
    for number, cells in enumerate(body, start=blank + 2):
        if len(cells) > len(names):
            raise UsageError(
                f"model.input: row {number} of {path} has {len(cells)} fields, and the first has {len(names)}. "
                "Begin with the row that names the columns, and put quotes round a text that holds a separator."
            )
        if any(map(str.strip, cells)):
            yield f"row {number} of {path}", dict(zip(names, cells + [""] * len(names)))


def _unquoted(cell: str) -> str:
    """Takes off the quotes that a spreadsheet puts round a whole cell."""
    return cell[1:-1].replace('""', '"') if re.fullmatch('"(?:[^"]|"")*"', cell) else cell


def _table_fault(error: csv.Error, place: str) -> str:
    if "field limit" in str(error):
        return _too_long(place) + " Or close the quote that is open there."
    return (
        f"model.input: by {place}, a quote is out of place or has not been closed. "
        "Put quotes round a text that holds one, and double those inside it."
    )


def _too_long(place: str) -> str:
    return f"model.input: {place} is too long, with over {_LONGEST_TEXT:,} characters. Shorten it."


def read_cell(row: Row, column: str, what: str) -> str:
    """Returns a row's text or label, as `what` says. It is empty if the row has none."""
    place, value = row[0], row[1].get(column)
    if isinstance(value, (dict, list)):
        raise UsageError(f"model.input: {place} holds several values as its {what}. Give one.")
    if len(text := "" if value is None else str(value).strip()) > _LONGEST_TEXT:
        raise UsageError(_too_long(place))
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"model.input: {place} holds half of a character, as a text that was cut does. Remove it.")
    return text


def read_filled_cell(row: Row, column: str, what: str) -> str:
    """Returns a row's text or label, and refuses a row that has none."""
    if not (cell := read_cell(row, column, what)):
        raise UsageError(f"model.input: {row[0]} has no {what} in the column {column}. Fill it in, or delete the row.")
    return cell


def find_column(path: Path, columns: Sequence[str], key: str, asked: str | None, usual: Sequence[str]) -> str | None:
    """Returns the column that the user `asked` for with this key, or else one with a usual name, if there is one."""
    wanted = [asked.strip().casefold()] if asked else usual
    found = [name for name in columns if name.strip().casefold() in wanted]
    if asked and not found:
        raise UsageError(f"model.{key}: the first row of {path} has no column {_quoted(asked)}. {_listed(columns)}")
    # A data set often has a label both as a number and in words.
    best = [name for name in found if name == asked or name.strip().casefold() == usual[0]] or found
    if len(best) > 1:
        raise UsageError(f"model.input: {path} has both {best[0]} and {best[1]}. Choose with model.{key}.")
    return best[0] if best else None


def find_text_column(path: Path, columns: Sequence[str], asked: str | None, labels: Sequence[str]) -> str:
    """Returns the column of the texts. `labels` are the columns that are known to hold labels."""
    others = [name for name in columns if name not in labels]
    text = find_column(path, columns, "text_column", asked, _TEXT_NAMES)
    text = text or (others[0] if labels and len(others) == 1 else None)
    if text is None:
        raise UsageError(
            f"model.input: the first row of {path} has no column 'text'. {_listed(columns)} "
            "Name the one with the texts in model.text_column, or add a row with the columns' names."
        )
    if paired := [name for name in others if name != text and name.casefold() in _PAIRED_NAMES and not asked]:
        raise UsageError(
            f"model.input: {path} seems to hold pairs, in {paired[0]} and {text}, and an example is one text. "
            f"Give pairs as arrays in an .npz file, or take one column alone with model.text_column={text}."
        )
    return text


def _listed(columns: Sequence[str]) -> str:
    return f"Its columns are {', '.join(map(_quoted, columns[:12]))}."


def _quoted(name: str) -> str:
    """Returns the start of a column's name in quotes, with its invisible characters spelled out."""
    spelled = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name[:40])
    return f"'{spelled[:40]}'"
