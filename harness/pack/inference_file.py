"""Puts a pack's inference.py together from the runtime's code and from parts."""

import ast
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
    """Returns the file's text. The runtime's lines come first and stay as they are, since they set its variables."""
    imports, bodies = {"from pathlib import Path"}, []
    for part in parts:
        own, body = _split(part)
        imports.update(own)
        bodies.append(body)
    ordered = sorted(imports - {_FUTURE, *runtime}, key=lambda line: (line.startswith("from"), line.lower()))
    standard = [line for line in ordered if line.split()[1].partition(".")[0] in sys.stdlib_module_names]
    others = [line for line in ordered if line not in standard]
    head = "\n\n".join([f'"""{docstring}"""', _FUTURE, "\n".join(standard), _FOLDER, "\n".join(runtime)])
    return "\n\n\n".join(filter(None, [head.rstrip(), "\n".join(others), *bodies])) + "\n"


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
