"""The lengths of maps, and the checks of what fusion took for granted about them."""

from __future__ import annotations

from typing import Any

from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly.registers import FALSE, NULL, ONE, ZERO, select
from s2sad.backends.llvm.loops import Reduction
from s2sad.backends.llvm.lowering.site import CallSite, as_int, is_in_c_order, lowers
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import Memory, Number, whole
from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import INT
from s2sad.loops.calls import expect
from s2sad.loops.fusion import measures


@lowers(measures.same_length)
def same_length(site: CallSite, a: Any, b: Any) -> Number:
    first, second = as_int(a), as_int(b)
    is_guess = isinstance(site.op.args[1], Const)
    if not is_guess and (first.value == 1) != (second.value == 1):
        assumptions().speculate("broadcast", FALSE)  # a unit axis that fusion did not know of
    assumptions().speculate_equal("broadcast", first, second)
    return whole(second)


@lowers(measures.at_least)
def at_least(site: CallSite, length: Any, least: Any) -> Number:
    bounded = checks().bounded(as_int(length), 0)
    checks().require(bounded >= as_int(least))
    return whole(bounded)


@lowers(expect)
def expected(site: CallSite, condition: Any) -> None:
    assumptions().speculate("batches", condition.real, everywhere=True)


@lowers(measures.in_c_order)
def in_c_order(site: CallSite, array: Any) -> None:
    if isinstance(array, Memory):
        assumptions().speculate("order", is_in_c_order([array]))


@lowers(measures.checked_places)
def checked_places(site: CallSite, indices: Any, length: Any) -> Memory:
    """Neither loop has a branch, so both vectorise. The copy is checked, as no one else has it."""
    count, dims = as_int(length), indices.dims

    def from_the_front(index: Number) -> Number:
        place = convert(index, INT).real
        return whole(select(place < 0, place + count, place))

    def negative_if_outside(place: Number) -> Number:
        return whole(place.real | (count - 1 - place.real))

    places = site.loops.map(from_the_front, [indices], dims, site.dtype, site.result)
    either = Reduction(INT.dtype, 0, lambda a, b: whole(a.real | b.real))
    kept = (ONE,) * len(dims)
    signs = site.loops.reduce(either, [places], kept, (), Value(INT), negative_if_outside)
    checks().require(signs.load().real >= 0)
    return places


@lowers(measures.placeholder)
def placeholder(site: CallSite, *lengths: Any) -> Memory:
    dims = tuple(map(as_int, lengths))
    return allocator().memory(site.dtype, dims, NULL, site.result, strides=(ZERO,) * len(dims))
