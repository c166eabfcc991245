"""Statistics of the columns of a matrix, in which NaN marks a missing value.

Each is taken over *windows*: the rows from `start[k]` up to `end[k]`. Those serve for rolling
windows, for groups once the rows are sorted by group, and for whole columns. Where a window has
too few values, pandas gives NaN, and these functions give any number.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.rules.common import Array
from s2sad.rules.directives import stop_gradient

MOMENTS = "sum", "mean", "var", "std", "sem", "skew", "kurt"
_LOSS = {"skew": 1e6, "kurt": 1e6}  # of precision that is borne; higher powers lose more
_WIDE = 32  # windows that hold a row, on average, from which running sums serve


def members(start: Array, end: Array) -> tuple[Array, Array]:
    """Return the rows of one window after another, and the number of the window for each."""
    lengths = end - start
    windows = np.repeat(np.arange(len(start)), lengths)
    return np.arange(len(windows)) + (start - (np.cumsum(lengths) - lengths))[windows], windows


def moment(
    name: str, x: Array, start: Array, end: Array, ddof: float, call: Callable[..., Any]
) -> Array:
    """Return one of the `MOMENTS` of each window. `call` makes the part that is differentiated."""
    is_there = ~np.isnan(x)
    n = _differences(is_there, start, end)
    if np.sum(end - start) > _WIDE * len(x) and suits_running_sums(name, x, start, end):
        return call(_by_running_sums, name, x, is_there, n, ddof, start, end)
    rows, windows = (None, None) if _is_whole(x, start, end) else members(start, end)
    return call(_by_members, name, x, None if is_there.all() else is_there, n, ddof, rows, windows)


def _is_whole(x: Array, start: Array, end: Array) -> bool:
    """Tell whether there is one window, of all the rows."""
    return bool(len(start) == 1 and end[0] - start[0] == len(x))


def suits_running_sums(name: str, x: Array, start: Array, end: Array) -> bool:
    """Tell whether each window keeps enough digits as a difference of sums over all before it."""
    is_there = ~np.isnan(x)
    shifted = np.where(is_there, x - _centre(x), 0.0)
    if name in ("sum", "mean"):
        sizes = np.where(is_there, np.abs(x), 0.0)
        own, is_blank = _differences(sizes, start, end), _differences(sizes != 0, start, end) == 0
        whole = np.sum(np.abs(shifted), axis=0)
    else:
        n = _differences(is_there, start, end)
        total = _differences(shifted, start, end)
        own = _differences(shifted**2, start, end) - total**2 / np.maximum(n, 1)
        changes = np.r_[x[1:] != x[:-1], np.zeros((1, x.shape[1]))]
        is_blank = (n < 2) | (_differences(changes, start, np.maximum(start, end - 1)) == 0)
        whole = np.sum(shifted**2, axis=0)
    return bool(np.all(is_blank | (own * _LOSS.get(name, 1e9) >= whole)))


def _by_members(
    name: str, x: Array, is_there: Array, n: Array, ddof: float, rows: Array, windows: Array
) -> Array:
    """Return a moment from the rows of each window.

    `n` counts the values in each window. With no `rows`, there is one window of them all.
    """
    x = x if is_there is None else np.where(is_there, x, 0.0)
    x = x if rows is None else x[rows]
    total = _totals(x, windows, len(n))
    if name == "sum":
        return total
    mean = total / np.maximum(n, 1.0)
    if name == "mean":
        return mean
    deviation = x - (mean if windows is None else mean[windows])
    if is_there is not None:
        deviation = np.where(is_there if rows is None else is_there[rows], deviation, 0.0)
    squares = _totals(deviation**2, windows, len(n))
    if name not in ("skew", "kurt"):
        return _spread(name, n, squares, ddof)
    return _shape(
        name, n, squares, _totals(deviation ** (3 if name == "skew" else 4), windows, len(n))
    )


def _totals(x: Array, windows: Array, count: int) -> Array:
    if windows is None:
        return np.sum(x, axis=0, keepdims=True)
    totals = np.zeros((count, x.shape[1]), x.dtype)
    np.add.at(totals, windows, x)
    return totals


def _by_running_sums(
    name: str, x: Array, is_there: Array, n: Array, ddof: float, start: Array, end: Array
) -> Array:
    """Return a moment from running sums, in time that does not grow with the windows' width."""
    centre = _centre(x)
    x = np.where(is_there, x - centre, 0.0)
    first = _differences(x, start, end)
    mean = first / np.maximum(n, 1.0)
    if name in ("sum", "mean"):
        return first + n * centre if name == "sum" else mean + centre
    second = _differences(x**2, start, end)
    squares = np.maximum(second - mean * first, 0.0)
    if name not in ("skew", "kurt"):
        return _spread(name, n, squares, ddof)
    third = _differences(x**3, start, end)
    if name == "skew":
        return _shape(name, n, squares, third - 3 * mean * second + 2 * mean**2 * first)
    fourth = _differences(x**4, start, end) - 4 * mean * third
    return _shape(name, n, squares, fourth + 6 * mean**2 * second - 3 * mean**3 * first)


def _centre(x: Array) -> Array:
    """Return a constant near the values of each column. Taking it away spares their digits."""
    x = stop_gradient(x)
    return np.nansum(x, axis=0) / np.maximum(np.sum(~np.isnan(x), axis=0), 1)


def _differences(x: Array, start: Array, end: Array) -> Array:
    running = np.concatenate([np.zeros((1, x.shape[1])), np.cumsum(x, axis=0)])
    return running[end] - running[start]


def _spread(name: str, n: Array, squares: Array, ddof: float) -> Array:
    variance = squares / np.maximum(n - ddof, 1.0)
    if name == "var":
        return variance
    return np.sqrt(variance if name == "std" else variance / np.maximum(n, 1.0))


def _shape(name: str, n: Array, squares: Array, higher: Array) -> Array:
    """Return the unbiased skewness or excess kurtosis, from sums of powers of the deviations."""
    is_flat = squares == 0
    squares = np.where(is_flat, 1.0, squares)
    if name == "skew":
        return n * np.sqrt(np.abs(n - 1)) / np.maximum(n - 2, 1) * higher / squares**1.5
    excess = (n - 1) * (n * (n + 1) * higher / squares**2 - 3 * (n - 1))
    return np.where(is_flat, 0.0, excess / np.maximum((n - 2) * (n - 3), 1))


def product(x: Array, start: Array, end: Array) -> Array:
    """Return the product of each window. They do not overlap."""
    running = np.concatenate([np.ones((1, x.shape[1])), accumulated(x, start, end, True)])
    return running[np.where(end > start, end, 0)]


def accumulated(x: Array, start: Array, end: Array, is_product: bool) -> Array:
    """Return running sums or products, which begin anew in each window. Those do not overlap."""
    x = np.where(np.isnan(x), 1.0 if is_product else 0.0, x)
    if _is_whole(x, start, end):
        return np.cumprod(x, axis=0) if is_product else np.cumsum(x, axis=0)
    for k in range(len(start)):
        for i in range(start[k] + 1, end[k]):
            for j in range(x.shape[1]):
                x[i, j] = x[i - 1, j] * x[i, j] if is_product else x[i - 1, j] + x[i, j]
    return x


def weighted(x: Array, weights: Array, offset: int, is_mean: bool) -> Array:
    """Return sums over windows with a shape. The last weight is for the row `offset` ahead."""
    is_there = ~np.isnan(x)
    x, kept = np.where(is_there, x, 0.0), slice(offset, offset + len(x))
    sums = np.stack([np.convolve(column, weights[::-1])[kept] for column in x.T], axis=1)
    if not is_mean:
        return sums
    return sums / np.stack([np.convolve(each, weights[::-1])[kept] for each in is_there.T], axis=1)


def exponential(
    x: Array, start: Array, end: Array, alpha: float, steps: Array, options: tuple[bool, ...]
) -> Array:
    """Return exponentially weighted means, variances, and sums of the weights and their squares.

    `steps` are the times between rows. The options are pandas' `adjust` and `ignore_na`, and
    whether a new value gets all the weight that the old ones have lost.
    """
    adjusts, ignores_gaps, fills_up = options
    found = np.zeros((4, *x.shape))
    for j in range(x.shape[1]):
        for k in range(len(start)):
            mean = variance = weight = squares = 0.0
            has_begun = False
            for i in range(start[k], end[k]):
                is_there = not np.isnan(x[i, j])
                if has_begun and (is_there or not ignores_gaps):
                    decay = (1.0 - alpha) ** steps[i - 1]
                    weight, squares = weight * decay, squares * decay * decay
                if is_there:
                    new = 1.0 if adjusts or not has_begun else 1.0 - weight if fills_up else alpha
                    weight, squares = weight + new, squares + new * new
                    share, deviation = new / weight, x[i, j] - mean
                    mean += share * deviation
                    variance = (1.0 - share) * (variance + share * deviation * deviation)
                    if not adjusts:
                        weight, squares = 1.0, squares / (weight * weight)
                    has_begun = True
                found[0, i, j], found[1, i, j] = mean, variance
                found[2, i, j], found[3, i, j] = weight, squares
    return found


def of_exponential(name: str, found: Array, is_biased: bool) -> Array:
    mean, variance, weight, squares = found
    if name in ("mean", "sum"):
        return mean if name == "mean" else mean * weight
    if not is_biased:
        spare = weight**2 - squares
        variance = variance * weight**2 / np.where(spare > 0, spare, 1.0)
    return variance if name == "var" else np.sqrt(variance)


def pairwise(x: Array, y: Array, ddof: float, is_correlation: bool) -> Array:
    """Return the covariances of the columns of `x` with those of `y`, over their common rows."""
    in_x, in_y = ~np.isnan(x), ~np.isnan(y)
    x, y = np.where(in_x, x - _centre(x), 0.0), np.where(in_y, y - _centre(y), 0.0)
    in_x, in_y = in_x.astype(float), in_y.astype(float)
    n = np.maximum(in_x.T @ in_y, 1)
    sum_x, sum_y = x.T @ in_y, in_x.T @ y
    cross = x.T @ y - sum_x * sum_y / n
    if not is_correlation:
        return cross / np.maximum(n - ddof, 1)
    return cross / np.sqrt(((x**2).T @ in_y - sum_x**2 / n) * (in_x.T @ y**2 - sum_y**2 / n))


def polarised(x: Array, y: Array) -> tuple[Array, Array]:
    """Return four columns whose variances give the covariance of two vectors, and its scale."""
    sizes = [np.nanstd(stop_gradient(each)) or 1.0 for each in (x, y)]
    is_missing = np.isnan(x) | np.isnan(y)
    x, y = np.where(is_missing, np.nan, x / sizes[0]), np.where(is_missing, np.nan, y / sizes[1])
    return np.stack([x + y, x - y, x, y], axis=1), sizes[0] * sizes[1]


def of_polarised(variances: Array, scale: float, is_correlation: bool) -> Array:
    covariance = (variances[:, :1] - variances[:, 1:2]) / 4
    if is_correlation:
        return covariance / np.sqrt(variances[:, 2:3] * variances[:, 3:])
    return covariance * scale
