"""A call that is one piece from end to end, and so needs no tape and no shadow table.

A piece works on flat leaves. This module maps them to and from the trees that users see.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import Any, NoReturn

import numpy as np

from s2sad.autodiff.metering import saving_loops
from s2sad.compile.budgets import Budgeted
from s2sad.compile.compiler import compiler_for
from s2sad.compile.invocation import Invocation, Key
from s2sad.compile.piece import Adjoint, Derivative, Piece, Stacked, any_overlap
from s2sad.ir.types import NUMERIC, Scalar, is_inexact
from s2sad.runtime.devices import is_on_device
from s2sad.runtime.structure import Path, like
from s2sad.runtime.trees import gradient_of, seeded_leaves, seeds_of, skeleton
from s2sad.specialise import NOTHING, Unroll
from s2sad.support.errors import CannotCompile, DifferentiationError
from s2sad.support.failures import is_interruption
from s2sad.support.properties import cached_property
from s2sad.support.switches import enabled

Gradients = tuple[Any, ...]
Pullback = Callable[[Any], Gradients]
Tangents = Sequence[Any]  # a tree for each differentiated argument
Leaves = Sequence[Any]


class Mode(Enum):
    """Which derivative of a call is wanted. The value ends the name of its function in a dump."""

    VALUE = "value"
    GRAD = "grad"
    VJP = "vjp"
    JVP = "jvp"
    HVP = "hvp"


def compile_whole(
    call: Invocation, mode: Mode, backend: str | None = None, unroll: Unroll | None = None
) -> tuple[WholeCall, Leaves] | CannotCompile:
    """Return what serves a call as one piece, and the call's leaves; or why there is none.

    Another `backend` than the call's is for code that is to be shown or exported. It has no traps.
    """
    options = call.options
    if not (enabled("promote") or options.passes):
        return CannotCompile("S2SAD_DISABLE names promote")
    compiler = compiler_for(backend or options.backend, options.memory, options.passes, unroll)
    wrt = NOTHING if mode is Mode.VALUE else call.wrt
    found = compiler.piece_for(call.callee, call.args, call.keywords, wrt, backend is None)
    if isinstance(found, CannotCompile):
        return found
    piece, leaves = found
    try:
        whole = _whole_call(piece, call.wrt, options.has_aux, mode)
    except CannotCompile as why:
        return why
    if whole.is_aliased(leaves):
        return CannotCompile("its arguments share memory")
    return whole, leaves


def _whole_call(piece: Piece, wrt: tuple[Key, ...], has_aux: bool, mode: Mode) -> WholeCall:
    return piece.remembered((has_aux, mode), partial(WholeCall, piece, wrt, has_aux, mode))


class WholeCall:
    """One derivative of a piece, with the arguments and the value of its call as trees."""

    def __init__(self, piece: Piece, wrt: tuple[Key, ...], has_aux: bool, mode: Mode) -> None:
        self.piece, self.wrt, self.has_aux, self.mode = piece, wrt, has_aux, mode
        outputs, sources = piece.outputs, piece.sources
        params, results = piece.function.body.params, piece.function.body.results
        if outputs.has_outside_parts and wrt:
            raise CannotCompile("it returns or stores an object that it did not make")
        if piece.inputs.shares_instances and wrt:
            raise CannotCompile("it reaches one instance by two routes")
        self.inputs = tuple(
            k
            for k, source in enumerate(sources)
            if source.argument in wrt and is_inexact(params[k].type)
        )
        self.places = [(sources[k].argument, sources[k].path) for k in self.inputs]

        main: Path = (("item", 0),) if has_aux else ()
        if any(path[: len(main)] == main for path in outputs.growing):
            raise CannotCompile("it returns a list that changes its length")
        self.paths = [
            (path, k, flags)
            for path, k, flags in outputs.paths
            if path[: len(main)] == main and is_inexact(results[k].type)
        ]
        self.seeded = tuple(dict.fromkeys(k for _, k, _ in self.paths))
        is_one_value = [(path, flags) for path, _, flags in self.paths] == [(main, ())]
        kind = results[self.seeded[0]].type if is_one_value else None
        returns_float = isinstance(kind, Scalar) and kind.dtype.kind == "f"
        self.is_fused = mode is Mode.GRAD and returns_float and (outputs.is_pair or not has_aux)
        if mode is Mode.HVP and not returns_float:
            raise CannotCompile("what it returns is not always a real number")
        self.derivative = self.sweeping(1)

        # Inside an instance, memory that two arrays share is one variable.
        held = {k for k in self.inputs if any(how == "attr" for how, _ in sources[k].path)}
        self._held_pairs = [pair for pair in piece.array_pairs if held.issuperset(pair)]
        self._is_assumed = any(param.type == NUMERIC for param in params)  # it is only for a dump

    def sweeping(self, directions: int) -> Derivative:
        """Return the derivative, for so many directions at once if it is in forward mode."""
        if self.mode is Mode.VALUE:
            return self.piece.value()
        if self.mode is Mode.JVP:
            return self.piece.jvp(self.inputs, self.seeded, directions)
        if self.mode is Mode.HVP:
            return self.piece.hvp(self.inputs, self.seeded[0], directions)
        return self.adjoint

    @cached_property
    def adjoint(self) -> Adjoint:
        return self.piece.vjp(self.inputs, self.seeded, fused=self.is_fused)

    @cached_property
    def stacked(self) -> Stacked | None:
        """The derivative for a stack of tangents or of seeds, if it can be had."""
        may_be_absent = any(flags for _, _, flags in self.paths)  # and then it has no shape
        if may_be_absent or not enabled("stacks"):
            return None
        try:
            if self.mode is Mode.VJP:
                return self.piece.stacked_vjp(self.inputs, self.seeded)
            return self.piece.stacked_jvp(self.inputs, self.seeded, self.mode is Mode.HVP)
        except CannotCompile:
            return None

    @property
    def has_one_row(self) -> bool:
        """Tell whether its Jacobian is always the gradient of one number."""
        results = self.piece.function.body.results
        return len(self.seeded) == 1 and isinstance(results[self.seeded[0]].type, Scalar)

    def in_mode(self, mode: Mode) -> WholeCall | None:
        """Return another derivative of the same call, if it can be had."""
        try:
            return _whole_call(self.piece, self.wrt, self.has_aux, mode)
        except CannotCompile:
            return None

    def for_any_sizes(self) -> WholeCall:
        """Return it with no assumptions, for exported code, which has nothing to fall back on."""
        return _whole_call(self.piece.assuming((), ()), self.wrt, self.has_aux, self.mode)

    @property
    def may_be_aliased(self) -> bool:
        return bool(self._held_pairs or self.piece.written)

    def is_aliased(self, leaves: Leaves) -> bool:
        """Tell whether arrays that the derivative takes to be separate are not."""
        if self._is_assumed:
            return False
        return self.piece.is_aliased(leaves) or any_overlap(leaves, self._held_pairs)

    def trees(self, call: Invocation, may_change: bool) -> list[Any]:
        """Return the differentiated arguments, as models of their gradients."""
        return [skeleton(call[key]) if may_change else call[key] for key in self.wrt]

    def run(self, derivative: Derivative, args: Leaves, call: Invocation | None = None) -> Any:
        """Run a derivative on the leaves and any tangents. `call` is given if they are its own."""
        try:
            if self.piece.outputs.stores and not self.piece.attempts:
                return self._run_undoably(derivative, args, call)
            return derivative.runner.call(*args)
        except MemoryError as error:
            self.blame_tapes(error)

    def _run_undoably(self, derivative: Derivative, args: Leaves, call: Invocation | None) -> Any:
        """Run a derivative, and undo its writes if it raises.

        Attributes are stored only at the end, so after an exception the arrays go back too. The
        plain `call` then gets as far again, unless that would repeat a print or a draw.
        """
        before = self.piece.backup(args)
        try:
            return derivative.runner.call(*args)
        except BaseException as error:
            before.restore()
            is_users = not (is_interruption(error) or isinstance(error, DifferentiationError))
            if call and is_users and not self.piece.has_effects:
                with suppress(type(error)):
                    call.callee(*call.args, **call.keywords)
            raise

    def blame_tapes(self, error: MemoryError) -> NoReturn:
        """Raise the error again, with the loops whose tapes a budget would shorten."""
        loops = saving_loops(self.derivative.function.body)
        if not loops or isinstance(self.derivative.runner, Budgeted):
            raise error
        lines = [
            "ran out of memory; these loops save values for the backward pass:",
            *dict.fromkeys(f"  {loop.position}" for loop in loops),
            'Pass a budget, such as memory="1GB", to recompute the values instead.',
        ]
        raise MemoryError("\n".join(lines)) from error

    # Reverse mode

    def value_and_gradients(self, call: Invocation, leaves: Leaves) -> tuple[Any, Gradients]:
        """Run both sweeps as one. This needs `is_fused`."""
        trees = self.trees(call, self.piece.outputs.stores)
        flat, count = self.run(self.adjoint, leaves, call), len(self.piece.function.body.results)
        return self.piece.finish(leaves, flat[:count]), self.gradients(trees, flat[count:])

    def value_and_pullback(self, call: Invocation, leaves: Leaves) -> tuple[Any, Pullback]:
        trees = self.trees(call, True)
        results, pull_back = self.run(self.adjoint, leaves, call)
        if self.piece.inputs.on_device:  # the pullback may keep a scalar, which there is mutable
            results = [x.copy() if is_on_device(x) and not x.ndim else x for x in results]
        value = self.piece.finish(leaves, results)
        return value, self.pullback_of(trees, value, results, pull_back)

    def pullback_of(
        self, trees: list[Any], value: Any, results: Sequence[Any], pull_back: Callable[..., Any]
    ) -> Pullback:
        model = skeleton(value)
        return lambda seed: self.gradients(trees, pull_back(*self.flat_seeds(model, results, seed)))

    def flat_seeds(self, model: Any, results: Sequence[Any], seed: Any) -> list[Any]:
        given, totals = seeds_of(model, seed), dict[int, Any]()
        for path, k in self._present(results):
            if path in given:
                totals[k] = totals[k] + given[path] if k in totals else given[path]
        return [_as_seed(totals.get(k), results[k]) for k in self.adjoint.seeds]

    def _present(self, results: Sequence[Any]) -> list[tuple[Path, int]]:
        """Return the results that the value holds this time, each with its path there."""
        return [
            (path, k)
            for path, k, flags in self.paths
            if all(bool(results[flag]) == wanted for flag, wanted in flags)
        ]

    def gradients(self, trees: list[Any], flat: Sequence[Any]) -> Gradients:
        found = dict(zip(self.places, flat))
        return tuple(
            gradient_of(tree, lambda path, _, key=key: found.pop((key, path), None))  # type: ignore[misc]
            for key, tree in zip(self.wrt, trees)
        )

    # Forward mode, of the value or of its gradient

    def sweep(
        self,
        trees: list[Any],
        leaves: Leaves,
        directions: Sequence[Tangents],
        call: Invocation | None = None,
    ) -> tuple[Sequence[Any], list[Sequence[Any]]]:
        """Return the flat results, and a flat derivative for each direction."""
        tangents = [part for each in directions for part in self.flat_tangents(trees, leaves, each)]
        flat = self.run(self.sweeping(len(directions)), [*leaves, *tangents], call)
        count = len(self.piece.function.body.results)
        width = len(self.inputs if self.mode is Mode.HVP else self.seeded)
        return flat[:count], [flat[count + k * width :][:width] for k in range(len(directions))]

    def flat_tangents(self, trees: list[Any], leaves: Leaves, tangents: Tangents) -> list[Any]:
        found: dict[Any, Any] = {
            (key, path): part
            for key, tree, tangent in zip(self.wrt, trees, tangents)
            for path, _, part in seeded_leaves(tree, tangent, "tangent")
        }
        flat = []
        for k, place in zip(self.inputs, self.places):
            leaf, part = leaves[k], found.get(place)
            if not isinstance(leaf, np.ndarray):
                part = like(0j if np.iscomplexobj(leaf) else 0.0, part)
            elif part is None:
                part = np.zeros_like(leaf)
            elif any(np.may_share_memory(part, leaves[w]) for w in self.piece.written):
                part = part.copy()
            flat.append(part)
        return flat

    def structured(
        self, trees: list[Any], value: Any, results: Sequence[Any], flat: Sequence[Any]
    ) -> Any:
        """Give a derivative from `sweep` its structure. `value` has no auxiliary part."""
        if self.mode is Mode.HVP:
            return self.gradients(trees, flat)
        tangents, found = dict(zip(self.seeded, flat)), dict[Any, Any]()
        for path, k in self._present(results):
            is_repeat = any(tangents[k] is other for other in found.values())
            found[path[1:] if self.has_aux else path] = (
                np.copy(tangents[k]) if is_repeat else tangents[k]
            )
        return gradient_of(value, lambda path, _: found.get(path))


def _as_seed(seed: Any, result: Any) -> Any:
    """Return a seed in the type that a pullback takes for this result."""
    if is_on_device(result):
        return like(result, seed)
    if isinstance(result, np.ndarray):
        return np.zeros_like(result) if seed is None else np.asarray(seed, result.dtype)
    return (complex if np.iscomplexobj(result) else float)(0 if seed is None else seed)
