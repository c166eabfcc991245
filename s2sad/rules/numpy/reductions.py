"""Sums, products and extremes over axes, running or whole, and their forms that skip NaN."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    Pair,
    Reversed,
    as_array,
    as_operand,
    axis_indices,
    cast,
    conj,
    flattened,
    is_integral,
    merged_last,
    size_of,
    sliced,
    squared_modulus,
    with_length,
)
from s2sad.rules.numpy.constants import members
from s2sad.rules.registry import Function, composite, example, frule, linear, rrule
from s2sad.rules.samples import MASK, Sample, masked, real, signed
from s2sad.runtime import chain

GAPS = real(masked(MASK, np.nan))


def over_axes(sample: Sample) -> list[Any]:
    return [(sample,), (sample, -1), example(sample, axis=(0, -1), keepdims=True)]


OVER_AXES = [*over_axes(signed(2, 3, 2)), (signed(),)]
MASKED = example(real(signed(3, 4)), axis=1, where=MASK, initial=0.5)


def restored(reduced: Array, axis: Axes, keepdims: bool) -> Array:
    """Put back the axes that a reduction took away, so that it broadcasts with its input."""
    return reduced if keepdims or np.ndim(reduced) == 0 else np.expand_dims(reduced, axis)


def reduce(function: Function, a: Array, axis: Axes, keepdims: bool, dtype: Option = None) -> Array:
    """Call a reduction without the options that have their defaults, as a person would."""
    options = {} if axis is None else {"axis": axis}
    if dtype is not None:
        options["dtype"] = dtype
    if keepdims:
        options["keepdims"] = True
    return function(a, **options)


def _with_options(function: Function, combine: Function, identity: int) -> Function:
    def definition(
        a: Array,
        axis: Axes = None,
        dtype: Option = None,
        out: None = None,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        a = as_array(a)
        chosen = a if where is True else np.where(where, a, identity)
        result = reduce(function, chosen, axis, keepdims, dtype)
        if initial is not None:
            result = combine(result, cast(initial, np.result_type(result)))
        return delivered(result, out)

    return definition


def delivered(result: Array, out: Array) -> Array:
    """Serve an `out` that was given by position."""
    if out is None:
        return result
    out[...] = result
    return out


@linear(np.sum, otherwise=_with_options(np.sum, np.add, 0), examples=[*OVER_AXES, MASKED])
def total(
    d: Array, a: Array, axis: Axes = None, dtype: Option = None, *, keepdims: bool = False
) -> Array:
    return np.broadcast_to(restored(d, axis, keepdims), np.shape(a))


def products_of_others(a: Array) -> Array:
    """Multiply all the elements but one along the last axis, for each one, without dividing."""
    before, after = np.ones_like(a), np.ones_like(a)
    before[..., 1:] = np.cumprod(a[..., :-1], -1)
    after[..., :-1] = np.cumprod(a[..., :0:-1], -1)[..., ::-1]
    return before * after


def _product_slopes(a: Array, product: Array, axis: Axes, keepdims: bool) -> Array:
    if np.ndim(a) == 0:
        return 1
    if _can_divide(product, a):
        return cast(restored(product, axis, keepdims) / a, np.result_type(a, 1.0))
    axes = axis_indices(axis, a.ndim)
    order = (*[k for k in range(a.ndim) if k not in axes], *axes)
    slopes = np.reshape(products_of_others(merged_last(a, axis)), [a.shape[k] for k in order])
    return cast(np.moveaxis(slopes, tuple(range(a.ndim)), order), np.result_type(a, 1.0))


@frule(np.prod)
def prod_forward(
    a: Array, axis: Axes, dtype: Option, d_a: Array, *_: None, keepdims: bool = False
) -> Pair:
    product = reduce(np.prod, a, axis, keepdims, dtype)
    terms = chain(_product_slopes(a, product, axis, keepdims), d_a)
    return product, reduce(np.sum, terms, axis, keepdims, dtype)


@rrule(
    np.prod,
    otherwise=_with_options(np.prod, np.multiply, 1),
    examples=[*OVER_AXES, MASKED, *over_axes(masked(MASK)), (masked(MASK), 0)],
)
def prod_reverse(
    a: Array, axis: Axes = None, dtype: Option = None, *, keepdims: bool = False
) -> Reversed:
    product = reduce(np.prod, a, axis, keepdims, dtype)

    def pullback(d: Array) -> tuple[Array, None, None]:
        slopes = _product_slopes(as_operand(a), product, axis, keepdims)
        return chain(conj(slopes), restored(d, axis, keepdims)), None, None

    return product, pullback


def _register_extreme(function: Function, sample: Sample) -> None:
    """Register a maximum or a minimum. The elements that equal it share its slope equally."""

    def with_options(
        a: Array,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        a = as_array(a)
        if initial is None:
            if where is not True:
                raise ValueError("to use a where mask, one has to specify 'initial'")
            return delivered(reduce(function, a, axis, keepdims), out)
        start = cast(initial, a.dtype)
        lines = merged_last(a if where is True else np.where(where, a, start), axis)
        padding = np.broadcast_to(start, with_length(lines.shape, -1, 1))
        result = function(np.concatenate((lines, padding), -1), axis=-1)
        if keepdims:
            result = np.expand_dims(result, axis_indices(axis, a.ndim))
        return delivered(result, out)

    @frule(function)
    def forward(a: Array, axis: Axes, d_a: Array, _: None, *, keepdims: bool = False) -> Pair:
        extreme = reduce(function, a, axis, keepdims)
        ties = a == restored(extreme, axis, keepdims)
        d_ties = reduce(np.sum, np.where(ties, d_a, 0), axis, keepdims)
        return extreme, d_ties / cast(reduce(np.sum, ties, axis, keepdims), np.result_type(d_a))

    @rrule(function, otherwise=with_options, examples=[*over_axes(sample), MASKED, (1.5,)])
    def reverse(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Reversed:
        extreme = reduce(function, a, axis, keepdims)

        def pullback(d: Array) -> tuple[Array, None]:
            ties = a == restored(extreme, axis, keepdims)
            share = d / reduce(np.sum, ties, axis, keepdims)
            return np.where(ties, restored(share, axis, keepdims), 0), None

        return extreme, pullback


for extreme in np.max, np.amax, np.min, np.amin:
    _register_extreme(extreme, real(signed(2, 3, 2)))
for extreme in np.nanmax, np.nanmin:
    _register_extreme(extreme, GAPS)


@composite(
    *members(np, "minmax"),
    examples=[
        *over_axes(real(signed(2, 3, 2))),
        example(real(signed(*MASK.shape)), 0, initial=(0.1, real(signed())), where=MASK),
    ],
)
def minmax(
    a: Array,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Array = True,
) -> Pair:
    if out is None and initial is None and where is True:
        return reduce(np.min, a, axis, keepdims), reduce(np.max, a, axis, keepdims)
    first, second = initial if isinstance(initial, tuple) else (initial, initial)
    low, high = (None, None) if out is None else out
    least = np.min(a, axis, None, keepdims, first, where)  # both are found before one is written
    most = np.max(a, axis, None, keepdims, second, where)
    return delivered(least, low), delivered(most, high)


@composite(np.ptp, examples=over_axes(real(signed(2, 3, 2))))
def ptp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return reduce(np.max, a, axis, keepdims) - reduce(np.min, a, axis, keepdims)


def exponent_shift(largest: Array) -> Array:
    """Return what to subtract from exponents. Any number near the largest will do.

    This one is whole, and so has no slope.
    """
    return np.floor(np.where(np.isfinite(largest), largest, 0))


def log_sum_exp(a: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    if np.size(a) == 0:
        return reduce(np.sum, a, axis, keepdims) - np.inf
    top = reduce(np.max, a, axis, keepdims)
    shift = exponent_shift(top)
    total = reduce(np.sum, np.exp(a - restored(shift, axis, keepdims)), axis, keepdims)
    empty = total == 0
    return np.log(total + empty) + np.where(empty, -np.inf, shift)


def scaled_length(a: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the Euclidean norm of entries whose squares may overflow or underflow."""
    if np.size(a) == 0:
        return reduce(np.sum, np.abs(a), axis, keepdims)
    top = reduce(np.max, np.abs(a), axis, keepdims)
    usable = np.where((top > 0) & (top < np.inf), top, 1)
    scale = np.exp2(np.floor(np.log2(usable) - 0.5))  # it rounds nothing, and has no slope
    scale = np.maximum(scale, float(np.finfo(np.result_type(scale)).tiny))
    squares = squared_modulus(a / restored(scale, axis, keepdims))
    return scale * np.sqrt(reduce(np.sum, squares, axis, keepdims))


def _count(a: Array, axis: Axes, keepdims: bool, where: Array) -> Array:
    if where is not True:
        return reduce(np.sum, np.broadcast_to(where, a.shape), axis, keepdims)
    return a.size if axis is None else size_of([a.shape[k] for k in axis_indices(axis, a.ndim)])


def _average(a: Array, axis: Axes, dtype: Option, keepdims: bool, where: Array, ddof: Any) -> Array:
    chosen = a if where is True else np.where(where, a, 0)
    summed = reduce(
        np.sum, chosen, axis, keepdims, float if is_integral(a) and not dtype else dtype
    )
    count = _count(a, axis, keepdims, where)
    if ddof is not None:
        count = max(count - ddof, 0) if where is True else np.maximum(count - ddof, 0)
    mean = summed / count
    return mean if np.result_type(mean) == summed.dtype else np.astype(mean, summed.dtype)


@composite(np.mean, examples=[*OVER_AXES, example(signed(3, 4), where=MASK[0]), ([1, 2],)])
def mean(
    a: Array,
    axis: Axes = None,
    dtype: Option = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Array = True,
) -> Array:
    return delivered(_average(as_array(a), axis, dtype, keepdims, where, None), out)


SPREADS = [
    *over_axes(signed(2, 3, 2)),
    example(signed(3, 4), 1, ddof=1, where=MASK),
    example(signed(3, 4), 1, mean=signed(3, 1), correction=1),
]


@composite(np.var, examples=SPREADS)
def var(
    a: Array,
    axis: Axes = None,
    dtype: Option = None,
    out: None = None,
    ddof: Any = None,
    keepdims: bool = False,
    *,
    where: Array = True,
    mean: Array = None,
    correction: Any = None,
) -> Array:
    a = as_array(a)
    if mean is None:
        mean = _average(a, axis, dtype, axis is not None, where, None)
    ddof = ddof if correction is None else correction
    squares = squared_modulus(a - as_operand(mean))
    return delivered(_average(squares, axis, dtype, keepdims, where, ddof), out)


@composite(np.std, examples=SPREADS)
def std(
    a: Array, axis: Axes = None, dtype: Option = None, out: None = None, *args: Any, **options: Any
) -> Array:
    return delivered(np.sqrt(np.var(a, axis, dtype, None, *args, **options)), out)


RUNNING = [(signed(2, 3),), (signed(2, 3), 0), (signed(4),)]


@linear(np.cumsum, examples=RUNNING)
def cumsum(d: Array, a: Array, axis: Axes = None, dtype: Option = None) -> Array:
    d_a = _sums_from_the_end(d, axis or 0)
    return d_a if np.ndim(d_a) == np.ndim(a) else np.reshape(d_a, np.shape(a))


def _sums_from_the_end(a: Array, axis: int) -> Array:
    """Return running sums from the end, taken in double precision, since single would drift."""
    wide = cast(a, np.result_type(a, np.float64))
    return cast(sliced(np.cumsum(sliced(wide, axis, step=-1), axis=axis), axis, step=-1), a.dtype)


def _can_divide(products: Array, factors: Array) -> Any:
    """Tell whether a product over one factor gives that of the others, and its slopes too.

    A quotient's slope cancels where the factor is far smaller than the rest.
    """
    if np.size(factors) == 0 or is_integral(products):
        return np.all(products != 0)
    limits, sizes = np.finfo(np.result_type(products)), np.abs(factors)
    is_normal = np.all(np.isfinite(products) & (np.abs(products) >= float(limits.tiny)))
    return is_normal and np.min(sizes) > math.sqrt(limits.eps) * np.max(sizes)


@frule(np.cumprod)
def cumprod_forward(a: Array, axis: Axes, dtype: Option, d_a: Array, *_: None) -> Pair:
    products = np.cumprod(a, axis, dtype)
    if axis is None:
        a, d_a, axis = flattened(a), flattened(d_a), 0
    if _can_divide(products, a):
        return products, cast(products * np.cumsum(d_a / a, axis), products.dtype)
    tangents = np.astype(d_a, products.dtype)
    x, y, d_y = [np.moveaxis(each, axis, 0) for each in (a, products, tangents)]
    for i in range(1, len(x)):
        d_y[i] = chain(x[i], d_y[i - 1]) + chain(y[i - 1], d_y[i])
    return products, tangents


@rrule(np.cumprod, examples=[*RUNNING, (masked(MASK),), (masked(MASK), 1)])
def cumprod_reverse(a: Array, axis: Axes = None, dtype: Option = None) -> Reversed:
    products = np.cumprod(a, axis, dtype)

    def pullback(d: Array) -> tuple[Array, None, None]:
        factors, k = conj(flattened(a) if axis is None else a), axis or 0
        d_a = np.astype(d, products.dtype)
        if _can_divide(products, factors):
            d_a[...] = _sums_from_the_end(conj(products) * d, k) / factors
        else:
            x, d_x = np.moveaxis(factors, k, 0), np.moveaxis(d_a, k, 0)
            for i in range(len(x) - 1, 0, -1):
                d_x[i - 1] += chain(x[i], d_x[i])
            d_x[1:] = chain(conj(np.moveaxis(products, k, 0)[:-1]), d_x[1:])
        return np.reshape(d_a, np.shape(a)), None, None

    return products, pullback


def _register_cumulative(function: Function, running: Function, identity: int) -> None:
    @composite(
        function, examples=[(signed(3),), example(signed(2, 3), axis=1, include_initial=True)]
    )
    def definition(
        x: Array, /, *, axis: Axes = None, dtype: Option = None, include_initial: bool = False
    ) -> Array:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        result = running(x, axis, dtype)
        if not include_initial:
            return result
        first = np.full(with_length(result.shape, axis or 0, 1), identity, result.dtype)
        return np.concatenate((first, result), axis or 0)


_register_cumulative(np.cumulative_sum, np.cumsum, 0)
_register_cumulative(np.cumulative_prod, np.cumprod, 1)


def _register_filling(function: Function, plain: Function, identity: int) -> None:
    @composite(function, examples=[(GAPS,), (GAPS, 1)])
    def definition(a: Array, *args: Any, **options: Any) -> Array:
        a = as_array(a)
        return plain(a if is_integral(a) else np.where(np.isnan(a), identity, a), *args, **options)


def _register_skipping(function: Function, plain: Function) -> None:
    @composite(function, examples=over_axes(GAPS))
    def definition(a: Array, *args: Any, where: Array = True, **options: Any) -> Array:
        a = as_array(a)
        return plain(a, *args, where=np.logical_not(np.isnan(a)) & where, **options)


_register_filling(np.nansum, np.sum, 0)
_register_filling(np.nanprod, np.prod, 1)
_register_filling(np.nancumsum, np.cumsum, 0)
_register_filling(np.nancumprod, np.cumprod, 1)
_register_skipping(np.nanmean, np.mean)
_register_skipping(np.nanvar, np.var)
_register_skipping(np.nanstd, np.std)
