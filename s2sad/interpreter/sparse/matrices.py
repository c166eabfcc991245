"""SciPy's sparse matrices: construction, arithmetic, indexing and direct solves.

What is not here is followed through SciPy's source, which ends either here or in a refusal.
"""

from __future__ import annotations

import bisect
import inspect
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from s2sad.interpreter.handlers import Args, Handler, Keywords
from s2sad.interpreter.opaque.footprint import Hidden
from s2sad.interpreter.operands import operand
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import name_of
from s2sad.interpreter.sparse.entries import (
    FlatEntries,
    entries_of,
    filled,
    joined,
    merged,
    natively,
    rearranged,
    refuse_dropped,
    selected,
    shaped_like,
    summed,
)
from s2sad.runtime.memory import same_bits
from s2sad.runtime.sparse import FACTORISED, Factorised

# Given SciPy's result and the arguments: the result's entries, or all of a dense result.
Formula = Callable[..., Any]
_METHODS: dict[str, Handler] = {}
_FUNCTIONS: dict[str, Handler] = {}
_PATTERN_QUERIES = frozenset({"shape", "ndim", "nnz", "size", "dtype", "format", "row", "col", "T"})


def handler_for(run: Recording, function: Any, args: Args) -> Handler | None:
    name = function.__name__
    is_method = "." in function.__qualname__
    if is_method and not (args and sp.issparse(args[0])):
        return None
    if handler := (_METHODS if is_method else _FUNCTIONS).get(name):
        return handler
    is_harmless = name in _PATTERN_QUERIES or name.startswith(("is", "_getnnz", "get_shape"))
    if not is_harmless and any(id(arg) in run.notes and sp.issparse(arg) for arg in args):
        refuse_dropped(run, name_of(function))
    return None


def _by_formula(
    formula: Formula, run: Recording, function: Any, args: Args, keywords: Keywords
) -> Any:
    if keywords.get("out") is not None:
        return run.opaque(function, args, keywords, "its rule does not take `out`")
    result, copies = natively(function, args, keywords)
    if result is NotImplemented:
        return result
    if result is copies[0] and not function.__name__.startswith("__i"):
        return args[0]
    if _shares_data(run, result, copies[0], args[0]):
        return result
    in_place = result is None or result is copies[0]
    made = copies[0] if in_place else result
    numbers = formula(run, made, *args, **keywords)
    if not isinstance(numbers, FlatEntries):
        if not sp.issparse(made):
            return shaped_like(run, made, numbers)
        numbers = entries_of(run, numbers)
    made = filled(run, made, numbers)
    if not in_place:
        return made
    run.check_write(args[0])
    args[0].__dict__.update(vars(made))
    run.notes.pop(id(args[0]), None)
    if note := run.notes.pop(id(made), None):
        run.notes[id(args[0])] = args[0], *note[1:]
    return None if result is None else args[0]


def _shares_data(run: Recording, result: Any, copy: Any, original: Any) -> bool:
    """Where SciPy's result uses its argument's own data, as a transpose does, let ours do so."""
    if not sp.issparse(result) or result is copy or id(original) in run.notes:
        return False
    mine, theirs = (x[0] if isinstance(x, tuple) else _data(x) for x in (original, copy))
    shares = (
        isinstance(theirs, np.ndarray)
        and theirs.dtype != object
        and _data(result) is not None
        and (result.data.shape, result.data.dtype) == (theirs.shape, theirs.dtype)
        and np.may_share_memory(result.data, theirs)
        and same_bits(result.data, mine)
    )
    if shares:
        result.data = mine
    return shares


def _data(matrix: Any) -> Any:
    return matrix.data if sp.issparse(matrix) and matrix.format != "dok" else None


def _defines(names: str, table: dict[str, Handler] = _METHODS) -> Callable[[Formula], Formula]:
    def decorate(formula: Formula) -> Formula:
        table.update(dict.fromkeys(names.split(), partial(_by_formula, formula)))
        return formula

    return decorate


@_defines("asformat tocoo tocsr tocsc tobsr todia tolil todok toarray todense copy astype")
@_defines("sum_duplicates sort_indices sorted_indices eliminate_zeros prune reshape")
def _same(run: Recording, result: Any, matrix: Any, *args: Any, **options: Any) -> FlatEntries:
    if options.get("order") == "F" and result.shape != matrix.shape:
        return rearranged(run, type(matrix).reshape, (matrix, *args), options, [0])
    return entries_of(run, matrix)


def _constructed(
    run: Recording, result: Any, source: Any, *args: Any, **options: Any
) -> FlatEntries:
    if not isinstance(source, tuple):
        return entries_of(run, source)
    values = entries_of(run, source[0]).values
    if len(source) == 2 and result.format != "dia":
        coordinates = tuple(np.asarray(axis, np.int64) for axis in source[1])
        return FlatEntries(np.ravel_multi_index(coordinates, result.shape), values)
    numbers = np.arange(1.0, values.size + 1).reshape(np.shape(source[0]))
    keys, origins = entries_of(run, type(result)((numbers, *source[1:]), shape=result.shape))
    return FlatEntries(keys, run.call(operator.getitem, values, origins.astype(np.intp) - 1))


def construct_sparse(run: Recording, cls: type, args: Args, keywords: Keywords) -> Any:
    return _by_formula(_constructed, run, cls, args, keywords)


def _moving(moved: list[int], run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
    def formula(*_: Any, **__: Any) -> FlatEntries:
        return rearranged(run, function, args, keywords, moved)

    return _by_formula(formula, run, function, args, keywords)


for _name in ["transpose", "diagonal", "getrow", "getcol"]:
    _METHODS[_name] = partial(_moving, [0])
for _name in ["hstack", "vstack", "bmat", "block_array", "block_diag", "tril", "triu"]:
    _FUNCTIONS[_name] = partial(_moving, [0])
_METHODS["setdiag"] = partial(_moving, [0, 1])


def _subscript(run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
    """Read or write entries. A single one of a `lil` or `dok` matrix only moves a reference."""
    matrix, key, *value = args
    if value and not sp.issparse(value[0]):
        value = [operand(run, value[0])]
    is_single = (
        matrix.format in ("lil", "dok")
        and id(matrix) not in run.notes
        and isinstance(key, tuple)
        and len(key) == 2
        and all(isinstance(k, int | np.integer) and -n <= k < n for k, n in zip(key, matrix.shape))
        and all(np.isscalar(v) for v in value)
    )
    if not is_single:
        return _moving([0, 2], run, function, (matrix, key, *value), keywords)
    i, j = (int(k) % n for k, n in zip(key, matrix.shape))
    number = partial(run.call, matrix.dtype.type)
    if matrix.format == "dok":
        if not value:
            return number(matrix._dict.get((i, j), 0))
        matrix._dict[i, j] = number(*value)
        return None
    columns, data = matrix.rows[i], matrix.data[i]
    k = bisect.bisect_left(columns, j)
    end = k + 1 if columns[k : k + 1] == [j] else k
    if not value:
        return number(data[k] if end > k else 0)
    columns[k:end], data[k:end] = [j], [number(*value)]
    return None


_METHODS["__getitem__"] = _METHODS["__setitem__"] = _subscript


def _mapped(run: Recording, entries: FlatEntries, function: Any, *others: Any) -> FlatEntries:
    return FlatEntries(entries.keys, run.call(function, entries.values, *others))


def _dense(run: Recording, value: Any) -> Any:
    return run.call(np.asarray, run.call(value.toarray) if sp.issparse(value) else value)


@_defines("__neg__")
def _negated(run: Recording, result: Any, a: Any) -> FlatEntries:
    return _mapped(run, entries_of(run, a), np.negative)


@_defines("conj conjugate")
def _conjugated(run: Recording, result: Any, a: Any, copy: bool = True) -> FlatEntries:
    return _mapped(run, entries_of(run, a), np.conjugate)


def _combined(signs: tuple[int, int], run: Recording, result: Any, *terms: Any) -> Any:
    if not sp.issparse(result):
        parts = [run.call(operator.mul, _dense(run, x), sign) for x, sign in zip(terms, signs)]
        return run.call(operator.add, *parts)
    signed = [(x, sign) for x, sign in zip(terms, signs) if sp.issparse(x)]  # not the 0 of `sum`
    return joined(run, *(_mapped(run, entries_of(run, x), operator.mul, k) for x, k in signed))


_defines("__add__ __radd__")(partial(_combined, (1, 1)))
_defines("__sub__")(partial(_combined, (1, -1)))
_defines("__rsub__")(partial(_combined, (-1, 1)))


def _elementwise(op: Any, run: Recording, result: Any, a: Any, b: Any) -> Any:
    if not sp.issparse(result) or a.shape != result.shape:
        return run.call(op, _dense(run, a), _dense(run, b))
    if not (sp.issparse(b) and b.shape == a.shape):
        entries, other = entries_of(run, a), _dense(run, b)
        index = np.unravel_index(entries.keys, a.shape)
        spread = run.call(np.broadcast_to, other, a.shape)
        return _mapped(run, entries, op, run.call(operator.getitem, spread, index))
    left, right = (merged(run, entries_of(run, x)) for x in (a, b))
    _, in_left, in_right = np.intersect1d(left.keys, right.keys, return_indices=True)
    return _mapped(run, selected(run, left, in_left), op, selected(run, right, in_right).values)


_multiplied = _defines("multiply __imul__")(partial(_elementwise, operator.mul))
_defines("__truediv__ __itruediv__")(partial(_elementwise, operator.truediv))


def _is_number(value: Any) -> bool:
    return not sp.issparse(value) and np.ndim(value) == 0


@_defines("__matmul__ dot")
def _product(run: Recording, result: Any, a: Any, b: Any) -> Any:
    if _is_number(b):
        return _multiplied(run, result, a, b)
    if sp.issparse(a) and sp.issparse(b):
        return _sparse_product(run, a, b)
    if not sp.issparse(a):  # (a @ b).T = b.T @ a.T
        flipped = run.call(b.transpose), run.call(np.transpose, _dense(run, a))
        return run.call(np.transpose, _product(run, result, *flipped))
    keys, values = entries_of(run, a)
    rows, columns = np.divmod(keys, a.shape[-1])
    return _times(run, rows, columns, values, _dense(run, b), a.shape[0] if a.ndim == 2 else 1)


def _times(run: Recording, rows: Any, columns: Any, values: Any, dense: Any, height: int) -> Any:
    gathered = run.call(operator.getitem, dense, columns)
    weights = run.call(np.reshape, values, (-1,) + (1,) * (dense.ndim - 1))
    return summed(run, rows, run.call(operator.mul, weights, gathered), height)


@_defines("__rmatmul__")
def _reflected_product(run: Recording, result: Any, a: Any, b: Any) -> Any:
    return _product(run, result, b, a)


@_defines("__mul__")
def _star(run: Recording, result: Any, a: Any, b: Any) -> Any:
    return (_product if sp.isspmatrix(a) else _multiplied)(run, result, a, b)


@_defines("__rmul__")
def _reflected_star(run: Recording, result: Any, a: Any, b: Any) -> Any:
    is_product = sp.isspmatrix(a) and not _is_number(b)
    return (_reflected_product if is_product else _multiplied)(run, result, a, b)


def _sparse_product(run: Recording, a: Any, b: Any) -> FlatEntries:
    """Pair the entries that meet. Two zeros give neither a value nor a derivative."""
    inner, width = a.shape[-1], b.shape[1] if b.ndim == 2 else 1
    left, right = (merged(run, entries_of(run, x)) for x in (a, b))

    def pairs(left: FlatEntries, right: FlatEntries) -> FlatEntries:
        rows, middle = np.divmod(left.keys, inner)
        first, last = (np.searchsorted(right.keys, (middle + k) * width) for k in (0, 1))
        counts = last - first
        i = np.repeat(np.arange(len(counts)), counts)
        j = np.arange(len(i)) + (last - np.cumsum(counts))[i]
        factors = selected(run, left, i).values, selected(run, right, j).values
        return FlatEntries(
            rows[i] * width + right.keys[j] % width, run.call(operator.mul, *factors)
        )

    is_zero = left.values == 0
    of_zeros = pairs(selected(run, left, is_zero), selected(run, right, right.values != 0))
    return joined(run, pairs(selected(run, left, ~is_zero), right), of_zeros)


@_defines("kron", _FUNCTIONS)
def _kronecker(run: Recording, result: Any, a: Any, b: Any, format: Any = None) -> FlatEntries:
    left, right = entries_of(run, a), entries_of(run, b)
    (height, width), columns = (1, *np.shape(b))[-2:], np.shape(a)[-1]
    (i, j), (k, m) = np.divmod(left.keys[:, None], columns), np.divmod(right.keys, width)
    keys = (i * height + k) * result.shape[-1] + j * width + m
    values = run.call(np.outer, left.values, right.values)
    return FlatEntries(keys.ravel(), run.call(np.ravel, values))


@_defines("sum")
def _total(
    run: Recording, result: Any, a: Any, axis: Any = None, *_: Any, **__: Any
) -> FlatEntries:
    keys, values = entries_of(run, a)
    if result.size == 1:
        return FlatEntries(np.zeros_like(keys), values)
    return FlatEntries(np.divmod(keys, a.shape[1])[1 - np.ravel(axis)[0] % 2], values)


@_defines("mean")
def _mean(run: Recording, result: Any, a: Any, *args: Any, **options: Any) -> FlatEntries:
    count = int(np.prod(a.shape)) // result.size
    return _mapped(run, _total(run, result, a, *args, **options), operator.truediv, count)


class Factors(partial[Any]):
    """SuperLU's `solve` as a rule is given it: a constant, since the entries go beside it."""

    solve = partial.__call__


def _solved(run: Recording, factors: Any, entries: FlatEntries, b: Any, trans: str) -> Any:
    """Solve with the factors of a matrix. Its entries are needed only if they are active."""
    from s2sad.rules.scipy.sparse.solves import solve_sparse

    rows, columns = np.divmod(entries.keys, factors.shape[0])
    return run.call(
        solve_sparse, entries.values, rows, columns, _dense(run, b), trans, Factors(factors.solve)
    )


def solve_factorised(run: Recording, factors: Any, b: Any, trans: str = "N") -> Any:
    if not run.reaches_active(factors, b):
        return factors.solve(b, trans)
    if type(note := run.notes.get(id(factors))) is Hidden:  # as those of `spilu` are
        run.refuse_call(factors.solve, (b,), {}, "its factors were made by code with no rule")
    entries = note[1] if note else FlatEntries(np.zeros(0, int), np.zeros(0))
    return _solved(run, factors, entries, b, trans)


def _factorise(run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
    factors, _ = natively(function, args, keywords)
    entries = merged(run, entries_of(run, [*args, keywords.get("A")][0]))
    behind = Factorised(entries.values, *np.divmod(entries.keys, factors.shape[0]))
    run.notes[id(factors)], FACTORISED[id(factors)] = (factors, entries, behind), behind
    return factors


_FUNCTIONS["splu"] = _factorise


def _direct_solve(run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
    """Solve by `splu`. SciPy's own call keeps no factors, and serves only for an unusual form."""
    from scipy.sparse.linalg import splu

    given = inspect.signature(function).bind(*args, **keywords).arguments
    a, b = given["A"], given["b"]
    is_usual = (
        getattr(a, "format", None) in ("csr", "csc")
        and type(b) is np.ndarray
        and a.shape == b.shape * 2
        and a.dtype == b.dtype == float
    )
    result = None if is_usual else natively(function, args, keywords)[0]
    dtype = b.dtype if result is None else result.dtype
    try:
        factors = splu(sp.csc_array(a, dtype=dtype, copy=True), given.get("permc_spec"))
    except RuntimeError:
        x = None
    else:
        right = run.call(np.asarray, _dense(run, b), dtype)
        x = _solved(run, factors, entries_of(run, a), right, "N")
    if x is None or not np.isfinite(x).all():
        run.refusals.refuse(
            name_of(function), "The matrix is singular.", "Fix the degrees of freedom left."
        )
    return x if result is None else filled(run, result, entries_of(run, x))


_FUNCTIONS["spsolve"] = _direct_solve
_FUNCTIONS["factorized"] = lambda run, function, args, keywords: (
    _factorise(run, function.__globals__["splu"], args, keywords).solve
)
