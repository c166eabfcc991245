"""Initial value problems.

SciPy's solver gives the value. Its derivatives come from a fixed scheme on the mesh that the
solver chose, which calls the user's function again where the compiler can see it.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from scipy import integrate

from s2sad.rules.common import (
    Array,
    as_array,
    flattened,
    held,
    inexact,
    refuse,
    unsupported,
)
from s2sad.rules.directives import stop_gradient
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.samples import positive, real
from s2sad.rules.scipy.implicit import jacobian, on_solution, variation

RATE = real(positive())


def _explicit_step(f: Function, scheme: Any, t: float, h: float, y: Array) -> Array:
    slopes = np.zeros((scheme.n_stages, len(y)), y.dtype)
    for i in range(scheme.n_stages):
        slopes[i] = f(t + scheme.C[i] * h, y + h * (scheme.A[i, :i] @ slopes[:i]))
    return y + h * (scheme.B @ slopes)


# The stages of Radau's method of order 5, and the weights that integrate from 0 to each.
STAGES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0])
POWERS = np.vander(STAGES, increasing=True)
WEIGHTS = POWERS * STAGES[:, None] / [1, 2, 3] @ np.linalg.inv(POWERS)


def _implicit_step(f: Function, path: Function, t: float, h: float, y: Array) -> Array:
    times = t + h * STAGES
    states = held(path, times).T

    def equations(flat: Array) -> Array:
        stages = np.reshape(flat, states.shape)
        slopes = np.array([f(times[i], stages[i]) for i in range(3)])
        return flattened(stages - y - h * (WEIGHTS @ slopes))

    flat = states.flatten()
    return on_solution(equations, flat, held(jacobian, equations, flat))[-len(y) :]


def _moved(f: Function, t: float, y: Array, lapse: Array) -> Array:
    """Follow the solution over a lapse of time that is zero, but may vary."""
    return y + lapse * f(t + lapse / 2, y + lapse / 2 * f(t, y))


def _mesh(f: Function, t0: float, y0: Array, times: Array, options: dict[str, Any]) -> Any:
    """Return the steps, the solution between them, and whether the solver needed a Jacobian.

    A solution at rest lets the steps grow past what its derivatives allow, so those of a
    neighbouring solution are taken where they are the finer.
    """
    span = t0, times[np.argmax(np.abs(times - t0))]
    run = integrate.solve_ivp(f, span, y0, dense_output=True, **options)
    if not run.success:
        refuse(
            "cannot differentiate an integration that failed",
            run.message,
            "Try another method, or a shorter span.",
        )
    with np.errstate(all="ignore"):
        near = integrate.solve_ivp(f, span, y0 + 1e-3 * (np.abs(y0) + (y0 == 0)), **options)
    steps = np.union1d(run.t, times)
    if near.success and len(near.t) > 1.5 * len(run.t):
        steps = np.union1d(steps, near.t)
    return (steps if span[1] >= t0 else steps[::-1]).tolist(), run.sol, run.njev + near.njev > 0


def _states(
    f: Function, t0: Array, y0: Array, times: Array, options: dict[str, Any]
) -> dict[float, Array]:
    """Return the state at each of some fixed times, with its derivatives."""
    scheme = options.get("method", "RK45")
    scheme = getattr(integrate, scheme) if isinstance(scheme, str) else scheme
    start = float(stop_gradient(t0))
    mesh, path, is_stiff = held(_mesh, f, start, y0, times, options)
    if scheme is integrate.LSODA and not is_stiff:
        scheme = integrate.DOP853
    y = _moved(f, start, y0, -variation(t0))
    states = {start: y}
    for t, later in zip(mesh, mesh[1:]):
        if hasattr(scheme, "n_stages"):
            y = _explicit_step(f, scheme, t, later - t, y)
        else:
            y = _implicit_step(f, path, t, later - t, y)
        y = states[later] = held(path, later) + variation(y)
    return states


def _variations(f: Function, states: dict[float, Array], times: Array) -> Array:
    fixed = stop_gradient(times).tolist()
    rows = [_moved(f, t, states[t], variation(times[k])) for k, t in enumerate(fixed)]
    return variation(np.array(rows))


def _event_time(f: Function, event: Function, t: float, y: Array) -> Array:
    def equation(lapse: Array) -> Array:
        return flattened(event(t + lapse[0], _moved(f, t, y, lapse[0])))

    return t + on_solution(equation, np.zeros(1), held(jacobian, equation, np.zeros(1)))[0]


class Trajectory:
    """Stands in for SciPy's dense output. On each step its derivatives follow a polynomial."""

    def __init__(self, path: Any, times: Array, states: dict[float, Array]) -> None:
        self._path, self._ends = path, times[:, [0, -1]]
        self._fit = np.linalg.inv(np.vander(_extrema(times.shape[1]), increasing=True))
        self._table = np.array([[states[t] for t in step] for step in times.tolist()])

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


_MESH_OPTIONS = "rtol", "atol", "max_step", "jac", "jac_sparsity", "lband", "uband"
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
    given = method, t_eval, dense_output, events, vectorized, args
    run = held(integrate.solve_ivp, fun, t_span, y0, *given, **options)
    extra, (t0, end) = () if args is None else tuple(args), t_span
    events = [] if events is None else [events] if callable(events) else events

    def f(t: Array, y: Array) -> Array:
        return inexact(flattened(fun(t, y[:, None] if vectorized else y, *extra)))

    if not run.success:
        refuse(
            "cannot differentiate an integration that failed", run.message, "Try another method."
        )
    settings = {name: options[name] for name in _MESH_OPTIONS if name in options}
    if callable(settings.get("jac")):
        settings["jac"] = _bound(settings["jac"], extra)
    inner = _subdivided(np.asarray(run.sol.ts), method) if dense_output else np.zeros(0)
    fixed = np.concatenate([[stop_gradient(t0)], run.t, inner.ravel(), *(run.t_events or [])])
    states = _states(f, t0, inexact(as_array(y0)), fixed, {"method": method, **settings})
    if dense_output:
        run["sol"] = Trajectory(run.sol, inner, states)
    times = np.array(run.t if t_eval is None else as_array(t_eval)[: len(run.t)], float)
    if t_eval is None:
        times[0], times[-1] = t0, end if run.status == 0 else times[-1]
    for k, event in enumerate(events):
        found = run.t_events[k].tolist()
        if found:
            at = np.array([_event_time(f, _bound(event, extra), t, states[t]) for t in found])
            run.t_events[k], run.y_events[k] = at, run.y_events[k] + _variations(f, states, at)
            if t_eval is None and run.status == 1 and found[-1] == run.t[-1]:
                times[-1] = at[-1]
    if len(times):
        run["t"], run["y"] = times, run.y + _variations(f, states, times).T
    return run


def _bound(event: Function, args: tuple[Any, ...]) -> Function:
    return lambda t, y: event(t, y, *args)


@composite(
    integrate.odeint,
    examples=[example(_decay, [1], [0, 0.3, 1], (RATE,), tfirst=True, **TIGHT)],
)
def odeint(
    func: Function, y0: Array, t: Array, args: Any = (), *, tfirst: bool = False, **options: Any
) -> Array:
    def f(t: Array, y: Array) -> Array:
        return inexact(flattened(func(t, y, *args) if tfirst else func(y, t, *args)))

    found = held(integrate.odeint, func, y0, t, args, tfirst=tfirst, **options)
    times = np.asarray(t, float)
    settings = {name: options.get(name) or 1.49012e-8 for name in ("rtol", "atol")}
    settings.update(method="LSODA", max_step=options.get("hmax") or np.inf)
    settings.update(lband=options.get("ml"), uband=options.get("mu"))
    states = _states(f, times[0], np.array(flattened(y0), float), stop_gradient(times), settings)
    change = _variations(f, states, times)
    return (found[0] + change, found[1]) if isinstance(found, tuple) else found + change
