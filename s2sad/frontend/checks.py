"""Finds the calls whose ties cannot matter: those in a check, and those under `stop_gradient`.

A *check* is an `assert`, or an `if` that does nothing but raise or go on.
"""

from __future__ import annotations

from s2sad.ir import language
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Operation,
    Region,
    Value,
    calls_in,
    variables,
)


def mark_watched(function: Function) -> Function:
    """Mark every call of untyped IR, but for those whose results go only to such places."""
    names = {
        op.results[0] for op in calls_in(function.body) if op.results and _is_stop_gradient(op)
    }
    _Marker(names).scan(function.body, function.body.results)
    return function


def _is_stop_gradient(op: Call) -> bool:
    is_lookup = op.function in (getattr, language.load_global, language.load_cell)
    return is_lookup and isinstance(name := op.args[-1], Const) and name.value == "stop_gradient"


def _only_raises(region: Region) -> bool:
    calls = [op.function for op in region.operations if isinstance(op, Call)]
    return len(calls) == len(region.operations) and any(f is language.throw for f in calls)


class _Marker:
    """The marking of the calls in one function."""

    def __init__(self, stoppers: set[Value]) -> None:
        self.stoppers = stoppers
        self.matter: set[Value] = set()
        self.checked: set[Value] = set()

    def scan(self, region: Region, results: list[Value]) -> None:
        """Go backward, so that every use of a value comes before it. Only `results` matter."""
        self.checked.update(variables(region.results))
        self.matter.update(variables(results))
        for op in reversed(region.operations):
            is_quiet = self._is_quiet(op)
            for inner in op.regions:
                self.scan(inner, [] if is_quiet else inner.results)
            if isinstance(op, Call):
                op.is_watched = not is_quiet
                is_quiet |= op.callee in self.stoppers
            elif isinstance(op, If):
                is_quiet |= any(map(_only_raises, op.regions))
            (self.checked if is_quiet else self.matter).update(variables(op.operands))

    def _is_quiet(self, op: Operation) -> bool:
        """Tell whether an operation is part of an expression whose value does not matter."""
        if self.checked.isdisjoint(op.results) or not self.matter.isdisjoint(op.results):
            return False
        statement = op.position and op.position.statement
        inner = (each for region in op.regions for each in region.operations)
        is_expression = all(
            each.position and each.position.statement == statement for each in inner
        )
        return isinstance(op, Call) or (isinstance(op, If) and is_expression)
