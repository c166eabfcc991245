"""Does a gradient's cost grow as its function's does? Times both at sizes n and 10 n.

    python tools/benchmarks/growth.py [NAME ...]

`growth` is the gradient's cost in plain calls at 10 n, over the same at n. It is about 1 for a
rule of the right order, and about 10 for one that has a power of n too many.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, sparse
from scipy.sparse import linalg as sparse_linalg
from scipy.spatial import distance

import s2sad

PATIENCE = 0.1  # seconds for which a call is repeated


def square(x: Any) -> Any:
    """Return a well-conditioned matrix with about as many entries as `x`."""
    n = int(len(x) ** 0.5)
    return x[: n * n].reshape(n, n) / n + 2 * np.eye(n)


def bands(x: Any) -> Any:
    return np.stack((-x, x + 4, -x))


def tridiagonal(x: Any) -> Any:
    return sparse.diags_array([-x[1:], x + 4, -x[1:]], offsets=[-1, 0, 1], format="csc")


def grid(x: Any) -> Any:
    return np.arange(len(x), dtype=float)


def ring(t: float, y: Any, p: Any) -> Any:
    return p * (np.roll(y, 1) - y) - y * np.mean(y)


def heat(t: float, y: Any, p: Any) -> Any:
    return 1000 * np.diff(y, 2, prepend=0.0, append=0.0) - p * y * y


def balance(y: Any, p: Any) -> Any:
    return y + 0.2 * np.tanh(np.roll(y, 1)) + 0.1 * np.mean(y) - p


def energy(y: Any, p: Any) -> Any:
    return np.sum(np.cosh(y) - p * y) + np.sum(y) ** 2 / (2 * len(y))


def force(y: Any, p: Any) -> Any:
    return np.sinh(y) - p + np.mean(y)


def descend(x: Any) -> Any:
    return optimize.minimize(energy, np.zeros(len(x)), (x,), "L-BFGS-B", force, tol=1e-13).x


def settle(x: Any) -> Any:
    return optimize.fixed_point(lambda y: y - balance(y, x), x, method="iteration")


def stiff(x: Any) -> Any:
    pattern = tridiagonal(np.ones(len(x)))
    return integrate.solve_ivp(heat, (0, 0.02), x, "BDF", args=(x,), jac_sparsity=pattern).y[:, -1]


# Each takes a vector of n numbers between 0.5 and 1.5.
FAMILIES: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "convolve": (30_000, lambda x: np.convolve(x, x[:9], "same")),
    "correlate, nearly equal lengths": (30_000, lambda x: np.correlate(x, x[8:])),
    "interp": (20_000, lambda x: np.interp(x * len(x) / 2, grid(x), x)),
    "polyval": (500, lambda x: np.polyval(x, x[:50] / 2)),
    "cumprod with a zero": (30_000, lambda x: np.cumprod(np.append(0.0, x))),
    "prod with a zero": (30_000, lambda x: np.prod(np.append(x**1e-3, 0.0)) + 1),
    "sort": (30_000, np.sort),
    "partition": (30_000, lambda x: np.partition(x, 5)),
    "median": (30_000, np.median),
    "percentile": (30_000, lambda x: np.percentile(x, [10, 90])),
    "kron": (10_000, lambda x: np.kron(square(x), square(x[:9]))),
    "einsum": (10_000, lambda x: np.einsum("ij,jk,k->i", square(x), square(x), square(x)[0])),
    "solve": (20_000, lambda x: np.linalg.solve(square(x), square(x)[0])),
    "lstsq": (10_000, lambda x: np.linalg.lstsq(x.reshape(-1, 5), x[::5] ** 2)[0]),
    "solve_triangular": (50_000, lambda x: linalg.solve_triangular(square(x), square(x)[0])),
    "solve_banded": (20_000, lambda x: linalg.solve_banded((1, 1), bands(x), x)),
    "expm": (2_000, lambda x: linalg.expm(square(x))),
    "lfilter": (30_000, lambda x: signal.lfilter(x[:4], [2, x[4]], x)),
    "fftconvolve": (10_000, lambda x: signal.fftconvolve(x, x)),
    "savgol_filter, window n": (501, lambda x: signal.savgol_filter(x, len(x) // 2 * 2 - 1, 2)),
    "gaussian_filter": (20_000, lambda x: ndimage.gaussian_filter(square(x), 2.0)),
    "uniform_filter, window n / 10": (20_000, lambda x: ndimage.uniform_filter(x, len(x) // 10)),
    "map_coordinates": (5_000, lambda x: ndimage.map_coordinates(square(x), [9 * x, 20 * x])),
    "CubicSpline": (10_000, lambda x: interpolate.CubicSpline(grid(x), x)(grid(x) + x)),
    "make_interp_spline": (5_000, lambda x: interpolate.make_interp_spline(grid(x), x)(x)),
    "cdist": (300, lambda x: distance.cdist(x.reshape(-1, 3), x.reshape(-1, 3) + 1)),
    "sparse products": (5_000, lambda x: tridiagonal(x) @ tridiagonal(x) @ x),
    "spsolve": (5_000, lambda x: sparse_linalg.spsolve(tridiagonal(x), x)),
    "cg": (5_000, lambda x: sparse_linalg.cg(tridiagonal(x), x)[0]),
    "eigsh": (500, lambda x: sparse_linalg.eigsh(tridiagonal(x), 2, sigma=0.0, v0=x)[1] ** 2),
    "solve_ivp": (5_000, lambda x: integrate.solve_ivp(ring, (0, 1), x, args=(x,)).y[:, -1]),
    "solve_ivp, stiff and sparse": (150, stiff),
    "odeint": (200, lambda x: integrate.odeint(ring, x, [0, 1], (x,), tfirst=True)),
    "fsolve": (30, lambda x: optimize.fsolve(balance, x, (x,))),
    "root, Krylov": (2_000, lambda x: optimize.root(balance, x, (x,), "krylov").x),
    "fixed_point": (2_000, settle),
    "minimize, L-BFGS-B": (2_000, descend),
}


def seconds(function: Callable[[Any], Any], x: Any) -> float:
    """Return the least time of some calls, after those that compile."""
    times: list[float] = []
    while len(times) < 3 or sum(times[2:]) < PATIENCE:
        start = time.process_time()
        function(x)
        times.append(time.process_time() - start)
    return min(times)


def costs(family: Callable[[Any], Any], n: int) -> tuple[float, float]:
    """Return the seconds of a plain call, and how many of those a gradient takes."""

    def loss(x: Any) -> Any:
        return np.sum(family(x) ** 2)

    x = np.random.default_rng(0).uniform(0.5, 1.5, n)
    plain = seconds(loss, x)
    return plain, seconds(s2sad.grad(loss), x) / plain


def main(wanted: list[str]) -> None:
    print(f"{'':32}{'n':>7}{'call, ms':>10}{'at 10 n':>9}{'gradient':>10}{'at 10 n':>9}  growth")
    for name, (n, family) in FAMILIES.items():
        if not wanted or any(word in name for word in wanted):
            (small, before), (large, after) = costs(family, n), costs(family, 10 * n)
            times = f"{1e3 * small:10.2f}{1e3 * large:9.2f}{before:10.1f}{after:9.1f}"
            print(f"{name:32}{n:7}{times}{after / before:8.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
