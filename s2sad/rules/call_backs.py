"""The callees through which compiled code runs what stays Python, and checks what that gives."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from s2sad.ir.types import Array, Object, Scalar, Type, type_of
from s2sad.rules.registry import Constant, HasRule
from s2sad.runtime.reach import module_of
from s2sad.support.errors import CannotCompile, Position, Trap

Place = tuple[Position, dict[str, Any]]  # a line, and the globals of its module
_REPORTING = ("pprint.", "numpy.testing.", "logging.", "warnings.", "_warnings.", "tqdm.")


class Opaque:
    """Stands, in a type, for whatever class a call-back returns."""


OPAQUE = Object(Opaque)


def home_of(callee: Any) -> str:
    """Return the name of the module that holds a callee's code, whatever it claims to wrap."""
    function = callee.__func__ if type(callee) is MethodType else callee
    if type(function) is FunctionType:
        return module_of(function)
    return str(getattr(function, "__module__", ""))


def is_report(callee: Any) -> bool:
    """Tell whether a library's function only shows its arguments, and changes none of them."""
    return callee is print or f"{home_of(callee)}.".startswith(_REPORTING)


class CallBack(partial[Any], HasRule):
    """One call in the user's code, made as it is written. Its result has no derivative.

    With a `method`, the first argument is the object that has it. Only a call that `may_vary`
    takes differentiated values; for any other, `why` is the reason to decline those.
    """

    function: Any
    method: str
    why: CannotCompile
    may_vary: bool
    site: object  # the same in every trace of the call

    @staticmethod
    def at(
        places: Sequence[Place],
        function: Any,
        method: str,
        why: CannotCompile,
        may_vary: bool,
        has_arrays: bool,
    ) -> CallBack:
        """The call has a frame at each of `places`, which a warning or a log record then names."""
        run = function
        for k, (position, namespace) in enumerate(reversed(places)):
            run = _from_line(position, namespace, run, "" if k else method)
        made = CallBack(_with_copies, run) if has_arrays else CallBack(run)
        made.function, made.method, made.why, made.may_vary = function, method, why, may_vary
        made.rule = Constant(function=made, effect=True, view=True, fixed=not may_vary)
        names = {name: getattr(function, name, None) for name in ("__qualname__", "__module__")}
        vars(made).update(names, __name__=getattr(function, "__name__", "call"))
        return made

    def unwrapped(self, args: Sequence[Any], keywords: Any = None) -> tuple[Any, tuple[Any, ...]]:
        """Return the callee and the arguments as the user's code has them."""
        if self.method:
            return getattr(args[0], self.method), (*args[1:],)
        if self.function is operator.call:
            return args[0], (*args[1:],)
        return self.function, (*args,)


def _with_copies(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """The callee may keep an array, while compiled code is free to use its memory again."""
    return function(*_copied(args), **_copied(keywords))


def _copied(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_copied, value))
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return value.copy("K") if type(value) is np.ndarray else value


def _from_line(
    position: Position, namespace: dict[str, Any], function: Any, method: str
) -> Callable[..., Any]:
    by_name = "lambda _: lambda owner, /, *args, **keywords: owner.method(*args, **keywords)"
    direct = "lambda function: lambda *args, **keywords: function(*args, **keywords)"
    tree = ast.parse(by_name if method else direct, mode="eval")
    for node in ast.walk(tree):
        vars(node).update(lineno=position.line, end_lineno=position.line)
        vars(node).update(col_offset=-1, end_col_offset=-1)
        if isinstance(node, ast.Attribute):
            node.attr = method
    made: Callable[..., Any] = eval(compile(tree, position.file, "eval"), namespace)(function)
    made.__code__ = made.__code__.replace(co_name=position.function)
    return made


def is_replayed(function: Any) -> bool:
    """Tell whether a callee gives what only Python knows, so that its code cannot run again."""
    return type(function) is CallBack or (type(function) is Expectation and function.rule.effect)


class Observed:
    """The types that one use of an opaque value has met in this process."""

    def __init__(self) -> None:
        self.types: tuple[Type, ...] = ()

    def note(self, kind: Type) -> None:
        if kind not in self.types:
            self.types += (kind,)


class Surprise(Trap):
    """An opaque value is not of the type that was expected. A new trace will know better."""


class Expectation(HasRule):
    """A guard, which gives an opaque value as a number or an array of one type.

    Python may change an array later, so that is copied, at its place among the call-backs.
    With `OPAQUE` for a type, the value must be a report.
    """

    __name__ = __qualname__ = "expect"

    def __init__(self, kind: Type | None, observed: Observed, position: Position | None) -> None:
        self.kind, self.site, self._position = kind, observed, position
        self.rule = Constant(function=self, effect=isinstance(kind, Array))

    def __call__(self, value: Any) -> Any:
        kind = self.kind
        if type(kind) is Scalar and type(value) in kind.classes:
            return value
        if kind is OPAQUE and is_report(value):
            return None
        if type(kind) is Array and type_of(value) == kind:
            return np.ndarray.copy(value, "K")
        self.site.note(type_of(value))
        raise Surprise(f"Python gives it a {type(value).__name__} here", self._position)
