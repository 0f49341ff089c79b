"""Holds one install under one set of conditions, which is all that diagnosis and repair look things up in."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from fixers.formats.binary import Binary
from fixers.formats.image import Format, Image, Libc, Version
from fixers.formats.signature import signature_fault
from fixers.formats.symbols import Symbols
from fixers.install import interpreter
from fixers.install.copies import Copies
from fixers.install.distributions import Distribution, Distributions, tagged_platforms
from fixers.install.import_order import ImportOrder
from fixers.install.inventory import Inventory, has_library_name, is_tagged_extension, module_name, take_inventory
from fixers.install.layout import Layout
from fixers.install.pth_files import preloads_in, project_of
from fixers.loaders.bare_system import BareFileSystem
from fixers.loaders.dyld import Dyld
from fixers.loaders.filesystem import FileSystem, is_within, names_in
from fixers.loaders.glibc import Glibc
from fixers.loaders.musl import Musl
from fixers.loaders.process import Loaded, Loader

if TYPE_CHECKING:
    from fixers.install.bundle import Bundle
    from fixers.install.sources import Sources

_SYSTEM_FOLDERS = ("/lib", "/usr/lib")


@dataclass(frozen=True)
class Conditions:
    """What is assumed about the machine and the process that will load the files."""

    env: Mapping[str, str]
    search: tuple[str, ...] = ()
    sysroot: str | None = None
    macos: Version = ()
    each_alone: bool = False  # no file may lean on another's rpath or on import order, as vendoring tools demand
    modules: tuple[str, ...] = ()  # the imports to answer for, which share one process
    bundle: "Bundle | None" = None  # the folder that has to do without the host


class InstallContext:
    """An install and its conditions. Each fact about them is worked out when it is first asked for."""

    def __init__(self, layout: Layout, conditions: Conditions) -> None:
        self.layout, self.conditions = layout, conditions
        shared = [layout.home, *conditions.search, *(project_of(editable.site) for editable in layout.editables)]
        if layout.python and not (base := os.path.realpath(layout.python)).startswith(("/usr/bin/", "/bin/")):
            shared.append(os.path.dirname(os.path.dirname(base)))  # a venv is useless without its base Python
        self.bundle, sysroot = conditions.bundle, conditions.sysroot
        self.files = BareFileSystem(layout.root, sysroot) if self.bundle else FileSystem(sysroot, shared)
        self._loaders: dict[object, Loader] = {}
        self.loaded_copies = LoadedCopies(self)
        self.planned_preloads: list[str] = []
        self._symbols: dict[tuple[str, str], Symbols] = {}
        self._signatures: dict[tuple[tuple[int, int], str], str | None] = {}

    @cached_property
    def inventory(self) -> Inventory:
        """The files to judge. One import may reach any file of the environment."""
        if self.layout.target == self.layout.home or self.conditions.modules:
            return self.whole_inventory
        found = take_inventory(self.layout.target, self.files)
        if self.layout.target in self.layout.sites:
            found.add(self._in_editables)
        return found

    @cached_property
    def whole_inventory(self) -> Inventory:
        """The files of the whole environment."""
        found = take_inventory(self.layout.home, self.files, self.bundle.pythons if self.bundle else ())
        found.add(self._in_editables)
        return found

    @cached_property
    def _in_editables(self) -> Inventory:
        found = Inventory()
        parts = dict.fromkeys(part for editable in self.layout.editables for part in editable.parts)
        for part in parts:
            if not is_within(self.layout.home, part) and not os.path.exists(f"{part}/pyvenv.cfg"):
                found.add(take_inventory(part, self.files))
        return found

    @cached_property
    def copies(self) -> Copies:
        projects = dict.fromkeys(project_of(editable.site) for editable in self.layout.editables)
        folders = [*self.conditions.search, *(projects if self._in_editables.natives else ())]
        searched = [take_inventory(folder, self.files) for folder in folders]
        if self.bundle:
            others = (part.home for part in self.bundle.layouts if part != self.layout)
            searched = [take_inventory(folder, self.files, self.bundle.pythons) for folder in others]
        paths = [path for found in (self.whole_inventory, *searched) for path in (*found.natives, *found.links)]
        return Copies(self.files, self.layout.movable, [*paths, *self._base_libraries()], self.loaded_copies.among)

    def _base_libraries(self) -> list[str]:
        """List the base Python's libpython, which a venv's copy of its program has lost the way to."""
        base = self.base_prefix
        if not (base and self.python and is_within(self.python.path, self.layout.home)):
            return []
        paths = (f"{folder}/{name}" for folder in (base, f"{base}/lib") for name in self.files.names_in(folder))
        return [path for path in paths if os.path.basename(path).startswith(("libpython", "Python"))]

    @cached_property
    def distributions(self) -> Distributions:
        return Distributions(self.whole_inventory.metadata)

    @cached_property
    def installed(self) -> Distributions:
        """The packages that Python finds, without those that a package keeps inside itself."""
        folders = (f"{site}/{name}" for site in self.layout.sites for name in names_in(site))
        return Distributions([folder for folder in folders if folder.endswith(".dist-info")])

    @cached_property
    def sources(self) -> "Sources":
        from fixers.install.sources import Sources

        def siblings(path: str) -> list[str]:
            return [top for owner in self.distributions.owners(path) for top in owner.tops]

        natives = sorted([*self.whole_inventory.natives, *self.whole_inventory.links], key=self.is_named_for_python)
        return Sources(self.layout, natives, siblings, self.is_module, self.deleted)

    @cached_property
    def judged_distributions(self) -> list[Distribution]:
        """The installed packages that may have files among those to judge."""
        # PyInstaller copies a package's RECORD, and packs its sources into an archive.
        is_frozen = self.bundle and any(each.contents == self.layout.home for each in self.bundle.launchers)
        if self.layout.unpacked_from or is_frozen:
            return []
        top = self.layout.package_of(f"{self.layout.target}/x")
        is_whole = top is None or bool(self.conditions.modules)
        return [each for each in self.installed.all if is_whole or each.mentions(top or "")]

    @cached_property
    def deleted(self) -> dict[str, Distribution]:
        """The files to judge that a package's RECORD lists and that are gone, each with that package."""
        present = self.inventory.paths
        absent = ((path, each) for each in self.judged_distributions for path in sorted(each.recorded - present))
        judged = ((path, each) for path, each in absent if self.conditions.modules or self.is_judged(path))
        return {path: owner for path, owner in judged if owner.is_plain_member(path) and not os.path.lexists(path)}

    @cached_property
    def import_order(self) -> ImportOrder:
        return ImportOrder(self.sources)

    @property
    def python(self) -> Binary | None:
        binary = self.files.binary(self.layout.python) if self.layout.python else None
        return binary if binary and binary.images else None

    @cached_property
    def host_program(self) -> str | None:
        """The program that opens the libraries that nothing links: Python, or else a bundle's main program."""
        if self.bundle is None or self.layout.python:
            return self.layout.python
        binaries = filter(None, map(self.files.binary, self.inventory.natives))
        programs = [each.path for each in binaries if any(image.is_program for image in each.images)]
        return self.bundle.main_program([path for path in programs if not has_library_name(path)])

    @property
    def python_runs_here(self) -> bool:
        """Tell whether this machine can start the install's Python. Apple silicon runs an Intel one too."""
        if self.python is None or self.conditions.sysroot:
            return False
        if sys.platform == "darwin":
            return any(
                image.platform in (("macho", os.uname().machine), ("macho", "x86_64")) for image in self.python.images
            )
        image = self.python.image_for(("elf", os.uname().machine))
        return image is not None and self.files.real(image.interpreter or "/") is not None

    @cached_property
    def base_prefix(self) -> str | None:
        """The prefix of the Python that a venv was made from, if that is still there."""
        home = interpreter.venv_settings(self.layout.home).get("home", "") if self.python else ""
        if self.bundle or not (self.python and home.startswith("/")):
            return None
        # `home` may hold only a symlink to the Python, as Homebrew's bin/ does.
        is_linked = not is_within(self.python.path, self.layout.home)
        return self.files.real(os.path.dirname(os.path.dirname(self.python.path) if is_linked else home.rstrip("/")))

    @cached_property
    def python_version(self) -> str | None:
        return interpreter.version_of(self.layout, self.python.path if self.python else None)

    def is_named_for_python(self, path: str) -> bool:
        """Tell whether this Python would look at a file.

        It doesn't at an extension module that is named for another.
        """
        if self.python_version is None or path.endswith(f"-linux-{self._other_libc_tag}.so"):
            return self.python_version is None
        return interpreter.named_for(path) in (None, self.python_version)

    @cached_property
    def _other_libc_tag(self) -> str | None:
        """The tag in the names of modules for the other C library.

        Until Python 3.11, modules for musl bore glibc's name.
        """
        minor = int((self.python_version or "3.0").removesuffix("t").partition(".")[2])
        return "musl" if self.libc == "glibc" else "gnu" if self.libc == "musl" and minor >= 11 else None

    @cached_property
    def preload_site(self) -> str | None:
        """The site folder in which this Python would read a .pth file that can be journaled."""
        sites = [site for site in self.layout.sites if site != self.layout.home and is_within(site, self.layout.root)]
        return next(
            (site for site in sites if interpreter.version_in(site[len(self.layout.home) :]) == self.python_version),
            None,
        )

    @property
    def preloads(self) -> list[str]:
        """The libraries that an earlier fix has Python open as it starts."""
        sites = [] if self.layout.unpacked_from else self.layout.sites
        return [*(path for site in sites for path in preloads_in(site, self.layout.home)), *self.planned_preloads]

    @cached_property
    def tags(self) -> list[str]:
        """For a wheel, its platform tags."""
        name = os.path.basename(self.layout.unpacked_from or "").removesuffix(".whl")
        return name.rpartition("-")[2].split(".") if name else []

    @cached_property
    def promised(self) -> dict[tuple[Format, str], Version]:
        """For a wheel, the platforms of its tags."""
        return tagged_platforms(self.tags)

    @cached_property
    def platforms(self) -> list[tuple[Format, str]]:
        """What the Python that imports these files runs as. Empty if that isn't known."""
        if self.python is None:
            return list(self.promised) or sorted(self.installed.common_platforms)
        platforms = [image.platform for image in self.python.images]
        native: tuple[Format, str] = ("macho", os.uname().machine)
        return [native] if sys.platform == "darwin" and native in platforms else platforms

    @cached_property
    def libc(self) -> Libc | None:
        """The C library of the Python that imports these files. None if that isn't known."""
        if self.python:
            return self.python.images[0].libc
        if self.conditions.sysroot and (shell := self.files.binary("/bin/sh")) and shell.images:
            return shell.images[0].libc
        tags = self.tags or [tag for distribution in self.installed.all for tag in distribution.tags]
        families = {tag[:9] for tag in tags} & {"manylinux", "musllinux"}
        return None if len(families) != 1 else "musl" if "musllinux" in families else "glibc"

    def loader_for(self, image: Image, program: str | None = None) -> Loader:
        """Return the loader that would be given the image. A program names its own, and a library gets Python's.

        `program` is the image's path if it is started, as only some programs get a launcher's variables.
        """
        is_started = bool(image.interpreter and image.is_program)
        libc = image.libc if is_started else self.libc or image.libc
        own_loader = self._own_loader(image.interpreter) if is_started else self._pythons_own_loader
        return self._loader(image.platform, is_musl=libc == "musl", own_loader=own_loader, program=program)

    @cached_property
    def python_loader(self) -> Loader:
        """The loader of the Python that imports these files. With nothing to go by, that is this machine's."""
        binaries = filter(None, map(self.files.binary, self.inventory.natives))
        host: tuple[Format, str] = ("macho" if sys.platform == "darwin" else "elf", os.uname().machine)
        platform = next(chain(self.platforms, (image.platform for each in binaries for image in each.images), [host]))
        return self._loader(platform, is_musl=self.libc == "musl", own_loader=self._pythons_own_loader)

    def _loader(
        self, platform: tuple[Format, str], *, is_musl: bool, own_loader: str | None, program: str | None = None
    ) -> Loader:
        launched = self.bundle.variables_for(program) if self.bundle else {}
        key = *platform, is_musl, own_loader, *launched.items()
        if key not in self._loaders:
            env = {**self.conditions.env, **launched}
            loader: Loader
            if platform[0] == "macho":
                loader = Dyld(self.files, platform, env, self.conditions.macos)
            elif is_musl:
                loader = Musl(self.files, platform[1], env)
            else:
                loader = Glibc(self.files, platform[1], env, own_loader)
            loader.stand_in = lambda requester, need: self.copies.best(requester, need)
            self._loaders[key] = loader
        return self._loaders[key]

    @cached_property
    def _pythons_own_loader(self) -> str | None:
        return self._own_loader(self.python.images[0].interpreter) if self.python else None

    def _own_loader(self, path: str | None) -> str | None:
        """Return the real path of a loader that isn't the system's, as those of Nix, Guix and Spack aren't."""
        real = self.files.real(self.files.as_written(path)) if path and not path.startswith(_SYSTEM_FOLDERS) else None
        return None if real is None or real.startswith(_SYSTEM_FOLDERS) else real

    def symbols(self, path: str, image: Image) -> Symbols:
        """Return the symbols of the file at a real path.

        No repair changes a symbol, so a planned file has those on the disk.
        """
        key = path, image.arch
        if key not in self._symbols:
            self._symbols[key] = Symbols(self.files.on_host(path), image)
        return self._symbols[key]

    def is_module(self, path: str) -> bool:
        """Tell whether Python can import a file. One that is called x.so may as well be a library."""
        return is_tagged_extension(path) or self.has_init(path)

    def has_init(self, path: str) -> bool:
        name, binary = module_name(path), self.files.binary(path)
        if not name or not binary:
            return False
        wanted = {f"PyInit_{name}", f"_PyInit_{name}"}
        return any(self.symbols(binary.path, image).exported_among(wanted) for image in binary.images)

    def signature_fault(self, binary: Binary, image: Image) -> str | None:
        if binary.path in self.files.planned:
            return None  # Whatever is rewritten is signed afresh.
        key = binary.identity, image.arch
        if key not in self._signatures:
            self._signatures[key] = signature_fault(binary.path, image)
        return self._signatures[key]

    def is_borrowed(self, library: str, user: str) -> bool:
        """Tell whether a library came with another package than the file that uses it."""
        mine, theirs = self.layout.package_of(user), self.layout.package_of(library)
        if (
            mine is None
            or theirs is None
            or mine == theirs.removesuffix(".libs")
            or mine.removesuffix(".libs") == theirs
        ):
            return False
        return mine != theirs and not set(self.distributions.owners(user)) & set(self.distributions.owners(library))

    def is_judged(self, path: str) -> bool:
        return is_within(path, self.layout.target)


def really_loaded(context: InstallContext, loader: Loader, natives: Iterable[str]) -> list[Loaded]:
    """List what a Python holds after it has opened the files in turn. One that fails leaves nothing behind."""
    stand_in, loader.stand_in = loader.stand_in, lambda requester, need: None
    try:
        process, _ = loader.start(context.python)
        for path in (*context.preloads, *natives):
            attempt = process.fork()
            if not loader.dlopen(attempt, path).misses:
                process = attempt
    finally:
        loader.stand_in = stand_in
    return list(process.by_file.values())


class LoadedCopies:
    """Tells which of several copies of a library would add no second one to a process."""

    def __init__(self, context: InstallContext) -> None:
        self._context = context
        self._on_route: dict[tuple[Loader, tuple[str, ...]], set[str]] = {}
        self.by_importers: dict[str, set[str]] = {}  # file -> copies that other packages load along with it

    def among(self, requester: Loaded, paths: list[str]) -> list[str]:
        """Keep the copies that the requester's import loads anyway, unless one lacks a symbol that another has."""
        context = self._context
        loaded = self._loaded_with(requester) | self.by_importers.get(requester.path, set())
        if not any(context.files.real(path) in loaded for path in paths):
            return []
        imports = context.symbols(requester.path, requester.image).imports
        offers = {}
        for path in paths:
            binary = context.files.binary(path)
            if binary and (image := binary.image_for(requester.image.platform)):
                offers[path] = context.symbols(binary.path, image).exported_among(imports)
        complete = (path for path, names in offers.items() if not any(names < more for more in offers.values()))
        return [path for path in complete if context.files.real(path) in loaded]

    def _loaded_with(self, requester: Loaded) -> set[str]:
        context = self._context
        *_, entry = requester.lineage()
        if context.conditions.each_alone or not context.layout.package_of(entry.path):
            return set()
        *_, route = context.import_order.routes_to(entry.path)
        if entry.path not in route.natives and not context.is_module(entry.path):
            return set()  # A program, or a library for programs, is in no process of Python's.
        key = context.loader_for(requester.image._replace(is_program=False)), route.natives
        if key not in self._on_route:
            self._on_route[key] = {each.path for each in really_loaded(context, *key)}
        return self._on_route[key]
