"""The items of a list of known length, and the views of a dict whose keys are known.

Each item is read when its turn comes, so that a loop sees what its earlier steps have assigned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from s2sad.ir.nodes import Const, Value
from s2sad.specialise import tables
from s2sad.specialise.records import field_of, fields_of
from s2sad.specialise.values import Abstract, Items, Record, Tuple, describe, lift

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


def item_of(view: Any, key: Callable[[], Abstract], value: Callable[[], Abstract]) -> Abstract:
    """Trace one item of a view, which is `dict.keys`, `dict.values` or `dict.items`."""
    if view is dict.items:
        return Tuple((key(), value()))
    return key() if view is dict.keys else value()


def of_record(
    t: Tracer,
    view: Any,
    record: Record,
    keys_of: Callable[[Tracer, Record], Iterable[Any]] = fields_of,
) -> Items:
    """Return a view of the fields of a record, whose keys must stay as they are."""
    keys = list(keys_of(t, record))

    def length() -> Value:
        if list(keys_of(t, record)) != keys:
            t.give_up(f"{describe(record)} changes its size while it is iterated")
        return Const(len(keys))

    def item(key: Any) -> Abstract:
        return item_of(view, partial(lift, key), partial(field_of, t, record, key))

    def get(k: Value) -> Abstract:
        if isinstance(k, Const):
            return item(keys[k.value])
        length()
        return tables.item_of_loop(t, list(map(item, keys)), k)

    return Items(length, get, len(keys))
