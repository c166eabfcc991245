"""The host's side of a kernel: its arguments, its results and the shape of its grid."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from s2sad.backends.cuda.formulas import element_dtype
from s2sad.backends.cuda.nests import ElementAccess, NestResult, PerfectNest
from s2sad.backends.cuda.source import NAME, THREADS, KernelSource
from s2sad.ir.nodes import Value
from s2sad.ir.types import INT, Array, Scalar, is_inexact, scalar
from s2sad.loops.fusion.measures import ShapeMismatch
from s2sad.runtime.devices import cupy, is_on_device

_WARP = 32
_TERMS_FOR_A_LANE = 4  # at least, to pay for combining the lanes
_TERMS_FOR_A_PART = 32  # of each lane, beyond which more blocks pay for a second launch
_ENOUGH_BLOCKS = 1024  # to fill a large GPU. It is fixed, so that sums are alike on every device.
_NULL = np.uint64(0)


def raw_kernel(text: str, name: str) -> Any:
    """Return a kernel, which CuPy compiles at its first launch and caches by its text.

    Products and sums are not contracted. Two kernels must round one expression alike, or an
    element would differ from the maximum that it is.
    """
    return cupy().RawKernel(text, name, options=("--fmad=false",))


class NestLauncher:
    """The callee that stands for a nest. It takes `operands`, and returns a list of the results."""

    __name__ = "launch"

    def __init__(self, nest: PerfectNest, *, may_split: bool = True) -> None:
        source = KernelSource(nest)
        self.operands = [*nest.lengths, *source.arrays, *source.numbers]
        self._nest, self._source, self._kernel = nest, source, raw_kernel(source.text, NAME)
        self._kept = nest.kept
        self._written = {nest.accesses[op.args[0]].array for op in nest.body if not op.results}
        self._dtypes = [element_dtype(result.value) for result in nest.results]
        is_split = may_split and nest.reduced
        self._finish = NestLauncher(_of_partials(nest), may_split=False) if is_split else None

    def __call__(self, *operands: Any) -> list[Any]:
        made = self._run(*operands)
        for k, result in enumerate(self._nest.results):
            if isinstance(result.value.type, Scalar) and not is_inexact(result.value.type):
                made[k] = made[k].get()[()]
        return made

    def _run(self, *operands: Any) -> list[Any]:
        nest, rank = self._nest, len(self._nest.lengths)
        lengths = [*map(int, operands[:rank])]
        args = [*lengths, *self._inputs(operands[rank:])]
        made = [
            cupy().empty(tuple(1 if k is None else lengths[k] for k in result.iterators), dtype)
            for result, dtype in zip(nest.results, self._dtypes)
        ]
        places = prod(lengths[k] for k in self._kept)
        if places and nest.reduced:
            self._reduce(args, made, places, prod(lengths[k] for k in nest.reduced))
        elif places:
            self._kernel((-(-places // THREADS),), (THREADS,), (*args, *made))
        return made

    def _inputs(self, operands: Sequence[Any]) -> list[Any]:
        """Return a kernel's arguments, with their types checked, since CuPy checks none."""
        source, args = self._source, list[Any]()
        for value, array in zip(source.arrays, operands):
            kind: Any = value.type
            if not (is_on_device(array) and array.ndim == kind.ndim):
                raise ShapeMismatch(f"this kernel was written for {kind} on the device")
            if array.dtype != kind.dtype:  # a guarded quotient of Python's numbers widens singles
                if value in self._written:
                    raise ShapeMismatch(f"this kernel writes {kind}, not {array.dtype}")
                array = array.astype(kind.dtype)
            args += array, *array.strides
        for value, number in zip(source.numbers, operands[len(source.arrays) :]):
            dtype = element_dtype(value)
            if not is_inexact(value.type):
                args.append(dtype.type(number.item() if is_on_device(number) else number))
            elif is_on_device(number):
                args += number.astype(dtype, copy=False), dtype.type(0)
            else:
                args += _NULL, dtype.type(number)
        return args

    def _reduce(self, args: list[Any], made: list[Any], places: int, terms: int) -> None:
        nest = self._nest
        # Where the innermost iterator is kept, a warp runs along that, and the lanes get the rest.
        width = min(_power_of_two(places), _WARP) if len(nest.lengths) - 1 in self._kept else 1
        lanes = min(_power_of_two(terms // _TERMS_FOR_A_LANE), THREADS // width)
        blocks = -(-places // (THREADS // lanes))
        if (
            self._finish is None
            or terms <= lanes * _TERMS_FOR_A_PART
            or 2 * blocks > _ENOUGH_BLOCKS
        ):
            self._kernel((blocks,), (THREADS,), (*args, *made, lanes))
            return
        parts = min(_ENOUGH_BLOCKS // blocks, terms // (lanes * _TERMS_FOR_A_LANE))
        partials = {
            k: cupy().empty((parts, places), self._dtypes[k])
            for k, result in enumerate(nest.results)
            if result.reduction
        }
        targets = (partials.get(k, array) for k, array in enumerate(made))
        self._kernel((blocks, parts), (THREADS,), (*args, *targets, lanes))
        for k, total in zip(partials, self._finish._run(parts, places, *partials.values())):
            made[k] = total.reshape(made[k].shape)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _of_partials(nest: PerfectNest) -> PerfectNest:
    """Return the nest that combines the rows of partial totals which another leaves."""
    second = PerfectNest([Value(INT), Value(INT)], reduced=[0])
    for result in nest.reductions:
        dtype = element_dtype(result.value)
        partial = Value(scalar(dtype.type))
        second.accesses[partial] = ElementAccess(Value(Array(dtype, 2)), (0, 1))
        second.results.append(NestResult(Value(Array(dtype, 1)), partial, (1,), result.reduction))
    return second
