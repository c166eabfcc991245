"""A function from outside, compiled for its result alone.

A solver has called the plain function, with all its effects. Its derivatives take more calls, which
must have none: what the function stores, writes, prints or logs is dropped.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from s2sad.analysis.aliases import written_parameters
from s2sad.analysis.effects import has_users_rule, is_observable
from s2sad.compile.embedding import Embedded
from s2sad.compile.solver_calls import differentiated
from s2sad.compile.stand_ins import StandIn, counters_of
from s2sad.ir.cloning import writing_copies
from s2sad.ir.nodes import (
    Call,
    Function,
    Operation,
    Region,
    Value,
    calls_in,
    free_variables,
    reads,
    walk,
)
from s2sad.ir.pruning import remove_operations
from s2sad.ir.types import Object
from s2sad.passes import optimise, remove_dead
from s2sad.passes.deferred import expand
from s2sad.rules.call_backs import Expectation
from s2sad.rules.registry import find_rule
from s2sad.runtime.memory import overlap
from s2sad.specialise import Loader, Specialisation, Tracer, Unroll, specialise
from s2sad.specialise.handlers import handles
from s2sad.specialise.values import Abstract
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import declining_on_failure
from s2sad.support.identity import is_own_module
from s2sad.support.recursion import with_deep_stack

Point = tuple[Any, ...]
MOST_VARIANTS = 16  # of one function; past that, something other than types keeps changing


def _repeatedly(function: Any, *point: Any) -> Any:
    """Make a call that is traced as the body of a loop is, since an algorithm will repeat it."""
    return function(*point)


@handles(_repeatedly, moves=True)
def _trace_repeatedly(t: Tracer, function: Abstract, *point: Abstract) -> Abstract:
    with t.in_loop():
        return t.call(function, list(point), {})


class Purified:
    """A function with its effects taken out.

    `read` and `written` are places among all the leaves, those of the point included.
    """

    def __init__(self, typed: Specialisation) -> None:
        self.texts, params = typed.environment.inputs.texts, list(typed.function.body.params)
        arguments = enumerate(source.argument for source in typed.sources)
        places = {k: place - 1 for k, place in arguments if isinstance(place, int) and place}
        self.packed, counters = typed.packed, counters_of(typed)
        self.stand_in = None if counters is None else StandIn(typed, places, counters)
        self.written = _keep_only_the_result(typed)
        function = expand(optimise(typed.function))
        body = function.body
        if any(map(is_observable, walk(body))):
            raise CannotCompile("its result depends on a draw, or on a call with effects")
        used = set(free_variables(Region([], body.operations, body.results)))
        _require_no_memory(typed, used)
        if any(has_users_rule(op.function) for op in calls_in(body)):
            used.update(param for param in params if not isinstance(param.type, Object))
        self.read = [k for k, param in enumerate(params) if param in used and k not in places]
        body.params = [body.params[k] for k in (*places, *self.read)]
        point = dict(enumerate(places.values()))
        self.embedded = Embedded(function, typed.environment, point, differentiated)

    def leaves(self, loaded: Sequence[Any]) -> list[Any]:
        """Return those that the embedded function takes."""
        for k in self.written:
            others = (x for j, x in enumerate(loaded) if j != k and isinstance(x, np.ndarray))
            if any(overlap(loaded[k], other) for other in others):
                raise CannotCompile("an array that it writes shares memory with another")
        return [loaded[k] for k in self.read]


def _keep_only_the_result(typed: Specialisation) -> Sequence[int]:
    """Drop what a function stores or prints, and let it write copies. Return what it wrote."""
    function = typed.function
    body, written = function.body, written_parameters(function)
    del body.results[1:]
    _drop_effects(function)
    function.body = writing_copies(function, written)[0]
    return written


def _drop_effects(function: Function) -> None:
    """Remove the prints, draws and call-backs whose results nothing reads.

    They cannot change the result: a call-back is isolated from all that compiled code reads.
    """
    while True:
        remove_dead(function)
        read = {value for op in function.body.operations for value in reads(op)}
        read.update(function.body.results)
        unread = {
            op for op in walk(function.body) if _is_effect(op) and read.isdisjoint(op.results)
        }
        if not unread:
            return
        remove_operations(function.body, unread.__contains__)


def _is_effect(op: Operation) -> bool:
    if not isinstance(op, Call) or isinstance(op.function, Expectation):
        return isinstance(op, Call)
    rule = find_rule(op.function)
    return rule is not None and rule.effect and not rule.refuses


def _require_no_memory(typed: Specialisation, used: set[Value]) -> None:
    """Check that the result does not depend on what an earlier call has stored."""
    for record, fields in typed.environment.heap.items():
        for key in fields if record.source else ():
            old = record.loaded.get(key)
            if old is not None and (type(old) is not Value or old in used):
                raise CannotCompile("its result depends on what it stored in an earlier call")


Prepared = tuple[Loader, Purified | CannotCompile]


class PurifiedFunctions:
    """The functions that have been purified, with the guards of each."""

    def __init__(self) -> None:
        self._variants: dict[object, list[Prepared]] = {}

    def find(self, function: Any, point: Point) -> tuple[Purified, Sequence[Any]]:
        """Return a function that gives real numbers, and all its leaves at a point."""
        key = _code_of(function)
        for load, outcome in _extended(self._variants.setdefault(key, []), function, point):
            if (leaves := load(_repeatedly, (function, *point), {})) is not None:
                if isinstance(outcome, CannotCompile):
                    raise CannotCompile(outcome.reason, outcome.position)
                return outcome, leaves
        raise CannotCompile("it is called in too many different ways")


def _code_of(function: Any) -> object:
    """Tell functions apart by their code and, if they are a rule's, by that of what they wrap."""
    if type(function) is not FunctionType or not is_own_module(function.__module__):
        return getattr(function, "__code__", type(function))
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    return function.__code__, *map(_code_of, filter(callable, cells))


def _extended(variants: list[Prepared], function: Any, point: Point) -> Iterator[Prepared]:
    """Yield the variants, and then add and yield one for this call."""
    yield from variants
    if len(variants) < MOST_VARIANTS:
        variants.append(_new_variant(function, point))
        yield variants[-1]


@with_deep_stack
def _new_variant(function: Any, point: Point) -> Prepared:
    """Purify a function for the types of a point.

    It may have exits, since whatever it raises makes the interpreter take over.
    """
    typed, load = specialise(
        _repeatedly, (function, *point), {}, (), True, Unroll.IF_NEEDED, may_leave=True
    )
    if isinstance(typed, CannotCompile):
        return load, typed
    results = typed.function.body.results
    if not (results and getattr(results[0].type, "dtype", None) == np.float64):
        return load, CannotCompile("it does not give real numbers in double precision")
    try:
        with declining_on_failure(typed.function.position):
            return load, Purified(typed)
    except CannotCompile as why:
        return load, why.with_traceback(None)
