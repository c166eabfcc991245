"""`scipy.linalg`: what the rules of NumPy's factorisations cover, and special matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    as_array,
    conj,
    dagger,
    flattened,
    held,
    inexact,
    unsupported,
)
from s2sad.rules.numpy.eigenvectors import matching
from s2sad.rules.numpy.linalg import from_triangle
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import real, signed
from s2sad.rules.scipy.implicit import estimate
from s2sad.rules.scipy.kernels import substitute
from s2sad.rules.scipy.linalg import DEFINITE, SQUARE, checked, require_unbatched


def _aligned(v: Array, reference: Array) -> Array:
    """Give each column the sign or phase that SciPy's own routine chose."""
    phases = held(np.sign, np.sum(conj(v) * reference, axis=-2, keepdims=True))
    return v * np.where(phases == 0, 1, phases)  # at a repeated value the two may be orthogonal


@composite(
    linalg.eigh,
    examples=[
        (real(signed(3, 3)),),
        example(real(signed(3, 3)), real(DEFINITE), lower=False, subset_by_index=[0, 1]),
        example(real(signed(3, 3)), subset_by_value=[0, 10]),
    ],
)
def eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    subset_by_index: Option = None,
    subset_by_value: Option = None,
    driver: Option = None,
    **options: Option,
) -> Any:
    if type != 1:
        unsupported("scipy.linalg.eigh with type=")
    standard = from_triangle(checked(a, options), lower)
    if b is not None:
        require_unbatched(a, b)
        low = np.linalg.cholesky(from_triangle(checked(b, options), lower))
        standard = substitute(low, dagger(substitute(low, standard, True, False)), True, False)
    kept, subset = slice(None), {"subset_by_index": subset_by_index}
    if subset_by_index is not None:
        kept = slice(subset_by_index[0], subset_by_index[1] + 1)
    if subset_by_value is not None:
        require_unbatched(a)
        subset["subset_by_value"] = subset_by_value
        spectrum, (start, stop) = held(np.linalg.eigvalsh, standard), subset_by_value
        kept = slice(np.sum(spectrum <= start), np.sum(spectrum <= stop))
    if eigvals_only:
        return np.linalg.eigvalsh(standard)[..., kept]
    w, v = np.linalg.eigh(standard)
    chosen = held(linalg.eigh, a, b, lower=lower, driver=driver, **subset)[1]
    v = _aligned(v[..., kept], chosen if b is None else dagger(low) @ chosen)
    return w[..., kept], v if b is None else substitute(dagger(low), v, False, False)


@composite(linalg.eigvalsh, examples=[(signed(3, 3), DEFINITE)])
def eigvalsh(a: Array, b: Array = None, **options: Option) -> Array:
    return eigh(a, b, eigvals_only=True, **options)


def _generalised(a: Array, b: Array, options: dict[str, Any]) -> Pair:
    require_unbatched(a, b)
    wanted = held(linalg.eigvals, a, b)
    if not np.all(np.isfinite(wanted)):
        unsupported("a generalised eigenproblem whose second matrix is singular")
    w, v = np.linalg.eig(np.linalg.solve(checked(b, options), checked(a, options)))
    order = held(matching, w, wanted)
    return w[order], v[:, order]


@composite(linalg.eigvals, examples=[(signed(3, 3),), (signed(3, 3), SQUARE)])
def eigvals(
    a: Array, b: Array = None, *, homogeneous_eigvals: bool = False, **options: Option
) -> Array:
    if homogeneous_eigvals:
        unsupported("scipy.linalg.eigvals with homogeneous_eigvals=")
    w = np.linalg.eigvals(checked(a, options)) if b is None else _generalised(a, b, options)[0]
    return w + 0j


@composite(
    linalg.eig,
    examples=[
        (real(signed(3, 3)),),
        (np.diag([1, 2, 3]), real(DEFINITE)),
        *[(real(signed(3, 3)), None, left, not left) for left in (True, False)],
        (real(DEFINITE), None, True),
        (real(signed(3, 3)), None, False, False),
    ],
)
def eig(
    a: Array,
    b: Array = None,
    left: bool = False,
    right: bool = True,
    *,
    homogeneous_eigvals: bool = False,
    **options: Option,
) -> Any:
    if homogeneous_eigvals or (left and b is not None):
        unsupported("scipy.linalg.eig with homogeneous_eigvals=, or with both left= and b")
    if not (left or right):
        return eigvals(a, b, **options)
    w, v = _right_pairs(a, b, options)
    if not left:
        return w, v
    return (w, _left_vectors(a, options), v) if right else (w, _left_vectors(a, options))


def _left_vectors(a: Array, options: dict[str, Any]) -> Array:
    """Return the left eigenvectors, which are the right ones of the conjugate transpose."""
    require_unbatched(a)
    w, v = np.linalg.eig(dagger(checked(a, options)))
    wanted, chosen = held(linalg.eig, a, left=True, right=False)
    v = _aligned(v[:, held(matching, conj(w), wanted)], chosen)
    return v if np.iscomplexobj(chosen) else np.real(v)


def _right_pairs(a: Array, b: Array, options: dict[str, Any]) -> Pair:
    w, v = np.linalg.eig(checked(a, options)) if b is None else _generalised(a, b, options)
    chosen = held(linalg.eig, a, b)[1]
    if not np.iscomplexobj(chosen):  # NumPy's are complex regardless, from 2.5
        return w + 0j, np.real(_aligned(v, chosen))
    return w + 0j, _aligned(v, chosen) if b is None else estimate(chosen, w)  # another phase


@composite(linalg.svd, examples=[(real(signed(3, 2)),), (signed(3, 2), False, False)])
def svd(a: Array, full_matrices: bool = True, compute_uv: Option = True, **options: Option) -> Any:
    if options.get("lapack_driver", "gesdd") != "gesdd" and compute_uv:
        unsupported("the vectors of scipy.linalg.svd with another driver")
    result = np.linalg.svd(checked(a, options), full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


@composite(linalg.svdvals, examples=[(signed(3, 2),)])
def svdvals(a: Array, **options: Option) -> Array:
    return np.linalg.svdvals(checked(a, options))


@composite(
    linalg.qr,
    examples=[
        *[example(real(signed(3, 2)), mode=m) for m in ("full", "economic", "r")],
        example(real(signed(4, 3)), mode="economic", pivoting=True),
    ],
)
def qr(
    a: Array, *, lwork: Option = None, mode: str = "full", pivoting: bool = False, **options: Option
) -> Any:
    if mode not in ("full", "economic", "r"):
        unsupported(f"scipy.linalg.qr with mode={mode!r}")
    if pivoting:
        require_unbatched(a)
        order = held(linalg.qr, a, mode="r", pivoting=True)[1]
        return *qr(as_array(a)[:, order], mode=mode, **options), order
    q, r = np.linalg.qr(checked(a, options), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@composite(linalg.pinv, examples=[(signed(4, 2),), example(SQUARE, atol=1, return_rank=True)])
def pinv(
    a: Array,
    *,
    atol: Option = None,
    rtol: Option = None,
    return_rank: bool = False,
    **options: Option,
) -> Any:
    a = checked(a, options)
    if atol is None and not return_rank:
        return np.linalg.pinv(a, rtol=rtol)
    require_unbatched(a)
    rank = held(linalg.pinv, a, atol=atol, rtol=rtol, return_rank=True)[1]
    s = np.append(held(np.linalg.svdvals, a), 0)
    between = (s[rank - 1] + s[rank]) / (2 * s[0]) if rank else 2.0
    inverse = np.linalg.pinv(a, rtol=float(between))
    return (inverse, rank) if return_rank else inverse


# From SciPy 1.18 residuals are an array of the solution's dtype, and integers count as doubles.
_IS_BATCHED = isinstance(linalg.lstsq(np.eye(2, 1), np.ones(2))[1], np.ndarray)


@composite(linalg.lstsq, examples=[(signed(4, 2), signed(4)), (signed(2, 3), signed(2, 2))])
def lstsq(a: Array, b: Array, cond: Option = None, **options: Option) -> Any:
    require_unbatched(a, b)
    if _IS_BATCHED:
        a, b = inexact(as_array(a)), inexact(as_array(b))
    x, residuals, rank, s = np.linalg.lstsq(checked(a, options), checked(b, options), cond or -1)
    if len(residuals) == 0:
        return x, np.zeros(0, x.dtype), int(rank), s
    if _IS_BATCHED:
        return x, np.reshape(residuals.astype(x.dtype), x.shape[1:]), int(rank), s
    return x, residuals[0] if x.ndim == 1 else residuals, int(rank), s


@composite(linalg.block_diag, examples=[(signed(2, 3), signed(2), signed())])
def block_diag(*arrs: Array) -> Array:
    require_unbatched(*arrs)
    blocks = [np.atleast_2d(a) for a in arrs] or [np.zeros((1, 0))]
    shape = sum([a.shape[0] for a in blocks]), sum([a.shape[1] for a in blocks])
    matrix, i, j = np.zeros(shape, np.result_type(*blocks)), 0, 0
    for a in blocks:
        matrix[i : i + a.shape[0], j : j + a.shape[1]] = a
        i, j = i + a.shape[0], j + a.shape[1]
    return matrix


def _vector(c: Array) -> Array:
    require_unbatched(as_array(c)[None])
    return flattened(c)


@composite(linalg.toeplitz, examples=[(signed(3), signed(4)), (signed(3),)])
def toeplitz(c: Array, r: Array = None) -> Array:
    c, r = _vector(c), conj(_vector(c)) if r is None else _vector(r)
    return np.concatenate((c, r[:0:-1]))[np.arange(len(c))[:, None] - np.arange(len(r))]


@composite(linalg.circulant, examples=[(signed(3),)])
def circulant(c: Array) -> Array:
    return _vector(c)[np.arange(len(c))[:, None] - np.arange(len(c))]


@composite(linalg.hankel, examples=[(signed(3), signed(4)), (signed(3),)])
def hankel(c: Array, r: Array = None) -> Array:
    c, r = _vector(c), np.zeros_like(_vector(c)) if r is None else _vector(r)
    return np.concatenate((c, r[1:]))[np.arange(len(c))[:, None] + np.arange(len(r))]
