"""Restates the lengths of a callee in terms of its caller's."""

from __future__ import annotations

from collections.abc import Sequence

from s2sad.analysis.shapes.facts import Facts
from s2sad.analysis.shapes.lengths import Length, Symbol
from s2sad.analysis.shapes.table import LengthTable
from s2sad.ir import polynomials
from s2sad.ir.nodes import Value


class LengthBinding:
    """The parameters of one call, bound to the lengths that its arguments have in `table`.

    What the callee does not know on entry becomes a new unknown, the same one each time.
    """

    def __init__(
        self, params: Sequence[Value], args: Sequence[Value], table: LengthTable, facts: Facts
    ) -> None:
        self._args, self._table, self.facts = dict(zip(params, args)), table, facts
        self._images: dict[Symbol, Length] = {}

    def __call__(self, length: Length) -> Length:
        images = {x: self._image(x).terms for x in length.symbols}
        return Length(polynomials.substitute(length.terms, images))

    def _image(self, x: Symbol) -> Length:
        if x not in self._images:
            if x.source is not None:
                self._images[x] = self._table[self._args[x.source.param]][x.source.axis or 0]
            elif x.operator is not None:
                self._images[x] = self.facts.apply(x.operator, *map(self, x.args))
            else:
                self._images[x] = self._table.unknown(x.is_natural)
        return self._images[x]
