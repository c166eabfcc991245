"""The lengths of a function's values, as far as a walk through it has come."""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping, Sequence
from functools import reduce
from itertools import zip_longest
from operator import mul
from typing import Any

import numpy as np

from s2sad.analysis.shapes.facts import Facts
from s2sad.analysis.shapes.lengths import ONE, Condition, Dimensions, Length, LengthOperator, Symbol
from s2sad.ir.nodes import Const, Pack, Value
from s2sad.ir.types import Array, Scalar, Shape

_WIDE_INTEGERS = frozenset({int, np.int64})  # narrower ones wrap around


class Indeterminate(Exception):
    """Nothing can be said of the shape of a call's result."""


def is_wide_integer(value: Value) -> bool:
    return type(value.type) is Scalar and value.type.classes <= _WIDE_INTEGERS


def has_lengths(value: Value) -> bool:
    return type(value.type) in (Array, Shape) or is_wide_integer(value)


def rank(value: Value) -> int | None:
    return value.type.ndim if isinstance(value.type, Array | Shape) else 0


def items_of(value: Value) -> Sequence[Value] | None:
    """Return the items of a tuple or a list that is written out."""
    if isinstance(value, Pack) and value.kind is not slice:
        return value.items
    if isinstance(value, Const) and type(value.value) in (tuple, list):
        return [Const(item) for item in value.value]
    return None


def constant(value: Value | None) -> Any:
    """Return an option that must be known, such as an axis. One that is left out is None."""
    if value is None or isinstance(value, Const):
        return value and value.value
    if (items := items_of(value)) is None:
        raise Indeterminate
    return tuple(map(constant, items))


def product(lengths: Iterable[Length]) -> Length:
    return reduce(mul, lengths, ONE)


class LengthTable:
    """An array has a length for each axis, a shape one for each item, and an integer has one.

    An array of unknown rank has a single length, which stands for the whole of its shape.
    """

    def __init__(self) -> None:
        self.lengths: MutableMapping[Value, Dimensions] = {}
        self.facts = Facts()
        self.loop_depth = 0
        self.masks_are_steady = False  # no array of bools is ever written
        self._counts: dict[Value, Length] = {}

    def unknown(self, is_natural: bool = True, name: str = "") -> Length:
        return Length.of(Symbol(is_natural, self.loop_depth > 0, name))

    def unknowns(self, value: Value) -> Dimensions:
        """Return new symbols for the lengths of a value."""
        if isinstance(value.type, Scalar):
            return (self.unknown(is_natural=False, name=value.name),)
        ndim = rank(value)
        return tuple(self.unknown() for _ in range(1 if ndim is None else ndim))

    def __getitem__(self, value: Value) -> Dimensions:
        if (found := self.lengths.get(value)) is not None:
            return found
        if isinstance(value, Const) and isinstance(value.value, int | np.integer):
            return (Length.of(int(value.value)),)
        found = self.lengths[value] = self.unknowns(value)
        return found

    def integer(self, value: Value) -> Length:
        if not isinstance(value.type, Scalar) or value.type.dtype.kind not in "iu":
            raise Indeterminate
        return self[value][0]

    def shape(self, value: Value) -> Dimensions:
        """Return the shape that a value has when NumPy takes it for an array."""
        if isinstance(value.type, Scalar):
            return ()
        if isinstance(value.type, Array) and value.type.ndim is not None:
            return self[value]
        if (items := items_of(value)) is None:
            raise Indeterminate
        return Length.of(len(items)), *(self.common([*map(self.shape, items)]) if items else ())

    def dimensions(self, value: Value) -> Dimensions:
        """Return the lengths that a `shape` argument gives."""
        if isinstance(value.type, Shape) and value.type.ndim is not None:
            return self[value]
        items = items_of(value)
        return tuple(map(self.integer, [value] if items is None else items))

    def count(self, mask: Value) -> Length:
        """Return the number of true elements."""
        if not self.masks_are_steady:
            return self.unknown()
        return self._counts.setdefault(mask, self.unknown())

    def common(self, shapes: Sequence[Dimensions]) -> Dimensions:
        """Return the shape that several arrays must have, or else the call would have raised."""
        first = shapes[0]
        for other in shapes[1:]:
            if len(other) != len(first):
                raise Indeterminate
            for a, b in zip(first, other):
                self.require_equal(a, b)
        return first

    def require_equal(self, a: Length, b: Length) -> None:
        if a != b:
            self.facts = self.facts.given(Condition(a - b, is_equality=True))

    def broadcast(self, shapes: Iterable[Dimensions]) -> Dimensions:
        distinct = list(dict.fromkeys(shape for shape in shapes if shape))
        if len(distinct) < 2:
            return distinct[0] if distinct else ()
        columns = zip_longest(*(shape[::-1] for shape in distinct), fillvalue=ONE)
        backwards = [self.facts.apply(LengthOperator.BROADCAST, *column) for column in columns]
        return tuple(reversed(backwards))

    def maximum(self, a: Length, b: Length) -> Length:
        return self.facts.apply(LengthOperator.MAXIMUM, a, b)

    def minimum(self, a: Length, b: Length) -> Length:
        return a + b - self.maximum(a, b)

    def quotient(self, a: Length, b: Length | int) -> Length:
        return self.facts.apply(LengthOperator.QUOTIENT, a, Length.of(b))
