"""Guards that turn opaque values into numbers and arrays, of the types that they had before."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from s2sad.ir import language
from s2sad.ir.nodes import Loop, Value, walk
from s2sad.ir.types import Array, Object, Scalar, Type, scalar
from s2sad.rules.call_backs import Expectation, Observed, ReportGuard, home_of
from s2sad.specialise import traps
from s2sad.specialise.builder import Unreachable
from s2sad.specialise.merging import join_types
from s2sad.specialise.opaque.state import is_opaque
from s2sad.specialise.records import is_list, is_series, new_list
from s2sad.specialise.values import Abstract, Record, Tuple

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

REAL = scalar(float, np.float64)
_MOST_IN_SET_UP = 6  # guards before the loops, each of which costs a trace
_QUICK_TO_COMPILE = 200  # operations
_MOST_SURPRISES = 4  # at one use, each of which has the piece compiled again
_MOST_SITES = 10_000


@lru_cache(maxsize=_MOST_SITES)
def _observed_at(site: Hashable) -> Observed:
    return Observed()


def observed(t: Tracer, site: Hashable) -> Observed:
    """Return what a use has met so far. The trace holds only until it meets something new."""
    seen = _observed_at((site, t.position))
    t.inputs.require(f"len({t.inputs.name(seen)}.types) == {len(seen.types)}")
    return seen


def expect(t: Tracer, value: Value, kind: Type | None, seen: Observed) -> Value:
    """Trace a guard. With no `kind` it always fails, and so finds one."""
    traps.expect_exceptions(t, f"only Python knows the type of {value.name or 'a value'}")
    guard = Expectation(kind, seen, t.position)
    if kind is None:
        t.emit_effect(guard, value)
        return value
    typed = t.emit(guard, kind, value)
    typed.name = value.name
    return typed


def is_a_report(t: Tracer, site: Hashable, owner: Value, method: str) -> bool:
    """Bet that a method of an opaque object only shows its arguments, unless that has failed."""
    if not t.exits.is_allowed or (seen := observed(t, site)).types:
        return False
    traps.expect_exceptions(t, f"only Python knows what {method} is")
    t.emit_effect(ReportGuard(method, seen, t.position), owner)
    return True


def lending(t: Tracer, site: Hashable, function: Any) -> Observed | None:
    """Bet that a function of NumPy or SciPy leaves its arrays alone, unless that has failed."""
    package, *path = home_of(function).split(".")
    if package not in ("numpy", "scipy") or "random" in path or not t.exits.is_allowed:
        return None
    return None if (seen := observed(t, (site, "lent"))).types else seen


def learn(t: Tracer, value: Value, seen: Observed) -> NoReturn:
    """Trace a guard that always fails, so that the next trace knows the type."""
    expect(t, value, None, seen)
    t.emit_effect(language.throw, t.emit(AssertionError, Object(AssertionError)))
    raise Unreachable


def _is_worth_a_guard(t: Tracer, value: Value) -> bool:
    """Tell whether to guard the type of an opaque value here.

    Otherwise the interpreter runs the set-up and the reporting, and the loops are pieces. A loop
    then reads its settings with no call-back, and is not compiled again for each type.
    """
    if t.loop_depth:
        return value not in t.python.set_up
    calls = [getattr(op, "function", None) for op in t.region.operations]
    is_early = sum(type(function) is Expectation for function in calls) < _MOST_IN_SET_UP
    so_far = list(walk(t.region))
    is_quick = len(so_far) < _QUICK_TO_COMPILE or Loop not in map(type, so_far)
    return is_early and is_quick and not t.facts


class Conversion:
    """Gives types to the opaque operands of one operation, at the place `site`."""

    def __init__(self, t: Tracer, site: Hashable) -> None:
        self._t, self._site, self._count = t, site, 0
        self.guessed: list[tuple[Value, Observed]] = []

    def of(self, value: Abstract, guess: Type) -> Abstract:
        t = self._t
        if isinstance(value, Value) and is_opaque(value):
            return self._typed(value, guess)
        if isinstance(value, Tuple):
            items = tuple(self.of(item, guess) for item in value.items)
            return value if items == value.items else Tuple(items, value.cls)
        if isinstance(value, Record) and is_list(value) and not is_series(t, value):
            parts = list(t.heap.get(value, {}).values())
            if any(map(is_opaque, parts)):
                return new_list(t, [self.of(part, guess) for part in parts])
        return value

    def _typed(self, value: Value, guess: Type) -> Value:
        t, self._count = self._t, self._count + 1
        name = value.name or "a value"
        if not _is_worth_a_guard(t, value):
            t.give_up(f"only Python knows the type of {name}")
        seen = observed(t, (self._site, self._count))
        if not (seen.types or t.loop_depth):
            learn(t, value, seen)  # before the code that follows is compiled in vain
        if not seen.types:
            self.guessed.append((value, seen))
            return expect(t, value, guess, seen)
        kind = reduce(lambda a, b: join_types(a, b) or b, seen.types)
        if not isinstance(kind, Scalar | Array) or len(seen.types) > _MOST_SURPRISES:
            t.give_up(f"{name} has been a {' and a '.join(map(str, seen.types))}")
        return expect(t, value, kind, seen)
