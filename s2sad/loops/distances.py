"""Dependence distances in a nest of two loops, whose subscripts are a counter plus a constant."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import NamedTuple

from s2sad.analysis.effects import MEASURES, index_parts, written_by
from s2sad.analysis.flows import Family, Flows
from s2sad.ir.nodes import Call, Const, Operation, Region, Value, reads, walk
from s2sad.ir.primitives import add_item, subtract_item
from s2sad.ir.types import INT, Array
from s2sad.loops.views import is_integer

_LONGEST_LAG = 4
_KINDS = {operator.getitem: "read", operator.setitem: "set", add_item: "add", subtract_item: "add"}


class _Position(NamedTuple):
    """A part of a subscript: the number of the counter that it follows, if any, and its offset."""

    counter: int | None
    offset: int


class _TableAccess(NamedTuple):
    array: Value
    kind: str
    positions: list[_Position]


@dataclass
class TableUses:
    """What the cells of a nest share. Each row has to stay `lag` columns behind the one before."""

    lag: int = 1
    along_rows: bool = False  # a cell needs another of its row
    across_rows: bool = False
    are_cells_apart: bool = True  # no two add to one element
    in_bounds: set[Operation] = field(default_factory=set)  # if those of `reach` are
    # By array, axis and counter, the offsets that subscripts have.
    reach: dict[tuple[Value, int, int], list[int]] = field(default_factory=dict)

    @property
    def is_recurrence(self) -> bool:
        return self.along_rows and self.across_rows


def table_uses(
    cell: Sequence[Operation], counters: Sequence[Value], flows: Flows
) -> TableUses | None:
    """Return how a cell uses the arrays that it writes, or None if no lag is known to be safe.

    That takes no subscript to be negative, which `reach` lets the caller check.
    """
    operations = list(walk(Region([], list(cell))))
    makers = {value: op for op in operations for value in op.results}
    written = {flows[array] for op in cell for array in written_by(op)}
    accesses: dict[Family, list[_TableAccess]] = defaultdict(list)
    uses = TableUses()
    for op in operations:
        arrays = (x for x in (*op.operands, *reads(op)) if isinstance(x.type, Array))
        is_of_table = not op.regions and any(flows[array] in written for array in arrays)
        if (access := _access(op, counters, makers)) is None:
            if is_of_table and getattr(op, "function", None) not in MEASURES:
                return None
        elif is_of_table or op in cell:
            accesses[flows[access.array]].append(access)
            _note_reach(uses, op, access)
    pairs = (pair for each in accesses.values() for pair in combinations_with_replacement(each, 2))
    if not all(_note(uses, a, b) for a, b in pairs):
        return None
    return uses if uses.lag <= _LONGEST_LAG else None


def _access(
    op: Operation, counters: Sequence[Value], makers: Mapping[Value, Operation]
) -> _TableAccess | None:
    """Describe the use of one element of an array from outside the nest."""
    if not isinstance(op, Call) or op.function not in _KINDS or op.args[0] in makers:
        return None
    array, parts, given = op.args[0], index_parts(op.args[1]), op.args[2:]
    positions = [found for part in parts if (found := _position(part, counters, makers))]
    is_element = isinstance(array.type, Array) and len(positions) == len(parts) == array.type.ndim
    if not is_element or any(isinstance(value.type, Array) for value in given):
        return None
    return _TableAccess(array, _KINDS[op.function], positions)


def _note_reach(uses: TableUses, op: Operation, access: _TableAccess) -> None:
    for axis, (counter, offset) in enumerate(access.positions):
        if counter is not None:
            uses.reach.setdefault((access.array, axis, counter), []).append(offset)
    if all(counter is not None for counter, _ in access.positions):
        uses.in_bounds.add(op)


def _position(
    part: Value, counters: Sequence[Value], makers: Mapping[Value, Operation]
) -> _Position | None:
    if not is_integer(part):
        return None
    if part in counters:
        return _Position(counters.index(part), 0)
    if (op := makers.get(part)) is None:
        return _Position(None, 0)
    if not isinstance(op, Call) or op.function not in (operator.add, operator.sub):
        return None
    base, shift = op.args
    if op.function is operator.add and isinstance(base, Const):
        base, shift = shift, base
    if not (isinstance(shift, Const) and shift.type == INT):
        return None
    found = _position(base, counters, makers)
    sign = 1 if op.function is operator.add else -1
    return found and _Position(found.counter, found.offset + sign * shift.value)


def _note(uses: TableUses, a: _TableAccess, b: _TableAccess) -> bool:
    """Take in two accesses to one family. Tell whether some lag keeps them in order."""
    if a.kind == b.kind == "read":
        return True
    distances: dict[int, int] = {}  # by counter, between two cells that touch one element
    for ours, theirs in zip(a.positions, b.positions) if a.array is b.array else ():
        if ours.counter is not None and ours.counter == theirs.counter:
            distances[ours.counter] = ours.offset - theirs.offset
    down, across = distances.get(0), distances.get(1)
    if a.kind == b.kind == "add":
        uses.are_cells_apart &= down == 0 or across == 0
        return True
    if down == 0:
        uses.along_rows |= across != 0
        return True
    if across is None:
        return False
    uses.across_rows = True
    uses.along_rows |= down is None and across != 0
    back = abs(across) if down is None else -across * down // abs(down)  # in the later row
    uses.lag = max(uses.lag, back // abs(down or 1) + 1)
    return True
