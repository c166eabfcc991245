"""What products and solves share: loops serve for small matrices, and NumPy for the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from s2sad.backends.llvm.assembly.code import (
    branches,
    call,
    procedure,
)
from s2sad.backends.llvm.assembly.module import inside
from s2sad.backends.llvm.assembly.registers import ONE, ZERO, Reg
from s2sad.backends.llvm.lowering.site import CallSite
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.transport import merge
from s2sad.backends.llvm.values import (
    Dims,
    Memory,
)


def by_size(
    site: CallSite,
    is_small: Reg,
    dims: Dims,
    by_loops: Callable[[], Any],
    otherwise: Callable[[], Any] | None = None,
) -> Any:
    """Choose between loops and NumPy as the kernel runs. Both give a result of this shape."""

    def by_numpy() -> Any:
        result = site.call_back()
        for length, wanted in zip(() if site.op.unpacks else result.dims, dims):
            checks().require_equal(length, wanted)
        return result

    if is_small.value is not None:
        return by_loops() if is_small.value else (otherwise or by_numpy)()
    arms = []
    for scope, compute in zip(branches(is_small), (by_loops, otherwise or by_numpy)):
        with inside(scope):
            arms.append((scope, compute() if site.op.unpacks else [compute()]))
    merged = merge(site.op.results, arms)
    return merged if site.op.unpacks else merged[0]


def call_routine(name: str, body: Callable[..., Reg | None], result: str, *matrices: Memory) -> Any:
    """Run loops on matrices. Unless they unroll, one copy of the loops serves the whole kernel."""
    name = f"{name}_{''.join(str(matrix.dtype) for matrix in matrices)}"

    def rebuilt(*params: Any) -> Reg | None:
        groups = zip(matrices, (params[k : k + 5] for k in range(0, len(params), 5)))
        return body(
            *(
                Memory(m.dtype, (rows, columns), (down, across), data, m.origin, f"matrix {k}")
                for k, (m, (data, rows, columns, down, across)) in enumerate(groups)
            )
        )

    types = ["ptr", "i64", "i64", "i64", "i64"] * len(matrices)
    procedure(name, result, types, rebuilt, "noinline")
    return call(result, name, *(x for m in matrices for x in (m.address, *m.dims, *m.strides)))


def as_matrix(array: Memory, *, column: bool) -> Memory:
    if len(array.dims) == 2:
        return array
    (length,), (stride,) = array.dims, array.strides
    return (
        array.view((length, ONE), (stride, ZERO))
        if column
        else array.view((ONE, length), (ZERO, stride))
    )
