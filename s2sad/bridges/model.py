"""The function behind a bridge, with the transforms of it that the host has needed so far."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from s2sad.api import transforms
from s2sad.api.decorated import undecorated
from s2sad.api.jit import CompiledValue
from s2sad.api.route import Compiled, route
from s2sad.api.transformed import Transformed
from s2sad.compile.invocation import Key, Options
from s2sad.compile.whole import Leaves
from s2sad.runtime.structure import Path, part_at

Keys = tuple[Key, ...]
Places = tuple[tuple[int, Path], ...]  # a position among the gradients, and a path in that one
T = TypeVar("T")


class HostedModel:
    """A function of NumPy's arrays. It is pickled with its source and its rules."""

    def __init__(self, function: Any, backend: str, memory: int | str | None = None) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {function!r}")
        self.function, self._backend, self._memory = function, backend, memory
        self.value = CompiledValue(undecorated(function), Options((), backend=backend), function)
        self.is_repeatable = False  # until that has been seen
        self._made: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": {}}

    def _remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def derivative(self, transform: Callable[..., Transformed], wrt: Keys) -> Transformed:
        """Return `transform(function, wrt)`, such as its `vjp`."""

        def make() -> Transformed:
            budget = {} if transform is transforms.jvp else {"memory": self._memory}
            return transform(self.function, wrt, backend=self._backend, **budget)

        return self._remembered((transform, wrt), make)

    # Each derivative below is a model again, which takes one more argument after the others.

    def adjoint(self, wrt: Keys, places: Places, results: tuple[Path, ...]) -> HostedModel:
        """Return the gradients at some `places`, given a seed for each of these `results`."""

        def make() -> HostedModel:
            weighted = _weighted(self.function, results)
            gradient = transforms.grad(weighted, wrt, backend=self._backend)
            return HostedModel(_picking(gradient, places), self._backend)

        return self._remembered(("adjoint", wrt, places, results), make)

    def pushforward(self, wrt: Keys, results: tuple[Path, ...]) -> HostedModel:
        """Return the derivatives of some `results`, given a tangent."""

        def make() -> HostedModel:
            return HostedModel(
                _pushed(self.derivative(transforms.jvp, wrt), results), self._backend
            )

        return self._remembered(("pushforward", wrt, results), make)


def _weighted(function: Any, results: tuple[Path, ...]) -> Callable[..., Any]:
    def weighted(*args: Any, **keywords: Any) -> Any:
        value, total = function(*args[:-1], **keywords), 0.0
        for path, seed in zip(results, args[-1]):
            total = total + np.sum(np.real(np.conj(seed) * part_at(value, path)))
        return total

    return weighted


def _picking(gradient: Any, places: Places) -> Callable[..., Any]:
    def picked(*args: Any, **keywords: Any) -> Any:
        gradients = gradient(*args, **keywords)
        return tuple([part_at(gradients[k], path) for k, path in places])

    return picked


def _pushed(jvp: Any, results: tuple[Path, ...]) -> Callable[..., Any]:
    def pushed(*args: Any, **keywords: Any) -> Any:
        _, derivative = jvp(*args[:-1], tangent=args[-1], **keywords)
        return tuple([part_at(derivative, path) for path in results])

    return pushed


def only_reads(transform: Transformed, args: Any, keywords: dict[str, Any]) -> Leaves | None:
    """Return all that a call reads, if it is known to write and keep none of it."""
    way = route(transform._invoke(args, keywords), transform._mode)
    if not isinstance(way, Compiled):
        return None
    piece = way.whole.piece
    is_open = piece.attempts or piece.is_observable  # code that was not compiled may run
    return None if is_open or piece.written or piece.outputs.stores else way.leaves
