"""Gets forward values to the backward pass: from a tape, or by computing them again."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import COMPARISONS, MEASURES, arrays_read, is_basic, is_view
from s2sad.analysis.shapes import Shapes
from s2sad.autodiff.cut import NEVER, Costs, cheapest_to_save
from s2sad.autodiff.segments import Budget, Segmenter, Taped
from s2sad.autodiff.snapshots import Exposure
from s2sad.ir import primitives
from s2sad.ir.cloning import clone_operation
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Operation,
    Region,
    Undefined,
    Value,
    calls_in,
    free_variables,
    reads,
    substitute,
    variables,
    walk,
)
from s2sad.ir.subroutines import retained_by
from s2sad.ir.types import INT, RANGE, Array, Scalar, Shape, TapeType, Type
from s2sad.passes import remove_dead, simplify
from s2sad.passes.cse import share_forward
from s2sad.specialise import Tracer
from s2sad.support.errors import Position
from s2sad.support.switches import enabled

SAVE = 8  # the cost of taping one number, in additions
_RECOMPUTE: dict[Any, int] = {
    **dict.fromkeys((operator.add, operator.sub, operator.mul, operator.neg, abs, min, max), 1),
    **dict.fromkeys((*COMPARISONS, operator.not_, operator.truth, operator.and_, operator.or_), 1),
    **dict.fromkeys((np.absolute, np.maximum, np.minimum, np.where, np.logical_not, float), 2),
    **dict.fromkeys((operator.truediv, operator.mod, operator.floordiv, int), 5),
    **dict.fromkeys((*MEASURES, range, np.transpose), 0),
    operator.getitem: 1,
}
Known = MutableMapping[Value, Value]


def connect(
    function: Function, mirrors: dict[Loop, Loop], exposed: bool, budget: Budget | None, t: Tracer
) -> None:
    """Make `function` valid IR. `mirrors` gives the forward loop of each backward one."""
    assert function.pullback is not None
    backward = Function(function.name, function.pullback)
    simplify(backward)
    remove_dead(backward)
    _measure_forward(function)
    if enabled("cse"):
        substitute(function.pullback, share_forward(function))  # so that nothing is saved twice
    if any(map(_needs_a_plan, function.body.operations)):
        planner = _Planner(function, mirrors, exposed, budget, t)
        planner.plan(function.body, function.pullback, None)
        planner.copy_parameters()


def _needs_a_plan(op: Operation) -> bool:
    """Tell whether the pullback cannot simply close over what an outermost operation makes."""
    return not isinstance(op, Call) or op.function is range or bool(retained_by(op))


def _call(
    function: Any, args: list[Value], results: list[Value], position: Position | None
) -> Call:
    unpacks = function is primitives.pop
    return Call(
        Const(function), args, {}, unpacks, results=results, position=position, derived=True
    )


def _measure_forward(function: Function) -> None:
    """Ask for shapes in the forward pass, and of the outermost array known to have that shape.

    No array is then kept, or copied, for its shape alone.
    """
    assert function.pullback is not None
    calls = list(calls_in(function.pullback))
    if not (measures := [op for op in calls if op.function in MEASURES]):
        return
    shapes = Shapes(Function(function.name, function.body))
    models: dict[Value, tuple[Value, Region, Operation | None]] = {}

    def scan(
        region: Region, visible: MutableMapping[Any, tuple[Value, Region, Operation | None]]
    ) -> None:
        for op in (None, *region.operations):
            for inner in op.regions if op else ():
                scan(inner, ChainMap({}, visible))
            for value in op.results if op else region.params:
                if isinstance(value.type, Array):
                    key = shapes.key(value), value.type.ndim
                    models[value] = visible.setdefault(key, (value, region, op))

    scan(function.body, {})
    measured: dict[tuple[Any, Value], Value] = {}
    replacements = {}
    for op in measures:
        if op.args[0] in models:
            model, region, maker = models[op.args[0]]
            op.args[0] = model
            if region is not function.body or (maker is not None and maker.derived):
                if (op.function, model) not in measured:
                    result = measured[op.function, model] = Value(op.results[0].type)
                    place = region.operations.index(maker) + 1 if maker else 0
                    position = maker.position if maker else op.position
                    region.operations.insert(place, _call(op.function, [model], [result], position))
                replacements[op.results[0]] = measured[op.function, model]
    substitute(function.pullback, replacements)
    remove_dead(Function(function.name, function.pullback))


def _scope(region: Region) -> Iterator[tuple[Region, Operation]]:
    """Yield the operations that run at most once for each run of a region."""
    for op in region.operations:
        yield region, op
        if isinstance(op, If):
            yield from _scope(op.then)
            yield from _scope(op.otherwise)


def _weight(kind: Type) -> int:
    if isinstance(kind, Array):
        return 4 if kind.ndim is None else 16 * 4**kind.ndim
    return max(1, kind.ndim or 1) if isinstance(kind, Shape) else 1


class _Planner:
    """The choice, for one adjoint, of what is saved and what is computed again."""

    def __init__(
        self,
        function: Function,
        mirrors: dict[Loop, Loop],
        exposed: bool,
        budget: Budget | None,
        t: Tracer,
    ) -> None:
        self.function, self.mirrors, self.budget, self.t = function, mirrors, budget, t
        forward = Function(function.name, function.body)
        self.aliases = Aliases(forward)
        self.exposure = Exposure(forward, self.aliases, exposed)
        self.makers: dict[Value, tuple[Region, Operation]] = {}
        self.owners: dict[Region, tuple[Region, If]] = {}
        self.places: dict[Operation, Region] = {}
        self.lifted: dict[Value, Value] = {}  # what a saved value is outside its branch

    def plan(self, forward: Region, backward: Region, mirror: Loop | None) -> None:
        """Serve one loop body, or the top level, with the branches in it. Inner loops go first."""
        self.places.update((op, region) for region, op in (*_scope(forward), *_scope(backward)))
        for _, op in list(_scope(backward)):
            if isinstance(op, Loop) and op in self.mirrors:
                self.plan(self.mirrors[op].body, op.body, op)
        for region, op in _scope(forward):
            self.makers.update((result, (region, op)) for result in op.results)
            if isinstance(op, If):
                self.owners.update((inner, (region, op)) for inner in op.regions)
        local = {*forward.params, *(v for _, op in _scope(forward) for v in op.results)}
        known: Known = {}
        if mirror is not None and self.mirrors[mirror].is_counted:
            known[forward.params[0]] = mirror.item
        needed = [v for v in free_variables(backward) if v in local and v not in known]
        chosen = cheapest_to_save(needed, lambda v: self._costs(v, local, known, mirror))
        in_order = (*forward.params, *(v for _, op in _scope(forward) for v in op.results))
        saved = [value for value in in_order if value in chosen]
        lifted = [self._lift(value, forward) for value in saved]
        self.lifted.update(zip(saved, lifted))
        if mirror is None:
            known.update(zip(saved, lifted))
        else:
            known.update((value, Value(value.type, value.name)) for value in saved)
        self._supply(backward, local, known)
        if mirror is not None and (saved or not self.mirrors[mirror].is_counted):
            self._tape(mirror, lifted, [known[value] for value in saved])

    def _costs(self, value: Value, local: set[Value], known: Known, mirror: Loop | None) -> Costs:
        weight, op = _weight(value.type), self.makers.get(value, (None, None))[1]
        must_recompute = value.type == RANGE
        if mirror is None and not must_recompute:
            return Costs(1)  # the pullback closes over it
        cost, operands = self._recomputation(value, op) if op else (NEVER, [])
        if cost >= NEVER or not (must_recompute or enabled("recompute")):
            return Costs(SAVE * weight)
        operands = [v for v in variables(operands) if v in local and v not in known]
        return Costs(NEVER if must_recompute else SAVE * weight, cost, operands)

    def _recomputation(self, value: Value, op: Operation) -> tuple[int, list[Value]]:
        """Return the cost of making a value again, and what that takes."""
        if isinstance(op, If):
            flows = [region.results[op.results.index(value)] for region in op.regions]
            return 2 if isinstance(value.type, Scalar) else NEVER, [op.condition, *flows]
        if not isinstance(op, Call) or op not in self.aliases.moments:
            return NEVER, []
        if is_view(op):
            return 0, op.operands
        is_square = op.function is operator.pow and getattr(op.args[1], "value", 0) in (2, 3)
        cost = 1 if is_square else _RECOMPUTE.get(op.function, NEVER)
        is_stale = any(self.exposure.may_change(array, op) for array in arrays_read(op))
        if isinstance(value.type, Array):
            is_gather = op.function is operator.getitem and not is_basic(op.args[1])
            is_stale |= is_gather or self.aliases.is_written(value)
            cost *= 3 * _weight(value.type)
        return NEVER if is_stale else min(cost, NEVER), op.operands

    def _lift(self, value: Value, top: Region) -> Value:
        """Pass a value out through the branches around it."""
        region = self.makers.get(value, (top,))[0]
        while region is not top:
            outer, branch = self.owners[region]
            for side in branch.regions:
                side.results.append(value if side is region else Undefined(value.type))
            value, region = Value(value.type, value.name), outer
            branch.results.append(value)
        return value

    def _supply(self, region: Region, local: set[Value], known: Known) -> None:
        """Make backward code read what is known, and recompute the rest at its first use."""
        operations, region.operations = region.operations, []
        for op in operations:
            wanted = variables(op.operands) if isinstance(op, If) else reads(op)
            found = {
                v: self._provide(v, region, local, known, op.position) for v in wanted if v in local
            }
            if isinstance(op, If):
                op.condition = found.get(op.condition, op.condition)
                for inner in op.regions:
                    self._supply(inner, local, ChainMap({}, known))
            elif found:
                substitute(Region([], [op]), found)
            region.operations.append(op)
        position = operations[-1].position if operations else None
        region.results = [self._provide(v, region, local, known, position) for v in region.results]

    def _provide(
        self,
        wanted: Value,
        region: Region,
        local: set[Value],
        known: Known,
        position: Position | None,
    ) -> Value:
        pending = [wanted]
        while pending:
            value = pending[-1]
            if value in known or value not in local:
                pending.pop()
                continue
            op = self.makers[value][1]
            if missing := [v for v in self._inputs(value, known) if v in local and v not in known]:
                pending += missing
                continue
            if isinstance(op, If):
                condition, k = known.get(op.condition, op.condition), op.results.index(value)
                again: Operation = If(
                    condition, Region(), Region(), results=[Value(value.type, value.name)]
                )
                for old, new in zip(op.regions, again.regions):
                    inner = ChainMap({}, known)
                    new.results = [self._provide(old.results[k], new, local, inner, position)]
            else:
                again = clone_operation(op, {v: known.get(v, v) for v in variables(op.operands)})
            again.position, again.derived, known[value] = position, True, again.results[0]
            known[value].origin = "again", value
            region.operations.append(again)
        return known.get(wanted, wanted)

    def _inputs(self, value: Value, known: Known) -> Iterator[Value]:
        """Yield what it takes to compute a value again, from outside the operation that made it.

        Left to the sides of a branch, a chain of branches would be computed exponentially often.
        """
        maker = self.makers[value][1]
        inside = {
            result for side in maker.regions for _, op in _scope(side) for result in op.results
        }
        pending, seen = [value], {value}
        while pending:
            each = pending.pop()
            op = self.makers[each][1]
            flows = [side.results[op.results.index(each)] for side in op.regions]
            for operand in variables([*op.operands, *flows]):
                if operand not in inside:
                    yield operand
                elif operand not in known and operand not in seen:
                    seen.add(operand)
                    pending.append(operand)

    def _tape(self, mirror: Loop, pushed: list[Value], popped: list[Value]) -> None:
        loop, kind = self.mirrors[mirror], TapeType(tuple(value.type for value in pushed))
        tape, cursor, position = Value(kind, "saved"), Value(kind), loop.position
        taped = Taped([_call(primitives.new_tape, [], [tape], position), loop], [])
        loop.body.operations.append(_call(primitives.push, [tape, *pushed], [], position))
        if not loop.is_counted:
            count, mirror.iterable, mirror.reverse = Value(INT), Value(RANGE), False
            mirror.item.name = ""
            taped.backward.append(_call(len, [tape], [count], position))
            taped.backward.append(_call(range, [count], [mirror.iterable], position))
        taped.backward += [_call(primitives.rewind, [tape], [cursor], position), mirror]
        mirror.body.operations.insert(0, _call(primitives.pop, [cursor], popped, position))

        depth = len(self.aliases.moments[loop].loops)
        budget = self.budget if self.budget and depth < self.budget.depth else None
        if budget or loop.checkpointed:
            segmenter = Segmenter(self.t, self.aliases, self.exposure, loop)
            taped = segmenter.run(
                taped,
                budget,
                sum(len(self.aliases.moments[op].loops) == depth for op in self.mirrors.values()),
            )
        for old, new in ((loop, taped.forward), (mirror, taped.backward)):
            operations = self.places[old].operations
            k = operations.index(old)
            operations[k : k + 1] = new

    def copy_parameters(self) -> None:
        body, pullback = self.function.body, self.function.pullback
        assert pullback is not None
        pushes = filter(primitives.is_push, walk(body))
        kept = {array for op in (*walk(pullback), *pushes) for array in arrays_read(op)}
        kept.update(array for op in walk(body) for array in retained_by(op))
        kept.update(source for source, lifted in self.lifted.items() if lifted in kept)
        for param in body.params:
            is_kept = any(self.aliases.may_alias(param, array) for array in kept)
            if param in self.exposure.copied_on_entry and is_kept:
                copy = Value(param.type, param.name)
                for region in self.function.regions:
                    substitute(region, {param: copy})
                function = np.copy if getattr(param.type, "ndim", 0) is None else np.ndarray.copy
                body.operations.insert(0, _call(function, [param], [copy], self.function.position))
