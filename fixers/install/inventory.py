"""Walks a folder once and lists its native files."""

import os
import re
from collections.abc import Container
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter

from fixers.install.layout import LINK_FOLDER, STATE_FOLDER
from fixers.loaders.filesystem import FileSystem

_LIBRARY_NAME = re.compile(r".*\.(so(\.\d[\w.]*)?|dylib)", re.DOTALL)
_EXTENSION_NAME = re.compile(r"(\w+)\.(cpython-[\w-]+|pypy[\w-]+|abi3[\w-]*)\.so|((?!lib)\w+)\.so")
# Opening a file is most of the cost of a walk, and nearly every file in an environment has one of these endings.
_NEVER_NATIVE = frozenset(
    ending
    for group in (
        "py pyc pyi pyx pxd pxi typed h hh hpp hxx cuh c cc cpp inc inl f f90 a o debug cmake pc tcl qml js",
        "txt md rst json yaml yml toml cfg ini xml html css csv pem enc msg mo qm",
        "png jpg jpeg svg gif tif tiff wav pdf ttf otf woff2 afm mplstyle ts map tpl tp in build proto po sql",
        "npy npz mat sav nc h5 hdf5 arff parquet fits pkl gz bz2 xz zip",
    )
    for ending in group.split()
)
_MARKS_OF_AN_ENVIRONMENT = frozenset({"pyvenv.cfg", "conda-meta"})
_SKIPPED_FOLDERS = frozenset({STATE_FOLDER, LINK_FOLDER, "__pycache__", ".git"})
# Nothing in these is loaded from where it lies: conda's cache and other environments, and what compilers link against.
_SKIPPED_IN_CONDA = re.compile(
    r"/(pkgs|envs|conda-meta|conda-bld|include|share/(terminfo|zoneinfo|man)|[\w-]+/sysroot)"
)


def has_library_name(path: str) -> bool:
    """Tell whether a file is named like a shared library or an extension module."""
    return _LIBRARY_NAME.fullmatch(path) is not None


@lru_cache(maxsize=1 << 14)
def module_name(path: str) -> str | None:
    """Return the name under which Python would import the file, if it is named like an extension module."""
    match = _EXTENSION_NAME.fullmatch(os.path.basename(path))
    return match and (match[1] or match[3])


def module_built(path: str) -> str | None:
    """Return the module that a file is one of several builds of, as a/x for a/x.mpich.abi3.so."""
    match = re.fullmatch(r"(.*/\w+)\.[a-z]\w+\.(cpython-[\w-]+|abi3)\.so", path)
    return match and match[1]


def is_tagged_extension(path: str) -> bool:
    """Tell whether a name is surely an extension module's, as `x.abi3.so` is and `x.so` isn't."""
    match = _EXTENSION_NAME.fullmatch(os.path.basename(path))
    return bool(match and match[1])


@dataclass
class Inventory:
    """What a walk of a folder found."""

    natives: list[str] = field(default_factory=list)  # binaries, and whatever is named like a library
    links: list[str] = field(default_factory=list)  # symlinks named like a library
    linked_folders: list[str] = field(default_factory=list)  # symlinks to folders, which were not followed
    metadata: list[str] = field(default_factory=list)  # .dist-info folders
    environments: list[str] = field(default_factory=list)  # other environments, which were not entered
    unreadable: list[str] = field(default_factory=list)  # folders
    for_windows: list[str] = field(default_factory=list)  # its modules and libraries
    paths: set[str] = field(default_factory=set)  # all that the walk saw

    def add(self, other: "Inventory") -> None:
        for ours, theirs in zip(self.lists(), other.lists(), strict=True):
            ours.extend(theirs)
        self.paths |= other.paths

    def lists(self) -> list[list[str]]:
        return [each for each in vars(self).values() if isinstance(each, list)]


def take_inventory(top: str, files: FileSystem, without: Container[str] = ()) -> Inventory:
    """List the native files and metadata under a folder, but not under those in `without`.

    Symlinks to folders are not followed, so the walk neither loops nor leaves `top`.
    """
    if not os.path.isdir(top):
        return Inventory(natives=[top] if files.binary(top) else [])
    found = Inventory()
    is_conda = os.path.isdir(f"{top}/conda-meta")
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError:
            found.unreadable.append(folder)
            continue
        if folder != top and not _MARKS_OF_AN_ENVIRONMENT.isdisjoint(map(attrgetter("name"), entries)):
            found.environments.append(folder)
            continue
        found.paths.update(map(attrgetter("path"), entries))
        for entry in entries:
            name = entry.name
            if entry.is_dir(follow_symlinks=False):
                if name.endswith(".dist-info"):
                    found.metadata.append(entry.path)
                elif (
                    name not in _SKIPPED_FOLDERS
                    and entry.path not in without
                    and not (is_conda and _SKIPPED_IN_CONDA.fullmatch(entry.path, len(top)))
                ):
                    folders.append(entry.path)
            elif "." not in name or name.rpartition(".")[2] not in _NEVER_NATIVE:
                _note_file(entry, files, found)
    for paths in found.lists():
        paths.sort()
    return found


def _note_file(entry: os.DirEntry[str], files: FileSystem, found: Inventory) -> None:
    if entry.is_symlink():
        if has_library_name(entry.name):
            found.links.append(entry.path)
        elif os.path.isdir(entry.path):
            found.linked_folders.append(entry.path)
        return
    if entry.name.endswith((".pyd", ".dll")):
        found.for_windows.append(entry.path)
        return
    binary = files.on_disk(entry.path) if entry.is_file() else None
    if binary and (binary.content in ("elf", "macho") or has_library_name(entry.name)):
        found.natives.append(entry.path)
