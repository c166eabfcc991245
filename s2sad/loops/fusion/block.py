"""A run of operations without control flow, while some of them are turned into statements."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from s2sad.analysis.effects import is_view
from s2sad.analysis.flows import Flows
from s2sad.analysis.shapes import Shapes
from s2sad.analysis.shapes.table import Indeterminate
from s2sad.ir.nodes import Call, Const, Operation, Value, reads
from s2sad.ir.types import INT, Array, Scalar, Type, scalar
from s2sad.loops.fusion.measures import checked_places, in_c_order, placeholder, same_length
from s2sad.loops.fusion.statements import (
    Apply,
    Assignment,
    Buffer,
    Expression,
    Iterators,
    Load,
    cost,
    dtype_of,
    renumbered,
)
from s2sad.loops.views import Lengths, View, spelled_out, subscript_key
from s2sad.support.errors import Position

Node = Operation | Assignment
_MOST_RECOMPUTED = 4  # additions


def iterators_of(lengths: Lengths) -> Iterators:
    """Number the axes that are not units."""
    numbers = iter(range(len(lengths)))
    return tuple(None if length is None else next(numbers) for length in lengths)


def cast(expression: Expression, dtype: np.dtype[Any]) -> Expression:
    is_weak = isinstance(expression, Value) and getattr(expression.type, "may_be_python", False)
    if dtype_of(expression) == dtype and not is_weak:
        return expression
    return Apply(dtype.type, (expression,), scalar(dtype.type))


class StraightBlock:
    """The statements and other operations of a block so far, in an order in which they can run.

    What `shapes` says is taken as a guess, and checked where the code runs: it may rest on a call
    that would have raised, and fusion may move that call.
    """

    def __init__(self, shapes: Shapes, flows: Flows) -> None:
        self.shapes, self.flows = shapes, flows
        self.nodes: list[Node] = []
        self.position: Position | None = None
        self.buffers: dict[Value, Buffer] = {}  # the present version of each array
        self.known: dict[Value, int] = {}  # the lengths that are constants
        self._views: dict[Value, View] = {}
        self._unmade: dict[Value, Call] = {}  # views that only statements have read
        self._windows: dict[tuple[Any, ...], Value] = {}  # slices, by array and subscript
        self._calls: dict[tuple[Any, ...], Value] = {}
        self._checked: dict[Value, frozenset[Value]] = {}  # what a length is known to equal

    # Operations that stay as they are

    def keep(self, op: Operation) -> None:
        for value in reads(op):
            self.pin(value)
        self.nodes.append(op)
        if isinstance(op, Call) and op.function is operator.getitem and is_view(op):
            try:
                self._windows.setdefault(self._window_key(*op.args), op.results[0])
            except Indeterminate:
                return

    def pin(self, value: Value) -> None:
        """See to it that a value exists under its own name."""
        if (op := self._unmade.pop(value, None)) is not None:
            self.keep(op)
        elif value in self.buffers:
            self.buffers[value].is_pinned = True

    def is_virtual(self, value: Value) -> bool:
        """Tell whether an array may never come to be stored."""
        buffer = self.buffers.get(value)
        return value in self._unmade or bool(buffer and buffer.producer and not buffer.is_pinned)

    def is_made_here(self, value: Value) -> bool:
        buffer = self.buffers.get(value)
        is_array = isinstance(value.type, Array)
        return is_array and (value in self._unmade or bool(buffer and buffer.producer))

    def stand_in(self, array: Value, name: Value) -> Value:
        """Define a value that has the shape of a virtual array."""
        lengths = [length or Const(1) for length in self.view(array).lengths]
        self.nodes.append(Call(Const(placeholder), lengths, results=[name], position=self.position))
        return name

    def hollow_out(self, array: Value) -> None:
        """Let a stand-in take the name of a virtual array, which later code only measures."""
        self.stand_in(array, array)
        if (buffer := self.buffers.get(array)) is not None:
            buffer.value = buffer.origin = Value(array.type, array.name)

    def call(self, function: Any, *args: Value, type: Type | None = INT) -> Value:
        """Add a call that has no effects, unless the same one is there already."""
        key = function, *(arg.value if _is_number(arg) else arg for arg in args)  # type: ignore[attr-defined]
        if key not in self._calls:
            self._calls[key] = result = Value(type or INT)
            results = [result] if type else []
            self.nodes.append(
                Call(Const(function), [*args], results=results, position=self.position)
            )
        return self._calls[key]

    # Lengths

    def same(self, a: Value, b: Value) -> Value:
        """Return a length that is checked to equal both of these."""
        if a in self.known:
            a, b = b, a
        ours, theirs = (self._checked.get(length, frozenset([length])) for length in (a, b))
        if theirs <= ours or ours <= theirs:
            return a if theirs <= ours else b
        length = self.call(same_length, a, b)
        self._checked[length] = ours | theirs
        if b in self.known:
            self.known[length] = self.known[b]
        return length

    def guessed(self, length: Value, guess: int | None) -> Value:
        """Return a length that is checked to equal the guess, if there is one."""
        if guess is not None:
            if not isinstance(length, Const):
                length = self.call(same_length, length, Const(guess))
            self.known[length] = guess
        return length

    def size(self, lengths: Iterable[Value | None]) -> float:
        """Return the number of elements, or infinity if that is not known."""
        total = 1.0
        for length in filter(None, lengths):
            total *= self.known.get(length, np.inf)
        return total

    def broadcast(self, shapes: Sequence[Lengths]) -> Lengths:
        """Return the shape of an elementwise result, on the bet that only unit axes stretch."""
        common: list[Value | None] = [None] * max(map(len, shapes))
        for shape in shapes:
            for axis, length in enumerate(shape, len(common) - len(shape)):
                other = common[axis]
                common[axis] = self.same(other, length) if other and length else other or length
        return tuple(common)

    # Arrays

    def view(self, value: Value) -> View:
        if value in self._views:
            return self._views[value]
        if isinstance(value.type, Scalar):
            return View(value, (), ())
        if not isinstance(value.type, Array) or value.type.ndim is None:
            raise Indeterminate
        if value not in self.buffers:
            is_const = isinstance(value, Const)
            shape = value.value.shape if is_const else self._guesses(value)  # type: ignore[attr-defined]
            self._adopt(value, value, [n if n == 1 or not is_const else None for n in shape])
        lengths = self.buffers[value].lengths
        return View(value, tuple(range(len(lengths))), lengths)

    def _guesses(self, array: Value) -> list[int | None]:
        """Return the lengths that are constants, also by what is assumed of a parameter."""
        return [self.shapes.table.facts.reduce(n).value for n in self.shapes.key(array)]

    def _adopt(self, array: Value, origin: Value, guesses: Sequence[int | None]) -> None:
        """Make a buffer of an array that no statement of this block makes."""
        sizes = [
            self.guessed(self.call(np.size, array, Const(axis)), guess)
            for axis, guess in enumerate(guesses)
        ]
        lengths = tuple(None if guess == 1 else size for size, guess in zip(sizes, guesses))
        guards = tuple(size for size, guess in zip(sizes, guesses) if guess == 1)
        self.buffers[array] = Buffer(array, lengths, origin, guards, is_pinned=True)

    def relabel(self, op: Call, view: View) -> None:
        """Note that a call's result is a view, and make it only if it turns out to be needed."""
        self._views[op.results[0]], self._unmade[op.results[0]] = view, op

    def _window_key(self, array: Value, index: Value) -> tuple[Any, ...]:
        return array, subscript_key(spelled_out(index, getattr(array.type, "ndim", 0)))

    def window(self, write: Call, guesses: Sequence[int | None]) -> View:
        """Return the part of an array that a write selects."""
        array, index, _ = write.args
        key = self._window_key(array, index)
        if key not in self._windows:
            window = Value(Array(dtype_of(array), len(guesses)))
            getitem = Const(operator.getitem)
            self.keep(Call(getitem, [array, index], results=[window], position=self.position))
            self._adopt(window, array, guesses)
        return self.view(self._windows[key])

    def places(self, array: Value, axis: int, indices: Value) -> View:
        """Return the checked positions that an index array selects along an axis."""
        self.pin(indices)
        args = [indices, self.call(np.size, array, Const(axis))]
        if (key := (checked_places, *args)) not in self._calls or self.is_written(indices):
            lengths = self.view(indices).lengths
            self._calls[key] = places = Value(Array(INT.dtype, len(lengths)))
            self.keep(Call(Const(checked_places), args, results=[places], position=self.position))
            units = [self.call(np.size, places, Const(k)) for k, n in enumerate(lengths) if not n]
            guards = tuple(self.guessed(length, 1) for length in units)
            self.buffers[places] = Buffer(places, lengths, places, guards, is_pinned=True)
        return self.view(self._calls[key])

    def require_order(self, view: View) -> None:
        """Check that NumPy would lay out a result of this operand in C order."""
        buffer = self.buffers.get(view.base)
        if not view.is_in_order:
            raise Indeterminate
        if buffer and not buffer.producer and len(buffer.lengths) > 1:
            self.call(in_c_order, buffer.value, type=None)

    def load(self, view: View, iterators: Iterators) -> Load:
        """Return an element of a view. Its axes line up with the last of the iterators."""
        buffer = self.buffers[view.base]
        own: list[int | None] = [None] * len(buffer.lengths)
        for axis, iterator in zip(view.axes[::-1], iterators[::-1]):
            if axis is not None and buffer.lengths[axis] is not None:
                own[axis] = iterator
        return Load(buffer, tuple(own))

    def element(self, view: View, iterators: Iterators) -> Expression:
        """Return an element of a view: a load, or the expression that computes it again."""
        if isinstance(view.base.type, Scalar):
            self.pin(view.base)
            return view.base
        load = self.load(view, iterators)
        producer = load.buffer.producer
        if producer is None or load.buffer.is_pinned or not self._is_recomputed(producer):
            return load
        return renumbered(producer.expression, dict(zip(producer.target.iterators, load.iterators)))

    def _is_recomputed(self, statement: Assignment) -> bool:
        """Tell whether an array is a copy, or cheap to compute from smaller, constant ones."""
        is_copy = isinstance(statement.expression, Load)
        rank = len(statement.lengths) + is_copy
        return (
            statement.reduction is None
            and not statement.tables
            and cost(statement.expression) <= _MOST_RECOMPUTED
            and all(
                len(load.iterators) - load.iterators.count(None) < rank
                and not self.is_written(load.buffer.origin)
                for load in statement.loads
            )
        )

    def is_written(self, array: Value) -> bool:
        return self.flows[array].written or self.flows.aliases.is_written(array)

    def define(
        self,
        result: Value,
        lengths: Lengths,
        expression: Expression,
        axes: Iterators | None = None,
        reduction: Any = None,
    ) -> None:
        """Add the statement that makes an array, or a new version of one that was never pinned.

        A reduction gives the iterators along the axes of its result.
        """
        ranges = tuple(filter(None, lengths))
        axes = iterators_of(lengths) if axes is None else axes
        if (old := self.buffers.get(result)) is not None:
            old.value = old.origin = Value(result.type, result.name)
        buffer = Buffer(result, tuple(None if k is None else ranges[k] for k in axes), result)
        buffer.producer = Assignment(
            ranges, expression, Load(buffer, axes), self.position, reduction
        )
        self.buffers[result] = buffer
        self.nodes.append(buffer.producer)

    def store(self, target: Load, lengths: Lengths, expression: Expression) -> None:
        ranges = tuple(filter(None, lengths))
        self.nodes.append(Assignment(ranges, expression, target, self.position))


def _is_number(value: Value) -> bool:
    return isinstance(value, Const) and type(value.value) is int
