"""The callables that `grad`, `value_and_grad` and `vjp` return."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from s2sad.api import results
from s2sad.api.pickling import PickledDependencies
from s2sad.api.route import Compiled, Interpreted, route, take
from s2sad.compile.invocation import (
    Invocation,
    Options,
    as_keys,
    check_keys,
    definition_of,
    invoke,
    name_of,
    parameters_of,
    wrong_selection,
)
from s2sad.compile.shortcuts import Shortcut, no_shortcut, shortcut
from s2sad.compile.tiering import BACKENDS
from s2sad.compile.whole import Gradients, Mode, WholeCall
from s2sad.inspect import dump
from s2sad.inspect.assumptions import assumed_arguments
from s2sad.inspect.explanation import explain
from s2sad.ir.nodes import Function
from s2sad.rules.registry import version as rules_version
from s2sad.runtime.trees import add_into
from s2sad.support.errors import Trap
from s2sad.support.identity import Transform


class Transformed(Transform):
    """A derivative of `function`. It takes the arguments that `function` takes."""

    _mode = Mode.VJP  # of the derivative that a dump shows

    def __init__(self, function: Callable[..., Any], options: Options, named: Any) -> None:
        """`named` is `function` or its decorated form, whichever its module knows by name."""
        if not callable(function):
            raise TypeError(f"expected a function to differentiate, not {function!r}")
        if options.backend not in BACKENDS:
            raise ValueError(
                f"backend must be one of {', '.join(BACKENDS)}, not {options.backend!r}"
            )
        if options.debug_nans and options.passes:
            raise ValueError("debug_nans compiles nothing, so it cannot be combined with passes")
        self._function, self._options, self._named = function, options, named
        self._wrt, self._outputs = as_keys(options.wrt, "wrt"), as_keys(options.outputs, "outputs")
        if not self._wrt:
            raise wrong_selection(function, "wrt names no parameter")
        self._read_parameters()
        check_keys(function, self._wrt, "wrt")
        check_keys(function, self._outputs, "outputs")

    def _read_parameters(self) -> None:
        self._parameters = parameters_of(self._function, self._wrt + self._outputs)
        self._definition = definition_of(self._function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (
            type(self),
            self._named,
            self._named is not self._function,
            self._options,
            PickledDependencies(self._named),
        )

    def __repr__(self) -> str:
        return (
            f"<s2sad.{type(self).__name__} of {name_of(self._function)} by {self._options.wrt!r}>"
        )

    def source(self, /, *args: Any, **keywords: Any) -> str:
        """Return the adjoint for such arguments, as the text of a module.

        The function is run for this, silently and on copies.
        """
        return dump.source(self._example(args, keywords), self._mode)

    def ir(self, /, *args: Any, **keywords: Any) -> Function:
        """Return the IR of the adjoint for such arguments, as `source` shows it."""
        return dump.adjoint_ir(self._example(args, keywords), self._mode)

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """Say for each loop whether it runs as native code and, if not, what prevents that."""
        return explain(self._invoke(args, keywords), self._mode)

    def _example(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Invocation:
        if not args and not keywords:
            args, keywords = assumed_arguments(self._function, self._wrt)
        return self._invoke(args, keywords)

    def _invoke(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Invocation:
        if any(map(operator.is_not, definition_of(self._function), self._definition)):
            self._read_parameters()
        call = invoke(self._function, args, keywords, self._wrt, self._outputs, self._parameters)
        call.options = self._options
        if call.outputs:
            is_bare = not isinstance(self._options.outputs, tuple | list)
            wrapped = _Writer(call.callee, call.outputs, is_bare, self._options.has_aux)
            return replace(call, callee=wrapped, is_as_given=False)
        return call

    def _shaped(self, gradients: Gradients) -> Any:
        return gradients[0] if self._options.is_bare else gradients


def _restored(
    cls: type[Transformed],
    named: Any,
    is_wrapped: bool,
    options: Options,
    dependencies: PickledDependencies,
) -> Transformed:
    dependencies.unpack()
    return cls(named.__wrapped__ if is_wrapped else named, options, named)


@dataclass(frozen=True)
class _Writer:
    """A function whose value is what it leaves in some of its arguments."""

    function: Any
    outputs: Sequence[int | str]
    is_bare: bool
    has_aux: bool

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        returned = self.function(*args, **keywords)
        written = [keywords[key] if isinstance(key, str) else args[key] for key in self.outputs]
        value = written[0] if self.is_bare else tuple(written)
        return (value, returned) if self.has_aux else value


class ValueAndGrad(Transformed):
    _mode = Mode.GRAD
    _wants_value = True

    def __init__(self, function: Callable[..., Any], options: Options, named: Any) -> None:
        super().__init__(function, options, named)
        self._shortcut: Shortcut = no_shortcut
        self._shortcuts: dict[WholeCall, Shortcut] = {}
        self._version = rules_version[0]

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        trap = None
        if self._version == rules_version[0]:
            try:
                result = self._shortcut(self._function, args, keywords)
                if result is not None:
                    return result
            except Trap as fired:
                trap = fired
        call = self._invoke(args, keywords)
        way = Interpreted(call, trap) if trap else route(call, self._mode)
        if isinstance(way, Compiled) and way.whole.is_fused:
            self._take_shortcut(way.whole, call)
        value, gradients = take(call, way, operator.methodcaller("grad"))
        results.main(call, value)
        return self._returned(value, gradients)

    def _take_shortcut(self, whole: WholeCall, call: Invocation) -> None:
        if whole not in self._shortcuts:
            self._shortcuts[whole] = shortcut(whole, call, self._returned, self._template())
        self._shortcut, self._version = self._shortcuts[whole], rules_version[0]

    def _template(self) -> str:
        """Return what `_returned` does as an expression, if it is a simple one."""
        if self._options.has_aux:
            return ""
        gradient = "{gradients}" if self._options.is_bare else "({gradients},)"
        return f"{{value}}, {gradient}" if self._wants_value else gradient

    def _returned(self, value: Any, gradients: Gradients) -> Any:
        gradient = self._shaped(gradients)
        if self._wants_value:
            return value, gradient
        return (gradient, value[1]) if self._options.has_aux else gradient


class Grad(ValueAndGrad):
    _wants_value = False


class Vjp(Transformed):
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        call = self._invoke(args, keywords)
        value, pull_back = take(call, route(call, self._mode), operator.methodcaller("vjp"))
        results.require_value(call, value)
        has_aux = self._options.has_aux  # the pullback must not keep the arguments alive

        def pullback(seed: Any, into: Any = None) -> Any:
            """Return the gradient of the value weighted by `seed`; also add it to `into`."""
            gradient = self._shaped(pull_back((seed, None) if has_aux else seed))
            if into is not None:
                add_into(into, gradient)
            return gradient

        return (value[0], pullback, value[1]) if has_aux else (value, pullback)
