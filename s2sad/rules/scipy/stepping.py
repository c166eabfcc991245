"""The derivatives of a solution, of any order, from steps that the interpreter follows.

A fixed scheme calls the user's function again. It starts on the mesh which the solver chose, and
splits steps if the derivative of the scheme's error estimate is too large.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import integrate

from s2sad.rules.common import Array, derivative_order, flattened, held, refuse
from s2sad.rules.directives import stop_gradient, variation
from s2sad.rules.registry import Function
from s2sad.rules.scipy.implicit import jacobian, on_solution
from s2sad.rules.scipy.nodes import vanishing_integral
from s2sad.rules.scipy.primal_solutions import refuse_failure
from s2sad.rules.scipy.slopes import solved
from s2sad.rules.scipy.tangents import CUBIC, STAGES, WEIGHTS
from s2sad.rules.sensitivity import Gauge, following, gauge_of, varies

MOST_SPLITS, MOST_ROUNDS = 20_000, 5


class _Tableau(NamedTuple):
    """An explicit scheme. The rows of `weights` give a step and an estimate of its error."""

    nodes: Array
    matrix: Array
    weights: Array


@cache
def _tableau(scheme: Any) -> _Tableau:
    if hasattr(scheme, "E5"):  # DOP853, whose estimate needs no further stage
        return _Tableau(scheme.C, scheme.A, np.array([scheme.B, scheme.E5[:-1]]))
    matrix = np.zeros((scheme.n_stages + 1,) * 2)
    matrix[:-1, : scheme.A.shape[1]], matrix[-1, :-1] = scheme.A, scheme.B
    return _Tableau(np.append(scheme.C, 1), matrix, np.array([matrix[-1], scheme.E]))


def _explicit_step(f: Function, tableau: _Tableau, t: float, h: float, y: Array) -> Array:
    """Return the change of the state, and an estimate of its error."""
    nodes, matrix, weights = tableau
    slopes = np.zeros((len(nodes), len(y)), y.dtype)
    for i in range(len(nodes)):
        slopes[i] = f(t + nodes[i] * h, y + h * (matrix[i, :i] @ slopes[:i]))
    return (h * weights) @ slopes


def _implicit_step(f: Function, path: Function, t: float, h: float, y: Array) -> Array:
    times = t + h * STAGES
    states = held(path, times).T

    def equations(flat: Array) -> Array:
        stages = np.reshape(flat, states.shape)
        slopes = np.array([f(times[i], stages[i]) for i in range(3)])
        return flattened(stages - y - h * (WEIGHTS @ slopes))

    flat = states.flatten()
    slopes = held(jacobian, equations, flat)
    changes = np.reshape(on_solution(equations, flat, slopes), states.shape) - y
    error = variation(0.275 * (h * f(t, y) - CUBIC[0] @ changes))  # as in Radau's own estimate
    for _ in range(2):  # the step damps stiff components, so they are no error
        error = solved(np.concatenate((error, error, error)), slopes, False)[-len(y) :]
    return np.array([changes[-1], error])


def moved(f: Function, t: Array, y: Array, lapse: Array) -> Array:
    """Follow the solution over a lapse of time that is zero, but may vary."""

    def iterate(lapse: Array, order: int) -> Array:  # each of Picard's iterations gains an order
        if not order:
            return y
        return y + vanishing_integral(lambda u: f(t + u, iterate(u, order - 1)), lapse, order)

    return iterate(lapse, derivative_order()) if varies(lapse) else y


def _started(f: Function, t0: Array, y0: Array) -> Array:
    """Return the state at the fixed time that equals the start, which may vary."""
    return moved(f, t0, y0, -variation(t0))


def _mesh(f: Function, t0: float, y0: Array, times: Array, options: dict[str, Any]) -> Any:
    """Return the steps, the solution between them, and whether the solver needed a Jacobian.

    A solution at rest lets the steps grow past what its derivatives allow, so those of a
    neighbouring solution are taken where they are the finer.
    """
    span = t0, times[np.argmax(np.abs(times - t0))]
    run = integrate.solve_ivp(f, span, y0, dense_output=True, **options)
    if not run.success:
        refuse_failure(run.message)
    with np.errstate(all="ignore"):
        near = integrate.solve_ivp(f, span, y0 + 1e-3 * (np.abs(y0) + (y0 == 0)), **options)
    steps = np.union1d(run.t, times)
    if near.success and len(near.t) > 1.5 * len(run.t):
        steps = np.union1d(steps, near.t)
    return (steps if span[1] >= t0 else steps[::-1]).tolist(), run.sol, run.njev + near.njev > 0


def _are_resolved(
    gauge: Gauge, mark: int, states: Array, errors: Array, weights: Array, tolerance: float
) -> tuple[bool, Array]:
    """Tell whether each variable's errors are small beside its sizes, and return those per step.

    The measures are random, so sizes are drawn again while some may be small by chance. Among
    thousands of variables, a few always are.
    """
    wrong = np.hypot(*[gauge.sizes(errors, np.outer([0, 1], weights), mark, k) for k in range(2)])
    sizes = np.zeros_like(wrong)
    for draw in range(2, 14):
        sizes = np.maximum(sizes, np.nan_to_num(gauge.sizes(states, weights, mark, draw), posinf=0))
        sizes = np.maximum(sizes, 1e-12 / tolerance * np.max(sizes, initial=1))  # for rounding
        is_over = np.isfinite(wrong) & (wrong > 2**0.5 * tolerance * sizes)
        if not np.any(is_over) or (draw >= 5 and np.mean(is_over) > 0.01):
            break
    return not np.any(is_over), sizes / len(states) ** 0.5


class Integration:
    """The derivatives of one solution, which SciPy's `path` gives."""

    def __init__(
        self, f: Function, t0: Array, y0: Array, times: Array, options: dict[str, Any]
    ) -> None:
        scheme = options.get("method", "RK45")
        scheme = getattr(integrate, scheme) if isinstance(scheme, str) else scheme
        self.mesh, self.path, is_stiff = held(
            _mesh, f, float(stop_gradient(t0)), y0, times, options
        )
        if scheme is integrate.LSODA and not is_stiff:
            scheme = integrate.DOP853
        if hasattr(scheme, "n_stages"):
            self.step = partial(_explicit_step, f, held(_tableau, scheme))
        else:
            self.step = partial(_implicit_step, f, self.path)
        self.gauge = gauge_of(f, t0, y0)
        self._function = partial(_started, f, t0, y0)  # all that the interpreter sees it reach
        self.weights, self.tolerance = held(_norm_for, scheme, self.path, self.mesh, options)

    def run(self, mesh: list[float], bound: float | None = None) -> tuple[dict[float, Array], Any]:
        """Return the state at each time, and what each step gave.

        With a `bound`, a step is split until the followed derivative of its error is within that.
        """
        t, ahead, steps = mesh[0], mesh[:0:-1], list[Array]()
        states = {t: self._function()}
        while ahead:
            later = ahead[-1]
            step = self.step(t, later - t, states[t])
            if bound and (between := held(self.splits, t, later, step, bound)):
                ahead += between
                if len(steps) + len(ahead) > 10 * len(self.mesh) + MOST_SPLITS:
                    _refuse_unresolved()
            else:
                y = states[t] + step[0]
                states[later] = y + held(self.offset, later, y)
                steps.append(step)
                t = ahead.pop()
        return states, steps

    def offset(self, t: float, y: Array) -> Array:
        return self.path(t) - y

    def splits(self, t: float, later: float, step: Array, bound: float) -> list[float]:
        """Return the times that are to divide a step, the last first."""
        excess = self.gauge.followed_size(step, np.outer([0, 1], self.weights)) / bound
        if not 1 < excess < np.inf or abs(later - t) < 1e-13 * max(abs(t), abs(later)):
            return []
        count = int(min(2 + 1.2 * excess**0.2, 12))
        return np.linspace(later, t, count, endpoint=False)[1:].tolist()  # type: ignore[no-any-return]

    def states(self) -> dict[float, Array]:
        """Return the state at each time of a mesh that resolves its derivatives."""
        gauge, mark = self.gauge, self.gauge.mark()
        states, steps = self.run(self.mesh)
        for k in range(MOST_ROUNDS):
            if not steps:
                return states
            tables = np.array(list(states.values())), np.array(steps)
            is_resolved, sizes = held(
                _are_resolved, gauge, mark, *tables, self.weights, self.tolerance
            )
            if is_resolved:
                return states
            mark, bound = gauge.mark(), self.tolerance / 8 / 4**k
            states, steps = following(gauge, sizes, partial(self.run, list(states), bound))
        _refuse_unresolved()


def _norm_for(scheme: Any, path: Any, mesh: Any, options: dict[str, Any]) -> tuple[Array, float]:
    """Return the weights of the components, and the relative error that a derivative may have.

    That is some thirty times the solver's own, or more where the estimate is of a far lower order.
    """
    rtol = float(np.clip(np.max(options.get("rtol", 1e-3)), 1e-13, 1))
    sizes = np.max(np.abs(path(mesh)), axis=1) + np.asarray(options.get("atol", 1e-6)) / rtol
    is_sharp = hasattr(scheme, "n_stages") and not hasattr(scheme, "E5")
    tolerance = 30 * rtol if is_sharp else rtol ** (2 / 3)
    return 1 / np.where(sizes > 0, sizes, 1), float(np.clip(tolerance, 1e-8, 1e-2))


def _refuse_unresolved() -> NoReturn:
    refuse(
        "cannot differentiate an integration whose derivative does not converge",
        "Its error stays large, however the steps are split.",
        "Smooth the right side, or integrate in parts between the times at which it jumps.",
    )
