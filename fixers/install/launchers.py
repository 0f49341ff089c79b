"""Finds what starts a bundle's programs, and which folders it puts on the loader's search path."""

import os
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from fixers.formats.binary import open_source, read_binary
from fixers.formats.image import DamageError
from fixers.install.shell_variables import exported_variables
from fixers.loaders.filesystem import is_within, names_in

_LONGEST_SCRIPT = 1 << 16
_SEARCH_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH")
# PyInstaller's archive ends with this: its magic, four numbers, and the file name of Python's library.
_COOKIE = struct.Struct("!8s16x64s")
_COOKIE_MAGIC = b"MEI\x0c\x0b\x0a\x0b\x0e"
_COOKIE_WITHIN = 1 << 16


class Script(NamedTuple):
    """An executable file that starts with `#!`."""

    path: str
    command: tuple[str, ...]  # the words after `#!`
    text: str


class Launcher(NamedTuple):
    """A script or a bootloader that prepares the way for other files."""

    path: str
    variables: dict[str, list[str]]  # the folders that it puts on each of the loader's search paths
    text: str = ""  # of a script
    libpython: str = ""  # of PyInstaller's bootloader
    contents: str | None = None  # where that finds its files; None if they are packed into it

    def starts(self, program: str) -> bool:
        """Tell whether a program inherits the launcher's variables."""
        if self.libpython:
            return program != self.path and self.contents is not None and is_within(program, self.contents)
        name = os.path.basename(program)
        # A wrapper often starts "$0.bin", or its namesake in another folder.
        is_namesake = name.startswith(os.path.basename(self.path).removesuffix(".sh"))
        return is_namesake or re.search(rf"/{re.escape(name)}(?![\w.-])", self.text) is not None


def read_script(path: str) -> Script | None:
    """Read the start of a file if it is a script."""
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb", buffering=0) as file:
            text = os.fsdecode(file.read(_LONGEST_SCRIPT)) if file.read(2) == b"#!" else None
    except OSError:
        return None
    if text is None:
        return None
    line, _, body = text.partition("\n")
    return Script(path, tuple(re.findall(r"[^ \t]+", line)), re.sub(r"(?m)^\s*#.*", "", body))


def find_launchers(folder: str, scripts: list[Script], executables: list[str]) -> list[Launcher]:
    """List a bundle's PyInstaller bootloaders, and its scripts that set a search path."""
    by_scripts = (Launcher(script.path, _search_paths(script, folder), script.text) for script in scripts)
    return [*filter(None, map(_bootloader, executables)), *(each for each in by_scripts if each.variables)]


def _search_paths(script: Script, bundle: str) -> dict[str, list[str]]:
    """Find the folders in the bundle that a script computes from its own place, and puts on a search path."""
    if not any(name in script.text for name in _SEARCH_VARIABLES):
        return {}
    # An absolute path that is written out doesn't move with the bundle.
    values = exported_variables(script.path, script.text.replace(bundle, "/elsewhere"))
    found: dict[str, list[str]] = {}
    for name in _SEARCH_VARIABLES:
        for entry in filter(None, values.get(name, "").split(":")):
            if is_within(folder := os.path.join(values.get("PWD", ""), entry), bundle):
                found.setdefault(name, []).append(folder)
    return found


def _bootloader(path: str) -> Launcher | None:
    libpython = _libpython_in_cookie(path)
    if not libpython:
        return None
    contents = next((each for each in _places_for_contents(path) if os.path.exists(f"{each}/base_library.zip")), None)
    # On a Mac PyInstaller rewrites each file's paths, and sets no variable.
    return Launcher(path, {"LD_LIBRARY_PATH": [contents]} if contents else {}, libpython=libpython, contents=contents)


def _places_for_contents(bootloader: str) -> Iterator[str]:
    folder = os.path.dirname(bootloader)
    if folder.endswith(".app/Contents/MacOS"):
        yield f"{os.path.dirname(folder)}/Frameworks"
    yield from (f"{folder}/_internal", folder)
    yield from (f"{folder}/{name}" for name in names_in(folder) if not os.path.islink(f"{folder}/{name}"))


def _libpython_in_cookie(path: str) -> str:
    """Return the library that a PyInstaller bootloader opens. For any other file that is empty."""
    binary = read_binary(path)
    if not (binary and binary.images and (image := binary.images[-1]).is_program):
        return ""
    try:
        with open_source(path) as source:
            end = image.offset + image.signature[0] if image.signature else source.size
            tail = source.read(max(0, end - _COOKIE_WITHIN), min(end, _COOKIE_WITHIN))
    except (OSError, DamageError):
        return ""
    at = tail.rfind(_COOKIE_MAGIC)
    if not 0 <= at <= len(tail) - _COOKIE.size:
        return ""
    name = os.fsdecode(_COOKIE.unpack_from(tail, at)[1].rstrip(b"\0"))
    return name if "ython" in name else ""
