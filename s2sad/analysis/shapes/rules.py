"""The lengths of a call's results, for each function.

A rule takes the table and the call's operands. It may take for granted that the call does not
raise. A function with no rule here gives new symbols, which is always safe.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from s2sad.analysis.effects import COMPARISONS, IN_PLACE
from s2sad.analysis.shapes.indexing import indexed, is_mask, selected
from s2sad.analysis.shapes.lengths import ONE, ZERO, Condition, Dimensions, Length, LengthOperator
from s2sad.analysis.shapes.table import (
    Indeterminate,
    LengthTable,
    constant,
    is_wide_integer,
    items_of,
    product,
    rank,
)
from s2sad.ir.nodes import Call, Const, Value, is_const, range_bounds
from s2sad.ir.types import Array, Object, Scalar, Shape
from s2sad.rules.registry import Elementwise, find_rule, is_foreign
from s2sad.runtime import chain_matmul, last_writes, unbroadcast
from s2sad.support.signatures import accepts

ShapeRule = Callable[..., Dimensions | list[Dimensions]]  # a list if the call unpacks
R = TypeVar("R", bound=ShapeRule)
Option = Value | None
MATRIX_PRODUCTS = (operator.matmul, chain_matmul)
_OPERATORS = (*COMPARISONS, operator.and_, operator.or_, operator.xor, operator.invert)
_SIZE_FIRST = ("random", "random_sample", "standard_normal", "standard_exponential")
_RULES: dict[Any, ShapeRule] = {}


def is_elementwise(op: Call) -> bool:
    function = op.function
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    is_operator = function in _OPERATORS or function is operator.floordiv
    return is_ufunc or is_operator or isinstance(find_rule(function), Elementwise)


def result_lengths(table: LengthTable, op: Call) -> list[Dimensions]:
    """Return the lengths of each result of a call, or raise `Indeterminate`."""
    first = op.results[0]
    if isinstance(first.type, Scalar) and not op.unpacks:
        return [(_integer(table, op),)]
    if rank(first) is None:
        return [_whole_shape(table, op)]
    if (rule := _RULES.get(op.function)) and accepts(rule, 1 + len(op.args), *op.keywords):
        found = rule(table, *op.args, **op.keywords)
        return found if isinstance(found, list) else [found]
    if is_elementwise(op) and not op.unpacks:
        return [table.broadcast(map(table.shape, op.operands[1:]))]
    return [_drawn(table, op)]


def _gives(*functions: Any) -> Callable[[R], R]:
    def register(rule: R) -> R:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _whole_shape(table: LengthTable, op: Call) -> Dimensions:
    """Return the one length that stands for a shape of unknown rank. It broadcasts as any does."""
    is_numeric = all(isinstance(arg.type, Array | Scalar) for arg in op.operands[1:])
    if op.unpacks or not (is_numeric and (is_elementwise(op) or op.function in IN_PLACE)):
        raise Indeterminate
    wholes = [
        table[arg][0]
        if rank(arg) is None
        else table.facts.apply(LengthOperator.OPAQUE, *table[arg])
        for arg in op.operands[1:]
        if rank(arg) != 0
    ]
    return (table.facts.apply(LengthOperator.BROADCAST, *wholes),)


# Integers


def _remainder(table: LengthTable, a: Length, b: Length) -> Length:
    if not b.value:
        raise Indeterminate
    return a - b * table.quotient(a, b)


_ARITHMETIC: dict[Any, Callable[..., Length]] = {
    operator.add: lambda table, a, b: a + b,
    operator.sub: lambda table, a, b: a - b,
    operator.mul: lambda table, a, b: a * b,
    operator.neg: lambda table, a: -a,
    operator.floordiv: LengthTable.quotient,
    operator.mod: _remainder,
    max: LengthTable.maximum,
    min: LengthTable.minimum,
    **dict.fromkeys((int, operator.index), lambda table, a: a),
}


def _integer(table: LengthTable, op: Call) -> Length:
    function, args = op.function, op.args
    if function is len:
        return _axis(table.shape(args[0]), 0) if type(args[0].type) is Array else table.unknown()
    if function is np.size and not op.keywords:
        shape = table.shape(args[0])
        return _axis(shape, constant(args[1])) if args[1:] else product(shape)
    if function is operator.getitem and isinstance(args[0].type, Shape):
        return _axis(table.dimensions(args[0]), constant(args[1]))
    rule = _ARITHMETIC.get(function)
    are_integers = not op.keywords and all(map(is_wide_integer, args))
    if rule and are_integers and accepts(rule, 1 + len(args)):
        return rule(table, *map(table.integer, args))
    raise Indeterminate


def _place(axis: Any, ndim: int) -> int:
    if not (isinstance(axis, int | np.integer) and -ndim <= axis < ndim):
        raise Indeterminate
    return int(axis) % ndim


def _places(axes: Any, ndim: int) -> list[int]:
    return [_place(axis, ndim) for axis in (axes if isinstance(axes, tuple | list) else [axes])]


def _axis(shape: Dimensions, axis: Any) -> Length:
    return shape[_place(axis, len(shape))]


def _with_axis(shape: Dimensions, axis: Any, *lengths: Length) -> Dimensions:
    k = _place(axis, len(shape))
    return (*shape[:k], *lengths, *shape[k + 1 :])


# Indexing

_gives(operator.getitem)(selected)


@_gives(last_writes)
def _last_writes(table: LengthTable, shape: Value, index: Value) -> Dimensions:
    return indexed(table, table.dimensions(shape), index)


# New arrays


@_gives(np.shape, np.ndarray.copy, np.real, np.imag, np.astype, np.asarray, np.asanyarray)
@_gives(np.copy, np.round, np.around, np.linalg.inv, np.linalg.cholesky)
def _alike(table: LengthTable, a: Value, /, *_: Value, **__: Value) -> Dimensions:
    return table.shape(a)


@_gives(np.array, np.zeros_like, np.ones_like, np.empty_like, np.ascontiguousarray)
def _converted(table: LengthTable, a: Value, dtype: Option = None, *, order: Option = None) -> Any:
    return table.shape(a)


@_gives(np.zeros, np.ones, np.empty)
def _filled(table: LengthTable, shape: Value, dtype: Option = None, order: Option = None) -> Any:
    for length in (lengths := table.dimensions(shape)):
        table.facts = table.facts.given(Condition(length))
    return lengths


@_gives(np.broadcast_to, unbroadcast)
def _to_shape(table: LengthTable, array: Value, shape: Value) -> Dimensions:
    return table.dimensions(shape)


def _drawn(table: LengthTable, op: Call) -> Dimensions:
    """Return the shape of a draw.

    Random numbers have the shape of their `size`, if they have its rank. These functions are not in
    the table, since naming them would import `numpy.random`.
    """
    rule, name = find_rule(op.function), getattr(op.function, "__name__", "")
    if rule is None or not (rule.effect and rule.fixed) or is_foreign(op.function):
        raise Indeterminate
    if "size" in op.keywords:
        return table.dimensions(op.keywords["size"])
    args = [arg for arg in op.args if items_of(arg) is not None or type(arg.type) is not Object]
    if name in ("rand", "randn"):
        return tuple(map(table.integer, args))
    if name in _SIZE_FIRST and len(args) == 1:
        return table.dimensions(args[0])
    raise Indeterminate


@_gives(np.eye, np.tri)
def _matrix(table: LengthTable, N: Value, M: Option = None, *_: Value, **__: Value) -> Dimensions:
    return table.integer(N), table.integer(N if M is None or is_const(M, None) else M)


@_gives(np.identity)
def _identity(table: LengthTable, n: Value, dtype: Option = None) -> Dimensions:
    return _matrix(table, n)


@_gives(np.arange)
def _arange(table: LengthTable, *bounds: Value, dtype: Option = None) -> Dimensions:
    start, stop, step = range_lengths(table, bounds)
    if step.value is None or step.value <= 0:
        raise Indeterminate
    return (table.quotient(table.maximum(stop - start, ZERO) + (step.value - 1), step),)


def range_lengths(table: LengthTable, bounds: Sequence[Value]) -> Dimensions:
    """Return the start, the stop and the step that the arguments of `range` give."""
    if not (1 <= len(bounds) <= 3 and all(map(is_wide_integer, bounds))):
        raise Indeterminate
    return tuple(map(table.integer, range_bounds(bounds)))


@_gives(np.ix_)
def _open_mesh(table: LengthTable, *indices: Value) -> list[Dimensions]:
    if not all(isinstance(index.type, Array) for index in indices):
        raise Indeterminate
    ones = (ONE,) * len(indices)
    counts = [table.count(i) if is_mask(i) else _axis(table.shape(i), 0) for i in indices]
    return [_with_axis(ones, k, count) for k, count in enumerate(counts)]


@_gives(np.nonzero)
def _nonzero(table: LengthTable, a: Value) -> list[Dimensions]:
    return [_flat_nonzero(table, a)] * len(table.shape(a))


@_gives(np.flatnonzero)
def _flat_nonzero(table: LengthTable, a: Value) -> Dimensions:
    return (table.count(a) if is_mask(a) else table.unknown(),)


@_gives(np.searchsorted)
def _searched(table: LengthTable, a: Value, v: Value, **_: Value) -> Dimensions:
    return table.shape(v)


# Rearranging


@_gives(np.transpose)
def _transposed(table: LengthTable, a: Value, axes: Option = None) -> Dimensions:
    shape, order = table.shape(a), constant(axes)
    return shape[::-1] if order is None else tuple(shape[k] for k in _places(order, len(shape)))


@_gives(np.expand_dims)
def _expanded(table: LengthTable, a: Value, axis: Value) -> Dimensions:
    lengths, axes = list(table.shape(a)), constant(axis)
    added = len(axes) if isinstance(axes, tuple | list) else 1
    for k in sorted(_places(axes, len(lengths) + added)):
        lengths.insert(k, ONE)
    return tuple(lengths)


@_gives(np.ravel)
def _flattened(table: LengthTable, a: Value) -> Dimensions:
    return (product(table.shape(a)),)


@_gives(np.reshape)
def _reshaped(table: LengthTable, a: Value, shape: Value) -> Dimensions:
    """Return the new shape. NumPy works out a length that is given as negative."""
    wanted = table.dimensions(shape)
    if isinstance(shape.type, Shape):
        return wanted
    size = product(table.shape(a))
    for k, length in enumerate(wanted):
        if length.value is not None and length.value < 0:
            others = product(_with_axis(wanted, k))
            return _with_axis(wanted, k, _divided(table, size, others))
    if len(wanted) == 1:
        return (size,)
    return tuple(table.facts.apply(LengthOperator.DIMENSION, n, table.unknown()) for n in wanted)


def _divided(table: LengthTable, size: Length, others: Length) -> Length:
    """Divide exactly, by a length that is not zero."""
    size, others = table.facts.reduce(size), table.facts.reduce(others)
    if size == others:
        return ONE
    if len(others.terms) == 1:
        ((monomial, coefficient),) = others.terms.items()
        divisor = Counter(monomial)
        if all(divisor <= Counter(key) for key in size.terms):
            terms = {(*(Counter(key) - divisor).elements(),): c for key, c in size.terms.items()}
            return table.quotient(Length(terms), coefficient)
    return table.quotient(size, others)


def _parts(table: LengthTable, arrays: Value) -> list[Dimensions]:
    if not (items := items_of(arrays)):
        raise Indeterminate
    return [table.shape(item) for item in items]


@_gives(np.concatenate)
def _concatenated(table: LengthTable, arrays: Value, axis: Value = Const(0)) -> Dimensions:  # noqa: B008
    shapes, along = _parts(table, arrays), constant(axis)
    if along is None:
        return (sum(map(product, shapes), ZERO),)
    common = table.common([_with_axis(shape, along, ONE) for shape in shapes])
    return _with_axis(common, along, sum((_axis(shape, along) for shape in shapes), ZERO))


@_gives(np.stack)
def _stacked(table: LengthTable, arrays: Value, axis: Option = None) -> Dimensions:
    shape = table.shape(arrays)
    k = _place(constant(axis) or 0, len(shape))
    return (*shape[1 : k + 1], shape[0], *shape[k + 1 :])


@_gives(np.repeat)
def _repeated(table: LengthTable, a: Value, repeats: Value, axis: Option = None) -> Dimensions:
    shape, along = _along(table, a, axis)
    is_even = is_wide_integer(repeats)
    length = _axis(shape, along) * table.integer(repeats) if is_even else table.unknown()
    return _with_axis(shape, along, length)


@_gives(np.diagonal)
def _diagonal(table: LengthTable, a: Value, **options: Value) -> Dimensions:
    shape, given = table.shape(a), {name: constant(value) for name, value in options.items()}
    axes = _places((given.get("axis1", 0), given.get("axis2", 1)), len(shape))
    others = (length for k, length in enumerate(shape) if k not in axes)
    length = table.unknown() if given.get("offset") else table.minimum(*(shape[k] for k in axes))
    return (*others, length)


# Along axes


def _along(table: LengthTable, a: Value, axis: Option) -> tuple[Dimensions, Any]:
    """Return a shape and an axis of it. With no axis, the array is flattened."""
    shape, along = table.shape(a), constant(axis)
    return ((product(shape),), 0) if along is None else (shape, along)


@_gives(np.sum, np.prod, np.max, np.min, np.amax, np.amin, np.nanmax, np.nanmin)
@_gives(np.any, np.all, np.argmax, np.argmin, np.count_nonzero)
def _reduced(
    table: LengthTable,
    a: Value,
    axis: Option = None,
    *,
    dtype: Option = None,
    keepdims: Option = None,
) -> Dimensions:
    shape, axes = table.shape(a), constant(axis)
    gone = range(len(shape)) if axes is None else _places(axes, len(shape))
    if constant(keepdims):
        return tuple(ONE if k in gone else length for k, length in enumerate(shape))
    return tuple(length for k, length in enumerate(shape) if k not in gone)


@_gives(np.cumsum, np.cumprod)
def _running(table: LengthTable, a: Value, axis: Option = None, dtype: Option = None) -> Dimensions:
    return _along(table, a, axis)[0]


@_gives(np.argsort)
def _order(table: LengthTable, a: Value, axis: Option = None, **_: Value) -> Dimensions:
    return table.shape(a) if axis is None else _along(table, a, axis)[0]


def _transformed(
    usual: Callable[[Length], Length],
    is_half: bool,
    table: LengthTable,
    a: Value,
    n: Option = None,
    axis: Option = None,
    norm: Option = None,
) -> Dimensions:
    """Return the shape of a Fourier transform. By default, `n` is `usual` for the length given."""
    shape, along = table.shape(a), -1 if axis is None else constant(axis)
    points = usual(_axis(shape, along)) if n is None or is_const(n, None) else table.integer(n)
    return _with_axis(shape, along, table.quotient(points, 2) + 1 if is_half else points)


_gives(np.fft.fft, np.fft.ifft)(partial(_transformed, lambda n: n, False))
_gives(np.fft.rfft)(partial(_transformed, lambda n: n, True))
_gives(np.fft.irfft)(partial(_transformed, lambda n: n * 2 - 2, False))


# Linear algebra


@_gives(*MATRIX_PRODUCTS)
def _matrix_product(table: LengthTable, a: Value, b: Value) -> Dimensions:
    left, right = table.shape(a), table.shape(b)
    table.require_equal(_axis(left, -1), _axis(right, -2 if len(right) > 1 else 0))
    columns = right[-1:] if len(right) > 1 else ()
    return (*table.broadcast([left[:-2], right[:-2]]), *left[-2:-1], *columns)


def _square(table: LengthTable, a: Value) -> Dimensions:
    shape = table.shape(a)
    table.require_equal(_axis(shape, -1), _axis(shape, -2))
    return shape


@_gives(np.linalg.solve)
def _solution(table: LengthTable, a: Value, b: Value) -> Dimensions:
    _square(table, a)
    return _matrix_product(table, a, b)


@_gives(np.linalg.det)
def _determinant(table: LengthTable, a: Value) -> Dimensions:
    return _square(table, a)[:-2]


@_gives(np.linalg.eigvalsh, np.linalg.eigvals)
def _eigenvalues(table: LengthTable, a: Value, UPLO: Option = None) -> Dimensions:
    return _square(table, a)[:-1]


@_gives(np.linalg.eigh, np.linalg.eig)
def _eigenpairs(table: LengthTable, a: Value, UPLO: Option = None) -> list[Dimensions]:
    shape = _square(table, a)
    return [shape[:-1], shape]
