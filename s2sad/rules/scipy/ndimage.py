"""`scipy.ndimage`: linear filters, and those that pick by rank."""

from __future__ import annotations

import inspect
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
    held,
    is_integral,
    size_of,
    unsupported,
)
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import positive, real, signed

IMAGE = real(signed(4, 5))
PAD_MODES = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}


def per_axis(option: Any, count: int) -> list[Any]:
    is_single = option is None or isinstance(option, str) or np.ndim(option) == 0
    return [option] * count if is_single else list(option)


def _extended(x: Array, lengths: Any, mode: str, cval: Array, origins: list[int]) -> Array:
    widths = [(m // 2 + shift, (m - 1) // 2 - shift) for m, shift in zip(lengths, origins)]
    if mode in ("constant", "grid-constant"):
        return np.pad(x, widths, constant_values=cval)
    return np.pad(x, widths, PAD_MODES[mode])  # type: ignore[call-overload]


def _correlated(x: Array, w: Array, mode: str, cval: Array, origins: list[int]) -> Array:
    """Sum shifted copies of the extended image, one for each weight."""
    padded = _extended(cast(x, np.result_type(x, w)), w.shape, mode, cval, origins)
    total = np.zeros(x.shape, np.result_type(x, w, np.float64))
    for flat in range(w.size):
        index = [flat // size_of(w.shape[k + 1 :]) % w.shape[k] for k in range(w.ndim)]
        window = tuple([slice(i, i + n) for i, n in zip(index, x.shape)])
        total += w[tuple(index)] * padded[window]
    return cast(total, np.result_type(x, 1j) if np.iscomplexobj(w) else x.dtype)


def _mirrored_origin(length: int, origin: int) -> int:
    return -origin - (1 - length % 2)


def in_output_dtype(x: Array, output: Option) -> Array:
    """Return the input in the type of the output, which is an array, a dtype or None."""
    x = cast(as_array(x), output.dtype if isinstance(output, np.ndarray) else output)
    if is_integral(x):
        unsupported("a function of scipy.ndimage whose output is of integers")
    return x


def delivered(result: Array, output: Option) -> Array:
    if not isinstance(output, np.ndarray):
        return result
    output[...] = result
    return output


KERNELS: list[Any] = [
    (signed(4, 4), signed(2, 3)),
    example(IMAGE, real(signed(2, 3)), mode="constant", cval=1.5, origin=(-1, 1)),
    example(real(signed(3, 2, 4)), real(signed(2, 3)), origin=(0, 1), axes=(0, -1)),
]
LINES = [(IMAGE, real(signed(4)), 0, None, mode) for mode in PAD_MODES]


def _on_every_axis(w: Array, origin: Option, axes: Option, ndim: int) -> tuple[Array, Any]:
    """Return a kernel that lies along some axes, and its origins, for all the axes."""
    if axes is None:
        return w, per_axis(origin, ndim)
    axes = axis_indices(axes, ndim)
    if list(axes) != sorted(axes):
        unsupported("a filter of scipy.ndimage whose axes are not in order")
    origins = dict(zip(axes, per_axis(origin, len(axes))))
    w = w[tuple([slice(None) if k in axes else None for k in range(ndim)])]
    return w, [origins.get(k, 0) for k in range(ndim)]


@composite(ndimage.correlate, examples=KERNELS)
def correlate(
    input: Array,
    weights: Array,
    output: Option = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: Option = 0,
    *,
    axes: Option = None,
) -> Array:
    x = in_output_dtype(input, output)
    w, origins = _on_every_axis(as_array(weights), origin, axes, x.ndim)
    return delivered(_correlated(x, conj(w), mode, cval, origins), output)


@composite(ndimage.convolve, examples=KERNELS)
def convolve(
    input: Array,
    weights: Array,
    output: Option = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: Option = 0,
    *,
    axes: Option = None,
) -> Array:
    x = in_output_dtype(input, output)
    w, origins = _on_every_axis(as_array(weights), origin, axes, x.ndim)
    origins = [_mirrored_origin(m, k) for m, k in zip(w.shape, origins)]
    return delivered(_correlated(x, np.flip(w), mode, cval, origins), output)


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
    return correlate(input, weights, output, mode, cval, origin, axes=(axis,))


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
    x = in_output_dtype(input, output).copy()
    axes = axis_indices(axes, x.ndim)
    settings = [per_axis(option, len(axes)) for option in (sigma, order, mode, radius)]
    for axis, width, n, edge, reach in zip(axes, *settings):
        if width > 1e-15:
            x = gaussian_filter1d(x, width, axis, n, None, edge, cval, truncate, radius=reach)
    return delivered(x, output)


@composite(ndimage.uniform_filter1d, examples=[(IMAGE, 2), (IMAGE, 3, 0, float, "constant", 2, 1)])
def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Option = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: int = 0,
) -> Array:
    """Keep a running sum, so that the width of the window costs nothing."""
    x = np.moveaxis(in_output_dtype(input, output), axis, -1)
    lengths, origins = [*[1] * (x.ndim - 1), size], [*[0] * (x.ndim - 1), origin]
    line = _extended(cast(x, np.result_type(x, np.float64)), lengths, mode, cval, origins)
    first = np.sum(line[..., :size], axis=-1, keepdims=True)
    sums = np.cumsum(np.concatenate((first, line[..., size:] - line[..., :-size]), -1), axis=-1)
    return delivered(np.moveaxis(cast(sums / size, x.dtype), -1, axis).copy(), output)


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
    x = in_output_dtype(input, output).copy()
    axes = axis_indices(axes, x.ndim)
    settings = [per_axis(option, len(axes)) for option in (size, mode, origin)]
    for axis, length, edge, shift in zip(axes, *settings):
        if length > 1:
            x = uniform_filter1d(x, length, axis, None, edge, cval, shift)
    return delivered(x, output)


@composite(ndimage.laplace, examples=[(IMAGE,), example(IMAGE, axes=(1,))])
def laplace(
    input: Array,
    output: Option = None,
    mode: Option = "reflect",
    cval: Array = 0.0,
    *,
    axes: Option = None,
) -> Array:
    x, axes = in_output_dtype(input, output), axis_indices(axes, np.ndim(input))
    modes = per_axis(mode, len(axes))
    terms = [correlate1d(x, [1, -2, 1], k, None, m, cval) for k, m in zip(axes, modes)]
    return delivered(sum(terms), output)


def _register_edge_filter(function: Any, centre: int) -> None:
    @composite(function, examples=[(IMAGE, 0)])
    def definition(
        input: Array,
        axis: int = -1,
        output: Option = None,
        mode: Option = "reflect",
        cval: Array = 0.0,
    ) -> Array:
        axis, modes = axis_index(axis, np.ndim(input)), per_axis(mode, np.ndim(input))
        x = correlate1d(in_output_dtype(input, output), [-1, 0, 1], axis, None, modes[axis], cval)
        for k in range(x.ndim):
            x = x if k == axis else correlate1d(x, [1, centre, 1], k, None, modes[k], cval)
        return delivered(x, output)


_register_edge_filter(ndimage.sobel, 2)
_register_edge_filter(ndimage.prewitt, 1)


def _register_ranking(function: Any, *settings: Any) -> None:
    """Register a filter that picks by rank.

    Such a filter picks the same elements from the ranks of the numbers as from the numbers.
    """
    names = list(inspect.signature(function).parameters)[1:]

    @composite(function, examples=[(IMAGE, *settings), example(IMAGE, *settings, mode="constant")])
    def definition(input: Array, *args: Any, **options: Any) -> Array:
        given = {"output": None, "cval": 0.0, **dict(zip(names, args)), **options}
        x = in_output_dtype(input, given["output"])
        pool = np.append(x, cast(given["cval"], x.dtype))
        order = np.argsort(pool, kind="stable")
        ranks = np.argsort(order)
        ranked = {**given, "output": None, "cval": ranks[-1]}
        picked = held(function, np.reshape(ranks[:-1], x.shape), **ranked)
        return delivered(pool[order[picked]], given["output"])


for name in "minimum_filter", "maximum_filter", "minimum_filter1d", "maximum_filter1d":
    _register_ranking(getattr(ndimage, name), 2)
_register_ranking(ndimage.median_filter, 3)
_register_ranking(ndimage.rank_filter, 2, 3)
_register_ranking(ndimage.percentile_filter, 30, 3)
