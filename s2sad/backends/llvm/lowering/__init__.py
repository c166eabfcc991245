"""The native forms of calls, one module for each family of functions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from s2sad.backends.llvm.lowering import (
    binning,
    creation,
    elementwise,
    indexing,
    measures,
    overlaps,
    products,
    reductions,
    searching,
    shapes,
    solves,
    sparse,
)
from s2sad.backends.llvm.lowering.site import LOWERINGS, CallSite
from s2sad.backends.llvm.scalars import find_formula
from s2sad.backends.llvm.values import Unsupported
from s2sad.loops.calls import expect
from s2sad.loops.fusion.measures import in_c_order

__all__ = [
    "CallSite",
    "binning",
    "creation",
    "has_lowering",
    "indexing",
    "lower",
    "measures",
    "overlaps",
    "products",
    "reductions",
    "searching",
    "shapes",
    "solves",
    "sparse",
]
_UNPACKED = np.linalg.slogdet, np.nonzero, np.tril_indices, np.triu_indices


def has_lowering(function: Any) -> bool:
    try:
        return function in LOWERINGS or find_formula(function) is not None
    except TypeError:  # it cannot be hashed
        return False


def lower(site: CallSite, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Write a call as native code and return its result, or raise `Unsupported`."""
    function = site.op.function
    if not has_lowering(function) or site.op.unpacks != (function in _UNPACKED):
        raise Unsupported
    if not site.op.results and function not in (*indexing.WRITES, in_c_order, expect):
        raise Unsupported
    lowering, signature = LOWERINGS.get(function) or LOWERINGS[elementwise.ANY_FORMULA]
    try:
        signature.bind(site, *args, **keywords)
    except TypeError:
        raise Unsupported from None
    return lowering(site, *args, **keywords)
