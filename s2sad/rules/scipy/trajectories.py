"""The first derivatives of a solution that SciPy has found, from a compiled integrator.

That integrates the state again, along with its tangents. Its state must agree with SciPy's, or the
tangents would be those of another solution.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import Array
from s2sad.rules.embedded import Model
from s2sad.rules.scipy import tangents
from s2sad.rules.scipy.primal_solutions import PrimalSolution
from s2sad.rules.scipy.tangents import Outcome, Problem
from s2sad.support.errors import CannotCompile

MOST_ROUNDS = 5
MOST_WIDTH = 100_000  # numbers in the state and its tangents
WIDE, LONG = 10_000, 50  # past both such numbers and equations, one interpreted adjoint is cheaper
MOST_STIFF = 400  # equations, since the Newton matrix is dense
MOST_BYTES = 1 << 28


def slopes_at(primal: PrimalSolution, times: Array, model: Model) -> Array:
    """Return, for each direction, the tangent of the state at each of the times."""
    wanted, places = times, None
    if np.any(np.diff(times) * (primal.times[-1] - primal.times[0]) < 0):
        wanted, places = np.unique(times, return_inverse=True)
        if primal.times[-1] < primal.times[0]:
            wanted, places = wanted[::-1].copy(), len(wanted) - 1 - places
    table = solution(primal, wanted, model).table[:, 1:]
    return (table if places is None else table[places]).transpose(1, 0, 2)


def solution(primal: PrimalSolution, times: Array, model: Model) -> Outcome:
    """Integrate freely if that reproduces SciPy's solution, and else from each of its states."""
    count, n = len(model.sizes), primal.states.shape[1]
    size = (count + 1) * n
    is_wide = size > MOST_WIDTH or (size > WIDE and n > LONG and primal.scheme != "stiff")
    if is_wide or 8 * size * len(times) > min(model.memory or MOST_BYTES, MOST_BYTES):
        raise CannotCompile("the tangents of its solution would be too large")
    options, is_on_mesh = primal.options, primal.scheme not in ("auto", "stiff")
    rtol = min(max(float(np.max(options.get("rtol", 1e-3))), 1e-13), 1.0)
    magnitudes, margins = np.abs(primal.states), np.asarray(options.get("atol", 1e-6)) / rtol
    peaks = magnitudes.max(axis=0)
    margins = np.maximum(margins, 1e-30 * np.where(peaks > 0, peaks, 1.0))
    problem = Problem(
        np.concatenate((primal.states[:1], model.starts)),
        *(primal.times, primal.states, times, 1 / (peaks + margins)),
        *(np.append(1.0, 1e-3 / model.sizes), margins),
        min(max(30 * rtol if primal.scheme == "RK45" else rtol, 1e-10), 1e-2),
        float(options.get("max_step", np.inf)),
        20_000 + 20 * (primal.steps + len(times)),
        *(np.eye(n) if _suits_reverse_mode(model) else model.vectors, model.mixture, model.move),
    )
    limit, is_stiff = min(max(rtol**0.5, 1e-5), 0.03), primal.scheme == "stiff"
    if not is_on_mesh:
        both = _merged(primal.times, times)
        free = problem._replace(stops=both[[0, -1]], anchors=primal.states[:0], times=both)
        found = _resolved(free._replace(tolerance=min(problem.tolerance, 1e-5)), is_stiff, model)
        gaps = np.abs(found.table[_places(primal.times, both), 0] - primal.states)
        if np.all(gaps <= limit * (magnitudes + 0.01 * peaks + margins)):
            return found._replace(table=found.table[_places(times, both)])
    found = _resolved(problem, is_stiff, model)
    if not found.gap <= 10 * limit:
        raise CannotCompile("a second integrator finds another solution")
    return found


def _suits_reverse_mode(model: Model) -> bool:
    count, n = model.starts.shape
    return model.has_axes and count > 3 * n + 8


def _merged(known: Array, others: Array) -> Array:
    """Return the times of both arrays, in the order of the first."""
    if known is others:
        return known
    both = np.union1d(known, others)
    return both if known[-1] >= known[0] else both[::-1].copy()


def _places(times: Array, among: Array) -> Any:
    sign = 1 if among[-1] >= among[0] else -1
    return slice(None) if times is among else np.searchsorted(sign * among, sign * times)


def _resolved(problem: Problem, is_stiff: bool, model: Model) -> Outcome:
    """Integrate until each tangent's errors are small beside the size that it turns out to have."""
    rounding = 1e-14 * np.minimum(1.0, np.append(1.0, 1 / model.sizes))
    for _ in range(MOST_ROUNDS):
        found, tolerance = _integrated(problem, is_stiff, model)
        if found.has_tie:
            raise CannotCompile("a comparison in it ties")
        if not found.is_complete:
            if is_stiff:
                break
            is_stiff = True  # the tangents may be so, while the state is at rest
            continue
        is_rough = found.worst > 2 * tolerance * found.peaks + rounding
        if not is_rough.any():
            model.has_moving_jump = found.has_moving_jump
            return found
        lower = np.maximum(found.peaks / 4, rounding / tolerance)
        problem = problem._replace(floors=np.where(is_rough, lower, problem.floors))
    raise CannotCompile("the error of a tangent stays large")


def _integrated(problem: Problem, is_stiff: bool, model: Model) -> tuple[Outcome, float]:
    integrator = tangents.INTEGRATORS[is_stiff, _suits_reverse_mode(model)]
    if not is_stiff:
        fields = model.run(integrator, *tangents.DORMAND_PRINCE, *problem)
        return Outcome(*fields), problem.tolerance
    if problem.start.shape[1] > MOST_STIFF:
        raise CannotCompile("it is stiff, and has too many equations")
    stops = _merged(problem.stops, problem.times)
    anchors = np.full((len(stops) if len(problem.anchors) else 0, problem.start.shape[1]), np.nan)
    if len(anchors):
        anchors[_places(problem.stops, stops)] = problem.anchors
    tolerance = max(0.1 * problem.tolerance ** (2 / 3), 1e-8)  # the estimate is of order 3
    problem = problem._replace(stops=stops, anchors=anchors, tolerance=tolerance)
    return Outcome(*model.run(integrator, *tangents.RADAU, *problem)), tolerance
