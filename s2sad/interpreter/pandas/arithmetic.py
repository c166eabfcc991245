"""Operators, ufuncs and products: pandas aligns the operands, and NumPy's rules do the rest."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd

from s2sad.interpreter.pandas import cells
from s2sad.interpreter.pandas.cells import HOLDERS, TABLES, Mismatch, linked, numbers
from s2sad.interpreter.pandas.invocation import TableCall, TableHandler, methods
from s2sad.rules.directives import stop_gradient

_NAMES = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
_OPERATORS: dict[str, Any] = {name: getattr(operator, name) for name in _NAMES} | {"divmod": divmod}
_FILLING = "clip", "fillna", "mask", "reindex", "replace", "shift", "where"
_LIMITS = np.fmax, np.fmin
_COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"


def by_twin(twin_of: Callable[[TableCall, Any], Any]) -> TableHandler:
    """Make a handler from a function of the call and its real result, which gives the twin."""

    @wraps(twin_of)
    def handler(call: TableCall) -> Any:
        call = with_room_for_floats(call)
        real = (call.replacing("inplace", False) if call.is_in_place else call).make()
        if real is NotImplemented:
            return real
        with np.errstate(all="ignore"):  # pandas has given its own warnings
            twin = twin_of(call, real)
        return _updated(call, twin) if call.is_in_place else linked(call.run, real, twin)

    return handler


def _updated(call: TableCall, twin: Any) -> Any:
    """Make a call that changes a table, perhaps in its own memory, to hold the twin's numbers."""
    for part in call.subject, *cells.parts(call.subject):
        call.run.check_write(part)
    result = call.make()
    linked(call.run, call.subject, twin)
    return result


def with_room_for_floats(call: TableCall) -> TableCall:
    """Return the call on floats, if it puts a number that varies into a Series of integers.

    pandas keeps the integers if that number happens to be whole, but not for any number nearby.
    """
    if call.name in _FILLING and isinstance(call.subject, pd.Series) and not call.is_in_place:
        put = call.args[1:], call.keywords
        if call.subject.dtype.kind in "iu" and cells.varies(call.run, put):
            return call.on(call.subject.astype(float))
    return call


def aligned(call: TableCall, real: Any, value: Any, axis: int | None = 1) -> Any:
    """Return the numbers of an operand, such that they broadcast to those of a result.

    A vector that meets a DataFrame lies along `axis`.
    """
    axis = 0 if np.ndim(real) < 2 else 1 if axis is None else axis
    if isinstance(value, TABLES) and isinstance(real, TABLES):
        wanted = real.axes if value.ndim == 2 else [real.axes[axis]]
        for k, labels in enumerate(wanted):
            if not value.axes[k].equals(labels):
                value = call.method(value, "reindex", labels, axis=k, level=call.given("level"))
    found = numbers(call.run, value)
    return found[:, None] if np.ndim(real) == 2 and np.ndim(found) == 1 and axis == 0 else found


def _operands(call: TableCall, real: Any, a: Any, b: Any) -> list[Any]:
    """Return the numbers of two operands, aligned by a join, since labels may repeat."""
    axis, b = call.axis(default=1), call.run.call(pd.Series, b) if isinstance(b, dict) else b
    if isinstance(a, TABLES) and isinstance(b, TABLES) and a.ndim >= b.ndim:
        along = (1 if axis is None else axis) if a.ndim > b.ndim else None
        own = a.axes if along is None else [a.axes[along]]
        if not all(map(pd.Index.equals, own, b.axes)):
            a, b = call.method(a, "align", b, axis=along, level=call.given("level"))
    return [aligned(call, real, each, axis) for each in (a, b)]


def _binary(call: TableCall, real: Any, function: Any, is_reflected: bool) -> Any:
    run, model = call.run, real[0] if isinstance(real, tuple) else real
    if any(array.dtype.kind in "mM" for array in cells.arrays(model)):
        raise Mismatch  # a time has no derivative
    a, b = _operands(call, model, call.subject, call.given("other"))
    if (fill := call.given("fill_value")) is not None:
        a, b = (run.call(np.where, np.isnan(each), fill, each) for each in (a, b))
    return run.call(function, *((b, a) if is_reflected else (a, b)))


@methods(HOLDERS, " ".join(f"{n} r{n} __{n}__ __r{n}__" for n in _OPERATORS))
@by_twin
def _arithmetic(call: TableCall, real: Any) -> Any:
    name = call.name.strip("_")
    return _binary(call, real, _OPERATORS[name.removeprefix("r")], name.startswith("r"))


@methods(TABLES, " ".join(f"__i{name}__" for name in _OPERATORS))
def _in_place(call: TableCall) -> Any:
    result = call.run.call(_OPERATORS[call.name[3:-2]], *call.args)
    return _updated(call, aligned(call, call.subject, result))


@methods(HOLDERS, " ".join(f"{name} __{name}__" for name in _COMPARISONS))
def _comparison(call: TableCall) -> Any:
    """Make a comparison, and make it again on the twins so that a tie is noticed."""
    real = call.make()
    if real is not NotImplemented and not isinstance(call.given("other"), str):
        _binary(call, real, getattr(operator, call.name.strip("_")), False)
    return real


@methods(HOLDERS, "__neg__ __abs__ abs")
@by_twin
def _unary(call: TableCall, real: Any) -> Any:
    function = np.negative if call.name == "__neg__" else np.absolute
    return call.run.call(function, numbers(call.run, call.subject))


@methods(HOLDERS, "__array_ufunc__")
def _ufunc(call: TableCall) -> Any:
    run, (_, ufunc, method, *inputs), options = call.run, call.args, dict(call.keywords)
    if (out := options.pop("out", None)) is not None:
        if len(out) != 1:
            raise Mismatch
        mask = np.asarray(options.pop("where", True))
        with np.errstate(all="ignore") if not mask.all() else nullcontext():
            result = run.call(getattr(ufunc, method), *inputs, **options)
        if not mask.all():
            result = call.method(result, "where", np.broadcast_to(mask, result.shape), out[0])
        target = out[0] if isinstance(out[0], np.ndarray) else out[0].iloc
        run.call(operator.setitem, target, slice(None), result)
        return result
    if method == "at":
        raise Mismatch
    if (real := call.make()) is NotImplemented:
        return real
    model = real[0] if isinstance(real, tuple) else real
    with np.errstate(all="ignore"):
        if ufunc is np.matmul:
            return linked(run, real, *_product(call, *inputs))
        if method != "__call__":
            operands = [numbers(run, each) for each in inputs]
            return linked(
                run, real, run.call(getattr(ufunc, method), *operands, **options), *operands[:1]
            )
        if len(inputs) == 2:
            operands = _operands(call, model, *inputs)
        else:
            operands = [aligned(call, model, each) for each in inputs]
        return linked(run, real, run.call(ufunc, *operands, **options))


@methods(TABLES, "dot __matmul__ __rmatmul__")
def _dot(call: TableCall) -> Any:
    real, left, right = call.make(), call.subject, call.given("other")
    if call.name == "__rmatmul__":
        left, right = right, left
    return linked(call.run, real, *_product(call, left, right))


def _product(call: TableCall, left: Any, right: Any) -> tuple[Any, Any]:
    """Return the twin of a matrix product, and the size of its terms."""
    if isinstance(left, TABLES) and isinstance(right, TABLES):
        if not right.index.equals(left.axes[-1]):
            right = call.method(right, "reindex", left.axes[-1])
    a, b = numbers(call.run, left), numbers(call.run, right)
    return call.run.call(np.matmul, a, b), lambda: np.abs(a) @ np.abs(b)


@methods(TABLES, "clip")
@by_twin
def _clip(call: TableCall, real: Any) -> Any:
    """Return the twin of `clip`. A bound that is missing clips nothing."""
    run, twin = call.run, numbers(call.run, call.subject)
    bounds = [call.given("lower"), call.given("upper")]
    _require_floats(call, real, bounds)
    for bound, limit in zip(sorted(bounds) if all(map(np.isscalar, bounds)) else bounds, _LIMITS):
        if bound is not None:
            twin = run.call(limit, twin, aligned(call, real, bound, call.axis(default=1)))
    return twin


def _require_floats(call: TableCall, real: Any, put: Any) -> None:
    has_integers = any(array.dtype.kind in "iu" for array in cells.arrays(real))
    if has_integers and cells.varies(call.run, put):
        raise Mismatch  # it may have gone into a column of integers


@by_twin
def replaced(call: TableCall, real: Any) -> Any:
    """Do `replace` in a table that varies."""
    run = call.run
    before, after = numbers(run, call.subject), stop_gradient(numbers(run, real))
    old, new = call.given("to_replace"), call.given("value")
    if cells.is_active(run, (old, new)) and not (np.isscalar(old) and np.isscalar(new)):
        raise Mismatch
    _require_floats(call, real, new)
    _compare_with(call, old)
    if cells.is_active(run, new):
        return run.call(np.where, (before == old) | (pd.isna(old) & np.isnan(before)), new, before)
    return run.call(np.where, before == after, before, after)


def _compare_with(call: TableCall, values: Any) -> None:
    """Make in sight the comparisons of a search for some values, so that a tie is noticed."""
    for value in values if isinstance(values, list | tuple | set | dict) else [values]:
        if pd.api.types.is_number(value) and np.isfinite(value):
            call.run.call(operator.eq, numbers(call.run, call.subject), value)


@methods(TABLES, "all any equals isin")
def _search(call: TableCall) -> Any:
    real, other = call.make(), call.given("other")
    if call.name != "equals":
        _compare_with(call, call.given("values", 0.0))
    elif real:
        call.run.call(np.array_equal, numbers(call.run, call.subject), numbers(call.run, other))
    return real


@methods(pd.DataFrame, "round __round__")
@by_twin
def _round(call: TableCall, real: Any) -> Any:
    """Return the twin of `round`. Columns that a dict of decimals does not name stay."""
    decimals, rounded = call.given("decimals"), stop_gradient(numbers(call.run, real))
    if not isinstance(decimals, dict | pd.Series):
        return rounded
    is_named = call.subject.columns.isin(list(decimals.keys()))
    return call.run.call(np.where, is_named, rounded, numbers(call.run, call.subject))
