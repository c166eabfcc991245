"""Notes where each call of a helper begins and ends, so that it can be made a call again.

A helper is traced in place, with all that is known of its arguments. Only a number that is a
constant, or is passed twice, gets a *stand-in*: a variable that the helper sees instead, so that
it has that parameter and serves any value of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import TYPE_CHECKING, TypeGuard

from s2sad.ir.nodes import Const, Operation, Value
from s2sad.ir.printer import describe
from s2sad.ir.types import Scalar
from s2sad.specialise.values import (
    Abstract,
    Choice,
    Closure,
    Fields,
    Heap,
    Partial,
    Record,
    Tuple,
    is_number,
)
from s2sad.support.errors import CannotCompile, Position

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Frame, Tracer

_MAKES_AN_OBJECT = "__init__", "__post_init__"


@dataclass(eq=False)
class HelperCall:
    """One call of a helper, whose operations stand among those of its caller."""

    name: str
    origin: Position  # of the helper's `def`
    position: Position | None  # of the call
    operations: list[Operation]
    reached: dict[Value, str]  # through the arguments, in their order, by the helper's names
    arguments: list[Value]  # those of them that are whole arguments
    returned: dict[Value, str]  # likewise, what it has made and returns or stores
    stand_ins: dict[Value, Value]
    unnamed: list[Value]  # arguments that had no name until the helper gave them one
    fixed: list[str]  # the arguments that are compiled in, as `axis=-1`


class CallSites:
    """The helper calls of one specialisation. A call comes after those that it makes."""

    def __init__(self, varies_constants: bool) -> None:
        self.found: list[HelperCall] = []
        self._classes = [(float, int), (float,), ()] if varies_constants else [()]
        self._attempts: dict[CodeType, int] = {}  # the first of those that has not failed

    def trace(self, t: Tracer, frame: Frame, bound: list[Abstract]) -> Abstract:
        """Trace a call. `bound` has the closure, and then the value of each parameter."""
        assert isinstance(closure := bound[0], Closure)
        attempt = self._attempts.get(closure.code, 0)
        while True:
            restore = t.checkpoint()
            given, stand_ins = _with_stand_ins(t, bound, self._classes[attempt])
            try:
                return self._trace(t, frame, given, stand_ins)
            except CannotCompile:
                if not stand_ins:
                    raise
            restore()
            frame.values.clear()
            self._attempts[closure.code] = attempt = attempt + 1

    def _trace(
        self, t: Tracer, frame: Frame, given: list[Abstract], stand_ins: dict[Value, Value]
    ) -> Abstract:
        assert isinstance(closure := given[0], Closure)
        before, start, began = dict(t.heap), len(t.region.operations), t.now()
        unnamed = [arg for arg in given if type(arg) is Value and not arg.name]
        (result,) = t.enter(frame, given)

        names = [param.name for param in frame.function.body.params]
        code = closure.code
        count = code.co_argcount + code.co_kwonlyargcount  # `args` and `kwargs` would say nothing
        labels = [*names[1 : 1 + count], *[""] * (len(given) - count)]
        parts = _parts(list(zip(labels, [*given[1:], closure])), before)
        paths = {part: path for path, part in parts if isinstance(part, Record)}
        stored = [record for record, fields in t.heap.items() if fields is not before.get(record)]
        older = [record for record in stored if t.born(record) < began]
        left = _parts(
            [("", result), *((paths.get(record, ""), record) for record in older)], t.heap
        )
        if stand_ins and any(_shows(t, part, stand_ins, began) for _, part in left):
            t.give_up("its caller may rely on a constant")
        local = _local_names(frame)
        returned = {
            part: local.get(part) or (path and f"new_{path.removeprefix('self_')}") or part.name
            for path, part in left
            if type(part) is Value and t.born(part) > began
        }
        for value in returned:
            value.name = ""  # the caller's name comes first

        reached: dict[Value, str] = {}
        for path, part in parts:
            if type(part) is Value:
                reached.setdefault(part, local.get(part) or path or part.name)
        site = HelperCall(
            name=_name_of(code),
            origin=Position.of(code),
            position=frame.caller,
            operations=t.region.operations[start:],
            reached=reached,
            arguments=[arg for arg in given if _is_variable(arg) and arg not in t.inputs.pinned],
            returned=returned,
            stand_ins=stand_ins,
            unnamed=unnamed,
            fixed=list(_fixed(t, names[1:], given[1:])),
        )
        self.found.append(site)
        return result


def is_helper(closure: Closure) -> bool:
    """Tell whether a function is worth a name of its own: a lambda or a comprehension has none."""
    name = closure.code.co_name
    return not closure.is_ours and name.isidentifier() and name not in _MAKES_AN_OBJECT


def _name_of(code: CodeType) -> str:
    """Return the name of a helper in a dump. That of a method starts with its class."""
    *outer, name = code.co_qualname.split(".")
    is_method = bool(outer) and outer[-1] != "<locals>"
    return f"{outer[-1].strip('_')}_{name.strip('_')}" if is_method else name


def _with_stand_ins(
    t: Tracer, bound: list[Abstract], classes: tuple[type, ...]
) -> tuple[list[Abstract], dict[Value, Value]]:
    """Return the arguments that the helper sees, and what each stand-in among them stands for."""
    given: list[Abstract] = []
    stand_ins: dict[Value, Value] = {}
    for arg in bound:
        if isinstance(arg, Value) and isinstance(arg.type, Scalar) and classes:
            if type(arg.value) in classes if isinstance(arg, Const) else arg in given:
                stand_ins[stand_in := t.new_value(arg.type)] = arg
                is_count = isinstance(arg, Const) and type(arg.value) is int and arg.value >= 0
                if is_count or arg in t.naturals:
                    t.naturals.add(stand_in)
                arg = stand_in
        given.append(arg)
    return given, stand_ins


def _shows(t: Tracer, part: Abstract, stand_ins: dict[Value, Value], began: int) -> bool:
    """Tell whether something that a call leaves might have been better known with no stand-ins."""
    if not isinstance(part, Value):
        return not isinstance(part, Tuple | Record)
    is_exact = isinstance(part.type, Scalar) and part.type.dtype.kind not in "fc"
    return part in stand_ins or (is_exact and t.born(part) > began)


def _parts(roots: Sequence[tuple[str, Abstract]], heap: Heap) -> list[tuple[str, Abstract]]:
    """Return all that some values are made of, each with a name for the way to it."""
    found: list[tuple[str, Abstract]] = []
    pending, seen = list(roots)[::-1], set[Record]()
    while pending:
        path, value = pending.pop()
        if isinstance(value, Record):
            if value in seen:
                continue
            seen.add(value)
        found.append((path, value))
        for key, child in _children(value, heap)[::-1]:
            pending.append((_extended(path, key), child))
    return found


def _extended(path: str, key: object) -> str:
    if key is None or not path:
        return ""
    return f"{path}_{key}" if key != "" and f"_{key}".isidentifier() else path


def _children(value: Abstract, heap: Heap) -> list[tuple[object, Abstract]]:
    """Return the parts of a value, each with its key. A closure's variables keep their names."""
    match value:
        case Tuple(items, cls):
            return list(zip(getattr(cls, "_fields", range(len(items))), items))
        case Record():
            fields = _loaded_in_order(value) | heap.get(value, {})
            return list(fields.items())
        case Closure():
            return [(None, cell) for cell in value.cells]
        case Partial():
            return [("", part) for part in (value.function, *value.args, *value.keywords.values())]
        case Choice():
            return [("given", value.flag), ("", value.yes), ("", value.no)]
    return []


def _loaded_in_order(record: Record) -> Fields:
    """Return the fields that have been read in the order of the object, not that of the reads."""
    example = record.source.example if record.source else None
    keys = range(len(example)) if type(example) is list else getattr(example, "__dict__", example)
    order = keys if isinstance(keys, dict | range) else ()
    return {key: record.loaded[key] for key in order if key in record.loaded} | record.loaded


def _is_variable(value: Abstract) -> TypeGuard[Value]:
    return type(value) is Value and is_number(value)


def _local_names(frame: Frame) -> dict[Value, str]:
    """Return the first name by which a helper knows each number and array."""
    names: dict[Value, str] = {}
    for target, value in frame.values.items():
        if type(value) is Value and target.name:
            names.setdefault(value, target.name)
    return names


def _fixed(t: Tracer, names: Sequence[str], args: Sequence[Abstract]) -> Iterator[str]:
    for name, arg in zip(names, args):
        if isinstance(arg, Const):
            yield f"{name}={describe(arg.value)}"
        elif isinstance(arg, Closure):
            yield f"{name}={arg.code.co_name}"
        elif isinstance(arg, Value) and arg in t.inputs.pinned:
            yield f"{name}={t.inputs.pinned[arg]!r}"
