"""Converts Python's syntax tree to gast's, with a short cut for the commonest nodes."""

from __future__ import annotations

import ast
from typing import Any

import gast
from gast.ast3 import Ast3ToGAst

_OPERATORS = (*ast.operator.__subclasses__(), *ast.unaryop.__subclasses__(), ast.Load, ast.Store)
_SHARED = {cls: getattr(gast, cls.__name__)() for cls in _OPERATORS if hasattr(gast, cls.__name__)}
# These have the same fields in both trees, but for those that gast adds.
_ALIKE: dict[type, tuple[Any, dict[str, None]]] = {
    ast.Name: (gast.Name, {"annotation": None, "type_comment": None}),
    **{
        cls: (getattr(gast, cls.__name__), {})
        for cls in (ast.Constant, ast.BinOp, ast.UnaryOp, ast.Call, ast.Attribute, ast.Subscript)
        if cls._fields == getattr(gast, cls.__name__)._fields
    },
}


class _Converter(Ast3ToGAst):  # type: ignore[misc]
    """A converter like gast's own, which copies the commonest nodes directly."""

    def visit(self, node: ast.AST) -> Any:
        if (alike := _ALIKE.get(type(node))) is None:
            return _SHARED.get(type(node)) or super().visit(node)
        cls, added = alike
        twin = cls.__new__(cls)
        twin.__dict__ = parts = node.__dict__ | added
        for field in node._fields:
            if isinstance(part := parts.get(field), ast.AST):
                parts[field] = _SHARED.get(type(part)) or self.visit(part)
            elif type(part) is list:
                parts[field] = list(map(self.visit, part))
        return twin


def to_gast(node: ast.AST) -> Any:
    return _Converter().visit(node)
