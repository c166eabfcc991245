"""Computes a common subexpression once."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Hashable, MutableMapping

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import MEASURES, arrays_read, has_effects, is_view, written_by
from s2sad.ir import primitives
from s2sad.ir.nodes import Call, Const, Function, If, Pack, Region, Value, replaced
from s2sad.ir.types import Array

# These cost nothing, and read better where they are used; or each call makes something new.
_LEFT_ALONE = (*MEASURES, range, np.empty, np.zeros, primitives.new_tape, primitives.rewind)


def share_common(function: Function) -> None:
    """The user's own scalar arithmetic stays as written; LLVM shares that by itself."""
    sharing = _Sharing(function)
    for region in function.regions:
        sharing.run(region, {})


def share_forward(function: Function) -> dict[Value, Value]:
    """Treat the body alone, and map each value that is computed twice to its first equal."""
    sharing = _Sharing(Function(function.name, function.body))
    sharing.run(function.body, {})
    return sharing.twins


class _Sharing:
    def __init__(self, function: Function) -> None:
        self.aliases = Aliases(function)
        self.replacements: dict[Value, Value] = {}
        self.twins: dict[Value, Value] = {}  # whether replaced or left as written
        self.views: dict[Value, Hashable] = {}
        self.versions = Counter[Value]()  # by root; each advances wherever that memory may change

    def run(self, region: Region, known: MutableMapping[Hashable, list[Value]]) -> None:
        kept = []
        for op in region.operations:
            op.rewrite_operands(lambda value: replaced(value, self.replacements))
            if not isinstance(op, If):
                for array in set(written_by(op)):
                    self.versions.update(self.aliases.sharing(array))
            for inner in op.regions:
                self.run(inner, ChainMap({}, known))
            if isinstance(op, Call) and is_view(op):
                self.views[op.results[0]] = self._call_key(op)
            elif isinstance(op, Call) and self._can_share(op):
                versions = [self.versions[self.aliases.root(array)] for array in arrays_read(op)]
                earlier = known.setdefault((self._call_key(op), *versions), op.results)
                is_costly = any(isinstance(value.type, Array) for value in op.results)
                is_taped = any(map(self.aliases.is_written, arrays_read(op)))
                if earlier is not op.results:
                    self.twins.update(zip(op.results, earlier))
                if earlier is not op.results and (op.derived or is_costly or is_taped):
                    self.replacements.update(zip(op.results, earlier))
                    continue
            kept.append(op)
        region.operations = kept
        region.results = [replaced(value, self.replacements) for value in region.results]

    def _can_share(self, op: Call) -> bool:
        if op.function in _LEFT_ALONE or has_effects(op):
            return False
        arrays = [value for value in op.results if isinstance(value.type, Array)]
        return not any(
            self.aliases.is_written(array)
            or self.aliases.is_returned(array)
            or self.aliases.is_recycled(array)
            for array in arrays
        )

    def _call_key(self, op: Call) -> Hashable:
        return tuple(op.keywords), *map(self._key, op.operands)

    def _key(self, value: Value) -> Hashable:
        if isinstance(value, Pack):
            return value.kind, *map(self._key, value.items)
        if isinstance(value, Const):
            return id(value.value) if callable(value.value) else (value.type, repr(value.value))
        return self.views.get(value) or self.twins.get(value, value)
