"""Tangents and second derivatives of a program, in the forms in which the dispatcher uses them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.autodiff import Pushed, Request
from s2sad.compile.tiering import Runner
from s2sad.compile.ties.watching import Counted
from s2sad.ir.cloning import clone_region
from s2sad.ir.nodes import Call, Const, Function, Region, Value, walk
from s2sad.passes.closures import joined
from s2sad.passes.deferred import expand
from s2sad.rules.registry import find_rule
from s2sad.runtime.compiled import FirstRun, Flat
from s2sad.runtime.structure import like

if TYPE_CHECKING:
    from s2sad.compile.pipeline import Program

_LATER = (), ("push", "pull"), ("push", "pull", "curve", "bend")


class Tangential:
    """Implements `runtime.compiled.Tangents`. Raises `CannotCompile` if forward mode cannot be had."""

    def __init__(self, program: Program, request: Request, sweeps: int) -> None:
        self._program, self.inputs = program, tuple(request.inputs)
        self._pushed = program.push_forward(program.function, request)
        self.taken, self.given = self._pushed.taken, self._pushed.given
        self.changed = tuple(k for k in program.written if k in self.taken)
        # Later sweeps are made now, while the dispatcher can still do without this piece.
        for name in _LATER[sweeps] if self.given or self.changed else ():
            getattr(self, name)

    def _loaded(self, function: Function, dropped: int) -> Flat:
        """Return what runs a function, and gives its results but for the first few."""
        runner = Runner(function, self._program.backend, guarded=True)
        return lambda *args: runner.call(*args)[dropped:]

    def _counted(self, function: Function) -> FirstRun:
        backend, shown = self._program.backend, len(self._program.function.body.results)
        load = partial(Runner, backend=backend, guarded=True, shown=shown)
        return Counted(function, self.inputs, load, flat=True).call

    def _derivative(self, function: Function, inputs: Sequence[int], first: int = 0) -> Pushed:
        outputs = range(first, len(function.body.results))
        return self._program.push_forward(function, Request(inputs, outputs))

    @cached_property
    def advance(self) -> FirstRun:
        return self._counted(self._pushed.function)

    @cached_property
    def run(self) -> FirstRun:
        function = expand(self._program.function)
        rules = (find_rule(op.function) for op in walk(function.body) if isinstance(op, Call))
        if not any(rule and rule.turns for rule in rules):
            return self._counted(function)

        def by_the_rules(*leaves: Any) -> tuple[Sequence[Any], Any]:
            still = (like(leaves[k], None) for k in self.taken)
            flat, suspects = self.advance(*leaves, *still)
            return flat[: len(function.body.results)], suspects

        return by_the_rules

    @cached_property
    def _pure(self) -> Function:
        """The program writing to copies, with the results that vary and then the changed copies."""
        function = self._program.function
        params = function.body.params
        copies = {params[k]: Value(params[k].type, params[k].name) for k in self._program.written}
        copy = Const(np.ndarray.copy)
        entry = [
            Call(copy, [param], results=[made], position=function.position, derived=True)
            for param, made in copies.items()
        ]
        body = clone_region(Region([], function.body.operations, function.body.results), copies)
        results = [body.results[k] for k in self.given] + [copies[params[k]] for k in self.changed]
        whole = Region(params, [*entry, *body.operations], results)
        return Function(function.name, whole, None, function.position)

    @cached_property
    def _count(self) -> int:
        return len(self.given) + len(self.changed)

    @cached_property
    def _first(self) -> Function:
        return self._derivative(self._pure, self.inputs).function

    @cached_property
    def _adjoint(self) -> Function:
        request = Request(self.inputs, range(self._count), exposed=False)
        made = self._program.differentiate(request, self._pure)
        function = joined(made.function)
        seeds = dict(zip(made.seeds, function.body.params[len(self._pure.body.params) :]))
        unread = (Value(result.type) for result in self._pure.body.results)
        function.body.params[len(self._pure.body.params) :] = [
            seeds.get(k, spare) for k, spare in enumerate(unread)
        ]
        return function

    @cached_property
    def push(self) -> Flat:
        return self._loaded(self._first, self._count)

    @cached_property
    def pull(self) -> Flat:
        return self._loaded(self._adjoint, self._count)

    @cached_property
    def curve(self) -> Flat:
        second = self._derivative(self._adjoint, self.inputs, self._count).function
        return self._loaded(second, self._count + len(self.inputs))

    @cached_property
    def bend(self) -> Flat:
        second = self._derivative(self._first, self.inputs, self._count).function
        return self._loaded(second, 2 * self._count)
