"""What the definitions of solvers share: the user's function in the forms that they compile."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import Array, flattened, inexact, unsupported
from s2sad.rules.registry import Function

VECTOR, MATRIX = np.zeros(0), np.zeros((0, 0))


class Report:
    """Stands for the object in which SciPy returns a solution."""


def as_args(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def checked_doubles(y: Array) -> Array:
    if np.result_type(y, 1.0) != np.float64:
        unsupported("a solver whose numbers are not real, in double precision")
    return y


def vector(y: Any) -> Array:
    return checked_doubles(inexact(flattened(y)))


def scalar_valued(f: Function, args: Any) -> Function:
    return lambda x: float(checked_doubles(f(x, *as_args(args))))


def vector_valued(f: Function, args: Any) -> Function:
    return lambda x: vector(f(x, *as_args(args)))


def matrix_valued(f: Function, args: Any) -> Function:
    return lambda x: np.asarray(f(x, *as_args(args)), float)


def take_only(options: dict[str, Any], names: tuple[str, ...]) -> None:
    for name in options:
        if name not in names:
            unsupported("a solver with these options")
