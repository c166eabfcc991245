"""The callables that `grad`, `value_and_grad` and `vjp` return."""

from __future__ import annotations

import operator
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from s2sad.api.pickling import PickledDependencies
from s2sad.compile.direct import Direct, Gradients, Pullback, find_direct
from s2sad.compile.invocation import (
    Invocation,
    Selector,
    as_keys,
    check_keys,
    definition_of,
    invoke,
    name_of,
    parameters_of,
    position_of,
    wrong_selection,
)
from s2sad.compile.pipeline import compiler_for
from s2sad.compile.shortcuts import Shortcut, no_shortcut, shortcut
from s2sad.compile.tiering import BACKENDS
from s2sad.compile.user_passes import Passes
from s2sad.inspect import dump as views
from s2sad.inspect.assumptions import assumed_arguments
from s2sad.inspect.explanation import explain
from s2sad.interpreter import record
from s2sad.interpreter.nans import record_watched
from s2sad.ir.nodes import Function
from s2sad.rules.registry import version as rules_version
from s2sad.runtime.devices import is_on_device
from s2sad.runtime.trees import add_into
from s2sad.support.errors import CannotCompile, Position, refusal


@dataclass(frozen=True)
class Options:
    wrt: Selector = 0
    has_aux: bool = False
    backend: str = "auto"
    outputs: Selector = ()
    mode: str = "auto"
    sparse: bool = False
    memory: int | None = None
    passes: Passes | None = None
    debug_nans: bool = False


class Transformed:
    """A derivative of `function`. It takes the arguments that `function` takes."""

    scalar = False  # whether the function must return one real number
    _form: type[Direct] = Direct  # the derivative that serves a call that is typed throughout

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
        self._is_bare = not isinstance(options.wrt, tuple | list)
        if not self._wrt:
            raise wrong_selection(function, "wrt names no parameter")
        self._read_parameters()
        check_keys(function, self._wrt, "wrt")
        check_keys(function, self._outputs, "outputs")
        self._shortcut: Shortcut = no_shortcut
        self._shortcuts: dict[Direct, Shortcut] = {}
        self._version = rules_version[0]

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
        """Return the adjoint for such arguments, as the text of a module. Nothing is run."""
        return views.source(
            self._example(args, keywords), self._options.has_aux, self._is_bare, self._form
        )

    def ir(self, /, *args: Any, **keywords: Any) -> Function:
        """Return the IR of the adjoint for such arguments. Nothing is run."""
        return views.adjoint_ir(self._example(args, keywords), self._options.has_aux, self._form)

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """Say for each loop whether it runs as native code and, if not, what prevents that."""
        options = self._options
        return explain(
            self._invoke(args, keywords), options.has_aux, self.scalar, options.backend, self._form
        )

    def _example(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Invocation:
        if not args and not keywords:
            args, keywords = assumed_arguments(self._function, self._wrt)
        return self._invoke(args, keywords)

    def _invoke(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Invocation:
        if any(map(operator.is_not, definition_of(self._function), self._definition)):
            self._read_parameters()
        call = invoke(self._function, args, keywords, self._wrt, self._outputs, self._parameters)
        call.passes = self._options.passes
        if call.outputs:
            is_bare = not isinstance(self._options.outputs, tuple | list)
            wrapped = _Writer(call.callee, call.outputs, is_bare, self._options.has_aux)
            return replace(call, callee=wrapped, is_as_given=False)
        return call

    def _find_adjoint(self, call: Invocation) -> tuple[Direct, Sequence[Any]] | CannotCompile:
        options = self._options
        if options.debug_nans:
            return CannotCompile("debug_nans watches each operation")
        compiler = compiler_for(options.backend, options.memory)
        return find_direct(compiler, call, options.has_aux, self.scalar, Direct)

    def _pull(self, call: Invocation, found: Any) -> tuple[Any, Pullback]:
        """Make the call by the route that `_find_adjoint` has found, or else by dispatch."""
        if not isinstance(found, CannotCompile):
            value, pullback = found[0].value_and_pullback(call, found[1])
        else:
            compiler = compiler_for(self._options.backend, self._options.memory)
            make = record_watched if self._options.debug_nans else partial(record, compiler)
            with self._minding_counts(call):
                value, pullback = make(call.callee, call.args, call.keywords, call.wrt)
        if not self._options.has_aux:
            return value, pullback
        self._main(value)
        return value, lambda seed: pullback((seed, None))

    def _main(self, value: Any) -> Any:
        """Return what is differentiated of a value that may have an auxiliary part."""
        if not self._options.has_aux:
            return value
        if not isinstance(value, tuple | list) or len(value) != 2:
            self._refuse_result(
                f"With has_aux it must return a pair, but it returns {_kind(value)}."
            )
        return value[0]

    def _with_aux(self, seed: Any) -> Any:
        return (seed, None) if self._options.has_aux else seed

    def _require_value(self, value: Any) -> None:
        if value is None:
            self._refuse_result(
                "It returns None. Is a return statement missing?",
                "If it writes its result into an argument, name that argument with outputs=.",
            )

    def _unit_seed(self, value: Any) -> float | None:
        value = np.empty(value.shape, value.dtype) if is_on_device(value) else value
        is_number = isinstance(value, int | float | complex | np.number | np.ndarray)
        if is_number and np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf":
            return 1.0
        if value is None:
            self._refuse_result(
                "It returns None. Is a return statement missing?",
                "If it writes its result into an argument, use s2sad.vjp(f, outputs=...).",
            )
        self._refuse_result(
            f"A gradient needs one real number, but it returns {_kind(value)}.",
            "Use s2sad.vjp and give the pullback a seed, or reduce the result to a real number"
            + (", or set has_aux=True." if isinstance(value, tuple) else "."),
        )

    @contextmanager
    def _minding_counts(self, call: Invocation) -> Iterator[None]:
        try:
            yield
        except (TypeError, IndexError) as error:
            if call.converted and any(word in str(error) for word in ("integer", "int ", "ind")):
                self._refuse_count(call, error)
            raise

    def _refuse_count(self, call: Invocation, error: Exception) -> NoReturn:
        home = position_of(self._function)
        frames = traceback.extract_tb(error.__traceback__)
        inner = [f for f in frames if home and f.filename == home.file and f.lineno][-1:]
        raise refusal(
            f"cannot differentiate with respect to {' or '.join(call.converted)}",
            Position(inner[0].filename, inner[0].lineno or 0, inner[0].name) if inner else home,
            "An int in wrt counts as a float, but here it serves as a count or an index.",
            "Leave it out of wrt.",
        ) from error

    def _refuse_result(self, *advice: str) -> NoReturn:
        summary = f"cannot differentiate the result of {name_of(self._function)}"
        raise refusal(summary, position_of(self._function), *advice)

    def _shaped(self, gradients: Gradients) -> Any:
        return gradients[0] if self._is_bare else gradients


def _restored(
    cls: type[Transformed],
    named: Any,
    is_wrapped: bool,
    options: Options,
    dependencies: PickledDependencies,
) -> Transformed:
    dependencies.unpack()
    return cls(named.__wrapped__ if is_wrapped else named, options, named)


def _kind(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} and shape {value.shape}"
    return "None" if value is None else f"a {type(value).__name__}"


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
    scalar = True
    _wants_value = True

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self._version == rules_version[0]:
            result = self._shortcut(self._function, args, keywords)
            if result is not None:
                return result
        call, options = self._invoke(args, keywords), self._options
        found = self._find_adjoint(call)
        if not isinstance(found, CannotCompile) and found[0].is_fused:
            direct, flat = found
            if direct not in self._shortcuts:
                self._shortcuts[direct] = shortcut(direct, call, self._returned, self._template())
            self._shortcut, self._version = self._shortcuts[direct], rules_version[0]
            value, gradients = direct.value_and_gradients(call, flat)
        else:
            value, pullback = self._pull(call, found)
            gradients = pullback(self._unit_seed(value[0] if options.has_aux else value))
        return self._returned(value, gradients)

    def _template(self) -> str:
        gradient = "{gradients}" if self._is_bare else "({gradients},)"
        return "" if self._options.has_aux else "{value}, " * self._wants_value + gradient

    def _returned(self, value: Any, gradients: Gradients) -> Any:
        self._main(value)
        gradient = self._shaped(gradients)
        if self._wants_value:
            return value, gradient
        return (gradient, value[1]) if self._options.has_aux else gradient


class Grad(ValueAndGrad):
    _wants_value = False


class Vjp(Transformed):
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        call, options = self._invoke(args, keywords), self._options
        value, pull_back = self._pull(call, self._find_adjoint(call))
        self._require_value(value)

        def pullback(seed: Any, into: Any = None) -> Any:
            """Return the gradient of the value weighted by `seed`; also add it to `into`."""
            gradient = self._shaped(pull_back(seed))
            if into is not None:
                add_into(into, gradient)
            return gradient

        return (value[0], pullback, value[1]) if options.has_aux else (value, pullback)
