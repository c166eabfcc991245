"""Makes calls of the helpers that the specialiser traced in place.

Any run of operations can become a function, of what it reads, that returns what is used later.
Runs that come from one helper, and are the same but for names, share one `Subroutine`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from s2sad.analysis.activity import varying_values
from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import has_users_rule
from s2sad.analysis.shapes.callees import CallerShapes, InlinedCall
from s2sad.analysis.summaries import summarise
from s2sad.ir.cloning import clone_region
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Operation,
    Pack,
    Region,
    Undefined,
    Value,
    free_variables,
    reads,
    regions_within,
    substitute,
    variables,
    walk,
)
from s2sad.ir.primitives import Deferred
from s2sad.ir.subroutines import Subroutine
from s2sad.ir.types import Array, Scalar, Shape, Type
from s2sad.passes import optimise
from s2sad.specialise.call_sites import HelperCall

FEWEST_OPERATIONS = 3  # a shorter helper reads better as the formula that it is
_LITERALS = int, float, complex, str, range, slice, tuple, np.generic, np.dtype


def outline(function: Function, sites: Sequence[HelperCall], varied: Sequence[int]) -> None:
    """Change a function that has not been optimised yet, and take out the stand-ins.

    `varied` are the places of the parameters that have a derivative.
    """
    inlined = _Inlined(function, sites, varied)
    outliner = _Outliner(function, sites)
    for site in sites:
        outliner.visit(site)
    # An inner helper comes first, so that its lengths are known.
    for callee, calls in outliner.calls.items():
        callee.function = inlined.with_assumptions(callee.function, calls)


class _Inlined:
    """A valid copy of a function as it was traced, in which lengths are followed everywhere."""

    def __init__(
        self, function: Function, sites: Sequence[HelperCall], varied: Sequence[int]
    ) -> None:
        self._values: dict[Value, Value] = {}
        copy = replace(function, body=clone_region(function.body, self._values))
        self._operations = dict(zip(walk(function.body), walk(copy.body)))
        meanings: dict[Value, Value] = {}
        for site in reversed(sites):
            for stand_in, value in site.stand_ins.items():
                meanings[stand_in] = meanings.get(value) or self._values.get(value, value)
        substitute(copy.body, meanings)
        self._values |= meanings
        self._shapes, self._varying = CallerShapes(copy), varying_values(copy, varied)

    def with_assumptions(self, callee: Function, calls: Sequence[InlinedCall]) -> Function:
        here = [(self._operations[op], [self._values[arg] for arg in args]) for op, args in calls]
        varied = {k for _, args in here for k, arg in enumerate(args) if arg in self._varying}
        return self._shapes.assumed_in(callee, sorted(varied), here)


class _Outliner:
    """The making of calls in one function."""

    def __init__(self, function: Function, sites: Sequence[HelperCall]) -> None:
        body = function.body
        self._aliases = Aliases(function)
        regions = regions_within(body)
        self._regions = {op: region for region in regions for op in region.operations}
        self._absorbed_by: dict[Operation, Call] = {}  # the call that an operation has gone into
        self._uses = _uses(body.operations) + Counter(variables(body.results))
        self._defined = {value for op in self._regions for value in op.results}
        self._defined.update(*(region.params for region in regions), *(s.stand_ins for s in sites))
        self.calls: dict[Subroutine, list[InlinedCall]] = {}
        self._made: dict[Hashable, Subroutine] = {}

    def visit(self, site: HelperCall) -> None:
        """Make a call of one helper, if that can be done. Those that it calls have been visited."""
        surviving = [op for op in site.operations if op in self._regions]
        if surviving:
            operations = self._regions[surviving[0]].operations
            first, last = (operations.index(self._outermost(surviving[k])) for k in (0, -1))
            run = operations[first : last + 1]
            if call := self._call_for(site, run, surviving[-1]):
                self.calls.setdefault(call.function, []).append((surviving[0], list(call.args)))
                self._uses.subtract(_uses(run))
                self._uses.update(variables(call.args))
                self._absorbed_by.update(dict.fromkeys(run, call))
                operations[first : last + 1] = run = [call]
                for value in site.unnamed:
                    value.name = ""
            else:
                for value, name in site.returned.items():
                    value.name = value.name or name
            self._uses.subtract(_uses(run))
            substitute(Region([], run), site.stand_ins)
            self._uses.update(_uses(run))

    def _outermost(self, op: Operation) -> Operation:
        while op in self._absorbed_by:
            op = self._absorbed_by[op]
        return op

    def _call_for(self, site: HelperCall, run: list[Operation], last: Operation) -> Call | None:
        """Return the call that can stand for a run, if any. `last` is the end of it as traced."""
        inside = list(walk(Region([], run)))
        if len(inside) < FEWEST_OPERATIONS or any(map(_reads_the_environment, inside)):
            return None
        read = dict.fromkeys(free_variables(Region([], run)))
        passed = self._defined.intersection(site.arguments).union(read)  # even if never read
        args = list(dict.fromkeys([*(value for value in site.reached if value in passed), *read]))
        made = dict.fromkeys(value for op in run for value in op.results)
        uses = _uses(run)
        later = [value for value in made if self._uses[value] > uses[value]]
        results = list(dict.fromkeys([*(v for v in site.returned if v in made), *later]))
        if not all(isinstance(value.type, Scalar | Array | Shape) for value in results):
            return None
        callee = self._subroutine(site, Region(args, run, results))
        if not self._keeps_aliases(callee, args, results, last):
            return None
        unpacks = len(results) > 1
        return Call(Const(callee), args, {}, unpacks, results=results, position=site.position)

    def _subroutine(self, site: HelperCall, body: Region) -> Subroutine:
        key = site.origin, tuple(site.fixed), _form(body, {})
        if key not in self._made:
            copies: dict[Value, Value] = {}
            function = Function(site.name, clone_region(body, copies), None, site.origin)
            for value in body.params:
                copies[value].name = site.reached.get(value) or value.name
                copies[value].origin = None
            for value in body.results:
                copies[value].name = site.returned.get(value, value.name)
            remarks = [f"For {', '.join(site.fixed)}."] if site.fixed else []
            self._made[key] = summarise(optimise(function), remarks)
        return self._made[key]

    def _keeps_aliases(
        self, callee: Subroutine, args: list[Value], results: list[Value], last: Operation
    ) -> bool:
        """Tell whether all that matters about shared memory is in the callee's summary.

        Inside, the parameters count as separate. Outside, a result has an adjoint of its own.
        """
        aliases = self._aliases
        arrays = [value for value in results if isinstance(value.type, Array)]
        if any(aliases.may_alias(a, b) for a, b in combinations(arrays, 2)):
            return False
        for written in (args[k] for k in callee.written):
            if any(aliases.may_alias(written, arg) for arg in args if arg is not written):
                return False
        shared = [*arrays, *(args[k] for k in callee.viewed)] if callee.viewed else []
        return not any(callee.written or aliases.is_written_after(v, last) for v in shared)


def _uses(operations: Sequence[Operation]) -> Counter[Value]:
    return Counter(value for op in operations for value in reads(op))


def _reads_the_environment(op: Operation) -> bool:
    """Tell whether a derivative of an operation may read any input of the whole function."""
    function = op.function if isinstance(op, Call) else None
    return isinstance(function, Deferred) or has_users_rule(function)


def _form(region: Region, numbers: dict[Value, int]) -> Hashable:
    """Return what is equal for two regions only if one text of Python can serve for both."""

    def define(values: Sequence[Value]) -> Hashable:
        for value in values:
            numbers[value] = len(numbers)
        return tuple(_kind(value.type) for value in values)

    def operand(value: Value) -> object:
        if isinstance(value, Pack):
            return value.kind, *map(operand, value.items)
        if isinstance(value, Const):
            known = value.value
            return (type(known), repr(known)) if isinstance(known, _LITERALS) else id(known)
        return None if isinstance(value, Undefined) else (numbers[value],)

    parts: list[object] = [define(region.params)]
    for op in region.operations:
        options: Hashable = (op.unpacks, *op.keywords) if isinstance(op, Call) else None
        if isinstance(op, Loop):
            options = op.iterable is None, op.reverse, op.checkpointed
        operands = tuple(map(operand, op.operands))
        regions = tuple(_form(inner, numbers) for inner in op.regions)
        parts.append((type(op), options, operands, regions, define(op.results)))
    return *parts, tuple(map(operand, region.results))


def _kind(kind: Type) -> Hashable:
    """Return a type as far as it matters here: Python's floats are like NumPy's doubles."""
    is_double = isinstance(kind, Scalar) and kind.classes <= {int, float, np.float64}
    return float if is_double and kind != Scalar(frozenset([int])) else kind
