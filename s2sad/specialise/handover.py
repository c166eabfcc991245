"""The building of real lists and objects from columns, once a piece has run."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from types import CellType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.types import NUMPY_NUMBERS, Array, Scalar
from s2sad.specialise import collectors, overlays, rows
from s2sad.specialise.columns import ABSENT, column_fields, count_of, layout_of, state_of
from s2sad.specialise.gathering import Pool
from s2sad.specialise.merging import Either, Fixed, Layout, Leaf, Merger, Parts, leaf_types
from s2sad.specialise.records import PARTIAL, needs_identity
from s2sad.specialise.values import (
    ELEMENT,
    EMPTY,
    ITEMS,
    NONE,
    STANDARD_DICTS,
    Abstract,
    Record,
    Source,
    Table,
    assemble,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

# From the outside objects, the results and the records that are built so far, to a real value.
Recipe = Callable[[Sequence[Any], Sequence[Any], dict[Any, Any]], Any]
State = tuple[Sequence[Any], Sequence[Any], dict[Any, Any]]
Items = Callable[[State, Any], list[Any]]  # given an array of positions


class Unpacker:
    """Takes numbers and arrays out of columns. The interpreter's keeps their derivatives."""

    def numbers(self, values: Any, positions: Any, as_python: bool) -> list[Any]:
        return list(values[positions].tolist() if as_python else values[positions])

    def array(self, view: Any) -> Any:
        return view.copy()

    def write(self, target: Any, view: Any) -> None:
        target[...] = view


def blank(cls: Any) -> Any:
    """Make an object without running any code of its class."""
    bases = list, OrderedDict, defaultdict, dict, object
    return next(base for base in bases if issubclass(cls, base)).__new__(cls)


def assign(owner: Any, key: Any, value: Any) -> None:
    """Set a field of a real object, unless it is absent."""
    if value is EMPTY.value:
        return
    if type(owner) is list:
        owner.append(value)
    elif type(owner) is dict:
        owner[key] = value
    elif key is ITEMS:
        (OrderedDict if isinstance(owner, OrderedDict) else dict).update(owner, value)
    elif type(owner) in STANDARD_DICTS and key != "default_factory":
        owner[key] = value
    elif isinstance(owner, type):
        setattr(owner, key, value)
    else:
        object.__setattr__(owner, key, value)


def _loses_integers(kind: Any) -> bool:
    """Tell whether a column turns integers into floats, which cannot serve as indices."""
    if not isinstance(kind, Scalar) or kind.dtype.kind not in "fc":
        return False
    return any(issubclass(cls, int | np.integer) for cls in kind.classes)


class Handover:
    """The recipes for what one trace has left in columns.

    `plan` gives the recipe for an abstract value, and `outside` that for an object from outside.
    While it `is_strict`, more of the program follows, and may change what it is handed.
    """

    def __init__(
        self, t: Tracer, plan: Callable[[Abstract], Recipe], outside: Callable[[Source], Recipe]
    ) -> None:
        self._t, self._plan, self._outside = t, plan, outside
        self.is_strict = False
        self.is_used = False
        self._tables: dict[Table, Recipe] = {}

    def series(self, record: Record) -> Recipe:
        fields = self._t.heap[record]
        first, count, limit = (
            self._plan(fields.get(k, NONE)) for k in ("first", "count", "maxlen")
        )
        items = self._items(record)

        def build(*state: Any) -> Any:
            if record not in (built := state[2]):
                built[record] = [] if record.cls is list else deque(maxlen=limit(*state))
                built[record].extend(items(state, np.arange(first(*state), count(*state))))
            return built[record]

        return build

    def row(self, table: Table, row: Abstract) -> Recipe:
        objects, number = self._table(table), self._plan(row)
        return lambda *state: objects(*state)[number(*state)]

    def _table(self, table: Table) -> Recipe:
        """Return the recipe for the list of all the objects in a table."""
        if isinstance(table, overlays.Gathered):
            return self._outside(table.population.source)
        if table not in self._tables:
            assert isinstance(table, rows.Objects)

            def build(*state: Any) -> Any:
                if table not in (built := state[2]):
                    everything = np.arange(count(*state))
                    made: list[Any]
                    if table.cls is deque:
                        made = [deque(maxlen=n) for n in fields["maxlen"](state, everything)]
                    else:
                        made = [blank(table.cls) for _ in everything]
                    built[table] = made
                    fill(
                        made,
                        {key: items(state, everything) for key, items in fields.items()},
                        state,
                    )
                return built[table]

            self._tables[table] = build  # its fields may refer to it
            count = self._plan(count_of(self._t, table.rows))
            fields = {key: self._items(table.fields[key]) for key in table.present(self._t)}
            fill = self._filler(table)
        return self._tables[table]

    def _filler(self, table: rows.Objects) -> Callable[[list[Any], dict[Any, Any], Any], None]:
        def fill_objects(made: list[Any], fields: dict[Any, Any], state: State) -> None:
            for key, values in fields.items():
                _assign_each(made, key, values)

        if not isinstance(table, rows.Lists):
            return fill_objects
        contents, end = self._items(table.contents), self._plan(count_of(self._t, table.contents))

        def fill_lists(made: list[Any], fields: dict[Any, Any], state: State) -> None:
            items = contents(state, np.arange(end(*state)))
            for each, first, count in zip(made, fields["first"], fields["count"]):
                each.extend(items[first:count])

        return fill_lists

    def _items(self, record: Record) -> Items:
        fields, self.is_used = state_of(self._t, record), True
        layout = layout_of(fields)
        if self.is_strict and any(map(_loses_integers, leaf_types(layout))):
            self._t.give_up("it hands on a list that holds both integers and floats")
        columns = [[*map(self._plan, parts[:2])] for parts in column_fields(fields)]
        item = self._item(layout)

        def items(state: State, positions: Any) -> list[Any]:
            leaves = [
                _unpacked(state[2][Unpacker], kind, positions, *(part(*state) for part in parts))
                for kind, parts in zip(leaf_types(layout), columns)
            ]
            if isinstance(layout, Leaf):
                return leaves[0]
            return [item(state, row) for row in (zip(*leaves) if leaves else [()] * len(positions))]

        return items

    def _item(self, layout: Layout, start: int = 0) -> Callable[[State, Sequence[Any]], Any]:
        """Return what builds an item from its leaves, which begin at `start`."""
        match layout:
            case Fixed(value):
                recipe = self._plan(value)
                return lambda state, leaves: recipe(*state)
            case Either(yes, no):
                first = self._item(yes, start + 1)
                second = self._item(no, start + 1 + len(leaf_types(yes)))
                return lambda state, leaves: (first if leaves[start] else second)(state, leaves)
            case Parts(_, parts):
                starts = accumulate((len(leaf_types(part)) for part in parts), initial=start)
                plans, make = list(map(self._item, parts, starts)), self._maker(layout)
                return lambda state, leaves: make(state, [plan(state, leaves) for plan in plans])
        return lambda state, leaves: leaves[start]

    def _maker(self, layout: Parts) -> Callable[[State, list[Any]], Any]:
        """Return what makes a tuple or a record from its parts."""
        t, (head, *form) = self._t, layout.form
        if isinstance(head, type) and issubclass(head, tuple):
            return lambda state, parts: assemble(head, parts[:-1])
        if head is not Record or form[0] in (CellType, super) or PARTIAL in form:
            t.give_up("it hands on a list that holds more than plain data")
        cls, _, *keys = form
        if keys and isinstance(keys[0], Table):
            objects = self._table(keys[0])
            return lambda state, parts: objects(*state)[parts[0]]
        if self.is_strict or ELEMENT in keys:  # two items may be one object
            merger = Merger(t, 0)
            (model,) = merger.unpack_all([layout], merger.variables([layout], [""]))
            assert isinstance(model, Record)
            needs_identity(t, model, "it hands on a list that holds copies of objects")

        def make(state: State, parts: list[Any]) -> Any:
            made = blank(cls)
            for key, part in zip(keys, parts):
                assign(made, key, part)
            return made

        return make

    # Changes to what came from outside

    def write_backs(self) -> list[Recipe]:
        t, found = self._t, list[Recipe]()
        for table in list(t.loops.tables.values()):
            if isinstance(table, overlays.Roster):
                found += [self._attributes(table, key) for key in table.present(t)]
            elif isinstance(table, Pool):
                found.append(self._arrays(table))
        tables = (population.table for population in t.loops.populations)
        return found + [self._list(table) for table in tables if overlays.is_changed(t, table)]

    def _present(self, overlay: Record) -> Callable[[State], tuple[Any, list[Any]]]:
        """Return what gives the positions in an overlay that are not absent, and their items."""
        fields, tags = state_of(self._t, overlay), 0
        layout, items = layout_of(fields), self._items(overlay)
        while isinstance(layout, Either):
            layout, tags = layout.yes, tags + 1
        if layout != ABSENT:  # it was emptied, and all that it has is new
            tags = 0
        flags = [self._plan(parts[0]) for parts in column_fields(fields)[:tags]]
        count = self._plan(count_of(self._t, overlay))

        def present(state: State) -> tuple[Any, list[Any]]:
            is_absent = np.full(count(*state), layout == ABSENT)
            for flag in flags:
                is_absent &= flag(*state)[: len(is_absent)]
            return (positions := np.flatnonzero(~is_absent)), items(state, positions)

        return present

    def _attributes(self, roster: overlays.Roster, key: Any) -> Recipe:
        owners, present = self._outside(roster.source), self._present(roster.fields[key])

        def write(*state: Any) -> None:
            objects, (positions, values) = list(owners(*state).values()), present(state)
            _assign_each([objects[k] for k in positions.tolist()], key, values)

        return write

    def _arrays(self, pool: Pool) -> Recipe:
        flat = Source(None, self._t.inputs.leaves[pool.leaves[0]].variable, pool.roster.text)
        arrays, values = self._outside(pool.arrays), self._outside(flat)

        def write(*state: Any) -> None:
            start = 0
            for array in arrays(*state) if pool.is_written else ():
                part = values(*state)[start : (start := start + array.size)]
                state[2][Unpacker].write(array, part.reshape(array.shape))

        return write

    def _list(self, table: Any) -> Recipe:
        present = self._present(table.overlay)
        if not isinstance(table, overlays.GatheredList):
            lists = self._outside(table.population.source)

            def write_items(*state: Any) -> None:
                bounds, (positions, values) = collectors.bounds(lists(*state)), present(state)
                owners = np.searchsorted(bounds, positions, "right") - 1
                for owner, k, value in zip(owners, positions - bounds[owners], values):
                    lists(*state)[owner][k] = value

            return write_items
        target, extent = self._outside(table.source), state_of(self._t, table.extent)
        first, count = self._plan(extent["first"]), self._plan(extent["count"])

        def write(*state: Any) -> None:
            real, (positions, values) = target(*state), present(state)
            items = real if type(real) is list else list(real)
            items.extend([None] * (count(*state) - len(items)))
            for k, value in zip(positions.tolist(), values):
                items[k] = items[k] if value is EMPTY.value else value
            del items[count(*state) :], items[: first(*state)]
            if items is not real:
                real.clear()
                real.extend(items)

        return write


def _assign_each(owners: list[Any], key: Any, values: list[Any]) -> None:
    for owner, value in zip(owners, values):
        assign(owner, key, value)


def _unpacked(
    unpacker: Unpacker, kind: Any, positions: Any, values: Any, layout: Any = None
) -> list[Any]:
    if isinstance(kind, Scalar):
        return unpacker.numbers(values, positions, not kind.classes & NUMPY_NUMBERS)
    if not isinstance(kind, Array):  # `layout` is a shelf
        return [layout[place] for place in values[positions].tolist()]
    ends = layout[positions, 0] + layout[positions, 1:].prod(axis=1)
    return [
        unpacker.array(values[start:end].reshape(shape))
        for (start, *shape), end in zip(layout[positions].tolist(), ends.tolist())
    ]
