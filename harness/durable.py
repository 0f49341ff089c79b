"""Files and cache folders that are whole or absent, whenever their writer is killed."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

_FINISHED = "finished"


def write_atomically(path: Path, content: str | bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("wb") as stream:
            stream.write(content if isinstance(content, bytes) else content.encode(errors="backslashreplace"))
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Keep other processes out of `folder`. The kernel lets go when the holder dies."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("a") as guard:
        try:
            fcntl.flock(guard, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(guard, fcntl.LOCK_EX)
        yield


def is_finished(folder: Path) -> bool:
    return (folder / _FINISHED).exists()


def fill_once(folder: Path, fill: Callable[[Path], None], on_wait: Callable[[], None] = lambda: None) -> Path:
    """Have `fill` make a cache folder, unless some process has finished it.

    It is filled in place, because environments hold their own path. A mark that is written last makes it count.
    """
    if is_finished(folder):
        return folder
    with locked(folder, on_wait):
        if not is_finished(folder):
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
            try:
                fill(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            write_atomically(folder / _FINISHED, "")
    return folder
