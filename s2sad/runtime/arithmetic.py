"""The few array operations that adjoints need and NumPy lacks."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from s2sad.support.errors import Position, refusal

SINGLE = frozenset({np.float16, np.float32, np.complex64})  # a long sum drifts, and then stalls


def chain(a: Any, b: Any) -> Any:
    """Multiply as the chain rule does: zero times anything, inf and NaN included, is zero."""
    product = a * b
    if not isinstance(product, np.ndarray):
        return product if product == product or (a != 0 and b != 0) else type(product)(0)
    if np.isnan(product).any():
        product[(a == 0) | (b == 0)] = 0
    return product


def chain_matmul(a: Any, b: Any) -> Any:
    """Return `a @ b`, with each of its products taken as `chain` takes them."""
    block, length = 4096, max(a.shape[-1], b.shape[-min(b.ndim, 2)])
    if length > 4 * block and (dtype := np.result_type(a, b)).char in "efF":
        # BLAS adds term after term, so a long sum in single precision is taken in blocks.
        total: Any = 0.0
        for start in range(0, length, block):
            part = slice(start, start + block)
            found = chain_matmul(a[..., part], b[part] if b.ndim == 1 else b[..., part, :])
            total = total + found.astype(np.result_type(dtype, np.float64))
        return total.astype(dtype)
    product = a @ b
    if not np.isnan(product).any():
        return product
    rows, columns = np.atleast_2d(a), b if b.ndim > 1 else b[:, None]
    terms = (chain(rows[..., k, None], columns[..., None, k, :]) for k in range(rows.shape[-1]))
    return np.reshape(sum(terms), np.shape(product))[()]


def unbroadcast(adjoint: Any, shape: tuple[int, ...]) -> Any:
    """Sum an adjoint over the axes along which a value of this shape was broadcast."""
    if np.shape(adjoint) == shape:
        return adjoint
    full = np.shape(adjoint)
    padded = (1,) * (len(full) - len(shape)) + shape
    axes = tuple(-k for k in range(1, len(full) + 1) if padded[-k] == 1)
    dtype = np.result_type(adjoint)
    if dtype.char in "efF" and np.size(adjoint) > 256 * math.prod(shape):
        # NumPy adds row after row, and in single precision the total would drift and then stall.
        total = np.sum(adjoint, axis=axes, dtype=np.result_type(dtype, np.float64)).astype(dtype)
    else:
        total = np.sum(adjoint, axis=axes)
    return np.reshape(total, shape)[()]


def scatter_add(adjoint: Any, index: Any, terms: Any) -> None:
    """Do what `np.add.at` does, but add up many terms in double precision.

    A few are added in place, so that reading one element of a large array stays cheap.
    """
    if np.size(terms) > 256 and 256 * np.size(terms) > np.size(adjoint):
        totals = np.zeros(np.shape(adjoint), np.result_type(adjoint, np.float64))
        np.add.at(totals, index, np.asarray(terms, totals.dtype))
        adjoint += totals
    else:
        np.add.at(adjoint, index, terms)


def last_writes(shape: tuple[int, ...], index: Any) -> Any:
    """Mark which entries of `array[index] = values` survive: of repeated indices, the last."""
    places = np.zeros((), np.intp)
    for axis, length in enumerate(shape):
        coordinate = np.arange(length).reshape((-1,) + (1,) * (len(shape) - axis - 1))
        places = places * length + np.broadcast_to(coordinate, shape)[index]
    _, from_the_end = np.unique(places.ravel()[::-1], return_index=True)
    survives = np.zeros(places.size, bool)
    survives[places.size - 1 - from_the_end] = True
    return survives.reshape(places.shape)


def rounding_error(a: Any, b: Any) -> Any:
    """Return exactly what `a + b` loses by rounding. This is Knuth's two-sum."""
    total = a + b
    part = total - a
    return (a - (total - part)) + (b - part)


def real_power(base: Any, exponent: Any) -> Any:
    """Return `base ** exponent` for code that was compiled to expect a real number."""
    result = base**exponent
    if isinstance(result, complex):
        frame = sys._getframe(1)
        raise refusal(
            "cannot differentiate a power that turns complex",
            Position(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name),
            f"Python makes ({base}) ** {exponent} a complex number, though both are real.",
            "Write complex(base) ** exponent if that is what you mean.",
        )
    return result
