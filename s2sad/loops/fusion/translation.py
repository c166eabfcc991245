"""The statement that stands for each kind of array operation."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sad.analysis.effects import MEASURES, index_parts
from s2sad.analysis.shapes.table import Indeterminate, constant, items_of
from s2sad.ir.nodes import Call, Const, Operation, Value
from s2sad.ir.primitives import add_item, subtract_item
from s2sad.ir.types import Array, Scalar, Shape, scalar
from s2sad.loops.fusion.block import StraightBlock, cast, iterators_of
from s2sad.loops.fusion.gathers import Gather, is_index_array
from s2sad.loops.fusion.measures import at_least
from s2sad.loops.fusion.statements import (
    Apply,
    Expression,
    Iterators,
    Load,
    dtype_of,
    leaves,
)
from s2sad.loops.strategy import Strategy
from s2sad.loops.views import (
    Lengths,
    View,
    is_integer,
    named_axes,
    relabelled_axes,
    selected_axes,
    spelled_out,
)
from s2sad.runtime import chain, chain_matmul, unbroadcast

_REDUCTIONS: dict[Any, np.ufunc] = {
    **dict.fromkeys((np.max, np.amax), np.maximum),
    **dict.fromkeys((np.min, np.amin), np.minimum),
    **{np.sum: np.add, np.prod: np.multiply, np.any: np.logical_or, np.all: np.logical_and},
    np.count_nonzero: np.add,
}
_FILLS = {np.zeros: 0, np.zeros_like: 0, np.ones: 1, np.ones_like: 1}
_UPDATES = {operator.setitem: None, add_item: operator.add, subtract_item: operator.sub}
_NARROW = 4  # columns of a matrix, whose products are better done by loops than by BLAS


def _ndim(value: Value) -> int:
    return value.type.ndim or 0 if isinstance(value.type, Array) else 0


def is_measure(op: Operation) -> bool:
    return isinstance(op, Call) and op.function in MEASURES and len(op.operands) == 2


class StatementWriter:
    """Adds operations to a block. A method that raises `Indeterminate` leaves its call as it is."""

    def __init__(self, block: StraightBlock, strategy: Strategy) -> None:
        self._block, self._strategy = block, strategy

    def add(self, op: Operation) -> None:
        block = self._block
        block.position = op.position
        if isinstance(op, Call) and is_measure(op) and block.is_made_here(array := op.args[0]):
            args = [block.stand_in(array, Value(Array(np.dtype(float), _ndim(array))))]
            return block.keep(Call(op.callee, args, results=op.results, position=op.position))
        if isinstance(op, Call) and not op.unpacks and (method := self._method(op)):
            try:
                return method(op)
            except Indeterminate:
                pass
        block.keep(op)

    def _method(self, op: Call) -> Callable[[Call], None] | None:
        function = op.function
        if not (op.args and any(map(_ndim, [*op.results, op.args[0]]))):
            return None
        if not self._strategy.may_assume(op):
            return None
        if function in _UPDATES:
            return self._write
        if not op.results or not isinstance(op.results[0].type, Array | Scalar):
            return None
        if function is operator.getitem and any(map(is_index_array, index_parts(op.args[1]))):
            return self._gather
        for functions, method in (
            (_REDUCTIONS, self._reduction),
            (_FILLS, self._fill),
            ((operator.getitem, np.transpose, np.expand_dims), self._relabelling),
            ((operator.matmul, chain_matmul), self._product),
            ((np.ndarray.copy, np.astype), self._copy),
            ((np.broadcast_to,), self._broadcast),
            ((unbroadcast,), self._unbroadcast),
        ):
            if function in functions:
                return method
        is_plain = _ndim(op.results[0]) and not op.keywords
        return self._elementwise if is_plain and self._strategy.computes(op) else None

    def _iterate(self, op: Call, lengths: Lengths, operands: Sequence[View]) -> Iterators:
        """Return the iterators of a call's statement, if it is to have one."""
        if not any(lengths) or self._block.size(lengths) <= self._strategy.tiny:
            raise Indeterminate
        if op.results and _ndim(op.results[0]) > 1:
            for view in operands if self._block.flows[op.results[0]].shows_layout else ():
                self._block.require_order(view)
        return iterators_of(lengths)

    def _elementwise(self, op: Call) -> None:
        block, result = self._block, op.results[0]
        views = [*map(block.view, op.args)]
        lengths = block.broadcast([view.lengths for view in views])
        iterators = self._iterate(op, lengths, views)
        args = tuple(block.element(view, iterators) for view in views)
        block.define(result, lengths, Apply(op.function, args, scalar(dtype_of(result).type)))

    def _copy(self, op: Call) -> None:
        block, result = self._block, op.results[0]
        view, options = block.view(op.args[0]), [*op.args[1:], *op.keywords.values()]
        if op.function is np.astype:
            is_plain = not op.keywords and _converts(dtype_of(op.args[0]), dtype_of(result))
        else:
            is_plain = all(constant(order) in ("C", "K") for order in options)
        if not is_plain:
            raise Indeterminate
        iterators = self._iterate(op, view.lengths, [view] if options else [])
        block.define(result, view.lengths, cast(block.element(view, iterators), dtype_of(result)))

    def _given_lengths(self, shape: Value, result: Value) -> Lengths:
        """Return the lengths that a `shape` argument gives to a result."""
        block, guesses = self._block, self._block.shapes.constant_lengths(result)
        if isinstance(shape.type, Shape):
            given = [block.call(operator.getitem, shape, Const(k)) for k in range(len(guesses))]
        else:
            items = items_of(shape) or [shape]
            if not all(map(is_integer, items)):
                raise Indeterminate
            for item in items:
                block.pin(item)
            given = [block.call(at_least, item, Const(0)) for item in items]
        checked = [block.guessed(length, guess) for length, guess in zip(given, guesses)]
        return tuple(None if guess == 1 else length for length, guess in zip(checked, guesses))

    def _fill(self, op: Call) -> None:
        block, result = self._block, op.results[0]
        if len(op.args) > 2 or set(op.keywords) - {"dtype"} or not _ndim(result):
            raise Indeterminate
        models = [] if op.function in (np.zeros, np.ones) else [block.view(op.args[0])]
        lengths = models[0].lengths if models else self._given_lengths(op.args[0], result)
        self._iterate(op, lengths, models)
        block.define(result, lengths, Const(dtype_of(result).type(_FILLS[op.function])))

    def _relabelling(self, op: Call) -> None:
        if not _ndim(op.results[0]):
            raise Indeterminate
        view = self._block.view(op.args[0])
        axes = relabelled_axes(op, view.lengths, _ndim(op.results[0]))
        if axes is None or (isinstance(view.base.type, Scalar) and not view.axes):
            raise Indeterminate
        self._block.relabel(op, view.relabelled(axes))

    def _gather(self, op: Call) -> None:
        gather = Gather(self._block, op)
        self._iterate(op, gather.lengths, gather.views)
        self._block.define(op.results[0], gather.lengths, gather.element())

    def _fitted(self, view: View, lengths: Lengths) -> Lengths:
        """Return the shape to which a view is stretched, checked against its own."""
        pairs = zip(view.lengths[::-1], lengths[::-1])
        if len(view.lengths) > len(lengths) or any(own and not length for own, length in pairs):
            raise Indeterminate
        return self._block.broadcast([lengths, view.lengths])

    def _broadcast(self, op: Call) -> None:
        block, result = self._block, op.results[0]
        if len(op.operands) != 3 or op.keywords or block.is_written(result):
            raise Indeterminate
        view = block.view(op.args[0])
        if getattr(view.base.type, "may_be_python", False):  # as an array it is no longer weak
            dtype = dtype_of(result)
            view = View(block.call(dtype.type, view.base, type=scalar(dtype.type)), (), ())
        lengths = self._fitted(view, self._given_lengths(op.args[1], result))
        added = (None,) * (len(lengths) - len(view.axes))
        block.relabel(op, View(view.base, added + view.axes, lengths))

    def _reduce(
        self, result: Value, lengths: Lengths, term: Expression, axes: Iterators, reduction: Any
    ) -> None:
        """Define a reduction. Single precision is summed in double, for want of pairwise sums."""
        block, dtype = self._block, dtype_of(result)
        if len(axes) - axes.count(None) == len(lengths) - lengths.count(None):
            return block.define(result, lengths, cast(term, dtype), axes)
        if reduction is not np.add or dtype.char not in "fF":
            return block.define(result, lengths, cast(term, dtype), axes, reduction)
        wide = np.result_type(dtype, np.float64)
        has_axes = any(axis is not None for axis in axes)
        total = Value(Array(wide, len(axes)) if has_axes else scalar(wide.type))
        if not has_axes and axes:
            raise Indeterminate
        block.define(total, lengths, cast(term, wide), axes, reduction)
        if has_axes:
            view = block.view(total)
            narrow = cast(block.load(view, iterators_of(view.lengths)), dtype)
            block.define(result, view.lengths, narrow)
        else:
            block.keep(Call(Const(dtype.type), [total], results=[result], position=block.position))

    def _reduction(self, op: Call) -> None:
        block, result, reduction = self._block, op.results[0], _REDUCTIONS[op.function]
        options = dict(zip(["axis"], op.args[1:])) | op.keywords
        source, dtype = dtype_of(op.args[0]), dtype_of(result)
        is_extreme = reduction in (np.maximum, np.minimum)
        if len(op.args) > 2 or set(options) - {"axis", "keepdims", "dtype"}:
            raise Indeterminate
        if not _converts(source, dtype) or (is_extreme and dtype.kind == "c"):
            raise Indeterminate
        if op.function is np.count_nonzero and source.kind != "b":
            raise Indeterminate
        view = block.view(op.args[0])
        reduced = named_axes(options.get("axis"), len(view.lengths))
        lengths = tuple(
            block.call(at_least, n, Const(1)) if n and is_extreme and k in reduced else n
            for k, n in enumerate(view.lengths)
        )
        for length, given in zip(lengths, view.lengths):
            if length and given in block.known:
                block.known[length] = block.known[given]
        iterators = self._iterate(op, lengths, [view])
        keeps = constant(options.get("keepdims"))
        axes = [None if k in reduced else it for k, it in enumerate(iterators)]
        kept = tuple(it for k, it in enumerate(axes) if keeps or k not in reduced)
        self._reduce(result, lengths, block.element(view, iterators), kept, reduction)

    def _unbroadcast(self, op: Call) -> None:
        block, result = self._block, op.results[0]
        view = block.view(op.args[0])
        wanted = self._given_lengths(op.args[1], result) if _ndim(result) else ()
        lengths = self._fitted(View(result, (), wanted), view.lengths)
        added = len(lengths) - len(wanted)
        if not added and all(own or not full for own, full in zip(wanted, lengths)):
            return block.relabel(op, View(view.base, view.axes, lengths))
        iterators = self._iterate(op, lengths, [view])
        kept = tuple(it if length else None for it, length in zip(iterators[added:], wanted))
        self._reduce(result, lengths, block.element(view, iterators), kept, np.add)

    def _product(self, op: Call) -> None:
        """Translate a product that is bound by memory, if that may spare storing an operand."""
        block, result = self._block, op.results[0]
        if not all(_ndim(arg) in (1, 2) for arg in op.args) or dtype_of(result).kind not in "fc":
            raise Indeterminate
        a, b = map(block.view, op.args)
        inner = a.lengths[-1], b.lengths[0]
        if inner[0] is None or inner[1] is None:
            raise Indeterminate
        # The axes are the rows, the inner one and the columns. A vector lacks one of them.
        rows, columns = [0] * (len(a.axes) - 1), [2] * (len(b.axes) - 1)
        lengths = [a.lengths[0] if rows else None, block.same(inner[0], inner[1])]
        lengths += [b.lengths[1] if columns else None]
        narrow = min((2, 0, 1), key=lambda axis: block.size([lengths[axis]]))
        large, order = {2: (a, [0, 1]), 0: (b, [1, 2]), 1: (None, [0, 2])}[narrow]
        if not rows and not columns and not block.is_made_here(a.base):
            large = b
        if block.size([lengths[narrow]]) > _NARROW or (
            large and not block.is_made_here(large.base)
        ):
            raise Indeterminate
        order = [*(order if large is None or large.is_in_order else order[::-1]), narrow]
        ordered = tuple(lengths[axis] for axis in order)
        numbers = dict(zip(order, self._iterate(op, ordered, [])))
        kept = tuple(numbers[axis] for axis in rows + columns)
        if (own := [k for k in kept if k is not None]) != sorted(own):
            raise Indeterminate
        factors = tuple(
            cast(block.element(view, tuple(numbers[axis] for axis in axes)), dtype_of(result))
            for view, axes in ((a, [*rows, 1]), (b, [1, *columns]))
        )
        multiply = chain if op.function is chain_matmul else operator.mul
        term = Apply(multiply, factors, scalar(dtype_of(result).type))
        self._reduce(result, ordered, term, kept, np.add)

    def _write(self, op: Call) -> None:
        block, (array, _, value) = self._block, op.args
        if not (isinstance(value.type, Array | Scalar) and _ndim(array)):
            raise Indeterminate
        dtype, update = dtype_of(array), _UPDATES[op.function]
        is_exact = dtype_of(value) == dtype and not (update and dtype.kind == "b")
        if not (is_exact or (dtype.kind in "fc" and _converts(dtype_of(value), dtype))):
            raise Indeterminate
        source, target = block.view(value), self._target(op)
        lengths = self._fitted(source, target.lengths)
        iterators = self._iterate(op, lengths, [])
        new, place = block.element(source, iterators), block.load(target, iterators)
        if any(self._conflicts(leaf, place) for leaf in leaves(new)):
            raise Indeterminate
        if update:
            kinds = dtype_of(value).type, dtype.type
            common = scalar(dtype.type if _is_weak(value) else np.result_type(*kinds).type)
            new = Apply(update, (block.element(target, iterators), new), common)
        if block.is_virtual(target.base) and target.is_in_order:
            block.define(target.base, lengths, cast(new, dtype), place.iterators)
        else:
            block.pin(target.base)
            block.store(place, lengths, cast(new, dtype))

    def _target(self, write: Call) -> View:
        block, (array, index, _) = self._block, write.args
        parts = spelled_out(index, _ndim(array))
        ndim = sum(not is_integer(part) for part in parts)
        if not ndim:
            raise Indeterminate
        view = block.view(array)
        if (axes := selected_axes(index, view.lengths)) is not None:
            return view.relabelled(axes)
        guesses = block.shapes.written_lengths(write)
        if len(guesses) != ndim:
            raise Indeterminate
        return block.window(write, guesses)

    def _conflicts(self, leaf: Load | Value, place: Load) -> bool:
        """Tell whether a store could change an element before it has been read."""
        if not isinstance(leaf, Load) or leaf == place:
            return False
        return self._block.flows.may_overlap(leaf.buffer.origin, place.buffer.origin)


def _is_weak(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.type.may_be_python


def _converts(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Tell whether a cast gives no warning for any element."""
    return bool(np.can_cast(source, target, "same_kind")) or target.kind == "b"
