"""Bounds on the tracing of installed libraries, and on the searches that guards make.

A library has branches for every use, and loops in loops of which each is traced several times. The
interpreter runs only what is needed, so it is the better choice for code that takes long to trace.
"""

from __future__ import annotations

from types import MethodType
from typing import Any

from s2sad.analysis.effects import has_loop
from s2sad.ir.nodes import Function
from s2sad.runtime.isolation import Isolation
from s2sad.runtime.reach import library_of
from s2sad.specialise.inputs import Inputs
from s2sad.support.errors import CannotCompile

MOST_OPERATIONS = 80_000  # over all the traces of one call
MOST_SEARCHED = 1000  # objects, by the guards of code with no loop
NEAREST_GUARDS = 200  # lines, which tell a call that went past the bound from other calls
TOO_LONG = "it goes through too much of a library's code"
DEAR_GUARDS = CannotCompile("its call-backs reach too many objects to check in each call")


class Exhausted(BaseException):
    """Ends the tracing of a call, past all that would try another way."""


class Effort:
    """A count of the operations that have been traced in installed libraries."""

    def __init__(self) -> None:
        self.operations = 0

    def count(self, file: str) -> None:
        """Count an operation that is traced in a file."""
        if library_of(file) not in (None, "s2sad"):
            self.operations += 1
        if self.operations > MOST_OPERATIONS:
            raise Exhausted


def has_dear_guards(inputs: Inputs, function: Function | None) -> bool:
    """Tell whether guards search further than a function, or the chance to get one, is worth."""
    tests = (each.__self__ for each in inputs.guards()[1].values() if type(each) is MethodType)
    is_far = any(type(test) is Isolation and test.searched > MOST_SEARCHED for test in tests)
    return is_far and not (function and has_loop(function))


def any_call(*call: Any) -> tuple[()]:
    """Accept every call, as a loader with no guards does."""
    return ()
