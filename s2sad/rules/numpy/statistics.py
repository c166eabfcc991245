"""Weighted averages, order statistics, covariances, histograms and sets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    as_array,
    as_operand,
    axis_indices,
    cast,
    conj,
    flattened,
    held,
    inexact,
    is_integral,
    lying_along,
    merged_last,
    real_part,
    with_trailing_axes,
)
from s2sad.rules.numpy.reductions import GAPS, over_axes, reduce
from s2sad.rules.registry import Function, composite, constant, example
from s2sad.rules.samples import fraction, increasing, positive, real, signed

DATA = real(signed(3, 4))
LINE, WEIGHTS = real(signed(8)), real(positive(8))


@composite(
    np.average,
    examples=[
        (signed(3, 4), 0, positive(3)),
        (signed(2, 3, 4), (2, 0), positive(4, 2)),
        example(signed(2, 3), -1, positive(2, 3), True, keepdims=True),
        example(signed(2, 3), 0, returned=True),
    ],
)
def average(
    a: Array,
    axis: Axes = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    if weights is None and not returned:
        return np.mean(a, axis, keepdims=keepdims)
    w = np.ones_like(a) if weights is None else as_array(weights)
    w = cast(w, np.result_type(a, w, np.float64) if is_integral(a) else np.result_type(a, w))
    axes = axis_indices(axis, a.ndim)
    if w.ndim != a.ndim:
        if w.ndim != len(axes):
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        w = np.moveaxis(with_trailing_axes(w, a.ndim - w.ndim), tuple(range(w.ndim)), axes)
    total = reduce(np.sum, np.broadcast_to(w, a.shape), axis, keepdims)
    if np.any(total == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    mean = reduce(np.sum, a * w, axis, keepdims) / total
    return (mean, total) if returned else mean


def _ranked(a: Array, axis: Axes, skip_nan: bool) -> tuple[Array, Array]:
    """Sort along a last axis. Return that, with a NaN for lines that give one, and the counts."""
    lines = np.sort(merged_last(as_array(a), axis))
    if lines.shape[-1] == 0:
        lines = np.full((*lines.shape[:-1], 1), 0 if is_integral(lines) else np.nan, lines.dtype)
    if is_integral(lines):
        return lines, lines.shape[-1]
    if skip_nan:
        return lines, np.maximum(np.sum(~np.isnan(lines), axis=-1), 1)
    return np.where(np.isnan(lines[..., -1:]), np.nan, lines), lines.shape[-1]


def _at_rank(lines: Array, rank: Array) -> Array:
    """Take one element of each line. `rank` broadcasts with the lines, and may add axes."""
    n = lines.ndim - 1
    return lines[(*[lying_along(np.arange(lines.shape[k]), k, n) for k in range(n)], rank)]


def _with_axes(result: Array, a: Array, axis: Axes, keepdims: bool) -> Array:
    axes = tuple([k - np.ndim(a) for k in axis_indices(axis, np.ndim(a))])
    return np.expand_dims(result, axes) if keepdims else result


# The continuous methods place the quantile q at rank q * (n + 1 - alpha - beta) + alpha - 1.
_ALPHA_AND_BETA = {
    "linear": (1, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKING = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")


def _stepwise_rank(count: Array, q: Array, method: Any) -> Array:
    count, q = np.broadcast_arrays(count, q)
    ranks = np.empty(q.shape)
    for n in np.unique(count):
        ranks[count == n] = np.quantile(np.arange(n), q[count == n], method=method)
    return ranks[()]


constant(_stepwise_rank)


def _picked(quantile: Function, a: Array, q: Array, axis: Axes, options: dict[str, Any]) -> Array:
    """Return quantiles that are elements of `a`, which the same quantiles of their ranks find."""
    order = np.argsort(flattened(a), kind="stable")
    ranks = np.where(np.isnan(a), np.nan, np.reshape(np.argsort(order), a.shape))
    found = held(quantile, ranks, q, axis, **options)
    rank = np.where(np.isnan(found), a.size - 1, found)  # NaN sorts last
    return flattened(a)[order[np.astype(rank, np.intp)]]


def _register_order_statistics(prefix: str, skip_nan: bool) -> None:
    data, of_ranks = GAPS if skip_nan else DATA, getattr(np, f"{prefix}quantile")
    methods = [*_ALPHA_AND_BETA, *_PICKING, "midpoint", "averaged_inverted_cdf"]

    @composite(getattr(np, f"{prefix}median"), examples=[*over_axes(data), (data, 0), (GAPS, 0)])
    def median(
        a: Array, axis: Axes = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        lines, n = _ranked(inexact(as_array(a)), axis, skip_nan)
        middle = (_at_rank(lines, (n - 1) // 2) + _at_rank(lines, n // 2)) / 2
        return _with_axes(middle, a, axis, keepdims)

    @composite(
        getattr(np, f"{prefix}quantile"),
        examples=[
            (data, real(fraction())),
            example(data, real(fraction(2)), 1, keepdims=True),
            *[example(data, [0, 0.4, 1], 0, method=method) for method in methods],
            example(data, [0.3, 0.8], 1, method="inverted_cdf", weights=real(positive(3, 4))),
            example(GAPS, [0.5], method="inverted_cdf", weights=real(positive(*GAPS.shape))),
        ],
    )
    def quantile(
        a: Array,
        q: Array,
        axis: Axes = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        weights: Array = None,
    ) -> Array:
        q = as_operand(q)
        if weights is not None:
            options = {"method": method, "keepdims": keepdims, "weights": weights}
            return _picked(of_ranks, as_array(a), q, axis, options)
        if not np.all((q >= 0) & (q <= 1)):
            raise ValueError("Quantiles must be in the range [0, 1]")
        lines, n = _ranked(a, axis, skip_nan)
        levels = with_trailing_axes(q, lines.ndim - 1) if np.ndim(q) else q
        if method in _ALPHA_AND_BETA:
            alpha, beta = _ALPHA_AND_BETA[method]
            rank = levels * (n + 1 - alpha - beta) + (alpha - 1)
            rank = np.where(rank < 0, 0, np.where(rank > n - 1, n - 1, rank))
        else:
            rank = _stepwise_rank(n, levels, method)
        below = np.astype(np.floor(rank), np.intp)
        result = _at_rank(lines, below)
        if method not in _PICKING and not (method == "linear" and is_integral(q)):
            above = _at_rank(lines, np.minimum(below + 1, n - 1))
            start = _at_rank(lines, np.minimum(below, np.maximum(n - 2, 0)))  # for the slope at 1
            result = result + (above - np.where(np.isfinite(start), start, result)) * (rank - below)
            result = np.astype(result, np.result_type(inexact(lines), q))
        return _with_axes(result, a, axis, keepdims)

    @composite(getattr(np, f"{prefix}percentile"), examples=[(data, [0, 30, 100], 1), (data, 62.5)])
    def percentile(a: Array, q: Array, axis: Axes = None, **options: Any) -> Array:
        return quantile(a, as_operand(q) / 100, axis, **options)


_register_order_statistics("", False)
_register_order_statistics("nan", True)


def _variables(m: Array, rowvar: bool, only_if_several: bool) -> Array:
    rows = np.atleast_2d(m)
    if rows.ndim > 2:
        raise ValueError("m has more than 2 dimensions")
    if rowvar or np.ndim(m) < 2:
        return rows
    return rows if only_if_several and len(rows) == 1 else np.transpose(rows)


@composite(
    np.cov,
    examples=[
        (signed(3, 5),),
        example(signed(5, 3), rowvar=False, bias=True),
        example(signed(5), ddof=2),
        example(signed(4), signed(4), fweights=[1, 2, 1, 3], aweights=real(positive(4))),
    ],
)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Option = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: Option = None,
) -> Array:
    x = _variables(m, rowvar, False)
    if y is not None:
        x = np.concatenate((x, _variables(y, rowvar, True)))
    x = cast(x, np.result_type(x, np.float64) if dtype is None else dtype)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        x = x - np.mean(x, axis=1, keepdims=True)
        c = x @ conj(np.transpose(x)) / max(x.shape[1] - ddof, 0)
    else:
        reliability = 1.0 if aweights is None else as_array(aweights)
        w = reliability if fweights is None else as_array(fweights) * reliability
        x = x - np.average(x, 1, w, keepdims=True)
        freedom = np.sum(w) - ddof * np.sum(w * reliability) / np.sum(w)
        c = x @ conj(np.transpose(x * w)) / np.maximum(freedom, 0)
    if y is not None:
        return c
    return np.squeeze(c, (0, 1)) if np.ndim(m) < 2 or len(c) == 1 else c


@composite(np.corrcoef, examples=[(signed(3, 5),), (signed(5), signed(5)), (signed(4),)])
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Option = None) -> Array:
    c = np.atleast_2d(np.cov(x, y, rowvar, dtype=dtype))
    spread = np.sqrt(real_part(np.diagonal(c)))
    r = c / spread[:, None] / spread
    if not np.iscomplexobj(r):  # take off what rounding put past 1, but not the curvature there
        eps = float(np.finfo(r.dtype).eps)
        r = r - eps * np.rint((r - np.clip(r, -1, 1)) / eps)
    return r[0, 0] if y is None and len(r) == 1 else r


def count_bins(x: Array, minlength: int) -> int:
    return len(np.bincount(x, minlength=minlength))


constant(count_bins)


@composite(np.bincount, examples=[([0, 2, 2], real(signed(3)), 5), ([0, 2, 2],)])
def bincount(x: Array, /, weights: Array = None, minlength: int = 0) -> Array:
    if weights is None:
        return held(np.bincount, x, minlength=minlength)
    totals = np.zeros(count_bins(x, minlength))
    if np.ndim(weights) != 1 or len(weights) != len(x):
        raise ValueError("The weights and list don't have the same length.")
    np.add.at(totals, np.asarray(x, np.intp), weights)
    return totals


@composite(
    np.histogram_bin_edges, examples=[(LINE, 3), (LINE, "sturges", (-1, 1)), (LINE, increasing(3))]
)
def histogram_bin_edges(
    a: Array, bins: Any = 10, range: Any = None, weights: Array = None
) -> Array:
    a = as_array(a)
    if not isinstance(bins, str) and np.ndim(bins) > 0:
        if np.any(np.diff(bins) < 0):
            raise ValueError("`bins` must increase monotonically, when an array")
        return as_array(bins)
    found = held(np.histogram_bin_edges, a, bins, range)
    if range is None and a.size == 0:
        return found
    low, high = (np.min(a), np.max(a)) if range is None else range
    margin = 0.5 if low == high else 0.0
    return np.linspace(low - margin, high + margin, len(found), dtype=found.dtype)


def _binned(columns: Sequence[Array], edges: Sequence[Array], density: bool, weights: Any) -> Any:
    """Add the weights up by cell. An outer shell of cells collects what lies outside."""
    cells = [np.searchsorted(e, x, side="right") - (x == e[-1]) for x, e in zip(columns, edges)]
    weights = np.intp(1) if weights is None else flattened(weights)
    padded = np.zeros([len(e) + 1 for e in edges], weights.dtype)
    np.add.at(padded, tuple(cells), weights)
    totals = padded[(slice(1, -1),) * len(edges)].copy()
    if density:
        totals = totals / np.sum(totals)
        for k, e in enumerate(edges):
            totals = totals / lying_along(cast(np.diff(e), float), k, len(edges))
    return totals


@composite(np.histogram, examples=[(LINE,), (LINE, 3, None, True, WEIGHTS), (LINE, [-1, 0, 1])])
def histogram(
    a: Array, bins: Any = 10, range: Any = None, density: bool = False, weights: Array = None
) -> tuple[Array, Array]:
    edges = np.histogram_bin_edges(a, bins, range)
    return _binned([flattened(a)], [edges], density, weights), edges


@composite(np.histogramdd, examples=[example(real(signed(8, 2)), (2, 3), weights=WEIGHTS)])
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Array = None
) -> tuple[Array, list[Array]]:
    rows = np.transpose(sample) if isinstance(sample, np.ndarray) else as_array(sample)
    columns = list(sample) if isinstance(sample, tuple) else list(np.atleast_2d(rows))
    each = bins if hasattr(bins, "__len__") else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    edges = [np.histogram_bin_edges(x, n, r) for x, n, r in zip(columns, each, limits, strict=True)]
    return cast(_binned(columns, edges, density, weights), float), edges


@composite(np.histogram2d, examples=[(LINE, LINE, (2, 3), [[0, 1], [-1, 1]], False, WEIGHTS)])
def histogram2d(
    x: Array,
    y: Array,
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: Array = None,
) -> tuple[Array, Array, Array]:
    if hasattr(bins, "__len__") and len(bins) > 2:
        bins = [bins, bins]
    totals, edges = np.histogramdd((as_array(x), as_array(y)), bins, range, density, weights)
    return totals, edges[0], edges[1]


def _found_in(values: Array, *sources: Array) -> Array:
    """Take values from the first place where they occur, so that they carry its slope."""
    if values.dtype.kind not in "fc":
        return values
    pool = cast(np.concatenate([flattened(source) for source in sources]), values.dtype)
    order = np.argsort(pool, kind="stable")
    return pool[order[np.searchsorted(pool, values, sorter=order)]]


@composite(np.unique, examples=[(DATA,), (DATA, False, True, True), example(DATA, axis=1)])
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Axes = None,
    **options: Option,
) -> Any:
    ar = as_array(ar)
    _, first, *rest = held(np.unique, ar, True, return_inverse, return_counts, axis, **options)
    values = np.take(ar, first, axis)
    extras = [first, *rest] if return_index else rest
    return (values, *extras) if extras else values


def _register_set_operation(function: Function, count: int) -> None:
    @composite(function, examples=[(LINE, [0.5, 2, 0.5])[:count]])
    def definition(*args: Any) -> Any:
        result = held(function, *args)
        if not isinstance(result, tuple):
            return _found_in(result, *args[:count])
        parts = (_found_in(result[0], *args[:count]), *result[1:])
        return parts if type(result) is tuple else type(result)(*parts)


for operation in np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d:
    _register_set_operation(operation, 2)
for summary in np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values:
    _register_set_operation(summary, 1)
