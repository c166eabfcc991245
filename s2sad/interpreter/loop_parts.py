"""Takes a loop of untyped IR apart, so that any range of its iterations can be run alone."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from s2sad.ir import language
from s2sad.ir.cloning import clone_region
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Operation,
    Outlined,
    Region,
    Value,
    free_variables,
)


class LoopParts:
    """An outlined loop taken apart: its header, one iteration, and a stretch of iterations.

    The iterable is a tree of calls of `zip` and `enumerate`, whose `sources` have to be ranges or
    arrays. The header gives those, the loop's first condition and state, and all that it `reads`.
    """

    def __init__(self, function: Function) -> None:
        *header, loop = function.body.operations
        assert isinstance(loop, Loop)
        self.loop, self._function = loop, function
        self._makers = {op.results[0]: op for op in header if op.results}
        self._combining: dict[Value, tuple[str, Call]] = {}
        self.names: list[tuple[int, str]] = []  # a function among the inputs, and its global
        self.sources = list(self._sources_of(loop.iterable)) if loop.iterable else []

        dropped = {call for _, call in self._combining.values()}
        made = (value for op in header if op not in dropped for value in op.results)
        wanted = {*free_variables(loop.body), *function.body.results}
        self.reads = [*function.body.params, *(value for value in made if value in wanted)]
        given = [*self.sources, loop.condition, *loop.initial, *self.reads]
        kept = [op for op in header if op not in dropped]
        self.header = self._outlined(Region(function.body.params, kept, given))
        self.stretch = cache(self._new_stretch)

    def _sources_of(self, value: Value) -> Iterator[Value]:
        op = self._makers.get(value)
        if not isinstance(op, Call) or (lookup := self._global_called(op)) is None:
            yield value
            return
        self._combining[value] = lookup[1], op
        self.names.append(lookup)
        for arg in op.args:
            yield from self._sources_of(arg)

    def _global_called(self, op: Call) -> tuple[int, str] | None:
        """Return how a plain call finds `zip` or `enumerate`, if it calls one of those."""
        lookup, params = self._makers.get(op.callee), self._function.body.params
        if not (isinstance(lookup, Call) and lookup.function is language.load_global):
            return None
        function, name = lookup.args[0], getattr(lookup.args[1], "value", None)
        is_plain = (name == "zip" and op.args) or (name == "enumerate" and len(op.args) == 1)
        return (params.index(function), str(name)) if is_plain and not op.keywords else None

    def results(self, reads: Sequence[Any], state: Sequence[Any]) -> tuple[Any, ...]:
        """Return what the outlined loop gives, from its last state."""
        known = dict(zip((*self.reads, *self.loop.results), (*reads, *state)))
        return tuple(known[value] for value in self._function.body.results)

    def _outlined(self, body: Region) -> Outlined:
        function = self._function
        return Outlined(Function(function.name, clone_region(body, {}), None, function.position))

    def _step(self, are_ranges: tuple[bool, ...]) -> tuple[list[Value], Region]:
        """Return what stands for the sources, and the body with the number of its iteration."""
        loop, number, kinds = self.loop, Value(name="k"), iter(are_ranges)
        params: list[Value] = []
        operations: list[Operation] = []

        def call(function: Any, *args: Value) -> Value:
            op = Call(Const(function), list(args), results=[Value()], position=loop.position)
            operations.append(op)
            return op.results[0]

        def item_of(value: Value) -> Value:
            if value in self._combining:
                name, op = self._combining[value]
                first = [number] if name == "enumerate" else []
                return call(language.build_tuple, *first, *map(item_of, op.args))
            if next(kinds):
                params.extend([start := Value(name="start"), step := Value(name="step")])
                return call(operator.add, start, call(operator.mul, step, number))
            params.append(array := Value(name=value.name))
            return call(operator.getitem, array, number)

        copies = {loop.item: item_of(loop.iterable) if loop.iterable else Const(None)}
        body = clone_region(Region(loop.state, loop.body.operations, loop.body.results), copies)
        return params, Region([number, *body.params], operations + body.operations, body.results)

    def _new_stretch(self, are_ranges: tuple[bool, ...]) -> Outlined:
        """Return a function from `*reads, *sources, first, end, *state` to `condition, *state`."""
        (sources, body), position = self._step(are_ranges), self.loop.position
        bounds, state = [Value(name="first"), Value(name="end")], _like(self.loop.state)
        span = Call(Const(range), bounds, results=[Value()], position=position)
        body.params.insert(1, Value(name="goes_on"))
        body.results.insert(1, body.results[0])
        results = [Value(name="goes_on"), *_like(state)]
        loop = Loop(span.results[0], Const(True), [Const(True), *state], body, results=results)
        loop.position = position
        return self._outlined(
            Region([*self.reads, *sources, *bounds, *state], [span, loop], results)
        )

    def iteration(self, are_ranges: tuple[bool, ...]) -> Function:
        """Return one iteration to interpret. It takes `*reads, *sources, number, *state`."""
        sources, body = self._step(are_ranges)
        pack = Call(Const(language.build_tuple), body.results, results=[Value()])
        pack.position = self.loop.position
        params = [Value(name="function"), *self.reads, *sources, *body.params]
        return self._outlined(Region(params, [*body.operations, pack], pack.results)).function


def _like(values: Sequence[Value]) -> list[Value]:
    return [Value(name=value.name) for value in values]
