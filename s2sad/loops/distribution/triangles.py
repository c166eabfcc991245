"""Products with the columns of a matrix up to the counter, or from it on, widened to them all.

    v @ m[:, :i]               becomes   (v @ m)[:i]
    m[:, :i] @ w               becomes   m @ padded(w)
    m[:, :i] += outer(v, w)    becomes   m += outer(v, padded(w))

That adds arithmetic, but lets one product of matrices do all of it. A prefix is widened only as
far as the block's last step reaches. Padding is with zeros, so it serves only the chain rule's
products, in which zero times anything is zero.
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from s2sad.analysis.shapes.lengths import Length, Symbol
from s2sad.analysis.shapes.table import Indeterminate
from s2sad.ir.nodes import Call, Const, Pack, Value, is_const
from s2sad.ir.primitives import add_item, subtract_item
from s2sad.ir.types import BOOL, INT, Array
from s2sad.loops.calls import CallList, expect
from s2sad.loops.distribution.batching import ALL, PRODUCTS
from s2sad.loops.distribution.body import LoopBody, dtype, rank
from s2sad.loops.distribution.plan import outer_factors
from s2sad.loops.views import slice_ends, spelled_out
from s2sad.runtime import chain, chain_matmul

_MOST_WASTE = 4  # the length of the axis, over the number of steps


def widen_triangles(body: LoopBody) -> None:
    for op in [op for op in body.operations if isinstance(op, Call)]:
        if op.function in PRODUCTS and sorted(map(rank, op.args)) == [1, 2]:
            _widen_product(body, op)
        elif op.function in (add_item, subtract_item) and op.args[0] not in body.inner:
            _widen_update(body, op)


def _growing_slice(body: LoopBody, matrix: Value, index: Value) -> tuple[Value, int, Value] | None:
    """If a subscript only cuts an axis off at the counter, return the widest view, axis and cut."""
    try:
        parts = spelled_out(index, rank(matrix))
    except Indeterminate:
        return None
    ends = [slice_ends(part) for part in parts]
    if rank(matrix) != 2 or len(parts) != 2 or None in ends:
        return None
    given = [
        (axis, k, end)
        for axis in (0, 1)
        for k, end in enumerate(ends[axis] or ())
        if not is_const(end, None)
    ]
    if len(given) != 1 or given[0][1] == 2 or not body.offset(given[0][2]):
        return None
    axis, calls = given[0][0], body.expectations
    steps = calls.call(operator.sub, INT, body.steps.stop, body.steps.start)
    calls.expect_at_most(matrix, axis, calls.call(operator.mul, INT, steps, _MOST_WASTE))
    _, side, end = given[0]
    return (_reached(body, matrix, axis, end) if side else matrix), axis, parts[axis]


def _reached(body: LoopBody, matrix: Value, axis: int, stop: Value) -> Value:
    """Return the view of a matrix up to where a slice stops in the last step of a block."""
    calls = body.expectations
    low, high = body.ends(stop, calls)
    calls.call(expect, None, calls.call(operator.ge, BOOL, low, 0))
    last = calls.call(
        min, INT, calls.call(operator.sub, INT, high, 1), calls.call(np.size, INT, matrix, axis)
    )
    index = Pack(tuple, [*[ALL] * axis, Pack(slice, [Const(None), last, Const(None)])])
    view, lengths = (
        calls.call(operator.getitem, matrix.type, matrix, index),
        [*body.lengths(matrix)],
    )
    lengths[axis] = Length.of(Symbol())
    body.add_invariant(view, matrix, tuple(lengths))
    return view


def _like_axis(body: LoopBody, kind: np.dtype[np.generic], matrix: Value, axis: int) -> Value:
    """Return a new vector that is as long as an axis of a matrix."""
    value = Value(Array(kind, 1))
    body.made_lengths[value] = (body.lengths(matrix)[axis],)
    return value


def _padded(
    body: LoopBody, calls: CallList, vector: Value, matrix: Value, axis: int, cut: Value
) -> Value:
    padded = _like_axis(body, dtype(vector), matrix, axis)
    calls.call(np.zeros, padded, calls.call(np.size, INT, matrix, axis), dtype(vector))
    calls.call(operator.setitem, None, padded, cut, vector)
    return padded


def _widen_product(body: LoopBody, op: Call) -> None:
    side = [*map(rank, op.args)].index(2)
    view, vector = body.maker(op.args[side], operator.getitem), op.args[1 - side]
    if view is None or not body.is_invariant(view.args[0]):
        return
    if (found := _growing_slice(body, *view.args)) is None:
        return
    (matrix, axis, cut), calls = found, CallList(op)
    if axis == side:  # the result is cut
        whole = _like_axis(body, dtype(op.results[0]), matrix, axis)
        calls.call(op.function, whole, *([vector, matrix] if side else [matrix, vector]))
        part = calls.call(operator.getitem, Array(dtype(whole), 1), whole, cut)
        calls.call(np.ndarray.copy, op.results[0], part)
    elif op.function is chain_matmul:
        padded = _padded(body, calls, vector, matrix, axis, cut)
        calls.call(op.function, op.results[0], *([padded, matrix] if side else [matrix, padded]))
    else:
        return
    body.replace(op, calls.operations)


def _widen_update(body: LoopBody, op: Call) -> None:
    matrix, index, term = op.args
    factors = outer_factors(body, term)
    if factors is None or factors[0].function is not chain or rank(factors[2]) != 1:
        return
    if (found := _growing_slice(body, matrix, index)) is None:
        return
    (matrix, axis, cut), (_, column, row), calls = found, factors, CallList(op)
    if axis == 1:
        row = _padded(body, calls, row, matrix, axis, cut)
    else:
        flat = calls.call(operator.getitem, Array(dtype(column), 1), column, (slice(None), 0))
        padded = _padded(body, calls, flat, matrix, axis, cut)
        column = calls.call(operator.getitem, Array(dtype(column), 2), padded, (slice(None), None))
        body.made_lengths[column] = (*body.lengths(padded), body.lengths(factors[1])[1])
    whole = calls.call(chain, Value(term.type), column, row)
    body.made_lengths[whole] = tuple(body.lengths(matrix))
    calls.operations.append(replace(op, args=[matrix, Const(...), whole]))
    body.replace(op, calls.operations)
