"""What the LLVM back end asks of the passes on loops, for one variant of a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from s2sad.analysis.shapes import Shapes
from s2sad.analysis.shapes.lengths import InputAxis
from s2sad.backends.llvm.control import Schedule
from s2sad.backends.llvm.loops import UNROLLED
from s2sad.backends.llvm.lowering import has_lowering
from s2sad.backends.llvm.lowering.elementwise import has_array_formula
from s2sad.backends.llvm.parallel import INSTRUCTIONS
from s2sad.backends.llvm.program import Program
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.parts import LARGEST_BLOCK
from s2sad.backends.llvm.tapes import MOST_PARTS
from s2sad.backends.llvm.threads import GRAIN
from s2sad.backends.llvm.values import TINY
from s2sad.backends.llvm.variants import Variant, assumption
from s2sad.ir.nodes import Call, Const, Loop, Operation, Region, Value, walk
from s2sad.ir.types import Array
from s2sad.loops.distribution import LoopDistribution
from s2sad.loops.factors import SharedSolve, reuses_factors, shared_solves
from s2sad.loops.fusion import Fusion
from s2sad.loops.independence import Independent, after_distribution, independent_loops
from s2sad.loops.nests import has_inner_loop, loops_in, steps_of
from s2sad.loops.stencils import gather_stencils
from s2sad.loops.strategy import Strategy, worthwhile
from s2sad.loops.sums import carries_only_sums
from s2sad.loops.wavefronts import Wavefronts
from s2sad.support.switches import enabled

_MANY = 1 << 20  # steps of a loop whose length is not known
_GUESSED_LENGTH = 512  # of an axis that is too long to be specialised on
_MIDDLING_SIZE = 1 << 13  # elements


def _known_sizes(region: Region, variant: Variant) -> dict[InputAxis, int]:
    return {
        InputAxis(param, axis if isinstance(param.type, Array) else None): size
        for param, expected in zip(region.params, variant.arguments)
        for axis, size in enumerate(expected.sizes)
        if size is not None
    }


def _assumes(variant: Variant, kind: str) -> bool:
    return assumption(kind, 0) not in variant.withdrawn and enabled(f"assume_{kind}")


def with_loops_arranged(program: Program, variant: Variant) -> tuple[Program, Schedule]:
    """Rewrite the loops of the region that a variant runs."""
    is_pullback, schedule = variant.saved is not None, Schedule({}, set(), set(), {})
    if _assumes(variant, "batches") and enabled("wavefronts"):
        skewed = Wavefronts(program.function.regions[is_pullback], program.flows)
        program = _with_region(program, variant, skewed.region)
        schedule = schedule._replace(in_vectors=skewed.in_vectors, in_bounds=skewed.in_bounds)
    function = program.function
    region = function.regions[is_pullback]
    sizes = _known_sizes(region, variant)
    shapes = cache(lambda: Shapes(function, sizes))
    shared = _ThreadPlanner(program, variant, sizes, shapes).loops()
    if _assumes(variant, "batches") and enabled("distribute"):
        kept = {op for loop, each in shared.items() for op in _left_whole(loop, each)}
        kept.update(loop for loop, _ in loops_in(region) if loop.item in schedule.in_vectors)
        strategy = Strategy(has_array_formula, kept=kept)
        distribution = LoopDistribution(strategy, program.flows, shapes)
        new = distribution.region(region)
        shared = after_distribution(shared, distribution.blocks, program.flows)
        program = _with_region(program, variant, new)
    if _assumes(variant, "batches") and enabled("gather"):
        function = program.function
        shapes = cache(lambda: Shapes(function, sizes))
        new = gather_stencils(function.regions[is_pullback], program.flows, shapes)
        program = _with_region(program, variant, new)
    on_threads = {loop.item: each for loop, each in shared.items()}
    return program, schedule._replace(on_threads=on_threads, solves=_solves(program, variant))


def _solves(program: Program, variant: Variant) -> dict[Operation, SharedSolve]:
    region = program.function.regions[variant.saved is not None]
    return shared_solves(region, program.flows) if enabled("factors") and enabled("tiles") else {}


def _with_region(program: Program, variant: Variant, region: Region) -> Program:
    function = program.function
    if region in function.regions:
        return program
    if variant.saved is None:
        return program.rewritten(replace(function, body=region))
    return program.rewritten(replace(function, pullback=region))


def _left_whole(loop: Loop, shared: Independent) -> list[Operation]:
    """Return what distribution must leave of a loop for threads.

    LLVM vectorises a sum of numbers by itself. A nest that saves would lose its threads.
    """
    if not has_inner_loop(loop):
        return []
    if all(size <= TINY for size in shared.sizes.values()):
        return [loop, *(inner for inner, _ in loops_in(loop.body) if carries_only_sums(inner))]
    return [loop] if shared.tape else []


class _ThreadPlanner:
    """The choice of the loops that threads share."""

    def __init__(
        self,
        program: Program,
        variant: Variant,
        sizes: Mapping[InputAxis, int],
        shapes: Callable[[], Shapes],
    ) -> None:
        self._program, self._variant = program, variant
        self._region = region = program.function.regions[variant.saved is not None]
        self._sizes, self._shapes, self._solves = sizes, shapes, _solves(program, variant)
        self._makers = {value: op for op in walk(region) for value in op.results}

    def loops(self) -> dict[Loop, Independent]:
        if not (_assumes(self._variant, "parts") and enabled("parallel") and enabled("threads")):
            return {}
        return independent_loops(self._region, self._program.flows, self._size, self._pays)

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
        loop, program = shared.loop, self._program
        lines = {program.line_of(op) for op in (loop, *walk(loop.body))}
        if any(assumption("parts", line) in self._variant.withdrawn for line in lines):
            return False
        if not all(has_lowering(op.function) for op in shared.sizes):
            return False
        if reuses_factors(loop, self._solves):
            return False
        steps, largest = steps_of(loop, self._makers), max(shared.sizes.values(), default=0)
        count = (steps and self._known(steps.stop)) or _MANY
        if not (has_inner_loop(loop) or loop in self._region.operations or largest > TINY):
            return False
        if worthwhile(largest) > (_MIDDLING_SIZE if count < MOST_PARTS else LARGEST_BLOCK // 16):
            return False
        return bool(shared.work(count, self._known, _MANY) * INSTRUCTIONS >= worthwhile(2 * GRAIN))


def with_maps(program: Program, region: Region, variant: Variant) -> Region:
    """Return a region of the kernel that is being written, with its array operations fused."""
    if not (enabled("maps") and enabled("fuse")):
        return region

    def may_assume(op: Call) -> bool:
        assumptions().line = program.line_of(op)
        return assumptions().assumes("broadcast") and assumptions().assumes("order")

    sizes = _known_sizes(region, variant)
    strategy = Strategy(
        has_array_formula, may_assume, sizes=sizes, tiny=worthwhile(UNROLLED), vectorises=True
    )
    line = assumptions().line
    fused = Fusion(program.function, strategy, program.flows).region(region)
    assumptions().line = line
    return fused
