"""Writes symbolic lengths into the types of a function's arrays, as in `f64[3n, n]`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from s2sad.analysis.shapes.inference import Shapes
from s2sad.analysis.shapes.lengths import ZERO, Length, LengthOperator, Symbol
from s2sad.ir.nodes import Bundle, Function, Region, Value
from s2sad.ir.types import Array
from s2sad.support.recursion import with_deep_stack

_LETTERS = "nmkpqrsuvw"


@with_deep_stack
def annotate(function: Function) -> Function:
    """Give each array's type the lengths that it has in any call that returns. This is in place."""
    for part in function.parts if isinstance(function, Bundle) else ():
        annotate(part)
    shapes, values = Shapes(function), [v for region in function.regions for v in _defined(region)]
    namer = _SymbolNamer({value.name for value in values})
    for value in values:
        if isinstance(value.type, Array) and value.type.ndim:
            lengths = map(shapes.table.facts.reduce, shapes.key(value))
            value.type = replace(value.type, lengths=tuple(map(namer.text, lengths)))
    return function


def _defined(region: Region) -> Iterator[Value]:
    """Yield the values of a region in the order in which they are printed."""
    yield from region.params
    for op in region.operations:
        yield from op.results
        for inner in op.regions:
            yield from _defined(inner)


class _SymbolNamer:
    """An integer keeps its variable's name. Any other symbol gets a letter that no variable has."""

    def __init__(self, variables: set[str]) -> None:
        self._names: dict[Symbol, str] = {}
        self._taken: set[str] = set()
        letters = (f"{letter}{k or ''}" for k in count() for letter in _LETTERS)
        self._letters = (name for name in letters if name not in variables)

    def text(self, length: Length) -> str:
        if (x := length.symbol) and x.divisor:
            return self._name(x)[1:-1]
        return length.spelled(self._name, times="")

    def _name(self, x: Symbol) -> str:
        if x.divisor:
            whole = x.args[0].spelled(self._name, times="")
            return f"({whole if x.args[0].symbol else f'({whole})'} // {x.divisor})"
        if x.operator is LengthOperator.MAXIMUM and x.args[1] == ZERO:
            return f"max({self.text(x.args[0])}, 0)"
        if x not in self._names:
            is_free = x.name and x.name not in self._taken
            self._names[x] = x.name if is_free else next(self._letters)
            self._taken.add(self._names[x])
        return self._names[x]
