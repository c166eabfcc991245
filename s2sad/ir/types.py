"""Types of IR values: kind, dtype, rank and symbolic lengths, never the sizes themselves."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, ClassVar

import numpy as np

PYTHON_NUMBERS = (bool, int, float, complex)
NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQfdFD")
NUMBERS = NUMPY_NUMBERS.union(PYTHON_NUMBERS)


@dataclass(frozen=True, slots=True, eq=False, init=False)
class Scalar:
    """An immutable number of one of a few classes, as `total` is after `total = 0` and a loop.

    `dtype` holds every class. As in NumPy, Python's numbers yield to the others. Equal types are
    one object, which makes them quick to compare.
    """

    classes: frozenset[type]
    dtype: np.dtype[Any] = field(init=False, repr=False)
    ndim: ClassVar[int] = 0
    _made: ClassVar[dict[frozenset[type], Scalar]] = {}

    def __new__(cls, classes: frozenset[type]) -> Scalar:
        if classes not in cls._made:
            object.__setattr__(kind := object.__new__(cls), "classes", classes)
            object.__setattr__(kind, "dtype", _common_dtype(classes))
            cls._made.setdefault(classes, kind)
        return cls._made[classes]

    def __reduce__(self) -> tuple[Any, ...]:
        return scalar, tuple(sorted(self.classes, key=str))  # a set's order changes from run to run

    @property
    def may_be_python(self) -> bool:
        """Python's numbers raise where NumPy's give inf or NaN, and its ints never overflow."""
        return not self.classes <= NUMPY_NUMBERS

    def __str__(self) -> str:
        return "|".join(sorted(map(_class_name, self.classes)))


@dataclass(frozen=True, slots=True)
class Array:
    """Exactly `np.ndarray`. With no `ndim` it is *numeric*: a scalar or an array of any rank.

    In IR that is handed to users, `lengths` has an expression such as `3n` for each axis. They are
    what `analysis.shapes` found, and take no part in comparing types.
    """

    dtype: np.dtype[Any]
    ndim: int | None
    lengths: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        if self.lengths:
            element = (
                "bool" if self.dtype == bool else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
            )
            return f"{element}[{', '.join(self.lengths)}]"
        return f"{self.dtype}[{'...' if self.ndim is None else ','.join(':' * self.ndim)}]"


@dataclass(frozen=True, slots=True)
class Shape:
    """The tuple that `np.shape` returns."""

    ndim: int | None

    def __str__(self) -> str:
        return "shape"


@dataclass(frozen=True, slots=True)
class TapeType:
    """The records that a loop saves, one for each iteration; or a cursor over them."""

    fields: tuple[Type, ...]

    def __str__(self) -> str:
        return f"tape({', '.join(map(str, self.fields))})"


@dataclass(frozen=True, slots=True)
class Object:
    """Any other value, such as a range, a string or a random generator. It has no adjoint."""

    cls: type = object

    def __str__(self) -> str:
        return "any" if self.cls is object else self.cls.__name__


Type = Scalar | Array | Shape | TapeType | Object


def _class_name(cls: type) -> str:
    return f"np.{cls.__name__}" if cls in NUMPY_NUMBERS else cls.__name__


def scalar(*classes: type) -> Scalar:
    return Scalar(frozenset(classes))


def _common_dtype(classes: frozenset[type]) -> np.dtype[Any]:
    if {float, complex} & classes and all(
        np.dtype(c).kind in "biu" for c in classes & NUMPY_NUMBERS
    ):
        return np.dtype(complex if complex in classes else float)
    return np.result_type(*(cls(0) for cls in classes))


ANY, RANGE, TEXT = Object(), Object(range), Object(str)
BOOL, INT, FLOAT = scalar(bool), scalar(int), scalar(float)
NUMERIC = Array(np.dtype(float), None)
_COMMON = (BuiltinFunctionType, FunctionType, np.ufunc, type(np.sum), ModuleType, str, type(None))
_BY_CLASS: dict[type, Type] = {c: scalar(c) for c in NUMBERS} | {c: Object(c) for c in _COMMON}


def type_of(value: object) -> Type:
    if (kind := _BY_CLASS.get(type(value))) is not None:
        return kind
    if type(value) is np.ndarray and value.dtype.type in NUMPY_NUMBERS and value.dtype.isnative:
        return Array(value.dtype, value.ndim)
    return Object(type(value))


def python_class(dtype: np.dtype[Any]) -> type:
    """Return the class of Python's numbers that `item` gives for a dtype."""
    return type(dtype.type(0).item())


def is_inexact(kind: Type) -> bool:
    """Tell whether values of this type have a derivative."""
    return isinstance(kind, (Scalar, Array)) and kind.dtype.kind in "fc"


def is_single(kind: Type) -> bool:
    """Tell whether a value may have floats of less than double precision."""
    if isinstance(kind, Scalar):
        return any(np.dtype(cls).char in "efF" for cls in kind.classes)
    return isinstance(kind, Array) and kind.dtype.char in "efF"


def is_complex(kind: Type) -> bool:
    return isinstance(kind, (Scalar, Array)) and kind.dtype.kind == "c"
