"""Iterables and loops. A loop stays a loop where it can; `unrolling` has the exceptions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from types import CellType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir import language
from s2sad.ir.nodes import Const, Loop, Region, Undefined, Value, is_const, range_bounds, walk
from s2sad.ir.types import BOOL, INT, RANGE, Array, Shape
from s2sad.runtime.checkpoints import call_checkpointed, checkpoint
from s2sad.specialise import (
    characters,
    control,
    generators,
    growth,
    jumps,
    peeling,
    series,
    tables,
    traps,
    views,
)
from s2sad.specialise.control import Step
from s2sad.specialise.handlers import handles
from s2sad.specialise.inputs import MOST_ITEMS, is_plain_namedtuple
from s2sad.specialise.objects import has_method, special_method
from s2sad.specialise.opaque import loops as opaque
from s2sad.specialise.records import (
    VARIES,
    constant_of,
    is_series,
    new_list,
    require_constant,
)
from s2sad.specialise.text import throw_new
from s2sad.specialise.values import (
    NONE,
    ONE,
    PAUSE,
    ZERO,
    Abstract,
    Choice,
    Closure,
    Generator,
    Items,
    Partial,
    Record,
    Text,
    Tuple,
    describe,
    is_array,
    is_dict_subclass,
    is_integer,
    is_same,
    lift,
)
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Frame, Tracer

MOST_UNROLLED = 32


def as_condition(t: Tracer, value: Abstract) -> Value:
    if isinstance(value, Undefined):
        return Const(False)
    if isinstance(value, Value) and value.type == BOOL:
        return value
    return t.compute(operator.truth, value)


def listed(t: Tracer, items: list[Abstract]) -> Items:
    return Items(lambda: Const(len(items)), partial(tables.item_of_loop, t, items), len(items))


def _plus(t: Tracer, a: Value, b: Value) -> Value:
    return b if is_const(a, 0) else a if is_const(b, 0) else t.compute(operator.add, a, b)


def _range_items(t: Tracer, span: tuple[Value, ...]) -> Items:
    start, stop, step = span

    def length() -> Value:
        if (known := constant_of(t, Tuple(span, range))) is not VARIES:
            return Const(len(known))
        return t.emit(len, INT, _emit_range(t, span))

    def get(k: Value) -> Value:
        return _plus(t, start, k if is_const(step, 1) else t.compute(operator.mul, step, k))

    return Items(length, get, span=span)


def _emit_range(t: Tracer, span: tuple[Value, ...]) -> Value:
    start, stop, step = span
    shortest = span if not is_const(step, 1) else (stop,) if is_const(start, 0) else (start, stop)
    return t.emit(range, RANGE, *shortest)


def items_of(t: Tracer, value: Abstract) -> Items:
    """Start to iterate over a value. An iterator can be started once only."""
    match value:
        case Items():
            return generators.remaining(t, value)
        case Tuple(items, cls) if cls is range:
            start, stop, step = (item for item in items if isinstance(item, Value))
            known = constant_of(t, step, pin=True)
            return _range_items(t, (start, stop, step if known is VARIES else Const(known)))
        case Tuple(items, cls) if cls is not slice:
            return listed(t, list(items))
        case Record() if is_series(t, value):
            return series.items(t, value)
        case Record(cls, source) if cls is dict and source and len(source.example) > MOST_ITEMS:
            return items_of(t, t.apply(dict.keys, value))
        case Record(cls) if cls in (list, dict):
            return views.of_record(t, dict.values if cls is list else dict.keys, value)
        case Value(type=Shape(ndim=int(ndim))):
            return Items(lambda: Const(ndim), partial(t.apply, operator.getitem, value), ndim)
        case Value(type=Array(ndim=ndim)) if ndim != 0:
            length = t.compute(len, value)
            return Items(lambda: length, partial(t.apply, operator.getitem, value))
        case Text():
            return characters.items(t, value)
        case Const(value=str() | range() as known):
            if isinstance(known, str):
                characters.note_loop(t, known)
            if len(known) <= MOST_UNROLLED:
                return listed(t, [lift(item) for item in known])
        case Generator():
            return listed(t, generators.collected(t, value))
        case Record() if (iterator := iterator_of(t, value)) is not value:
            return items_of(t, iterator)
    if is_same(value, NONE) and t.facts:  # a reference that may be None
        throw_new(t, TypeError, "'NoneType' object is not iterable")
    t.give_up(f"it iterates over {describe(value)}")


def iterator_of(t: Tracer, value: Abstract) -> Abstract:
    """Call the `__iter__` of the user's class, if there is one. Other values stay as they are."""
    if not isinstance(value, Record):
        return value
    if has_method(value, "__iter__") or is_dict_subclass(value.cls):
        value = t.call(special_method(t, value, "__iter__"), [], {})
    return t.apply(_advancing, value) if has_method(value, "__next__") else value


def _advancing(iterator: Any) -> Any:
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            break
        yield item


def all_items(t: Tracer, value: Abstract) -> list[Abstract]:
    """Return the items of an iterable whose length is known."""
    items = items_of(t, value)
    length = items.length()
    if not isinstance(length, Const) and items.bound is not None and t.exits.is_allowed:
        is_whole = t.compute(operator.eq, length, length := Const(items.bound))
        traps.require(t, is_whole, "zip is given an array that is shorter than its sequence")
    if not isinstance(length, Const) or (items.bound is None and length.value > MOST_UNROLLED):
        t.give_up(f"{describe(value)} is taken apart, and its length is not a small constant")
    return [items.get(Const(k)) for k in range(length.value)]


@handles(range)
def _range(t: Tracer, *args: Abstract) -> Abstract:
    if not 1 <= len(args) <= 3 or not all(map(is_integer, args)):
        t.give_up("range is not given one to three integers")
    start, stop, step = range_bounds([arg for arg in args if isinstance(arg, Value)])
    # Items are computed from these two, and must not wrap round as NumPy's integers do.
    start, step = (v if v.type == INT else t.compute(int, v) for v in (start, step))
    return Tuple((start, stop, step), range)


@handles(iter)
def _iter(t: Tracer, value: Abstract) -> Abstract:
    if isinstance(value := iterator_of(t, value), Generator):
        return value
    if isinstance(value, Items) and value.state:
        return value
    state = t.new_record(CellType, {PAUSE: ZERO})
    return replace(items_of(t, value), depth=t.loop_depth, state=state)


@handles(checkpoint)
def _checkpoint(t: Tracer, target: Abstract) -> Abstract:
    if isinstance(target, Closure | Partial):
        return Partial(t.inputs.fixed(call_checkpointed), (target,))
    return replace(items_of(t, target), depth=t.loop_depth, checkpointed=True)


@handles(reversed)
def _reversed(t: Tracer, value: Abstract) -> Abstract:
    if has_method(value, "__reversed__"):
        assert isinstance(value, Record | Tuple)
        return t.call(special_method(t, value, "__reversed__"), [], {})
    if has_method(value, "__iter__"):
        t.give_up(f"it reverses {describe(value)}")
    items = items_of(t, value)

    def get(k: Value) -> Abstract:
        last = t.compute(operator.sub, items.length(), ONE)
        return items.get(t.compute(operator.sub, last, k))

    return replace(items, get=get, reverse=not items.reverse, depth=t.loop_depth)


@handles(enumerate)
def _enumerate(t: Tracer, iterable: Abstract, start: Abstract = ZERO) -> Abstract:
    if not (isinstance(start, Value) and start.type == INT):
        t.give_up("enumerate does not start at an int")
    if isinstance(iterable := iterator_of(t, iterable), Generator):
        return t.apply(_numbered, iterable, start)
    items = items_of(t, iterable)
    return Items(
        items.length,
        lambda k: Tuple((_plus(t, k, start), items.get(k))),
        items.bound,
        depth=t.loop_depth,
        checkpointed=items.checkpointed,
    )


def _numbered(iterable: Any, count: int) -> Any:
    for item in iterable:
        yield count, item
        count += 1


@handles(zip)
def _zip(t: Tracer, first: Abstract, *others: Abstract, strict: Abstract = ZERO) -> Abstract:
    given = [iterator_of(t, each) for each in (first, *others)]
    if any(isinstance(each, Generator) for each in given):
        if require_constant(t, strict, "strict"):
            t.give_up("a strict zip is given a generator")
        return generators.zipped(t, given)
    columns = [items_of(t, each) for each in given]
    lengths = [column.length() for column in columns]
    if require_constant(t, strict, "strict") and not all(
        isinstance(n, Const) and is_const(lengths[0], n.value) for n in lengths
    ):
        t.give_up("a strict zip has lengths that may differ")
    bound = min((column.bound for column in columns if column.bound is not None), default=None)
    return Items(
        lambda: reduce(partial(t.compute, min), [column.length() for column in columns]),
        lambda k: Tuple(tuple(column.get(k) for column in columns)),
        bound,
        depth=t.loop_depth,
        checkpointed=any(column.checkpointed for column in columns),
    )


@handles(map)
def _map(t: Tracer, function: Abstract, *iterables: Abstract) -> Abstract:
    return t.apply(_mapped, function, t.apply(zip, *iterables))


def _mapped(function: Any, rows: Any) -> Any:
    for row in rows:
        yield function(*row)


@handles(language.unpack)
def _unpack(t: Tracer, value: Abstract, count: Const, star: Const = NONE) -> Abstract:
    if isinstance(value, Value) and isinstance(value.type, Array | Shape) and star.value is None:
        length = t.compute(len, value)
        if not isinstance(length, Const):
            error = ValueError, f"wrong number of values to unpack (expected {count.value})"
            fails = partial(throw_new, t, *error)
            control.branch(t, t.compute(operator.ne, length, count), fails, list)
            return Tuple(
                tuple(t.apply(operator.getitem, value, Const(k)) for k in range(count.value))
            )
    try:
        parts = language.unpack(all_items(t, value), count.value, star.value)
    except ValueError as error:
        throw_new(t, ValueError, str(error))
    return Tuple(tuple(new_list(t, part) if isinstance(part, list) else part for part in parts))


@handles(tuple.__new__)
def _new_tuple(t: Tracer, cls: Const, iterable: Abstract) -> Abstract:
    """Trace the making of a namedtuple. An array is taken to have a value for each field."""
    if not (isinstance(cls, Const) and is_plain_namedtuple(cls.value)):
        t.give_up("it makes a special kind of tuple")
    t.inputs.watch(cls.value)
    if not is_array(iterable):
        return Tuple(tuple(all_items(t, iterable)), cls.value)
    count = len(cls.value._fields)
    fits = t.compute(operator.eq, t.apply(len, iterable), Const(count))
    traps.require(t, fits, f"an array does not have the length of a {cls.value.__name__}")
    parts = (t.apply(operator.getitem, iterable, Const(k)) for k in range(count))
    return Tuple(tuple(parts), cls.value)


def trace_loop(t: Tracer, frame: Frame, op: Loop) -> list[Abstract]:
    """Trace a loop of untyped IR, and return its final state."""
    initial = [frame.get(value) for value in op.initial]
    condition = as_condition(t, frame.get(op.condition))

    def body(item: Abstract, state: list[Abstract]) -> list[Abstract]:
        goes_on, *state = t.run(frame, op.body, [item, *state])
        return [as_condition(t, goes_on), *state]

    def step(item: Abstract, state: list[Abstract]) -> list[Abstract]:
        if frame.target is None:
            return body(item, state)
        return jumps.iteration(t, frame.target, partial(body, item, state), state)

    def keep(span: Value | None, get: Any, *flags: bool) -> list[Abstract]:
        typed = Loop(span, condition, [], Region(), *flags)
        names = ["" if frame.is_rule else value.name for value in op.state]
        site = op, t.position, frame.is_rule and t.now()
        return peeling.loop(t, typed, initial, names, lambda k, s: step(get(k), s), site)

    def over(iterable: Abstract) -> list[Abstract]:
        if isinstance(iterable, Choice):
            yes, no = (partial(over, side) for side in (iterable.yes, iterable.no))
            return control.branch(t, iterable.flag, yes, no)
        if isinstance(iterable := iterator_of(t, iterable), Generator):
            drive = partial(generators.drive, t, frame, iterable, initial, step)
            return control.branch(t, condition, drive, lambda: initial)
        if isinstance(iterable, Value) and opaque.is_iterated_by_python(t, iterable):
            return opaque.trace_loop(t, op, iterable, initial, step)
        items = items_of(t, iterable)
        as_loop = partial(_keep_counted, t, items, keep)
        if (count := _fixed_count(t, items)) is None:
            return as_loop()
        unrolled = partial(_unroll, t, items, count, condition, initial, step)
        if frame.is_rule and (items.bound is not None or not items.checkpointed):
            return _within(t, unrolled, count, None)
        return _loop_or_unroll(t, items, count, as_loop, unrolled)

    if is_const(condition, False):
        return initial
    return keep(None, lambda _: NONE) if op.iterable is None else over(frame.get(op.iterable))


def _fixed_count(t: Tracer, items: Items) -> int | None:
    """Return the most steps that a loop takes, if it could be unrolled."""
    if items.bound is None and items.span and all(isinstance(part, Const) for part in items.span):
        length: int = require_constant(t, items.length(), "a length")
        return length if length <= MOST_UNROLLED else None
    return items.bound


Unrolled = Callable[[int | None], list[Abstract] | None]  # given the most operations to write


def _loop_or_unroll(
    t: Tracer, items: Items, count: int, as_loop: Callable[[], list[Abstract]], unrolled: Unrolled
) -> list[Abstract]:
    """Trace a loop of a known number of steps.

    One over a range stays a loop whenever it has a type. One over a fixed sequence, or one that
    fills a list, needs an array for that, which is worth having only if it saves much code.
    """
    may_roll = t.loops.may_roll(count, t.loop_depth)
    is_range, small = items.bound is None, t.loops.few_operations(count, t.loop_depth)
    if is_range or (may_roll and _can_index(t, items)):
        if not is_range and (state := unrolled(small)) is not None:
            return state
        restore = t.checkpoint()
        try:
            state = as_loop()
        except CannotCompile as why:  # it may index a tuple by its counter, or fill a list
            restore()
            if isinstance(why, growth.Grows) and t.loops.makes_arrays:
                most = growth.most_unrolled(t, why, count, small if is_range else 0)
                if most != 0 and (state := unrolled(most)) is not None:
                    return state
                t.loops.has_speculated = True
                raise
        else:
            t.loops.has_speculated |= not is_range
            return state
    return _within(t, unrolled, count, t.loops.most_operations(count, t.loop_depth))


def _within(t: Tracer, unrolled: Unrolled, count: int, most: int | None) -> list[Abstract]:
    if (state := unrolled(most)) is None:
        t.give_up(f"a loop of {count} steps would have to be unrolled")
    return state


def _can_index(t: Tracer, items: Items) -> bool:
    """Tell whether an item can be had by a number that only the run knows."""
    restore, has_speculated = t.checkpoint(), t.loops.has_speculated
    try:
        items.get(t.new_value(INT))
    except CannotCompile:
        return False
    finally:
        restore()
        t.loops.has_speculated = has_speculated
    return True


def _keep_counted(t: Tracer, items: Items, keep: Any) -> list[Abstract]:
    start, _, step = span = items.span or (ZERO, items.length(), ONE)
    counts_up = all(isinstance(v, Const) and v.value >= 0 or v in t.naturals for v in (start, step))

    def get(k: Value) -> Abstract:
        if counts_up:
            t.naturals.add(k)
        if is_const(step, 1) and not (items.span and items.reverse):
            t.loops.starts[k] = start
        return k if items.span else items.get(k)

    result: list[Abstract] = keep(
        _emit_range(t, span), get, bool(items.span and items.reverse), items.checkpointed
    )
    return result


def _unroll(
    t: Tracer,
    items: Items,
    count: int,
    condition: Value,
    state: list[Abstract],
    step: Step,
    most: int | None,
) -> list[Abstract] | None:
    """Return the final state. If that takes over `most` operations, trace nothing instead."""

    def iterate(k: int, state: list[Abstract]) -> list[Abstract]:
        exists = t.compute(operator.lt, Const(k), items.length())
        return control.branch(
            t, exists, lambda: list(step(items.get(Const(k)), state)), partial(stop, state)
        )

    def stop(state: list[Abstract]) -> list[Abstract]:
        return [Const(False), *state]

    restore, size = t.checkpoint(), 0
    for k in range(count):
        before = len(t.region.operations)
        goes_on, *state = control.branch(
            t, condition, partial(iterate, k, state), partial(stop, state)
        )
        condition = as_condition(t, goes_on)
        if most is not None:
            size += sum(1 for _ in walk(Region([], t.region.operations[before:])))
            if size > most:
                restore()
                return None
    items.length()  # which checks that a list has not grown meanwhile
    return state


@handles(np.ndindex)
def _ndindex(t: Tracer, *lengths: Abstract) -> Abstract:
    if len(lengths) == 1 and not is_integer(lengths[0]):
        lengths = tuple(all_items(t, lengths[0]))
    return t.apply(_indices, Tuple(lengths), Tuple(()))


def _indices(lengths: tuple[int, ...], prefix: tuple[int, ...]) -> Any:
    if not lengths:
        yield prefix
    else:
        for k in range(lengths[0]):
            yield from _indices(lengths[1:], (*prefix, k))
