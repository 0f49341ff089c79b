"""Takes each of the user's files once, by content. Runs read the copy, so what was hashed is what runs."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.cache import fill_once, hold
from harness.errors import UsageError
from harness.hashing import hash_data, hash_file
from harness.locations import cache_root

_TRIES = 3


@dataclass(frozen=True)
class Taken:
    copy: Path
    sha256: str


class _ChangedError(Exception):
    pass


class UsersFiles:
    def __init__(self) -> None:
        self.taken: dict[Path, Taken] = {}

    def take(self, path: Path, announce: Callable[[str], None] = lambda line: None) -> Taken:
        if path not in self.taken:
            self.taken[path] = _take(path, announce)
        return self.taken[path]

    def sha256(self, path: Path) -> str:
        return self.take(path).sha256

    def copy_of(self, path: Path) -> Path:
        """Made again if the cache has lost it meanwhile, but only from the same content."""
        taken = self.take(path)
        try:
            return _copied(path, taken.sha256, lambda line: None)
        except (_ChangedError, FileNotFoundError):
            raise UsageError(f"{path} has changed, and the cache has lost its copy. Start the sweep again.") from None


class CachedFiles(UsersFiles):
    """For files that Rigbench wrote into the cache. They don't change, so their path tells their content."""

    def sha256(self, path: Path) -> str:
        return hash_data(str(path))

    def copy_of(self, path: Path) -> Path:
        return path


def _take(path: Path, announce: Callable[[str], None]) -> Taken:
    hold(cache_root() / "files")
    for _ in range(_TRIES):
        content = hash_file(path)
        try:
            return Taken(_copied(path, content, announce), content)
        except _ChangedError:
            continue
    raise UsageError(f"{path} keeps changing while it is read. Wait until it is written, and run again.")


def _copied(path: Path, content: str, announce: Callable[[str], None]) -> Path:
    def fill(folder: Path) -> None:
        if hash_file(shutil.copyfile(path, folder / "copy")) != content:
            raise _ChangedError

    return fill_once(cache_root() / "files" / content[:24], fill, announce, what=f"copy of {path.name}") / "copy"
