"""What a target of code tells the passes on loops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import field
from typing import Any

import numpy as np

from s2sad.analysis.effects import COMPARISONS
from s2sad.analysis.shapes import is_elementwise
from s2sad.analysis.shapes.lengths import InputAxis
from s2sad.ir.nodes import Call, Operation
from s2sad.ir.types import NUMPY_NUMBERS
from s2sad.runtime import chain
from s2sad.support.frozen import frozen
from s2sad.support.switches import enabled

SHORT = 7  # elements of an inner loop that a target is expected to unroll
COSTLY = 12  # what an elementary function costs, in additions
_COSTS: dict[Any, int] = {
    **dict.fromkeys((operator.add, operator.sub, operator.mul, operator.neg, chain), 1),
    **dict.fromkeys((np.add, np.subtract, np.multiply, np.negative, np.square), 1),
    **dict.fromkeys((np.where, np.maximum, np.minimum, np.absolute, abs, np.conjugate), 1),
    **dict.fromkeys((operator.and_, operator.or_, operator.invert, *COMPARISONS), 1),
    **dict.fromkeys((operator.getitem, operator.setitem, *NUMPY_NUMBERS), 1),
    **dict.fromkeys((operator.truediv, np.divide, np.sqrt), 5),
}


_ELEMENTARY = {
    *(getattr(home, name) for home in (math, np) for name in ("exp", "expm1", "log", "log1p")),
    *(getattr(home, name) for home in (math, np) for name in ("sin", "cos", "tanh", "cosh")),
    *(operator.pow, np.power, np.logaddexp),
}


def is_elementary(op: Operation) -> bool:
    """Tell whether an operation is a costly function of numbers, which gains most from vectors."""
    if not isinstance(op, Call) or op.function not in _ELEMENTARY:
        return False
    return cost_of_call(op.function, op.args) >= COSTLY


def worthwhile(size: int) -> int:
    """Return the size from which a pass pays. With no cost model, tests reach it at any size."""
    return size if enabled("cost_model") else 0


def cost_of_call(function: Any, args: Sequence[object]) -> int:
    """Estimate the time that a function of numbers takes, in additions."""
    if function in (operator.pow, np.power) and getattr(args[1], "value", None) in (2, 3):
        return 1
    return _COSTS.get(function, COSTLY)


@frozen(eq=False)
class Strategy:
    """Which operations may become maps, and how those should be cut."""

    computes: Callable[[Call], bool] = is_elementwise  # it can do this call on single elements
    may_assume: Callable[[Call], bool] = lambda op: True  # no check has failed at this line
    kept: Set[Operation] = frozenset()  # loops that it does better as they are
    sizes: Mapping[InputAxis, int] = field(default_factory=dict)  # of the arguments, if known
    tiny: int = 0  # an operation on so few elements stays a call
    vectorises: bool = False  # only innermost loops run at full speed
    is_perfect: bool = False  # statements share all of their loops or none, and reduce alike
