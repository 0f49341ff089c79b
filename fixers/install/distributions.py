"""What the installed packages' metadata say. Read only when a fault needs explaining."""

import csv
import os
import re
from collections.abc import Iterable
from functools import cached_property

from fixers.formats.image import Format, Version

_PLATFORM_TAG = re.compile(r"(?:(macosx|manylinux|musllinux)_(\d+)_(\d+)|(manylinux\d+|linux))_(\w+)")
_OLD_MANYLINUX = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_MAC_GROUPS = {"universal2": ("x86_64", "arm64"), "intel": ("x86_64",), "universal": ("x86_64",)}


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def tagged_platforms(tags: Iterable[str]) -> dict[tuple[Format, str], Version]:
    """The platforms that wheel tags promise, each with the oldest macOS or glibc that they allow."""
    platforms: dict[tuple[Format, str], Version] = {}
    for tag in tags:
        if match := _PLATFORM_TAG.fullmatch(tag):
            family, major, minor, old, arch = match.groups()
            oldest = (int(major), int(minor)) if family in ("macosx", "manylinux") else _OLD_MANYLINUX.get(old, ())
            for each in _MAC_GROUPS.get(arch, (arch,)):
                platform: tuple[Format, str] = ("macho" if family == "macosx" else "elf", each)
                since = max(oldest, (11, 0)) if each == "arm64" else oldest
                platforms[platform] = min(since, platforms.get(platform, since))
    return platforms


def recorded_name(line: str) -> str | None:
    """The file that a line of RECORD is about."""
    try:
        return next(csv.reader([line]))[0]
    except (csv.Error, IndexError):
        return None


class Distribution:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.name = normalise(os.path.basename(folder).partition("-")[0])
        self.record = f"{folder}/RECORD"

    def _lines(self, name: str) -> list[str]:
        path = f"{self.folder}/{name}"
        try:
            if os.path.isfile(path):
                with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
                    return list(file)
        except OSError:
            pass
        return []

    def _fields(self, file: str, field: str) -> list[str]:
        return [line.partition(":")[2].strip() for line in self._lines(file) if line.startswith(f"{field}:")]

    def path_of(self, recorded: str) -> str:
        return os.path.normpath(os.path.join(os.path.dirname(self.folder), recorded))

    @cached_property
    def files(self) -> set[str]:
        """The recorded files that could be native."""
        lines = (line for line in self._lines("RECORD") if ".py," not in line and ".pyc," not in line)
        return {self.path_of(name) for line in lines if (name := recorded_name(line))}

    @cached_property
    def requirements(self) -> set[str]:
        """Without those of extras, which a plain install doesn't bring."""
        lines = (line for line in self._fields("METADATA", "Requires-Dist") if "extra" not in line.partition(";")[2])
        return {normalise(re.split(r"[^\w.-]", line)[0]) for line in lines}

    @cached_property
    def platforms(self) -> dict[tuple[Format, str], Version]:
        tags = self._fields("WHEEL", "Tag")
        return tagged_platforms(platform for tag in tags for platform in tag.rpartition("-")[2].split("."))


class Distributions:
    def __init__(self, folders: list[str]) -> None:
        self._all = [Distribution(folder) for folder in folders]

    @cached_property
    def names(self) -> set[str]:
        return {distribution.name for distribution in self._all}

    @cached_property
    def common_platforms(self) -> set[tuple[Format, str]]:
        """What all the native packages were built for, and so what the folder was installed for."""
        tagged = [set(distribution.platforms) for distribution in self._all if distribution.platforms]
        return set.intersection(*tagged) if tagged else set()

    @cached_property
    def _owners(self) -> dict[str, list[Distribution]]:
        owners: dict[str, list[Distribution]] = {}
        for distribution in self._all:
            for path in distribution.files:
                owners.setdefault(path, []).append(distribution)
        return owners

    def owners(self, path: str) -> list[Distribution]:
        """Usually one; but nothing stops two packages from installing the same file."""
        return self._owners.get(path, [])
