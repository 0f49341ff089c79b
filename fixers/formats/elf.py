"""Reads an ELF file as the loader does: through its program headers, never its sections."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from fixers.formats.image import DamageError, Image, Need, Source

MAGIC = b"\x7fELF"

_ET_EXEC, _ET_DYN = 2, 3
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_GNU_STACK = 1, 2, 3, 0x6474E551
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
_DT_FLAGS_1, _DT_VERDEF, _DT_VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_DF_1_NODEFLIB, _DF_1_PIE = 0x800, 0x8000000
_PF_X = 1
_VER_FLG_WEAK = 2
_SMALLEST_PAGE = 4096
_MOST_ENTRIES = 4096

# (e_machine, is 64-bit, byte order) -> the name that wheel tags use
_ARCHITECTURES = {
    (3, False, "<"): "i686",
    (21, True, ">"): "ppc64",
    (21, True, "<"): "ppc64le",
    (22, True, ">"): "s390x",
    (40, False, "<"): "armv7l",
    (62, True, "<"): "x86_64",
    (183, True, "<"): "aarch64",
    (243, True, "<"): "riscv64",
    (258, True, "<"): "loongarch64",
}
_ACCELERATORS = {164, 190, 205, 224, 247}  # Hexagon, CUDA, Intel GPU, AMD GPU, BPF: drivers load these
_EXECSTACK_BY_DEFAULT = {"i686", "x86_64", "armv7l", "s390x"}


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


def read_elf(source: Source) -> tuple[Image, ...]:
    """The file's image; none for an object file, a static program, debug symbols or accelerator code."""
    word_size, byte_order = source.read(4, 2)
    if word_size not in (1, 2) or byte_order not in (1, 2):
        raise DamageError("its ELF header is garbled")
    wide, order = word_size == 2, "<" if byte_order == 1 else ">"
    file_type, machine, table_at, entry_size, count = source.unpack(
        order + ("HH12xQ14xHH" if wide else "HH8xI10xHH"), 16
    )
    if file_type not in (_ET_EXEC, _ET_DYN) or machine in _ACCELERATORS:
        return ()
    if entry_size != (56 if wide else 32):
        raise DamageError("its program headers have the wrong size")
    segments = _segments(source.read(table_at, entry_size * count), wide, order)
    last = {segment.kind: segment for segment in segments}
    if _PT_DYNAMIC not in last or not last[_PT_DYNAMIC].size:
        return ()

    dynamic = _Dynamic(source, segments, last[_PT_DYNAMIC], wide, order)
    arch = _ARCHITECTURES.get((machine, wide, order), f"ELF machine {machine}")
    name = dynamic.string_of(_DT_SONAME)
    search_path = dynamic.string_of(_DT_RUNPATH if _DT_RUNPATH in dynamic.tags else _DT_RPATH)
    interpreter = source.string(last[_PT_INTERP].offset) if _PT_INTERP in last else None
    flags = dynamic.tags.get(_DT_FLAGS_1, 0)
    versions = dynamic.needed_versions()
    stack = last.get(_PT_GNU_STACK)
    image = Image(
        format="elf",
        arch=arch,
        is_program=file_type == _ET_EXEC or bool(flags & _DF_1_PIE) or bool(interpreter and not name),
        name=name,
        needs=tuple(Need(library, versions=versions.get(library, ())) for library in dynamic.libraries()),
        rpaths=tuple(search_path.split(":")) if search_path else (),
        is_runpath=_DT_RUNPATH in dynamic.tags,
        versions=frozenset(dynamic.defined_versions()),
        interpreter=interpreter,
        execstack=bool(stack.flags & _PF_X) if stack else arch in _EXECSTACK_BY_DEFAULT,
        skips_default_folders=bool(flags & _DF_1_NODEFLIB),
    )
    return (image,)


def _segments(table: bytes, wide: bool, order: str) -> list[Segment]:
    if wide:
        return [Segment(*row) for row in struct.iter_unpack(order + "IIQQ8xQ16x", table)]
    rows = struct.iter_unpack(order + "III4xI4xI4x", table)
    return [Segment(kind, flags, offset, address, size) for kind, offset, address, size, flags in rows]


class _Dynamic:
    """The dynamic section, and the tables that it points to."""

    def __init__(self, source: Source, segments: list[Segment], dynamic: Segment, wide: bool, order: str) -> None:
        self._source, self._order = source, order
        self._loads = [segment for segment in segments if segment.kind == _PT_LOAD]
        for load in self._loads:
            if load.size and load.offset + load.size > source.size:
                raise DamageError("it is cut short")
            if (load.address - load.offset) % _SMALLEST_PAGE:
                raise DamageError("a segment is not page-aligned, as happens when a patched file is stripped")

        width = 16 if wide else 8
        table = source.read(self._offset_of(dynamic.address), min(dynamic.size // width, _MOST_ENTRIES) * width)
        self._needed: list[int] = []
        self.tags: dict[int, int] = {}
        for tag, value in struct.iter_unpack(order + ("QQ" if wide else "II"), table):
            if not tag:
                break
            if tag == _DT_NEEDED:
                self._needed.append(value)
            self.tags[tag] = value
        if _DT_STRTAB not in self.tags:
            raise DamageError("it has no string table")
        self._strings_at = self._offset_of(self.tags[_DT_STRTAB])

    def _offset_of(self, address: int) -> int:
        for load in self._loads:
            if load.address <= address < load.address + load.size:
                return address - load.address + load.offset
        raise DamageError("its dynamic section points outside the file")

    def _string(self, index: int) -> str:
        return self._source.string(self._strings_at + index)

    def string_of(self, tag: int) -> str | None:
        return self._string(self.tags[tag]) if tag in self.tags else None

    def libraries(self) -> list[str]:
        return [self._string(index) for index in self._needed]

    def _chain(self, at: int, layout: str) -> Iterator[tuple[int, ...]]:
        """Each record's offset and fields. The last field of `layout` is the distance to the next record."""
        for _ in range(_MOST_ENTRIES):
            *values, step = self._source.unpack(self._order + layout, at)
            yield at, *values
            if not step:
                return
            at += step
        raise DamageError("its symbol versions have no end")

    def needed_versions(self) -> dict[str, tuple[str, ...]]:
        if _DT_VERNEED not in self.tags:
            return {}
        # Records first and names after, so that the window doesn't jump between the two tables.
        wanted: dict[int, list[int]] = {}
        total = 0
        for at, library, first in self._chain(self._offset_of(self.tags[_DT_VERNEED]), "4xIII"):
            records = list(self._chain(at + first, "4xH2xII"))
            total += len(records)
            if total > _MOST_ENTRIES:
                raise DamageError("its symbol versions have no end")
            wanted[library] = [name for _, flags, name in records if not flags & _VER_FLG_WEAK]
        return {self._string(library): tuple(map(self._string, names)) for library, names in wanted.items()}

    def defined_versions(self) -> list[str]:
        if _DT_VERDEF not in self.tags:
            return []
        records = self._chain(self._offset_of(self.tags[_DT_VERDEF]), "12xII")
        names = [self._source.unpack(self._order + "I", at + first)[0] for at, first in records]
        return [self._string(name) for name in names]
