"""Functions of each element: operators, ufuncs, conversions and copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from s2sad.backends.llvm.arithmetic import add_in_any_order, convert, integer_power
from s2sad.backends.llvm.assembly.registers import ZERO, Reg
from s2sad.backends.llvm.lowering.site import (
    LOWERINGS,
    CallSite,
    Numeric,
    broadcast,
    known,
    lowers,
    tensor,
)
from s2sad.backends.llvm.scalars import (
    MASKING,
    Formula,
    find_formula,
    has_unrolled_power,
    power,
    real_part,
)
from s2sad.backends.llvm.values import Number, Unsupported, element_type, literal
from s2sad.ir.nodes import Call, Const
from s2sad.ir.types import Array, Scalar
from s2sad.rules.comparisons import special_nearness
from s2sad.rules.directives import stop_gradient
from s2sad.runtime import chain

ANY_FORMULA = object()
N = TypeVar("N", bound=Numeric)
_CHECKED = (special_nearness,)


def type_of(operand: Numeric) -> Scalar:
    return operand.type if isinstance(operand, Number) else element_type(operand.dtype)


def typed_formula(
    function: Any, result: Scalar, operands: list[N]
) -> tuple[Formula, Sequence[Scalar], list[N]]:
    """Return the formula of a call, with the types in which it takes its operands, and those."""
    formula = find_formula(function)
    if formula is None:
        raise Unsupported
    if function is chain and any(operand.dtype.kind == "b" for operand in operands):
        formula, operands = MASKING, sorted(operands, key=lambda x: x.dtype.kind != "b")
    types = formula.operand_types(result, [type_of(operand) for operand in operands])
    kind = result.dtype.kind
    if formula.compute is power and kind != "f" and not has_unrolled_power(operands[1], kind):
        if kind == "c":
            raise Unsupported
        formula = replace(formula, compute=integer_power)
    return formula, types, operands


def has_array_formula(op: Call) -> bool:
    """Tell whether a call on arrays can be done for each element, with no check that could fail."""
    if isinstance(op.function, type) or op.function in _CHECKED or LOWERINGS.get(op.function):
        return False
    operands = []
    for arg in op.args:
        if not isinstance(arg.type, Scalar | Array):
            return False
        kind = arg.type if isinstance(arg.type, Scalar) else element_type(arg.type.dtype)
        is_small = isinstance(arg, Const) and kind.dtype.kind in "if" and arg.type is kind
        is_small = is_small and abs(arg.value) < 128  # type: ignore[attr-defined]
        operands.append(literal(arg.value, kind) if is_small else Number(kind, Reg("i64", "")))  # type: ignore[attr-defined]
    try:
        result = element_type(op.results[0].type.dtype)  # type: ignore[union-attr]
        formula, types, operands = typed_formula(op.function, result, operands)
    except Unsupported:
        return False
    narrows = any(
        x.type.may_be_python
        and x.real.value is None
        and t.dtype.kind in "iu"
        and t.dtype != x.dtype
        for x, t in zip(operands, types)
    )
    return formula.compute is not integer_power and not narrows


@lowers(ANY_FORMULA)
def apply(site: CallSite, *values: Any) -> Numeric:
    function, result = site.op.function, site.element
    formula, types, operands = typed_formula(function, result, [*map(site.operand, values)])
    if formula.compute is integer_power and not isinstance(site.result.type, Scalar):
        raise Unsupported
    numbers = [operand for operand in operands if isinstance(operand, Number)]
    if len(numbers) == len(operands):
        if site.is_plain_sum:
            formula = replace(formula, compute=add_in_any_order)
        return formula(result, types, *numbers)
    if isinstance(site.result.type, Scalar) or isinstance(function, type):
        raise Unsupported  # such as the truth of an array, or a cast that may be a view
    site.keep_layout(*operands)
    dims = broadcast([operand.dims for operand in operands])
    sources = [convert(x, t) if isinstance(x, Number) else x for x, t in zip(operands, types)]
    return site.loops.map(partial(formula, result, types), sources, dims, site.dtype, site.result)


def converted(site: CallSite, value: Any, order: Any = "K") -> Numeric:
    """Return a copy in the type of the site's result."""
    operand, type = site.operand(value), site.element
    if operand.dtype.kind == "c" and type.dtype.kind not in "bc":
        raise Unsupported
    if isinstance(operand, Number):
        return convert(operand, type)
    if known(order) not in ("C", "K") and len(operand.dims) > 1:
        raise Unsupported
    if order == "K":
        site.keep_layout(operand)
    return site.loops.map(
        lambda x: convert(x, type), [operand], operand.dims, type.dtype, site.result
    )


@lowers(np.ndarray.copy)
def copy(site: CallSite, a: Any, /, order: Any = "C") -> Numeric:
    return converted(site, a, order)


@lowers(stop_gradient)
def constant_copy(site: CallSite, value: Any) -> Numeric:
    """The copy of an array is read-only, which a kernel's own arrays cannot be."""
    if not isinstance(value, Number):
        raise Unsupported
    return converted(site, value)


@lowers(np.astype)
def astype(site: CallSite, x: Any, dtype: Any, /) -> Numeric:
    return converted(site, x)


@lowers(np.real, np.imag)
def part(site: CallSite, val: Any) -> Any:
    which = int(site.op.function is np.imag)
    if isinstance(val, Number):
        return real_part(val, (*val.parts, literal(0, val.type).real)[which])
    array = tensor(val)
    if array.dtype.kind != "c":
        if which:
            raise Unsupported
        return array
    moved = array.view(array.dims, array.strides, ZERO + which * site.dtype.itemsize)
    return replace(moved, dtype=site.dtype)
