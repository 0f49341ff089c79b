"""How macOS's dyld finds a library."""

import os
import re
from collections.abc import Iterator

from fixers.formats.binary import Binary
from fixers.loaders.process import SYSTEM, Loaded, Loader, Place, Process, Trace

_LINKED_NAME = "as linked"
_FIRST_SDK_WITHOUT_FALLBACK = (14,)
_FRAMEWORK = re.compile(r"(?:^|/)(([^/]+)\.framework/(?:Versions/[^/]+/)?\2)$")
# System libraries are in the shared cache and not on disk. A file that links one by its full path is believed.
# A search that merely passes through /usr/lib is not: it would find every name.
_IN_SHARED_CACHE = re.compile(
    r"/usr/lib/(swift/libswift\w+|lib(System|c|m|dl|pthread|objc|c\+\+|c\+\+abi|z|bz2|lzma|iconv|charset|sqlite3|xml2"
    r"|xslt|expat|curl|edit|ncurses|panel|form|ffi|resolv|compression|archive|icucore|blas|lapack)(\.[\dAB.]+)?)\.dylib"
    r"|/System/Library/Frameworks/(Accelerate|AppKit|Cocoa|Core\w+|Foundation|IOKit|Metal\w*|Open[CG]L|Security)\..*"
)


class Dyld(Loader):
    preload_variable = "DYLD_INSERT_LIBRARIES"

    def places(self, process: Process, requester: Loaded, name: str) -> Iterator[Place]:
        framework = _FRAMEWORK.search(name) if ".framework/" in name else None
        kind, tail = ("FRAMEWORK", framework[1]) if framework else ("LIBRARY", name.rpartition("/")[2])
        yield from self._from_variable(f"DYLD_{kind}_PATH", tail)

        if name.startswith("@rpath/"):
            for owner in dict.fromkeys([*requester.lineage(), process.main or requester]):
                for rpath in owner.image.rpaths:
                    folder = self.expand(rpath, owner.origin, process.main).rstrip("/")
                    yield Place(folder + name.removeprefix("@rpath"), "LC_RPATH")
        else:
            yield Place(self.expand(name, requester.origin, process.main), _LINKED_NAME)

        if f"DYLD_FALLBACK_{kind}_PATH" in self.env:
            yield from self._from_variable(f"DYLD_FALLBACK_{kind}_PATH", tail)
        elif requester.image.sdk < _FIRST_SDK_WITHOUT_FALLBACK:
            folders = (
                ("/Library/Frameworks", "/System/Library/Frameworks") if framework else ("/usr/local/lib", "/usr/lib")
            )
            yield from (Place(f"{folder}/{tail}", SYSTEM) for folder in folders)

    def _from_variable(self, variable: str, tail: str) -> Iterator[Place]:
        for folder in self.env.get(variable, "").split(":"):
            if folder:
                yield Place(f"{os.path.abspath(folder)}/{tail}", variable)

    def expand(self, path: str, origin: str, main: Loaded | None) -> str:
        token, slash, rest = path.partition("/")
        if token == "@loader_path":
            return origin + slash + rest
        if token == "@executable_path" and main:
            return main.origin + slash + rest
        return path

    def _load_dependencies(self, process: Process, roots: list[Loaded], trace: Trace) -> None:
        # dyld maps all of an image's libraries, then descends into each. An image inherits the rpaths of the
        # chain on which dyld descends to it, which need not be the chain that first mapped it.
        waiting = set(roots)
        stack = [(root, root.parent) for root in reversed(roots)]
        while stack:
            requester, parent = stack.pop()
            if requester not in waiting:
                continue
            waiting.remove(requester)
            requester.parent = parent
            known = len(trace.loaded)
            providers = [self._resolve(process, requester, need, trace) for need in requester.image.needs]
            waiting.update(trace.loaded[known:])
            stack += [(provider, requester) for provider in reversed(providers) if provider]

    def _origin(self, found_at: str, binary: Binary) -> str:
        return os.path.dirname(binary.path)

    def _file_key(self, binary: Binary) -> object:
        return binary.path

    def _is_assumed(self, place: Place) -> bool:
        if not place.path.startswith(("/usr/lib/", "/System/")):
            return False
        return place.via == _LINKED_NAME or _IN_SHARED_CACHE.fullmatch(place.path) is not None

    def _preloads(self) -> list[str]:
        return [name for name in self.env.get(self.preload_variable, "").split(":") if name]
