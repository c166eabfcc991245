"""A call that is made once, as something that multiplies by its Jacobian or its Hessian."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from s2sad.compile.direct import Direct, Gradients, Pullback
from s2sad.compile.invocation import Invocation
from s2sad.compile.pushing import Pushing, Tangents
from s2sad.interpreter.linearised import Linearised

Part = Callable[[Any], Any]  # from what the function returns to what is differentiated


class Typed:
    """The first sweep makes the call. Where that has no effect but on its leaves, later sweeps
    can run unseen, on copies of those that it writes. `other` is the form for the other mode.
    """

    def __init__(
        self,
        call: Invocation,
        leaves: Sequence[Any],
        first: Direct,
        other: type[Direct] | None,
        main: Part,
    ) -> None:
        self._first, self._other_form, self._main, self._leaves = first, other, main, leaves
        self.inputs = first.trees(call, True)
        self._leaves = self._copies()
        self._call, self._given = call, leaves
        self._pullback: Pullback | None = None
        self.value: Any = None

    def _copies(self) -> list[Any]:
        written = self._first.program.written
        return [leaf.copy("K") if k in written else leaf for k, leaf in enumerate(self._leaves)]

    def begin(self, directions: Sequence[Tangents], width: int) -> list[Any]:
        """Make the call. If that is in forward mode, return the derivative in these directions."""
        first, leaves = self._first, self._given
        if isinstance(first, Pushing):
            results, parts = self._sweep(first, leaves, directions, width, self._call)
            self.value = first.program.finish(leaves, results)
            return self._structured(first, results, parts)
        results, pull_back = first.run(first.runner, leaves, self._call)
        self.value = first.program.finish(leaves, results)
        self._pullback = first.pullback_of(self.inputs, self.value, results, pull_back)
        return []

    @cached_property
    def _other(self) -> Direct | None:
        first, form = self._first, self._other_form
        return None if form is None or first.program.has_effects else first.sibling(form)

    @property
    def can_push(self) -> bool:
        return isinstance(self._first, Pushing) or self._other is not None

    @property
    def can_pull(self) -> bool:
        return not isinstance(self._first, Pushing) or self._other is not None

    def _sweep(
        self,
        form: Pushing,
        leaves: Sequence[Any],
        directions: Sequence[Tangents],
        width: int,
        call: Invocation | None = None,
    ) -> tuple[Sequence[Any], list[Sequence[Any]]]:
        spare = [(None,) * len(self.inputs)] * (width - len(directions))
        results, parts = form.sweep(self.inputs, leaves, [*directions, *spare], call)
        return results, parts[: len(directions)]

    def _structured(self, form: Pushing, results: Sequence[Any], parts: list[Any]) -> list[Any]:
        return [form.derivative(self.inputs, self._main(self.value), results, p) for p in parts]

    def push(self, directions: Sequence[Tangents], width: int) -> list[Any]:
        """Return the derivative in each of up to `width` directions, from one sweep."""
        form = self._first if isinstance(self._first, Pushing) else self._other
        assert isinstance(form, Pushing)
        return self._structured(form, *self._sweep(form, self._copies(), directions, width))

    def pull(self, seed: Any) -> Gradients:
        if self._pullback is None:
            form = self._other
            assert form is not None
            results, pull_back = form.runner.call(*self._copies())
            self._pullback = form.pullback_of(self.inputs, self.value, results, pull_back)
        return self._pullback(seed)


class Taped:
    """The same for a dispatched call. `push` gives the derivative in one direction."""

    def __init__(self, made: Linearised, push: Callable[[Any], Any]) -> None:
        self.value, self.inputs, self.pull, self._push = made.value, made.inputs, made.pull, push
        self.can_push, self.can_pull = made.can_push, made.can_pull

    def begin(self, directions: Sequence[Tangents], width: int) -> list[Any]:
        return []

    def push(self, directions: Sequence[Tangents], width: int) -> list[Any]:
        return [self._push(tuple(tangents)) for tangents in directions]
