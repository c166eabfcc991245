"""NumPy's indexing as gathers, and its writes as scatters that give a new tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.backends.onnx.graph import BOOL, INT, Dims, Steps, Tensor, widened

_END = np.iinfo(np.int64).max


def _is_array(part: Any) -> bool:
    return isinstance(part, Tensor) and part.ndim > 0


def _parts(x: Tensor, index: Any) -> list[Any]:
    """Return None, `...`, slices and tensors of integers. A mask becomes its coordinates."""
    parts: list[Any] = []
    for part in index if isinstance(index, tuple) and not isinstance(index, Steps) else [index]:
        if part is None or part is ... or isinstance(part, slice):
            parts.append(part)
        elif (tensor := x.graph.tensor(part)).dtype == BOOL and tensor.ndim:
            parts += nonzero(tensor)
        else:
            parts.append(tensor.astype(INT))
    return parts


def nonzero(x: Tensor) -> list[Tensor]:
    coordinates = x.graph.node("NonZero", [x.astype(BOOL)], [(INT, 2)])[0]
    return [coordinates.take(axis) for axis in range(x.ndim)]


def sliced(x: Tensor, part: slice, axis: int) -> Tensor:
    g, (start, stop, step) = x.graph, (part.start, part.stop, part.step)
    if start is stop is step is None:
        return x
    if step is None or (not isinstance(step, Tensor) and step > 0):
        limits = 0 if start is None else start, _END if stop is None else stop, axis, step or 1
        return x.op("Slice", *(g.vector([limit]) for limit in limits))
    # Backwards, ONNX clamps the limits differently from Python.
    length, step = x.shape[axis], g.tensor(step, INT)
    low = (step < 0).choose(-1, 0)
    high = length + low

    def clamped(limit: Any, backwards: Tensor, forwards: Tensor) -> Tensor:
        if limit is None:
            return (step < 0).choose(backwards, forwards)
        limit = g.tensor(limit, INT)
        return (limit < 0).choose(limit + length, limit).at_least(low).at_most(high)  # type: ignore[no-any-return]

    return x.take(g.arange(clamped(start, high, low), clamped(stop, low, high), step), axis)


def getitem(x: Tensor, index: Any) -> Tensor:
    parts = _parts(x, index)
    spanned = x.ndim - sum(part is not None and part is not ... for part in parts)
    is_advanced = any(map(_is_array, parts))
    axis, picks, places = 0, dict[int, Tensor](), []
    for place, part in enumerate(parts):
        if part is ...:
            axis += spanned
        elif part is None:
            x, axis = x.unsqueeze(axis), axis + 1
        elif isinstance(part, slice):
            x, axis = sliced(x, part, axis), axis + 1
        elif is_advanced:
            picks[axis], axis = part, axis + 1
            places.append(place)
        else:
            x = x.take(part, axis)
    if not picks:
        return x
    first = min(picks)
    if len(picks) == 1:
        return x.take(picks[first], first)
    model = sum(picks.values(), x.graph.tensor(0))
    columns = [pick.expand(model.shape).unsqueeze(model.ndim) for pick in picks.values()]
    others = [k for k in range(x.ndim) if k not in picks]
    coordinates, ndim = x.graph.concatenate(columns, model.ndim), model.ndim + len(others)
    found = x.transpose([*picks, *others]).op("GatherND", coordinates, ndim=ndim)
    if places[-1] - places[0] >= len(places):
        return found  # indices that are not neighbours put their axes first
    rest = range(model.ndim, ndim)
    return found.transpose([*rest[:first], *range(model.ndim), *rest[first:]])


def _positions(x: Tensor, shape: Any, index: Any) -> Tensor:
    """Return where each indexed element lies in a flattened array of this shape."""
    size = x.graph.vector(shape).op("ReduceProd", ndim=0, keepdims=0)
    return getitem(x.graph.arange(0, size).reshape(shape), index)


def _fitted(value: Any, x: Tensor, shape: Any) -> Tensor:
    return x.graph.tensor(value, x.dtype).expand(shape).ravel()


def _last_writers(size: Tensor, positions: Tensor) -> Tensor:
    """For each of the flat positions, give the number of the last that is equal to it."""
    g = size.graph
    order = g.arange(0, positions.size)
    nobody = g.tensor(0).expand([size])
    return nobody.op("ScatterElements", positions, order, reduction="max").take(positions)


def setitem(x: Tensor, index: Any, value: Any) -> Tensor:
    g, parts, shape = x.graph, _parts(x, index), x.shape
    if all(part is ... or part == slice(None) for part in parts):
        whole = g.tensor(value, x.dtype).expand(shape)
        return whole if whole.ndim == x.ndim else whole.reshape(shape)
    if all(isinstance(part, Tensor) and not part.ndim for part in parts):
        rest = shape[len(parts) :]
        row = g.tensor(value, x.dtype)
        row = row.expand(rest).reshape([1, *rest]) if rest or row.ndim else row.unsqueeze(0)
        return x.op("ScatterND", g.vector(parts).unsqueeze(0), row)
    places = _positions(x, shape, index)
    values, flat = _fitted(value, x, places.shape), places.ravel()
    if any(map(_is_array, parts)):  # ONNX leaves open which of repeated indices counts
        values = values.take(_last_writers(x.size, flat))
    return x.ravel().op("ScatterElements", flat, values).reshape(shape)


def add_at(x: Tensor, index: Any, value: Any) -> Tensor:
    places, total = _positions(x, x.shape, index), x.astype(widened(x.dtype)).ravel()
    terms = _fitted(value, total, places.shape)
    summed = total.op("ScatterElements", places.ravel(), terms, reduction="add")
    return summed.reshape(x.shape).astype(x.dtype)


def last_writes(model: Tensor, shape: Dims, index: Any) -> Tensor:
    places, size = _positions(model, shape, index), model.op("ReduceProd", ndim=0, keepdims=0)
    flat = places.ravel()
    return _last_writers(size, flat).equals(model.graph.arange(0, flat.size)).reshape(places.shape)
