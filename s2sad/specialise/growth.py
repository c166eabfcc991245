"""What happens when a branch or a loop changes the form of an older list, dict or table.

Every path through a region must leave a record with the same fields. So the change is made ahead
of the region, which is then traced again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from s2sad.specialise import columns, rows, series
from s2sad.specialise.merging import Layout
from s2sad.specialise.records import row_of
from s2sad.specialise.unrolling import MOST_INNER_STEPS
from s2sad.specialise.values import ELEMENT, Fields, Heap, Record
from s2sad.support.errors import CannotCompile
from s2sad.support.switches import enabled

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

MOST_ATTEMPTS = 24
T = TypeVar("T")


class Grows(CannotCompile):
    """The news that a region changes the form of `records`.

    It began at the time `start`, and `heap` has their fields afterwards.
    """

    def __init__(self, t: Tracer, records: list[Record], heap: Heap, start: int) -> None:
        is_dict = records[0].cls is dict
        what = "a dict changes its keys" if is_dict else "a list changes its length"
        super().__init__(f"{what} as it runs", t.position)
        self.records, self.heap, self.start = records, heap, start


def require_same_forms(t: Tracer, before: Heap, after: Heap, start: int) -> None:
    """Raise `Grows` if a region that began at the time `start` has changed the form of a record."""
    grown = [
        record
        for record, fields in after.items()
        if fields is not before.get(record) and record.source is None and t.born(record) < start
        if _has_grown(t, record, before.get(record, record.loaded), fields)
    ]
    if grown:
        raise Grows(t, grown, after, start)


def _has_grown(t: Tracer, record: Record, old: Fields, new: Fields) -> bool:
    if ELEMENT in new:
        return ELEMENT not in old or columns.layout_of(old) != columns.layout_of(new)
    if list(old) == list(new):
        return False
    if record.cls is dict and row_of(new) is None:  # its first iteration may be all that adds keys
        t.loops.last_resorts.add((series.INDEX, record.site))
        return (series.INDEX, record.site) in t.loops.tabled
    return record.cls is list or row_of(new) is not None


def while_growing(t: Tracer, trace: Callable[[], T]) -> T:
    """Trace a branch or a loop, and again whenever something older proves to grow in it."""
    for _ in range(MOST_ATTEMPTS):
        restore, start = t.checkpoint(), t.now()
        try:
            return trace()
        except Grows as why:
            if why.start < start or any(t.born(record) > start for record in why.records):
                raise
            restore()
            entering = [record for record in why.records if row_of(why.heap[record])]
            for record in dict.fromkeys((*entering, *why.records)):
                _prepare(t, record, why, start)
    t.give_up("the items of a list keep taking new forms")


def _prepare(t: Tracer, record: Record, why: Grows, start: int) -> None:
    fields = why.heap[record]
    if row_of(fields) is not None:
        rows.enter(t, record)
        return
    layout: Layout = None
    if ELEMENT in fields:
        layout = columns.as_seen_before(t, columns.layout_of(fields), start)
    else:
        for item in fields.values():
            seen = columns.item_layout(t, item, why.heap)
            layout = columns.joined(t, layout, columns.as_seen_before(t, seen, start))
    if ELEMENT in columns.state_of(t, record):
        columns.widen(t, record, layout, columns.count_of(t, record))
    elif _is_plain(t, record, fields) or (t.loops.makes_arrays and enabled("tables")):
        first_key = fields.get(series.FIRST_KEY, series.HASHED) if record.cls is dict else None
        series.start(t, record, layout, first_key)
    else:
        raise CannotCompile(why.reason, why.position)


def _is_plain(t: Tracer, record: Record, fields: Fields) -> bool:
    is_hashed = record.cls is dict and fields.get(series.FIRST_KEY, series.HASHED) is series.HASHED
    return series.is_plain(t, fields) and not is_hashed


def most_unrolled(t: Tracer, why: Grows, steps: int, small: int) -> int | None:
    """Return the size up to which a loop is better unrolled than given the columns that it needs.

    That is `small` for plain numbers and arrays. A few records are of more use one by one.
    """
    if any(ELEMENT in columns.state_of(t, record) for record in why.records):
        return 0
    if all(_is_plain(t, record, why.heap[record]) for record in why.records):
        if t.loops.may_roll(steps, t.loop_depth):
            return small
    elif steps > MOST_INNER_STEPS and enabled("tables"):
        return small
    return t.loops.most_operations(steps, t.loop_depth)
