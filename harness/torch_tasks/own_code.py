"""Copies as much of a user's source as a saved module needs. The rest, such as `build` and its data, stays behind."""

from __future__ import annotations

import ast
import collections
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from harness.contract.excerpts import bound_name, render, statements_for
from harness.worker.own_modules import file_of, imported_packages, is_own


def copy_own_code(wanted: Iterable[tuple[str, str]], copies: Mapping[str, str], folder: Path) -> list[str]:
    """Writes the user's modules into `folder`, cut down to the `wanted` names, each of which comes with its module.

    `copies` has the files that were read in place of the user's. Returns the installed packages that are needed too.
    """
    names: dict[str, set[str]] = collections.defaultdict(set)
    texts, waiting, packages = {}, list(wanted), set()
    while waiting:
        module, name = waiting.pop()
        if not (file := _own_file(module)):
            packages.add(module.partition(".")[0])
        elif name not in names[module]:
            names[module].add(name)
            source = importlib.util.decode_source(Path(copies.get(file, file)).read_bytes())
            statements = statements_for(tree := ast.parse(source), *names[module])
            is_package = Path(file).name == "__init__.py"
            waiting += _imported_by(statements, module if is_package else module.rpartition(".")[0], names[module])
            waiting += [(parent, "") for parent in _parents_of(module)]
            place = Path(*module.split("."), *["__init__"] * is_package).with_suffix(".py")
            texts[place] = _future_imports(tree) + _without_paths(render(source, statements, ()), statements)
    for place, text in texts.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / place).write_text(text + "\n", encoding="utf-8")
    return sorted(name for name, file in imported_packages().items() if name in packages and not is_own(file))


def without_folders(text: str) -> str:
    """Returns only the last part of a text that is a path on this machine, and any other text as it is."""
    # Unlike pathlib's, this function takes any text for a name.
    is_path = text.startswith("/") and text.count("/") > 1 and os.path.exists(text)  # noqa: PTH110
    return Path(text).name if is_path and not text.startswith(("/dev/", "/proc/", "/sys/")) else text


def _own_file(module: str) -> str | None:
    """Returns the source file of one of the user's modules. It may be one that only a branch not taken imports."""
    file = file_of(sys.modules.get(module))
    parent = module.rpartition(".")[0]
    if module not in sys.modules and (not parent or hasattr(sys.modules.get(parent), "__path__")):
        file = spec.origin if module and (spec := importlib.util.find_spec(module)) else None
    return file if file and file.endswith(".py") and is_own(file) else None


def _parents_of(module: str) -> Iterator[str]:
    while module := module.rpartition(".")[0]:
        yield module


def _imported_by(statements: list[ast.stmt], package: str, asked: set[str]) -> Iterator[tuple[str, str]]:
    """Yields each module that the statements import, with each name that they may use of it."""
    nodes = [node for each in statements for node in ast.walk(each)]
    attributes = [(ast.unparse(each.value), each.attr) for each in nodes if isinstance(each, ast.Attribute)]

    def used_through(prefix: str, module: str) -> Iterator[tuple[str, str]]:
        yield module, ""
        for owner, name in attributes:
            if f"{owner}.".startswith(f"{prefix}.") and all(map(str.isidentifier, owner.split("."))):
                yield module + owner[len(prefix) :], name

    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name, ""
                yield from used_through(bound_name(alias), alias.name if alias.asname else bound_name(alias))
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                if alias.name == "*":
                    used = asked | {each.id for each in nodes if isinstance(each, ast.Name)}
                    yield from ((module, name) for name in (*used, "__all__"))
                else:
                    yield module, alias.name
                    yield from used_through(bound_name(alias), f"{module}.{alias.name}")


def _future_imports(tree: ast.Module) -> str:
    """Returns the line that keeps annotations from being evaluated, if the file has such a line."""
    has_it = any(isinstance(each, ast.ImportFrom) and each.module == "__future__" for each in tree.body)
    return "from __future__ import annotations\n\n" if has_it else ""


def _without_paths(text: str, statements: list[ast.stmt]) -> str:
    """Cuts the folders off the paths in the code. Most are those of weights, which the saved module holds."""
    nodes = (node for each in statements for node in ast.walk(each))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    for each in sorted(texts, key=len, reverse=True):
        text = text.replace(each, without_folders(each))
    return text
