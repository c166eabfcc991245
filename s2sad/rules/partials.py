"""The forms in which an elementwise rule may give a partial derivative.

Most are numbers or arrays, and None stands for zero. A function of no arguments is called only if
its operand is differentiated, which suits a slope that is costly or refused. A list, from
`in_turn`, holds the two factors of a product.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from s2sad.runtime import chain


def in_turn(first: Any, second: Any) -> list[Any]:
    """Return a slope whose two factors multiply a seed or a tangent one after the other.

    The slope alone may then overflow or underflow, as that of `1 / x` does at 1e200.
    """
    return [first, second]


def wanted_slopes(partials: Any, varied: Sequence[Any]) -> list[Any]:
    """Return the slope by each operand that varies, computed by now, and None for the others."""
    slopes: list[Any] = []
    for slope, is_varied in zip(partials if type(partials) is tuple else (partials,), varied):
        if not is_varied:
            slopes.append(None)
        else:
            slopes.append(slope() if type(slope) is FunctionType else slope)
    return slopes


def times(slope: Any, change: Any) -> Any:
    """Multiply a tangent by a slope, as the chain rule does."""
    if type(slope) is list:
        return chain(slope[1], chain(slope[0], change))
    return change if type(slope) is int and slope == 1 else chain(slope, change)


def conjugate(slope: Any) -> Any:
    """Return the slope by which a seed is multiplied."""
    if type(slope) is list:
        return [conjugate(factor) for factor in slope]
    is_complex = slope.dtype.kind == "c" if hasattr(slope, "dtype") else isinstance(slope, complex)
    return np.conj(slope) if is_complex else slope


def _is_single(x: Any) -> bool:
    dtype = np.result_type(x)
    return dtype.kind in "fc" and np.finfo(dtype).bits < 64


def in_double_precision(function: Callable[..., Any], partials: Callable[..., Any]) -> Any:
    """Return partials that work in double precision, even on arguments in single."""

    def slopes(*args: Any, result: Any) -> Any:
        if not any(_is_single(x) for x in (*args, result)):
            return partials(*args, result=result)
        wide = [np.float64(1) * x if _is_single(x) else x for x in args]
        return partials(*wide, result=function(*wide))

    return slopes
