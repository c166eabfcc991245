"""The loop nest of a group of fused steps."""

from __future__ import annotations

from collections.abc import Sequence

from s2sad.backends.llvm import threads
from s2sad.backends.llvm.assembly.code import (
    LIMIT,
    NO_UNROLLING,
    PLAIN,
    closure,
    load,
    loop,
    stack,
    store,
    when,
)
from s2sad.backends.llvm.assembly.module import module
from s2sad.backends.llvm.assembly.registers import FALSE, ONE, TRUE, ZERO, Int, select
from s2sad.backends.llvm.loops import Accumulator, each_index, fill, is_unrolled
from s2sad.backends.llvm.rows import Row
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.open_loops import open_loops
from s2sad.backends.llvm.state.polling import Poller
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.steps import (
    FusedGroup,
    Pending,
    Reduce,
    Source,
    Step,
    Store,
    Walked,
)
from s2sad.backends.llvm.values import (
    Memory,
    Number,
    dense_strides,
    element_type,
    known_shape,
    literal,
    size_of,
)
from s2sad.ir.nodes import Value
from s2sad.ir.types import Scalar
from s2sad.support.switches import enabled

_SETUP_LINES = 20  # of a shared loop, that do not run for each element
_SHORT_ROW = 4
_MOST_REPEATED_STEPS = 24


def write_nest(group: FusedGroup, poller: Poller) -> None:
    steps = _needed(group)
    if steps:
        _Nest(group, steps).write(poller)


def _is_wanted(result: Pending) -> bool:
    return result.until >= references().cursor.now or isinstance(result.origin.type, Scalar)


def _needed(group: FusedGroup) -> list[Step]:
    """Drop the steps that nothing reads, unless they check indices and may bail out."""
    read: set[Source] = set()
    needed = []
    for step in reversed(group.steps):
        result = step.result
        if result is None or group.is_ordered or result in read or _is_wanted(result):
            needed.append(step)
            read.update(step.operands)
    return needed[::-1]


def _allocate(result: Pending) -> Memory:
    if isinstance(result.origin.type, Scalar):
        result.stored = allocator().on_stack(result.dtype, (), result.origin)
    else:
        result.stored = allocator().allocate(result.dtype, result.dims, result.origin)
    if result.stored.slot is not None:
        result.stored.slot.until = result.until
    return result.stored


class _Nest:
    """The loops that run the steps of one group, with adjacent axes merged where they can be."""

    def __init__(self, group: FusedGroup, steps: list[Step]) -> None:
        self.group, self.steps = group, steps
        self.targets: dict[Step, Memory] = {}
        for step in steps:
            if isinstance(step, Store):
                self.targets[step] = step.target
            elif isinstance(step, Reduce):
                self.targets[step] = self._spread(_allocate(step.result), step)
            elif step.result is not None and _is_wanted(step.result):
                self.targets[step] = _allocate(step.result)
        operands = (s for step in steps for s in step.operands if isinstance(s, Walked))
        self.dims, self.strides = _collapsed(group.dims, [*operands, *self.targets.values()])
        self.outermost = next((k for k, n in enumerate(group.dims) if n.value != 1), 0)
        self.reductions = [step for step in steps if isinstance(step, Reduce)]
        # A reduction along the innermost axis is kept in a register while that loop runs.
        self.in_registers = [r for r in self.reductions if self._inner_stride(r).value == 0]

    def _spread(self, result: Memory, step: Reduce) -> Memory:
        """View a reduction's result in the shape of the loop, repeating it along reduced axes."""
        layout = zip(step.kept, dense_strides(step.kept, result.dtype), self.group.dims)
        strides = [
            ZERO if n.value == 1 else stride if n.is_same(full) else select(n.eq(1), ZERO, stride)
            for n, stride, full in layout
        ]
        return result.view(self.group.dims, strides)

    def _inner_stride(self, step: Step) -> Int:
        return self.strides[self.targets[step]][-1]

    def _identity(self, step: Reduce) -> Number:
        return literal(step.reduction.identity, element_type(step.reduction.dtype))

    def _is_written_once(self, step: Reduce) -> bool:
        """Tell whether each element of a reduction's result takes in just one inner loop."""
        outer = zip(step.kept, self.group.dims)
        is_whole = all(n.value == 1 or n.is_same(full) for n, full in outer)
        moves = all(stride.value != 0 for stride in self.strides[self.targets[step]][:-1])
        return is_whole and moves and step in self.in_registers

    def write(self, poller: Poller) -> None:
        for step in self.reductions:
            assert step.result.stored is not None
            if not self._is_written_once(step):
                fill(step.result.stored, self._identity(step))
        poller.spend(size_of(self.dims))
        self.strays = stack(1)  # set if an angle was too wide
        store(FALSE, self.strays)
        if self._can_be_shared():
            self._write_shared()
        else:
            self._write_part(ZERO, self.dims[0])
        if module().wide_angles:
            module().wide_angles.clear()
            assumptions().speculate("angles", ~load("i1", self.strays), everywhere=True)

    def _is_whole(self, step: Reduce) -> bool:
        return all(stride.value == 0 for stride in self.strides[self.targets[step]])

    def _can_be_shared(self) -> bool:
        """Tell whether threads can share this nest.

        Threads split the outermost axis. Deep in loops an array is too short to pay for it.
        """
        apart = (
            step.kept[self.outermost].is_same(self.group.dims[self.outermost])
            for step in self.reductions
            if not self._is_whole(step)
        )
        is_deep = (
            open_loops().depth >= 1 + len(self.group.dims)
            or known_shape(self.dims, 4096) is not None
        )
        return not is_deep and self._is_independent() and all(apart) and enabled("threads")

    def _write_shared(self) -> None:
        """Write the nest as parts for threads to take.

        Each part reduces into a cell of its own, and the cells are combined in order.
        """
        totals = {step: self.targets[step] for step in self.reductions if self._is_whole(step)}
        cells = {
            step: allocator().on_stack(t.dtype, [threads.MOST_PARTS], Value())
            for step, t in totals.items()
        }

        def write_part(part: Int, first: Int, last: Int) -> None:
            for step, total in totals.items():
                self.targets[step] = local = allocator().on_stack(total.dtype, (), Value())
                self.strides[local] = self.strides[total]
                local.store(self._identity(step))
            self._write_part(first.narrowed(0, LIMIT), (last - first).narrowed(0, LIMIT))
            for step in totals:
                cells[step][part,] = self.targets[step].load()

        body, context, length = closure(["i64"] * 3, write_part)
        work = size_of(self.dims) * max(1, length - _SETUP_LINES)
        parts = threads.share(body, context, self.dims[0], work)
        for step, total in totals.items():
            total.store(cells[step][ZERO,])
        for part in loop(parts - 1) if totals else ():
            for step, total in totals.items():
                total.store(step.reduction.combine(total.load(), cells[step][part + 1,]))

    def _write_part(self, first: Int, count: Int) -> None:
        """Write the loops for some of the outermost axis. Short rows are vectorised across."""
        unroll = is_unrolled(self.dims)
        if len(self.dims) == 1:
            return self._row((), first, count, unroll)
        *outer, rows, columns = count, *self.dims[1:]
        is_short = is_unrolled([columns], _SHORT_ROW) and len(self.steps) <= _MOST_REPEATED_STEPS
        hints = (NO_UNROLLING,) if is_short and enabled("vectorise") else PLAIN
        for index in each_index(outer, unroll):
            for row in loop(rows, hints, unroll=unroll):
                top, *rest = *index, row
                self._row((first + top, *rest), ZERO, columns, unroll or is_short)

    def _row(self, outer: Sequence[Int], first: Int, count: Int, unroll: bool) -> None:
        totals = {step: Accumulator(self._identity(step)) for step in self.in_registers}
        row = Row(self.steps, self.targets, self.strides, outer, totals)
        if unroll or not (self._is_independent() and enabled("vectorise")):
            row.write_plain(first, count, unroll)
        else:
            row.write_vectors(first, count)
        if module().wide_angles:
            with when(row.strays.get(), likely=False):
                store(TRUE, self.strays)
        for step, total in totals.items():
            target, number = self.targets[step], total.get()
            place = row.place(target, ZERO)
            if not self._is_written_once(step):
                number = step.reduction.combine(target.load(place), number)
            target.store(number, place)

    def _is_independent(self) -> bool:
        moves = all(self._inner_stride(step).value is not None for step in self.reductions)
        return moves and not self.group.is_ordered


def _collapsed(
    dims: Sequence[Int], operands: Sequence[Walked]
) -> tuple[list[Int], dict[Walked, list[Int]]]:
    """Drop axes of length 1, and join neighbours that every operand walks as one. One is left."""
    lengths: list[Int] = []
    strides: dict[Walked, list[Int]] = {operand: [] for operand in operands}
    for axis, length in enumerate(dims):
        if length.value == 1:
            continue
        if lengths and all(s[-1].is_same(x.strides[axis] * length) for x, s in strides.items()):
            length *= lengths.pop()
            for steps in strides.values():
                steps.pop()
        lengths.append(length)
        for operand, steps in strides.items():
            steps.append(operand.strides[axis])
    return (lengths, strides) if lengths else ([ONE], {operand: [ZERO] for operand in strides})
