"""Long lists from outside, whose items the guards of each call gather into columns.

A *population* is a real list of objects: the items of the user's list, one attribute of each of
those, and so on. Only what the code reads is gathered, by lines that are added to the guards as
the trace reaches it. Nothing is remembered between calls, so a changed item is always noticed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import Array, Scalar, is_inexact, type_of
from s2sad.rules.call_backs import OPAQUE
from s2sad.runtime.structure import Path
from s2sad.specialise import collectors, columns, control, data, shelves
from s2sad.specialise.inputs import MOST_ITEMS, is_plain_class, is_plain_namedtuple
from s2sad.specialise.objects import is_unread
from s2sad.specialise.overlays import (
    ALL,
    Gathered,
    GatheredList,
    GatheredLists,
    followed,
    integer_at,
    require_writable,
)
from s2sad.specialise.values import EMPTY, NONE, Abstract, Record, Source, Tuple
from s2sad.support.errors import CannotCompile
from s2sad.support.switches import enabled

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

MOST_KINDS = 6  # of objects in one population
MOST_PARTS = 16  # of a tuple that is read part by part
POOLED = "arrays from outside are written"  # a kind in `LoopPolicy.tabled`
Reader = Callable[["Tracer", Value], Abstract]


def read_list(t: Tracer, source: Source) -> Record | None:
    """Read a list, a tuple or a deque as a series, if the trace is to do so."""
    inputs, example = t.inputs, source.example
    cls, is_constant = type(example), inputs.is_constant(source)
    is_data, is_changed = id(example) in t.loops.data, id(example) in t.loops.tabled
    if cls is list and is_constant and not is_changed:
        if numbers := data.numbers(inputs, source, is_data):
            return numbers
    if not (t.loops.makes_arrays and enabled("tables")) or (inputs.is_whole and not is_constant):
        return None
    if not (is_data or is_changed or cls is deque or (cls is tuple and len(example) > MOST_ITEMS)):
        return None
    snapshot = inputs.derive(source, list(example), f"list({source.variable})", source.text)
    snapshot.conversion = "list({0})" if cls is deque else "{0}"
    items = Population(t, snapshot, lambda k: (*source.path, ("item", k)))
    t.loops.populations.append(whole := Population(t, snapshot, items.path))
    whole.table = GatheredList(source, items)
    return Record(cls, source, {whole.table: Const(0)})


class Population:
    """Objects from outside, and the way to read the one at a position that only the run knows.

    `source` is their list. `path` leads to any one of them in the example, given its position.
    """

    def __init__(self, t: Tracer, source: Source, path: Callable[[int], Path]) -> None:
        self._t, self._inputs, self.source, self.path = t, t.inputs, source, path
        self.key: Any = None  # the field that holds them, if any
        self.cls: type | None = None  # theirs, if they are instances, dicts, lists or arrays
        self.table: Gathered | None = None
        self._readers: list[Reader] = []

    def derive(
        self, text: str, written: str, path: Callable[[int], Path], collect: Any, *args: Any
    ) -> Population:
        """Return the population that `collect` makes of this one. A dump has it as `written`."""
        example, code = self._call(collect, *args)
        source = self._inputs.derive(self.source, example, code, self.source.text + text)
        source.conversion = self._written(written)
        derived = Population(self._t, source, path)
        derived.key = self.key
        return derived

    def leaf(self, text: str, written: str, collect: Any, *args: Any) -> Value:
        """Return the array or the number that `collect` makes of this population."""
        source = self.source
        example, code = self._call(collect, *args)
        if example is None:
            self._inputs.require(f"{code} is None")
            self._decline("has numbers that no array can hold")
        leaf = self._inputs.read(
            example, code, source.text + text, source.argument, source.path, source.start
        )
        assert isinstance(leaf, Value)
        self._inputs.leaves[leaf].conversion = self._written(written)
        if is_inexact(leaf.type):
            self._t.loops.packed[leaf] = source
        return leaf

    def ask(self, question: Any, *args: Any) -> Any:
        """Return an answer about the objects, which every later call must give too."""
        answer, code = self._call(question, *args)
        self._inputs.require(f"{code} == {self._inputs.name(answer)}")
        return answer

    def _decline(self, why: str) -> NoReturn:
        raise CannotCompile(f"{self.source.text} {why}", self._t.position)

    def _call(self, function: Any, *args: Any) -> tuple[Any, str]:
        name, given = self._inputs.name, (self.source, *args)
        texts = [
            x.variable if type(x) is Source else repr(x) if type(x) in (int, str) else name(x)
            for x in given
        ]
        example = function(*(x.example if type(x) is Source else x for x in given))
        return example, f"{name(function)}({', '.join(texts)})"

    def _written(self, template: str) -> str:
        escaped = template.replace("{", "{{").replace("}", "}}")
        return self.source.conversion.join(escaped.split(ALL))

    def item(self, t: Tracer, position: Value) -> Abstract:
        if t is not self._t or not (t.inputs.is_whole or t.loop_depth):
            t.give_up(f"it reads just one item of {self.source.text}, which is long")
        if not self._readers:
            self._readers.append(self._new_reader())
        return self._readers[0](t, position)

    def _new_reader(self) -> Reader:
        objects = self.source.example
        if not objects:
            self.ask(len)
            return lambda t, position: t.apply(columns.has_no_items)
        if len(objects) > 1 and collectors.is_shared(objects):
            return self._first_for_all()
        kinds = list(dict.fromkeys(map(collectors.kind_of, objects)))
        if len(kinds) == 1:
            self.ask(collectors.are_all, kinds[0])
            return self._reader_for_kind()
        if len(kinds) > MOST_KINDS and self._t.exits.is_allowed and self.ask(collectors.are_text):
            return partial(_text, self._inputs.leaf(self.source))
        if len(kinds) > MOST_KINDS:
            self.ask(collectors.has_few_kinds, MOST_KINDS)
            self._decline("holds objects of too many kinds")
        return self._by_kind(kinds)

    def _first_for_all(self) -> Reader:
        source, first = self.source, self.source.example[0]
        if not self.ask(collectors.are_equal):
            self._decline(f"holds many different objects of the class {type(first).__name__}")
        code, path = f"{source.variable}[0]", self.path(0)
        if first is EMPTY.value:
            self._inputs.require(f"{code} is {self._inputs.name(first)}")
            return lambda t, position: EMPTY
        shared = self._inputs.read(first, code, source.text, source.argument, path, source.start)
        return lambda t, position: shared

    def _by_kind(self, kinds: list[Hashable]) -> Reader:
        """Return the reader for objects of several kinds.

        Each kind is a population of its own, in which an object has a rank.
        """
        self.ask(collectors.are_among, kinds)
        arms: list[tuple[Value, Population]] = []
        for k, kind in enumerate(kinds):
            test = collectors.test_for(kind)
            places = np.flatnonzero(collectors.ranks(self.source.example, kind) >= 0)
            mask = f"np.array([{test} for x in {ALL}])"
            ranks = self.leaf(f"_rank_{k}", f"{mask}.cumsum() * {mask} - 1", collectors.ranks, kind)
            path = partial(_through, self.path, places)
            part = self.derive("", f"[x for x in {ALL} if {test}]", path, collectors.those, kind)
            arms.append((ranks, part))

        def read(t: Tracer, position: Value, start: int = 0) -> Abstract:
            ranks, part = arms[start]
            rank = integer_at(t, ranks, position)
            if start == len(arms) - 1:
                return part.item(t, rank)
            here, later = partial(part.item, t, rank), partial(read, t, position, start + 1)
            is_here = t.compute(_is_rank, rank)
            return control.branch(t, is_here, lambda: [here()], lambda: [later()])[0]

        return read

    def _reader_for_kind(self) -> Reader:
        first = self.source.example[0]
        cls, kind = type(first), type_of(first)
        if isinstance(kind, Scalar):
            written = f"np.array({ALL}, {str(kind.dtype)!r})"
            return partial(_number, kind, self.leaf("", written, collectors.numbers, kind.dtype))
        if cls is tuple or is_plain_namedtuple(cls):
            self._inputs.watch(cls)
            if (width := self.ask(collectors.common_length)) is not None and width <= MOST_PARTS:
                parts = list(map(self._part, range(width)))
                return lambda t, at: Tuple(tuple(part.item(t, at) for part in parts), cls)
        is_instance = is_plain_class(cls) and not is_unread(cls.__module__)
        is_array = isinstance(kind, Array) and kind.ndim
        if first is EMPTY.value or not (is_instance or is_array or cls in _CONTAINERS):
            return self._first_for_all()
        self.cls = cls
        self._t.loops.populations.append(self)
        if isinstance(kind, Array):
            return self._pooled(kind) if POOLED in self._t.loops.tabled else self._arrays(kind)
        self._inputs.watch(cls)
        table = self.table = GatheredLists(self) if cls in (list, tuple) else Gathered(self, cls)
        return lambda t, position: t.new_record(cls, {table: position})

    def _part(self, k: int) -> Population:
        path = partial(followed, self.path, ("item", k))
        return self.derive(f"_{k}", f"[x[{k}] for x in {ALL}]", path, collectors.items, k)

    def _arrays(self, kind: Array) -> Reader:
        flat = f"np.concatenate([x.ravel() for x in {ALL}])"
        values = self.leaf("", flat, collectors.flattened, kind.dtype)
        count = self.leaf("_length", f"len({ALL})", len)
        if (shape := self.ask(collectors.small_shape)) is not None:
            return partial(_array, kind, values, count, Const(shape))
        sizes = f"np.cumsum([0] + [x.size for x in {ALL}])"
        layout = f"np.column_stack([{sizes}[:-1], [x.shape for x in {ALL}]])"
        table = self.leaf("_layout", layout, collectors.layout, kind.ndim)
        return partial(_array, kind, values, count, table)

    def _pooled(self, kind: Array) -> Reader:
        """Return the reader for arrays that may be written.

        They are gathered once each, with their like from elsewhere.
        """
        tables = self._t.loops.tables
        require_writable(self._t, self)
        if (key := (Pool, self.key, kind)) not in tables:
            tables[key] = Pool(self._t, self.source, kind)
        pool: Pool = tables[key]
        numbers = self.leaf("_number", ALL, collectors.numbered, pool.roster)
        return lambda t, at: _array(kind, *pool.leaves, t, integer_at(t, numbers, at))


class Pool:
    """The distinct arrays in one field of objects from outside, end to end in one leaf."""

    def __init__(self, t: Tracer, parent: Source, kind: Array) -> None:
        inputs, name = t.inputs, t.inputs.name
        self.roster = inputs.derive(parent, {}, "{}", parent.text)
        self.roster.conversion = "a roster"
        self.is_written = False
        listed = inputs.postponed(self.roster, None, f"list({self.roster.variable}.values())", "")
        self.arrays = inputs.leaves[listed]
        variable = self.arrays.variable
        flat = f"{name(collectors.flattened)}({variable}, {name(kind.dtype)})"
        layout = f"{name(collectors.layout)}({variable}, {kind.ndim})"
        self.leaves = (
            inputs.postponed(self.roster, np.empty(0, kind.dtype), flat, ""),
            inputs.postponed(self.roster, 0, f"len({variable})", "_length"),
            inputs.postponed(self.roster, np.empty((0, 0), np.intp), layout, "_layout"),
        )
        if is_inexact(kind):
            t.loops.packed[self.leaves[0]] = self.arrays


_CONTAINERS = list, tuple, dict, SimpleNamespace


def _through(path: Callable[[int], Path], places: Any, k: int) -> Path:
    return path(int(places[k]))


def _number(kind: Scalar, values: Value, t: Tracer, position: Value) -> Value:
    with columns.droppable(t):
        return columns.number_at(t, kind, values, position)


def _array(kind: Array, values: Value, count: Value, layout: Value, t: Tracer, at: Value) -> Value:
    t.reserves = True
    with columns.droppable(t):
        return t.emit(columns.read, kind, at, NONE, NONE, values, count, layout)


def _text(shelf: Value, t: Tracer, position: Value) -> Value:
    """Read one of many different strings, which stay Python's."""
    t.python.has_opaque = True
    with columns.droppable(t):
        return t.emit(shelves.fetch, OPAQUE, shelf, position)


def _is_rank(rank: int) -> bool:
    return rank >= 0
