"""Takes each of the user's files once, by content. Runs read the copy, so what was hashed is what runs."""

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path

from harness.errors import UsageError
from harness.system.cache import fill_once, hold
from harness.system.hashing import hash_data, hash_file
from harness.system.locations import cache_root
from harness.system.media_folders import hash_content

_TRIES = 3


class _ChangedError(Exception):
    """A file's copy doesn't have the hash that the file had."""


class UsersFiles:
    """The user's files as they were when the call first saw them."""

    def __init__(self) -> None:
        self._hashes: dict[Path, str] = {}

    def pin(self, path: Path) -> str:
        """Notes a file's hash and returns it. This is for a file that its reader caches in a form of its own."""
        if path not in self._hashes:
            self._hashes[path] = hash_content(path)
        return self._hashes[path]

    def sha256(self, path: Path, announce: Callable[[str], None] = lambda line: None) -> str:
        """Returns a file's hash. A file that is new to the call is copied into the cache."""
        if path not in self._hashes:
            self._hashes[path] = _copy_current(path, announce)
        return self._hashes[path]

    def require_unchanged(self, path: Path) -> None:
        """Refuses a file that no longer has the hash that was noted."""
        if not path.exists() or hash_content(path) != self.pin(path):
            raise _changed_error(path)

    def copy_of(self, path: Path) -> Path:
        """Returns a file's copy. If the cache has lost it, it is made again, but only from the same content."""
        content = self.sha256(path)
        try:
            return _cached_copy(path, content, lambda line: None)
        except (_ChangedError, FileNotFoundError):
            raise _changed_error(path) from None


class CachedFiles(UsersFiles):
    """Files that Rigbench wrote into the cache. They don't change, so their path tells their content."""

    def pin(self, path: Path) -> str:
        return self._hashes.setdefault(path, hash_data(str(path)))

    def require_unchanged(self, path: Path) -> None:
        pass


def _changed_error(path: Path) -> UsageError:
    return UsageError(f"{path} has changed, and the cache has no copy of it as it was. Start the sweep again.")


def _copy_current(path: Path, announce: Callable[[str], None]) -> str:
    """Copies a file into the cache, and returns the hash of what was copied."""
    hold(cache_root() / "files")
    for _ in range(_TRIES):
        with contextlib.suppress(_ChangedError):
            _cached_copy(path, content := hash_file(path), announce)
            return content
    raise UsageError(f"{path} keeps changing while it is read. Wait until it is written, and run again.")


def _cached_copy(path: Path, content: str, announce: Callable[[str], None]) -> Path:
    """Returns the cache's copy of a file with this hash, and makes it if it is missing."""

    def fill(folder: Path) -> None:
        if hash_file(shutil.copyfile(path, folder / "copy")) != content:
            raise _ChangedError

    return fill_once(cache_root() / "files" / content[:24], fill, announce, what=f"copy of {path.name}") / "copy"
