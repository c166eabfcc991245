"""A function's IR as rows of numbers and text, which are far quicker to pickle than its objects.

Equal IR has equal rows, whether it was just made or has been read back, so they can serve in a key.
"""

from __future__ import annotations

import marshal
from collections import defaultdict
from dataclasses import fields
from itertools import count
from typing import Any

import numpy as np

from s2sad.ir.nodes import Call, Const, Function, Operation, Pack, Region, Value
from s2sad.ir.types import Array, type_of
from s2sad.support.errors import Position

Row = tuple[Any, ...]
CANONICAL = 2  # the last version of `marshal` whose output ignores which objects are shared


def encode(function: Function) -> tuple[bytes, list[Any]]:
    """Return the arguments of `decode`: the rows, and the other objects that they number."""
    encoder = _Encoder()
    whole = encoder.record(function)
    rows = whole, encoder.value_rows(), encoder.type_rows, encoder.position_rows
    return marshal.dumps(rows, CANONICAL), encoder.objects


def decode(data: bytes, objects: list[Any]) -> Function:
    whole, *tables = marshal.loads(data)
    function: Function = _Decoder(objects, *tables).record(whole)
    return function


class _Encoder:
    """The writing of one function as rows."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.type_rows: list[Row] = []
        self.position_rows: list[Row] = []
        self._values = defaultdict[Value, int](count().__next__)
        self._number = self._values.__getitem__
        self._by_identity: dict[int, int] = {id(None): -1}  # of objects, types and positions
        self._by_equality: dict[Any, int] = {}

    def record(self, item: Function | Operation) -> Row:
        parts = {field.name: self._part(getattr(item, field.name)) for field in fields(item)}
        return self._object(type(item)), parts

    def _part(self, part: Any) -> Row:
        if isinstance(part, Region):
            params, results = self._numbers(part.params), self._numbers(part.results)
            return "region", params, list(map(self._operation, part.operations)), results
        if isinstance(part, Value):
            return "value", self._number(part)
        if isinstance(part, list) and all(isinstance(item, Value) for item in part):
            return "values", self._numbers(part)
        if isinstance(part, Position):
            return "position", self._position(part)
        return ("literal", part) if isinstance(part, str | int) else ("object", self._object(part))

    def _numbers(self, values: list[Value]) -> list[int]:
        return [*map(self._number, values)]

    def _operation(self, op: Operation) -> Row:
        if type(op) is not Call:
            return self.record(op)
        operands, results = [*map(self._number, op.operands)], [*map(self._number, op.results)]
        position = self._position(op.position)
        return operands, (*op.keywords,), results, position, op.unpacks, op.is_watched, op.derived

    def value_rows(self) -> list[Row]:
        rows: list[Row] = []
        while len(rows) < len(self._values):  # a pack or an origin may bring in more
            rows += map(self._value, list(self._values)[len(rows) :])
        return rows

    def _value(self, value: Value) -> Row:
        if type(value) is Value:
            origin: Any = value.origin
            origin = origin and (origin[0], origin[1] and self._number(origin[1]))
            return self._type(value.type), value.name, origin
        if type(value) is Const:
            is_usual = value.type is (usual := type_of(value.value)) or value.type == usual
            kind = None if is_usual else self._type(value.type)  # not every class has a name
            if type(value.value) in (float, int, str, bool):
                return "literal", value.value, kind, value.name
            return "constant", self._object(value.value), kind, value.name
        if type(value) is Pack:
            return "pack", self._object(value.kind), self._numbers(list(value.items)), value.name
        return "other", self._object(type(value)), self._type(value.type), value.name

    def _object(self, item: Any) -> int:
        if (number := self._by_identity.get(id(item))) is None:
            number = self._by_identity[id(item)] = len(self.objects)
            self.objects.append(item)
        return number

    def _type(self, kind: Any) -> int:
        if (number := self._by_identity.get(id(kind))) is None:
            row = (kind.dtype.char, kind.ndim, kind.lengths) if type(kind) is Array else ()
            if (key := row or kind) not in self._by_equality:
                self._by_equality[key] = len(self.type_rows)
                self.type_rows.append(row or (self._object(kind),))
            number = self._by_identity[id(kind)] = self._by_equality[key]
        return number

    def _position(self, at: Any) -> int:
        if (number := self._by_identity.get(id(at))) is None:
            row = at.file, at.line, at.function, at.statement, self._position(at.caller)
            if row not in self._by_equality:
                self._by_equality[row] = len(self.position_rows)
                self.position_rows.append(row)
            number = self._by_identity[id(at)] = self._by_equality[row]
        return number


class _Decoder:
    """The reading of one function from its rows."""

    def __init__(
        self, objects: list[Any], values: list[Row], types: list[Row], positions: list[Row]
    ) -> None:
        self._objects: list[Any] = [*objects, None]  # which has the number -1
        self._types = [objects[k] if not rest else Array(np.dtype(k), *rest) for k, *rest in types]
        self._positions: dict[int, Position | None] = {-1: None}
        for k, (file, line, function, statement, caller) in enumerate(positions):
            self._positions[k] = Position(file, line, function, statement, self._positions[caller])
        self._values = list(map(self._new_value, values))
        self._value = self._values.__getitem__
        for value, row in zip(self._values, values):
            if type(value) is Pack:
                value.items = tuple(map(self._value, row[2]))
            elif type(value) is Value and (origin := row[2]):
                value.origin = origin[0], None if origin[1] is None else self._values[origin[1]]

    def _new_value(self, row: Row) -> Value:
        if len(row) == 3:
            return Value(self._types[row[0]], row[1])
        form, first, kind, name = row
        value: Value
        if form == "pack":
            value = Pack(self._objects[first], ())
        elif form == "other":
            value = self._objects[first](self._types[kind])
        else:
            value = Const(first if form == "literal" else self._objects[first])
            value.type = value.type if kind is None else self._types[kind]
        value.name = name
        return value

    def record(self, row: Row) -> Any:
        return self._objects[row[0]](**{name: self._part(*part) for name, part in row[1].items()})

    def _part(self, form: str, first: Any, *rest: Any) -> Any:
        match form:
            case "region":
                params, results = [*map(self._value, first)], [*map(self._value, rest[1])]
                return Region(params, list(map(self._operation, rest[0])), results)
            case "value":
                return self._values[first]
            case "values":
                return [*map(self._value, first)]
            case "position":
                return self._positions[first]
        return first if form == "literal" else self._objects[first]

    def _operation(self, row: Row) -> Operation:
        if len(row) == 2:
            op: Operation = self.record(row)
            return op
        operands, names, results, position, unpacks, is_watched, derived = row
        callee, *args = map(self._value, operands)
        split = len(args) - len(names)
        op = Call(callee, args[:split], dict(zip(names, args[split:])), unpacks, is_watched)
        op.results, op.position = [*map(self._value, results)], self._positions[position]
        op.derived = derived
        return op
