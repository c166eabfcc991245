"""Makes a failing program smaller for as long as it fails in the same way."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from random_programs.calls import Call


def _smaller(node: ast.AST) -> Iterator[None]:
    """Change a tree in place, pausing at each smaller form. Statements go before their parts."""
    for name, field in ast.iter_fields(node):
        if isinstance(field, list) and field and isinstance(field[0], ast.stmt):
            for k, statement in reversed(list(enumerate(field))):
                inner = (getattr(statement, part, None) for part in ("body", "orelse"))
                for replacement in ([], *filter(None, inner)):
                    setattr(node, name, field[:k] + replacement + field[k + 1 :])
                    yield
            setattr(node, name, field)
    is_while = isinstance(node, ast.While)  # its test is what makes it end
    for child in node.body if is_while else ast.iter_child_nodes(node):
        yield from _smaller(child)
    for name, field in ast.iter_fields(node):
        if isinstance(field, ast.expr) and name != "func" and not is_while:
            for part in ast.iter_child_nodes(field):
                if isinstance(part, ast.expr):
                    setattr(node, name, part)
                    yield
            setattr(node, name, field)


def _is_valid(text: str) -> bool:
    try:
        compile(text, "<candidate>", "exec")
    except SyntaxError:
        return False
    return True


def shrink(text: str, fails: Callable[[str], bool]) -> str:
    """After a success the search goes on from the same place, and ends with a fruitless round."""
    start, is_fruitful = 0, False
    while True:
        function = ast.parse(text).body[0]
        for count, _ in enumerate(_smaller(function)):
            if count >= start and _is_valid(smaller := ast.unparse(function)) and fails(smaller):
                text, start, is_fruitful = smaller, count, True
                break
        else:
            if not is_fruitful:
                return text
            start, is_fruitful = 0, False


def shrink_calls(calls: list[Call], fails: Callable[[list[Call]], bool]) -> list[Call]:
    """Leave calls out, and make those that remain more usual."""
    while True:
        fewer = [calls[:k] + calls[k + 1 :] for k in range(len(calls))]
        simpler = [
            [*calls[:k], other, *calls[k + 1 :]]
            for k, call in enumerate(calls)
            for other in call.simpler()
        ]
        if (smaller := next(filter(fails, fewer + simpler), None)) is None:
            return calls
        calls = smaller
