"""Checkpointing: a loop saves its state now and then, and the backward pass replays from there.

The loop becomes an outer loop over segments, whose tape holds only the state at the start of
each. The backward pass takes the segments last first, runs one again on private copies, this
time with its tape, and then pulls back through it. The outer loop is a taped loop like any
other, so segmenting it in turn gives another level.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import is_observable, written_by
from s2sad.autodiff.adjoints import copy_of
from s2sad.autodiff.metering import meter, new_counters, size_in_bytes
from s2sad.autodiff.snapshots import Exposure
from s2sad.ir import primitives
from s2sad.ir.cloning import clone_operation
from s2sad.ir.nodes import (
    Const,
    If,
    Loop,
    Operation,
    Region,
    Value,
    calls_in,
    free_variables,
    range_bounds,
    walk,
)
from s2sad.ir.printer import describe
from s2sad.ir.pruning import remove_operations
from s2sad.ir.types import BOOL, INT, RANGE, Array, TapeType
from s2sad.specialise import Tracer
from s2sad.specialise.values import ONE, ZERO
from s2sad.support.errors import Position, refusal
from s2sad.support.frozen import frozen


@frozen()
class Budget:
    """Loops nested less than `depth` deep are segmented `levels` times, to fit `size` bytes."""

    size: int
    levels: int = 1
    depth: int = 1

    @property
    def share(self) -> int:
        """How much one tape may hold, when one of each level and depth is alive."""
        return self.size // (self.levels * self.depth + 1)


@dataclass
class Taped:
    """A loop and its mirror, each with the operations before it that set up its tape."""

    forward: list[Operation]
    backward: list[Operation]


class Segmenter:
    """The checkpointing of one loop."""

    def __init__(self, t: Tracer, aliases: Aliases, exposure: Exposure, loop: Loop) -> None:
        self.t, self.aliases, self.position = t, aliases, loop.position
        t.position = loop.position
        self._check(loop)
        outer = [v for v in free_variables(loop.body) if isinstance(v.type, Array)]
        inside = {root for array in written_by(loop) for root in aliases.sharing(array)}
        self.views = [v for v in outer if aliases.root(v) in inside]
        self.written = list(dict.fromkeys(map(aliases.root, self.views)))
        self.changing = [v for v in outer if v not in self.views and exposure.may_change(v, loop)]

    def _check(self, loop: Loop) -> None:
        arrays = [v for v in (*free_variables(loop.body), *loop.state) if isinstance(v.type, Array)]
        roots = set(map(self.aliases.root, arrays))
        for op in calls_in(loop.body):
            if op.results and is_observable(op):
                self._refuse(op.position, f"{describe(op.function)} would give another result.")
            for array in written_by(op):
                if len(self.aliases.sharing(array) & roots) > 1:
                    self._refuse(op.position, "it writes an array that goes by two names.")

    def _refuse(self, position: Position | None, why: str) -> None:
        raise refusal(
            "cannot checkpoint this loop",
            position,
            f"Checkpointing runs it a second time, and {why}",
            "Move that out of the loop, as by drawing all random numbers first.",
        )

    def run(self, taped: Taped, budget: Budget | None, sharers: int) -> Taped:
        """Return the loop in segments. With no budget, n iterations make about sqrt(n) of them."""
        with self.t.inside(Region()) as before:
            steady = {array: copy_of(self.t, array) for array in self.changing}
        levels = budget.levels if budget else 1
        for level in range(levels):
            most = budget.share // sharers if budget and level == levels - 1 else None
            taped = self._segment(taped, steady, budget.share if budget else None, most)
        return replace(taped, forward=[*before.operations, *taped.forward])

    def _segment(
        self, taped: Taped, steady: dict[Value, Value], share: int | None, most: int | None
    ) -> Taped:
        t, loop, mirror = self.t, taped.forward[-1], taped.backward[-1]
        assert isinstance(loop, Loop) and isinstance(mirror, Loop)
        kinds = [INT, INT, *(value.type for value in (*loop.state, *self.written))]
        prelude = [op for op in taped.forward if not _is_tape_or_loop(op)]
        with t.inside(Region([], prelude)) as forward:
            numbering = _Numbering(t, loop)
            points = t.emit(primitives.new_tape, TapeType(tuple(kinds)))
            points.name = "checkpoints"
            self._forward(loop, numbering, points, share, most)
        with t.inside(Region()) as backward:

            def pull_back(_: Value, adjoints: Sequence[Value]) -> list[Value]:
                popped = t.emit_call(primitives.pop, kinds, [cursor], {}, unpacks=True)
                return [Const(True), *self._replay(taped, numbering, steady, popped, adjoints)]

            segments = t.emit(range, RANGE, t.emit(len, INT, points))
            cursor = t.emit(primitives.rewind, points.type, points)
            _loop(t, segments, Const(True), mirror.initial, mirror.results, pull_back)
        return Taped(forward.operations, backward.operations)

    def _forward(
        self, loop: Loop, numbering: _Numbering, points: Value, share: int | None, most: int | None
    ) -> None:
        t, count = self.t, numbering.count
        limit = Const(share // 2) if share else t.compute(math.sqrt, count or ONE)

        def segment(_: Value, state: Sequence[Value]) -> list[Value]:
            first, total, *entering = state
            kept = [_copied(t, value) for value in (*entering, *self.written)]
            used = new_counters(t, 1)

            def iteration(_: Value, inner: Sequence[Value]) -> list[Value]:
                k, _, *current = inner
                copies = dict(zip(loop.body.params, [numbering.item(k), *current]))
                body = Region([], [clone_operation(op, copies) for op in loop.body.operations])
                if share:
                    meter(t, body, used, lambda *saved: 0)
                else:
                    remove_operations(body, primitives.is_push)
                    t.emit_effect(primitives.add_item, used, ZERO, ONE)
                t.region.operations += body.operations
                goes_on, *leaving = (copies.get(value, value) for value in loop.body.results)
                goes_on = numbering.has(k := t.compute(operator.add, k, ONE), goes_on)
                has_room = t.compute(operator.lt, t.compute(operator.getitem, used, ZERO), limit)
                return [_both(t, goes_on, has_room), k, goes_on, *leaving]

            results = [Value(INT), Value(BOOL), *(Value(v.type, v.name) for v in loop.results)]
            _loop(t, None, Const(True), [first, Const(True), *entering], results, iteration)
            last, goes_on, *leaving = results
            if share:
                self._require(t.compute(operator.getitem, used, ZERO), share, True)
            if most:
                total = t.compute(operator.add, total, size_in_bytes(t, kept))
                self._require(total, most, False)
            t.emit_effect(primitives.push, points, first, last, *kept)
            return [goes_on, last, total, *leaving]

        results = [Value(INT), Value(INT), *loop.results]
        starts = numbering.has(ZERO, loop.condition)
        _loop(t, None, starts, [ZERO, ZERO, *loop.initial], results, segment)

    def _require(self, size: Value, most: int, is_one_iteration: bool) -> None:
        t, is_over = self.t, self.t.compute(bool, self.t.compute(operator.gt, size, Const(most)))
        with t.inside(Region()) as over:
            t.emit_effect(primitives.exceed, Const(str(self.position)), Const(is_one_iteration))
        t.append(If(is_over, over, Region()))

    def _replay(
        self,
        taped: Taped,
        numbering: _Numbering,
        steady: dict[Value, Value],
        popped: list[Value],
        adjoints: Sequence[Value],
    ) -> list[Value]:
        t, (first, last, *kept) = self.t, popped
        private = [_copied(t, value) for value in kept]  # a pullback can be called again
        count = len(private) - len(self.written)
        copies = steady | dict(zip(self.written, private[count:]))
        for view in self.views:
            self._rebuild(view, copies)
        *setup, loop = (clone_operation(op, copies) for op in taped.forward if _is_tape_or_loop(op))
        assert isinstance(loop, Loop)
        loop.iterable, loop.reverse = numbering.span(first, last), False
        loop.initial = private[:count]
        loop.condition = loop.body.results[0] = Const(True)
        remove_operations(loop.body, is_observable)  # so that nothing is printed twice
        tapes = {old: new for old, new in copies.items() if isinstance(old.type, TapeType)}
        *rewinding, mirror = (clone_operation(op, tapes) for op in taped.backward)
        assert isinstance(mirror, Loop)
        mirror.iterable, mirror.reverse, mirror.initial = loop.iterable, True, list(adjoints)
        replayed = Region([], [*setup, loop])
        for op in walk(replayed):
            op.derived = True
        t.region.operations += [*replayed.operations, *rewinding, mirror]
        return mirror.results

    def _rebuild(self, view: Value, copies: dict[Value, Value]) -> None:
        if view not in copies:
            op = self.aliases.views[view]
            self._rebuild(op.args[0], copies)
            self.t.append(clone_operation(op, copies))


class _Numbering:
    """Finds a loop's items by the number of the iteration."""

    def __init__(self, t: Tracer, loop: Loop) -> None:
        self.t, self.count = t, None
        self.first: Value = ZERO
        self.step: Value = ONE
        if loop.iterable is not None:
            self.first, _, self.step = range_bounds(t.definitions[loop.iterable].args)
            self.count = t.emit(len, INT, loop.iterable)
            if loop.reverse:
                self.first = self.item(t.compute(operator.sub, self.count, ONE))
                self.step = t.compute(operator.neg, self.step)

    def item(self, k: Value) -> Value:
        t = self.t
        return t.compute(
            int, t.compute(operator.add, self.first, t.compute(operator.mul, self.step, k))
        )

    def has(self, k: Value, condition: Value) -> Value:
        """Tell whether iteration `k` runs, given the loop's own condition."""
        t = self.t
        return (
            _both(t, condition, t.compute(operator.lt, k, self.count)) if self.count else condition
        )

    def span(self, first: Value, last: Value) -> Value:
        return self.t.emit(range, RANGE, self.item(first), self.item(last), self.step)


def _is_tape_or_loop(op: Operation) -> bool:
    return isinstance(op, Loop) or getattr(op, "function", None) is primitives.new_tape


def _both(t: Tracer, a: Value, b: Value) -> Value:
    return t.compute(bool, t.compute(operator.and_, a, b))


def _copied(t: Tracer, value: Value) -> Value:
    return copy_of(t, value) if isinstance(value.type, Array) else value


def _loop(
    t: Tracer,
    iterable: Value | None,
    condition: Value,
    initial: Sequence[Value],
    results: Sequence[Value],
    body: Callable[[Value, Sequence[Value]], list[Value]],
) -> None:
    region = Region([Value(INT), *(Value(value.type, value.name) for value in results)])
    with t.inside(region):
        region.results = body(region.params[0], region.params[1:])
    t.append(Loop(iterable, condition, list(initial), region, results=list(results)))
