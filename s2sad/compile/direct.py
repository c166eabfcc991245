"""Differentiates a top-level call that is typed throughout, with no tape and no shadow table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations
from typing import Any, NoReturn, TypeVar

import numpy as np

from s2sad.autodiff import Request, Reversed
from s2sad.autodiff.metering import saving_loops
from s2sad.backends.python import Signature
from s2sad.compile.budgets import Budgeted
from s2sad.compile.invocation import Invocation, Key, position_of
from s2sad.compile.pipeline import Compiler, Program
from s2sad.compile.tiering import Runnable
from s2sad.compile.user_passes import cannot_run
from s2sad.ir.nodes import Function
from s2sad.ir.types import NUMERIC, Array, Scalar, is_inexact
from s2sad.runtime.devices import cupy, is_on_device
from s2sad.runtime.memory import Backup, overlap, overlaps_itself
from s2sad.runtime.structure import leaves as leaves_of
from s2sad.runtime.structure import like
from s2sad.runtime.trees import gradient_of, seeds_of, skeleton
from s2sad.support.errors import CannotCompile, DifferentiationError, refusal
from s2sad.support.failures import is_interruption
from s2sad.support.switches import enabled

Gradients = tuple[Any, ...]
Pullback = Callable[[Any], Gradients]
D = TypeVar("D", bound="Direct")


def find_direct(
    compiler: Compiler, call: Invocation, has_aux: bool, scalar: bool, form: type[D]
) -> tuple[D, Sequence[Any]] | CannotCompile:
    """Return the adjoint that serves a call, and the call's leaves; or why there is none."""
    if call.passes:  # the dispatcher would do its share of the work without them
        found = _find(compiler.running(call.passes), call, has_aux, scalar, form)
        if isinstance(found, CannotCompile):
            raise cannot_run(found, position_of(call.callee))
        return found
    found = (
        _find(compiler, call, has_aux, scalar, form)
        if enabled("promote")
        else CannotCompile("S2SAD_DISABLE names promote")
    )
    if isinstance(found, CannotCompile) and cupy():
        _refuse_device(call, found)
    return found


def _refuse_device(call: Invocation, why: CannotCompile) -> None:
    """The dispatcher, which would take the call next, keeps adjoints of host memory only."""
    if any(is_on_device(leaf) for key in call.wrt for _, leaf in leaves_of(call[key])):
        raise refusal(
            "cannot differentiate this function with respect to CuPy arrays",
            why.position or position_of(call.callee),
            f"That is because {why.reason}.",
            "Change that, or bring the arrays to the host with cupy.asnumpy.",
        )


def _find(
    compiler: Compiler, call: Invocation, has_aux: bool, scalar: bool, form: type[D]
) -> tuple[D, Sequence[Any]] | CannotCompile:
    found = compiler.specialise(call.callee, call.args, call.keywords, call.wrt)
    if isinstance(found, CannotCompile):
        return found
    program, leaves = found
    direct = _direct_of(program, call.wrt, has_aux, scalar, form)
    if isinstance(direct, CannotCompile):
        return direct
    return (
        CannotCompile("its arguments share memory")
        if direct.is_entangled(leaves)
        else (direct, leaves)
    )


def _direct_of(
    program: Program, wrt: tuple[Key, ...], has_aux: bool, scalar: bool, form: type[D]
) -> D | CannotCompile:
    if (key := (has_aux, scalar, form)) not in program.calls:
        try:
            program.calls[key] = form(program, wrt, has_aux, scalar)
        except CannotCompile as why:
            program.calls[key] = why.with_traceback(None)
    return program.calls[key]  # type: ignore[no-any-return]


class Direct:
    """If a `scalar` is wanted and that is what the program returns, both passes run as one."""

    suffix = "vjp"  # of its name in a dump

    def __init__(self, program: Program, wrt: tuple[Key, ...], has_aux: bool, scalar: bool) -> None:
        self.program, self.wrt, self.has_aux = program, wrt, has_aux
        outputs, sources = program.outputs, program.specialisation.sources
        params, results = program.function.body.params, program.function.body.results
        if outputs.has_outside_parts:
            raise CannotCompile("it returns or stores an object that it did not make")
        if program.specialisation.tracer.inputs.shares_instances:
            raise CannotCompile("it reaches one instance by two routes")
        self.inputs = [
            k
            for k, source in enumerate(sources)
            if source.argument in wrt and is_inexact(params[k].type)
        ]
        self.places = [(sources[k].argument, sources[k].path) for k in self.inputs]
        top = (("item", 0),) * has_aux
        if any(path[: len(top)] == top for path in outputs.growing):
            raise CannotCompile("it returns a list that changes its length")
        self.paths = [
            (path, k, flags)
            for path, k, flags in outputs.paths
            if path[: len(top)] == top and is_inexact(results[k].type)
        ]
        is_plain = [(path, flags) for path, _, flags in self.paths] == [(top, ())]
        kind = results[self.paths[0][1]].type if is_plain else None
        self.is_fused = scalar and isinstance(kind, Scalar) and kind.dtype.kind == "f"
        seeded = list(dict.fromkeys(k for _, k, _ in self.paths))
        self.function = self._derive(seeded)

        arrays = [k for k, param in enumerate(params) if isinstance(param.type, Array)]
        in_instances = [k for k in self.inputs if any(how == "attr" for how, _ in sources[k].path)]
        self._is_assumed = any(param.type == NUMERIC for param in params)  # it is only for a dump
        self._rivals = [
            (a, b)
            for a, b in combinations(arrays, 2)
            if a in program.written or b in program.written or {a, b}.issubset(in_instances)
        ]

    def _derive(self, seeded: list[int]) -> Function:
        self._request = Request(self.inputs, seeded, not self.is_fused)
        self.adjoint: Reversed = self.program.differentiate(self._request)
        return self.adjoint.function

    def sibling(self, form: type[D]) -> D | None:
        """Return another derivative of the same call, if it can be had."""
        found = _direct_of(self.program, self.wrt, self.has_aux, False, form)
        return None if isinstance(found, CannotCompile) else found

    def presented(self, signature: Signature, call: Invocation, is_bare: bool) -> Signature:
        """Return the signature of a dump, given that of an adjoint."""
        return signature

    @cached_property
    def runner(self) -> Runnable:
        return self.program.runner(self._request, self.function, self.is_fused)

    @property
    def may_be_entangled(self) -> bool:
        return bool(self._rivals or self.program.written)

    def is_entangled(self, leaves: Sequence[Any]) -> bool:
        """Tell whether arrays that the adjoint takes to be separate are not."""
        if self._is_assumed:
            return False
        for a, b in self._rivals:
            x, y = leaves[a], leaves[b]
            if x is y or ((x.base is not None or y.base is not None) and overlap(x, y)):
                return True
        return any(overlaps_itself(leaves[k]) for k in self.program.written)

    def value_and_gradients(self, call: Invocation, leaves: Sequence[Any]) -> tuple[Any, Gradients]:
        trees = self.trees(call, self.program.outputs.stores)
        flat, count = self.run(self.runner, leaves, call), len(self.program.function.body.results)
        return self.program.finish(leaves, flat[:count]), self._gradients(trees, flat[count:])

    def value_and_pullback(self, call: Invocation, leaves: Sequence[Any]) -> tuple[Any, Pullback]:
        trees = self.trees(call, True)
        results, pull_back = self.run(self.runner, leaves, call)
        if self.program.on_device:  # the pullback may keep a scalar, which there can be written
            results = [x.copy() if is_on_device(x) and not x.ndim else x for x in results]
        value = self.program.finish(leaves, results)
        return value, self.pullback_of(trees, value, results, pull_back)

    def pullback_of(
        self, trees: list[Any], value: Any, results: Sequence[Any], pull_back: Callable[..., Any]
    ) -> Pullback:
        model = skeleton(value)

        def pullback(seed: Any) -> Gradients:
            given, totals = seeds_of(model, seed), dict[int, Any]()
            for path, k, flags in self.paths:
                if path in given and all(bool(results[flag]) == wanted for flag, wanted in flags):
                    totals[k] = totals[k] + given[path] if k in totals else given[path]
            seeds = [_as_seed(totals.get(k), results[k]) for k in self.adjoint.seeds]
            return self._gradients(trees, pull_back(*seeds))

        return pullback

    def run(self, runner: Runnable, leaves: Sequence[Any], call: Invocation | None = None) -> Any:
        try:
            if self.program.outputs.stores:
                return self._run_undoably(runner, leaves, call)
            return runner.call(*leaves)
        except MemoryError as error:
            self.blame_tapes(error)

    def blame_tapes(self, error: MemoryError) -> NoReturn:
        """Raise the error again, with the loops whose tapes a budget would shorten."""
        loops = saving_loops(self.function.body)
        if not loops or isinstance(self.runner, Budgeted):
            raise error
        lines = [
            "ran out of memory; these loops save values for the backward pass:",
            *dict.fromkeys(f"  {loop.position}" for loop in loops),
            'Pass a budget, such as memory="1GB", to recompute the values instead.',
        ]
        raise MemoryError("\n".join(lines)) from error

    def _run_undoably(
        self, runner: Runnable, leaves: Sequence[Any], call: Invocation | None
    ) -> Any:
        """Attributes are stored only at the end, so after an exception the arrays go back too.

        The plain `call` then gets as far again, unless that would repeat a print or a draw.
        """
        before = Backup(leaves[k] for k in self.program.written)
        try:
            return runner.call(*leaves)
        except BaseException as error:
            before.restore()
            is_users = not (is_interruption(error) or isinstance(error, DifferentiationError))
            if call and is_users and not self.program.has_effects:
                with suppress(type(error)):
                    call.callee(*call.args, **call.keywords)
            raise

    def trees(self, call: Invocation, may_change: bool) -> list[Any]:
        return [skeleton(call[key]) if may_change else call[key] for key in self.wrt]

    def _gradients(self, trees: list[Any], flat: Sequence[Any]) -> Gradients:
        found = dict(zip(self.places, flat))
        return tuple(
            gradient_of(tree, lambda path, _, key=key: found.pop((key, path), None))  # type: ignore[misc]
            for key, tree in zip(self.wrt, trees)
        )


def _as_seed(seed: Any, result: Any) -> Any:
    """Return a seed in the type that a pullback takes for this result."""
    if is_on_device(result):
        return like(result, seed)
    if isinstance(result, np.ndarray):
        return np.zeros_like(result) if seed is None else np.asarray(seed, result.dtype)
    return (complex if np.iscomplexobj(result) else float)(0 if seed is None else seed)
