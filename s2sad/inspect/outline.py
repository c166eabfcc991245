"""The dump of a function that is dispatched, with what only the dispatcher needs left out."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from s2sad.interpreter.instrumenting import (
    Plan,
    enter_try,
    instrument,
    iterator_of,
    leave_try,
    ran_dispatched,
    unwatched,
)
from s2sad.ir import language
from s2sad.ir.nodes import Call, Const, Function, If, Outlined, Region, Value, is_const, replaced


def outline(untyped: Function, namespace: dict[str, Any]) -> Function:
    """Each loop appears once, as it runs if it cannot be compiled, and libraries by their names."""
    function = instrument(Plan(untyped))
    _tidy(function.body, function.body.params[0], namespace, {})
    return function


def _tidy(
    region: Region, call: Value, namespace: dict[str, Any], known: dict[Value, Value]
) -> None:
    pending, region.operations = region.operations[::-1], []
    while pending:
        op = pending.pop()
        op.rewrite_operands(lambda value: replaced(value, known))
        for inner in op.regions:
            _tidy(inner, call, namespace, known)
        args = op.args if isinstance(op, Call) else []
        if args and is_const(args[0], unwatched):
            del args[0]
        constants: list[Any] = [getattr(arg, "value", None) for arg in args] + [None] * 3
        first, second, third = constants[:3]
        if isinstance(first, Outlined):  # then come the test of its outcome, and the branch on that
            _, branch = pending.pop(), pending.pop()
            assert isinstance(branch, If)
            _tidy(branch.then, call, namespace, known)
            region.operations += branch.then.operations
            known.update(zip(branch.results, branch.then.results))
        elif first is iterator_of:
            known[op.results[0]] = args[1]
        elif (
            isinstance(op, Call)
            and op.function is language.load_global
            and _is_named(namespace.get(second))
        ):
            known.update(dict.fromkeys(op.results, Const(namespace[second])))
        elif (
            first is getattr
            and isinstance(second, ModuleType)
            and _is_named(vars(second).get(third))
        ):
            known.update(dict.fromkeys(op.results, Const(vars(second)[third])))
        elif not any(first is mark for mark in (enter_try, leave_try, ran_dispatched)):
            region.operations.append(op)
    region.results = [replaced(value, known) for value in region.results]


def _is_named(value: Any) -> bool:
    """Tell whether a dump can import this."""
    is_global = "<" not in getattr(value, "__qualname__", getattr(value, "__name__", "<"))
    return isinstance(value, ModuleType) or (callable(value) and is_global)
