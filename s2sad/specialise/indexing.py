"""Reading and writing the elements of arrays."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.effects import IN_PLACE, index_parts, is_basic
from s2sad.ir.nodes import Call, Const, Pack, Value, is_const
from s2sad.ir.primitives import add_item, subtract_item
from s2sad.ir.types import INT, Array, Scalar, Type, is_complex, is_inexact, scalar
from s2sad.rules.common import refuse_overrun
from s2sad.specialise.handlers import handles
from s2sad.specialise.numeric import WHOLE, as_number, infer_type, operand, require_cast
from s2sad.specialise.overlaps import may_overrun
from s2sad.specialise.records import is_list, sequence_items
from s2sad.specialise.values import NONE, Abstract, Tuple, describe, is_array, is_integer, is_same

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_UPDATES = {operator.add: add_item, operator.sub: subtract_item}


def _index_part(t: Tracer, part: Abstract) -> Value:
    if isinstance(part, Tuple) and part.cls is slice:
        if all(is_integer(bound) or is_same(bound, NONE) for bound in part.items):
            return operand(t, part)
    elif is_list(part) or sequence_items(t, part) is not None:
        return _index_part(t, t.apply(np.array, part))
    elif isinstance(part, Value):
        is_selector = isinstance(part.type, Array) and part.type.dtype.kind in "biu"
        if is_integer(part) or is_selector or is_const(part, None) or is_const(part, ...):
            return part
    t.give_up(f"an array is indexed by {describe(part)}")


def index_operand(t: Tracer, index: Abstract) -> Value:
    if isinstance(index, Tuple) and issubclass(index.cls, tuple):
        return Pack(tuple, (_index_part(t, part) for part in index.items))
    return _index_part(t, index)


def _selected_type(t: Tracer, array: Value, index: Value) -> Type:
    kind, parts = array.type, index_parts(index)
    assert isinstance(kind, Array)
    selectors = [part.type for part in parts if isinstance(part.type, Array)]
    if kind.ndim is None or any(selector.ndim is None for selector in selectors):
        return Array(kind.dtype, None)
    integers = sum(map(is_integer, parts))
    taken = integers + sum(s.ndim or 0 if s.dtype.kind == "b" else 1 for s in selectors)
    slices = sum(isinstance(part, Pack) for part in parts)
    if taken + slices > kind.ndim or sum(is_const(part, ...) for part in parts) > 1:
        t.give_up("an array is given too many indices")
    gathered = max((1 if s.dtype.kind == "b" else s.ndim or 0 for s in selectors), default=0)
    ndim = kind.ndim - taken + gathered + sum(is_const(part, None) for part in parts)
    is_element = ndim == 0 and not any(is_const(part, ...) for part in parts)
    return scalar(kind.dtype.type) if is_element else Array(kind.dtype, ndim)


def get_elements(t: Tracer, array: Value, index: Abstract) -> Value:
    if is_integer(index) and (whole := _just_flattened(t, array)):
        return get_elements(t, whole, _unravelled(t, index, whole))
    where = index_operand(t, index)
    return t.emit(operator.getitem, _selected_type(t, array, where), array, where)


def _just_flattened(t: Tracer, flat: Value) -> Value | None:
    """Return the array of which this is the `ravel`, if nothing has been written since.

    To read one element through the `ravel` would take an adjoint as large as the array.
    """
    op = t.definitions.get(flat)
    if not op or op.keywords or t.in_adjoint or t.born(flat) < t.last_write:
        return None
    is_ravel = op.function is np.ravel and len(op.args) == 1
    is_flat = is_ravel or (op.function is np.reshape and is_const(op.args[1], -1))
    return op.args[0] if is_flat and is_array(op.args[0]) and op.args[0].type.ndim else None  # type: ignore[union-attr]


def _unravelled(t: Tracer, place: Abstract, array: Value) -> Abstract:
    """Return the index of the element at a place in C order. It is out of range if that is."""
    assert isinstance(array.type, Array) and array.type.ndim
    shape, inner = t.apply(np.shape, array), list[Abstract]()
    place = t.apply(int, place)
    for axis in range(array.type.ndim - 1, 0, -1):
        length = t.apply(max, t.apply(operator.getitem, shape, Const(axis)), Const(1))
        inner.insert(0, t.apply(operator.mod, place, length))
        place = t.apply(operator.floordiv, place, length)
    return Tuple((place, *inner))


def _same_index(a: Value, b: Value) -> bool:
    if isinstance(a, Pack) and isinstance(b, Pack):
        return len(a.items) == len(b.items) and all(map(_same_index, a.items, b.items))
    return is_same(a, b)


def _reading(t: Tracer, value: Value, array: Value, index: Value) -> Call | None:
    """Return the operation that defines `value` if it is `array[index]`."""
    op = t.definitions.get(value)
    if op and op.function is operator.getitem and op.args[0] is array and is_basic(index):
        return op if _same_index(op.args[1], index) else None
    return None


def set_elements(t: Tracer, array: Value, index: Abstract, assigned: Abstract) -> None:
    where, value = index_operand(t, index), as_number(t, assigned)
    selected = _selected_type(t, array, where)
    assert isinstance(value.type, Scalar | Array) and isinstance(array.type, Array)
    is_sequence = isinstance(selected, Scalar) and value.type.ndim not in (0, None)
    if is_sequence or (is_complex(value.type) and not is_complex(array.type)):
        t.give_up(f"a value of type {value.type} is stored in an array of type {array.type}")
    if isinstance(selected, Array) and selected.ndim is not None:
        if _reading(t, value, array, where):
            return  # the end of `array[index] += ...`, which has written through this view
    # `a[i] = a[i] + b` becomes one update, unless something was written after `a[i]` was read.
    step = t.definitions.get(value)
    if step and IN_PLACE.get(step.function, step.function) in _UPDATES and is_inexact(array.type):
        read = _reading(t, step.args[0], array, where)
        is_current = read and t.born(read.results[0]) > t.last_write
        if read and is_current and step.function not in IN_PLACE and value.type == selected:
            read.derived = step.derived = True
            t.emit_effect(_UPDATES[step.function], array, where, step.args[1])
            return
    if selected == Array(array.type.dtype, 1) and not t.in_adjoint:
        if may_overrun(t, array, where, value):
            t.apply(refuse_overrun, t.emit(operator.getitem, selected, array, where), value)
    t.emit_effect(operator.setitem, array, where, value)


def update_in_place(t: Tracer, function: Any, target: Value, change: Abstract) -> Value:
    """Trace `target += change` or its like, on an array."""
    binary, other = IN_PLACE[function], as_number(t, change)
    if getattr(target.type, "ndim", 0) is None:
        kind = infer_type(t, binary, [target, other], {})
        assert isinstance(kind, Array)
        return t.emit(function, kind, target, other)
    restore = t.checkpoint()
    result = t.compute(binary, target, other)
    require_cast(t, result, target)
    if binary in _UPDATES:
        restore()
        update_elements(t, _UPDATES[binary], target, WHOLE, other)
    else:
        t.emit_effect(operator.setitem, target, WHOLE, result)
    return target


@handles(add_item, subtract_item, np.add.at, named=True)
def update_elements(t: Tracer, write: Any, array: Value, index: Abstract, value: Abstract) -> Value:
    if not is_array(array):
        t.give_up(f"{describe(array)} is written as if it were an array")
    where, change = index_operand(t, index), as_number(t, value)
    _selected_type(t, array, where)
    assert isinstance(change.type, Scalar | Array) and isinstance(array.type, Array)
    fits = np.can_cast(change.type.dtype, array.type.dtype, "same_kind")
    if is_inexact(change.type) and not (fits or t.in_adjoint):
        t.give_up(f"a value of type {change.type} is added to an array of type {array.type}")
    view = t.definitions.get(array)
    if is_const(where, ...) and view and view.function is operator.getitem and not array.name:
        if is_basic(view.args[1]) and write != np.add.at:
            view.derived = True
            array, where = view.args
    t.emit_effect(write, array, where, change)
    return NONE


def length_of(t: Tracer, function: Any, *args: Value) -> Value:
    length = t.emit(function, INT, *args)
    t.naturals.add(length)
    return length
