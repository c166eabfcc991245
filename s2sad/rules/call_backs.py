"""The callees through which compiled code runs what stays Python, and checks what that gives."""

from __future__ import annotations

import ast
import builtins
import logging
import operator
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from s2sad.ir.types import Array, Object, Scalar, Type, type_of
from s2sad.rules.registry import Constant, HasRule
from s2sad.runtime.memory import overlap
from s2sad.runtime.reach import module_of, reachable
from s2sad.support.errors import CannotCompile, Position, Trap
from s2sad.support.frozen import frozen

Place = tuple[Position, dict[str, Any]]  # a line, and the globals of its module
_REPORTING = ("pprint.", "numpy.testing.", "logging.", "warnings.", "_warnings.", "_csv.", "tqdm.")
# A progress bar keeps the other numbers that it is given, and a program may read those again.
_OF_A_BAR = ("set_postfix", "set_description", "write")
_LOGGERS = logging.Logger, logging.LoggerAdapter
LEVELS = {
    **{name: getattr(logging, name.upper()) for name in ("debug", "info", "warning", "error")},
    **{"exception": logging.ERROR, "critical": logging.CRITICAL},
}


class Opaque:
    """Stands, in a type, for whatever class a call-back returns."""


OPAQUE = Object(Opaque)


def home_of(callee: Any) -> str:
    """Return the name of the module that holds a callee's code, whatever it claims to wrap."""
    function = callee.__func__ if type(callee) is MethodType else callee
    if type(function) is FunctionType:
        return module_of(function)
    return str(getattr(getattr(function, "__objclass__", function), "__module__", ""))


def is_reporter(thing: Any) -> bool:
    """Tell whether a function or a class belongs to a library that tells the world things."""
    return f"{home_of(thing)}.".startswith(_REPORTING)


def is_report(callee: Any) -> bool:
    """Tell whether a library's function only shows its arguments, and changes none of them."""
    if home_of(callee).partition(".")[0] == "tqdm":
        return str(getattr(callee, "__name__", "")).startswith(_OF_A_BAR)
    return callee is print or is_reporter(callee)


@frozen(eq=False)
class Spelling:
    """How a call-back is made. With a `method`, the first argument is the object that has it.

    The call has a frame at each of `places`, which a warning or a log record then names.
    """

    function: Any
    method: str
    places: Sequence[Place]
    count: int  # of positional arguments
    has_keywords: bool = False
    has_arrays: bool = False
    lent: Observed | None = None  # if it is only a bet that the callee leaves those alone

    def compiled(self, body: str = "return {call}", **names: Any) -> Callable[..., Any]:
        """Return a function whose `body` makes the `{call}`, and may use its `{args}`."""
        args = [f"a{k}" for k in range(self.count)]
        given = [*args, "**keywords"] if self.has_keywords else args
        is_first_called = bool(self.method) or self.function is operator.call
        callee = "a0.method" if self.method else "a0" if is_first_called else "function"
        call = f"{callee}({', '.join(given[1:] if is_first_called else given)})"
        body = body.format(call=call, args=f"({''.join(arg + ', ' for arg in args)})")
        *callers, place = self.places
        parameters = [*args, "/", *given[len(args) :]] if args else given
        function = _lending(self.function, self.lent, place[0]) if self.lent else self.function
        run = _at_line(place, parameters, body, self.method, function=function, **names)
        for caller in reversed(callers):
            run = _at_line(caller, ["*a", "**k"], "return function(*a, **k)", "", function=run)
        return _with_copies(run) if self.has_arrays else run


def _at_line(place: Place, parameters: list[str], body: str, method: str, /, **names: Any) -> Any:
    (position, namespace), indent = place, " " * 8
    text = f"def make({', '.join(names)}):\n    def call({', '.join(parameters)}):\n"
    tree = ast.parse(f"{text}{textwrap.indent(body, indent)}\n    return call")
    for node in ast.walk(tree):
        vars(node).update(lineno=position.line, end_lineno=position.line)
        vars(node).update(col_offset=-1, end_col_offset=-1)
        if isinstance(node, ast.Attribute) and node.attr == "method":
            node.attr = method
    (code,) = (c for c in compile(tree, position.file, "exec").co_consts if type(c) is CodeType)
    made = FunctionType(code, namespace or {"__builtins__": builtins})(**names)
    made.__code__ = made.__code__.replace(co_name=position.function)
    return made


class CallBack(partial[Any], HasRule):
    """One call in the user's code, made as it is written. Its result has no derivative.

    Only a call that `may_vary` takes differentiated values; for any other, `why` is the reason to
    decline those. `site` is the same in every trace of the call.
    """

    spelling: Spelling
    function: Any
    method: str
    site: object
    why: CannotCompile
    may_vary: bool

    @staticmethod
    def of(spelling: Spelling, site: object, why: CannotCompile, may_vary: bool) -> CallBack:
        made, function = CallBack(spelling.compiled()), spelling.function
        made.spelling, made.function, made.site = spelling, function, site
        made.method, made.why, made.may_vary = spelling.method, why, may_vary
        made.rule = Constant(function=made, effect=True, view=True, fixed=not may_vary)
        names = {name: getattr(function, name, None) for name in ("__qualname__", "__module__")}
        vars(made).update(names, __name__=getattr(function, "__name__", "call"))
        if spelling.method:
            vars(made).update(__qualname__=spelling.method, __module__=None)
        return made

    def within(self, body: str, **names: Any) -> CallBack:
        """Return this call-back with other code around the call, at no cost of another frame."""
        made = CallBack(self.spelling.compiled(body, **names))
        vars(made).update(vars(self))
        return made


def _with_copies(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that gets copies of its arrays.

    The callee may keep an array, while compiled code is free to use its memory again.
    """
    return lambda *args, **keywords: function(*_copied(args), **_copied(keywords))


def _lending(function: Any, observed: Observed, position: Position) -> Callable[..., Any]:
    """Return what fails if a function writes an array that it is given, or returns a view of one.

    It has had copies, so no harm is done, and the interpreter may make the call again.
    """

    def call(*args: Any, **keywords: Any) -> Any:
        given = [x for x in reachable([args, keywords], ()) if type(x) is np.ndarray]
        before = [array.tobytes() for array in given]
        result = function(*args, **keywords)
        kept = [x for x in reachable([result], ()) if isinstance(x, np.ndarray)]
        is_held = any(overlap(a, b) for a in kept for b in given)
        if is_held or before != [array.tobytes() for array in given]:
            observed.note(OPAQUE)
            raise Surprise("Python writes or keeps an array of the compiled code", position)
        return result

    return call


def _copied(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_copied, value))
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return value.copy("K") if type(value) is np.ndarray else value


def is_replayed(function: Any) -> bool:
    """Tell whether a callee gives what only Python knows, so that its code cannot run again."""
    return type(function) is CallBack or (type(function) is Expectation and function.rule.effect)


class Observed:
    """The types by which one use of an opaque value has been surprised in this process."""

    def __init__(self) -> None:
        self.types: tuple[Type, ...] = ()

    def note(self, kind: Type) -> None:
        self.types += (kind,)


class Surprise(Trap):
    """An opaque value is not of the type that was expected. A new trace will know better."""


def unheard(method: str, observed: Observed, position: Position | None) -> Callable[[Any], None]:
    """Return what stands for a call of a logger's method, and fails if that would do anything."""
    level, usual = LEVELS[method], [getattr(cls, method) for cls in _LOGGERS]

    def test(logger: Any) -> None:
        is_usual = getattr(type(logger), method, None) in usual and method not in vars(logger)
        if not is_usual or logger.isEnabledFor(level):
            observed.note(OPAQUE)
            raise Surprise("it logs an object that the compiled code has", position)

    return test


class ReportGuard(HasRule):
    """A guard that a method of an opaque value only shows its arguments."""

    __name__ = __qualname__ = "expect_report"

    def __init__(self, method: str, observed: Observed, position: Position | None) -> None:
        self._method, self._observed, self._position = method, observed, position
        self._passed: type | None = None
        self.rule = Constant(function=self)

    def __call__(self, owner: Any) -> None:
        if type(owner) is not self._passed:
            if not is_report(getattr(type(owner), self._method, None)):
                self._observed.note(type_of(owner))
                raise Surprise(f"{self._method} may keep what it is given", self._position)
            self._passed = type(owner)


class Expectation(HasRule):
    """A guard, which gives an opaque value as a number or an array of one type.

    Python may change an array later, so that is copied, at its place among the call-backs.
    With no type, it always fails.
    """

    __name__ = __qualname__ = "expect"

    def __init__(self, kind: Type | None, observed: Observed, position: Position | None) -> None:
        self.kind, self.site, self._position = kind, observed, position
        self.rule = Constant(function=self, effect=isinstance(kind, Array))

    def __call__(self, value: Any) -> Any:
        kind = self.kind
        if type(kind) is Scalar and type(value) in kind.classes:
            return value
        if type(kind) is Array and type_of(value) == kind:
            return np.ndarray.copy(value, "K")
        self.site.note(type_of(value))
        raise Surprise(f"Python gives it a new type here, {type(value).__name__}", self._position)
