"""Which values of an interpreted function may vary, in any call like the surveyed one.

That is more than those that did. `min(x, 0.0)` may have been constant there, and vary next time.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from s2sad.analysis.effects import BINARY, COMPARISONS, IN_PLACE
from s2sad.inspect.taped.moves import is_among
from s2sad.inspect.taped.survey import SurveyPlan
from s2sad.interpreter.profile import Role, is_data, is_of_a_library
from s2sad.interpreter.python.text import is_sink
from s2sad.interpreter.runs import Run
from s2sad.ir import language
from s2sad.ir.nodes import Call, Const, If, Loop, Operation, Region, Value, variables, walk
from s2sad.rules.registry import Constant, find_rule
from s2sad.runtime.structure import leaf_values
from s2sad.support.graphs import closure

Graph = dict[Value, list[Value]]
_STORES = operator.setitem, setattr, language.store_cell, *IN_PLACE
_WITHOUT_SLOPE = (
    *(*COMPARISONS, operator.truth, operator.not_, operator.is_, operator.is_not, isinstance),
    *(format, str, repr, print, len, language.build_string),
)


class MayVary:
    """The activity analysis of one surveyed function.

    `varied` values may depend on an argument, and of those the `useful` ones may matter. `constant`
    parameters are known not to vary on entry. `loops` are those that are pieces.
    """

    def __init__(self, plan: SurveyPlan, constant: Iterable[Value]) -> None:
        self._findings, body = plan.findings, plan.function.body
        self.loops = {op: loop for op, loop in plan.loops.items() if loop.piece}
        self._inside_loops = {
            op for loop in self.loops.values() for op in walk(Region([], loop.run.body))
        }
        self._ahead: Graph = defaultdict(list)
        self._back: Graph = defaultdict(list)
        self._holders: Graph = defaultdict(list)  # of each value, those that it may be part of
        self._writes: list[tuple[Value, list[Value]]] = []  # each target, with its sources
        self._used = list(variables(body.results))
        self._globals: dict[str, Value] = {}
        entering = [param for param in body.params[1:] if param not in set(constant)]
        for op in walk(body):
            if op not in self._inside_loops:
                self._link(op)
                if isinstance(op, Call) and op.function is language.closure_cell:
                    entering += op.results
        for loop in self.loops.values():
            assert loop.piece is not None
            written = (loop.piece.sources[k].argument for k in loop.piece.written)
            self._link_loop(loop.run, [loop.run.inputs[k] for k in written if isinstance(k, int)])

        seen = self._findings.active - {body.params[0]}
        self.varied = self._spread([*filter(self.may_hold_floats, entering), *seen])
        self.useful = self.varied & closure(self._used, self._back.get)

    def _spread(self, starts: list[Value]) -> set[Value]:
        """Return all that some values flow to. A write reaches all that shares its memory."""
        varied = closure(starts, self._ahead.get)
        while True:
            targets = [target for target, sources in self._writes if not varied.isdisjoint(sources)]
            wider = closure([*varied, *closure(targets, self._holders.get)], self._ahead.get)
            if wider == varied:
                return varied
            varied = wider

    def examples(self, value: Value) -> list[Any]:
        if isinstance(value, Const):
            return [value.value]
        return list(self._findings.examples.get(value, {}).values())

    def may_hold_floats(self, value: Value) -> bool:
        def holds(example: Any) -> bool:
            if is_data(example):
                return bool(leaf_values(example))
            return not (type(example) in (str, range) or is_of_a_library(example))

        return any(map(holds, examples)) if (examples := self.examples(value)) else True

    def _is_mutable(self, value: Value) -> bool:
        examples = self.examples(value)
        is_number = bool(examples) and all(map(np.isscalar, examples))
        return not is_number and self.may_hold_floats(value)

    def has_no_slope(self, op: Call) -> bool:
        """Tell whether a call only tests, measures or shows its arguments."""
        if "out" in op.keywords or self._findings.callees[op]:
            return False
        callees = self.examples(op.callee)
        if op.function is operator.mod and isinstance(op.args[0], Const):
            return isinstance(op.args[0].value, str)
        if callees and all(is_among(f, _WITHOUT_SLOPE) or is_sink(f) for f in callees):
            return True
        is_constant = bool(callees) and all(isinstance(find_rule(f), Constant) for f in callees)
        is_numeric = self._findings.sites[op].role is Role.NUMERIC and not self.targets(op)
        return (is_constant or is_numeric) and not any(map(self.may_hold_floats, op.results))

    def computes_a_constant(self, op: Call) -> bool:
        """Tell whether a call computes from constants, though its result may be written later."""
        is_pure = self._findings.sites[op].role is Role.NUMERIC and not self.targets(op)
        return is_pure and self.varied.isdisjoint(variables(op.operands))

    def targets(self, op: Call) -> list[Value]:
        """Return the operands that a call may write."""
        if is_among(op.function, _STORES):
            return list(filter(self._is_mutable, variables(op.args[:1])))
        site, named = self._findings.sites[op], list(variables([op.keywords.get("out", Const(0))]))
        if op.function is not None:
            return named
        is_method = any(
            isinstance(f, BuiltinFunctionType) and isinstance(f.__self__, list | dict | set)
            for f in self.examples(op.callee)
        )
        gives_nothing = all(x is None for value in op.results for x in self.examples(value))
        if is_method:
            return [op.callee]
        if gives_nothing and (site.role or not op.results):
            return list(filter(self._is_mutable, variables([op.callee, *op.args[:1]])))
        return named

    def _flow(self, sources: Iterable[Value], target: Value, shares: bool) -> None:
        if self.may_hold_floats(target):
            for source in variables(sources):
                self._ahead[source].append(target)
                self._back[target].append(source)
                if shares and self._is_mutable(source) and self._is_mutable(target):
                    self._holders[target].append(source)

    def _link(self, op: Operation) -> None:
        if isinstance(op, Call):
            self._link_call(op)
            return
        for source, target in _passed_on(op):
            self._flow([source], target, shares=True)

    def _link_call(self, op: Call) -> None:
        if self.has_no_slope(op):
            return
        if op.function is language.load_global:
            name = self.examples(op.args[1])[0]
            for result in op.results:
                self._flow([first := self._globals.setdefault(name, result)], result, shares=True)
                self._flow([result], first, shares=True)
            return
        role, targets = self._findings.sites[op].role, self.targets(op)
        for result in op.results:
            self._flow(op.operands, result, shares=not is_among(op.function, BINARY))
        self._writes += [(target, list(variables(op.operands))) for target in targets]
        if targets or role not in (Role.NUMERIC, Role.INDEX, Role.READ):
            self._used += variables(op.operands)

    def _link_loop(self, run: Run, written: list[Value]) -> None:
        for output in run.outputs:
            self._flow(run.inputs, output, shares=False)
        self._writes += [(target, run.inputs) for target in written]
        self._used += run.inputs


def _passed_on(op: Operation) -> Iterator[tuple[Value, Value]]:
    """Yield each value that a branch, a loop or a `try` hands on, with the one that it becomes."""
    if isinstance(op, Loop):
        if op.iterable:
            yield op.iterable, op.item
        yield from (*zip(op.initial, op.state), *zip(op.next_state, op.state))
        yield from zip(op.state, op.results)
        return
    for region in op.regions:
        yield from zip(region.results, op.results)
    if not isinstance(op, If):  # an exception may carry anything that the body has read
        for inner in walk(op.regions[0]):
            yield from ((value, op.regions[1].params[0]) for value in variables(inner.operands))
