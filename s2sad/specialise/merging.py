"""The merging of abstract values where control flow meets, into the IR values that differ.

A *layout* describes several abstract values at once. `pack` takes any of them apart along the
layout, and `unpack` builds the value that stands for them all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from typing import Any, Literal, TypeAlias

import numpy as np

from s2sad.ir.nodes import Const, If, Region, Undefined, Value
from s2sad.ir.types import BOOL, NUMERIC, NUMPY_NUMBERS, Array, Scalar, Type, is_single
from s2sad.specialise.builder import Builder
from s2sad.specialise.records import needs_identity, row_of
from s2sad.specialise.values import (
    ELEMENT,
    Abstract,
    Character,
    Choice,
    Closure,
    Fields,
    Heap,
    Partial,
    Record,
    Text,
    Tuple,
    describe,
    dtype_option,
    is_same,
    lift,
)
from s2sad.support.frozen import frozen

MOST_ALTERNATIVES = 6
MOST_DEPTH = 12
MOST_NESTED = 3  # records of one kind inside each other
_PRECISIONS_APART = "single and double precision are kept apart"  # a kind in `LoopPolicy.tabled`


@frozen(eq=False)
class Fixed:
    """The same value on every path."""

    value: Abstract
    heap: Heap

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and is_same(self.value, other.value)

    def __hash__(self) -> int:
        return 0


@frozen()
class Leaf:
    """One IR value, which differs between the paths."""

    type: Type


@frozen()
class Parts:
    """Values of one `form` (class, keys, code) whose parts differ."""

    form: tuple[Any, ...]
    parts: tuple[Layout, ...]
    rebuild: Callable[[list[Abstract]], Abstract] = field(compare=False)


@frozen()
class Either:
    """Two layouts with no common form, and a tag that tells which of them holds."""

    yes: Layout
    no: Layout


Layout: TypeAlias = Fixed | Leaf | Parts | Either | None  # None: no path has a value yet
Opened = tuple[tuple[Any, ...], list[Abstract], Callable[[list[Abstract]], Abstract]]


def join_types(a: Type, b: Type) -> Type | None:
    """Return a type that holds both, if one representation serves for both."""
    if a == b:
        return a
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        both = Scalar(a.classes | b.classes)
        dtypes = {np.dtype(cls) for cls in both.classes}
        integers = {dtype for dtype in dtypes if dtype.kind in "iu"}
        wraps_differently = len(integers) > 1 and both.dtype.kind in "iu"
        is_mixed = len({dtype.kind == "c" for dtype in dtypes}) > 1
        has_numpy_bool = np.bool_ in both.classes & NUMPY_NUMBERS and both.dtype.kind != "b"
        return None if wraps_differently or is_mixed or has_numpy_bool else both
    is_real = all(isinstance(t, Scalar | Array) and t.dtype.kind != "c" for t in (a, b))
    return NUMERIC if NUMERIC in (a, b) and is_real else None


def keeps_precisions_apart(builder: Builder) -> bool:
    """Tell whether a variable that is single at times, and double at others, is a `Choice`.

    Otherwise it has one type with both classes. That takes no branches, but compiled code cannot
    tell which class it has, and so can neither store it exactly nor make an array of it.
    """
    return _PRECISIONS_APART in builder.loops.tabled


def note_precisions(builder: Builder, kinds: Iterable[Type]) -> None:
    """Note types at which a trace fails. If one is single, the next trace keeps that apart."""
    if any(map(is_single, kinds)):
        builder.loops.last_resorts.add(_PRECISIONS_APART)


def merged_type(builder: Builder, a: Type, b: Type) -> Type | None:
    """Return the type of a variable that has one of two types, or None if it is a `Choice`."""
    is_apart = keeps_precisions_apart(builder) and is_single(a) != is_single(b)
    return None if is_apart else join_types(a, b)


class Merger:
    """The merger of values at the end of a branch or loop that began at time `start`."""

    def __init__(self, builder: Builder, start: int) -> None:
        self.builder, self.start = builder, start
        self._above: tuple[object, ...] = ()  # the kinds of the records that are being opened

    def layout(self, value: Abstract, heap: Heap, depth: int = 0) -> Layout:
        if isinstance(value, Undefined):
            return None
        if isinstance(value, Const) or self._is_older(value):
            return Fixed(value, heap)
        return self._expand(value, heap, depth)

    def _is_older(self, value: Abstract) -> bool:
        return (
            isinstance(value, Value | Record)
            and self.builder.born(value) < self.start
            or (isinstance(value, Closure) and value.source is not None)
        )

    def _expand(self, value: Abstract, heap: Heap, depth: int = 0) -> Layout:
        if depth > MOST_DEPTH:
            self.builder.give_up("a structure here is cyclic, or grows without bound")
        if isinstance(value, Value):
            is_opaque = isinstance(value, Const) and not isinstance(value.type, Scalar)
            return Fixed(value, heap) if is_opaque else Leaf(value.type)
        if isinstance(value, Choice):
            yes, no = (self.layout(side, heap, depth + 1) for side in (value.yes, value.no))
            return Either(yes, no)
        if (opened := self._open(value, heap)) is None:
            if not self._is_older(value):
                self.builder.give_up(f"{describe(value)} leaves a branch or loop")
            return Fixed(value, heap)
        form, parts, rebuild = opened
        above = self._above
        if isinstance(value, Record):
            if above.count(value.kind) == MOST_NESTED:
                needs_identity(self.builder, value, "a structure here is linked to its own kind")
            self._above = (*above, value.kind) if value.site or value.kind is value.cls else above
        try:
            return Parts(form, tuple(self.layout(part, heap, depth + 1) for part in parts), rebuild)
        finally:
            self._above = above

    def _form(self, layout: Layout) -> object:
        """Return the form of a layout or, for a record, of what it would be if it were opened."""
        if isinstance(layout, Fixed) and isinstance(record := layout.value, Record):
            is_made_here = record.source is None and record in layout.heap
            return is_made_here and _record_form(record, layout.heap[record])
        return layout.form if isinstance(layout, Parts) else None

    def _open(self, value: Abstract, heap: Heap) -> Opened | None:
        """Return a value's form, its parts, and the way to build its like from other parts."""
        match value:
            case Tuple(items, cls, origin):

                def join(parts: list[Any]) -> Tuple:
                    return Tuple(tuple(parts[:-1]), cls, parts[-1])

                return (cls, len(items)), [*items, origin], join
            case Text(part) | Character(part):
                kind: Any = type(value)
                return (kind,), [part], lambda parts: kind(*parts)
            case Partial(function, args, keywords) if not keywords:
                owner = args[0].cls if args and isinstance(args[0], Record) else None
                form = Partial, len(args), owner  # so that a method stays with its own class
                return form, [function, *args], lambda p: Partial(p[0], (*p[1:],))
            case Closure(code, names, None, cells, defaults, keyword_defaults):
                parts = [defaults or lift(()), keyword_defaults or lift(None), *cells]
                return (code,), parts, lambda p: Closure(code, names, None, (*p[2:],), p[0], p[1])
            case Record(cls, None):
                fields = heap[value]
                value.frozen |= (is_copy := row_of(fields) is None)
                keys = [key for key in fields if key is not ELEMENT]
                if ELEMENT in fields and not self._outlasts(getattr(fields[ELEMENT], "value", 0)):
                    self.builder.give_up("the items of a list share what a branch or loop made")

                def rebuild(parts: list[Abstract]) -> Record:
                    record = self.builder.new_record(cls, fields | dict(zip(keys, parts)))
                    record.frozen, record.site = is_copy, value.site
                    return record

                return _record_form(value, fields), [fields[key] for key in keys], rebuild
        return None

    def _outlasts(self, layout: object) -> bool:
        """Tell whether all that is fixed in a layout was there before the region."""
        match layout:
            case Fixed(value):
                return not self.start or isinstance(value, Const) or self._is_older(value)
            case Parts(_, parts):
                return all(map(self._outlasts, parts))
            case Either(yes, no):
                return self._outlasts(yes) and self._outlasts(no)
        return True

    def join(self, a: Layout, b: Layout, depth: int = 0) -> Layout:
        if isinstance(b, Either):
            a = a if isinstance(a, Either) or a is None else Either(a, None)
            return self.join(self.join(a, b.yes, depth), b.no, depth) if a is not None else b
        if (joined := self._unify(a, b, depth)) is not False:
            return joined
        if _alternatives(a) >= MOST_ALTERNATIVES:
            self.builder.give_up("a variable takes too many different forms")
        return Either(a, b)

    def _unify(self, a: Layout, b: Layout, depth: int) -> Layout | Literal[False]:
        """Return one layout for both with no new alternative, or False."""
        if a is None or b is None:
            return a or b
        if isinstance(a, Either):
            if a.yes is not None and (yes := self._unify(a.yes, b, depth)) is not False:
                return Either(yes, a.no)
            return (no := self._unify(a.no, b, depth)) is not False and Either(a.yes, no)
        if isinstance(a, Fixed) and isinstance(b, Fixed) and is_same(a.value, b.value):
            return a
        if self._form(a) != self._form(b) and any(map(_is_fixed_record, (a, b))):
            return False  # and the record is spared from being frozen
        a, b = (self._expand(x.value, x.heap, depth) if isinstance(x, Fixed) else x for x in (a, b))
        if isinstance(a, Leaf) and isinstance(b, Leaf):
            return Leaf(kind) if (kind := merged_type(self.builder, a.type, b.type)) else False
        if isinstance(a, Parts) and isinstance(b, Parts) and a.form == b.form:
            parts = (self.join(x, y, depth + 1) for x, y in zip(a.parts, b.parts))
            return Parts(a.form, tuple(parts), a.rebuild)
        return False

    def _fits(self, layout: Layout, value: Abstract, heap: Heap) -> bool:
        match layout:
            case Fixed():
                return is_same(layout.value, value)
            case Leaf(kind):
                is_opaque = isinstance(value, Const) and not isinstance(value.type, Scalar)
                if is_opaque or not isinstance(value, Value):
                    return False
                return merged_type(self.builder, kind, value.type) == kind
            case Parts() if isinstance(value, Record):
                return self._form(Fixed(value, heap)) == layout.form
            case Parts():
                return (opened := self._open(value, heap)) is not None and opened[0] == layout.form
            case Either(yes, no):
                return self._fits(yes, value, heap) or self._fits(no, value, heap)
        return False

    def pack(self, layout: Layout, value: Abstract, heap: Heap) -> list[Value]:
        """Return the IR values that stand for `value`. This may append operations."""
        if isinstance(layout, Fixed) or layout is None:
            return []
        if isinstance(value, Undefined):
            return [self._placeholder(kind) for kind in leaf_types(layout)]
        if isinstance(value, Choice):
            yes, no = (self.pack(layout, side, heap) for side in (value.yes, value.no))
            return list(map(self._select, [value.flag] * len(yes), leaf_types(layout), yes, no))
        if isinstance(layout, Either):
            is_first = self._fits(layout.yes, value, heap)
            yes = self.pack(layout.yes, value if is_first else Undefined(), heap)
            no = self.pack(layout.no, Undefined() if is_first else value, heap)
            return [Const(is_first), *yes, *no]
        if isinstance(layout, Leaf):
            assert isinstance(value, Value)
            return [value]
        opened = self._open(value, heap)
        assert opened is not None
        pairs = zip(layout.parts, opened[1])
        return [leaf for inner, part in pairs for leaf in self.pack(inner, part, heap)]

    def _placeholder(self, kind: Type) -> Value:
        """Return a value that is never read. For an array it is one, since its shape may be."""
        if not isinstance(kind, Array):
            return Undefined(kind)
        shape = Const((0,) * (kind.ndim or 0))
        return self.builder.emit(np.empty, kind, shape, **dtype_option(kind.dtype))

    def _select(self, flag: Value, kind: Type, yes: Value, no: Value) -> Value:
        if isinstance(yes, Undefined) or is_same(yes, no):
            return no
        if isinstance(no, Undefined):
            return yes
        result = self.builder.new_value(kind)
        self.builder.append(If(flag, Region(results=[yes]), Region(results=[no]), results=[result]))
        return result

    def unpack(self, layout: Layout, leaves: Iterator[Value]) -> Abstract:
        match layout:
            case Fixed(value):
                return value
            case Leaf():
                return next(leaves)
            case Parts(_, parts, rebuild):
                return rebuild([self.unpack(part, leaves) for part in parts])
            case Either(yes, no):
                flag = next(leaves)
                first, second = self.unpack(yes, leaves), self.unpack(no, leaves)
                if yes is None or no is None:
                    return first if no is None else second
                return Choice(flag, first, second)
        return Undefined()

    def variables(self, layouts: list[Layout], names: list[str]) -> list[Value]:
        """Make a new IR value for each leaf of the layouts."""
        made = []
        for layout, name in zip(layouts, names):
            leaves = [self.builder.new_value(kind, name) for kind in leaf_types(layout)]
            if isinstance(layout, Either) and name:
                leaves[0].name = f"{name}_tag"
            made += leaves
        return made

    def unpack_all(self, layouts: list[Layout], leaves: list[Value]) -> list[Abstract]:
        remaining = iter(leaves)
        return [self.unpack(layout, remaining) for layout in layouts]

    def pack_all(self, layouts: list[Layout], values: list[Abstract], heap: Heap) -> list[Value]:
        return [leaf for pair in zip(layouts, values) for leaf in self.pack(*pair, heap)]


def _record_form(record: Record, fields: Fields) -> tuple[Any, ...]:
    """Return the form of a record. That of a series includes the type of its items."""
    return Record, record.cls, getattr(fields.get(ELEMENT), "value", None), *fields


def _is_fixed_record(layout: Layout) -> bool:
    return isinstance(layout, Fixed) and isinstance(layout.value, Record)


def leaf_types(layout: Layout) -> list[Type]:
    match layout:
        case Leaf(kind):
            return [kind]
        case Parts(_, parts):
            return [kind for part in parts for kind in leaf_types(part)]
        case Either(yes, no):
            return [BOOL, *leaf_types(yes), *leaf_types(no)]
    return []


def _alternatives(layout: Layout) -> int:
    return _alternatives(layout.yes) + _alternatives(layout.no) if isinstance(layout, Either) else 1
