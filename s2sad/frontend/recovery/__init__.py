"""Recovers the source of a function from its bytecode, as far as Python's compiler allows.

    code -> flow graph -> the graph without idioms -> statements -> text

Reading the graph is guesswork. What makes it safe is that the text is compiled again, and counts
only if that code is equivalent to the live code (`comparing.py`).

No library serves. uncompyle6 and decompyle3 end before Python 3.11. depyf is made for the code
that PyTorch writes: it turns a `while` loop into an `if`, and what it gives for ordinary
functions seldom compiles to their bytecode, so that it cannot be checked.
"""

from __future__ import annotations

import ast
import inspect
from types import CodeType
from typing import NamedTuple

from s2sad.frontend.bytecode import nested_code
from s2sad.frontend.recovery import syntax
from s2sad.frontend.recovery.comparing import twins_within
from s2sad.frontend.recovery.control import statements_of
from s2sad.frontend.recovery.flow import Unrecoverable
from s2sad.support.background import ignoring_warnings

__all__ = ["Recovered", "Unrecoverable", "recover"]

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# What comes of a wrong guess: a step that is missing, syntax of the wrong kind, or bad text.
_MISREADINGS = (
    StopIteration,
    RuntimeError,
    LookupError,
    AttributeError,
    TypeError,
    ValueError,
    SyntaxError,
)


class Recovered(NamedTuple):
    """Source that was recovered from a code object, and what it compiles to."""

    text: str
    tree: ast.Module
    module: CodeType  # the compiled text
    code: CodeType  # the function in it
    twins: list[tuple[CodeType, CodeType]]  # the functions that it creates, and their live code
    origins: dict[int, int]  # for lines of the text, their lines in the lost source


def recover(code: CodeType) -> Recovered:
    """Return source that does what a code object does, or raise `Unrecoverable`."""
    if code.co_flags & _ASYNC:
        raise Unrecoverable("it is async")
    if not code.co_flags & inspect.CO_NEWLOCALS:
        raise Unrecoverable("it is not a function")
    reason = "it has a form that is not known"
    for merging in True, False:  # code that was compiled from a syntax tree may have no places
        try:
            if found := _checked(code, _module(code, statements_of(code, merging))):
                return found
        except Unrecoverable as error:
            reason = str(error)
        except _MISREADINGS:
            continue
    raise Unrecoverable(reason)


def _module(code: CodeType, body: list[syntax.Node]) -> ast.Module:
    """Return a module whose last function is the recovered one, inside another if it has cells."""
    node: syntax.Node = syntax.function(code, body)
    if isinstance(node, ast.GeneratorExp):  # its first iterable is an argument
        node.generators[0].iter = ast.Constant(...)
    node = ast.Expr(node) if isinstance(node, ast.expr) else node
    node.lineno = code.co_firstlineno
    if code.co_freevars:
        outer: syntax.Node = ast.parse(f"def enclosing({', '.join(code.co_freevars)}): 0").body[0]
        is_global = isinstance(node, ast.FunctionDef) and node.name not in code.co_freevars
        outer.body, outer.lineno = [ast.Global([node.name]), node] if is_global else [node], 0
        node = outer
    return ast.Module([syntax.Literals().visit(node)], [])


def _checked(code: CodeType, draft: ast.Module) -> Recovered | None:
    text = ast.unparse(draft) + "\n"
    with ignoring_warnings():
        tree = ast.parse(text)
        module = compile(text, "", "exec", dont_inherit=True, optimize=0)
    fresh = nested_code(module)[-1]
    fresh = nested_code(fresh)[-1] if code.co_freevars else fresh
    if (twins := twins_within(fresh, code)) is None:
        return None
    origins = {
        new.lineno: line
        for old, new in zip(_statements(draft), _statements(tree))
        if (line := getattr(old, "lineno", 0))
    }
    return Recovered(text, tree, module, fresh, twins, origins)


def _statements(tree: ast.Module) -> list[ast.stmt | ast.ExceptHandler]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.ExceptHandler)]
