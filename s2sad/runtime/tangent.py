"""The gradient of an object."""

from __future__ import annotations

import operator
import reprlib
from collections import defaultdict
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from s2sad.runtime.memory import allocation_of, copied_together, overlap
from s2sad.runtime.structure import (
    Path,
    float_fields,
    is_inside_instance,
    leaves,
    like,
    rebuild,
    show,
)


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
        return _mapped(self, lambda _, leaf: _by_field(lambda part: part * factor, leaf))

    __rmul__ = __mul__

    def __truediv__(self, divisor: complex) -> Any:
        return self * (1 / divisor)

    def __neg__(self) -> Any:
        return self * -1


def _by_field(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    if np.asarray(first).dtype.names is None:
        result = function(first, *others)
        is_pythons = type(first) in (float, complex) and hasattr(result, "item")
        return result.item() if is_pythons else result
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
    return _mapped(left, lambda path, leaf: _by_field(function, leaf, parts[path]))


def sharing_copy(value: Any) -> tuple[Any, bool]:
    """Copy a value so that arrays which overlap inside instances still do. Tell if any did."""
    groups = defaultdict(list)
    for path, leaf in leaves(value):
        if isinstance(leaf, np.ndarray) and leaf.size and is_inside_instance(path):
            groups[allocation_of(leaf)].append((path, np.asarray(leaf)))
    shared: dict[Path, Any] = {}
    for group in groups.values():
        paths, arrays = zip(*group)
        if any(overlap(a, b) for a, b in combinations(arrays, 2)):
            shared.update(zip(paths, copied_together(list(arrays))))
    copy = rebuild(value, lambda p, leaf: like(leaf, shared[p] if p in shared else np.array(leaf)))
    return copy, bool(shared)


def _mapped(value: Any, image: Callable[[Path, Any], Any]) -> Any:
    """Map the leaves of a gradient elementwise, keeping what they share."""
    copy, shares = sharing_copy(value)
    images = {path: image(path, leaf) for path, leaf in leaves(value)}

    def assigned(path: Path, leaf: Any) -> Any:
        if not (shares and isinstance(leaf, np.ndarray) and leaf.dtype == images[path].dtype):
            return images[path]
        leaf[...] = images[path]
        return leaf

    return rebuild(copy, assigned)
