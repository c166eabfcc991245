"""Forward mode: each operation is followed by its tangent, in the same control flow.

An adjoint is IR like any other, so second derivatives come from the same sweep. Its tapes then
carry each saved value's tangent beside it.
"""

from __future__ import annotations

from collections.abc import Sequence

from s2sad.analysis.activity import Activity, tape_field
from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import IN_PLACE, has_effects
from s2sad.analysis.shapes import Shapes
from s2sad.autodiff.adjoints import adjoint_type, copy_of
from s2sad.autodiff.request import Request
from s2sad.autodiff.tangents import Tangents
from s2sad.ir.cloning import clone_region
from s2sad.ir.nodes import (
    Call,
    Function,
    Loop,
    Operation,
    Region,
    Undefined,
    Value,
    resolved,
    substitute,
    walk,
)
from s2sad.ir.primitives import pop, push
from s2sad.ir.types import Array, TapeType, Type
from s2sad.specialise import Environment, Tracer
from s2sad.support.errors import same_statement
from s2sad.support.frozen import frozen


@frozen()
class Pushed:
    """A function in forward mode, and the places of the tangents that it takes and gives.

    After its parameters, it takes the tangents of `taken`, one direction after another. After its
    results, it returns those of `given` likewise.
    """

    function: Function
    taken: tuple[int, ...]
    given: tuple[int, ...]


def forward(
    primal: Function, request: Request, environment: Environment, directions: int = 1
) -> Pushed:
    """Carry several directions at once; they share the values and the partial derivatives.

    With `request.in_place`, the tangent of a written parameter is updated in place, and only
    tangents that may differ from zero are returned. They may then share memory.
    """
    copies: dict[Value, Value] = {}
    function = Function(primal.name, clone_region(primal.body, copies), None, primal.position)
    t = Tracer.for_derivative(function, copies, environment)
    return _ForwardSweep(function, request, t, directions).run()


class _ForwardSweep:
    """One pass through a function, which adds the tangents in place."""

    def __init__(self, function: Function, request: Request, t: Tracer, directions: int) -> None:
        self.function, self.request, self.t = function, request, t
        params, results = function.body.params, function.body.results
        self.aliases, shapes = Aliases(function), Shapes(function)
        inputs, outputs = [params[k] for k in request.inputs], [results[k] for k in request.outputs]
        self.active = Activity(function, self.aliases, inputs, outputs, request.in_place)
        suffixes = [f"_dot{k + 1}" for k in range(directions)] if directions > 1 else ["_dot"]
        self.lanes = [Tangents(t, self.active, self.aliases, shapes, end) for end in suffixes]
        self.expanded: dict[Value, Value] = {}  # results that a general rule now computes

    def run(self) -> Pushed:
        request, body = self.request, self.function.body
        params, results = list(body.params), list(body.results)
        taken, given = list(request.inputs), list(request.outputs)
        if request.in_place:
            taken = [k for k, param in enumerate(params) if param in self.active]
            given = [k for k in given if results[k] in self.active]
        with self.t.inside(Region()) as entry:
            for lane in self.lanes:
                body.params += [lane.variable(params[k]) for k in taken]
                self._enter(lane, params)
        self._region(body)
        with self.t.inside(body):
            for lane in self.lanes:
                body.results += [self._returned(lane, results[k]) for k in given]
        body.operations[:0] = entry.operations
        self._widen_tapes()
        substitute(body, self.t.adopted)
        substitute(body, resolved(self.expanded))
        return Pushed(self.function, tuple(taken), tuple(given))

    def _enter(self, lane: Tangents, params: Sequence[Value]) -> None:
        for param in params:
            if param not in self.active:
                lane.known.pop(param, None)
            else:
                is_callers = param in lane.known and not self.request.in_place
                lane.define(param, lane.of(param), is_callers and lane.is_written(param))

    def _returned(self, lane: Tangents, result: Value) -> Value:
        tangent = lane.of(result)
        is_own = tangent in lane.fresh or not isinstance(tangent.type, Array)
        lane.fresh.discard(tangent)
        return tangent if is_own or self.request.in_place else copy_of(self.t, tangent)

    def _region(self, region: Region) -> None:
        """Add the tangents to a region.

        A statement's tangents come after its own arithmetic, which so stays as written.
        """
        operations, region.operations = region.operations, []
        waiting: list[Call] = []
        with self.t.inside(region):
            for op in operations:
                is_beside = waiting and same_statement(waiting[0].position, op.position)
                if waiting and (op.regions or has_effects(op) or not is_beside):
                    self._catch_up(waiting)
                if isinstance(op, Call):
                    self._call(op, waiting)
                else:
                    self._control(op)
            self._catch_up(waiting)

    def _catch_up(self, waiting: list[Call]) -> None:
        for op in waiting:
            self.t.position = op.position
            for lane in self.lanes:
                lane.step(op)
        waiting.clear()

    def _call(self, op: Call, waiting: list[Call]) -> None:
        t = self.t
        t.position = op.position
        if op.function in (push, pop):
            self._use_tape(op)
        elif self.lanes[0].needs_rule(op):
            self._catch_up(waiting)
            t.position = op.position
            values = [lane.expand(op) for lane in self.lanes][0]
            self.expanded.update(zip(op.results, values))
            for result, value in zip(op.results, values):
                value.name = value.name or result.name
            return
        elif op.function in IN_PLACE:  # it may overwrite what its slopes are made of
            self._catch_up([op])
        else:
            waiting.append(op)
        t.region.operations.append(op)
        if has_effects(op):
            self._catch_up(waiting)

    def _control(self, op: Operation) -> None:
        t = self.t
        states = op.state if isinstance(op, Loop) else op.results
        varied = [k for k, value in enumerate(states) if value in self.active]
        slots = [(lane, k) for lane in self.lanes for k in varied]
        if isinstance(op, Loop):
            t.position = op.position
            op.initial += [lane.of(op.initial[k], states[k]) for lane, k in slots]
            op.body.params += [lane.variable(states[k]) for lane, k in slots]
        for region in op.regions:
            self._region(region)
            flows = op.next_state if isinstance(op, Loop) else list(region.results)
            with t.inside(region):
                region.results += [lane.of(flows[k], states[k]) for lane, k in slots]
        op.results += [lane.variable(op.results[k]) for lane, k in slots]
        t.region.operations.append(op)

    def _varied_fields(self, kind: Type) -> list[int]:
        assert isinstance(kind, TapeType)
        return [k for k in range(len(kind.fields)) if tape_field(kind, k) in self.active]

    def _use_tape(self, op: Call) -> None:
        kind = op.args[0].type
        slots = [(lane, k) for lane in self.lanes for k in self._varied_fields(kind)]
        if op.function is push:
            op.args += [lane.of(op.args[k + 1], tape_field(kind, k)) for lane, k in slots]
        else:
            op.results += [lane.variable(op.results[k]) for lane, k in slots]

    def _widen_tapes(self) -> None:
        def widened(kind: Type) -> Type:
            if not isinstance(kind, TapeType):
                return kind
            added = [adjoint_type(tape_field(kind, k)) for k in self._varied_fields(kind)]
            return TapeType((*map(widened, kind.fields), *added * len(self.lanes)))

        for op in walk(self.function.body):
            for value in op.results:
                value.type = widened(value.type)
            for region in op.regions:
                region.results = [
                    Undefined(widened(value.type)) if isinstance(value, Undefined) else value
                    for value in region.results
                ]
