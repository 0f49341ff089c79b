"""Models how musl's loader, which is also its C library, finds a library."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from fixers.formats.binary import Binary
from fixers.loaders.bare_system import BARE_MUSL
from fixers.loaders.filesystem import FileSystem, text_of
from fixers.loaders.linux import LinuxLoader
from fixers.loaders.process import AS_LINKED, SYSTEM, Loaded, Place, Process, Trace

_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")
_ITSELF = re.compile(r"lib(c|pthread|rt|m|dl|util|xnet)\.")
_ARCHITECTURES = {"i686": "i386", "armv7l": "armhf", "ppc64le": "powerpc64le", "ppc64": "powerpc64"}
_DEFAULT_FOLDERS = ["/lib", "/usr/local/lib", "/usr/lib"]


def _folders(search_path: str) -> list[str]:
    return re.findall(r"[^:\n]+", search_path)


class Musl(LinuxLoader):
    """The model of musl's loader."""

    name = "musl"
    on_every_system = re.compile(r"libc\.(musl-\w+\.so\.1|so)|ld-musl-\w+\.so\.1|libz\.so\.1")  # by musllinux's terms
    caller_steers_dlopen = False
    _in_every_python = ("libc.so",)

    def __init__(self, files: FileSystem, arch: str, env: Mapping[str, str]) -> None:
        super().__init__(files, ("elf", arch), env)
        if files.is_bare:
            self.on_every_system = BARE_MUSL
        self._arch = _ARCHITECTURES.get(arch, arch)
        self._path = f"/lib/ld-musl-{self._arch}.so.1"
        self._is_installed = files.binary(self._path) is not None

    @cached_property
    def _system_folders(self) -> list[str]:
        if not self._is_installed:
            return []  # What lies in this machine's folders is for another C library.
        path = self.files.real(f"/etc/ld-musl-{self._arch}.path")
        return _folders(text_of(self.files.on_host(path))) if path else _DEFAULT_FOLDERS

    def places(self, process: Process, requester: Loaded, name: str) -> Iterator[Place]:
        if _ITSELF.match(name) or name == os.path.basename(self._path):
            yield Place(process.main.image.interpreter or self._path if process.main else self._path, SYSTEM)
        elif "/" in name:
            yield Place(self.files.as_written(name), AS_LINKED)
        else:
            owners = list(requester.lineage())
            # What the program opens counts as needed by it. What is preloaded is needed by nothing.
            if process.main and process.main not in owners and owners[-1].via != self.preload_variable:
                owners.append(process.main)
            yield from self._search_path(owners, name)

    def places_by_name(self, process: Process, caller: Loaded, name: str) -> Iterator[Place]:
        return self.places(process, process.main or caller, name)  # whoever calls

    def _places_of_preload(self, process: Process, name: str) -> Iterator[Place]:
        return self._search_path([], name)

    def _search_path(self, owners: list[Loaded], name: str) -> Iterator[Place]:
        for folder in _folders(self.env.get(self.search_variable, "")):
            yield Place(f"{folder if folder.startswith('/') else os.path.abspath(folder)}/{name}", self.search_variable)
        for owner in owners:
            # One token that musl doesn't know voids the file's whole search path.
            if not any("$" in _ORIGIN.sub("", rpath) for rpath in owner.image.rpaths):
                via = "RUNPATH" if owner.image.is_runpath else "RPATH"
                for rpath in filter(None, owner.image.rpaths):
                    yield Place(f"{self.expand(rpath, owner.origin, None)}/{name}", via)
        for folder in self._system_folders:
            yield Place(f"{folder}/{name}", SYSTEM)
        if self._is_foreign_system and self.on_every_system.fullmatch(name):
            yield Place(f"/lib/{name}", SYSTEM)

    @cached_property
    def _is_foreign_system(self) -> bool:
        """Whether this machine is no musl system, so that its lack of a library says nothing about one."""
        shell = self.files.binary("/bin/sh")
        is_glibc = bool(shell and shell.images and not shell.images[0].is_musl)
        return not self._is_installed or (is_glibc and self.files.sysroot is None)

    @property
    def sees_system_libraries(self) -> bool:
        return not self._is_foreign_system

    def system_libraries(self) -> list[str]:
        folders = filter(None, map(self.files.real, self._system_folders))
        return [f"{folder}/{name}" for folder in folders for name in self.files.names_in(folder)]

    def expand(self, path: str, origin: str, main: Loaded | None) -> str:
        return _ORIGIN.sub(lambda _: origin, self.files.as_written(path))

    def _is_assumed(self, place: Place) -> bool:
        if self.files.is_bare and not place.path.startswith(("/lib/", "/usr/lib/")):
            return False
        is_promised = self.on_every_system.fullmatch(os.path.basename(place.path)) is not None
        return place.via == SYSTEM and is_promised and self._is_foreign_system

    def _ends_search(self, unusable: Binary) -> bool:
        return unusable.content != "unreadable"  # The first file that opens is the one, whatever it holds.

    def _own_name(self, loaded: Loaded) -> str | None:
        return None  # musl never looks at a SONAME.

    def _remember(self, process: Process, name: str, provider: Loaded) -> None:
        """Note the name that a search has led to a library by.

        A library answers to one name, that of its file as first found, and only once a search has led to it.
        """
        if "/" not in name:
            process.by_name.setdefault(os.path.basename(provider.found_at), provider)

    def _preload(self, process: Process, name: str, trace: Trace) -> list[Loaded]:
        roots = super()._preload(process, name, trace)
        for root in roots:
            root.parent = None
        return roots
