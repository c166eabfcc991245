"""Quadrature, and initial value problems.

SciPy's solver gives the value. Its derivatives come from a fixed scheme on the mesh that the
solver chose, which calls the user's function again where the compiler can see it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from s2sad.rules.calculus import trapezia, trapezoid
from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    flattened,
    held,
    inexact,
    refuse,
    unsupported,
    with_length,
)
from s2sad.rules.directives import stop_gradient
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.samples import increasing, positive, real, signed
from s2sad.rules.scipy.implicit import as_args, jacobian, on_solution, variation

RATE = real(positive())
composite(integrate.trapezoid, examples=[(signed(2, 5), increasing(5))])(trapezoid)


@composite(integrate.cumulative_trapezoid, examples=[(signed(4, 2), increasing(4), 1, 0, 0)])
def cumulative_trapezoid(
    y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1, initial: Option = None
) -> Array:
    totals = np.cumsum(trapezia(y, x, dx, axis), axis=axis)
    if initial is None:
        return totals
    if initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    return np.concatenate(
        (np.zeros(with_length(totals.shape, axis, 1), totals.dtype), totals), axis
    )


@composite(
    integrate.simpson,
    examples=[
        *[example(signed(2, n), x=[-0.5, real(positive()), 2.5, 3, 4.5, 5][:n]) for n in (2, 5, 6)],
        example(signed(5, 2), dx=RATE, axis=0),
    ],
)
def simpson(y: Array, x: Array = None, *, dx: Array = 1.0, axis: int = -1) -> Array:
    """Correct the trapezia by the curvature of the parabola through each pair of intervals."""
    y = np.moveaxis(inexact(as_array(y)), axis, -1)
    if x is None:
        h = dx * np.ones(y.shape[-1] - 1, np.real(y).dtype)
    else:
        h = np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    bends = np.diff(np.diff(y) / h) / (h[..., 1:] + h[..., :-1])
    excess = np.sum((bends * (h[..., 1:] ** 3 + h[..., :-1] ** 3))[..., ::2], axis=-1)
    if y.shape[-1] % 2 == 0 and y.shape[-1] > 2:
        excess = excess + bends[..., -1] * h[..., -1] ** 3
    return np.sum(trapezia(y, None, h, -1), axis=-1) - excess / 6


def _nodes(f: Function, a: float, b: float, options: dict[str, Any]) -> tuple[Array, Array]:
    """Return a double-exponential rule on each interval that `quad` chose, with its weights."""
    low, high = min(a, b), max(a, b)
    report = integrate.quad(f, low, high, full_output=1, **options)[2]
    starts, stops = [report[name][: report["last"], None] for name in ("alist", "blist")]
    s = np.arange(-28, 29) / 8
    near = 1 / (1 + np.exp(np.pi * np.sinh(np.abs(s))))  # the way to the nearer end, as a share
    t = np.where(s < 0, starts + (stops - starts) * near, stops - (stops - starts) * near)
    w = (stops - starts) * np.pi / 8 * np.cosh(s) * near * (1 - near)
    t, w = [part[(t > starts) & (t < stops)] for part in (t, w)]
    if np.isinf(low) or np.isinf(high):  # quad then works in 1 / (1 + distance)
        t, w = [part[t > 1e-8] for part in (t, w)]
        reach, w = (1 - t) / t, w / t**2
        if np.isinf(low) and np.isinf(high):
            t, w = np.concatenate((-reach, reach)), np.concatenate((w, w))
        else:
            t = low + reach if np.isinf(high) else high - reach
    return t, w if a < b else -w


def _sliver(f: Function, limit: Array, inward: Array) -> Array:
    """Integrate over the way that a limit moves, from just inside, since it may be singular."""
    if np.isinf(limit):
        return 0.0
    return variation(limit) * f(stop_gradient(inward) + variation(limit) / 2)


@composite(
    integrate.quad,
    examples=[
        (lambda t, c: np.exp(-c * t * t), RATE, real(signed()), (RATE,)),
        example(lambda t, c: np.exp(-c * t), 0, np.inf, (RATE,), epsabs=1e-13, epsrel=1e-13),
    ],
)
def quad(func: Function, a: Array, b: Array, args: Any = (), **options: Option) -> Any:
    if any(options.get(name) for name in ("weight", "complex_func", "full_output")):
        unsupported("scipy.integrate.quad with a weight, a complex function or full output")

    def f(t: float) -> Array:
        return func(t, *as_args(args))

    value, error = held(integrate.quad, f, a, b, **options)
    total = size = 0.0
    if a != b:
        nodes, weights = held(_nodes, f, a, b, options)
        for t, w in zip(nodes.tolist(), weights.tolist()):
            term = w * f(t)
            total, size = total + term, size + abs(term)
    if not abs(total - value) <= 1e-6 * size + 10 * error or error > 1e-2 * size + 1e-7:
        refuse(
            "cannot differentiate an integral that did not converge",
            "A second rule on the same intervals gives another value, or the error is large.",
            "Split the range at the difficult points, or change the variable to remove them.",
        )
    nudge = 1e-14 * np.sign(b - a)
    ends = _sliver(f, b, b - nudge * (1 + abs(b))) - _sliver(f, a, a + nudge * (1 + abs(a)))
    return value + float(variation(total) + ends), error


def _explicit_step(f: Function, scheme: Any, t: float, h: float, y: Array) -> Array:
    slopes = np.zeros((scheme.n_stages, len(y)), y.dtype)
    for i in range(scheme.n_stages):
        slopes[i] = f(t + scheme.C[i] * h, y + h * (scheme.A[i, :i] @ slopes[:i]))
    return y + h * (scheme.B @ slopes)


# The stages of Radau's method of order 5, and the weights that integrate from 0 to each.
STAGES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0])
POWERS = np.vander(STAGES, increasing=True)
WEIGHTS = POWERS * STAGES[:, None] / [1, 2, 3] @ np.linalg.inv(POWERS)


def _stage_matrix(f: Function, times: Array, h: float, states: Array) -> Array:
    slopes = np.array([jacobian(lambda y, t: f(t, y), y, t) for t, y in zip(times, states)])
    blocks = np.einsum("ij,jab->iajb", WEIGHTS, slopes)
    return np.eye(states.size) - h * blocks.reshape(states.size, states.size)


def _implicit_step(f: Function, path: Function, t: float, h: float, y: Array) -> Array:
    times = t + h * STAGES
    states = held(path, times).T

    def equations(flat: Array) -> Array:
        stages = np.reshape(flat, states.shape)
        slopes = np.array([f(times[i], stages[i]) for i in range(3)])
        return flattened(stages - y - h * (WEIGHTS @ slopes))

    matrix = held(_stage_matrix, f, times, h, states)
    return on_solution(equations, states.flatten(), matrix)[-len(y) :]


def _moved(f: Function, t: float, y: Array, lapse: Array) -> Array:
    """Follow the solution over a lapse of time that is zero, but may vary."""
    return y + lapse * f(t + lapse / 2, y + lapse / 2 * f(t, y))


def _mesh(f: Function, t0: float, y0: Array, times: Array, options: dict[str, Any]) -> Any:
    """Return the steps, and the solution between them.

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
    return (steps if span[1] >= t0 else steps[::-1]).tolist(), run.sol


def _states(
    f: Function, t0: Array, y0: Array, times: Array, options: dict[str, Any]
) -> dict[float, Array]:
    """Return the state at each of some fixed times, with its derivatives."""
    scheme = options.get("method", "RK45")
    scheme = getattr(integrate, scheme) if isinstance(scheme, str) else scheme
    start = float(stop_gradient(t0))
    mesh, path = held(_mesh, f, start, y0, times, options)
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
    def equation(lapse: Array, y: Array) -> Array:
        return flattened(event(t + lapse[0], _moved(f, t, y, lapse[0])))

    slope = held(jacobian, equation, np.zeros(1), y)
    return t + on_solution(lambda lapse: equation(lapse, y), np.zeros(1), slope)[0]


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
    *,
    events: Any = None,
    args: Any = None,
    **options: Any,
) -> Any:
    if options.get("dense_output") or options.get("vectorized"):
        unsupported("scipy.integrate.solve_ivp with dense output or a vectorized function")
    run = held(
        integrate.solve_ivp, fun, t_span, y0, method, t_eval, events=events, args=args, **options
    )
    extra, (t0, end) = () if args is None else tuple(args), t_span
    events = [] if events is None else [events] if callable(events) else events

    def f(t: Array, y: Array) -> Array:
        return inexact(flattened(fun(t, y, *extra)))

    if not run.success:
        refuse(
            "cannot differentiate an integration that failed", run.message, "Try another method."
        )
    settings: dict[str, Any] = {
        name: options[name] for name in ("rtol", "atol", "max_step") if name in options
    }
    fixed = np.concatenate([[stop_gradient(t0)], run.t, *(run.t_events or [])])
    states = _states(f, t0, inexact(as_array(y0)), fixed, {"method": method, **settings})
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
    if options.get("full_output"):
        unsupported("scipy.integrate.odeint with full output")

    def f(t: Array, y: Array) -> Array:
        return inexact(flattened(func(t, y, *args) if tfirst else func(y, t, *args)))

    values = held(integrate.odeint, func, y0, t, args, tfirst=tfirst, **options)
    times = np.asarray(t, float)
    settings = {name: options.get(name) or 1.49012e-8 for name in ("rtol", "atol")}
    settings.update(method="LSODA", max_step=options.get("hmax") or np.inf)
    states = _states(f, times[0], np.array(flattened(y0), float), stop_gradient(times), settings)
    return values + _variations(f, states, times)
