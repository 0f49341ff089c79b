"""Arrays on disk with a row for each example. They are written and read piece by piece, so memory doesn't grow."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Iterator, Mapping, Sequence

import numpy as np

from harness.contract.tensors import NAMES, Array
from harness.errors import UsageError

MOST_BYTES = 2**36
_CHUNK_BYTES = 2**22


class RowWriter:
    """Writes named arrays of `count` rows into a folder, in the layout of `save_tensors`."""

    def __init__(self, folder: Path, count: int) -> None:
        self._folder, self._count = folder, count
        # The shape and the type of one row of each array.
        self.rows: dict[str, tuple[tuple[int, ...], Array]] = {}

    def append(self, arrays: Mapping[str, Array]) -> None:
        """Adds some rows to each array. The first call settles their names, shapes and types."""
        if not self.rows:
            self._begin(arrays)
        for number, (name, (_, dtype)) in enumerate(self.rows.items()):
            with (self._folder / f"{number}.npy").open("ab") as stream:
                stream.write(np.ascontiguousarray(arrays[name], dtype).tobytes())

    def fits(self, arrays: Mapping[str, Array]) -> bool:
        """Tells whether these rows have the names and the shapes of those before."""
        shapes = {name: shape for name, (shape, _) in self.rows.items()}
        return not shapes or shapes == {name: each.shape[1:] for name, each in arrays.items()}

    def _begin(self, arrays: Mapping[str, Array]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        require_room(self._count * sum(each[:1].nbytes for each in arrays.values()), self._folder)
        self.rows = {name: (each.shape[1:], each.dtype) for name, each in arrays.items()}
        (self._folder / NAMES).write_text(json.dumps(list(arrays)))
        for number, (shape, dtype) in enumerate(self.rows.values()):
            with (self._folder / f"{number}.npy").open("wb") as stream:
                header = {"descr": dtype.str, "fortran_order": False, "shape": (self._count, *shape)}
                np.lib.format.write_array_header_1_0(stream, header)


def require_room(size: int, folder: Path) -> None:
    """Refuses examples whose arrays would be larger than the limit, or than the disk's free space."""
    disk = os.statvfs(folder)
    if size > (most := min(MOST_BYTES, disk.f_bavail * disk.f_frsize)):
        room = "the limit is" if most == MOST_BYTES else "the cache's disk has only"
        raise UsageError(
            f"model.input would take {size / 2**30:,.1f} GiB as arrays, and {room} {most / 2**30:,.1f} GiB. "
            "Give fewer examples, or smaller ones."
        )


def files_in(folder: Path) -> dict[str, str]:
    """Returns the file of each array that was written into a folder."""
    names = json.loads((folder / NAMES).read_text())
    return {name: str(folder / f"{number}.npy") for number, name in enumerate(names)}


def mapped(file: str) -> Array:
    """Maps an array. What is read through it counts as the process's memory until it is dropped."""
    return np.load(file, mmap_mode="r")


def read_rows(file: str, order: Sequence[int], axis: int = 0) -> Array:
    """Reads these examples from an array."""
    # np.take would first copy the whole of an array in Fortran's order.
    return np.ascontiguousarray(mapped(file)[(*[slice(None)] * axis, list(order))])


def in_chunks(order: Sequence[int], row_bytes: int) -> Iterator[Sequence[int]]:
    """Splits a list of examples into parts that take a few megabytes."""
    step = max(1, _CHUNK_BYTES // max(row_bytes, 1))
    return (order[start : start + step] for start in range(0, len(order), step))


def rows_written(folder: Path) -> int:
    """Counts the rows that a RowWriter has put into a folder so far."""
    try:
        with (folder / "0.npy").open("rb") as stream:
            np.lib.format.read_magic(stream)
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            return int(((folder / "0.npy").stat().st_size - stream.tell()) // (np.prod(shape[1:]) * dtype.itemsize))
    except (OSError, ValueError):
        return 0
