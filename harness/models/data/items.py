"""Reads the examples of model.input with their labels."""

from pathlib import Path

from harness.config.spec import ModelSpec
from harness.contract import texts
from harness.contract.items import IMAGE, SOUND, TEXT, Items, kind_of, read_examples, require_examples, require_table
from harness.contract.texts import read_text
from harness.errors import UsageError

__all__ = ["IMAGE", "SOUND", "TEXT", "Items", "is_encoded", "kind_of", "read_items", "read_text", "require_readable"]
_SPLITS = ("train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval")


def is_encoded(path: Path) -> bool:
    """Tells whether model.input holds texts, images or sounds. Unlike `kind_of`, it looks into no folder."""
    return path.is_dir() or kind_of(path) is not None


def require_readable(spec: ModelSpec) -> None:
    """Refuses, before anything is read, a file that is too large, and a column that nothing could have."""
    path = spec.input
    if spec.text_column or (spec.label_column and not _ignores_labels(spec)):
        require_table(path, "text_column" if spec.text_column else "label_column")
    if path and not path.is_dir() and kind_of(path) == TEXT:
        texts.require_small(path)


def _ignores_labels(spec: ModelSpec) -> bool:
    return str(spec.label_column).lower() == "none" and spec.label_column is not None


def read_items(spec: ModelSpec, kind: str) -> Items:
    """Reads the examples of model.input, which are of this kind."""
    assert spec.input
    if kind == TEXT:
        return require_examples(spec.input, _read_texts(spec.input, spec))
    items = read_examples(spec.input, kind)
    return items if _ignores_labels(spec) else items._replace(labels=_subfolders(spec.input, items))


def _subfolders(path: Path, items: Items) -> list[str] | None:
    """Returns the subfolder that holds each file, which is its label."""
    files = list(map(Path, items.values))
    if (loose := [each for each in files if path in (each, each.parent)]) == files:
        return None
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
    return labels


def _read_texts(path: Path, spec: ModelSpec) -> Items:
    rows, columns = texts.read_rows(path)
    if not rows:
        return Items(TEXT, [], [])
    text, label = _choose_columns(path, columns, spec)
    # A test set often has the column, and leaves it empty.
    if label and not (spec.label_column or any(texts.read_cell(row, label, "label") for row in rows)):
        label = None
    values, labels = [], []
    for row in rows:
        values.append(texts.read_filled_cell(row, text, "text"))
        labels += [texts.read_filled_cell(row, label, "label")] if label else []
    return Items(TEXT, values, [place for place, _ in rows], labels or None)


def _choose_columns(path: Path, columns: list[str], spec: ModelSpec) -> tuple[str, str | None]:
    """Returns the column of the texts, and that of the labels if there is one."""
    label = None
    if not _ignores_labels(spec):
        label = texts.find_column(path, columns, "label_column", spec.label_column, texts.LABEL_NAMES)
    return texts.find_text_column(path, columns, spec.text_column, [label] if label else []), label


def text_column_of(spec: ModelSpec) -> str | None:
    """Returns the column that a reader of no labels must be told, to find the texts that the run took."""
    if spec.text_column or not (spec.input and spec.label_column) or _ignores_labels(spec):
        return spec.text_column
    return _choose_columns(spec.input, texts.read_rows(spec.input)[1], spec)[0]
