"""Turns a structured value into one real vector and back, for optimisers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.runtime.memory import addresses
from s2sad.runtime.structure import Path, float_fields, leaves, like, rebuild
from s2sad.runtime.tangent import sharing_copy


def _real_parts(array: Any) -> list[Any]:
    fields = float_fields(np.asarray(array))
    return [p for f in fields for p in ((f.real, f.imag) if f.dtype.kind == "c" else (f,))]


def flatten(value: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return a value's floating-point numbers as one real vector, and the inverse function.

    A gradient flattens in the order of its value. Memory that is shared inside an instance, as
    by tied weights, appears once, and is shared again in what the inverse returns.
    """
    template, shares = sharing_copy(value)
    parts = [part for _, leaf in leaves(template) for part in _real_parts(leaf)]
    numbers = np.concatenate([np.zeros(0), *(part.ravel() for part in parts)], dtype=float)
    sources = np.arange(len(numbers))  # where in the vector each of the numbers lies
    if shares:
        places = np.concatenate([addresses(part).ravel() for part in parts])
        _, firsts, groups = np.unique(places, return_index=True, return_inverse=True)
        numbers, sources = numbers[np.sort(firsts)], np.argsort(np.argsort(firsts))[groups]
    size = len(numbers)

    def unflatten(vector: Any) -> Any:
        if np.shape(vector) != (size,):
            raise ValueError(f"expected a vector of {size} numbers, not shape {np.shape(vector)}")
        rest = np.asarray(vector)[sources]

        def fill(_: Path, leaf: Any) -> Any:
            nonlocal rest
            array = np.asarray(leaf)
            for part in _real_parts(array):
                part[...], rest = rest[: part.size].reshape(part.shape), rest[part.size :]
            return leaf if isinstance(leaf, np.ndarray) else like(leaf, array)

        return rebuild(sharing_copy(template)[0], fill)

    return numbers, unflatten
