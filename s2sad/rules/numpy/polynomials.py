"""`np.roots`, `np.poly` and `np.poly1d`, whose source drops zero coefficients and their slopes."""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Instance,
    Option,
    as_array,
    cast,
    derivative_order,
    held,
    inexact,
    source_of,
    unsupported,
)
from s2sad.rules.definitions import defines, follow, is_partial, known, stored
from s2sad.rules.directives import variation
from s2sad.rules.numpy.eigenvectors import matching
from s2sad.rules.registry import Function, composite
from s2sad.rules.samples import positive, real, signed

follow("numpy.lib._polynomial_impl", "numpy.polynomial._polybase", "numpy.polynomial.polyutils")
for _basis in "polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e":
    follow(f"numpy.polynomial.{_basis}")

LARGEST = 32  # the order up to which a characteristic polynomial is tried by a recurrence


def _leading_zeros(p: Array) -> int:
    return int(np.argmax(np.append(p != 0, True)))


def _finite_factor(p: Array, count: int) -> Array:
    """Return the factor of a polynomial that has its finite roots, given so many leading zeros.

    Each pass reduces the leading terms by that factor, and makes one more order exact.
    """
    factor = p[count:]
    for _ in range(derivative_order() if count else 0):
        rest = np.concatenate((p[:count], np.zeros_like(factor)))
        for k in range(count + 1):
            rest[k : k + len(factor)] -= rest[k] / factor[0] * factor
        factor = p[count:] + rest[count:]
    return factor


@composite(np.roots, examples=[(signed(4),), ([0, positive(), -3, signed(), 0],)])
def roots(p: Array) -> Array:
    found, p = held(np.roots, p), inexact(np.atleast_1d(p))
    if len(found) == 0:
        return found
    factor = _finite_factor(p, held(_leading_zeros, p))
    companion = np.eye(len(found), k=-1, dtype=p.dtype)
    companion[0] = -factor[1:] / factor[0]
    values = np.linalg.eigvals(companion)
    if not np.iscomplexobj(p) and not held(np.any, np.imag(values)):
        values = np.real(values)  # from NumPy 2.5, eigenvalues are always complex
    if np.iscomplexobj(values) != np.iscomplexobj(found):  # rounding split a multiple root anew
        unsupported("np.roots at a multiple root")
    return cast(values[held(matching, values, found)], found.dtype)


def _by_traces(a: Array) -> Array:
    """Return the characteristic polynomial by the recurrence of Faddeev and LeVerrier."""
    identity = np.eye(len(a), dtype=a.dtype)
    coefficients, product = [np.trace(identity[:1, :1])], a
    for k in range(1, len(a) + 1):
        coefficients.append(-np.trace(product) / k)
        product = a @ (product + coefficients[-1] * identity)
    return np.array(coefficients)


def _is_accurate(a: Array, found: Array) -> bool:
    """Tell whether the recurrence gives NumPy's coefficients.

    The recurrence cancels if the eigenvalues are many, or of very different sizes.
    """
    if len(a) > LARGEST:
        return False
    s = np.linalg.svdvals(a)
    bounds = s[0] * np.append(0, np.poly(-s)[:-1])  # what a change of the matrix's own size can do
    return bool(np.all(np.abs(_by_traces(a) - found) <= 1e4 * np.finfo(a.dtype).eps * bounds))


@composite(np.poly, examples=[(signed(3, 3),), (signed(3),)])
def poly(seq_of_zeros: Array) -> Array:
    """A characteristic polynomial is smooth, even where the eigenvalues are not."""
    a = np.atleast_1d(seq_of_zeros)
    if a.ndim == 2:
        found, a = held(np.poly, a), inexact(a)
        if np.iscomplexobj(found) == np.iscomplexobj(a) and held(_is_accurate, a, found):
            return found + cast(variation(_by_traces(a)), found.dtype)
    return held(source_of, np.poly._implementation)(a)  # type: ignore[attr-defined]


# A `poly1d` holds just what a plain call gives it. The leading zeros that it dropped are kept here,
# by the identity of its coefficients, for the methods that make numbers or polynomials of it.
_dropped: dict[int, Array] = {}
_is_whole = ContextVar("is_whole", default=False)  # whether one of those methods is running


def _trim(p: Any) -> None:
    whole = vars(p)["coeffs"]
    if count := min(held(_leading_zeros, whole), len(whole) - 1):
        kept = vars(p)["coeffs"] = whole[count:] if held(np.any, whole) else whole[count:].copy()
        _dropped[id(kept)] = whole[:count].copy()
        held(weakref.finalize, kept, _dropped.pop, id(kept))


_LINE = np.poly1d([2.0, 1.0])
_READ = vars(np.poly1d)["_coeffs"].fget


@composite(np.poly1d.__init__, examples=[(np.poly1d([1]), [0, signed(), signed()])])
def initialise(self: Instance, c_or_r: Instance, r: bool = False, variable: Option = None) -> None:
    if isinstance(c_or_r, np.poly1d) or r or np.ndim(c_or_r) > 1 or np.size(c_or_r) == 0:
        held(source_of, np.poly1d.__init__)(self, c_or_r, r, variable)
    else:
        self._coeffs, self._variable = np.atleast_1d(c_or_r), "x" if variable is None else variable
        if not _is_whole.get():
            _trim(self)


@composite(_READ, examples=[(_LINE,)])
def coefficients(self: Instance) -> Array:
    kept = vars(self)["coeffs"]
    if (zeros := _dropped.get(id(kept))) is None:
        return kept
    if _is_whole.get():
        return np.concatenate((zeros, kept))
    np.trim_zeros(zeros)  # other code goes without them, so its tests tie as in NumPy's source
    return kept


def _has_dropped_zeros(p: Any) -> bool:
    return id(vars(p)["coeffs"]) in _dropped


@defines(np.poly1d.__init__)
def kept_whole(self: Instance, c_or_r: Instance) -> None:
    """Keep the coefficients untrimmed. Only a call reads them, and gets the same finite values."""
    if np.ndim(c_or_r) != 1:
        unsupported("np.poly1d of anything but a vector")
    self._whole = as_array(c_or_r)


@defines(np.poly1d.__call__)
def value_at(self: Instance, val: Array) -> Array:
    if is_partial(self):
        return np.polyval(self._whole, val)
    if known(_has_dropped_zeros, self):
        unsupported("a polynomial whose leading zeros are differentiated")
    return np.polyval(stored(self, "coeffs"), val)


def _register_whole(method: Function, *args: Any) -> None:
    source = source_of(method)

    @composite(method, examples=[(_LINE, *args)])
    def definition(*args: Instance, **keywords: Instance) -> Any:
        token = _is_whole.set(True)
        try:
            result = source(*args, **keywords)
        finally:
            _is_whole.reset(token)
        if isinstance(result, np.poly1d) and not _is_whole.get():
            _trim(result)
        return result


for name in "call", "add", "radd", "sub", "rsub", "mul", "rmul":
    _register_whole(vars(np.poly1d)[f"__{name}__"], real(signed()))
for name in "__neg__", "deriv", "integ":
    _register_whole(vars(np.poly1d)[name])
_register_whole(np.poly1d.__pow__, 2)
