"""A derivative on the GPU with a kernel for each nest of maps.

Its lengths are checked as it runs. A call that they do not fit is undone, and runs unfused.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from s2sad.analysis.flows import Flows
from s2sad.analysis.shapes.lengths import InputAxis
from s2sad.backends.cuda import counterparts
from s2sad.backends.cuda.counterparts import Run
from s2sad.backends.cuda.formulas import has_formula
from s2sad.backends.cuda.launching import NestLauncher
from s2sad.backends.cuda.nests import flattened
from s2sad.backends.cuda.products import ChainProducts
from s2sad.ir.cloning import with_regions
from s2sad.ir.nodes import Call, Const, Function, Map, Region, walk
from s2sad.loops import fusion
from s2sad.loops.fusion.measures import ShapeMismatch, checked_places
from s2sad.loops.strategy import Strategy
from s2sad.passes import closures
from s2sad.passes.checks import unchecked
from s2sad.runtime import chain, chain_matmul
from s2sad.runtime.devices import is_on_device
from s2sad.runtime.memory import Backup
from s2sad.support.errors import CannotCompile, Position
from s2sad.support.failures import refusing_on_failure
from s2sad.support.recursion import with_deep_stack

Units = tuple[tuple[int, int], ...]  # the arguments' axes of length 1, each as (argument, axis)
_MISFITS = (ShapeMismatch, OverflowError)  # the second is an integer that no kernel can take


class FusedOnDevice:
    """Runs an adjoint as `unfused` does. If it is `joined`, that is both sweeps for a seed of one.

    Maps do not broadcast, so there is a variant for each set of axes that have length 1. Fusion
    learns of more from what the adjoint assumes, which its caller's guards have checked.
    """

    def __init__(self, adjoint: Function, joined: bool, unfused: Run) -> None:
        self._adjoint, self._joined, self._unfused = adjoint, joined, unfused
        self._variants: dict[Units, Run | None] = {}
        self._written: list[int] = []

    def call(self, *leaves: Any) -> Any:
        units = tuple(
            (k, axis)
            for k, leaf in enumerate(leaves)
            if is_on_device(leaf) and 1 in leaf.shape
            for axis, length in enumerate(leaf.shape)
            if length == 1
        )
        if units not in self._variants:
            with refusing_on_failure(self._adjoint.position):
                self._variants[units] = self._load(units)
        if run := self._variants[units]:
            backup = Backup(leaves[k] for k in self._written)
            try:
                return run(*leaves)
            except _MISFITS:
                self._variants[units] = None
                backup.restore()
        return self._unfused(*leaves)

    @with_deep_stack
    def _load(self, units: Units) -> Run | None:
        """Return nothing for a function that prints, since that could not be undone."""
        if any(map(counterparts.is_irrevocable, walk(unchecked(self._adjoint).body))):
            return None
        function = closures.fuse(self._adjoint) if self._joined else self._adjoint
        flows, params = Flows(function), function.body.params
        self._written = [k for k, param in enumerate(params) if flows.aliases.is_written(param)]
        sizes = {InputAxis(params[k], axis): 1 for k, axis in units}
        fused = _with_kernels(function, Strategy(has_formula, sizes=sizes, is_perfect=True), flows)
        if fused.pullback is None:
            return _loaded(fused)
        # Both forms of the pullback take what the unfused one reads, all of which fusion keeps.
        forward, backward = closures.separate(function)
        return partial(
            _with_pullback,
            _loaded(replace(forward, body=replace(forward.body, operations=fused.body.operations))),
            len(function.body.results),
            _Backward(_loaded(replace(backward, pullback=fused.pullback)), backward),
        )


def _with_pullback(forward: Run, count: int, backward: Run, *leaves: Any) -> tuple[Any, Run]:
    results = forward(*leaves)
    return results[:count], partial(backward, results[count:])


class _Backward:
    """A pullback writes nothing that it is given, so it can start again in another form."""

    def __init__(self, fused: Run, function: Function) -> None:
        self._fused: Run | None = fused
        self._unfused = cache(partial(counterparts.load, function, guarded=True))

    def __call__(self, captured: Sequence[Any], *seeds: Any) -> Any:
        with np.errstate(all="ignore"):
            if self._fused:
                try:
                    return self._fused(*captured)[1](*seeds)
                except _MISFITS:
                    self._fused = None
            return self._unfused()(*captured)[1](*seeds)


def _with_kernels(function: Function, strategy: Strategy, flows: Flows) -> Function:
    """Return a function that launches kernels. The lines of a nest with no kernel stay calls."""
    left: set[Position | None] = set()
    strategy = replace(strategy, may_assume=lambda op: op.position not in left)
    while True:
        fused, count = fusion.fuse(function, strategy, flows), len(left)
        body = _launching(fused.body, left)
        pullback = fused.pullback and _launching(fused.pullback, left)
        if len(left) == count:
            return replace(fused, body=body, pullback=pullback)


def _launching(region: Region, left: set[Position | None]) -> Region:
    """Return a region with a call for each nest. Add the lines of those that fail to `left`."""
    made = Region(region.params, [], region.results)
    for op in region.operations:
        if isinstance(op, Map):
            try:
                launch = NestLauncher(flattened(op))
            except CannotCompile:
                left.update(each.position for each in walk(Region([], [op])))
                continue
            call = Call(Const(launch), launch.operands, unpacks=bool(op.results))
            call.results, call.position = op.results, op.position
            made.operations.append(call)
        elif op.regions:
            made.operations.append(with_regions(op, [_launching(r, left) for r in op.regions]))
        else:
            made.operations.append(op)
    return made


def _loaded(function: Function) -> Run:
    products = ChainProducts()
    own: dict[Any, Run] = {
        chain: products.chain,
        chain_matmul: products.chain_matmul,
        np.size: _size,
    }
    own[checked_places] = _wrapped
    return counterparts.load(unchecked(function), guarded=True, own=own)


def _wrapped(indices: Any, length: int) -> Any:
    """An index that is out of range wraps around in CuPy, so the host need not wait for a check."""
    if not length and indices.size:
        raise ShapeMismatch("nothing can be gathered from an empty axis")
    return indices.astype(np.int64) % max(length, 1)


def _size(array: Any, axis: Any = None) -> Any:
    """Do as `np.size`, without NumPy's dispatch to CuPy. A launch takes several of these."""
    return array.shape[axis] if type(axis) is int else np.size(array, axis)
