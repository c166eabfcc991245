"""The form of a function's result, which a host that traces must know before there is one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from s2sad.bridges.templates import Template, take_apart
from s2sad.runtime.structure import Path

_NUMBERS = float, int, complex, np.number, np.bool_
_SINGLE = {"f": np.dtype(np.float32), "c": np.dtype(np.complex64)}


class ArrayType(NamedTuple):
    """The shape and the dtype of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype != object and value.dtype.kind not in "US"
    return isinstance(value, _NUMBERS)


def is_described(value: Any) -> bool:
    """Tell whether a value is an array of any library, or stands for one."""
    return is_numeric(value) or (hasattr(value, "shape") and hasattr(value, "dtype"))


def type_of(value: Any) -> ArrayType:
    if not hasattr(value, "shape"):  # a number, to which JAX may have given a dtype
        value = np.asarray(value, getattr(value, "dtype", None))
    return ArrayType(tuple(value.shape), np.dtype(value.dtype))


class ResultForm:
    """The tree of a result, the types of the arrays in it, and which of those are `inexact`."""

    def __init__(self, template: Template, types: list[ArrayType]) -> None:
        self.template, self.types = template, types
        self.inexact = [k for k, (_, dtype) in enumerate(types) if dtype.kind in "fc"]

    @property
    def inexact_paths(self) -> tuple[Path, ...]:
        return tuple(self.template.paths[k] for k in self.inexact)

    @property
    def is_one_float(self) -> bool:
        if self.template.paths != [()]:
            return False
        return not self.types[0].shape and self.types[0].dtype.kind == "f"

    def seed(self, seeds: Sequence[Any]) -> Any:
        """Return the seed of the result, given one for each inexact array."""
        given = dict(zip(self.inexact, seeds))
        return self.template.mirror(map(given.get, range(len(self.types))))


def form_of(
    value: Any, narrowed: Callable[[Any], Any], is_array: Callable[[Any], bool] = is_numeric
) -> tuple[ResultForm, list[Any]]:
    """Return the form of a result and its arrays. `narrowed` gives the host's dtype for each."""
    template, arrays = take_apart(value, is_array)
    types = [ArrayType(shape, narrowed(dtype)) for shape, dtype in map(type_of, arrays)]
    return ResultForm(template, types), arrays


def in_single_precision(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return _SINGLE.get(dtype.kind, dtype)


def is_single_precision(inputs: Sequence[Any]) -> bool:
    """Tell whether some of these arrays are inexact, and none of those has double precision."""
    codes = {x.dtype.char for x in inputs}
    return codes.isdisjoint("dDgG") and not codes.isdisjoint("efF")


def stand_in(kind: ArrayType, integer: int) -> Any:
    """Return an array that most functions accept: rising and positive, or positive definite."""
    shape, dtype = kind
    if dtype.kind not in "fc":
        return np.full(shape, integer, dtype)
    if len(shape) >= 2 and shape[-1] == shape[-2]:
        matrix = 0.5 * np.eye(shape[-1]) + 0.25 / (shape[-1] + 1)
        return np.broadcast_to(matrix, shape).astype(dtype)
    count = int(np.prod(shape))
    return np.linspace(0.25, 0.75, count + 2)[1:-1].reshape(shape).astype(dtype)
