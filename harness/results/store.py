"""The store: a folder of sweeps, each a folder of runs. Plain files are the only truth."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.durable import write_atomically
from harness.errors import UsageError
from harness.results.record import Record

RESULT, CONFIG, LOCK, LOG = "result.json", "config.yaml", "lock.json", "worker.log"
SUITE_LOG = "verify.log"
RecordData = dict[str, Any]


def new_sweep_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


def require_writable(folder: Path, what: str, remedy: str) -> None:
    probe = folder / f".probe-{os.urandom(4).hex()}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            probe.write_text("probe")
        finally:
            probe.unlink(missing_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"{what} {folder} can't be written ({cause}). {remedy}") from None


def save_record(folder: Path, record: Record) -> None:
    write_atomically(folder / RESULT, record.to_json())


def load_record(folder: Path) -> RecordData | None:
    """The record of a run that this call started, if it got that far."""
    try:
        record: RecordData = json.loads((folder / RESULT).read_bytes())
    except FileNotFoundError:
        return None
    return record
