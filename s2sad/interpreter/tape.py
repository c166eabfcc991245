"""The interpreter as a dump sees it. Dumps import `Tape`, so its methods must keep working."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import permutations
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from s2sad.interpreter.entry import record
from s2sad.interpreter.frames import INSTRUMENTED
from s2sad.interpreter.operands import accumulate, holds_complex
from s2sad.interpreter.python.iteration import iterate
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, Allocation, ArrayRegion
from s2sad.runtime.memory import overlap, same_bits
from s2sad.runtime.structure import is_leaf, part_at, rebuild
from s2sad.runtime.trees import skeleton
from s2sad.support.errors import DifferentiationError

Function = Callable[..., Any]


def key_of(code: CodeType) -> str:
    """Return the name by which a dump knows one of the user's functions."""
    return f"{os.path.basename(code.co_filename)}:{code.co_qualname}"


class Tape:
    """Records a call for a dump, in which the numerical work has been cut into pieces.

    Each function of the dump takes the tape first. `versions` has them all, each under the
    `"file.py:qualified.name"` of the user's function in whose place it runs.
    """

    def __init__(self, versions: Mapping[str, Function] | None = None) -> None:
        self._versions = dict(versions or {})
        self._run: Recording

    def vjp(self, function: Function, wrt: Any, has_aux: bool = False) -> Function:
        """Return what calls `function(tape, ...)`, and gives its value and its pullback."""
        for each in function, *self._versions.values():
            _mark_instrumented(each.__code__)
        varied = wrt if isinstance(wrt, tuple) else (wrt,)

        def on_tape(*args: Any, **keywords: Any) -> Any:
            return function(self, *args, **keywords)

        def value_and_pullback(*args: Any, **keywords: Any) -> tuple[Any, Function]:
            value, recorded = record(None, on_tape, args, keywords, varied, begin=self._begin)

            def pullback(seed: Any) -> Any:
                gradients = recorded((seed, None) if has_aux else seed)
                return gradients if isinstance(wrt, tuple) else gradients[0]

            return value, pullback

        _mark_instrumented(on_tape.__code__)
        return value_and_pullback

    def _begin(self, run: Recording, *_: object) -> None:
        self._run, run.versions = run, self._version_of

    def _version_of(self, run: Recording, function: FunctionType) -> Function | None:
        if id(function.__code__) in INSTRUMENTED:
            return function
        version = self._versions.get(key_of(function.__code__))
        return version and partial(version, self)

    def call(self, callee: Any, /, *args: Any, **keywords: Any) -> Any:
        """Make a call that no piece covers. The interpreter finds its derivative."""
        return self._run.call(callee, *args, **keywords)

    def iterate(self, iterable: Any) -> Iterator[Any]:
        """Iterate over something, such as an array, whose items are made as they are asked for."""
        return iterate(self._run, iterable)

    def run(self, piece: Function, /, *leaves: Any, constants: int = 0) -> Any:
        """Call a piece on numbers and arrays, put its pullback on the tape, and return its value.

        The pullback gives the gradients of the first leaves; the others must be constant. So are
        the last `constants` results. A piece returns each array that it writes.
        """
        run = self._run
        sources = [(run.slot_of(leaf), is_leaf(leaf) and holds_complex(leaf)) for leaf in leaves]
        shared = _sharing_memory(leaves)
        before = [array.copy() for array in shared]
        try:
            value, pullback = piece(*leaves)
        except DifferentiationError as error:  # a broken `assume`, which no `except` may swallow
            run.refusals.remember(error)
            raise
        if not all(map(same_bits, shared, before)):
            raise _made_for_another_call(piece, "its arrays shared no memory")
        slots: dict[Any, AdjointSlot] = {}
        fresh: list[Allocation] = []
        activated: dict[int, Any] = {}

        def activate(path: Any, leaf: Any) -> Any:
            if constants and path[0][1] >= len(value) - constants:
                return run.held_constant(leaf)
            if id(leaf) in activated:
                return activated[id(leaf)]
            activated[id(leaf)], slot = run.track(leaf)
            if isinstance(slot, ArrayRegion):
                fresh.append(slot.allocation)
            if slot := slot or (run.slot_of(leaf) if isinstance(leaf, np.ndarray) else None):
                slots[path] = slot
            return activated[id(leaf)]

        returned = value  # which keeps the identities in `activated` valid
        value = rebuild(returned, activate)
        run.trace.add_given(leaves, [part_at(value, path) for path in slots])
        run.tape.append((_pull_back, piece, pullback, skeleton(value), slots, fresh, sources))
        return value


def _made_for_another_call(piece: Function, difference: str) -> DifferentiationError:
    return DifferentiationError(
        f"{piece.__name__} was written for a call in which {difference}\n"
        "Make the dump again, with these arguments."
    )


def _sharing_memory(leaves: Sequence[Any]) -> list[Any]:
    arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
    return [array for array, other in permutations(arrays, 2) if overlap(array, other)]


def _mark_instrumented(code: CodeType) -> None:
    INSTRUMENTED[id(code)] = code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            _mark_instrumented(inner)


def _pull_back(
    adjoints: AdjointTable,
    piece: Function,
    pullback: Function,
    value: Any,
    slots: dict[Any, AdjointSlot],
    fresh: list[Allocation],
    sources: list[tuple[AdjointSlot | None, bool]],
) -> None:
    """A result that lies in an older array hands over its adjoint, and gets a gradient back."""
    seeds = {
        path: adjoints.take(slot) if isinstance(slot, ArrayRegion) else adjoints.release(slot)
        for path, slot in slots.items()
    }
    for allocation in fresh:
        adjoints.free(allocation)
    if all(seed is None for seed in seeds.values()):
        return
    found = pullback(_seed_of(value, (), seeds))
    gradients = found if isinstance(found, tuple) else (found,)
    if any(slot is not None for slot, _ in sources[len(gradients) :]):
        raise _made_for_another_call(piece, "its last arguments were constant")
    for (slot, is_complex), gradient in zip(sources, gradients):
        if slot is not None:
            accumulate(adjoints, slot, gradient, is_complex)


def _seed_of(value: Any, path: Any, seeds: dict[Any, Any]) -> Any:
    """Numbers are NumPy's, since Python's own would raise where a pullback must give inf."""
    if type(value) is tuple:
        return tuple(_seed_of(item, (*path, ("item", k)), seeds) for k, item in enumerate(value))
    dtype = np.result_type(value) if is_leaf(value) else float
    seed = seeds.get(path)
    return np.asarray(np.zeros(np.shape(value)) if seed is None else seed, dtype)[()]
