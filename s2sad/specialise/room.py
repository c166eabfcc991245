"""Tables of a fixed capacity, for those that a recursive function changes.

A column that can grow is a variable, and a recursion would carry each one through every call, which
takes minutes to compile. These columns are made once instead. If one fills up, the piece is left,
the capacity is raised, and the piece runs again.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from s2sad.ir import language
from s2sad.ir.nodes import Const, If, Region, Value
from s2sad.ir.types import INT, Object
from s2sad.rules.registry import constant
from s2sad.specialise import traps
from s2sad.support.errors import Trap

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

FIXED = "tables have a fixed capacity"  # a kind in `LoopPolicy.tabled`
OUT_OF_ROOM = -2  # the number of the trap
_REASON = "a table is full"
_rows = [1 << 14]


def capacity() -> int:
    """Return the number of rows for which such a table has room, in all pieces of this process."""
    return _rows[0]


constant(capacity)


def enlarge() -> None:
    _rows[0] *= 8


def is_fixed(t: Tracer) -> bool:
    return FIXED in t.loops.tabled


def note_change(t: Tracer) -> None:
    """Note that a table is changed here, and ask for fixed ones if that is in a recursion."""
    if t.recursions.is_open and t.exits.is_allowed:
        t.loops.wanted.add(FIXED)
        if not is_fixed(t):
            t.give_up("a recursive function changes one of many objects")


def new_capacity(t: Tracer) -> Value:
    traps.expect_exceptions(t, _REASON)
    return t.emit(capacity, INT)


def require_room(t: Tracer, column: Value, position: Value) -> None:
    is_full = t.compute(operator.ge, position, t.apply(len, column))
    with t.inside(Region()) as leave:
        trap = t.emit(Trap, Object(Trap), Const(_REASON), number=Const(OUT_OF_ROOM))
        t.emit_effect(language.throw, trap)
    t.append(If(is_full, leave, Region()))
