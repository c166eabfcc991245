"""Quadrature of samples."""

from __future__ import annotations

import numpy as np
from scipy import integrate

from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    inexact,
    with_length,
)
from s2sad.rules.numpy.calculus import trapezia, trapezoid
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import increasing, positive, real, signed

RATE = real(positive())
composite(integrate.trapezoid, examples=[(signed(2, 5), increasing(5))])(trapezoid)


@composite(integrate.cumulative_trapezoid, examples=[(signed(4, 2), increasing(4), 1, 0, 0)])
def cumulative_trapezoid(
    y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1, initial: Option = None
) -> Array:
    totals = np.cumsum(trapezia(y, x, dx, axis), axis=axis)
    if initial is None:
        return totals
    if initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    return np.concatenate(
        (np.zeros(with_length(totals.shape, axis, 1), totals.dtype), totals), axis
    )


@composite(
    integrate.simpson,
    examples=[
        *[example(signed(2, n), x=[-0.5, real(positive()), 2.5, 3, 4.5, 5][:n]) for n in (2, 5, 6)],
        example(signed(5, 2), dx=RATE, axis=0),
    ],
)
def simpson(y: Array, x: Array = None, *, dx: Array = 1.0, axis: int = -1) -> Array:
    """Correct the trapezia by the curvature of the parabola through each pair of intervals."""
    y = np.moveaxis(inexact(as_array(y)), axis, -1)
    if x is None:
        h = dx * np.ones(y.shape[-1] - 1, np.real(y).dtype)
    else:
        h = np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    bends = np.diff(np.diff(y) / h) / (h[..., 1:] + h[..., :-1])
    excess = np.sum((bends * (h[..., 1:] ** 3 + h[..., :-1] ** 3))[..., ::2], axis=-1)
    if y.shape[-1] % 2 == 0 and y.shape[-1] > 2:
        excess = excess + bends[..., -1] * h[..., -1] ** 3
    return np.sum(trapezia(y, None, h, -1), axis=-1) - excess / 6
