"""Hold every elementwise rule against mpmath, to second order, in double and single precision.

The points are zero, one, ties, huge and tiny numbers, and both sides of each branch cut. A point
counts if the library's own value is finite and accurate there.
"""

import cmath
import math
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import exact_special_functions  # noqa: F401
import numpy as np
import pytest
from exact_derivatives import Exact
from exact_functions import REFERENCES
from test_every_rule import RULES, name_of

import s2sad
from s2sad.rules.numpy.elementary import digamma
from s2sad.rules.registry import Elementwise, missing_rules

WEIGHT = 0.6 + 0.8j  # of a complex result
# The tolerances of a value, a slope and a curvature.
TOLERANCES = {np.float64: (1e-11, 1e-9, 1e-7), np.float32: (1e-5, 1e-4, 1e-3)}
ELEMENTWISE = [rule for rule in RULES if isinstance(rule, Elementwise)]
_exact = {}


class Route(NamedTuple):
    order: int
    dtype: type = np.float64
    backend: str = "numpy"
    on_arrays: bool = True
    disabled: str = ""


ROUTES = {
    "double": Route(2),
    "single": Route(2, np.float32),
    "numbers": Route(1, on_arrays=False),
    "native": Route(1, backend="native"),
    "dispatched": Route(2, disabled="promote"),
}


def is_scipys(rule):
    return ".scipy." in rule.partials.__module__


def takes_arrays(function):
    builtin = getattr(function, "__module__", None) in ("math", "cmath", "builtins")
    return function in (abs, pow) or not (
        builtin or function in (s2sad.runtime.real_power, digamma)
    )


def typed(x, dtype):
    """Return a Python number as a NumPy one of this precision."""
    if isinstance(x, int):
        return np.int64(x)
    return (np.result_type(dtype, 1j).type if isinstance(x, complex) else dtype)(x)


def usable_points(function, dtype):
    """Return the exact function at each point that counts, grouped by the kinds of arguments."""
    reference, groups = REFERENCES[function], defaultdict(dict)
    for point in reference.points:
        numbers = [typed(x, dtype) for x in point]
        args = tuple(x.item() for x in numbers)
        try:
            value = np.asarray(function(*(numbers if takes_arrays(function) else args))).item()
        except (ArithmeticError, TypeError, ValueError):
            continue
        is_kept = all(a == x or 0 < abs(a) < math.inf for a, x in zip(args, point))
        turns_complex = function is pow and isinstance(value, complex)
        if cmath.isfinite(value) and is_kept and not turns_complex:
            key = reference.function, repr(args), isinstance(value, complex), f"{value:.3g}"
            exact = _exact.get(key) or _exact.setdefault(key, Exact(key[0], args, value))
            exact.value = value
            if exact.has_value(TOLERANCES[dtype][0]):
                groups[tuple(map(type, args))][key] = exact
    return [list(group.values()) for group in groups.values()]


def derivatives(function, points, varied, route):
    """Return the derivative at each point, by each argument or by each pair of them."""

    def objective(*args):
        return np.sum(function(*args))

    def weighted(*args):
        return np.sum(np.real(np.conj(WEIGHT) * function(*args)))

    def evaluate(transformed, **keywords):
        if is_whole:
            return transformed(*columns, **keywords)
        return np.transpose([transformed(*exact.args, **keywords) for exact in points])

    is_whole = route.on_arrays and takes_arrays(function)
    rows = [[typed(x, route.dtype) for x in exact.args] for exact in points]
    columns, scalar = list(map(np.array, zip(*rows))), objective if points[0].is_real else weighted
    gradient = s2sad.grad(scalar, varied, backend=route.backend)
    found = {(k,): slope for k, slope in zip(varied, evaluate(gradient))}
    explanation = str(gradient.explain(*(columns if is_whole else points[0].args)))
    assert ("is interpreted" in explanation) == bool(route.disabled), explanation
    product = s2sad.hvp(scalar, varied, backend=route.backend)
    for j in varied if route.order > 1 else ():
        tangent = [np.full_like(columns[k], k == j) for k in varied]
        tangent = tangent if is_whole else [part[0].item() for part in tangent]
        row = evaluate(product, tangent=tuple(tangent))
        found |= {(j, k): curvature for k, curvature in zip(varied, row)}
    return found


def rounding(exact, found, by, varied, dtype, normwise):
    """Return the error that rounding the other derivatives at the same point would explain."""
    sizes = {k: abs(exact.args[k]) for k in varied}
    known = {key: abs(value) for key, value in found.items() if np.isfinite(value)}
    scale = 0.0
    if normwise:
        scale = max(known.get((k,), 0) * max(sizes[k], 1) for k in varied if sizes[k] < math.inf)
        scale /= math.prod(min(sizes[k], 1e300) or 1 for k in by)
    if len(by) == 2:
        scale += max(known.get((i,), 0) / max(sizes[k], 1) for i, k in (by, by[::-1]))
        scale += max((value for key, value in known.items() if len(key) == 2), default=0)
    return 1e3 * float(np.finfo(dtype).eps) * scale


def seen(exact, k, slope):
    """Return the gradient by one argument that a derivative makes."""
    gradient = slope if exact.is_real else WEIGHT * slope.conjugate()
    return gradient if isinstance(exact.args[k], complex) else gradient.real


def faults_at(exact, found, varied, dtype, normwise):
    """The square of an argument must be a float for its curvature to be asked for."""
    root = math.sqrt(np.finfo(dtype).max)
    is_moderate = all(x == 0 or 1 / root < abs(x) < root for x in exact.args)
    for by, value in found.items():
        if len(by) == 1 or is_moderate:
            floor = rounding(exact, found, by, varied, dtype, normwise)
            tolerance, part = TOLERANCES[dtype][len(by)], partial(seen, exact, by[-1])
            yield exact.fault(value, tuple(sorted(by)), varied, dtype, tolerance, floor, part)


def cases():
    """Of the functions that share a rule, one is tried on every route, and the others on one.

    SciPy's rules are long, so their curvature is tried only once.
    """
    seen = set()
    for rule in sorted(ELEMENTWISE, key=lambda rule: not takes_arrays(rule.function)):
        is_first = rule.partials not in seen
        seen.add(rule.partials)
        for name, route in ROUTES.items():
            applies = takes_arrays(rule.function) or name in ("double", "native", "dispatched")
            if name == "double" or (is_first and applies):
                is_quick = is_first and name in ("double", "single") and not is_scipys(rule)
                label = f"{name_of(rule.function).lstrip('._')}-{name}"
                marks = () if is_quick else pytest.mark.slow
                if is_scipys(rule) and name != "double":
                    route = route._replace(order=1)
                yield pytest.param(rule.function, route, marks=marks, id=label)


def test_every_elementwise_rule_has_a_reference():
    assert missing_rules("scipy.special") is None
    assert [name_of(rule.function) for rule in ELEMENTWISE if rule.function not in REFERENCES] == []


@pytest.mark.parametrize(("function", "route"), list(cases()))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_rule_agrees_with_mpmath(function, route, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", route.disabled)
    reference, groups, faults = REFERENCES[function], usable_points(function, route.dtype), []
    assert sum(map(len, groups)) >= min(4, len(reference.points))
    for points in groups:
        varied = tuple(k for k, x in enumerate(points[0].args) if not isinstance(x, int))
        found = derivatives(function, points, varied, route)
        for k, exact in enumerate(points):
            here = {by: values[k].item() for by, values in found.items()}
            faults += faults_at(exact, here, varied, route.dtype, reference.normwise)
    assert not any(faults), "\n".join(filter(None, faults))
