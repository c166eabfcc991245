"""The loop nest of one array operation that has not become a map.

Such an operation is tiny, or follows index arrays, or broadcasts in a way that is known only as it
runs. Nothing is fused here: each call writes its loops on the spot.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from s2sad.backends.llvm import threads
from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly.code import (
    LIMIT,
    NO_UNROLLING,
    PLAIN,
    Variable,
    closure,
    load,
    loop,
    stack,
    store,
    when,
)
from s2sad.backends.llvm.assembly.module import module
from s2sad.backends.llvm.assembly.registers import FALSE, ONE, TRUE, ZERO, Int, select
from s2sad.backends.llvm.loops import (
    Accumulator,
    Reduction,
    each_index,
    fill,
    is_unrolled,
    vector_hints,
)
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.open_loops import open_loops
from s2sad.backends.llvm.state.polling import Poller
from s2sad.backends.llvm.values import (
    Dims,
    DType,
    Memory,
    Number,
    dense_strides,
    element_type,
    known_shape,
    size_of,
    whole,
)
from s2sad.ir.nodes import Value
from s2sad.ir.types import Scalar
from s2sad.support.frozen import frozen
from s2sad.support.switches import enabled

_SETUP_LINES = 20  # of a shared loop, that do not run for each element
_SHORT_ROW = 4
_FEW_ELEMENTS = 4096  # too few for threads


@frozen(eq=False)
class Ramp:
    """An integer operand: the element's index along each axis, times a stride, summed."""

    strides: Dims


Walked = Memory | Ramp
Source = Number | Walked
Combine = Callable[[Callable[[], Number], Number], Number]  # takes what loads the old, and the new


def stretched(array: Memory, dims: Dims) -> Memory:
    """View an array in a shape to which it is known to broadcast."""
    added = len(dims) - len(array.dims)
    strides = [
        stride if length.is_same(wanted) else select(length.eq(1), ZERO, stride)
        for length, stride, wanted in zip(array.dims, array.strides, dims[added:])
    ]
    return array.view(dims, [ZERO] * added + strides)


def itself(number: Number) -> Number:
    return number


class ArrayLoops:
    """Writes the loops of array operations. Operands broadcast to the shape of the loops."""

    def __init__(self, poller: Poller) -> None:
        self._poller = poller

    def map(
        self,
        compute: Callable[..., Number],
        operands: Sequence[Source],
        dims: Dims,
        dtype: DType,
        origin: Value | None = None,
        *,
        may_bail_out: bool = False,
    ) -> Memory:
        """Return a function of each element."""
        result = allocator().allocate(dtype, dims, origin or Value())
        _ArrayNest(dims, compute, operands, result, is_ordered=may_bail_out).write(self._poller)
        return result

    def copy(self, array: Memory, origin: Value | None = None) -> Memory:
        return self.map(itself, [array], array.dims, array.dtype, origin)

    def store(self, target: Memory, source: Source, combine: Combine) -> None:
        def compute(old: Number, new: Number) -> Number:
            return combine(lambda: old, new)

        is_in_place = isinstance(source, Memory) and source.is_same(target)
        operands = [target, source if is_in_place else self.apart(source, target)]
        _ArrayNest(target.dims, compute, operands, target).write(self._poller)

    def scatter(
        self, target: Memory, write: Callable[..., Any], operands: Sequence[Source], dims: Dims
    ) -> None:
        """Call a function for each element, in order. It writes the target, or bails out."""
        operands = [self.apart(operand, target) for operand in operands]
        _ArrayNest(dims, write, operands, None, is_ordered=True).write(self._poller)

    def reduce(
        self,
        reduction: Reduction,
        operands: Sequence[Memory],
        kept: Dims,
        dims: Dims,
        origin: Value,
        term: Callable[..., Number] = itself,
    ) -> Memory:
        """Reduce terms along the axes where `kept` has length 1. The result has the shape `dims`.

        The first operand has the shape of the loops.
        """
        if isinstance(origin.type, Scalar):
            result = allocator().on_stack(reduction.dtype, (), origin)
        else:
            result = allocator().allocate(reduction.dtype, dims, origin)
        spread = stretched(result.view(kept, dense_strides(kept, result.dtype)), operands[0].dims)
        nest = _ReducingNest(spread.dims, term, operands, spread, reduction, kept)
        if not nest.is_written_once:
            fill(result, reduction.start)
        nest.write(self._poller)
        return result

    def apart(self, operand: Any, written: Memory) -> Any:
        """Return an operand, copied if a write could change it before it has been read."""
        if not isinstance(operand, Memory):
            return operand
        may_change = allocator().flows.may_overlap(operand.origin, written.origin)
        return self.copy(operand) if may_change else operand


class _ArrayNest:
    """The loops that store a function of some operands, with adjacent axes merged if they can be.

    An ordered nest runs element by element on one thread.
    """

    def __init__(
        self,
        dims: Dims,
        compute: Callable[..., Any],
        operands: Sequence[Source],
        target: Memory | None,
        *,
        is_ordered: bool = False,
    ) -> None:
        self._shape, self._compute, self._target = dims, compute, target
        self._operands = [stretched(x, dims) if isinstance(x, Memory) else x for x in operands]
        walked = [x for x in (*self._operands, target) if isinstance(x, Walked)]
        self._dims, self._strides = _collapsed(dims, walked)
        self._is_ordered = is_ordered

    def write(self, poller: Poller) -> None:
        poller.spend(size_of(self._dims))
        self._strays = stack(1)  # set if an angle was too wide
        store(FALSE, self._strays)
        if self._can_be_shared():
            self._write_shared()
        else:
            self._write_part(ZERO, self._dims[0])
        if module().wide_angles:
            module().wide_angles.clear()
            assumptions().speculate("angles", ~load("i1", self._strays), everywhere=True)

    def _can_be_shared(self) -> bool:
        """Threads split the outermost axis. Deep in loops an array is too short to pay for it."""
        is_deep = open_loops().depth > len(self._shape)
        is_small = known_shape(self._dims, _FEW_ELEMENTS) is not None
        return not (is_deep or is_small or self._is_ordered) and enabled("threads")

    def _write_shared(self) -> None:
        self._share(lambda part, first, count: self._write_part(first, count))

    def _share(self, write_part: Callable[[Int, Int, Int], None]) -> Int:
        """Have threads write parts, each given its number, start and length. Return how many."""

        def body(part: Int, first: Int, last: Int) -> None:
            write_part(part, first.narrowed(0, LIMIT), (last - first).narrowed(0, LIMIT))

        procedure, context, length = closure(["i64"] * 3, body)
        work = size_of(self._dims) * max(1, length - _SETUP_LINES)
        parts: Int = threads.share(procedure, context, self._dims[0], work)
        return parts

    def _write_part(self, first: Int, count: Int) -> None:
        """Write the loops for some of the outermost axis. Short rows are vectorised across."""
        unroll = is_unrolled(self._dims)
        if len(self._dims) == 1:
            return self._write_row((), first, count, unroll)
        *outer, rows, columns = count, *self._dims[1:]
        is_short = is_unrolled([columns], _SHORT_ROW)
        hints = (NO_UNROLLING,) if is_short and enabled("vectorise") else PLAIN
        for index in each_index(outer, unroll):
            for row in loop(rows, hints, unroll=unroll):
                top, *rest = *index, row
                self._write_row((first + top, *rest), ZERO, columns, unroll or is_short)

    def _write_row(self, outer: Sequence[Int], first: Int, count: Int, unroll: bool) -> None:
        def put(number: Number, index: Sequence[Int]) -> None:
            if self._target is not None:
                self._target.store(number, self._place(self._target, index))

        self._each_element(outer, first, count, unroll, put)

    def _each_element(
        self,
        outer: Sequence[Int],
        first: Int,
        count: Int,
        unroll: bool,
        put: Callable[[Number, Sequence[Int]], None],
        *,
        is_total: bool = False,
    ) -> None:
        current, strays = module(), Variable(FALSE)
        current.is_vector_code = not (unroll or self._is_ordered) and enabled("vectorise")
        hints = vector_hints(count, is_total) if current.is_vector_code else PLAIN
        for k in loop(count, hints, unroll=unroll):
            index = *outer, first + k
            current.is_array_code, known = True, len(current.wide_angles)
            number = self._compute(*(self._read(operand, index) for operand in self._operands))
            current.is_array_code = False
            for is_wide in current.wide_angles[known:]:
                strays.set(strays.get() | is_wide)
            put(number, index)
        current.is_vector_code = False
        if current.wide_angles:
            with when(strays.get(), likely=False):
                store(TRUE, self._strays)

    def _place(self, operand: Walked, index: Sequence[Int]) -> Int:
        return sum((k * stride for k, stride in zip(index, self._strides[operand])), ZERO)

    def _read(self, operand: Source, index: Sequence[Int]) -> Number:
        if isinstance(operand, Number):
            return operand
        place = self._place(operand, index)
        return whole(place) if isinstance(operand, Ramp) else operand.load(place)


class _ReducingNest(_ArrayNest):
    """The loops of a reduction. Its target repeats along the axes where `kept` has length 1."""

    _target: Memory

    def __init__(
        self,
        dims: Dims,
        term: Callable[..., Number],
        operands: Sequence[Source],
        target: Memory,
        reduction: Reduction,
        kept: Dims,
    ) -> None:
        def compute(*numbers: Number) -> Number:
            return convert(term(*numbers), element_type(reduction.dtype))

        super().__init__(dims, compute, operands, target)
        *outer, inner = (stride.value for stride in self._strides[target])
        self._reduction, self._is_ordered = reduction, inner is None
        self._is_in_register = inner == 0  # while the innermost loop runs
        self._is_whole = inner == 0 and set(outer) <= {0}
        axes = [(n.value == 1, n.is_same(full)) for n, full in zip(kept, dims) if full.value != 1]
        self._keeps_outermost = all(is_kept for _, is_kept in axes[:1])
        self.is_written_once = inner == 0 and 0 not in outer and all(map(any, axes))

    def _can_be_shared(self) -> bool:
        return super()._can_be_shared() and (self._is_whole or self._keeps_outermost)

    def _write_shared(self) -> None:
        """Each part reduces into a cell of its own, and the cells are combined in order."""
        if not self._is_whole:
            return super()._write_shared()
        total, reduction = self._target, self._reduction
        cells = allocator().on_stack(total.dtype, [threads.MOST_PARTS], Value())

        def write_part(part: Int, first: Int, count: Int) -> None:
            self._target = allocator().on_stack(total.dtype, (), Value())
            self._strides[self._target] = self._strides[total]
            self._target.store(reduction.start)
            self._write_part(first, count)
            cells[part,] = self._target.load()

        parts = self._share(write_part)
        total.store(cells[ZERO,])
        for part in loop(parts - 1):
            total.store(reduction.combine(total.load(), cells[part + 1,]))

    def _write_row(self, outer: Sequence[Int], first: Int, count: Int, unroll: bool) -> None:
        target, combine = self._target, self._reduction.combine

        def put(number: Number, index: Sequence[Int]) -> None:
            place = self._place(target, index)
            old = None if self.is_written_once else target.load(place)
            target.store(number if old is None else combine(old, number), place)

        if not self._is_in_register:
            return self._each_element(outer, first, count, unroll, put)
        total = Accumulator(self._reduction.start)

        def add(number: Number, index: Sequence[Int]) -> None:
            total.set(combine(total.get(), number))

        self._each_element(outer, first, count, unroll, add, is_total=True)
        put(total.get(), (*outer, ZERO))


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
