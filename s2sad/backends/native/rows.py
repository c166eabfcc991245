"""The innermost loop of a nest: the steps of a group, for each element of one row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from s2sad.backends.native.arithmetic import convert
from s2sad.backends.native.frame import frame
from s2sad.backends.native.llvm.code import (
    NO_UNROLLING,
    PLAIN,
    Variable,
    independent_iterations,
    loop,
)
from s2sad.backends.native.llvm.module import module
from s2sad.backends.native.llvm.registers import FALSE, ZERO, Int, smaller
from s2sad.backends.native.loops import UNROLLED, Accumulator, is_unrolled
from s2sad.backends.native.steps import Map, Pending, Ramp, Reduce, Source, Step, Store, Walked
from s2sad.backends.native.values import Memory, Number, element_type, whole
from s2sad.ir.nodes import Value
from s2sad.options import enabled

MANY_STEPS = 24
_STAGE_LINES = 40
_BLOCK_BITS = 7


@dataclass
class Row:
    steps: Sequence[Step]
    targets: Mapping[Step, Memory]
    strides: Mapping[Walked, Sequence[Int]]
    outer: Sequence[Int]  # the index of the row
    totals: Mapping[Reduce, Accumulator]
    strays: Variable = field(default_factory=lambda: Variable(FALSE))  # an angle was too wide

    def place(self, operand: Walked, column: Int) -> Int:
        steps = zip((*self.outer, column), self.strides[operand])
        return sum((index * stride for index, stride in steps), ZERO)

    def write_plain(self, first: Int, count: Int, unroll: bool) -> None:
        self._write_loop(first, count, PLAIN, unroll)

    def write_vectors(self, first: Int, count: Int) -> None:
        """Interleaving hides the latency of a sum. In a long body it only takes time to compile."""
        copies = 2 if self.totals and len(self.steps) <= 8 else 1
        hints = [independent_iterations(), f'!"llvm.loop.interleave.count", i32 {copies}']
        is_short = is_unrolled([count], 2 * UNROLLED)
        module().is_vector_code = True
        if len(self.steps) >= MANY_STEPS and not is_short and enabled("stages"):
            self._write_stages(first, count, [*hints, NO_UNROLLING])
        else:
            self._write_loop(first, count, hints if is_short else [*hints, NO_UNROLLING], False)
        module().is_vector_code = False

    def _write_loop(self, first: Int, count: Int, hints: Sequence[str], unroll: bool) -> None:
        for k in loop(count, hints, unroll=unroll):
            computed: dict[Source, Number] = {}
            for step in self.steps:
                self._write_step(step, first + k, computed)

    def _write_stages(self, first: Int, count: Int, hints: Sequence[str]) -> None:
        """Run a long body as several short loops, over a block of elements at a time.

        A processor can overlap the iterations of a short loop, and keep its constants in
        registers. What passes from one loop to the next stays in the nearest cache.
        """
        size = 1 << _BLOCK_BITS
        last_read = {source: k for k, step in enumerate(self.steps) for source in step.operands}
        for block in loop((count + (size - 1)) >> _BLOCK_BITS):
            held: dict[Source, Memory] = {}
            spare: list[Memory] = []
            start, done = first + block * size, 0
            while done < len(self.steps):
                for k in loop(smaller(count - block * size, size), hints):
                    computed = {source: buffer[k,] for source, buffer in held.items()}
                    lines = module().scope.lines
                    full = len(lines) + _STAGE_LINES
                    while done < len(self.steps) and len(lines) < full:
                        self._write_step(self.steps[done], start + k, computed)
                        done += 1
                    spare += [held.pop(source) for source in list(held) if last_read[source] < done]
                    for source, number in computed.items():
                        if last_read.get(source, 0) >= done and source not in held:
                            held[source] = _buffer(number, spare, size)
                            held[source][k,] = number

    def _write_step(self, step: Step, column: Int, computed: dict[Source, Number]) -> None:
        def read(source: Source) -> Number:
            if isinstance(source, Memory):
                return source.load(self.place(source, column))
            if isinstance(source, Ramp):
                return whole(self.place(source, column))
            return computed[source] if isinstance(source, Pending) else source

        current, target = module(), self.targets.get(step)
        if isinstance(step, Map):
            current.is_array_code, known = True, len(current.wide_angles)
            number = step.compute(*map(read, step.operands))
            current.is_array_code = False
            for is_wide in current.wide_angles[known:]:
                self.strays.set(self.strays.get() | is_wide)
            if step.result is not None:
                computed[step.result] = number
        elif isinstance(step, Store):
            number = step.combine(partial(read, step.target), read(step.source))
        else:
            number = convert(read(step.source), element_type(step.reduction.dtype))
            if total := self.totals.get(step):
                return total.set(step.reduction.combine(total.get(), number))
            number = step.reduction.combine(read(self.targets[step]), number)
        if target is not None:
            target.store(number, self.place(target, column))


def _buffer(number: Number, spare: list[Memory], size: int) -> Memory:
    for buffer in spare:
        if buffer.dtype == number.dtype:
            spare.remove(buffer)
            return buffer
    return frame().on_stack(number.dtype, [size], Value())
