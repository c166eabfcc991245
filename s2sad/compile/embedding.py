"""A user's function and its derivative, compiled into the algorithm of a rule.

The rule of a solver finds derivatives with an algorithm of its own, such as an integrator, which
is plain Python. That is traced with the typed IR of the user's function in the place of each call,
so the two become one kernel.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import is_observable
from s2sad.autodiff import Request
from s2sad.autodiff.slopes import fitted
from s2sad.compile.pipeline import Pipeline
from s2sad.compile.tiering import Runner
from s2sad.compile.ties.counting import counting
from s2sad.compile.user_passes import Passes
from s2sad.ir.cloning import clone_region
from s2sad.ir.nodes import Call, Const, Function, Region, Value, reads, walk
from s2sad.ir.types import Array, type_of
from s2sad.passes import optimise, remove_dead
from s2sad.passes.deferred import expand, pasted
from s2sad.rules.registry import find_rule
from s2sad.specialise import Loader, Specialisation, Tracer, Unroll, specialise
from s2sad.specialise.handlers import HANDLERS
from s2sad.specialise.numeric import operand
from s2sad.specialise.records import sequence_items
from s2sad.specialise.reserving import place_reservations
from s2sad.specialise.values import Abstract, Tuple
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import declining_on_failure
from s2sad.support.recursion import with_deep_stack
from s2sad.support.switches import enabled

Places = tuple[int, ...]
Point = tuple[Any, ...]
MOST_VARIANTS = 16  # of one function; past that, something other than types keeps changing


class Embedded:
    """A function of a *point*, of which only the result counts: it has no effects left.

    The point is its arguments, and the last of them may vary. Its other parameters are the leaves
    that it reads. The solver itself has called the plain function, with all its effects.
    """

    def __init__(self, typed: Specialisation) -> None:
        params = typed.function.body.params
        self.point = {
            k: source.argument
            for k, source in enumerate(typed.sources)
            if isinstance(source.argument, int)
        }
        self.texts = typed.environment.inputs.texts
        self.written = _keep_only_the_result(typed)
        self._pipeline = Pipeline(typed, Passes(()))
        self._function = function = expand(self._pipeline.primal)
        if any(map(is_observable, walk(function.body))):
            raise CannotCompile("its result depends on a draw, or on a call with effects")
        used = {value for op in walk(function.body) for value in reads(op)}
        used.update(function.body.results)
        _require_no_memory(typed, used)
        self.read = tuple(k for k, p in enumerate(params) if p in used and k not in self.point)
        self._kernels: dict[Any, Runner | CannotCompile] = {}

    def run(
        self,
        algorithm: Callable[..., Any],
        leaves: Sequence[Any],
        tangents: dict[int, Any],
        args: Sequence[Any],
    ) -> Sequence[Any]:
        """Call `algorithm(push, ties, *args)` as a kernel; see `rules.sensitivity.Model`.

        `tangents` has, for the place of each active leaf, its tangent in each direction.
        """
        key = algorithm, *tangents
        given = *(leaves[k] for k in self.read), *tangents.values(), *args
        if key not in self._kernels:
            try:
                self._kernels[key] = Runner(self._traced(algorithm, (*tangents,), given), "auto")
            except CannotCompile as why:
                self._kernels[key] = why.with_traceback(None)
        if isinstance(kernel := self._kernels[key], CannotCompile):
            raise CannotCompile(kernel.reason, kernel.position)
        return kernel.call(*given)  # type: ignore[no-any-return]

    @with_deep_stack
    def _traced(self, algorithm: Any, active: Places, given: Sequence[Any]) -> Function:
        function, t = self._function, Tracer()
        t.position = function.position
        params = [t.new_value(type_of(value)) for value in given]
        leaves, count = dict(zip(self.read, params)), len(self.read)
        tangents, args = params[count : count + len(active)], params[count + len(active) :]

        def bound(point: Sequence[Abstract]) -> list[Value]:
            known = leaves | {k: operand(t, point[place]) for k, place in self.point.items()}
            return [known.get(k, param) for k, param in enumerate(function.body.params)]

        def varied(point: Sequence[Abstract]) -> list[int]:
            return [*active, *(k for k, place in self.point.items() if place == len(point) - 1)]

        def push(_: Tracer, args: list[Abstract], keywords: Any) -> Abstract:
            *point, d_last, direction = args
            inputs, values = varied(point), bound(point)
            if (key := len(point)) not in pushed:
                pushed[key] = self._pipeline.forward(function, Request(inputs, [0])).function
            moves = [t.compute(operator.getitem, each, direction) for each in tangents]
            pairs = zip([*moves, operand(t, d_last)], inputs)
            values += [fitted(t, move, values[k]) for move, k in pairs]
            return Tuple(tuple(_paste(t, pushed[key], values)))

        def ties(_: Tracer, point: list[Abstract], keywords: Any) -> Abstract:
            counted = counting(function, varied(point))
            if not (counted.sites and enabled("ties")):
                return Const(0.0)
            counts = _paste(t, counted.function, bound(point))[1:]
            return t.reduce(operator.add, counts, Const(0.0))

        pushed: dict[int, Function] = {}
        HANDLERS.update({push: push, ties: ties})
        try:
            with declining_on_failure(function.position):
                returned = sequence_items(t, t.apply(algorithm, Const(push), Const(ties), *args))
                results = [operand(t, item) for item in returned or ()]
                body = Region(params, t.region.operations, results)
                kernel = Function(algorithm.__name__, body, None, function.position)
                place_reservations(t, kernel)
                return optimise(kernel)
        finally:
            del HANDLERS[push], HANDLERS[ties]


def _paste(t: Tracer, function: Function, args: list[Value]) -> list[Value]:
    body = pasted(function, args)
    t.region.operations += body.operations
    t.last_write = t.now()
    return body.results


def _keep_only_the_result(typed: Specialisation) -> Places:
    """Drop what a function stores or prints, and let it write copies. Return what it wrote."""
    function = typed.function
    body, aliases = function.body, Aliases(function)
    written = tuple(k for k, param in enumerate(body.params) if aliases.is_written(param))
    del body.results[1:]
    _drop_reports(body)
    copies = {body.params[k]: Value(body.params[k].type) for k in written}
    entry = [
        Call(Const(np.ndarray.copy), [param], results=[copy], position=function.position)
        for param, copy in copies.items()
    ]
    rest = clone_region(Region([], body.operations, body.results), copies)
    body.operations, body.results = [*entry, *rest.operations], rest.results
    remove_dead(function)
    return written


def _drop_reports(region: Region) -> None:
    """Remove the calls that only tell the world something: they have effects, and no result."""
    region.operations = [op for op in region.operations if not _is_report(op)]
    for op in region.operations:
        for inner in op.regions:
            _drop_reports(inner)


def _is_report(op: Any) -> bool:
    rule = find_rule(op.function) if isinstance(op, Call) and not op.results else None
    return rule is not None and rule.effect and not rule.refuses


def _require_no_memory(typed: Specialisation, used: set[Value]) -> None:
    """The result may not depend on what an earlier call has stored."""
    for record, fields in typed.environment.heap.items():
        for key in fields if record.source else ():
            old = record.loaded.get(key)
            if old is not None and (type(old) is not Value or old in used):
                raise CannotCompile("its result depends on what it stored in an earlier call")


Prepared = tuple[Loader, Embedded | CannotCompile]


class Embeddings:
    """The functions that have been prepared for embedding, with the guards of each."""

    def __init__(self) -> None:
        self._variants: dict[object, list[Prepared]] = {}

    def find(self, function: Any, point: Point) -> tuple[Embedded, Sequence[Any]]:
        """Return a function that gives a number or an array, and its leaves at a point."""
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        key = function.__code__, *(getattr(x, "__code__", type(x)) for x in cells if callable(x))
        variants = self._variants.setdefault(key, [])
        for load, outcome in _extended(variants, function, point):
            if (leaves := load(function, point, {})) is not None:
                if isinstance(outcome, CannotCompile):
                    raise CannotCompile(outcome.reason, outcome.position)
                return outcome, leaves
        raise CannotCompile("it is called in too many different ways")


def _extended(variants: list[Prepared], function: Any, point: Point) -> Iterator[Prepared]:
    """Yield the variants, and then add and yield one for this call."""
    yield from variants
    if len(variants) < MOST_VARIANTS:
        variants.append(_new_variant(function, point))
        yield variants[-1]


@with_deep_stack
def _new_variant(function: Any, point: Point) -> Prepared:
    typed, load = specialise(function, point, {}, (), True, Unroll.IF_NEEDED)
    if isinstance(typed, CannotCompile):
        return load, typed
    results = typed.function.body.results
    if not (results and isinstance(results[0].type, Array) and results[0].type.dtype == float):
        return load, CannotCompile("it does not give real numbers in double precision")
    try:
        with declining_on_failure(typed.function.position):
            return load, Embedded(typed)
    except CannotCompile as why:
        return load, why.with_traceback(None)
