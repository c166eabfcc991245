"""Integers as linear forms in the counters of loops, to prove that two of them are equal."""

from __future__ import annotations

import operator
from collections.abc import Container, Mapping

from s2sad.ir.nodes import Call, Const, Loop, Region, Value, is_const, range_bounds, walk
from s2sad.ir.types import INT

Form = dict[Value | None, int]  # the nonzero coefficient of each variable; under None, the constant
_SIGNS = {operator.add: 1, operator.sub: -1}
_MOST_DEPTH = 8


def combined(a: Form, factor: int, b: Form) -> Form:
    """Return `a + factor * b`."""
    sums = {term: a.get(term, 0) + factor * b.get(term, 0) for term in a | b}
    return {term: coefficient for term, coefficient in sums.items() if coefficient}


def as_constant(form: Form) -> int | None:
    return form.get(None, 0) if form.keys() <= {None} else None


class Counters:
    """The linear forms of Python's integers, which never wrap round, in one function."""

    def __init__(self, definitions: Mapping[Value, Call], naturals: Container[Value]) -> None:
        self._definitions, self._naturals = definitions, naturals
        self._known: dict[Value, Form] = {}

    def form(self, value: Value, depth: int = 0) -> Form:
        if value in self._known:
            return self._known[value]
        if value.type == INT:
            if isinstance(value, Const):
                return combined({}, value.value, {None: 1})
            op = self._definitions.get(value)
            if op and op.function in _SIGNS and depth < _MOST_DEPTH:
                if all(arg.type == INT for arg in op.args):
                    a, b = (self.form(arg, depth + 1) for arg in op.args)
                    return combined(a, _SIGNS[op.function], b)
        return {value: 1}

    def difference(self, a: Value, b: Value) -> int | None:
        """Return `a - b` if it is known to be a constant."""
        return as_constant(combined(self.form(a), -1, self.form(b)))

    def assume(self, variable: Value, value: Value) -> None:
        self._known[variable] = self.form(value)

    def find_inductions(self, region: Region) -> None:
        """Learn the forms of the variables to which a loop adds a constant in each iteration."""
        for loop in walk(region):
            if isinstance(loop, Loop) and (bounds := self._bounds(loop)):
                self._find_in(loop, *bounds)

    def _bounds(self, loop: Loop) -> tuple[Value, Value] | None:
        """Return where the counter starts and stops, if it goes up by one."""
        span = self._definitions.get(loop.iterable) if loop.iterable else None
        if span is None or span.function is not range or len(span.args) == 3 or loop.reverse:
            return None
        return range_bounds(span.args)[:2]

    def _find_in(self, loop: Loop, start: Value, stop: Value) -> None:
        done = combined({loop.item: 1}, -1, self.form(start))
        is_full = loop.is_counted and is_const(start, 0)
        is_natural = stop in self._naturals or (isinstance(stop, Const) and stop.value >= 0)
        for first, state, following, last in zip(
            loop.initial, loop.state, loop.next_state, loop.results
        ):
            if state.type == INT and (step := self.difference(following, state)) is not None:
                self._known[state] = combined(self.form(first), step, done)
                if is_full and is_natural:
                    self._known[last] = combined(self.form(first), step, self.form(stop))
