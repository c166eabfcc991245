"""Differences, quadrature, interpolation, convolution and polynomials of sampled values."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Axes,
    Instance,
    Option,
    Pair,
    Reversed,
    along,
    as_array,
    as_operand,
    axis_indices,
    cast,
    chain_bilinear,
    conj,
    flattened,
    held,
    inexact,
    is_integral,
    lying_along,
    sliced,
    tiny,
    with_length,
)
from s2sad.rules.registry import composite, example, frule, rrule
from s2sad.rules.samples import Sample, increasing, positive, real, signed

TABLE = signed(3, 5)


@composite(
    np.diff,
    examples=[(TABLE,), (TABLE, 2, 0), example(TABLE, prepend=signed(), append=signed(3, 1))],
)
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None
) -> Array:
    if n < 0:
        raise ValueError("order must be non-negative")
    a = as_array(a)
    if (prepend is not None or append is not None) and n > 0:
        edge = with_length(a.shape, axis, 1)
        parts = [part for part in (prepend, a, append) if part is not None]
        a = np.concatenate([p if np.ndim(p) else np.broadcast_to(p, edge) for p in parts], axis)
    for _ in range(n):
        later, earlier = sliced(a, axis, 1), sliced(a, axis, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@composite(np.ediff1d, examples=[(TABLE,), (TABLE, signed(2), signed())])
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    steps = np.diff(flattened(ary))
    parts = [flattened(part) for part in (to_begin, steps, to_end) if part is not None]
    return steps if len(parts) == 1 else np.concatenate(parts, dtype=steps.dtype)


def _slope_along(f: Array, axis: int, spacing: Array, edge_order: int) -> Array:
    """Differentiate the parabola through each three samples, or at the ends perhaps a line."""
    if f.shape[axis] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    slopes = np.empty_like(f)
    first, second, last, before = [along(f, axis, k) for k in (0, 1, -1, -2)]
    if np.ndim(spacing) == 0:
        inner = (sliced(f, axis, 2) - sliced(f, axis, None, -2)) / (2.0 * spacing)
        start, end = (f[second] - f[first]) / spacing, (f[last] - f[before]) / spacing
    else:
        if len(spacing) != f.shape[axis]:
            raise ValueError("when 1d, distances must match the length of the dimension")
        steps = lying_along(np.diff(inexact(spacing)), axis, f.ndim)
        chords = np.diff(f, axis=axis) / steps
        left, right = steps[:-1], steps[1:]
        blend = right * sliced(chords, axis, None, -1) + left * sliced(chords, axis, 1)
        inner, start, end = blend / (left + right), chords[first], chords[last]
    slopes[along(f, axis, slice(1, -1))] = inner
    if edge_order == 2:  # a chord's slope is the mean of the parabola's slopes at its ends
        start, end = 2 * start - inner[first], 2 * end - inner[last]
    slopes[first] = start
    slopes[last] = end
    return slopes


@composite(
    np.gradient,
    examples=[
        (signed(4),),
        (TABLE, real(positive()), increasing(5)),
        example(TABLE, increasing(3), axis=0, edge_order=2),
        example(TABLE, 0.5, edge_order=2),
    ],
)
def gradient(f: Array, *varargs: Array, axis: Axes = None, edge_order: int = 1) -> Any:
    f = inexact(as_array(f))
    axes, spacings = axis_indices(axis, f.ndim), [as_operand(h) for h in varargs] or [1.0]
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    slopes = tuple([_slope_along(f, k, h, edge_order) for k, h in zip(axes, spacings)])
    return slopes[0] if len(slopes) == 1 else slopes


def trapezia(y: Array, x: Array, dx: Array, axis: int) -> Array:
    y = as_array(y)
    if x is not None:
        dx = lying_along(np.diff(x), axis, y.ndim) if np.ndim(x) == 1 else np.diff(x, axis=axis)
    return dx * (sliced(y, axis, 1) + sliced(y, axis, None, -1)) / 2.0


@composite(
    np.trapezoid, examples=[(TABLE, increasing(5)), (TABLE, None, signed(), 0), (TABLE, TABLE)]
)
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    return np.sum(trapezia(y, x, dx, axis), axis=axis)


@composite(np.unwrap, examples=[example(real(TABLE), period=real(positive()))])
def unwrap(p: Array, discont: Option = None, axis: int = -1, *, period: Array = 2 * np.pi) -> Array:
    p = as_array(p)
    unwrapped = held(np.unwrap, p, discont, axis, period=period)
    if is_integral(unwrapped):
        return unwrapped
    turns = np.rint((unwrapped - p) / period)
    return cast(p + period * turns, unwrapped.dtype)


@composite(
    np.interp,
    examples=[
        (Sample((2, 4), 0.0, 6.0, may_be_complex=False), increasing(5), signed(5)),
        ([-1, 1.4, 5], [0, 1, 2, 3], signed(4), signed(), signed()),
        (2.0, [1], [3.0]),
        (2.0, increasing(5), signed(5)),
        example(real(signed(5)), increasing(3), signed(3), period=4.0),
    ],
)
def interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Array:
    x = cast(as_operand(x), float)
    xp, fp = cast(as_array(xp), float), as_array(fp)
    fp = cast(fp, complex if np.iscomplexobj(fp) else float)
    if len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("fp and xp are not of the same length, or are empty")
    if period is not None:
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp, fp = x % period, xp[order] % period, fp[order]
        xp = np.concatenate((xp[-1:] - period, xp, xp[:1] + period))
        fp = np.concatenate((fp[-1:], fp, fp[:1]))
    i = np.maximum(np.searchsorted(xp, x, side="right") - 1, 0)
    j = np.minimum(i + 1, len(xp) - 1)  # from the last knot on it is i, and the line is level
    offset, width = np.where((x < xp[0]) | (x > xp[-1]), 0.0, x - xp[i]), xp[j] - xp[i]
    line = fp[i] + (fp[j] - fp[i]) / (width + (width == 0)) * offset
    line = np.where((offset == 0) & np.isnan(line), fp[i], line)
    if left is not None:
        line = np.where(x < xp[0], left, line)
    if right is not None:
        line = np.where(x > xp[-1], right, line)
    return line[()] if np.ndim(x) == 0 else line


def _window(x: Array, start: int, count: int) -> Array:
    """Return `x[start : start + count]`, with zeros beyond either end."""
    window, first, stop = np.zeros(count, x.dtype), max(start, 0), max(start + count, 0)
    inside = x[first:stop]
    window[first - start :][: len(inside)] = inside
    return window


def chain_convolve(x: Array, y: Array, start: int, count: int) -> Array:
    """Return `np.convolve(x, y)[start : start + count]`, and compute no more than that.

    Each product is taken as `chain` takes it.
    """
    short, long = (x, y) if len(x) < len(y) else (y, x)
    window = _window(long, start - len(short) + 1, count + len(short) - 1)
    return chain_bilinear(lambda a, b: np.convolve(a, b, "valid"), window, short)


def _factor_adjoint(d: Array, a: Array, other: Array, start: int) -> Array:
    other = conj(np.atleast_1d(other))[::-1]
    d_a = chain_convolve(d, other, len(other) - 1 - start, np.size(a))
    return d_a if np.ndim(a) else d_a[0]


def _convolution_tangent(a: Array, v: Array, d_a: Array, d_v: Array, start: int, n: int) -> Array:
    by_a = chain_convolve(flattened(d_a), flattened(v), start, n)
    return by_a + chain_convolve(flattened(a), flattened(d_v), start, n)


@frule(chain_convolve)
def chain_convolve_forward(
    x: Array, y: Array, start: int, count: int, d_x: Array, d_y: Array, *_: None
) -> Pair:
    return chain_convolve(x, y, start, count), _convolution_tangent(x, y, d_x, d_y, start, count)


@rrule(
    chain_convolve,
    probe=lambda x, y, start, count: tiny(x) * tiny(y),
    examples=[(signed(4), signed(3), start, 5) for start in (1, -2, 4, -9, 9)],
)
def chain_convolve_reverse(x: Array, y: Array, start: int, count: int) -> Reversed:
    def pullback(d: Array) -> tuple[Array, Array, None, None]:
        return _factor_adjoint(d, x, y, start), _factor_adjoint(d, y, x, start), None, None

    return chain_convolve(x, y, start, count), pullback


def _skipped(a: Array, v: Array, mode: Option) -> int:
    """Return how many entries at the start of the full convolution a mode leaves out."""
    overlap = min(np.size(a), np.size(v)) - 1
    return overlap if mode in ("valid", 0) else overlap // 2 if mode in ("same", 1) else 0


CONVOLVED = [
    (signed(n), signed(m), mode)
    for n, m in ((6, 4), (2, 5), (3, 3))
    for mode in ("full", "same", "valid")
]


@frule(np.convolve)
def convolve_forward(a: Array, v: Array, mode: Option, d_a: Array, d_v: Array, _: None) -> Pair:
    result = np.convolve(a, v, mode)
    return result, _convolution_tangent(a, v, d_a, d_v, _skipped(a, v, mode), len(result))


@rrule(np.convolve, examples=[*CONVOLVED, (signed(), signed(3))])
def convolve_reverse(a: Array, v: Array, mode: Option = "full") -> Reversed:
    def pullback(d: Array) -> tuple[Array, Array, None]:
        start = _skipped(a, v, mode)
        return _factor_adjoint(d, a, v, start), _factor_adjoint(d, v, a, start), None

    return np.convolve(a, v, mode), pullback


@composite(np.correlate, examples=CONVOLVED)
def correlate(a: Array, v: Array, mode: Option = "valid") -> Array:
    a, v = as_array(a), as_array(v)
    if mode in ("same", 1) and len(a) < len(v):  # NumPy swaps them, which moves an even centre
        return np.convolve(a[::-1], conj(v), mode)[::-1].copy()
    return np.convolve(a, conj(v)[::-1], mode)


@composite(np.polyval, examples=[(signed(4), signed(2, 2)), ([1, signed()], signed())])
def polyval(p: Array, x: Instance) -> Any:
    p = as_array(p)
    x = x if isinstance(x, np.poly1d) else as_array(x)[()]
    y = 0 if isinstance(x, np.poly1d) else np.zeros_like(x)[()]
    if len(p) == 0:
        return y * np.zeros((), p.dtype)
    y = y * x + p[0]
    for k in range(1, len(p)):
        y = y * x + p[k]
    return y


@composite(np.vander, examples=[(signed(3), 4), example(signed(3), increasing=True)])
def vander(x: Array, N: Option = None, increasing: bool = False) -> Array:
    x = as_array(x)
    powers = np.ones((len(x), len(x) if N is None else N), np.result_type(x, np.intp))
    rising = powers if increasing else powers[:, ::-1]
    for k in range(1, powers.shape[1]):
        rising[:, k] = rising[:, k - 1] * x
    return powers
