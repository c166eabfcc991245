"""Methods and properties of arrays and of NumPy's scalars, defined through the functions."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from s2sad.rules.common import Array, Option, conj, flattened, unsupported
from s2sad.rules.numpy.constants import members
from s2sad.rules.registry import Function, composite, constant, example
from s2sad.rules.samples import real, signed

MATRIX = signed(2, 3)
CLIP = import_module("numpy._core.umath").clip  # the ufunc behind `np.clip`


def _register_method(name: str, *args: Any) -> None:
    """Define a method as the function of the same name."""
    function: Function = getattr(np, name)

    @composite(getattr(np.ndarray, name), examples=[(real(MATRIX), *args)])
    def method(a: Array, /, *args: Any, **keywords: Any) -> Any:
        return function(a, *args, **keywords)


LIKE_FUNCTIONS = """all any argmax argmin argsort cumprod cumsum diagonal max mean min nonzero prod
    ravel round squeeze std sum trace var real imag"""
for name in LIKE_FUNCTIONS.split():
    _register_method(name)
_register_method("argpartition", 1)
_register_method("dot", signed(3))
_register_method("put", [1, 4], 0.5)
_register_method("repeat", 2)
_register_method("swapaxes", 0, 1)
_register_method("take", [1, 1])
constant(*members(np.ndarray, "itemsize nbytes strides flags device"))


@composite(np.ndarray.searchsorted, examples=[(np.arange(3), 0.5)])
def searchsorted(a: Array, /, *args: Any, **keywords: Any) -> Array:
    return np.searchsorted(a, *args, **keywords)


@composite(np.ndarray.choose, examples=[(np.array([1, 0, 1]), [signed(3), signed()])])
def choose(a: Array, choices: Any, /, *more: Array, **keywords: Any) -> Array:
    return np.choose(a, [choices, *more] if more else choices, **keywords)


@composite(np.ndarray.compress, examples=[(MATRIX, [0, 1], 0)])
def compress(a: Array, condition: Array, /, *args: Any, **keywords: Any) -> Array:
    return np.compress(condition, a, *args, **keywords)


@composite(np.ndarray.clip, examples=[(real(MATRIX), -0.5), example(real(MATRIX), max=0.5)])
def clip(a: Array, /, min: Array = None, max: Array = None) -> Array:
    return np.clip(a, min, max)


@composite(CLIP, examples=[(real(MATRIX), -0.5, 0.5)])
def clip_ufunc(a: Array, low: Array, high: Array, /) -> Array:
    return np.clip(a, low, high)


@composite(np.ndarray.T, examples=[(MATRIX,)])
def transposed(a: Array) -> Array:
    return np.transpose(a)


@composite(np.ndarray.mT, examples=[(signed(2, 3, 4),)])
def matrix_transposed(a: Array) -> Array:
    return np.matrix_transpose(a)


@composite(np.ndarray.transpose, examples=[(MATRIX,), (MATRIX, 1, 0), (MATRIX, (1, 0))])
def transpose(a: Array, /, *axes: Any) -> Array:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes) if axes else np.transpose(a)


@composite(np.ndarray.reshape, examples=[(MATRIX, 3, 2), example(MATRIX, (3, 2), order="F")])
def reshape(a: Array, /, *shape: Any, **options: Option) -> Array:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape, **options)


@composite(np.ndarray.flatten, examples=[(MATRIX,), (MATRIX, "F")])
def flatten(a: Array, /, order: Option = "C") -> Array:
    return (flattened(a) if order == "C" else np.ravel(a, order)).copy()


@composite(np.ndarray.conj, np.ndarray.conjugate, examples=[(MATRIX,)])
def conjugate(a: Array, /) -> Array:
    return conj(a)


@composite(np.ndarray.astype, examples=[(MATRIX, complex), example(MATRIX, complex, "F")])
def astype(
    a: Array,
    /,
    dtype: Option,
    order: Option = "K",
    casting: Option = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    if casting != "unsafe" and not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data according to the rule {casting!r}")
    if order != "K":
        return np.array(a, dtype, order=order, copy=copy or None)
    return a if not copy and a.dtype == dtype else np.astype(a, dtype)


_NUMBER_CLASSES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def _python_number(x: Array) -> Any:
    kind = x.dtype.kind
    if kind not in _NUMBER_CLASSES:
        unsupported("the items of an array that does not hold numbers")
    return _NUMBER_CLASSES[kind](x)


@composite(
    np.ndarray.item, examples=[(signed(1, 1),), (MATRIX, 4), (MATRIX, 1, 2), (MATRIX, (1, 2))]
)
def item(a: Array, /, *args: Any) -> Any:
    index = args[0] if len(args) == 1 else args
    if not args:
        if a.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return _python_number(a[(0,) * a.ndim] if isinstance(a, np.ndarray) else a)
    return _python_number(a[index] if isinstance(index, tuple) else flattened(a)[index])


@composite(np.ndarray.tolist, examples=[(MATRIX,)])
def tolist(a: Array, /) -> Any:
    return a.item() if a.ndim == 0 else [a[k].tolist() for k in range(len(a))]
