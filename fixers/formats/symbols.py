"""The symbols that an image imports and exports, in one shape for both formats.

A table that can't be read proves nothing. So such a file imports nothing, and exports whatever it is asked for.
"""

import struct
from collections.abc import Set
from functools import cached_property

from fixers.formats import elf_symbols
from fixers.formats.binary import open_source
from fixers.formats.image import DamageError, Image
from fixers.formats.macho_symbols import ANYWHERE, Tables

_UNREADABLE = (DamageError, OSError, struct.error)
# Looking one name up costs about as much as reading this many bytes of a table's names into a set.
_BYTES_A_LOOK_UP = 2000


class Symbols:
    """Of one image. Reads as little as the questions need, and remembers it."""

    def __init__(self, path: str, image: Image) -> None:
        self._path, self._image = path, image
        self._listed: frozenset[str] | None = None
        self._asked: set[str] = set()
        self._found: set[str] = set()

    @cached_property
    def imports_by_need(self) -> dict[int, list[str]]:
        """Mach-O ties a symbol to one of the image's needs, by its index. ELF takes each from `ANYWHERE`."""
        try:
            with open_source(self._path) as source:
                if self._image.format == "macho":
                    return Tables(source, self._image).imports()
                return {ANYWHERE: elf_symbols.imports(source, self._image.symbols)} if self._image.symbols else {}
        except _UNREADABLE:
            return {}

    @cached_property
    def imports(self) -> frozenset[str]:
        """The symbols without which the image won't run."""
        return frozenset().union(*self.imports_by_need.values())

    def bound_lazily(self, names: Set[str]) -> dict[str, bool]:
        """Those of `names` that the code refers to -> whether a program binds each only when it is called."""
        if self._image.symbols is None:
            return dict.fromkeys(names, False)
        try:
            with open_source(self._path) as source:
                relocated = elf_symbols.relocated(source, self._image.symbols)
        except _UNREADABLE:
            return {}
        return {name: relocated[name] for name in names if name in relocated}

    @cached_property
    def exports(self) -> frozenset[str]:
        try:
            return self._listed or self._list()
        except _UNREADABLE:
            return frozenset()

    def exported_among(self, wanted: Set[str]) -> set[str]:
        try:
            if self._listed is None and not self._is_quicker_to_ask(len(self._asked | wanted)):
                self._listed = self._list()
            found = set(self._listed & wanted) if self._listed else set()
            is_settled = self._listed is not None and self._image.format == "elf"
            if not is_settled and (new := set(wanted) - found - self._asked):
                self._found |= self._look_up(new)
                self._asked |= new
        except _UNREADABLE:
            return set(wanted)
        return found | (self._found & set(wanted)) if self._found else found

    def _is_quicker_to_ask(self, count: int) -> bool:
        table = self._image.symbols
        return table is not None and table.is_gnu_hash and count * _BYTES_A_LOOK_UP < table.strings_size

    def _list(self) -> frozenset[str]:
        with open_source(self._path) as source:
            if self._image.format == "macho":
                return frozenset(Tables(source, self._image).listed_exports())
            return frozenset(elf_symbols.exports(source, self._image.symbols) if self._image.symbols else ())

    def _look_up(self, names: set[str]) -> set[str]:
        with open_source(self._path) as source:
            if self._image.symbols:
                return elf_symbols.look_up(source, self._image.symbols, names)
            return Tables(source, self._image).look_up(names)
