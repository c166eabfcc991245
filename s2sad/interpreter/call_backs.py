"""The replay of a piece's call-backs, after the piece has been left."""

from __future__ import annotations

import cmath
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.compile.leaving import Effect
from s2sad.interpreter.handlers import Args
from s2sad.ir.types import NUMBERS
from s2sad.rules.call_backs import CallBack, Expectation, is_report
from s2sad.support.errors import Trap

if TYPE_CHECKING:
    from s2sad.interpreter.recording import Recording

_ROUNDING = 1e-6  # by which native code and the interpreter may have come to differ


def is_the_same_call(run: Recording, effect: Effect, callee: Any, args: Args) -> bool:
    """Tell whether a call is a logged call-back. Its function may well be used natively too."""
    if type(made := effect.function) is not CallBack:
        return False
    function, given, name = made.function, effect.args, made.method
    if name and not given:  # a report, whose entry has no arguments
        owner = getattr(callee, "__self__", None)
        return is_report(getattr(type(owner), name, None)) and getattr(owner, name) == callee
    if name and effect.has_raised and not hasattr(given[0], name):  # it was looked up in vain
        return callee is getattr and args[1:] == (name,) and _is_alike(given[0], args[0])
    if name or function is operator.call:
        first, owner = given[0], getattr(callee, "__self__", None)
        first = owner if name and type(first) is str and _is_alike(first, owner) else first
        function, given = getattr(first, name) if name else first, given[1:]
    is_bound = type(function) is type(callee) and hasattr(type(callee), "__self__")
    if not (function is callee or (is_bound and function == callee)):
        return False
    is_constant = all(run.slot_of(arg) is None for arg in args)
    return made.may_vary or (is_constant and _is_alike(given, args))


def may_be_compiled(effect: Effect) -> bool:
    """Tell whether another piece might do a logged call-back itself, and so pass it by."""
    made = effect.function
    return type(made) is CallBack and not (made.may_vary or made.function is next)


def _is_alike(logged: Any, given: Any) -> bool:
    """Tell whether a logged argument is the given one, or a piece's copy of it."""
    if logged is given:
        return True
    if type(logged) in NUMBERS and type(given) in NUMBERS:
        is_whole = not isinstance(logged, float | complex | np.inexact)
        is_near = logged != logged or cmath.isclose(logged, given, rel_tol=_ROUNDING)
        return bool(logged == given or (is_near and not is_whole))
    if type(logged) is not type(given):
        return False
    if type(logged) is np.ndarray:
        return bool(logged.shape == given.shape and logged.dtype == given.dtype)
    if type(logged) is dict:
        return _is_alike([*logged.items()], [*given.items()])
    if type(logged) in (tuple, list):
        return len(logged) == len(given) and all(map(_is_alike, logged, given))
    return type(logged) in (str, range, slice) and bool(logged == given)


def rewind_arrays(trap: Trap) -> bool:
    """Give Python's arrays the contents that the piece read next. Tell whether any log is left.

    Later call-backs may have written them, and those are not made again. So at the end of the log
    the arrays get their latest contents back.
    """
    while trap.log and type(trap.log[0].function) is Expectation:
        effect = trap.log.popleft()
        if (array := effect.args[0]).tobytes() != effect.outcome.tobytes():
            trap.latest.setdefault(id(array), (array, array.copy()))
            array[...] = effect.outcome
    while trap.latest and not trap.log:
        array, contents = trap.latest.popitem()[1]
        array[...] = contents
    return bool(trap.log)
