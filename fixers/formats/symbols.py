"""The symbols that an image imports and exports. Read only to tell two copies of a library apart."""

import struct
from collections.abc import Iterator

from fixers.formats import macho
from fixers.formats.binary import open_source
from fixers.formats.image import DamageError, Image, Source

_SHT_DYNSYM = 11
_STB_GLOBAL = 1
_N_STAB, _N_TYPE, _N_EXT, _N_WEAK_REF = 0xE0, 0x0E, 0x01, 0x40
_BATCH = 4096


def imported_symbols(path: str, image: Image) -> set[str]:
    """The symbols without which the image won't run."""
    return set(_names(path, image, defined=False))


def exported_among(path: str, image: Image, wanted: set[str]) -> set[str]:
    return wanted.intersection(_names(path, image, defined=True))


def _names(path: str, image: Image, *, defined: bool) -> Iterator[str]:
    try:
        with open_source(path) as source:
            symbols = _elf_symbols(source) if image.format == "elf" else _macho_symbols(source, image)
            for name_at, is_defined in symbols:
                if is_defined == defined:
                    yield source.string(name_at)
    except (DamageError, OSError, struct.error):
        return  # The loader doesn't use the tables that lead here, so a file may lack them and still load.


def _rows(source: Source, layout: str, start: int, count: int) -> Iterator[tuple[int, ...]]:
    width = struct.calcsize(layout)
    for first in range(0, count, _BATCH):
        yield from struct.iter_unpack(layout, source.read(start + first * width, min(_BATCH, count - first) * width))


def _elf_symbols(source: Source) -> Iterator[tuple[int, bool]]:
    word_size, byte_order = source.read(4, 2)
    order = "<" if byte_order == 1 else ">"
    header, section, symbol = (
        ("40xQ12xH", "4xI16xQQI20x", "IBxH16x") if word_size == 2 else ("32xI12xH", "4xI8xIII12x", "I8xBxH")
    )
    sections = list(_rows(source, order + section, *source.unpack(order + header, 0)))
    for kind, offset, size, link in sections:
        if kind == _SHT_DYNSYM and link < len(sections):
            for name, info, index in _rows(source, order + symbol, offset, size // struct.calcsize(order + symbol)):
                if index or info >> 4 == _STB_GLOBAL:
                    yield sections[link][1] + name, bool(index)
            return


def _macho_symbols(source: Source, image: Image) -> Iterator[tuple[int, bool]]:
    header = macho.read_header(source, image.offset)
    command = dict(header.commands).get(macho.LC_SYMTAB, b"")
    offset, count, strings_at = struct.unpack_from("<III", command, 8)
    for name, kind, flags in _rows(source, "<IBxH8x" if header.size == 32 else "<IBxH4x", image.offset + offset, count):
        if kind & _N_EXT and not kind & _N_STAB and (kind & _N_TYPE or not flags & _N_WEAK_REF):
            yield image.offset + strings_at + name, bool(kind & _N_TYPE)
