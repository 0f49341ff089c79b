"""Reads stores that anyone may have written, copied or damaged."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.results.record import SCHEMA_VERSION
from harness.results.store import RESULT, RecordData
from harness.statuses import STATUSES, UNFINISHED


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    record: RecordData


@dataclass(frozen=True)
class Contents:
    # Oldest first.
    runs: list[StoredRun] = field(default_factory=list)
    # One sentence for each file that was skipped.
    problems: list[str] = field(default_factory=list)


def read_stores(stores: Iterable[Path]) -> Contents:
    """A copied record counts once. One that a later run of the same point and round made good doesn't count."""
    distinct: dict[tuple[str, ...], StoredRun] = {}
    problems = []
    for folder in (folder for store in stores for folder in _run_folders(store)):
        try:
            record = _read(Path(folder, RESULT))
        except ValueError as error:
            problems.append(f"{Path(folder, RESULT)} was skipped: {error}.")
        else:
            identity = (record["started_at"], record["sweep_id"], record["point_id"], str(record["request"]["round"]))
            distinct.setdefault(identity, StoredRun(Path(folder), record))
    ordered = [distinct[identity] for identity in sorted(distinct)]
    latest = {_slot(run): run for run in ordered}
    runs = [run for run in ordered if run.record["status"] not in UNFINISHED or latest[_slot(run)] is run]
    return Contents(runs, problems)


def _slot(run: StoredRun) -> tuple[str, int]:
    return run.record["point_id"], run.record["request"]["round"]


def _run_folders(store: Path) -> Iterator[str]:
    for folder, children, files in os.walk(store):
        children.sort()
        if RESULT in files:
            yield folder


def _read(file: Path) -> RecordData:
    try:
        record = json.loads(file.read_bytes())
    except OSError as error:
        raise ValueError(f"it can't be read ({error.strerror})") from None
    except (ValueError, RecursionError):
        raise ValueError("it is damaged, and no longer valid JSON") from None
    if not isinstance(record, dict) or not isinstance(version := record.get("schema_version"), int):
        raise ValueError("it is not a Rigbench record")
    if version > SCHEMA_VERSION:
        raise ValueError(f"it has the newer schema {version}. Upgrade Rigbench to read it")
    request = record.get("request")
    if not (
        record.get("status") in STATUSES
        and all(isinstance(record.get(name), str) for name in ("started_at", "sweep_id", "point_id"))
        and all(isinstance(record.get(name), dict) for name in ("memory", "correctness", "environment", "host"))
        and isinstance(request, dict)
        and isinstance(request.get("round"), int)
        and isinstance(request.get("params"), dict)
    ):
        raise ValueError("it is damaged, or not a Rigbench record")
    return record
