"""The loops of a map and of the maps inside it.

An inner map of a few iterations is unrolled, and its results are *small*: they stay in registers,
as an array of `Number`s. Any other array is written straight to where the outer map wants it.
"""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from s2sad.backends.llvm.assembly.code import (
    PLAIN,
    Variable,
    loop,
)
from s2sad.backends.llvm.assembly.module import module
from s2sad.backends.llvm.assembly.registers import FALSE, ZERO, Int, integer
from s2sad.backends.llvm.loops import (
    UNROLLED,
    Accumulator,
    Reduction,
    each_index,
    fill,
    vector_hints,
)
from s2sad.backends.llvm.lowering.elementwise import typed_formula
from s2sad.backends.llvm.lowering.reductions import reduction_by
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.values import Memory, Number, whole
from s2sad.ir.nodes import Call, Map, Output, Pack, Read, Value, reads, variables
from s2sad.ir.types import Scalar
from s2sad.loops.strategy import SHORT, is_elementary
from s2sad.support.frozen import frozen
from s2sad.support.switches import enabled

Small = Any  # a Number, or a NumPy array of them
Items = MutableMapping[Value, Any]
_MOST_REPEATED = 240  # operations in the unrolled copies of a body


@frozen(eq=False)
class Walk:
    """The slices that the iterations of a loop see: the first, and the bytes to the next."""

    first: Memory
    stride: Int

    @staticmethod
    def along(array: Memory, axis: int | None, units: Sequence[int] = ()) -> Walk:
        kept = [k for k in range(len(array.dims)) if k != axis and k not in units]
        first = array.view([array.dims[k] for k in kept], [array.strides[k] for k in kept])
        return Walk(first, ZERO if axis is None else array.strides[axis])

    def at(self, index: Int) -> Memory:
        return self.first.view(self.first.dims, self.first.strides, index * self.stride)


@frozen(eq=False)
class Sink:
    """Where a result goes. With a reduction, it is combined with what is there."""

    array: Memory
    reduction: Reduction | None = None

    def put(self, small: Small) -> None:
        for index, number in numbers_of(small):
            place = self.array.place([*map(integer, index)])
            if self.reduction:
                number = self.reduction.combine(self.array.load(place), number)
            self.array.store(number, place)


@frozen(eq=False)
class MapLoop:
    """A map, with what its slices are and where its results go.

    A stacked result that is not small has a walk. A reduced one has a walk that stands still.
    """

    op: Map
    count: Int
    sources: list[Walk | np.ndarray[Any, Any]]
    sinks: list[tuple[Walk, Reduction | None] | None]
    is_unrolled: bool


def numbers_of(small: Small) -> Iterator[tuple[tuple[int, ...], Number]]:
    yield from [((), small)] if isinstance(small, Number) else np.ndenumerate(small)


def _mapped(function: Callable[..., Any], shape: tuple[int, ...]) -> Small:
    made = np.empty(shape, object)
    for index in np.ndindex(shape):
        made[index] = function(index)
    return made[()]


def reduction_of(output: Output, result: Value) -> Reduction | None:
    return output.reduction and reduction_by(output.reduction, result.type.dtype)  # type: ignore[union-attr]


def start(sink: Memory, reduction: Reduction) -> None:
    """Set the elements of a total to the identity."""
    if sink.is_dense:
        return fill(sink, reduction.start)
    for index in each_index(sink.dims):
        sink[index] = reduction.start


def inner_maps(op: Map) -> list[Map]:
    return [inner for inner in op.body.operations if isinstance(inner, Map)]


class NestLayout:
    """Which maps of a nest are unrolled, and which results are small."""

    def __init__(self, top: Map, outside: Items) -> None:
        self._outside = outside
        self.unrolled: set[Map] = set()
        self.small: set[Value] = set()
        self.scratch: list[tuple[Value, Output]] = []  # the arrays that live for one iteration
        self._visit(top, UNROLLED)

    def length(self, value: Value) -> Int:
        length: Int = self._outside[value].real
        return length

    def _visit(self, op: Map, limit: int) -> tuple[float, float]:
        """Return the number of elements and of operations that unrolling a map would make."""
        sizes = [self._visit(inner, SHORT) for inner in inner_maps(op)]
        count = self.length(op.length).value or np.inf
        elements = count * max((size for size, _ in sizes), default=1)
        operations = count * (len(op.body.operations) + sum(size for _, size in sizes))
        is_brief = elements <= limit and operations <= _MOST_REPEATED
        if is_brief and self.unrolled.issuperset(inner_maps(op)) and enabled("tiny"):
            self.unrolled.add(op)
        for result, output, source in zip(op.results, op.outputs, op.body.results):
            if op in self.unrolled or (output.reduction and self.is_small(source)):
                self.small.add(result)
        for inner in inner_maps(op):
            for result, output in zip(inner.results, inner.outputs):
                if result not in self.small and result not in op.body.results:
                    self.scratch.append((result, output))
        return elements, operations

    def is_small(self, value: Value) -> bool:
        return isinstance(value.type, Scalar) or value in self.small

    def shape(self, output: Output) -> tuple[Int, ...]:
        return tuple(self.length(length) for length in output.lengths if length is not None)

    def loop_of(self, op: Map, items: Items, sinks: Mapping[Value, Sink]) -> MapLoop:
        """Return the loop of a map. Perfectly nested maps that walk memory evenly become one."""
        is_unrolled = op in self.unrolled
        sources = [_source(read, items[read.array], is_unrolled) for read in op.reads]
        walks: list[tuple[Walk, Reduction | None] | None] = []
        for result, output in zip(op.results, op.outputs):
            if self.is_small(result):
                walks.append(None)
                continue
            sink = sinks[result]
            if (reduction := reduction_of(output, result)) and not sink.reduction:
                start(sink.array, reduction)
            walks.append(
                (Walk.along(sink.array, None if reduction else 0), reduction or sink.reduction)
            )
        found = MapLoop(op, self.length(op.length), sources, walks, is_unrolled)
        while joined := self._joined(found):
            found = joined
        return found

    def _joined(self, outer: MapLoop) -> MapLoop | None:
        op = outer.op
        if outer.is_unrolled or len(op.body.operations) != 1 or not inner_maps(op):
            return None
        (inner,) = inner_maps(op)
        count, given = self.length(inner.length), dict(zip(op.slices, outer.sources))
        lost = {*given, op.body.params[0], inner.body.params[0]}  # once the two are one
        is_perfect = op.body.results == inner.results and lost.isdisjoint(
            variables([*inner.body.results, *(v for x in inner.body.operations for v in reads(x))])
        )
        pairs = zip(op.outputs, inner.outputs)
        if not is_perfect or any(a.reduction is not b.reduction for a, b in pairs):
            return None

        def joined(walk: Any, read: Read) -> Walk | None:
            if not isinstance(walk, Walk):
                return None
            along = Walk.along(walk.first, read.axis, read.units)
            return along if walk.stride.is_same(along.stride * count) else None

        sources = [joined(given.get(read.array), read) for read in inner.reads]
        walks = [
            sink and (joined(sink[0], Read(result, None if output.reduction else 0)), sink[1])
            for sink, output, result in zip(outer.sinks, inner.outputs, inner.results)
        ]
        if None in sources or any(sink and sink[0] is None for sink in walks):
            return None
        return MapLoop(inner, outer.count * count, sources, walks, False)  # type: ignore[arg-type]


class NestWriter:
    """Writes the loops of a nest, or of one thread's part of it."""

    def __init__(self, layout: NestLayout, scratch: Mapping[Value, Sink]) -> None:
        self._layout, self._scratch = layout, scratch
        self.strays = Variable(FALSE)  # set if an angle was too wide
        self.has_angles = False

    def write(self, plan: MapLoop, outer: Items, first: Int, count: Int) -> list[Small | None]:
        """Write some iterations of a loop, and return its small results."""
        op, layout = plan.op, self._layout
        totals = {
            k: _Totals(reduction, layout.shape(output))
            for k, (output, result) in enumerate(zip(op.outputs, op.results))
            if plan.sinks[k] is None and (reduction := reduction_of(output, result))
        }
        stacked: dict[int, list[Small]] = {
            k: [] for k, sink in enumerate(plan.sinks) if sink is None and k not in totals
        }
        is_vector = (
            not plan.is_unrolled
            and layout.unrolled.issuperset(inner_maps(op))
            and enabled("vectorise")
        )
        current, was_vector = module(), module().is_vector_code
        hints = vector_hints(count, _has_latency(plan, bool(totals))) if is_vector else PLAIN
        current.is_vector_code |= is_vector
        for step in loop(count, hints, unroll=plan.is_unrolled):
            index = first + step
            items: Items = ChainMap({op.body.params[0]: whole(index)}, outer)
            for part, source in zip(op.slices, plan.sources):
                items[part] = _slice(source, index, part)
            sinks = {
                k: Sink(sink[0].at(index), sink[1]) for k, sink in enumerate(plan.sinks) if sink
            }
            wanted = {op.body.results[k]: sink for k, sink in sinks.items()}
            self._write_body(op, items, {**self._scratch, **wanted})
            for k, value in enumerate(op.body.results):
                if k in totals:
                    totals[k].add(items[value])
                elif k in stacked:
                    stacked[k].append(items[value])
                elif layout.is_small(value):
                    sinks[k].put(items[value])
        current.is_vector_code = was_vector
        results = {k: total.get() for k, total in totals.items()}
        results |= {k: np.array(parts, object) for k, parts in stacked.items()}
        return [*map(results.get, range(len(op.results)))]

    def _write_body(self, op: Map, items: Items, sinks: Mapping[Value, Sink]) -> None:
        for inner in op.body.operations:
            if isinstance(inner, Call):
                self._write_call(inner, items)
            else:
                assert isinstance(inner, Map)
                plan = self._layout.loop_of(inner, items, sinks)
                for result, small in zip(inner.results, self.write(plan, items, ZERO, plan.count)):
                    items[result] = sinks[result].array if small is None else small

    def _write_call(self, op: Call, items: Items) -> None:
        if op.function is operator.setitem:
            return items[op.args[0]].store(items[op.args[2]])  # type: ignore[no-any-return]
        (result,) = op.results
        if op.function is operator.getitem:
            index = op.args[1].items if isinstance(op.args[1], Pack) else ()
            items[result] = items[op.args[0]][[items[part].real for part in index]]
            return None
        assert isinstance(result.type, Scalar)
        current = module()
        current.is_array_code = True
        formula, types, numbers = typed_formula(
            op.function, result.type, [items[x] for x in op.args]
        )
        items[result] = formula(result.type, types, *numbers)
        current.is_array_code = False
        for is_wide in current.wide_angles:
            self.strays.set(self.strays.get() | is_wide)
            self.has_angles = True
        current.wide_angles.clear()
        return None


class _Totals:
    """The running values of a small reduction."""

    def __init__(self, reduction: Reduction, shape: Sequence[Int]) -> None:
        self._reduction, self._shape = reduction, tuple(length.value or 0 for length in shape)
        self._parts = {index: Accumulator(reduction.start) for index in np.ndindex(self._shape)}

    def add(self, small: Small) -> None:
        for index, number in numbers_of(small):
            total = self._parts[index]
            total.set(self._reduction.combine(total.get(), number))

    def get(self) -> Small:
        return _mapped(lambda index: self._parts[index].get(), self._shape)


def _has_latency(plan: MapLoop, has_totals: bool) -> bool:
    """Tell whether to run two vectors at a time, which takes time to compile.

    That pays for a brief sum, and for a long loop through several elementary functions.
    """
    body = plan.op.body.operations
    if inner_maps(plan.op):
        return False
    is_chain = plan.count.value is None and sum(map(is_elementary, body)) >= 3
    return is_chain or (has_totals and len(body) <= 7)


def _source(read: Read, array: Any, is_unrolled: bool) -> Walk | np.ndarray[Any, Any]:
    """Return the slices of an array. A small one has to be in memory for a loop to index it."""
    if isinstance(array, np.ndarray):
        if is_unrolled:
            return np.moveaxis(array, read.axis or 0, 0)
        small, array = array, allocator().on_stack(array.flat[0].dtype, array.shape, Value())
        Sink(array).put(small)
    return Walk.along(array, read.axis, read.units)


def _slice(source: Walk | np.ndarray[Any, Any], index: Int, part: Value) -> Any:
    if not isinstance(source, Walk):
        return source[index.value]
    return source.at(index).load() if isinstance(part.type, Scalar) else source.at(index)
