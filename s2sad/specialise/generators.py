"""Loops over generators. The generator is inlined, with the loop's body in place of each yield.

If the loop ends early, a jump skips the rest of the generator, which may therefore be infinite.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import CellType
from typing import TYPE_CHECKING, Any

from s2sad import frontend
from s2sad.ir.nodes import Const, Value
from s2sad.specialise import control, exceptions, jumps, traced, traps
from s2sad.specialise.control import Step
from s2sad.specialise.handlers import handles
from s2sad.specialise.records import field_of, set_field
from s2sad.specialise.values import (
    CONTENTS,
    NONE,
    PAUSE,
    Abstract,
    Generator,
    Items,
    Tuple,
    is_same,
)
from s2sad.support.errors import Position

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Frame, Tracer

_NO = Const(False)


def consume(t: Tracer, iterator: Items | Generator) -> None:
    """Note that an iterator is started, which it can be only once."""
    if iterator.depth is not None:
        is_advanced = isinstance(iterator, Generator) and t.heap[iterator.state][PAUSE] is not NONE
        if iterator.depth != t.loop_depth or iterator in t.consumed or is_advanced:
            t.give_up("an iterator is used in more than one place")
        t.consumed += (iterator,)


def remaining(t: Tracer, items: Items) -> Items:
    """Start on the items of an iterator that `next` has not taken."""
    consume(t, items)
    taken = field_of(t, items.state, PAUSE) if items.state else Const(0)
    if is_same(taken, Const(0)):
        return replace(items, state=None)
    return Items(
        lambda: t.compute(operator.sub, items.length(), taken),
        lambda k: items.get(t.compute(operator.add, k, taken)),
        None if items.bound is None else items.bound - getattr(taken, "value", 0),
        depth=items.depth,
    )


def collected(t: Tracer, source: Generator) -> list[Abstract]:
    """Return all the items of a generator, whose number has to be known."""
    items: list[Abstract] = []
    region = t.region
    consume(t, source)

    def collect(item: Abstract) -> None:
        if t.region is not region:
            t.give_up("the number of items that a generator yields is not known")
        items.append(item)

    t.inline(source.function, source.args, source.is_rule, collect)
    return items


def drive(
    t: Tracer, frame: Frame, source: Generator, initial: list[Abstract], step: Step
) -> list[Abstract]:
    """Trace a loop of `frame` over a generator, and return its final state, which sits in cells."""
    consume(t, source)
    cells = [t.new_record(CellType, {CONTENTS: value}) for value in initial]
    position, stop = t.position, jumps.Target(t, takes_exceptions=False)

    closing = t.new_record(CellType, {CONTENTS: _NO})

    def close() -> list[Abstract]:
        """Throw what Python throws into a generator that it collects, to run its clean-up."""
        assert t.target is not None
        set_field(t, closing, CONTENTS, Const(True))
        t.target.jump(t, exceptions.new(t, GeneratorExit))
        return []

    def on_yield(item: Abstract) -> None:
        resumed, t.position = t.position, position
        if (is_closing := field_of(t, closing, CONTENTS)) is not _NO:
            traps.require(t, t.compute(operator.not_, is_closing), "a generator will not close")
        with jumps.towards(t, frame.target):
            goes_on, *state = step(item, [field_of(t, cell, CONTENTS) for cell in cells])
        for cell, value in zip(cells, state):
            set_field(t, cell, CONTENTS, value)
        if not (isinstance(goes_on, Const) and goes_on.value):
            ends = t.compute(operator.not_, goes_on)
            if t.target is stop:
                stop.jump_if(t, ends)
            elif t.target is not None and _is_in_the_header(source, position):
                control.branch(t, ends, close, list)
            else:
                t.give_up("a loop ends early while its generator is in a try or with statement")
        t.position = resumed

    with jumps.towards(t, stop):
        t.inline(source.function, source.args, source.is_rule, on_yield, stop)
    return [field_of(t, cell, CONTENTS) for cell in cells]


def _is_in_the_header(source: Generator, loop: Position | None) -> bool:
    """Tell whether only its loop can refer to a generator, so that it ends with the loop."""
    if (call := source.position) is None or loop is None or ":=" in call.statement:
        return False
    return call == loop or (loop.function == "<genexpr>" and call == loop.caller)


def delegate(t: Tracer, frame: Frame, iterable: Abstract) -> None:
    """Trace `yield from iterable`."""
    function = frontend.lower(traced.each_item.__code__)
    t.inline(
        function, [t.inputs.fixed(traced.each_item), iterable], True, frame.on_yield, frame.target
    )


def zipped(t: Tracer, columns: Sequence[Abstract]) -> Abstract:
    """Trace `zip` of iterables among which is a generator. That one drives the loop."""
    k = next(k for k, column in enumerate(columns) if isinstance(column, Generator))
    before, source, after = columns[:k], columns[k], columns[k + 1 :]
    if any(isinstance(column, Generator) for column in after):
        return t.apply(_zip_pulling, zipped(t, columns[:-1]), columns[-1])
    head, tail = (t.apply(zip, *part) if part else NONE for part in (before, after))
    return t.apply(_zip_around, head, source, tail)


def _count(rows: Any) -> int:
    """Stand for the length of an iterator that has its items by number."""
    raise NotImplementedError


def _row(rows: Any, k: int) -> tuple[Any, ...]:
    """Stand for one of those items."""
    raise NotImplementedError


@handles(_count)
def _trace_count(t: Tracer, rows: Items) -> Abstract:
    return rows.length()


@handles(_row)
def _trace_row(t: Tracer, rows: Items | Const, k: Value) -> Abstract:
    return rows.get(k) if isinstance(rows, Items) else Tuple(())


# What follows is traced, not run.


def _zip_around(before: Any, source: Any, after: Any) -> Iterator[tuple[Any, ...]]:
    """Yield as `zip` does: ask from left to right, and stop at the first that has no more."""
    if before is None or _count(before) > 0:
        k, head = 0, _row(before, 0)
        for item in source:
            if after is not None and k >= _count(after):
                break
            yield (*head, item, *_row(after, k))
            k += 1  # noqa: SIM113  # enumerate would be one more generator
            if before is not None:
                if k >= _count(before):
                    break
                head = _row(before, k)


def _zip_pulling(rows: Any, last: Any) -> Iterator[tuple[Any, ...]]:
    for row in rows:
        try:
            item = next(last)
        except StopIteration:
            break
        yield (*row, item)
