"""The test of whether NumPy's assignment between two views would overrun its source."""

from __future__ import annotations

from typing import Any

from s2sad.backends.llvm.assembly.code import Variable, loop
from s2sad.backends.llvm.assembly.registers import FALSE, select
from s2sad.backends.llvm.lowering.matrices import by_size
from s2sad.backends.llvm.lowering.site import CallSite, lowers, tensor
from s2sad.backends.llvm.values import Number, Unsupported
from s2sad.ir.types import BOOL
from s2sad.runtime.memory import overruns


@lowers(overruns)
def would_overrun(site: CallSite, target: Any, source: Any) -> Any:
    """This follows `overruns`, and leaves to it the vectors that run backwards."""
    if len(tensor(target).dims) != 1 or len(tensor(source).dims) != 1:
        raise Unsupported
    (count,), (step,), (pace,) = target.dims, target.strides, source.strides

    def forwards() -> Number:
        gap = source.address.cast("ptrtoint", "i64") - target.address.cast("ptrtoint", "i64")
        is_backwards, found = (gap < 0) & (-gap < count * pace), Variable(FALSE)
        for k in loop(select(count.eq(source.dims[0]) & step.ne(pace), count, 0)):
            place = gap + k * pace
            hit = place.binary("udiv", step)  # the element of the target that this one is
            is_earlier = select(is_backwards, hit > k, hit < k)
            is_hit = (place >= 0) & (hit * step).eq(place) & (hit < count)
            found.set(found.get() | (is_hit & is_earlier))
        return Number(BOOL, found.get())

    return by_size(site, (step > 0) & (pace > 0), (), forwards)
