"""Turns the user's texts, images or sounds into arrays, once, and pads those to a run's length."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from harness.config.spec import ModelSpec
from harness.contract.rows import RowWriter, files_in, in_chunks, mapped, read_rows
from harness.contract.texts import TABLES
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.models.data.arrays import UsersData
from harness.models.data.items import TEXT, Items, read_items
from harness.models.data.progress import counting_rows
from harness.system.cache import Announce, fill_once
from harness.system.hashing import hash_data, hash_file
from harness.system.locations import cache_root
from harness.system.text import format_count
from harness.system.users_files import UsersFiles

# Raise this when the same examples would now give other arrays.
_REVISION = 2
_ITEMS, _FACTS, _HASH = "items.json", "facts.json", "sha256.txt"


class Encoder(NamedTuple):
    """A way to make a model's inputs from texts, images or sounds."""

    # All that decides its result.
    identity: object
    # For the progress, as in "with its tokenizer".
    how: str
    # Writes the arrays into a folder, by a RowWriter, and may add facts.json. The folder holds items.json already.
    encode: Callable[[Items, Path], None]


class Facts(Frozen):
    """What an encoder knows beside the arrays."""

    # Each example's own length along the last axis, and the value that pads each array there.
    lengths: list[int] | None = None
    padding: dict[str, float] | None = None
    # The longest that it takes.
    most: int | None = None
    # The names of each of the model's classes, if only its library knows them.
    classes: list[list[str]] | None = None


def encode_data(spec: ModelSpec, kind: str, files: UsersFiles, encoder: Encoder, announce: Announce) -> UsersData:
    """Returns the arrays for model.input, which are made only if the cache lacks them."""
    path = spec.input
    assert path

    def fill(folder: Path) -> None:
        items = read_items(spec, kind)
        labelled = "labelled" if items.labels else "unlabelled"
        announce(f"Reading {format_count(len(items.values), f'{labelled} {kind}')} {encoder.how}")
        if not (items.labels or spec.label_column) and path.suffix.lower() in TABLES:
            announce("If one of its columns holds labels, name that in model.label_column to get the accuracy")
        save_items(items, folder)
        with counting_rows(folder, len(items.values)):
            encoder.encode(items, folder)
        files.require_unchanged(path)
        (folder / _HASH).write_text(hash_data([hash_file(Path(file)) for file in files_in(folder).values()]))

    # Messages name an example's place, so the path counts too.
    made_from = [_REVISION, path, files.pin(path), spec.text_column, spec.label_column, encoder.identity]
    folder = fill_once(cache_root() / "files" / f"data-{hash_data(made_from)[:24]}", fill, announce, what="examples")
    items = load_items(folder)
    return UsersData(
        path=path,
        sha256=(folder / _HASH).read_text(),
        files=files_in(folder),
        labels=items.labels,
        places=items.places,
        kind=kind,
        classes=facts_in(folder).classes,
    )


def save_items(items: Items, folder: Path) -> None:
    """Lists the items in the folder that their arrays go into."""
    # Unlike msgspec, json writes the lone surrogates of a file name's odd bytes.
    (folder / _ITEMS).write_text(json.dumps(items._asdict()), encoding="utf-8")


def load_items(folder: Path) -> Items:
    """Returns the items that the arrays in a folder were made from."""
    return Items(**json.loads((folder / _ITEMS).read_text(encoding="utf-8")))


def facts_in(folder: Path) -> Facts:
    """Returns what an encoder has noted beside its arrays."""
    file = folder / _FACTS
    return msgspec.json.decode(file.read_bytes(), type=Facts) if file.exists() else Facts()


def fit_encoded(
    data: UsersData,
    declared: Mapping[str, Sequence[int | str] | None],
    dims: Mapping[str, int],
    most: int | None = None,
) -> UsersData:
    """Keeps the arrays that the model takes, at the length that it or `dims` asks for, or else the longest example's.

    `declared` has each input's shape, with a name for each open size. `most` is the longest that the model takes.
    """
    first = next(iter(declared))
    names = {name: name for name in data.files if name in declared}
    if not names and len(data.files) > 1:
        raise UsageError(
            f"model.input gives {', '.join(data.files)}, and the model takes {', '.join(declared)}. "
            "Name its inputs so, or give arrays in an .npz file."
        )
    names = names or dict.fromkeys(data.files, first)
    files, folder = data.files, Path(next(iter(data.files.values()))).parent
    facts, shape = facts_in(folder), declared[next(iter(names.values()))]
    if facts.lengths:
        most = min(filter(None, [most, facts.most]), default=None)
        size = shape[-1] if shape else "length"
        length = size if isinstance(size, int) else dims.get(size) or max(facts.lengths)
        _require_within(data, facts.lengths, min(filter(None, [most, isinstance(size, int) and size]), default=None))
        _require_within(data, facts.lengths, length, f"model.dims.{size}")
        if length != mapped(next(iter(files.values()))).shape[-1]:
            files = _padded(data, facts, length, folder.with_name(f"{folder.name}-{length}"))
    return data.replace(files={theirs: files[ours] for ours, theirs in names.items()})


def _require_within(data: UsersData, lengths: list[int], most: int | None, key: str | None = None) -> None:
    """Refuses an example that is longer than the model, or this key, allows. Cutting it would change its answer."""
    if longer := [index for index, each in enumerate(lengths) if most and each > most]:
        size = f"{lengths[longer[0]]:,} {'tokens' if data.kind == TEXT else 'samples'}"
        limit = f"{key} is {most:,}" if key else f"the model takes {most:,} at most"
        others = f", as are {len(longer) - 1:,} more" if longer[1:] else ""
        remedy = f"Raise that to {max(lengths)}, or leave it out." if key else "Shorten it, or remove it."
        raise UsageError(
            f"model.input: {data.place(longer[0])} is too long{others}. It has {size}, and {limit}. {remedy}"
        )


def _padded(data: UsersData, facts: Facts, length: int, folder: Path) -> dict[str, str]:
    """Returns a copy of the arrays whose last axis has this length."""

    def fill(folder: Path) -> None:
        count = len(facts.lengths or ())
        writer = RowWriter(folder, count)
        for part in in_chunks(range(count), 8 * length * len(data.files)):
            rows = {name: read_rows(file, part) for name, file in data.files.items()}
            writer.append(
                {
                    name: np.pad(
                        each, ((0, 0), (0, length - each.shape[1])), constant_values=(facts.padding or {})[name]
                    )
                    for name, each in rows.items()
                }
            )

    return files_in(fill_once(folder, fill))
