"""The intermediate representation: structured SSA, with loops and branches as operations."""

from s2sad.ir.nodes import Call, Const, Function, If, Loop, Operation, Region, Value, walk
from s2sad.ir.verifier import InvalidIR, verify

__all__ = [
    "Call",
    "Const",
    "Function",
    "If",
    "InvalidIR",
    "Loop",
    "Operation",
    "Region",
    "Value",
    "verify",
    "walk",
]
