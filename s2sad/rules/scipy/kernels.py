"""Calls of SciPy that have a native form. The back end imports this module, and so not SciPy."""

from __future__ import annotations

import numpy as np

from s2sad.rules.common import Array

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # of orders 2, 4, ...


def substitute(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    """Solve with one triangle of a matrix."""
    from scipy import linalg

    return linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit, check_finite=False)


def trigamma(x: Array) -> Array:
    """Return the slope of digamma. SciPy would climb from a negative number in steps of one."""
    from scipy import special

    if not np.any(x < 0):
        return special.zeta(2, x)
    right = special.zeta(2, np.where(x < 0, 1 - x, x))
    left = (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - right
    return np.where(x < 0, left, right)[()]
