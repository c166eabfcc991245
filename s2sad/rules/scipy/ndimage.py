"""`scipy.ndimage`: linear filters, and spline interpolation at given coordinates."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from scipy import ndimage

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    as_array,
    axis_index,
    axis_indices,
    cast,
    conj,
    is_integral,
    lying_along,
    size_of,
    unsupported,
)
from s2sad.rules.registry import composite, example, linear
from s2sad.rules.samples import Sample, positive, real, signed

IMAGE = real(signed(4, 5))
PAD_MODES = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}


def _per_axis(option: Any, count: int) -> list[Any]:
    is_single = option is None or isinstance(option, str) or np.ndim(option) == 0
    return [option] * count if is_single else list(option)


def _correlated(x: Array, w: Array, mode: str, cval: Array, origins: list[int]) -> Array:
    """Sum shifted copies of the extended image, one for each weight."""
    widths = [(m // 2 + shift, (m - 1) // 2 - shift) for m, shift in zip(w.shape, origins)]
    if mode in ("constant", "grid-constant"):
        padded = np.pad(np.astype(x, np.result_type(x, w)), widths, constant_values=cval)
    else:
        padded = np.pad(x, widths, PAD_MODES[mode])  # type: ignore[call-overload]
    total = np.zeros(x.shape, np.result_type(x, w, np.float64))
    for flat in range(w.size):
        index = [flat // size_of(w.shape[k + 1 :]) % w.shape[k] for k in range(w.ndim)]
        window = tuple([slice(i, i + n) for i, n in zip(index, x.shape)])
        total += w[tuple(index)] * padded[window]
    return cast(total, np.result_type(x, 1j) if np.iscomplexobj(w) else x.dtype)


def _mirrored_origin(length: int, origin: int) -> int:
    return -origin - (1 - length % 2)


def _floating(x: Array, output: Option) -> Array:
    if output is not None or is_integral(as_array(x)):
        unsupported("a filter of scipy.ndimage with integer input or a given output")
    return as_array(x)


KERNELS: list[Any] = [
    (signed(4, 4), signed(2, 3)),
    example(IMAGE, real(signed(2, 3)), mode="constant", cval=1.5, origin=(-1, 1)),
]
LINES = [(IMAGE, real(signed(4)), 0, None, mode) for mode in PAD_MODES]


@composite(ndimage.correlate, examples=KERNELS)
def correlate(
    input: Array,
    weights: Array,
    output: Option = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: Option = 0,
) -> Array:
    x = _floating(input, output)
    return _correlated(x, conj(as_array(weights)), mode, cval, _per_axis(origin, x.ndim))


@composite(ndimage.convolve, examples=KERNELS)
def convolve(
    input: Array,
    weights: Array,
    output: Option = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: Option = 0,
) -> Array:
    x, w = _floating(input, output), as_array(weights)
    origins = [_mirrored_origin(m, k) for m, k in zip(w.shape, _per_axis(origin, x.ndim))]
    return _correlated(x, np.flip(w), mode, cval, origins)


@composite(ndimage.correlate1d, examples=LINES)
def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Option = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: int = 0,
) -> Array:
    x = _floating(input, output)
    axis = axis_index(axis, x.ndim)
    w = conj(as_array(weights))[tuple([slice(None) if k == axis else None for k in range(x.ndim)])]
    return _correlated(x, w, mode, cval, [origin if k == axis else 0 for k in range(x.ndim)])


@composite(ndimage.convolve1d, examples=LINES[:1])
def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Option = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: int = 0,
) -> Array:
    w, origin = conj(np.flip(weights)), _mirrored_origin(len(weights), origin)
    return correlate1d(input, w, axis, output, mode, cval, origin)


@composite(
    ndimage.gaussian_filter1d,
    examples=[example(IMAGE, real(positive()), 0, order, radius=3) for order in range(4)],
)
def gaussian_filter1d(
    input: Array,
    sigma: Array,
    axis: int = -1,
    order: int = 0,
    output: Option = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    truncate: float = 4.0,
    *,
    radius: Option = None,
) -> Array:
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    t = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * t * t)
    previous, kernel = 0 * bell, bell / np.sum(bell)
    for n in range(order):  # the recurrence of Hermite's polynomials
        previous, kernel = kernel, t * kernel - n * previous
    return correlate1d(input, kernel / sigma**order, axis, output, mode, cval)


@composite(
    ndimage.gaussian_filter, examples=[(IMAGE, 1.2), (IMAGE, (0.7, 0), (1, 0), None, "wrap")]
)
def gaussian_filter(
    input: Array,
    sigma: Any,
    order: Option = 0,
    output: Option = None,
    mode: Option = "reflect",
    cval: Array = 0.0,
    truncate: float = 4.0,
    *,
    radius: Option = None,
    axes: Axes = None,
) -> Array:
    x = _floating(input, output).copy()
    axes = axis_indices(axes, x.ndim)
    settings = [_per_axis(option, len(axes)) for option in (sigma, order, mode, radius)]
    for axis, width, n, edge, reach in zip(axes, *settings):
        if width > 1e-15:
            x = gaussian_filter1d(x, width, axis, n, None, edge, cval, truncate, radius=reach)
    return x


@composite(ndimage.uniform_filter1d, examples=[(IMAGE, 2)])
def uniform_filter1d(input: Array, size: int, axis: int = -1, *args: Any, **options: Any) -> Array:
    return correlate1d(input, np.full(size, 1 / size), axis, *args, **options)


@composite(ndimage.uniform_filter, examples=[(IMAGE,), (IMAGE, (2, 3))])
def uniform_filter(
    input: Array,
    size: Option = 3,
    output: Option = None,
    mode: Option = "reflect",
    cval: Array = 0.0,
    origin: Option = 0,
    *,
    axes: Axes = None,
) -> Array:
    x = _floating(input, output).copy()
    axes = axis_indices(axes, x.ndim)
    settings = [_per_axis(option, len(axes)) for option in (size, mode, origin)]
    for axis, length, edge, shift in zip(axes, *settings):
        if length > 1:
            x = uniform_filter1d(x, length, axis, None, edge, cval, shift)
    return x


@composite(ndimage.laplace, examples=[(IMAGE,)])
def laplace(
    input: Array, output: Option = None, mode: Option = "reflect", cval: Array = 0.0
) -> Array:
    modes = _per_axis(mode, np.ndim(input))
    return sum([correlate1d(input, [1, -2, 1], k, output, m, cval) for k, m in enumerate(modes)])


def _register_edge_filter(function: Any, centre: int) -> None:
    @composite(function, examples=[(IMAGE, 0)])
    def definition(
        input: Array,
        axis: int = -1,
        output: Option = None,
        mode: Option = "reflect",
        cval: Array = 0.0,
    ) -> Array:
        axis, modes = axis_index(axis, np.ndim(input)), _per_axis(mode, np.ndim(input))
        x = correlate1d(input, [-1, 0, 1], axis, output, modes[axis], cval)
        for k in range(x.ndim):
            x = x if k == axis else correlate1d(x, [1, centre, 1], k, None, modes[k], cval)
        return x


_register_edge_filter(ndimage.sobel, 2)
_register_edge_filter(ndimage.prewitt, 1)


@linear(ndimage.spline_filter1d, examples=[(IMAGE, 3, 0), (IMAGE, 2)])
def spline_filter1d(d: Array, input: Array, order: int = 3, axis: int = -1) -> Array:
    """With mirrored ends the filter is symmetric, once those are given half the weight."""
    w = np.ones(d.shape[axis])
    w[0] = w[-1] = 0.5
    w = lying_along(w, axis, d.ndim)
    return w * ndimage.spline_filter1d(d / w, order, axis)


def _spline_weights(t: Array, order: int) -> list[Array]:
    """Return the B-splines that overlap the unit interval, at `t` within it."""
    weights = [np.ones_like(t)]
    for n in range(1, order + 1):
        rising = [0, *[w * (t + n - 1 - k) / n for k, w in enumerate(weights)]]
        falling = [*[w * (k + 1 - t) / n for k, w in enumerate(weights)], 0]
        weights = [a + b for a, b in zip(rising, falling)]
    return weights


def _folded(index: Array, n: int, mode: str) -> Array:
    if mode == "nearest":
        return np.clip(index, 0, n - 1)
    if mode == "grid-wrap":
        return index % n
    period = 2 * n if mode == "reflect" else max(2 * n - 2, 1)
    index = index % period
    return np.where(index < n, index, period - index - (mode == "reflect"))


POINTS = Sample((2, 6), -1.0, 4.5, may_be_complex=False)


@composite(
    ndimage.map_coordinates,
    examples=[
        *[(IMAGE, POINTS, None, n, mode) for n in range(6) for mode in ("constant", "mirror")],
        *[(IMAGE, POINTS, None, 1, mode) for mode in ("nearest", "reflect", "grid-wrap")],
    ],
)
def map_coordinates(
    input: Array,
    coordinates: Array,
    output: Option = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Array:
    image = coefficients = _floating(input, output)
    unfiltered = ("nearest", "reflect", "grid-wrap") if order < 2 else ()
    if mode not in ("constant", "mirror", *unfiltered):
        unsupported(f"map_coordinates of order {order} with mode={mode!r}")
    points, taps, inside = cast(as_array(coordinates), float), [], True
    for k, n in enumerate(image.shape):
        if prefilter and order > 1:
            coefficients = ndimage.spline_filter1d(coefficients, order, k)
        shifted = points[k] - (order - 1) / 2
        first = np.astype(np.floor(shifted), np.intp)
        weights = _spline_weights(shifted - first, order)
        taps.append([(_folded(first + i, n, mode), w) for i, w in enumerate(weights)])
        inside = inside & (points[k] >= 0) & (points[k] <= n - 1)
    total = sum(
        [
            math.prod([w for _, w in corner]) * coefficients[tuple([i for i, _ in corner])]
            for corner in itertools.product(*taps)
        ]
    )
    return cast(np.where(inside, total, cval) if mode == "constant" else total, image.dtype)
