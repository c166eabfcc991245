"""Makes again a call that a piece has left, without repeating the effects that the piece had.

While any of the log is left, each call is compared with its next entry, and a match gets the
outcome that was logged. The interpreter follows the same code as the specialiser did, so the
entries come up in order. If any is left over at the end, the call is refused.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from s2sad.compile.leaving import Effect
from s2sad.frontend import NoSource
from s2sad.interpreter import call_backs
from s2sad.interpreter.handlers import Args, Keywords, handler_of
from s2sad.rules.registry import Composite, find_rule
from s2sad.runtime.reach import library_of
from s2sad.specialise.handlers import HANDLERS
from s2sad.support.errors import CannotCompile, DifferentiationError, Trap, refusal

if TYPE_CHECKING:
    from s2sad.interpreter.recording import Recording


def resume(run: Recording, trap: Trap) -> CannotCompile:
    """Return why the call that a piece has left is to be interpreted, with the piece's log."""
    run.resumed = trap if trap.log else run.resumed
    return CannotCompile(trap.reason, trap.position)


def replaying(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Make or replay one call."""
    from s2sad.interpreter.instrumenting import iterator_of

    trap = run.resumed
    assert trap is not None
    if not call_backs.rewind_arrays(trap):
        run.resumed = None
        return handler_of(callee)(run, callee, args, keywords)
    written = (iter, args[:1]) if callee is iterator_of else (callee, args)
    if call_backs.is_the_same_call(run, trap.log[0], *written):
        if trap.log[0].function.may_vary:
            run.note_text(args, keywords)
        outcome = _replay_next(run, trap)
        return _Items(run, outcome) if callee is iterator_of else outcome
    for function, given in _spellings(callee, args):
        if _is_logged(trap.log[0], function):
            run.note_text(given, keywords)
            return _replay_next(run, trap)
        rule = None if function in HANDLERS else find_rule(function)
        if rule and isinstance(rule := rule.for_call(len(given), keywords), Composite):
            if not run.reaches_active(given, keywords):  # else it is followed anyway
                return run.call(rule.definition, *given, **keywords)
    if _is_traced_library_code(run, callee):
        from s2sad.interpreter.plans import instrumented
        from s2sad.interpreter.python.binding import bind

        if not isinstance(found := instrumented(run, callee.__code__, False), NoSource):
            return found.call(run, callee, bind(callee, args, keywords))
    return handler_of(callee)(run, callee, args, keywords)


def _replay_next(run: Recording, trap: Trap) -> Any:
    effect = trap.log.popleft()
    run.resumed = trap if call_backs.rewind_arrays(trap) else None
    return effect.replay()


class _Items:
    """The iterator of a loop, which gives again the items that a piece has taken from it."""

    def __init__(self, run: Recording, iterator: Iterator[Any]) -> None:
        self._run, self._iterator = run, iterator

    def __iter__(self) -> _Items:
        return self

    def __next__(self) -> Any:
        trap, given = self._run.resumed, (self._iterator, StopIteration)
        if trap is None or not call_backs.is_the_same_call(self._run, trap.log[0], next, given):
            return next(self._iterator)
        if (item := _replay_next(self._run, trap)) is StopIteration:
            raise StopIteration
        return item


def _spellings(callee: Any, args: Args) -> Iterator[tuple[Any, Args]]:
    """Yield a call as it is, and if it is that of a method, with the instance as an argument."""
    if type(callee).__hash__ is not None:
        yield callee, args
    owner = getattr(callee, "__self__", None) if hasattr(type(callee), "__self__") else None
    if owner is not None and not isinstance(owner, ModuleType):
        if method := getattr(type(owner), getattr(callee, "__name__", ""), None):
            yield method, (owner, *args)


def _is_logged(effect: Effect, function: Any) -> bool:
    return function is effect.function or (
        type(function) is type(effect.function) and bool(function == effect.function)
    )


def _is_traced_library_code(run: Recording, callee: Any) -> bool:
    """Tell whether a function would run as plain code here, though the specialiser enters it."""
    if type(callee) is not FunctionType or find_rule(callee):
        return False
    library = library_of(callee.__code__.co_filename)
    is_usual = handler_of(callee) is handler_of(_spellings)
    return is_usual and library not in run.followed and library not in ("numpy", "scipy")


def lost_track(trap: Trap) -> DifferentiationError:
    """Return the refusal of a call that has not come by all the effects that its piece had."""
    return refusal(
        "cannot go on with this call after leaving compiled code",
        trap.position,
        f"That code was left because {trap.reason}, and its effects so far could not be replayed.",
        "Set S2SAD_DISABLE=traps, so that such code is not compiled.",
    )
