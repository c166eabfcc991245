"""Statistics along an axis, in groups and in windows, and what else combines a column's values."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import pandas as pd
from pandas.core.groupby.generic import SeriesGroupBy
from pandas.core.groupby.groupby import BaseGroupBy
from pandas.core.window.ewm import ExponentialMovingWindow
from pandas.core.window.rolling import BaseWindow, Window

from s2sad.interpreter.pandas import cells, windows
from s2sad.interpreter.pandas.arithmetic import by_twin
from s2sad.interpreter.pandas.cells import HOLDERS, TABLES, Mismatch, linked, numbers
from s2sad.interpreter.pandas.invocation import FOLLOW, TableCall, methods
from s2sad.interpreter.pandas.rearranging import rearranged
from s2sad.interpreter.pandas.windows import Windows
from s2sad.rules.pandas import statistics

_QUANTILES = {"min": 0.0, "median": 0.5, "max": 1.0, "cummin": 0.0, "cummax": 1.0}
STATISTICS = " ".join([*statistics.MOMENTS, "prod min max median quantile"])
_OF_INTERPOLATE = "method", "axis", "limit", "inplace", "limit_direction", "limit_area", "downcast"
_MOST_MEMBERS = 10**8  # of all the windows together, if they must be taken one by one
_RUNNING = "cumsum cumprod cummin cummax"


def _in_order(call: TableCall, x: Any, over: Windows) -> Any:
    """Return the rows of `x` in the order in which the windows count them."""
    return x if over.order is None else call.run.call(operator.getitem, x, over.order)


def _statistic(call: TableCall, name: str, x: Any, over: Windows) -> Any:
    """Return a row for each window; for several quantiles, a row for each of those in turn."""
    run, x, (_, start, end) = call.run, _in_order(call, x, over), over
    if name in statistics.MOMENTS:
        ddof = call.given("ddof")
        is_long = np.sum(end - start) > max(_MOST_MEMBERS, 32 * len(x))
        if is_long and not statistics.suits_running_sums(name, x, start, end):
            raise Mismatch
        return statistics.moment(name, x, start, end, 1 if ddof is None else ddof, call.compute)
    if name == "prod":
        return run.call(statistics.product, x, start, end)
    if not len(x):
        return np.full((len(start), x.shape[1]), np.nan)
    q = call.given("q", 0.5) if name == "quantile" else _QUANTILES[name]
    if cells.is_active(run, q):
        raise Mismatch
    found, every = [], np.arange(x.shape[1])
    for each in np.ravel(q):
        how = call.given("interpolation", "linear")
        *rows, share = windows.quantile_rows(x, start, end, each, how)
        low, high = (run.call(operator.getitem, x, (own, every)) for own in rows)
        found.append(run.call(_between, low, high, share) if share.any() else low)
    return run.call(np.stack, found, axis=1).reshape(-1, x.shape[1])


def _between(low: Any, high: Any, share: Any) -> Any:
    return np.where(share == 0, low, low + share * (high - low))


def _running(call: TableCall, name: str, x: Any, over: Windows) -> Any:
    """Return a row for each of those of `x`."""
    run, order = call.run, over.order
    if name in _QUANTILES:
        found = _statistic(call, name, x, over.running())
    else:
        x = _in_order(call, x, over)
        found = run.call(statistics.accumulated, x, over.start, over.end, name == "cumprod")
    if order is None:
        return found
    places = np.zeros(len(call.subject.obj), np.intp)
    places[order] = np.arange(len(order))
    return run.call(operator.getitem, found, places)


# Along an axis


def _matrix(call: TableCall, table: Any, axis: int | None) -> Any:
    """Return the numbers of a table, with the axis of the call first."""
    x = numbers(call.run, table)
    if x.ndim == 1 or axis is None:
        return call.run.call(np.reshape, x, (-1, 1)) if x.ndim == 2 else x[:, None]
    return x.T if axis else x


def _kept(call: TableCall, labels: Any) -> Any:
    """Return the subject without the columns that `numeric_only` has left out of a result."""
    table = call.subject
    if table.ndim == 1 or len(labels) == table.shape[1]:
        return table
    return call.method(table, "take", np.flatnonzero(table.columns.isin(labels)), axis=1)


@methods(HOLDERS, STATISTICS)
def _reduced(call: TableCall) -> Any:
    run, real, name, table = call.run, call.make(), call.name, call.subject
    axis = call.axis() if np.ndim(real) else None
    if table.ndim == 2 and np.ndim(real) and not axis:
        table, axis = _kept(call, real.axes[-1]), 0
    elif table.ndim == 2 and call.given("numeric_only"):
        table = call.method(table, "select_dtypes", ["number", "bool"], "timedelta")
    x = _matrix(call, table, axis)
    with np.errstate(all="ignore"):
        if name in ("min", "max") and len(x):  # they share ties as NumPy's do
            filled = run.call(np.where, np.isnan(x), np.inf if name == "min" else -np.inf, x)
            twin = run.call(getattr(np, name), filled, axis=0)
        elif name in ("sum", "mean") and len(x) and not np.isnan(x).any():
            twin = run.call(getattr(np, name), x, axis=0)
        else:
            twin = _statistic(call, name, x, windows.whole(len(x)))
    return linked(run, real, run.call(np.reshape, twin, np.shape(real)), x)


@methods(TABLES, _RUNNING)
def _accumulated(call: TableCall) -> Any:
    real, axis = call.make(), call.axis() or 0
    x = _matrix(call, _kept(call, real.axes[-1]), axis)
    with np.errstate(all="ignore"):
        twin = _running(call, call.name, x, windows.whole(len(x)))
    return linked(call.run, real, twin[:, 0] if real.ndim == 1 else twin.T if axis else twin, x)


@methods((*TABLES, BaseGroupBy), "diff")
@by_twin
def _difference(call: TableCall, real: Any) -> Any:
    options = {"axis": 1} if call.axis() else {}
    now, before = (
        numbers(call.run, call.method(call.subject, "shift", periods, **options))
        for periods in (0, call.given("periods", 1))
    )
    return call.run.call(operator.sub, now, before)


@methods(TABLES, "cov corr")
def _covariance(call: TableCall) -> Any:
    run, real, method = call.run, call.make(), call.given("method", "pearson")
    if method in ("spearman", "kendall"):
        return real
    if callable(method):
        raise Mismatch
    if call.subject.ndim == 2:
        x = y = numbers(run, _kept(call, real.columns))
    else:
        pair = call.method(call.subject, "align", call.given("other"), join="inner")
        x, y = (numbers(run, each)[:, None] for each in pair)
    ddof = call.given("ddof")
    with np.errstate(all="ignore"):
        twin = run.call(statistics.pairwise, x, y, 1 if ddof is None else ddof, call.name == "corr")
    scale = 1.0 if call.name == "corr" else lambda: np.nanstd(x) * np.nanstd(y)
    return linked(run, real, run.call(np.reshape, twin, np.shape(real)), scale)


@methods(TABLES, "interpolate")
def _interpolate(call: TableCall) -> Any:
    is_filling = call.given("method") in ("pad", "ffill", "backfill", "bfill")
    return rearranged(call) if is_filling else _interpolated(call)


@by_twin
def _interpolated(call: TableCall, real: Any) -> Any:
    run, axis, method = call.run, call.axis() or 0, call.given("method", "linear")
    x, labels = _matrix(call, call.subject, axis), call.subject.axes[axis]
    if method == "linear":
        at = np.arange(len(x), dtype=float)
    else:
        at = (labels.asi8 - labels.asi8[0] if hasattr(labels, "asi8") else np.array(labels)) * 1.0
    options = {name: value for name, value in call.keywords.items() if name not in _OF_INTERPOLATE}
    filled = [run.call(_filled, at, each, method, **options) for each in x.T]
    twin = run.call(np.stack, filled)
    return twin[0] if real.ndim == 1 else twin if axis else twin.T


def _filled(at: Any, column: Any, method: str, order: int | None = None, **options: Any) -> Any:
    known = np.flatnonzero(~np.isnan(column))
    if len(known) in (0, len(column)):
        return column
    known = known[np.argsort(at[known], kind="stable")]
    if method in ("linear", "time", "index", "values"):
        return np.interp(at, at[known], column[known])
    from scipy import interpolate

    classes = {
        "pchip": interpolate.PchipInterpolator,
        "akima": interpolate.Akima1DInterpolator,
        "cubicspline": interpolate.CubicSpline,
        "barycentric": interpolate.BarycentricInterpolator,
        "krogh": interpolate.KroghInterpolator,
    }
    if method in classes:
        return classes[method](at[known], column[known], **options)(at)
    if method == "spline":
        return np.where(
            np.isnan(column),
            interpolate.UnivariateSpline(at[known], column[known], k=order, **options)(at),
            column,
        )
    kind = order if method == "polynomial" else method
    return interpolate.interp1d(
        at[known], column[known], kind, **{"bounds_error": False} | options
    )(at)


# In groups and in windows


def _sources(call: TableCall, real: Any, is_all: bool = False) -> tuple[Any, Any]:
    """Return the positions of a result's columns that vary, and the numbers that they come of."""
    lazy = call.subject
    table, keys = lazy.obj, {*vars(lazy).get("exclusions", ()), *{vars(lazy).get("on")} - {None}}
    if table.ndim == 1:
        pairs = [(0 if real.ndim == 1 else real.shape[1] - 1, 0)]
    elif real.ndim == 2 and real.columns.equals(table.columns):
        pairs = [(k, k) for k, label in enumerate(table.columns) if label not in keys]
    else:
        labels = list(real.columns) if real.ndim == 2 else [real.name]
        is_keyed = real.ndim == 2 and not getattr(lazy, "as_index", True) or vars(lazy).get("on")
        own = [
            k for k, x in enumerate(labels) if x in table.columns and not (is_keyed and x in keys)
        ]
        pairs = [(k, table.columns.get_loc(labels[k])) for k in own]
    if not all(pd.api.types.is_integer(source) for _, source in pairs):
        raise Mismatch
    found = [(k, cells.column(table, source)) for k, source in pairs]
    found = [(k, array) for k, array in found if is_all or cells.varies(call.run, array)]
    x = cells.stacked(call.run, [array for _, array in found], len(table))
    return np.array([k for k, _ in found], np.intp), x


def _is_handled(call: TableCall) -> bool:
    """Tell whether groups or windows are of the rows of a table, and not of columns or groups."""
    return "_groupby" not in vars(call.subject) and not vars(call.subject).get("axis")


@methods(BaseGroupBy, f"{STATISTICS} {_RUNNING}")
def _in_groups(call: TableCall) -> Any:
    if not _is_handled(call):
        return FOLLOW
    real, name = call.make(), call.name
    positions, x = _sources(call, real)
    over = windows.groups(call.subject)
    if len(positions):
        with np.errstate(all="ignore"):
            twin = (_running if name.startswith("cum") else _statistic)(call, name, x, over)
        own, is_one_each = call.subject._grouper, name not in f"quantile {_RUNNING}".split()
        if is_one_each and call.subject.as_index and len(own.groupings) > 1:
            rows = own.result_index.get_indexer(real.index)  # pandas 2 adds unused categories
            twin = call.run.call(_rows_or_zeros, twin, rows)
        cells.link_columns(call.run, real, positions, twin, x)
    return real


def _rows_or_zeros(x: Any, rows: Any) -> Any:
    return np.where(rows[:, None] >= 0, x[rows], 0.0)


@methods(SeriesGroupBy, "ohlc")
@by_twin
def _open_high_low_close(call: TableCall, real: Any) -> Any:
    found = [call.method(call.subject, name) for name in ("first", "max", "min", "last")]
    return cells.stacked(call.run, found, len(real))


def spread_over_groups(call: TableCall, name: str) -> Any:
    """Do `transform` with the name of a statistic."""
    real = call.make()
    positions, x = _sources(call, real)
    if len(positions):
        with np.errstate(all="ignore"):
            twin = _statistic(call, name, x, windows.groups(call.subject))
        twin = call.run.call(operator.getitem, twin, windows.group_numbers(call.subject))
        cells.link_columns(call.run, real, positions, twin, x)
    return real


@methods(BaseWindow, f"{STATISTICS} cov corr")
def _in_windows(call: TableCall) -> Any:
    run, window, name = call.run, call.subject, call.name
    if not _is_handled(call) or window.method != "single":
        raise Mismatch
    real = call.make()
    with np.errstate(all="ignore"):
        if name in ("cov", "corr"):
            return _rolling_covariance(call, real)
        is_decay_active = cells.is_active(run, [vars(window).get(each) for each in cells.DECAYS])
        positions, x = _sources(call, real, is_all=is_decay_active)
        if len(positions):
            cells.link_columns(run, real, positions, _rolled(call, name, x), x)
    return real


def _rolled(call: TableCall, name: str, x: Any) -> Any:
    run, window = call.run, call.subject
    if np.isinf(x).any():  # which counts as missing here
        x = run.call(np.where, np.isinf(x), np.nan, x)
    if isinstance(window, Window):
        if name not in ("sum", "mean") or cells.is_active(run, call.keywords):
            raise Mismatch
        shape = {key: value for key, value in call.keywords.items() if key != "numeric_only"}
        weights = window._scipy_weight_generator(window.window, **shape)
        offset = (len(weights) - 1) // 2 if window.center else 0
        return run.call(statistics.weighted, x, weights, offset, name == "mean")[:: window.step]
    over = windows.rolling(window)
    if not isinstance(window, ExponentialMovingWindow):
        return _statistic(call, name, x, over)
    x = _in_order(call, x, over)
    alpha = run.call(_smoothing_factor, *(getattr(window, each) for each in cells.DECAYS))
    options = window.adjust, window.ignore_na, window.times is not None
    steps = np.r_[window._deltas, 1.0]
    found = run.call(statistics.exponential, x, over.start, over.end, alpha, steps, options)
    return run.call(statistics.of_exponential, name, found, call.given("bias", name == "corr"))


def _smoothing_factor(com: Any, span: Any, halflife: Any, alpha: Any) -> Any:
    if alpha is not None:
        return alpha * 1.0
    if com is not None or span is not None:
        return 1 / (1 + com) if span is None else 2 / (1 + span)
    return 1 - 0.5 ** (1 / halflife) if pd.api.types.is_number(halflife) else 0.5


def _rolling_covariance(call: TableCall, real: Any) -> Any:
    """Link a result with a column for each pair of columns, or a matrix of pairs for each row."""
    run, table, other = call.run, call.subject.obj, call.given("other")
    other, is_correlation = table if other is None else other, call.name == "corr"
    x = _matrix(call, table, 0)
    y = _matrix(
        call, call.method(other, "reindex", table.index) if other is not table else other, 0
    )
    if len(real) == len(table) and 1 in (table.ndim, other.ndim):
        pairs = [
            (k * (table.ndim - 1), k * (other.ndim - 1)) for k in range(real.size // len(real))
        ]
    elif len(real) == len(table) * y.shape[1] and real.shape[1:] == x.shape[1:]:
        pairs = [(i, j) for j in range(y.shape[1]) for i in range(x.shape[1])]
    else:
        raise Mismatch
    found, largest = [], 1.0 if is_correlation else 0.0
    for i, j in pairs:
        four, scale = run.call(statistics.polarised, x[:, i], y[:, j])
        variances = _rolled(call, "var", four)
        found.append(run.call(statistics.of_polarised, variances, scale, is_correlation))
        largest = largest if is_correlation else max(largest, scale)
    twin = run.call(np.concatenate, found, axis=1)
    if twin.size != real.size:
        raise Mismatch
    return linked(run, real, run.call(np.reshape, twin, real.shape), largest)
