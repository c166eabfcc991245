"""Cuts the body of a recursive function into blocks that end at its inner calls.

Branches and loops that hold no such call stay as they are.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from s2sad.ir.nodes import (
    Call,
    Const,
    If,
    Loop,
    Operation,
    Region,
    Value,
    range_bounds,
    reads,
    replaced,
    walk,
)
from s2sad.ir.types import BOOL, INT
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


@dataclass(eq=False)
class Jump:
    """The end of a path. With no `target` it returns; with an `after` it calls."""

    target: Block | None
    args: Sequence[Value]
    after: Block | None = None


@dataclass(eq=False)
class Fork:
    """The end of a path at which a condition picks one of two others."""

    condition: Value
    then: BlockPath
    otherwise: BlockPath


@dataclass(eq=False)
class BlockPath:
    """Operations that run in order, and the jump or the fork at their end."""

    operations: list[Operation]
    end: Jump | Fork

    def parts(self) -> Iterator[BlockPath]:
        yield self
        if isinstance(self.end, Fork):
            yield from self.end.then.parts()
            yield from self.end.otherwise.parts()


@dataclass(eq=False)
class Block:
    """A point at which the function goes on. It needs its `params`, and `saved` earlier values."""

    params: list[Value]
    path: BlockPath = field(init=False)
    saved: list[Value] = field(default_factory=list)


Finish = Callable[[Sequence[Value]], Jump]  # takes the results of a region


def cut_into_blocks(t: Tracer, callee: object, body: Region) -> list[Block]:
    """Return the blocks, with the entry first. They take over the operations of `body`."""
    local = {*body.params, *(value for op in walk(body) for value in _defined_by(op))}
    cutter = _BlockCutter(t, callee, body)
    for block in cutter.blocks:
        local.update(_defined_in(block))
    _find_saved(cutter.blocks, local)
    return cutter.blocks


def _defined_by(op: Operation) -> list[Value]:
    return [*op.results, *(param for region in op.regions for param in region.params)]


def _defined_in(block: Block) -> set[Value]:
    operations = [op for path in block.path.parts() for op in walk(Region([], path.operations))]
    return {*block.params, *(value for op in operations for value in _defined_by(op))}


def _find_saved(blocks: list[Block], local: set[Value]) -> None:
    """Find the values that are live at each block. The sets only grow, so this ends."""
    outer = {block: local - _defined_in(block) for block in blocks}
    has_grown = True
    while has_grown:
        has_grown = False
        for block in reversed(blocks):
            saved = [value for value in dict.fromkeys(_needs(block)) if value in outer[block]]
            has_grown |= len(saved) > len(block.saved)
            block.saved = saved


def _needs(block: Block) -> Iterator[Value]:
    for path in block.path.parts():
        for op in path.operations:
            yield from reads(op)
        if isinstance(end := path.end, Fork):
            yield end.condition
        else:
            following = end.after or end.target
            yield from (*end.args, *(following.saved if following else ()))


class _BlockCutter:
    """The cutting of one recursive function into blocks."""

    def __init__(self, t: Tracer, callee: object, body: Region) -> None:
        self._t, self._callee = t, callee
        self.blocks: list[Block] = []
        entry = self._new_block(body.params)
        entry.path = self._cut(body.operations, body.results, lambda values: Jump(None, values))

    def _new_block(self, params: list[Value]) -> Block:
        self.blocks.append(Block(params))
        return self.blocks[-1]

    def _recurs(self, op: Operation) -> bool:
        inner = walk(Region([], [op]))
        return any(isinstance(each, Call) and each.function is self._callee for each in inner)

    def _cut(self, operations: list[Operation], results: list[Value], finish: Finish) -> BlockPath:
        k = next((k for k, op in enumerate(operations) if self._recurs(op)), None)
        if k is None:
            return BlockPath(operations, finish(results))
        before, op, rest = operations[:k], operations[k], operations[k + 1 :]
        if not isinstance(op, Call | If | Loop) or (isinstance(op, Loop) and op.checkpointed):
            raise CannotCompile("a function calls itself under a checkpoint or a try", op.position)

        def go_on(values: Sequence[Value]) -> Jump:
            if after:
                return Jump(after, values)
            return finish([replaced(value, dict(zip(op.results, values))) for value in results])

        after = None
        if rest or isinstance(op, Call):
            after = self._new_block(op.results)
            after.path = self._cut(rest, results, finish)
        if isinstance(op, Call):
            return BlockPath(before, Jump(self.blocks[0], op.args, after))
        if isinstance(op, If):
            then, otherwise = (self._cut(arm.operations, arm.results, go_on) for arm in op.regions)
            return BlockPath(before, Fork(op.condition, then, otherwise))
        return self._cut_loop(before, op, go_on)

    def _cut_loop(self, before: list[Operation], loop: Loop, finish: Finish) -> BlockPath:
        """Cut a loop that holds an inner call.

        The head of a loop is a block, which also takes the number of iterations so far.
        """
        t, body = self._t, loop.body
        done, goes_on = t.new_value(INT), t.new_value(BOOL)
        head = self._new_block([done, goes_on, *loop.state])
        test, start, condition, t.position = Region(), Region(), goes_on, loop.position
        with t.inside(start):
            following = t.compute(operator.add, done, Const(1))
        if loop.iterable is not None:
            with t.inside(Region([], before)):
                count = t.emit(len, INT, loop.iterable)
            with t.inside(test):
                condition = t.compute(operator.and_, goes_on, t.compute(operator.lt, done, count))
            with t.inside(start):
                self._define_item(loop, t.compute(_index, done, count, Const(loop.reverse)))
        operations, results = start.operations + body.operations, [following, *body.results]
        again = self._cut(operations, results, lambda values: Jump(head, values))
        head.path = BlockPath(
            test.operations, Fork(condition, again, BlockPath([], finish(loop.state)))
        )
        return BlockPath(before, Jump(head, [Const(0), loop.condition, *loop.initial]))

    def _define_item(self, loop: Loop, index: Value) -> None:
        t = self._t
        if loop.iterable is None or (span := t.definitions.get(loop.iterable)) is None:
            t.give_up("a function calls itself in a loop over a range that it was given")
        first, _, step = range_bounds(span.args)
        first, step = t.compute(int, first), t.compute(int, step)
        offset = t.compute(operator.mul, step, index)
        t.append(Call(Const(operator.add), [first, offset], results=[loop.item]))


def _index(done: int, count: int, reverse: bool) -> int:
    return count - 1 - done if reverse else done
