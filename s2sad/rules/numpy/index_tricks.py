"""Definitions of `np.r_`, `np.c_`, `np.mgrid`, `np.ogrid`, `np.s_` and `np.ix_`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sad.rules.common import Array, as_array, cast, lying_along, unsupported, with_rank
from s2sad.rules.definitions import defines, pinned
from s2sad.rules.registry import composite
from s2sad.rules.samples import signed


def _bounds(span: slice) -> tuple[Any, Any, Any]:
    start = 0 if span.start is None else span.start
    return start, span.stop, 1 if span.step is None else span.step


def _spanned(span: slice) -> Array:
    """Return a slice's points. An imaginary step is their number, and then the stop is included."""
    start, stop, step = _bounds(span)
    if np.iscomplexobj(step):
        return np.linspace(start, stop, int(abs(step)))
    return np.arange(start, stop, step)


def _part(item: Any, ndmin: int, place: int) -> Any:
    """Give an item at least `ndmin` axes, of which its own start at `place`. A number stays one."""
    if isinstance(item, slice):
        return np.swapaxes(with_rank(_spanned(item), ndmin), -1, place)
    if np.isscalar(item):
        return item
    array = as_array(item)
    added = ndmin - array.ndim
    if added <= 0:
        return array
    before = place + added + 1 if place < 0 else place
    if not 0 <= before <= added:
        unsupported("np.r_ with this directive")
    return array[(None,) * before + (...,) + (None,) * (added - before)]


@defines(type(np.r_).__getitem__)
@composite(
    type(np.r_).__getitem__,
    examples=[
        (np.r_, (signed(), signed(3), 0, slice(0, 1, 3j))),
        (np.c_, (signed(3), signed(3, 2))),
        (np.r_, ("0,2", signed(3), [1, 2, 3])),
    ],
)
def concatenated(self: Any, key: Any) -> Array:
    items = key if isinstance(key, tuple) else (key,)
    is_directed = isinstance(items[0], str)
    if pinned(self.matrix) or (is_directed and (items[0] in ("r", "c") or len(items) == 1)):
        unsupported("np.r_ or np.c_ making an np.matrix")
    options = [pinned(self.axis), pinned(self.ndmin), pinned(self.trans1d)]
    if is_directed:
        given = [int(word) for word in items[0].split(",")]
        options, items = given + options[len(given) :], items[1:]
    axis, ndmin, place = options
    parts = [_part(item, ndmin, place) for item in items]
    dtype = np.result_type(*parts)
    arrays = [np.array([part], dtype) if np.isscalar(part) else cast(part, dtype) for part in parts]
    return np.concatenate([with_rank(array, ndmin) for array in arrays], axis)


def _grid_line(span: slice, dtype: Any) -> Array:
    start, stop, step = _bounds(span)
    if np.iscomplexobj(step):
        count = int(abs(step))
        step = (stop - start) / float(count - 1) if count != 1 else 1.0
    else:
        count = math.ceil((stop - start) / step)
    if count < 0:
        raise ValueError("negative dimensions are not allowed")
    return np.arange(count, dtype=dtype) * step + start


def _grid_dtype(spans: tuple[slice, ...]) -> Any:
    bounds = [bound for span in spans for bound in _bounds(span)]
    return np.result_type(0, *[abs(x) if np.iscomplexobj(x) else x for x in bounds])


@defines(type(np.mgrid).__getitem__)
def grid(self: Any, key: Any) -> Any:
    if isinstance(key, slice):
        is_counted = np.iscomplexobj(_bounds(key)[2])
        return _grid_line(key, _grid_dtype((key,))) if is_counted else _spanned(key)
    dtype = _grid_dtype(key)
    lines = [_grid_line(span, dtype) for span in key]
    if pinned(self.sparse):
        return open_mesh(lines)
    mesh = np.empty((len(lines), *[len(line) for line in lines]), dtype)
    for k, line in enumerate(lines):
        mesh[k] = lying_along(line, k, len(lines))
    return mesh


def open_mesh(lines: list[Array]) -> tuple[Array, ...]:
    """Lay each vector along an axis of its own."""
    ndim = len(lines)
    return tuple([with_rank(lying_along(line, k, ndim), ndim) for k, line in enumerate(lines)])


@defines(type(np.s_).__getitem__)
def subscript(self: Any, item: Any) -> Any:
    return (item,) if pinned(self.maketuple) and not isinstance(item, tuple) else item


def _indices(sequence: Any) -> Array:
    if isinstance(sequence, range):
        return np.arange(sequence.start, sequence.stop, sequence.step)
    array = as_array(sequence)
    if array.ndim != 1 or array.dtype.kind not in "biu":
        unsupported("np.ix_ of anything but vectors of indices")
    return np.nonzero(array)[0] if array.dtype.kind == "b" else array


@defines(np.ix_)
def cross_index(*args: Any) -> tuple[Array, ...]:
    return open_mesh([_indices(arg) for arg in args])
