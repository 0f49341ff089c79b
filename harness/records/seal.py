"""Seals a record, so that its user can later tell their own run from a folder that someone has sent them."""

import json
from collections.abc import Mapping
from pathlib import Path

from harness.records.record import Record
from harness.records.store import CONFIG, LOCK, MODEL_LOCK, PROJECT_LOCK
from harness.system.credentials import digest

_DECIDING = (CONFIG, LOCK, MODEL_LOCK, PROJECT_LOCK)


def seal_of(record: Record, texts: Mapping[str, str]) -> str:
    """Returns a hash, under this user's private key, of all that decides which code a repeat of the run starts."""
    deciding = [record.request.params, record.model.files, [texts.get(name) for name in _DECIDING]]
    return digest(json.dumps(deciding, sort_keys=True, default=str))[:32]


def is_own_run(folder: Path, record: Record) -> bool:
    """Tells whether this user made the run, and nobody has edited it since."""
    files = [folder / name for name in _DECIDING if (folder / name).exists()]
    return record.seal == seal_of(record, {each.name: each.read_text("utf-8", errors="replace") for each in files})
