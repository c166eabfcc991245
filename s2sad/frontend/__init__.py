"""From a live code object to untyped IR. No other package knows of gast."""

from __future__ import annotations

import weakref
from types import CodeType

from s2sad.frontend.checks import mark_watched
from s2sad.frontend.source import NoSource, find_definition
from s2sad.frontend.statements import lower_definition
from s2sad.ir.nodes import Function
from s2sad.support.recursion import with_deep_stack

__all__ = ["NoSource", "lower"]

# By identity, since code objects from different files can be equal.
_lowered: dict[int, Function | NoSource] = {}


@with_deep_stack
def lower(code: CodeType) -> Function:
    """Return the untyped IR of a code object. It is shared, so clone it before changing it.

    The body takes the live function and then its parameters, in the order of `co_varnames`.
    """
    outcome = _lowered.get(id(code))
    if outcome is None:
        try:
            outcome = mark_watched(lower_definition(find_definition(code)))
        except NoSource as error:
            outcome = NoSource(error.reason, error.position)  # without frames that hold `code`
        _lowered[id(code)] = outcome
        weakref.finalize(code, _lowered.pop, id(code), None)
    if isinstance(outcome, NoSource):
        raise NoSource(outcome.reason, outcome.position)
    return outcome
