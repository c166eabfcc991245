"""LLVM values with Python's operators. Constants are folded, and pure instructions are shared.

A 64-bit integer is a polynomial in opaque *atoms*, and becomes instructions only where it is
used. So sizes and offsets can be compared, and bounded, while the code is being written.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Iterator
from typing import Any, Self, TypeAlias

from s2sad.backends.llvm.assembly.module import CodeScope, module
from s2sad.ir import polynomials
from s2sad.support.frozen import frozen

LOWEST, HIGHEST = -(1 << 63), (1 << 63) - 1
FLOATS = ("float", "double")
Operand: TypeAlias = "Reg | float"

_FLOAT_TESTS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


class Reg:
    """An LLVM value. `scope` is where it was defined, or None for a constant."""

    __slots__ = ("_text", "_value", "scope", "type")

    def __init__(
        self, type: str, text: str, scope: CodeScope | None = None, value: Any = None
    ) -> None:
        self.type, self._text, self.scope, self._value = type, text, scope, value

    @property
    def text(self) -> str:
        return self._text

    @property
    def value(self) -> Any:
        """The number, if it is known."""
        return self._value

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a register has no truth value until the code runs")

    def scopes(self) -> Iterator[CodeScope | None]:
        yield self.scope

    def is_visible_in(self, scope: CodeScope) -> bool:
        return all(map(scope.is_within, self.scopes()))

    def is_same(self, other: Reg) -> bool:
        """Tell whether two values are known to be equal."""
        return self.text == other.text

    def lift(self, other: Operand) -> Reg:
        return other if isinstance(other, Reg) else constant(self.type, other)

    def binary(self, opcode: str, other: Operand) -> Self:
        result: Self = pure(self.type, f"{opcode} {self}, {self.lift(other).text}")
        return result

    # A product and a sum fuse only if both allow it, and only `fusing_product` does.
    def __add__(self, other: Operand) -> Self:
        return self.binary("fadd contract" if self.type in FLOATS else "add", other)

    def __sub__(self, other: Operand) -> Self:
        return self.binary("fsub contract" if self.type in FLOATS else "sub", other)

    def __mul__(self, other: Operand) -> Self:
        return self.binary("fmul" if self.type in FLOATS else "mul", other)

    def fusing_product(self, other: Operand) -> Self:
        return self.binary("fmul contract", other) if self.type in FLOATS else self * other

    def __truediv__(self, other: Operand) -> Self:
        return self.binary("fdiv", other)

    def __neg__(self) -> Self:
        result: Self = pure(self.type, f"fneg {self}") if self.type in FLOATS else self * -1
        return result

    def __radd__(self, other: float) -> Self:
        return self + other

    def __rsub__(self, other: float) -> Any:
        return self.lift(other) - self

    def __rmul__(self, other: float) -> Self:
        return self * other

    def __rtruediv__(self, other: float) -> Reg:
        return self.lift(other) / self

    def __and__(self, other: Operand) -> Any:
        return self._logical("and", self.lift(other), absorbing=False)

    def __or__(self, other: Operand) -> Any:
        return self._logical("or", self.lift(other), absorbing=True)

    def _logical(self, opcode: str, other: Reg, absorbing: bool) -> Reg:
        for a, b in (self, other), (other, self):
            if a.type == "i1" and a.value is not None:
                return a if a.value == absorbing else b
        return self.binary(opcode, other)

    def __xor__(self, other: Operand) -> Self:
        return self.binary("xor", other)

    def __invert__(self) -> Reg:
        if self.type == "i1" and self.value is not None:
            return FALSE if self.value else TRUE
        return self ^ -1

    def __lshift__(self, other: Operand) -> Self:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Self:
        return self.binary("lshr", other)

    def compare(self, test: str, other: Reg, *, signed: bool = True) -> Reg:
        if self.type in FLOATS:
            if self.value is not None and other.value is not None:
                return constant("i1", getattr(operator, test)(self.value, other.value))
            opcode = f"fcmp {_FLOAT_TESTS[test]}"
        else:
            opcode = f"icmp {'' if test in ('eq', 'ne') else 'us'[signed]}{test}"
        result: Reg = pure("i1", f"{opcode} {self}, {other.text}")
        return result

    def __lt__(self, other: Operand) -> Reg:
        return self.compare("lt", self.lift(other))

    def __le__(self, other: Operand) -> Reg:
        return self.compare("le", self.lift(other))

    def __gt__(self, other: Operand) -> Reg:
        return self.lift(other).compare("lt", self)

    def __ge__(self, other: Operand) -> Reg:
        return self.lift(other).compare("le", self)

    def eq(self, other: Operand) -> Reg:
        return self.compare("eq", self.lift(other))

    def ne(self, other: Operand) -> Reg:
        return self.compare("ne", self.lift(other))

    def cast(self, opcode: str, type: str) -> Any:
        return self if type == self.type else pure(type, f"{opcode} {self} to {type}")


@frozen(eq=False)
class Atom:
    """An integer of which only the bounds are known. Older atoms have lower serials."""

    text: str
    scope: CodeScope | None
    serial: int
    low: int
    high: int


Terms = polynomials.Polynomial[Atom]


def _serials(atoms: tuple[Atom, ...]) -> list[int]:
    return [atom.serial for atom in reversed(atoms)]


def _wrapped(terms: Terms) -> Terms:
    """Take the coefficients modulo 2**64."""
    for factor in terms.values():
        if not LOWEST <= factor <= HIGHEST:
            residues = ((atoms, (c - LOWEST) % (1 << 64) + LOWEST) for atoms, c in terms.items())
            return {atoms: c for atoms, c in residues if c}
    return terms


def _substituted(terms: Terms, images: dict[Atom, Terms]) -> Terms:
    result = polynomials.substitute(terms, images)
    return result if result is terms else _wrapped(result)


def _interval(terms: Terms) -> tuple[int, int]:
    low = high = 0
    for atoms, factor in terms.items():
        ends = [factor]
        for atom in atoms:
            ends = [
                end * bound for end in (min(ends), max(ends)) for bound in (atom.low, atom.high)
            ]
        low, high = low + min(ends), high + max(ends)
    return low, high


class Int(Reg):
    """An `i64`. Its algebra holds modulo 2**64, and its order wherever it `fits`."""

    __slots__ = ("_terms",)
    _MOST_TERMS = 16

    def __init__(self, terms: Terms) -> None:
        self.type, self._terms = "i64", terms

    @property
    def terms(self) -> Terms:
        """The polynomial, simplified by the equalities that hold here."""
        return _substituted(self._terms, module().scope.equalities)

    @property
    def atoms(self) -> set[Atom]:
        return {atom for atoms in self.terms for atom in atoms}

    @property
    def value(self) -> int | None:
        terms = self.terms
        return terms.get((), 0) if len(terms) == (() in terms) else None

    @property
    def interval(self) -> tuple[int, int]:
        """Bounds on the polynomial, before it wraps."""
        return _interval(self.terms)

    def is_between(self, low: int, high: int) -> bool:
        least, most = self.interval
        return low <= least and most <= high

    @property
    def fits(self) -> bool:
        return self.is_between(LOWEST, HIGHEST)

    @property
    def text(self) -> str:
        """Compute it. Old atoms come first, so that the sums of those leave the inner loops."""
        terms = self.terms
        total = ""
        reach = sum(max(map(abs, _interval({atoms: c}))) for atoms, c in terms.items())
        flags = "nsw " if reach <= HIGHEST else ""
        for atoms in sorted(terms, key=lambda atoms: (not atoms, _serials(atoms))):
            factors = [str(terms[atoms])] * (terms[atoms] != 1 or not atoms)
            term, *rest = *factors, *(atom.text for atom in atoms)
            for factor in rest:
                term = _instruction("i64", f"mul {flags}i64 {term}, {factor}")
            total = _instruction("i64", f"add {flags}i64 {total}, {term}") if total else term
        return total or "0"

    def scopes(self) -> Iterator[CodeScope | None]:
        return (atom.scope for atom in self.atoms)

    def simplified(self) -> Int:
        """Return a form that profits from the equalities of this scope wherever it is read."""
        return Int(self.terms)

    def is_same(self, other: Reg) -> bool:
        return isinstance(other, Int) and self.terms == other.terms

    def substitute(self, images: dict[Atom, Int]) -> Int:
        return Int(_substituted(self.terms, {a: image.terms for a, image in images.items()}))

    def is_linear_in(self, atom: Atom) -> bool:
        return all(atoms.count(atom) <= 1 for atoms in self.terms)

    def narrowed(self, low: int, high: int) -> Int:
        """Return it with bounds that the caller has made sure of."""
        return (
            self
            if self.is_between(low, high)
            else atom(emit_text("i64", f"freeze {self}"), low, high)
        )

    def _other(self, other: Operand) -> Terms:
        lifted = self.lift(other)
        assert isinstance(lifted, Int), lifted
        return lifted._terms

    def _made(self, terms: Terms) -> Int:
        made = Int(terms := _wrapped(terms))
        is_small = len(terms) <= self._MOST_TERMS and all(len(atoms) <= 8 for atoms in terms)
        return made if is_small else atom(made.text, *(made.interval if made.fits else ()))

    def __add__(self, other: Operand) -> Int:
        return self._made(polynomials.add(self._terms, self._other(other)))

    def __sub__(self, other: Operand) -> Int:
        return self._made(polynomials.add(self._terms, self._other(other), -1))

    def __mul__(self, other: Operand) -> Int:
        return self._made(polynomials.multiply(self._terms, self._other(other)))

    def compare(self, test: str, other: Reg, *, signed: bool = True) -> Reg:
        assert isinstance(other, Int), other
        gap = self - other
        lowest = LOWEST if signed else 0
        if test in ("eq", "ne"):
            low, high = gap.interval
            if gap.fits and (low == high or not low <= 0 <= high):
                return constant("i1", (low == high == 0) == (test == "eq"))
        elif self.is_between(lowest, HIGHEST) and other.is_between(lowest, HIGHEST):
            outcomes = {getattr(operator, test)(end, 0) for end in gap.interval}
            if len(outcomes) == 1:
                return constant("i1", outcomes.pop())
        return super().compare(test, other, signed=signed)

    def is_below(self, limit: Int | int) -> Reg:
        """Test for `0 <= self < limit`, where the limit is not negative."""
        if (self < 0).value:
            return FALSE
        return self.compare("lt", self.lift(limit), signed=False)


def assume_equal(a: Int, b: Int) -> None:
    """Note, for the rest of the scope, that two integers are equal.

    The newest atom in them is expressed by the others.
    """
    gap = (a - b).terms
    newest = max((x for atoms in gap for x in atoms), key=lambda x: x.serial, default=None)
    if newest is not None and (solution := polynomials.solve(gap, newest)) is not None:
        scope, image = module().scope, {newest: _wrapped(solution)}
        scope.equalities = {x: _substituted(t, image) for x, t in scope.equalities.items()} | image


def atom(text: str, low: int = LOWEST, high: int = HIGHEST) -> Int:
    current = module()
    return Int({(Atom(text, current.scope, current.serial(), low, high),): 1})


def integer(number: int) -> Int:
    return Int(_wrapped({(): int(number)}) if number else {})


def constant(type: str, value: Any) -> Reg:
    if type == "i64":
        return integer(value)
    if type == "i1":
        return TRUE if value else FALSE
    if type == "ptr":
        return NULL
    if type not in FLOATS:
        half = 1 << (int(type[1:]) - 1)
        return Reg(type, str((int(value) + half) % (2 * half) - half), None, int(value))
    number = float(value)
    if type == "float":
        is_too_large = abs(number) >= 2.0**128 - 2.0**103
        number = (
            number * math.inf if is_too_large else struct.unpack("f", struct.pack("f", number))[0]
        )
    return Reg(type, f"0x{struct.pack('>d', number).hex().upper()}", None, number)


TRUE, FALSE = Reg("i1", "true", None, True), Reg("i1", "false", None, False)
NULL = Reg("ptr", "null", None, 0)
ZERO, ONE = integer(0), integer(1)


def named(type: str, text: str) -> Any:
    """Wrap a register of the current scope."""
    return atom(text) if type == "i64" else Reg(type, text, module().scope)


def emit_text(type: str, instruction: str) -> str:
    current = module()
    name = current.register(type)
    current.scope.lines.append(f"{name} = {instruction}")
    return name


def emit(type: str, instruction: str) -> Any:
    return named(type, emit_text(type, instruction))


def _instruction(type: str, instruction: str) -> str:
    scope = module().scope
    name: str | None = scope.recall(instruction)
    if name is None:
        name = scope.known[instruction] = emit_text(type, instruction)
    return name


def pure(type: str, instruction: str, *bounds: int) -> Any:
    """Emit an instruction that has no effect, unless it was emitted before."""
    scope, key = module().scope, "=" + instruction
    found = scope.recall(key)
    if found is None:
        name = _instruction(type, instruction)
        found = scope.known[key] = atom(name, *bounds) if type == "i64" else named(type, name)
    return found


def select(condition: Reg, a: Operand, b: Operand) -> Any:
    """Choose between two values, of which at least one is a register."""
    like = a if isinstance(a, Reg) else b
    assert isinstance(like, Reg)
    a, b = like.lift(a), like.lift(b)
    if condition.value is not None or a.is_same(b):
        return a if condition.value else b
    bounds: list[int] = []
    if isinstance(a, Int) and isinstance(b, Int) and a.fits and b.fits:
        bounds = [min(*a.interval, *b.interval), max(*a.interval, *b.interval)]
    return pure(a.type, f"select {condition}, {a}, {b}", *bounds)


def smaller(a: Int, b: Int | int) -> Int:
    result: Int = select(a <= b, a, b)
    return result


def larger(a: Int, b: Int | int) -> Int:
    result: Int = select(a >= b, a, b)
    return result


def all_of(conditions: Iterator[Reg] | list[Reg]) -> Reg:
    result = TRUE
    for condition in conditions:
        result &= condition
    return result
