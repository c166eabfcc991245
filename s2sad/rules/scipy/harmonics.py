"""`scipy.special`: Legendre functions and spherical harmonics, which give their own derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Option, as_array, derivative_order, not_static, unsupported
from s2sad.rules.directives import variation
from s2sad.rules.registry import composite, constant
from s2sad.rules.samples import fraction, real
from s2sad.runtime import chain

POINTS = real(fraction(2))


def _with_derivatives(function: Any, args: Any, count: int, options: dict[str, Any]) -> Any:
    return function(*args, diff_n=count, **options)


constant(_with_derivatives, probe=not_static("a Legendre function is differentiated"))


def _needed(diff_n: int) -> int:
    """Return how many of a function's own derivatives its Taylor series needs."""
    if diff_n + derivative_order() > 2:
        unsupported("a Legendre function or a spherical harmonic beyond its second derivative")
    return diff_n + derivative_order()


def _register_legendre(function: Any, *degrees: int) -> None:
    @composite(function, examples=[(*degrees, POINTS)])
    def definition(*args: Any, diff_n: int = 0, **options: Option) -> Array:
        count = _needed(diff_n)
        found = _with_derivatives(function, args, count, options)
        step = variation(as_array(args[-1]))
        series = found[count - diff_n :]
        for k in range(count - diff_n, 0, -1):
            series = found[k - 1 : k + diff_n] + chain(series, step / k)
        return np.astype(series, _with_derivatives(function, args, diff_n, options).dtype)


def _register_harmonic(function: Any) -> None:
    @composite(function, examples=[(2, 1, POINTS, real(fraction()))])
    def definition(n: Option, m: Option, theta: Array, phi: Array) -> Array:
        value, *slopes = _with_derivatives(function, (n, m, theta, phi), _needed(0), {})
        step = variation(np.stack(np.broadcast_arrays(theta, phi), axis=-1))
        slope = slopes[0]
        if len(slopes) > 1:
            slope = slope + np.sum(slopes[1] * step[..., None, :], axis=-1) / 2
        change = np.sum(slope * step, axis=-1)
        return value + np.astype(change, value.dtype)


for each in special.legendre_p, special.legendre_p_all:
    _register_legendre(each, 3)
for each in (
    special.assoc_legendre_p,
    special.assoc_legendre_p_all,
    special.sph_legendre_p,
    special.sph_legendre_p_all,
):
    _register_legendre(each, 3, 1)
for each in special.sph_harm_y, special.sph_harm_y_all:
    _register_harmonic(each)
