"""The journal that makes an observable call happen once, even if a kernel bails out after it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.analysis.effects import is_observable
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import Call, Const, Function, Value, walk
from s2sad.ir.types import Object
from s2sad.support.errors import DifferentiationError
from s2sad.support.frozen import frozen


@frozen()
class _Raised:
    """The outcome of a call that raised."""

    error: Exception


class Journal:
    """The outcomes of the observable calls that a kernel has made.

    After `rewind`, the calls that follow get these in turn.
    """

    __slots__ = ("ahead", "outcomes")

    def __init__(self) -> None:
        self.outcomes: list[Any] = []
        self.ahead = 0  # how many of them are still to be replayed

    def rewind(self) -> None:
        self.ahead = len(self.outcomes)

    def raised(self, error: Exception) -> None:
        """Note an error. A refusal does nothing else, and is best raised from the user's line."""
        if not isinstance(error, DifferentiationError):
            self.outcomes.append(_Raised(error))

    def replay(self) -> Any:
        outcome, self.ahead = self.outcomes[-self.ahead], self.ahead - 1
        if isinstance(outcome, _Raised):
            raise outcome.error.with_traceback(None)
        return outcome

    def call(
        self, function: Callable[..., Any], copies: bool, /, *args: Any, **keywords: Any
    ) -> Any:
        """Make or replay a call. With `copies`, the caller may write an array that it gets."""
        if self.ahead:
            return _copied(self.replay()) if copies else self.replay()
        try:
            outcome = function(*args, **keywords)
        except Exception as error:
            self.raised(error)
            raise
        self.outcomes.append(_copied(outcome) if copies else outcome)
        return outcome


# What `Journal.call` does, as the body of a function, for calls that must cost next to nothing.
INLINE = """\
    if journal.ahead:
        return journal.replay()
    try:
        journal.outcomes.append(outcome := {call})
    except Exception as error:
        journal.raised(error)
        raise
    return outcome"""


def _copied(outcome: Any) -> Any:
    if type(outcome) is tuple:
        return tuple(map(_copied, outcome))
    return outcome.copy("K") if isinstance(outcome, np.ndarray) else outcome


def with_journal(function: Function) -> Function:
    """Return a copy whose body takes a journal last, and makes its observable calls through it."""
    copy, journal = clone_function(function), Value(Object(Journal), "journal")
    copy.body.params.append(journal)
    for op in walk(copy.body):
        if isinstance(op, Call) and is_observable(op):
            op.args = [journal, op.callee, Const(False), *op.args]
            op.callee = Const(Journal.call)
    return copy
