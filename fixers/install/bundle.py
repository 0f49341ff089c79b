"""Walks a folder that is to be self-contained, and finds its Pythons, symlinks, scripts and launchers."""

import os
import re
from functools import cached_property

from fixers.install.launchers import Launcher, Script, find_launchers, read_script
from fixers.install.layout import STATE_FOLDER, Layout
from fixers.loaders.filesystem import is_within, names_in, text_of

_PYTHON = re.compile(r"python(3(\.\d+t?)?)?")
_PYTHONS_LIBRARY = re.compile(r"/(lib(64)?/python3[.\d]*t?|site-packages)/")
_SKIPPED_FOLDERS = frozenset({STATE_FOLDER, "__pycache__", ".git"})


class Bundle:
    """A folder that is to run on a host with nothing but its system."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.links: list[str] = []
        self.scripts: list[Script] = []
        self.executables: list[str] = []  # the other files that may be started, outside Python's library
        self.path_files: list[str] = []  # with which Python's site folders add others
        self.pythons: dict[str, str | None] = {}  # each prefix or venv, with its program
        self._walk()

    def _walk(self) -> None:
        folders = [self.folder]
        for folder in folders:
            try:
                with os.scandir(folder) as listing:
                    entries = {entry.name: entry for entry in listing}
            except OSError:
                continue  # The walk for native files reports it.
            is_library = self.is_in_pythons_library(f"{folder}/")
            python = _python_in(folder) if "bin" in entries and not is_library else None
            if python or "pyvenv.cfg" in entries or "conda-meta" in entries:
                self.pythons[folder] = python
            for name, entry in sorted(entries.items()):
                if entry.is_symlink():
                    self.links.append(entry.path)
                elif entry.is_dir():
                    is_condas_cache = name == "pkgs" and "conda-meta" in entries
                    folders += [] if name in _SKIPPED_FOLDERS or is_condas_cache else [entry.path]
                elif name.endswith((".pth", ".egg-link")) and folder.endswith("-packages"):
                    self.path_files.append(entry.path)
                # A module is imported, whatever its first line and its mode say.
                elif not (is_library and name.endswith((".py", ".pyi", ".h"))) and _is_executable(entry):
                    if script := read_script(entry.path):
                        self.scripts.append(script)
                    elif not is_library:
                        self.executables.append(entry.path)

    def is_in_pythons_library(self, path: str) -> bool:
        """Tell whether a file belongs to Python's standard library or to an installed package."""
        return _PYTHONS_LIBRARY.search(path, len(self.folder)) is not None

    @cached_property
    def launchers(self) -> list[Launcher]:
        scripts = [script for script in self.scripts if not self.is_in_pythons_library(script.path)]
        return find_launchers(self.folder, scripts, self.executables)

    @cached_property
    def layouts(self) -> list[Layout]:
        """The parts that are judged apart: each Python with its packages, and last what lies around them."""
        homes = dict(reversed(self.pythons.items()))
        homes.setdefault(self.folder, next(filter(None, self.pythons.values()), None))
        return [Layout(home, self.folder, home, python, is_bundled=True) for home, python in homes.items()]

    def variables_for(self, program: str | None) -> dict[str, str]:
        """Return the search paths that launchers set for a program, or with None for whatever opens the libraries."""
        folders: dict[str, list[str]] = {}
        for launcher in self.launchers:
            for name, added in launcher.variables.items() if program is None or launcher.starts(program) else ():
                folders.setdefault(name, []).extend(added)
        return {name: ":".join(added) for name, added in folders.items()}

    def main_program(self, programs: list[str]) -> str | None:
        """Choose the program that plug-ins are loaded into: a bootloader, an app's own, or the only one."""
        bootloaders = [launcher.path for launcher in self.launchers if launcher.libpython]
        of_apps = sorted(filter(_is_apps_own, programs), key=lambda path: path.count("/"))
        return next(iter(bootloaders or of_apps or (programs if len(programs) == 1 else ())), None)

    def is_loose(self, path: str) -> bool:
        """Tell whether a file lies outside every Python of the folder."""
        return not any(is_within(path, prefix) for prefix in self.pythons)


def _is_apps_own(program: str) -> bool:
    contents, is_in_app, name = program.rpartition("/Contents/MacOS/")
    if not is_in_app:
        return False
    listed = re.search(r">CFBundleExecutable</key>\s*<string>([^<]*)", text_of(f"{contents}/Contents/Info.plist"))
    return listed is None or listed[1] == name


def _is_executable(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_file() and bool(entry.stat().st_mode & 0o111)
    except OSError:
        return False


def _python_in(prefix: str) -> str | None:
    paths = (f"{prefix}/bin/{name}" for name in names_in(f"{prefix}/bin") if _PYTHON.fullmatch(name))
    # `python3.1` is conda's symlink to any later version, and a wrapper script is no Python.
    return next((path for path in sorted(paths, key=len, reverse=True) if not read_script(path)), None)
