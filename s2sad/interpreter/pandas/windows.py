"""The rows over which a statistic is taken: those of a whole table, of groups, or of windows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer


class Windows(NamedTuple):
    """Window `k` holds the rows `order[start[k] : end[k]]`. Without an order, they are in place."""

    order: Any
    start: Any
    end: Any

    def running(self) -> Windows:
        """Return a window for each row, from the start of its own up to it. None may overlap."""
        start = np.repeat(self.start, self.end - self.start)
        return Windows(self.order, start, np.arange(len(start)) + 1)


def whole(length: int) -> Windows:
    return Windows(None, np.array([0]), np.array([length]))


def group_numbers(grouped: Any) -> Any:
    """Return the number of each row's group, or -1 if it is in none."""
    grouper = grouped._grouper
    return grouper.ids if hasattr(type(grouper), "ids") else grouper.group_info[0]


def groups(grouped: Any) -> Windows:
    own = group_numbers(grouped)
    counts = np.bincount(own[own >= 0], minlength=grouped._grouper.ngroups)
    end = np.cumsum(counts)
    return Windows(np.argsort(own, kind="stable")[np.count_nonzero(own < 0) :], end - counts, end)


def rolling(window: Any) -> Windows:
    """Return the windows of `rolling` or `expanding`, or the groups of `ewm`."""
    order = None
    if "_grouper" in vars(window):
        order = np.concatenate([np.zeros(0, np.intp), *window._grouper.indices.values()])
    length = len(window.obj) if order is None else len(order)
    start, end = window._get_window_indexer().get_window_bounds(
        length, window.min_periods, window.center, window.closed, window.step
    )
    return Windows(order, start, np.maximum(start, end))


class _Bounds(BaseIndexer):  # type: ignore[misc,unused-ignore]
    """Windows that are given by their starts and ends, in the form that pandas takes."""

    def get_window_bounds(
        self,
        num_values: int = 0,
        min_periods: Any = None,
        center: Any = None,
        closed: Any = None,
        step: Any = None,
    ) -> tuple[Any, Any]:
        """pandas wants as many windows as rows, so empty ones follow."""
        padding = np.full(num_values - len(self.start), num_values)
        start, end = (np.r_[side, padding].astype(np.int64) for side in (self.start, self.end))
        return start, end


def quantile_rows(x: Any, start: Any, end: Any, q: float, how: str) -> tuple[Any, Any, Any]:
    """Return the rows between which the quantile of each window and column lies, and how far along.

    pandas finds them, among the ranks of the values. `how` is its `interpolation`.
    """
    order = np.argsort(x, axis=0, kind="stable")
    ranks = np.full((max(len(x), len(start)), x.shape[1]), np.nan)
    np.put_along_axis(ranks, order, np.arange(len(x))[:, None], axis=0)
    ranks[: len(x)][np.isnan(x)] = np.nan
    windows = pd.DataFrame(ranks).rolling(_Bounds(start=start, end=end), min_periods=1)

    def rank(interpolation: str) -> Any:
        return np.nan_to_num(windows.quantile(q, interpolation).to_numpy()[: len(start)])

    low = rank("lower")
    high, found = (low, low) if q in (0, 1) else (rank("higher"), rank(how))
    rows = [np.take_along_axis(order, each.astype(np.intp), axis=0) for each in (low, high)]
    return rows[0], rows[1], (found - low) / np.maximum(high - low, 1)
