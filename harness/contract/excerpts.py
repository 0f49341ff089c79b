"""Cuts functions and classes out of a Python file, with the top-level statements that they need."""

from __future__ import annotations

import ast
import builtins
import symtable
from collections.abc import Collection, Iterator

_IMPORTS = (ast.Import, ast.ImportFrom)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def bound_name(alias: ast.alias) -> str:
    """Returns the name that an import binds."""
    return alias.asname or alias.name.partition(".")[0]


def _symbols(statement: ast.stmt) -> Iterator[tuple[symtable.Symbol, bool]]:
    """Yields the module's names in a statement, each with whether the statement itself, and no inner scope, has it."""
    tables = [top := symtable.symtable(ast.unparse(statement), "", "exec")]
    for table in tables:
        tables += table.get_children()
        yield from ((each, table is top) for each in table.get_symbols() if table is top or each.is_global())


def names_bound(statement: ast.stmt) -> set[str]:
    """Returns the module's names that a statement binds."""
    return {
        each.get_name() for each, is_top in _symbols(statement) if is_top and (each.is_assigned() or each.is_imported())
    }


def _names_read(statement: ast.stmt) -> set[str]:
    return {each.get_name() for each, _ in _symbols(statement) if each.is_referenced()}


def _names_changed(statement: ast.stmt) -> set[str]:
    """Returns the names whose values a statement may change, as `table[word] = 1` and `fill(table)` do."""
    if isinstance(statement, _DEFINITIONS):
        return set()
    changed: list[ast.expr] = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            changed.append(node)
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            is_function = isinstance(call.func, ast.Name) and not hasattr(builtins, call.func.id)
            changed += [call.func, *(call.args if is_function else ())]
    names = set()
    for each in changed:
        while isinstance(each, ast.Attribute | ast.Subscript | ast.Call):
            each = each.func if isinstance(each, ast.Call) else each.value
        names |= {each.id} if isinstance(each, ast.Name) else set()
    return names


def _runs_only_as_a_script(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)


def statements_for(module: ast.Module, *names: str) -> list[ast.stmt]:
    """Returns the statements that define these names and all that they use, in their order. Imports keep only that."""
    body = [each for each in module.body if not _runs_only_as_a_script(each)]
    bound = {each: names_bound(each) for each in body}
    imported = {name for each in body if isinstance(each, _IMPORTS) for name in bound[each]}
    # A call such as `register()` fills the tables that its function changes. One into a library is left out.
    changed_by_calling = {
        each.name: {name for inner in each.body for name in _names_changed(inner)} & _names_read(each)
        | {symbol.get_name() for symbol, is_top in _symbols(each) if not is_top and symbol.is_assigned()}
        for each in body
        if isinstance(each, ast.FunctionDef)
    }
    effects = {}
    for each in body:
        changed = _names_changed(each) - imported
        effects[each] = bound[each].union(
            changed - changed_by_calling.keys(), *(changed_by_calling.get(name, ()) for name in changed)
        )
    needed, kept = set(names), set[ast.stmt]()
    while further := [each for each in body if each not in kept and effects[each] & needed]:
        kept.update(further)
        needed.update(*map(_names_read, further))
    # Only a star can have bound the names that are left.
    if needed.difference(*bound.values(), dir(builtins), ["__file__"]):
        needed.add("*")
    for each in body:
        if isinstance(each, _IMPORTS):
            each.names = [alias for alias in each.names if bound_name(alias) in needed]
            kept |= {each} if each.names else set()
    return [each for each in body if each in kept]


class _Renamer(ast.NodeTransformer):
    """Gives some of a module's names others. A function's parameters keep theirs, since callers may use them."""

    def __init__(self, names: dict[str, str]) -> None:
        self._names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        node.id = self._names.get(node.id, node.id)
        return node

    def visit_Global(self, node: ast.Global) -> ast.AST:
        node.names = [self._names.get(each, each) for each in node.names]
        return node

    def visit_alias(self, node: ast.alias) -> ast.AST:
        node.asname = self._names.get(bound_name(node), node.asname)
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, (*_DEFINITIONS, ast.Lambda)):
            return super().generic_visit(node)
        if not isinstance(node, ast.Lambda):
            node.name = self._names.get(node.name, node.name)
        if isinstance(node, ast.ClassDef):
            own = {name for each in node.body for name in names_bound(each)}
        else:
            own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        outer, inner = self, _Renamer({old: new for old, new in self._names.items() if old not in own})
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.ClassDef) and isinstance(child, _DEFINITIONS):
                # A method keeps its name, and its body doesn't see the class's names.
                name = child.name
                outer.visit(child)
                child.name = name
            else:
                (outer if isinstance(child, ast.arguments) else inner).visit(child)
        return node


def render(source: str, statements: list[ast.stmt], renamed: Collection[str]) -> str:
    """Returns the statements as the user wrote them, with their comments, but for the names that must give way."""
    lines = source.split("\n")
    renamer = _Renamer({name: f"OWN_{name}" if name.isupper() else f"own_{name}" for name in renamed})
    pieces, gap = list[str](), ""
    for each in statements:
        before = ast.dump(each)
        first = min(node.lineno for node in (each, *getattr(each, "decorator_list", ())))
        text = "\n".join(lines[first - 1 : each.end_lineno])
        # This also covers an import that has lost names, and a line with several statements.
        if ast.dump(renamer.visit(each)) != before or not _is_just(text, before):
            text = ast.unparse(each)
        is_block = isinstance(each, _DEFINITIONS)
        pieces += ["\n\n\n" if is_block and pieces else gap, text]
        gap = "\n\n\n" if is_block else "\n"
    return "".join(pieces)


def _is_just(text: str, dumped: str) -> bool:
    try:
        return [ast.dump(each) for each in ast.parse(text).body] == [dumped]
    except SyntaxError:
        return False
