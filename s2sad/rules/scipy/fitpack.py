"""`scipy.interpolate`: FITPACK's splines. Any can be evaluated; one that interpolates may vary."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import BSpline, _fitpack_impl

from s2sad.rules.common import Array, Option, Pair, as_array, flattened, held, unsupported
from s2sad.rules.directives import variation
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import increasing, real, signed
from s2sad.rules.scipy.interpolate import KNOTS, POINTS, VALUES, basis

LINE = increasing(6), real(signed(6))


def _through(x: Array, y: Array, k: int, t: Array, c: Array) -> Pair:
    """Give FITPACK's knots and coefficients, which it pads, the derivatives of an interpolant."""
    same = held(interpolate.make_interp_spline, x, y, k).t
    if len(same) != len(t) or not np.allclose(same, t, 1e-12, 0):
        unsupported("a spline that smooths its data, or has knots or ends of its own")
    spline = interpolate.make_interp_spline(x, y, k)
    padding = [(0, len(c) - len(spline.c)), *[(0, 0)] * (c.ndim - 1)]
    return t + variation(spline.t), c + np.pad(variation(spline.c), padding)


def _require_exact(residual: float, y: Array) -> None:
    if residual > 1e-20 * np.sum(as_array(y) ** 2):
        unsupported("a spline that smooths its data")


@composite(interpolate.splrep, examples=[LINE, example(*LINE, k=2)])
def splrep(x: Array, y: Array, w: Array = None, **options: Option) -> Any:
    (t, c, k), residual, *report = held(
        interpolate.splrep, x, y, w, **{**options, "full_output": 1}
    )
    _require_exact(residual, y)
    tck = *_through(x, y, k, t, c), k
    return (tck, residual, *report) if options.get("full_output") else tck


@composite(
    _fitpack_impl.splev,
    examples=[(POINTS, interpolate.splrep(KNOTS, VALUES[:, 0]), k % 2, k) for k in (0, 1, 3)],
)
def splev(x: Array, tck: Any, der: int = 0, ext: int = 0) -> Any:
    found, (t, c, k), x = held(_fitpack_impl.splev, x, tck, der, ext), tck, as_array(x)
    if isinstance(found, list):
        return [splev(x, (t, part, k), der, ext) for part in c]
    t = as_array(t)
    inside = np.where(x < t[k], t[k], np.where(x > t[-k - 1], t[-k - 1], x))
    y = BSpline.construct_fast(t, as_array(c), k)(inside if ext == 3 and not der else x, der)
    return np.asarray(found + variation(np.where(x == inside, y, 0) if ext == 1 else y))


def _register_curve(cls: Any) -> None:
    @composite(
        cls.__init__, examples=[example(cls(KNOTS, KNOTS**2), KNOTS, KNOTS**4, **OPTIONS[cls])]
    )
    def definition(self: Any, x: Array, y: Array, *args: Option, **options: Option) -> None:
        held(cls.__init__, self, x, y, *args, **options)
        _require_exact(self.get_residual(), y)
        t, c, k = self._eval_args
        t, c = _through(x, y, k, t, c)
        self._eval_args, self._data = (t, c, k), (*self._data[:8], t, c, *self._data[10:])


OPTIONS = {interpolate.UnivariateSpline: {"s": 0}, interpolate.InterpolatedUnivariateSpline: {}}
for each in OPTIONS:
    _register_curve(each)

TABLE = np.cos(np.outer(KNOTS, KNOTS))
Surface = interpolate.RectBivariateSpline


@composite(
    Surface.__init__, examples=[(Surface(KNOTS, KNOTS, TABLE), KNOTS, KNOTS, real(signed(5, 5)))]
)
def surface_through(
    self: Any, x: Array, y: Array, z: Array, *args: Option, **options: Option
) -> None:
    held(Surface.__init__, self, x, y, z, *args, **options)
    _require_exact(self.get_residual(), z)
    (tx, ty, c), (kx, ky) = self.tck, self.degrees
    tx, rows = _through(x, z, kx, tx, held(interpolate.make_interp_spline, x, z, kx).c)
    ty, columns = _through(y, rows.T, ky, ty, np.zeros(rows.T.shape))
    self.tck = tx, ty, c + flattened(columns.T)


@composite(
    Surface.__call__,
    examples=[
        (Surface(KNOTS, KNOTS, TABLE), POINTS, POINTS, 1, 0, False),
        (Surface(KNOTS, KNOTS, TABLE), increasing(2), increasing(3)),
    ],
)
def surface_at(self: Any, x: Array, y: Array, dx: int = 0, dy: int = 0, grid: bool = True) -> Array:
    found = held(Surface.__call__, self, x, y, dx, dy, grid)
    x, y = (
        np.broadcast_arrays(flattened(x)[:, None], flattened(y))
        if grid
        else np.broadcast_arrays(x, y)
    )
    (tx, ty, c), (kx, ky) = self.tck[:3], self.degrees
    (i, down), (j, across) = [
        basis(t, k, np.clip(flattened(at), t[k], t[-k - 1]), order)
        for t, k, at, order in ((tx, kx, x, dx), (ty, ky, y, dy))
    ]
    table = np.reshape(c, (len(tx) - kx - 1, -1))
    terms = [u * v * table[i + m, j + n] for m, u in enumerate(down) for n, v in enumerate(across)]
    return np.asarray(found + np.reshape(variation(sum(terms)), found.shape))
