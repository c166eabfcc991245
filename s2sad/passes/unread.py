"""Asks a factorisation only for its values, where nothing reads its vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.ir.nodes import Const, Function, all_calls, reads, variables

# The function that gives the values alone, their place among the results, and what it leaves out.
_VALUES_ALONE: dict[Any, tuple[Any, int, str]] = {
    np.linalg.eigh: (np.linalg.eigvalsh, 0, ""),
    np.linalg.svd: (np.linalg.svdvals, 1, "full_matrices"),
}


def drop_unread_vectors(function: Function) -> bool:
    """Replace a factorisation whose vectors are unread by one that gives only its values.

    That is faster, and the values alone have derivatives where they repeat.
    """
    if not (calls := [op for op in all_calls(function) if op.function in _VALUES_ALONE]):
        return False
    read = {v for region in function.regions for op in region.operations for v in reads(op)}
    read.update(variables(value for region in function.regions for value in region.results))
    for op in calls:
        alone, place, option = _VALUES_ALONE[op.function]
        if op.unpacks and read.intersection(op.results) <= {op.results[place]}:
            op.callee, op.results, op.unpacks = Const(alone), [op.results[place]], False
            op.keywords.pop(option, None)
    return False
