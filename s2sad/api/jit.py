"""`jit`: the value of a function alone, from compiled code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload

from s2sad.api.decorated import Decorated, undecorated
from s2sad.api.route import Compiled, Interpreted, take
from s2sad.api.transformed import Transformed
from s2sad.compile import shortcuts
from s2sad.compile.invocation import Invocation, Options, name_of
from s2sad.compile.whole import Mode
from s2sad.interpreter import handlers as interpreted
from s2sad.interpreter.recording import Recording
from s2sad.ir.nodes import Function
from s2sad.specialise import Tracer
from s2sad.specialise import handlers as traced
from s2sad.specialise.records import field_of
from s2sad.specialise.values import NONE, Abstract, Closure, Partial, Record, is_same

P = ParamSpec("P")
R = TypeVar("R")


class CompiledValue(Transformed):
    """A function's value, in a tuple of one, since a shortcut gives None if it does not fit."""

    _mode = Mode.VALUE

    def _derive(self, call: Invocation, way: Compiled | Interpreted, keywords: Any) -> Any:
        value = take(call, way, operator.methodcaller("value"))
        self._add_shortcut(way, keywords, shortcuts.of_value)
        return (value,)

    @staticmethod
    def _returned(value: Any, derivative: None, has_aux: bool) -> Any:
        return (value,)


class Jitted(Decorated, Generic[P, R]):
    """A function that runs as compiled code, with the value and the effects of a plain call."""

    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options, self._first = options, tuple[Any, ...]()
        plain = function.__func__ if isinstance(function, classmethod | staticmethod) else function
        self._compiled = CompiledValue(plain, options, plain)

    def __call__(self, /, *args: P.args, **keywords: P.kwargs) -> R:
        return self._compiled(*self._first, *args, **keywords)[0]  # type: ignore[no-any-return]

    def __get__(self, instance: object, owner: type | None = None) -> Jitted[..., R]:
        bind = getattr(self.__wrapped__, "__get__", None)
        method = self.__wrapped__ if bind is None else bind(instance, owner)
        if type(method) is not MethodType or method is self.__wrapped__:
            return self
        bound: Jitted[..., R] = object.__new__(Jitted)
        vars(bound).update(vars(self), __wrapped__=method, _first=(method.__self__,))
        return bound

    def __repr__(self) -> str:
        return f"<s2sad.Jitted of {name_of(self.__wrapped__)}>"

    def source(self, /, *args: Any, **keywords: Any) -> str:
        """Return what is compiled for such arguments, as the text of a module."""
        return self._shown().source(*args, **keywords)

    def ir(self, /, *args: Any, **keywords: Any) -> Function:
        """Return the IR for such arguments, as `source` shows it."""
        return self._shown().ir(*args, **keywords)

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """Say for each loop whether it runs as native code and, if not, what prevents that."""
        return self._shown().explain(*args, **keywords)

    def _shown(self) -> CompiledValue:
        method = self.__wrapped__
        return CompiledValue(method, self._options, method) if self._first else self._compiled


@overload
def jit(f: Callable[P, R], /, *, backend: str = ...) -> Jitted[P, R]: ...
@overload
def jit(*, backend: str = ...) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(f: Any = None, /, *, backend: str = "auto") -> Any:
    """Return a function that gives the value of `f`, with its effects, from compiled code.

    What cannot be compiled runs as Python. The transforms that `f` calls are compiled with it.
    Use it as a decorator too, bare or with `backend`, which is as for `grad`.
    """
    if f is None:
        return functools.partial(jit, backend=backend)
    if not (callable(f) or isinstance(f, classmethod)):
        raise TypeError(f"expected a function to compile, not {f!r}; options go by name")
    if isinstance(f, Transformed):  # it is compiled already
        return f
    return Jitted(undecorated(f), Options((), backend=backend))


# Inside a function that is itself compiled or interpreted, a jitted function is the plain one.


@traced.handles(jit)
def _trace_jit(t: Tracer, f: Abstract, *, backend: Abstract = NONE) -> Abstract:
    return f


def _trace_call(t: Tracer, args: list[Abstract], keywords: dict[str, Abstract]) -> Abstract:
    jitted, *rest = args
    assert isinstance(jitted, Record)
    return t.call(field_of(t, jitted, "__wrapped__"), rest, keywords)


traced.HANDLERS[Jitted.__call__] = _trace_call


@traced.handles(Jitted.__get__)
def _trace_binding(t: Tracer, jitted: Record, instance: Abstract, owner: Abstract) -> Abstract:
    if not isinstance(function := field_of(t, jitted, "__wrapped__"), Closure):
        t.give_up("it calls a jitted method that is not a plain function")
    return function if is_same(instance, NONE) else Partial(function, (instance,))


interpreted.handles(jit, Jitted.__get__)(interpreted.call_as_is)


@interpreted.handles_instances(Jitted)
def _interpret(run: Recording, jitted: Jitted[..., Any], args: Any, keywords: Any) -> Any:
    function = jitted.__wrapped__ if jitted._first else jitted._compiled._function
    return run.relay(function, args, keywords)
