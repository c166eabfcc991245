"""A user's function and its derivative, compiled into the algorithm of a rule.

The rule of a solver finds derivatives with an algorithm of its own, such as an integrator, which
is plain Python. That is traced with the typed IR of the user's function in the place of each call,
so the two become one kernel.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, cast

import numpy as np

from s2sad.analysis.activity import varying_values
from s2sad.analysis.effects import MEASURES
from s2sad.autodiff import Request, forward, reverse
from s2sad.autodiff.slopes import fitted
from s2sad.compile.tiering import Runner
from s2sad.compile.ties.counting import counting
from s2sad.ir.nodes import Call, Const, Function, Region, Value, calls_in, variables
from s2sad.ir.types import type_of
from s2sad.passes import optimise
from s2sad.passes.closures import joined
from s2sad.passes.deferred import expand, pasted
from s2sad.passes.staging import staged
from s2sad.rules.directives import stop_gradient
from s2sad.rules.embedded import Calls, Model
from s2sad.rules.registry import Constant, find_rule
from s2sad.specialise import Environment, Tracer
from s2sad.specialise.handlers import HANDLERS
from s2sad.specialise.numeric import operand
from s2sad.specialise.records import sequence_items
from s2sad.specialise.reserving import place_reservations
from s2sad.specialise.values import NONE, Abstract, Tuple, is_array, is_same
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import declining_on_failure, pass_on_interruption
from s2sad.support.properties import cached_property
from s2sad.support.recursion import with_deep_stack
from s2sad.support.switches import enabled

Places = tuple[int, ...]
Differentiate = Callable[[Any, Function, Request, Environment], Any]
MOST_AXES = 1000  # along which a tangent is pushed, one at a time
_STEPS = (
    *(operator.mod, operator.floordiv, np.remainder, np.fmod, math.fmod),
    *(np.sign, np.heaviside, np.copysign, math.copysign),
)


class Embedded:
    """A function of a *point* and of *leaves*, which has one result and no effects.

    `point` gives, for the place of a parameter, its place in the point. The last part may vary.
    `differentiate` applies forward or reverse mode to it.
    """

    def __init__(
        self,
        function: Function,
        environment: Environment,
        point: dict[int, int],
        differentiate: Differentiate,
    ) -> None:
        self.function, self.point = function, point
        self.leaves = [k for k in range(len(function.body.params)) if k not in point]
        self._environment, self._differentiate = environment, differentiate
        self._kernels: dict[Any, Runner | CannotCompile] = {}

    def stages(self, transform: Any, inputs: Sequence[int]) -> tuple[Function, Function]:
        """Return a derivative as a stage that takes the point, and one for tangents or a seed."""
        request = Request(inputs, [0], exposed=False)
        made = self._differentiate(transform, self.function, request, self._environment)
        function = expand(optimise(made.function))
        flat = joined(function) if function.pullback else function
        return staged(flat, len(self.function.body.params))

    def run(
        self, algorithm: Any, leaves: Sequence[Any], active: Places, args: Sequence[Any]
    ) -> Sequence[Any]:
        """Call `algorithm(calls, *args)` as a kernel. `active` are places among the leaves."""
        key = algorithm, active
        if key not in self._kernels:
            try:
                traced = self._traced(algorithm, active, (*leaves, *args))
                self._kernels[key] = Runner(traced, "auto", guarded=True).hot()
            except CannotCompile as why:
                self._kernels[key] = why.with_traceback(None)
        if isinstance(kernel := self._kernels[key], CannotCompile):
            raise CannotCompile(kernel.reason, kernel.position)
        return kernel.call(*leaves, *args)  # type: ignore[no-any-return]

    @with_deep_stack
    def _traced(self, algorithm: Any, active: Places, given: Sequence[Any]) -> Function:
        t, count, position = Tracer(), len(self.leaves), self.function.position
        t.position = position
        params = [t.new_value(type_of(value)) for value in given]
        pasting = _Pasting(self, t, params[:count], [self.leaves[k] for k in active])
        handlers = [partial(_handle, getattr(pasting, name)) for name in Calls._fields]
        HANDLERS.update(zip(handlers, handlers))
        try:
            with declining_on_failure(position):
                calls = Tuple(tuple(map(Const, handlers)), Calls)
                returned = sequence_items(t, t.apply(algorithm, calls, *params[count:]))
                body = Region(params, t.region.operations, [operand(t, x) for x in returned or ()])
                kernel = Function(algorithm.__name__, body, None, position)
                place_reservations(t, kernel)
                return optimise(kernel)
        finally:
            for handler in handlers:
                del HANDLERS[handler]


def _handle(method: Callable[..., Abstract], t: Tracer, args: Any, keywords: Any) -> Abstract:
    return method(*args)


class _Pasting:
    """Traces the members of `Calls`. `active` are places among the function's parameters."""

    def __init__(
        self, embedded: Embedded, t: Tracer, leaves: list[Value], active: list[int]
    ) -> None:
        self._embedded, self._t, self._active = embedded, t, active
        self._leaves = dict(zip(embedded.leaves, leaves))
        self._variables = Tuple(tuple(self._leaves[k] for k in active))
        self._stages = cache(embedded.stages)

    def _inputs(self, point: Tuple, only_states: bool = False) -> Places:
        """Return the places of the active leaves, and of the point's last part if it is read."""
        last = [k for k, place in self._embedded.point.items() if place == len(point.items) - 1]
        return *self._active, *(last if is_array(point.items[-1]) or not only_states else ())

    def _arguments(self, point: Tuple, move: Abstract = NONE) -> list[Value]:
        t, given = self._t, dict(self._leaves)
        given |= {k: operand(t, point.items[place]) for k, place in self._embedded.point.items()}
        if not is_same(move, NONE):
            for k, part in zip(self._active, self._parts(move)):
                given[k] = fitted(t, t.compute(operator.add, given[k], part), given[k])
        return [given[k] for k in range(len(given))]

    def _parts(self, vector: Abstract) -> list[Value]:
        parts = sequence_items(self._t, self._t.apply(parts_of, vector, self._variables))
        return [operand(self._t, part) for part in parts or ()]

    def _paste(self, function: Function, args: list[Value]) -> list[Value]:
        body = pasted(function, args)
        self._t.region.operations += body.operations
        self._t.last_write = self._t.now()
        return body.results

    def value(self, point: Tuple, move: Abstract) -> Abstract:
        return self._paste(self._embedded.function, self._arguments(point, move))[0]

    def _first_stage(self, transform: Any, point: Tuple) -> tuple[Abstract, ...]:
        """Trace what a derivative computes from the point alone, and return what it hands on."""
        first = self._stages(transform, self._inputs(point))[0]
        return point, Tuple(tuple(self._paste(first, self._arguments(point))))

    def _second_stage(self, transform: Any, prepared: Tuple, rest: list[Value]) -> list[Value]:
        point, shared = cast(tuple[Tuple, Tuple], prepared.items)
        second = self._stages(transform, self._inputs(point))[1]
        args = [*(operand(self._t, value) for value in shared.items), *rest]
        return self._paste(second, args[: len(second.body.params)])

    def for_pushing(self, point: Tuple) -> Abstract:
        return Tuple(self._first_stage(forward, point))

    def for_pulling(self, point: Tuple) -> Abstract:
        return Tuple(self._first_stage(reverse, point))

    def push(self, prepared: Tuple, d_last: Value, vector: Abstract) -> Abstract:
        point = cast(Tuple, prepared.items[0])
        pairs = zip([*self._parts(vector), d_last], self._inputs(point))
        args = self._arguments(point)
        tangents = [fitted(self._t, tangent, args[k]) for tangent, k in pairs]
        return Tuple(tuple(self._second_stage(forward, prepared, tangents)))

    def pull(self, prepared: Tuple, seed: Value) -> Abstract:
        t, point, count = self._t, cast(Tuple, prepared.items[0]), len(self._active)
        value, *gradients = self._second_stage(reverse, prepared, [seed])
        by_last = gradients[count] if gradients[count:] else t.apply(np.zeros_like, point.items[-1])
        return Tuple((value, by_last, t.apply(as_vector, Tuple(tuple(gradients[:count])))))

    def ties(self, point: Tuple, move: Abstract) -> Abstract:
        counted = counting(self._embedded.function, self._inputs(point, only_states=True))
        if not (counted.sites and enabled("ties")):
            return Const(0.0)
        counts = self._paste(counted.function, self._arguments(point, move))[1:]
        return self._t.reduce(operator.add, counts, Const(0.0))

    def may_jump(self, point: Tuple) -> Abstract:
        function = self._embedded.function
        varying = varying_values(function, self._inputs(point, only_states=True))
        steps = (op for op in calls_in(function.body) if _is_stepped(op))
        return Const(any(not varying.isdisjoint(variables(op.operands)) for op in steps))


def _is_stepped(op: Call) -> bool:
    """Tell whether a call's result may jump as its operands move, as a comparison's does."""
    if op.function in (*MEASURES, stop_gradient, np.zeros_like, np.empty_like, np.ones_like):
        return False
    return op.function in _STEPS or isinstance(find_rule(op.function), Constant)


# These two are traced, and called as they stand too. A complex number counts as two real ones.


def as_vector(parts: Sequence[Any]) -> Any:
    """Return the numbers in some arrays, in order."""
    flat = [np.zeros(0)]
    for part in parts:
        numbers = np.ravel(part)
        flat += [numbers.real, numbers.imag] if np.iscomplexobj(part) else [numbers]
    return np.concatenate(flat)


def parts_of(vector: Any, likes: Sequence[Any]) -> list[Any]:
    """Undo `as_vector`, for parts that are like these. The vector may go on after them."""
    parts, start = [], 0
    for like in likes:
        size = np.size(like)
        part = vector[start : start + size] if np.ndim(like) else vector[start]
        if np.iscomplexobj(like):
            start += size
            part = part + 1j * (vector[start : start + size] if np.ndim(like) else vector[start])
        parts.append(np.reshape(part, np.shape(like)) if np.ndim(like) > 1 else part)
        start += size
    return parts


@lru_cache(maxsize=16)
def _axes(count: int) -> Any:
    return np.eye(count + 1, count)


@lru_cache(maxsize=16)
def _scattered(count: int) -> Any:
    """Return numbers of modulus about one, with no pattern."""
    rng = np.random.default_rng(0)
    return rng.choice([-1.0, 1.0], count) * rng.uniform(0.5, 1, count)


class CompiledModel(Model):
    """A user's function as a solver's rule sees it, with compiled derivatives.

    Its directions are the axes of what is active, or else the one `direction` that is given.
    """

    def __init__(
        self,
        function: Embedded,
        leaves: Sequence[Any],
        starts: Sequence[Any],
        active_leaves: Places,
        active_starts: Places,
        direction: Any = None,
    ) -> None:
        self._function, self._leaves, self._active = function, leaves, active_leaves
        inputs = [leaves[k] for k in active_leaves] + [starts[k] for k in active_starts]
        are_floats = all(isinstance(value, float) for value in inputs)
        numbers = np.array(inputs) if are_floats else as_vector(inputs)
        self.has_axes, self._direction = direction is None, direction
        self.sizes = np.abs(numbers) + (numbers == 0) if self.has_axes else np.ones(1)
        self.mixture = _scattered(len(self.sizes)) * self.sizes
        self.move = self.mixture if self.has_axes else self.mixture[0] * direction
        self._start_sizes = [getattr(start, "size", 1) for start in starts]
        self._active_starts, self._count = active_starts, len(numbers)

    @cached_property
    def starts(self) -> Any:
        """They may be very many, so they are made only once an algorithm has taken the problem."""
        sizes, end = self._start_sizes, self._count
        starts = np.zeros((len(self.sizes), sum(sizes)))
        for k in reversed(self._active_starts):
            first, end = sum(sizes[:k]), end - sizes[k]
            block = starts[:, first : first + sizes[k]]
            if self.has_axes:
                np.fill_diagonal(block[end : end + sizes[k]], 1.0)
            else:
                block[0] = self._direction[end : end + sizes[k]]
        return starts

    @cached_property
    def vectors(self) -> Any:
        if not self.has_axes:
            return np.array([self._direction, np.zeros(len(self._direction))])
        if len(self.sizes) > MOST_AXES:
            raise CannotCompile(f"it varies with more than {MOST_AXES} numbers")
        return _axes(len(self.sizes))

    def run(self, algorithm: Callable[..., Any], *args: Any) -> Sequence[Any]:
        try:
            return self._function.run(algorithm, self._leaves, self._active, args)
        except (ArithmeticError, LookupError, RuntimeError, ValueError, AssertionError) as error:
            pass_on_interruption(error)  # the algorithm tries points that the solver did not
            raise CannotCompile(f"it raises {type(error).__name__}") from None
