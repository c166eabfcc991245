"""Tells whether two code objects do the same, by walking their flow graphs in step."""

from __future__ import annotations

import inspect
from types import CodeType
from typing import Any

from s2sad.frontend.bytecode import INLINED, parameter_names
from s2sad.frontend.recovery.flow import FlowStep, flow_graph

Twins = list[tuple[CodeType, CodeType]]

_KINDS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ITERABLE_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
_NEVER_RAISE = {
    *("LOAD_CONST", "STORE_FAST", "POP_TOP", "POP_EXCEPT"),
    *("COPY", "SWAP", "KEEP", "RETURN_VALUE"),
}


def twins_within(fresh: CodeType, live: CodeType) -> Twins | None:
    """Return the functions that two equivalent code objects create, in pairs; None if they differ.

    They are equivalent if their graphs are bisimilar: on every path, those of exceptions
    included, both run the same operations on the same names and constants.
    """
    if _outline(fresh) != _outline(live):
        return None
    twins: Twins = []
    pending = [(flow_graph(fresh), flow_graph(live))]
    seen = set()
    while pending:
        a, b = map(_past_nulls, pending.pop())
        if (a, b) in seen:
            continue
        seen.add((a, b))
        if a.op != b.op:
            return None
        if isinstance(a.arg, CodeType) and isinstance(b.arg, CodeType):
            if (inner := [] if stands_alone(b.arg) else twins_within(a.arg, b.arg)) is None:
                return None
            twins += inner if b.arg.co_name in INLINED else [(a.arg, b.arg)]
        elif _exactly(a.arg) != _exactly(b.arg):
            return None
        edges = [(a.next, b.next), (a.jump, b.jump)]
        if a.op not in _NEVER_RAISE:
            edges.append((a.handler, b.handler))
        if any((x is None) != (y is None) for x, y in edges):
            return None
        pending += [(x, y) for x, y in edges if x]
    return twins


def stands_alone(nested: CodeType) -> bool:
    """Tell whether code is the body of a `def` or a `class`, which is recovered when it is needed.

    The enclosing function makes it from the live code, and so does not depend on what it says.
    """
    return not nested.co_name.startswith("<") and nested.co_name != "__annotate__"


def _past_nulls(step: FlowStep) -> FlowStep:
    """Return the first step that pushes no null.

    Where the null of a call stands depends on whether the compiler saw the module's imports.
    """
    while step.op == "PUSH_NULL":
        step = step.next
    return step


def _outline(code: CodeType) -> tuple[Any, ...]:
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return parameter_names(code), counts, code.co_flags & _KINDS


def _exactly(value: Any) -> Any:
    """Return a key for a constant, by which 1 differs from 1.0, and 0.0 from -0.0."""
    if type(value) in (tuple, frozenset):
        return type(value)(map(_exactly, value))
    return type(value), repr(value)
