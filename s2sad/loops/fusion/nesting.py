"""Clusters of statements, written out as nests of maps."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

from s2sad.ir.nodes import Call, Const, Map, Operation, Output, Pack, Read, Region, Value
from s2sad.ir.types import INT, Array, Scalar, Type, scalar
from s2sad.loops.fusion.block import Node, StraightBlock
from s2sad.loops.fusion.clustering import Clustering
from s2sad.loops.fusion.dependences import find_dependences, live
from s2sad.loops.fusion.statements import (
    Apply,
    Assignment,
    Buffer,
    Expression,
    IteratorIndex,
    Iterators,
    Load,
    dtype_of,
)
from s2sad.loops.strategy import SHORT, Strategy
from s2sad.support.errors import Position

_INDICES = "ijk"


class _Slice(NamedTuple):
    """What is left of a buffer inside some loops, with the iterators along its axes."""

    value: Value
    iterators: Iterators


class _BodyScope:
    """The values that stand for buffers in the body of a map."""

    def __init__(self, outer: _BodyScope | None = None) -> None:
        self.slices: dict[Load, _Slice] = dict(outer.slices) if outer else {}
        self.made: dict[Buffer, tuple[Value, int]] = dict(outer.made) if outer else {}  # and depth
        self.indices: list[Value] = list(outer.indices) if outer else []  # of the open maps
        self.numbers: dict[object, Value] = {}  # the calls of this body, by function and arguments

    def find(self, load: Load) -> _Slice:
        if load in self.slices:
            return self.slices[load]
        if load.buffer not in self.made:
            return _Slice(load.buffer.value, load.iterators)
        value, depth = self.made[load.buffer]
        return _Slice(value, tuple(k for k in load.iterators if k is not None and k >= depth))


def _type(load: Load, ndim: int, *, is_array: bool = False) -> Type:
    return Array(dtype_of(load), ndim) if ndim or is_array else scalar(dtype_of(load).type)


class Nester:
    """Turns the nodes of a block into operations, with a map for each cluster of statements."""

    def __init__(self, block: StraightBlock, strategy: Strategy) -> None:
        self._block, self._strategy, self._nodes = block, strategy, live(block.nodes)
        self._dependences = find_dependences(self._nodes, block)
        self._readers: dict[Buffer, set[Assignment]] = defaultdict(set)
        self._written: set[Buffer] = set()  # by the nest that is being made
        for node in self._nodes:
            for load in node.loads if isinstance(node, Assignment) else ():
                self._readers[load.buffer].add(cast(Assignment, node))

    def operations(self) -> list[Operation]:
        made: list[Operation] = []
        for cluster in self._clusters(self._nodes, 0):
            if isinstance(cluster[0], Operation):
                made.append(cluster[0])
            else:
                statements = cast(list[Assignment], cluster)
                self._written = {s.target.buffer for s in statements if s.is_store}
                made.append(self._map(statements, 0, _BodyScope()))
        return made

    def _clusters(self, nodes: Sequence[Node], depth: int) -> list[list[Node]]:
        if len(nodes) == 1:
            return [list(nodes)]
        is_perfect = self._strategy.is_perfect
        if is_perfect and depth:
            has_loop = len(cast(Assignment, nodes[0]).lengths) > depth
            return [list(nodes)] if has_loop else [[node] for node in nodes]
        clustering = Clustering(nodes, self._dependences, depth, is_perfect)
        if self._strategy.vectorises:
            clustering.peel(lambda s: self._block.size(s.lengths[depth + 1 :]) <= SHORT)
        return clustering.in_order()

    def _map(self, statements: list[Assignment], depth: int, outer: _BodyScope) -> Map:
        first, scope = statements[0], _BodyScope(outer)
        index = Value(INT, _INDICES[depth % len(_INDICES)])
        op = Map(first.lengths[depth], [], Region([index]), [], position=first.position)
        scope.indices.append(index)
        self._add_reads(op, statements, depth, outer, scope)
        for cluster in cast(list[list[Assignment]], self._clusters(statements, depth + 1)):
            if len(cluster[0].lengths) > depth + 1:
                op.body.operations.append(self._map(cluster, depth + 1, scope))
            else:
                self._add_element(cluster[0], op.body, scope)
        members = set(statements)
        for statement in statements:
            buffer = statement.target.buffer
            if not statement.is_store and (buffer.is_pinned or self._readers[buffer] - members):
                op.body.results.append(scope.made[buffer][0])
                self._add_output(op, statement, depth, outer)
        return op

    def _add_reads(
        self,
        op: Map,
        statements: list[Assignment],
        depth: int,
        outer: _BodyScope,
        scope: _BodyScope,
    ) -> None:
        parts: dict[Read, Value] = {}
        members = set(statements)
        for statement in statements:
            for load in statement.loads + ([statement.target] if statement.is_store else []):
                if load.buffer.producer in members:
                    continue
                array, iterators = outer.find(load)
                is_written = load.buffer in self._written
                is_number = not iterators and isinstance(array.type, Array) and not is_written
                if not (depth in iterators or None in iterators or is_number):
                    continue
                units = tuple(axis for axis, k in enumerate(iterators) if k is None)
                read = Read(array, iterators.index(depth) if depth in iterators else None, units)
                rest = tuple(k for k in iterators if k not in (None, depth))
                if read not in parts:
                    parts[read] = Value(_type(load, len(rest), is_array=is_written), array.name)
                scope.slices[load] = _Slice(parts[read], rest)
        op.reads += parts
        op.body.params += parts.values()

    def _add_output(self, op: Map, statement: Assignment, depth: int, outer: _BodyScope) -> None:
        target = statement.target
        reduction = None if depth in target.iterators else statement.reduction
        if depth == 0:
            lengths, result = target.buffer.lengths, target.buffer.value
        else:
            lengths = tuple(statement.lengths[k] for k in target.iterators if k and k >= depth)
            result = Value(_type(target, len(lengths)), target.buffer.value.name)
            outer.made[target.buffer] = result, depth
        op.outputs.append(Output(lengths, reduction))
        op.results.append(result)

    def _add_element(self, statement: Assignment, body: Region, scope: _BodyScope) -> None:
        """Add the operations of a statement that has no loop left."""
        number = _computed(statement.expression, body, scope, statement.position)
        if statement.is_store:
            args = [scope.find(statement.target).value, Const(()), number]
            body.operations.append(Call(Const(operator.setitem), args, position=statement.position))
        else:
            if isinstance(statement.expression, Apply) and not number.name:
                number.name = "" if statement.reduction else statement.target.buffer.value.name
            scope.made[statement.target.buffer] = number, len(statement.lengths)


def _computed(
    item: Expression, body: Region, scope: _BodyScope, position: Position | None
) -> Value:
    """Add the operations that compute an expression, and return its value."""
    if isinstance(item, Value):
        return item
    if isinstance(item, IteratorIndex):
        return Const(0) if item.iterator is None else scope.indices[item.iterator]
    if isinstance(item, Load):
        element = scope.find(item).value
        if isinstance(element.type, Scalar):
            return element
        function, args, key = operator.getitem, [element, Const(())], object()  # it may change
    else:
        function, args = item.function, [_computed(x, body, scope, position) for x in item.args]
        key = function, *args
        if function is operator.getitem:
            args = [args[0], Pack(tuple, args[1:])]
    if key not in scope.numbers:
        scope.numbers[key] = result = Value(scalar(dtype_of(item).type))
        body.operations.append(Call(Const(function), args, results=[result], position=position))
    return scope.numbers[key]
