"""Reads the user's texts, or lists their images or sounds, with the label and the place of each."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.config.spec import ModelSpec
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.system.media_folders import IMAGES, MOST_EXAMPLES, SOUNDS, media_files
from harness.system.text import one_line

TEXT, IMAGE, SOUND = "text", "image", "sound"
_TABLES = (".csv", ".tsv", ".jsonl")
_UNREAD = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".arrow", ".json", ".gz", ".zip", ".tar", ".docx")
_MOST_TEXT_BYTES, _LONGEST_TEXT = 2**28, csv.field_size_limit()
_TEXT_NAMES = ("text", "sentence", "review", "content", "comment", "document", "prompt", "input", "tweet", "message")
_LABEL_NAMES = ("label", "labels", "class", "target", "category", "sentiment")
# A column of such a name is the other half of a pair of texts.
_PAIRED_NAMES = ("text_pair", "question", "query", "premise", "hypothesis", "context", "passage")
_SPLITS = ("train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval")
# A row's place in its file, and its cells by column.
Row = tuple[str, dict[str, Any]]


class Items(Frozen):
    """The examples as the user keeps them."""

    kind: str
    # The texts, or the files' paths.
    values: list[str]
    # For messages, as in "row 17 of reviews.csv".
    places: list[str]
    labels: list[str] | None

    def to_json(self) -> str:
        # Unlike msgspec, json writes the lone surrogates of a file name's odd bytes.
        return json.dumps(self.as_dict())

    @classmethod
    def from_json(cls, text: str) -> "Items":
        return cls(**json.loads(text))


def kind_of(path: Path) -> str | None:
    """Tells by its name whether model.input is text, an image or a sound. It returns None for arrays."""
    suffix = path.suffix.lower()
    if path.is_dir():
        kinds = {SOUND if each.suffix.lower() in SOUNDS else IMAGE for each in media_files(path)}
        if len(kinds) != 1:
            held = "both images and sounds" if kinds else "no image and no .wav file"
            raise UsageError(f"model.input: {path} holds {held}. Give a folder of one kind, or one file of texts.")
        return kinds.pop()
    if suffix in _UNREAD:
        raise UsageError(f"model.input: Rigbench reads no {suffix} file. Save {path} as CSV or JSONL, or unpack it.")
    return TEXT if suffix in (".txt", *_TABLES) else IMAGE if suffix in IMAGES else SOUND if suffix in SOUNDS else None


def is_encoded(path: Path) -> bool:
    """Tells whether model.input holds texts, images or sounds. Unlike `kind_of`, it looks into no folder."""
    return path.is_dir() or kind_of(path) is not None


def require_readable(spec: ModelSpec) -> None:
    """Refuses, before anything is read, a file that is too large, and a column that nothing could have."""
    path = spec.input
    is_table = path and path.suffix.lower() in _TABLES and not path.is_dir()
    if not is_table and (spec.text_column or (spec.label_column and not _ignores_labels(spec))):
        key = "text_column" if spec.text_column else "label_column"
        raise UsageError(f"model.{key} names a column. Give model.input a .csv, .tsv or .jsonl file, or drop it.")
    if path and not path.is_dir() and kind_of(path) == TEXT and path.stat().st_size > _MOST_TEXT_BYTES:
        raise UsageError(f"model.input: {path} is larger than {_MOST_TEXT_BYTES >> 20} MiB, the limit. Give a sample.")


def _ignores_labels(spec: ModelSpec) -> bool:
    return str(spec.label_column).lower() == "none" and spec.label_column is not None


def read_items(spec: ModelSpec, kind: str) -> Items:
    """Reads the examples of model.input, which are of this kind."""
    assert spec.input
    items = _read_texts(spec.input, spec) if kind == TEXT else _list_files(spec.input, kind, _ignores_labels(spec))
    if not items.values:
        raise UsageError(f"model.input: {spec.input} holds no example. Put one on each row.")
    return items


def _list_files(path: Path, kind: str, ignores_labels: bool) -> Items:
    """Lists a folder's files. The subfolder that holds one is its label."""
    files = media_files(path) if path.is_dir() else [path]
    loose, labels = [each for each in files if path in (each, each.parent)], None
    if not (ignores_labels or loose == files):
        if loose:
            raise UsageError(
                f"model.input: {loose[0]} lies in no class's subfolder, unlike the others. "
                "Move it into one, or give model.label_column=none."
            )
        labels = [each.relative_to(path).parts[0] for each in files]
        if {each.lower() for each in labels} <= set(_SPLITS):
            raise UsageError(
                f"model.input: the subfolders of {path} are parts of a data set, and no classes. "
                f"Give one of them, such as {path / labels[-1]}."
            )
    return Items(kind, list(map(str, files)), list(map(str, files)), labels)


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


def _read_texts(path: Path, spec: ModelSpec) -> Items:
    content = read_text(path)
    rows = list(_rows_of(content, path)) if content.strip() else []
    if not rows:
        return Items(TEXT, [], [], None)
    text, label = _choose_columns(list(dict.fromkeys(name for _, cells in rows for name in cells)), spec)
    texts = [_cell(row, text, "text") for row in rows]
    labels = [_cell(row, label, "label") for row in rows] if label is not None else None
    # A test set often has the column, and leaves it empty.
    if labels and not any(labels) and not spec.label_column:
        labels = None
    for index, (place, _) in enumerate(rows):
        if not texts[index] or (labels and not labels[index]):
            lacking = f"no label in the column {label}" if texts[index] else f"no text in the column {text}"
            raise UsageError(f"model.input: {place} has {lacking}. Fill it in, or delete the row.")
    return Items(TEXT, texts, [place for place, _ in rows], labels)


def _rows_of(content: str, path: Path) -> Iterator[Row]:
    """Yields the rows that are not blank."""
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
    import pandas as pd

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
    stream = io.StringIO(table)
    try:
        # Without a header of its own, pandas can't take a row's surplus field for an index. Its Python engine is the
        # one that refuses a quote that is never closed.
        frame = pd.read_csv(
            stream,
            sep=separator,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            quoting=csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL,
            engine="python",
        )
    except (ValueError, csv.Error) as error:
        raise UsageError(_table_fault(str(error), path, blank, table.count("\n", 0, stream.tell() - 1) + 1)) from None
    names, *body = frame.fillna("").map(_unquoted if is_plain else str).to_numpy().tolist()
    names = [name.strip() for name in names]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UsageError(f"model.input: {path} has two columns named {_quoted(repeated[0])}. Rename one.")
    for number, cells in enumerate(body, start=blank + 2):
        if any(map(str.strip, cells)):
            yield f"row {number} of {path}", dict(zip(names, cells, strict=True))


def _unquoted(cell: str) -> str:
    """Takes off the quotes that a spreadsheet puts round a whole cell."""
    return cell[1:-1].replace('""', '"') if re.fullmatch('"(?:[^"]|"")*"', cell) else cell


def _table_fault(error: str, path: Path, blank: int, line: int) -> str:
    if found := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", error):
        return (
            f"model.input: row {int(found[2]) + blank} of {path} has {found[3]} fields, and the first has {found[1]}. "
            "Begin with the row that names the columns, and put quotes round a text that holds a separator."
        )
    if "field limit" in error:
        return _too_long(f"line {line + blank} of {path}") + " Or close the quote that is open there."
    return (
        f"model.input: by line {line + blank} of {path}, a quote is out of place or has not been closed. "
        "Put quotes round a text that holds one, and double those inside it."
    )


def _too_long(place: str) -> str:
    return f"model.input: {place} is too long, with over {_LONGEST_TEXT:,} characters. Shorten it."


def _cell(row: Row, column: str, what: str) -> str:
    place, value = row[0], row[1].get(column)
    if isinstance(value, dict | list):
        raise UsageError(f"model.input: {place} holds several values as its {what}. Give one.")
    if len(text := "" if value is None else str(value).strip()) > _LONGEST_TEXT:
        raise UsageError(_too_long(place))
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"model.input: {place} holds half of a character, as a text that was cut does. Remove it.")
    return text


def _choose_columns(columns: Sequence[str], spec: ModelSpec) -> tuple[str, str | None]:
    """Returns the column of the texts, and that of the labels if there is one."""
    listed = f"Its columns are {', '.join(map(_quoted, columns[:12]))}."

    def choose(key: str, usual: Sequence[str]) -> str | None:
        asked = getattr(spec, key)
        wanted = [asked.strip().casefold()] if asked else usual
        found = [name for name in columns if name.strip().casefold() in wanted]
        if asked and not found:
            raise UsageError(f"model.{key}: the first row of {spec.input} has no column {_quoted(asked)}. {listed}")
        # A data set often has a label both as a number and in words.
        best = [name for name in found if name == asked or name.strip().casefold() == usual[0]] or found
        if len(best) > 1:
            raise UsageError(f"model.input: {spec.input} has both {best[0]} and {best[1]}. Choose with model.{key}.")
        return best[0] if best else None

    label = None if _ignores_labels(spec) else choose("label_column", _LABEL_NAMES)
    others = [name for name in columns if name != label]
    text = choose("text_column", _TEXT_NAMES) or (others[0] if label and len(others) == 1 else None)
    if text is None:
        raise UsageError(
            f"model.input: the first row of {spec.input} has no column 'text'. {listed} "
            "Name the one with the texts in model.text_column, or add a row with the columns' names."
        )
    if paired := [
        name for name in others if name != text and name.casefold() in _PAIRED_NAMES and not spec.text_column
    ]:
        raise UsageError(
            f"model.input: {spec.input} seems to hold pairs, in {paired[0]} and {text}, and an example is one text. "
            f"Give pairs as arrays in an .npz file, or take one column alone with model.text_column={text}."
        )
    return text, label


def _quoted(text: str) -> str:
    return f"'{one_line(text)[:40]}'"
