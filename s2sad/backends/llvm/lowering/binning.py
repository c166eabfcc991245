"""The constant parts of `bincount` and `histogram`. Their rules do the rest with scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.backends.llvm import arithmetic
from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly.code import LIMIT, intrinsic, loop
from s2sad.backends.llvm.assembly.registers import ONE, ZERO, Int, larger, select
from s2sad.backends.llvm.loops import fill
from s2sad.backends.llvm.lowering.reductions import extreme_of
from s2sad.backends.llvm.lowering.site import CallSite, as_int, lowers, tensor
from s2sad.backends.llvm.nests import Ramp
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import Memory, Number, Unsupported, element_type, size_of, whole
from s2sad.ir.nodes import Value
from s2sad.ir.types import FLOAT, INT
from s2sad.rules.common import held
from s2sad.rules.numpy.statistics import count_bins


def _extremes(site: CallSite, array: Memory) -> list[Number]:
    """Return the least and the greatest element. For none, those are the limits of the type."""
    kept, type = (ONE,) * len(array.dims), element_type(array.dtype)
    totals = [
        site.loops.reduce(extreme_of(array.dtype, largest), [array], kept, (), Value(type))
        for largest in (False, True)
    ]
    return [total.load() for total in totals]


def _length(site: CallSite, x: Any, minlength: Any) -> Int:
    if len(tensor(x).dims) != 1 or x.dtype.kind not in "iu" or x.dtype == np.uint64:
        raise Unsupported
    shortest = ZERO if minlength is None else checks().bounded(as_int(minlength), 0)
    least, most = (convert(end, INT).real for end in _extremes(site, x))
    checks().require((shortest >= 0) & (least >= 0) & (most < LIMIT))
    length: Int = larger(select(x.dims[0] > 0, most + 1, 0), shortest).narrowed(0, LIMIT)
    return length


@lowers(count_bins)
def bins_needed(site: CallSite, x: Any, minlength: Any) -> Number:
    return whole(_length(site, x, minlength))


def _bincount(site: CallSite, x: Any, minlength: Any = None) -> Memory:
    length = _length(site, x, minlength)
    counts = allocator().allocate(INT.dtype, (length,), site.result)
    fill(counts, whole(ZERO))
    for k in loop(x.dims[0]):
        place = convert(x[k,], INT).real
        checks().require(place.is_below(length))  # another thread may have changed it
        counts[place,] = whole(counts[place,].real + 1)
    return counts


def _even_edges(site: CallSite, a: Any, bins: Any, limits: Any) -> Memory:
    """Bail out where NumPy may raise: the edges must be finite, and well apart."""
    if tensor(a).dtype != np.float64 or not a.dims or site.dtype != np.float64:
        raise Unsupported
    count = checks().bounded(as_int(bins), 1)
    if limits is None:
        is_empty, ends = size_of(a.dims).eq(0), _extremes(site, a)
        low, high = (select(is_empty, k, end.real) for k, end in enumerate(ends))
    elif isinstance(limits, tuple | list) and [*map(_is_real, limits)] == [True, True]:
        low, high = (convert(end, FLOAT).real for end in limits)
    else:
        raise Unsupported
    margin = select(low.eq(high), low.lift(0.5), 0.0)
    low, high = low - margin, high + margin
    step = (high - low) / count.cast("sitofp", "double")
    spacing = (intrinsic("fabs", low) + intrinsic("fabs", high)) * 2.0**-50
    checks().require((count > 0) & (step > spacing) & arithmetic.is_finite(Number(FLOAT, step)))

    def edge(k: Number) -> Number:
        inner = convert(k, FLOAT).real * step + low
        return Number(site.element, select(k.real.eq(count), high, inner))

    return site.loops.map(edge, [Ramp((ONE,))], (count + 1,), site.dtype, site.result)


def _is_real(item: Any) -> bool:
    return isinstance(item, Number) and item.dtype in (np.int64, np.float64)


@lowers(held)
def held_call(site: CallSite, function: Any, /, *args: Any, **keywords: Any) -> Memory:
    if function is np.bincount:
        return _bincount(site, *args, **keywords)
    if function is np.histogram_bin_edges:
        return _even_edges(site, *args)
    raise Unsupported
