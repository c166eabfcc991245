"""The derivatives of a piece that are taken after its call has ended, by running it again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from s2sad.autodiff import Pushed, Request
from s2sad.compile.pipeline import Pipeline
from s2sad.compile.tiering import Runnable, Runner
from s2sad.compile.ties.watching import Counted, Suspects
from s2sad.ir.cloning import writing_copies
from s2sad.ir.nodes import Function, Value, calls_in
from s2sad.passes.closures import joined
from s2sad.passes.deferred import expand
from s2sad.rules.registry import find_rule
from s2sad.runtime.structure import like
from s2sad.support.properties import cached_property

Flat = Callable[..., Sequence[Any]]


class _InPlace(Protocol):
    """The piece in forward mode, as it runs when the call is made."""

    taken: tuple[int, ...]
    given: tuple[int, ...]

    @property
    def runner(self) -> Runnable: ...


class Replay:
    """A piece as a function that writes nothing, with its derivatives.

    It maps the leaves in `inputs` to the results in `given`, followed by the final contents of
    the leaves in `changed`. Each derivative takes all the leaves first, as they were on entry.
    Those up to `order` are made at once, while the interpreter can still do without the piece.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        backend: str,
        inputs: tuple[int, ...],
        in_place: _InPlace,
        written: Sequence[int],
        order: int,
    ) -> None:
        self._pipeline, self._backend, self._in_place = pipeline, backend, in_place
        self.inputs, self.given = inputs, in_place.given
        self.changed = tuple(k for k in written if k in in_place.taken)
        self._count = len(self.given) + len(self.changed)
        if not self._count:
            return
        pure = self._writing_copies(written)
        jvp, vjp = self._forward(pure).function, self._reverse(pure)
        self.jvp = self._load(jvp, self._count)  # from tangents to tangents
        self.vjp = self._load(vjp, self._count)  # from seeds to gradients
        if order == 2:
            # From seeds and then tangents, to the tangents of the gradients.
            second = self._forward(vjp, self._count).function
            self.jvp_of_vjp = self._load(second, self._count + len(inputs))
            # From two sets of tangents, to the tangents along the second of what `jvp` gives.
            self.jvp_of_jvp = self._load(self._forward(jvp, self._count).function, 2 * self._count)

    @cached_property
    def run(self) -> Callable[..., tuple[Sequence[Any], Suspects]]:
        """The call itself, which gives its results and the ties that it suspects."""
        function = expand(self._pipeline.primal)
        count = len(function.body.results)
        rules = (find_rule(op.function) for op in calls_in(function.body))
        if not any(rule and rule.turns for rule in rules):
            load = partial(Runner, backend=self._backend, guarded=True, shown=count)
            return Counted(function, self.inputs, load, flat=True).call

        def by_the_rules(*leaves: Any) -> tuple[Sequence[Any], Suspects]:
            zeros = (like(leaves[k], None) for k in self._in_place.taken)
            flat, suspects = self._in_place.runner.call(*leaves, *zeros)
            return flat[:count], suspects

        return by_the_rules

    def _writing_copies(self, written: Sequence[int]) -> Function:
        function = self._pipeline.primal
        body, copies = writing_copies(function, written)
        body.results = [body.results[k] for k in self.given] + [copies[k] for k in self.changed]
        return Function(function.name, body, None, function.position)

    def _forward(self, function: Function, first_output: int = 0) -> Pushed:
        outputs = range(first_output, len(function.body.results))
        return self._pipeline.forward(function, Request(self.inputs, outputs))

    def _reverse(self, pure: Function) -> Function:
        """Return one function of the leaves and a seed for every result, needed or not."""
        request = Request(self.inputs, range(self._count), exposed=False)
        made = self._pipeline.reverse(pure, request)
        function, leaves = joined(made.function), len(pure.body.params)
        seeds = dict(zip(made.seeds, function.body.params[leaves:]))
        function.body.params[leaves:] = [
            seeds.get(k) or Value(result.type) for k, result in enumerate(pure.body.results)
        ]
        return function

    def _load(self, function: Function, dropped: int) -> Flat:
        """Return what runs a function, and gives its results but for the first few."""
        runner = Runner(function, self._backend, guarded=True)
        return lambda *args: runner.call(*args)[dropped:]
