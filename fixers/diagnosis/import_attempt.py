"""One evaluated attempt at an import: the machine that the evaluator sees, and a record of what was asked of it."""

import os
import sys
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from fixers.diagnosis import known_libraries
from fixers.diagnosis.simulation import Run
from fixers.formats.image import Need
from fixers.install.context import InstallContext
from fixers.install.sources import stem_of
from fixers.loaders.bare_system import is_part_of_macos
from fixers.loaders.find_library import find_library
from fixers.loaders.process import Loader, Miss, Process


class Lookup(NamedTuple):
    """A library that a source asked for in vain."""

    source: str
    name: str  # empty if it can't be computed
    run: Run | None = None  # its failed load, if the file is there


class PackageFacts(NamedTuple):
    """What all attempts at one package's import share."""

    context: InstallContext
    loader: Loader
    python: Process
    tops: Collection[str]  # the packages and modules of its distribution
    libraries: list[str]  # its own native files
    on_the_way: Collection[str]  # the sources that lead to a library
    load: Callable[[str, tuple[str, ...]], Run]  # loads a file after those that were opened


class ImportAttempt:
    """Implements the evaluator's `Machine` with the model of the loader."""

    def __init__(self, facts: PackageFacts, *, fails_unknown_names: bool = False) -> None:
        self._facts, self._context, self._loader = facts, facts.context, facts.loader
        self._fails_unknown_names = fails_unknown_names
        self.variables = self._context.conditions.env
        self.constants: Mapping[str, Any] = _constants(self._context, self._loader)
        self.opened: list[str] = []
        self.missed: list[Lookup] = []
        self.last_missed: list[Lookup] = []  # since the last success, and so the likely cause of a failure
        self.has_unknown_name = False
        self.is_certain = True  # no answer depended on a system that can't be looked at
        self.passed: bool | None = None  # None if the evaluation didn't end

    @property
    def has_missed(self) -> bool:
        return bool(self.missed)

    def find_library(self, name: str, source: str) -> str | None:
        if (found := self._find(name)) is None:
            self._miss(Lookup(source, name))
        return found

    def _find(self, name: str) -> str | None:
        home = self._context.layout.home
        base = self._context.base_prefix or home
        return find_library(self._loader, name, base if os.path.isdir(f"{base}/conda-meta") else None)

    def open_library(self, name: str, source: str, *, adds_affixes: bool) -> bool:
        path = self._locate(name)
        if path is None and adds_affixes and "/" not in name and (found := self._find(name)):
            path = self._locate(found)
        if path is None:
            self._miss(Lookup(source, name))
            return False
        return self._load(path, source)

    def _locate(self, name: str) -> str | None:
        """Return the path that dlopen would take. It is empty for a library of a system that isn't on this disk."""
        files, python = self._context.files, self._facts.python
        if "/" in name:
            is_apples = is_part_of_macos(name) if files.is_bare else name.startswith(("/usr/lib/", "/System/"))
            return "" if is_apples and self._is_mac else files.binary(name) and name
        process = self._facts.load(self.opened[-1], tuple(self.opened[:-1])).after if self.opened else python
        if loaded := process.by_name.get(name):
            return loaded.path
        caller = python.main or self._loader.unknown_caller()
        found = self._loader.search(self._loader.places_by_name(python, caller, name), caller, Need(name))
        return None if isinstance(found, Miss) else found[0].path if found[1] else ""

    @property
    def _is_mac(self) -> bool:
        return self._loader.platform[0] == "macho"

    def _load(self, path: str, source: str) -> bool:
        if path and path not in self.opened:
            run = self._facts.load(path, tuple(self.opened))
            if run.fails:
                self._miss(Lookup(source, path, run))
                return False
            self.opened.append(path)
        self.last_missed = []
        return True

    def _miss(self, lookup: Lookup) -> None:
        self.missed.append(lookup)
        self.last_missed.append(lookup)
        if lookup.run is None and "/" not in lookup.name and not self._loader.sees_system_libraries:
            # Of a Mac's own libraries only the common ones are listed, but it has none that Homebrew is needed for.
            is_from_homebrew = self._is_mac and known_libraries.is_known(file_name_for(lookup.name, self._loader))
            is_foreign = ".dll" in lookup.name or (".so" if self._is_mac else ".dylib") in lookup.name
            self.is_certain &= is_from_homebrew or is_foreign

    def library_among(self, hints: frozenset[str]) -> str | None:
        stems = {stem_of(hint) for hint in hints if self.kind_of(hint) != "folder"}
        return next((self._by_stem[stem] for stem in sorted(stems) if stem in self._by_stem), None)

    @cached_property
    def _by_stem(self) -> dict[str, str]:
        stems = {stem_of(path): path for path in self._facts.libraries}
        return {stem.removeprefix("lib"): path for stem, path in stems.items()} | stems

    def open_unknown(self, hints: frozenset[str], source: str) -> bool:
        if any(self._find(stem_of(hint).removeprefix("lib")) for hint in sorted(hints)):
            return True
        self.has_unknown_name = True
        if self._fails_unknown_names:
            self._miss(Lookup(source, ""))
        return not self._fails_unknown_names

    def import_native(self, path: str) -> bool:
        return not self.may_evaluate(path) or self._load(path, path)

    def files_run(self, source: str, dots: int, name: str) -> list[str]:
        return self._context.sources.files_run(source, dots, name)

    def module_name(self, file: str) -> str:
        inner = os.path.relpath(file, self._context.layout.site_of(file))
        return inner.partition(".")[0].removesuffix("/__init__").replace("/", ".")

    def is_installed(self, top: str) -> bool:
        return self._context.sources.files_imported_as(top) is not None

    def must_evaluate(self, source: str) -> bool:
        return source in self._facts.on_the_way

    def may_evaluate(self, source: str) -> bool:
        return (self._context.layout.package_of(source) or source) in self._facts.tops

    def kind_of(self, path: str) -> str | None:
        real = self._context.files.real(path)
        return real and ("folder" if os.path.isdir(self._context.files.on_host(real)) else "file")

    def names_in(self, folder: str) -> list[str]:
        real = self._context.files.real(folder)
        return self._context.files.names_in(real) if real else []


def file_name_for(name: str, loader: Loader) -> str:
    """Spell a name that a source looks up, such as "zbar", as the library's file is named on that system."""
    leaf, ending = os.path.basename(name), ".dylib" if loader.platform[0] == "macho" else ".so"
    return leaf if ending in leaf else f"lib{leaf.removeprefix('lib')}{ending}"


def _constants(context: InstallContext, loader: Loader) -> dict[str, Any]:
    """Say what `sys`, `os` and `platform` would report."""
    file_format, arch = loader.platform
    system = "Darwin" if file_format == "macho" else "Linux"
    bits = 32 if arch in ("i686", "armv7l") else 64
    minor = int((context.python_version or f"3.{sys.version_info.minor}").removesuffix("t").partition(".")[2])
    return {
        "sys.platform": system.lower(),
        "sys.prefix": context.layout.prefix,
        "sys.exec_prefix": context.layout.prefix,
        "sys.maxsize": 2 ** (bits - 1) - 1,
        "sys.version_info": (3, minor, 99),
        "sys.implementation.name": "cpython",
        "os.name": "posix",
        **dict.fromkeys(("os.sep", "os.path.sep"), "/"),
        **dict.fromkeys(("os.pathsep", "os.path.pathsep"), ":"),
        **dict.fromkeys(("os.pardir", "os.path.pardir"), ".."),
        "platform.system()": system,
        "platform.machine()": arch,
        "platform.architecture()": (f"{bits}bit", ""),
        "platform.python_implementation()": "CPython",
        "typing.TYPE_CHECKING": False,
    }
