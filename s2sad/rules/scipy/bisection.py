"""The first derivatives of an integral, from a compiled rule that halves its spans as needed."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from s2sad.rules.common import Array
from s2sad.rules.embedded import Calls, Model
from s2sad.rules.registry import Function
from s2sad.rules.scipy.discontinuities import has_moving_jump, has_tie
from s2sad.rules.scipy.nodes import FEJER
from s2sad.support.errors import CannotCompile

MOST_SPLITS = 300


class Quadrature(NamedTuple):
    """What `quad` has found. Its spans run from `starts` to `stops`; None is the whole range."""

    a: float
    b: float
    value: float
    error: float
    options: dict[str, Any]
    starts: Array = None
    stops: Array = None


def integral_slopes(found: Quadrature, model: Model) -> Array:
    """Return the tangents of an integral, whose starts are its limits, as a column."""
    a, b, options, spans = float(found.a), float(found.b), found.options, found[-2:]
    if found.starts is None:
        ends = np.sort([[a], [b]], axis=0) if math.isfinite(b - a) else np.array([[0.0], [1.0]])
        spans = tuple(ends[:, : 0 if a == b else 1].copy())
    doubt = 10 * found.error + options.get("epsabs", 1e-7)
    tolerance = max(options.get("epsrel", 0.0), 1e-7)
    algorithm, vectors = (
        (_in_reverse_mode, 0) if model.has_axes else (_in_forward_mode, model.vectors)
    )
    given = model.starts, model.sizes, vectors, model.move, a, b, found.value
    outcome = model.run(algorithm, *FEJER, *given, float(doubt), float(tolerance), *spans)
    is_resolved, model.has_moving_jump, slopes = outcome
    if not is_resolved:
        raise CannotCompile("the derivative of an integral does not converge by bisection")
    return slopes[:, None]


def _by_tangent(terms: Array, f: Calls, t: float, vectors: Array) -> None:
    """Set the function's tangent along the one direction, and last its value."""
    terms[1], terms[0] = f.push(f.for_pushing((t,)), 0.0, vectors[0])


def _by_gradient(terms: Array, f: Calls, t: float, vectors: Array) -> None:
    """Set the function's tangents along the axes, and its value, in one pass of reverse mode."""
    terms[-1], _, gradient = f.pull(f.for_pulling((t,)), 1.0)
    for k in range(len(gradient)):
        terms[k] = gradient[k]


def _in_forward_mode(f: Calls, *given: Any) -> Any:
    return _adaptive(_by_tangent, f, given)


def _in_reverse_mode(f: Calls, *given: Any) -> Any:
    return _adaptive(_by_gradient, f, given)


def _adaptive(set_terms: Function, f: Calls, given: Any) -> tuple[bool, bool, Array]:
    """Integrate the function and its tangents, and halve the spans until all are resolved.

    For each span, `parts` has the integrals, errors and sizes of the tangents and of the function.
    """
    nodes, weights, moves, sizes, vectors, move = given[:6]
    a, b, value, doubt, tolerance, starts, stops = given[6:]
    low, high, count, sign = min(a, b), max(a, b), len(moves), 1.0 if a <= b else -1.0
    spans, known = np.empty((2 * (len(starts) + MOST_SPLITS), 2)), 0
    for j in range(len(starts)):  # as in `nodes.on_both_sides`
        if low == -np.inf or high < np.inf:
            spans[known, 0], spans[known, 1], known = starts[j], stops[j], known + 1
        if high == np.inf:
            spans[known, 0], spans[known, 1], known = -stops[j], -starts[j], known + 1
    origin = low if math.isfinite(low) else high if math.isfinite(high) else 0.0
    parts, totals = np.empty((len(spans), 3, count + 1)), np.zeros((3, count + 1))
    terms = np.zeros(count + 1)
    done, roughest, is_tied, jumps = 0, -1, False, False
    while done < known:
        start, length = spans[done, 0], spans[done, 1] - spans[done, 0]
        parts[done], first = 0.0, 0.0
        for i in range(len(nodes)):
            t = u = start + length * nodes[i]
            scale = length
            if math.isinf(high - low):
                t, scale = origin - (1 - abs(u)) / u, length / (u * u)
            if f.may_jump((0.0,)):
                is_tied |= has_tie(f, t, None, None, move)
                first = t if i == 0 else first
                if i == len(nodes) - 1 and known > 1:
                    jumps |= has_moving_jump(f, (first, None), (t, None), None, move, 1.0)
            set_terms(terms, f, float(t), vectors)
            for k in range(count + 1):
                term = scale * terms[k]
                parts[done, 0, k] += weights[0, i] * term
                parts[done, 1, k] += weights[1, i] * term
                parts[done, 2, k] += weights[0, i] * abs(term)
        done += 1
        if done == known:
            roughest = _roughest(parts[:known], totals, sizes, tolerance)
            if roughest >= 0 and known + 2 <= len(spans):
                start, stop = spans[roughest, 0], spans[roughest, 1]
                spans[known, 0], spans[known + 1, 1] = start, stop
                spans[known, 1] = spans[known + 1, 0] = (start + stop) / 2
                parts[roughest], known = 0.0, known + 2
    slopes = sign * totals[0, :count]
    for j in range(2):  # a limit that moves sweeps over the values just inside it
        limit, other = (a, b) if j == 0 else (b, a)
        if math.isfinite(limit) and np.any(moves[:, j] != 0):
            inward = min(1e-14 * abs(limit) + 1e-300, abs(other - limit))
            t = float(limit + inward if other > limit else limit - inward)
            slopes += (2 * j - 1) * f.value((t,), None) * moves[:, j]
    agrees = abs(sign * totals[0, count] - value) <= doubt + 10 * tolerance * totals[2, count]
    is_finite = bool(np.all(np.isfinite(slopes)))
    return bool(roughest < 0 and agrees and is_finite and not is_tied), jumps, slopes


def _roughest(parts: Array, totals: Array, sizes: Array, tolerance: float) -> int:
    """Sum up the parts, and return the span that is to be halved next, or -1."""
    totals[:] = 0.0
    for j in range(len(parts)):
        for k in range(parts.shape[2]):
            totals[0, k] += parts[j, 0, k]
            totals[1, k] += abs(parts[j, 1, k])
            totals[2, k] += parts[j, 2, k]
    for k in range(parts.shape[2]):
        rounding = 1e-14 * totals[2, -1] / (max(sizes[k], 1.0) if k < len(sizes) else 1.0)
        if totals[1, k] > tolerance * totals[2, k] + rounding:
            return int(np.argmax(np.abs(parts[:, 1, k])))
    return -1
