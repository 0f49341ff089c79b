"""Puts a pack's inference.py together from the runtime's code and from parts."""

import ast
import itertools
import pprint
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from harness.system.locations import PACKAGE

_FOLDER = 'MODEL = Path(__file__).parent / "model"'
_FUTURE = "from __future__ import annotations"
_WIDTH = 120


class Part(NamedTuple):
    """Source code, with the values for its constants."""

    source: str
    constants: Mapping[str, Any]


def shipped_part(name: str, **constants: Any) -> Part:
    """Returns a part from harness/packed/parts."""
    return Part((PACKAGE / "packed" / "parts" / f"{name}.py").read_text(encoding="utf-8"), constants)


def assemble(docstring: str, runtime: Sequence[str], parts: Sequence[Part]) -> str:
    """Returns the file's text. The runtime's lines come first and keep their order, since they set its variables."""
    imports, bodies = {"from pathlib import Path", *filter(_is_standard_import, runtime)}, []
    for own, body in map(_split, parts):
        imports.update(own)
        bodies.append(body)
    imports -= {_FUTURE, *(line for line in runtime if not _is_standard_import(line))}
    standard = set(filter(_is_standard_import, imports))
    code = "\n".join(line for line in runtime if line not in standard).strip()
    head = "\n\n".join([f'"""{docstring}"""', _FUTURE, _joined(standard), _FOLDER, code])
    return "\n\n\n".join(filter(None, [head.rstrip(), _joined(imports - standard), *bodies])) + "\n"


def _is_standard_import(line: str) -> bool:
    return line.startswith(("import ", "from ")) and line.split()[1].partition(".")[0] in sys.stdlib_module_names


def _joined(imports: set[str]) -> str:
    """Writes imports in the usual order, with one line for all the names from a module."""
    named = sorted(line.partition(" import ")[::2] for line in imports if line.startswith("from "))
    groups = itertools.groupby(named, key=lambda each: each[0])
    merged = [f"{start} import {', '.join(name for _, name in group)}" for start, group in groups]
    return "\n".join([*sorted(line for line in imports if line.startswith("import ")), *merged])


def _split(part: Part) -> tuple[list[str], str]:
    """Returns a part's leading imports, and the rest with its constants filled in."""
    lines, statements = part.source.splitlines(), ast.parse(part.source).body
    imports: list[str] = []
    start = 0
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            imports += _single_imports(statement)
        elif not _is_only_for_reading(statement):
            break
        start = statement.end_lineno or start
    for statement in reversed(statements):
        if (name := _assigned_name(statement)) in part.constants:
            value = pprint.pformat(part.constants[name], width=_WIDTH - 4, compact=True, sort_dicts=False)
            lines[statement.lineno - 1 : statement.end_lineno] = [f"{name} = {value}"]
    body = "\n".join(line for line in lines[start:] if line != _FOLDER)
    return [each for each in imports if not each.endswith("TYPE_CHECKING")], body.strip("\n")


def _single_imports(statement: ast.Import | ast.ImportFrom) -> list[str]:
    """Returns one line for each name that a statement imports."""
    start = f"from {statement.module} import" if isinstance(statement, ast.ImportFrom) else "import"
    return [f"{start} {ast.unparse(each)}" for each in statement.names]


def _is_only_for_reading(statement: ast.stmt) -> bool:
    """Tells whether a statement is a docstring, or tells a type checker what the other parts define."""
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test) == "TYPE_CHECKING"
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _assigned_name(statement: ast.stmt) -> str:
    target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
    return target.id if isinstance(target, ast.Name) else ""
