"""Functions that write an array, each defined through assignment to a subscript."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from s2sad.rules.common import Array, Axes, Option, as_operand, flattened, is_integral, unsupported
from s2sad.rules.numpy.selection import bounded, crossing, direction
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.samples import MASK, positive, real, signed

MATRIX = signed(3, 4)


def _cycled(values: Array, places: Array) -> Array:
    values = as_operand(values)
    return values if np.ndim(values) == 0 else flattened(values)[places % np.size(values)]


def _write_flat(a: Array, places: Array, values: Array) -> None:
    """Assign to positions counted in C order, reusing the values if there are too few."""
    if np.size(values) == 0:
        return
    places = flattened(places)
    if a.ndim > 1:
        if np.any((places < -a.size) | (places >= a.size)):
            raise IndexError("index out of bounds for the flattened array")
        index = np.unravel_index(places % max(a.size, 1), a.shape)
    else:
        index = (places,)
    (a if a.ndim else a[None])[index] = _cycled(values, np.arange(len(places)))


@composite(np.copyto, examples=[(MATRIX, signed(4)), example(MATRIX, signed(), where=MASK)])
def copyto(dst: Array, src: Array, casting: Option = "same_kind", where: Array = True) -> None:
    src = as_operand(src)
    weak = not isinstance(src, (np.ndarray, np.generic))
    if not np.can_cast(np.result_type(dst, src) if weak else src.dtype, dst.dtype, casting):
        raise TypeError(f"Cannot cast array data according to the rule {casting!r}")
    dst[...] = src if where is True else np.where(where, src, dst)


@composite(np.ndarray.fill, examples=[(MATRIX, signed())])
def fill(a: Array, value: Array, /) -> None:
    if np.ndim(value) > 0:
        raise ValueError("setting an array element with a sequence.")
    a[...] = value


@composite(
    np.fill_diagonal,
    examples=[(MATRIX, signed()), (signed(7, 3), signed(2), True), (signed(2, 2, 2), signed(2))],
)
def fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim == 2 and wrap:
        _write_flat(a, np.arange(0, a.size, a.shape[1] + 1), val)
        return
    for length in a.shape[1:] if a.ndim > 2 else ():
        if length != a.shape[0]:
            raise ValueError("All dimensions of input must be of equal length")
    k = np.arange(min(a.shape[0], a.shape[1]))
    a[(k,) * a.ndim] = _cycled(val, k)


@composite(np.put, examples=[(MATRIX, [4, 0, -2, 4], signed(2)), (signed(3), 7, signed(), "wrap")])
def put(a: Array, ind: Array, v: Array, mode: Option = "raise") -> None:
    _write_flat(a, bounded(ind, a.size, mode), v)


@composite(np.put_along_axis, examples=[(MATRIX, np.array([[2], [0], [2]]), signed(3, 1), 1)])
def put_along_axis(arr: Array, indices: Array, values: Array, axis: Axes) -> None:
    if axis is None:
        unsupported("np.put_along_axis with axis=None")
    arr[crossing(arr, indices, axis)] = values


def _chosen_places(a: Array, mask: Array) -> Array:
    if np.size(mask) != a.size:
        raise ValueError("mask and data must be the same size")
    return np.flatnonzero(mask)


@composite(np.place, examples=[(MATRIX, MASK, signed(2))])
def place(arr: Array, mask: Array, vals: Array) -> None:
    _write_flat(arr, _chosen_places(arr, mask), vals)


@composite(np.putmask, examples=[(MATRIX, MASK, signed(5))])
def putmask(a: Array, /, mask: Array, values: Array) -> None:
    places = _chosen_places(a, mask)
    _write_flat(a, places, _cycled(values, places))


@composite(np.ndarray.sort, examples=[(MATRIX,), (MATRIX, 0)])
def sort(
    a: Array,
    /,
    axis: int = -1,
    kind: Option = None,
    order: Option = None,
    *,
    stable: Option = None,
    descending: Option = None,
) -> None:
    a[...] = np.sort(a, axis, order=order, **direction(descending))


@composite(np.ndarray.partition, examples=[(real(MATRIX), 1)])
def partition(
    a: Array,
    kth: Option,
    /,
    axis: int = -1,
    kind: Option = "introselect",
    order: Option = None,
    descending: Option = None,
) -> None:
    a[...] = np.partition(a, kth, axis, order=order, **direction(descending))


@composite(np.subtract.at, examples=[(signed(3), [0, 2, 0], signed(3))])
def subtract_at(a: Array, indices: Any, b: Array, /) -> None:
    np.add.at(a, indices, np.negative(b))


def register_at(ufunc: np.ufunc) -> None:
    """Register a ufunc's `at`, by single elements, since a repeated index sees the last result."""
    operands = (real(positive(4)),) * (ufunc.nin - 1)

    @composite(ufunc.at, examples=[(real(positive(3)), [1, 1, 2, 0], *operands)])
    def at(a: Array, indices: Any, /, *others: Array) -> None:
        if is_integral(a):
            unsupported("this ufunc's `at` on an array of integers")
        places = np.reshape(np.arange(a.size), a.shape)[indices]
        values = [np.ravel(np.array(np.broadcast_to(b, np.shape(places)))) for b in others]
        coordinates = np.unravel_index(np.ravel(places), a.shape)
        for k in range(np.size(places)):
            index = tuple([along_axis[k] for along_axis in coordinates])
            a[index] = ufunc(a[index], *[b[k] for b in values])


class Flat:
    """Stands in for `array.flat`, whose reads and writes could not otherwise be followed."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Array]:
        for k in range(self.base.size):
            yield self[k]

    def __getitem__(self, index: Any) -> Array:
        if isinstance(index, (int, np.integer)) and self.base.ndim > 0:
            return self.base[np.unravel_index(range(self.base.size)[index], self.base.shape)]
        return self.copy()[index]

    def __setitem__(self, index: Any, values: Array) -> None:
        _write_flat(self.base, np.arange(self.base.size)[index], values)

    def __array__(self, dtype: Option = None, copy: Option = None) -> Array:
        return np.asarray(self.copy(), dtype)

    def copy(self) -> Array:
        return self.base.flatten()


@composite(np.ndarray.flat, examples=[(MATRIX,)])
def flat(a: Array) -> Flat:
    return Flat(a)


def setter(name: str) -> Function:
    """Return the key under which assignment to an array's attribute has its rule."""
    return getattr(np.ndarray, name).__set__  # type: ignore[no-any-return]


@composite(setter("flat"), examples=[(MATRIX, signed(5))])
def set_flat(a: Array, values: Array) -> None:
    _write_flat(a, np.arange(a.size), values)


@composite(setter("real"), examples=[(MATRIX, real(signed(4)))])
def set_real(a: Array, values: Array) -> None:
    np.real(a)[...] = values


@composite(setter("imag"), examples=[(np.array([1j, 2.0]), real(signed(2)))])
def set_imag(a: Array, values: Array) -> None:
    if not np.iscomplexobj(a):
        raise TypeError("array does not have imaginary part to set")
    np.imag(a)[...] = values
