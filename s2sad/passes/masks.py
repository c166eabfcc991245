"""Computes with the elements that a mask selects where they lie, so that the work can be fused.

    np.sum(x[m] * y[m])     becomes     np.sum(np.where(m, x * y, 0))
    w[m] = 2 * x[m]         becomes     w[...] = np.where(m, 2 * x, w)

What is computed for the other elements is never seen, be it inf or NaN. But NumPy would warn of
it, so the result is for native code only. It serves any function, since derivatives come first.
"""

from __future__ import annotations

import operator
from collections import Counter
from typing import Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import COMPARISONS, MEASURES
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Operation,
    Region,
    Value,
    is_const,
    reads,
    variables,
    walk_all,
)
from s2sad.ir.primitives import WRITES
from s2sad.ir.types import BOOL, INT, Array, Scalar, Shape, Type
from s2sad.passes.dead import remove_dead
from s2sad.rules.registry import constant
from s2sad.runtime import chain, chain_matmul
from s2sad.support.switches import enabled

# A dearer function is better applied to the selected elements alone, which may be few.
_CHEAP = {
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, chain, abs),
    *(np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute, np.square, np.sqrt),
    *(operator.and_, operator.or_, operator.invert, np.logical_not, np.isnan, np.isfinite),
    *(np.where, np.maximum, np.minimum, np.sign, np.ndarray.copy, *COMPARISONS),
}
_CHEAP_POWERS = -2, -1, -0.5, 0.5, 1, 2, 3, 4
_NEUTRAL: dict[Any, int] = {np.sum: 0, np.count_nonzero: 0, np.any: 0, np.all: 1}
_INNER_PRODUCTS = {operator.matmul: operator.mul, chain_matmul: chain}
_WHOLE = Const(...)


def require_fit(shape: tuple[int, ...], mask_shape: tuple[int, ...]) -> bool:
    """Raise as `array[mask]` does. `np.where` would broadcast instead."""
    if shape != mask_shape:
        raise IndexError("boolean index did not match indexed array")
    return True


def vector_shape(length: int) -> tuple[int]:
    return (length,)


constant(require_fit, vector_shape)


def spread_selections(function: Function) -> Function:
    """Return a copy in which selections have their mask's shape, wherever they all can."""
    if not any(_mask_of(op) for op in walk_all(function)):
        return function
    if not enabled("masks"):
        return function
    function = clone_function(function)
    spreader = _Spreader(function)
    for region in function.regions:
        spreader.run(region)
    remove_dead(function)
    return function


def _mask_of(op: Operation) -> Value | None:
    """Return the subscript of a read or a write, if it is a mask for every axis."""
    if not isinstance(op, Call) or op.function not in (operator.getitem, *WRITES):
        return None
    array, index = (arg.type for arg in op.args[:2])
    if not (isinstance(array, Array) and isinstance(index, Array) and index.dtype.kind == "b"):
        return None
    return op.args[1] if array.ndim and array.ndim == index.ndim else None


def _dtype(value: Value) -> np.dtype[Any]:
    assert isinstance(value.type, Scalar | Array)
    return value.type.dtype


def _is_cheap(op: Call) -> bool:
    is_power = op.function in (operator.pow, np.power)
    if is_power and not any(is_const(op.args[1], power) for power in _CHEAP_POWERS):
        return False
    return (is_power or op.function in _CHEAP) and _dtype(op.results[0]).kind in "bf"


class _Selections:
    """The vectors in one region that have an element for each true one of a mask."""

    def __init__(self, mask: Value) -> None:
        self.mask = mask
        self.vectors: set[Value] = set()
        self.shapes: set[Value] = set()  # of those vectors
        self.operations: list[Call] = []  # that make and use them
        self.count: Value | None = None  # of their elements, once that has been computed

    def take(self, op: Call) -> bool:
        """Adopt a call if it has a form for arrays of the mask's shape, and tell whether it has."""
        if op.keywords or op.unpacks or not self._suits(op):
            return False
        self.operations.append(op)
        self.vectors.update(value for value in op.results if isinstance(value.type, Array))
        self.shapes.update(op.results if op.function is np.shape else ())
        return True

    def _are_operands(self, values: list[Value]) -> bool:
        return all(value in self.vectors or isinstance(value.type, Scalar) for value in values)

    def _suits(self, op: Call) -> bool:
        function, args = op.function, op.args
        if function in WRITES:
            is_update = args[0] in self.vectors and is_const(args[1], ...)
            if not self._are_operands(args[2:]):
                return False
            is_stored = _mask_of(op) is self.mask and args[0] not in self.vectors
            return is_update or (is_stored and _dtype(args[0]) == _dtype(args[2]))
        if len(op.results) != 1:
            return False
        if function is operator.getitem:
            return _mask_of(op) is self.mask and args[0] not in self.vectors
        if function is np.broadcast_to:
            return isinstance(args[0].type, Scalar) and args[1] in self.shapes and op.derived
        if function in _INNER_PRODUCTS:
            return self.vectors.issuperset(args) and _dtype(op.results[0]).kind == "f"
        if function in _NEUTRAL or function in MEASURES:
            return len(args) == 1 and args[0] in self.vectors
        return self._are_operands(args) and not self.vectors.isdisjoint(args) and _is_cheap(op)

    def is_closed(self, uses: Counter[Value]) -> bool:
        """Tell whether nothing else reads the vectors."""
        own = Counter(value for op in self.operations for value in reads(op))
        return all(own[vector] == uses[vector] for vector in self.vectors)


class _Spreader:
    """The rewriting of one function."""

    def __init__(self, function: Function) -> None:
        self._aliases = Aliases(function)
        self._makers = {value: op for op in walk_all(function) for value in op.results}
        self._uses = Counter[Value]()
        for region in function.regions:
            self._uses.update(value for op in region.operations for value in reads(op))
            self._uses.update(variables(region.results))

    def run(self, region: Region) -> None:
        for op in region.operations:
            for inner in op.regions:
                self.run(inner)
        written: dict[Operation, list[Call]] = {}
        for found in self._selections(region):
            if found.is_closed(self._uses):
                written |= {op: _SpreadCalls(found, op).run() for op in found.operations}
        for op in region.operations:
            if isinstance(op, Call) and op not in written and op.function in WRITES:
                self._fill_with_number(op)
        operations = [new for op in region.operations for new in written.get(op, [op])]
        region.operations = _with_late_shapes(operations) if written else operations

    def _selections(self, region: Region) -> list[_Selections]:
        """Group a region's calls by their mask.

        A mask that is written counts as another one from then on.
        """
        found: dict[tuple[Value, int | None], _Selections] = {}
        owners: dict[Value, _Selections] = {}
        for op in region.operations:
            if not isinstance(op, Call):
                continue
            now = self._aliases.moments[op].time
            group = next((owners[value] for value in op.args if value in owners), None)
            if group is None and op.function is operator.getitem and (mask := _mask_of(op)):
                key = mask, self._aliases.next_write(mask, now)
                group = found.setdefault(key, _Selections(mask))
            if group is not None:
                key = group.mask, self._aliases.next_write(group.mask, now)
                if found.get(key) is group and group.take(op):
                    made = (v for v in op.results if v in group.vectors or v in group.shapes)
                    owners.update(dict.fromkeys(made, group))
        return list(found.values())

    def _fill_with_number(self, op: Call) -> None:
        """Write a number in the place of its broadcast.

        The adjoint of `x[m].sum()` adds one number throughout, and needs no vector of it.
        """
        maker = self._makers.get(op.args[2])
        if op.derived and _mask_of(op) and getattr(maker, "function", None) is np.broadcast_to:
            assert isinstance(maker, Call)
            if isinstance(maker.args[0].type, Scalar):
                op.args[2] = maker.args[0]


def _with_late_shapes(operations: list[Operation]) -> list[Operation]:
    """Make each shape just before its first use, since it has to wait for the end of a count."""
    waiting: dict[Value, Operation] = {}
    ordered: list[Operation] = []
    for op in operations:
        if getattr(op, "function", None) is vector_shape:
            waiting[op.results[0]] = op
        else:
            ordered += [*(waiting.pop(value) for value in reads(op) if value in waiting), op]
    return [*ordered, *waiting.values()]


class _SpreadCalls:
    """The calls that take the place of one that makes or uses a selection."""

    def __init__(self, selections: _Selections, op: Call) -> None:
        self._selections, self._mask = selections, selections.mask
        self._op, self._calls = op, list[Call]()
        assert isinstance(self._mask.type, Array)
        self._rank = self._mask.type.ndim

    def _call(self, function: Any, result: Type | Value | None, *args: Value) -> Value:
        value = result if isinstance(result, Value) else Value(result or BOOL)
        results, op = [] if result is None else [value], self._op
        call = Call(Const(function), [*args], results=results, position=op.position)
        call.derived = op.derived or function is not require_fit
        self._calls.append(call)
        return value

    def _shape(self, array: Value) -> Value:
        return self._call(np.shape, Shape(self._rank), array)

    def _count(self) -> Value:
        if self._selections.count is None:
            self._selections.count = self._call(np.count_nonzero, INT, self._mask)
        return self._selections.count

    def _where(self, chosen: Value, other: Value | int, result: Value | None = None) -> Value:
        dtype = _dtype(chosen)
        other = other if isinstance(other, Value) else Const(dtype.type(other))
        return self._call(np.where, result or Array(dtype, self._rank), self._mask, chosen, other)

    def run(self) -> list[Call]:
        op, function, args = self._op, self._op.function, self._op.args
        result = op.results[0] if op.results else None
        if result is not None and isinstance(result.type, Array):
            result.type = Array(result.type.dtype, self._rank)
        if _mask_of(op) and not op.derived:
            self._call(require_fit, BOOL, self._shape(args[0]), self._shape(self._mask))
        if function is operator.getitem:
            self._where(args[0], 1, result)  # a copy, and one with nothing that is slow to work on
        elif function in WRITES and _mask_of(op):
            array, _, value = args
            if function is not operator.setitem:
                value = self._call(operator.add, array.type, array, value)
            self._call(operator.setitem, None, array, _WHOLE, self._where(value, array))
        elif function is np.broadcast_to:
            self._call(function, result, args[0], self._shape(self._mask))
        elif function in _INNER_PRODUCTS:
            kind = Array(_dtype(op.results[0]), self._rank)
            products = self._call(_INNER_PRODUCTS[function], kind, *args)
            self._call(np.sum, result, self._where(products, 0))
        elif function in _NEUTRAL:
            self._call(function, result, self._where(args[0], _NEUTRAL[function]))
        elif function is np.shape:
            self._call(vector_shape, result, self._count())
        elif function in MEASURES:
            self._call(int, result, self._count())
        else:
            return [op]
        return self._calls
