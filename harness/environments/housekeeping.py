"""What the cache holds, who is using it, and its removal."""

import contextlib
import fcntl
import functools
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from harness.locations import cache_root

ENVIRONMENTS = "environments"
# Any run may need anything of these, so each kind is held as a whole. Resolved locks are tiny and stay, so that
# a version keeps meaning the same packages.
SHARED_KINDS = ("networks", "wheels", "images", "tools", "compiled")


def _mark(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.use")


@functools.cache
def hold(folder: Path) -> IO[str]:
    """Keep `folder` from being pruned for as long as this process lives, and note that it was used."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    mark = _mark(folder).open("a+")
    fcntl.flock(mark, fcntl.LOCK_SH)
    with contextlib.suppress(PermissionError):
        os.utime(mark.name)
    return mark


def hold_shared_kinds() -> None:
    for kind in SHARED_KINDS:
        hold(cache_root() / kind)


@dataclass(frozen=True)
class Cached:
    folder: Path

    @property
    def last_use(self) -> float:
        return (_mark(self.folder) if _mark(self.folder).exists() else self.folder).stat().st_mtime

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
    def _alone(self) -> Iterator[bool]:
        with _mark(self.folder).open("a+") as mark:
            try:
                fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    @property
    def in_use(self) -> bool:
        with self._alone() as alone:
            return not alone

    def remove(self) -> bool:
        """False if it is in use."""
        with self._alone() as alone:
            if alone:
                # Renamed first, so that a kill leaves nothing that passes for whole.
                doomed = self.folder.rename(self.folder.with_name(f"removed-{os.urandom(4).hex()}"))
                shutil.rmtree(doomed)
            return alone


def cached_environments() -> list[Cached]:
    return [Cached(folder) for folder in sorted((cache_root() / ENVIRONMENTS).glob("*")) if folder.is_dir()]


def cached_shared_kinds() -> list[Cached]:
    folders = [*(cache_root() / kind for kind in SHARED_KINDS), *cache_root().glob("removed-*")]
    return [Cached(folder) for folder in folders if folder.is_dir()]
