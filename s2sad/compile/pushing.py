"""Forward mode for a top-level call that is typed throughout: of its value, or of its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from s2sad.autodiff import Request
from s2sad.backends.python import Signature
from s2sad.compile.direct import Direct, Gradients
from s2sad.compile.invocation import Invocation, Key
from s2sad.compile.pipeline import Program
from s2sad.compile.tiering import Runnable, Runner
from s2sad.compile.ties.watching import Counted
from s2sad.ir.nodes import Function
from s2sad.passes import optimise
from s2sad.passes.closures import fuse
from s2sad.passes.stores import remove_unread_buffers
from s2sad.runtime.structure import like, show
from s2sad.runtime.trees import gradient_of, seeded_leaves
from s2sad.support.errors import CannotCompile

Tangents = Sequence[Any]  # a tree for each differentiated argument


class Pushing(Direct):
    """After the leaves its function takes the tangents of the inputs, and after the results it
    returns the derivative's leaves. Those of several directions follow one another.
    """

    suffix = "jvp"

    def _derive(self, seeded: list[int]) -> Function:
        return self._pushed(self.program.function, seeded)

    def _pushed(self, primal: Function, outputs: Sequence[int]) -> Function:
        self._primal, self._outputs = primal, list(outputs)
        self._runners: dict[int, Runnable] = {}
        return self._function_for(1)

    def _function_for(self, directions: int) -> Function:
        request = Request(self.inputs, self._outputs)
        function = self.program.push_forward(self._primal, request, directions).function
        count = len(self.program.function.body.results)
        if unwanted := len(self._primal.body.results) - count:
            del function.body.results[count : count + unwanted]
            remove_unread_buffers(optimise(function))
            optimise(function)
        return function

    @cached_property
    def runner(self) -> Runnable:
        return self._runner(1)

    def _runner(self, directions: int) -> Runnable:
        if directions not in self._runners:
            function = self.function if directions == 1 else self._function_for(directions)
            program = self.program
            load = partial(Runner, backend=program.backend, guarded=True, shown=program.shown)
            counted = Counted(function, self.inputs, load, flat=True)
            self._runners[directions] = program.watched(counted, self.inputs)
        return self._runners[directions]

    def sweep(
        self,
        trees: list[Any],
        given: Sequence[Any],
        directions: Sequence[Tangents],
        call: Invocation | None = None,
    ) -> tuple[Sequence[Any], list[Sequence[Any]]]:
        """Run on these leaves. Return the flat results, and a flat derivative per direction.

        `call` is given if they are its own leaves, and not copies.
        """
        tangents = [part for each in directions for part in self._flat(trees, given, each)]
        flat = self.run(self._runner(len(directions)), [*given, *tangents], call)
        count, width = len(self.program.function.body.results), len(self._outputs)
        parts = [flat[count + k * width :][:width] for k in range(len(directions))]
        return flat[:count], parts

    def _flat(self, trees: list[Any], given: Sequence[Any], tangents: Tangents) -> list[Any]:
        found: dict[Any, Any] = {
            (key, path): part
            for key, tree, tangent in zip(self.wrt, trees, tangents)
            for path, _, part in seeded_leaves(tree, tangent, "tangent")
        }
        flat = []
        for k, place in zip(self.inputs, self.places):
            leaf, part = given[k], found.get(place)
            if not isinstance(leaf, np.ndarray):
                flat.append(like(0j if np.iscomplexobj(leaf) else 0.0, part))
            elif part is None or any(
                np.may_share_memory(part, given[w]) for w in self.program.written
            ):
                flat.append(np.zeros_like(leaf) if part is None else part.copy())
            else:
                flat.append(part)
        return flat

    def derivative(
        self, trees: list[Any], value: Any, results: Sequence[Any], flat: Sequence[Any]
    ) -> Any:
        """Give the derivative its structure. `value` has no auxiliary part."""
        tangents, found = dict(zip(self._outputs, flat)), dict[Any, Any]()
        for path, k, flags in self.paths:
            if all(bool(results[flag]) == wanted for flag, wanted in flags):
                is_repeat = any(tangents[k] is other for other in found.values())
                found[path[self.has_aux :]] = np.copy(tangents[k]) if is_repeat else tangents[k]
        return gradient_of(value, lambda path, _: found.get(path))

    def presented(self, signature: Signature, call: Invocation, is_bare: bool) -> Signature:
        def tangent(key: Key | None, path: Any) -> str:
            return f"(tangent{'' if is_bare else [self.wrt.index(key)]}{show(path)})"

        count = len(self.program.function.body.results)
        star = "" if "*" in signature.parameters.split(", ") else ", *"
        return replace(
            signature,
            parameters=f"{signature.parameters}{star}, tangent",
            inputs=[*signature.inputs, *(tangent(*place) for place in self.places)],
            value=lambda texts: self._text(signature, texts[:count], texts[count:]),
        )

    def _text(self, signature: Signature, values: list[str], tangents: list[str]) -> str:
        found = dict(zip(self._outputs, tangents))
        derivative = self.program.outputs.text(
            [found.get(k, "None") for k in range(len(values))], constant="None"
        )
        value = signature.value(values)
        if self.has_aux:
            return f"({value})[0], ({derivative})[0], ({value})[1]"
        return f"({value}, {derivative})"


class Curving(Pushing):
    """The tangent of a gradient: forward mode over the adjoint, tapes and all."""

    suffix = "hvp"

    def __init__(self, program: Program, wrt: tuple[Key, ...], has_aux: bool, _: bool) -> None:
        super().__init__(program, wrt, has_aux, scalar=True)

    def _derive(self, seeded: list[int]) -> Function:
        if not self.is_fused:
            raise CannotCompile("what it returns is not always a real number")
        fused = fuse(Direct._derive(self, seeded))
        count = len(self.program.function.body.results)
        return self._pushed(fused, range(count, len(fused.body.results)))

    def derivative(
        self, trees: list[Any], value: Any, results: Sequence[Any], flat: Sequence[Any]
    ) -> Gradients:
        return self._gradients(trees, flat)

    def _text(self, signature: Signature, values: list[str], tangents: list[str]) -> str:
        product = signature.gradient(tangents)
        return f"({product}, ({signature.value(values)})[1])" if self.has_aux else product
