"""Joins the zeroing of an adjoint and the addition that follows it into one assignment.

The adjoint of `x *= k` takes a copy of `d_x`, zeroes `d_x`, and adds `k` times the copy. Once that
is an assignment, the copy is not needed either, which leaves `d_x *= k`.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import is_basic
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Pack,
    Region,
    Value,
    is_const,
    reads,
    regions_within,
    walk,
)
from s2sad.ir.primitives import add_item
from s2sad.ir.pruning import remove_operations
from s2sad.ir.types import Array

_REACH = 32  # operations between the two


def join_overwrites(function: Function) -> bool:
    pullback = function.pullback
    if pullback is None or not any(map(_is_zeroing, walk(pullback))):
        return False
    pairs = [(region, *pair) for region in regions_within(pullback) for pair in _candidates(region)]
    aliases = Aliases(function) if pairs else None
    dropped = set()
    for region, start, end in pairs:
        zeroing, *between, addition = region.operations[start : end + 1]
        assert aliases and isinstance(zeroing, Call) and isinstance(addition, Call)
        used = [addition.args[2], *(value for op in between for value in reads(op))]
        arrays = (value for value in used if isinstance(value.type, Array))
        if not any(aliases.may_alias(zeroing.args[0], array) for array in arrays):
            addition.callee = Const(operator.setitem)
            dropped.add(zeroing)
    remove_operations(pullback, dropped.__contains__)
    return bool(dropped)


def _is_zeroing(op: object) -> bool:
    is_store = isinstance(op, Call) and op.function is operator.setitem and op.derived
    return is_store and isinstance(op, Call) and is_const(op.args[2], 0) and is_basic(op.args[1])


def _candidates(region: Region) -> Iterator[tuple[int, int]]:
    """Yield the place of each zeroing, and of the next addition to the same elements."""
    operations = region.operations
    for start, zeroing in enumerate(operations):
        if not (isinstance(zeroing, Call) and _is_zeroing(zeroing)):
            continue
        for end, op in enumerate(operations[start + 1 : start + _REACH], start + 1):
            if isinstance(op, Call) and op.function is add_item:
                if all(map(is_same_operand, op.args[:2], zeroing.args[:2])):
                    yield start, end
                    break


def is_same_operand(a: Value, b: Value) -> bool:
    if isinstance(a, Pack) and isinstance(b, Pack):
        alike = a.kind is b.kind and len(a.items) == len(b.items)
        return alike and all(map(is_same_operand, a.items, b.items))
    if isinstance(a, Const) and isinstance(b, Const):
        return a.value is b.value or (type(a.value) in (int, slice, tuple) and repr(a) == repr(b))
    return a is b
