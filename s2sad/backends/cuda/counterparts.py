"""Typed IR as Python, with CuPy's functions in place of NumPy's.

CuPy has no scalars. A 0-d array stands for a NumPy float, so that a reduction does not make the
host wait. Integers and truth values come back at once, since they steer loops and index arrays.

CuPy has no counterpart of s2sad's own helpers. Those that adjoints often call have a form here.
The rest run on the host, on copies of their arrays.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from s2sad import runtime
from s2sad.analysis.effects import MEASURES, arrays_read, is_observable, may_return_a_view
from s2sad.backends import python
from s2sad.ir import primitives
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import Call, Const, Function, Operation, Pack, Value, walk
from s2sad.ir.types import NUMBERS, NUMPY_NUMBERS, Array, Scalar, Type, is_inexact
from s2sad.rules.common import refuse, strided_view, writable_diagonal
from s2sad.rules.directives import stop_gradient
from s2sad.runtime.devices import cupy, is_on_device
from s2sad.runtime.lines import on_behalf_of
from s2sad.runtime.memory import overruns
from s2sad.support.errors import CannotCompile, Position, refusal
from s2sad.support.identity import is_own

Run = Callable[..., Any]
_AS_THEY_ARE = (
    *("builtins", "_operator", "math", "s2sad.ir.language", "s2sad.ir.primitives"),
    *("s2sad.loops.fusion.measures", "s2sad.backends.cuda.launching"),
)
_FOR_ANY_ARRAY = (*MEASURES, runtime.unbroadcast, runtime.real_power, runtime.rounding_error)
_NUMPYS = ("numpy", "numpy.linalg", "numpy.fft")
# Their first argument is a size or a bound, not data.
_CREATORS = (
    *(np.zeros, np.empty, np.ones, np.full, np.eye, np.identity, np.tri, np.arange, np.linspace),
    *(np.tril_indices, np.triu_indices, np.fft.fftfreq, np.fft.rfftfreq),
)


def check(function: Function) -> None:
    """Raise `CannotCompile` at the first call that cannot run on the device."""
    for region in function.regions:
        for op in walk(region):
            if isinstance(op, Call):
                _counterpart(op, guarded=True)


def load(function: Function, *, guarded: bool = False, own: Mapping[Any, Run] | None = None) -> Run:
    """Compile IR as `python.load` does, for the device. `own` overrides some counterparts."""
    function = clone_function(function)
    for region in function.regions:
        for op in walk(region):
            if isinstance(op, Call):
                op.callee = Const((own or {}).get(op.function) or _counterpart(op, guarded))
            op.rewrite_operands(_with_constants_moved)
            for result in op.results:
                if _is_numpy_scalar(result.type) and is_inexact(result.type):
                    # As a scalar it might be printed with `+=`, which would write a 0-d array.
                    result.type = Array(result.type.dtype, None)  # type: ignore[union-attr]
    return python.load(function, guarded=guarded)


def _is_numpy_scalar(kind: Type) -> bool:
    return isinstance(kind, Scalar) and bool(kind.classes & NUMPY_NUMBERS)


def _with_constants_moved(operand: Value) -> Value:
    if isinstance(operand, Pack):
        return Pack(operand.kind, map(_with_constants_moved, operand.items))
    if isinstance(operand, Const) and isinstance(operand.type, Array):
        return Const(cupy().asarray(operand.value))
    return operand


def _counterpart(op: Call, guarded: bool) -> Run:
    function = _function_for(op, guarded)
    kind = op.results[0].type if op.results and not op.unpacks else None
    if not isinstance(kind, Scalar) or op.function in MEASURES:
        return function
    if not is_inexact(kind):
        return partial(_on_host, function) if _is_numpy_scalar(kind) else function
    is_element = op.function in (operator.getitem, np.real, np.imag) and any(arrays_read(op))
    return partial(_copied, function) if is_element else function


def is_irrevocable(op: Operation) -> bool:
    """Tell whether a call has an effect that cannot be undone. A refusal only ends the run."""
    return is_observable(op) and not (isinstance(op, Call) and op.function is refuse)


def _function_for(op: Call, guarded: bool) -> Run:
    function: Run = op.function
    if is_irrevocable(op) and function is not print:
        raise CannotCompile("it draws random numbers, or has another effect", op.position)
    if function in _GUARDED:
        return _GUARDED[function] if guarded else function
    if function in _ON_DEVICE:
        return _ON_DEVICE[function]
    if function is runtime.last_writes:
        return partial(_last_writes, op.position)
    if function in _FOR_ANY_ARRAY or getattr(function, "__module__", None) in _AS_THEY_ARE:
        return function
    if found := _of_cupy(op) or _of_host(op):
        return found
    name = getattr(function, "__name__", "").strip("_")
    raise CannotCompile(f"CuPy has no counterpart of {name}", op.position)


def _of_cupy(op: Call) -> Run | None:
    """Return CuPy's form of one of NumPy's functions, ufuncs, methods or classes of numbers."""
    function: Run = op.function
    home, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    if function in NUMPY_NUMBERS:
        return partial(_cast, function)
    if function in primitives.WRITES and name == "at":
        return cupy().add.at  # type: ignore[no-any-return]
    if isinstance(function, np.ufunc):  # it hands itself over to CuPy if an operand is there
        is_known = hasattr(cupy(), name) or hasattr(import_module("cupyx.scipy.special"), name)
        return function if is_known else None
    if getattr(np.ndarray, name, None) is function:
        return getattr(cupy().ndarray, name, None)
    if home in _NUMPYS and (twin := getattr(sys.modules["cupy" + home[5:]], name, None)):
        return twin if function in _CREATORS else partial(_on_data, twin, op.results[:1])
    return None


def _of_host(op: Call) -> Run | None:
    """Return a call on the host, for a function of numbers alone or one of s2sad's helpers."""
    function: Run = op.function
    if not any(isinstance(value.type, Array) for value in (*op.results, *arrays_read(op))):
        on_host = _with_host_numbers
    elif is_own(function) and not may_return_a_view(op):
        on_host = _with_host_arrays
    else:
        return None
    return partial(on_behalf_of, op.position, on_host, function)


def _as_array(data: Any) -> Any:
    return cupy().full((), data) if type(data) in NUMBERS else data


def _on_data(function: Run, results: list[Value], /, data: Any, *args: Any, **keywords: Any) -> Any:
    """Call a function whose first argument is data, and give its result the declared dtype.

    CuPy takes no host number for an array, and one that has been moved is no longer weak.
    """
    result = function(_mapped(_as_array, data), *args, **keywords)
    dtype = getattr(results[0].type, "dtype", None) if results else None
    return result.astype(dtype, copy=False) if is_on_device(result) and dtype else result


def _fetched(value: Any) -> Any:
    return value.get()[()] if is_on_device(value) else value


def _on_host(function: Run, /, *args: Any, **keywords: Any) -> Any:
    return _fetched(function(*args, **keywords))


def _with_host_numbers(function: Run, /, *args: Any, **keywords: Any) -> Any:
    return function(*map(_fetched, args), **{k: _fetched(v) for k, v in keywords.items()})


def _with_host_arrays(function: Run, /, *args: Any, **keywords: Any) -> Any:
    """Make a call on copies of its arrays, and move the arrays that it returns to the device."""
    fetched = {name: _mapped(_fetched, value) for name, value in keywords.items()}
    return _mapped(_sent, function(*_mapped(_fetched, args), **fetched))


def _sent(value: Any) -> Any:
    return cupy().asarray(value) if isinstance(value, np.ndarray) else value


def _mapped(function: Run, tree: Any) -> Any:
    """Apply a function to each item of nested lists and tuples."""
    if not isinstance(tree, list | tuple):
        return function(tree)
    items = [_mapped(function, item) for item in tree]
    return items if isinstance(tree, list) else tuple.__new__(type(tree), items)


def _copied(function: Run, /, *args: Any) -> Any:
    """Copy the element that a call returns: in CuPy it is a view, which a write would change."""
    return function(*args).copy()


def _cast(cls: type, number: Any) -> Any:
    return number.astype(cls) if is_on_device(number) else cls(number)


def chain(a: Any, b: Any) -> Any:
    if not is_on_device(product := a * b):
        return runtime.chain(a, b)
    return cupy().where((product != product) & ((a == 0) | (b == 0)), 0, product)


def chain_matmul(a: Any, b: Any) -> Any:
    if not np.isnan(product := a @ b).any():
        return product
    rows, columns = np.atleast_2d(a), b if b.ndim > 1 else b[:, None]
    terms = (chain(rows[..., k, None], columns[..., None, k, :]) for k in range(rows.shape[-1]))
    return np.reshape(sum(terms), product.shape)


def _last_writes(position: Position | None, shape: tuple[int, ...], index: Any) -> Any:
    """Refuse repeated indices. On the device, writes to one element race, so none is the last."""
    writes = cupy().zeros(shape, np.int32)
    places = cupy().arange(writes.size).reshape(shape)[index]
    cupy().add.at(writes.ravel(), places, 1)
    if (writes > 1).any():
        raise refusal(
            "cannot differentiate an assignment with a repeated index on the GPU",
            position,
            "CuPy leaves it open which of the values is kept.",
            "Make the indices distinct, or add the values up with np.add.at.",
        )
    return cupy().ones(places.shape, bool)


def _overruns(target: Any, source: Any) -> bool:
    """Ask `overruns` about arrays with the same addresses and strides. It reads no element."""
    if not all(is_on_device(array) and array.size for array in (target, source)):
        return False
    layouts = (array.__cuda_array_interface__ for array in (target, source))
    return overruns(*(np.asarray(SimpleNamespace(__array_interface__=each)) for each in layouts))


def _stop_gradient(value: Any) -> Any:
    return value.copy() if is_on_device(value) else value


def _strided_view(flat: Any, shape: Any, steps: Any, writeable: bool) -> Any:
    strides = tuple(step * flat.strides[0] for step in steps)
    return cupy().lib.stride_tricks.as_strided(flat, shape, strides)


_GUARDED: dict[Run, Run] = {runtime.chain: chain, runtime.chain_matmul: chain_matmul}
_ON_DEVICE: dict[Run, Run] = {
    overruns: _overruns,
    stop_gradient: _stop_gradient,
    strided_view: _strided_view,
    writable_diagonal: lambda a, i, j: a.diagonal(0, i, j),  # every view of CuPy's can be written
}
