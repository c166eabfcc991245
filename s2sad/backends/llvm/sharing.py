"""The choice of the user's loops that threads share."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from s2sad.analysis.shapes import Shapes
from s2sad.analysis.shapes.lengths import InputAxis
from s2sad.backends.llvm.lowering import has_lowering
from s2sad.backends.llvm.parallel import INSTRUCTIONS
from s2sad.backends.llvm.program import Program
from s2sad.backends.llvm.state.parts import LARGEST_BLOCK
from s2sad.backends.llvm.tapes import MOST_PARTS
from s2sad.backends.llvm.threads import GRAIN
from s2sad.backends.llvm.values import TINY
from s2sad.backends.llvm.variants import Variant
from s2sad.ir.nodes import Call, Const, Loop, Operation, Region, Value, walk
from s2sad.ir.types import Array
from s2sad.loops.factors import SharedSolve, reuses_factors, shared_solves
from s2sad.loops.independence import Independent, independent_loops
from s2sad.loops.nests import has_inner_loop, loops_in, steps_of
from s2sad.loops.strategy import worthwhile
from s2sad.loops.sums import carries_only_sums
from s2sad.support.switches import enabled

_MANY = 1 << 20  # steps of a loop whose length is not known
_GUESSED_LENGTH = 512  # of an axis that is too long to be specialised on
_MIDDLING_SIZE = 1 << 13  # elements


def solves_in(region: Region, program: Program) -> dict[Operation, SharedSolve]:
    return shared_solves(region, program.flows) if enabled("factors") and enabled("tiles") else {}


def left_whole(loop: Loop, shared: Independent, variant: Variant) -> list[Operation]:
    """Return what distribution must leave of a loop for threads.

    LLVM vectorises a sum of numbers by itself. A nest that saves would lose its threads.
    """
    if not has_inner_loop(loop):
        return [loop] if shared.pops and variant.split_tapes else []
    if all(size <= TINY for size in shared.sizes.values()):
        return [loop, *(inner for inner, _ in loops_in(loop.body) if carries_only_sums(inner))]
    return [loop] if shared.tape else []


class ThreadPlanner:
    """The choice of the loops that threads share."""

    def __init__(
        self,
        program: Program,
        variant: Variant,
        sizes: Mapping[InputAxis, int],
        shapes: Callable[[], Shapes],
    ) -> None:
        self._program, self._variant = program, variant
        self._regions = program.function.regions[variant.saved is not None :]
        self._sizes, self._shapes = sizes, shapes
        self._solves = {op: x for r in self._regions for op, x in solves_in(r, program).items()}
        self._makers = {value: op for op in program.operations for value in op.results}

    def loops(self) -> dict[Loop, Independent]:
        """A forward kernel chooses for its pullback too, where the two share tapes."""
        flows, names = self._program.flows, self._variant.split_tapes
        split = {family for family in flows.pushes if family.name in names}
        found = independent_loops(self._regions, flows, self._size, self._pays, split)
        return {x: replace(each, is_serial=not self._can_share(each)) for x, each in found.items()}

    def _can_share(self, shared: Independent) -> bool:
        lines = map(self._program.line_of, (shared.loop, *walk(shared.loop.body)))
        return (
            enabled("parallel")
            and enabled("threads")
            and all(self._variant.assumes("parts", line) for line in set(lines))
            and all(has_lowering(op.function) for op in shared.sizes)
            and not reuses_factors(shared.loop, self._solves)
        )

    def _size(self, loop: Loop, array: Value) -> int:
        """An axis of unknown length is long. Only in a nest is it too short to have threads."""
        lengths = self._shapes().constant_lengths(array)
        size = math.prod(_GUESSED_LENGTH if length is None else length for length in lengths)
        is_middling = size <= _MIDDLING_SIZE and has_inner_loop(loop)
        return size if is_middling or None not in lengths else _MANY

    def _known(self, value: Value) -> int | None:
        op = self._makers.get(value)
        if isinstance(op, Call) and op.function is len:
            value = op.args[0]
        if isinstance(value.type, Array):
            return self._shapes().constant_lengths(value)[0]
        return value.value if isinstance(value, Const) else self._sizes.get(InputAxis(value, None))

    def _pays(self, shared: Independent) -> bool:
        """A flat loop of numbers within another is too short. Large arrays have threads anyway."""
        if not self._can_share(shared):
            return False
        loop = shared.loop
        steps, largest = steps_of(loop, self._makers), max(shared.sizes.values(), default=0)
        count = (steps and self._known(steps.stop)) or _MANY
        is_outermost = any(loop in region.operations for region in self._regions)
        if not (has_inner_loop(loop) or is_outermost or largest > TINY):
            return False
        if worthwhile(largest) > (_MIDDLING_SIZE if count < MOST_PARTS else LARGEST_BLOCK // 16):
            return False
        return bool(shared.work(count, self._known, _MANY) * INSTRUCTIONS >= worthwhile(2 * GRAIN))
