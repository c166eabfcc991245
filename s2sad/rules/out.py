"""What the `out` of a NumPy function means besides a place for the result."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any, TypeVar

import numpy as np

S = TypeVar("S", list[Any], tuple[Any, ...])
_ACCUMULATING = frozenset(
    """sum prod cumsum cumprod nansum nanprod nancumsum nancumprod cumulative_sum cumulative_prod
    mean nanmean trace reduce accumulate reduceat""".split()  # noqa: SIM905
)


def with_out_named(function: Any, args: S, keywords: dict[str, Any]) -> tuple[S, dict[str, Any]]:
    """Pass by name an `out` that was given by position, and the arguments after it."""
    start, names = _from_out_on(function)
    if not start < len(args) <= start + len(names) or "out" in keywords:
        return args, keywords
    return args[:start], dict(zip(names, args[start:])) | keywords


@cache
def _from_out_on(function: Any) -> tuple[int, list[str]]:
    """Return the position of a function's `out`, and the names of its parameters from there on.

    The methods of arrays are left out, since they pass their arguments on to functions.
    """
    if not str(getattr(function, "__module__", "")).startswith("numpy"):
        return 0, []
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return 0, []  # its rule then refuses the extra argument
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    start = names.index("out") if "out" in names else len(names)
    return start, names[start:]


def is_widened(function: Any, given: np.dtype[Any], out: np.dtype[Any]) -> bool:
    """Tell whether a function accumulates in the dtype of `out`, and not in its argument's."""
    is_wider = given != out and np.can_cast(given, out)
    return is_wider and getattr(function, "__name__", "") in _ACCUMULATING
