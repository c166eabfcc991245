"""Which arrays surely have the same shape, though no size is known.

A length is a set of symbols, standing for what they broadcast to; the empty set is length 1.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from itertools import zip_longest

import numpy as np

from s2sad.analysis.effects import COMPARISONS, IN_PLACE, index_parts, is_basic
from s2sad.ir.nodes import Call, Const, Function, If, Loop, Pack, Region, Value, is_const
from s2sad.ir.types import Array, Scalar, Shape
from s2sad.rules.registry import Elementwise, find_rule

Length = frozenset[Hashable]
Key = tuple[Length, ...]
_ONE: Length = frozenset()
_KEEP_SHAPE = (np.shape, np.ndarray.copy, np.astype, np.conjugate, np.real, np.imag, np.copy)
_LIKE = (np.zeros_like, np.ones_like, np.empty_like, np.asarray, np.array, np.linalg.inv)


def _symbol(*parts: Hashable) -> Length:
    return frozenset([parts])


def _broadcast(lengths: Sequence[Length]) -> Length:
    union = _ONE.union(*lengths)
    return next((frozenset([n]) for n in union if isinstance(n, int)), union)


def is_elementwise(op: Call) -> bool:
    is_ufunc = isinstance(op.function, np.ufunc) and op.function.signature is None
    is_operator = op.function in COMPARISONS or op.function in (operator.and_, operator.or_)
    return is_ufunc or is_operator or isinstance(find_rule(op.function), Elementwise)


class Shapes:
    def __init__(self, function: Function) -> None:
        self._keys: dict[Value, Key] = {}
        self._lengths: dict[Value, Length] = {}
        self._changing: set[Value] = set()
        while True:  # a loop's state keeps its shape, until that proves false
            count = len(self._changing)
            self._keys.clear()
            self._scan(function.body)
            if count == len(self._changing):
                break

    def key(self, value: Value) -> Key:
        """Return something that is equal for two arrays or shapes only if those are."""
        if isinstance(value, Pack):
            return tuple(map(self._length, value.items))
        if isinstance(value.type, Array | Shape):
            ndim = value.type.ndim
            axes = [None] if ndim is None else range(ndim)
            return self._keys.get(value) or tuple(_symbol(value, axis) for axis in axes)
        return ()

    def same(self, a: Value, b: Value) -> bool:
        return self.key(a) == self.key(b) and _rank(a) == _rank(b)

    def constant_size(self, array: Value) -> int | None:
        lengths = [next(iter(length), 1) for length in self.key(array)]
        return (
            math.prod(n for n in lengths if isinstance(n, int))
            if all(isinstance(n, int) for n in lengths)
            else None
        )

    def copy(self, original: Value, duplicate: Value) -> None:
        self._keys[duplicate] = self.key(original)

    def select(self, selected: Value, array: Value, index: Value) -> None:
        """Note that a value has the shape of `array[index]`."""
        if is_basic(index) and _rank(array) is not None:
            self._keys[selected] = self._sliced(self.key(array), index_parts(index))

    def _length(self, value: Value) -> Length:
        if isinstance(value, Const):
            return _ONE if value.value == 1 else frozenset([int(value.value)])
        return self._lengths.get(value, _symbol(value))

    def _scan(self, region: Region) -> None:
        for op in region.operations:
            if isinstance(op, Loop):
                steady = [k for k, value in enumerate(op.state) if value not in self._changing]
                for k in steady:
                    if _rank(op.state[k]) == _rank(op.initial[k]):
                        self._keys[op.state[k]] = self._keys[op.results[k]] = self.key(
                            op.initial[k]
                        )
                self._scan(op.body)
                self._changing.update(
                    op.state[k] for k in steady if not self.same(op.state[k], op.next_state[k])
                )
            elif isinstance(op, If):
                self._scan(op.then)
                self._scan(op.otherwise)
                for result, a, b in zip(op.results, op.then.results, op.otherwise.results):
                    if self.same(a, b) and _rank(a) == _rank(result):
                        self._keys[result] = self.key(a)
            elif isinstance(op, Call) and len(op.results) == 1 and op.args:
                self._scan_call(op, op.results[0])

    def _scan_call(self, op: Call, result: Value) -> None:
        first = op.args[0]
        if isinstance(result.type, Scalar):
            is_measure = op.function is len or (
                op.function is operator.getitem and isinstance(first.type, Shape)
            )
            if is_measure and isinstance(first.type, Array | Shape) and first.type.ndim:
                axis = 0 if op.function is len else getattr(op.args[1], "value", 0)
                self._lengths[result] = self.key(first)[axis]
        elif _rank(result) is None:
            if is_elementwise(op) or op.function in IN_PLACE:
                parts = [
                    self.key(arg)[0] if _rank(arg) is None else _symbol(self.key(arg))
                    for arg in op.args
                    if _rank(arg) != 0
                ]
                self._keys[result] = (_ONE.union(*parts),)
        elif not isinstance(result.type, Array | Shape):
            return  # text, which `%` and `+` also make
        elif (key := self._result_key(op, first)) is not None and len(key) == _rank(result):
            self._keys[result] = key

    def _result_key(self, op: Call, first: Value) -> Key | None:
        function, key = op.function, () if isinstance(first, Pack) else self.key(first)
        if is_elementwise(op):
            columns = zip_longest(*(self.key(arg)[::-1] for arg in op.args), fillvalue=_ONE)
            return tuple(map(_broadcast, columns))[::-1]
        if function in (np.zeros, np.ones, np.empty, np.broadcast_to):
            shape = op.args[-1 if function is np.broadcast_to else 0]
            if isinstance(shape.type, Scalar):
                return (self._length(shape),)
            return (
                self.key(shape)
                if isinstance(shape, Pack) or isinstance(shape.type, Shape)
                else None
            )
        if function is np.array and isinstance(first, Pack) and _rank(op.results[0]) == 1:
            return (self._length(Const(len(first.items))),)
        if not isinstance(first.type, Array):
            return None
        if function in _KEEP_SHAPE or (function in _LIKE and len(op.operands) == 2):
            return key
        if function is np.transpose and len(op.operands) == 2:
            return key[::-1]
        if function is operator.matmul and 1 <= len(key) <= 2 >= len(self.key(op.args[1])):
            return key[:-1] + self.key(op.args[1])[1:]
        if function in (np.sum, np.max, np.min) and len(op.args) == 1:
            axis = op.keywords.get("axis")
            if isinstance(axis, Const) and isinstance(axis.value, int):
                k, kept = axis.value % len(key), op.keywords.get("keepdims", axis)
                return key[:k] + (_ONE,) * is_const(kept, True) + key[k + 1 :]
        if function is operator.getitem and is_basic(op.args[1]):
            return self._sliced(key, index_parts(op.args[1]))
        return None

    def _sliced(self, key: Key, parts: Sequence[Value]) -> Key:
        remaining, lengths = list(key), []
        skipped = len(key) - sum(not (is_const(p, None) or is_const(p, ...)) for p in parts)
        for part in parts:
            if is_const(part, None):
                lengths.append(_ONE)
            elif is_const(part, ...):
                lengths += [remaining.pop(0) for _ in range(skipped)]
            elif isinstance(part, Pack):
                lengths.append(_slice_length(remaining.pop(0), part))
            else:
                remaining.pop(0)
        return (*lengths, *remaining)


def _slice_length(length: Length, bounds: Pack) -> Length:
    start, stop, step = (b.value if isinstance(b, Const) else b for b in bounds.items)
    if start is None and stop is None and step in (None, 1, -1):
        return length
    if step is None and isinstance(start, int | None) and isinstance(stop, int | None):
        if (start or 0) >= 0 and (stop is None or stop < 0):
            return _symbol("shortened", length, (start or 0) - (stop or 0))
    return _symbol("sliced", length, start, stop, step)


def _rank(value: Value) -> int | None:
    return value.type.ndim if isinstance(value.type, Array | Shape) else 0
