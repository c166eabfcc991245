"""Solves Bratu's problem, u'' + rate * exp(u) = 0, by Newton's method with a sparse Jacobian.

The residual is a plain loop that fills an array. s2sad finds that its Jacobian is tridiagonal,
and from then on gets all of it from one sweep.
"""

import math
import time

import numpy as np
from scipy.sparse.linalg import spsolve

import s2sad

RATE = 1.0
EXACT_PEAK = 0.14053921440047  # 2 log cosh(t / 4), where t = sqrt(2 * RATE) cosh(t / 4)


def residual(u, rate):
    """The ends are held at zero."""
    n = len(u)
    r = np.empty(n)
    r[0], r[-1] = u[0], u[-1]
    for i in range(1, n - 1):
        r[i] = u[i - 1] - 2 * u[i] + u[i + 1] + rate * math.exp(u[i]) / (n - 1) ** 2
    return r


def with_residual(u, rate):
    r = residual(u, rate)
    return r, r


def main(unknowns=100_001):
    jacobian = s2sad.jacobian(with_residual, sparse=True, has_aux=True)
    u = np.zeros(unknowns)
    for k in range(1, 6):
        start = time.perf_counter()
        matrix, r = jacobian(u, RATE)
        seconds = time.perf_counter() - start
        step = spsolve(matrix, r)
        u -= step
        print(f"step {k}  change {abs(step).max():.1e}  {matrix.nnz} entries in {seconds:.3f} s")
    print(f"peak {u.max():.8f}  (exact {EXACT_PEAK:.8f})")
    return u.max(), EXACT_PEAK


if __name__ == "__main__":
    main()
