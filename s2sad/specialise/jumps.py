"""Jumps out of several calls at once, as structure: a `raise` to its `try`, for one.

A jump sets a flag in the heap. What would follow it is traced in a branch on that flag, and a loop
ends when it is set. Only untyped IR can be skipped in this way, and not the rest of a handler of
the specialiser. So a jump is made only if the calls on its way are *direct*: each is an operation
of its caller's IR. Or else no branch or loop may lie between it and the last direct one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING

from s2sad.ir import language
from s2sad.ir.nodes import Const, Operation, Region, Undefined, Value
from s2sad.specialise import control
from s2sad.specialise.values import Abstract, Partial

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Frame, Tracer

_NO, _YES = Const(False), Const(True)


class Target:
    """A place to which code may jump, and whether it has done so."""

    def __init__(self, t: Tracer, takes_exceptions: bool) -> None:
        self.takes_exceptions = takes_exceptions
        self.region = t.region  # in which the innermost direct call is being traced
        self._state = t.new_record(SimpleNamespace, {"jumped": _NO, "error": Undefined()})

    def has_jumped(self, t: Tracer) -> Value:
        flag = t.heap[self._state]["jumped"]
        assert isinstance(flag, Value)
        return flag

    def error(self, t: Tracer) -> Abstract:
        return t.heap[self._state]["error"]

    def jump(self, t: Tracer, error: Abstract | None = None) -> None:
        fields = t.heap[self._state] | {"jumped": _YES}
        t.heap[self._state] = fields if error is None else fields | {"error": error}

    def jump_if(self, t: Tracer, condition: Value) -> None:
        t.heap[self._state] = t.heap[self._state] | {"jumped": condition}

    def go_on(self, t: Tracer) -> None:
        """Note that no jump is under way on this path."""
        if self.has_jumped(t) is not _NO:
            t.heap[self._state] = t.heap[self._state] | {"jumped": _NO}


class Raised(Exception):
    """Carries an exception of the traced code through handlers, to the innermost direct call."""

    def __init__(self, error: Abstract) -> None:
        self.error = error


def can_raise(t: Tracer) -> bool:
    """Tell whether an exception that is raised here can be taken to its `try` as a jump."""
    return t.target is not None and t.target.takes_exceptions and t.target.region is t.region


def direct_callee(callee: Abstract, args: Sequence[Abstract]) -> Abstract:
    """Return the function whose result a call hands straight back."""
    if isinstance(callee, Const) and callee.value is language.apply:
        callee = args[0]
    while isinstance(callee, Partial):
        callee = callee.function
    return callee


def direct_target(t: Tracer, function: object) -> Target | None:
    """Return where exceptions jump to, if the handler that has just begun is a direct call."""
    callee, target = t.direct or (None, None)
    is_direct = isinstance(callee, Const) and callee.value is function
    return target if is_direct and target and target.takes_exceptions else None


def landing(t: Tracer, target: Target | None, trace: Callable[[], Abstract]) -> Abstract:
    """Trace the end of a direct handler, in a branch that it has made. It may raise."""
    if target is None:
        return trace()
    outer, target.region = target.region, t.region
    try:
        with towards(t, target):
            return trace()
    except Raised as raised:
        target.jump(t, raised.error)
        return Undefined()
    finally:
        target.region = outer


@contextmanager
def towards(t: Tracer, target: Target | None, frame: Frame | None = None) -> Iterator[None]:
    """Make a target the innermost one, and the frame that holds it a direct one."""
    outer, own = t.target, frame.target if frame else None
    t.target = target
    if frame:
        frame.target = target
    try:
        yield
    finally:
        t.target = outer
        if frame:
            frame.target = own


def run(t: Tracer, frame: Frame, region: Region, start: int) -> list[Abstract]:
    """Trace the operations of a direct call from `start` on, but for those that a jump skips."""
    target = frame.target
    assert target is not None
    outer, target.region = target.region, t.region
    try:
        for k, op in enumerate(region.operations[start:], start):
            if (flag := target.has_jumped(t)) is not _NO:
                skip = partial(_results, frame, region, region.operations[k:])
                return control.branch(t, flag, skip, partial(_run_rest, t, frame, region, k))
            try:
                t.trace_operation(frame, op)
            except Raised as raised:
                target.jump(t, raised.error)
                return _results(frame, region, region.operations[k:])
        return _results(frame, region, ())
    finally:
        target.region = outer


def _run_rest(t: Tracer, frame: Frame, region: Region, start: int) -> list[Abstract]:
    assert frame.target is not None
    frame.target.go_on(t)
    return run(t, frame, region, start)


def _results(frame: Frame, region: Region, skipped: Sequence[Operation]) -> list[Abstract]:
    unset = {value for op in skipped for value in op.results}
    return [Undefined() if value in unset else frame.get(value) for value in region.results]


def iteration(
    t: Tracer, target: Target, body: Callable[[], list[Abstract]], state: list[Abstract]
) -> list[Abstract]:
    """Trace one step of a loop that a jump may end. It gives a condition and then the state."""
    target.go_on(t)
    goes_on, *after = body()
    if (flag := target.has_jumped(t)) is _NO:
        return [goes_on, *after]
    if isinstance(goes_on, Const) and goes_on.value:
        goes_on = t.compute(operator.not_, flag)
    else:
        (goes_on,) = control.branch(t, flag, lambda: [_NO], lambda: [goes_on])
    return [
        goes_on,
        *(old if isinstance(new, Undefined) else new for old, new in zip(state, after)),
    ]
