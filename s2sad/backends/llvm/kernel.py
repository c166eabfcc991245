"""A kernel as Python sees it: one callable, which chooses and compiles variants as it is used.

The callable is a builtin. At first its code only passes each call on to `Kernel`; once the choice
of variant has settled, its code is that variant's, and Python takes no part in a call.

Only the first call has to wait for the compiler. Later variants are compiled in the background,
while calls take the variant that they have or, if that does not fit them, the Python form. A call
still waits where that is quicker than Python would be, and in a pullback, which has no Python form.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from s2sad.analysis.effects import has_loop, is_observable
from s2sad.backends.llvm import library, linalg
from s2sad.backends.llvm.assembly import jit
from s2sad.backends.llvm.assembly.module import LlvmModule
from s2sad.backends.llvm.journal import Journal, with_journal
from s2sad.backends.llvm.layouts import (
    SMALL,
    Sizes,
    common_sizes,
    expectations,
    extent,
    has_sizes,
    largest_size,
    layout_of,
    sizes_of,
)
from s2sad.backends.llvm.program import (
    LAST_ERROR,
    QUIET_ERRSTATE,
    Program,
    has_journal,
    make_adapter,
)
from s2sad.backends.llvm.variants import (
    ANOMALY,
    ERRSTATE,
    LAYOUT,
    WARMING,
    Expected,
    Variant,
    assumption,
    kind_of,
)
from s2sad.ir.nodes import Function
from s2sad.support.background import Job
from s2sad.support.errors import CannotCompile, DifferentiationError, Trap, refusal
from s2sad.support.failures import declining_on_failure, pass_on_interruption
from s2sad.support.properties import cached_property
from s2sad.support.recursion import with_deep_stack

Fallback = Callable[[Function], Callable[..., Any]]
Arguments = tuple[Any, ...]
Loaded = tuple[str, Callable[..., Any]]  # a variant's symbol, and the function that runs it

LARGE = 1000  # elements or steps, from which a first call counts as hot
HOT_CALLS, HOT_SECONDS = 3, 0.02
MOST_SPECIALISED = 3  # the number of times that a kernel may be compiled for its sizes
SLOWDOWN = 200  # how many times longer a loop is taken to run as Python
LEAST_COMPILING = 0.1  # seconds that a new variant is taken to need
_THROUGH_PYTHON = "s2sad_enter_python"


@with_deep_stack
def _write(program: Program, variant: Variant, name: str) -> tuple[LlvmModule, jit.Notes]:
    from s2sad.backends.llvm.entry import write_kernel  # a warm start does without all of that

    return write_kernel(program, variant, name)


class _Clock:
    """The time that a kernel's calls spend in native code, and its variants in the compiler."""

    def __init__(self) -> None:
        self.calls, self.seconds, self.compiling = 0, 0.0, LEAST_COMPILING
        self._elsewhere = 0.0
        self._latest: tuple[float, int] | None = None  # the seconds and the extent of a call

    def timed(self, run: Callable[..., Any], args: Arguments) -> Any:
        start = perf_counter() - self._elsewhere
        result = run(*args)
        self._latest = perf_counter() - self._elsewhere - start, extent(args)
        self.calls, self.seconds = self.calls + 1, self.seconds + self._latest[0]
        return result

    @contextmanager
    def stopped(self) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            self._elsewhere += perf_counter() - start

    def favours_python(self, args: Arguments) -> bool:
        """Tell whether the Python form is likely to answer a call sooner than a new variant."""
        if self._latest is None:
            return False
        seconds, before = self._latest
        growth = max(abs(extent(args)), abs(before), 1) / max(abs(before), 1)
        return seconds * SLOWDOWN * min(growth, 1e6) ** 2 < self.compiling


class Kernel:
    """The variants of one function, or of its pullback for tapes that are laid out as `saved`."""

    def __init__(
        self,
        program: Program,
        fallback: Fallback,
        on_failure: Callable[[CannotCompile], object],
        in_background: bool,
        saved: str | None = None,
    ) -> None:
        self._program, self._fallback, self._on_failure = program, fallback, on_failure
        self._in_background, self.has_loop = in_background, has_loop(program.function)
        region = program.function.regions[0 if saved is None else 1]
        self._count, self._has_journal = len(region.params), has_journal(region, saved is None)
        self._table = program.new_table(self._handle)
        self._front = library.Builtin(_THROUGH_PYTHON, self._table)
        self._variant = Variant((Expected(),) * self._count, saved=saved)
        self._compiled: dict[Variant, Loaded] = {}
        self._pending: tuple[Variant, Job[Loaded]] | None = None
        self._is_settled = self._is_in_use = self.gives_up = False
        self._largest = largest_size(program.function) if saved is None else SMALL
        self._sizes: list[Sizes] = []  # that no call so far has changed
        self._first_sizes: list[Sizes] = [()] * self._count  # on which the first variant relies
        self._times_specialised = 0
        self._clock = _Clock()
        self._tapes: dict[str, tuple[int, str]] = {}  # by symbol: their number and description
        self._pullbacks: dict[int, Kernel] = {}  # by that number

    @cached_property
    def function(self) -> Callable[..., Any]:
        call = self._front.function
        return (lambda *args: call(*args, Journal())) if self._has_journal else call

    def _handle(self, code: int, args: Arguments) -> Any:
        if code == WARMING:
            if (pending := self._pending) and pending[1].poll():
                self._pending = None
                self._use(pending[0], pending[1].result)
            return self._use(self._variant)(*args) if self._is_settled else self._warm_up(args)
        if self._has_journal:
            args[-1].rewind()
        if code == ANOMALY:
            error, self._table[LAST_ERROR] = self._table[LAST_ERROR], None
            if error is not None:
                pass_on_interruption(error)
            if self.gives_up:
                raise error or Trap("native code bails out")
            return self._in_python(args)
        if code == ERRSTATE:
            if not {"raise", "call"}.isdisjoint(np.geterr().values()):
                return self._in_python(args)
            self._table[QUIET_ERRSTATE] = library.errstate()
            return self._use(self._variant)(*args)
        before = self._variant
        if code == LAYOUT and 0 < self._times_specialised < MOST_SPECIALISED:
            self._cool_down(args)
        after = self._widened(args) if code == LAYOUT else self._without(code)
        if after not in self._compiled and self._can_do_without(args):
            outcome = self._in_python(args)  # if it raises, the call was at fault
            self._order(after)
            return outcome
        self._pending = None
        try:
            return self._use(after)(*args)
        except Exception:  # the call was at fault, and not the assumption
            self._use(before)
            raise

    def prepare(self, expected: tuple[Expected, ...]) -> None:
        """Compile all that calls like an earlier one will need, or raise `CannotCompile`."""
        variant = replace(self._variant, arguments=expected)
        self._compiled[variant] = self._load_with_pullback(variant)
        self._is_settled = self._is_in_use = True
        self._use(variant)

    def _warm_up(self, args: Arguments) -> Any:
        """Make a call. Once the kernel is hot, specialise it on the sizes that never changed."""
        clock = self._clock
        if not self._compiled and extent(args) >= LARGE:
            expected = expectations(args[: self._count], self._largest)
            self._first_sizes = [each.sizes for each in expected]
            self._is_settled = True
            self._use(replace(self._variant, arguments=expected))
        else:
            self._use(self._variant if self._compiled else self._widened(args))
        if not self._is_settled:
            self._note_sizes(args)
            is_hot = clock.calls >= HOT_CALLS and clock.seconds >= HOT_SECONDS
            if not self._pending and (is_hot or self._specialised() == self._variant):
                self._settle()
        result = clock.timed(self._compiled[self._variant][1], args)
        self._is_in_use = True
        return result

    def _note_sizes(self, args: Arguments) -> None:
        sizes = [sizes_of(x, self._largest) for x in args[: self._count]]
        self._sizes = [*map(common_sizes, sizes, self._sizes or sizes)]

    def _specialised(self) -> Variant:
        pairs = zip(self._variant.arguments, self._sizes)
        arguments = tuple(replace(expected, sizes=row) for expected, row in pairs)
        return replace(self._variant, arguments=arguments)

    def _cool_down(self, args: Arguments) -> None:
        """Start to warm up again, for the sizes that this call has left as they were."""
        self._note_sizes(args)
        self._is_settled, self._clock.calls, self._clock.seconds = False, 0, 0.0

    def _settle(self) -> None:
        self._is_settled, variant = True, self._specialised()
        self._times_specialised += 1 if variant != self._variant else 0
        if self._in_background and variant not in self._compiled:
            self._order(variant)
        else:
            self._use(variant)

    def _can_do_without(self, args: Arguments) -> bool:
        """Tell whether a call should run as Python, rather than wait for the variant it needs."""
        if not (self._in_background and self._is_in_use) or self._variant.saved is not None:
            return False
        return not self.has_loop or self._clock.favours_python(args)

    def _order(self, variant: Variant) -> None:
        """Have a variant compiled in the background, for a later call to take up."""
        if (pending := self._pending) is None:
            pending = self._pending = variant, Job(partial(self._load_with_pullback, variant))
        self._front.enter(_THROUGH_PYTHON)
        pending[1].poll()

    def _widened(self, args: Arguments) -> Variant:
        """Return a variant that serves these arguments and all earlier ones."""
        if not all(map(has_sizes, args, self._first_sizes)):
            self._first_sizes = [()] * self._count
        columns = zip(self._variant.arguments, args, self._first_sizes)
        arguments = (Expected(layout_of(x, old.layout), sizes) for old, x, sizes in columns)
        return replace(self._variant, arguments=tuple(arguments))

    def _without(self, code: int) -> Variant:
        """Withdraw an assumption at one line; after the second such line, everywhere."""
        withdrawn, kind = self._variant.withdrawn, kind_of(code)
        is_third = sum(kind_of(other) == kind for other in withdrawn - {code}) >= 2
        return replace(
            self._variant, withdrawn=withdrawn | {assumption(kind, 0) if is_third else code}
        )

    def _use(
        self, variant: Variant, load: Callable[[], Loaded] | None = None
    ) -> Callable[..., Any]:
        """Make a variant the present one. `load` gives it, if it has been compiled elsewhere."""
        if variant not in self._compiled:
            try:
                with declining_on_failure(self._program.function.position), self._clock.stopped():
                    self._compiled[variant] = load() if load else self._load(variant)
            except CannotCompile as why:
                if variant.saved is not None:
                    raise self._refusal(why.reason) from why
                self._on_failure(why)
                self._compiled[variant] = _THROUGH_PYTHON, lambda *args: self._in_python(args)
        name, run = self._compiled[variant]
        self._variant = variant
        self._front.enter(name if self._is_settled and not self._pending else _THROUGH_PYTHON)
        return run

    def _load(self, variant: Variant) -> Loaded:
        program, start = self._program, perf_counter()
        choices = repr((variant.arguments, sorted(variant.withdrawn), variant.saved))
        key = jit.make_key(program.fingerprint, choices, os.environ.get("S2SAD_DISABLE", ""))
        name = f"kernel_{key}"
        notes = jit.load(key, partial(_write, program, variant, name), linalg.link)
        for place, _, copies in notes["call_backs"]:
            if self._table[place] is None:
                op = program.called_at(place)
                self._table[place] = make_adapter(op, journalled=is_observable(op), copies=copies)
        if "saved" in notes:
            self._tapes[name] = notes["saved"]
        self._clock.compiling = max(self._clock.compiling, perf_counter() - start)
        return name, library.Builtin(name, self._table).function

    def _load_with_pullback(self, variant: Variant) -> Loaded:
        """Load a variant, and a pullback for its tapes that takes what the last one took."""
        name, run = self._load(variant)
        if name in self._tapes and (number := self._tapes[name][0]) not in self._pullbacks:
            backward = self._new_pullback(number)
            for last in list(self._pullbacks.values())[-1:]:
                layouts = tuple(Expected(each.layout) for each in last._variant.arguments)
                backward._variant = replace(
                    last._variant, arguments=layouts, saved=backward._variant.saved
                )
            backward._compiled[backward._variant] = backward._load(backward._variant)
            self._pullbacks[number] = backward
        return name, run

    def _new_pullback(self, number: int) -> Kernel:
        saved = dict([*self._tapes.values()])[number]
        return Kernel(self._program, self._fallback, self._on_failure, self._in_background, saved)

    @cached_property
    def _python_form(self) -> Callable[..., Any]:
        function = self._program.source
        return self._fallback(with_journal(function) if self._has_journal else function)

    def _in_python(self, args: Arguments) -> Any:
        if self._variant.saved is not None:
            raise self._refusal("it was given, or computed, an array of the wrong type or shape")
        with self._clock.stopped():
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
        run, pullbacks = self.function, self._pullbacks

        def forward(*args: Any) -> Any:
            outcome = run(*args)
            state, number = outcome[-2:]
            if number is None:
                return state  # the results and the pullback of the Python form
            if number not in pullbacks:
                pullbacks[number] = self._new_pullback(number)
            backward = pullbacks[number].function
            return outcome[:-2], lambda *seeds: backward(*seeds, state)

        return forward
