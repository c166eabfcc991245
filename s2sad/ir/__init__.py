"""The intermediate representation: structured SSA, with loops and branches as operations.

These names are the interface for users' passes. The calls that infer types or compile need
stages that come after this one, so they are imported when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from s2sad.ir.nodes import Call, Const, Function, If, Loop, Operation, Region, Value
from s2sad.ir.verifier import InvalidIR, verify

if TYPE_CHECKING:
    from s2sad.compile.user_passes import before_differentiation
    from s2sad.inspect.editing import compile, find, insert, remove, replace, walk
    from s2sad.ir.dot import to_dot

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
    "before_differentiation",
    "compile",
    "find",
    "insert",
    "remove",
    "replace",
    "to_dot",
    "verify",
    "walk",
]
_HOMES = {"to_dot": "s2sad.ir.dot", "before_differentiation": "s2sad.compile.user_passes"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "s2sad.inspect.editing")), name)


def __dir__() -> list[str]:
    return __all__
