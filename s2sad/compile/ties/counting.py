"""Adds to typed IR a count of the suspects, or of the causes, at each of the user's comparisons."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from s2sad.analysis.activity import varying_values
from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import is_basic, is_observable, written_by
from s2sad.compile.storing import storable
from s2sad.compile.ties.lanes import Lane, Lanes
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Operation,
    Region,
    Value,
    calls_in,
    reads,
    replaced,
    variables,
    walk,
)
from s2sad.ir.types import FLOAT, Array, Scalar, is_complex
from s2sad.passes import remove_dead
from s2sad.passes.deferred import expand
from s2sad.rules import comparisons
from s2sad.rules.comparisons import TESTS
from s2sad.specialise import Tracer
from s2sad.specialise.numeric import abstract, as_number
from s2sad.specialise.values import Tuple
from s2sad.support.errors import Position
from s2sad.support.frozen import frozen
from s2sad.support.recursion import with_deep_stack

Site = Position | None
Totals = dict[Hashable, Value]  # running sums, which pass through branches and loops as variables
ZERO = Const(0.0)


@storable
@frozen()
class Counting:
    """A function that returns last the number of suspects at each of `sites`."""

    function: Function
    sites: tuple[Site, ...]


@storable
@frozen()
class Examining:
    """A function in three lanes, as `Lanes` describes, whose last parameter is the nudge's size.

    It returns last the number of suspects at each of `sites`, and then the number of causes.
    """

    function: Function
    sites: tuple[Site, ...]
    taken: list[int]
    given: list[int]
    draws: bool


def has_tests(function: Function) -> bool:
    return any(op.is_watched for op in calls_in(function.body))


@with_deep_stack
def counting(function: Function, inputs: Sequence[int]) -> Counting:
    """Return a copy that counts its suspects. `inputs` are the places that are differentiated."""
    function = clone_function(function)
    counter = _Counter(function, varying_values(function, inputs))
    sites = counter.run()
    remove_dead(function)
    return Counting(function, sites)


@with_deep_stack
def examining(primal: Function, inputs: Sequence[int], keeps_results: bool) -> Examining:
    function = clone_function(expand(primal))
    if not keeps_results:
        function.body.results = []
    lanes = Lanes(function, inputs)
    function.body.params.append(step := Value(FLOAT, "step"))
    sites = _Counter(function, lanes.varying, lanes.lanes, step).run()
    for op in walk(function.body):
        op.derived = True  # the real call has shown that it does not raise
    remove_dead(function)
    draws = any(map(is_observable, walk(function.body)))
    return Examining(function, sites, lanes.taken, lanes.given, draws)


class _Counter:
    """The adding of counts to one function."""

    def __init__(
        self,
        function: Function,
        varying: set[Value],
        lanes: Sequence[Lane] = (),
        step: Value = ZERO,
    ) -> None:
        self.function, self.varying, self.lanes, self.step = function, varying, lanes, step
        self.t, self.aliases = Tracer(), Aliases(function)
        self.t.in_adjoint = self.t.in_rule = True
        self.tests = {op for op in walk(function.body) if self._is_test(op)}
        self.thresholds = Counter(_key(side) for op in self.tests for side in op.operands[1:3])
        self.kinds = ("suspects", "causes") if lanes else ("suspects",)

    def _is_test(self, op: Operation) -> bool:
        if not (isinstance(op, Call) and op.is_watched and op.results) or op.derived:
            return False
        sides = op.args[: TESTS[op.function].sides]
        is_itself = len(sides) == 2 and sides[0] is sides[1]  # a test for NaN
        is_whole = len(sides) == TESTS[op.function].sides
        return is_whole and not is_itself and not self.varying.isdisjoint(variables(sides))

    def run(self) -> tuple[Site, ...]:
        body = self.function.body
        sites = tuple(dict.fromkeys(op.position for op in walk(body) if op in self.tests))
        totals: Totals = {(kind, site): ZERO for kind in self.kinds for site in sites}
        self._region(body, totals)
        body.results += totals.values()
        return sites

    def _region(self, region: Region, totals: Totals) -> None:
        operations, region.operations = region.operations, []
        for op in operations:
            region.operations.append(op)
            if op in self.tests:
                assert isinstance(op, Call)
                with self.t.inside(region):
                    self._probe(op, totals)
            elif keys := self._totals_in(op, totals):
                self._pass_through(op, keys, totals)

    def _totals_in(self, op: Operation, totals: Totals) -> list[Hashable]:
        tests = [test for region in op.regions for test in walk(region) if test in self.tests]
        keys: list[Hashable] = [(kind, test.position) for test in tests for kind in self.kinds]
        keys += [(kind, test) for test in tests for kind in ("fast", "slow")]
        return [key for key in dict.fromkeys(keys) if key in totals]

    def _pass_through(self, op: Operation, keys: list[Hashable], totals: Totals) -> None:
        starts = {key: totals[key] for key in keys}
        if isinstance(op, Loop):
            starts |= {
                (kind, test): ZERO for test in self._fed_back(op) for kind in ("fast", "slow")
            }
            op.initial += starts.values()
            starts = {key: Value(FLOAT) for key in starts}
            op.body.params += starts.values()
        for region in op.regions:
            self._region(region, ends := dict(starts))
            region.results += ends.values()
        results = {key: Value(FLOAT) for key in starts}
        op.results += results.values()
        totals.update((key, results[key]) for key in keys)

    def _fed_back(self, loop: Loop) -> list[Operation]:
        """Return the loop's own comparisons whose sides depend on earlier iterations.

        Only those can close in on a tie. Watching others would keep a loop from being vectorised.
        """
        root = self.aliases.root
        carried = {*map(root, loop.state), *self.aliases.sharing_any(written_by(loop))}
        found: list[Operation] = []

        def scan(region: Region) -> None:
            for op in region.operations:
                if isinstance(op, If):
                    scan(op.then)
                    scan(op.otherwise)
                if not carried.isdisjoint(map(root, reads(op))):
                    carried.update(map(root, op.results))
                    if op in self.tests and _is_ordered(op):
                        found.append(op)

        scan(loop.body)
        is_selecting = self._selects_state(loop)
        return [op for op in found if is_selecting or isinstance(op.results[0].type, Scalar)]

    def _selects_state(self, loop: Loop) -> bool:
        """Tell whether a mask picks what a loop carries, as in a bisection of whole arrays."""
        start, calls = self.aliases.moments[loop].time, list(calls_in(loop.body))
        kept = [
            op
            for op in calls
            if op.function is operator.setitem
            and self.aliases.born(self.aliases.root(op.args[0])) < start
        ]
        stored = {*loop.next_state, *(op.args[2] for op in kept)}
        is_picked = any(
            op.function is np.where and not stored.isdisjoint(op.results) for op in calls
        )
        return is_picked or not all(is_basic(op.args[1]) for op in kept)

    def _probe(self, op: Call, totals: Totals) -> None:
        t, test = self.t, TESTS[op.function]
        t.position = op.position
        a, b = [*op.args[: test.sides], ZERO][:2]
        leaning = test.leaning
        if test.is_operator and self.varying.isdisjoint(variables([a])):
            a, b, leaning = b, a, -leaning
        is_exact = test.is_operator and isinstance(b, Const) and not comparisons.has_margin(b.value)
        sides = [self._number(side, lane) for lane in ({}, *self.lanes) for side in (a, b)]
        ties = t.compute(comparisons.is_equal if is_exact else test.ties, op.results[0], *sides[:2])
        numbers = (t.compute(float, side) for side in sides[:2])
        if not (_is_ordered(op) and isinstance(ties.type, Scalar)):
            count = t.compute(comparisons.how_many, ties)
        elif self._is_kink_unless_special(op, b) and ("fast", op) not in totals:
            count = t.compute(comparisons.special_nearness, *numbers)
        else:
            count = (
                t.compute(float, ties) if is_exact else t.compute(comparisons.nearness, *numbers)
            )
        fast, slow = ZERO, ZERO
        if ("fast", op) in totals:
            trend: Any = t.apply(
                comparisons.trend, totals["fast", op], totals["slow", op], *sides[:2]
            )
            fast, slow = totals["fast", op], totals["slow", op] = trend.items
            closing = t.compute(float, t.apply(comparisons.is_closing_in, fast, slow))
            count = t.compute(operator.add, count, closing)
        key = "suspects", op.position
        totals[key] = t.compute(operator.add, totals[key], count)
        if self.lanes:
            count = t.compute(
                _causes_if_any,
                count,
                ties,
                Tuple(tuple(sides)),
                Const(leaning),
                self.step,
                fast,
                slow,
            )
            key = "causes", op.position
            totals[key] = t.compute(operator.add, totals[key], count)

    def _is_kink_unless_special(self, op: Call, threshold: Value) -> bool:
        """Tell whether a comparison needs watching only at special values.

        In a nest of loops, looking for every exact tie would cost half as much again. It is
        needless for a lone inequality, whose branch also holds on one side of the tie.
        """
        if isinstance(threshold, Const) and comparisons.is_special(threshold.value):
            return False
        is_lone = self.thresholds[_key(threshold)] == 1 and TESTS[op.function].leaning != 0
        is_steady = threshold not in self.varying
        return is_lone and is_steady and len(self.aliases.moments[op].loops) > 1 and not self.lanes

    def _number(self, side: Value, lane: Lane) -> Value:
        return as_number(self.t, abstract(self.t, replaced(side, lane)))


def _key(side: Value) -> Hashable:
    return repr(side) if isinstance(side, Const) else side


def _is_ordered(op: Operation) -> bool:
    kinds = [value.type for value in op.operands[1:3]]
    is_real = all(isinstance(kind, Scalar | Array) and not is_complex(kind) for kind in kinds)
    return is_real and isinstance(op, Call) and TESTS[op.function].is_operator


def _causes_if_any(count: float, *given: Any) -> float:
    """Count the causes, if there are suspects. This is traced, not run.

    Sides that do not tie need not even have shapes that fit each other.
    """
    return comparisons.causes(*given) if count > 0 else 0.0
