"""Finds the piece that serves a call, among those that this process has made, or makes one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from s2sad.analysis.effects import has_loop
from s2sad.analysis.shapes.assumptions import sizes_of
from s2sad.backends import llvm
from s2sad.compile.piece import Piece, Settings
from s2sad.compile.solver_calls import backend_for
from s2sad.compile.user_passes import Passes
from s2sad.ir.nodes import Outlined
from s2sad.rules import registry
from s2sad.specialise import NOTHING, Loader, Unroll, specialise
from s2sad.specialise.effort import TOO_LONG, any_call
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import declining_on_failure
from s2sad.support.identity import Transform, top_package
from s2sad.support.properties import cached_property
from s2sad.support.recursion import with_deep_stack
from s2sad.support.switches import enabled
from s2sad.support.versions import module_name

MOST_VARIANTS = 32  # of one kind of call; past that, something other than types keeps changing
MOST_BETS = 3  # variants of one kind of call that assume something of lengths
MOST_KINDS = 20_000
NOT_YET = CannotCompile("this call has spent its time for compiling")
Args = tuple[Any, ...]
Wrt = tuple[int | str, ...]


class Compiler:
    """The pieces that have been made with one set of options."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._variants: dict[object, list[tuple[Loader, Piece | CannotCompile]]] = {}
        self.shortcuts: dict[object, Any] = {}  # of whole calls, by their transform and their code
        self._sets_traps = enabled("traps") and not settings.passes.all

    @cached_property
    def eager(self) -> Compiler | None:
        """The compiler that sets a trap wherever it can, for the stretches of a loop."""
        is_plain = self.settings.backend != "native" and self.settings.memory is None
        if not (self._sets_traps and is_plain and enabled("stretches")):
            return None
        return self if self.settings.is_eager else Compiler(replace(self.settings, is_eager=True))

    def piece_for(
        self,
        callee: Any,
        args: Args,
        keywords: dict[str, Any],
        wrt: Wrt = (),
        may_leave: bool = False,
        may_compile: bool = True,
    ) -> tuple[Piece, Sequence[Any]] | CannotCompile:
        """Return a call's piece and its leaves, or why it has none. A whole call has a `wrt`.

        Guards decide whether an earlier piece fits. They look at types, and at the identity of
        every function that was traced, but not at sizes or at the values of numbers. They do test
        the equalities between lengths that a piece assumes.

        A caller that says `may_leave` gets pieces with exits too, and has to catch their traps.
        """
        may_leave &= self._sets_traps
        key = _kind_of(callee), wrt, may_leave, *map(type, args), *keywords
        if args and type(args[0]) in (FunctionType, MethodType):  # as a solver is given
            key += (_kind_of(args[0]),)
        variants = self._variants.get(key, ())
        for load, outcome in variants:
            if (leaves := load(callee, args, keywords)) is not None:
                return outcome if isinstance(outcome, CannotCompile) else (outcome, leaves)
        if not may_compile:
            return NOT_YET
        load, outcome = self._new_variant(callee, args, keywords, wrt, may_leave)
        if isinstance(outcome, Piece) and _may_bet(variants):
            load, outcome = _with_bets(load, outcome, load(callee, args, keywords) or (), wrt)
        if len(variants) == MOST_VARIANTS and not wrt:
            load, outcome = any_call, CannotCompile("it is called in too many different ways")
        if len(self._variants) > MOST_KINDS:
            self._variants.clear()
        self._variants[key] = [*variants[-MOST_VARIANTS:], (load, outcome)]
        if isinstance(outcome, CannotCompile):
            if wrt and outcome.reason == TOO_LONG:  # the interpreter is about to offer it again
                self._variants.setdefault((key[0], (), *key[2:]), []).append((load, outcome))
            return outcome
        if (leaves := load(callee, args, keywords)) is None:
            return CannotCompile("what it reads keeps changing")
        return outcome, leaves

    @with_deep_stack
    def _new_variant(
        self, callee: Any, args: Args, keywords: dict[str, Any], wrt: Wrt, may_leave: bool
    ) -> tuple[Loader, Piece | CannotCompile]:
        if not enabled("pieces"):
            return any_call, CannotCompile("S2SAD_DISABLE names pieces")
        typed, load = specialise(
            callee,
            args,
            keywords,
            wrt,
            wrt in ((), NOTHING),
            self.settings.unroll,
            None,
            may_leave,
            self.settings.is_eager,
        )
        if isinstance(typed, CannotCompile):
            return load, typed
        try:
            settings = self.settings
            if typed.exits.catches:
                backend = backend_for(typed.function, settings.backend, settings.memory)
                settings = replace(settings, backend=backend)
            if settings.backend != "numpy" and has_loop(typed.function):
                # If LLVM fails, that is dealt with when a kernel is loaded.
                with suppress(CannotCompile), declining_on_failure(typed.function.position):
                    llvm.get_ready()
            return load, Piece(typed, settings, is_whole=bool(wrt))
        except CannotCompile as why:
            return load, why.with_traceback(None)


def _may_bet(variants: Sequence[tuple[Loader, Piece | CannotCompile]]) -> bool:
    """Tell whether another variant may assume something of lengths.

    A call whose arguments keep broadcasting in new ways gets a piece that serves them all.
    """
    bets = [each for _, each in variants if isinstance(each, Piece) and each.assumptions]
    return len(bets) < MOST_BETS


@with_deep_stack
def _with_bets(load: Loader, piece: Piece, leaves: Sequence[Any], wrt: Wrt) -> tuple[Loader, Piece]:
    """Assume that later leaves broadcast as these do, and add that to the guards."""
    varied = [k for k, source in enumerate(piece.sources) if not wrt or source.argument in wrt]
    piece = piece.assuming(varied, [*map(sizes_of, leaves)])
    if not piece.assumptions:
        return load, piece
    inputs, params = piece.inputs, piece.function.body.params
    inputs.require(piece.assumptions.guard(inputs.variables(params)))
    return inputs.loader(params), piece


def _kind_of(callee: Any) -> object:
    """Return what callees that share their pieces have in common.

    Closures with the same code share them, as do the methods of instances.
    """
    if issubclass(type(callee), Transform):  # it may have been made for this call alone
        return type(callee), _kind_of(callee._function)
    if type(callee) is MethodType:
        callee = callee.__func__
    if type(callee) is FunctionType:
        return id(callee.__code__)
    if isinstance(callee, type | Outlined | np.ufunc):
        return id(callee)
    is_primitive = top_package(module_name(type(callee))) in ("builtins", "numpy")
    return type(callee), getattr(callee, "__qualname__", None) if is_primitive else None


def compiler_for(
    backend: str,
    memory: int | None = None,
    passes: Passes | None = None,
    unroll: Unroll | None = None,
) -> Compiler:
    """Return the compiler for these options, and for the present rules, switches and passes."""
    if unroll is None:
        unroll = Unroll.IF_NEEDED if backend == "native" or passes else Unroll.IF_SMALL
    plain = _compiler(backend, memory, unroll, registry.version[0], os.environ.get("S2SAD_DISABLE"))
    if passes is None:
        return plain
    compilers: dict[Any, Compiler] = passes.compilers()
    if plain not in compilers:
        compilers[plain] = Compiler(Settings(backend, memory, passes, unroll))
    return compilers[plain]


@lru_cache(maxsize=16)
def _compiler(
    backend: str, memory: int | None, unroll: Unroll, rules: int, switches: str | None
) -> Compiler:
    return Compiler(Settings(backend, memory, Passes(()), unroll))
