"""Tracing a branch or a loop: both the variables and the fields that it changes are merged."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import CellType
from typing import TYPE_CHECKING, Any

from s2sad.ir.nodes import Const, If, Loop, Region, Undefined, Value
from s2sad.ir.types import INT, Scalar
from s2sad.specialise import growth, rows, traps
from s2sad.specialise.builder import Unreachable
from s2sad.specialise.merging import Fixed, Layout, Leaf, Merger
from s2sad.specialise.records import field_of, held_by, is_instance
from s2sad.specialise.values import Abstract, Choice, Fields, Heap, Record
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

Arm = Callable[[], list[Abstract]]
Body = Callable[[Value, list[Abstract]], list[Abstract]]  # item, state -> condition, *state
Step = Callable[[Abstract, list[Abstract]], list[Abstract]]  # likewise, for any kind of item
Slot = tuple[Record, Any]
MOST_PASSES = 16


class NewKeys(CannotCompile):
    """A branch or a loop changes the keys of an older dict."""


def _has_new_keys(record: Record, assigned: set[Any]) -> bool:
    """Tell whether these assignments give a container new keys.

    Of a dict from outside, the heap has only the items that have been assigned.
    """
    if record.source is None:
        return not is_instance(record)
    return record.cls is dict and not assigned <= record.source.example.keys()


def changed(t: Tracer, before: Heap, after: Heap, start: int) -> list[Slot]:
    """Return the fields of older records that differ between two heaps."""
    growth.require_same_forms(t, before, after, start)
    slots: list[Slot] = []
    for record, fields in after.items():
        old = _fields(record, before)
        if fields is not old and t.born(record) < start:
            if list(fields) != list(old) and _has_new_keys(record, fields.keys() - old.keys()):
                raise NewKeys(f"a {record.cls.__name__} changes its keys as it runs", t.position)
            if len(fields) > len(old) and is_instance(record):
                t.reordered.add(record.cls)
            slots += [(record, key) for key in fields if fields[key] is not old.get(key)]
    return slots


def _fields(record: Record, heap: Heap) -> Fields:
    """Return the fields of a record in a heap.

    The records of a table have fields before the trace reaches them.
    """
    return heap.get(record, {} if record.source else record.loaded)


def contents(t: Tracer, slots: list[Slot], heap: Heap) -> list[Abstract]:
    """Return what the slots hold in a heap. An attribute that is not set yet is `EMPTY`."""
    return [
        (held_by if is_instance(record) and type(key) is str else field_of)(t, record, key, heap)
        for record, key in slots
    ]


def assign(t: Tracer, slots: list[Slot], values: list[Abstract]) -> None:
    for (record, key), value in zip(slots, values):
        t.heap[record] = {**_fields(record, t.heap), key: value}


def _note_models(t: Tracer, merged: Sequence[Abstract], given: Sequence[Abstract]) -> None:
    """Note something that each merged value may be, from which `lengths` can guess."""
    for value, model in zip(merged, given):
        if type(value) is Value and type(model) in (Value, Const) and value is not model:
            t.loops.models[value] = model  # type: ignore[assignment]


def _slot_names(slots: list[Slot]) -> list[str]:
    return [_slot_name(record, key) for record, key in slots]


def _slot_name(record: Record, key: Any) -> str:
    if not isinstance(key, str) or record.cls is CellType or not key.isidentifier():
        return ""
    return f"{record.name}_{key}" if record.name and record.cls in (list, dict) else key


def branch(t: Tracer, condition: Value, then: Arm, otherwise: Arm) -> list[Abstract]:
    """Trace `then() if condition else otherwise()`."""
    known = condition.value if isinstance(condition, Const) else t.facts.get(condition)
    if known is not None:
        return then() if known else otherwise()
    position, before, start = t.position, t.heap, t.now()
    regions, ends = (Region(), Region()), dict[int, tuple[list[Abstract], Heap]]()
    trapped: CannotCompile | None = None
    for k, arm in enumerate((then, otherwise)):
        t.heap = dict(before)
        with t.inside(regions[k]), t.assuming(condition, k == 0):
            try:
                ends[k] = arm(), t.heap
            except Unreachable:
                continue
            except CannotCompile as why:
                if not t.exits.is_cold(why):
                    raise
                traps.replace_arm(t, regions[k], trapped := why)
    t.position, t.heap = position, dict(before)
    op = If(condition, *regions)
    if not ends:
        if trapped:  # it is this whole branch that cannot be compiled
            raise trapped
        t.append(op)
        raise Unreachable
    busy = [k for k, (_, heap) in ends.items() if regions[k].operations or heap != before]
    try:
        return _merge(t, op, ends, start)
    except CannotCompile as why:  # what one arm leaves behind may be all that is at fault
        if len(ends) == 1 or len(busy) != 1 or not t.exits.is_cold(why):
            raise
        traps.replace_arm(t, regions[busy[0]], why)
        del ends[busy[0]]
        t.heap = dict(before)
        return _merge(t, op, ends, start)


def _merge(
    t: Tracer, op: If, ends: dict[int, tuple[list[Abstract], Heap]], start: int
) -> list[Abstract]:
    """Append a branch, given the values and the heap at the end of each arm that has an end."""
    condition, regions, before = op.condition, op.regions, dict(t.heap)
    slots = [s for _, heap in ends.values() for s in changed(t, before, heap, start)]
    slots = list(dict.fromkeys(slots))
    flows = {k: values + contents(t, slots, heap) for k, (values, heap) in ends.items()}
    if not any(region.operations for region in regions) and not slots:
        match list(flows.values()):
            case [[Const(value=True)], [Const(value=False)]]:
                return [condition]
            case [[Const(value=False)], [Const(value=True)]]:
                return [t.compute(operator.not_, condition)]
    merger = Merger(t, start)
    layouts: list[Layout] = [None] * len(next(iter(flows.values())))
    for k, values in flows.items():
        layouts = [merger.join(a, merger.layout(v, ends[k][1])) for a, v in zip(layouts, values)]
    for k, region in enumerate(regions):
        with t.inside(region):
            values = flows.get(k, [Undefined()] * len(layouts))
            region.results = merger.pack_all(layouts, values, ends[k][1] if k in ends else {})
    count = len(layouts) - len(slots)
    op.results = merger.variables(layouts, [""] * count + _slot_names(slots))
    t.append(op)
    for region in regions:
        _note_models(t, op.results, region.results)
    merged = merger.unpack_all(layouts, op.results)
    assign(t, slots, merged[count:])
    return merged[:count]


def split(t: Tracer, choice: Choice, use: Callable[[Abstract], Abstract]) -> Abstract:
    """Trace a use of a choice once for each alternative."""

    def arm(side: Abstract) -> list[Abstract]:
        result = use(side)
        if t.loops.tabled:  # a new list would be frozen by the merge
            rows.enter(t, result)
        return [result]

    arms = partial(arm, choice.yes), partial(arm, choice.no)
    return growth.while_growing(t, lambda: branch(t, choice.flag, *arms))[0]


def loop(
    t: Tracer,
    op: Loop,
    initial: list[Abstract],
    names: list[str],
    body: Body,
    site: Hashable,
) -> list[Abstract]:
    """Fill in and append `op`, tracing the body until the layout of its state settles.

    Layouts only widen, so this ends. They start from where the last visit to the same `site`
    ended, which keeps the work on nested loops from multiplying.
    """
    position, before, start = t.position, t.heap, t.now()
    merger, slots, count = Merger(t, start), list[Slot](), len(initial)
    layouts = [merger.layout(value, before) for value in initial]
    for k, hint in enumerate(t.loop_hints.get(site) or map(_first_guess, layouts)):
        if isinstance(hint, Leaf) and isinstance(wider := merger.join(layouts[k], hint), Leaf):
            layouts[k] = wider
    for _ in range(MOST_PASSES):
        t.heap, t.last_write = dict(before), t.now()
        state = merger.variables(layouts, names + _slot_names(slots))
        op.body = Region([t.new_value(INT), *state])
        with t.inside(op.body), t.in_loop():
            entering = merger.unpack_all(layouts, state)
            _note_models(t, entering, initial + contents(t, slots, before))
            assign(t, slots, entering[count:])
            try:
                condition, *leaving = body(op.item, entering[:count])
            except Unreachable:
                condition, leaving, t.heap = Const(False), [Undefined()] * count, dict(before)
            t.position, after = position, t.heap
            more = [slot for slot in changed(t, before, after, start) if slot not in slots]
            slots += more
            leaving += contents(t, slots, after)
            known = layouts + [merger.layout(v, before) for v in contents(t, more, before)]
            joined = [merger.join(a, merger.layout(v, after)) for a, v in zip(known, leaving)]
            if joined == layouts:
                assert isinstance(condition, Value)
                op.body.results = [condition, *merger.pack_all(layouts, leaving, after)]
                break
            layouts = joined
    else:
        t.give_up("the types in this loop do not settle")
    t.loop_hints[site], t.heap, t.last_write = layouts[:count], dict(before), t.now()
    op.initial = merger.pack_all(layouts, initial + contents(t, slots, before), before)
    op.results = merger.variables(layouts, names + _slot_names(slots))
    t.append(op)
    _note_models(t, op.results, op.next_state)
    final = merger.unpack_all(layouts, op.results)
    assign(t, slots, final[count:])
    return final[:count]


def _first_guess(layout: Layout) -> Layout:
    """Guess how a loop's state will widen.

    A number that a loop assigns will change; an array may well be updated in place.
    """
    if isinstance(layout, Fixed) and isinstance(layout.value, Value):
        return Leaf(layout.value.type) if isinstance(layout.value.type, Scalar) else None
    return None
