"""Shows the files as a loader would see them: maybe under another root, maybe with planned changes already made.

Paths are plain strings here and in all code that runs once for each file: pathlib would triple the time.
"""

import os
import stat
from collections.abc import Iterable

from fixers.formats.binary import Binary, read_binary
from fixers.formats.image import Image

_LONGEST_TEXT = 64 << 20


def is_within(path: str, folder: str) -> bool:
    """Tell whether a path is a folder, or lies under it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def text_of(path: str) -> str:
    """Read a text file. One that can't be read is empty."""
    try:
        if not os.path.isfile(path):
            return ""
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return file.read(min(_LONGEST_TEXT, os.fstat(file.fileno()).st_size))
    except (OSError, ValueError):
        return ""


def names_in(folder: str) -> list[str]:
    """List a folder in order. One that can't be read is empty."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


class FileSystem:
    """The files of one root. It remembers every answer, so each path is looked up once and each file is read once."""

    is_bare = False  # the host has only what its system promises

    def __init__(self, sysroot: str | None = None, shared: Iterable[str] = ()) -> None:
        """`shared` are the host's folders that appear under `sysroot` too, at the same path."""
        self.sysroot = sysroot
        self._shared = tuple(shared)
        self._real: dict[str, str | None] = {"/": "/"}
        self._binaries: dict[str, Binary | None] = {}
        self._listings: dict[str, list[str]] = {}
        self.planned: dict[str, Binary] = {}
        self.planned_links: dict[str, str] = {}
        self._planned_folders: set[str] = set()

    def on_host(self, path: str) -> str:
        if self.sysroot is None or any(is_within(path, each) or is_within(each, path) for each in self._shared):
            return path
        return self.sysroot + path

    def as_written(self, path: str) -> str:
        """Return what to look up for a path that a header spells out, with no token in it."""
        return path

    def real(self, path: str) -> str | None:
        """Return the absolute `path` without symlinks, or None if it leads nowhere or round in a circle."""
        try:
            return self._follow(path) if path.startswith("/") else None
        except RecursionError:  # The kernel gives up on such a path much sooner.
            return None

    def _follow(self, path: str) -> str | None:
        if path not in self._real:
            self._real[path] = None  # What a loop finds when it comes back here.
            self._real[path] = self._follow_last(*path.rsplit("/", 1))
        return self._real[path]

    def _follow_last(self, folder: str, leaf: str) -> str | None:
        parent = self._follow(folder or "/")
        if parent is None or leaf in ("", "."):
            return parent
        if leaf == "..":
            return os.path.dirname(parent)
        path = f"{parent.rstrip('/')}/{leaf}"
        if path in self.planned_links:
            return self.planned_links[path]
        if path in self._planned_folders:
            return path
        try:
            if not stat.S_ISLNK(os.lstat(self.on_host(path)).st_mode):
                return path
            return self._follow_link(parent, os.readlink(self.on_host(path)))
        except (OSError, ValueError):
            return None

    def _follow_link(self, folder: str, target: str) -> str | None:
        return self._follow(os.path.join(folder, target))

    def binary(self, path: str) -> Binary | None:
        """Read the file that `path` leads to. Its own `path` is the real one."""
        real = self.real(path)
        return None if real is None else self.planned.get(real) or self.on_disk(real)

    def on_disk(self, real: str) -> Binary | None:
        """Read the file at a path that is known to hold no symlink, without any planned change."""
        if real not in self._binaries:
            binary = read_binary(self.on_host(real))
            self._binaries[real] = binary._replace(path=real) if binary and binary.path != real else binary
            if binary:
                self._real[real] = real
        return self._binaries[real]

    def names_in(self, real_folder: str) -> list[str]:
        if real_folder not in self._listings:
            self._listings[real_folder] = names_in(self.on_host(real_folder))
        return self._listings[real_folder]

    def plan_images(self, binary: Binary, images: tuple[Image, ...]) -> None:
        # A rewritten file is a new inode, and no longer one with its hard links.
        self.planned[binary.path] = binary._replace(images=images, identity=(-1, hash(binary.path)))

    def plan_links(self, links: dict[str, str]) -> None:
        if links != self.planned_links:
            self.planned_links = dict(links)
            self._planned_folders = set(map(os.path.dirname, links))
            self._real = {"/": "/"}
