"""Functions of whole arrays. Each takes the graph, and then the arguments of NumPy's own."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from s2sad.backends.onnx import indexing
from s2sad.backends.onnx.elementwise import guarded_product, is_nan
from s2sad.backends.onnx.graph import (
    BOOL,
    INT,
    Dims,
    Graph,
    Inexpressible,
    Steps,
    Tensor,
    length_of_range,
    widened,
)
from s2sad.rules.directives import stop_gradient
from s2sad.rules.registry import F
from s2sad.runtime import chain_matmul, last_writes, unbroadcast

LIBRARY: dict[Any, Callable[..., Any]] = {}  # a result is afterwards cast to its declared dtype


def lowers(*functions: Any) -> Callable[[F], F]:
    def register(lowering: F) -> F:
        LIBRARY.update(dict.fromkeys(functions, lowering))
        return lowering

    return register


def _tuple(items: Any) -> Sequence[Any]:
    if isinstance(items, Steps) or (isinstance(items, Tensor) and items.ndim):
        raise Inexpressible("the rank of a result depends on the length of an array")
    return items if isinstance(items, tuple | list) else [items]


@lowers(np.shape)
def _shape(g: Graph, a: Any) -> Dims:
    return g.tensor(a).shape


@lowers(np.size)
def _size(g: Graph, a: Any, axis: int | None = None) -> Tensor:
    return g.tensor(a).size if axis is None else g.tensor(a).shape[axis]


@lowers(len)
def _length(g: Graph, a: Any) -> Tensor:
    return length_of_range(*g.common(*a)) if isinstance(a, Steps) else g.tensor(a).shape[0]


@lowers(range)
def _range(g: Graph, *limits: Any) -> Steps:
    return Steps(*limits) if limits[1:] else Steps(0, *limits)


@lowers(np.array, np.asarray, np.ascontiguousarray, np.astype, np.copy, np.ndarray.copy)
@lowers(stop_gradient)
def _array(g: Graph, a: Any, dtype: Any = None, *, copy: Any = None, order: Any = None) -> Tensor:
    return g.tensor(a)


@lowers(np.full)
def _full(g: Graph, shape: Any, fill_value: Any, dtype: Any = None, order: Any = None) -> Tensor:
    return g.tensor(fill_value).expand(_tuple(shape))


def _filled(fill: float, g: Graph, shape: Any, dtype: Any = None, order: Any = None) -> Tensor:
    return _full(g, shape, fill)


def _filled_like(fill: float, g: Graph, a: Any, dtype: Any = None, shape: Any = None) -> Tensor:
    return _full(g, g.tensor(a).shape if shape is None else shape, fill)


for _plain, _like, _fill in (
    (np.zeros, np.zeros_like, 0.0),
    (np.empty, np.empty_like, 0.0),
    (np.ones, np.ones_like, 1.0),
):
    LIBRARY.update({_plain: partial(_filled, _fill), _like: partial(_filled_like, _fill)})


@lowers(np.arange)
def _arange(g: Graph, *limits: Any, dtype: Any = None) -> Tensor:
    return g.arange(*_range(g, *limits))


@lowers(np.eye)
def _eye(g: Graph, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    diagonal: Tensor = g.arange(0, N).unsqueeze(1) + k
    return diagonal.equals(g.arange(0, N if M is None else M))


@lowers(np.identity)
def _identity(g: Graph, n: Any, dtype: Any = None) -> Tensor:
    return _eye(g, n)


@lowers(np.can_cast)
def _can_cast(g: Graph, from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(getattr(from_, "dtype", from_), to, casting)


@lowers(np.where)
def _where(g: Graph, condition: Any, x: Any, y: Any) -> Tensor:
    return g.tensor(condition).choose(x, y)


@lowers(np.searchsorted)
def _searchsorted(g: Graph, a: Any, v: Any, side: str = "left") -> Tensor:
    table, keys = g.tensor(a), g.tensor(v).unsqueeze(-1)
    return _sum(g, table < keys if side == "left" else table <= keys, -1)


@lowers(np.nonzero)
def _nonzero(g: Graph, a: Any) -> list[Tensor]:
    return indexing.nonzero(g.tensor(a))


@lowers(operator.getitem)
def _getitem(g: Graph, a: Any, index: Any) -> Any:
    if isinstance(a, Steps) and isinstance(index, slice):
        raise Inexpressible("ONNX has no slices of a range")
    if isinstance(a, tuple) and not isinstance(a, Steps) and isinstance(index, int | slice):
        return a[index]
    return indexing.getitem(g.tensor(a), index)


@lowers(last_writes)
def _last_writes(g: Graph, shape: Dims, index: Any) -> Tensor:
    return indexing.last_writes(g.vector(shape), shape, index)


@lowers(np.reshape)
def _reshape(g: Graph, a: Any, shape: Any) -> Tensor:
    return g.tensor(a).reshape(_tuple(shape))


@lowers(np.ravel, np.ndarray.flatten)
def _ravel(g: Graph, a: Any) -> Tensor:
    return g.tensor(a).ravel()


@lowers(np.broadcast_to)
def _broadcast_to(g: Graph, array: Any, shape: Any) -> Tensor:
    return g.tensor(array).expand(_tuple(shape))


@lowers(np.expand_dims)
def _expand_dims(g: Graph, a: Any, axis: Any) -> Tensor:
    return g.tensor(a).unsqueeze(*_tuple(axis))


@lowers(np.transpose)
def transpose(g: Graph, a: Any, axes: Sequence[int] | None = None) -> Tensor:
    x = g.tensor(a)
    return x.transpose(reversed(range(x.ndim)) if axes is None else axes)


@lowers(np.swapaxes)
def _swapaxes(g: Graph, a: Tensor, axis1: int, axis2: int) -> Tensor:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return a.transpose(order)


@lowers(np.concatenate)
def _concatenate(g: Graph, arrays: Any, axis: int = 0) -> Tensor:
    if isinstance(arrays, Tensor) or axis is None:
        raise Inexpressible("ONNX joins only a fixed number of arrays, along an axis")
    return g.concatenate(g.common(*map(g.tensor, arrays)), axis)


@lowers(np.stack)
def _stack(g: Graph, arrays: Any, axis: int = 0) -> Tensor:
    return _concatenate(g, [g.tensor(each).unsqueeze(axis) for each in _tuple(arrays)], axis)


@lowers(np.flip)
def _flip(g: Graph, m: Tensor, axis: Any = None) -> Tensor:
    for each in range(m.ndim) if axis is None else _tuple(axis):
        m = indexing.sliced(m, slice(None, None, -1), each)
    return m


@lowers(np.roll)
def _roll(g: Graph, a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return _roll(g, a.ravel(), shift, 0).reshape(a.shape)
    shifts, axes = _tuple(shift), _tuple(axis)
    for k in range(max(len(shifts), len(axes))):
        along = axes[k % len(axes)]
        length = a.shape[along]
        a = a.take((g.arange(0, length) - shifts[k % len(shifts)]).op("Mod", length), along)
    return a


def _triangle(upper: int, g: Graph, m: Tensor, k: Any = 0) -> Tensor:
    square = m if m.ndim > 1 else m.expand([m.size, m.size])
    return square.op("Trilu", g.tensor(k, INT), upper=upper)


def _reduce(
    op_type: str, g: Graph, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    x = g.tensor(a)
    x = x.astype(widened(np.dtype(dtype or x.dtype)))
    axes = range(x.ndim) if axis is None else [each % x.ndim for each in _tuple(axis)]
    if not axes:
        return x
    ndim = x.ndim if keepdims else x.ndim - len(axes)
    result = x.op(op_type, g.vector(list(axes)), ndim=ndim, keepdims=int(keepdims))
    if op_type in ("ReduceMax", "ReduceMin") and x.dtype.kind == "f":  # a runtime may skip NaN
        return _any(g, is_nan(x), axis, keepdims=keepdims).choose(np.nan, result)
    return result


_sum = partial(_reduce, "ReduceSum")


@lowers(np.any)
def _any(g: Graph, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _sum(g, g.tensor(a, BOOL), axis, keepdims=keepdims) > 0


@lowers(np.all)
def _all(g: Graph, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return ~_any(g, ~g.tensor(a), axis, keepdims=keepdims)


@lowers(np.count_nonzero)
def _count_nonzero(g: Graph, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _sum(g, g.tensor(a, BOOL), axis, keepdims=keepdims)


def _along(g: Graph, a: Any, axis: int | None) -> tuple[Tensor, int]:
    (x,) = g.common(g.tensor(a))
    return (x.ravel(), 0) if axis is None else (x, axis)


def _extreme(op_type: str, g: Graph, a: Any, axis: int | None = None) -> Tensor:
    x, axis = _along(g, a, axis)
    return g.node(op_type, [x], [(INT, x.ndim - 1)], axis=axis, keepdims=0)[0]


@lowers(np.cumsum)
def _cumsum(g: Graph, a: Any, axis: int | None = None) -> Tensor:
    x, axis = _along(g, a, axis)
    return x.op("CumSum", axis)


@lowers(np.cumprod)
def _cumprod(g: Graph, a: Any, axis: int | None = None) -> Tensor:
    x, axis = _along(g, a, axis)
    axis, kind = axis % x.ndim, (x.dtype, x.ndim - 1)
    with g.subgraph():
        total, item = g.fresh(*kind), g.fresh(*kind)
        body = g.finish("step", [total.declared(), item.declared()], [total * item] * 2)
    ones = g.tensor(1, x.dtype).expand([*x.shape[:axis], *x.shape[axis + 1 :]])
    axes = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
    kinds = kind, (x.dtype, x.ndim)
    return g.node("Scan", [ones, x], kinds, body=body, num_scan_inputs=1, **axes)[1]


def _sorted(which: int, g: Graph, a: Any, axis: int | None = -1, kind: Any = None) -> Tensor:
    x, axis = _along(g, a, axis)
    kinds = (x.dtype, x.ndim), (INT, x.ndim)
    return g.node("TopK", [x, g.vector([x.shape[axis]])], kinds, axis=axis, largest=0)[which]


lowers(np.max, np.amax)(partial(_reduce, "ReduceMax"))
lowers(np.min, np.amin)(partial(_reduce, "ReduceMin"))
LIBRARY.update(
    {
        np.sum: _sum,
        np.prod: partial(_reduce, "ReduceProd"),
        np.argmax: partial(_extreme, "ArgMax"),
        np.argmin: partial(_extreme, "ArgMin"),
        np.sort: partial(_sorted, 0),
        np.argsort: partial(_sorted, 1),
        np.triu: partial(_triangle, 1),
        np.tril: partial(_triangle, 0),
    }
)


@lowers(unbroadcast)
def _unbroadcast(g: Graph, adjoint: Any, shape: Sequence[Any]) -> Tensor:
    """Which axes were stretched is known only when the model runs."""
    x = g.tensor(adjoint)
    if not shape:
        return _sum(g, x)
    if x.ndim > len(shape):
        x = _sum(g, x, tuple(range(x.ndim - len(shape))))
    (axes,) = indexing.nonzero(~g.vector(shape).equals(x.shape.vector))
    return x.op("ReduceSum", axes, noop_with_empty_axes=1).reshape(shape)


@lowers(operator.matmul, np.matmul)
def _matmul(g: Graph, a: Any, b: Any) -> Tensor:
    """The factors are reshaped, so that onnxruntime cannot fuse a transpose into the product.

    It does that wrongly beside a vector, and older releases then lack the operator for doubles.
    """
    x, y = g.common(g.tensor(a), g.tensor(b))
    rows, columns = (factor.reshape(factor.shape) for factor in _as_matrices(x, y))
    product = rows.op("MatMul", columns, ndim=max(rows.ndim, columns.ndim))
    if added := [axis for axis, factor in ((-2, x), (-1, y)) if factor.ndim == 1]:
        return product.op("Squeeze", g.vector(added), ndim=product.ndim - len(added))
    return product


def _as_matrices(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return x if x.ndim > 1 else x.unsqueeze(0), y if y.ndim > 1 else y.unsqueeze(1)


@lowers(chain_matmul)
def _chain_matmul(g: Graph, a: Any, b: Any) -> Tensor:
    """Only if a NaN comes out are the products taken one by one."""
    x, y = g.common(g.tensor(a), g.tensor(b))
    product = _matmul(g, x, y)
    with g.subgraph():
        rows, columns = _as_matrices(x, y)
        terms = guarded_product(rows.unsqueeze(-1), columns.unsqueeze(-3))
        guarded = g.finish("guarded", [], [_sum(g, terms, -2).reshape(product.shape)])
    with g.subgraph():
        plain = g.finish("plain", [], [product])
    test, kind = _any(g, is_nan(product)), (product.dtype, product.ndim)
    return g.node("If", [test], [kind], then_branch=guarded, else_branch=plain)[0]
