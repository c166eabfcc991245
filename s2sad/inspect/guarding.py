"""Finds the operations of a dump that meet a singular point on its example.

Those are written in their guarded form, in which zero times anything is zero and nothing raises.
All others stay plain, since that reads better. To tell them apart, the dump is run once with a
probe in place of each.
"""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from time import process_time
from typing import Any

import numpy as np

from s2sad.backends.python.program import Form, load
from s2sad.backends.python.syntax import never_raising
from s2sad.inspect.rehearsal import copied, silenced
from s2sad.ir.nodes import Call, Const, Function, walk
from s2sad.ir.subroutines import with_callees
from s2sad.runtime import chain, chain_matmul
from s2sad.runtime.structure import rebuild
from s2sad.support.failures import pass_on_interruption

PATIENCE = 2.0  # seconds of CPU time, after which the loops of the trial are stopped
_PLAIN = {id(chain): operator.mul, id(chain_matmul): operator.matmul}


class _OutOfTime(BaseException):
    """Ends a trial. The user's `except Exception` does not catch it."""


def guarded_text(
    functions: Iterable[Function],
    write: Callable[[], str],
    args: Sequence[Any],
    keywords: dict[str, Any],
) -> str:
    """Return `write()`, which prints the functions, with the guards that these arguments need."""
    pullbacks = [function.pullback for function in with_callees(functions) if function.pullback]
    operations = [op for region in pullbacks for op in walk(region) if isinstance(op, Call)]
    sites = [(op, op.callee) for op in operations if id(op.function) in _PLAIN or never_raising(op)]
    if not sites:
        return write()
    probes = [partial(_probe, op, op.function, never_raising(op)) for op, _ in sites]
    for k, (op, _) in enumerate(sites):
        op.callee = Const(Form(partial(_call_of_probe, k)))
    try:
        text = write()
    finally:
        for op, callee in sites:
            op.callee = callee
    _try_out(text, probes, args, keywords)
    return write()


def _call_of_probe(number: int, args: list[ast.expr]) -> ast.expr:
    return ast.Call(ast.Subscript(load("__probes__"), ast.Constant(number), ast.Load()), args, [])


def _probe(op: Call, function: Any, ufunc: Any, *args: Any) -> Any:
    """Compute the guarded form of an operation, and mark it if the plain form would not do."""
    guarded = (ufunc or function)(*args)
    try:
        plain = _PLAIN.get(id(function), function)(*args)
    except (ArithmeticError, ValueError):  # which is how `math` reports a domain error
        op.is_guarded = True
    else:
        op.is_guarded |= bool(np.any(np.isnan(plain) & ~np.isnan(guarded)))
    return guarded


def _try_out(text: str, probes: Sequence[Any], args: Sequence[Any], keywords: Any) -> None:
    """Call a dump's first function and its pullback. If that fails, no more is learned."""
    module, deadline = ast.parse(text), process_time() + PATIENCE
    entry = next(node.name for node in module.body if isinstance(node, ast.FunctionDef))
    for node in ast.walk(module):
        if isinstance(node, ast.For | ast.While):
            node.body[:0] = ast.parse("__tick__()").body

    def tick() -> None:
        if process_time() > deadline:
            raise _OutOfTime

    namespace: dict[str, Any] = {"__probes__": probes, "__tick__": tick}
    with silenced(), np.errstate(all="ignore"), contextlib.suppress(_OutOfTime):
        try:
            exec(compile(module, "<dump>", "exec"), namespace)
            function = namespace[entry]
            args, keywords, function.__kwdefaults__ = copied(
                (args, keywords, function.__kwdefaults__)
            )
            value, pullback = function(*args, **keywords)
            pullback(rebuild(value, lambda _, leaf: np.ones_like(leaf)[()]))
        except Exception as error:  # the user's function may well raise on an example
            pass_on_interruption(error)
