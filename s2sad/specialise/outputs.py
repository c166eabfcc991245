"""Splits what a call returns and stores into IR results, and the recipe that reassembles it."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Number
from types import CellType
from typing import Any

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import TEXT, Object
from s2sad.runtime.structure import Path
from s2sad.specialise.columns import column_fields
from s2sad.specialise.handover import Handover, Recipe, Unpacker, assign, blank
from s2sad.specialise.records import is_partial, is_series, place_of, sequence_items
from s2sad.specialise.tracer import Tracer
from s2sad.specialise.values import (
    ITEMS,
    MADE_HERE,
    Abstract,
    Choice,
    Closure,
    Fields,
    Record,
    Source,
    Tuple,
    assemble,
    describe,
)


class Outputs:
    """The IR results of a traced call, and the way back from them to its value and its stores."""

    def __init__(self, builder: Tracer, returned: Abstract, is_piece: bool) -> None:
        """Plan the outputs.

        More of the program follows a piece, and may ask whether a tuple is the one it gave.
        """
        self.results: list[Value] = []
        self.objects: list[Value] = []  # leaves that are handed back, or stored into
        # Where each result sits in the returned value: its path, its number, and the flags (by
        # number) and their values under which it is there.
        self.paths: list[tuple[Path, int, tuple[tuple[int, bool], ...]]] = []
        self.has_outside_parts = False  # it returns or stores an object that it did not make
        self.has_series = False
        self.has_special_tuples = False  # such as a namedtuple or a slice
        self.growing: list[Path] = []  # lists that have grown, whose items are not results
        self._builder, self._returned = builder, returned
        self._records: dict[Record, Recipe] = {}
        self._keeps_identity = is_piece
        self._handover = Handover(builder, self._plan, self._outside)
        self._handover.is_strict = is_piece
        self._recipe = self._plan(returned)
        if not is_piece:
            self._locate(returned, (), (), ())
        self._keeps_identity = self._handover.is_strict = True
        self._stores: list[tuple[Recipe, Any, Recipe]] = []
        self.plain_stores: list[tuple[int, str, int]] = []  # object, attribute and result
        self.constant_stores: list[tuple[int, str, Any]] = []  # likewise, with the value itself
        for record, fields in list(builder.heap.items()):
            if record.source is not None:
                owner, k = self._outside(record.source), len(self.objects) - 1
                self._stores += [(owner, key, self._plan(value)) for key, value in fields.items()]
                plain = ((key, v) for key, v in fields.items() if type(v) is Value)
                self.plain_stores += [(k, key, self._result(value)) for key, value in plain]
                known = ((key, v) for key, v in fields.items() if isinstance(v, Const))
                self.constant_stores += [(k, key, value.value) for key, value in known]
        self._write_backs = self._handover.write_backs()
        self.packed: dict[Value, int] = {}  # gathered leaves, and the objects that they hold
        for leaf, source in builder.loops.packed.items() if is_piece else ():
            self._outside(source)
            self.packed[leaf] = len(self.objects) - 1

    @property
    def stores(self) -> bool:
        return bool(self._stores or self._write_backs)

    @property
    def is_pair(self) -> bool:
        return len(sequence_items(self._builder, self._returned) or ()) == 2

    @property
    def is_nested_tuples(self) -> bool:
        def holds(value: Abstract) -> bool:
            return (
                all(map(holds, value.items))
                if isinstance(value, Tuple)
                else isinstance(value, Value)
            )

        return holds(self._returned)

    def finish(
        self, objects: Sequence[Any], results: Sequence[Any], unpacker: Unpacker | None = None
    ) -> Any:
        built: dict[Any, Any] = {Unpacker: unpacker or Unpacker()}
        for write_back in self._write_backs:
            write_back(objects, results, built)
        for owner, key, value in self._stores:
            assign(owner(objects, results, built), key, value(objects, results, built))
        return self._recipe(objects, results, built)

    def _result(self, value: Value) -> int:
        if value not in self.results:
            self.results.append(value)
        return self.results.index(value)

    def _outside(self, source: Source) -> Recipe:
        self.objects.append(self._builder.inputs.leaf(source))
        k = len(self.objects) - 1
        return lambda objects, results, built: objects[k]

    def _plan(self, value: Abstract) -> Recipe:
        match value:
            case Const(value=constant):
                return lambda objects, results, built: constant
            case Value():
                k = self._result(value)
                self.has_outside_parts |= isinstance(value.type, Object) and value.type != TEXT
                return lambda objects, results, built: results[k]
            case Record(source=Source() as source) | Closure(source=Source() as source):
                self.has_outside_parts = True
                return self._outside(source)
            case Record() if place := place_of(self._builder, value):
                return self._handover.row(*place)
            case Tuple():
                return self._plan_tuple(value)
            case Choice():
                flag, yes, no = map(self._plan, (value.flag, value.yes, value.no))
                return lambda *state: (yes if flag(*state) else no)(*state)
            case Record() if is_series(self._builder, value):
                if value.cls is dict:
                    self._builder.give_up("it hands on a dict that changes its keys")
                self.has_series = True
                return self._handover.series(value)
            case Record(cls) if cls not in (CellType, super) and not is_partial(
                self._builder, value
            ):
                if value not in self._records:
                    self._plan_record(value)
                return self._records[value]
        self._builder.give_up(f"{describe(value)} outlives the call that made it")

    def _plan_tuple(self, value: Tuple) -> Recipe:
        """Return the recipe for a tuple. One from outside is handed back itself."""
        self.has_special_tuples |= value.cls is not tuple
        origin, sources = value.origin, self._builder.inputs.tuples
        if not self._keeps_identity:
            origin = MADE_HERE
        elif isinstance(origin, Const) and origin.value:
            return self._outside(sources[origin.value - 1])
        parts, number = [self._plan(item) for item in value.items], self._plan(origin)
        candidates = {
            k: self._outside(source)
            for k, source in enumerate(() if isinstance(origin, Const) else sources, 1)
            if type(source.example) is value.cls
        }

        def build(*state: Any) -> Any:
            if k := number(*state):
                return candidates[k](*state)
            items = [part(*state) for part in parts]
            made = range(*items) if value.cls is range else assemble(value.cls, items)
            return state[2].setdefault(value, made)

        return build

    def _plan_record(self, record: Record) -> None:
        def build(objects: Sequence[Any], results: Sequence[Any], built: dict[Record, Any]) -> Any:
            if record not in built:
                built[record] = blank(record.cls)
                for key, part in parts.items():
                    assign(built[record], key, part(objects, results, built))
            return built[record]

        self._records[record] = build
        parts = {key: self._plan(field) for key, field in self._builder.heap[record].items()}

    def _locate(
        self,
        value: Abstract,
        path: Path,
        flags: tuple[tuple[int, bool], ...],
        above: tuple[Any, ...],
    ) -> None:
        """Note where each result sits in the returned value, and under which flags."""
        if isinstance(value, Choice):
            for side, wanted in ((value.yes, True), (value.no, False)):
                self._locate(side, path, (*flags, (self._result(value.flag), wanted)), above)
        elif isinstance(value, Tuple):
            for k, item in enumerate(value.items):
                self._locate(item, (*path, ("item", k)), flags, above)
        elif isinstance(value, Record) and (
            is_series(self._builder, value) or place_of(self._builder, value)
        ):
            self.growing.append(path)
        elif isinstance(value, Record) and value.source is None and value not in above:
            how: Any = "item" if value.cls in (list, dict) else "attr"
            for key, field in self._builder.heap[value].items():
                self._locate(
                    field, path if key is ITEMS else (*path, (how, key)), flags, (*above, value)
                )
        elif type(value) is Value:
            self.paths.append((path, self._result(value), flags))

    def text(self, names: list[str], constant: str = "") -> str:
        """Write the returned value as an expression, given the text of each result."""

        def write(value: Abstract) -> str:
            match value:
                case Const(value=known):
                    plain = known.item() if isinstance(known, np.generic) else known
                    if isinstance(plain, float) and not np.isfinite(plain):
                        return constant or f"float({str(plain)!r})"
                    return constant or repr(plain if isinstance(plain, Number | str) else None)
                case Value():
                    return names[self._result(value)]
                case Choice(flag, yes, no):
                    return f"({write(yes)} if {write(flag)} else {write(no)})"
                case Tuple(items):
                    return f"({''.join(write(item) + ', ' for item in items)})"
            assert isinstance(value, Record)
            if place_of(self._builder, value):
                return "None"
            if is_series(self._builder, value):
                return write_series(self._builder.heap[value])
            if plain := self._builder.heap[value].get(ITEMS):
                return write(plain)
            fields = {key: write(field) for key, field in self._builder.heap[value].items()}
            if value.cls is list:
                return f"[{', '.join(fields.values())}]"
            return "{" + ", ".join(f"{key!r}: {text}" for key, text in fields.items()) + "}"

        def write_series(fields: Fields) -> str:
            """Write a series. One of records is written as its columns."""
            first, count = write(fields["first"]), write(fields["count"])
            part = f"[{'' if first == '0' else first}:{count}]"
            texts = [
                f"({values}, {table[0]}{part})" if table else f"list({values}{part})"
                for values, *table in ([*map(write, parts)] for parts in column_fields(fields))
            ]
            return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"

        return write(self._returned)
