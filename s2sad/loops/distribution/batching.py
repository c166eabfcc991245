"""Batching rules: an operation for all the steps of a block, which lie along a new first axis.

`batching_rule` says whether there is one. A rule takes the operands that vary, batched already.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from s2sad.analysis.shapes.table import Indeterminate
from s2sad.ir.nodes import Call, Const, Pack, Value, is_const, variables
from s2sad.ir.types import BOOL, INT, Array, Scalar
from s2sad.loops.calls import CallList, expect
from s2sad.loops.distribution.body import LoopBody, dtype, rank
from s2sad.loops.views import is_integer, named_axes, spelled_out
from s2sad.runtime import chain, chain_matmul

ALL = Const(slice(None))
PRODUCTS = {operator.matmul: operator.mul, chain_matmul: chain}
_NAMES = "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tanh", "cosh"
_OF_MATH = {getattr(math, name): getattr(np, name) for name in _NAMES}
_NEVER_RAISE = operator.add, operator.sub, operator.mul, operator.neg, chain


class Batch(CallList):
    """The calls for the steps of a block, and the arrays that they have made."""

    def __init__(self, body: LoopBody) -> None:
        super().__init__(body.loop)
        self.body = body
        self.arrays: dict[Value, Value] = {}

    def add(self, op: Call) -> None:
        rule = batching_rule(self.body, op)
        assert rule is not None
        self.position = op.position
        self.arrays[op.results[0]] = rule(self, op)

    def varies(self, value: Value) -> bool:
        return value in self.arrays or bool(self.body.offset(value))

    def of(self, value: Value) -> Value:
        """Return an operand for every step, or the operand itself if that is invariant."""
        if value not in self.arrays and self.body.offset(value):
            self.arrays[value] = self.call(
                np.arange, Array(INT.dtype, 1), *self.body.ends(value, self)
            )
        return self.arrays.get(value, value)

    def subscript(self, array: Value, parts: Sequence[Value]) -> Value:
        dropped = sum(map(is_integer, parts)) - sum(is_const(part, None) for part in parts)
        kind = Array(dtype(array), rank(array) - dropped)
        return self.call(operator.getitem, kind, array, Pack(tuple, parts))

    def aligned(self, value: Value, ndim: int) -> Value:
        """Return an operand such that it broadcasts to `ndim` axes in each step."""
        if not self.varies(value) or rank(value) == ndim:
            return self.of(value)
        return self.subscript(self.of(value), [ALL, *[Const(None)] * (ndim - rank(value))])

    def transposed(self, array: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return array
        return self.call(np.transpose, array.type, array, tuple(order))

    def rows(self, array: Value, index: Value) -> Value:
        """Return the view of what a subscript with one counter in it selects in each step."""
        parts = spelled_out(index, rank(array))
        (at,) = (k for k, part in enumerate(parts) if self.body.offset(part))
        before = parts[:at]
        low, high = self.body.ends(parts[at], self)
        length = self.call(np.size, INT, array, sum(not is_const(part, None) for part in before))
        self.call(expect, None, self.call(operator.ge, BOOL, low, 0))
        self.call(expect, None, self.call(operator.le, BOOL, high, length))
        view = self.subscript(
            array, [*before, Pack(slice, [low, high, Const(None)]), *parts[at + 1 :]]
        )
        axis = sum(not is_integer(part) for part in before)
        return self.transposed(view, [axis, *(k for k in range(rank(view)) if k != axis)])


Rule = Callable[[Batch, Call], Value]


def _batched(value: Value) -> Array:
    return Array(dtype(value), rank(value) + 1)


def counters_in(body: LoopBody, array: Value, index: Value) -> int | None:
    """Count the parts of a basic subscript that follow the counter, if the rest is invariant."""
    try:
        parts = spelled_out(index, rank(array))
    except Indeterminate:
        return None
    others = [part for part in parts if not body.offset(part)]
    return len(parts) - len(others) if all(map(body.is_invariant, variables(others))) else None


def _read(batch: Batch, op: Call) -> Value:
    return batch.rows(*op.args)


def _subscript(batch: Batch, op: Call) -> Value:
    array, index = op.args
    return batch.subscript(batch.of(array), [ALL, *spelled_out(index, rank(array))])


def _elementwise(batch: Batch, op: Call) -> Value:
    """Where Python's numbers would raise, NumPy's give something that is not finite."""
    (result,) = op.results
    args = [batch.aligned(arg, rank(result)) for arg in op.args]
    made = batch.call(_OF_MATH.get(op.function, op.function), _batched(result), *args)
    is_python = isinstance(result.type, Scalar) and result.type.may_be_python
    if is_python and not op.derived and op.function not in _NEVER_RAISE:
        finite = batch.call(np.isfinite, Array(BOOL.dtype, 1), made)
        batch.call(expect, None, batch.call(np.all, Scalar(frozenset([np.bool_])), finite))
    return made


def _sum(batch: Batch, op: Call) -> Value:
    axes = named_axes(op.keywords.get("axis"), rank(op.args[0]))
    shifted = tuple(axis + 1 for axis in axes)
    return batch.call(np.sum, _batched(op.results[0]), batch.of(op.args[0]), axis=shifted)


def _product(batch: Batch, op: Call) -> Value:
    (a, b), kind = op.args, _batched(op.results[0])
    if not batch.varies(b):
        return batch.call(op.function, kind, batch.of(a), b)
    if not batch.varies(a):
        return batch.call(op.function, kind, batch.of(b), batch.transposed(a, range(rank(a))[::-1]))
    terms = batch.call(PRODUCTS[op.function], Array(kind.dtype, 2), batch.of(a), batch.of(b))
    return batch.call(np.sum, kind, terms, axis=1)


def _keeps_its_dtype(body: LoopBody, op: Call) -> bool:
    """An array of Python's numbers is no longer weak, so it must not widen the result."""
    wanted = dtype(op.results[0])
    varying = (dtype(arg) for arg in op.args if not body.is_invariant(arg))
    return all(np.result_type(each, wanted) == wanted for each in varying)


def batching_rule(body: LoopBody, op: object) -> Rule | None:
    if not isinstance(op, Call) or op.unpacks or len(op.results) != 1 or not op.args:
        return None
    (result,), first = op.results, op.args[0]
    if not all(isinstance(value.type, Scalar | Array) for value in (result, first)):
        return None
    if body.changes(result) or (rank(result) > 1 and body.flows[result].shows_layout):
        return None
    if op.function is operator.getitem and rank(first):
        counters = counters_in(body, *op.args)
        if body.is_invariant(first):
            return _read if counters == 1 else None
        return _subscript if counters == 0 and not body.changes(first) else None
    if dtype(result).kind not in "fc" or body.flows[result].written:
        return None
    if op.function is np.sum:
        is_plain = len(op.args) == 1 and set(op.keywords) <= {"axis"} and rank(first)
        has_axes = isinstance(op.keywords.get("axis", ALL), Const)
        return _sum if is_plain and has_axes and dtype(first) == dtype(result) else None
    if op.keywords or not all(isinstance(arg.type, Scalar | Array) for arg in op.args):
        return None
    if op.function in PRODUCTS:
        varying = [arg for arg in op.args if not body.is_invariant(arg)]
        is_of_vectors = all(rank(arg) == 1 for arg in varying) and max(map(rank, op.args)) <= 2
        return _product if is_of_vectors else None
    model = Call(Const(_OF_MATH.get(op.function, op.function)), op.args, results=op.results)
    is_like_numpy = op.function not in _OF_MATH or (
        len(op.args) == 1 and dtype(first) == np.float64
    )
    if is_like_numpy and _keeps_its_dtype(body, op) and body.strategy.computes(model):
        return _elementwise
    return None
