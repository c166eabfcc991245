"""Linear systems, inverses, determinants and Cholesky factors, of matrices and of stacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from s2sad.backends.llvm import arithmetic
from s2sad.backends.llvm.arithmetic import choose, convert
from s2sad.backends.llvm.assembly.code import Variable, loop, when
from s2sad.backends.llvm.assembly.registers import FALSE, TRUE, ZERO, Reg, constant
from s2sad.backends.llvm.elementary import elementary
from s2sad.backends.llvm.linalg import factors, tiny, triangular
from s2sad.backends.llvm.linalg.routines import part, transposed
from s2sad.backends.llvm.loops import Accumulator, each_index, is_unrolled
from s2sad.backends.llvm.lowering.matrices import (
    by_size,
    each_matrix,
    in_dtype,
    stack_shape,
    with_axis,
)
from s2sad.backends.llvm.lowering.site import CallSite, known, lowers, tensor
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import (
    Dims,
    Memory,
    Number,
    Unsupported,
    element_type,
    literal,
    size_of,
    whole,
)
from s2sad.ir.nodes import Value
from s2sad.ir.types import BOOL, Scalar
from s2sad.rules.scipy.kernels import substitute
from s2sad.support.switches import enabled

_LARGEST_ORDER = 512  # of a matrix that is factorised here; LAPACK's threads then start to pay
_LARGEST_SHARED = 2048  # likewise, if several solves share its factors
_SMALL_ORDER = 12  # up to which a matrix is not tested for being triangular


def _square(site: CallSite, a: Any) -> Memory:
    if len(tensor(a).dims) < 2 or site.dtype.kind not in "fc":
        raise Unsupported
    checks().require_equal(*a.dims[-2:])
    return in_dtype(site, a, site.dtype)


def _is_tiny(*matrices: Memory) -> bool:
    return all(is_unrolled(matrix.dims[-2:]) for matrix in matrices)


def _copy(source: Memory | None, target: Memory) -> None:
    """Fill a matrix from another or, if there is none, with the identity."""
    for i, j in each_index(target.dims):
        number = source[i, j] if source else Number(BOOL, i.eq(j))
        target[i, j] = convert(number, element_type(target.dtype))


def _scratch(a: Memory) -> Memory:
    return allocator().allocate(a.dtype, a.dims[-2:], Value())


def _by_order(
    site: CallSite, a: Memory, dims: Dims, natively: Callable[[], Any], is_cheap: Reg = FALSE
) -> Any:
    order = a.dims[-1]
    site.poller.spend(size_of((*a.dims, order)))
    is_native = (
        TRUE if _is_tiny(a) else (order <= _LARGEST_ORDER) & constant("i1", enabled("tiles"))
    )
    return by_size(site, is_native | is_cheap, dims, natively)


def _solve(site: CallSite, a: Memory, x: Memory) -> None:
    """Solve in place of `x`. A singular matrix is left to NumPy, which raises."""
    if _is_tiny(a, x):
        _copy(a, work := _scratch(a))
        return checks().require(tiny.eliminate(work, x)[0])
    is_solved = Variable(FALSE)
    if (is_large := a.dims[0] > _SMALL_ORDER).value is not False and enabled("triangular"):
        with when(is_large):
            is_solved.set(triangular.solve_if_triangular(a, x))
    with when(~is_solved.get()):
        (site.solve_by_factors or _solve_once)(a, x)


def _solve_once(a: Memory, x: Memory) -> None:
    checks().require(factors.lu(a, work := _scratch(a), x).ne(0))
    triangular.substitute(work, x, TRUE, TRUE)
    triangular.substitute(work, x, FALSE, FALSE)


def _solutions(
    site: CallSite, a: Memory, b: Memory | None, solve: Callable[[Memory, Memory], None]
) -> Callable[[], Memory]:
    """Return what makes the result and has `solve` overwrite each matrix of `b` in it."""
    is_vector = b is not None and len(b.dims) == 1
    right = with_axis(b, -1) if b and is_vector else b or a
    checks().require_equal(right.dims[-2], a.dims[-1])
    shape = stack_shape(site, a, right)

    def natively() -> Memory:
        made = allocator().allocate(site.dtype, _result_shape(site, a, b), site.result)
        out = with_axis(made, -1) if is_vector else made
        for matrix, given, x in each_matrix(shape, a, right, out):
            _copy(b and given, x)
            solve(matrix, x)
        return made

    return natively


def _result_shape(site: CallSite, a: Memory, b: Memory | None) -> Dims:
    if b is None or len(b.dims) == 1:
        return a.dims if b is None else a.dims[:-1]
    return *stack_shape(site, a, b), *b.dims[-2:]


def _right_side(b: Any) -> Memory:
    if not tensor(b).dims:
        raise Unsupported
    return tensor(b)


def _solve_all(site: CallSite, a: Memory, b: Memory | None) -> Any:
    is_cheap = a.dims[0] <= _LARGEST_SHARED if site.solve_by_factors else FALSE
    if b is not None and (len(a.dims), len(b.dims)) == (2, 1):
        is_cheap |= _is_large_triangle(a)
    natively = _solutions(site, a, b, partial(_solve, site))
    return _by_order(site, a, _result_shape(site, a, b), natively, is_cheap)


def _is_large_triangle(a: Memory) -> Reg:
    """NumPy has no triangular solve, so programs pass it factors, of any order."""
    if (is_large := a.dims[0] > _LARGEST_ORDER).value is False or not enabled("triangular"):
        return FALSE
    found = Variable(FALSE)
    with when(is_large):
        found.set(triangular.is_triangular(a))
    result: Reg = found.get()
    return result


@lowers(np.linalg.solve)
def solve(site: CallSite, a: Any, b: Any) -> Any:
    return _solve_all(site, _square(site, a), _right_side(b))


@lowers(np.linalg.inv)
def inverse(site: CallSite, a: Any) -> Any:
    return _solve_all(site, _square(site, a), None)


@lowers(substitute)
def solve_triangular(site: CallSite, a: Any, b: Any, lower: Any, unit: Any) -> Any:
    is_lower, is_unit = bool(known(lower)), bool(known(unit))
    if len(tensor(a).dims) != 2 or len(tensor(b).dims) > 2:
        raise Unsupported
    a, b = _square(site, a), _right_side(b)

    def by_substitution(t: Memory, x: Memory) -> None:
        if _is_tiny(t, x):
            checks().require(tiny.substitute(t, x, is_lower, is_unit))
        else:
            flags = constant("i1", is_lower), constant("i1", is_unit)
            checks().require(triangular.substitute(t, x, *flags))

    return _by_order(site, a, b.dims, _solutions(site, a, b, by_substitution))


def _determinant(a: Memory, work: Memory) -> list[Number]:
    type = element_type(a.dtype)
    if _is_tiny(a):
        _copy(a, work)
        return [tiny.eliminate(work, part(work, None, (ZERO, ZERO)))[1]]
    sign, logarithm = _sign_and_logarithm(a, work)
    size = Number(logarithm.type, elementary("exp", logarithm.real))  # as NumPy does
    return [arithmetic.multiply(sign, convert(size, type))]


def _sign_and_logarithm(a: Memory, work: Memory) -> list[Number]:
    type, real = element_type(a.dtype), element_type(np.finfo(a.dtype).dtype)
    if _is_tiny(a):
        _copy(a, work)
        is_regular, _, is_odd = tiny.eliminate(work, part(work, None, (ZERO, ZERO)))
        first = choose(is_odd, literal(-1, type), literal(1, type))
    else:
        permutation = factors.lu(a, work, part(work, None, (ZERO, ZERO)))
        is_regular, first = permutation.ne(0), convert(whole(permutation), type)
    sign, total = Accumulator(first), Variable(literal(0, real).real)
    for k in loop(a.dims[0], unroll=_is_tiny(a)):
        pivot = work[k, k]
        size = (
            elementary("fabs", pivot.real)
            if pivot.imag is None
            else elementary("hypot", *pivot.parts)
        )
        sign.set(arithmetic.multiply(sign.get(), pivot.like(*(x / size for x in pivot.parts))))
        total.set(total.get() + elementary("log", size))
    return [
        choose(is_regular, sign.get(), literal(0, type)),
        choose(is_regular, Number(real, total.get()), literal(-np.inf, real)),
    ]


def _numbers_of(
    site: CallSite, a: Any, measure: Callable[[Memory, Memory], Sequence[Number]]
) -> Any:
    """Write a call that gives some numbers for each matrix."""
    a = _square(site, a)
    shape, results = stack_shape(site, a), site.op.results

    def natively() -> Any:
        work = _scratch(a)
        if isinstance(results[0].type, Scalar):
            found: Sequence[Any] = measure(a, work)
        else:
            found = [allocator().allocate(v.type.dtype, shape, v) for v in results]  # type: ignore[union-attr]
            cells = [with_axis(with_axis(array, -1), -1) for array in found]
            for matrix, *targets in each_matrix(shape, a, *cells):
                for target, number in zip(targets, measure(matrix, work)):
                    target[ZERO, ZERO] = number
        return found if site.op.unpacks else found[0]

    return _by_order(site, a, shape, natively)


@lowers(np.linalg.det)
def determinant(site: CallSite, a: Any) -> Any:
    return _numbers_of(site, a, _determinant)


@lowers(np.linalg.slogdet)
def sign_and_log_determinant(site: CallSite, a: Any) -> Any:
    return _numbers_of(site, a, _sign_and_logarithm)


@lowers(np.linalg.cholesky)
def cholesky(site: CallSite, a: Any, /, *, upper: Any = None) -> Any:
    is_upper, a = known(upper), _square(site, a)
    shape = stack_shape(site, a)
    factorise: Any = tiny.cholesky if _is_tiny(a) and a.dtype.kind == "f" else factors.cholesky

    def natively() -> Memory:
        made = allocator().allocate(site.dtype, a.dims, site.result)
        work = _scratch(a) if is_upper else None
        for matrix, factor in each_matrix(shape, a, made):
            checks().require(factorise(transposed(matrix) if work else matrix, work or factor))
            if work:
                _copy(transposed(work), factor)
        return made

    return _by_order(site, a, a.dims, natively)
