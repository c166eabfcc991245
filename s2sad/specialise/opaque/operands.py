"""What may be handed to a call-back. Whatever is not named here may not."""

from __future__ import annotations

from types import CellType
from typing import TYPE_CHECKING, NoReturn

from s2sad.ir import language
from s2sad.ir.nodes import Const, Pack, Value, variables
from s2sad.ir.types import RANGE, Array, Object, is_inexact
from s2sad.rules.registry import Constant, find_rule
from s2sad.specialise.opaque.state import Escapes, Escaping
from s2sad.specialise.records import fields_of, is_series
from s2sad.specialise.values import Abstract, Closure, Partial, Record, Source, Tuple
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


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
            elif not isinstance(find_rule(op.function), Constant):
                pending += variables(op.operands)
    return False


class Operands:
    """The operands of one call-back, which takes the place of the failure `why`.

    A callee that `only_reads` may be given the piece's arrays, and one that `copies` its lists.
    """

    def __init__(self, t: Tracer, why: CannotCompile, only_reads: bool, copies: bool) -> None:
        self._t, self._why, self._only_reads, self._copies = t, why, only_reads, copies
        self.has_arrays = False

    def of(self, value: Abstract) -> Value:
        t = self._t
        match value:
            case Value(type=Array()) if not self._only_reads:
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
        if not self._only_reads and any(type(part) is Record for part in fields.values()):
            raise self._why  # the result may hold the very items
        if record.cls is list:
            return Pack(list, map(self.of, fields.values()))
        return t.emit(language.build_dict, Object(dict), *map(self.of, parts))

    def _escape(self, value: Abstract) -> NoReturn:
        """Ask for a trace in which Python has this value, if that may help."""
        t = self._t
        source = t.inputs.leaves.get(value) if isinstance(value, Value) else None
        source = value.source if isinstance(value, Record) else source
        if not is_repeated(t):
            raise self._why
        if source is not None:
            is_fit = source.conversion == "{}" and type(source.example) is not CellType
            if is_fit and (t.inputs.is_constant(source) or not t.inputs.is_whole):
                raise Escaping(self._why, Escapes(objects=frozenset([id(source.example)])))
        elif (maker := t.python.makers.get(value)) and not self._is_surely_needed(value):
            raise Escaping(self._why, Escapes(calls=frozenset([maker])))
        raise self._why

    def _is_surely_needed(self, value: Abstract) -> bool:
        """What a loop's own line makes, as in `tqdm(x[1:])`, is worth a try in any case."""
        return bool(self._t.loop_depth) and may_vary(self._t, value, arrays_only=True)


def is_repeated(t: Tracer) -> bool:
    """Tell whether what is being traced is part of a loop. The interpreter can afford the rest."""
    is_header = t.position is not None and t.position.statement.startswith("for ")
    return bool(t.loop_depth) or is_header
