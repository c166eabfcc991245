"""The first derivatives of a root, or of an event's time, from the compiled function there."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import Array
from s2sad.rules.embedded import Calls, Model
from s2sad.support.errors import CannotCompile

MOST_UNKNOWNS = 300  # since the Jacobian is dense
MOST_CONDITION = 1e12


def has_converged(step: Array, root: Array) -> bool:
    """Tell whether Newton's next step is small beside the root."""
    return bool(np.linalg.norm(step) <= 1e-3 * (1 + np.linalg.norm(root)))


def _tangents(f: Calls, x: Array, d_xs: Array, vectors: Array) -> tuple[Any, ...]:
    """Return a function's value, its tangents and its ties.

    `d_xs` and `vectors` both end in a row of zeros.
    """
    value, shared = f.value((x,), None), f.for_pushing((x,))
    n, count = len(d_xs) - 1, len(vectors) - 1
    rows = np.zeros((n + count, len(value)))
    for k in range(n + count):
        rows[k] = f.push(shared, d_xs[min(k, n)], vectors[count if k < n else k - n])[1]
    return value, rows, f.ties((x,), None)


def _linearised(x: Array, model: Model, d_xs: Array = None) -> tuple[Array, Array, Array]:
    """Return a function of `x`, and its tangents along the axes of `x` and along the directions."""
    if d_xs is None and len(x) > MOST_UNKNOWNS:
        raise CannotCompile("it has too many unknowns for a dense Jacobian")
    d_xs = np.eye(len(x) + 1, len(x)) if d_xs is None else d_xs
    value, rows, ties = model.run(_tangents, x, d_xs, model.vectors)
    if ties or not np.isfinite(rows).all():
        raise CannotCompile("a comparison in it ties, or a slope is not finite")
    return value, rows[: len(d_xs) - 1], rows[len(d_xs) - 1 :]


def irregular(length: int) -> Array:
    """Return a vector with no pattern, for `is_diagonal`."""
    return np.random.default_rng(0).uniform(1, 2, length)


def is_diagonal(by_ones: Array, by_irregular: Array) -> bool:
    """Tell whether a matrix is diagonal, from its products with ones and with `irregular`."""
    tolerance = float(np.finfo(by_ones.dtype).eps) ** 0.6
    return np.allclose(by_irregular, by_ones * irregular(len(by_ones)), tolerance, 0)


def separate_root_slopes(x: Array, model: Model) -> Array:
    """Do what `root_slopes` does, but sooner if the function treats each element by itself."""
    d_xs = np.array([np.ones(len(x)), irregular(len(x)), np.zeros(len(x))])
    left, (slopes, check), by_variables = _linearised(x, model, d_xs)
    if not is_diagonal(slopes, check):
        return root_slopes(x, model)
    if not (slopes.all() and has_converged(left / slopes, x)):
        raise CannotCompile("its root is doubtful")
    return -by_variables / slopes


def root_slopes(x: Array, model: Model) -> Array:
    left, by_root, by_variables = _linearised(x, model)
    try:
        inverse = np.linalg.inv(by_root)
    except np.linalg.LinAlgError:
        raise CannotCompile("its Jacobian has no inverse") from None
    is_regular = np.max(np.abs(by_root) @ np.abs(inverse)) < MOST_CONDITION
    if not (is_regular and has_converged(left @ inverse, x)):
        raise CannotCompile("its root is doubtful")
    return -by_variables @ inverse


def event_slopes(where: Array, velocity: Array, model: Model) -> Array:
    """Return the tangents of the time at which an event happens.

    The function takes `where`, a time followed by a state. That state is the start.
    """
    _, by_where, by_variables = _linearised(where, model)
    rate = by_where[0] + velocity @ by_where[1:]
    if rate.shape != (1,) or rate[0] == 0:
        raise CannotCompile("the solution only touches its event")
    return -(by_variables + model.starts @ by_where[1:]) / rate


def _values(f: Calls, times: Array, states: Array) -> tuple[Array]:
    values = np.zeros(states.shape)
    for k in range(len(times)):
        values[k] = f.value((times[k], states[k]), None)
    return (values,)


def values_at(times: Array, states: Array, model: Model) -> Array:
    """Return a right side at each of some times and states."""
    return model.run(_values, np.array(times, float), np.array(states, float, order="C"))[0]
