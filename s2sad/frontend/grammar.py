"""Tells the syntax that the front end knows from what a later Python has added.

gast leaves out a node or a field that it does not know, which would change the program.
"""

from __future__ import annotations

import ast
from functools import cache

import gast


def unknown_syntax(definition: ast.AST) -> tuple[str, int] | None:
    """Return the name of some syntax in a definition that gast would drop, and its line."""
    pending = [(definition, 0)]
    while pending:
        node, line = pending.pop()
        name, line = type(node).__name__, getattr(node, "lineno", line)
        if (fields := _unknown_fields(name, node._fields)) is None:
            return name, line
        for field in fields:
            if getattr(node, field, None):
                return f"{name} with {field}", line
        for child in children(node):
            pending.append((child, line))
    return None


def is_known(kind: type[ast.AST]) -> bool:
    """Tell whether gast has a kind of node, with all of its fields."""
    return _unknown_fields(kind.__name__, kind._fields) == []


def children(node: ast.AST) -> list[ast.AST]:
    """Return what `ast.iter_child_nodes` yields, in a third of the time."""
    found: list[ast.AST] = []
    for field in node._fields:
        part = getattr(node, field, None)
        if isinstance(part, ast.AST):
            found.append(part)
        elif type(part) is list:
            found += [item for item in part if isinstance(item, ast.AST)]
    return found


@cache
def _unknown_fields(name: str, fields: tuple[str, ...]) -> list[str] | None:
    """Return the fields of a kind of node that gast lacks; None if it lacks the kind."""
    if name == "arg":  # gast makes a Name of it
        return []
    twin = getattr(gast, name, None)
    return twin and [field for field in fields if field not in twin._fields]
