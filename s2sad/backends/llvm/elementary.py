"""Elementary functions of a real register: an instruction, inlined vector code, or a call of C."""

from __future__ import annotations

from s2sad.backends.llvm import vector_math
from s2sad.backends.llvm.assembly import jit
from s2sad.backends.llvm.assembly.code import call, intrinsic
from s2sad.backends.llvm.assembly.module import module
from s2sad.backends.llvm.assembly.registers import Reg
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.open_loops import open_loops
from s2sad.support.switches import enabled

_INSTRUCTIONS = {"sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign"}
_FOR_SCALARS = {"exp", "log", "log1p", "tanh"}  # these cost little more than C's in a scalar loop
_FOR_LOOPS = {"cosh", "hypot"}  # and these cost less


def _is_inlined(name: str) -> bool:
    """Tell whether a function is written as inline code here, or as a call of C.

    Arrays of every size get the same code, so that a value that is recomputed is the same.
    """
    is_wanted = module().is_array_code or (open_loops().inlines_math and name in _FOR_SCALARS)
    is_wanted = is_wanted or (name in _FOR_LOOPS and open_loops().depth > 0)
    if not is_wanted or name not in vector_math.FUNCTIONS:
        return False
    is_accurate = name not in ("sin", "cos") or assumptions().assumes("angles")
    return is_accurate and jit.has_fused_multiply_add() and enabled("vector_math")


def elementary(name: str, x: Reg, *rest: Reg) -> Reg:
    """Compute the function that has this name in C."""
    if name in _INSTRUCTIONS:
        result: Reg = intrinsic(name, x, *rest)
    elif _is_inlined(name):
        doubles = (operand.cast("fpext", "double") for operand in (x, *rest))
        result = vector_math.FUNCTIONS[name](*doubles).cast("fptrunc", x.type)
    else:
        result = call(x.type, f"{name}f" if x.type == "float" else name, x, *rest, is_pure=True)
    return result
