"""Generators that are advanced one item at a time, by `next` or as context managers.

A paused generator is a record of the yield at which it stands, and of the values that it will
read. Branches and loops merge that like any other. Each advance traces every way from there to
the next yield. One that would go round a loop without yielding is a trap.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import add, lt
from types import GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple

from s2sad.ir import language
from s2sad.ir.nodes import (
    Call,
    Const,
    If,
    Loop,
    Operation,
    Region,
    Try,
    Value,
    free_variables,
    reads,
    walk,
)
from s2sad.specialise import control, exceptions, jumps, traps
from s2sad.specialise.handlers import handles
from s2sad.specialise.iteration import as_condition, items_of
from s2sad.specialise.objects import has_method, special_method
from s2sad.specialise.values import (
    NONE,
    ONE,
    PAUSE,
    ZERO,
    Abstract,
    Choice,
    Generator,
    Items,
    Record,
    describe,
    is_same,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Frame, Tracer

_FINISHED = Const(StopIteration)
_NO_MORE = "an iterator has no more items"


class _Level(NamedTuple):
    """The operation that comes next in one region, which `owner` encloses."""

    owner: Operation | None
    region: Region
    place: int


Place = tuple[_Level, ...]  # outermost first


def _has_yield(op: Operation) -> bool:
    return language.yields(walk(Region([], [op])))


def _may_throw_on(op: Operation, place: Place) -> bool:
    """Tell whether this is a branch of a handler that decides if the exception goes on."""
    is_handling = any(isinstance(o, Try) and region is o.handler for o, region, _ in place)
    calls = (each.function for each in walk(Region([], [op])) if isinstance(each, Call))
    return is_handling and isinstance(op, If) and language.throw in calls


def _place_of(target: Operation, region: Region, owner: Operation | None = None) -> Place:
    for k, op in enumerate(region.operations):
        inner = (place for each in op.regions if (place := _place_of(target, each, op)))
        if (rest := next(inner, ())) or op is target:
            return _Level(owner, region, k), *rest
    return ()


def _next_to(place: Place) -> Place:
    return *place[:-1], place[-1]._replace(place=place[-1].place + 1)


def _live_at(place: Place) -> Iterator[Any]:
    """Yield the values that may be read later on. A `for` loop stands for its own counter."""
    read: set[Value | None] = set()
    for owner, region, k in reversed(place):
        read.update(region.results, *map(reads, region.operations[k + 1 :]))
        made = (*region.params, *(value for op in region.operations[:k] for value in op.results))
        yield from (value for value in made if value in read)
        if isinstance(owner, Try):
            read.update(free_variables(owner.handler))
        elif isinstance(owner, Loop):
            read.update(free_variables(owner.body), [owner.iterable])
            yield from [owner] if owner.iterable else []


class _Advance:
    """One advance of a generator. Each of its ways gives the item, or what `on_end` does."""

    def __init__(
        self, t: Tracer, source: Generator, on_end: Callable[[], Abstract], sent: Abstract
    ) -> None:
        self.t, self.source, self.on_end, self.sent = t, source, on_end, sent

    def start(self, frame: Frame, state: Abstract, error: Abstract | None) -> list[Abstract]:
        """Resume the generator from a state. `error` is thrown into it where it stands."""
        t, body = self.t, self.source.function.body
        if isinstance(state, Choice):
            sides = (partial(self.start, frame, side, error) for side in (state.yes, state.no))
            return control.branch(t, state.flag, *sides)
        frame = replace(frame, values={})
        if isinstance(state, Record):
            (op, _), *values = t.heap[state].items()
            frame.values.update([*values, *((result, self.sent) for result in op.results)])
            place = _place_of(op, body)
            return self._raise(frame, place, error) if error else self._go(frame, _next_to(place))
        if error:
            return self._raise(frame, (), error)
        if state is _FINISHED:
            return [self.on_end()]
        if not is_same(self.sent, NONE):
            traps.leave(t, "a value is sent to a generator that has not started")
        frame.bind(body.params, self.source.args)
        return self._go(frame, (_Level(None, body, 0),))

    def _go(self, frame: Frame, place: Place, laps: tuple[Loop, ...] = ()) -> list[Abstract]:
        """Trace on to the next yield. `laps` are the loops of which an iteration has begun."""
        frame = replace(frame, values=dict(frame.values))
        while True:
            owner, region, k = place[-1]
            if k == len(region.operations):
                results = [frame.get(value) for value in region.results]
                if owner is None:
                    self._pause(_FINISHED)
                    return [self.on_end()]
                if isinstance(owner, Loop):
                    return self._iterate(frame, place[:-1], owner, results, laps)
                frame.bind(owner.results, results)
                place = _next_to(place[:-1])
            elif _has_yield(op := region.operations[k]) or _may_throw_on(op, place):
                return self._enter(frame, place, op, laps)
            elif error := self._trace(frame, op):
                return self._raise(frame, place, error, laps)
            else:
                place = _next_to(place)

    def _trace(self, frame: Frame, op: Operation) -> Abstract | None:
        """Return the exception that an operation is sure to raise, if any."""
        try:
            with jumps.towards(self.t, jumps.Target(self.t, takes_exceptions=True)):
                self.t.trace_operation(frame, op)
        except jumps.Raised as raised:
            return raised.error
        return None

    def _enter(
        self, frame: Frame, place: Place, op: Operation, laps: tuple[Loop, ...]
    ) -> list[Abstract]:
        t = self.t
        if isinstance(op, If):
            arms = (partial(self._go, frame, (*place, _Level(op, r, 0)), laps) for r in op.regions)
            return control.branch(t, as_condition(t, frame.get(op.condition)), *arms)
        if isinstance(op, Loop):
            frame.values.pop(op, None)  # type: ignore[call-overload]
            initial = [frame.get(value) for value in (op.condition, *op.initial)]
            return self._iterate(frame, place, op, initial, laps)
        if isinstance(op, Try):
            traps.expect_exceptions(t, exceptions.HAS_TRY)
            return self._go(frame, (*place, _Level(op, op.body, 0)), laps)
        assert isinstance(op, Call)
        if op.function is not language.yield_value:
            t.give_up("a generator that is advanced step by step has a yield from")
        fields = {op: NONE} | {key: frame.values[key] for key in _live_at(place)}
        self._pause(t.new_record(GeneratorType, fields))
        return [frame.get(op.args[0])]

    def _iterate(
        self, frame: Frame, place: Place, op: Loop, given: list[Abstract], laps: tuple[Loop, ...]
    ) -> list[Abstract]:
        """Begin an iteration or leave the loop. `given` are its condition and then its state."""
        t, (condition, *state) = self.t, given
        values: dict[Any, Any] = frame.values

        def leave() -> list[Abstract]:
            after = replace(frame, values=dict(values))
            after.bind(op.results, state)
            return self._go(after, _next_to(place), laps)

        def begin(item: Callable[[], Abstract], counter: dict[Any, Abstract]) -> list[Abstract]:
            if op in laps:
                traps.leave(t, "a generator that is advanced step by step skips an iteration")
            inside = replace(frame, values=values | counter)
            inside.bind(op.body.params, [item(), *state])
            return self._go(inside, (*place, _Level(op, op.body, 0)), (*laps, op))

        def take() -> list[Abstract]:
            if op.iterable is None:
                return begin(lambda: NONE, {})
            if isinstance(iterable := frame.get(op.iterable), Generator | Items):
                t.give_up("a generator that is advanced step by step loops over an iterator")
            items, k = items_of(t, iterable), values.get(op, ZERO)
            more = partial(begin, partial(items.get, k), {op: t.compute(add, k, ONE)})
            return control.branch(t, t.compute(lt, k, items.length()), more, leave)

        return control.branch(t, as_condition(t, condition), take, leave)

    def _raise(
        self, frame: Frame, place: Place, error: Abstract, laps: tuple[Loop, ...] = ()
    ) -> list[Abstract]:
        """Go to the handler of the innermost `try`. If there is none, the caller gets the error."""
        for k, (owner, region, _) in reversed(list(enumerate(place))):
            if isinstance(owner, Try) and region is owner.body:
                frame.bind(owner.handler.params, [error])
                return self._go(frame, (*place[:k], _Level(owner, owner.handler, 0)), laps)
        self._pause(_FINISHED)
        return [self.t.apply(language.throw, error)]

    def _pause(self, state: Abstract) -> None:
        self.t.heap[self.source.state] = {PAUSE: state}


def _advance(
    t: Tracer,
    source: Generator,
    on_end: Callable[[], Abstract],
    error: Abstract | None = None,
    sent: Abstract = NONE,
) -> Abstract:
    """Return the next item, or what `on_end` traces if there is none."""
    from s2sad.specialise.tracer import Frame

    if source in t.consumed:
        t.give_up("an iterator is used in more than one place")
    position, in_rule = t.position, t.in_rule
    frame = Frame(source.function, position, source.is_rule)
    try:
        return _Advance(t, source, on_end, sent).start(frame, t.heap[source.state][PAUSE], error)[0]
    finally:
        t.position, t.in_rule = position, in_rule


@handles(next)
def _next(t: Tracer, source: Abstract, default: Abstract | None = None, /) -> Abstract:
    target = jumps.direct_target(t, next)

    def on_end() -> Abstract:
        if default or target is None:
            return default or traps.leave(t, _NO_MORE)
        return jumps.landing(t, target, partial(exceptions.fail, t, StopIteration, (), _NO_MORE))

    if isinstance(source, Items) and source.state and source not in t.consumed:
        return _take(t, source, source.state, on_end)
    if isinstance(source, Record) and has_method(source, "__next__") and not (default or target):
        return t.call(special_method(t, source, "__next__"), [], {})
    if not isinstance(source, Generator):
        t.give_up(f"it asks for the next item of {describe(source)}")
    is_built_on_others = source.is_rule and any(type(arg) is Generator for arg in source.args)
    is_a_search = source.function.name == "<genexpr>" or is_built_on_others
    if is_a_search and source.depth == t.loop_depth:
        return t.apply(_first, source, *filter(None, [default]))
    return _advance(t, source, on_end)


def _take(t: Tracer, items: Items, state: Record, on_end: Callable[[], Abstract]) -> Abstract:
    k = t.heap[state][PAUSE]
    assert isinstance(k, Value)

    def take() -> list[Abstract]:
        t.heap[state] = {PAUSE: t.compute(add, k, ONE)}
        return [items.get(k)]

    return control.branch(t, t.compute(lt, k, items.length()), take, lambda: [on_end()])[0]


@handles(GeneratorType.send, moves=True)
def _send(t: Tracer, source: Abstract, value: Abstract) -> Abstract:
    if not isinstance(source, Generator):
        t.give_up(f"it sends a value to {describe(source)}")
    on_end = partial(traps.leave, t, _NO_MORE)
    return _advance(t, source, on_end, sent=value)


def _first(items: Any, *default: Any) -> Any:
    for item in items:
        return item
    if default:
        return default[0]
    return _exhausted()


def _exhausted() -> Any:
    """Stand for raising `StopIteration`, which a generator around it would turn into another."""


@handles(_exhausted)
def _trace_exhausted(t: Tracer) -> Abstract:
    traps.leave(t, _NO_MORE)


class _Managed:
    """What a function under `contextlib.contextmanager` returns. This is traced, not run."""

    generator: Any

    def __enter__(self) -> Any:
        return _start(self.generator)

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> bool:
        _finish(self.generator, error)
        return error is not None


def _start(generator: Any) -> Any:
    """Stand for running a context manager's generator up to its yield."""


def _finish(generator: Any, error: BaseException | None) -> None:
    """Stand for running the rest of it, with the exception if there is one."""


@handles(contextlib._GeneratorContextManager)
def _manage(t: Tracer, function: Abstract, args: Abstract, keywords: Abstract) -> Abstract:
    if not isinstance(source := t.apply(language.apply, function, args, keywords), Generator):
        t.give_up("a context manager is not made from a generator")
    return t.new_record(_Managed, {"generator": source})


@handles(_start)
def _trace_start(t: Tracer, source: Generator) -> Abstract:
    if t.heap[source.state][PAUSE] is not NONE:
        t.give_up("a context manager is entered twice")
    return _advance(t, source, partial(traps.leave, t, "a context manager does not yield"))


@handles(_finish)
def _trace_finish(t: Tracer, source: Generator, error: Abstract) -> Abstract:
    thrown = None if is_same(error, NONE) else error
    if _advance(t, source, lambda: _FINISHED, thrown) is not _FINISHED:
        t.give_up("a context manager may yield twice")
    return NONE
