"""Reads and writes through a subscript."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from s2sad.backends.llvm import arithmetic
from s2sad.backends.llvm.arithmetic import choose, convert
from s2sad.backends.llvm.assembly.registers import ONE, ZERO, Int, integer
from s2sad.backends.llvm.lowering.bounds import checked, sliced, wrapped
from s2sad.backends.llvm.lowering.masks import TrueElements, flat_view, is_mask
from s2sad.backends.llvm.lowering.site import (
    CallSite,
    Numeric,
    as_int,
    as_ints,
    broadcast,
    fit,
    lowers,
    tensor,
)
from s2sad.backends.llvm.nests import Combine, Ramp, Source, stretched
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import (
    Dims,
    Memory,
    Number,
    Unsupported,
    dense_strides,
    element_type,
)
from s2sad.ir.nodes import Value
from s2sad.ir.primitives import WRITES, add_item, subtract_item
from s2sad.ir.types import BOOL, INT, Scalar
from s2sad.runtime import last_writes

__all__ = ["WRITES", "assign"]


@dataclass
class Selection:
    """What a subscript picks: a view, in which the axes that have index arrays are left whole."""

    view: Memory
    arrays: dict[int, Memory]  # by axis of the view
    place: int  # where the shape of the index arrays goes among the other axes
    corner: list[Int]  # where each axis of the view starts
    is_unit_stepped: bool


def _axes_covered(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return len(part.dims) if is_mask(part) else 1


def _parts(index: Any, ndim: int) -> list[Any]:
    """Spell out a subscript, so that it covers every axis. A mask covers as many as it has."""
    parts = list(index) if isinstance(index, tuple) else [index]
    for part in parts:
        if isinstance(part, slice):
            for end in (part.start, part.stop, part.step):
                if end is not None:
                    as_int(end)
        elif part is not None and part is not Ellipsis and not is_mask(part):
            is_index = isinstance(part, Numeric) and part.dtype.kind in "iu"
            if not is_index or (
                isinstance(part, Memory) and (not part.dims or part.dtype == np.uint64)
            ):
                raise Unsupported
    gaps = [k for k, part in enumerate(parts) if part is Ellipsis]
    missing = ndim - sum(map(_axes_covered, parts))
    if len(gaps) > 1 or missing < 0:
        raise Unsupported
    gap = gaps[0] if gaps else len(parts)
    return [*parts[: gap + 1], *[slice(None)] * missing, *parts[gap + 1 :]]


def _require_fit(mask: Memory, dims: Dims) -> None:
    for length, wanted in zip(mask.dims, dims):
        checks().require_equal(length, wanted)


def _without_masks(site: CallSite, array: Memory, parts: list[Any]) -> tuple[Memory, list[Any]]:
    """Put index arrays in the place of each mask: one alone, if its axes can be joined."""
    plain: list[Any] = []
    for part in parts:
        if not is_mask(part):
            plain.append(part)
            continue
        axis = sum(map(_axes_covered, plain))
        _require_fit(part, array.dims[axis:])
        chosen = TrueElements(site, part)
        if flat := flat_view(array, axis, axis + len(part.dims)):
            array = flat
            plain.append(chosen.places())
        else:
            plain += chosen.indices([Value() for _ in part.dims])
    return array, plain


def _masked_vector(site: CallSite, array: Any, index: Any) -> Memory | None:
    """Return an array as a vector, if it can be seen as one and is indexed by a whole mask."""
    if not (is_mask(index) and len(index.dims) == len(tensor(array).dims)):
        return None
    _require_fit(index, array.dims)
    return flat_view(array, 0, len(array.dims))


def select_from(site: CallSite, array: Any, index: Any) -> Selection:
    parts = _parts(index, len(tensor(array).dims))
    source, parts = _without_masks(site, array, parts)
    axes = iter(zip(source.dims, source.strides))
    dims: list[Int] = []
    strides: list[Int] = []
    arrays: dict[int, Memory] = {}
    skip, corner, is_unit_stepped = ZERO, [], True
    for part in parts:
        if part is Ellipsis:
            continue
        length, stride = (ONE, ZERO) if part is None else next(axes)
        if isinstance(part, Number):
            skip += (as_int(part) if site.is_in_bounds else checked(as_int(part), length)) * stride
            continue
        corner.append(ZERO)
        if isinstance(part, slice):
            ends = (None if x is None else as_int(x) for x in (part.start, part.stop, part.step))
            taken = sliced(next(ends), next(ends), next(ends), length)
            skip, length, stride = skip + taken.start * stride, taken.stop, taken.step * stride
            corner[-1] = taken.start
            is_unit_stepped &= taken.step.value == 1
        elif part is not None:
            arrays[len(dims)] = part
        dims.append(length)
        strides.append(stride)
    # Among index arrays an integer counts as one. If they are apart, their shape comes first.
    advanced = [k for k, part in enumerate(parts) if isinstance(part, Numeric)]
    together = arrays and advanced[-1] - advanced[0] < len(advanced)
    view, place = source.view(dims, strides, skip), min(arrays) if together else 0
    return Selection(view, arrays, place, corner, is_unit_stepped)


def _addresses(
    site: CallSite, selection: Selection
) -> tuple[Dims, list[Source], Callable[..., Int]]:
    """Return a fancy selection's shape, some operands, and an element's place given those."""
    view, arrays, place = selection.view, selection.arrays, selection.place
    common = broadcast([array.dims for array in arrays.values()])
    others = [k for k in range(len(view.dims)) if k not in arrays]
    before, after = others[:place], others[place:]
    dims = (*(view.dims[k] for k in before), *common, *(view.dims[k] for k in after))
    steps = (
        *(view.strides[k] for k in before),
        *[ZERO] * len(common),
        *(view.strides[k] for k in after),
    )
    operands: list[Source] = [Ramp(steps)]
    for array in arrays.values():
        if after:
            array = array.view(
                [*array.dims, *[ONE] * len(after)], [*array.strides, *[ZERO] * len(after)]
            )
        operands.append(array)

    def address(rest: Number, *indices: Number) -> Int:
        total: Int = rest.real
        for k, index in zip(arrays, indices):
            total += wrapped(convert(index, INT).real, view.dims[k]) * view.strides[k]
        return total

    return dims, operands, address


@lowers(operator.getitem)
def get_item(site: CallSite, container: Any, index: Any, /) -> Any:
    if isinstance(container, tuple | list):
        return _item_of(container, index, site.element)
    if vector := _masked_vector(site, container, index):
        return _compressed(site, vector, TrueElements(site, index))
    selection = select_from(site, container, index)
    view = selection.view
    if not selection.arrays:
        return view.load() if isinstance(site.result.type, Scalar) else view
    if 0 not in selection.arrays and site.flows[site.result].shows_layout:
        raise Unsupported  # NumPy puts the axes of the index arrays first in memory
    site.keep_layout(view, *selection.arrays.values())
    dims, operands, address = _addresses(site, selection)

    def gather(*numbers: Number) -> Number:
        return view.load(address(*numbers))

    return site.loops.map(gather, operands, dims, view.dtype, site.result, may_bail_out=True)


def _compressed(site: CallSite, vector: Memory, chosen: TrueElements) -> Memory:
    made = allocator().allocate(vector.dtype, (chosen.count,), site.result)
    for rank, place in chosen:
        made[rank,] = vector[place,]
    return made


def _item_of(items: Sequence[Any], index: Any, type: Scalar) -> Number:
    if not items or not all(isinstance(item, Number) for item in items):
        raise Unsupported
    position = wrapped(as_int(index), integer(len(items)))
    chosen = convert(items[0], type)
    for k, item in enumerate(items[1:], 1):
        chosen = choose(position.eq(k), convert(item, type), chosen)
    return chosen


def _updating(update: Callable[[Number, Number], Number] | None, type: Scalar) -> Combine:
    """Return the function that combines an element with what is stored in it.

    An update is computed in the wider of the two types, as NumPy's `+=` is.
    """

    def combine(old: Callable[[], Number], new: Number) -> Number:
        if update is None:
            return convert(new, type)
        common = element_type(Scalar(type.classes | new.type.classes).dtype)
        return convert(update(convert(old(), common), convert(new, common)), type)

    return combine


def assign(site: CallSite, target: Memory, value: Numeric, combine: Combine | None = None) -> None:
    type = element_type(target.dtype)
    if combine is None and isinstance(value, Number):
        value = convert(value, type, checked=True)
    combine = combine or _updating(None, type)
    if not target.dims and isinstance(value, Number):
        target.store(combine(target.load, value))
    else:
        fit(value.dims, target.dims)
        site.loops.store(target, value, combine)


_UPDATES = {add_item: arithmetic.add, np.add.at: arithmetic.add, subtract_item: arithmetic.subtract}


@lowers(*WRITES)
def set_item(site: CallSite, array: Any, index: Any, value: Any, /) -> None:
    update, value = _UPDATES.get(site.op.function), site.operand(value)
    dtype = tensor(array).dtype
    type = element_type(dtype)
    if update is not None and dtype.kind == "b":
        raise Unsupported
    if not np.can_cast(value.dtype, dtype, "same_kind") and (update or value.dtype.kind == "c"):
        raise Unsupported
    if isinstance(value, Number) and (update is None or value.type.may_be_python):
        value = convert(value, type, checked=True)
    combine = _updating(update, type)
    if isinstance(value, Number) and is_mask(index) and len(index.dims) == len(array.dims):
        return _fill_masked(site, array, index, value, combine)
    if len(value.dims) == 1 and (vector := _masked_vector(site, array, index)):
        return _expand(site, vector, index, tensor(value), combine)
    selection = select_from(site, array, index)
    view = selection.view
    if not selection.arrays:
        if len(value.dims) > len(view.dims):
            raise Unsupported
        return assign(site, view, value, combine)
    dims, operands, address = _addresses(site, selection)
    if len(value.dims) > len(dims) or site.op.function in (add_item, subtract_item):
        raise Unsupported
    fit(value.dims, dims)

    def write(new: Number, *numbers: Number) -> None:
        place = address(*numbers)
        view.store(combine(lambda: view.load(place), new), place)

    site.loops.scatter(view, write, [value, *operands], dims)


@lowers(last_writes)
def surviving_writes(site: CallSite, shape: Any, index: Any) -> Memory:
    """Write each entry's number where it points, and see which numbers are still there."""
    dtype = INT.dtype
    lengths = tuple(checks().bounded(length, 0) for length in as_ints(shape))
    selection = select_from(site, allocator().allocate(dtype, lengths, Value()), index)
    if not selection.arrays:
        raise Unsupported
    view, (dims, operands, address) = selection.view, _addresses(site, selection)
    operands.insert(0, Ramp(dense_strides(dims, dtype)))

    def write(entry: Number, *numbers: Number) -> None:
        view.store(entry, address(*numbers))

    def survives(entry: Number, *numbers: Number) -> Number:
        return Number(BOOL, view.load(address(*numbers)).real.eq(entry.real))

    site.loops.scatter(view, write, operands, dims)
    return site.loops.map(survives, operands, dims, site.dtype, site.result, may_bail_out=True)


def _fill_masked(
    site: CallSite, target: Memory, mask: Memory, value: Number, combine: Combine
) -> None:
    _require_fit(mask, target.dims)

    def masked(old: Callable[[], Number], chosen: Number) -> Number:
        return choose(chosen.real, combine(old, value), old())

    site.loops.store(target, mask, masked)


def _expand(site: CallSite, vector: Memory, mask: Memory, values: Memory, combine: Combine) -> None:
    """Store one of the values at each place where the mask is true."""
    chosen = TrueElements(site, site.loops.apart(mask, vector))
    fit(values.dims, (chosen.count,))
    source = stretched(site.loops.apart(values, vector), (chosen.count,))
    for rank, place in chosen:
        vector[place,] = combine(partial(vector.__getitem__, (place,)), source[rank,])
