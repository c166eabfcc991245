"""Integrators of a state together with its tangents, which control the error of each tangent.

They are compiled along with the user's function; see `rules/embedded.py`. An array `z` has the
state in its first row, and a tangent in each of the others.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from s2sad.rules.common import Array
from s2sad.rules.embedded import Calls
from s2sad.rules.registry import Function
from s2sad.rules.scipy.discontinuities import has_moving_jump, has_tie

# The stages of Radau's method of order 5, and the weights that integrate from 0 to each.
STAGES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0])
POWERS = np.vander(STAGES, increasing=True)
WEIGHTS = POWERS * STAGES[:, None] / [1, 2, 3] @ np.linalg.inv(POWERS)
CUBIC = np.linalg.inv(POWERS * STAGES[:, None])  # from changes at the stages to coefficients


class Problem(NamedTuple):
    """What an integrator is given. Time runs from `stops[0]` through the others, in order."""

    start: Array  # `z` at the first stop
    stops: Array  # no step passes one
    anchors: Array  # if it has rows, the state is set to these at the stops, unless they are NaN
    times: Array  # at which `z` is wanted, in order
    weights: Array  # of the components, in the norm of a tangent
    floors: Array  # for each row of `z`, a guess that its norm will be at least this
    margins: Array  # the error of the state is relative to its size plus these
    tolerance: float
    longest: float  # step
    most_steps: int
    vectors: Array  # the model's or, for passes of reverse mode, the seeds
    mixture: Array
    move: Array


class _Integration:
    """The part of an integration that is the same for every scheme."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.z, self.t = problem, problem.start.copy(), problem.stops[0]
        self.sign = 1.0 if problem.stops[-1] >= self.t else -1.0
        self.table = np.zeros((len(problem.times), *self.z.shape))
        self.stop = self.written = self.attempts = 0
        self.mesh = [self.t]
        self.peaks, self.worst = np.zeros(len(self.z)), np.zeros(len(self.z))
        self.sizes, self.errors = np.zeros(len(self.z)), np.zeros(len(self.z))
        self.gap, self.has_tie, self.has_moving_jump = 0.0, False, False

    def is_running(self) -> bool:
        """Take care of the times and the stops that have been reached."""
        problem, z = self.problem, self.z
        while self.written < len(problem.times) and problem.times[self.written] == self.t:
            self.table[self.written] = z
            self.written += 1
        while self.stop < len(problem.stops) and problem.stops[self.stop] == self.t:
            if len(problem.anchors) and not np.isnan(problem.anchors[self.stop, 0]):
                for i in range(z.shape[1]):
                    anchor = problem.anchors[self.stop, i]
                    self.gap = max(self.gap, abs(z[0, i] - anchor) * problem.weights[i])
                    z[0, i] = anchor
            self.stop += 1
        self.attempts += 1
        return self.written < len(problem.times) and self.attempts <= problem.most_steps

    def end_of_step(self, wanted: float) -> Any:
        """Divide the way to the next stop evenly, into steps that are hardly longer than wanted."""
        stop = self.problem.stops[self.stop]
        count = np.ceil(0.99 * abs(stop - self.t) / min(wanted, self.problem.longest))
        return stop if count <= 1 else self.t + (stop - self.t) / count

    def excess(self, error: Array, new: Array) -> Any:
        """Return the largest ratio of an error to what is allowed, in a step to `new`."""
        problem, excess, total = self.problem, 0.0, 0.0
        for i in range(new.shape[1]):
            size = max(abs(self.z[0, i]), abs(new[0, i])) + problem.margins[i]
            excess, total = max(excess, abs(error[0, i]) / size), total + error[0, i]
        for k in range(1, len(new)):
            size = wrong = 0.0
            for i in range(new.shape[1]):
                size = max(size, abs(new[k, i]) * problem.weights[i])
                wrong = max(wrong, abs(error[k, i]) * problem.weights[i])
                total += error[k, i]
            self.sizes[k], self.errors[k] = size, wrong
            excess = max(excess, wrong / max(size, self.peaks[k], problem.floors[k]))
        return excess / problem.tolerance if abs(total) < np.inf else np.inf

    def accept(self, f: Calls, t: Any, new: Array) -> None:
        """Take the step that `excess` has just measured."""
        problem = self.problem
        if f.may_jump((t, new[0])):
            drift, ends = problem.mixture @ new[1:], ((self.t, self.z[0]), (t, new[0]))
            self.has_tie |= has_tie(f, t, new[0], drift, problem.move)
            self.has_moving_jump |= has_moving_jump(f, *ends, drift, problem.move, problem.weights)
        for k in range(len(new)):
            self.peaks[k] = max(self.peaks[k], self.sizes[k])
            self.worst[k] = max(self.worst[k], self.errors[k])
            for i in range(new.shape[1]):
                self.z[k, i] = new[k, i]
        self.t = t
        self.mesh.append(t)

    def outcome(self) -> tuple[Any, ...]:
        """Return the fields of an `Outcome`."""
        is_complete = self.written == len(self.problem.times)
        mesh = np.array(self.mesh)
        doubts = self.has_tie, self.has_moving_jump
        return is_complete, self.table, mesh, self.peaks, self.worst, self.gap, *doubts


class Outcome(NamedTuple):
    is_complete: bool
    table: Array  # `z` at each of the times
    mesh: Array
    peaks: Array  # for each tangent, its largest norm
    worst: Array  # and its largest error in a step
    gap: float  # the largest distance of the state from an anchor
    has_tie: bool
    has_moving_jump: bool


def _by_tangents(slopes: Array, f: Calls, t: Any, z: Array, vectors: Array) -> None:
    """Set the slopes of `z`, in one pass of forward mode for each tangent."""
    shared = f.for_pushing((t, z[0]))
    for k in range(1, len(z)):
        slope, tangent = f.push(shared, z[k], vectors[k - 1])
        for i in range(z.shape[1]):
            slopes[0, i], slopes[k, i] = slope[i], tangent[i]


def _by_equations(slopes: Array, f: Calls, t: Any, z: Array, unit: Array) -> None:
    """Set the slopes of `z` by one reverse pass for each equation. Tangents are along the axes."""
    shared = f.for_pulling((t, z[0]))
    for i in range(z.shape[1]):
        slope, by_state, by_variables = f.pull(shared, unit[i])
        slopes[0, i] = slope[i]
        for k in range(1, len(z)):
            total = by_variables[k - 1] if k <= len(by_variables) else 0.0
            for j in range(z.shape[1]):
                total += by_state[j] * z[k, j]
            slopes[k, i] = total


def _set_sum(total: Array, start: Array, weights: Array, h: Any, terms: Array, count: int) -> None:
    """Set `total` to `start` plus `h` times the weighted sum of the first few terms."""
    for i in range(len(total)):
        change = 0.0
        for j in range(count):
            change += weights[j] * terms[j, i]
        total[i] = start[i] + h * change


def _dormand_prince() -> tuple[Array, ...]:
    scheme, matrix = integrate.RK45, np.zeros((7, 7))
    matrix[:6, :5], matrix[6, :6] = scheme.A, scheme.B
    return np.append(scheme.C, 1), matrix, np.array(scheme.E), np.array(scheme.P)


DORMAND_PRINCE = _dormand_prince()


def _explicit(set_slopes: Function, f: Calls, given: Any) -> tuple[Any, ...]:
    """Dormand and Prince's pair of orders 5 and 4. `given` is `DORMAND_PRINCE` and a problem."""
    nodes, matrix, estimate, dense = given[:4]
    problem = Problem(*given[4:])
    run, shape, size = _Integration(problem), problem.start.shape, problem.start.size
    slopes, new, error = np.zeros((7, size)), np.zeros(size), np.zeros(size)
    zeros, shares, now = np.zeros(size), np.zeros(7), run.z.reshape(size)
    table = run.table.reshape((len(problem.times), size))
    span = abs(problem.stops[-1] - run.t)
    wanted, first = span if len(problem.anchors) else 1e-3 * span, 0
    while run.is_running():
        later = run.end_of_step(wanted)
        h = later - run.t
        if h == 0:
            break
        for stage in range(first, 7):
            _set_sum(new, now, matrix[stage], h, slopes, stage)
            t = run.t + nodes[stage] * h
            set_slopes(slopes[stage].reshape(shape), f, t, new.reshape(shape), problem.vectors)
        _set_sum(error, zeros, estimate, h, slopes, 7)
        excess, first = run.excess(error.reshape(shape), new.reshape(shape)), 1
        wanted = abs(h) * min(max(0.9 * (excess + 1e-9) ** -0.2, 0.2), 10.0)
        if excess <= 1:
            while run.written < len(table) and run.sign * (later - problem.times[run.written]) > 0:
                u = (problem.times[run.written] - run.t) / h
                for j in range(7):
                    cubic = dense[j, 0] + u * (dense[j, 1] + u * (dense[j, 2] + u * dense[j, 3]))
                    shares[j] = u * cubic
                _set_sum(table[run.written], now, shares, h, slopes, 7)
                run.written += 1
            if len(problem.anchors) and later == problem.stops[run.stop]:
                wanted, first = max(wanted, 10 * abs(h)), 0
            run.accept(f, later, new.reshape(shape))
            for i in range(size):
                slopes[0, i] = slopes[6, i]
    return run.outcome()


def _radau() -> tuple[Any, ...]:
    """Return the scheme in its matrix's eigenvectors: a real one, and one of a complex pair."""
    values, vectors = np.linalg.eig(np.linalg.inv(WEIGHTS))
    real, pair = np.argmin(np.abs(values.imag)), np.argmax(values.imag)
    basis = np.array([vectors[:, real].real, vectors[:, pair].real, -vectors[:, pair].imag]).T
    parts = basis, np.linalg.inv(basis), STAGES, CUBIC
    return *map(np.ascontiguousarray, parts), values[real].real, values[pair]


RADAU = _radau()


def _implicit(set_slopes: Function, f: Calls, given: Any) -> tuple[Any, ...]:
    """Radau's method of order 5. `given` is `RADAU` and a problem, with a stop at every time.

    The state and its tangents obey equations with the same Jacobian, so one Newton matrix serves
    all the rows.
    """
    basis, inverse, nodes, cubic, real, pair = given[:6]
    problem = Problem(*given[6:])
    run, shape, size = _Integration(problem), problem.start.shape, problem.start.size
    n, now, zeros = shape[1], run.z.reshape(size), np.zeros(size)
    changes, slopes, last = np.zeros((3, size)), np.zeros((4, size)), np.zeros((3, size))
    new, error, residual = np.zeros(size), np.zeros(size), np.zeros(size)
    turned, still = np.zeros(size, np.complex128), np.zeros(len(problem.move))
    jacobian, unit = np.zeros((n, n)), np.eye(n)  # it is transposed, since `z` has rows
    by_real, by_pair = np.zeros((n, n)), np.zeros((n, n), np.complex128)
    wanted, last_h, inverted_h = 1e-4 * abs(problem.stops[-1] - run.t), np.inf, np.inf
    is_stale, enough = True, min(max(problem.tolerance**0.5, 1e-3), 0.03)
    while run.is_running():
        later = run.end_of_step(wanted)
        h = later - run.t
        if h == 0:
            break
        if is_stale:
            shared = f.for_pushing((run.t, run.z[0]))
            for i in range(n):
                jacobian[i] = f.push(shared, unit[i], still)[1]
        if is_stale or abs(h / inverted_h - 1) > 0.02:
            by_real = np.linalg.inv(real / h * unit - jacobian)
            by_pair, inverted_h = np.linalg.inv(pair / h * unit - jacobian), h
        for j in range(3):  # the first guess continues the cubic of the last step
            u = 1 + nodes[j] * h / last_h
            for i in range(size):
                grown = (u - 1) * last[0, i] + (u**2 - 1) * last[1, i] + (u**3 - 1) * last[2, i]
                changes[j, i] = grown
        count, before, is_solved = 0, np.inf, False
        while count < 10 and not is_solved:
            for j in range(3 if count else 4):  # the fourth is at the start, for the estimate
                for i in range(size):
                    new[i] = now[i] + changes[j, i] if j < 3 else now[i]
                t = run.t + nodes[j] * h if j < 3 else run.t
                set_slopes(slopes[j].reshape(shape), f, t, new.reshape(shape), problem.vectors)
            for i in range(size):
                v, w = _combined(inverse, slopes, i), _combined(inverse, changes, i)
                residual[i] = v[0] - real / h * w[0]
                turned[i] = v[1] + 1j * v[2] - pair / h * (w[1] + 1j * w[2])
            first = (residual.reshape(shape) @ by_real).reshape(size)
            others = (turned.reshape(shape) @ by_pair).reshape(size)
            for i in range(size):
                error[i] = 0.0
                for j in range(3):
                    step = basis[j, 0] * first[i] + basis[j, 1] * others[i].real
                    step += basis[j, 2] * others[i].imag
                    changes[j, i] += step
                    error[i] += abs(step)
                new[i] = now[i] + changes[2, i]
            moved, count = run.excess(error.reshape(shape), new.reshape(shape)), count + 1
            if not moved < (before if count != 2 else 100 * before):  # tangents lag by one round
                break
            is_solved = moved < 1e-4 * enough or (
                count > 1 and moved < before and moved * moved < enough * (before - moved)
            )
            before = moved
        if not is_solved:
            wanted, is_stale = 0.4 * abs(h), True
            continue
        _set_sum(residual, slopes[3], cubic[0], -1 / h, changes, 3)
        excess = run.excess(residual.reshape(shape) @ by_real, new.reshape(shape))
        growth = min(max(0.9 * (excess + 1e-9) ** -0.25, 0.2), 8.0)
        wanted, is_stale = abs(h) * (1.0 if 1 < growth < 1.3 else growth), count > 3
        if excess <= 1:
            for j in range(3):
                _set_sum(last[j], zeros, cubic[j], 1.0, changes, 3)
            last_h = h
            run.accept(f, later, new.reshape(shape))
    return run.outcome()


def _combined(matrix: Array, rows: Array, i: int) -> tuple[Any, ...]:
    """Return a matrix of order 3 times a column."""
    a, b, c = rows[0, i], rows[1, i], rows[2, i]
    return tuple([matrix[j, 0] * a + matrix[j, 1] * b + matrix[j, 2] * c for j in (0, 1, 2)])


def _algorithm(scheme: Function, set_slopes: Function) -> Function:
    def integrator(f: Calls, *given: Any) -> Any:
        return scheme(set_slopes, f, given)

    return integrator


# By whether the problem is stiff, and whether the passes are of reverse mode.
INTEGRATORS = {
    (is_stiff, is_reverse): _algorithm(scheme, set_slopes)
    for is_stiff, scheme in ((False, _explicit), (True, _implicit))
    for is_reverse, set_slopes in ((False, _by_tangents), (True, _by_equations))
}
