"""Definitions of the operators and methods of sparse matrices."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from s2sad.rules.common import Array, as_array, as_operand, cast, conj, unsupported
from s2sad.rules.definitions import (
    defines,
    follow,
    is_literal,
    is_partial,
    known,
    new_partial,
    pinned,
    stored,
)
from s2sad.rules.registry import F
from s2sad.rules.scipy.sparse import patterns
from s2sad.rules.scipy.sparse.layouts import FORMATS, Entries, joined, layout_of, matrix

CLASSES = {(format, issubclass(cls, sparse.sparray)): cls for cls, format in FORMATS.items()}


def method(*names: str, of: type = object) -> Callable[[F], F]:
    """Define methods or properties for every format. `of` may be `sparray` or `spmatrix`."""
    members = [getattr(cls, name, None) for cls in FORMATS if issubclass(cls, of) for name in names]
    return defines(*{getattr(member, "fget", member) for member in members if member})


def _class_of_result(function: Callable[..., Any], *classes: type) -> type:
    return type(function(*[cls(np.eye(4)) for cls in classes]))


def result_of(function: Callable[..., Any], layout: Any, *operands: Any) -> Any:
    """Return a matrix of the class that SciPy gives for a function of such operands."""
    return matrix(known(_class_of_result, function, *[type(a) for a in operands]), layout)


def _drops_zeros(*operands: Any) -> bool:
    """Tell whether SciPy drops the zeros of a sum or a product: it does unless all are `dia`."""
    return any(FORMATS[type(a)] != "dia" for a in operands)


follow(sparse.isspmatrix, *[getattr(sparse, f"isspmatrix_{format}") for format in FORMATS.values()])


@defines(sparse.issparse)
def is_sparse(x: Any) -> bool:
    return isinstance(x, (sparse.sparray, sparse.spmatrix))


def is_number(x: Any) -> bool:
    return not is_sparse(x) and np.ndim(x) == 0


def _dense_like(a: Any, array: Array) -> Any:
    """Return a dense result. For SciPy's older classes it is an `np.matrix`."""
    return array if isinstance(a, sparse.sparray) else new_partial(np.matrix, _array=array)


@defines(np.matrix.A.fget)  # type: ignore[attr-defined]
def matrix_as_array(self: Any) -> Array:
    return self._array


@defines(np.matrix.A1.fget)  # type: ignore[attr-defined]
def matrix_as_vector(self: Any) -> Array:
    return np.ravel(self._array)


@method("nnz")
def count(self: Any) -> int:
    """Only SciPy knows which zeros it would have dropped from a matrix that is made here."""
    found: int = stored(self, "nnz")
    return found


@method("shape")
def shape(self: Any) -> tuple[int, int]:
    found: tuple[int, int] = (self._layout if is_partial(self) else layout_of(self)).shape
    return found


@method("ndim")
def ndim(self: Any) -> int:
    return len(shape(self))


@method("dtype")
def dtype(self: Any) -> Any:
    return layout_of(self).values.dtype


@method("format")
def format_name(self: Any) -> str:
    shape(self)
    return FORMATS[type(self)]


# Conversions


@method("copy")
def copied(self: Any) -> Any:
    a = layout_of(self)
    return matrix(type(self), a.holding(a.values.copy()))


@method("asformat")
def in_format(self: Any, format: str | None, copy: bool = False) -> Any:
    a = layout_of(self)
    if format is None or format == FORMATS[type(self)]:
        return copied(self) if pinned(copy) else self
    if format not in ("csr", "csc", "coo"):
        unsupported("a sparse matrix of this format")
    entries = a.entries()
    if format != "coo":
        entries = entries.merged()
    elif pinned(copy):
        entries = entries.holding(entries.values.copy())
    has_gaps = entries.has_gaps or FORMATS[type(self)] == "dia"
    entries = Entries(entries.values, entries.rows, entries.columns, a.shape, has_gaps)
    return matrix(CLASSES[format, isinstance(self, sparse.sparray)], entries)


def _define_conversion(format: str) -> None:
    @method(f"to{format}")
    def converted(self: Any, copy: bool | None = None) -> Any:
        if copy is None:
            copy = format == "coo" and FORMATS[type(self)] != "coo"
        return in_format(self, format, copy)


for _format in "csr", "csc", "coo":
    _define_conversion(_format)


@method("toarray")
def dense(self: Any) -> Array:
    a = layout_of(self).entries()
    is_by_columns = FORMATS[type(self)] == "csc"  # and then so is the memory of the result
    a = a.transposed() if is_by_columns else a
    array = np.zeros(a.shape, a.values.dtype)
    np.add.at(array, (a.rows, a.columns), a.values)
    return array.T if is_by_columns else array


@method("todense")
def to_dense(self: Any) -> Any:
    return _dense_like(self, dense(self))


@method("astype")
def in_dtype(self: Any, dtype: Any) -> Any:
    a = layout_of(self)
    if np.dtype(dtype).kind not in "fc":
        unsupported("a sparse matrix that is turned into integers")
    return matrix(type(self), a.holding(np.astype(a.values, dtype)))


@method("T", "transpose")
def transposed(self: Any) -> Any:
    a = layout_of(self).transposed()
    if FORMATS[type(self)] == "dia":
        a = Entries(a.values.copy(), a.rows, a.columns, a.shape)
    return result_of(np.transpose, a, self)


# Arithmetic


@method("__neg__")
def negated(self: Any) -> Any:
    a = layout_of(self)
    return result_of(operator.neg, a.holding(-a.values), self)


@method("conj", "conjugate")
def conjugated(self: Any) -> Any:
    a = layout_of(self)
    return matrix(type(self), a.holding(conj(a.values).copy()))


@method("__abs__")
def magnitudes(self: Any) -> Any:
    a = layout_of(self).entries().merged()
    return result_of(abs, a.holding(np.abs(a.values)), self)


@method("power")
def powers(self: Any, n: Any) -> Any:
    a = layout_of(self).entries().merged()
    if not (is_number(n) and is_literal(n) and n > 0) or FORMATS[type(self)] == "lil":
        unsupported("this power of the entries of a sparse matrix")
    return matrix(type(self), a.holding(a.values**n))


def _scaled(self: Any, factor: Array) -> Any:
    a = layout_of(self)
    return matrix(
        type(self), a.scaled(factor) if isinstance(a, Entries) else a.holding(a.values * factor)
    )


def _with_dense_factor(a: Any) -> Any:
    return a.multiply(np.ones(a.shape))


@method("multiply")
@method("__mul__", "__rmul__", of=sparse.sparray)
def multiplied(self: Any, other: Any) -> Any:
    if is_number(other):
        return _scaled(self, other)
    if is_sparse(other) or FORMATS[type(self)] == "dia":
        unsupported("an elementwise product of these sparse matrices")
    a, other = layout_of(self).entries().merged(), as_array(other)
    if other.ndim > 2 or a.shape[0] == 1 or a.shape[1] == 1:
        unsupported("a sparse matrix that is broadcast")
    factors = np.broadcast_to(other, a.shape)[a.rows, a.columns]
    return result_of(_with_dense_factor, a.scaled(factors), self)


@method("__truediv__")
def divided(self: Any, other: Any) -> Any:
    if not is_number(other):
        unsupported("a sparse matrix that is divided by an array")
    a = layout_of(self)
    values = a.values if np.iscomplexobj(a.values) else cast(a.values, float)
    return _scaled(matrix(type(self), a.holding(values)), 1 / other)


@method("__imul__")
def scaled_in_place(self: Any, other: Any) -> Any:
    if not is_number(other) or FORMATS[type(self)] == "lil":
        unsupported("this product in place")
    layout_of(self).values *= other
    return self


@method("__itruediv__")
def divided_in_place(self: Any, other: Any) -> Any:
    return scaled_in_place(self, 1.0 / other)


def _sum(function: Callable[..., Any], self: Any, other: Any) -> Any:
    """Return a sum or a difference, as `function` is `operator.add` or `operator.sub`."""
    if is_number(other):
        if other != 0:
            raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        return copied(self)
    if not is_sparse(other):
        return _dense_like(self, function(dense(self), np.broadcast_to(other, self.shape)))
    a, b = layout_of(self).entries(), layout_of(other).entries()
    if a.shape != b.shape:
        raise ValueError("inconsistent shapes")
    values = cast(b.values, np.result_type(a.values, b.values))
    b = b.holding(-values if function is operator.sub else values)
    return result_of(
        function, joined([a, b], a.shape, _drops_zeros(self, other)).merged(), self, other
    )


@method("__add__", "__radd__")
def added(self: Any, other: Any) -> Any:
    return _sum(operator.add, self, other)


@method("__sub__")
def subtracted(self: Any, other: Any) -> Any:
    return _sum(operator.sub, self, other)


@method("__rsub__")
def subtracted_from(self: Any, other: Any) -> Any:
    return _sum(operator.add, negated(self), other)


@defines(sparse.csr_array.__iadd__, sparse.csr_array.__isub__)
def not_in_place(self: Any, other: Any) -> Any:
    return NotImplemented


def _times_dense(a: Any, other: Any) -> Array:
    x = as_array(other)
    if x.ndim not in (1, 2) or x.dtype.kind == "b":
        unsupported("a product of a sparse matrix and this array")
    if len(x) != a.shape[1]:
        raise ValueError("matmul: dimension mismatch")
    return a.times(x)


@method("__matmul__")
def product(self: Any, other: Any) -> Any:
    if not is_sparse(other):
        return _times_dense(layout_of(self), other)
    a, b = layout_of(self).entries(), layout_of(other).entries()
    if a.shape[1] != b.shape[0]:
        raise ValueError("matmul: dimension mismatch")
    i, j = patterns.meeting(a.columns, b.rows, a.shape[1])
    left, right = a.values[i], b.values[j]
    if (
        a.has_gaps
        or b.has_gaps
        or (FORMATS[type(self)] == "dia") != (FORMATS[type(other)] == "dia")
    ):
        is_void = ((left == 0) | (right == 0)) & ~(np.isfinite(left) & np.isfinite(right))
        left, right = np.where(is_void, 0, left), np.where(is_void, 0, right)
    shape = a.shape[0], b.shape[1]
    terms = Entries(left * right, a.rows[i], b.columns[j], shape, _drops_zeros(self, other))
    return result_of(operator.matmul, terms.merged(), self, other)


@method("__rmatmul__")
def reflected_product(self: Any, other: Any) -> Array:
    return _times_dense(layout_of(transposed(self)), as_array(other).T).T


@method("dot")
@method("__mul__", of=sparse.spmatrix)
def dot(self: Any, other: Any) -> Any:
    return _scaled(self, other) if is_number(other) else product(self, other)


@method("__rmul__", of=sparse.spmatrix)
def reflected_dot(self: Any, other: Any) -> Any:
    return _scaled(self, other) if is_number(other) else reflected_product(self, other)


# Reading entries


@method("sum")
def total(self: Any, axis: int | None = None) -> Array:
    a = layout_of(self).entries()
    if a.values.dtype.kind not in "fc":
        unsupported("a sum of sparse integers")
    if axis is None:
        return np.sum(a.values)
    a = (a.transposed(), a)[pinned(axis)]  # as an index, an axis that is out of range raises
    sums = np.zeros(a.shape[0], a.values.dtype)
    np.add.at(sums, a.rows, a.values)
    if isinstance(self, sparse.sparray):
        return sums
    return _dense_like(self, (sums[None], sums[:, None])[pinned(axis)])


@method("diagonal")
def diagonal(self: Any, k: int = 0) -> Array:
    a = layout_of(self).entries()
    if FORMATS[type(self)] == "dia":
        unsupported("a diagonal that may be a view")
    a = a.where(a.columns - a.rows == k)
    length = min(a.shape[0] + min(k, 0), a.shape[1] - max(k, 0))
    line = np.zeros(max(length, 0), a.values.dtype)
    np.add.at(line, np.minimum(a.rows, a.columns), a.values)
    return line


def index_rank(index: Any) -> int | None:
    """Return the rank of an index, or None for a slice."""
    if isinstance(index, slice):
        return None
    if index is None or index is ... or np.result_type(index).kind not in "biu":
        unsupported("this index into a sparse matrix")
    rank: int = np.ndim(index)
    return rank


def position(index: int, length: int) -> int:
    if not -length <= index < length:
        raise IndexError(f"index ({index}) out of range")
    return int(index % length)


@defines(sparse.csr_array.__getitem__)
def subscript(self: Any, key: Any) -> Any:
    a = layout_of(self)
    parts = key if isinstance(key, tuple) else (key, slice(None))
    if len(parts) != 2 or FORMATS[type(self)] not in ("csr", "csc"):
        unsupported("this index into a sparse matrix")
    i, j = as_operand(parts[0]), as_operand(parts[1])
    ranks = index_rank(i), index_rank(j)
    if ranks == (0, 0):
        return a.values.dtype.type(a.item(position(i, a.shape[0]), position(j, a.shape[1])))
    is_line = ranks in ((0, None), (None, 0)) and not isinstance(self, sparse.sparray)
    if not (is_line or ranks in ((None, None), (1, None), (None, 1), (2, 2), (2, 1))):
        unsupported("an index that gives no sparse matrix")
    a = a.entries().merged()
    rows, columns, height, width, origins = patterns.selected((a.rows, a.columns, *a.shape), (i, j))
    return matrix(
        type(self), Entries(a.values[origins], rows, columns, (height, width), a.has_gaps)
    )
