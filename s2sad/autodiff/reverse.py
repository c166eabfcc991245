"""Reverse mode: a sweep from the last operation to the first that mirrors the control flow.

The backward code that is built here reads forward values freely, even those of a loop's body.
`saving` then decides how each of them gets there.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np

from s2sad.analysis.activity import Activity
from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import arrays_read, written_by
from s2sad.analysis.shapes import Shapes
from s2sad.autodiff.adjoints import Adjoints, Sum, adjoint_name, adjoint_type
from s2sad.autodiff.calls import SubroutineReverser
from s2sad.autodiff.origins import inherit, note_adjoint
from s2sad.autodiff.pullbacks import Pullbacks
from s2sad.autodiff.request import Request, Reversed
from s2sad.autodiff.saving import connect
from s2sad.autodiff.snapshots import Exposure, Snapshots
from s2sad.autodiff.undoing import Undoer, worth_undoing
from s2sad.ir.cloning import clone_region
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Operation,
    Region,
    Value,
    calls_in,
    free_variables,
    is_array_variable,
    resolved,
    substitute,
    walk,
)
from s2sad.ir.primitives import WRITES
from s2sad.ir.subroutines import Subroutine, subroutine_calls
from s2sad.ir.types import INT, Scalar, TapeType, is_complex, is_single
from s2sad.specialise import Environment, Tracer
from s2sad.specialise.values import is_array
from s2sad.support.errors import CannotCompile, same_statement
from s2sad.support.switches import enabled

MOST_NESTING = 6


def reverse(primal: Function, request: Request, environment: Environment) -> Reversed:
    """Return the adjoint of a typed function: its forward pass, and a pullback."""
    for op in walk(primal.body):
        if any(isinstance(value.type, TapeType) for value in op.results):
            raise CannotCompile(
                "it takes the gradient of a loop, inside another gradient", op.position
            )
    result, originals = _reverse(primal, request, environment, ())
    is_checkpointed = request.budget or any(
        getattr(op, "checkpointed", 0) for op in walk(primal.body)
    )
    has_calls = any(subroutine_calls(primal))  # which keep their arrays from the forward pass on
    if is_checkpointed or has_calls or not enabled("undo"):
        return result
    worth = worth_undoing(result.function)
    undone = [original for copy, original in originals.items() if copy in worth]
    return _reverse(primal, request, environment, undone)[0] if undone else result


def _reverse(
    primal: Function, request: Request, environment: Environment, undone: Sequence[Value]
) -> tuple[Reversed, dict[Value, Value]]:
    """Return the adjoint, and the value of `primal` for which each forward value stands."""
    copies: dict[Value, Value] = {}
    function = Function(primal.name, clone_region(primal.body, copies), Region(), primal.position)
    t = Tracer.for_derivative(function, copies, environment)
    sweep = _ReverseSweep(function, request, t, [copies[root] for root in undone])
    return sweep.run(), {copy: original for original, copy in copies.items()}


class _ReverseSweep:
    """One walk over a function from its end, which writes its pullback."""

    def __init__(
        self, function: Function, request: Request, t: Tracer, undone: Sequence[Value]
    ) -> None:
        self.function, self.request, self.t = function, request, t
        params, results = function.body.params, function.body.results
        self.aliases, self.shapes = Aliases(function), Shapes(function)
        inputs, outputs = [params[k] for k in request.inputs], [results[k] for k in request.outputs]
        self.active = Activity(function, self.aliases, inputs, outputs, request.in_place)
        exposure = Exposure(function, self.aliases, request.exposed)
        self.adjoints = Adjoints(t, self.aliases, self.shapes)
        self.undoer = Undoer(t, self.aliases, undone)
        self.snapshots = Snapshots(t, self.aliases, self.shapes, exposure, self.undoer)
        self.pullbacks = Pullbacks(self.adjoints, self.active, self.snapshots)
        self.calls = SubroutineReverser(
            function, self.pullbacks, partial(reverse, environment=t.environment())
        )
        self.nesting = 0  # of branches that have taken in the operations before them
        self.mirrors: dict[Loop, Loop] = {}
        self.indexed = {
            self.aliases.root(op.args[0])
            for op in calls_in(function.body)
            if op.function in (operator.getitem, *WRITES)
        }
        for op in subroutine_calls(function):
            self.indexed.update(map(self.aliases.root, written_by(op)))

    def run(self) -> Reversed:
        function, request, adjoints = self.function, self.request, self.adjoints
        params, results, pullback = function.body.params, function.body.results, function.pullback
        assert pullback is not None
        seeds = [k for k in request.outputs if results[k] in self.active]
        buffers: list[int] = []
        if request.in_place:
            buffers = [k for k, p in enumerate(params) if p in self.active and is_array(p)]
            seeds = [k for k in seeds if not (is_array(results[k]) and self._is_view(results[k]))]
        wanted = (k for k in request.inputs if not request.in_place or params[k] in self.active)
        returned = [k for k in wanted if k not in buffers]

        primals = [*(results[k] for k in seeds), *(params[k] for k in buffers)]
        pullback.params = [self._variable(primal) for primal in primals]
        ending = Region()
        with self.t.inside(pullback):
            self.undoer.begin(ending, request.exposed)
            for k, buffer in zip(buffers, pullback.params[len(seeds) :]):
                adjoints.sums[params[k]] = Sum(buffer, (), True)
            for k, seed in zip(seeds, pullback.params):
                seed.name = seed.name or "d_result"
                adjoints.give(results[k], Sum(seed))
            self._sweep(function.body.operations)
            pullback.results = [
                adjoints.owned(adjoints.take(params[k]), params[k]) for k in returned
            ]

        self.snapshots.insert(function.body, self.pullbacks.removed)
        function.body.operations += ending.operations
        inherit(pullback, expanded := resolved(self.pullbacks.expanded))
        for region in function.regions:
            substitute(region, expanded)
        connect(function, self.mirrors, request.exposed, request.budget, self.t)
        return Reversed(function, tuple(seeds), tuple(buffers), tuple(returned))

    def _is_view(self, result: Value) -> bool:
        return self.aliases.root(result) in self.function.body.params

    def _variable(self, primal: Value) -> Value:
        note_adjoint(value := self.t.new_value(adjoint_type(primal), adjoint_name(primal)), primal)
        return value

    def _sweep(self, operations: Sequence[Operation]) -> None:
        for k, op in reversed(list(enumerate(operations))):
            old, new = self.t.position, op.position
            if not isinstance(op, Call) or not (old is new or same_statement(old, new)):
                self.adjoints.settle()
            self.t.position = new
            if isinstance(op, Call) and isinstance(op.function, Subroutine):
                self.calls.step(op)
            elif isinstance(op, Call):
                self.pullbacks.step(op)
                if any(map(self.undoer.covers, written_by(op))):
                    self.adjoints.settle()
                    self.undoer.undo(op, self.snapshots.before[op])
            elif self._needs_sweep([op], self.adjoints.sums):
                if isinstance(op, Loop):
                    self.snapshots.enclosing.append(op)
                    with ExitStack() as afterwards:
                        self._loop(op, afterwards)
                    self.snapshots.enclosing.pop()
                elif isinstance(op, If) and self._branch(op, operations[:k]):
                    break
        self.adjoints.settle()

    def _branch(self, op: If, earlier: Sequence[Operation]) -> bool:
        """Return whether the operations that come `earlier` have been swept too.

        If they matter on one path only, as they do before a cutoff or a `continue`, their
        adjoint goes inside that path.
        """
        adjoints, t = self.adjoints, self.t
        seeds = [adjoints.take(result) for result in op.results]
        before, mirror = adjoints.sums, If(op.condition, Region(), Region())
        ends = []
        for forward, backward in zip(op.regions, mirror.regions):
            adjoints.sums = dict(before)
            with t.inside(backward):
                self._give(forward.results, seeds)
                self._sweep(forward.operations)
            ends.append(adjoints.sums)
        matters = [self._needs_sweep(earlier, end) for end in ends]
        if absorbs := matters[0] != matters[1] and self.nesting < MOST_NESTING and enabled("sink"):
            k = matters.index(True)
            with t.inside(mirror.regions[k]):
                adjoints.sums = ends[k]
                self.nesting += 1
                self._sweep(earlier)
                self.nesting -= 1
                ends[k] = adjoints.sums
        changed = [root for root in ends[0] | ends[1] if _differs(root, before, ends)]
        in_place = [any(end.get(root, Sum()).is_buffer for end in ends) for root in changed]
        for end, backward in zip(ends, mirror.regions):
            with t.inside(backward):
                sums = [end.get(root, Sum()) for root in changed]
                backward.results = list(map(self._leaving, sums, changed, in_place))
        mirror.results = [self._variable(root) for root in changed]
        t.position = op.position
        t.append(mirror)
        merged = (Sum(value, (), owned) for value, owned in zip(mirror.results, in_place))
        adjoints.sums = before | dict(zip(changed, merged))
        return absorbs

    def _needs_sweep(self, operations: Sequence[Operation], sums: dict[Value, Sum]) -> bool:
        touched = (value for op in reversed(operations) for value in (*op.results, *written_by(op)))
        return any(self.aliases.root(v) in sums or self.undoer.covers(v) for v in touched)

    def _loop(self, op: Loop, afterwards: ExitStack) -> None:
        adjoints, t, root = self.adjoints, self.t, self.aliases.root
        carried = [k for k, value in enumerate(op.state) if value in self.active]
        state, following = [op.state[k] for k in carried], [op.next_state[k] for k in carried]
        in_place = [
            self._wants_buffer(a) or self._wants_buffer(b) for a, b in zip(state, following)
        ]
        read = {a for each in walk(op.body) for a in arrays_read(each)} | set(following)
        outer = [value for value in free_variables(op.body) if value in self.active]
        for array in dict.fromkeys(
            root(v) for v in outer if is_array(v) and self._is_used(v, op, read)
        ):
            if self._needs_double(array, op):
                afterwards.enter_context(adjoints.in_double(array))
            adjoints.buffer(array)
        totals = [value for value in outer if isinstance(value.type, Scalar)]
        primals, in_place = state + totals, in_place + [False] * len(totals)

        ends = [op.results[k] for k in carried] + totals
        initial = list(map(self._leaving, map(adjoints.take, ends), ends, in_place))
        body = Region([t.new_value(INT, op.item.name), *map(self._variable, primals)])
        with t.inside(body):
            entering = [Sum(value, (), owned) for value, owned in zip(body.params[1:], in_place)]
            adjoints.sums.update(zip(totals, entering[len(state) :]))
            self._give(following, entering)
            self._sweep(op.body.operations)
            leaving = map(self._leaving, map(adjoints.take, primals), primals, in_place)
            body.results = [Const(True), *leaving]
        if any(is_single(value.type) for each in walk(body) for value in each.results):
            # A total that started as one of Python's numbers would take the precision of its terms.
            for k, total in enumerate(totals, len(state)):
                widen = np.complex128 if is_complex(total.type) else np.float64
                initial[k] = t.compute(widen, initial[k])
        mirror = Loop(op.iterable, Const(True), initial, body, not op.reverse)
        mirror.results = [self._variable(primal) for primal in primals]
        t.position, self.mirrors[mirror] = op.position, op
        t.append(mirror)
        final = [Sum(value, (), owned) for value, owned in zip(mirror.results, in_place)]
        adjoints.sums.update(zip(totals, final[len(state) :]))
        self._give([op.initial[k] for k in carried], final)

    def _needs_double(self, array: Value, loop: Loop) -> bool:
        """Tell whether a loop should add up the adjoint of an array of singles in doubles.

        It would drift otherwise. That takes a pass over the array, so the array must have been
        made for this run of the loop, or be short.
        """
        params, request = self.function.body.params, self.request
        is_lent = request.in_place and array in params
        if not is_single(array.type) or (is_lent and params.index(array) not in request.short):
            return False
        moments, around = self.aliases.moments, self.snapshots.enclosing[:-1]
        is_local = not around or self.aliases.born(array) > moments[around[-1]].time
        return is_local and not self.aliases.is_written_in(array, moments[loop].time)

    def _is_used(self, array: Value, loop: Loop, read: set[Value]) -> bool:
        yielded = (value for op in walk(loop.body) for r in op.regions for value in r.results)
        return array in read or array in yielded

    def _give(self, primals: Sequence[Value], seeds: Sequence[Sum]) -> None:
        for primal, seed in zip(primals, seeds):
            if primal in self.active:
                self.adjoints.give(primal, seed)

    def _leaving(self, adjoint: Sum, primal: Value, in_place: bool) -> Value:
        """Return the value in which an adjoint crosses the edge of a region."""
        if in_place or adjoint.base is None:
            return self.adjoints.owned(adjoint, primal)
        return adjoint.base

    def _wants_buffer(self, value: Value) -> bool:
        """Tell whether a loop should update the adjoint of an array in place.

        Where single elements are touched, a copy in each iteration would cost too much.
        """
        if not is_array_variable(value):
            return False
        return not self.indexed.isdisjoint(self.aliases.sharing(value))


def _differs(root: Value, before: dict[Value, Sum], ends: Sequence[dict[Value, Sum]]) -> bool:
    """Tell whether an arm of a branch leaves an adjoint in another variable than it found it."""
    return any(end.get(root, Sum()).base is not before.get(root, Sum()).base for end in ends)
