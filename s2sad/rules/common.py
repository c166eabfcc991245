"""Helpers that rules share. Most of them fold away when a rule is inlined."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from s2sad.rules.registry import constant
from s2sad.runtime.lines import users_line
from s2sad.runtime.memory import overruns
from s2sad.support.errors import CannotCompile, refusal

Array: TypeAlias = Any  # an array or a number, real or complex
Pair: TypeAlias = tuple[Array, Array]
Axes: TypeAlias = Any  # None, an axis or a tuple of axes
Option: TypeAlias = Any  # an argument that is never differentiated
Instance: TypeAlias = Any  # an argument of a composite that is not to be turned into an array
Pullback: TypeAlias = Callable[[Any], tuple[Any, ...]]
Reversed: TypeAlias = tuple[Any, Pullback]

UFUNCS_OF_MATH: dict[Callable[..., Any], np.ufunc] = {
    getattr(math, name): ufunc
    for name in dir(math)
    if isinstance(ufunc := vars(np).get(name), np.ufunc)
    and name != "remainder"  # NumPy's is another function
}


def as_array(x: Any) -> Array:
    return x if isinstance(x, np.ndarray) else np.asarray(x)


def as_operand(x: Any) -> Array:
    """Turn a sequence into an array, but leave a number alone, and so weakly typed."""
    return np.asarray(x) if isinstance(x, (list, tuple, range)) else x


def as_tuple(x: Any) -> tuple[Any, ...]:
    return tuple(x) if isinstance(x, (list, tuple, range)) or np.ndim(x) > 0 else (x,)


def is_integral(x: Array) -> bool:
    return np.result_type(x).kind in "biu"


def inexact(x: Array) -> Array:
    return 1.0 * x if is_integral(x) else x


def cast(x: Array, dtype: Option) -> Array:
    return x if dtype is None or np.result_type(x) == dtype else np.astype(as_array(x), dtype)


def stand_ins(ufunc: np.ufunc, kinds: Sequence[Any]) -> list[Any]:
    """Return operands on which a ufunc is silent, for the elements that its `where` leaves out.

    `kinds` are dtypes, or classes of Python's numbers. Each stand-in has the dtype to which NumPy
    casts that operand. There are none for a comparison, or if NumPy would raise.
    """
    kinds = [np.dtype(bool) if kind is bool else kind for kind in kinds]
    try:
        dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
    except TypeError:
        return []
    if any(dtype.kind not in "iufc" for dtype in dtypes):
        return []
    inside = 2.0 if ufunc is np.arccosh else 0.5
    return [dtype.type(inside if dtype.kind in "fc" else 1) for dtype in dtypes[: ufunc.nin]]


def conj(x: Array) -> Array:
    return np.conj(x) if np.iscomplexobj(x) else x


def real_part(x: Array) -> Array:
    return np.real(x) if np.iscomplexobj(x) else x


def squared_modulus(x: Array) -> Array:
    return np.real(x) ** 2 + np.imag(x) ** 2 if np.iscomplexobj(x) else x**2


def modulus_power(x: Array, p: Array) -> Array:
    """Return `abs(x) ** p`. The kink of `abs` would hide the curvature of a square at zero."""
    return squared_modulus(x) ** (p / 2) if p == 2 else np.abs(x) ** p


def transposed(a: Array) -> Array:
    """Transpose each matrix of a stack."""
    n = np.ndim(a)
    return np.transpose(a) if n == 2 else np.transpose(a, (*range(n - 2), n - 1, n - 2))


def dagger(a: Array) -> Array:
    return conj(transposed(a))


def flattened(a: Array) -> Array:
    return as_array(a) if np.ndim(a) == 1 else np.reshape(a, -1)


def size_of(shape: Sequence[int]) -> int:
    size = shape[0] if len(shape) else 1
    for length in shape[1:]:
        size = size * length
    return size


def axis_index(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis % ndim


def axis_indices(axis: Axes, ndim: int) -> tuple[int, ...]:
    """Return the axes counted from the front. None stands for all of them."""
    if axis is None:
        return tuple(range(ndim))
    return tuple([axis_index(k, ndim) for k in as_tuple(axis)])


def along(a: Array, axis: int, index: Any) -> Any:
    """Return the subscript that applies `index` to one axis of `a`."""
    before = (slice(None),) * axis_index(axis, np.ndim(a))
    return (*before, index) if before else index


def sliced(a: Array, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Array:
    return a[along(a, axis, slice(start, stop, step))]


def with_rank(a: Array, ndim: int) -> Array:
    """Add leading axes until there are `ndim`."""
    return a[(None,) * (ndim - a.ndim)] if a.ndim < ndim else a


def with_trailing_axes(a: Array, count: int) -> Array:
    """Add axes of length 1 at the end, so that each element meets that many axes of another."""
    return as_array(a)[(..., *[None] * count)] if count else a


def lying_along(vector: Array, axis: int, ndim: int) -> Array:
    """Shape a vector so that it broadcasts along one axis of an array of this rank."""
    later = ndim - 1 - axis_index(axis, ndim)
    return vector[(slice(None),) + (None,) * later] if later else vector


def with_length(shape: Sequence[int], axis: int, length: int) -> tuple[int, ...]:
    axis = axis_index(axis, len(shape))
    return tuple([length if k == axis else shape[k] for k in range(len(shape))])


def merged_last(a: Array, axis: Axes) -> Array:
    """Move some axes to the end, and merge them into one."""
    axes, shape = axis_indices(axis, np.ndim(a)), np.shape(a)
    kept = [k for k in range(np.ndim(a)) if k not in axes]
    moved = a if [*kept, *axes] == list(range(np.ndim(a))) else np.transpose(a, (*kept, *axes))
    if len(axes) == 1:
        return moved
    return np.reshape(moved, (*[shape[k] for k in kept], size_of([shape[k] for k in axes])))


def writable_diagonal(a: Array, i: int, j: int) -> Array:
    """Return a diagonal as `np.einsum` gives it: a view through which a program may write."""
    view = np.diagonal(a, 0, i, j)
    view.flags.writeable = a.flags.writeable
    return view


def strided_view(flat: Array, shape: Option, steps: Option, writeable: bool) -> Array:
    """Return a view of a vector, whose strides are given as `steps` of whole elements."""
    strides = [step * flat.strides[0] for step in steps]
    return as_strided(flat, shape, strides, writeable=writeable)


def tensor_product_sum(table: Array, taps: Sequence[Sequence[Pair]]) -> Array:
    """Interpolate in a table. For each axis, `taps` has pairs of indices and their weights."""
    return sum(
        [
            math.prod([w for _, w in corner]) * table[tuple([i for i, _ in corner])]
            for corner in itertools.product(*taps)
        ]
    )


def chain_bilinear(product: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    """Return a sum of products `x[i] * y[j]`, each of them taken as `chain` takes it."""
    result = product(x, y)
    if np.any(np.isnan(result)):
        x_finite, y_finite = np.isfinite(x), np.isfinite(y)
        spoilt = product(1.0 - x_finite, 1.0 * (y != 0)) + product(1.0 * (x != 0), 1.0 - y_finite)
        finite = product(np.where(x_finite, x, 0), np.where(y_finite, y, 0))
        result = np.where(spoilt > 0.5, result, finite)
    return result


def held(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a function as a constant, whatever its rule. A composite finds its indices so."""
    return function(*args, **keywords)


def derivative_order() -> int:
    """Return the highest order of the derivatives that may be taken of an interpreted call."""
    return 2


def source_of(function: Any) -> Callable[..., Any]:
    """Return a library's Python function as one without a rule, so that its source is followed."""
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def refuse(summary: str, *advice: str) -> NoReturn:
    """Raise the error for users, placed at the innermost line that is not s2sad's own."""
    raise refusal(summary, users_line(), *advice)


def unsupported(call: str) -> NoReturn:
    """Refuse a call that a composite cannot express, unless it is free of differentiated values.

    It is never compiled, so the call is interpreted, and runs as it stands if it can.
    """
    refuse(
        f"cannot differentiate through {call}",
        "Its rule does not cover these arguments.",
        "Write it with other functions, or hold its arguments constant with s2sad.stop_gradient.",
    )


OVERRUN = (
    "NumPy would read elements of the right side that it has already overwritten.",
    "That is hardly what you mean: call .copy() on the right side.",
)


def refuse_overrun(target: Array, source: Array) -> None:
    if overruns(target, source):
        refuse("cannot differentiate through this assignment", OVERRUN[0], OVERRUN[1])


def not_static(reason: str) -> Callable[..., NoReturn]:
    """Return the probe of a function whose result has no type until it runs."""

    def probe(*args: Any, **keywords: Any) -> NoReturn:
        raise CannotCompile(reason)

    return probe


def returning(sample: Any) -> Callable[..., Any]:
    """Return the probe of a function whose result has one type, whatever the arguments."""
    return lambda *args, **keywords: sample


def tiny(a: Any) -> Any:
    """Return a value of the same type that has one element, for a probe."""
    if isinstance(a, (list, tuple)):
        return np.ones((1,) * nested_rank(a), np.result_type(*nested_leaves(a) or [float]))
    return np.ones((1,) * a.ndim, a.dtype) if isinstance(a, np.ndarray) else a


def unit_shape(shape: Any) -> tuple[int, ...]:
    """Return a shape of the same rank that has one element, for a probe."""
    if isinstance(shape, np.ndarray) and shape.ndim:
        raise CannotCompile("a shape is given as an array")
    return (1,) * len(as_tuple(shape))


def nested_rank(x: Any) -> int:
    if not isinstance(x, (list, tuple)):
        return np.ndim(x)
    return 1 + (nested_rank(x[0]) if x else 0)


def nested_leaves(x: Any) -> list[Any]:
    if isinstance(x, (list, tuple)):
        return [leaf for item in x for leaf in nested_leaves(item)]
    return [np.asarray(x).dtype]


constant(refuse, effect=True, refuses=True, probe=returning(None))
constant(unsupported, effect=True, probe=not_static("a rule does not cover these arguments"))
constant(held)
constant(overruns, probe=returning(False))
