"""What is known of symbols at one point of a program, and what follows from it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from s2sad.analysis.shapes.lengths import (
    ONE,
    ZERO,
    Condition,
    Dimensions,
    Length,
    LengthOperator,
    Symbol,
    cases,
)
from s2sad.ir import polynomials
from s2sad.support.properties import cached_property

Application = tuple[LengthOperator, Dimensions]
MOST_DEPTH = 6  # of operators within operators; beyond it, a length is a plain unknown
MOST_ARGUMENTS = 16
PROOF_STEPS, BOUNDS_TRIED = 3, 4  # in a search for a proof, and at each of its steps


class Facts:
    """An immutable set of conditions.

    An equality is kept as the image of one of its symbols, so lengths that are known to be equal
    *reduce* to one polynomial. What cannot be kept in that form is forgotten, which is safe.
    """

    def __init__(self) -> None:
        self._images: dict[Symbol, Length] = {}
        self._exact: frozenset[Symbol] = frozenset()  # quotients, such as n // 4 if n is 4 of it
        self._bounds: tuple[Length, ...] = ()  # none of them is negative
        self._symbols: dict[Application, Symbol] = {}  # shared by all extensions
        self._reduced: dict[Length, Length] = {}
        self._applied: dict[Application, Length] = {}

    def given(self, condition: Condition) -> Facts:
        """Return these facts and one more."""
        gap = self.reduce(condition.gap)
        if not gap.symbols:
            return self
        if not condition.is_equality:
            return self if self.is_natural(gap) else self._extended({}, gap)
        if (solution := solved(gap)) is None:
            return self
        x, image = solution
        facts = self._extended({x: image}, image if x.is_natural else ZERO)
        facts._exact |= {other for other in gap.symbols if other.depends_on(x)}
        return facts

    def _extended(self, images: dict[Symbol, Length], bound: Length) -> Facts:
        facts = Facts()
        facts._symbols, facts._images = self._symbols, self._images | images
        facts._exact = self._exact
        facts._bounds = self._bounds if bound.is_plainly_natural else (*self._bounds, bound)
        return facts

    def implies(self, condition: Condition) -> bool:
        gap = self.reduce(condition.gap)
        return gap == ZERO if condition.is_equality else self.is_natural(gap)

    def are_equal(self, a: Length, b: Length) -> bool:
        return a == b or self.reduce(a) == self.reduce(b)

    def reduce(self, length: Length) -> Length:
        """Return the simplest equal length."""
        if (found := self._reduced.get(length)) is None:
            images = {x: image.terms for x in length.symbols if (image := self._image(x))}
            found = Length(polynomials.substitute(length.terms, images)) if images else length
            self._reduced[length] = found
        return found

    def _image(self, x: Symbol) -> Length | None:
        if x.operator is not None and x not in self._exact:
            return self.apply(x.operator, *x.args)
        return self.reduce(self._images[x]) if x in self._images else None

    # Operators

    def apply(self, operator: LengthOperator, *args: Length) -> Length:
        """Return an operator's result: a polynomial in its arguments if possible, or a symbol."""
        if (found := self._applied.get((operator, args))) is None:
            found = self._applied[operator, args] = self._apply(
                operator, (*map(self.reduce, args),)
            )
        return found

    def _apply(self, operator: LengthOperator, args: Dimensions) -> Length:
        if operator is LengthOperator.BROADCAST:
            return self._broadcast(args)
        if operator is LengthOperator.QUOTIENT:
            return self._quotient(*args)
        if operator is LengthOperator.EITHER and args[0] == args[1]:
            return args[0]
        self._applied[operator, args] = unknown = self._symbol(operator, args)  # a proof may ask
        for gaps, length in cases(operator, args):
            if all(map(self.is_natural, gaps)):
                self._applied[operator, args] = length
                return length
        return unknown

    def _broadcast(self, args: Dimensions) -> Length:
        found: dict[Length, None] = {}
        for arg in args:
            x = arg.symbol
            found |= dict.fromkeys(
                x.args if x and x.operator is LengthOperator.BROADCAST else [arg]
            )
        found.pop(ONE, None)
        if len(found) < 2:
            return next(iter(found), ONE)
        for length in found:
            if length == ZERO or self.is_natural(length - 2):  # the others equal it, or are 1
                return length
        return self._symbol(LengthOperator.BROADCAST, tuple(sorted(found, key=_sort_key)))

    def _quotient(self, a: Length, b: Length) -> Length:
        if (divisor := b.value) is None or divisor <= 0:
            return self._symbol(LengthOperator.QUOTIENT, (a, b))
        whole = Length({key: c // divisor for key, c in a.terms.items() if c % divisor == 0})
        rest = a - whole * divisor
        if rest.value is not None:
            return whole + rest.value // divisor
        return whole + self._symbol(LengthOperator.QUOTIENT, (rest, b))

    def _symbol(self, operator: LengthOperator, args: Dimensions) -> Length:
        if (operator, args) not in self._symbols:
            inner = [x for arg in args for x in arg.symbols]
            made = Symbol(_is_natural(operator, args), any(x.in_loop for x in inner))
            depth = 1 + max((x.depth for x in inner), default=0)
            if depth <= MOST_DEPTH and len(args) <= MOST_ARGUMENTS:
                made.operator, made.args, made.depth = operator, args, depth
            self._symbols[operator, args] = made
        return Length.of(self._symbols[operator, args])

    # Inequalities

    def is_natural(self, length: Length, steps: int = PROOF_STEPS) -> bool:
        """Tell whether a reduced length is sure not to be negative."""
        if length.is_plainly_natural:
            return True
        if not (steps and length.symbols):
            return False
        return any(self.is_natural(lower, steps - 1) for lower in self._sufficient(length))

    def _sufficient(self, length: Length) -> Iterator[Length]:
        """Yield lengths such that, if one of them is not negative, neither is this."""
        for x in length.symbols[::-1][:BOUNDS_TRIED]:
            if (lower := self.at_worst(length, x)) is not None:
                yield lower
        doubts = [(key, c) for key, c in length.terms.items() if c < 0 or not _are_natural(key)]
        scaled = [
            (bound, -(-c // bound.terms[key]))
            for bound in self._reduced_bounds
            if not set(bound.symbols).isdisjoint(length.symbols)
            for key, c in doubts
            if c * bound.terms.get(key, 0) > 0
        ]
        for bound, scale in list(dict.fromkeys(scaled))[-BOUNDS_TRIED:]:
            yield length - bound * scale

    @cached_property
    def _reduced_bounds(self) -> list[Length]:
        self._reduced_bounds = list(self._bounds)  # reducing them may itself take a proof
        return [self.reduce(bound) for bound in self._bounds]

    def at_worst(self, length: Length, x: Symbol) -> Length | None:
        """Return a length without `x` such that, if it is not negative, neither is this one."""
        if (x.operator is None and x.low is None) or (parts := length.split(x)) is None:
            return None
        slope, rest = parts
        is_rising = self.is_natural(slope, 1)
        if not (is_rising or self.is_natural(-slope, 1)):
            return None
        if divisor := x.divisor:  # a - (divisor - 1) <= divisor * x <= a
            worst = x.args[0] - (divisor - 1) if is_rising else x.args[0]
            return slope * worst + rest * divisor + (divisor - 1)
        bound = x.low if is_rising else x.high
        if x.operator is (LengthOperator.MAXIMUM if is_rising else LengthOperator.SLICE):
            bound = x.args[0]
        return None if bound is None else slope * self.reduce(bound) + rest


def solved(gap: Length) -> tuple[Symbol, Length] | None:
    """Solve `gap == 0` for a plain symbol, the newest that will do.

    Only quotients may then depend on it. What is known on entry stays so, since assumptions can
    speak of nothing else.
    """
    common = math.gcd(*gap.terms.values())
    terms = {key: c // common for key, c in gap.terms.items()}
    for x in reversed(gap.symbols):
        dependents = (other for other in gap.symbols if other.depends_on(x))
        is_free = x.operator is None and all(other.divisor for other in dependents)
        if is_free and (x.source is None or gap.is_known_on_entry):
            if (image := polynomials.solve(terms, x)) is not None:
                return x, Length(image)
    return None


def _is_natural(operator: LengthOperator, args: Dimensions) -> bool:
    """Tell whether an operator's result is never negative.

    This goes by the arguments alone, as a symbol outlives the facts under which it was made.
    """
    if operator is LengthOperator.MAXIMUM:
        return any(arg.is_plainly_natural for arg in args)
    if operator in (LengthOperator.QUOTIENT, LengthOperator.EITHER):
        return all(arg.is_plainly_natural for arg in args)
    return True


def _are_natural(monomial: tuple[Symbol, ...]) -> bool:
    return all(x.is_natural for x in monomial)


def _sort_key(length: Length) -> list[tuple[list[int], int]]:
    return sorted(([x.serial for x in key], c) for key, c in length.terms.items())
