"""Calls SciPy's solvers of initial value problems, and records the steps that they take."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import integrate

from s2sad.rules.common import Array, refuse
from s2sad.rules.registry import Function

_EXPLICIT, _IMPLICIT = ("RK23", "RK45", "DOP853"), ("Radau", "BDF")
STEADY_METHODS = *_EXPLICIT, *_IMPLICIT  # whose results hardly depend on rounding
METHODS = *STEADY_METHODS, "LSODA"
_MESH_OPTIONS = "rtol", "atol", "max_step", "jac", "jac_sparsity", "lband", "uband"


class PrimalSolution(NamedTuple):
    """What SciPy has reported: the `states` at `times`, in order, and how it got them."""

    times: Array
    states: Array
    scheme: str  # "RK45" or another explicit one; or "auto" or "stiff" if `times` is not its mesh
    options: dict[str, Any]
    steps: int
    jacobians: int


def real_parts(z: Array) -> Array:
    """Return the real parts of a state, and then the imaginary ones."""
    return np.concatenate((np.real(z), np.imag(z)), axis=-1)


def refuse_failure(message: str) -> NoReturn:
    advice = "Try another method, or a shorter span."
    refuse("cannot differentiate an integration that failed", message, advice)


def call_solve_ivp(
    given: tuple[Any, ...], options: dict[str, Any], fail: Function = refuse_failure
) -> tuple[Any, PrimalSolution]:
    """Call `solve_ivp`, and note the steps that it takes."""
    fun, t_span, y0, method, t_eval, dense_output, *more = given
    scheme = getattr(integrate, method) if method in METHODS else None
    steps: list[tuple[float, Array]] = []
    if scheme and t_eval is not None and not dense_output:
        method, options = _noting(scheme), {**options, "steps": steps}
    run = integrate.solve_ivp(fun, t_span, y0, method, t_eval, dense_output, *more, **options)
    if not run.success:
        fail(run.message)
    if steps:
        times, states = map(np.array, zip(*steps))
    elif t_eval is None:
        times, states = run.t.copy(), run.y.T.copy()
    elif dense_output:
        times, states = np.array(run.sol.ts), run.sol(run.sol.ts).T.copy()
    else:  # a solver of the user's own
        times = np.append(float(t_span[0]), run.t)
        states = np.array([y0, *np.transpose(run.y)])
    kind = given[3] if given[3] in _EXPLICIT else "auto"
    if run.njev or given[3] in _IMPLICIT:
        kind = "stiff"
    settings = {name: options[name] for name in _MESH_OPTIONS if name in options}
    if np.iscomplexobj(states):
        states = real_parts(states)
        if np.ndim(settings.get("atol", 0)):
            settings["atol"] = np.tile(settings["atol"], 2)
    return run, PrimalSolution(times, states, kind, settings, len(times), int(run.njev))


@cache
def _noting(scheme: Any) -> Any:
    """Return a class of solvers that add each time and state to a list."""

    def start(self: Any, *args: Any, steps: list[Any], **options: Any) -> None:
        scheme.__init__(self, *args, **options)
        self._steps = steps
        steps.append((self.t, self.y.copy()))

    def step(self: Any) -> Any:
        message = scheme.step(self)
        self._steps.append((self.t, self.y.copy()))
        return message

    return type(scheme.__name__, (scheme,), {"__init__": start, "step": step})


def call_odeint(
    func: Function,
    y0: Array,
    t: Array,
    args: Any,
    tfirst: bool,
    options: dict[str, Any],
    fail: Function = refuse_failure,
) -> tuple[Array, Any, PrimalSolution]:
    """Call `odeint`, and note what it reports."""
    asked = {**options, "full_output": True}
    found, report = integrate.odeint(func, y0, t, args, tfirst=tfirst, **asked)
    if "success" not in report["message"] and "Nothing" not in report["message"]:
        fail(report["message"])
    given = {name: options.get(name) for name in ("rtol", "atol")}
    settings = {name: 1.49012e-8 if value is None else value for name, value in given.items()}
    settings.update(method="LSODA", max_step=options.get("hmax") or np.inf)
    settings.update(lband=options.get("ml"), uband=options.get("mu"))
    steps, jacobians = (int(report[name][-1]) if len(found) > 1 else 0 for name in ("nst", "nje"))
    kind = "stiff" if jacobians else "auto"
    return (
        found,
        report,
        PrimalSolution(np.array(t, float), found.copy(), kind, settings, steps, jacobians),
    )
