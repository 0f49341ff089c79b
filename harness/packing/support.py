"""Copies into a pack those of Rigbench's own modules that its commands, or its adapter, import."""

import ast
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.packed.manifest import INFERENCE, MODEL, SUPPORT
from harness.system.locations import PACKAGE

_COMMANDS = ("harness.packed.__main__", "harness.packed.check")


def own_sources(pack: Path) -> list[Path]:
    """Lists inference.py, and the code that lies among the model's files."""
    return [pack / INFERENCE, *sorted((pack / MODEL).rglob("*.py"))]


def copy_support(pack: Path) -> None:
    """Fills the pack's support/."""
    wanted, copied = [*_COMMANDS, *imports_in(own_sources(pack))], set()
    while wanted:
        inside = Path(*wanted.pop().split(".")).with_suffix(".py")
        if inside.parts[0] == "harness" and inside not in copied and (file := PACKAGE.parent / inside).is_file():
            copied.add(inside)
            (target := pack / SUPPORT / inside).parent.mkdir(parents=True, exist_ok=True)
            for folder in inside.parents[:-1]:
                (pack / SUPPORT / folder / "__init__.py").touch()
            shutil.copyfile(file, target)
            wanted += imports_in([file])


def imports_in(files: Iterable[Path], *, only_at_the_top: bool = False) -> Iterator[str]:
    """Yields the full name of all that these files import, which may be a module or a name in one."""
    for tree in (ast.parse(file.read_bytes()) for file in files):
        for node in tree.body if only_at_the_top else ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield from (node.module, *(f"{node.module}.{each.name}" for each in node.names))
