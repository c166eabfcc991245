"""Decides whether an adjoint runs as Python or as native code, and gives both one interface.

Loops, large arrays and code that proves slow at once are compiled in the first call. Other code
runs as Python until it has taken long enough, and goes on so while it compiles in the background.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from s2sad.analysis.effects import has_loop
from s2sad.analysis.shapes import Shapes
from s2sad.analysis.shapes.lengths import InputAxis
from s2sad.backends import llvm, python
from s2sad.compile.storing import stored
from s2sad.ir.nodes import Function, walk_all
from s2sad.passes.closures import fuse, separate
from s2sad.support.background import Job
from s2sad.support.errors import CannotCompile, refusal
from s2sad.support.failures import declining_on_failure, pass_on_interruption, refusing_on_failure
from s2sad.support.recursion import with_deep_stack
from s2sad.support.switches import enabled

BACKENDS = ("auto", "numpy", "native")
PATIENCE = 0.03  # seconds spent in Python, after which code with no loop is worth compiling
MANY, COMPILING = 500, 0.002  # operations, beyond which each adds these seconds to that patience
LARGE = 100_000  # elements in the arguments, from which it is worth compiling at once
BROADCAST = 1_000_000  # likewise, in one array that is made from smaller ones
Run = Callable[..., Any]


class Runnable(Protocol):
    """What runs a derivative."""

    @property
    def call(self) -> Run: ...


@with_deep_stack
def _is_large(function: Function, leaves: Sequence[Any]) -> bool:
    pairs = zip(function.body.params, leaves)
    arrays = {param: leaf for param, leaf in pairs if isinstance(leaf, np.ndarray)}
    size = sum(array.size for array in arrays.values())
    if size >= LARGE or size * size < BROADCAST:
        return size >= LARGE
    sizes = {InputAxis(p, k): n for p, array in arrays.items() for k, n in enumerate(array.shape)}
    shapes = Shapes(function, sizes)
    made = (value for op in walk_all(function) for value in op.results)
    matrices = (value for value in made if (getattr(value.type, "ndim", 0) or 0) > 1)
    return any((shapes.constant_size(value) or 0) >= BROADCAST for value in matrices)


class Runner:
    """The code of one derivative, which `call` runs.

    If it is `fused`, that is for a seed of one, and gives the results and then the gradients.
    An `in_place` pullback updates buffers, so it cannot be tried plainly first and run again.
    Nor can a `guarded` function, which has no pullback and computes tangents as it goes.
    The user's code may go on to see the layout of the first `shown` results.
    With `gives_up`, a kernel that bails out raises a `Trap`, and does not run as Python.
    """

    def __init__(
        self,
        adjoint: Function,
        backend: str,
        fused: bool = False,
        in_place: bool = False,
        guarded: bool = False,
        load: Callable[..., Run] = python.load,
        shown: int = 0,
        gives_up: bool = False,
    ) -> None:
        self._shown, self._gives_up = shown, gives_up
        self._adjoint, self._backend, self._load = adjoint, backend, load
        self._fused, self._in_place, self._guarded = fused, in_place, guarded
        self._python = cache(self._load_python)
        self._spent, self._patience = 0.0, PATIENCE
        self._in_background = backend != "native" and enabled("patience")
        self._has_loop = has_loop(adjoint)
        self._leaf_count: int | None = None  # of the arguments, if stacks follow them
        self.call: Run = self._first_call

    def _first_call(self, *leaves: Any) -> Any:
        if self._backend == "numpy":
            self.call = self._python()
        elif self._has_loop or (
            not self._in_place and _is_large(self._adjoint, leaves[: self._leaf_count])
        ):
            self._switch_to(self._load_native)
        else:
            count = sum(1 for _ in walk_all(self._adjoint))
            self._patience += COMPILING * max(count - MANY, 0)
            self.call = self._timed_call
            return self._timed_call(*leaves, is_first=self._leaf_count is None)
        return self.call(*leaves)

    def hot(self) -> Runner:
        """Have the first call compile for its own sizes, as suits code that a solver calls."""

        def first_call(*leaves: Any) -> Any:
            self._switch_to(partial(self._load_native, llvm.expectations(leaves)))
            return self.call(*leaves)

        self.call = first_call
        return self

    def as_stacked(self, sweep: Function, leaf_count: int) -> None:
        """Have the first call wait for a kernel only if one `sweep` over the leaves would."""
        self._has_loop, self._leaf_count = has_loop(sweep), leaf_count

    def as_written(self) -> Runner:
        """Have a function that is no derivative run as Python, with its warnings."""
        self.call = _fallback(self._adjoint)
        return self

    def _timed_call(self, *leaves: Any, is_first: bool = False) -> Any:
        run, start = self._python(), perf_counter()
        results = run(*leaves)
        self._spent += perf_counter() - start
        if self._spent > self._patience:
            load = partial(self._load_native, llvm.expectations(leaves))
            if self._in_background and not is_first:
                self.call = partial(self._call_meanwhile, job := Job(load))
                job.poll()
            else:
                self._switch_to(load)
        if self._leaf_count is not None and self._adjoint.pullback:  # where nearly all time goes
            return results[0], partial(self._timed_pullback, results[1])
        return results

    def _timed_pullback(self, pull_back: Run, *seeds: Any) -> Any:
        start = perf_counter()
        gradients = pull_back(*seeds)
        self._spent += perf_counter() - start
        return gradients

    def _call_meanwhile(self, job: Job[Run], *leaves: Any) -> Any:
        if not job.poll():
            return self._python()(*leaves)
        self.call = self._python()  # should the job's error be raised, it is so only once
        self._switch_to(job.result)
        return self.call(*leaves)

    @with_deep_stack
    def _fused_adjoint(self) -> Function:
        return stored(fuse, self._adjoint)

    def _load_native(self, expected: tuple[llvm.Expected, ...] | None = None) -> Run:
        function = self._fused_adjoint() if self._fused else self._adjoint
        options = self._shown, self._refuse_if_native, self._in_background, self._gives_up
        return llvm.load(function, _fallback, expected, *options, self._has_loop)

    def _switch_to(self, load: Callable[[], Run]) -> None:
        try:
            with declining_on_failure(self._adjoint.position):
                self.call = load()
        except CannotCompile as why:
            self._refuse_if_native(why)
            self.call = self._python()

    def _refuse_if_native(self, why: CannotCompile) -> None:
        """Refuse to run loops as Python if the user has asked for native code."""
        if self._backend == "native" and self._has_loop:
            raise refusal(
                "cannot compile this function to native code",
                why.position or self._adjoint.position,
                f"That is because {why.reason}.",
                'Change that, or use backend="auto", which then runs it as Python.',
            ) from None

    @with_deep_stack
    def _load_python(self) -> Run:
        with refusing_on_failure(self._adjoint.position):
            if self._guarded:
                return partial(_quietly, python.load(self._adjoint, guarded=True))
            if self._in_place:
                return python.load(self._adjoint, guarded=True)
            run = _RetryGuardedOnNaN(self._adjoint, self._load)
        return run.fused if self._fused else run.forward


def _quietly(run: Run, *leaves: Any) -> Any:
    """Run a function with no warnings from NumPy.

    Tangents must not warn, and like a kernel this cannot tell them from the values.
    """
    with np.errstate(**{kind: "ignore" for kind, how in np.geterr().items() if how == "warn"}):  # type: ignore[arg-type]
        return run(*leaves)


def _fallback(function: Function) -> Run:
    """Return the Python form of what a kernel gave up on."""
    with refusing_on_failure(function.position):
        return python.load(function, guarded=True)


class _RetryGuardedOnNaN:
    """Runs a pullback with plain products. Only if a NaN comes out does it take the guarded
    form, in which zero times anything is zero, and then it keeps to that.
    """

    def __init__(self, adjoint: Function, load: Callable[..., Run]) -> None:
        self._load = load
        forward, self._backward = separate(adjoint)
        self._count = len(adjoint.body.results)
        self._seeds = (1.0,) * len(adjoint.pullback.params if adjoint.pullback else ())
        self._forward, self._plain = load(forward, guarded=True), load(self._backward)
        self._guarded: Run | None = None

    def forward(self, *leaves: Any) -> tuple[Sequence[Any], Run]:
        results = self._forward(*leaves)
        return results[: self._count], partial(self._pull_back, results[self._count :])

    def fused(self, *leaves: Any) -> tuple[Any, ...]:
        results, pullback = self.forward(*leaves)
        return *results, *pullback(*self._seeds)

    def _pull_back(self, captured: Sequence[Any], *seeds: Any) -> Any:
        with np.errstate(all="ignore"):
            if self._guarded is None:
                try:
                    gradients = self._plain(*captured)[1](*seeds)
                    if not any(map(_has_nan, gradients)):
                        return gradients
                except ArithmeticError as error:  # Python's floats raise where NumPy's give inf
                    pass_on_interruption(error)
                self._guarded = self._load(self._backward, guarded=True)
            return self._guarded(*captured)[1](*seeds)


def _has_nan(gradient: Any) -> bool:
    return bool(np.isnan(gradient).any() if getattr(gradient, "ndim", 0) else gradient != gradient)
