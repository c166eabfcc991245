"""Notes on what the values made inside a rule are, from which a dump names them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from s2sad.ir.nodes import Value
from s2sad.specialise.builder import Builder
from s2sad.specialise.values import Abstract


def note_locals(targets: Sequence[Value], values: Sequence[Abstract]) -> None:
    """Note what a rule calls its results. Its `x` or `d_a` would pass for one of the user's."""
    for target, value in zip(targets, values):
        if len(word := target.name) > 2 and type(value) is Value and not word.startswith("d_"):
            value.origin = value.origin or (word, None)


def note_call(b: Builder, function: Any, args: Sequence[Abstract], result: Abstract) -> Abstract:
    """Note that a value is, say, a `mean`, where the operation that made it does not show that."""
    if type(result) is Value and args and (op := b.definitions.get(result)):
        if op.function is not function and not any(result is arg for arg in args):
            first = args[0] if type(args[0]) is Value else None
            result.origin = getattr(function, "__name__", ""), first
    return result
