"""Models how glibc's ld.so finds a library."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from fixers.formats.binary import Binary
from fixers.formats.image import Image, Version
from fixers.formats.ld_cache import read_built_in_paths, read_ld_cache
from fixers.loaders.bare_system import BARE_GLIBC
from fixers.loaders.filesystem import FileSystem
from fixers.loaders.linux import LinuxLoader
from fixers.loaders.process import AS_LINKED, SYSTEM, Link, Loaded, Objection, Place, Process

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)(?!\w)|\{(ORIGIN|LIB|PLATFORM)\})")
_TRIPLETS = {"i686": "i386-linux-gnu", "armv7l": "arm-linux-gnueabihf", "ppc64le": "powerpc64le-linux-gnu"}
_FIRST_WITHOUT_EXECSTACK = (2, 41)
# What the manylinux standards let a wheel expect of any system.
MANYLINUX = re.compile(
    r"(ld-linux[\w-]*|ld64|lib(c|m|mvec|dl|rt|pthread|util|nsl|anl|resolv|gcc_s|stdc\+\+|atomic|z|expat"
    r"|X11|Xext|Xrender|ICE|SM|GL|(glib|gobject|gthread)-2\.0))\.so\.\d+"
)


def glibc_release(symbol_version: str) -> Version:
    """Return the release of a glibc symbol version, as (2, 34) for GLIBC_2.34. Any other gives nothing."""
    match = re.fullmatch(r"GLIBC_(\d{1,4})\.(\d{1,4})[.\d]*", symbol_version, re.ASCII)
    return (int(match[1]), int(match[2])) if match else ()


class Glibc(LinuxLoader):
    """The model of glibc's loader."""

    name = "glibc"
    on_every_system = MANYLINUX
    binds_lazily = True
    _in_every_python = ("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2")
    reuses_opened_libraries = True

    def __init__(self, files: FileSystem, arch: str, env: Mapping[str, str], own_loader: str | None = None) -> None:
        """`own_loader` is the real path of a program's loader, if that isn't the system's."""
        super().__init__(files, ("elf", arch), env)
        if files.is_bare:
            self.on_every_system = BARE_GLIBC
        triplet = _TRIPLETS.get(arch, f"{arch}-linux-gnu")
        # These are compiled into the loader: Debian's family has one set, and most others the second.
        if files.real(f"/usr/lib/{triplet}") or files.real(f"/lib/{triplet}"):
            self._lib = f"lib/{triplet}"
            self._default_folders = [f"/{self._lib}", f"/usr/{self._lib}", "/lib", "/usr/lib"]
        else:
            self._lib = "lib" if arch in ("i686", "armv7l") else "lib64"
            self._default_folders = [f"/{self._lib}", f"/usr/{self._lib}"]
        self.own_loader, self.cache_file = own_loader, "/etc/ld.so.cache"
        if own_loader:
            self.cache_file, folders = read_built_in_paths(files.on_host(own_loader))
            self._default_folders = list(dict.fromkeys([*folders, os.path.dirname(own_loader)]))
        self._rpath_folders: dict[object, list[str]] = {}
        library_path = env.get("LD_LIBRARY_PATH")
        self._library_path = re.split("[:;]", library_path) if library_path else []

    @cached_property
    def _cache(self) -> dict[str, list[str]]:
        path = self.files.real(self.cache_file)
        return read_ld_cache(self.files.on_host(path)) if path else {}

    @cached_property
    def release(self) -> Version:
        """The system's glibc, by its newest symbol version. Empty if it has none for this architecture."""
        for place in self._system_places("libc.so.6"):
            binary = self.files.binary(place.path)
            if binary and (image := binary.image_for(self.platform)):
                return max(map(glibc_release, image.versions), default=())
        return ()

    def places(self, process: Process, requester: Loaded, name: str) -> Iterator[Place]:
        if "/" in name:
            yield Place(self.expand(name, requester.origin, process.main), AS_LINKED)
            return
        if not requester.image.is_runpath:
            for owner in dict.fromkeys([*requester.lineage(), process.main or requester]):
                if not owner.image.is_runpath:
                    yield from self._from_rpaths(owner, name, "RPATH")
        for entry in self._library_path:
            folder = (
                self.expand(entry, process.main.origin if process.main else "$ORIGIN", None) if "$" in entry else entry
            )
            yield Place(
                os.path.join(folder if folder.startswith("/") else os.path.abspath(folder), name), "LD_LIBRARY_PATH"
            )
        if requester.image.is_runpath:
            yield from self._from_rpaths(requester, name, "RUNPATH")
        for place in self._system_places(name):
            if not (requester.image.skips_default_folders and place.path.startswith(tuple(self._default_folders))):
                yield place

    @property
    def sees_system_libraries(self) -> bool:
        return bool(self.release)

    def system_libraries(self) -> list[str]:
        if self._cache:
            return [path for paths in self._cache.values() for path in paths]
        folders = filter(None, map(self.files.real, self._default_folders))
        return [f"{folder}/{name}" for folder in folders for name in self.files.names_in(folder)]

    def _from_rpaths(self, owner: Loaded, name: str, via: str) -> Iterator[Place]:
        key = owner.origin, owner.image.rpaths  # A package's modules share both.
        if key not in self._rpath_folders:
            self._rpath_folders[key] = [self.expand(rpath, owner.origin, None) or "." for rpath in owner.image.rpaths]
        for folder in self._rpath_folders[key]:
            yield Place(f"{folder}/{name}", via)

    def _system_places(self, name: str) -> Iterator[Place]:
        for path in self._cache.get(name, ()):
            yield Place(path, SYSTEM)
        for folder in self._default_folders:
            yield Place(f"{folder}/{name}", SYSTEM)

    def expand(self, path: str, origin: str, main: Loaded | None) -> str:
        path = self.files.as_written(path)
        if "$" not in path:
            return path
        values = {"ORIGIN": origin, "LIB": self._lib, "PLATFORM": self.platform[1]}
        return _TOKEN.sub(lambda match: values[match[1] or match[2]], path)

    def lacking_versions(self, link: Link) -> list[str]:
        offered = link.provider.image.versions  # A library with no symbol versions at all is accepted.
        return [version for version in link.need.versions if version not in offered] if offered else []

    def objections(self, image: Image, opener: Process | None) -> Iterator[Objection]:
        if image.execstack and opener:
            has_one = opener.main is not None and opener.main.image.execstack
            is_allowed = has_one or "glibc.rtld.execstack=2" in self.env.get("GLIBC_TUNABLES", "")
            is_for_any_release = self.files.is_bare and self.files.sysroot is None
            is_fatal = (is_for_any_release or self.release >= _FIRST_WITHOUT_EXECSTACK) and not is_allowed
            yield Objection("execstack", "", is_fatal, "glibc 2.41 and later")
        if image.forbids_dlopen and opener:
            yield Objection("refused-header", "it is linked with `-z nodlopen`", True, "glibc")

    def _remember(self, process: Process, name: str, provider: Loaded) -> None:
        if "$" not in name:
            process.by_name.setdefault(name, provider)

    def _is_assumed(self, place: Place) -> bool:
        if (
            place.via != SYSTEM
            or self.release
            or (self.files.is_bare and not place.path.startswith(("/lib", "/usr/lib")))
        ):
            return False
        return self.on_every_system.fullmatch(os.path.basename(place.path)) is not None

    def _ends_search(self, unusable: Binary) -> bool:
        # ld.so passes over a file for another machine, and one that it may not open. Anything else is fatal.
        return unusable.content != "unreadable" and not (unusable.content == "elf" and unusable.images)
