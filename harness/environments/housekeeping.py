"""Lists what the cache holds, tells what is in use, and removes the rest."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from harness.environments.environment import ENVIRONMENTS
from harness.frozen import Frozen
from harness.system.cache import SHARED_KINDS, open_lock_file, remove, use_mark
from harness.system.locations import cache_root


class Cached(Frozen):
    """A folder in the cache that can be pruned."""

    folder: Path

    @property
    def last_use(self) -> float:
        return (use_mark(self.folder) if use_mark(self.folder).exists() else self.folder).stat().st_mtime

    @property
    def size_bytes(self) -> int:
        sizes = {}
        for parent, _, files in os.walk(self.folder):
            for name in files:
                with contextlib.suppress(OSError):
                    status = Path(parent, name).lstat()
                    sizes[status.st_ino] = status.st_size
        return sum(sizes.values())

    @contextlib.contextmanager
    def _try_lock(self) -> Iterator[bool]:
        """Keeps other processes from using the folder, and yields False if one already does."""
        with open_lock_file(use_mark(self.folder)) as mark:
            try:
                fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    @property
    def in_use(self) -> bool:
        with self._try_lock() as is_free:
            return not is_free

    def remove(self) -> bool:
        """Removes the folder unless it is in use, and tells whether it did."""
        with self._try_lock() as is_free:
            if is_free:
                remove(self.folder)
            return is_free


def cached_environments() -> list[Cached]:
    """Lists the environments and layers, by name."""
    return [Cached(folder) for folder in sorted((cache_root() / ENVIRONMENTS).glob("*")) if folder.is_dir()]


def cached_shared_kinds() -> list[Cached]:
    """Lists the rest of the cache by kind, and what an interrupted removal left."""
    folders = [*(cache_root() / kind for kind in SHARED_KINDS), *cache_root().glob("removed-*")]
    return [Cached(folder) for folder in folders if folder.is_dir()]
