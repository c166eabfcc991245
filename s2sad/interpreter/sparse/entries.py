"""A sparse matrix as a list of entries, on which its operations are ordinary array code.

SciPy computes each result from constant copies, which settles its class, format and pattern.
Its numbers are then replaced by the same numbers, computed from the active entries.

SciPy drops an entry that happens to be zero, though its derivative need not be. Such entries are
kept in the recording's notes, and take part in later operations.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.operands import operand
from s2sad.interpreter.recording import Recording
from s2sad.runtime.memory import same_bits
from s2sad.runtime.structure import has_floats


class FlatEntries(NamedTuple):
    """Values at positions in the flattened matrix. Those at one position add up."""

    keys: Any
    values: Any


def stored(matrix: Any) -> tuple[Any, Any]:
    """Return the key of each stored entry, and where it lies among the matrix's numbers."""
    if matrix.format == "lil":
        keys = [i * matrix.shape[1] + j for i, row in enumerate(matrix.rows) for j in row]
        return np.array(keys, np.int64), np.arange(len(keys))
    if matrix.format == "dok":
        coordinates = np.array(list(matrix.keys()), np.int64).reshape(-1, matrix.ndim).T
        return np.ravel_multi_index(tuple(coordinates), matrix.shape), np.arange(matrix.nnz)
    numbered = matrix.copy()
    numbered.data = np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)
    listed = numbered.tocoo()
    return np.ravel_multi_index(listed.coords, matrix.shape), listed.data - 1


def _numbers(run: Recording, matrix: Any) -> Any:
    if matrix.format == "lil":
        return run.call(np.array, [x for row in matrix.data for x in row], matrix.dtype)
    if matrix.format == "dok":
        return run.call(np.array, list(matrix.values()), matrix.dtype)
    return run.call(np.ravel, matrix.data)


def _set_numbers(run: Recording, matrix: Any, numbers: Any) -> None:
    if matrix.format not in ("lil", "dok"):
        matrix.data = run.call(np.reshape, numbers, matrix.data.shape)
        return
    items = iter(run.call(list, numbers))
    if matrix.format == "dok":
        matrix._dict = dict(zip(matrix._dict, items))
    else:
        for row in matrix.data:
            row[:] = [next(items) for _ in row]


def entries_of(run: Recording, matrix: Any) -> FlatEntries:
    """Return the entries of a sparse matrix, or all those of anything dense."""
    if not sp.issparse(matrix):
        values = run.call(np.ravel, run.call(np.asarray, operand(run, matrix)))
        return FlatEntries(np.arange(values.size), values)
    keys, places = stored(matrix)
    numbers = _numbers(run, matrix)
    visible = FlatEntries(keys, run.call(operator.getitem, numbers, places))
    if id(matrix) not in run.notes:
        return visible
    _, dropped, numbers_then = run.notes[id(matrix)]
    if numbers.shape != numbers_then.shape or not same_bits(numbers, numbers_then):
        refuse_dropped(run, "a change to the data of a sparse matrix")
    return joined(run, visible, dropped)


def refuse_dropped(run: Recording, what: str) -> None:
    run.refusals.refuse(
        what,
        f"SciPy dropped entries of the matrix that are zero here, but depend on {run.variables}.",
        "Build the matrix from (data, (rows, columns)), which keeps zeros.",
    )


def joined(run: Recording, *parts: FlatEntries) -> FlatEntries:
    values = run.call(np.concatenate, [part.values for part in parts])
    return FlatEntries(np.concatenate([part.keys for part in parts]), values)


def selected(run: Recording, entries: FlatEntries, index: Any) -> FlatEntries:
    return FlatEntries(entries.keys[index], run.call(operator.getitem, entries.values, index))


def summed(run: Recording, places: Any, values: Any, size: int) -> Any:
    total = np.zeros((size, *values.shape[1:]), values.dtype)
    run.call(np.add.at, total, places, values)
    return total


def merged(run: Recording, entries: FlatEntries) -> FlatEntries:
    """Sort entries by key, and add those that have the same."""
    keys, places = np.unique(entries.keys, return_inverse=True)
    return FlatEntries(keys, summed(run, places, entries.values, len(keys)))


def filled(run: Recording, result: Any, entries: FlatEntries) -> Any:
    """Give SciPy's result, sparse or dense, the numbers of these entries."""
    if not has_floats(result.dtype):
        return result
    values = run.call(np.asarray, entries.values, result.dtype)
    if not sp.issparse(result):
        return shaped_like(run, result, summed(run, entries.keys, values, result.size))
    keys, places = stored(result)
    size = len(keys) if result.format in ("lil", "dok") else result.data.size
    if not np.array_equal(keys, entries.keys):
        order = np.argsort(keys, kind="stable")
        found = np.searchsorted(keys[order], entries.keys)
        is_kept = np.append(keys[order], -1)[found] == entries.keys
        places = places[order][found[is_kept]]
        dropped = selected(run, FlatEntries(entries.keys, values), ~is_kept)
        values = run.call(operator.getitem, values, is_kept)
    else:
        dropped = None
    numbers = summed(run, places, values, size)
    _set_numbers(run, result, numbers)
    if dropped is not None and run.slot_of(dropped.values):
        run.notes[id(result)] = result, merged(run, dropped), numbers.copy()
        if result.format != "dok":  # so that no piece takes the stored entries for all of them
            run.notes[id(result.data)] = (result.data,)
    return result


def shaped_like(run: Recording, result: Any, numbers: Any) -> Any:
    """Return numbers in the shape and class of SciPy's dense result."""
    array = run.call(np.reshape, run.call(np.asarray, numbers, result.dtype), result.shape)
    if isinstance(result, np.ndarray):
        return array.view(type(result))
    return run.call(operator.getitem, array, ())


def natively(function: Callable[..., Any], args: Args, keywords: Keywords) -> tuple[Any, list[Any]]:
    """Call SciPy on copies, since it may sort or merge its arguments in place. Return those too."""
    copies = [_copied(arg) for arg in args]
    return function(*copies, **{name: _copied(v) for name, v in keywords.items()}), copies


def _copied(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    return value.copy() if isinstance(value, np.ndarray) or sp.issparse(value) else value


def rearranged(
    run: Recording, function: Callable[..., Any], args: Args, keywords: Keywords, moved: list[int]
) -> FlatEntries:
    """Find the entries of a result that only moves those of some arguments, by numbering them."""
    sources = [np.zeros(1, np.int8)]  # number 0 is an empty place

    def numbered(value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, list | tuple) or getattr(value, "dtype", "") == "O":
            return [numbered(part) for part in value]
        keys, values = merged(run, entries_of(run, value))
        numbers = np.arange(len(keys), dtype=float) + sum(map(len, sources))
        sources.append(values)
        if not sp.issparse(value):
            return numbers.reshape(np.shape(value))[()]
        coordinates = np.unravel_index(keys, value.shape)
        return type(value)(sp.coo_array((numbers, coordinates), shape=value.shape))

    tagged = [numbered(arg) if k in moved else arg for k, arg in enumerate(args)]
    result = function(*tagged, **{k: v for k, v in keywords.items() if k != "dtype"})
    keys, numbers = entries_of(run, tagged[0] if result is None else result)
    origins = numbers.astype(np.intp)
    values = run.call(np.concatenate, sources)
    is_active = np.repeat([bool(run.slot_of(part)) for part in sources], list(map(len, sources)))
    counts = (is_active | (values != 0))[origins]
    return FlatEntries(keys[counts], run.call(operator.getitem, values, origins[counts]))
