"""A call that is made once, as something that multiplies by its Jacobian or its Hessian."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from s2sad.api import results
from s2sad.compile.invocation import Invocation
from s2sad.compile.piece import Stacked
from s2sad.compile.stacking import cut, unit_stacks
from s2sad.compile.whole import Gradients, Leaves, Mode, Pullback, Tangents, WholeCall
from s2sad.interpreter.linearised import Linearised
from s2sad.runtime.structure import Path
from s2sad.support.properties import cached_property

Blocks = dict[tuple[Path, Path], Any]  # by a leaf of the value and one of the arguments


class CompiledProducts:
    """The products of a call that is one piece.

    The first sweep makes the call. Where that has no effect but on its leaves, later sweeps can
    run unseen, on copies of those that it writes. They may be in the `other` mode.
    """

    def __init__(
        self, call: Invocation, leaves: Leaves, first: WholeCall, other: Mode | None
    ) -> None:
        self._call, self._first, self._other_mode = call, first, other
        self.leaves = leaves
        self._starts_forward = first.mode is not Mode.VJP
        self.inputs = first.trees(call, True)
        self._on_entry = self._copies(leaves)
        self._pullback: Pullback | None = None
        self.value: Any = None
        self._stacks: Callable[[], Sequence[Any]] | None = None  # of a call that was made so
        self._flat_value: Sequence[Any] = ()

    def _copies(self, leaves: Leaves) -> list[Any]:
        written = self._first.piece.written
        return [leaf.copy("K") if k in written else leaf for k, leaf in enumerate(leaves)]

    def begin(self, directions: Sequence[Tangents], width: int) -> list[Any]:
        """Make the call. If that is in forward mode, return the derivative in these directions."""
        first, leaves = self._first, self.leaves
        if self._starts_forward:
            flat_value, parts = self._sweep(first, leaves, directions, width, self._call)
            self.value = first.piece.finish(leaves, flat_value)
            return self._structured(first, flat_value, parts)
        flat_value, pull_back = first.run(first.adjoint, leaves, self._call)
        self.value = first.piece.finish(leaves, flat_value)
        self._pullback = first.pullback_of(self.inputs, self.value, flat_value, pull_back)
        return []

    def begin_stacked(self, is_wide: bool) -> bool:
        """Make the call with a stacked derivative, if there is one and one sweep may not do."""
        first, leaves = self._first, self.leaves
        needs_sweeps = is_wide if self._starts_forward else not first.has_one_row
        if (stacked := first.stacked if needs_sweeps else None) is None:
            return False
        if self._starts_forward:
            flat_value, stacks = self._push_units(first, stacked, leaves, self._call)
            self._stacks = lambda: stacks
        else:
            flat_value, pull_back = first.run(stacked, leaves, self._call)
            self._stacks = lambda: pull_back(*unit_stacks([flat_value[k] for k in first.seeded]))
        self._flat_value, self.value = flat_value, first.piece.finish(leaves, flat_value)
        return True

    def _push_units(
        self, whole: WholeCall, stacked: Stacked, leaves: Leaves, call: Invocation | None = None
    ) -> tuple[Sequence[Any], Sequence[Any]]:
        units = unit_stacks([leaves[k] for k in whole.inputs], stacked.width)
        flat = whole.run(stacked, [*leaves, *units], call)
        count = len(whole.piece.function.body.results)
        return flat[:count], flat[count:]

    def blocks(self, is_forward: bool) -> Blocks | None:
        """Return the parts of the matrix from one run of a stacked derivative, if there is one."""
        whole = self.whole(is_forward)
        if whole is self._first and self._stacks:
            stacks = self._stacks()
        elif whole is not self._first and is_forward and whole.stacked:
            stacks = self._push_units(whole, whole.stacked, self._copies(self._on_entry))[1]
        else:
            return None
        columns = [(("item", whole.wrt.index(key)), *path) for key, path in whole.places]
        if is_forward:
            inputs = [self.leaves[k] for k in whole.inputs]
            bands = [[_matrix(*pair).T for pair in zip(cut(x, inputs), inputs)] for x in stacks]
        else:
            seeded = [self._flat_value[k] for k in whole.seeded]
            parts = [[_matrix(*pair) for pair in zip(cut(x, seeded), seeded)] for x in stacks]
            bands = [*map(list, zip(*parts))]
        if whole.mode is Mode.HVP:
            rows = dict(zip(columns, bands))
        else:
            start = int(whole.has_aux)
            rows = {path[start:]: bands[whole.seeded.index(k)] for path, k, _ in whole.paths}
        return {(row, at): part for row, band in rows.items() for at, part in zip(columns, band)}

    @cached_property
    def _other(self) -> WholeCall | None:
        first, mode = self._first, self._other_mode
        return None if mode is None or first.piece.has_effects else first.in_mode(mode)

    @property
    def has_jvp(self) -> bool:
        return self._starts_forward or self._other is not None

    @property
    def has_vjp(self) -> bool:
        return not self._starts_forward or self._other is not None

    def whole(self, is_forward: bool) -> WholeCall:
        """Return the derivative in a mode that it has."""
        whole = self._first if is_forward == self._starts_forward else self._other
        assert whole is not None
        return whole

    def _sweep(
        self,
        whole: WholeCall,
        leaves: Leaves,
        directions: Sequence[Tangents],
        width: int,
        call: Invocation | None = None,
    ) -> tuple[Sequence[Any], list[Sequence[Any]]]:
        spare = [(None,) * len(self.inputs)] * (width - len(directions))
        flat_value, parts = whole.sweep(self.inputs, leaves, [*directions, *spare], call)
        return flat_value, parts[: len(directions)]

    def _structured(
        self, whole: WholeCall, flat_value: Sequence[Any], parts: list[Any]
    ) -> list[Any]:
        value = results.main(self._call, self.value)
        return [whole.structured(self.inputs, value, flat_value, part) for part in parts]

    def jvp(self, directions: Sequence[Tangents], width: int) -> list[Any]:
        """Return the derivative in each of up to `width` directions, from one sweep."""
        whole = self.whole(True)
        swept = self._sweep(whole, self._copies(self._on_entry), directions, width)
        return self._structured(whole, *swept)

    def vjp(self, seed: Any) -> Gradients:
        """Return the gradients for a seed of the value's main part."""
        if self._pullback is None:
            whole = self.whole(False)
            flat_value, pull_back = whole.adjoint.runner.call(*self._copies(self._on_entry))
            self._pullback = whole.pullback_of(self.inputs, self.value, flat_value, pull_back)
        return self._pullback(results.whole_seed(self._call, seed))


def _matrix(block: Any, first: Any) -> Any:
    """Flatten the axes of a block that are those of `first`, and the others."""
    return block.reshape(np.size(first), prod(block.shape[np.ndim(first) :]))


class InterpretedProducts:
    """The products of a call that the interpreter has made. With `order` 2, of its Hessian."""

    def __init__(self, call: Invocation, made: Linearised, order: int) -> None:
        self._call, self._made, self._order = call, made, order
        self.value, self.inputs = made.value, made.inputs
        self.has_jvp, self.has_vjp = made.has_jvp, made.has_vjp

    def begin(self, directions: Sequence[Tangents], width: int) -> list[Any]:
        return []

    def begin_stacked(self, is_wide: bool) -> bool:
        return False

    def blocks(self, is_forward: bool) -> None:
        return None

    def jvp(self, directions: Sequence[Tangents], width: int) -> list[Any]:
        made, call = self._made, self._call
        if self._order == 2:
            seed = results.whole_seed(call, 1.0)
            return [made.jvp_of_vjp(seed, tuple(tangents)) for tangents in directions]
        return [results.main(call, made.jvp(tuple(tangents))) for tangents in directions]

    def vjp(self, seed: Any) -> Gradients:
        return self._made.vjp(results.whole_seed(self._call, seed))
