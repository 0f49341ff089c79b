"""How macOS's dyld finds a library, and which files it refuses."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from fixers.formats.binary import Binary
from fixers.formats.image import Format, Image, Version, dotted
from fixers.kinds import Kind
from fixers.loaders.bare_system import is_part_of_macos
from fixers.loaders.filesystem import FileSystem
from fixers.loaders.process import AS_LINKED, SYSTEM, Loaded, Loader, Objection, Place, Process, Trace

# From which macOS on -> the oldest SDK whose files it refuses. A file that names no SDK counts as the newest.
_Policy = Mapping[Version, Version]
# These follow mach_o/Policy.cpp and mach_o/Header.cpp of dyld 1285 and 1378.
_DUPLICATE_RPATH: _Policy = {(15, 4): (15, 4), (26,): (26,)}
_DUPLICATE_DYLIB: _Policy = {(15, 4): (15,), (26,): (26,)}
_LIBRARY_WITHOUT_UUID: _Policy = {(15, 4): (12,)}
_PROGRAM_WITHOUT_UUID: _Policy = {(26,): (26,)}
_NO_LINKED_LIBRARY: _Policy = {(15, 4): (15, 4)}
# Its own policy starts with SDK 15.4, but dyld asks that only inside a check that starts with SDK 26.
_WRITABLE_CONSTANTS: _Policy = {(15, 4): (26,)}
# This follows users' reports.
_MISPLACED_CONTENT: _Policy = {(27,): (27,)}
# Where no release is given, a file has to suit these.
_USUAL_RELEASES = ((15, 4), (26,))
_FIRST_SDK_WITHOUT_FALLBACK = (14,)
_FRAMEWORK = re.compile(r"(?:^|/)(([^/]+)\.framework/(?:Versions/[^/]+/)?\2)$")
# System libraries are in the shared cache and not on disk, so one linked by its full path is assumed to exist.
# A search that merely passes through /usr/lib assumes nothing, or it would find every name.
_IN_SHARED_CACHE = re.compile(
    r"/usr/lib/(swift/libswift\w+|lib(System|c|m|dl|pthread|objc|c\+\+|c\+\+abi|z|bz2|lzma|iconv|charset|sqlite3|xml2"
    r"|xslt|expat|curl|edit|ncurses|panel|form|ffi|resolv|compression|archive|icucore|blas|lapack)(\.[\dAB.]+)?)\.dylib"
    r"|/System/Library/Frameworks/(Accelerate|AppKit|Cocoa|Core\w+|Foundation|IOKit|Metal\w*|Open[CG]L|Security)\..*"
)


def _repeated(values: list[str]) -> list[str]:
    return [value for value, count in Counter(values).items() if count > 1] if len(set(values)) < len(values) else []


def _header_flaws(image: Image) -> Iterator[tuple[Kind, str, _Policy]]:
    """List what is irregular in an image's header: the kind of fault, its subject, and which releases refuse it."""
    for rpath in _repeated(list(image.rpaths)):
        yield "duplicate-rpath", rpath, _DUPLICATE_RPATH
    for name in _repeated([need.name for need in image.needs]):
        yield "duplicate-dylib", name, _DUPLICATE_DYLIB
    if image.lacks_uuid:
        policy = _PROGRAM_WITHOUT_UUID if image.is_program else _LIBRARY_WITHOUT_UUID
        yield "refused-header", "it has no LC_UUID", policy
    if image.lacks_libraries:
        yield "refused-header", "it links no library, not even libSystem", _NO_LINKED_LIBRARY
    if image.has_writable_constants:
        yield "refused-header", "its __DATA_CONST segment lacks the flag SG_READ_ONLY", _WRITABLE_CONSTANTS
    if image.placed_zero_fill:
        yield "refused-header", f"the zero-fill section {image.placed_zero_fill} has a file offset", _MISPLACED_CONTENT
    if image.has_misaligned_strings:
        yield "refused-header", "its string pool is not aligned", _MISPLACED_CONTENT


def _refuses(policy: _Policy, release: Version, sdk: Version) -> bool:
    in_force = [oldest_sdk for since, oldest_sdk in policy.items() if release >= since]
    return bool(in_force) and (not sdk or sdk >= in_force[-1])


def _describe_refusing_releases(policy: _Policy, sdk: Version) -> str:
    """Name the releases of macOS that refuse a file which is built with `sdk`. Empty if none does."""
    releases = [release for release in policy if _refuses(policy, release, sdk)]
    if not releases:
        return ""
    is_for_good = releases[-1] == max(policy)
    return f"macOS {dotted(releases[0])} and later" + ("" if is_for_good else f", before {max(policy)[0]}")


class Dyld(Loader):
    """A model of dyld for one architecture and, if `release` is given, one release of macOS."""

    name = "dyld"
    search_variable = "DYLD_LIBRARY_PATH"
    preload_variable = "DYLD_INSERT_LIBRARIES"
    on_every_system = re.compile(r"/(usr/lib|System)/.*")
    shares_all_symbols = True
    _in_every_python = ("/usr/lib/libSystem.B.dylib",)
    # Each image is tied to the library that it was linked to, so a second Python is really used, though never started.
    survives_second_python = False

    def __init__(
        self, files: FileSystem, platform: tuple[Format, str], env: Mapping[str, str], release: Version = ()
    ) -> None:
        super().__init__(files, platform, env)
        self._release = release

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
            yield Place(self.expand(name, requester.origin, process.main), AS_LINKED)

        if f"DYLD_FALLBACK_{kind}_PATH" in self.env:
            yield from self._from_variable(f"DYLD_FALLBACK_{kind}_PATH", tail)
        elif requester.image.sdk < _FIRST_SDK_WITHOUT_FALLBACK:
            folders = (
                ("/Library/Frameworks", "/System/Library/Frameworks") if framework else ("/usr/local/lib", "/usr/lib")
            )
            yield from (Place(f"{folder}/{tail}", SYSTEM) for folder in folders)

    def places_by_name(self, process: Process, caller: Loaded, name: str) -> Iterator[Place]:
        yield from self.places(process, caller, f"@rpath/{name}")
        yield Place(f"/usr/lib/{name}", SYSTEM)

    def objections(self, image: Image, opener: Process | None) -> Iterator[Objection]:
        for kind, subject, policy in _header_flaws(image):
            releases = [self._release] if self._release else _USUAL_RELEASES
            is_fatal = any(_refuses(policy, release, image.sdk) for release in releases)
            yield Objection(kind, subject, is_fatal, _describe_refusing_releases(policy, image.sdk))
        if self._release and image.min_os > self._release:
            # macOS turns such a program away. It loads such a library, until a newer symbol is missing.
            yield Objection("too-new", f"macOS {dotted(image.min_os)}", image.is_program, dotted(self._release))

    def _own_name(self, loaded: Loaded) -> str | None:
        name = loaded.image.name
        return None if name and name.startswith(("@loader_path", "@executable_path")) else name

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
        return self.files.as_written(path)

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
            requester.providers = [self._resolve(process, requester, need, trace) for need in requester.image.needs]
            waiting.update(trace.loaded[known:])
            stack += [(provider, requester) for provider in reversed(requester.providers) if provider]

    def _origin(self, found_at: str, binary: Binary) -> str:
        return os.path.dirname(binary.path)

    def _file_key(self, binary: Binary) -> object:
        return binary.path

    def _is_assumed(self, place: Place) -> bool:
        if not place.path.startswith(("/usr/lib/", "/System/")):
            return False
        if self.files.is_bare and not is_part_of_macos(place.path):
            return False
        return place.via == AS_LINKED or _IN_SHARED_CACHE.fullmatch(place.path) is not None

    def _preloads(self) -> list[str]:
        return [name for name in self.env.get(self.preload_variable, "").split(":") if name]
