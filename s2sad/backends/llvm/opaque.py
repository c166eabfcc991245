"""The native forms of the tests of opaque values, which need no call to Python."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from s2sad.backends.llvm.assembly.registers import Reg
from s2sad.backends.llvm.boxing import unbox
from s2sad.backends.llvm.values import Boxed, Number
from s2sad.backends.llvm.variants import Expected
from s2sad.ir.nodes import Call, Const, Value
from s2sad.ir.types import BOOL, Scalar
from s2sad.rules.call_backs import Expectation


def lower(op: Call, evaluate: Callable[[Value], Any], entry: Callable[[Value], Reg]) -> Any:
    """Return the result of a guard or of `is`, or None for any other call.

    On a number of another class the kernel bails out, and its Python form then tells which.
    """
    is_guard = isinstance(op.function, Expectation) and isinstance(op.function.kind, Scalar)
    if not (op.results and (is_guard or op.function in (operator.is_, operator.is_not))):
        return None
    items = [Boxed(entry(arg)) if isinstance(arg, Const) else evaluate(arg) for arg in op.args]
    if not all(isinstance(item, Boxed) for item in items):
        return None
    if is_guard:
        return unbox(items[0].owner, op.results[0], Expected())
    a, b = (item.owner for item in items)
    return Number(BOOL, a.eq(b) if op.function is operator.is_ else a.ne(b))
