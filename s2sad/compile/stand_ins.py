"""Compiled code that a solver calls in the place of a function whose only effect is to count."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from s2sad.analysis.aliases import written_parameters
from s2sad.analysis.effects import is_observable
from s2sad.compile.tiering import Runner
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import Value, walk
from s2sad.ir.types import INT
from s2sad.passes import optimise
from s2sad.passes.deferred import expand
from s2sad.specialise import Specialisation
from s2sad.support.failures import pass_on_interruption
from s2sad.support.properties import cached_property


def counters_of(typed: Specialisation) -> list[tuple[int, int]] | None:
    """Return the places of the parameter and the result for each counter.

    Return None if the function has any other effect, such as a store of a real number.
    """
    function, pairs = typed.function, []
    params, results = function.body.params, function.body.results
    for record, fields in typed.environment.heap.items():
        for key, new in fields.items() if record.source else ():
            old = record.loaded.get(key)
            if not (type(old) is type(new) is Value and old.type == new.type == INT):
                return None
            if old not in params or new not in results:
                return None
            pairs.append((params.index(old), results.index(new)))
    if len(results) != 1 + len(pairs) or any(map(is_observable, walk(function.body))):
        return None
    return None if written_parameters(function) else pairs


class StandIn:
    """A function whose only effect is to count, compiled with its counters.

    `point` gives, for the place of a parameter, its place among the solver's arguments.
    """

    def __init__(
        self, typed: Specialisation, point: dict[int, int], counters: list[tuple[int, int]]
    ) -> None:
        self._function, self._outputs = clone_function(typed.function), typed.outputs
        self._point, self._counters = list(point.items()), counters

    @cached_property
    def _runner(self) -> Runner:
        return Runner(expand(optimise(self._function)), "auto", guarded=True).hot()

    @contextmanager
    def for_function(self, plain: Any, loaded: Sequence[Any]) -> Iterator[Callable[..., Any]]:
        """Give what to call, whose counts are stored at the end.

        Once compiled code raises, the plain function takes over, starting with that call.
        """
        leaves, runner = list(loaded), self._runner
        latest: Sequence[Any] | None = None
        has_failed = False

        def store() -> None:
            if latest is not None and not has_failed:
                self._outputs.finish(leaves[len(leaves) - len(self._outputs.objects) :], latest)

        def call(*point: Any) -> Any:
            nonlocal latest, has_failed
            if not has_failed:
                for k, place in self._point:
                    leaves[k] = point[place]
                try:
                    latest = results = runner.call(*leaves)
                except Exception as error:
                    pass_on_interruption(error)
                    store()
                    has_failed = True
                else:
                    for k, place in self._counters:
                        leaves[k] = results[place]
                    return results[0]
            return plain(*point)

        try:
            yield call
        finally:
            store()
