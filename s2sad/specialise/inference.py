"""Finds the type of a call's result by making the call on small samples.

NumPy then decides promotion and rank itself, so no table here can disagree with it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from s2sad.ir.nodes import Const, Pack, Value, variables
from s2sad.ir.types import RANGE, TEXT, Array, Object, Scalar, Shape, Type, type_of
from s2sad.rules.samples import SCRATCH
from s2sad.specialise.values import assemble
from s2sad.support.background import ignoring_warnings
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import pass_on_interruption

Result = Type | tuple[type, tuple["Result", ...]] | None  # a type, a sequence of results, or None
_ATTEMPTS = ((2, 1), (3, 2), (1, 0), (2, 0))  # the length of every axis, and the value of every int
_LARGEST_SAMPLE = 64
_SAMPLE_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
_known: dict[Hashable, Result] = {}


class Untyped(CannotCompile):
    """No sample was accepted. `error` is what the last one raised."""

    def __init__(self, reason: str, error: Exception | None = None) -> None:
        super().__init__(reason)
        self.error = error


@cache
def _sample_array(dtype: np.dtype[Any], ndim: int, length: int) -> Any:
    """Return a sample. Floats make positive definite matrices, and integers are valid indices."""
    shape = (length,) * ndim
    if dtype.kind not in "fc":
        return np.full(shape, dtype.kind == "b", dtype)
    if ndim < 2:
        return np.linspace(0.25, 0.75, length**ndim).reshape(shape).astype(dtype)
    return np.broadcast_to(0.25 + 0.5 * np.eye(length), shape).astype(dtype)


def _sample(value: Value, classes: Iterator[type], length: int, integer: int) -> Any:
    kind = value.type
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Pack):
        return assemble(value.kind, [_sample(v, classes, length, integer) for v in value.items])
    if isinstance(kind, Scalar):
        cls = next(classes)
        return cls(0.5 if np.dtype(cls).kind in "fc" else integer)
    if isinstance(kind, Array):
        return _sample_array(kind.dtype, 2 if kind.ndim is None else kind.ndim, length).copy()
    if isinstance(kind, Shape):
        return (length,) * (2 if kind.ndim is None else kind.ndim)
    if kind == RANGE:
        return range(length)
    if isinstance(kind, Object) and kind.cls in SCRATCH:
        return SCRATCH[kind.cls]()
    raise Untyped(f"a value of type {kind} is handed to a library")


def _key(value: Value) -> Hashable:
    if isinstance(value, Pack):
        return value.kind, *map(_key, value.items)
    return (value.type, repr(value.value)) if isinstance(value, Const) else value.type


def _classify(result: Any) -> Result:
    if isinstance(result, tuple | list):
        return type(result), tuple(map(_classify, result))
    kind = type_of(result)
    if isinstance(kind, Object) and result is not None and kind.cls not in SCRATCH:
        raise Untyped(f"a library returns a {kind}")
    return None if result is None else kind


def _merge(a: Result, b: Result, lenient: bool) -> Result:
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        both = Scalar(a.classes | b.classes)
        if np.bool_ not in both.classes or both.dtype.kind == "b":
            return both
    if lenient and isinstance(a, Array) and isinstance(b, Array):
        return Array(np.promote_types(a.dtype, b.dtype), a.ndim)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return a[0], tuple(_merge(x, y, lenient) for x, y in zip(a[1], b[1]))
    if a != b:
        raise Untyped(f"a result may be {a} or {b}, since a variable changes its type")
    return a


def _class_choices(scalars: list[Scalar]) -> Iterator[Sequence[type]]:
    """Yield every combination of classes or, where they are many, each type's classes at once."""
    kinds = list(dict.fromkeys(scalars))
    if len(scalars) <= 3:
        yield from product(*(kind.classes for kind in scalars))
    else:
        for chosen in product(*(kind.classes for kind in kinds)):
            yield [chosen[kinds.index(kind)] for kind in scalars]


def _without_rank(result: Result) -> Result:
    if isinstance(result, tuple):
        return result[0], tuple(map(_without_rank, result[1]))
    return Array(result.dtype, None) if isinstance(result, Array) else result


def infer(
    function: Callable[..., Any], args: Sequence[Value], keywords: dict[str, Value], lenient: bool
) -> Result:
    """Return the result's type. If `lenient`, the widest dtype serves where several may come."""
    operands = [*args, *keywords.values()]
    key = function, lenient, *keywords, *map(_key, operands)
    if key not in _known:
        kinds = [value.type for value in variables(operands)]
        results = [
            _attempt(function, operands, list(keywords), classes)
            for classes in _class_choices([kind for kind in kinds if isinstance(kind, Scalar)])
        ]
        merged = results[0]
        for other in results[1:]:
            merged = _merge(merged, other, lenient)
        is_vague = any(isinstance(kind, Array | Shape) and kind.ndim is None for kind in kinds)
        _known[key] = _without_rank(merged) if is_vague else merged
    return _known[key]


def _is_arithmetic(function: Any) -> bool:
    return isinstance(function, np.ufunc) or getattr(function, "__module__", "") == "_operator"


def _shrunk(value: Value) -> Value:
    """Make large constants small. They may be sizes, in a branch that never runs."""
    if isinstance(value, Pack):
        return Pack(value.kind, map(_shrunk, value.items))
    if isinstance(value, Const) and type(value.value) is range:
        return Const(value.value[:_LARGEST_SAMPLE])
    if isinstance(value, Const) and type(value.value) is int and abs(value.value) < 2**63:
        return Const(min(value.value, _LARGEST_SAMPLE))
    return value


def _attempt(
    function: Any, operands: list[Value], names: list[str], classes: Sequence[type]
) -> Result:
    if type(owner := getattr(function, "__self__", None)) in SCRATCH and type_of(owner) != TEXT:
        function = getattr(SCRATCH[type(owner)](), function.__name__)  # spare the global state
    count = len(operands) - len(names)
    if function in (operator.pow, operator.lshift) or not _is_arithmetic(function):
        operands = list(map(_shrunk, operands))
    for length, integer in _ATTEMPTS:
        remaining = iter(classes)
        samples = [_sample(value, remaining, length, integer) for value in operands]
        try:
            with np.errstate(all="ignore"), ignoring_warnings():
                return _classify(function(*samples[:count], **dict(zip(names, samples[count:]))))
        except RecursionError:
            raise
        except _SAMPLE_ERRORS as error:
            pass_on_interruption(error)
            failure = error
    raise Untyped(f"the type of a result is not known ({failure})", failure)
