"""Finds what starts a bundle's programs, and which folders it puts on the loader's search path."""

import os
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from fixers.formats.binary import open_source, read_binary
from fixers.formats.image import DamageError
from fixers.install.shell_commands import Command, commands_of
from fixers.loaders.filesystem import is_within, names_in

_LONGEST_SCRIPT = 1 << 16
# PyInstaller's archive ends with this: its magic, four numbers, and the file name of Python's library.
_COOKIE = struct.Struct("!8s16x64s")
_COOKIE_MAGIC = b"MEI\x0c\x0b\x0a\x0b\x0e"
_COOKIE_WITHIN = 1 << 16


class Script(NamedTuple):
    """An executable file that starts with `#!`."""

    path: str
    command: tuple[str, ...]  # the words after `#!`
    text: str

    def commands(self, folder: str) -> list[Command]:
        """List what the script starts, if it is a shell's."""
        is_shell = not self.command or any(re.fullmatch(r"(.*/)?(ba|da|k|z)?sh", word) for word in self.command)
        return commands_of(self.path, self.text, folder) if is_shell else []


class Launcher(NamedTuple):
    """A script or a bootloader that prepares the way for other files."""

    path: str
    variables: dict[str, list[str]]  # the folders that it puts on each of the loader's search paths
    text: str = ""  # of a script
    libpython: str = ""  # of PyInstaller's bootloader
    contents: str | None = None  # where that finds its files; None if they are packed into it
    served: frozenset[str] = frozenset()  # the programs that a script starts with these variables
    unserved: frozenset[str] = frozenset()  # and those that it starts without them

    def starts(self, program: str) -> bool:
        """Tell whether a program inherits the launcher's variables."""
        if self.libpython:
            return program != self.path and self.contents is not None and is_within(program, self.contents)
        if program in self.served | self.unserved:
            return program not in self.unserved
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
    if len(os.fsencode(text)) == _LONGEST_SCRIPT:
        body = body.rpartition("\n")[0] + "\n$THE_REST"  # a command that can't be worked out
    return Script(path, tuple(re.findall(r"[^ \t]+", line)), re.sub(r"(?m)^\s*#.*", "", body))


def find_launchers(folder: str, scripts: list[Script], executables: list[str]) -> list[Launcher]:
    """List a bundle's PyInstaller bootloaders, and its scripts that set a search path."""
    by_scripts = (launcher for script in scripts for launcher in _script_launchers(script, folder))
    return [*filter(None, map(_bootloader, executables)), *by_scripts]


def _script_launchers(script: Script, folder: str) -> Iterator[Launcher]:
    """Yield a launcher for each set of search paths with which a script starts something."""
    commands = script.commands(folder)
    runs = [(os.path.realpath(each.program) if each.is_inside else "", each.search_paths) for each in commands]
    for paths in {str(paths): paths for _, paths in runs if paths}.values():
        served = frozenset(program for program, own in runs if own == paths)
        unserved = frozenset(program for program, own in runs if program not in served or not own)
        yield Launcher(script.path, paths, script.text, served=served, unserved=unserved)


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
