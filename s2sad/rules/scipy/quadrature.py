"""Integrals of functions.

SciPy gives the value. Where compiled code cannot give the derivatives (`bisection`), they come from
fixed rules, which call the user's function again in the interpreter. They start on the intervals
that SciPy chose, and an interval is split for as long as some derivative's error is too large.
"""

from __future__ import annotations

from functools import partial
from itertools import compress
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import integrate

from s2sad.rules.common import Array, Option, as_array, derivative_order, held, refuse, unsupported
from s2sad.rules.directives import variation
from s2sad.rules.embedded import compiled_variation
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.samples import positive, real, signed
from s2sad.rules.scipy.bisection import Quadrature, integral_slopes
from s2sad.rules.scipy.implicit import estimate, with_estimates
from s2sad.rules.scipy.nodes import (
    ROOTS,
    SINGULAR,
    SMOOTH,
    Span,
    is_narrow,
    nodes_on,
    on_both_sides,
    touches,
    vanishing_integral,
)
from s2sad.rules.scipy.solver_functions import as_args, scalar_valued
from s2sad.rules.sensitivity import Gauge, gauge_of, varies

RATE = real(positive())
SOME, MANY, MOST = 20, 300, 3000  # splits: the tolerance is relaxed twice, and then it is refused


class _Integral(NamedTuple):
    """The integral of `f` upward between its `limits`, whose values are `low` and `high`."""

    f: Function
    limits: tuple[Array, Array]
    low: float
    high: float
    value: Array  # SciPy's, as a vector
    gauge: Gauge


class _Piece(NamedTuple):
    """Some spans, with the estimated errors of the integral over them.

    `errors` and `sizes` have an entry for the value, and then one for each variable.
    """

    spans: list[Span]
    errors: Array
    sizes: Array


def _evaluated(f: Function, times: Array, like: Array) -> Array:
    values = np.zeros((len(times), len(like)), like.dtype)
    for k in range(len(times)):
        values[k] = np.ravel(f(float(times[k])))
    return values


def _shift(limit: Array) -> Array:
    return variation(limit) if np.isfinite(limit) else 0.0


def _beyond(f: Function, place: Array, length: Array) -> Array:
    """Integrate on from a place, over a length that is zero but varies."""
    return vanishing_integral(lambda u: np.ravel(f(place + u)), length, derivative_order())


def _summed(integral: _Integral, spans: list[Span]) -> tuple[Array, _Piece]:
    """Return the integral over some spans, and how good that is."""
    f, limits, low, high, value, gauge = integral
    mark, (times, weights, moves, stretches) = held(gauge.mark), held(nodes_on, spans, low, high)
    if varies(limits) and moves.any():
        for k, limit in enumerate(limits):
            shift = _shift(limit)
            times, weights = times + shift * moves[k], weights + shift * stretches[k]
    values = _evaluated(f, times, value)
    sums = weights @ values
    return sums[0], held(_measured, gauge, mark, spans, weights[0], values, sums)


def _measured(
    gauge: Gauge, mark: int, spans: list[Span], weights: Array, values: Array, sums: Array
) -> _Piece:
    errors = gauge.sizes(sums, np.array([[0], [1]]), mark)
    sizes = gauge.sizes(values, weights[:, None], mark) * len(values) ** 0.5
    size = np.max(np.abs(weights) @ np.abs(values), initial=0)
    return _Piece(
        spans, np.append(np.max(np.abs(sums[1]), initial=0), errors), np.append(size, sizes)
    )


def _refined(
    integral: _Integral, piece: _Piece, anchors: set[float], allowed: Array
) -> list[tuple[Array, _Piece]]:
    """Take several spans apart. Of one, try the other rules at an anchor, and else halve it."""
    if len(piece.spans) > 1:
        return [_summed(integral, [span]) for span in piece.spans]
    ((start, stop, kind),) = piece.spans
    for later in range(kind + 1, SINGULAR + 1) if start in anchors or stop in anchors else ():
        other = _summed(integral, [(start, stop, later)])
        if held(_is_far_better, other[1].errors, piece.errors, allowed):
            return [other]
    middle = (start + stop) / 2
    if is_narrow(piece.spans[0], 1e-12):  # nodes would fall on the ends
        _refuse_unconverged()
    return [_summed(integral, [(*ends, SMOOTH)]) for ends in ((start, middle), (middle, stop))]


def _bare_ends(pieces: list[_Piece], low: float, high: float) -> list[tuple[int, float]]:
    """Return each limit with which no nodes move, and a place just inside it."""
    spans = (span for piece in pieces for span in piece.spans if span[2] == SMOOTH)
    is_bare = np.any([(False, False), *(touches(span, low, high) for span in spans)], axis=0)
    places = np.nextafter([low, high], [high, low]) + 1e-14 * np.array([abs(low), -abs(high)])
    return [(k, float(np.clip(places[k], low, high))) for k in range(2) if is_bare[k]]


def _is_far_better(errors: Array, before: Array, allowed: Array) -> bool:
    counts = np.isfinite(before) & (before > 0)
    now, then = [np.max(x / allowed, initial=0, where=counts) for x in (errors, before)]
    return bool(now < 0.01 * then)


def _too_rough(pieces: list[_Piece], tolerance: float) -> tuple[list[bool], Array]:
    """Return which pieces are to be refined, and the errors that are allowed in all.

    A derivative that is not finite on a smooth span is left to show itself.
    """
    errors, sizes = np.array([p.errors for p in pieces]), np.array([p.sizes for p in pieces])
    each, size = [np.where(np.isfinite(x), x, 0) for x in (errors, sizes)]
    allowed = tolerance * np.sum(size, axis=0) + 1e-13 * np.max(size) + 1e-300
    is_over = (np.sum(each, axis=0) > allowed) & np.all(np.isfinite(errors), axis=0)
    scores = np.max(each / allowed, axis=1, initial=0, where=is_over)
    is_singular = [any(span[2] != SMOOTH for span in piece.spans) for piece in pieces]
    is_spoilt = is_singular & ~np.all(np.isfinite(errors), axis=1)
    return (is_spoilt | (scores > 0.1 * np.max(scores))).tolist(), allowed


def _tolerance(pieces: list[_Piece], splits: int, error: float, epsrel: float) -> float:
    """Return the relative error that a derivative may have. It grows with the effort spent."""
    reached = error / (sum(piece.sizes[0] for piece in pieces) or 1)
    is_hard = splits > MANY or any(is_narrow(piece.spans[0], 1e-11) for piece in pieces)
    tolerance = max(1e-7, epsrel, min(10 * reached, 1e-5) if splits > SOME else 0)
    return 100 * tolerance if is_hard else tolerance


def _agrees(pieces: list[_Piece], gap: Array, error: float, allowed: Array, epsabs: float) -> bool:
    """Tell whether the value converged, given the gap between SciPy's and that of the pieces."""
    size = sum(piece.sizes[0] for piece in pieces)
    is_close = np.max(np.abs(gap), initial=0) <= 10 * (allowed[0] + error) + epsabs
    return bool(is_close and error <= 1e-2 * size + 1e-7)


def _refuse_unconverged() -> NoReturn:
    refuse(
        "cannot differentiate an integral that did not converge",
        "Its error or that of a derivative stays large, or a second rule gives another value.",
        "Split the range at the difficult points, or change the variable to remove them.",
    )


def _variation(
    f: Function, a: Array, b: Array, spans: Any, value: Array, error: float, options: dict[str, Any]
) -> Array:
    """Return a vector of zeros, with the derivatives of an integral whose value SciPy gave."""
    start, stop = held(_numbers, a, b)
    if start == stop:
        return _beyond(f, start + _shift(a), _shift(b - a))
    if stop < start:
        return -_variation(f, b, a, spans, -value, error, options)
    integral = _Integral(f, (a, b), start, stop, np.ravel(value), gauge_of(f, a, b))
    parts, anchors = [_summed(integral, spans)], {end for span in spans for end in span[:2]}
    may_move = varies((a, b)) and any(span[2] != SMOOTH for span in spans)
    while True:
        pieces, splits = [piece for _, piece in parts], len(parts) - len(spans)
        tolerance = held(_tolerance, pieces, splits, error, options.get("epsrel", 0))
        rough, allowed = held(_too_rough, pieces, tolerance)
        if True not in rough:
            break
        if splits > MOST:
            _refuse_unconverged()
        if may_move:
            # A limit and a singularity may move as one, while the slope by either is infinite.
            integral, may_move = integral._replace(gauge=held(integral.gauge.upstream)), False
            parts = [_summed(integral, spans)]
            continue
        refined = [_refined(integral, p, anchors, allowed) for p in compress(pieces, rough)]
        parts = [part for part, is_rough in zip(parts, rough) if not is_rough] + sum(refined, [])
    total = parts[0][0] if len(parts) == 1 else np.sum([part for part, _ in parts], axis=0)
    if not held(
        _agrees, pieces, total - integral.value, error, allowed, options.get("epsabs", 1e-7)
    ):
        _refuse_unconverged()
    for k, place in held(_bare_ends, pieces, start, stop) if varies((a, b)) else ():
        if varies(integral.limits[k]):  # integrate over the way that it moves
            total = total + (2 * k - 1) * _beyond(f, place, variation(integral.limits[k]))
    return variation(total)


def _numbers(a: Array, b: Array) -> tuple[float, float]:
    return float(a), float(b)


def _spans(f: Function, a: float, b: float, options: dict[str, Any]) -> list[Span]:
    """Return the intervals of `quad`. Where its error stayed large, it has extrapolated."""
    low, high = min(a, b), max(a, b)
    if low == high:
        return []
    value, error, report, *_ = integrate.quad(f, low, high, full_output=1, **options)
    starts, stops, errors = [report[name][: report["last"]] for name in ("alist", "blist", "elist")]
    kinds = np.where((starts == 0) | (stops == 0), SINGULAR, ROOTS)  # floats are dense at zero
    kinds[errors <= 10 * error + 1e-7 * abs(value)] = SMOOTH
    return on_both_sides([*zip(starts.tolist(), stops.tolist(), kinds.tolist())], low, high)


@composite(
    integrate.quad,
    examples=[
        (lambda t, c: np.exp(-c * t * t), RATE, real(signed()), (RATE,)),
        example(lambda t, c: np.exp(-c * t), 0, np.inf, (RATE,), epsabs=1e-13, epsrel=1e-13),
    ],
)
def quad(
    func: Function,
    a: Array,
    b: Array,
    args: Any = (),
    full_output: bool = False,
    *,
    weight: Option = None,
    wvar: Array = None,
    complex_func: bool = False,
    **options: Option,
) -> Any:
    if weight not in (None, "cos", "sin") or (weight and not np.isfinite(b - a)):
        unsupported("scipy.integrate.quad with this weight")
    given = {"weight": weight, "wvar": wvar, "complex_func": complex_func, **options}
    value, error, *report = held(integrate.quad, func, a, b, args, full_output, **given)

    if not (weight or complex_func or full_output):
        derive = partial(integral_slopes, Quadrature(a, b, value, error, options))
        zeros = compiled_variation(derive, scalar_valued(func, args), (0.0,), a, b)
        if zeros is not None:
            return value + float(zeros[0]), error

    def f(t: float) -> Array:
        y = func(t, *as_args(args))
        return y if weight is None else y * (np.cos if weight == "cos" else np.sin)(wvar * t)

    def change_of(part: Function, value: float, error: float) -> float:
        spans = held(_spans, part, a, b, options)
        return float(_variation(part, a, b, spans, value, error, options)[0])

    if complex_func:
        by_real = change_of(lambda t: np.real(f(t)), value.real, error.real)
        by_imag = change_of(lambda t: np.imag(f(t)), value.imag, error.imag)
        return value + complex(by_real, by_imag), error, *report
    change = change_of(f, value, error)
    return value + change, error, *[with_estimates(r, change) for r in report[:1]], *report[1:]


def _vector_spans(intervals: Array, a: float, b: float) -> list[Span]:
    ends = np.sort(intervals, axis=1).tolist() if np.isfinite(b - a) else [(0.0, 1.0)]
    return on_both_sides([(start, stop, SMOOTH) for start, stop in ends], min(a, b), max(a, b))


@composite(
    integrate.quad_vec,
    examples=[example(lambda t, c: np.exp(-c * t), 0, RATE, 1e-5, args=(real(positive(2)),))],
)
def quad_vec(
    f: Function,
    a: Array,
    b: Array,
    epsabs: float = 1e-200,
    epsrel: float = 1e-8,
    *more: Option,
    args: Any = (),
    full_output: bool = False,
    **options: Option,
) -> Any:
    given = f, a, b, epsabs, epsrel, *more
    value, error, report = held(integrate.quad_vec, *given, args=args, full_output=True, **options)
    spans = held(_vector_spans, report.intervals, a, b)
    tolerances = {"epsabs": epsabs, "epsrel": epsrel}
    change = _variation(lambda t: f(t, *as_args(args)), a, b, spans, value, error, tolerances)
    value = value + np.astype(np.reshape(change, np.shape(value)), as_array(value).dtype)[()]
    if not full_output:
        return value, error
    report.integrals = estimate(report.integrals, change)
    return value, error, report
