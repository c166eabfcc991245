"""A user's function and its derivative, compiled into the algorithm of a rule.

The rule of a solver finds derivatives with an algorithm of its own, such as an integrator, which
is plain Python. That is traced with the typed IR of the user's function in the place of each call,
so the two become one kernel.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from s2sad.autodiff import Request, forward
from s2sad.autodiff.slopes import fitted
from s2sad.compile.tiering import Runner
from s2sad.compile.ties.counting import counting
from s2sad.ir.nodes import Const, Function, Region, Value
from s2sad.ir.types import type_of
from s2sad.passes import optimise
from s2sad.passes.deferred import pasted
from s2sad.rules.embedded import Model
from s2sad.specialise import Environment, Tracer
from s2sad.specialise.handlers import HANDLERS
from s2sad.specialise.numeric import operand
from s2sad.specialise.records import sequence_items
from s2sad.specialise.reserving import place_reservations
from s2sad.specialise.values import Abstract, Tuple, is_array
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import declining_on_failure, pass_on_interruption
from s2sad.support.recursion import with_deep_stack
from s2sad.support.switches import enabled

Places = tuple[int, ...]
Shapes = tuple[tuple[int, ...], ...]
Prepare = Callable[[Function, Sequence[int]], Function]
MOST_DIRECTIONS = 1000


class Embedded:
    """A function of a *point* and of *leaves*, which has one result and no effects.

    `point` gives, for the place of a parameter, its place in the point. The last part may vary.
    `prepare` is applied to the function and the places of what varies, before forward mode.
    """

    def __init__(
        self, function: Function, environment: Environment, point: dict[int, int], prepare: Prepare
    ) -> None:
        self._function, self._environment, self._prepare = function, environment, prepare
        self._point = point
        self._leaves = [k for k in range(len(function.body.params)) if k not in point]
        self._kernels: dict[Any, Runner | CannotCompile] = {}

    def run(
        self,
        algorithm: Callable[..., Any],
        leaves: Sequence[Any],
        tangents: dict[int, Any],
        args: Sequence[Any],
    ) -> Sequence[Any]:
        """Call `algorithm(push, ties, *args)` as a kernel; see `rules.embedded.Model`.

        `tangents` has, for the place of each active leaf, its tangent in each direction.
        """
        key = algorithm, *tangents
        given = *leaves, *tangents.values(), *args
        if key not in self._kernels:
            try:
                traced = self._traced(algorithm, (*tangents,), given)
                self._kernels[key] = Runner(traced, "auto", guarded=True).hot()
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
        leaves, count = dict(zip(self._leaves, params)), len(self._leaves)
        tangents, args = params[count : count + len(active)], params[count + len(active) :]

        def bound(point: Sequence[Abstract]) -> list[Value]:
            known = leaves | {k: operand(t, point[place]) for k, place in self._point.items()}
            return [known.get(k, param) for k, param in enumerate(function.body.params)]

        def varied(point: Sequence[Abstract]) -> list[int]:
            last = (k for k, place in self._point.items() if place == len(point) - 1)
            return [*(self._leaves[k] for k in active), *last]

        def push(_: Tracer, args: list[Abstract], keywords: Any) -> Abstract:
            *point, d_last, direction = args
            inputs, values = varied(point), bound(point)
            if (key := len(point)) not in pushed:
                ready = self._prepare(function, inputs)
                made = forward(ready, Request(inputs, [0]), self._environment)
                pushed[key] = optimise(made.function)
            moves = [t.compute(operator.getitem, each, direction) for each in tangents]
            pairs = zip([*moves, operand(t, d_last)], inputs)
            values += [fitted(t, move, values[k]) for move, k in pairs]
            return Tuple(tuple(_paste(t, pushed[key], values)))

        def ties(_: Tracer, point: list[Abstract], keywords: Any) -> Abstract:
            counted = counting(function, varied(point) if is_array(point[-1]) else varied(()))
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


class Directions:
    """The numbers in some inputs as one vector, and the tangents of the inputs along vectors."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self.shapes, sizes = shapes, list(map(math.prod, shapes))
        self.size, self._bounds = sum(sizes), list(pairwise(accumulate(sizes, initial=0)))

    def split(self, flat: Any) -> list[Any]:
        """Cut the last axis of an array into a part for each input."""
        parts = zip(self._bounds, self.shapes)
        return [flat[..., i:j].reshape(flat.shape[:-1] + shape)[()] for (i, j), shape in parts]

    def tangents(self, vectors: Any) -> list[Any]:
        """Return each input's tangents along these vectors, and then along zero."""
        padded = np.concatenate((vectors, np.zeros((1, self.size))))
        return list(map(np.ascontiguousarray, self.split(padded)))


def flattened_all(parts: Sequence[Any]) -> Any:
    return np.concatenate([np.ravel(part) for part in parts])


def _along(
    shapes: Shapes, active: Places, start_sizes: Places, vectors: Any = None
) -> tuple[list[Any], Any]:
    """Return the tangents of the leaves, and those of all the starts, of which some are active."""
    directions = Directions(shapes)
    if vectors is None and directions.size > MOST_DIRECTIONS:
        raise CannotCompile(f"it varies with more than {MOST_DIRECTIONS} numbers")
    tangents = directions.tangents(np.eye(directions.size) if vectors is None else vectors)
    count, rows = len(shapes) - len(active), len(tangents[0])
    blocks = [np.zeros((rows, size)) for size in start_sizes]
    for k, tangent in zip(active, tangents[count:]):
        blocks[k] = tangent.reshape(rows, -1)
    return tangents[:count], np.concatenate(blocks, axis=1)[:-1]


_along_axes = lru_cache(maxsize=16)(_along)


class CompiledModel(Model):
    """Its directions are the rows of `vectors` or, by default, the axes of what is active."""

    def __init__(
        self,
        function: Embedded,
        leaves: Sequence[Any],
        starts: Sequence[Any],
        active_leaves: Places,
        active_starts: Places,
        vectors: Any = None,
    ) -> None:
        inputs = [leaves[k] for k in active_leaves] + [starts[k] for k in active_starts]
        shapes = tuple([getattr(value, "shape", ()) for value in inputs])
        key = shapes, active_starts, tuple([getattr(start, "size", 1) for start in starts])
        if vectors is None:
            tangents, self.starts = _along_axes(*key)
            self.sizes = np.abs(flattened_all(inputs) if any(shapes) else inputs)
            self.sizes[self.sizes == 0] = 1.0
        else:
            (tangents, self.starts), self.sizes = _along(*key, vectors), np.ones(len(vectors))
        self._given = leaves, dict(zip(active_leaves, tangents))
        self._function = function

    def run(self, algorithm: Callable[..., Any], *args: Any) -> Sequence[Any]:
        try:
            return self._function.run(algorithm, *self._given, args)
        except (ArithmeticError, LookupError, RuntimeError, ValueError, AssertionError) as error:
            pass_on_interruption(error)  # the algorithm tries points that the solver did not
            raise CannotCompile(f"it raises {type(error).__name__}") from None
