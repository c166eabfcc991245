"""The built-in `sum`, which from Python 3.12 compensates for rounding among Python's own numbers.

Its running total is the plain one, and carries the derivative. What each addition rounds away is
kept apart as a constant, and is added at the end, or before the first term of another class.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import Scalar
from s2sad.runtime import rounding_error
from s2sad.specialise.handlers import handles
from s2sad.specialise.values import ZERO, Abstract
from s2sad.support.versions import COMPENSATED

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


@handles(sum)
def _sum(t: Tracer, iterable: Abstract, /, start: Abstract = ZERO) -> Abstract:
    return t.apply(_total, iterable, start, Const(not t.in_rule))


def _add(total: Any, lost: Any, term: Any) -> Any:
    """Stand for one step, which gives the new total and what it lacks. Only its handler runs."""


def _settled(total: Any, lost: Any) -> Any:
    """Stand for the total with what it lacks, likewise."""


def _widest_class(value: Abstract) -> type | None:
    """Return the class of a variable that always holds one of Python's own numbers."""
    if isinstance(value, Value) and isinstance(value.type, Scalar):
        if value.type.classes <= {bool, int, float, complex}:
            return next(cls for cls in (complex, float, int, bool) if cls in value.type.classes)
    return None


@handles(_add)
def _step(t: Tracer, total: Abstract, lost: Abstract, term: Abstract) -> Abstract:
    compensated = COMPENSATED.get(_widest_class(total) or object, set())
    if _widest_class(term) in compensated:
        return t.apply(_compensated_step, total, lost, term)
    if compensated and _widest_class(term) in (bool, int):
        return t.apply(_plain_step, total, lost, term)
    return t.apply(_plain_step, _settle(t, total, lost), Const(0.0), term)


@handles(_settled)
def _settle(t: Tracer, total: Abstract, lost: Abstract) -> Abstract:
    is_exact = isinstance(lost, Const) and lost.value == 0
    return total if is_exact else t.apply(_corrected, total, lost)


# What follows is traced, not run.


def _total(iterable: Any, total: Any, is_users: bool) -> Any:
    lost = 0.0
    for item in iterable:
        if is_users:
            total, lost = _add(total, lost, item)
        else:
            total = operator.add(total, item)
    return _settled(total, lost)


def _plain_step(total: Any, lost: Any, term: Any) -> Any:
    return total + term, lost


def _compensated_step(total: Any, lost: Any, term: Any) -> Any:
    return total + term, lost + rounding_error(total, term)


def _corrected(total: Any, lost: Any) -> Any:
    return total + (lost if np.isfinite(lost) else 0.0)
