"""Bisection in a sorted vector."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.backends.llvm.arithmetic import convert, is_nan, less
from s2sad.backends.llvm.assembly.code import Variable, repeat, when
from s2sad.backends.llvm.assembly.registers import ZERO, Int, select
from s2sad.backends.llvm.loops import each_index
from s2sad.backends.llvm.lowering.site import CallSite, Numeric, known, lowers, tensor
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.values import Memory, Number, Unsupported, element_type, whole


def _precedes(a: Number, b: Number) -> Any:
    """Test whether `a` sorts before `b`. NaN sorts last."""
    return less(a, b) | (is_nan(b) & ~is_nan(a))


def _place(table: Memory, value: Number, is_right: bool) -> Int:
    type = element_type(np.result_type(table.dtype, value.dtype))
    low, high, key = Variable(ZERO), Variable(table.dims[0]), convert(value, type)
    with when(table.dims[0] > 0), repeat(lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        entry = convert(table[middle,], type)
        is_later = ~_precedes(key, entry) if is_right else _precedes(entry, key)
        low.set(select(is_later, middle + 1, low.get()))
        high.set(select(is_later, high.get(), middle))
    place: Int = low.get()
    return place


@lowers(np.searchsorted)
def searchsorted(site: CallSite, a: Any, v: Any, side: Any = "left") -> Numeric:
    v = site.operand(v)
    if len(tensor(a).dims) != 1 or known(side) not in ("left", "right"):
        raise Unsupported
    if "c" in (a.dtype.kind, v.dtype.kind):
        raise Unsupported
    table, is_right = site.fuser.readable(a), side == "right"
    if isinstance(v, Number):
        return convert(whole(_place(table, v, is_right)), site.element)
    values = site.fuser.readable(v)
    made = allocator().allocate(site.dtype, values.dims, site.result)
    for index in each_index(values.dims, unroll=False):
        made[index] = convert(whole(_place(table, values[index], is_right)), site.element)
    return made
