"""Saves what a write overwrites, where that is less than what the backward pass reads.

The backward pass works on its own copy of the final array and undoes the writes one by one, so
at each step the copy is as the array was then. A factorisation in place, which reads rows and
writes elements, then saves O(n^2) numbers rather than O(n^3).
"""

from __future__ import annotations

import operator
from collections.abc import Iterable

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import index_parts, is_basic, is_derived_copy
from s2sad.autodiff.adjoints import copy_of
from s2sad.ir.nodes import Call, Function, Operation, Region, Value, is_const, walk
from s2sad.ir.types import Array, Scalar
from s2sad.passes import remove_dead
from s2sad.specialise import Tracer
from s2sad.specialise.numeric import abstract


class Undoer:
    """The backward pass's copies of the arrays whose writes it undoes."""

    def __init__(self, t: Tracer, aliases: Aliases, roots: Iterable[Value]) -> None:
        self.t, self.aliases = t, aliases
        self.copies = {root: root for root in roots}  # the backward pass's own, once it begins

    def begin(self, forward: Region, exposed: bool) -> None:
        for root in self.copies:
            with self.t.inside(forward):
                final = copy_of(self.t, root) if exposed else root
            self.copies[root] = copy = copy_of(self.t, final)
            copy.name = root.name

    def covers(self, array: Value) -> bool:
        return self.aliases.root(array) in self.copies

    def now(self, array: Value) -> Value:
        """Return an array as it is at the step that the backward pass has reached."""
        if (view := self.aliases.views.get(array)) is None:
            return self.copies[array]
        whole = self.now(view.args[0])
        return self.t.emit(view.function, array.type, whole, *view.args[1:], **view.keywords)

    def undo(self, write: Call, before: Region) -> None:
        """Undo a write. What it overwrites is saved in `before`, which runs just before it."""
        t, (array, index, _) = self.t, write.args
        with t.inside(before):
            old = t.compute(operator.getitem, array, abstract(t, index))
            old = copy_of(t, old) if isinstance(old.type, Array) else old
            old.name = "old"
        t.emit_effect(operator.setitem, self.now(array), index, old)


def worth_undoing(adjoint: Function) -> set[Value]:
    """Return the arrays of which an adjoint's loops copy more than they write."""
    if not any(map(is_derived_copy, walk(adjoint.body))):
        return set()
    remove_dead(adjoint)
    aliases, copied = Aliases(adjoint), dict[Value, int]()
    for op in filter(is_derived_copy, walk(adjoint.body)):
        root, rank = aliases.root(op.operands[1]), getattr(op.operands[1].type, "ndim", 0)
        if aliases.moments[op].loops and root in aliases.writes:
            copied[root] = max(rank, copied.get(root, 0))
    return {root for root in copied if _can_undo(root, copied[root], adjoint, aliases)}


def _written_rank(op: Operation) -> int | None:
    """Return the rank of what a write covers, if its index is basic."""
    _, array, index, *_ = op.operands
    ndim, parts = getattr(array.type, "ndim", None), index_parts(index)
    if ndim is None or not is_basic(index):
        return None
    integers = sum(isinstance(part.type, Scalar) for part in parts)
    return int(ndim - integers + sum(is_const(part, None) for part in parts))


def _can_undo(root: Value, copied_rank: int, adjoint: Function, aliases: Aliases) -> bool:
    top_level = [*adjoint.body.params, *(v for op in adjoint.body.operations for v in op.results)]
    writes = aliases.writes[root]
    ranks = [_written_rank(op) for op in writes]
    repeated = [rank for op, rank in zip(writes, ranks) if aliases.moments[op].loops]
    is_smaller = None not in ranks and all((rank or 0) < copied_rank for rank in repeated)
    has_one_writer = aliases.writes.keys() & aliases.sharing(root) == {root}
    return is_smaller and root in top_level and has_one_writer
