"""Calls of SciPy that have a native form. The back end imports this module, and so not SciPy."""

from __future__ import annotations

from s2sad.rules.common import Array


def substitute(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    """Solve with one triangle of a matrix."""
    from scipy import linalg

    return linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit, check_finite=False)


def trigamma(x: Array) -> Array:
    from scipy import special

    return special.zeta(2, x)
