"""Fusion: array operations become nests of maps, which store only what is read outside them.

statements   array operations in index notation
translation  the statement for each kind of call; `views` are read through
gathers      the statement for a read through index arrays
block        a run of statements and other operations, with their lengths
measures     the calls that find and check those lengths
dependences  what must stay in order
clustering   which statements share a loop
nesting      the maps that result
expansion    maps as plain loops, which NumPy runs
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from s2sad.analysis.effects import has_effects, is_observable, written_by
from s2sad.analysis.flows import Flows
from s2sad.analysis.shapes import Shapes
from s2sad.ir.cloning import with_regions
from s2sad.ir.nodes import (
    Call,
    Function,
    If,
    Loop,
    Operation,
    Region,
    Value,
    free_variables,
    reads,
    variables,
    walk,
)
from s2sad.ir.primitives import WRITES, is_push, pop, turn
from s2sad.ir.types import Array, TapeType
from s2sad.loops.fusion.block import StraightBlock
from s2sad.loops.fusion.nesting import Nester
from s2sad.loops.fusion.statements import Assignment
from s2sad.loops.fusion.translation import StatementWriter, is_measure
from s2sad.loops.strategy import Strategy
from s2sad.support.properties import cached_property

_LONGEST_BLOCK = 400  # operations; clustering takes time as the square of this


def fuse(function: Function, strategy: Strategy, flows: Flows | None = None) -> Function:
    """Return a function with maps in place of its array operations.

    It shares the values and the remaining calls of the original, which is left as it was. So
    what `flows` says of the original holds of it too.
    """
    fusion = Fusion(function, strategy, flows or Flows(function))
    return replace(
        function,
        body=fusion.region(function.body),
        pullback=function.pullback and fusion.region(function.pullback),
    )


class Fusion:
    """The fusion of one function, region by region."""

    def __init__(self, function: Function, strategy: Strategy, flows: Flows) -> None:
        self._function, self._strategy, self._flows = function, strategy, flows

    @cached_property
    def _shapes(self) -> Shapes:
        return Shapes(self._function, self._strategy.sizes)

    def region(self, region: Region) -> Region:
        pullback = self._function.pullback if region is self._function.body else None
        read = {*variables(region.results), *(free_variables(pullback) if pullback else ())}
        measured: set[Value] = set()
        parts: list[Sequence[Operation]] = []
        for block in reversed(list(_blocks(region.operations))):
            operations = [self._with_fused_regions(op) for op in block]
            if any(map(_has_arrays, block)):
                operations = self._block(operations, read, measured)
            parts.append(operations)
            for op in walk(Region([], list(block))):
                yielded = (value for inner in op.regions for value in inner.results)
                (measured if is_measure(op) else read).update(variables([*op.operands, *yielded]))
        return Region(region.params, [op for part in parts[::-1] for op in part], region.results)

    def _with_fused_regions(self, op: Operation) -> Operation:
        if not any(_has_arrays(inner) for region in op.regions for inner in walk(region)):
            return op
        return with_regions(op, [*map(self.region, op.regions)])

    def _block(
        self, operations: list[Operation], read: set[Value], measured: set[Value]
    ) -> list[Operation]:
        """Fuse a block, of whose values later code reads some and only measures others."""
        block = StraightBlock(self._shapes, self._flows)
        translator = StatementWriter(block, self._strategy)
        for op in operations:
            translator.add(op)
        if not any(isinstance(node, Assignment) for node in block.nodes):
            return operations
        results = [value for op in operations for value in op.results]
        for value in filter(read.__contains__, results):
            block.pin(value)
        for value in filter(measured.__contains__, results):
            if block.is_virtual(value):
                block.hollow_out(value)
        return Nester(block, self._strategy).operations()


def _has_arrays(op: Operation) -> bool:
    """Tell whether a call makes, reduces or stores whole arrays."""
    if not isinstance(op, Call):
        return False
    if op.function in WRITES:
        return True
    return any(
        isinstance(value.type, Array) and value.type.ndim for value in (*op.results, *op.args)
    )


def _blocks(operations: Sequence[Operation]) -> Iterator[Sequence[Operation]]:
    start = 0
    for end, op in enumerate(operations):
        if _is_barrier(op):
            yield from (operations[start:end], [op])
            start = end + 1
        elif end - start == _LONGEST_BLOCK:
            yield operations[start:end]
            start = end
    yield operations[start:]


def _is_barrier(op: Operation) -> bool:
    """Tell whether no work may move across an operation. A test that only raises is none."""
    if isinstance(op, Call):
        return has_effects(op) and op.function not in (*WRITES, pop, turn)
    inner = [each for region in op.regions for each in walk(region)]
    return (
        not isinstance(op, If)
        or bool(written_by(op))
        or any(isinstance(each, Loop) or is_observable(each) or is_push(each) for each in inner)
        or any(isinstance(value.type, TapeType) for value in (*reads(op), *op.results))
    )
