"""The compiler's stages, in the order in which they run.

source -> untyped IR -> typed IR -> the IR of a derivative -> Python or native code
       frontend     specialise   autodiff, passes          backends (see `tiering`)
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from s2sad.autodiff import Pushed, Request, Reversed, forward, reverse
from s2sad.compile.solver_calls import D, differentiated
from s2sad.compile.storing import pickled, stored
from s2sad.compile.user_passes import Passes
from s2sad.compile.user_rules import rules_in_reach
from s2sad.ir.cloning import sharing_params
from s2sad.ir.nodes import Function
from s2sad.ir.verifier import verify
from s2sad.passes import optimise
from s2sad.passes.deferred import expand
from s2sad.specialise import Specialisation
from s2sad.support.failures import declining_on_failure
from s2sad.support.recursion import with_deep_stack


class Pipeline:
    """The stages that follow specialising, for one typed function.

    `primal` is that function, optimised. The others take it or one that was derived from it,
    with the same first parameters. Each raises `CannotCompile` if it cannot do its work.
    """

    def __init__(self, typed: Specialisation, passes: Passes) -> None:
        self._environment, self._sources = typed.environment, typed.sources
        self._passes, self._may_call_solvers = passes, typed.exits.catches is not None
        with declining_on_failure(typed.function.position):
            optimise(typed.function)
        self.primal = passes.apply(passes.on_primal, typed.function)

    @with_deep_stack
    def reverse(self, function: Function, request: Request) -> Reversed:
        with declining_on_failure(function.position):
            rules = rules_in_reach(self._environment.inputs, self._sources, pickled)
            made = stored(self._reverse_and_optimise, function, request, context=rules)
        return replace(made, function=self._passes.apply(self._passes.on_adjoint, made.function))

    def _reverse_and_optimise(self, function: Function, request: Request) -> Reversed:
        made = self._differentiated(reverse, function, request)
        adjoint = expand(optimise(made.function))
        verify(adjoint)
        return replace(made, function=adjoint)

    def _differentiated(
        self, transform: Callable[..., D], function: Function, request: Request
    ) -> D:
        run = partial(differentiated, transform) if self._may_call_solvers else transform
        return run(function, request, self._environment)

    @with_deep_stack
    def forward(self, function: Function, request: Request, directions: int = 1) -> Pushed:
        with declining_on_failure(function.position):
            function = sharing_params(expand(function), self.primal)
            made = self._differentiated(partial(forward, directions=directions), function, request)
            verify(optimise(made.function))
        return made
