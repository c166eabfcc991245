"""Functions of a matrix, and the matrix equations of control theory."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    Reversed,
    as_array,
    cast,
    conj,
    dagger,
    held,
    inexact,
    transposed,
    unsupported,
)
from s2sad.rules.directives import variation
from s2sad.rules.registry import Function, composite, constant, frule, rrule
from s2sad.rules.samples import Sample, positive, real, signed, well_conditioned
from s2sad.rules.scipy.implicit import estimate
from s2sad.rules.scipy.linalg import SQUARE, require_unbatched

STABLE = Sample((3, 3), -0.4, 0.4)


def magnitude(a: Array) -> float:
    return float(np.max(np.abs(a), initial=0)) or 1.0


constant(magnitude)


def _register_matrix_function(function: Function, *samples: Sample) -> None:
    """Register an analytic function of a matrix.

    The derivative along `e` is the upper right block of the function of `[[a, e], [0, a]]`.
    """

    def change(a: Array, e: Array) -> Array:
        n, scale = a.shape[-1], magnitude(a) / magnitude(e)
        return function(np.block([[a, scale * e], [np.zeros_like(a), a]]))[..., :n, n:] / scale

    @frule(function)
    def forward(a: Array, d_a: Array, /) -> Pair:
        return function(a), change(a, d_a)

    def with_options(a: Array, /, *args: Option, **options: Option) -> Any:
        found, value = held(function, a, *args, **options), function(a)
        return (value, estimate(np.array(found[1]), value)[()]) if type(found) is tuple else value

    @rrule(function, otherwise=with_options, examples=[(sample,) for sample in samples])
    def reverse(a: Array, /) -> Reversed:
        def pullback(d: Array) -> tuple[Array]:
            return (conj(change(transposed(a), conj(d))),)

        return function(a), pullback


_register_matrix_function(
    linalg.expm, signed(3, 3), Sample((2, 2, 2), finish=lambda a: a * np.eye(2))
)
for each in linalg.logm, linalg.sqrtm, linalg.sinm, linalg.cosm, linalg.sinhm, linalg.coshm:
    _register_matrix_function(each, SQUARE)


@composite(linalg.fractional_matrix_power, examples=[(SQUARE, real(signed()))])
def fractional_matrix_power(A: Array, t: Array) -> Array:
    found = held(linalg.fractional_matrix_power, A, t)
    if np.any(np.linalg.slogdet(A)[0] == 0):
        unsupported("a fractional power of a singular matrix")
    change = variation(linalg.expm(t * linalg.logm(inexact(as_array(A)))))
    return found + cast(change if np.iscomplexobj(found) else np.real(change), found.dtype)


@frule(linalg.solve_sylvester)
def sylvester_forward(a: Array, b: Array, q: Array, d_a: Array, d_b: Array, d_q: Array) -> Pair:
    x = linalg.solve_sylvester(a, b, q)
    return x, linalg.solve_sylvester(a, b, d_q - d_a @ x - x @ d_b)  # from a @ x + x @ b = q


@rrule(linalg.solve_sylvester, examples=[(SQUARE, well_conditioned(2, 2), signed(3, 2))])
def sylvester_reverse(a: Array, b: Array, q: Array) -> Reversed:
    x = linalg.solve_sylvester(a, b, q)

    def pullback(d_x: Array) -> tuple[Array, Array, Array]:
        d_q = linalg.solve_sylvester(dagger(a), dagger(b), d_x)
        return -d_q @ dagger(x), -dagger(x) @ d_q, d_q

    return x, pullback


@composite(linalg.solve_continuous_lyapunov, examples=[(SQUARE, signed(3, 3))])
def continuous_lyapunov(a: Array, q: Array) -> Array:
    dtype = np.result_type(as_array(a), as_array(q), 1.0)
    a, q = np.asarray(a, dtype), np.asarray(q, dtype)
    return linalg.solve_sylvester(a, dagger(a), q)


@frule(linalg.solve_discrete_lyapunov)
def discrete_lyapunov_forward(a: Array, q: Array, d_a: Array, d_q: Array) -> Pair:
    x = linalg.solve_discrete_lyapunov(a, q)  # x = a @ x @ a.T + q
    return x, linalg.solve_discrete_lyapunov(a, d_q + d_a @ x @ dagger(a) + a @ x @ dagger(d_a))


def _by_any_method(a: Array, q: Array, method: Option = None) -> Array:
    return linalg.solve_discrete_lyapunov(a, q)


@rrule(
    linalg.solve_discrete_lyapunov,
    otherwise=_by_any_method,
    examples=[(STABLE, signed(3, 3)), (STABLE, signed(3, 3), "bilinear")],
)
def discrete_lyapunov_reverse(a: Array, q: Array) -> Reversed:
    x = linalg.solve_discrete_lyapunov(a, q)

    def pullback(d_x: Array) -> Pair:
        d_q = linalg.solve_discrete_lyapunov(dagger(a), d_x)
        return d_q @ a @ dagger(x) + dagger(d_q) @ a @ x, d_q

    return x, pullback


def _riccati(
    solver: Function, gain: Function, cost: Function, matrices: tuple[Array, ...], balanced: bool
) -> Array:
    """Solve an algebraic Riccati equation.

    The solution is the cost of the best gain, so Newton's step from it gives its derivatives. Each
    step doubles the order to which they are exact, and the first is exact to first order. With a
    matrix `e`, the steps find `e.T @ x @ e`, which solves the equation without one.
    """
    require_unbatched(*matrices)
    given: list[Array] = [m if m is None else inexact(np.atleast_2d(m)) for m in matrices]
    a, b, q, r, e, s = given
    q, r, x = 0.5 * (q + dagger(q)), 0.5 * (r + dagger(r)), held(solver, *matrices, balanced)
    s = np.zeros_like(b) if s is None else s
    if e is not None:
        a, b, x = np.linalg.solve(e, a), np.linalg.solve(e, b), dagger(e) @ x @ e

    def cost_of(k: Array) -> Array:
        return cost(dagger(a - b @ k), q + dagger(k) @ r @ k - s @ k - dagger(s @ k))

    x = cost_of(gain(a, b, r, s, cost_of(held(gain, a, b, r, s, x))))
    return x if e is None else np.linalg.solve(dagger(e), dagger(np.linalg.solve(dagger(e), x)))


GAIN = real(positive())
PLANT = [[GAIN, 1], [0, GAIN]], [[0], [GAIN]], [[GAIN, 0], [0, 1]], [[GAIN]]
CONTROLLED = [PLANT, (*PLANT, [[GAIN, 0.2], [0, 1]], Sample((2, 1), -0.2, 0.2, None, False))]


@composite(linalg.solve_discrete_are, examples=CONTROLLED)
def discrete_riccati(
    a: Array, b: Array, q: Array, r: Array, e: Array = None, s: Array = None, balanced: bool = True
) -> Array:
    def gain(a: Array, b: Array, r: Array, s: Array, x: Array) -> Array:
        return np.linalg.solve(r + dagger(b) @ x @ b, dagger(b) @ x @ a + dagger(s))

    cost = linalg.solve_discrete_lyapunov
    return _riccati(linalg.solve_discrete_are, gain, cost, (a, b, q, r, e, s), balanced)


@composite(linalg.solve_continuous_are, examples=CONTROLLED)
def continuous_riccati(
    a: Array, b: Array, q: Array, r: Array, e: Array = None, s: Array = None, balanced: bool = True
) -> Array:
    def gain(a: Array, b: Array, r: Array, s: Array, x: Array) -> Array:
        return np.linalg.solve(r, dagger(b) @ x + dagger(s))

    def cost(a: Array, q: Array) -> Array:
        return linalg.solve_continuous_lyapunov(a, -q)

    return _riccati(linalg.solve_continuous_are, gain, cost, (a, b, q, r, e, s), balanced)
