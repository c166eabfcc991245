"""What the rules of solvers share: giving a value that was found the slopes of its equation."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import Array, unsupported
from s2sad.rules.directives import stop_gradient
from s2sad.rules.registry import Function


def as_args(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def variation(x: Array) -> Array:
    """Return zero, with the derivatives of `x`."""
    return x - stop_gradient(x)


def gradient(function: Function, x: Array) -> Array:
    from s2sad import grad  # the API is built on the rules

    return grad(function)(x)


def _linearised(function: Function, x: Array, *args: Any) -> Any:
    from s2sad import vjp

    if np.iscomplexobj(x):
        unsupported("an implicit solve in complex numbers")
    return vjp(function, backend="numpy")(x, *args)


def jacobian(function: Function, x: Array, *args: Any) -> Array:
    """Return the slopes of a function from vectors to vectors, by its first argument."""
    value, pullback = _linearised(function, x, *args)
    return np.array([pullback(seed) for seed in np.eye(len(value))])


def diagonal_slopes(function: Function, x: Array) -> Array:
    """Return the Jacobian's diagonal, for a function that treats each element separately."""
    value, pullback = _linearised(function, x)
    return pullback(np.ones(len(value)))


def on_solution(equations: Function, x: Array, slopes: Array) -> Array:
    """Return `x`, varying so that the equations keep their value.

    These are steps of Newton's method with a fixed matrix. None of them moves `x`, but each makes
    one more order of its derivatives exact.
    """
    for _ in range(2):
        change = variation(equations(x))
        x = x - (change / slopes if slopes.ndim == 1 else np.linalg.solve(slopes, change))
    return x
