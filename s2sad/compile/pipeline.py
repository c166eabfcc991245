"""The pipeline, and the cache of what it has made in this process.

source -> untyped IR (frontend) -> flat typed IR (specialise) -> adjoint (autodiff)
       -> passes -> Python or native code (backends)
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import has_loop, is_observable
from s2sad.autodiff import Pushed, Request, Reversed, forward, reverse
from s2sad.autodiff.segments import Budget
from s2sad.backends import cuda as device
from s2sad.compile.budgets import Budgeted
from s2sad.compile.piecewise import Tangential
from s2sad.compile.storing import stored
from s2sad.compile.tiering import Runnable, Runner
from s2sad.compile.ties.watching import Counted, Examiner, History, Watched
from s2sad.compile.user_passes import Passes
from s2sad.ir import language
from s2sad.ir.cloning import sharing_params
from s2sad.ir.nodes import Call, Function, Region
from s2sad.ir.types import TEXT, Scalar, is_inexact
from s2sad.ir.verifier import verify
from s2sad.passes import optimise
from s2sad.passes.deferred import expand
from s2sad.rules import registry
from s2sad.runtime.compiled import Adjoint, Outlined
from s2sad.specialise import Loader, Specialisation, specialise
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import declining_on_failure
from s2sad.support.recursion import with_deep_stack
from s2sad.support.versions import module_name

MOST_VARIANTS = 32  # of one kind of call; past that, something other than types keeps changing
MOST_KINDS = 20_000
Args = tuple[Any, ...]
Wrt = tuple[int | str, ...]


class Program:
    """A call that is typed throughout, and the adjoints that have been made of it."""

    def __init__(
        self, specialisation: Specialisation, backend: str, memory: int | None, passes: Passes
    ) -> None:
        self.specialisation, self.backend, self.memory = specialisation, backend, memory
        self.passes = passes
        with declining_on_failure(specialisation.function.position):
            optimise(specialisation.function)
        self.function = passes.apply(passes.on_primal, specialisation.function)
        self.outputs = specialisation.outputs
        self.on_device = specialisation.tracer.inputs.on_device
        aliases, params = Aliases(self.function), self.function.body.params
        usual = list(_usual_calls(self.function.body))
        self.written = tuple(k for k, param in enumerate(params) if aliases.is_written(param))
        numbers = {param: k for k, param in enumerate(params) if isinstance(param.type, Scalar)}
        results = enumerate(self.function.body.results)
        self._passed_on = {k: numbers[result] for k, result in results if result in numbers}
        self.has_loop = has_loop(expand(self.function))
        self.stores = self.outputs.stores
        self.shown = len(self.function.body.results) if self.stores else 0  # see `Runner`
        self.has_effects = any(is_observable(op) for op in usual)
        self.makes_text = any(value.type == TEXT for op in usual for value in op.results)
        self.texts = specialisation.tracer.inputs.texts
        self.calls: dict[object, Any] = {}  # for the API, which adds its own entry points
        self._examiner = cache(self._new_examiner)
        self._histories: dict[tuple[int, ...], History] = defaultdict(History)
        self._pieces: dict[Hashable, Adjoint | CannotCompile] = {}
        self._tangents: dict[Hashable, Tangential | CannotCompile] = {}

    @with_deep_stack
    def differentiate(self, request: Request, function: Function | None = None) -> Reversed:
        """`function` stands in for the program's own, with the same parameters."""
        with declining_on_failure(self.function.position):
            result = stored(self._reversed, function or self.function, request)
        if self.on_device:
            if self.memory is not None or self.backend == "native":
                raise CannotCompile('memory= and backend="native" do not apply to CuPy arrays')
            device.check(result.function)
        return replace(result, function=self.passes.apply(self.passes.on_adjoint, result.function))

    def _reversed(self, function: Function, request: Request) -> Reversed:
        result = reverse(function, request, self.specialisation.tracer)
        result = replace(result, function=expand(optimise(result.function)))
        verify(result.function)
        return result

    def runner(self, request: Request, adjoint: Function, fused: bool) -> Runnable:
        """`adjoint` is what `request` gives when memory is no object.

        The runner of a piece returns its suspects too. That of a whole call examines its own.
        """
        if self.on_device:
            return Runner(adjoint, "numpy", fused, load=device.load)
        load = partial(
            Runner, backend=self.backend, fused=fused, in_place=request.in_place, shown=self.shown
        )

        def make(budget: Budget | None) -> Runnable:
            made = budget and self.differentiate(replace(request, budget=budget))
            counted = Counted(made.function if made else adjoint, request.inputs, load, fused)
            return counted if request.in_place else self.watched(counted, request.inputs)

        if self.memory is None or not self.has_loop:
            return make(None)
        return Budgeted(make, self.memory, self.written, can_retry=not self.has_effects)

    def watched(self, counted: Counted, inputs: Sequence[int]) -> Runnable:
        if not counted.sites:
            return counted.runner
        examiner, count = self._examiner(tuple(inputs), False), len(self.function.body.params)
        return Watched(counted, examiner, self._histories[tuple(inputs)], count)

    def examiner(self, active: tuple[bool, ...]) -> Examiner:
        return self._examiner(tuple(k for k, is_active in enumerate(active) if is_active), True)

    def _new_examiner(self, inputs: tuple[int, ...], is_piece: bool) -> Examiner:
        return Examiner(self.function, inputs, self.written, self.backend, keeps_results=is_piece)

    @with_deep_stack
    def push_forward(self, function: Function, request: Request, directions: int = 1) -> Pushed:
        """`function` is the program's own or one made from it, such as its gradient."""
        if self.on_device:
            raise CannotCompile("only grad, value_and_grad and vjp take CuPy arrays")
        if function is self.function and self.passes.on_adjoint:
            raise CannotCompile("forward mode makes no adjoint for them to run on")
        with declining_on_failure(self.function.position):
            function = sharing_params(expand(function), self.function)
            result = forward(function, request, self.specialisation.tracer, directions)
            verify(optimise(result.function))
        return result

    def _piece_request(self, active: tuple[bool, ...]) -> Request:
        params, results = self.function.body.params, self.function.body.results
        inputs = [k for k, is_active in enumerate(active) if is_active]
        outputs = [k for k, result in enumerate(results) if is_inexact(result.type)]
        if not all(is_inexact(params[k].type) for k in inputs):
            raise CannotCompile("it handles an array of a special kind")
        if self.outputs.has_series:
            raise CannotCompile("it hands on a list that changes its length")
        return Request(inputs, outputs, in_place=True)

    def adjoint(
        self, active: tuple[bool, ...], short: tuple[int, ...] = ()
    ) -> Adjoint | CannotCompile:
        """Return the adjoint in the form in which the dispatcher uses it."""
        if (key := (active, short)) not in self._pieces:
            try:
                request = replace(self._piece_request(active), short=short)
                made = self.differentiate(request)
            except CannotCompile as why:
                self._pieces[key] = why.with_traceback(None)
            else:
                runner = self.runner(request, made.function, fused=False)
                self._pieces[key] = Adjoint(
                    lambda *leaves: runner.call(*leaves), made.seeds, made.buffers, made.returned
                )
        return self._pieces[key]

    def tangents(self, active: tuple[bool, ...], sweeps: int) -> Tangential | CannotCompile:
        """Likewise for forward mode, and the sweeps that come afterwards."""
        if (key := (active, sweeps)) not in self._tangents:
            try:
                self._tangents[key] = Tangential(self, self._piece_request(active), sweeps)
            except CannotCompile as why:
                self._tangents[key] = why.with_traceback(None)
        return self._tangents[key]

    def finish(self, leaves: Sequence[Any], results: Sequence[Any]) -> Any:
        if self._passed_on:  # native code would give an equal number, and `is` could tell
            results = [
                leaves[self._passed_on[k]] if k in self._passed_on else x
                for k, x in enumerate(results)
            ]
        return self.outputs.finish(leaves[len(leaves) - len(self.outputs.objects) :], results)


def _usual_calls(region: Region) -> Iterator[Call]:
    """Yield the calls that do not merely prepare an exception."""
    if not any(getattr(op, "function", None) is language.throw for op in region.operations):
        for op in region.operations:
            yield from [op] if isinstance(op, Call) else ()
            for inner in op.regions:
                yield from _usual_calls(inner)


class Compiler:
    def __init__(self, backend: str, memory: int | None, passes: Passes | None = None) -> None:
        self.backend, self.memory, self.passes = backend, memory, passes or Passes(())
        self._variants: dict[object, list[tuple[Loader, Program | CannotCompile]]] = {}

    def running(self, passes: Passes) -> Compiler:
        """Return a compiler like this one that also runs a user's passes, as they are now."""
        return passes.compilers().setdefault(self, Compiler(self.backend, self.memory, passes))  # type: ignore[no-any-return]

    def specialise(
        self, callee: Any, args: Args, keywords: dict[str, Any], wrt: Wrt = ()
    ) -> tuple[Program, Sequence[Any]] | CannotCompile:
        """Return a call's program and its leaves, or why it has none.

        Guards decide whether an earlier program fits. They look at types, and at the identity of
        every function that was inlined, but not at sizes or at the values of numbers.
        """
        key = _kind_of(callee), wrt, *map(type, args), *keywords
        variants = self._variants.get(key, ())
        for load, outcome in variants:
            if (leaves := load(callee, args, keywords)) is not None:
                return outcome if isinstance(outcome, CannotCompile) else (outcome, leaves)
        load, outcome = self._new_variant(callee, args, keywords, wrt)
        if len(variants) == MOST_VARIANTS and not wrt:
            outcome = CannotCompile("it is called in too many different ways")
            load = lambda *call: ()  # noqa: E731
        if len(self._variants) > MOST_KINDS:
            self._variants.clear()
        self._variants[key] = [*variants[-MOST_VARIANTS:], (load, outcome)]
        if isinstance(outcome, CannotCompile):
            return outcome
        leaves = load(callee, args, keywords)
        return (
            CannotCompile("what it reads keeps changing") if leaves is None else (outcome, leaves)
        )

    @with_deep_stack
    def _new_variant(
        self, callee: Any, args: Args, keywords: dict[str, Any], wrt: Wrt
    ) -> tuple[Loader, Program | CannotCompile]:
        found, load = specialise(callee, args, keywords, wrt, is_piece=not wrt)
        if isinstance(found, CannotCompile):
            return load, found
        try:
            return load, Program(found, self.backend, self.memory, self.passes)
        except CannotCompile as why:
            return load, why.with_traceback(None)


def _kind_of(callee: Any) -> object:
    """Closures that share their code share their programs, as do the methods of instances."""
    if module_name(type(callee)).startswith("s2sad.api.") and hasattr(callee, "_function"):
        return type(callee), _kind_of(callee._function)  # a derivative, perhaps made for one call
    if type(callee) is MethodType:
        callee = callee.__func__
    if type(callee) is FunctionType:
        return id(callee.__code__)
    if isinstance(callee, type | Outlined | np.ufunc):
        return id(callee)
    is_primitive = module_name(type(callee)).partition(".")[0] in ("builtins", "numpy")
    return type(callee), getattr(callee, "__qualname__", None) if is_primitive else None


def compiler_for(backend: str, memory: int | None = None) -> Compiler:
    """Return the compiler for the present rules and switches."""
    return _compiler(backend, memory, registry.version[0], os.environ.get("S2SAD_DISABLE"))


@lru_cache(maxsize=8)
def _compiler(backend: str, memory: int | None, rules: int, switches: str | None) -> Compiler:
    return Compiler(backend, memory)
