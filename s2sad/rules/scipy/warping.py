"""`scipy.ndimage`: spline interpolation at given coordinates, and the maps that use it."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    cast,
    lying_along,
    tensor_product_sum,
    unsupported,
)
from s2sad.rules.registry import composite, example, linear
from s2sad.rules.samples import Sample, positive, real, signed
from s2sad.rules.scipy.ndimage import IMAGE, delivered, in_output_dtype, per_axis

SYMMETRIC = "reflect", "grid-mirror", "nearest", "grid-wrap"
MARGIN = 12  # by which SciPy extends an image before it filters it, in some modes
SHORT = 32  # the length up to which the way that SciPy starts its recursion spoils the symmetry


def prefiltered(x: Array, order: int, axis: int, mode: str, transpose: bool = False) -> Array:
    """Apply the spline filter along one axis, or its transpose.

    The filter is symmetric, once mirrored ends are given half the weight.
    """
    n = x.shape[axis]
    if not transpose:
        return ndimage.spline_filter1d(x, order, axis, mode=mode)
    if n <= SHORT:
        matrix = prefiltered(np.eye(n), order, 0, mode)
        return np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis)
    w = np.ones(n)
    w[0] = w[-1] = 1.0 if mode in SYMMETRIC else 0.5
    w = lying_along(w, axis, x.ndim)
    return w * prefiltered(x / w, order, axis, mode)


@linear(
    prefiltered,
    probe=lambda x, *args, **options: np.astype(x, float),
    examples=[
        (real(signed(n, 2)), 5, 0, mode)
        for n in (4, SHORT + 1)
        for mode in ("mirror", "constant", "wrap", *SYMMETRIC)
    ],
)
def prefiltered_transpose(
    d: Array, x: Array, order: int, axis: int, mode: str, transpose: bool = False
) -> Array:
    return prefiltered(d, order, axis, mode, not transpose)


@composite(ndimage.spline_filter1d, examples=[(IMAGE, 3, 0), (IMAGE, 2)])
def spline_filter1d(
    input: Array, order: int = 3, axis: int = -1, output: Option = np.float64, mode: str = "mirror"
) -> Array:
    x = in_output_dtype(input, output)
    return delivered(cast(prefiltered(x, order, axis, mode), x.dtype), output)


def _spline_weights(t: Array, order: int) -> list[Array]:
    """Return the B-splines that overlap the unit interval, at `t` within it."""
    weights = [np.ones_like(t)]
    for n in range(1, order + 1):
        rising = [0, *[w * (t + n - 1 - k) / n for k, w in enumerate(weights)]]
        falling = [*[w * (k + 1 - t) / n for k, w in enumerate(weights)], 0]
        weights = [a + b for a, b in zip(rising, falling)]
    return weights


def _folded(index: Array, n: int, mode: str) -> Array:
    if mode in ("nearest", "grid-constant"):
        return np.clip(index, 0, n - 1)
    if mode == "grid-wrap":
        return index % n
    repeats_edge = mode in ("reflect", "grid-mirror")
    period = 2 * n if repeats_edge else max(2 * n - 2, 1)
    index = index % period
    return np.where(index < n, index, (period - 1 if repeats_edge else period) - index)


POINTS = Sample((2, 6), -1.0, 4.5, may_be_complex=False)
MODES = "nearest", "grid-wrap", "grid-constant", "wrap"


@composite(
    ndimage.map_coordinates,
    examples=[
        *[(IMAGE, POINTS, None, n, mode) for n in range(6) for mode in ("constant", "mirror")],
        *[(IMAGE, POINTS, None, n, mode, 0.5) for n in (1, 3) for mode in (*MODES, "reflect")],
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
    image = coefficients = in_output_dtype(input, output)
    points, taps, inside = cast(as_array(coordinates), float), [], True
    is_filtered = prefilter and order > 1
    if is_filtered and np.iscomplexobj(image):
        unsupported("spline interpolation of a complex image")
    if is_filtered and mode == "nearest":
        coefficients, points = np.pad(image, MARGIN, "edge"), points + MARGIN
    elif is_filtered and mode == "grid-constant":
        coefficients, points = np.pad(image, MARGIN, constant_values=cval), points + MARGIN
    for k in range(image.ndim if is_filtered else 0):
        coefficients = prefiltered(coefficients, order, k, mode)
    if mode == "grid-constant":
        coefficients, points = np.pad(coefficients, 1, constant_values=cval), points + 1
    for k, n in enumerate(coefficients.shape):
        at, is_within = points[k], (points[k] >= 0) & (points[k] <= n - 1)
        if mode == "wrap":
            at = np.where(is_within, at, at % max(n - 1, 1))
        shifted = at - (order - 1) / 2
        first = np.astype(np.floor(shifted), np.intp)
        weights = _spline_weights(shifted - first, order)
        taps.append([(_folded(first + i, n, mode), w) for i, w in enumerate(weights)])
        inside = inside & is_within
    total = tensor_product_sum(coefficients, taps)
    total = np.where(inside, total, cval) if mode == "constant" else total
    return delivered(cast(total, image.dtype), output)


PAIR = real(positive(2))


@composite(
    ndimage.affine_transform,
    examples=[(IMAGE, real(signed(2, 2)), PAIR, (3, 6)), (IMAGE, real(positive(2, 3)))],
)
def affine_transform(
    input: Array,
    matrix: Array,
    offset: Array = 0.0,
    output_shape: Option = None,
    output: Option = None,
    *args: Any,
    **options: Any,
) -> Array:
    x, matrix = as_array(input), as_array(matrix)
    if output_shape is None:
        output_shape = output.shape if isinstance(output, np.ndarray) else x.shape
    grid, matrix = np.indices(output_shape), np.diag(matrix) if matrix.ndim == 1 else matrix
    offsets = np.broadcast_to(offset, x.ndim)
    if matrix.shape[1] == x.ndim + 1:  # in homogeneous coordinates
        offsets = matrix[: x.ndim, -1]
    points = [
        sum([matrix[i, j] * grid[j] for j in range(len(output_shape))], offsets[i])
        for i in range(x.ndim)
    ]
    return map_coordinates(x, np.stack(points), output, *args, **options)


@composite(ndimage.shift, examples=[(IMAGE, PAIR), (IMAGE, real(signed()), None, 1, "nearest")])
def shift(input: Array, shift: Array, *args: Any, **options: Any) -> Array:
    x = as_array(input)
    grid, shifts = np.indices(x.shape), per_axis(shift, x.ndim)
    return map_coordinates(
        x, np.stack([grid[k] - shifts[k] for k in range(x.ndim)]), *args, **options
    )


@composite(
    ndimage.zoom, examples=[(IMAGE, 2), example(IMAGE, (3, 2), mode="nearest", grid_mode=True)]
)
def zoom(input: Array, zoom: Option, *args: Any, grid_mode: bool = False, **options: Any) -> Array:
    x = as_array(input)
    shape = tuple([int(round(n * z)) for n, z in zip(x.shape, per_axis(zoom, x.ndim))])
    grid, half = np.indices(shape), 0.5 if grid_mode else 0.0
    ratios = [n / m if grid_mode else (n - 1) / max(m - 1, 1) for n, m in zip(x.shape, shape)]
    points = np.stack([(grid[k] + half) * ratios[k] - half for k in range(x.ndim)])
    return map_coordinates(x, points, *args, **options)
