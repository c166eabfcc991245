"""Keeps, for the backward pass, the contents of arrays that will have changed by then."""

from __future__ import annotations

from collections import defaultdict

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import IN_PLACE, arrays_read
from s2sad.analysis.shapes import Shapes
from s2sad.autodiff.adjoints import copy_of
from s2sad.autodiff.undoing import Undoer
from s2sad.ir.nodes import Call, Function, Loop, Operation, Pack, Region, Value, variables, walk
from s2sad.ir.types import Array
from s2sad.specialise import Tracer


class Exposure:
    """The arrays that a caller can write before it calls the pullback.

    A parameter that is only read, over and over or as the start of a loop's state, is
    `copied_on_entry` if the pullback needs it at all. It then counts as intact.
    """

    def __init__(self, function: Function, aliases: Aliases, applies: bool) -> None:
        body = function.body
        returned = {aliases.root(value) for value in variables(body.results)}
        busy = (op for op in walk(body) if isinstance(op, Loop) or _rereads(op, aliases))
        hot = {aliases.root(array) for op in busy for array in arrays_read(op)}
        self.copied_on_entry = {
            p
            for p in hot.intersection(body.params)
            if applies and returned.isdisjoint(aliases.sharing(p)) and not aliases.is_written(p)
        }
        self._shared = {*body.params, *returned} - self.copied_on_entry if applies else set()
        self._aliases = aliases

    def may_change(self, array: Value, op: Operation) -> bool:
        """Tell whether what an array holds at `op` may be gone when the backward pass runs."""
        is_shared = not self._shared.isdisjoint(self._aliases.sharing(array))
        return is_shared or self._aliases.is_written_after(array, op)


def _rereads(op: Operation, aliases: Aliases) -> bool:
    """Tell whether an operation is likely to read each element many times."""
    depth = len(aliases.moments[op].loops)
    return depth > 1 or (depth == 1 and len(list(variables(op.operands))) == 1)


class Snapshots:
    """The copies that the forward pass makes for the backward pass.

    They are offered freely, since one that the backward pass does not read is dead code.
    """

    def __init__(
        self, t: Tracer, aliases: Aliases, shapes: Shapes, exposure: Exposure, undoer: Undoer
    ) -> None:
        self.undoer = undoer
        self.t, self.aliases, self.shapes, self.exposure = t, aliases, shapes, exposure
        self.before: dict[Operation, Region] = defaultdict(Region)
        self.after: dict[Operation, Region] = defaultdict(Region)
        self.enclosing: list[Operation] = []
        self._made: dict[tuple[Value, Operation], Value] = {}

    def kept(self, value: Value, op: Call) -> Value:
        """Return an operand or a result of `op` as it is there."""
        if isinstance(value, Pack):
            return Pack(value.kind, (self.kept(item, op) for item in value.items))
        if type(value) is not Value or not isinstance(value.type, Array):
            return value
        is_target = op.function in IN_PLACE and value is op.args[0]
        if not (is_target or self.exposure.may_change(value, op)):
            return value
        if self.undoer.covers(value):
            self.shapes.copy(value, current := self.undoer.now(value))
            return current
        if value in op.results:
            return self.copy(value, self.after[op])
        anchor = op if is_target else self._earliest(value, op)
        if (value, anchor) not in self._made:
            self._made[value, anchor] = self.copy(value, self.before[anchor])
        return self._made[value, anchor]

    def copy(self, array: Value, region: Region) -> Value:
        with self.t.inside(region):
            duplicate = copy_of(self.t, array)
        self.shapes.copy(array, duplicate)
        return duplicate

    def _earliest(self, array: Value, op: Operation) -> Operation:
        """Return the outermost loop around `op` during which the array stays as it is."""
        for loop in self.enclosing:
            time = self.aliases.moments[loop].time
            is_outside = isinstance(loop, Loop) and self.aliases.born(array) < time
            if is_outside and not self.aliases.is_written_in(array, time):
                return loop
        return op

    def insert(self, region: Region, removed: set[Operation]) -> None:
        """Put the copies, and whatever else was added around operations, into the forward pass."""
        operations = []
        for op in region.operations:
            for inner in op.regions:
                self.insert(inner, removed)
            before, after = (
                side.get(op, Region()).operations for side in (self.before, self.after)
            )
            operations += [*before, *([] if op in removed else [op]), *after]
        region.operations = operations
