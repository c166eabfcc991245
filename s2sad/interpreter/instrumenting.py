"""Rewrites untyped IR so that its calls are dispatched, and its loops are first offered whole."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

from s2sad.ir import language
from s2sad.ir.cloning import clone_function, clone_region
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Operation,
    Outlined,
    Region,
    Try,
    Value,
    free_variables,
    reads,
    variables,
    walk,
)
from s2sad.support.errors import CannotCompile, Position
from s2sad.support.recursion import with_deep_stack

# These only move references, and run no code of the user's.
_DIRECT = frozenset(
    {
        language.build_tuple,
        language.build_list,
        language.build_string,
        language.merge_keywords,
        language.import_module,
        language.matched_attribute,
        language.load_global,
        language.store_global,
        language.closure_cell,
        language.new_cell,
        language.load_cell,
        language.store_cell,
        language.unbound,
        language.make_function,
        language.throw,
        language.active_exception,
        language.yield_value,
        operator.is_,
        operator.is_not,
        slice,
    }
)


def iterator_of(iterable: Any, reason: CannotCompile | None = None) -> Any:
    """Stand for the iterator that a loop takes. Like the next four, only its handler runs."""


def unwatched(callee: Any, /, *args: Any, **keywords: Any) -> Any:
    """Stand for a call whose ties do not matter."""


def enter_try() -> None:
    """Mark the start of code whose exceptions may be caught."""


def leave_try() -> None:
    """Mark the end of such code."""


def ran_dispatched(loop: Outlined, reason: CannotCompile) -> None:
    """Report that a loop, which the compiler declined, has ended."""


@with_deep_stack
def instrument(function: Function) -> Function:
    """Return a copy of untyped IR that takes the dispatcher as a new first parameter."""
    function = clone_function(function)
    rewriter = _Rewriter(function.name)
    rewriter.rewrite(function.body)
    function.body.params.insert(0, rewriter.dispatcher)
    return function


def packed(function: Function) -> Function:
    """Make instrumented IR take the user's parameters as a tuple, as `f(*args)` takes C stack."""
    body, arguments = function.body, Value(name="arguments")
    body.params, params = [*body.params[:2], arguments], body.params[2:]
    if params:
        split = Call(Const(language.unpack), [arguments, Const(len(params))], unpacks=True)
        body.operations.insert(0, replace(split, results=params, position=function.position))
    return function


class _Rewriter:
    def __init__(self, name: str) -> None:
        self.name, self.dispatcher = name, Value(name="call")

    def dispatch(self, position: Position | None, callee: Any, *args: Value, to: Any = ()) -> Call:
        return Call(self.dispatcher, [Const(callee), *args], results=list(to), position=position)

    def rewrite(self, region: Region) -> None:
        pending, done = list(region.operations), list[Operation]()
        live = set(variables(region.results))
        while pending:
            piece = [pending.pop()]
            if isinstance(piece[0], Loop) and not language.yields(walk(piece[0].body)):
                while pending and _is_header(pending[-1], piece[-1]):
                    piece.insert(0, pending.pop())
            used = [value for op in piece for value in reads(op)]
            done += reversed(self.piece(piece, live))
            live.update(used)
        region.operations = done[::-1]

    def piece(self, operations: list[Operation], live: set[Value]) -> list[Operation]:
        """Rewrite one operation, or a loop and its header: that is first offered as a whole."""
        loop = operations[-1]
        if not isinstance(loop, Loop) or language.yields(walk(loop.body)):
            return self.operation(loop)
        position = loop.position
        outputs = [value for op in operations for value in op.results if value in live]
        inputs = free_variables(Region([], operations, outputs))
        whole = clone_region(Region(inputs, operations, outputs), {})
        outlined = Outlined(Function(self.name, whole, position=position))

        stepwise = clone_region(Region([], operations, outputs), {})
        outcome, declined = Value(name="outcome"), Value()
        steps = [new for op in stepwise.operations for new in self.operation(op, outcome)]
        report = self.dispatch(position, ran_dispatched, Const(outlined), outcome)
        stepwise.operations = [*steps, report]

        parts = [Value(name=value.name) for value in outputs]
        split = Call(Const(language.unpack), [outcome, Const(len(parts))], unpacks=True)
        taken = Region([], [replace(split, results=parts, position=position)] * bool(parts), parts)
        test = Call(Const(isinstance), [outcome, Const(CannotCompile)], results=[declined])
        return [
            self.dispatch(position, outlined, *inputs, to=[outcome]),
            replace(test, position=position),
            If(declined, stepwise, taken, results=outputs, position=position),
        ]

    def operation(self, op: Operation, *outcome: Value) -> list[Operation]:
        for region in op.regions:
            self.rewrite(region)
        position, iterator = op.position, Value()
        if isinstance(op, Loop) and op.iterable is not None:
            source, op.iterable = op.iterable, iterator
            return [self.dispatch(position, iterator_of, source, *outcome, to=[iterator]), op]
        if isinstance(op, Try):
            op.body.operations.append(self.dispatch(position, leave_try))
            op.handler.operations.insert(0, self.dispatch(position, leave_try))
            return [self.dispatch(position, enter_try), op]
        if isinstance(op, Call) and op.function is language.yield_from:
            source, op.args = op.args[0], [iterator]
            return [self.dispatch(position, iterator_of, source, to=[iterator]), op]
        if isinstance(op, Call) and not (callable(op.function) and op.function in _DIRECT):
            marks = [] if op.is_watched else [Const(unwatched)]
            op.callee, op.args = self.dispatcher, [*marks, op.callee, *op.args]
        return [op]


def _is_header(op: Operation, loop: Operation) -> bool:
    """Tell whether an operation comes from the loop's own line, as `zip(a, b)` or its test does."""
    return (
        isinstance(op, Call)
        and not language.yields([op])
        and op.position is not None
        and loop.position is not None
        and op.position.statement == loop.position.statement
    )
