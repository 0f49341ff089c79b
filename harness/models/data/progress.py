"""Tells how far work on many examples has come."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from harness.contract.rows import rows_written
from harness.system.cache import Announce

_EVERY_S = 5


@contextlib.contextmanager
def showing_progress(doing: str, folder: Path, count: int, announce: Announce) -> Iterator[None]:
    """Announces every few seconds how many rows this process or another has written into a folder."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_EVERY_S):
            announce(f"{doing}: {rows_written(folder):,} of {count:,} examples")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
