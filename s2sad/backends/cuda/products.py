"""The chain rule's products outside nests, for which the host does not have to wait.

CuPy takes the plain product, with cuBLAS if it is one of matrices. A kernel then computes again
each element that is NaN, with zero times anything as zero.
"""

from __future__ import annotations

import cmath
from functools import cache
from typing import Any

from s2sad.backends.cuda import counterparts
from s2sad.backends.cuda.formulas import PRELUDE, DType, c_type, converted
from s2sad.backends.cuda.launching import raw_kernel
from s2sad.backends.cuda.source import THREADS
from s2sad.runtime.devices import is_on_device

_REPAIR = """
extern "C" __global__ void __launch_bounds__({threads}) repair(
    Index rows, Index columns, Index terms,
    char* a, Index a_row, Index a_term,
    char* b, Index b_term, Index b_column,
    char* c, Index c_row, Index c_column) {{
  Index place = Index(blockIdx.x) * {threads} + threadIdx.x;
  if (place >= rows * columns) return;
  Index i = place / columns, j = place % columns;
  {c}& element = *({c}*)(c + i * c_row + j * c_column);
  if (element == element) return;
  {c} total = {c}();
  for (Index k = 0; k < terms; k++) {{
    {a} x = *({a}*)(a + i * a_row + k * a_term);
    {b} y = *({b}*)(b + k * b_term + j * b_column);
    total = total + chain({x}, {y});
  }}
  element = total;
}}
"""


class ChainProducts:
    """`chain` and `chain_matmul` for one function, with the kernels that they have needed."""

    def __init__(self) -> None:
        self._kernel_for = cache(_repair_kernel)

    def chain(self, a: Any, b: Any) -> Any:
        if any(not is_on_device(x) and x != 0 and cmath.isfinite(x) for x in (a, b)):
            return a * b
        if is_on_device(a) and is_on_device(b) and a.ndim == b.ndim == 0:
            return self._repaired(a * b, a, b)
        return counterparts.chain(a, b)

    def chain_matmul(self, a: Any, b: Any) -> Any:
        if a.ndim > 2 or b.ndim > 2:
            return counterparts.chain_matmul(a, b)
        return self._repaired(a @ b, a, b)

    def _repaired(self, product: Any, a: Any, b: Any) -> Any:
        """Recompute each NaN of a product by a kernel.

        A vector is a row on the left and a column on the right. A number is both.
        """
        if product.size and product.dtype.kind in "fc":
            rows, terms = (1, 1, *a.shape)[-2:]
            columns = product.size // rows
            strides = product.strides if a.ndim == 2 else (0, *product.strides)
            args = (
                *(rows, columns, terms),
                *(a, *(0, 0, *a.strides)[-2:]),
                *(b, *(*b.strides, 0, 0)[:2]),
                *(product, *(*strides, 0)[:2]),
            )
            kernel = self._kernel_for(a.dtype, b.dtype, product.dtype)
            kernel((-(-product.size // THREADS),), (THREADS,), args)
        return product


def _repair_kernel(a: DType, b: DType, c: DType) -> Any:
    types = {"a": c_type(a), "b": c_type(b), "c": c_type(c)}
    text = _REPAIR.format(threads=THREADS, x=converted("x", a, c), y=converted("y", b, c), **types)
    return raw_kernel(PRELUDE + text, "repair")
