"""A solver as one operation of typed IR, which calls SciPy back with the compiled function.

The specialiser traces the user's function apart, and the values that it captures become the
operands. Just before the piece is differentiated, when it is known which of those vary,
`differentiated` makes the operation give their slopes too, and follows it with the linear map.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from s2sad.analysis.activity import varying_values
from s2sad.analysis.aliases import writes_outside
from s2sad.analysis.effects import MEASURES, has_loop, is_basic, is_observable
from s2sad.autodiff import Pushed, Request, Reversed
from s2sad.compile.embedding import CompiledModel, Embedded, as_vector
from s2sad.compile.tiering import Runnable, Runner
from s2sad.ir import language
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Operation,
    Pack,
    Region,
    Value,
    all_calls,
    free_variables,
    substitute,
    variables,
    walk,
)
from s2sad.ir.types import Array, Object, Scalar, is_inexact, type_of
from s2sad.passes import optimise
from s2sad.passes.deferred import expand
from s2sad.rules import embedded
from s2sad.rules.directives import variation
from s2sad.rules.embedded import Method
from s2sad.rules.registry import General, HasRule, constant
from s2sad.specialise import Environment, Tracer, traps
from s2sad.specialise.builder import Unreachable
from s2sad.specialise.handlers import handles
from s2sad.specialise.numeric import operand
from s2sad.specialise.values import NONE, Abstract, Closure, Tuple
from s2sad.support.errors import CannotCompile, Trap
from s2sad.support.properties import cached_property
from s2sad.support.switches import enabled

Values = tuple[Any, ...]
D = TypeVar("D", Pushed, Reversed)
_LEAVES = "a solver needs the interpreter"


class SolverCall:
    """A method, and the user's functions. Each takes a point and then what it has captured.

    The first is the one that is differentiated, and the others go by the `names` of options.
    """

    def __init__(
        self, method: Method, functions: list[Function], names: list[str], model: Embedded | None
    ) -> None:
        self.method, self._functions, self._names, self.model = method, functions, names, model
        self.has_exact_operands = False  # the piece runs as Python, and rounds as that does
        self._is_sensitive = False

    @cached_property
    def _native(self) -> list[Runnable]:
        return [Runner(each, "auto", guarded=True).hot() for each in self._functions]

    @cached_property
    def _python(self) -> list[Runnable]:
        return [Runner(each, "numpy").as_written() for each in self._functions]

    def solve(self, captured: Values, given: Values, options: dict[str, Any]) -> Any:
        """Run the solver.

        Where the result depends on the last bits, only Python's own rounding will do.
        """
        first, *others = map(_bound, self._python if self._is_sensitive else self._native, captured)
        found = self.method.solve(first, *given, **dict(zip(self._names, others)), **options)
        if self._is_sensitive or not (
            self.method.is_sensitive and self.method.is_sensitive(found[1])
        ):
            return found
        if not self.has_exact_operands:
            raise Trap("the result of a solver depends on the rounding of the plain function")
        self._is_sensitive = True
        return self.solve(captured, given, options)


def _bound(runner: Runnable, captured: Values) -> Callable[..., Any]:
    return lambda *point: runner.call(*point, *captured)[0]


def constant_solution(
    call: SolverCall, captured: Values, starts: Values, constants: Values, /, **options: Any
) -> Any:
    return call.solve(captured, starts + constants, options)[0]


def solution_and_slopes(
    active: tuple[tuple[int, ...], tuple[int, ...]],
    call: SolverCall,
    captured: Values,
    starts: Values,
    constants: Values,
    /,
    **options: Any,
) -> Any:
    """Return the results, and the first one's slopes by the active leaves and starts, in rows."""
    results, notes = call.solve(captured, starts + constants, options)
    assert call.model is not None and call.method.derive is not None
    model = CompiledModel(call.model, captured[0], starts, *active)
    try:
        slopes = call.method.derive(notes, model)
    except CannotCompile as why:
        raise Trap(why.reason) from None
    if model.has_moving_jump or not np.isfinite(slopes).all():
        raise Trap("the derivative of a solver's result is doubtful")
    return *results, slopes.reshape(len(slopes), -1)


constant(constant_solution, solution_and_slopes)


class _Varying(partial[Any], HasRule):
    """A callee whose results vary with its operands, and which cannot be differentiated."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__name__, self.rule = "a solver", General(function=self)


# A solver's call is `solution` until it is linearised, and `linear_solution` once that has been
# differentiated. So the interpreter, which controls their error too, takes second derivatives.
solution, linear_solution = _Varying(constant_solution), _Varying(solution_and_slopes)


# Specialising


@handles(embedded.leave)
def _leave(t: Tracer, reason: Const) -> Abstract:
    traps.expect_exceptions(t, _LEAVES)
    t.emit_effect(language.throw, t.emit(Trap, Object(Trap), reason))
    raise Unreachable


@handles(embedded.require_pure)
def _require_pure(t: Tracer, function: Abstract, *point: Abstract) -> Abstract:
    _traced_apart(t, function, point)
    return NONE


@handles(embedded.solved_by)
def _solved_by(
    t: Tracer,
    make: Closure,
    function: Abstract,
    point: Tuple,
    starts: Tuple,
    /,
    *constants: Abstract,
    **options: Abstract,
) -> Abstract:
    assert make.source is not None
    method, count = make.source.example(), len(point.items)
    helpers = {name: value for name, value in options.items() if isinstance(value, Closure)}
    functions = [_closed(t, each, point.items) for each in (function, *helpers.values())]
    if t.needed_by_rules:
        t.give_up("a solver and a rule of yours are used together")
    captured = Pack(tuple, [Pack(tuple, each.body.params[count:]) for each in functions])
    functions = [expand(optimise(clone_function(each))) for each in functions]
    model = None
    if method.derive:
        places = {k: k for k in range(count)}
        model = Embedded(functions[0], t.environment(), places, differentiated)
    call = Const(SolverCall(method, functions, list(helpers), model))
    args = call, captured, operand(t, starts), operand(t, Tuple(constants))
    named = {name: operand(t, value) for name, value in options.items() if name not in helpers}
    callee, kinds = solution if method.derive else constant_solution, map(type_of, method.like)
    return Tuple(tuple(t.emit_call(callee, list(kinds), args, named, unpacks=True)))


def _traced_apart(t: Tracer, function: Abstract, point: Sequence[Abstract]) -> Region:
    """Trace a call into a region of its own. It must have no effects."""
    if not enabled("solvers"):
        t.give_up("S2SAD_DISABLE names solvers")
    traps.expect_exceptions(t, _LEAVES)
    before, body = dict(t.heap), Region([t.new_value(operand(t, x).type) for x in point])
    with t.inside(body), t.loops.unrolling_freely(), t.inlining():
        try:
            body.results = [operand(t, t.call(function, list(body.params), {}))]
        except Unreachable:
            t.give_up("the function of a solver always raises")
    if t.has_changed_since(before):
        t.give_up("the function of a solver changes an object")
    if any(map(is_observable, walk(body))):
        t.give_up("the function of a solver has effects")
    if writes_outside(body):
        t.give_up("the function of a solver writes an array that it did not make")
    return body


def _closed(t: Tracer, function: Abstract, point: Sequence[Abstract]) -> Function:
    """Return a function of a point, and then of the values that it captures.

    Elements that it picks whatever the point are picked here, so it captures those alone.
    """
    body = _traced_apart(t, function, point)
    inner, operations, body.operations = set(body.params), body.operations, []
    for op in operations:
        if _is_a_pick(op) and inner.isdisjoint(variables(op.operands)):
            t.region.operations.append(op)
        else:
            body.operations.append(op)
            inner.update(op.results)
    body.params += free_variables(body)
    if not all(isinstance(param.type, Scalar | Array) for param in body.params):
        t.give_up("the function of a solver reads more than numbers and arrays")
    return Function("solved", body, position=t.position)


def _is_a_pick(op: Operation) -> bool:
    if not isinstance(op, Call) or len(op.results) != 1:
        return False
    kind = op.results[0].type
    if op.function is operator.getitem:
        return is_basic(op.args[1]) and isinstance(op.args[0].type, Array)
    is_whole = isinstance(kind, Scalar) and not is_inexact(kind)
    return is_whole and op.function in (operator.add, operator.sub, operator.mul, *MEASURES)


# Differentiating


def backend_for(function: Function, backend: str, memory: int | None) -> str:
    """Return the back end for a piece that may call solvers, or raise `CannotCompile`.

    With no loop, native code would gain nothing beside the solver, and might change its operands.
    """
    calls = [op for op in all_calls(function) if op.function in (solution, constant_solution)]
    if calls and (backend == "numpy" or memory is not None):  # it has kernels and tables of its own
        raise CannotCompile("it calls a solver", calls[0].position)
    solvers = [cast(Const, op.args[0]).value for op in calls]
    if not any(each.method.is_sensitive for each in solvers) or has_loop(function):
        return backend
    for each in solvers:
        each.has_exact_operands = True
    return "numpy"


def differentiated(
    transform: Callable[[Function, Request, Environment], D],
    function: Function,
    request: Request,
    environment: Environment,
) -> D:
    """Apply forward or reverse mode to a function that may call solvers."""
    if not any(op.function is solution for op in all_calls(function)):
        return transform(function, request, environment)
    made = transform(_linearised(function, request.inputs), request, environment)
    for op in all_calls(made.function):
        if op.function is solution_and_slopes:
            op.callee = Const(linear_solution)
    return made


def _linearised(function: Function, inputs: Sequence[int]) -> Function:
    """Return a function with the same first derivatives by these parameters, which have rules."""
    params, function = function.body.params, clone_function(function)
    substitute(function.body, dict(zip(function.body.params, params)))
    function.body.params = params
    moved: dict[Value, Value] = {}
    _linearise_in(function.body, varying_values(function, inputs), Tracer(), moved)
    substitute(function.body, moved)
    return optimise(function)


def _linearise_in(
    region: Region, varying: set[Value], t: Tracer, moved: dict[Value, Value]
) -> None:
    operations, region.operations = region.operations, []
    for op in operations:
        for inner in op.regions:
            _linearise_in(inner, varying, t, moved)
        if isinstance(op, Call) and op.function is solution and op.results[0] in varying:
            t.position = op.position
            with t.inside(region):
                moved.update(zip(op.results, _linearised_call(t, op, varying)))
        else:
            region.operations.append(op)


def _linearised_call(t: Tracer, op: Call, varying: set[Value]) -> list[Value]:
    _, captured, starts, constants = op.args
    assert isinstance(captured, Pack) and isinstance(starts, Pack)
    if not varying.isdisjoint(variables([constants, *op.keywords.values()])):
        t.give_up("the times or the options of a solver vary")
    groups = getattr(captured.items[0], "items", ()), starts.items
    active = tuple(tuple(k for k, v in enumerate(group) if v in varying) for group in groups)
    inputs = [group[k] for group, places in zip(groups, active) for k in places]
    if not inputs or any(getattr(value.type, "dtype", None) != np.float64 for value in inputs):
        t.give_up("a solver varies with what is not a real number in double precision")
    kinds = [*(result.type for result in op.results), Array(np.dtype(float), 2)]
    args = Const(active), *op.args
    value, *others, slopes = t.emit_call(solution_and_slopes, kinds, args, op.keywords, True)
    move = _moved_array if isinstance(value.type, Array) else _moved_number
    return [t.compute(move, value, slopes, t.apply(as_vector, Tuple(tuple(inputs)))), *others]


def _finite_variation(inputs: Any) -> Any:
    """Return a variation that is zero even for an infinite input, as a limit of an integral is."""
    return variation(np.where(np.isfinite(inputs), inputs, 0.0))


def _moved_array(value: Any, slopes: Any, inputs: Any) -> Any:
    return value + np.reshape(_finite_variation(inputs) @ slopes, value.shape)


def _moved_number(value: float, slopes: Any, inputs: Any) -> float:
    return value + float(np.sum(_finite_variation(inputs) * slopes[:, 0]))
