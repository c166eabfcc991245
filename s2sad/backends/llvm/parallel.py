"""The user's independent loops, on threads.

A loop is cut into *parts* by its size alone. Each has its own sums and its own tapes, and the sums
are combined in order, so the result does not depend on the number of threads. A part makes no
Python object. If its code would, the kernel is written again with that loop on one thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Protocol

from s2sad.backends.llvm import arithmetic, pool, threads
from s2sad.backends.llvm.assembly.code import LIMIT, Variable, closure, load, loop
from s2sad.backends.llvm.assembly.registers import NULL, ONE, ZERO, Int, larger, select, smaller
from s2sad.backends.llvm.control import RegionWriter, write_steps
from s2sad.backends.llvm.linalg.routines import part as part_of
from s2sad.backends.llvm.linalg.routines import quotient
from s2sad.backends.llvm.loops import fill, update_all
from s2sad.backends.llvm.lowering.shapes import trip_count
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.open_loops import open_loops
from s2sad.backends.llvm.state.parts import RunningParts
from s2sad.backends.llvm.state.polling import Poller
from s2sad.backends.llvm.tapes import MOST_PARTS, SplitTape
from s2sad.backends.llvm.values import Boxed, Memory, Number, Range, element_type, literal, size_of
from s2sad.ir.nodes import Loop, Value, free_variables
from s2sad.loops.independence import Independent
from s2sad.loops.strategy import worthwhile

INSTRUCTIONS = 2  # for each unit of an operation's cost
_GUESSED_STEPS = 16  # of an inner loop
_WORK_FOR_A_COPY = 16  # instructions, for each element of a private copy


class PartWriter(RegionWriter, Protocol):
    """What a loop on threads needs of the emitter."""

    def evaluate(self, value: Value) -> Any: ...

    def item_of(self, value: Value) -> Any:
        """Return what a value has become, or None if it has not been written yet."""

    def split_tape(self, tape: Value) -> SplitTape: ...

    def standing_in(self, items: dict[Value, Any], poller: Poller) -> AbstractContextManager[None]:
        """Have other items stand for some values, and another poller count the work."""


def write_parallel_loop(writer: PartWriter, op: Loop, shared: Independent) -> list[Any]:
    return _ParallelLoop(writer, op, shared).write()


class _ParallelLoop:
    """Parts are taken in *groups*, each with its own copy of the arrays that it adds to."""

    def __init__(self, writer: PartWriter, op: Loop, shared: Independent) -> None:
        assert op.iterable is not None
        self._writer, self._op, self._shared = writer, op, shared
        self._steps: Range = writer.carried(op.iterable, op.iterable)
        self._count = larger(trip_count(self._steps), 0).narrowed(0, 32 * LIMIT)
        self._tapes = [*map(writer.split_tape, shared.tapes)]
        self._own = writer.split_tape(shared.tape) if shared.tape else None
        self._totals: dict[Value, Memory] = {v: writer.carried(v, v) for v in shared.totals}

    def _known(self, value: Value) -> Int | None:
        item = self._writer.item_of(value)
        if isinstance(item, Number):
            return item.real if isinstance(item.real, Int) else None
        return item.dims[0] if isinstance(item, Memory) and item.dims else None

    def write(self) -> list[Any]:
        op, steps, own = self._op, self._steps, self._own
        work = ZERO + self._shared.work(self._count, self._known, _GUESSED_STEPS) * INSTRUCTIONS
        work = larger(work, 0).narrowed(0, 1 << 62)
        record = None
        if own and self._shared.pops:
            assert self._shared.tape is not None
            record = own.directory(self._writer.evaluate(self._shared.tape).get(0, LIMIT) - 1)
            parts = load("i64", record).narrowed(1, MOST_PARTS)
        else:
            # An index that counts from the end may meet one that does not.
            is_plain = (steps.start >= 0) & (steps.step > 0)
            most = smaller(
                smaller(quotient(work, worthwhile(threads.GRAIN) or 1), self._count), MOST_PARTS
            )
            parts = select(is_plain, larger(most, 1), ONE).narrowed(1, MOST_PARTS)
            self._keep_alive()
        size = sum((size_of(total.dims) for total in self._totals.values()), ONE)
        groups = larger(smaller(quotient(work, size * worthwhile(_WORK_FOR_A_COPY) + 1), parts), 1)
        groups = groups.narrowed(1, MOST_PARTS)
        copies = {
            value: allocator().allocate(total.dtype, (groups, *total.dims), Value(value.type))
            for value, total in self._totals.items()
        }
        sums = [allocator().on_stack(s.type.dtype, [MOST_PARTS], Value()) for s in op.state]  # type: ignore[union-attr]

        def write_groups(first: Int, last: Int, poller: Poller) -> None:
            for group in (first + k for k in loop(last - first)):
                private = {v: _cleared(copies[v], group, self._totals[v]) for v in copies}
                start, end = (quotient(parts * (group + k), groups) for k in (0, 1))
                for part in (start + k for k in loop(end - start)):
                    with (
                        self._own_tapes(part, record) as cursors,
                        self._writer.standing_in(private | cursors, poller),
                    ):
                        found = self._write_part(part, parts)
                    for cells, number in zip(sums, found):
                        cells[part,] = number

        if self._shared.is_serial:
            with open_loops().beneath(None):
                write_groups(ZERO, groups, self._writer.poller)
        else:
            _on_threads(write_groups, groups)
        self._writer.poller.spend(work)
        if own and not self._shared.pops:
            own.add_to_directory(parts)
        for value, total in self._totals.items():
            for group in loop(groups):
                update_all(total, _row(copies[value], group), arithmetic.add)
        return [*map(self._combined, op.initial, op.results, sums, [parts] * len(sums))]

    @contextmanager
    def _own_tapes(self, part: Int, record: Any) -> Iterator[dict[Value, Any]]:
        """Switch each tape to a part's own. Yield the cursor, if the loop reads."""
        with ExitStack() as tapes:
            for tape in self._tapes:
                tapes.enter_context(tape.in_part(part, is_read_there=self._own is None))
            if record is None:
                yield {}
            else:
                assert self._shared.tape is not None
                yield {self._shared.tape: Variable(load("i64", record, 8 * part + 8))}

    def _keep_alive(self) -> None:
        """A part may save a view of an array from outside, but cannot hold a reference to it."""
        for value in free_variables(self._op.body) if self._own else ():
            item = self._writer.evaluate(value)
            if isinstance(item, Memory | Boxed) and allocator().flows[value].travels and self._own:
                self._own.keep_alive(item.owner)

    def _write_part(self, part: Int, parts: Int) -> Sequence[Number]:
        op, steps = self._op, self._steps
        first, last = (quotient(self._count * (part + k), parts).narrowed(0, LIMIT) for k in (0, 1))
        count = (last - first).narrowed(0, LIMIT)
        start = (steps.start + first * steps.step).narrowed(-16 * LIMIT, 16 * LIMIT)
        zeros = [literal(0, state.type) for state in op.state]  # type: ignore[arg-type]
        return write_steps(self._writer, op, Range(start, start, steps.step), count, zeros)

    def _combined(self, initial: Value, result: Value, cells: Memory, parts: Int) -> Number:
        start: Number = self._writer.carried(initial, result)
        total = Variable(start.real)
        for part in loop(parts):
            total.set(total.get() + cells[part,].real)
        return start.like(total.get())


def _on_threads(write: Callable[[Int, Int, Poller], None], count: Int) -> None:
    """Have threads run code for runs of a range, each given by its two ends."""
    running = RunningParts()

    def write_run(_: Int, first: Int, last: Int) -> None:
        with running.inside() as poller:
            write(first, last, poller)

    body, context, _ = closure(["i64"] * 3, write_run)
    with pool.shared():
        threads.share_and_poll(body, context, count, count * threads.GRAIN, running.stop)
    running.bail_out_likewise()


def _row(copies: Memory, group: Int) -> Memory:
    return part_of(copies, group, *[None] * (len(copies.dims) - 1))


def _cleared(copies: Memory, group: Int, total: Memory) -> Memory:
    """Return a group's copy of a total, full of zeros."""
    fill(row := _row(copies, group), literal(0, element_type(row.dtype)))
    return replace(row, origin=total.origin, owner=NULL, slot=None)
