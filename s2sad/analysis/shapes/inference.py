"""Infers the lengths of all the values of a function, and answers questions about them."""

from __future__ import annotations

import copy
import operator
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from s2sad.analysis.effects import written_by
from s2sad.analysis.shapes.binding import LengthBinding
from s2sad.analysis.shapes.facts import Facts
from s2sad.analysis.shapes.indexing import selected
from s2sad.analysis.shapes.lengths import (
    ONE,
    Condition,
    Dimensions,
    InputAxis,
    Length,
    LengthOperator,
    Symbol,
)
from s2sad.analysis.shapes.rules import range_lengths, result_lengths
from s2sad.analysis.shapes.table import (
    Indeterminate,
    LengthTable,
    has_lengths,
    is_wide_integer,
    product,
    rank,
)
from s2sad.ir import language
from s2sad.ir.nodes import Call, Const, Function, If, Loop, Operation, Region, Value, walk, walk_all
from s2sad.ir.primitives import WRITES, pop, push, rewind
from s2sad.ir.subroutines import Subroutine
from s2sad.ir.types import Array, Scalar, Shape
from s2sad.runtime import assume

MOST_TERMS, MOST_FACTORS, LARGEST = 16, 8, 2**48  # of a polynomial that is still followed
_CALLEES: MutableMapping[Subroutine, tuple[Function, LengthTable]] = WeakKeyDictionary()
_OPPOSITES = {operator.eq: operator.ne, operator.lt: operator.ge, operator.gt: operator.le}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}


class Shapes:
    """The symbolic lengths of a function's values.

    It learns from `assume`, from the conditions of branches, and from calls such as `a @ b` that
    raise unless lengths agree. Each value is judged by what is known where it is defined.
    """

    def __init__(self, function: Function, sizes: Mapping[InputAxis, int] | None = None) -> None:
        self._known_sizes: Mapping[Any, int] = sizes or {}  # of the arguments
        self._changing: set[tuple[Value, int]] = set()  # axes of the state of loops
        operations = list(walk_all(function))
        self._start(function)
        values = (*function.body.params, *(v for op in operations for v in op.results))
        if not any(type(value.type) is Array for value in values):
            return
        masks_are_steady = not any(map(_writes_a_mask, operations))
        while True:  # an axis that a loop carries keeps its length, until that proves false
            count, self.table.masks_are_steady = len(self._changing), masks_are_steady
            for region in function.regions:
                self._scan(region)
            if count == len(self._changing):
                break
            self._start(function)

    def _start(self, function: Function) -> None:
        self.table = LengthTable()
        self._facts: MutableMapping[Value | Operation, Facts] = {}
        self._makers: MutableMapping[Value, Call] = {}
        self._targets: dict[Call, Dimensions] = {}  # the shapes of what writes select
        self._records: dict[Value, Sequence[Value]] = {}  # what is pushed on each tape
        for param in filter(has_lengths, function.body.params):
            if isinstance(param.type, Scalar):
                made = [Symbol(False, name=param.name, source=InputAxis(param, None))]
            elif isinstance(param.type, Array) and param.type.ndim is not None:
                made = [Symbol(source=InputAxis(param, k)) for k in range(param.type.ndim)]
            else:
                continue
            self.table.lengths[param] = tuple(
                Length.of(self._known_sizes.get(x.source, x)) for x in made
            )

    # Questions

    def key(self, value: Value) -> Dimensions:
        """Return something that is equal for two arrays of one rank only if their shapes are."""
        return self._lengths(value, self._facts.get(value))

    def same(self, a: Value, b: Value) -> bool:
        """Tell whether two values, which one operation can see, have the same shape."""
        ndim = rank(a)
        if ndim != rank(b):
            return False
        return ndim == 0 or any(ours == theirs for ours, theirs in self._compared(a, b))

    def broadcast_axes(self, small: Value, large: Value) -> list[int] | None:
        """Return the axes of `large` along which `small` is repeated, if that is known of each.

        Either may be an array or a shape.
        """
        ndim, full = rank(small), rank(large)
        if ndim is None or full is None or ndim > full:
            return None
        added = full - ndim
        for ours, theirs in self._compared(small, large):
            unlike = [k for k in range(added, full) if ours[k - added] != theirs[k]]
            if all(ours[k - added] == ONE for k in unlike):
                return [*range(added), *unlike]
        return None

    def constant_size(self, array: Value) -> int | None:
        return None if rank(array) is None else product(self.key(array)).value

    def constant_lengths(self, value: Value) -> list[int | None]:
        """Return the length of each axis of an array, where that is a constant."""
        return [length.value for length in self.key(value)]

    def written_lengths(self, write: Call) -> list[int | None]:
        """Do the same for what an operation writes. The list is empty if that is unknown."""
        return [self._facts[write].reduce(n).value for n in self._targets.get(write, ())]

    def _compared(self, a: Value, b: Value) -> Iterator[tuple[Dimensions, Dimensions]]:
        for facts in dict.fromkeys([self._facts.get(b), self._facts.get(a)]):
            yield self._lengths(a, facts), self._lengths(b, facts)

    def _lengths(self, value: Value, facts: Facts | None) -> Dimensions:
        if not isinstance(value.type, Array | Shape):
            return ()
        return self.table[value] if facts is None else tuple(map(facts.reduce, self.table[value]))

    # Values that are added to the function afterwards

    def copy(self, original: Value, duplicate: Value) -> None:
        self.table.lengths[duplicate] = self.table[original]
        if original in self._facts:
            self._facts[duplicate] = self._facts[original]

    def select(self, value: Value, write: Call) -> None:
        """Note that a value has the shape of the elements that an operation writes."""
        if write in self._targets and len(self._targets[write]) == rank(value):
            self.table.lengths[value], self._facts[value] = self._targets[write], self._facts[write]

    def extended(self, op: Call, alike: dict[Value, Value], regions: Sequence[Region]) -> Shapes:
        """Return the lengths in new code that runs only if `op` has run.

        `alike` maps the values that it starts from to others of the same shapes.
        """
        more = copy.copy(self)
        more.table = copy.copy(self.table)
        more.table.lengths = ChainMap({}, self.table.lengths)
        more._facts, more._makers = ChainMap({}, self._facts), ChainMap({}, self._makers)
        more.table.facts, more.table.masks_are_steady = self._facts.get(op) or Facts(), False
        for new, old in alike.items():
            if isinstance(new.type, Array) and rank(new) == rank(old):
                more.copy(old, new)
        more._changing = set()
        for region in regions:
            if not any(isinstance(each, Loop) for each in walk(region)):  # they take a fixed point
                more._scan(region)
        return more

    # The walk

    def _scan(self, region: Region) -> None:
        for op in region.operations:
            if isinstance(op, Call):
                self._scan_call(op)
            elif isinstance(op, Loop):
                self._scan_loop(op)
            elif isinstance(op, If):
                self._scan_branch(op)

    def _define(self, value: Value, lengths: Dimensions | None) -> None:
        table, ndim = self.table, rank(value)
        count = 1 if ndim is None or isinstance(value.type, Scalar) else ndim
        if lengths is None or len(lengths) != count or any(map(_is_unwieldy, lengths)):
            lengths = table.unknowns(value)
        table.lengths[value], self._facts[value] = lengths, table.facts

    def _scan_call(self, op: Call) -> None:
        function, results, table = op.function, op.results, self.table
        if function is pop:
            self._pop(op)
        elif isinstance(function, Subroutine):
            self._scan_subroutine(op, function)
        elif any(map(has_lengths, results)):
            try:
                found = result_lengths(table, op)
            except Indeterminate:
                found = []
            for k, result in enumerate(results):
                if has_lengths(result):
                    self._define(result, found[k] if len(found) == len(results) else None)
            self._facts[op] = table.facts
        elif function in WRITES:
            with suppress(Indeterminate):
                self._targets[op] = selected(table, op.args[0], op.args[1])
            self._facts[op] = table.facts
        elif function is assume:
            self._learn(op.args[0], True)
        elif function is push:
            self._records[op.args[0]] = op.args[1:]
        elif function is rewind and op.args[0] in self._records:
            self._records[results[0]] = self._records[op.args[0]]
        elif function is operator.matmul:  # of two vectors
            with suppress(Indeterminate):
                table.common([table.shape(arg) for arg in op.args])
        if len(results) == 1:
            self._makers[results[0]] = op

    def _scan_subroutine(self, op: Call, callee: Subroutine) -> None:
        """Take over the lengths of the results, and the equalities without which it would raise."""
        body, inner = callee.function.body, _lengths_in(callee)
        bound = LengthBinding(body.params, op.args, self.table, self.table.facts)
        for param in filter(rank, body.params):
            for length in inner[param]:
                self.table.require_equal(bound(length), bound(inner.facts.reduce(length)))
        for result, source in zip(op.results, body.results):
            if has_lengths(result):
                lengths = map(inner.facts.reduce, inner[source])
                self._define(result, (*map(bound, lengths),) if _is_like(source, result) else None)
        self._facts[op] = self.table.facts

    def _pop(self, op: Call) -> None:
        """Give each saved value the lengths that are the same in every iteration."""
        table = self.table
        for result, source in zip(op.results, self._records.get(op.args[0], ())):
            if source in self._records:
                self._records[result] = self._records[source]
            elif has_lengths(result) and result.type == source.type:
                pairs = zip(table[source], table.unknowns(result))
                self._define(result, tuple(new if _varies(old) else old for old, new in pairs))
        for result in filter(has_lengths, op.results):
            if result not in table.lengths:
                self._define(result, None)

    def _learn(self, test: Value, outcome: bool) -> None:
        for condition in self._conditions(test, outcome):
            self.table.facts = self.table.facts.given(condition)

    def _conditions(self, test: Value, outcome: bool) -> list[Condition]:
        table, op = self.table, self._makers.get(test)
        if op is None or not isinstance(test.type, Scalar):
            return []
        if op.function in (operator.not_, operator.truth, bool):
            if is_wide_integer(op.args[0]):
                is_zero = outcome == (op.function is operator.not_)
                return [Condition(table.integer(op.args[0]), True)] if is_zero else []
            return self._conditions(op.args[0], outcome != (op.function is operator.not_))
        if op.function not in _OPPOSITES:
            return []
        compare = op.function if outcome else _OPPOSITES[op.function]
        if all(map(is_wide_integer, op.args)):
            gap = table.integer(op.args[0]) - table.integer(op.args[1])
            gaps = {operator.eq: gap, operator.ge: gap, operator.gt: gap - 1}
            gaps |= {operator.le: -gap, operator.lt: -gap - 1}
            return [Condition(gaps[compare], compare is operator.eq)] if compare in gaps else []
        if compare is operator.eq and isinstance(op.args[0].type, Shape):
            with suppress(Indeterminate):
                pairs = zip(*map(table.dimensions, op.args))
                return [Condition(a - b, is_equality=True) for a, b in pairs]
        return []

    @contextmanager
    def _inside(self) -> Iterator[None]:
        """Forget afterwards what is learnt in a region, which may not have run."""
        before = self.table.facts
        yield
        self.table.facts = before

    def _scan_branch(self, op: If) -> None:
        table, ends = self.table, []
        for region, outcome in (op.then, True), (op.otherwise, False):
            with self._inside():
                self._learn(op.condition, outcome)
                self._scan(region)
                if not _throws(region):
                    ends.append((region, outcome, table.facts))
        if len(ends) == 1:
            self._learn(op.condition, ends[0][1])
        for k, result in enumerate(op.results):
            if has_lengths(result):
                sources = [(region.results[k], facts) for region, _, facts in ends]
                self._define(result, self._merged(result, sources))

    def _merged(self, result: Value, sources: list[tuple[Value, Facts]]) -> Dimensions | None:
        """Return the lengths of what comes from one of some values, each under its own facts."""
        if not sources or not all(_is_like(source, result) for source, _ in sources):
            return None
        table, merged = self.table, []
        for options in zip(*(table[source] for source, _ in sources)):
            fitting = (
                length
                for length in options
                if all(facts.are_equal(length, own) for own, (_, facts) in zip(options, sources))
            )
            if (length := next(fitting, None)) is None:
                length = table.facts.apply(LengthOperator.EITHER, *options, table.unknown())
            merged.append(length)
        return tuple(merged)

    def _scan_loop(self, op: Loop) -> None:
        table = self.table
        carried = [k for k, state in enumerate(op.state) if has_lengths(state)]
        table.loop_depth += 1
        self._define_counter(op)
        with self._inside():
            for k in carried:
                self._define(op.state[k], self._kept(op, k))
            self._scan(op.body)
            for k in carried:
                self._check_kept(op.state[k], op.next_state[k])
        table.loop_depth -= 1
        for k in carried:
            self._define(op.results[k], self._kept(op, k))

    def _kept(self, op: Loop, k: int) -> Dimensions | None:
        """Return the first lengths of a loop's state, with new symbols for those that change."""
        state, table = op.state[k], self.table
        if isinstance(state.type, Scalar) or not _is_like(op.initial[k], state):
            return None
        return tuple(
            table.unknown() if (state, axis) in self._changing else length
            for axis, length in enumerate(table[op.initial[k]])
        )

    def _check_kept(self, state: Value, following: Value) -> None:
        if isinstance(state.type, Scalar):
            return
        for axis, length in enumerate(self.table[state]):
            if (state, axis) not in self._changing:
                if not (
                    _is_like(following, state) and self._agree(self.table[following][axis], length)
                ):
                    self._changing.add((state, axis))

    def _agree(self, a: Length, b: Length) -> bool:
        return self.table.facts.are_equal(a, b)

    def _define_counter(self, op: Loop) -> None:
        counter, made = Symbol(False, True, op.item.name), self._makers.get(op.iterable or op.item)
        bounds: Sequence[Value] = made.args if made and made.function is range else ()
        if isinstance(op.iterable, Const) and isinstance(known := op.iterable.value, range):
            bounds = [Const(known.start), Const(known.stop), Const(known.step)]
        with suppress(Indeterminate):
            start, stop, step = range_lengths(self.table, bounds)
            if step.value:
                low, high = (start, stop - 1) if step.value > 0 else (stop + 1, start)
                counter.low, counter.high, counter.is_natural = low, high, low.is_plainly_natural
        self.table.lengths[op.item] = (Length.of(counter),)


def _lengths_in(callee: Subroutine) -> LengthTable:
    """Return the lengths of a subroutine's values, with what is known when it returns."""
    function, known = callee.function, _CALLEES.get(callee)
    if known is None or known[0] is not function:
        known = _CALLEES[callee] = function, Shapes(Function(function.name, function.body)).table
    return known[1]


def _is_like(source: Value, result: Value) -> bool:
    """Tell whether the lengths of one value can stand for those of another."""
    is_defined = type(source) in (Value, Const)
    if isinstance(result.type, Scalar):
        return is_defined and is_wide_integer(source)
    return is_defined and type(source.type) is type(result.type) and rank(source) == rank(result)


def _is_unwieldy(length: Length) -> bool:
    terms = length.terms
    return len(terms) > MOST_TERMS or any(
        len(monomial) > MOST_FACTORS or abs(c) > LARGEST for monomial, c in terms.items()
    )


def _varies(length: Length) -> bool:
    return any(x.in_loop for x in length.symbols)


def _throws(region: Region) -> bool:
    return any(isinstance(op, Call) and op.function is language.throw for op in region.operations)


def _writes_a_mask(op: Operation) -> bool:
    kinds = (array.type for array in written_by(op)) if isinstance(op, Call) else ()
    return any(isinstance(kind, Array) and kind.dtype.kind == "b" for kind in kinds)
