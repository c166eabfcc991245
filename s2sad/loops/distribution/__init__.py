"""Loop distribution: work that does not depend on a loop's state runs for many steps at once.

A loop is cut into blocks of steps, so that memory does not grow with its length. Each block has a
*prologue* of what depends only on the counter, the serial steps, and an *epilogue* of what only
ends in sums and stores. There, products with vectors become one product of matrices, and
elementary functions are vectorised.

body       what is known of a loop's body
triangles  products with a growing slice, widened so that every step has the same shapes
plan       which operations leave the loop
batching   an operation for all the steps of a block
blocks     the loops that result
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from s2sad.analysis.flows import Flows
from s2sad.analysis.shapes import Shapes
from s2sad.ir.cloning import with_regions
from s2sad.ir.nodes import Loop, Operation, Region, Value, walk
from s2sad.loops.distribution.blocks import in_blocks, steps_in_a_block
from s2sad.loops.distribution.body import LoopBody
from s2sad.loops.distribution.plan import plan_of
from s2sad.loops.distribution.triangles import widen_triangles
from s2sad.loops.nests import steps_of
from s2sad.loops.strategy import Strategy


class LoopDistribution:
    """The distribution of one function's loops. The function is left as it was."""

    def __init__(self, strategy: Strategy, flows: Flows, shapes: Callable[[], Shapes]) -> None:
        self._strategy, self._flows, self._shapes = strategy, flows, shapes
        self.blocks: dict[Loop, tuple[Loop, int]] = {}  # what loops became, and a block's steps

    def region(self, region: Region) -> Region:
        """Return one of the function's regions: the same object, if no loop in it gains."""
        makers = {value: op for op in walk(region) for value in op.results}
        return self._region(region, makers)

    def _region(self, region: Region, makers: Mapping[Value, Operation]) -> Region:
        operations = [new for op in region.operations for new in self._operation(op, makers)]
        if operations == region.operations:
            return region
        return Region(region.params, operations, region.results)

    def _operation(self, op: Operation, makers: Mapping[Value, Operation]) -> Sequence[Operation]:
        regions = [self._region(inner, makers) for inner in op.regions]
        new = op if regions == list(op.regions) else with_regions(op, regions)
        if not isinstance(op, Loop) or op in self._strategy.kept:
            return [new]
        if not (steps := steps_of(op, makers)):
            return [new]
        assert isinstance(new, Loop)
        body = LoopBody(op, new.body, steps, self._flows, self._shapes, self._strategy)
        widen_triangles(body)
        if not (plan := plan_of(body)):
            return [new]
        count = steps_in_a_block(body, plan)
        blocks, loop = in_blocks(body, plan, count)
        self.blocks[op] = loop, count
        return [blocks, loop]
