"""Initial value problems.

SciPy's solver gives the value, and makes the only calls of the user's function that have effects.
First derivatives come from a compiled integrator (`trajectories`). Second derivatives, and those of
a function that does not compile, come from interpreted steps (`stepping`).
"""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy import integrate

from s2sad.rules.common import Array, as_array, flattened, held, inexact, unsupported
from s2sad.rules.directives import stop_gradient, variation
from s2sad.rules.embedded import Model, compiled_constant, compiled_variation, with_stand_in
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.samples import positive, real
from s2sad.rules.scipy import compiled_integrals  # noqa: F401  (registers definitions)
from s2sad.rules.scipy.implicit import jacobian, on_solution
from s2sad.rules.scipy.linearisation import event_slopes, values_at
from s2sad.rules.scipy.primal_solutions import (
    STEADY_METHODS,
    PrimalSolution,
    call_odeint,
    call_solve_ivp,
    real_parts,
)
from s2sad.rules.scipy.stepping import Integration, moved
from s2sad.rules.scipy.trajectories import slopes_at, solution
from s2sad.rules.sensitivity import varies

RATE = real(positive())


def _changes(
    f: Function, t0: Array, y0: Array, times: Array, primal: PrimalSolution, options: dict[str, Any]
) -> Array:
    """Return zeros, with the derivatives of the state at each of some fixed times."""
    changes = _compiled_changes(
        partial(slopes_at, primal, times), f, _at_fixed_start(f, t0, y0), primal
    )
    if changes is None:
        states = Integration(f, t0, y0, times, options).states()
        changes = variation(np.array([states[t] for t in times.tolist()]))
    return changes


def _compiled_changes(derive: Function, f: Function, start: Array, primal: PrimalSolution) -> Array:
    """Return those changes from a compiled integrator, or None. That takes real numbers only."""
    point, n = (0.0, primal.states[0]), len(start)
    if len(point[1]) == n:
        return compiled_variation(derive, f, point, start)

    def in_reals(t: Array, parts: Array) -> Array:
        return real_parts(f(t, parts[:n] + 1j * parts[n:]))

    changes = compiled_variation(derive, in_reals, point, real_parts(start))
    return None if changes is None else changes[:, :n] + 1j * changes[:, n:]


def _shifted(f: Function, times: Array, states: Array, lapses: Array) -> Array:
    """Follow states at fixed times over lapses that are zero, but vary."""
    slopes = compiled_constant(partial(values_at, times, states), f, 0.0, held(_first, states))
    if slopes is not None:
        return states + lapses[:, None] * slopes
    return np.array([moved(f, t, states[k], lapses[k]) for k, t in enumerate(times.tolist())])


def _first(states: Array) -> Array:
    return np.array(states[0])


def _at_varying_times(f: Function, times: Array, states: Array) -> Array:
    """Return the states that were found at the values of some times, as those times vary."""
    return _shifted(f, stop_gradient(times), states, variation(times)) if varies(times) else states


def _at_fixed_start(f: Function, t0: Array, y0: Array) -> Array:
    """Return the state at the fixed time that equals the start, which may vary."""
    if not varies(t0):
        return y0
    times = np.array([t0], float)
    return _shifted(f, stop_gradient(times), y0[None], -variation(times))[0]


def _event_time(f: Function, event: Function, t: float, y: Array) -> Array:
    def of_a_vector(where: Array) -> Array:
        return inexact(flattened(event(where[0], where[1:])))

    def equation(lapse: Array) -> Array:
        return flattened(event(t + lapse[0], moved(f, t, y, lapse[0])))

    where = held(np.append, t, y)
    slopes = compiled_constant(partial(values_at, [t], [y]), f, 0.0, where[1:])
    if slopes is not None:
        derive = partial(event_slopes, where, slopes[0])
        if (lapse := compiled_variation(derive, of_a_vector, (where,), y)) is not None:
            return t + lapse[0]
    return t + on_solution(equation, np.zeros(1), held(jacobian, equation, np.zeros(1)))[0]


class Trajectory:
    """Stands in for SciPy's dense output. On each step its derivatives follow a polynomial."""

    def __init__(self, path: Any, times: Array, changes: Array) -> None:
        self._path, self._ends = path, times[:, [0, -1]]
        self._fit = np.linalg.inv(np.vander(_extrema(times.shape[1]), increasing=True))
        self._table = np.reshape(held(path, times.ravel()).T + changes, (*times.shape, -1))

    def __call__(self, t: Array) -> Array:
        times, (starts, stops) = flattened(t), self._ends.T
        sign = np.sign(stops[-1] - starts[0])
        k = np.maximum(np.searchsorted(sign * starts, sign * times) - 1, 0)
        u = (2 * times - starts[k] - stops[k]) / (stops[k] - starts[k])
        weights = u[:, None] ** np.arange(len(self._fit)) @ self._fit
        change = variation(np.einsum("tj,tjn->nt", weights, self._table[k]))
        return held(self._path, t) + (change if np.ndim(t) else change[:, 0])

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        unsupported(f"{name} of the dense output of solve_ivp")


def _extrema(count: int) -> Array:
    """Return Chebyshev's points from -1 to 1."""
    return -np.cos(np.linspace(0, np.pi, count))


def _subdivided(steps: Array, method: Any) -> Array:
    """Return enough times on each step to fix the polynomial that SciPy has there."""
    shares = (1 + _extrema(6 if method in ("RK23", "RK45", "Radau", "BDF") else 8)) / 2
    return steps[:-1, None] * (1 - shares) + steps[1:, None] * shares


def _decay(t: float, y: Array, rate: Array) -> Array:
    return np.sin(t) - rate * y * y


def _halved(t: float, y: Array, rate: Array) -> Array:
    return y[0] - 0.9


TIGHT = {"rtol": 1e-11, "atol": 1e-12}


@composite(
    integrate.solve_ivp,
    examples=[
        example(_decay, (0, 1), [1], "DOP853", [0.3, 1], events=_halved, args=(RATE,), **TIGHT)
    ],
)
def solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Array,
    method: Any = "RK45",
    t_eval: Array = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    extra, (t0, end) = () if args is None else tuple(args), t_span
    f = _right_side(fun, extra, "t, columns" if vectorized else "t, y")
    start, given, found = inexact(as_array(y0)), (t_span, y0, method, t_eval, dense_output), None
    is_only_function = not (events or vectorized or "jac" in options)
    if is_only_function and method in STEADY_METHODS and start.dtype == float and start.ndim == 1:
        found = with_stand_in(partial(_solve_compiled, given, options), f, 0.0, start)
    run, primal = found or held(call_solve_ivp, (fun, *given, events, vectorized, args), options)
    events = [] if events is None else [events] if callable(events) else events
    settings = {"method": method, **{k: options[k] for k in primal.options}}
    if callable(settings.get("jac")):
        settings["jac"] = _bound(settings["jac"], extra)
    fixed = np.concatenate([run.t, *(run.t_events or [])])
    if dense_output:
        inner, changes = _dense_changes(f, t0, start, fixed, run.sol, primal, settings)
        run["sol"] = Trajectory(run.sol, inner, changes[len(fixed) :])
    elif len(fixed):
        changes = _changes(f, t0, start, fixed, primal, settings)
    times = np.array(run.t if t_eval is None else as_array(t_eval)[: len(run.t)], float)
    if t_eval is None:
        times[0], times[-1] = t0, end if run.status == 0 else times[-1]
    count = len(times)
    for k, event in enumerate(events):
        if found := run.t_events[k].tolist():
            states = run.y_events[k] + changes[count : count + len(found)]
            count += len(found)
            equation = _bound(event, extra)
            at = np.array([_event_time(f, equation, t, states[j]) for j, t in enumerate(found)])
            run.t_events[k], run.y_events[k] = at, _at_varying_times(f, at, states)
            if t_eval is None and run.status == 1 and found[-1] == run.t[-1]:
                times[-1] = at[-1]
    if len(times):
        run["t"], run["y"] = times, _at_varying_times(f, times, run.y.T + changes[: len(times)]).T
    return run


def _solve_compiled(given: tuple[Any, ...], options: dict[str, Any], f: Function) -> Any:
    return call_solve_ivp((lambda t, y: f(float(t), y), *given), options)


def _dense_changes(
    f: Function, t0: Array, y0: Array, fixed: Array, path: Any, primal: PrimalSolution, options: Any
) -> tuple[Array, Array]:
    """Return times inside steps that resolve the derivatives, and `_changes` at all the times."""
    inner: list[Array] = []
    derive = partial(_dense_slopes, primal, fixed, options["method"], inner)
    changes = _compiled_changes(derive, f, _at_fixed_start(f, t0, y0), primal)
    if changes is not None:
        return inner[0], changes
    integration, mesh = Integration(f, t0, y0, np.asarray(path.ts), options), primal.times
    times = _subdivided(np.array(list(integration.states())), options["method"])
    finer = np.union1d(times, fixed).tolist()
    states = integration.run(finer if mesh[-1] >= mesh[0] else finer[::-1])[0]
    return times, variation(np.array([states[t] for t in np.append(fixed, times).tolist()]))


def _dense_slopes(
    primal: PrimalSolution, fixed: Array, method: Any, inner: Any, model: Model
) -> Array:
    inner.append(_subdivided(solution(primal, primal.times, model).mesh, method))
    return slopes_at(primal, np.append(fixed, inner[0]), model)


def _right_side(fun: Function, args: tuple[Any, ...], order: str) -> Function:
    """Return the user's function as one from a time and a vector to a vector."""
    if order == "y, t":
        return lambda t, y: inexact(flattened(fun(y, t, *args)))
    if order == "t, columns":
        return lambda t, y: inexact(flattened(fun(t, y[:, None], *args)))
    return lambda t, y: inexact(flattened(fun(t, y, *args)))


def _bound(event: Function, args: tuple[Any, ...]) -> Function:
    return lambda t, y: event(t, y, *args)


@composite(
    integrate.odeint,
    examples=[example(_decay, [1], [0, 0.3, 1], (RATE,), tfirst=True, **TIGHT)],
)
def odeint(
    func: Function, y0: Array, t: Array, args: Any = (), *, tfirst: bool = False, **options: Any
) -> Array:
    f = _right_side(func, args, "t, y" if tfirst else "y, t")
    found, report, primal = held(call_odeint, func, y0, t, args, tfirst, options)
    times, start = np.asarray(t, float), np.array(flattened(y0), float)
    changes = _changes(f, times[0], start, primal.times, primal, primal.options)
    states = _at_varying_times(f, times, found + changes)
    return (states, report) if options.get("full_output") else states
