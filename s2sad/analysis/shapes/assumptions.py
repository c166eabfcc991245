"""What a piece assumes of its arguments' lengths: as a guard, and as `assume` operations."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from s2sad.analysis.shapes.betting import choose_bets
from s2sad.analysis.shapes.facts import Facts
from s2sad.analysis.shapes.lengths import Condition, Dimensions, InputAxis, Length, Symbol
from s2sad.analysis.shapes.table import is_wide_integer, rank
from s2sad.ir.nodes import Call, Const, Function, Operation, Pack, Region, Value, walk
from s2sad.ir.types import BOOL, INT, Array, Shape, Type
from s2sad.runtime import assume
from s2sad.runtime.devices import is_on_device
from s2sad.support.switches import enabled

Example = Sequence[int | None]  # the shape of an array, or an integer alone; None where it varies


def sizes_of(leaf: Any) -> Example:
    if type(leaf) in (int, np.int64):
        return (int(leaf),)
    return leaf.shape if type(leaf) is np.ndarray or is_on_device(leaf) else ()


class Assumption(NamedTuple):
    """The statement that `left == right`, or else that `left >= right`."""

    left: Length
    right: Length
    is_equality: bool


class ShapeAssumptions:
    """The bets on one function's parameters. With no example there are none.

    `varied` are the places of the parameters that may have a derivative.
    """

    def __init__(
        self, function: Function, varied: Sequence[int] = (), examples: Sequence[Example] = ()
    ) -> None:
        self._params = params = function.body.params
        sizes = {
            InputAxis(param, None if is_wide_integer(param) else axis): size
            for param, example in zip(params, examples)
            if is_wide_integer(param) or isinstance(param.type, Array)
            for axis, size in enumerate(example)
            if size is not None
        }
        is_worthwhile = sizes and enabled("assume") and _handles_arrays(function)
        self._all = list(_tidied(choose_bets(function, varied, sizes))) if is_worthwhile else []

    @classmethod
    def of(cls, function: Function, bets: list[Condition]) -> ShapeAssumptions:
        """Return the assumptions for bets that were chosen in some other way."""
        made = cls(function)
        made._all = list(_tidied(bets)) if enabled("assume") else []
        return made

    def __bool__(self) -> bool:
        return bool(self._all)

    def guard(self, variables: Sequence[str]) -> str:
        """Return a Python expression that tests them, given a variable for each parameter."""
        names = dict(zip(self._params, variables))

        def name_of(x: Symbol) -> str:
            if x.source is None:
                return f"(({x.args[0].spelled(name_of)}) // {x.divisor})"
            param, axis = names[x.source.param], x.source.axis
            if axis is None:
                return f"int({param})"
            return f"{param}.shape[{axis}]" if axis else f"len({param})"

        return " and ".join(
            f"{left.spelled(name_of)} {'==' if is_equality else '>='} {right.spelled(name_of)}"
            for left, right, is_equality in self._all
        )

    def stated_in(self, function: Function) -> Function:
        """Return a function that shares the operations of this one, and begins with `assume`."""
        if not self._all:
            return function
        writer, body = _CheckWriter(function), function.body
        writer.write(self._all)
        operations = [*writer.operations, *body.operations]
        return replace(function, body=Region(body.params, operations, body.results))


def _handles_arrays(function: Function) -> bool:
    values = (value for op in walk(function.body) for value in op.results)
    return any(type(value.type) is Array for value in values) or any(
        type(param.type) is Array for param in function.body.params
    )


def _tidied(bets: list[Condition]) -> Iterator[Assumption]:
    """Give each length in terms of those that stay free, and leave out what the rest implies."""
    facts = reduce(Facts.given, (bet for bet in bets if bet.is_equality), Facts())
    symbols = {x for bet in bets for x in _plain_symbols(bet.gap)}
    for x in sorted(symbols, key=lambda x: x.serial):
        if (image := facts.reduce(Length.of(x))).symbol is not x:
            yield Assumption(Length.of(x), image, is_equality=True)
    bounds = list(dict.fromkeys(facts.reduce(bet.gap) for bet in bets if not bet.is_equality))
    for gap in list(bounds):
        others = (Condition(other) for other in bounds if other != gap)
        if reduce(Facts.given, others, facts).implies(Condition(gap)):
            bounds.remove(gap)
        else:
            yield Assumption(*gap.sides(), is_equality=False)


def _plain_symbols(length: Length) -> Iterator[Symbol]:
    for x in length.symbols:
        yield from _plain_symbols(x.args[0]) if x.args else [x]


class _CheckWriter:
    """Writes assumptions as operations. Those that cover a whole shape become one comparison."""

    def __init__(self, function: Function) -> None:
        self.operations: list[Operation] = []
        self._position = function.position

    def write(self, assumptions: Sequence[Assumption]) -> None:
        images: dict[InputAxis, Length] = {}
        for left, right, is_equality in assumptions:
            if is_equality and left.symbol and left.symbol.source:
                images[left.symbol.source] = right
        for left, right, is_equality in assumptions:
            source = left.symbol.source if is_equality and left.symbol else None
            axes = _axes_of(source.param) if source else []
            if source is None or len(axes) < 2 or not all(axis in images for axis in axes):
                compare = operator.eq if is_equality else operator.ge
                self._assume(compare, self._integer(left), self._integer(right))
            elif source.axis == 0:
                ours = self._shape_of(source.param)
                self._assume(operator.eq, ours, self._shape(tuple(images[axis] for axis in axes)))

    def _assume(self, compare: Callable[..., Any], left: Value, right: Value) -> None:
        test = self._call(compare, BOOL, left, right)
        self.operations.append(Call(Const(assume), [test], position=self._position))

    def _call(self, function: Callable[..., Any], kind: Type, *args: Value) -> Value:
        op = Call(Const(function), list(args), results=[Value(kind)], derived=True)
        op.position = self._position
        self.operations.append(op)
        return op.results[0]

    def _shape_of(self, param: Value) -> Value:
        return self._call(np.shape, Shape(rank(param)), param)

    def _shape(self, lengths: Dimensions) -> Value:
        sources = [length.symbol and length.symbol.source for length in lengths]
        if sources[0] and sources == _axes_of(sources[0].param):
            return self._shape_of(sources[0].param)
        return Pack(tuple, [*map(self._integer, lengths)])

    def _integer(self, length: Length) -> Value:
        total: Value | None = None
        for monomial, c in length.in_order():
            coefficient = c if total is None else abs(c)
            factors = [*map(self._symbol, monomial)]
            if coefficient != 1 or not factors:
                factors.insert(0, Const(coefficient))
            term = reduce(partial(self._call, operator.mul, INT), factors)
            combine = operator.add if c > 0 else operator.sub
            total = term if total is None else self._call(combine, INT, total, term)
        return total or Const(0)

    def _symbol(self, x: Symbol) -> Value:
        if x.source is None:
            return self._call(operator.floordiv, INT, self._integer(x.args[0]), Const(x.divisor))
        param, axis = x.source
        if axis is None:
            return param if param.type == INT else self._call(int, INT, param)
        if axis == 0:
            return self._call(len, INT, param)
        return self._call(operator.getitem, INT, self._shape_of(param), Const(axis))


def _axes_of(param: Value) -> list[InputAxis]:
    return [InputAxis(param, axis) for axis in range(rank(param) or 0)]
