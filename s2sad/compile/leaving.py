"""Leaving a piece: what lets the interpreter make a call that compiled code has given up.

The arrays that the piece has written are restored, and attributes are stored only at its end.
Prints, draws and other observable calls cannot be taken back, so they are logged with their
outcomes, and the interpreter replays them (see `interpreter/resuming.py`).
"""

from __future__ import annotations

import logging
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from s2sad.analysis.effects import is_observable
from s2sad.compile.tiering import Runnable
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import Call, Const, Function, Operation, calls_in, walk
from s2sad.rules.call_backs import LEVELS, CallBack, Surprise, is_replayed, is_report
from s2sad.rules.common import refuse, unsupported
from s2sad.rules.registry import constant
from s2sad.runtime.memory import Backup
from s2sad.specialise import room
from s2sad.specialise.traps import Exits, note_fired
from s2sad.support.errors import CannotCompile, DifferentiationError, Trap
from s2sad.support.failures import is_interruption

_LOOK_AT_THE_STACK = {warnings.warn, *(getattr(logging.Logger, name) for name in (*LEVELS, "log"))}


class Effect(NamedTuple):
    """An observable call that has been made. `contents` is a copy of an array that it gave."""

    function: Any
    args: tuple[Any, ...]
    outcome: Any
    has_raised: bool = False
    contents: Any = None

    def replay(self) -> Any:
        if self.has_raised:
            raise self.outcome
        if self.contents is not None and self.outcome.flags.writeable:
            self.outcome[...] = self.contents  # the piece may have written it since
        return self.outcome


class Log(deque[Effect]):
    """The observable calls of one run. Those in `ahead` were made by an earlier attempt at it."""

    ahead: deque[Effect] | None = None

    def catch_up(self, function: Any) -> Any:
        """Replay the next call of the earlier attempt, which has to be this one."""
        assert self.ahead
        earlier = self.ahead[0].function
        if getattr(earlier, "site", earlier) is not getattr(function, "site", function):
            raise Trap(_DIVERGES)
        self.append(effect := self.ahead.popleft()._replace(function=function))
        return effect.replay()


_DIVERGES = "a new trace of it makes other calls to Python"
_log = ContextVar[Log]("log")
_earlier = ContextVar[tuple[deque[Effect], bool] | None]("earlier", default=None)


@contextmanager
def retrying(trap: Trap, in_part: bool = False) -> Iterator[None]:
    """Have the next piece that runs replay what came before a trap, and not repeat it.

    If it may do so only `in_part`, the trap's log is left with what is still to be replayed.
    """
    token = _earlier.set((trap.log, in_part))
    try:
        yield
    finally:
        _earlier.reset(token)


def logged(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Make an observable call, and add it to the log of the piece that is running."""
    if (log := _log.get()).ahead:
        return log.catch_up(function)
    if function in _LOOK_AT_THE_STACK and not (function is warnings.warn and args[2:]):
        keywords["stacklevel"] = keywords.get("stacklevel", 1) + 1
    try:
        outcome = function(*args, **keywords)
    except Exception as error:
        if not isinstance(error, Surprise):
            log.append(Effect(function, args, error, has_raised=True))
        raise
    is_written = type(outcome) is np.ndarray and not is_replayed(function)
    contents = outcome.copy("K") if is_written else None
    log.append(tuple.__new__(Effect, (function, args, outcome, False, contents)))
    return outcome


constant(logged, effect=True)


def is_logged(op: Operation) -> bool:
    return isinstance(op, Call) and is_observable(op) and op.function not in (refuse, unsupported)


def with_log(function: Function) -> Function:
    """Return a copy whose forward pass logs its observable calls."""
    if not any(map(is_logged, walk(function.body))):
        return function
    copy = clone_function(function)
    for op in filter(is_logged, walk(copy.body)):
        assert isinstance(op, Call)
        if type(op.function) is CallBack:
            op.callee = Const(_logging(op.function, is_dropped=not op.results))
        else:
            op.callee, op.args = Const(logged), [op.callee, *op.args]
    return copy


_LOGGING = """\
if (log := get()).ahead:
    return log.catch_up(made)
try:
    outcome = {call}
except Surprise:
    raise
except BaseError as error:
    log.append(Effect(made, {args}, error, True))
    raise
log.append(ENTRY)
return outcome"""


def _logging(made: CallBack, is_dropped: bool) -> CallBack:
    """Return a call-back that does as `logged` does. All the calls of a report share one entry."""
    is_alike = made.may_vary and is_dropped and (made.method or is_report(made.function))
    entry = "same" if is_alike else "new(Effect, (made, {args}, outcome, False, None))"
    names = {"get": _log.get, "made": made, "Effect": Effect, "BaseError": Exception}
    names["Surprise"] = Surprise
    body = _LOGGING.replace("ENTRY", entry)
    return made.within(body, **names, new=tuple.__new__, same=Effect(made, (), None))


class Backoff:
    """Exponential back-off: more calls are skipped after each failure, so that they cost little."""

    def __init__(self) -> None:
        self._penalty = self.calls_to_skip = 0

    def note(self, has_succeeded: bool) -> None:
        if has_succeeded:
            self._penalty = max(self._penalty - 1, 0)
        else:
            self.calls_to_skip = self._penalty = 4 * self._penalty + 1

    def skips(self) -> bool:
        """Count a call, and tell whether it falls in a rest."""
        if is_resting := self.calls_to_skip > 0:
            self.calls_to_skip -= 1
        return is_resting


def _with_room(call: Callable[..., Any], args: Sequence[Any], before: Backup, log: Log) -> Any:
    """Make a call, and again from its start whenever one of its tables proves too small."""
    while True:
        try:
            return call(*args)
        except Trap as trap:
            if trap.number != room.OUT_OF_ROOM:
                raise
        room.enlarge()
        before.restore()
        log.ahead = deque() if log.ahead is None else log.ahead
        log.ahead.extendleft(reversed(log))
        log.clear()


class Attempts:
    """The runs of a piece that has exits. After a trap, the piece rests."""

    def __init__(self, exits: Exits) -> None:
        self.exits = exits
        self._backoff = Backoff()
        self._why: CannotCompile | None = None

    @property
    def is_resting(self) -> bool:
        return self._backoff.calls_to_skip > 0

    def skips(self) -> CannotCompile | None:
        """Count a call that is about to be made, and return why it should not try the piece."""
        return self._why if self._backoff.skips() else None

    def run(
        self,
        call: Callable[..., Any],
        args: Sequence[Any],
        written: Sequence[int],
        log: Log | None = None,
    ) -> Any:
        """Return `call(*args)`, or undo its writes and raise a `Trap` that has the log."""
        before, log = Backup(args[k] for k in written), Log() if log is None else log
        earlier, in_part = _earlier.get() or (deque(), False)
        if earlier:
            log.ahead = earlier if in_part else earlier.copy()
            _earlier.set(None)
        token = _log.set(log)
        try:
            if self.exits.quiet:
                with np.errstate(**self._modes()):
                    results = _with_room(call, args, before, log)
            else:
                results = _with_room(call, args, before, log)
            if log.ahead and not in_part:
                raise Trap(_DIVERGES)
        except Exception as error:
            if isinstance(error, DifferentiationError | MemoryError) or is_interruption(error):
                raise
            before.restore()
            trap = self._fired(error)
        else:
            self._backoff.note(True)
            return results
        finally:
            _log.reset(token)
        if log.ahead:
            log.extend(log.ahead)
            log.ahead.clear()
        trap.log = trap.log or log
        raise trap

    def _modes(self) -> dict[str, Any]:
        """Return the modes of `np.errstate` for a run.

        If the caller wants to hear of an error, the interpreter has to tell where it lies.
        """
        modes = np.geterr().items()
        silent = "ignore", "warn"
        return {k: "ignore" if m in silent else "raise" for k, m in modes if k in self.exits.quiet}

    def _fired(self, error: Exception) -> Trap:
        if isinstance(error, Trap):
            if error.number >= 0:
                error.position = self.exits.traps[error.number].position
            note_fired(trap := error)
        else:
            where = self.exits.catches.position if self.exits.catches else None
            trap = Trap(f"it raises {type(error).__name__}", where)
        self._why = CannotCompile(trap.reason, trap.position)
        self._backoff.note(self.exits.is_eager)  # whose caller has its own patience
        return trap.with_traceback(None)


class Leaving:
    """A runner that can be left. `written` are the places of the arguments that it may write."""

    def __init__(self, runner: Runnable, attempts: Attempts, written: Sequence[int]) -> None:
        self._runner, self._attempts, self._written = runner, attempts, written

    def call(self, *args: Any, log: Log | None = None) -> Any:
        return self._attempts.run(self._runner.call, args, self._written, log)


_outcomes = ContextVar[dict[Any, Iterator[Any]]]("outcomes")


def recalled(site: Any) -> Any:
    """Return what the next call at a site gave in the run that is being recalled."""
    for outcome in _outcomes.get().get(site, ()):
        return outcome
    raise LookupError("it has not made this call before")


constant(recalled, effect=True, view=True)


def with_recall(function: Function) -> Function:
    """Return a copy that makes no call-backs, and takes their results from a log."""
    copy = clone_function(function)
    for op in calls_in(copy.body):
        if op.results and is_replayed(op.function):
            op.callee, op.args, op.keywords = Const(recalled), [op.callee], {}
    return copy


@contextmanager
def recalling(log: Iterable[Effect]) -> Iterator[None]:
    outcomes = defaultdict[Any, list[Any]](list)
    for effect in log:
        outcomes[effect.function].append(effect.outcome)
    token = _outcomes.set({site: iter(found) for site, found in outcomes.items()})
    try:
        yield
    finally:
        _outcomes.reset(token)
