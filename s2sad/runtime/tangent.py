"""The gradient of an object, and conversions of structured values for other libraries."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.runtime.structure import Path, float_fields, leaves, like, rebuild, show


class Tangent:
    """The gradient of an object, with the same attribute names. Tangents add and scale."""

    __module__ = "s2sad"
    __array_ufunc__ = None  # so that a NumPy number on the left leaves the product to us

    def __init__(self, /, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"this Tangent has no {name!r}, only {', '.join(vars(self))}")

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        return f"Tangent({', '.join(f'{name}={part!r}' for name, part in vars(self).items())})"

    def __add__(self, other: Tangent | None) -> Any:
        if other is None or (isinstance(other, int) and other == 0):  # where `sum` starts
            return self * 1
        if not isinstance(other, Tangent):
            return NotImplemented
        return _combine(operator.add, self, other)

    __radd__ = __add__

    def __sub__(self, other: Tangent) -> Any:
        return _combine(operator.sub, self, other) if isinstance(other, Tangent) else NotImplemented

    def __mul__(self, factor: complex) -> Any:
        if not isinstance(factor, int | float | complex | np.number):
            return NotImplemented
        return rebuild(self, lambda _, leaf: _by_field(lambda part: part * factor, leaf))

    __rmul__ = __mul__

    def __truediv__(self, divisor: complex) -> Any:
        return self * (1 / divisor)

    def __neg__(self) -> Any:
        return self * -1


def _by_field(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    if np.asarray(first).dtype.names is None:
        return function(first, *others)
    result = np.zeros_like(first)
    for target, *parts in zip(*(float_fields(np.asarray(a)) for a in (result, first, *others))):
        target[...] = function(*parts)
    return like(first, result)


def _combine(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    parts = dict(leaves(right))
    shapes = [{p: np.shape(leaf) for p, leaf in side} for side in (leaves(left), parts.items())]
    for path in shapes[0] | shapes[1]:
        if shapes[0].get(path) != shapes[1].get(path):
            raise ValueError(f"the two tangents differ in structure at {show(path)}")
    return rebuild(left, lambda path, leaf: _by_field(function, leaf, parts[path]))


def _real_parts(array: Any) -> list[Any]:
    fields = float_fields(np.asarray(array))
    return [p for f in fields for p in ((f.real, f.imag) if f.dtype.kind == "c" else (f,))]


def flatten(value: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return a value's floating-point numbers as one real vector, and the inverse function.

    A gradient flattens in the order of its value.
    """
    template = rebuild(value, lambda _, leaf: like(leaf, np.array(leaf)))
    parts = [part.ravel() for _, leaf in leaves(template) for part in _real_parts(leaf)]
    size = sum(part.size for part in parts)

    def unflatten(vector: Any) -> Any:
        rest = np.asarray(vector)
        if rest.shape != (size,):
            raise ValueError(f"expected a vector of {size} numbers, not shape {rest.shape}")

        def fill(_: Path, leaf: Any) -> Any:
            nonlocal rest
            array = np.array(leaf)
            for part in _real_parts(array):
                part[...], rest = rest[: part.size].reshape(part.shape), rest[part.size :]
            return like(leaf, array)

        return rebuild(template, fill)

    return np.concatenate([np.zeros(0), *parts], dtype=float), unflatten


def natural(value: Any, gradient: Any) -> Any:
    """Return the gradient of a matrix wrapper as a dense matrix."""
    from s2sad.dispatch.dense import natural

    return natural(value, gradient)
