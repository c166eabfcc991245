"""Prepares IR for a dump: unpackings are put together again, and a rule's leftovers go."""

from __future__ import annotations

import operator
from collections import Counter
from dataclasses import replace

import numpy as np

from s2sad.analysis.effects import has_effects, may_fail
from s2sad.ir import language
from s2sad.ir.cloning import with_regions
from s2sad.ir.nodes import Call, Const, Function, If, Operation, Region, Value, is_const, reads
from s2sad.ir.types import ANY, Shape

_COMPLAINT = "wrong number of values to unpack"
_LEFTOVERS = set(map(id, (np.asarray, np.arange, np.sum)))


def for_reading(function: Function) -> Function:
    """Return a function that does the same, and shares its values and its calls with this one."""
    uses = Counter(v for region in function.regions for op in region.operations for v in reads(op))
    uses.update(value for region in function.regions for value in region.results)
    pullback = function.pullback and _region(function.pullback, uses)
    return replace(function, body=_region(function.body, uses), pullback=pullback)


def _region(region: Region, uses: Counter[Value]) -> Region:
    old, made, k = _without_leftovers(region.operations, uses), list[Operation](), 0
    while k < len(old):
        checked = _checked_length(old[k : k + 3], uses)
        whole, count = checked or _shape_read_by(old[k])
        start = k + 3 if checked else k
        items = old[start : start + count]
        if (
            whole
            and count == len(items)
            and all(map(_is_item, items, [whole] * count, range(count)))
        ):
            results = [op.results[0] for op in items]
            if checked or all(result.name for result in results):
                unpack = Call(
                    Const(language.unpack), [whole, Const(count)], {}, True, results=results
                )
                unpack.position, k = old[k].position, start + count
                made.append(unpack)
                continue
        op, k = old[k], k + 1
        made.append(with_regions(op, [_region(r, uses) for r in op.regions]) if op.regions else op)
    return Region(region.params, made, region.results)


def _without_leftovers(operations: list[Operation], uses: Counter[Value]) -> list[Operation]:
    """Drop unread calls that the optimiser keeps only because it cannot rule out an exception."""
    kept, freed = [], set()
    for op in reversed(operations):
        if isinstance(op, Call) and op.results and not any(map(uses.get, op.results)):
            is_typed = all(value.type != ANY for value in op.results)
            is_freed = is_typed and op.results[0] in freed and not (may_fail(op) or has_effects(op))
            if is_freed or (is_typed and id(op.function) in _LEFTOVERS):
                uses.subtract(operands := list(reads(op)))
                freed.update(operands)
                continue
        kept.append(op)
    return kept[::-1]


def _checked_length(ops: list[Operation], uses: Counter[Value]) -> tuple[Value, int] | None:
    """Recognise `if len(whole) != count: raise`, as the tracer writes it for an unpacking."""
    match ops:
        case [
            Call(args=[whole], results=[length]) as measure,
            Call(args=[_, Const(value=count)]) as test,
            If(then=Region(operations=[Call(args=[Const(value=str(message))]), _])) as branch,
        ] if message.startswith(_COMPLAINT):
            is_linked = test.args[0] is length and test.results == [branch.condition]
            is_private = uses[length] == uses[branch.condition] == 1 and not branch.results
            is_test = (measure.function, test.function) == (len, operator.ne)
            if is_linked and is_private and is_test and not branch.otherwise.operations and count:
                return whole, count
    return None


def _shape_read_by(op: Operation) -> tuple[Value | None, int]:
    if isinstance(op, Call) and op.args and isinstance(kind := op.args[0].type, Shape):
        if (kind.ndim or 0) > 1:
            return op.args[0], kind.ndim or 0
    return None, 0


def _is_item(op: Operation, whole: Value, index: int) -> bool:
    is_read = isinstance(op, Call) and op.function is operator.getitem and bool(op.results)
    return is_read and isinstance(op, Call) and op.args[0] is whole and is_const(op.args[1], index)
