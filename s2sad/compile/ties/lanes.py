"""Makes a function compute its varying values three times over, along the path of the first.

The other two *lanes* get nudged arguments. They share every branch, index and mask with the first,
so a comparison meets the same elements in each.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from s2sad.analysis.activity import varying_values
from s2sad.analysis.effects import is_observable, written_by
from s2sad.ir.cloning import clone_operation
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Operation,
    Region,
    Value,
    replaced,
    variables,
)
from s2sad.ir.primitives import push
from s2sad.ir.types import Array, TapeType
from s2sad.rules.registry import Constant, find_rule

Lane = dict[Value, Value]  # the counterpart of each value that varies


class Lanes:
    """Rewrites a function in place.

    After its parameters it then takes those of `taken`, for one lane and then the other. After its
    results it returns those of `given` likewise.
    """

    def __init__(self, function: Function, inputs: Sequence[int]) -> None:
        body = function.body
        self.varying = varying_values(function, inputs)
        self.lanes: list[Lane] = [{}, {}]
        self.taken, self.given = self._places(body.params), self._places(body.results)
        body.params += self._define(body.params, self.taken)
        self._rewrite(body)
        body.results += self._read(body.results, self.given)

    def _has_twins(self, value: Value) -> bool:
        return value in self.varying or isinstance(value.type, TapeType)

    def _places(self, values: Iterable[Value]) -> list[int]:
        return [k for k, value in enumerate(values) if self._has_twins(value)]

    def _define(self, values: Sequence[Value], places: Sequence[int]) -> list[Value]:
        for lane in self.lanes:
            lane.update((values[k], Value(values[k].type, values[k].name)) for k in places)
        return self._read(values, places)

    def _read(self, values: Sequence[Value], places: Sequence[int]) -> list[Value]:
        return [replaced(values[k], lane) for lane in self.lanes for k in places]

    def _rewrite(self, region: Region) -> None:
        operations, region.operations = region.operations, []
        for op in operations:
            if isinstance(op, Call):
                region.operations += self._calls(op)
                continue
            places = self._places(op.state if isinstance(op, Loop) else op.results)
            if isinstance(op, Loop):
                op.initial += self._read(op.initial, places)
                op.body.params += self._define(op.state, places)
            for inner in op.regions:
                self._rewrite(inner)
                yielded = op.next_state if isinstance(op, Loop) else inner.results
                inner.results += self._read(yielded, places)
            op.results += self._define(op.results, places)
            region.operations.append(op)

    def _calls(self, op: Call) -> list[Operation]:
        """Return a call and its twins. Nothing is printed again."""
        if is_observable(op) and not op.results:
            return []
        changed = [*op.results, *written_by(op), *(op.args[:1] if op.function is push else ())]
        if not any(map(self._has_twins, changed)):
            return [op]
        is_constant = isinstance(find_rule(op.function), Constant)  # and yet written later
        twins: list[Operation] = []
        for lane in self.lanes:
            if is_constant and all(isinstance(result.type, Array) for result in op.results):
                made = [
                    Call(Const(np.ndarray.copy), [v], results=[Value(v.type)]) for v in op.results
                ]
            else:
                made = [clone_operation(op, {v: lane.get(v, v) for v in variables(op.operands)})]
            results = (result for twin in made for result in twin.results)
            lane.update(pair for pair in zip(op.results, results) if self._has_twins(pair[0]))
            for twin in made:
                twin.position, twin.derived, twin.is_watched = op.position, True, False
            twins += made
        return [op, *twins]
