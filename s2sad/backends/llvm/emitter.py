"""The walk over the operations of a region, which writes the code of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from s2sad.analysis.effects import is_observable, may_return_a_view
from s2sad.analysis.flows import Family
from s2sad.backends.llvm import opaque
from s2sad.backends.llvm.arithmetic import convert, widen
from s2sad.backends.llvm.assembly.code import LIMIT, Variable
from s2sad.backends.llvm.assembly.registers import FALSE, HIGHEST, LOWEST, Int, Reg, integer
from s2sad.backends.llvm.boxing import box, invoke, items_of, unbox, unbox_result
from s2sad.backends.llvm.control import Schedule, is_assertion, write_if, write_loop
from s2sad.backends.llvm.factorisation import Factorisation
from s2sad.backends.llvm.lowering import CallSite, lower
from s2sad.backends.llvm.maps import write_map
from s2sad.backends.llvm.parallel import write_parallel_loop
from s2sad.backends.llvm.program import Program, operands_of
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.state.polling import Poller
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.tapes import SplitTape, TapeStore
from s2sad.backends.llvm.values import (
    Boxed,
    Memory,
    Number,
    Range,
    Span,
    Unsupported,
    literal,
)
from s2sad.backends.llvm.variants import (
    STRIDED,
    Expected,
)
from s2sad.ir.nodes import (
    Call,
    Const,
    If,
    Loop,
    Map,
    Operation,
    Pack,
    Region,
    Undefined,
    Value,
    reads,
    variables,
)
from s2sad.ir.primitives import WRITES, new_tape, pop, push, rewind, turn
from s2sad.ir.types import NUMBERS, RANGE, Array, Object, Scalar, TapeType, scalar
from s2sad.loops.fusion.translation import is_measure
from s2sad.loops.maps import arrays_written, outer_values
from s2sad.rules.call_backs import CallBack
from s2sad.support.background import give_way
from s2sad.support.errors import CannotCompile
from s2sad.support.frozen import frozen


@frozen()
class _GrowingTape:
    """A tape that may still grow."""

    store: TapeStore
    first: Int


class KernelEmitter:
    """The walk over a kernel's operations, with what each IR value has become so far."""

    def __init__(
        self,
        program: Program,
        journal: Reg | None,
        poller: Poller,
        is_forward: bool,
        schedule: Schedule,
    ) -> None:
        self.schedule, shared = schedule, schedule.on_threads.values()
        self._split = {program.flows[tape] for each in shared for tape in each.tapes}
        self.program, self.journal, self.poller = program, journal, poller
        self.is_forward = is_forward  # a pullback has no Python form to fall back on
        self.sums: set[Operation] = set()  # additions that may be done in any order
        self.definitions = {value: op for op in program.operations for value in op.results}
        self.stores: dict[Family, TapeStore] = {}
        self.call_backs: dict[Call, bool] = {}  # whether it is the only way to make the call
        self._items: dict[Value, Any] = {}
        self._factors: dict[Value, Factorisation] = {}
        self._last_use: dict[Value, int] = {}

    def write_region(self, region: Region, params: Sequence[Any], targets: Sequence[Value]) -> Any:
        self.write_operations(region, params)
        return [self.carried(value, target) for value, target in zip(region.results, targets)]

    def write_operations(
        self, region: Region, params: Sequence[Any], kept: Sequence[Value] = ()
    ) -> None:
        """Write a region. Like its results, `kept` are read after it."""
        cursor, line, end = references().cursor, assumptions().line, len(region.operations)
        uses = {
            value: now
            for now, op in enumerate(region.operations)
            if not is_measure(op)
            for value in reads(op)
        }
        uses.update(dict.fromkeys(variables([*region.results, *kept]), end))
        own = (*region.params, *(value for op in region.operations for value in op.results))
        self._last_use.update((value, uses.get(value, -1)) for value in own)
        self.bind(region.params, params)
        for counter in region.params[:1]:
            self.start_factors(counter)
        for cursor.now, op in enumerate(region.operations):
            assumptions().line = self.program.line_of(op)
            give_way()
            self._write(op)
            references().let_go(cursor)
        cursor.now, assumptions().line = end, line

    def start_factors(self, counter: Value | None) -> None:
        """Note that the matrices of a loop's step, or else of the function, have no factors yet."""
        solves = self.schedule.solves.values()
        for matrix in dict.fromkeys(solve.matrix for solve in solves if solve.home is counter):
            self._factors[matrix] = Factorisation()

    def bind(self, values: Sequence[Value], items: Sequence[Any]) -> None:
        for value, item in zip(values, items):
            self._items[value] = item = self._conformed(item, value)
            until = self._last_use.get(value, -1)
            slot = item.slot if isinstance(item, Memory | Boxed) else None
            if slot is not None and slot.region is references().cursor:
                slot.until = max(slot.until, until)

    def _conformed(self, item: Any, value: Value) -> Any:
        """Return an item in the form that the type of its value calls for.

        A lowering may give a number for an array of rank 0, or the other way round.
        """
        if isinstance(value.type, Scalar) and isinstance(item, Memory):
            item = item.load()
        if isinstance(item, Number) and isinstance(value.type, Array):
            array = allocator().allocate(value.type.dtype, (), value)
            array.store(convert(item, scalar(value.type.dtype.type)))
            return array
        if isinstance(item, Number) and isinstance(value.type, Scalar):
            return convert(item, value.type)
        return item

    def evaluate(self, value: Value) -> Any:
        if isinstance(value, Pack):
            items = [*map(self.evaluate, value.items)]
            return slice(*items) if value.kind is slice else value.kind(items)
        if isinstance(value, Const):
            if isinstance(value.type, Array):
                return unbox(self._entry(value), value, Expected(STRIDED))
            return _constant(value.value)
        item = self._items[value]
        if isinstance(item, _GrowingTape):
            return Span(item.first, (item.store.used - item.first).narrowed(0, LIMIT))
        return item

    def _entry(self, key: Operation | Value) -> Reg:
        return references().entry(self.program.places[key])

    def carried(self, value: Value, target: Value) -> Any:
        if isinstance(value, Undefined):
            return None
        kind = target.type
        if isinstance(value, Const) and isinstance(kind, Object) and kind != RANGE:
            return Boxed(self._entry(value))
        item = self.evaluate(value)
        if isinstance(item, int | range):  # a constant that is too large
            checks().require(FALSE)
            return None
        if isinstance(kind, Scalar):
            return widen(item, kind)
        if isinstance(kind, Object) and kind != RANGE and not isinstance(item, Boxed):
            boxed = box(item, detach=True)
            return Boxed(boxed, references().hold(boxed))
        return item

    def _write(self, op: Operation) -> None:
        if isinstance(op, If) and is_assertion(self, op):
            write_if(self, op)
        elif isinstance(op, Loop) and (shared := self.schedule.on_threads.get(op.item)):
            self.bind(op.results, write_parallel_loop(self, op, shared))
        elif isinstance(op, If | Loop):
            self.bind(
                op.results, write_if(self, op) if isinstance(op, If) else write_loop(self, op)
            )
        elif isinstance(op, Map):
            self._write_map(op)
        elif isinstance(op, Call):
            self._write_call(op)

    def _write_map(self, op: Map) -> None:
        written, outside = arrays_written(op), {v: self.evaluate(v) for v in outer_values(op)}
        results = write_map(op, outside, self.poller)
        checks().has_written |= any(self.program.flows[outside[v].origin].given for v in written)
        self.bind(op.results, results)

    def _site(self, op: Call) -> CallSite:
        def call_back() -> Any:
            items = self._call_back(op, is_only_way=False)
            return items if op.unpacks else items[0]

        way_out = call_back if op in self.program.places else None
        solve = self.schedule.solves.get(op)
        shared = None if solve is None else partial(self._factors[solve.matrix].solve, form=solve)
        facts = op in self.sums, op in self.schedule.in_bounds, shared
        return CallSite(op, self.program.flows, self.poller, way_out, *facts)

    def _write_call(self, op: Call) -> None:
        if op.function is turn:
            checks().covers_arithmetic = False
        elif op.function in (new_tape, push, rewind, pop):
            self.bind(op.results, self._use_tape(op))
        elif (item := opaque.lower(op, self.evaluate, self._entry)) is not None:
            self.bind(op.results, [item])
        else:
            args = [*map(self.evaluate, op.args)]
            keywords = {name: self.evaluate(value) for name, value in op.keywords.items()}
            try:
                result = lower(self._site(op), args, keywords)
                items = result if op.unpacks else [result]
            except Unsupported:
                items = self._call_back(op)
            checks().has_written |= (
                op.function in WRITES and self.program.flows[op.args[0]].given > 0
            )
            self.bind(op.results, items)

    def _call_back(self, op: Call, *, is_only_way: bool = True) -> list[Any]:
        if op not in self.program.places:  # distribution made it
            assumptions().speculate("batches", FALSE, everywhere=True)
        self.call_backs[op] = is_only_way
        is_write, observable = op.function in WRITES, is_observable(op)
        if observable:
            checks().settle()
        items = [self.evaluate(value) for value in operands_of(op)]
        if observable:
            assert self.journal is not None
            items.append(Boxed(self.journal))
        is_python = isinstance(op.function, CallBack)
        result = invoke(self._entry(op), items, lends_first=is_write, is_users=is_python)
        self.poller.spend(integer(1000))
        objects = items_of(result.owner, len(op.results)) if op.unpacks else [result.owner]
        is_new, is_users = not may_return_a_view(op), self.is_forward and not op.derived
        assert result.slot is not None
        return [
            unbox_result(x, value, result.slot, is_new=is_new, is_users=is_users)
            for x, value in zip(objects, op.results)
        ]

    def store_of(self, tape: Value) -> TapeStore:
        family = self.program.flows[tape]
        if family not in self.stores:
            if len(self.program.flows.pushes.get(family, ())) > 1:
                raise CannotCompile("two loops save into the same tape")
            kind = SplitTape if family in self._split else TapeStore
            self.stores[family] = kind(family.name, outlives=bool(family.outlives))
        return self.stores[family]

    def split_tape(self, tape: Value) -> SplitTape:
        store = self.store_of(tape)
        assert isinstance(store, SplitTape)
        return store

    def item_of(self, value: Value) -> Any:
        return self._items.get(value)

    @contextmanager
    def standing_in(self, items: dict[Value, Any], poller: Poller) -> Iterator[None]:
        before = {value: self._items[value] for value in items}
        self._items |= items
        outer, self.poller = self.poller, poller
        yield
        self._items |= before
        self.poller = outer

    def _use_tape(self, op: Call) -> list[Any]:
        if op.function is new_tape:
            store = self.store_of(op.results[0])
            for tape in self.program.flows.ended_by(op):
                self.store_of(tape).reset()
            return [_GrowingTape(store, store.used)]
        tape, *values = op.args
        if op.function is push:
            assert isinstance(tape.type, TapeType)
            fields = [  # a number is read back as its field's type, which may be wider
                Value(kind) if isinstance(kind, Scalar) else value
                for value, kind in zip(values, tape.type.fields, strict=True)
            ]
            self.store_of(tape).push(fields, [*map(self.carried, values, fields)])
            return []
        if op.function is rewind:
            span = self.evaluate(tape)
            return [Variable(span.first + span.count)]
        cursor = self._items[tape]
        cursor.set(position := cursor.get(0, LIMIT) - 1)
        return self.store_of(tape).read(position, op.results)


def _constant(value: Any) -> Any:
    kind = type(value)
    if kind in NUMBERS and (kind is not int or LOWEST <= value <= HIGHEST):
        return literal(value, scalar(kind))
    if kind in (tuple, list):
        return kind(map(_constant, value))
    if kind is slice:
        return slice(*map(_constant, (value.start, value.stop, value.step)))
    if kind is range and all(abs(end) < LIMIT for end in (value.start, value.stop, value.step)):
        return Range(*map(integer, (value.start, value.stop, value.step)))
    return value
