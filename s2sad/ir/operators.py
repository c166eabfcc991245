"""Python's operators: the one table of them, and the order in which their methods are tried."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Function = Callable[..., Any]


class Operator(NamedTuple):
    """A binary operator: the name of its special method, its symbol, and its ufunc."""

    name: str
    symbol: str
    ufunc: np.ufunc

    @property
    def syntax(self) -> Any:
        """The class of its node in Python's syntax tree."""
        node: Any = ast.parse(f"a {self.symbol} b", mode="eval").body
        return type(node.op if isinstance(node, ast.BinOp) else node.ops[0])


def _by_function(*table: Operator) -> dict[Function, Operator]:
    return {getattr(operator, f"__{each.name}__"): each for each in table}


BINARY = _by_function(
    Operator("add", "+", np.add),
    Operator("sub", "-", np.subtract),
    Operator("mul", "*", np.multiply),
    Operator("matmul", "@", np.matmul),
    Operator("truediv", "/", np.divide),
    Operator("floordiv", "//", np.floor_divide),
    Operator("mod", "%", np.remainder),
    Operator("pow", "**", np.power),
    Operator("lshift", "<<", np.left_shift),
    Operator("rshift", ">>", np.right_shift),
    Operator("and", "&", np.bitwise_and),
    Operator("or", "|", np.bitwise_or),
    Operator("xor", "^", np.bitwise_xor),
)
COMPARISONS = _by_function(
    Operator("lt", "<", np.less),
    Operator("le", "<=", np.less_equal),
    Operator("eq", "==", np.equal),
    Operator("ne", "!=", np.not_equal),
    Operator("ge", ">=", np.greater_equal),
    Operator("gt", ">", np.greater),
)
# Each augmented assignment, with its operator. It writes an array, and rebinds a number.
IN_PLACE = {getattr(operator, f"i{each.name}"): function for function, each in BINARY.items()}
MIRRORED = dict(
    zip(COMPARISONS, (operator.gt, operator.ge, operator.eq, operator.ne, operator.le, operator.lt))
)


def turns(name: str, left: type, right: type) -> list[tuple[str, bool]]:
    """Return the methods that Python tries for `a + b` or its like, and whether each is `b`'s.

    The right operand goes first if its class derives from the left's and has its own reflection.
    """
    forward, reflected = (f"__{name}__", False), (f"__r{name}__", True)
    if left is right:
        return [forward]
    overrides = issubclass(right, left) and _member(right, reflected[0]) is not _member(
        left, reflected[0]
    )
    return [reflected, forward] if overrides else [forward, reflected]


def _member(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
