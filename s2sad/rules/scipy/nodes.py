"""The nodes and weights of fixed rules of quadrature, on spans of a range that may be endless.

A *span* is a start, a stop, and the kind of rule that suits the function there. On an endless range
it is measured by 1 / (1 + the distance from the finite end, or from zero), negative above that end.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from s2sad.rules.common import Array, held
from s2sad.rules.registry import Function

Span = tuple[float, float, int]
SMOOTH, ROOTS, SINGULAR = range(3)


@cache
def _gauss_legendre(order: int) -> list[tuple[float, float]]:
    """Return the fewest nodes in (0, 1), with weights, that integrate powers below `order`."""
    nodes, weights = np.polynomial.legendre.leggauss((order + 1) // 2)
    return [*zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist())]


def vanishing_integral(f: Function, length: Array, order: int) -> Array:
    """Integrate from 0 to a `length` that is zero but varies, with derivatives up to `order`."""
    terms = [weight * f(node * length) for node, weight in held(_gauss_legendre, order)]
    return length * sum(terms[1:], terms[0])


class _Rule(NamedTuple):
    """A rule on the unit interval. A node is given by its nearer end, and its distance from that.

    The second row of `weights` is the excess of the first over the rule with every other node.
    """

    ends: Array
    distances: Array
    weights: Array


def _fejer_weights(count: int) -> Array:
    angles, odd = np.arange(1, count) * np.pi / count, np.arange(1, count, 2)
    return 2 / count * np.sin(angles) * (np.sin(np.outer(angles, odd)) @ (1 / odd))


def _fejer() -> _Rule:
    """Return Fejér's second rule, which suits a smooth function."""
    k, weights = np.arange(1, 32), np.array([_fejer_weights(32)] * 2)
    weights[1, 1::2] -= _fejer_weights(16)
    return _Rule(k > 16, np.sin(np.minimum(k, 32 - k) * np.pi / 64) ** 2, weights)


def _under_a_cosine(rule: _Rule) -> _Rule:
    """Return a rule that suits powers of the square root of the distance from an end."""
    angles = np.pi * rule.distances
    return _Rule(rule.ends, np.sin(angles / 2) ** 2, rule.weights * np.pi / 2 * np.sin(angles))


def _double_exponential() -> _Rule:
    """Return the tanh-sinh rule, which suits any singular end, but goes very close to it."""
    k = np.arange(-28, 29)
    near = 1 / (1 + np.exp(np.pi * np.sinh(np.abs(k) / 8)))
    weights = np.pi / 8 * np.cosh(k / 8) * near * (1 - near)
    return _Rule(k > 0, near, np.array([weights, np.where(k % 2, weights, -weights)]))


_RULES = _fejer(), _under_a_cosine(_fejer()), _double_exponential()
FEJER = np.abs(_RULES[SMOOTH].ends - _RULES[SMOOTH].distances), _RULES[SMOOTH].weights


class Nodes(NamedTuple):
    """The two rows of `weights` give the integral and an estimate of its error.

    A singularity may move with a limit, so the nodes that suit one move with it too. `moves` and
    `stretches` are the slopes of the times and the weights by the lower and the upper limit.
    """

    times: Array
    weights: Array
    moves: Array
    stretches: Array


def _on_span(span: Span, low: float, high: float, scatter: float) -> Nodes:
    start, stop, kind = span
    rule, is_endless = _RULES[kind], np.isinf(high - low)
    steps = (stop - start) * rule.distances
    u = np.where(rule.ends, stop - steps, start + steps)
    kept = (kind == SMOOTH) | (steps > 4e-16 * np.abs(u)) & (np.abs(u) > 1e-8 * is_endless)
    u, shares = u[kept], np.abs(rule.ends - rule.distances)[kept]
    weights, times, lengths = rule.weights[:, kept] * [[1], [scatter]], u, stop - start
    if is_endless:
        origin = low if np.isfinite(low) else high if np.isfinite(high) else 0.0
        times, lengths = origin - np.sign(u) * (1 - np.abs(u)) / np.abs(u), lengths / u**2
    follows = np.array(touches(span, low, high)) & (kind != SMOOTH)
    moves = follows[:, None] * np.array([1 - shares, shares])
    return Nodes(times, weights * lengths, moves, (follows * [-1, 1])[:, None, None] * weights)


def touches(span: Span, low: float, high: float) -> tuple[bool, bool]:
    """Tell whether a span starts at a finite lower limit, and whether it stops at an upper one."""
    first, last = (-1, 1) if np.isinf(high - low) else (low, high)
    return span[0] == first and low > -np.inf, span[1] == last and high < np.inf


def is_narrow(span: Span, share: float) -> bool:
    return span[1] - span[0] <= share * max(abs(span[0]), abs(span[1])) + 1e-290


def nodes_on(spans: list[Span], low: float, high: float) -> Nodes:
    """Return the nodes of several spans.

    Each span's error gets a factor of its own, so that errors do not cancel by symmetry.
    """
    factors = (1 + np.arange(len(spans)) * 0.618034 % 1) * (-1) ** np.arange(len(spans))
    parts = [_on_span(span, low, high, factor) for span, factor in zip(spans, factors)]
    return Nodes(*[np.concatenate(each, axis=-1) for each in zip(*parts)])


def on_both_sides(spans: list[Span], low: float, high: float) -> list[Span]:
    """Turn spans of 1 / (1 + distance) into those of the range, if that is endless."""
    if np.isfinite(high - low):
        return spans
    above = [(-stop, -start, kind) for start, stop, kind in spans]
    return (spans if low == -np.inf else []) + (above if high == np.inf else [])
