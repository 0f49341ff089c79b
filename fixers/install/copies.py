"""Finds the copy of a library that a file should be led to."""

import os
import re

from fixers.formats.binary import Binary
from fixers.formats.image import Need
from fixers.loaders.filesystem import FileSystem, is_within
from fixers.loaders.process import Loaded

# libfoo.so.1.2 or libfoo.1.2.dylib, with or without the hashes that auditwheel puts into a name
_NAME = re.compile(r"(.+?)(?:-[0-9a-f]{8})*((?:\.\d+)*)\.(?:so((?:\.\w+)*)|dylib)")


def stem_and_version(leaf: str) -> tuple[str, str]:
    match = _NAME.fullmatch(leaf)
    return (match[1], match[2] + (match[3] or "")) if match else (leaf, "")


def answers_to(binary: Binary, need: Need) -> bool:
    """Whether the file is the library that `need` means, under another name. Never another major version."""
    wanted = stem_and_version(need.leaf)
    for name in {os.path.basename(image.name) for image in binary.images if image.name}:
        stem, version = stem_and_version(name)
        # Vendoring tools name a library after its file, which has more digits than the name it was linked by.
        if (stem, version) == wanted or (stem == wanted[0] and wanted[1] and version.startswith(f"{wanted[1]}.")):
            return True
    return False


class Copies:
    def __init__(self, files: FileSystem, home: str, paths: list[str]) -> None:
        self._files, self._home = files, home
        self._by_stem: dict[str, list[str]] = {}
        for path in dict.fromkeys(paths):
            self._by_stem.setdefault(stem_and_version(os.path.basename(path))[0], []).append(path)
        self._best: dict[object, str | None] = {}

    def relatives(self, leaf: str) -> list[tuple[str, Binary]]:
        """Every file of that library: of any version, for any machine, whole or not."""
        paths = self._by_stem.get(stem_and_version(leaf)[0], ())
        return [(path, binary) for path in paths if (binary := self._files.binary(path))]

    def best(self, requester: Loaded, need: Need) -> str | None:
        key = requester.origin, requester.image.platform, need
        if key not in self._best:
            self._best[key] = min(
                self.usable(requester, need), key=lambda path: self._rank(requester, need, path), default=None
            )
        return self._best[key]

    def usable(self, requester: Loaded, need: Need) -> list[str]:
        found = []
        for path, binary in self.relatives(need.leaf):
            image = binary.image_for(requester.image.platform)
            if (
                image
                and (os.path.basename(path) == need.leaf or answers_to(binary, need))
                and image.versions.issuperset(need.versions)
                and image.is_musl == requester.image.is_musl
                and "/stubs/" not in path  # CUDA's stubs are for linking, and do nothing
            ):
                found.append(path)
        return found

    def _rank(self, requester: Loaded, need: Need, path: str) -> tuple[object, ...]:
        """The right name before another name, the environment before --search, then the nearest."""
        inside = is_within(path, self._home)
        steps = os.path.relpath(os.path.dirname(path), requester.origin).split("/")
        distance = (steps.count(".."), len(steps) - steps.count(".")) if inside else (0, 0)
        return os.path.basename(path) != need.leaf, not inside, distance
