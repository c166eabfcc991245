"""Adaptive integrators that are followed through their source.

They control only the error of the value. So each runs again on other nodes, and is refused unless
the derivatives agree.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from s2sad.rules.common import Array, Option, as_array, held, refuse, source_of
from s2sad.rules.directives import variation
from s2sad.rules.numpy.constants import members
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.scipy.quadrature import RATE
from s2sad.rules.sensitivity import Gauge, gauge_of


def _require_same_slopes(
    gauge: Gauge, mark: int, value: Array, gap: Array, tolerance: float
) -> None:
    sizes = np.max([gauge.sizes(value, 1, mark, draw) for draw in range(3)], axis=0)
    floor = 1e-9 * max(np.max(sizes, initial=0), np.max(np.abs(value), initial=0))
    if any(np.any(gauge.sizes(gap, 1, mark, k) > tolerance * sizes + floor) for k in range(2)):
        refuse(
            "cannot differentiate an integration whose derivative did not converge",
            "The solver chose its nodes for the value, and other nodes give another derivative.",
            "Give it more nodes to start with, or use quad, quad_vec or solve_ivp.",
        )


@composite(
    *members(integrate, "tanhsinh"),
    examples=[example(lambda t, c: np.exp(-c * t), 0, 1, args=(RATE,))],
)
def tanhsinh(f: Function, a: Array, b: Array, **options: Option) -> Any:
    solver, gauge = held(source_of, integrate.tanhsinh), gauge_of(f, a, b, options)
    mark, first = gauge.mark(), solver(f, a, b, **options)
    level = max(int(np.max(first.maxlevel)), 2) + 1
    finer = {**options, "minlevel": level, "maxlevel": level, "callback": None}
    gap = first.integral - solver(f, a, b, **finer).integral
    rtol = options.get("rtol")
    rtol = 0 if rtol is None else np.exp(rtol) if options.get("log") else rtol
    tolerance = max(1e-5, 100 * rtol)
    held(_require_same_slopes, gauge, mark, first.integral, gap, tolerance)
    return first


@composite(
    *members(integrate, "cubature"),
    examples=[example(lambda t, c: np.exp(-c * t), [0], [1], args=(RATE,))],
)
def cubature(f: Function, a: Array, b: Array, **options: Option) -> Any:
    solver, gauge = held(source_of, integrate.cubature), gauge_of(f, a, b, options)
    mark, first = gauge.mark(), solver(f, a, b, **options)
    other = {**options, "rule": "gk21" if options.get("rule") == "gk15" else "gk15"}
    gap = first.estimate - solver(f, a, b, **other).estimate
    tolerance = max(1e-5, 100 * options.get("rtol", 0))
    held(_require_same_slopes, gauge, mark, first.estimate, gap, tolerance)
    return first


def _halved(mesh: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Return a mesh with its midpoints, and on that the guess `y` at `x`."""
    finer = np.sort(np.append(mesh, (mesh[1:] + mesh[:-1]) / 2))
    return finer, np.array([np.interp(finer, x, row) for row in y])


@composite(
    integrate.solve_bvp,
    examples=[(lambda t, y: -y, lambda start, end: start - 1, [0, 0.5, 1], [[1, 1, RATE]])],
)
def solve_bvp(
    fun: Function, bc: Function, x: Array, y: Array, *args: Any, **options: Option
) -> Any:
    solver, gauge = held(source_of, integrate.solve_bvp), gauge_of(fun, bc, x, y, args, options)
    mark, first = gauge.mark(), solver(fun, bc, x, y, *args, **options)
    mesh, guess = held(_halved, first.x, as_array(x), as_array(y))
    shares = (mesh - mesh[0]) / (mesh[-1] - mesh[0])
    for end, share in (first.x[0], 1 - shares), (first.x[-1], shares):
        mesh = mesh + variation(end) * share
    second = solver(fun, bc, mesh, guess, *args, **{**options, "max_nodes": 9 * len(mesh)})
    gap, tolerance = first.y - second.sol(first.x), max(1e-5, 30 * options.get("tol", 1e-3))
    held(_require_same_slopes, gauge, mark, first.y, gap, tolerance)
    return first
