"""Moves a finished pack to its place in one step."""

import errno
import glob
import os
import shutil
from pathlib import Path

from harness.errors import UsageError
from harness.records.store import require_writable
from harness.system.cache import remove

# The first time that a zip archive can hold, in any time zone.
_EPOCH = 315_619_200


def require_free(folder: Path) -> None:
    """Refuses a place that holds anything, or that can't be written."""
    if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise UsageError(f"{folder} exists already, and is never overwritten. Name a new folder, or remove that one.")
    if folder.exists() and (folder.samefile(Path.cwd()) or folder.is_mount()):
        raise UsageError(f"{folder} is in use, and a pack appears in one step. Name a new folder inside it.")
    existing = next(each for each in folder.parents if each.exists())
    require_writable(existing, "The folder", "Name another place for the pack.")


def normalise(pack: Path) -> int:
    """Gives all files one time, and rights by which every user can run the pack. Returns its size."""
    size = 0
    for parent, folders, names in os.walk(pack, topdown=False):
        for path in (*(Path(parent, name) for name in (*names, *folders)), Path(parent)):
            if not path.is_symlink():
                path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
            os.utime(path, (_EPOCH, _EPOCH), follow_symlinks=False)
        size += sum(Path(parent, name).lstat().st_size for name in names)
    return size


def deliver(pack: Path, folder: Path) -> None:
    """Renames the pack to `folder`. From another disk it is first copied to a hidden folder beside that."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    if _rename(pack, folder):
        return
    # A copy that was killed has left its draft.
    for left in folder.parent.glob(f".{glob.escape(folder.name)}.{'[0-9a-f]' * 8}.unfinished"):
        remove(left)
    draft = folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.unfinished")
    try:
        _rename(shutil.copytree(pack, draft, symlinks=True), folder)
    except shutil.Error as error:
        raise UsageError(f"{folder} can't be written: {error.args[0][0][2]}. Name another place.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _rename(source: Path, folder: Path) -> bool:
    """Renames a folder, unless the two lie on different disks. It replaces an empty folder, and nothing else."""
    try:
        source.rename(folder)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return False
        require_free(folder)
        raise
    return True
