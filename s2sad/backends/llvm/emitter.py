"""The walk over the operations of a region, which writes the code of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from s2sad.analysis.effects import MEASURES, is_observable, may_return_a_view
from s2sad.analysis.flows import Family, Flows
from s2sad.backends.llvm import opaque
from s2sad.backends.llvm.arithmetic import convert, widen
from s2sad.backends.llvm.assembly.code import LIMIT, Variable
from s2sad.backends.llvm.assembly.registers import FALSE, HIGHEST, LOWEST, Int, Reg, integer
from s2sad.backends.llvm.boxing import box, invoke, items_of, unbox, unbox_result
from s2sad.backends.llvm.control import Schedule, is_assertion, write_if, write_loop
from s2sad.backends.llvm.fusion import Fuser
from s2sad.backends.llvm.lowering import CallSite, lower
from s2sad.backends.llvm.lowering.stencils import find_stencils, gather
from s2sad.backends.llvm.maps import write_map
from s2sad.backends.llvm.parallel import write_parallel_loop
from s2sad.backends.llvm.program import Program, operands_of
from s2sad.backends.llvm.scalars import find_formula
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.state.polling import Poller
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.steps import Pending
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
from s2sad.ir.types import NUMBERS, RANGE, Array, Object, Scalar, scalar
from s2sad.loops.maps import arrays_written, outer_values
from s2sad.rules.call_backs import CallBack
from s2sad.support.background import give_way
from s2sad.support.errors import CannotCompile
from s2sad.support.frozen import frozen

_LIKES = np.zeros_like, np.ones_like, np.empty_like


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
        self.fuser = Fuser(poller)
        self.stores: dict[Family, TapeStore] = {}
        self.call_backs: dict[Call, bool] = {}  # whether it is the only way to make the call
        self._items: dict[Value, Any] = {}
        self._last_use: dict[Value, int] = {}
        self._postponed: dict[Value, Call] = {}
        self._totals: list[Value] = []  # to be loaded before a branch, so that both arms can read
        self._stencils: dict[Operation, list[Call]] = {}

    def write_region(self, region: Region, params: Sequence[Any], targets: Sequence[Value]) -> Any:
        self.write_operations(region, params)
        self.catch_up()
        return [self.carried(value, target) for value, target in zip(region.results, targets)]

    def write_operations(
        self, region: Region, params: Sequence[Any], kept: Sequence[Value] = ()
    ) -> None:
        """Write all but what can still wait. Like its results, `kept` are read after a region."""
        cursor, line, end = references().cursor, assumptions().line, len(region.operations)
        uses: dict[Value, int] = {}
        for now, op in enumerate(region.operations):
            uses.update(
                dict.fromkeys(() if _only_measures(op, self.program.flows) else reads(op), now)
            )
        uses.update(dict.fromkeys(variables([*region.results, *kept]), end))
        own = (*region.params, *(value for op in region.operations for value in op.results))
        self._last_use.update((value, uses.get(value, -1)) for value in own)
        self._stencils |= {op: run for run in find_stencils(region.operations) for op in run}
        self.bind(region.params, params)
        for cursor.now, op in enumerate(region.operations):
            assumptions().line = self.program.line_of(op)
            give_way()
            self._write(op)
            references().let_go(cursor, self.fuser.slots_in_use())
        cursor.now, assumptions().line = end, line

    def catch_up(self) -> None:
        """Write all that is waiting."""
        self.fuser.flush()
        for value in [*self._postponed, *self._totals]:
            self.evaluate(value)
        self._totals.clear()

    def bind(self, values: Sequence[Value], items: Sequence[Any]) -> None:
        for value, item in zip(values, items):
            self._items[value] = item = self._conformed(item, value)
            until = self._last_use.get(value, -1)
            if isinstance(item, Pending):
                self._totals += [value] if isinstance(value.type, Scalar) else []
                item.until, item = max(item.until, until), item.stored
            slot = item.slot if isinstance(item, Memory | Boxed) else None
            if slot is not None and slot.region is references().cursor:
                slot.until = max(slot.until, until)

    def _conformed(self, item: Any, value: Value) -> Any:
        """Return an item in the form that the type of its value calls for.

        A lowering may give a number for an array of rank 0, or the other way round.
        """
        if isinstance(value.type, Scalar) and isinstance(item, Memory):
            item = self.fuser.readable(item).load()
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
        if op := self._postponed.pop(value, None):
            self._write_call(op)
        item = self._items[value]
        if isinstance(item, _GrowingTape):
            return Span(item.first, (item.store.used - item.first).narrowed(0, LIMIT))
        if isinstance(item, Pending) and (item.stored or isinstance(value.type, Scalar)):
            item = self._items[value] = self._conformed(self.fuser.memory(item), value)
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
        if isinstance(item, Pending):
            return self.fuser.memory(item)
        if isinstance(kind, Object) and kind != RANGE and not isinstance(item, Boxed):
            boxed = box(item, detach=True)
            return Boxed(boxed, references().hold(boxed))
        return item

    def _write(self, op: Operation) -> None:
        if isinstance(op, If) and is_assertion(self, op):
            write_if(self, op)
        elif isinstance(op, Loop) and (shared := self.schedule.on_threads.get(op.item)):
            self.catch_up()
            self.bind(op.results, write_parallel_loop(self, op, shared))
        elif isinstance(op, If | Loop):
            self.catch_up()
            self.bind(
                op.results, write_if(self, op) if isinstance(op, If) else write_loop(self, op)
            )
        elif isinstance(op, Map):
            self._write_map(op)
        elif op in self._stencils:
            if op is self._stencils[op][-1]:
                self._write_stencil(self._stencils[op])
        elif isinstance(op, Call) and self._can_wait(op):
            self._postponed[op.results[0]] = op
        elif isinstance(op, Call):
            self._write_call(op)

    def _write_map(self, op: Map) -> None:
        written, outside = arrays_written(op), {}
        for value in outer_values(op):
            item = self.evaluate(value)
            if isinstance(item, Memory | Pending):
                item = (self.fuser.writable if value in written else self.fuser.readable)(item)
            outside[value] = item
        results = write_map(op, outside, self.poller)
        checks().has_written |= any(self.program.flows[outside[v].origin].given for v in written)
        self.bind(op.results, results)

    def _write_stencil(self, updates: list[Call]) -> None:
        array, _, value = map(self.evaluate, updates[0].args)
        indices = [self.evaluate(op.args[1]) for op in updates]
        try:
            gather(self._site(updates[0]), updates, array, indices, value)
        except Unsupported:
            for op in updates:
                self._write_call(op)
        checks().has_written = True

    def _site(self, op: Call) -> CallSite:
        def call_back() -> Any:
            items = self._call_back(op, is_only_way=False)
            return items if op.unpacks else items[0]

        way_out = call_back if op in self.program.places else None
        facts = op in self.sums, op in self.schedule.in_bounds
        return CallSite(op, self.fuser, self.program.flows, self.poller, way_out, *facts)

    def _can_wait(self, op: Call) -> bool:
        """Tell whether to postpone a call on numbers until its result is read.

        Arithmetic on a sum that is not yet needed must not cut the sum's loop short.
        """
        values = [*op.results, *operands_of(op)]
        if len(op.results) != 1 or not all(isinstance(v.type, Scalar) for v in values):
            return False
        items = (self._items.get(value) for value in values[1:])
        waits = any(item is None or isinstance(item, Pending) and not item.stored for item in items)
        return waits and find_formula(op.function) is not None

    def _may_raise(self, value: Value) -> bool:
        is_python = isinstance(value.type, Scalar) and value.type.may_be_python
        return is_python and not self._postponed[value].derived

    def _write_call(self, op: Call) -> None:
        if op.function is turn:
            for value in [*filter(self._may_raise, self._postponed)]:
                self.evaluate(value)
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
            self.catch_up()
            checks().settle()
        items = [self.evaluate(value) for value in operands_of(op)]
        for k, item in enumerate(items):
            if isinstance(item, Memory | Pending):
                items[k] = (self.fuser.writable if is_write and k == 0 else self.fuser.readable)(
                    item
                )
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
            if family in self._split:
                self.stores[family] = SplitTape(family.name)
            else:
                self.stores[family] = TapeStore(family.name, outlives=bool(family.outlives))
        return self.stores[family]

    def split_tape(self, tape: Value) -> SplitTape:
        store = self.store_of(tape)
        assert isinstance(store, SplitTape)
        return store

    def item_of(self, value: Value) -> Any:
        return self._items.get(value)

    @contextmanager
    def standing_in(self, items: dict[Value, Any], poller: Poller) -> Iterator[None]:
        before = {value: self._items[value] for value in items}, self.poller, self.fuser
        self._items |= items
        self.poller, self.fuser = poller, Fuser(poller)
        yield
        self._items |= before[0]
        self.poller, self.fuser = before[1:]

    def _use_tape(self, op: Call) -> list[Any]:
        if op.function is new_tape:
            store = self.store_of(op.results[0])
            for tape in self.program.flows.ended_by(op):
                self.store_of(tape).reset()
            return [_GrowingTape(store, store.used)]
        tape, *values = op.args
        if op.function is push:
            self.catch_up()
            self.store_of(tape).push(values, [self.carried(value, value) for value in values])
            return []
        if op.function is rewind:
            span = self.evaluate(tape)
            return [Variable(span.first + span.count)]
        cursor = self._items[tape]
        cursor.set(position := cursor.get(0, LIMIT) - 1)
        return self.store_of(tape).read(position, op.results)


def _only_measures(op: Operation, flows: Flows) -> bool:
    """Tell whether a call is sure to be lowered, and to need nothing of an array but its shape."""
    if not isinstance(op, Call) or len(op.args) != 1 or not op.results:
        return False
    if not (isinstance(op.args[0].type, Array) and op.args[0].type.ndim):
        return False
    is_like = op.function in _LIKES and not flows[op.results[0]].shows_layout
    return (op.function in MEASURES or is_like) and not op.keywords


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
