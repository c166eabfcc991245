"""Splits a function into what its first parameters determine, and the rest."""

from __future__ import annotations

from collections.abc import Iterable

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import arrays_read, written_by
from s2sad.ir.nodes import Function, Operation, Region, Value, free_variables, reads, walk
from s2sad.ir.primitives import rewind


def staged(function: Function, count: int) -> tuple[Function, Function]:
    """Return a first stage, of the first `count` parameters, and a second that can be repeated.

    The second takes the results of the first, and then the other parameters. The function must
    have no observable effects, and write none of its parameters.
    """
    body, aliases = function.body, Aliases(function)
    late = _late_operations(body.operations, body.params[count:], aliases)
    second = Region([], [op for op in body.operations if op in late], body.results)
    shared = [value for value in free_variables(second) if value not in body.params[count:]]
    second.params = shared + body.params[count:]
    first = Region(body.params[:count], [op for op in body.operations if op not in late], shared)
    name, position = function.name, function.position
    return Function(name, first, None, position), Function(name, second, None, position)


def _late_operations(
    operations: list[Operation], unknown: Iterable[Value], aliases: Aliases
) -> set[Operation]:
    """Return the operations that have to wait for the unknown values.

    An array is late for all its life if a late operation writes it, or reads it too early.
    """

    def memory(arrays: Iterable[Value]) -> set[Value]:
        return aliases.sharing_any(map(aliases.root, arrays))

    cursors = [op.results[0] for op in operations if getattr(op, "function", None) is rewind]
    late, values, roots = set[Operation](), {*unknown, *cursors}, set[Value]()  # those get used up
    while True:
        size, read = (len(late), len(roots)), set[Value]()
        for op in operations:
            written, touched = memory(written_by(op)), [*reads(op), *op.results]
            roots |= written & read
            if any(value in values or aliases.root(value) in roots for value in touched):
                late.add(op)
                values.update(op.results)
                roots |= written
                read |= memory(x for each in walk(Region([], [op])) for x in arrays_read(each))
        if size == (len(late), len(roots)):
            return late
