"""Reads stores that anyone may have written, copied or damaged."""

import contextlib
import gc
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from harness.frozen import Frozen
from harness.records.record import UNFINISHED, Record, RecordParser
from harness.records.store import RESULT

# A record with ten million samples, which is the most that a run takes, is a third of this.
_LARGEST_BYTES = 2**30


class StoredRun:
    """A record, and where it lies."""

    __slots__ = ("path", "record")

    def __init__(self, folder: Path | str, record: Record) -> None:
        # Kept as text: making a Path for each record would take a fifth as long as parsing it.
        self.path = os.fspath(folder)
        self.record = record

    @property
    def folder(self) -> Path:
        return Path(self.path)


class Contents(Frozen):
    """What some stores hold."""

    # Oldest first.
    runs: list[StoredRun]
    # One sentence for each file that was skipped.
    problems: list[str]


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector. Records hold no cycles, and looking for some takes as long as parsing them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_stores(stores: Iterable[Path], *, per_machine: bool = False) -> Contents:
    """Reads all records under these folders.

    A copied record counts once. An unfinished one that a later run of the same point and round made good doesn't count.
    With `per_machine`, an install that failed is made good only on a machine with the same processor and system.
    """
    distinct: dict[tuple[Any, ...], StoredRun] = {}
    problems: list[str] = []
    parser = RecordParser()
    with collector_paused():
        for folder in _run_folders(stores, problems):
            try:
                record = parser.parse(_read_file(f"{folder}/{RESULT}"))
            except ValueError as error:
                problems.append(f"{Path(folder, RESULT)} was skipped: {error}.")
                continue
            identity = (record.started_at, record.sweep_id, *_slot(record), record.host.name)
            distinct.setdefault(identity, StoredRun(folder, record))
        return Contents(_not_made_good([distinct[identity] for identity in sorted(distinct)], per_machine), problems)


def _slot(record: Record) -> tuple[str, int]:
    return record.point_id, record.request.round


def _not_made_good(runs: list[StoredRun], per_machine: bool) -> list[StoredRun]:
    kept = []
    later: dict[tuple[str, int], list[Record]] = {}
    for run in reversed(runs):
        record = run.record
        reruns = later.setdefault(_slot(record), [])
        anywhere = not per_machine or record.status == "interrupted"
        alike = ((each.host.cpu, each.host.os) == (record.host.cpu, record.host.os) for each in reruns)
        if record.status not in UNFINISHED or not any(anywhere or is_alike for is_alike in alike):
            kept.append(run)
        reruns.append(record)
    return kept[::-1]


def _run_folders(stores: Iterable[Path], problems: list[str]) -> Iterator[str]:
    """Yields each folder that holds a record. Links are followed, each target once, so a store may link to others."""
    waiting = [os.fspath(store) for store in stores][::-1]
    followed: set[str] = set()
    while waiting:
        folder, children = waiting.pop(), []
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            problems.append(f"{folder} was skipped: it can't be read ({error.strerror}).")
            continue
        for entry in entries:
            if entry.name == RESULT:
                yield folder
            elif entry.is_dir(follow_symlinks=False) or (entry.is_symlink() and _is_new_folder(entry.path, followed)):
                children.append(entry.path)
        waiting += sorted(children, reverse=True)


def _is_new_folder(link: str, followed: set[str]) -> bool:
    target = os.path.realpath(link)
    leads_back = Path(os.path.realpath(Path(link).parent)).is_relative_to(target)
    if leads_back or target in followed or not os.path.isdir(target):  # noqa: PTH112 - Path.is_dir may raise
        return False
    followed.add(target)
    return True


def _read_file(file: str) -> bytes:
    """Returns a file's bytes. Raises ValueError, which says why it can't."""
    try:
        # Without O_NONBLOCK, a named pipe would wait for a writer for ever.
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
        try:
            if (size := os.fstat(descriptor).st_size) > _LARGEST_BYTES:
                raise OSError(0, "too large for a record")
            content = os.read(descriptor, size)
            while len(content) < size and (more := os.read(descriptor, size)):
                content += more
            return content
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ValueError(f"it can't be read ({error.strerror})") from None
