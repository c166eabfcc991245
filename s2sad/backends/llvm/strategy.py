"""What the LLVM back end asks of the passes on loops, for one variant of a kernel."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

from s2sad.analysis.shapes import Shapes
from s2sad.analysis.shapes.lengths import InputAxis
from s2sad.backends.llvm.control import Schedule
from s2sad.backends.llvm.loops import UNROLLED
from s2sad.backends.llvm.lowering.elementwise import has_array_formula
from s2sad.backends.llvm.program import Program
from s2sad.backends.llvm.sharing import ThreadPlanner, left_whole, solves_in
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.variants import Variant
from s2sad.ir.nodes import Call, Loop, Operation, Region, Value
from s2sad.ir.types import Array
from s2sad.loops.distribution import LoopDistribution
from s2sad.loops.fusion import Fusion
from s2sad.loops.independence import Independent, after_distribution
from s2sad.loops.nests import loops_in
from s2sad.loops.stencils import gather_stencils
from s2sad.loops.strategy import Strategy, worthwhile
from s2sad.loops.wavefronts import Wavefronts
from s2sad.support.switches import enabled


def _known_sizes(region: Region, variant: Variant) -> dict[InputAxis, int]:
    return {
        InputAxis(param, axis if isinstance(param.type, Array) else None): size
        for param, expected in zip(region.params, variant.arguments)
        for axis, size in enumerate(expected.sizes)
        if size is not None
    }


def with_loops_arranged(program: Program, variant: Variant) -> tuple[Program, Schedule]:
    """Rewrite the loops of the region that a variant runs."""
    arranged = _Arrangement(program, variant)
    may_expect = variant.assumes("batches")
    if may_expect and enabled("wavefronts") and not variant.split_tapes:
        arranged.skew()
    arranged.choose_threads()
    if may_expect and enabled("distribute"):
        arranged.distribute()
    if may_expect and enabled("gather"):
        arranged.gather()
    return arranged.program, arranged.schedule()


class _Arrangement:
    """A program while the passes on loops rewrite one of its regions, and what they have found."""

    def __init__(self, program: Program, variant: Variant) -> None:
        self.program, self._variant = program, variant
        self._sizes = _known_sizes(self._region, variant)
        self._shapes = cache(partial(Shapes, program.function, self._sizes))
        self._on_threads: dict[Loop, Independent] = {}
        self._in_vectors: set[Value] = set()
        self._in_bounds: set[Operation] = set()

    @property
    def _region(self) -> Region:
        return self.program.function.regions[self._variant.saved is not None]

    def _rewrite(self, region: Region) -> None:
        if region is not self._region:
            function, is_forward = self.program.function, self._variant.saved is None
            new = (
                replace(function, body=region) if is_forward else replace(function, pullback=region)
            )
            self.program = self.program.rewritten(new)
            self._shapes = cache(partial(Shapes, new, self._sizes))

    def skew(self) -> None:
        skewed = Wavefronts(self._region, self.program.flows)
        self._in_vectors, self._in_bounds = skewed.in_vectors, skewed.in_bounds
        self._rewrite(skewed.region)

    def choose_threads(self) -> None:
        planner = ThreadPlanner(self.program, self._variant, self._sizes, self._shapes)
        self._on_threads = planner.loops()

    def distribute(self) -> None:
        shared, flows = self._on_threads, self.program.flows
        kept = {op for loop in shared for op in left_whole(loop, shared[loop], self._variant)}
        kept.update(loop for loop, _ in loops_in(self._region) if loop.item in self._in_vectors)
        distribution = LoopDistribution(Strategy(has_array_formula, kept=kept), flows, self._shapes)
        self._rewrite(distribution.region(self._region))
        self._on_threads = after_distribution(shared, distribution.blocks, flows)

    def gather(self) -> None:
        self._rewrite(gather_stencils(self._region, self.program.flows, self._shapes))

    def schedule(self) -> Schedule:
        on_threads = {loop.item: shared for loop, shared in self._on_threads.items()}
        solves = solves_in(self._region, self.program)
        return Schedule(on_threads, self._in_vectors, self._in_bounds, solves)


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
