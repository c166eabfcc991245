"""`reduce`, `accumulate`, `outer`, `reduceat` and `at`, for every ufunc that has them."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    along,
    as_array,
    axis_indices,
    cast,
    merged_last,
    unsupported,
    with_trailing_axes,
)
from s2sad.rules.numpy import elementary  # noqa: F401 - the ufuncs' own rules come first
from s2sad.rules.numpy.constants import members
from s2sad.rules.numpy.reductions import log_sum_exp, scaled_length
from s2sad.rules.numpy.writers import register_at
from s2sad.rules.python import arithmetic  # noqa: F401 - the ufuncs' own rules come first
from s2sad.rules.registry import (
    Constant,
    Elementwise,
    Function,
    composite,
    constant,
    example,
    find_rule,
)
from s2sad.rules.samples import MASK, positive, real

BLOCK = real(positive(3, 4))


_REDUCTIONS: dict[Any, Function] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
}
_RUNNING: dict[Any, Function] = {np.add: np.cumsum, np.multiply: np.cumprod}


def _in_loop_type(ufunc: np.ufunc, array: Array, dtype: Option) -> Array:
    """Convert as the ufunc would: `np.divide` takes integers as floats."""
    nothing = np.zeros(0, as_array(array).dtype)
    return cast(as_array(array), ufunc(nothing, nothing).dtype if dtype is None else dtype)


def _folded(ufunc: np.ufunc, lines: Array, initial: Array) -> Array:
    """Apply a ufunc from left to right along the first axis."""
    if initial is not None:
        total, first = np.full(lines.shape[1:], initial, lines.dtype)[()], 0
    elif ufunc.identity is not None and len(lines) == 0:
        total, first = np.full(lines.shape[1:], ufunc.identity, lines.dtype)[()], 0
    elif len(lines) == 0:
        raise ValueError("zero-size array to reduction operation which has no identity")
    else:
        total, first = lines[0].copy(), 1
    for k in range(first, len(lines)):
        total = ufunc(total, lines[k])
    return total


def _register_binary(ufunc: np.ufunc) -> None:
    whole, running = _REDUCTIONS.get(ufunc), _RUNNING.get(ufunc)
    options = [example(BLOCK, where=MASK, initial=0.7)] if whole else []

    @composite(
        ufunc.reduce,
        examples=[(BLOCK,), example(BLOCK, -1, keepdims=True, initial=0.7), *options],
    )
    def reduce(
        array: Array,
        /,
        axis: Axes = 0,
        dtype: Option = None,
        *,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        if whole is not None and running is not None:
            return whole(as_array(array), axis, dtype, keepdims=keepdims, **options)
        a = _in_loop_type(ufunc, array, dtype)
        if whole is not None:
            return whole(a, axis, keepdims=keepdims, **options)
        if ufunc is np.logaddexp and not options:
            return log_sum_exp(a, axis, keepdims)
        if ufunc is np.hypot and not options:  # a fold would meet its kink at two zeros
            return scaled_length(a, axis, keepdims)
        if any(name != "initial" for name in options):
            unsupported("a masked reduction by this ufunc")
        total = _folded(ufunc, np.moveaxis(merged_last(a, axis), -1, 0), options.get("initial"))
        return np.expand_dims(total, axis_indices(axis, a.ndim)) if keepdims else total

    @composite(ufunc.accumulate, examples=[(BLOCK,), (BLOCK, -1)])
    def accumulate(array: Array, /, axis: int = 0, dtype: Option = None) -> Array:
        if running is not None:
            return running(array, axis, dtype)
        a = _in_loop_type(ufunc, array, dtype)
        totals = a.copy()
        for k in range(1, a.shape[axis]):
            here = along(a, axis, k)
            totals[here] = ufunc(totals[along(a, axis, k - 1)], a[here])
        return totals

    @composite(ufunc.outer, examples=[(BLOCK, real(positive(2)))])
    def outer(A: Array, B: Array, /, **options: Any) -> Array:
        return ufunc(with_trailing_axes(as_array(A), np.ndim(B)), as_array(B), **options)

    @composite(ufunc.reduceat, examples=[(BLOCK, [0, 3, 1, 1], 1)])
    def reduceat(array: Array, /, indices: Array, axis: int = 0, dtype: Option = None) -> Array:
        a, starts = _in_loop_type(ufunc, array, dtype), np.asarray(indices, np.intp)
        if np.any(starts < 0):
            raise IndexError("index out-of-bounds in reduceat")
        firsts = np.take(a, starts, axis)
        totals = np.array(firsts, reduce(firsts[None]).dtype)
        for k in range(len(starts)):
            stop = starts[k + 1] if k + 1 < len(starts) else a.shape[axis]
            if stop > starts[k]:
                totals[along(a, axis, k)] = reduce(a[along(a, axis, slice(starts[k], stop))], axis)
        return totals


for each in dict.fromkeys(f for f in vars(np).values() if isinstance(f, np.ufunc)):
    rule = find_rule(each)
    if isinstance(rule, Constant) and each.nin == 2:
        constant(*members(each, "reduce accumulate outer reduceat"))
    elif isinstance(rule, Elementwise) and each is not np.ldexp:
        if each.nin == 2:
            _register_binary(each)
        if each not in (np.add, np.subtract):
            register_at(each)
