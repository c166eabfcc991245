"""Quadrature, of samples and of functions.

SciPy gives the integral of a function. Its derivatives come from a fixed rule on the intervals that
SciPy chose, which calls the user's function again where the compiler can see it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from s2sad.rules.calculus import trapezia, trapezoid
from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    held,
    inexact,
    refuse,
    unsupported,
    with_length,
)
from s2sad.rules.directives import stop_gradient
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.samples import increasing, positive, real, signed
from s2sad.rules.scipy.implicit import as_args, variation, with_estimates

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


def _nodes(f: Function, a: float, b: float, options: dict[str, Any]) -> tuple[Array, Array]:
    """Return a double-exponential rule on each interval that `quad` chose, with its weights."""
    low, high = min(a, b), max(a, b)
    report = integrate.quad(f, low, high, full_output=1, **options)[2]
    starts, stops = [report[name][: report["last"], None] for name in ("alist", "blist")]
    s = np.arange(-28, 29) / 8
    near = 1 / (1 + np.exp(np.pi * np.sinh(np.abs(s))))  # the way to the nearer end, as a share
    t = np.where(s < 0, starts + (stops - starts) * near, stops - (stops - starts) * near)
    w = (stops - starts) * np.pi / 8 * np.cosh(s) * near * (1 - near)
    t, w = [part[(t > starts) & (t < stops)] for part in (t, w)]
    if np.isinf(low) or np.isinf(high):  # quad then works in 1 / (1 + distance)
        t, w = [part[t > 1e-8] for part in (t, w)]
        reach, w = (1 - t) / t, w / t**2
        if np.isinf(low) and np.isinf(high):
            t, w = np.concatenate((-reach, reach)), np.concatenate((w, w))
        else:
            t = low + reach if np.isinf(high) else high - reach
    return t, w if a < b else -w


def _sliver(f: Function, limit: Array, inward: Array) -> Array:
    """Integrate over the way that a limit moves, from just inside, since it may be singular."""
    if np.isinf(limit):
        return 0.0
    return variation(limit) * f(stop_gradient(inward) + variation(limit) / 2)


@composite(
    integrate.quad,
    examples=[
        (lambda t, c: np.exp(-c * t * t), RATE, real(signed()), (RATE,)),
        example(lambda t, c: np.exp(-c * t), 0, np.inf, (RATE,), epsabs=1e-13, epsrel=1e-13),
    ],
)
def quad(
    func: Function,
    a: Array,
    b: Array,
    args: Any = (),
    full_output: bool = False,
    *,
    weight: Option = None,
    wvar: Array = None,
    complex_func: bool = False,
    **options: Option,
) -> Any:
    if weight not in (None, "cos", "sin") or (weight and not np.isfinite(b - a)):
        unsupported("scipy.integrate.quad with this weight")
    given = {"weight": weight, "wvar": wvar, "complex_func": complex_func, **options}
    value, error, *report = held(integrate.quad, func, a, b, args, full_output, **given)

    def f(t: float) -> Array:
        y = func(t, *as_args(args))
        return y if weight is None else y * (np.cos if weight == "cos" else np.sin)(wvar * t)

    if complex_func:
        by_real = _quad_variation(lambda t: np.real(f(t)), a, b, value.real, error.real, options)
        by_imag = _quad_variation(lambda t: np.imag(f(t)), a, b, value.imag, error.imag, options)
        return value + complex(by_real, by_imag), error, *report
    change = _quad_variation(f, a, b, value, error, options)
    return value + change, error, *[with_estimates(r, change) for r in report[:1]], *report[1:]


def _quad_variation(
    f: Function, a: Array, b: Array, value: float, error: float, options: dict[str, Any]
) -> float:
    """Return zero, with the derivatives of the integral."""
    total = size = 0.0
    if a != b:
        nodes, weights = held(_nodes, f, a, b, options)
        for t, w in zip(nodes.tolist(), weights.tolist()):
            term = w * f(t)
            total, size = total + term, size + abs(term)
    if not abs(total - value) <= 1e-6 * size + 10 * error or error > 1e-2 * size + 1e-7:
        refuse(
            "cannot differentiate an integral that did not converge",
            "A second rule on the same intervals gives another value, or the error is large.",
            "Split the range at the difficult points, or change the variable to remove them.",
        )
    nudge = 1e-14 * np.sign(b - a)
    ends = _sliver(f, b, b - nudge * (1 + abs(b))) - _sliver(f, a, a + nudge * (1 + abs(a)))
    return float(variation(total) + ends)
