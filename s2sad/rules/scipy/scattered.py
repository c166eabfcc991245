"""`scipy.interpolate`: the interpolants of scattered data that `griddata` uses.

The triangulation, and which neighbour is nearest, are constants.
"""

from __future__ import annotations

import copy
import operator
from typing import Any

import numpy as np
from scipy import interpolate, sparse, spatial
from scipy.interpolate._interpnd import _ndim_coords_from_arrays
from scipy.sparse.linalg import spsolve

from s2sad.rules.common import Array, Option, as_array, cast, held, unsupported, with_trailing_axes
from s2sad.rules.directives import variation
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import Sample, real, signed
from s2sad.rules.watching import flag_if_moving

Planar, Cubic = interpolate.LinearNDInterpolator, interpolate.CloughTocher2DInterpolator
Nearest = interpolate.NearestNDInterpolator
_MARGIN = 100 * float(np.finfo(float).eps)  # by which SciPy lets a point lie outside a simplex

CORNERS = np.array([[0, 0], [1, 0.1], [0.9, 1], [-0.1, 0.8], [0.4, 0.5]])
QUERIES, HEIGHTS = Sample((3, 2), 0.2, 0.7, may_be_complex=False), np.cos(np.arange(5.0))


@composite(_ndim_coords_from_arrays, examples=[((real(signed(3)), 0.5),), (QUERIES, 2)])
def coordinates(points: Any, ndim: Option = None) -> Array:
    """Return points with their coordinates along the last axis."""
    if isinstance(points, tuple) and len(points) == 1:
        points = points[0]
    if isinstance(points, tuple):
        return cast(np.stack(np.broadcast_arrays(*points), axis=-1), float)
    points = as_array(points)
    return np.reshape(points, (-1, ndim or 1)) if points.ndim == 1 else points


def _with_data(self: Any, points: Any, values: Array, fill_value: Array) -> None:
    """Give the fields of an interpolator that has just been made the derivatives of its data."""
    points = points.points if isinstance(points, spatial.Delaunay) else coordinates(points)
    if self.scale is not None:
        self.offset = self.offset + variation(np.mean(points, axis=0))
        self.scale = self.scale + variation(np.ptp(points, axis=0))
        points = (points - self.offset) / self.scale
    self.points = np.ascontiguousarray(points, float)
    self.values = np.ascontiguousarray(np.reshape(values, self.values.shape), self.values.dtype)
    self.fill_value = self.fill_value + variation(np.where(np.isfinite(fill_value), fill_value, 0))


@composite(Planar.__init__, examples=[(Planar(CORNERS, HEIGHTS), CORNERS, signed(5))])
def planar(
    self: Any, points: Any, values: Array, fill_value: Array = np.nan, rescale: bool = False
) -> None:
    held(Planar.__init__, self, points, values, fill_value, rescale)
    _with_data(self, points, values, fill_value)


@composite(Cubic.__init__, examples=[(Cubic(CORNERS, HEIGHTS), CORNERS, signed(5))])
def cubic(
    self: Any,
    points: Any,
    values: Array,
    fill_value: Array = np.nan,
    *args: Option,
    **options: Option,
) -> None:
    held(Cubic.__init__, self, points, values, fill_value, *args, **options)
    _with_data(self, points, values, fill_value)
    gradients = _least_curved(self.tri, self.points, self.values)
    if not np.max(held(np.abs, gradients - self.grad)) <= 1e-4 * (1 + np.max(np.abs(self.grad))):
        unsupported("a cubic interpolant whose gradients have not converged")
    self.grad = self.grad + variation(gradients)
    _watch_triangles(self.tri, self.points, np.arange(len(self.tri.simplices)))


def _least_curved(tri: Any, points: Array, values: Array) -> Array:
    """Return the gradients at the points that make the cubics along the edges bend least."""
    starts, j = held(operator.attrgetter("vertex_neighbor_vertices"), tri)
    i, n = np.repeat(np.arange(len(points)), np.diff(starts)), len(points)
    edges = points[j] - points[i]
    pull = edges / np.sum(edges**2, axis=1, keepdims=True) ** 1.5
    blocks, axes = np.ravel(pull[:, :, None] * edges[:, None]), np.arange(2)
    rows = np.repeat(2 * i[:, None] + axes, 2)
    own, other = [np.tile(2 * k[:, None] + axes, 2).ravel() for k in (i, j)]
    lone = np.flatnonzero(np.repeat(np.diff(starts) == 0, 2))  # of points that repeat another
    entries = np.concatenate((4 * blocks, 2 * blocks, np.ones(len(lone))))
    places = np.concatenate((rows, rows, lone)), np.concatenate((own, other, lone))
    rises = np.zeros((n, 2, values.shape[1]), values.dtype)
    np.add.at(rises, i, 6 * pull[:, :, None] * (values[j] - values[i])[:, None])
    matrix = sparse.csc_array((entries, places), shape=(2 * n, 2 * n))
    return np.swapaxes(
        np.reshape(spsolve(matrix, np.reshape(rises, (2 * n, -1))), rises.shape), 1, 2
    )


def _barycentric(corners: Array, x: Array) -> Array:
    """Return the weights of the corners of each simplex that give the point `x`."""
    edges = np.swapaxes(corners[..., :-1, :] - corners[..., -1:, :], -1, -2)
    shares = np.linalg.solve(edges, (x - corners[..., -1, :])[..., None])[..., 0]
    return np.concatenate((shares, 1 - np.sum(shares, axis=-1, keepdims=True)), axis=-1)


def _sphere_gaps(tri: Any, points: Array, cells: Array, others: Array) -> Array:
    """Return how far the corners of other simplices lie outside the sphere round each simplex."""
    corners = points[tri.simplices[cells]]
    centre = np.mean(corners, axis=1, keepdims=True)
    inner, outer = corners - centre, points[tri.simplices[others]] - centre
    squares = np.sum(inner**2, axis=-1)[:, None]
    lifted = np.sum(_barycentric(inner[:, None], outer) * squares, axis=-1)
    return (np.sum(outer**2, axis=-1) - lifted) / np.max(squares, axis=-1)


def _ambiguous(tri: Any, points: Array, cells: Array) -> tuple[Array, Array]:
    """Return the pairs of neighbours that share a sphere, as the halves of a rectangle do."""
    cells = cells[np.isfinite(tri.transform[cells, 0, 0])]  # the others are flat
    pairs, sides = np.nonzero(tri.neighbors[cells] >= 0)
    cells, others = cells[pairs], tri.neighbors[cells[pairs], sides]
    ties = np.all(np.abs(_sphere_gaps(tri, points, cells, others)) < 1e-10, axis=1)
    return cells[ties], others[ties]


def _watch_triangles(tri: Any, points: Array, cells: Array) -> None:
    """Flag a triangulation that is not unique, if moving the points would change it."""
    cells, others = held(_ambiguous, tri, points, cells)
    if len(cells):
        flag_if_moving(_sphere_gaps(tri, points, cells, others))


def _clough_tocher(self: Any, cells: Array, b: Array) -> Array:
    """Evaluate the cubic on the third of each triangle that holds the point.

    The Bézier coefficients come for the three corners at once, along axis 1. `turned(c, 1)` is
    that of the next corner.
    """

    def turned(c: Array, k: int) -> Array:
        return np.roll(c, -k, axis=1)

    vertices, neighbours = self.tri.simplices[cells], self.tri.neighbors[cells]
    corners, f, slopes = self.points[vertices], self.values[vertices], self.grad[vertices]
    onward, back = [
        f + np.sum(slopes * (turned(corners, k) - corners)[:, :, None], axis=-1) / 3 for k in (1, 2)
    ]
    inward = (f + onward + back) / 3
    # The slope across an edge is linear along it, in the direction of the neighbour's centroid.
    centroids = np.mean(self.points[self.tri.simplices[neighbours]], axis=2)
    there, k = _barycentric(corners[:, None], centroids), np.arange(3)
    first, second = [np.where(neighbours < 0, 1.0, there[:, k, (k + m) % 3]) for m in (1, 2)]
    lean = ((2 * second + first - 1) / (2 - 3 * second - 3 * first))[:, :, None]
    edge = turned(f, 1), turned(onward, 1), turned(back, 2), turned(f, 2)
    twist = edge[3] - edge[0] + 3 * (edge[1] - edge[2])
    across = (
        lean * twist - edge[0] + 2 * edge[1] - edge[2] + turned(inward, 1) + turned(inward, 2)
    ) / 2
    central = (turned(across, 1) + turned(across, 2) + inward) / 3
    u, v, w = [c[:, :, None] for c in (turned(b, 1) - b, turned(b, 2) - b, 3 * b)]
    thirds = (
        u**3 * edge[0] + 3 * u * v * (u * edge[1] + v * edge[2]) + v**3 * edge[3]
        + 3 * w * (u**2 * turned(inward, 1) + 2 * u * v * across + v**2 * turned(inward, 2))
        + 3 * w**2 * (u * turned(central, 1) + v * turned(central, 2))
        + w**3 * np.mean(central, axis=1, keepdims=True)
    )  # fmt: skip
    return thirds[np.arange(len(b)), np.argmin(b, axis=1)]


def _is_same(values: Array, found: Array) -> bool:
    size = np.max(np.abs(found), initial=0, where=np.isfinite(found))
    return np.allclose(values, found, 0, 1e-6 * size + 1e-12, equal_nan=True)


@composite(Planar.__call__, examples=[(cls(CORNERS, HEIGHTS), QUERIES) for cls in (Planar, Cubic)])
def on_simplices(self: Any, *args: Any, **options: Option) -> Array:
    found = held(Planar.__call__, self, *args, **options)
    x = np.reshape(coordinates(args, self.points.shape[1]), (-1, self.points.shape[1]))
    x = cast(x if self.scale is None else (x - self.offset) / self.scale, float)
    cells = held(self.tri.find_simplex, x, tol=_MARGIN * options.get("simplex_tolerance", 1))
    is_inside = cells >= 0
    cells, vertices = cells[is_inside], self.tri.simplices[cells[is_inside]]
    b = _barycentric(self.points[vertices], x[is_inside])
    values = np.full((len(x), self.values.shape[1]), self.fill_value, found.dtype)
    if isinstance(self, Cubic):
        values[is_inside] = _clough_tocher(self, cells, b)
    else:
        values[is_inside] = np.sum(b[:, :, None] * self.values[vertices], axis=1)
        _watch_triangles(self.tri, self.points, np.unique(cells))
    values = np.reshape(values, found.shape)
    if not held(_is_same, values, found):
        unsupported(
            "an interpolant at a point that is barely inside its triangles, or barely outside"
        )
    return found + variation(np.where(np.isfinite(found), values, 0))


@composite(Nearest.__init__, examples=[(Nearest(CORNERS, HEIGHTS), CORNERS, signed(5))])
def nearest(self: Any, x: Any, y: Array, *args: Option, **options: Option) -> None:
    held(Nearest.__init__, self, x, y, *args, **options)
    self.values = np.asarray(y)


def _neighbours(self: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Array:
    """Return the number of the nearest point, or NaN if none is in reach."""
    numbered = copy.copy(self)
    numbered.values = np.arange(len(self.values))
    return Nearest.__call__(numbered, *args, **options)


@composite(
    Nearest.__call__,
    examples=[example(Nearest(CORNERS, HEIGHTS), QUERIES, distance_upper_bound=0.2)],
)
def at_nearest(self: Any, *args: Any, **query_options: Option) -> Array:
    numbers = held(_neighbours, self, args, query_options)
    values = self.values[np.astype(np.nan_to_num(numbers), np.intp)]
    is_far = with_trailing_axes(np.isnan(numbers), self.values.ndim - 1)
    return np.where(
        is_far, np.nan, values if np.iscomplexobj(values) else np.asarray(values, float)
    )
