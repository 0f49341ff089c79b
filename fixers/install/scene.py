"""One install under one set of conditions: all that diagnosis and repair look things up in."""

import glob
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from fixers.formats.binary import Binary
from fixers.formats.image import Format, Image, Version
from fixers.formats.signature import signature_fault
from fixers.install.copies import Copies
from fixers.install.distributions import Distributions, tagged_platforms
from fixers.install.import_order import ImportOrder
from fixers.install.inventory import Inventory, take_inventory
from fixers.install.layout import Layout
from fixers.loaders.dyld import Dyld
from fixers.loaders.filesystem import FileSystem, is_within
from fixers.loaders.glibc import Glibc
from fixers.loaders.process import Loader


@dataclass(frozen=True)
class Conditions:
    """What is assumed about the machine and the process that will load the files."""

    env: Mapping[str, str]
    search: tuple[str, ...] = ()
    sysroot: str | None = None
    macos: Version = ()
    each_alone: bool = False  # no file may lean on another's rpath or on import order, as vendoring tools demand


class Scene:
    def __init__(self, layout: Layout, conditions: Conditions) -> None:
        self.layout, self.conditions = layout, conditions
        shared = [layout.home, *conditions.search]
        if layout.python and not (base := os.path.realpath(layout.python)).startswith(("/usr/bin/", "/bin/")):
            shared.append(os.path.dirname(os.path.dirname(base)))  # a venv is useless without its base Python
        self.files = FileSystem(conditions.sysroot, shared)
        self._loaders: dict[tuple[Format, str], Loader] = {}
        self._signatures: dict[tuple[tuple[int, int], str], str | None] = {}

    @cached_property
    def inventory(self) -> Inventory:
        """The files to judge."""
        target = self.layout.target
        return take_inventory(target, self.files) if os.path.isdir(target) else Inventory(natives=[target])

    @cached_property
    def surroundings(self) -> Inventory:
        """The files of the whole environment."""
        same = self.layout.home == self.layout.target
        return self.inventory if same else take_inventory(self.layout.home, self.files)

    @cached_property
    def copies(self) -> Copies:
        searched = [take_inventory(folder, self.files) for folder in self.conditions.search]
        paths = [path for found in (self.surroundings, *searched) for path in (*found.natives, *found.links)]
        return Copies(self.files, self.layout.home, paths)

    @cached_property
    def distributions(self) -> Distributions:
        return Distributions(self.surroundings.metadata)

    @cached_property
    def import_order(self) -> ImportOrder:
        return ImportOrder(self.layout, [*self.surroundings.natives, *self.surroundings.links])

    @property
    def python(self) -> Binary | None:
        binary = self.files.binary(self.layout.python) if self.layout.python else None
        return binary if binary and binary.images else None

    @cached_property
    def promised(self) -> dict[tuple[Format, str], Version]:
        """For a wheel, the platforms of its tags."""
        name = os.path.basename(self.layout.unpacked_from or "").removesuffix(".whl")
        return tagged_platforms(name.rpartition("-")[2].split("."))

    @cached_property
    def platforms(self) -> list[tuple[Format, str]]:
        """What the Python that imports these files runs as. Empty if that isn't known."""
        if self.python is None:
            installed = glob.glob(f"{glob.escape(self.layout.home)}/*.dist-info")
            return list(self.promised) or sorted(Distributions(installed).common_platforms)
        platforms = [image.platform for image in self.python.images]
        native: tuple[Format, str] = ("macho", os.uname().machine)
        return [native] if sys.platform == "darwin" and native in platforms else platforms

    def loader(self, platform: tuple[Format, str]) -> Loader:
        if platform not in self._loaders:
            env = self.conditions.env
            loader = Glibc(self.files, platform[1], env) if platform[0] == "elf" else Dyld(self.files, platform, env)
            loader.stand_in = lambda requester, need: self.copies.best(requester, need)
            self._loaders[platform] = loader
        return self._loaders[platform]

    def signature_fault(self, binary: Binary, image: Image) -> str | None:
        if binary.path in self.files.planned:
            return None  # Whatever is rewritten is signed afresh.
        key = binary.identity, image.arch
        if key not in self._signatures:
            self._signatures[key] = signature_fault(binary.path, image)
        return self._signatures[key]

    def is_judged(self, path: str) -> bool:
        return is_within(path, self.layout.target)
