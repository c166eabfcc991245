"""Copies the source of s2sad's own functions and classes into a dump."""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from s2sad.backends.python.stand_ins import STAND_INS
from s2sad.support.identity import is_own


def has_source(value: Any) -> bool:
    plain = inspect.unwrap(value) if callable(value) else value
    return (
        isinstance(plain, FunctionType | type) and is_own(plain) and plain.__name__.isidentifier()
    )


def copied(helper: Any, name: str, spell: Callable[[Any], ast.expr]) -> ast.stmt:
    """Return a definition without annotations. `spell` writes each global that it reads."""
    helper = inspect.unwrap(STAND_INS.get(helper.__name__, helper))
    if isinstance(helper, type) and issubclass(helper, Exception):
        return ast.parse(f"class {name}(Exception): pass").body[0]
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(helper))).body
    assert isinstance(definition, ast.FunctionDef | ast.ClassDef)
    definition.name, outside = name, dict(vars(sys.modules[helper.__module__]))
    if isinstance(definition, ast.FunctionDef):
        definition.decorator_list = []  # these register rules
        cells = zip(helper.__code__.co_freevars, helper.__closure__ or ())
        outside = helper.__globals__ | {name: cell.cell_contents for name, cell in cells}
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
            outside.pop(node.arg, None)
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.AnnAssign):
            node.annotation = ast.Name("object", ast.Load())
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            outside.pop(node.id, None)

    class Respell(ast.NodeTransformer):
        def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
            owner = outside.get(node.value.id) if isinstance(node.value, ast.Name) else None
            if isinstance(owner, ModuleType) and is_own(owner):
                return spell(getattr(owner, node.attr))
            return self.generic_visit(node)

        def visit_Name(self, node: ast.Name) -> ast.AST:
            return spell(outside[node.id]) if node.id in outside else node

    return ast.fix_missing_locations(Respell().generic_visit(definition))  # type: ignore[return-value]
