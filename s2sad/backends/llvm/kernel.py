"""A kernel as Python sees it: one callable, which chooses and compiles variants as it is used.

The callable is a builtin. At first its code only passes each call on to `Kernel`; once the choice
of variant has settled, its code is that variant's, and Python takes no part in a call.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from time import perf_counter
from typing import Any

import numpy as np

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly import jit
from s2sad.backends.llvm.assembly.module import LlvmModule
from s2sad.backends.llvm.journal import Journal, with_journal
from s2sad.backends.llvm.program import (
    LAST_ERROR,
    QUIET_ERRSTATE,
    Program,
    has_journal,
    is_observable,
    make_adapter,
)
from s2sad.backends.llvm.variants import (
    ANOMALY,
    DENSE,
    ERRSTATE,
    LAYOUT,
    ROWS,
    STRIDED,
    WARMING,
    Expected,
    Variant,
    assumption,
    kind_of,
)
from s2sad.ir.nodes import Function
from s2sad.support.errors import CannotCompile, DifferentiationError, refusal
from s2sad.support.failures import declining_on_failure, pass_on_interruption
from s2sad.support.recursion import with_deep_stack
from s2sad.support.switches import enabled

Fallback = Callable[[Function], Callable[..., Any]]
Arguments = tuple[Any, ...]
Sizes = tuple[int | None, ...]

SMALL = 8  # the largest length for which a variant may be specialised
LARGE = 1000  # elements or steps, from which a first call counts as hot
HOT_CALLS, HOT_SECONDS = 3, 0.02
_THROUGH_PYTHON = "s2sad_enter_python"


def _layout(argument: Any, least: int) -> int:
    """Return the first layout, from `least` on, that an argument has.

    A contiguous array need not have contiguous rows: an axis of length 1 may have any stride.
    """
    if type(argument) is not np.ndarray or (least == DENSE and argument.flags.c_contiguous):
        return least
    return max(least, ROWS if argument.strides[-1] == argument.itemsize else STRIDED)


def _small_sizes(argument: Any) -> Sizes:
    sizes = argument.shape if type(argument) is np.ndarray else [argument] * (type(argument) is int)
    small = tuple(size if 0 <= size <= SMALL else None for size in sizes)
    return _common(small, small) if enabled("specialise") else ()


def _common(a: Sizes, b: Sizes) -> Sizes:
    """Return the sizes on which two calls agree, or nothing if there is none."""
    sizes = tuple(x if x == y else None for x, y in zip(a, b))
    return () if set(sizes) <= {None} else sizes


def _extent(argument: Any) -> int:
    return (
        argument.size if type(argument) is np.ndarray else argument if type(argument) is int else 0
    )


def _write(program: Program, variant: Variant, name: str) -> tuple[LlvmModule, jit.Notes]:
    from s2sad.backends.llvm.entry import write_kernel  # a warm start does without all of that

    return write_kernel(program, variant, name)


class Kernel:
    """A function as machine code, with the variants that have been compiled for it."""

    def __init__(
        self,
        program: Program,
        fallback: Fallback,
        on_failure: Callable[[CannotCompile], object],
        saved: str | None = None,
    ) -> None:
        self._program, self._fallback, self._on_failure = program, fallback, on_failure
        region = program.function.regions[saved is not None]
        self._count, self._has_journal = len(region.params), has_journal(region, saved is None)
        self._table = program.new_table(self._handle)
        self._front = library.Builtin(_THROUGH_PYTHON, self._table)
        self._variant = Variant((Expected(),) * self._count, saved=saved)
        self._compiled: dict[Variant, tuple[str, Callable[..., Any]]] = {}
        self._is_settled = False
        self._sizes: list[Sizes] = []  # that no call so far has changed
        self._calls, self._seconds = 0, 0.0
        self._descriptions: dict[int, str] = {}  # of the tapes that its variants leave behind

    @property
    def function(self) -> Callable[..., Any]:
        call = self._front.function
        return (lambda *args: call(*args, Journal())) if self._has_journal else call

    def _handle(self, code: int, args: Arguments) -> Any:
        if code == WARMING:
            return self._use(self._variant)(*args) if self._is_settled else self._warm_up(args)
        if self._has_journal:
            args[-1].rewind()
        if code == ANOMALY:
            error, self._table[LAST_ERROR] = self._table[LAST_ERROR], None
            if error is not None:
                pass_on_interruption(error)
            return self._in_python(args)
        if code == ERRSTATE:
            if not {"raise", "call"}.isdisjoint(np.geterr().values()):
                return self._in_python(args)
            self._table[QUIET_ERRSTATE] = library.errstate()
            return self._use(self._variant)(*args)
        before = self._variant
        after = self._widened(args) if code == LAYOUT else self._without(code)
        try:
            return self._use(after)(*args)
        except Exception:  # the call was at fault, and not the assumption
            self._use(before)
            raise

    def prepare(self, args: Arguments) -> None:
        """Compile for calls like this one, which are known to be worth it."""
        pairs = zip(self._widened(args).arguments, args)
        self._settle(replace(e, sizes=() if type(x) is int else _small_sizes(x)) for e, x in pairs)

    def _settle(self, arguments: Iterable[Expected]) -> None:
        self._is_settled = True
        self._use(replace(self._variant, arguments=tuple(arguments)))

    def _warm_up(self, args: Arguments) -> Any:
        """Make a call. Once the kernel is hot, specialise it on small sizes that never changed."""
        if not self._compiled and sum(map(_extent, args)) >= LARGE:
            self.prepare(args)
            return self._front.function(*args)
        run = self._use(self._variant if self._compiled else self._widened(args))
        sizes = [*map(_small_sizes, args[: self._count])]
        self._sizes = [*map(_common, sizes, self._sizes or sizes)]
        if not any(self._sizes) or (self._calls >= HOT_CALLS and self._seconds >= HOT_SECONDS):
            pairs = zip(self._variant.arguments, self._sizes)
            self._settle(replace(expected, sizes=row) for expected, row in pairs)
            return self._front.function(*args)
        start, variants = perf_counter(), len(self._compiled)
        result = run(*args)
        if variants == len(self._compiled):  # time spent compiling does not count
            self._calls += 1
            self._seconds += perf_counter() - start
        return result

    def _widened(self, args: Arguments) -> Variant:
        """Return a variant that serves these arguments and all earlier ones."""
        pairs = zip(self._variant.arguments, args)
        layouts = (Expected(_layout(x, expected.layout)) for expected, x in pairs)
        return replace(self._variant, arguments=tuple(layouts))

    def _without(self, code: int) -> Variant:
        """Withdraw an assumption at one line; after the second such line, everywhere."""
        withdrawn, kind = self._variant.withdrawn, kind_of(code)
        is_third = sum(kind_of(other) == kind for other in withdrawn - {code}) >= 2
        return replace(
            self._variant, withdrawn=withdrawn | {assumption(kind, 0) if is_third else code}
        )

    def _use(self, variant: Variant) -> Callable[..., Any]:
        if variant not in self._compiled:
            try:
                with declining_on_failure(self._program.function.position):
                    self._compiled[variant] = self._load(variant)
            except CannotCompile as why:
                if variant.saved is not None:
                    raise self._refusal(why.reason) from why
                self._on_failure(why)
                self._compiled[variant] = _THROUGH_PYTHON, lambda *args: self._in_python(args)
        name, run = self._compiled[variant]
        self._variant = variant
        self._front.enter(name if self._is_settled else _THROUGH_PYTHON)
        return run

    @with_deep_stack
    def _load(self, variant: Variant) -> tuple[str, Callable[..., Any]]:
        program = self._program
        choices = repr((variant.arguments, sorted(variant.withdrawn), variant.saved))
        key = jit.make_key(program.fingerprint, choices, os.environ.get("S2SAD_DISABLE", ""))
        notes = jit.load(key, partial(_write, program, variant, name := f"kernel_{key}"))
        for place, _, copies in notes["call_backs"]:
            if self._table[place] is None:
                op = program.called_at(place)
                self._table[place] = make_adapter(op, journalled=is_observable(op), copies=copies)
        self._descriptions.update([notes["saved"]] if "saved" in notes else [])
        return name, library.Builtin(name, self._table).function

    @cached_property
    def _python_form(self) -> Callable[..., Any]:
        function = self._program.function
        return self._fallback(with_journal(function) if self._has_journal else function)

    def _in_python(self, args: Arguments) -> Any:
        if self._variant.saved is not None:
            raise self._refusal("it was given, or computed, an array of the wrong type or shape")
        outcome = self._python_form(*args)
        return (outcome, None) if self._program.function.pullback else outcome

    def _refusal(self, reason: str) -> DifferentiationError:
        """Say why a pullback cannot run. Its tapes are native, so it has no Python form."""
        return refusal(
            "cannot run the backward pass of this function as native code",
            self._program.function.position,
            f"That is because {reason}.",
            'Check the rules that you have given, or use backend="numpy".',
        )

    def with_pullback(self) -> Callable[..., Any]:
        """Join a forward kernel to the kernels of its pullback, one for each layout of tapes."""
        run, pullbacks = self.function, dict[int, Callable[..., Any]]()
        parts = self._program, self._fallback, self._on_failure

        def forward(*args: Any) -> Any:
            outcome = run(*args)
            state, number = outcome[-2:]
            if number is None:
                return state  # the results and the pullback of the Python form
            if number not in pullbacks:
                pullbacks[number] = Kernel(*parts, self._descriptions[number]).function
            backward = pullbacks[number]
            return outcome[:-2], lambda *seeds: backward(*seeds, state)

        return forward
