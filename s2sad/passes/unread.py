"""Asks a factorisation only for its values, where nothing reads its vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.ir.nodes import Call, Const, Function, variables, walk

# The function that gives the values alone, their place among the results, and what it leaves out.
_VALUES_ALONE: dict[Any, tuple[Any, int, str]] = {
    np.linalg.eigh: (np.linalg.eigvalsh, 0, ""),
    np.linalg.svd: (np.linalg.svdvals, 1, "full_matrices"),
}


def drop_unread_vectors(function: Function) -> bool:
    """That is faster, and the values alone have derivatives where they repeat."""
    operations = [op for region in function.regions for op in walk(region)]
    calls = [op for op in operations if isinstance(op, Call) and op.function in _VALUES_ALONE]
    if not calls:
        return False
    regions = [*function.regions, *(region for op in operations for region in op.regions)]
    read = set(variables(value for op in operations for value in op.operands))
    read.update(variables(value for region in regions for value in region.results))
    for op in calls:
        alone, place, option = _VALUES_ALONE[op.function]
        if op.unpacks and read.intersection(op.results) <= {op.results[place]}:
            op.callee, op.results, op.unpacks = Const(alone), [op.results[place]], False
            op.keywords.pop(option, None)
    return False
