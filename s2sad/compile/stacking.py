"""`vmap` of a tangent or a seed: a derivative as a counted loop over a stack of them.

What does not depend on the tangent or the seed runs once, in front of the loop. Threads and loop
distribution then treat that loop as any other. A stack has the shape `(sweeps, width, ...)`, where
a sweep is one iteration and takes `width` directions at once.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, product
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from s2sad.analysis.aliases import written_parameters
from s2sad.analysis.effects import written_by
from s2sad.analysis.flows import Family, Flows
from s2sad.analysis.shapes.rules import MATRIX_PRODUCTS
from s2sad.compile.leaving import is_logged
from s2sad.ir.cloning import clone_function, writing_copies
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Operation,
    Pack,
    Region,
    Value,
    calls_in,
    free_variables,
    is_array_variable,
    reads,
    substitute,
    walk,
)
from s2sad.ir.types import INT, RANGE, Array, Scalar, TapeType, is_complex, scalar
from s2sad.loops.calls import CallList
from s2sad.passes import optimise
from s2sad.passes.checks import unchecked
from s2sad.passes.deferred import pasted
from s2sad.passes.intact import without_copies_of
from s2sad.support.errors import CannotCompile

Shape = tuple[int, ...]
WIDTH = 8  # directions in a sweep that computes the values too
_MOST_STORED = 1 << 16  # numbers in an identity matrix that is written out


def best_width(pushed: Function, primal: Function) -> int:
    """Return how many directions a sweep should take, given forward mode for one.

    Distribution joins the matrix products of many sweeps. Other work waits for memory, of which
    two directions read no more than one.
    """
    if _repeats_values(pushed, primal):
        return WIDTH
    calls = calls_in(Region([], [*_with_tangents(pushed, primal)]))
    return 1 if any(op.function in MATRIX_PRODUCTS for op in calls) else 2


def _with_tangents(pushed: Function, primal: Function) -> Collection[Operation]:
    return _repeated(pushed, pushed.body, pushed.body.params[len(primal.body.params) :])


def _repeats_values(pushed: Function, primal: Function) -> bool:
    """Tell whether each sweep of forward mode would compute values, and not only tangents."""
    repeated, count = _with_tangents(pushed, primal), len(primal.body.results)
    made = {value for op in repeated for value in op.results}
    is_mixed = any(op.regions or not op.derived for op in repeated)
    return is_mixed or not made.isdisjoint(pushed.body.results[:count])


def stacked_forward(
    pushed: Function, primal: Function, width: int, places: Sequence[int], is_second: bool
) -> Function:
    """Return forward mode of a piece for a stack of each tangent.

    It gives the tangents of the results in `places`; or, if it `is_second`, those of the gradients
    by the leaves there. If sweeps compute values or write leaves, `primal` makes the call first.
    """
    function, written = clone_function(unchecked(pushed)), written_parameters(primal)
    taken, given = len(primal.body.params), len(primal.body.results)
    leaves, tangents = function.body.params[:taken], function.body.params[taken:]
    first = Region([], [], function.body.results[:given])
    if written or _repeats_values(function, primal):
        function.body, _ = writing_copies(function, written)
        first = _in_front(function, unchecked(primal), written)
    sweep = Region(tangents, function.body.operations, function.body.results[given:])
    models = [(leaves if is_second else first.results)[k] for k in places]
    loop = _over_stacks(function, sweep, width, models)
    function.body = Region(
        leaves + loop.params, first.operations + loop.operations, first.results + loop.results
    )
    _copy_shared_states(optimise(function))
    return function


def _in_front(function: Function, primal: Function, written: Sequence[int]) -> Region:
    """Return the call itself, to precede a function, which then reads the leaves as they were."""
    leaves = function.body.params[: len(primal.body.params)]
    made = pasted(primal, leaves)
    made.operations[:0] = _read_copies(function.body, [leaves[k] for k in written], function)
    return made


def _read_copies(region: Region, arrays: Iterable[Value], function: Function) -> list[Operation]:
    """Have a region read copies of some arrays, and return the calls that make those."""
    copies = {array: Value(array.type, array.name) for array in arrays}
    substitute(region, copies)
    return [
        Call(Const(np.copy), [array], results=[copy], position=function.position, derived=True)
        for array, copy in copies.items()
    ]


def _copy_shared_states(function: Function) -> None:
    """Have the sweeps start their loops from copies of the arrays that the caller may get back.

    Otherwise each state that follows has to be a NumPy array too, which no thread can make.
    """
    flows, operations = Flows(function), function.body.operations
    if isinstance(loop := operations[-1], Loop):
        arrays = filter(is_array_variable, free_variables(loop.body))
        shared = [array for array in arrays if flows[array].is_shared and flows[array].travels]
        operations[-1:-1] = _read_copies(loop.body, shared, function)


def stacked_reverse(adjoint: Function, inputs: Sequence[int]) -> Function:
    """Return an adjoint whose pullback takes a stack of each seed, and has to run at once."""
    function = without_copies_of(unchecked(adjoint), range(len(adjoint.body.params)))
    assert function.pullback is not None
    models = [function.body.params[k] for k in inputs]
    function.pullback = _over_stacks(function, function.pullback, 1, models)
    return function


def _over_stacks(function: Function, sweep: Region, width: int, models: Sequence[Value]) -> Region:
    """Return a region that runs a sweep for each row of its parameters, and stacks the results.

    The parameters and the results of `sweep` come in `width` groups, the latter like `models`.
    """
    if not (sweep.params and sweep.results):
        raise CannotCompile("its derivative has no rows or no columns")
    repeated = _repeated(function, sweep, sweep.params)
    loop = Loop(None, Const(True), [], Region(), position=function.position, derived=True)
    before, steps, row = CallList(loop), CallList(loop), Value(INT, "sweep")
    before.operations += [op for op in sweep.operations if op not in repeated]
    given = [Value(_stack_type(x), x.name) for x in sweep.params[: len(sweep.params) // width]]
    count = before.call(len, INT, given[0])
    made = [_new_stack(before, count, width, *pair) for pair in zip(sweep.results, models)]
    for (lane, stack), param in zip(product(range(width), given), sweep.params, strict=True):
        _read(steps, stack, [row, Const(lane)], param)
    steps.operations += repeated
    for (lane, stack), part in zip(product(range(width), made), sweep.results, strict=True):
        steps.call(operator.setitem, None, stack, Pack(tuple, [row, Const(lane)]), part)
    loop.iterable = before.call(range, RANGE, count)
    loop.body = Region([row], steps.operations, [Const(True)])
    return Region(given, [*before.operations, loop], made)


def _new_stack(calls: CallList, count: Value, width: int, part: Value, model: Value) -> Value:
    kind, rank = _stack_type(part), _stack_type(model).ndim - 2
    lengths = [calls.call(np.size, INT, model, axis) for axis in range(rank)]
    return calls.call(np.empty, kind, Pack(tuple, [count, Const(width), *lengths]), kind.dtype)


def _read(calls: CallList, stack: Value, index: list[Value], part: Value) -> None:
    """Define a part of a stack. A number becomes Python's float, which widens no array."""
    if isinstance(part.type, Array):
        rest = [] if part.type.ndim else [Const(...)]
        calls.call(operator.getitem, part, stack, Pack(tuple, [*index, *rest]))
    else:
        number = calls.call(operator.getitem, scalar(np.float64), stack, Pack(tuple, index))
        calls.call(float, part, number)


def _stack_type(part: Value) -> Any:
    kind = part.type
    if not isinstance(kind, Scalar | Array) or kind.ndim is None or is_complex(kind):
        raise CannotCompile("its derivative is not always a real array of one rank")
    return Array(kind.dtype, kind.ndim + 2)


def _repeated(function: Function, region: Region, varied: Iterable[Value]) -> dict[Operation, None]:
    """Return, in order, the operations that each sweep has to run for itself.

    Those read what varies, use a tape or can be observed. Memory is a sweep's own if one of them
    writes it, or reads it before it has been written for the last time.
    """
    flows, varying = Flows(function), set(varied)
    used = {op: {*reads(op), *op.results} for op in region.operations}
    memory = {op: {flows[v] for v in used[op] if isinstance(v.type, Array)} for op in used}
    written = {op: {flows[array] for array in written_by(op)} for op in used}
    own: set[Family] = set()
    while True:  # each round but the last adds to `own`
        count, repeated, read = len(own), dict[Operation, None](), set[Family]()
        for op, values in used.items():
            if (
                values & varying
                or memory[op] & own
                or written[op] & read
                or _is_ordered(op, values)
            ):
                repeated[op] = None
                varying.update(op.results)
                read |= memory[op]
                own |= written[op]
        if len(own) == count:
            return repeated


def _is_ordered(op: Operation, values: set[Value]) -> bool:
    uses_a_tape = any(isinstance(value.type, TapeType) for value in values)
    return uses_a_tape or any(map(is_logged, walk(Region([], [op]))))


def unit_stacks(values: Sequence[Any], width: int = 1) -> tuple[Any, ...]:
    """Return the unit vectors, and zeros to fill the last sweep, as a stack for each value."""
    parts = [(x.shape, x.dtype) if isinstance(x, np.ndarray) else ((), float) for x in values]
    return _unit_stacks(tuple(parts), width)


@lru_cache(maxsize=16)
def _unit_stacks(parts: tuple[tuple[Shape, Any], ...], width: int) -> tuple[Any, ...]:
    """A part is a shape and a dtype. A large identity matrix is a view of one vector."""
    ends = list(accumulate((prod(shape) for shape, _ in parts), initial=0))
    size, sweeps, stacks = ends[-1], -(-ends[-1] // width), []
    for (shape, dtype), (start, stop) in zip(parts, pairwise(ends)):
        impulse = np.eye(1, sweeps * width + size, sweeps * width, dtype)[0]
        units = sliding_window_view(impulse, size)[:0:-1, start:stop]
        stack = units.reshape(sweeps, width, *shape)
        stacks.append(stack.copy() if size * size <= _MOST_STORED else stack)
    return tuple(stacks)


def unstacked(stack: Any) -> Any:
    """Return a stack with one axis for all its directions."""
    sweeps, width, *shape = stack.shape
    return stack.reshape(sweeps * width, *shape)


def cut(stack: Any, values: Sequence[Any]) -> list[Any]:
    """Return what the unit vectors of each value gave, with that value's axes first."""
    flat, shape, parts, start = unstacked(stack), stack.shape[2:], [], 0
    for value in values:
        own = getattr(value, "shape", ())
        parts.append(flat[start : (start := start + prod(own))].reshape(own + shape))
    return parts
