"""Which pieces a dump can show, as functions of numbers and arrays alone."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from types import CellType

from s2sad.compile.piece import Piece
from s2sad.ir.nodes import Call, Const, Pack, Value, walk
from s2sad.ir.printer import describe
from s2sad.ir.types import Scalar, is_complex


def is_printable(piece: Piece) -> bool:
    """Tell whether a dump, which has no guards, can show a piece.

    The piece may not be specialised on what another visit could change: a string, the length of a
    list, or a variable of a closure.
    """
    outputs = piece.outputs
    if outputs.stores or outputs.has_outside_parts or not outputs.is_nested_tuples:
        return False
    if outputs.has_special_tuples or any(
        source.argument is not None for source in piece.inputs.compiled_in
    ):
        return False
    sources = [*piece.sources, *piece.inputs.compiled_in]
    return all(source.start is not CellType and source.conversion == "{}" for source in sources)


def form_of(piece: Piece) -> Hashable:
    """Return what two pieces have in common if they differ only in the classes of real numbers."""
    body = piece.function.body
    calls = [
        (op.function, *(describe(v.value) for v in _constants(op.operands)))
        for op in walk(body)
        if isinstance(op, Call)
    ]
    results = [describe(value.value) for value in _constants(body.results)]
    places = [(source.argument, source.path, source.text) for source in piece.sources]
    return (
        tuple(calls),
        tuple(results),
        tuple(places),
        tuple(map(_kind, (*body.params, *body.results))),
    )


def _constants(operands: Iterable[Value]) -> Iterator[Const]:
    for operand in operands:
        if isinstance(operand, Pack):
            yield from _constants(operand.items)
        elif isinstance(operand, Const):
            yield operand


def _kind(value: Value) -> Hashable:
    return is_complex(value.type) if isinstance(value.type, Scalar) else value.type
