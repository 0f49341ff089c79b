"""Reads a user's texts, or lists their images or sounds, with the place of each. A pack reads its input with this."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from harness.contract import texts
from harness.contract.media_folders import IMAGES, SOUNDS, media_files
from harness.errors import UsageError

TEXT, IMAGE, SOUND = "text", "image", "sound"
_UNREAD = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".arrow", ".json", ".gz", ".zip", ".tar", ".docx")


class Items(NamedTuple):
    """The examples as the user keeps them."""

    kind: str
    # The texts, or the files' paths.
    values: list[str]
    # For messages, as in "row 17 of reviews.csv".
    places: list[str]
    labels: list[str] | None = None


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
    if suffix in (".txt", *texts.TABLES):
        return TEXT
    return IMAGE if suffix in IMAGES else SOUND if suffix in SOUNDS else None


def require_table(path: Path | None, key: str) -> None:
    """Refuses a key that names a column, unless the input can have columns."""
    if not path or path.suffix.lower() not in texts.TABLES or path.is_dir():
        raise UsageError(f"model.{key} names a column. Give model.input a .csv, .tsv or .jsonl file, or drop it.")


def require_examples(path: Path, items: Items) -> Items:
    """Returns the items, and refuses an input that has none."""
    if not items.values:
        raise UsageError(f"model.input: {path} holds no example. Put one on each row.")
    return items


def read_examples(path: Path, kind: str, text_column: str | None = None) -> Items:
    """Reads the examples of this kind in a file or a folder, and passes over their labels."""
    if text_column:
        require_table(path, "text_column")
    try:
        path.stat()
        if kind == TEXT:
            return require_examples(path, _read_texts(path, text_column))
    except OSError as error:
        raise UsageError(f"model.input: {path} can't be read ({error.strerror}). Check its path.") from None
    files = [str(each) for each in (media_files(path) if path.is_dir() else [path])]
    return require_examples(path, Items(kind, files, files))


def _read_texts(path: Path, text_column: str | None) -> Items:
    texts.require_small(path)
    rows, columns = texts.read_rows(path)
    if not rows:
        return Items(TEXT, [], [])
    labels = [name for name in columns if name.strip().casefold() in texts.LABEL_NAMES]
    column = texts.find_text_column(path, columns, text_column, labels)
    values = [texts.read_filled_cell(row, column, "text") for row in rows]
    return Items(TEXT, values, [place for place, _ in rows])


def load_example(kind: str, value: str) -> Any:
    """Returns one of the items' values as a text, as an image of Pillow's, or as a sound's rate and samples."""
    # A pack for texts has no Pillow, and a run's planning needs no NumPy.
    if kind == IMAGE:
        from harness.contract.images import open_image

        return open_image(value)
    if kind == SOUND:
        from harness.contract.sounds import read_sound

        return read_sound(value)
    return value
