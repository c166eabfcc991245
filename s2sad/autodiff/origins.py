"""Notes on whose adjoint each nameless value is, from which a dump names it."""

from __future__ import annotations

from collections.abc import Mapping

from s2sad.ir.nodes import Region, Value, walk

_WORDS = {1: "d", -1: "minus_d"}


def note_adjoint(value: Value, primal: Value, multiple: float = 1) -> None:
    """Note that the adjoint of `primal` is `multiple * value`. The first exact note stays."""
    word = _WORDS.get(multiple, "scaled_d")  # type: ignore[call-overload]
    old = value.origin[0] if value.origin else ""
    if type(value) is Value and old != "d" and (word == "d" or not old.endswith("_d")):
        value.origin = word, primal


class Products:
    """The products of a seed and factors that are adjoints, and have not been written out yet."""

    def __init__(self) -> None:
        self._owners: dict[tuple[Value, ...], tuple[Value, float]] = {}

    def belongs(self, parts: tuple[Value, ...], coefficient: float, primal: Value) -> None:
        if len(parts) == 1:
            note_adjoint(parts[0], primal, coefficient)
        self._owners.setdefault(parts, (primal, coefficient))

    def written(self, parts: tuple[Value, ...], coefficient: float, value: Value) -> Value:
        if coefficient and parts in self._owners:
            primal, whole = self._owners[parts]
            note_adjoint(value, primal, whole / coefficient)
        return value


def inherit(pullback: Region, replacements: Mapping[Value, Value]) -> None:
    """Pass the names and the adjoints of values on to those that a rule computes instead."""
    for old, new in replacements.items():
        if type(new) is Value and not new.name:
            new.name = old.name
    for op in walk(pullback) if replacements else ():
        for value in op.results:
            if value.origin and (primal := value.origin[1]) and primal in replacements:
                value.origin = value.origin[0], replacements[primal]
