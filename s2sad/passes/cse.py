"""Computes a common subexpression once."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import MEASURES, PlainCalls, arrays_read, has_effects, is_view
from s2sad.ir import primitives
from s2sad.ir.nodes import Call, Const, Function, Pack, Region, Value, replaced, substitute_operands
from s2sad.ir.types import Array
from s2sad.support.properties import cached_property

# These cost nothing, and read better where they are used; or each call makes something new.
_LEFT_ALONE = {*MEASURES, range, np.empty, np.zeros, primitives.new_tape, primitives.rewind}


def share_common(function: Function) -> bool:
    """Replace each call that repeats an earlier one by that one's results.

    The user's own scalar arithmetic stays as written; LLVM shares that by itself.
    """
    sharing = _Sharing(function)
    for region in function.regions:
        sharing.run(region)
    return bool(sharing.replacements)


def share_forward(function: Function) -> dict[Value, Value]:
    """Treat the body alone, and map each value that is computed twice to its first equal."""
    sharing = _Sharing(Function(function.name, function.body))
    sharing.run(function.body)
    return sharing.twins


class _Sharing:
    """The search for repeated calls in one function."""

    def __init__(self, function: Function) -> None:
        self.function, self.is_plain = function, PlainCalls()
        self.replacements: dict[Value, Value] = {}
        self.twins: dict[Value, Value] = {}  # whether replaced or left as written
        self.views: dict[Value, Hashable] = {}
        self.known: dict[Hashable, list[Value]] = {}  # what the enclosing regions have computed

    @cached_property
    def aliases(self) -> Aliases:
        """Made at the first array, up to which only numbers have been replaced."""
        return Aliases(self.function)

    def run(self, region: Region) -> None:
        kept, count = [], len(self.known)
        for op in region.operations:
            substitute_operands(op, self.replacements)
            for inner in op.regions:
                self.run(inner)
            if not (isinstance(op, Call) and self._share(op)):
                kept.append(op)
        region.operations = kept
        region.results = [replaced(value, self.replacements) for value in region.results]
        while len(self.known) > count:
            self.known.popitem()

    def _share(self, op: Call) -> bool:
        """Take note of a call, and tell whether an earlier one now stands for it."""
        if not (is_plain := self.is_plain[op.function]) and is_view(op):
            self.views[op.results[0]] = self._call_key(op)
            return False
        if op.function in _LEFT_ALONE or (not is_plain and has_effects(op)):
            return False
        if not self._can_share(op):
            return False
        key, arrays = self._call_key(op), arrays_read(op)
        if written := arrays and self.aliases.writes and [*filter(self.aliases.is_written, arrays)]:
            key = key, *(self._version(array, op) for array in written)
        earlier = self.known.setdefault(key, op.results)
        if earlier is op.results:
            return False
        self.twins.update(zip(op.results, earlier))
        is_costly = any(isinstance(value.type, Array) for value in op.results)
        if is_shared := op.derived or is_costly or bool(written):
            self.replacements.update(zip(op.results, earlier))
        return is_shared

    def _version(self, array: Value, op: Call) -> Hashable:
        """Return what two reads of an array have in common only if no write can come between.

        That is the next write in the text, and the innermost enclosing loop that has a write.
        """
        time, loops, _ = self.aliases.moments[op]
        writing = (start for start in loops[::-1] if self.aliases.is_written_in(array, start))
        return self.aliases.next_write(array, time), next(writing, None)

    def _can_share(self, op: Call) -> bool:
        for result in op.results:
            if type(result.type) is Array and not self.aliases.is_only_read(result):
                return False
        return True

    def _call_key(self, op: Call) -> Hashable:
        return op.is_watched, tuple(op.keywords), *map(self._key, op.operands)

    def _key(self, value: Value) -> Hashable:
        if type(value) is Value:
            return self.views.get(value) or self.twins.get(value, value)
        if isinstance(value, Const):
            return id(value.value) if callable(value.value) else (value.type, repr(value.value))
        if isinstance(value, Pack):
            return value.kind, *map(self._key, value.items)
        return value
