"""The cache's entries: each whole or absent, rebuilt when it is damaged, and shared where the cache is."""

import contextlib
import fcntl
import functools
import json
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from harness.system.atomic_files import write_atomically
from harness.system.locations import cache_root

# Any run may need any entry of these kinds, so a run holds the whole kind. Resolved locks are tiny and stay, so that
# a version keeps meaning the same packages.
SHARED_KINDS = ("networks", "files", "wheels", "images", "tools", "compiled")
# Both list files with their sizes. `finished` is written last, and lists the files that every use checks.
_FINISHED, _CONTENTS = "finished", "contents"
_MOST_FILES_CHECKED = 1000
_NOTABLE_BYTES = 2**18
# Shows the user one line of progress.
Announce = Callable[[str], None]
# Writes an entry into its folder. It may return other entries that this one is useless without.
Fill = Callable[[Path], Iterable[Path] | None]
# A folder is made a moment before it is locked.
_GRACE_S = 60


def _others_rights() -> int:
    """Returns the permission bits that share the cache with those who may write to its top folder."""
    mode = cache_root().stat().st_mode
    return (0o070 if mode & stat.S_IWGRP else 0) | (0o007 if mode & stat.S_IWOTH else 0)


def _grant(path: Path | str, rights: int) -> None:
    with contextlib.suppress(PermissionError):
        os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) | rights)  # noqa: PTH101, PTH116 - for thousands of files


def make_folder(folder: Path) -> Path:
    """Makes a folder and its parents. Inside a shared cache, the other users get their rights to them."""
    if not folder.is_dir():
        if folder != cache_root() and folder.is_relative_to(cache_root()):
            make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            _grant(folder, _others_rights())
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def open_lock_file(file: Path) -> IO[str]:
    """Opens a file that is there only to be locked."""
    make_folder(file.parent)
    if file.exists():
        # Linux may refuse to create a file that another user already has in a sticky folder.
        return file.open("r+" if os.access(file, os.W_OK) else "r")
    mark = file.open("a+")
    _grant(file, _others_rights() & 0o066)
    return mark


def take_lock(file: IO[str], on_wait: Callable[[], None]) -> None:
    """Locks an open file until it is closed. It calls `on_wait` before waiting for another holder."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        on_wait()
        fcntl.flock(file, fcntl.LOCK_EX)


@contextlib.contextmanager
def locked(folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Keeps other processes out of `folder`. The kernel lets go when the holder dies."""
    with open_lock_file(folder.with_name(f".{folder.name}.lock")) as guard:
        take_lock(guard, on_wait)
        yield


def use_mark(folder: Path) -> Path:
    """Returns the file that an entry's users lock, and whose time tells its last use."""
    return folder.with_name(f".{folder.name}.use")


@functools.cache
def hold(folder: Path) -> IO[str]:
    """Keeps `folder` from being pruned for as long as this process lives, and notes that it was used."""
    mark = open_lock_file(use_mark(folder))
    fcntl.flock(mark, fcntl.LOCK_SH)
    with contextlib.suppress(PermissionError):
        os.utime(mark.name)
    return mark


def hold_shared_kinds() -> None:
    """Keeps all entries of the shared kinds from being pruned for as long as this process lives."""
    for kind in SHARED_KINDS:
        hold(cache_root() / kind)


def is_finished(folder: Path) -> bool:
    """Tells whether an entry was once completed. It may have been damaged since."""
    return (folder / _FINISHED).exists()


def sizes_in(folder: Path, *, shared: bool = False) -> dict[str, int]:
    """Returns the sizes of a folder's files by relative path, without the bytecode that Python makes again by itself.

    With `shared`, it also lets the cache's other users read them.
    """
    sizes, rights = {}, _others_rights() if shared else 0
    for parent, _, names in os.walk(folder):
        inside = os.path.relpath(parent, folder)
        if rights:
            _grant(parent, rights)
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(file := f"{parent}/{name}")
                if rights and stat.S_ISREG(status.st_mode):
                    _grant(file, rights & (0o055 if status.st_mode & stat.S_IXUSR else 0o044))
                if not name.endswith(".pyc"):
                    sizes[name if inside == "." else f"{inside}/{name}"] = status.st_size
    return sizes


def _first_loss(folder: Path, sizes: dict[str, int]) -> str | None:
    """Describes the first of these files that is missing or cut short, if any is."""
    for name, size in sizes.items():
        try:
            if os.lstat(f"{folder}/{name}").st_size < size:
                return f"{name} is cut short"
        except OSError:
            return f"{name} is missing"
    return None


def find_damage(folder: Path, *, thorough: bool = False) -> str | None:
    """Describes an entry's damage, or returns None. Of a large entry, only a thorough look checks the small files."""
    listing = _CONTENTS if thorough and (folder / _CONTENTS).exists() else _FINISHED
    try:
        return _first_loss(folder, dict(json.loads((folder / listing).read_bytes()))) or (
            find_damage(folder) if listing == _CONTENTS else None
        )
    except (OSError, ValueError, TypeError):
        return "a list of files is missing or unreadable"


def fill_once(
    folder: Path, fill: Fill, announce: Announce = lambda line: None, *, what: str = "", thorough: bool = False
) -> Path:
    """Has `fill` make an entry unless it is there and whole. It fills in place, since environments hold their path."""
    if not find_damage(folder, thorough=thorough):
        return folder
    with locked(folder, lambda: announce(f"Waiting for another process that is making the {what or folder.name}")):
        if not (damage := find_damage(folder, thorough=thorough)):
            return folder
        if is_finished(folder):
            announce(f"The cache is damaged: {damage}. Making the {what or folder.name} again")
        remove(folder)
        make_folder(folder)
        try:
            _finish(folder, fill(folder) or ())
        except BaseException:
            remove(folder)
            raise
    return folder


def remove(folder: Path) -> None:
    """Deletes an entry. It is renamed first, so that no remnant passes for whole or stands in the way."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(folder.with_name(f"removed-{os.urandom(4).hex()}")), ignore_errors=True)


def _finish(folder: Path, needed: Iterable[Path]) -> None:
    """Writes the lists of files that mark an entry as whole, with the files of the entries that it needs."""
    sizes = sizes_in(folder, shared=True)
    if len(sizes) > _MOST_FILES_CHECKED:
        write_atomically(folder / _CONTENTS, json.dumps(sizes))
        _grant(folder / _CONTENTS, _others_rights() & 0o044)
        notable = {name: size for name, size in sizes.items() if size > _NOTABLE_BYTES or _is_vital(name)}
        sizes = notable | {_CONTENTS: (folder / _CONTENTS).stat().st_size}
    for other in needed:
        sizes |= {f"{os.path.relpath(other, folder)}/{name}": size for name, size in sizes_in(other).items()}
    write_atomically(folder / _FINISHED, json.dumps(sizes))
    _grant(folder / _FINISHED, _others_rights() & 0o044)


def _is_vital(name: str) -> bool:
    return "/" not in name or name.endswith((".so", ".dylib")) or "bin/python" in name


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a temporary folder in the cache, locked so that no other call takes it for abandoned."""
    root = make_folder(cache_root() / "scratch")
    with (
        tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as name,
        Path(name, "held").open("w") as held,
    ):
        fcntl.flock(held, fcntl.LOCK_EX)
        yield Path(name)


def clear_abandoned_scratch() -> None:
    """Removes the scratch folders that killed calls left."""
    for folder in (cache_root() / "scratch").glob("*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _GRACE_S:
                with (folder / "held").open("a+") as held:
                    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
