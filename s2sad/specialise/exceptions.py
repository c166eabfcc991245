"""`try`, `with` and `raise`.

The body of a `try` is traced in place. An exception that the specialiser can see becomes a jump to
the handler. Any other leaves the piece as a trap does, so it costs nothing until it is raised.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from s2sad.analysis.effects import is_observable
from s2sad.ir import language
from s2sad.ir.nodes import Call, Const, Operation, Region, Try, Undefined, Value, calls_in, walk
from s2sad.ir.types import Object
from s2sad.runtime.reach import library_of
from s2sad.specialise import control, jumps, traps
from s2sad.specialise.builder import Unreachable
from s2sad.specialise.handlers import handles
from s2sad.specialise.records import PARTIAL, require_constant
from s2sad.specialise.text import throw
from s2sad.specialise.values import Abstract, Choice, Closure
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Frame, Keywords, Tracer

HAS_TRY = "it has a try or with statement"
_INTERRUPTIONS = {"KeyboardInterrupt", "TimeoutError"}
_OF_WARNINGS = {"RuntimeWarning", "Warning", "Exception", "BaseException"}
# A jump raises nothing, so Python knows of no exception and has chained none.
_ASK_FOR_THE_EXCEPTION = {"exception", "exc_info", "__cause__", "__context__"}
_ERROR_KINDS = "divide", "over", "under", "invalid"


@contextmanager
def protected(
    t: Tracer, frame: Frame | None, may_raise: Callable[[Operation], bool]
) -> Iterator[jumps.Target]:
    """Enclose the tracing of code whose exceptions are handled."""
    target, start, position = jumps.Target(t, True), len(t.region.operations), t.position
    try:
        with jumps.towards(t, target, frame):
            yield target
    except jumps.Raised as raised:
        target.jump(t, raised.error)
    except Unreachable:
        t.give_up("what it tries always raises")
    t.position = position
    if any(map(may_raise, walk(Region([], t.region.operations[start:])))):
        traps.expect_exceptions(t, HAS_TRY)


def trace_try(t: Tracer, frame: Frame, op: Try) -> list[Abstract]:
    if not (words := _words(op.handler)).isdisjoint(_INTERRUPTIONS):
        t.give_up("it handles an interruption, which compiled code passes on")
    if _is_bare(op.handler) or not words.isdisjoint(_OF_WARNINGS):
        _require_no_warning_to_raise(t)
    with protected(t, frame, lambda each: not each.derived) as target:
        results = t.run(frame, op.body, ())
    error = target.error(t)

    def handle() -> list[Abstract]:
        if not words.isdisjoint(_ASK_FOR_THE_EXCEPTION):
            t.give_up("it asks Python for the exception that is being handled")
        return t.run(frame, op.handler, [error])

    return control.branch(t, target.has_jumped(t), handle, lambda: results)


def _is_bare(handler: Region) -> bool:
    """Tell an `except` that takes every exception. It throws again only s2sad's refusals."""
    calls = list(calls_in(handler))
    again = [op for op in calls if op.function is language.throw and op.args[0] in handler.params]
    return len(again) == 1 and calls[0].function is isinstance


def _warnings_are_errors() -> bool:
    filters = getattr(warnings, "_get_filters", lambda: warnings.filters)()  # from Python 3.14
    return any(issubclass(RuntimeWarning, each[2]) for each in filters if each[0] == "error")


def _require_no_warning_to_raise(t: Tracer) -> None:
    """Guard that no filter makes a warning an error.

    Kernels give no warnings, so a handler must not be waiting for one.
    """
    are_errors, t.exits.catches_warnings = _warnings_are_errors(), True
    t.inputs.require(f"{t.inputs.name(_warnings_are_errors)}() is {are_errors}")
    if are_errors:
        t.give_up("it may catch a warning that a filter makes an error")


def require_steady_filters(t: Tracer) -> None:
    """Check, once a call is traced, that no call-back undoes what such a handler relies on."""
    for op in walk(t.region) if t.exits.catches_warnings else ():
        called = getattr(getattr(op, "function", None), "function", None)
        if called is warnings.simplefilter or called is warnings.filterwarnings:
            raise CannotCompile("it sets a filter of warnings, and may catch one", op.position)


def _words(region: Region) -> set[str]:
    """Return the globals, attributes and keywords that untyped IR names."""
    calls = list(calls_in(region))
    lookups = (op.args[1] for op in calls if op.function in (getattr, language.load_global))
    names = {name.value for name in lookups if isinstance(name, Const)}
    return names.union(*(op.keywords for op in calls))


def unless_missing(
    t: Tracer, attempt: Callable[[], Abstract], recover: Callable[[], Abstract]
) -> Abstract:
    """Trace `attempt`, and `recover` if that is sure to raise an `AttributeError`."""
    with protected(t, None, _runs_python) as target:
        result = attempt()
    if not getattr(target.has_jumped(t), "value"):  # noqa: B009
        return result
    error = target.error(t)
    is_caught = require_constant(t, t.apply(isinstance, error, Const(AttributeError)), "a class")
    return recover() if is_caught else t.apply(language.throw, error)


def _runs_python(op: Operation) -> bool:
    return is_observable(op) or (isinstance(op, Call) and op.function is language.throw)


def fail(t: Tracer, cls: type[Exception], args: tuple[Any, ...], reason: str) -> NoReturn:
    """Trace an operation that is sure to raise. Unless that is handled, it is not compiled."""
    if not jumps.can_raise(t):
        t.give_up(reason)
    raise jumps.Raised(new(t, cls, *args))


def new(t: Tracer, cls: type[BaseException], *args: Any) -> Value:
    """Trace the making of one of Python's own exceptions, which is dropped if nothing reads it."""
    error = t.emit(cls, Object(cls), *map(Const, args))
    t.region.operations[-1].derived = True
    return error


@handles(language.throw, moves=True)
def _throw(t: Tracer, exception: Abstract, *cause: Abstract) -> Abstract:
    return _throw_each(t, jumps.direct_target(t, language.throw), exception, *cause)


def _throw_each(
    t: Tracer, target: jumps.Target | None, exception: Abstract, *cause: Abstract
) -> Abstract:
    """Trace a `raise`, once for each alternative of a choice.

    A `finally` may throw on an exception of one of several classes.
    """
    if isinstance(exception, Undefined):
        return exception
    if isinstance(exception, Choice):

        def throw_side(side: Abstract) -> Abstract:
            return jumps.landing(t, target, partial(_throw_each, t, target, side, *cause))

        return control.split(t, exception, throw_side)
    is_closing = getattr(exception, "type", None) == Object(GeneratorExit)
    if jumps.can_raise(t) or (is_closing and t.target and t.target.region is t.region):
        if isinstance(exception, Const) and isinstance(exception.value, type):
            exception = t.call(exception, [], {})
        kind = exception.type if isinstance(exception, Value) else None
        if isinstance(kind, Object) and issubclass(kind.cls, BaseException):
            raise jumps.Raised(exception)
    if is_closing:
        traps.leave(t, "a generator is closed")
    return throw(t, language.throw, exception, *cause)


class _Unchanged:
    """A context manager that does nothing."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        return None


@handles(np.errstate)
def _errstate(t: Tracer, **modes: Abstract) -> Abstract:
    """Trace `np.errstate`.

    Kernels never warn, and the Python form of the piece ignores these errors throughout.
    """
    chosen = {kind: require_constant(t, mode, "a mode") for kind, mode in modes.items()}
    chosen = dict.fromkeys(_ERROR_KINDS, chosen.pop("all", None)) | chosen
    if len(chosen) > len(_ERROR_KINDS) or not {*chosen.values()} <= {None, "ignore", "warn"}:
        t.give_up("np.errstate has NumPy raise or report its errors")
    traps.expect_exceptions(t, HAS_TRY)
    t.exits.quiet.update(kind for kind, mode in chosen.items() if mode == "ignore")
    return t.new_record(_Unchanged, {})


class _FormerMode:
    """Stands for a mode that `np.seterr` has returned, and that can only be given back to it."""


@handles(np.seterr)
def _seterr(t: Tracer, **modes: Abstract) -> Abstract:
    """Trace `np.seterr`.

    In a library, a call and the one that undoes it in the same block act as `np.errstate`.
    """
    if t.position is None or library_of(t.position.file) is None:
        t.give_up("np.seterr has no rule")
    former = {kind: t.new_record(_FormerMode, {PARTIAL: Const(True)}) for kind in _ERROR_KINDS}
    region, pending = t.exits.unrestored[-1] if t.exits.unrestored else (None, {})
    if region is t.region and all(modes.get(kind) is pending[kind] for kind in _ERROR_KINDS):
        t.exits.unrestored.pop()
    else:
        _errstate(t, **modes)
        t.exits.unrestored.append((t.region, former))
    return t.new_record(dict, {**former})


UNDER_ERRSTATE = np.errstate()(len).__code__  # of the wrapper that it gives as a decorator


def call_under_errstate(
    t: Tracer, wrapper: Closure, args: list[Abstract], keywords: Keywords
) -> Abstract:
    """Trace a call of a function that `np.errstate` decorates. Its wrapper tells the modes."""
    assert wrapper.source is not None
    real, cell = wrapper.source.example, wrapper.code.co_freevars.index("self")
    t.inputs.require(f"{wrapper.source.variable} is {t.inputs.name(real)}")
    with np.errstate(all="warn"):
        modes = real.__closure__[cell].cell_contents(np.geterr)()
    _errstate(t, **{kind: Const(mode) for kind, mode in modes.items()})
    held = t.apply(language.closure_cell, wrapper, Const("func"))
    return t.call(t.apply(language.load_cell, held, Const("func")), args, keywords)
