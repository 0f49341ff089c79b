"""Which native files are in the process by the time a module loads, from reading Python sources, never running them.

Many packages lean on this: torchaudio has no path to torch's libraries, and works because it imports torch first.
Sources are scanned with patterns, as parsing all that `import torch` reaches would take seconds.
"""

import os
import re
from collections.abc import Iterator

from fixers.install.inventory import has_library_name, module_name
from fixers.install.layout import Layout, ancestors
from fixers.loaders.filesystem import is_within

_LARGEST_SOURCE = 4 << 20
_LONG_STRING = re.compile(r"\"\"\".*?\"\"\"|'''.*?'''", re.DOTALL)
_COMMENT = re.compile(r"#[^\n]*")
_IMPORT = re.compile(
    r"(?:\n|; |try: )([ \t]*)(?:import +([\w., ]+)|from +(\.*) *([\w.]*) +import *(?:\(([^()]*)\)|([\w, *]+)))"
)
_NOT_RUN_ON_IMPORT = re.compile(r"(async )?def |class |\)|if (\w+\.)?_?TYPE_CHECKING|if __name__")
_OPENS_LIBRARIES = re.compile(r"CDLL|LoadLibrary|load_lib|dlopen")
_QUOTED_STEM = re.compile(r"[\"'/]([\w+-]+)(?:\.(?:so|dylib|\d)[\w.*]*)?(?=[\"'{])")


class ImportOrder:
    def __init__(self, layout: Layout, natives: list[str]) -> None:
        self._layout = layout
        self._extensions: dict[str, str] = {}  # path without suffix -> path
        self._libraries: dict[str | None, dict[str, str]] = {}  # package -> stem -> path
        self._packages_with_extensions = set()
        for path in natives:
            folder, leaf = os.path.split(path)
            package = layout.package_of(path)
            if name := module_name(path):
                self._extensions[f"{folder}/{name}"] = path
                self._packages_with_extensions.add(package)
            if has_library_name(leaf) and package:
                self._libraries.setdefault(package, {})[leaf.partition(".")[0]] = path
        self._modules: dict[str, str | None] = {}
        self._steps: dict[str, list[str]] = {}
        self._sequences: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._users: dict[str, dict[str, str]] = {}

    def routes_to(self, path: str) -> Iterator[tuple[str, ...]]:
        """The native files in the order of loading: on importing `path`'s package, then a module that uses `path`."""
        package = self._layout.package_of(path)
        if package is None:
            return
        direct = self.on_importing_package_of(path)
        yield direct
        if path not in direct and (user := self._users_in(package).get(path)):
            yield self._sequence((*self._initialisers(user), user))

    def on_importing_package_of(self, path: str) -> tuple[str, ...]:
        return self._sequence(self._initialisers(path))

    def _initialisers(self, path: str) -> tuple[str, ...]:
        package = self._layout.package_of(path)
        folders = [folder for folder in ancestors(path) if package and is_within(folder, package)]
        return tuple(file for folder in reversed(folders) if (file := self._file_of(folder)))

    def _sequence(self, starts: tuple[str, ...]) -> tuple[str, ...]:
        if starts not in self._sequences:
            seen: dict[str, None] = {}
            stack = list(reversed(starts))
            while stack:
                if (path := stack.pop()) not in seen:
                    seen[path] = None
                    stack += reversed(self._steps_of(path) if path.endswith(".py") else ())
            self._sequences[starts] = tuple(path for path in seen if not path.endswith(".py"))
        return self._sequences[starts]

    def _users_in(self, package: str) -> dict[str, str]:
        """File -> the first source in the package that imports or opens it."""
        if package not in self._users:
            users = self._users[package] = {}
            for folder, subfolders, names in os.walk(package):
                subfolders[:] = sorted(set(subfolders) - {"tests", "test", "__pycache__", "include"})
                for source in sorted(f"{folder}/{name}" for name in names if name.endswith(".py")):
                    for step in self._steps_of(source):
                        users.setdefault(step, source)
        return self._users[package]

    def _file_of(self, module: str) -> str | None:
        """The file that runs when a module, given as a path without suffix, is imported."""
        if module not in self._modules:
            choices = (f"{module}/__init__", module)
            files = (self._extensions.get(choice) or f"{choice}.py" for choice in choices)
            self._modules[module] = next(filter(os.path.isfile, files), None)
        return self._modules[module]

    def _steps_of(self, source: str) -> list[str]:
        """The files that running `source` imports or opens, in order."""
        if source not in self._steps:
            text = _code_of(source)
            steps = sorted(
                [*self._imports(source, text), *self._opened_libraries(source, text)], key=lambda step: step[0]
            )
            self._steps[source] = [path for _, path in steps]
        return self._steps[source]

    def _imports(self, source: str, text: str) -> Iterator[tuple[int, str]]:
        site = self._layout.site_of(source)
        for match in _IMPORT.finditer(text):
            indent, plain, dots, parent, in_brackets, in_line = match.groups()
            if indent and not _runs_on_import(text, match.start()):
                continue
            base = source
            for _ in dots or "":
                base = os.path.dirname(base)
            for item in filter(str.strip, (plain or in_brackets or in_line or "").split(",")):
                module = base if dots else site
                for part in filter(None, f"{parent or ''}.{item.split()[0]}".split(".")):
                    module = f"{module}/{part}"
                    if file := self._file_of(module):
                        yield match.start(), file

    def _opened_libraries(self, source: str, text: str) -> Iterator[tuple[int, str]]:
        package = self._layout.package_of(source)
        libraries = self._libraries.get(package)
        if not libraries or not (call := _OPENS_LIBRARIES.search(text)):
            return
        named = [(match.start(), libraries[match[1]]) for match in _QUOTED_STEM.finditer(text) if match[1] in libraries]
        yield from named
        if not named and package not in self._packages_with_extensions and len(libraries) == 1:
            # A package that exists to carry one library needs no name for it.
            yield call.start(), next(iter(libraries.values()))


def _code_of(source: str) -> str:
    try:
        if not os.path.isfile(source):
            return ""
        with open(source, encoding="utf-8", errors="replace") as file:
            text = file.read(_LARGEST_SOURCE)
    except OSError:
        return ""
    return "\n" + _COMMENT.sub("", _LONG_STRING.sub('""', text)).replace("\\\n", " ")


def _runs_on_import(text: str, position: int) -> bool:
    """Whether the unindented statement above `position` runs its body at once."""
    while position > 0:
        position = text.rfind("\n", 0, position)
        if not text[position + 1].isspace():
            return not _NOT_RUN_ON_IMPORT.match(text, position + 1)
    return True
