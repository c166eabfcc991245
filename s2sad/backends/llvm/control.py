"""Branches and loops of the IR."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

from s2sad.analysis.effects import COMPARISONS, index_parts, written_by
from s2sad.backends.llvm.arithmetic import choose, truth
from s2sad.backends.llvm.assembly.code import (
    LIMIT,
    NO_PARTIAL_UNROLLING,
    NO_UNROLLING,
    PLAIN,
    Variable,
    branches,
    independent_iterations,
    repeat,
    when,
)
from s2sad.backends.llvm.assembly.module import CodeScope, inside, module, write
from s2sad.backends.llvm.assembly.registers import FALSE, ONE, TRUE, ZERO, Int, Reg
from s2sad.backends.llvm.lowering import has_lowering
from s2sad.backends.llvm.lowering.shapes import trip_count
from s2sad.backends.llvm.program import only_raises
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.state.open_loops import CountedLoop, open_loops
from s2sad.backends.llvm.state.polling import Poller
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.transport import Carrier, State, merge
from s2sad.backends.llvm.values import Range, literal, whole
from s2sad.ir.nodes import Call, Const, If, Loop, Operation, Region, Value, walk
from s2sad.ir.primitives import WRITES
from s2sad.ir.types import Scalar
from s2sad.loops.factors import SharedSolve
from s2sad.loops.independence import Independent
from s2sad.loops.nests import ROUNDINGS
from s2sad.loops.sums import plain_sums
from s2sad.rules.comparisons import nearness, special_nearness
from s2sad.runtime import chain
from s2sad.support.switches import enabled

_FEW_ITERATIONS = 64
_MOST_SELECTED = 8
_COSTS: dict[Any, int] = {
    **dict.fromkeys((operator.add, operator.sub, operator.mul, chain, min, max, *COMPARISONS), 1),
    **dict.fromkeys((operator.neg, operator.truth, operator.not_, abs, float), 0),
    **dict.fromkeys((nearness, special_nearness), 0),
    operator.truediv: 7,
}


class Schedule(NamedTuple):
    """What the passes on loops have found. A loop is given by its counter."""

    on_threads: Mapping[Value, Independent]
    in_vectors: Set[Value]
    in_bounds: Set[Operation]
    solves: Mapping[Operation, SharedSolve]


class RegionWriter(Protocol):
    """What a branch or a loop needs of the emitter, which writes the regions inside it."""

    definitions: dict[Value, Operation]
    schedule: Schedule
    poller: Poller
    is_forward: bool
    sums: set[Operation]

    def carried(self, value: Value, target: Value) -> Any:
        """Return a value in the form that the target's type has; None if it is undefined."""

    def write_region(self, region: Region, params: Sequence[Any], targets: Sequence[Value]) -> Any:
        """Write a region, and return its results as `carried` gives them."""


def _compares_floats(writer: RegionWriter, condition: Value) -> bool:
    """Tell whether a condition is a comparison of floats.

    Such a test seldom protects an index, so the checks beneath it may leave the loop.
    """
    op = writer.definitions.get(condition)
    if not isinstance(op, Call) or not op.args:
        return False
    if op.function in (operator.truth, operator.not_):
        return _compares_floats(writer, op.args[0])
    kinds = [arg.type.dtype.kind for arg in op.args if isinstance(arg.type, Scalar)]
    return op.function in COMPARISONS and "f" in kinds


def _condition(writer: RegionWriter, value: Value) -> Reg:
    return truth(writer.carried(value, value))


def _cost(region: Region) -> float:
    """Estimate the cost of running a branch that is not taken. It is infinite if that is unsafe."""
    total = 0.0
    for op in region.operations:
        values = [*op.results, *(op.operands[1:] if isinstance(op, Call) else op.operands)]
        if not all(
            isinstance(value.type, Scalar) and value.type.dtype.kind != "c" for value in values
        ):
            return math.inf
        if isinstance(op, If):
            total += len(op.results) + _cost(op.then) + _cost(op.otherwise)
        elif isinstance(op, Call) and has_lowering(op.function) and op.results:
            total += _COSTS.get(op.function, math.inf)
        else:
            return math.inf
    return total


def _is_selection(op: If) -> bool:
    """Tell whether to run both branches and select, which cannot be mispredicted."""
    has_numbers = all(isinstance(value.type, Scalar) for value in op.results)
    return (
        has_numbers and _cost(op.then) + _cost(op.otherwise) <= _MOST_SELECTED and enabled("select")
    )


def _write_selection(writer: RegionWriter, op: If, condition: Reg) -> list[Any]:
    outer, arms = checks().predicate, []
    for region, is_taken in zip(op.regions, (condition, ~condition)):
        checks().predicate = outer & is_taken
        with references().region():
            arms.append(writer.write_region(region, [], op.results))
    checks().predicate = outer
    blanks = (literal(0, value.type) for value in op.results if isinstance(value.type, Scalar))
    return [
        choose(condition, a, b) if a and b else a or b or blank
        for a, b, blank in zip(*arms, blanks)
    ]


def _may_vectorise(op: Loop) -> bool:
    """Guess whether a loop of scalars will vectorise, and so repay elementary functions inlined.

    Their last digit must be C's own where it could change a whole number, as in `int(log(n))`.
    """
    inner = list(walk(op.body))
    calls = [other for other in inner if isinstance(other, Call)]
    indices = defaultdict(set)
    for call in (call for call in calls if call.function in (operator.getitem, *WRITES)):
        parts = index_parts(call.args[1])
        indices[call.args[0]].add(tuple(repr(x) if isinstance(x, Const) else x for x in parts))
    read = {call.args[0] for call in calls if call.function is operator.getitem}
    is_apart = all(len(indices[array]) == 1 for array in read.intersection(written_by(op)))
    has_only_sums = len(plain_sums(op, op.body)) == len(op.state)
    is_flat = op.is_counted and not any(isinstance(other, Loop) for other in inner)
    return (
        is_flat and is_apart and has_only_sums and not any(c.function in ROUNDINGS for c in calls)
    )


def _bails_out(writer: RegionWriter, region: Region) -> bool:
    return writer.is_forward and only_raises(region)


def is_assertion(writer: RegionWriter, op: If) -> bool:
    """Tell whether a branch does nothing but raise, or not."""
    is_idle = not (op.results or op.then.operations and op.otherwise.operations)
    return is_idle and any(_bails_out(writer, region) for region in op.regions)


def write_if(writer: RegionWriter, op: If) -> list[Any]:
    condition = _condition(writer, op.condition)
    if any(_bails_out(writer, region) for region in op.regions):
        is_taken = _bails_out(writer, op.otherwise)
        checks().require(condition if is_taken else ~condition)
        condition = TRUE if is_taken else FALSE
    if is_assertion(writer, op):
        return []
    if condition.value is None and _is_selection(op):
        return _write_selection(writer, op, condition)
    if condition.value is not None:
        write(scope := CodeScope(module().scope))
        taken = [(scope, op.then if condition.value else op.otherwise)]
    else:
        taken = list(zip(branches(condition), op.regions))
    if all(_bails_out(writer, region) for _, region in taken):
        checks().require(FALSE)
        return merge(op.results, [(scope, [None] * len(op.results))])
    is_open = condition.value is not None or _compares_floats(writer, op.condition)
    arms, cursors = [], []
    for scope, region in taken:
        with (
            inside(scope),
            nullcontext() if is_open else open_loops().beneath(None),
            references().region() as cursor,
        ):
            arms.append((scope, writer.write_region(region, [], op.results)))
        cursors.append(cursor)
    results = merge(op.results, arms)
    for (scope, _), cursor in zip(arms, cursors):
        with inside(scope):
            references().let_go(cursor)
    return results


def write_loop(writer: RegionWriter, op: Loop) -> list[Any]:
    steps = writer.carried(op.iterable, op.iterable) if op.iterable else None
    count = ONE if steps is None else trip_count(steps)
    return write_steps(writer, op, steps, count, [*map(writer.carried, op.initial, op.state)])


def write_steps(
    writer: RegionWriter, op: Loop, steps: Range | None, count: Int, initial: Sequence[Any]
) -> list[Any]:
    """Write a loop's body for the first `count` of some steps."""
    states = [*map(State, op.state, initial)]
    carriers = [state.carrier for state in states]
    Carrier.send(carriers, [state.initial for state in states])
    with when(_condition(writer, op.condition) & (count > 0)):
        before = CodeScope(module().scope)
        write(before, rest := CodeScope(before))
        open_loops().depth += 1
        writer.sums.update(plain_sums(op, op.body) if enabled("reassociate") else ())
        is_apart = op.item in writer.schedule.in_vectors and enabled("vectorise")
        open_loops().inlines_math = (is_apart or _may_vectorise(op)) and enabled("scalar_math")
        module().is_vector_code = is_apart
        with inside(rest):
            _write_iterations(writer, op, steps, count, states, before)
        open_loops().inlines_math = module().is_vector_code = False
        open_loops().depth -= 1
    return [carrier.receive(result) for carrier, result in zip(carriers, op.results)]


def _write_iterations(
    writer: RegionWriter,
    op: Loop,
    steps: Range | None,
    count: Int,
    states: list[State],
    before: CodeScope,
) -> None:
    """Write a loop that is known to run at least once.

    The counter runs down in a reversed loop, so an item has one form in both sweeps.
    """
    first, last = (count - 1, ZERO) if op.reverse else (ZERO, count - 1)
    counter, carriers = Variable(first), [state.carrier for state in states]
    hints, loops_before = [NO_PARTIAL_UNROLLING], writer.poller.loops_written
    with repeat(lambda: again, hints), references().region() as cursor:
        position: Int = counter.get(0, max(1, min(count.interval[1] - 1, 32 * LIMIT)))
        item = position if steps is None else steps.start + position * steps.step
        if steps is not None and count.value == 1:
            item = steps.start
        counting = (
            CountedLoop(position.atoms.pop(), count, before, checks().has_written)
            if op.is_counted
            else None
        )
        params = [whole(item.narrowed(-64 * LIMIT, 64 * LIMIT)), *(c.receive() for c in carriers)]
        with open_loops().beneath(counting):
            going, *results = writer.write_region(op.body, params, [op.body.results[0], *op.state])
        Carrier.send(carriers, [state.parts(result) for state, result in zip(states, results)])
        references().let_go(cursor)
        is_innermost = writer.poller.loops_written == loops_before
        is_brief = count.value is not None and count.value <= _FEW_ITERATIONS
        is_bounded = counting is not None and counting.indexes_an_array
        is_bounded = is_bounded or not writer.schedule.in_bounds.isdisjoint(op.body.operations)
        if steps is None or not (is_brief or (is_bounded and is_innermost)):
            writer.poller.poll(len(op.body.operations))
        if not is_brief and not (is_innermost and enabled("vectorise")):
            hints[:] = PLAIN
        elif module().is_vector_code:
            hints[:] = independent_iterations(), NO_UNROLLING
        counter.set(position + (0 if steps is None else -1 if op.reverse else 1))
        again = (truth(going) if going else FALSE) & (TRUE if steps is None else position.ne(last))
    if not is_brief or steps is None:
        writer.poller.spend(count * len(op.body.operations))
