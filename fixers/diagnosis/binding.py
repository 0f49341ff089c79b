"""Binds each loaded image's symbols on paper, and tells which of them nothing has."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fixers.formats.macho_symbols import ANYWHERE
from fixers.formats.symbols import Symbols
from fixers.install.interpreter import is_libpython
from fixers.install.scene import Scene
from fixers.loaders.process import SYSTEM, Loaded, Loader, Process, Trace

PYTHONS_OWN = re.compile(r"_?_?Py")
# C++ names in a namespace other than the standard library's: no system library that we can't look into has those.
_NO_SYSTEMS = re.compile(r"_?_Z(T[ISV])?NK?\d+(?!\d|__gnu|__cxxabi)")


class Unbound(NamedTuple):
    requester: Loaded
    names: frozenset[str]
    provider: Loaded | None = None  # the library that Mach-O ties them to
    is_certain: bool = True  # or else something that we can't see may have them


class Binder:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._lacking: dict[object, list[tuple[int, frozenset[str]]]] = {}

    def symbols(self, loaded: Loaded) -> Symbols:
        return self._scene.symbols(loaded.path, loaded.image)

    def unbound(self, loader: Loader, process: Process, trace: Trace, *, is_start: bool) -> list[Unbound]:
        """What `trace`'s images lack. Nothing, if a library is missing, as that may be the one to have it all."""
        if trace.misses:
            return []
        found = []
        for loaded in trace.loaded:
            key = loaded.path, loader, process.main, *(each and each.path for each in loaded.providers)
            if key not in self._lacking:
                self._lacking[key] = self._lacking_nearby(process, loaded) if self._is_of_interest(loaded) else []
            for index, names in self._lacking[key]:
                if index != ANYWHERE:
                    found.append(Unbound(loaded, names, loaded.providers[index]))
                else:
                    found += self._lacking_everywhere(loader, process, trace, loaded, names, is_start=is_start)
        return found

    def _is_of_interest(self, loaded: Loaded) -> bool:
        """The system's libraries fit each other, unless one of them is given a copy from somewhere else."""
        if self._scene.layout.holds(loaded.path) or loaded.via not in (SYSTEM, ""):
            return True
        return loaded.via == SYSTEM and any(each and each.via != SYSTEM for each in loaded.providers)

    def _without_those_of(self, names: frozenset[str], images: Iterable[Loaded]) -> frozenset[str]:
        for image in images:
            if not names:
                break
            names -= self.symbols(image).exported_among(names)
        return names

    def _lacking_nearby(self, process: Process, loaded: Loaded) -> list[tuple[int, frozenset[str]]]:
        """What neither its own libraries nor the program's have. That is the same wherever the image is loaded."""
        lacking = []
        for index, imported in self.symbols(loaded).imports_by_need.items():
            if index == ANYWHERE:
                scope, _ = _closure([loaded])
                names = self._without_those_of(frozenset(imported), dict.fromkeys([*process.at_start, *scope[1:]]))
            elif provider := loaded.providers[index]:
                scope, is_whole = _closure([provider], reexports_only=True)
                names = self._without_those_of(frozenset(imported if is_whole else ()), scope)
            else:
                continue
            if names:
                lacking.append((index, names))
        return lacking

    def _lacking_everywhere(
        self, loader: Loader, process: Process, trace: Trace, loaded: Loaded, names: frozenset[str], *, is_start: bool
    ) -> list[Unbound]:
        scope, is_whole = _closure([*process.at_start, *trace.loaded[:1]])
        if not is_start and (process.main is None or not self._shows_python(process)):
            names = frozenset(name for name in names if not PYTHONS_OWN.match(name))
        if not names:
            return []
        if process.main is None:
            usual = loader.usual_libraries()
            scope += filter(None, usual)
            is_whole = is_whole and all(usual)
        if loader.shares_all_symbols:
            scope += process.by_file.values()
        names = self._without_those_of(names, scope)
        if not is_whole:
            sure = frozenset(name for name in names if _NO_SYSTEMS.match(name) or PYTHONS_OWN.match(name))
            # A Mach-O file that ties other symbols to libraries was shown the system's, and these weren't there.
            is_tied = len(self.symbols(loaded).imports_by_need) > 1
            names = frozenset(name for name in names if not name.startswith("_objc_"))  # The linker makes those up.
            if is_tied and names and not sure:
                return [Unbound(loaded, names, is_certain=False)]
            names = sure
        lazily = self.symbols(loaded).bound_lazily(names) if names else {}
        now = frozenset(name for name, is_lazy in lazily.items() if not (is_lazy and is_start and loader.binds_lazily))
        if now:
            return [Unbound(loaded, now)]
        return [Unbound(loaded, frozenset(lazily), is_certain=False)] if lazily else []

    def _shows_python(self, process: Process) -> bool:
        """Whether Python's own symbols can be looked at. A framework's launcher, for one, hides them."""
        wanted = {"Py_IncRef", "_Py_IncRef"}
        return any(
            self.symbols(each).exported_among(wanted)
            for each in process.at_start
            if each is process.main or is_libpython(each.path)
        )

    def without_those_in(self, unbound: Sequence[Unbound], process: Process) -> list[Unbound]:
        """What stays unbound if all that the process holds lends its symbols."""
        left = (
            each._replace(names=self._without_those_of(each.names, process.by_file.values()))
            if not each.provider
            else each
            for each in unbound
        )
        return [each for each in left if each.names]


def _closure(roots: list[Loaded], *, reexports_only: bool = False) -> tuple[list[Loaded], bool]:
    """The images, with all that they link; and whether every one of those can be looked into."""
    images, is_whole = list(dict.fromkeys(roots)), True
    seen = set(images)
    for image in images:
        for need, provider in zip(image.image.needs, image.providers, strict=False):
            if reexports_only and not need.reexported:
                continue
            if provider is None or provider.is_stand_in:
                is_whole = False
            elif provider not in seen:
                seen.add(provider)
                images.append(provider)
    return images, is_whole
