"""What a loader needs to know of a binary, in one shape for both formats."""

import os
import struct
from typing import Any, Literal, NamedTuple

Format = Literal["elf", "macho"]
Version = tuple[int, ...]

# No honest header table or path comes near these. They keep a garbled size from costing memory or time.
LONGEST_TABLE = 16 << 20
LONGEST_STRING = 1 << 16


class DamageError(Exception):
    """The file can't be what its first bytes claim. The message completes "it is damaged: ..."."""


class Need(NamedTuple):
    """A library that an image links."""

    name: str
    weak: bool = False
    versions: tuple[str, ...] = ()

    @property
    def leaf(self) -> str:
        return self.name.rpartition("/")[2]


class Image(NamedTuple):
    """An ELF file, or one slice of a Mach-O file."""

    format: Format
    arch: str
    is_program: bool
    name: str | None  # the SONAME or install name
    needs: tuple[Need, ...]
    rpaths: tuple[str, ...]

    # ELF only
    is_runpath: bool = False
    versions: frozenset[str] = frozenset()
    interpreter: str | None = None
    execstack: bool = False
    skips_default_folders: bool = False

    # Mach-O only
    offset: int = 0
    size: int = 0
    content_at: int = 0  # where the first section starts, in the slice
    room: int = 0  # free bytes between the load commands and that
    min_os: Version = ()
    sdk: Version = ()
    signature: tuple[int, int] | None = None  # offset in the slice, and size

    @property
    def platform(self) -> tuple[Format, str]:
        return self.format, self.arch

    @property
    def is_musl(self) -> bool:
        if self.interpreter and "ld-musl" in self.interpreter:
            return True
        return any(need.name == "libc.so" or need.name.startswith(("libc.musl", "ld-musl")) for need in self.needs)


class Source:
    """Bounds-checked reads from an open file, through one small window."""

    _WINDOW = 4096

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor = descriptor
        self.size = size
        self._start = 0
        self._window = b""

    def read(self, offset: int, count: int) -> bytes:
        if offset < 0 or count < 0 or offset + count > self.size:
            raise DamageError("it ends before its headers say it should")
        if count > LONGEST_TABLE:
            raise DamageError("one of its tables is impossibly large")
        if offset < self._start or offset + count > self._start + len(self._window):
            self._start, self._window = offset, os.pread(self._descriptor, max(count, self._WINDOW), offset)
            if len(self._window) < count:
                raise DamageError("it shrank while it was being read")
        at = offset - self._start
        return self._window[at : at + count]

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def string(self, offset: int) -> str:
        for guess in (128, LONGEST_STRING):
            text, end, _ = self.read(offset, min(guess, self.size - offset)).partition(b"\0")
            if end:
                return os.fsdecode(text)
        raise DamageError("a name in its headers has no end")


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
