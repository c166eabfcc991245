"""Makes a loop of a recursive function, so that every mode and back end can take it.

Each iteration runs one block, and hands the next its parameters in variables of the loop, the
*registers*. What else that block needs goes on a stack, which is a growing array for each dtype.
A call pushes that for the block after it, and then that block's number, which a return pops.

An array goes on the stack as a copy. That is right if it is never written, which is checked with
the arrays in growing lists, or if nothing else can reach its memory.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.ir.nodes import (
    Const,
    Function,
    If,
    Loop,
    Region,
    Undefined,
    Value,
    calls_in,
    free_variables,
    replaced,
    substitute,
    walk,
)
from s2sad.ir.types import INT, NUMPY_NUMBERS, Array, Scalar, Type, python_class
from s2sad.rules.common import size_of
from s2sad.specialise import traps
from s2sad.specialise.blocks import Block, BlockPath, Fork, Jump, cut_into_blocks
from s2sad.specialise.columns import reserve
from s2sad.specialise.merging import Leaf, Merger, note_precisions

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_INTEGERS = np.dtype(np.int64)
_FINISHED = -1  # the number of the block after the outermost call
_FIRST_ROOM = 128
_TOO_LARGE = "a very large integer is kept across a recursive call"
Dtype = np.dtype[Any]


@dataclass(frozen=True)
class _MachineState:
    """What the loop carries. Each stack is an array and the number of its elements in use."""

    block: Value
    depth: Value
    registers: Sequence[Value]
    stacks: dict[Dtype, tuple[Value, Value]]

    def flat(self) -> list[Value]:
        stacks = (part for pair in self.stacks.values() for part in pair)
        return [self.block, self.depth, *self.registers, *stacks]

    def with_flat(self, values: Sequence[Value]) -> _MachineState:
        end = 2 + len(self.registers)
        stacks = dict(zip(self.stacks, zip(values[end::2], values[end + 1 :: 2])))
        return _MachineState(values[0], values[1], values[2:end], stacks)


def run_on_stack(t: Tracer, callee: object, body: Region, args: list[Value]) -> list[Value]:
    """Trace a call of a function whose `body` has calls of `callee`, and return its results."""
    return _Machine(t, callee, body).run(args)


class _Machine:
    """The writing of the loop that runs one recursive function."""

    def __init__(self, t: Tracer, callee: object, body: Region) -> None:
        self._t, self._position = t, t.position
        calls = [op for op in calls_in(body) if op.function is callee]
        given = [*free_variables(body), *body.params]
        self._aliases = Aliases(Function("", replace(body, params=given)))
        self._foreign = [*given, *(array for array, _ in t.array_copies)]
        self._foreign += [value for op in calls for value in (*op.args, *op.results)]
        self._blocks = cut_into_blocks(t, callee, body)
        limit = sys.getrecursionlimit
        self._limit = t.inputs.read(limit(), f"{t.inputs.name(limit)}()", "recursion_limit")

        # The first registers are for results, and so serve every block that follows a call.
        self._kinds = [value.type for value in (calls[0] if calls else body).results]
        results = range(len(self._kinds))
        self._registers: dict[Block | None, range] = {None: results}
        for block in self._blocks:
            if any(block.params is call.results for call in calls):
                self._registers[block] = results
            else:
                self._registers[block] = range(start := len(self._kinds), start + len(block.params))
                self._kinds += [param.type for param in block.params]

    def run(self, args: list[Value]) -> list[Value]:
        t, room = self._t, Const(_FIRST_ROOM)
        t.position = self._position
        kinds = [INT, *(value.type for block in self._blocks for value in block.saved)]
        dtypes = dict.fromkeys(map(self._dtype_for, kinds))
        stacks = {d: (t.compute(np.empty, room, dtype=Const(d)), Const(0)) for d in dtypes}
        state = _MachineState(Const(0), Const(0), self._filled(self._blocks[0], args), dict(stacks))
        state = self._push(state, [Const(_FINISHED)], [INT], [False])
        inner, last = self._variables_like(state), self._variables_like(state)
        body = Region([t.new_value(INT), *inner.flat()])
        with t.inside(body), t.in_loop():
            following = self._dispatch(inner, 0, len(self._blocks))
            body.results = [t.compute(operator.ge, following.block, Const(0)), *following.flat()]
        t.append(Loop(None, Const(True), state.flat(), body, results=last.flat()))
        return [last.registers[k] for k in self._registers[None]]

    def _filled(self, block: Block | None, args: Sequence[Value]) -> list[Value]:
        """Return the registers with which a block starts, or with None the function returns."""
        given, pack = dict(zip(self._registers[block], args)), Merger(self._t, 0).pack
        return [
            pack(Leaf(kind), given.get(k, Undefined()), {})[0] for k, kind in enumerate(self._kinds)
        ]

    def _dtype_for(self, kind: Type) -> Dtype:
        """Return the dtype of the stack that holds values of a type exactly."""
        if isinstance(kind, Array) and kind.ndim:
            return kind.dtype
        if isinstance(kind, Scalar) and np.result_type(*kind.classes) == kind.dtype:
            return _INTEGERS if kind.dtype.kind in "bi" else kind.dtype
        note_precisions(self._t, [kind])
        self._t.give_up(f"a value of type {kind} is kept across a recursive call")

    def _variables_like(self, state: _MachineState) -> _MachineState:
        kinds = [INT, INT, *self._kinds, *(v.type for v in state.flat()[2 + len(self._kinds) :])]
        return state.with_flat(list(map(self._t.new_value, kinds)))

    def _dispatch(self, state: _MachineState, first: int, stop: int) -> _MachineState:
        """Run the block that `state` names, which is found by bisection."""
        if stop - first == 1:
            return self._run_block(state, self._blocks[first])
        middle = (first + stop) // 2
        lower = partial(self._dispatch, state, first, middle)
        upper = partial(self._dispatch, state, middle, stop)
        return self._branch(self._t.compute(operator.lt, state.block, Const(middle)), lower, upper)

    def _branch(self, condition: Value, *arms: Callable[[], _MachineState]) -> _MachineState:
        t, regions = self._t, (Region(), Region())
        for region, arm in zip(regions, arms):
            with t.inside(region):
                region.results = (state := arm()).flat()
        merged = self._variables_like(state)
        t.append(If(condition, *regions, results=merged.flat()))
        return merged

    def _run_block(self, state: _MachineState, block: Block) -> _MachineState:
        state, saved = self._pop(state, [v.type for v in block.saved], self._are_sole(block))
        params = [state.registers[k] for k in self._registers[block]]
        held = dict(zip(block.saved + block.params, saved + params))
        for old, new in held.items():
            new.name = new.name or old.name
        return self._follow(state, block.path, held)

    def _are_sole(self, block: Block) -> list[bool]:
        """Tell which saved values are vectors whose memory nothing else can reach."""
        aliases, others = self._aliases, [*self._foreign, *block.saved, *block.params]
        return [
            getattr(value.type, "ndim", 0) == 1
            and aliases.root(value) is value
            and sum(aliases.may_alias(value, other) for other in others) == 1
            for value in block.saved
        ]

    def _follow(
        self, state: _MachineState, path: BlockPath, popped: dict[Value, Value]
    ) -> _MachineState:
        t, moved = self._t, Region([], path.operations)
        substitute(moved, popped)
        inside = set(walk(moved))
        t.array_copies[:] = [
            (popped.get(v, v) if op in inside else v, op) for v, op in t.array_copies
        ]
        t.region.operations += path.operations
        t.last_write = t.now()
        if isinstance(end := path.end, Fork):
            arms = (partial(self._follow, state, arm, popped) for arm in (end.then, end.otherwise))
            return self._branch(replaced(end.condition, popped), *arms)
        return self._jump(state, end, popped)

    def _jump(self, state: _MachineState, jump: Jump, popped: dict[Value, Value]) -> _MachineState:
        t, target = self._t, jump.target
        args = [replaced(arg, popped) for arg in jump.args]
        state = replace(state, registers=self._filled(target, args))
        if target is None:
            state, (number,) = self._pop(state, [INT], [False])
            return replace(
                state, block=number, depth=t.compute(operator.sub, state.depth, Const(1))
            )
        following = jump.after or target
        saved = [replaced(value, popped) for value in following.saved]
        kinds, are_sole = [value.type for value in following.saved], self._are_sole(following)
        if jump.after:
            saved, kinds = [*saved, Const(self._blocks.index(jump.after))], [*kinds, INT]
            state = replace(state, depth=t.compute(_deeper, state.depth, self._limit))
        state = self._push(state, saved, kinds, are_sole)
        return replace(state, block=Const(self._blocks.index(target)))

    def _push(
        self,
        state: _MachineState,
        values: Sequence[Value],
        kinds: Sequence[Type],
        are_sole: Sequence[bool],
    ) -> _MachineState:
        """Push the arrays in order, and then the numbers of each dtype at once."""
        t, stacks = self._t, dict(state.stacks)
        numbers: dict[Dtype, list[Value]] = {}
        for k, (value, kind) in enumerate(zip(values, kinds)):
            dtype = self._dtype_for(kind)
            if isinstance(kind, Scalar):
                if int in kind.classes and not isinstance(value, Const):
                    traps.require(t, t.compute(_is_small, value), _TOO_LARGE)
                numbers.setdefault(dtype, []).append(value)
                continue
            stacks[dtype] = self._apply(_push_array, *stacks[dtype], value)
            if not are_sole[k]:
                t.array_copies.append((value, t.region.operations[-1]))
            numbers.setdefault(_INTEGERS, []).extend(self._apply(_lengths, value))
        for dtype, group in numbers.items():
            stacks[dtype] = self._apply(_push_numbers, *stacks[dtype], *group)
        return replace(state, stacks=stacks)

    def _pop(
        self, state: _MachineState, kinds: Sequence[Type], are_sole: Sequence[bool]
    ) -> tuple[_MachineState, list[Value]]:
        """Take back what one `_push` has put there."""
        t, stacks = self._t, dict(state.stacks)

        def pop_number(kind: Scalar) -> Value:
            stack, top = stacks[dtype := self._dtype_for(kind)]
            stacks[dtype] = stack, (top := t.compute(operator.sub, top, Const(1)))
            number, cls = t.compute(operator.getitem, stack, top), _class_for(kind)
            return number if cls is dtype.type else t.compute(cls, number)

        parts = [
            [pop_number(kind)]
            if isinstance(kind, Scalar)
            else [pop_number(INT) for _ in range(getattr(kind, "ndim", 0))][::-1]
            for kind in reversed(kinds)
        ]
        values: list[Value] = []
        for kind, part, is_sole in zip(reversed(kinds), parts, reversed(are_sole)):
            if isinstance(kind, Array):
                stack, top = stacks[kind.dtype]
                array, top = self._apply(_pop_array, stack, top, *part)
                stacks[kind.dtype], part = (stack, top), [array]
                if not is_sole:
                    t.array_copies.append((array, t.region.operations[-1]))
            values.insert(0, part[0])
        return replace(state, stacks=stacks), values

    def _apply(self, function: Callable[..., tuple[Any, ...]], *args: Value) -> Any:
        results: Any = self._t.apply(function, *args)
        return tuple(results.items)


def _class_for(kind: Scalar) -> type:
    """Return the one class that a number has after it was on the stack."""
    return kind.dtype.type if kind.classes & NUMPY_NUMBERS else python_class(kind.dtype)


# What follows is traced, not run.


def _deeper(depth: int, limit: int) -> int:
    if depth >= limit:
        raise RecursionError("maximum recursion depth exceeded")
    return depth + 1


def _is_small(number: int) -> bool:
    return -(2**53) <= number <= 2**53


def _lengths(array: Any) -> tuple[int, ...]:
    return tuple([array.shape[k] for k in range(array.ndim)])


def _push_numbers(stack: Any, top: int, *numbers: Any) -> tuple[Any, int]:
    stack = reserve(stack, top, len(numbers))
    for k, number in enumerate(numbers):
        stack[top + k] = number
    return stack, top + len(numbers)


def _push_array(stack: Any, top: int, array: Any) -> tuple[Any, int]:
    stack, end = reserve(stack, top, array.size), top + array.size
    stack[top:end] = array if array.ndim == 1 else np.ravel(array)
    return stack, end


def _pop_array(stack: Any, top: int, *shape: int) -> tuple[Any, int]:
    start = top - size_of(shape)
    flat = stack[start:top].copy()
    return flat if len(shape) == 1 else np.reshape(flat, shape), start
