"""Tells the syntax that the front end knows from what a later Python has added.

gast leaves out a node or a field that it does not know, which would change the program.
"""

from __future__ import annotations

import ast

import gast


def unknown_syntax(definition: ast.AST) -> tuple[str, int] | None:
    """Return the name of some syntax in a definition that gast would drop, and its line."""
    pending = [(definition, 0)]
    while pending:
        node, line = pending.pop()
        name, line = type(node).__name__, getattr(node, "lineno", line)
        if not isinstance(node, ast.arg):  # gast makes a Name of it
            if not hasattr(gast, name):
                return name, line
            for field, value in ast.iter_fields(node):
                if value and field not in getattr(gast, name)._fields:
                    return f"{name} with {field}", line
        pending += ((child, line) for child in ast.iter_child_nodes(node))
    return None
