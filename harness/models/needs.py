"""The least memory and disk that a model's weights and conversions take, so that what can't fit is refused at once.

Each estimate counts the weights alone, and so errs towards letting a run try.
"""

import shutil
from pathlib import Path

from harness.errors import RunStoppedError
from harness.system.cache import Announce
from harness.system.text import format_bytes

BITS = {"float64": 64, "float32": 32, "tf32": 32, "float16": 16, "bfloat16": 16, "int8": 8, "int4": 4}
# Less than this takes no long time, and fits anywhere.
NOTABLE_BYTES = 2**26
# What a converter holds beside the weights: Python, its libraries, and the tensor in hand.
_CONVERTER_BYTES = 2**29


class NoRoomError(RunStoppedError):
    """A model is too large for this machine's memory."""

    status = "oom"


class NoDiskError(NoRoomError):
    """A model's files won't fit on the disk. Space can be freed, so it has a status that `resume` tries again."""

    status = "build_failed"


def weight_bytes(parameter_count: int, dtype: str) -> int:
    """Returns the size of so many weights in a dtype, without the scales of quantised ones."""
    return parameter_count * BITS[dtype] // 8


def nearest_existing(folder: Path) -> Path:
    """Returns the folder, or the nearest one above it that exists."""
    return next(each for each in (folder, *folder.parents) if each.exists())


def require_disk(needed: int, folder: Path, what: str, variable: str) -> None:
    """Refuses work that would write more into a folder than its disk has free. `variable` moves that folder."""
    if needed > (free := shutil.disk_usage(nearest_existing(folder)).free):
        raise NoDiskError(
            f"{what} needs at least {format_bytes(needed)} of disk, and {folder} has {format_bytes(free)} free. "
            f"Free some space, or name a folder on another disk in {variable}."
        )


def require_room_to_convert(
    parameter_count: int, dtype: str, folder: Path, announce: Announce, *, holds: str | None = None
) -> None:
    """Says what a long conversion to a dtype needs, and raises NoRoomError if that can't fit.

    `holds` is the dtype in which it has all the weights in memory at once, if it does.
    """
    from harness.system.memory import usable_bytes

    disk, memory = weight_bytes(parameter_count, dtype), weight_bytes(parameter_count, holds) if holds else 0
    if max(disk, memory) < NOTABLE_BYTES:
        return
    what = f"Converting the model to {dtype}"
    require_disk(disk, folder.parent, what, "RIGBENCH_CACHE")
    if memory > usable_bytes():
        raise NoRoomError(
            f"{what} needs at least {format_bytes(memory)} of memory, and this machine has "
            f"{format_bytes(usable_bytes())}. Use a smaller model, or a framework that needs no such conversion."
        )
    memory += _CONVERTER_BYTES
    announce(
        f"Writing the model in {dtype} takes at least {format_bytes(disk)} of disk and {format_bytes(memory)} of memory"
    )
