"""A length is a polynomial in symbols, such as `3n + 1`. So is any integer that may become one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import NamedTuple

from s2sad.ir import polynomials
from s2sad.ir.nodes import Value
from s2sad.ir.polynomials import Polynomial


class LengthOperator(Enum):
    """The functions of lengths that are not polynomials."""

    QUOTIENT = auto()  # a // b
    MAXIMUM = auto()  # of two integers
    BROADCAST = auto()  # what any number of lengths broadcast to
    SLICE = auto()  # len(range(length)[start:stop])
    DIMENSION = auto()  # what `reshape` makes of its first argument, which may be -1
    EITHER = auto()  # the first argument or the second, as a branch decides
    OPAQUE = auto()  # nothing is known, but that equal arguments give equal lengths


class InputAxis(NamedTuple):
    """An axis of a function's parameter or, with no axis, a parameter that is an integer."""

    param: Value
    axis: int | None


@dataclass(eq=False, slots=True)
class Symbol:
    """An integer that only a run can tell: a plain unknown, or an operator applied to lengths.

    One that is made inside a loop stands for its value in the present iteration.
    """

    is_natural: bool = True
    in_loop: bool = False
    name: str = ""
    source: InputAxis | None = None
    operator: LengthOperator | None = None
    args: tuple[Length, ...] = ()
    depth: int = 0  # of operators within operators
    low: Length | None = None  # the bounds of a loop's counter, both included
    high: Length | None = None
    serial: int = field(default_factory=count().__next__)

    @property
    def divisor(self) -> int | None:
        """What it divides by, if it is a quotient by a positive constant."""
        divisor = self.args[1].value if self.operator is LengthOperator.QUOTIENT else None
        return divisor if divisor is not None and divisor > 0 else None

    @property
    def is_known_on_entry(self) -> bool:
        """Tell whether plain arithmetic on a function's arguments gives it, and cannot raise."""
        return self.args[0].is_known_on_entry if self.divisor else self.source is not None

    def depends_on(self, other: Symbol) -> bool:
        return any(x is other or x.depends_on(other) for arg in self.args for x in arg.symbols)


class Length:
    """An immutable polynomial. Two are equal if they are so for all values of their symbols."""

    __slots__ = ("_hash", "symbols", "terms")

    def __init__(self, terms: Polynomial[Symbol]) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))
        found = {x for monomial in terms for x in monomial}
        self.symbols: list[Symbol] = sorted(found, key=polynomials.by_serial)

    @staticmethod
    def of(item: Length | Symbol | int) -> Length:
        if isinstance(item, Length):
            return item
        return Length({(item,): 1} if isinstance(item, Symbol) else {(): item} if item else {})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Length) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __add__(self, other: Length | int) -> Length:
        return Length(polynomials.add(self.terms, Length.of(other).terms))

    def __sub__(self, other: Length | int) -> Length:
        return Length(polynomials.add(self.terms, Length.of(other).terms, -1))

    def __mul__(self, other: Length | int) -> Length:
        return Length(polynomials.multiply(self.terms, Length.of(other).terms))

    def __neg__(self) -> Length:
        return self * -1

    @property
    def value(self) -> int | None:
        """The number, if it is a constant."""
        return None if self.symbols else self.terms.get((), 0)

    @property
    def symbol(self) -> Symbol | None:
        """The symbol, if it is one and no more."""
        symbols = self.symbols
        return symbols[0] if symbols and self.terms == {(symbols[0],): 1} else None

    @property
    def is_known_on_entry(self) -> bool:
        return all(x.is_known_on_entry for x in self.symbols)

    @property
    def is_plainly_natural(self) -> bool:
        """Tell whether no term can be negative."""
        return all(c > 0 for c in self.terms.values()) and all(x.is_natural for x in self.symbols)

    def split(self, x: Symbol) -> tuple[Length, Length] | None:
        """Return `a` and `b` such that this is `a * x + b`, if it is linear in `x`."""
        if any(monomial.count(x) > 1 for monomial in self.terms):
            return None
        terms = self.terms.items()
        slope = {tuple(y for y in key if y is not x): c for key, c in terms if x in key}
        return Length(slope), Length({key: c for key, c in terms if x not in key})

    def sides(self) -> tuple[Length, Length]:
        """Return the two lengths with positive coefficients whose difference this is."""
        positive = Length({key: c for key, c in self.terms.items() if c > 0})
        return positive, positive - self

    def in_order(self) -> Iterator[tuple[tuple[Symbol, ...], int]]:
        """Yield the terms as a person would write them: added ones first, the constant last."""

        def rank(monomial: tuple[Symbol, ...]) -> object:
            return self.terms[monomial] < 0, -len(monomial), [x.serial for x in monomial]

        return ((key, self.terms[key]) for key in sorted(self.terms, key=rank))  # type: ignore[arg-type]

    def spelled(self, name_of: Callable[[Symbol], str], times: str = " * ") -> str:
        """Return it as text. `times` goes between a coefficient and its symbols."""
        text = ""
        for monomial, c in self.in_order():
            term = (times if times.strip() else "*").join(map(name_of, monomial))
            if abs(c) != 1 or not term:
                term = f"{abs(c)}{times}{term}" if term else str(abs(c))
            if text:
                text += f" - {term}" if c < 0 else f" + {term}"
            else:
                text = f"-{term}" if c < 0 else term
        return text or "0"

    def evaluate(self, value_of: Callable[[Symbol], int | None]) -> int | None:
        total = 0
        for monomial, term in self.terms.items():
            for x in monomial:
                if (factor := value_of(x)) is None:
                    return None
                term *= factor
            total += term
        return total


Dimensions = tuple[Length, ...]
ZERO, ONE = Length.of(0), Length.of(1)


class Condition(NamedTuple):
    """The statement that `gap == 0`, or else that `gap >= 0`."""

    gap: Length
    is_equality: bool = False


def cases(operator: LengthOperator, args: Dimensions) -> Iterator[tuple[list[Length], Length]]:
    """Yield the polynomials that an operator may equal, each with what must not be negative."""
    if operator is LengthOperator.MAXIMUM:
        a, b = args
        yield from (([a - b], a), ([b - a], b))
    elif operator is LengthOperator.DIMENSION:
        yield [args[0]], args[0]
    elif operator is LengthOperator.SLICE:
        length, start, stop = args
        for before, first in _places(start, length):
            for after, last in _places(stop, length):
                yield [*before, *after, last - first], last - first


def _places(bound: Length, length: Length) -> Iterator[tuple[list[Length], Length]]:
    """Yield where a bound of a slice may point, each place with what must not be negative.

    It lies within the axis, counts from its end, or lies past its end.
    """
    number = bound.value
    if number is None or number >= 0:
        yield [bound, length - bound], bound
        yield [bound - length], length
    if number is None or number < 0:
        yield [-bound - 1, length + bound], length + bound
