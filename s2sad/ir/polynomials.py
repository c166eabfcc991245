"""Polynomials with integer coefficients, in which lengths and offsets are compared.

A polynomial maps each monomial to its coefficient, which is never zero. A monomial is a tuple of
unknowns in the order of their serials, so equal polynomials are equal dicts.
"""

from __future__ import annotations

from collections.abc import Mapping
from operator import attrgetter
from typing import Protocol, TypeVar


class Numbered(Protocol):
    """An unknown, which has a place in a fixed order."""

    @property
    def serial(self) -> int: ...


X = TypeVar("X", bound=Numbered)
Polynomial = dict[tuple[X, ...], int]
by_serial = attrgetter("serial")


def add(a: Polynomial[X], b: Polynomial[X], scale: int = 1) -> Polynomial[X]:
    """Return `a + scale * b`."""
    terms = dict(a)
    for monomial, coefficient in b.items():
        if total := terms.pop(monomial, 0) + scale * coefficient:
            terms[monomial] = total
    return terms


def multiply(a: Polynomial[X], b: Polynomial[X]) -> Polynomial[X]:
    terms: Polynomial[X] = {}
    for left, coefficient in a.items():
        row = {tuple(sorted(left + right, key=by_serial)): c for right, c in b.items()}
        terms = add(terms, row, coefficient)
    return terms


def substitute(terms: Polynomial[X], images: Mapping[X, Polynomial[X]]) -> Polynomial[X]:
    """Replace unknowns by polynomials. With nothing to replace, return the very same dict."""
    if not images or not any(x in images for monomial in terms for x in monomial):
        return terms
    result: Polynomial[X] = {}
    for monomial, coefficient in terms.items():
        term: Polynomial[X] = {(): coefficient}
        for x in monomial:
            term = multiply(term, images.get(x, {(x,): 1}))
        result = add(result, term)
    return result


def solve(terms: Polynomial[X], x: X) -> Polynomial[X] | None:
    """Return what `x` equals if the polynomial is zero, where that takes no division."""
    if [monomial for monomial in terms if x in monomial] != [(x,)] or abs(terms[x,]) != 1:
        return None
    return add({(x,): 1}, terms, -terms[x,])
