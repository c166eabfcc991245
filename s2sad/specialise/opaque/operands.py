"""What may be handed to a call-back. Whatever is not named here may not."""

from __future__ import annotations

import random
from types import CellType
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from s2sad.analysis.effects import BINARY, may_return_a_view
from s2sad.ir import language
from s2sad.ir.nodes import Call, Const, Operation, Pack, Value, variables
from s2sad.ir.types import RANGE, TEXT, Array, Object, is_inexact
from s2sad.rules.call_backs import OPAQUE
from s2sad.rules.registry import Constant, find_rule
from s2sad.runtime.reach import library_of_class
from s2sad.specialise.opaque.state import Cause, Escaping
from s2sad.specialise.records import fields_of, is_series
from s2sad.specialise.values import Abstract, Closure, Partial, Record, Source, Tuple, is_array

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


_CALLED = language.unpack, language.apply, language.build_set, language.build_dict
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random


def may_vary(t: Tracer, value: Abstract, arrays_only: bool = False) -> bool:
    """Guess whether a value is differentiated. Activity analysis has the last word.

    With `arrays_only`, a number from outside a piece is taken to be constant.
    """
    pending, seen = [value], set[Abstract]()
    while pending:
        if (each := pending.pop()) in seen:
            continue
        seen.add(each)
        if type(each) is Tuple:
            pending += each.items
        elif type(each) is Record:
            pending += (each.loaded | t.heap.get(each, {})).values()
        elif type(each) is Value and is_inexact(each.type):
            if (source := t.inputs.leaves.get(each)) is not None:
                is_spared = arrays_only and not (t.inputs.is_whole or type(each.type) is Array)
                if not (is_spared or t.inputs.is_constant(source)):
                    return True
            elif (op := t.definitions.get(each)) is None:
                return True  # it comes out of a branch or a loop
            elif type(each.type) is Array and t.last_write > t.born(each):
                return True
            elif not isinstance(find_rule(op.function), Constant):
                pending += variables(op.operands)
    return False


class Operands:
    """The operands of one call-back, which has the given `cause`.

    A callee that `only_reads` may be given the piece's arrays, and one that `copies` its lists.
    """

    def __init__(self, t: Tracer, cause: Cause, only_reads: bool, copies: bool) -> None:
        self._t, self._cause, self._only_reads, self._copies = t, cause, only_reads, copies
        self._why = cause.failure()
        self.has_arrays = self.borrows = False  # with the latter it may be given constant arrays

    def of(self, value: Abstract, written: Value | None = None) -> Value:
        """Return the operand for a value. `written` is the untyped operand, if it is one."""
        t = self._t
        if written is not None and not self._only_reads and self._is_temporary(value, written):
            self.has_arrays |= is_array(value)
            return self._copy(value) if isinstance(value, Record) else cast(Value, value)
        match value:
            case Value(type=Object(cls)) if not (self._only_reads or self._is_plain(value, cls)):
                raise self._why
            case Value(type=Array()) if not (self._only_reads or self._can_lend(value)):
                self._escape(value)
            case Value():
                self.has_arrays |= isinstance(value.type, Array)
                return value
            case Tuple(items, cls) if cls in (tuple, slice):
                return Pack(cls, map(self.of, items))
            case Tuple(items, cls) if cls is range:
                start, stop, step = parts = [self.of(item) for item in items]
                is_short = [getattr(v, "value", None) for v in (start, step)] == [0, 1]
                return t.emit(range, RANGE, *([stop] if is_short else parts))
            case Tuple(origin=Const(value=int(number))) if number and not may_vary(t, value):
                return self._leaf(t.inputs.tuples[number - 1])
            case Record(cls, None) if self._copies and cls in (list, dict):
                return self._copy(value)
            case Closure(source=Source() as source):
                return self._leaf(source)
            case Partial(_, (Record() as owner,)):
                self._escape(owner)
        self._escape(value)

    def _is_temporary(self, value: Abstract, written: Value) -> bool:
        """Tell whether a list, a dict or an array is made for this call, which may then have it."""
        t, maker = self._t, self._t.python.makers.get(value)
        if written.name or maker is None or written not in maker.results:
            return False
        if isinstance(value, Record):
            return value.cls in (list, dict) and is_display(maker)
        op = t.definitions.get(value) if isinstance(value, Value) else None
        is_operation = getattr(maker, "function", None) in BINARY or _is_a_copy(op)
        return is_array(value) and op is not None and is_operation and not may_return_a_view(op)

    def _can_lend(self, array: Value) -> bool:
        """Tell whether the callee may be given one of the piece's arrays.

        An array from outside may be long, and is better left to Python than copied each time.
        """
        is_long = self._t.loop_depth and array in self._t.inputs.leaves and is_inexact(array.type)
        return self.borrows and not is_long and not may_vary(self._t, array)

    def _is_plain(self, value: Value, cls: type) -> bool:
        """Tell whether an object holds none of the piece's numbers.

        What a typed call has made, such as an exception, may hold some.
        """
        if value in self._t.definitions:
            return value.type in (OPAQUE, TEXT, RANGE) or cls in _GENERATORS
        return not issubclass(cls, BaseException)

    def _leaf(self, source: Source) -> Value:
        leaves = self._t.inputs.leaves
        return next((v for v in leaves if leaves[v] is source), None) or self._t.inputs.leaf(source)

    def _copy(self, record: Record) -> Value:
        t = self._t
        if is_series(t, record):
            raise self._why
        record.frozen |= not self._only_reads  # an iterator over it would see a change
        fields = fields_of(t, record)
        parts = (part for pair in fields.items() for part in (Const(pair[0]), pair[1]))
        if record.cls is list:
            return Pack(list, map(self._item, fields.values()))
        operands = [*map(self._item, parts)]
        kinds = (value.type for value in variables(operands))
        if not self._only_reads and any(is_inexact(kind) or kind == TEXT for kind in kinds):
            raise self._why  # no later check would see them
        return t.emit(language.build_dict, Object(dict), *operands)

    def _item(self, value: Abstract) -> Value:
        if type(value) is Record and value.source is None and not self._only_reads:
            raise self._why  # the result may hold that very object
        return self.of(value)

    def _escape(self, value: Abstract) -> NoReturn:
        """Ask for a trace in which Python has this value, if that may help."""
        t = self._t
        source = t.inputs.leaves.get(value) if isinstance(value, Value) else None
        source = value.source if isinstance(value, Record) else source
        # The compiler could not read a DataFrame or the like in a loop either.
        readable = *t.python.followed, "python", "numpy", "scipy"
        is_foreign = source is not None and library_of_class(type(source.example)) not in readable
        if not (is_repeated(t) or is_foreign):
            raise self._why
        if source is not None:
            is_fit = source.conversion == "{}" and type(source.example) is not CellType
            if is_fit and (t.inputs.is_constant(source) or not t.inputs.is_whole):
                raise Escaping.of(id(source.example), self._cause)
        elif (maker := t.python.makers.get(value)) and not self._is_surely_needed(value):
            if is_a_call(getattr(maker, "function", None)):
                raise Escaping.of(maker, self._cause)
        raise self._why

    def _is_surely_needed(self, value: Abstract) -> bool:
        """Tell whether a value varies, so that leaving it to Python cannot help.

        What a loop's own line makes, as in `tqdm(x[1:])`, is worth a try in any case.
        """
        return bool(self._t.loop_depth) and may_vary(self._t, value, arrays_only=True)


def _is_a_copy(op: Call | None) -> bool:
    return op is not None and op.function in (np.copy, np.ndarray.copy)


def is_display(op: Operation) -> bool:
    return getattr(op, "function", None) in (language.build_list, language.build_dict)


def is_a_call(function: Any) -> bool:
    """Tell a call, which the interpreter can replay, from a part of the language."""
    is_syntax = getattr(function, "__module__", None) == language.__name__ or function is slice
    return not is_syntax or function in _CALLED


def is_repeated(t: Tracer) -> bool:
    """Tell whether what is being traced is part of a loop. The interpreter can afford the rest."""
    is_header = t.position is not None and t.position.statement.startswith("for ")
    return bool(t.loop_depth) or is_header
