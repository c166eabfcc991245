"""Bottleneck, which other packages call in place of NumPy wherever it is installed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from s2sad.interpreter.packages import package_of

_REDUCTIONS = "nansum", "nanmean", "nanmin", "nanmax", "median", "nanmedian", "nanstd", "nanvar"


def equivalent_of(callee: Any) -> Callable[..., Any] | None:
    """Return Python that does with NumPy what a compiled function does, if there is any."""
    if package_of(callee) != "bottleneck":
        return None
    if callee.__name__ in _REDUCTIONS:
        return partial(_reduction, getattr(np, callee.__name__))
    return partial(_push, callee) if callee.__name__ == "push" else None


def _reduction(function: Any, a: Any, axis: int | None = None, ddof: int = 0) -> Any:
    return function(a, axis, ddof=ddof) if ddof else function(a, axis)


def _push(push: Any, a: Any, n: int | None = None, axis: int = -1) -> Any:
    """Fill gaps forward. That only moves numbers, so it is done on their positions."""
    positions = np.where(np.isnan(a), np.nan, np.arange(np.size(a)).reshape(np.shape(a)))
    sources = push(positions, n, axis)
    return np.where(np.isnan(sources), a, np.ravel(a)[np.nan_to_num(sources).astype(int)])
