"""Peeling: the first iteration of a loop is traced ahead of it, if that gives a dict new keys.

`totals[name] = totals.get(name, 0.0) + x` changes the form of a dict only once. After that the
other iterations all leave it as they found it, and so can be a loop.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import TYPE_CHECKING

from s2sad.ir.nodes import Const, Loop, Region, Value, range_bounds
from s2sad.ir.types import INT, RANGE
from s2sad.specialise import control, growth, traps
from s2sad.specialise.values import Abstract
from s2sad.support.switches import enabled

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


def loop(
    t: Tracer,
    op: Loop,
    initial: list[Abstract],
    names: list[str],
    body: control.Body,
    site: Hashable,
) -> list[Abstract]:
    """Do as `control.loop` does, if need be for all but the first iteration."""
    restore = t.checkpoint()
    try:
        return control.loop(t, op, initial, names, body, site)
    except control.NewKeys as why:
        if op.reverse or op.checkpointed or not enabled("peel"):
            raise
        reason = why.reason
    restore()
    traps.require(t, op.condition, reason)
    first, rest = _split(t, op.iterable, reason) if op.iterable else (Const(0), None)
    with t.in_loop():
        goes_on, *state = body(first, initial)
    assert isinstance(goes_on, Value)
    others = Loop(rest, goes_on, [], Region())
    # A list that the first iteration has made may grow in the others.
    return growth.while_growing(t, lambda: control.loop(t, others, state, names, body, (site, 1)))


def _split(t: Tracer, span: Value, reason: str) -> tuple[Value, Value]:
    """Return the first item of a range, which must have one, and the range of the others."""
    given = t.definitions[span].args
    start, stop, step = range_bounds(given)
    known = [part.value for part in (start, stop, step) if isinstance(part, Const)]
    length = Const(len(range(*known))) if len(known) == 3 else t.emit(len, INT, span)
    traps.require(t, t.compute(operator.gt, length, Const(0)), reason)
    return start, t.emit(range, RANGE, t.compute(operator.add, start, step), stop, *given[2:])
