"""What all transforms share, and the callables that `grad`, `value_and_grad` and `vjp` return."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from s2sad.api import results
from s2sad.api.decorated import undecorated
from s2sad.api.pickling import PickledDependencies
from s2sad.api.route import Compiled, Interpreted, route, take
from s2sad.compile import shortcuts
from s2sad.compile.compiler import MOST_KINDS, compiler_for
from s2sad.compile.invocation import (
    Invocation,
    Options,
    as_keys,
    check_keys,
    definition_of,
    invoke,
    name_of,
    parameters_of,
    signature_key,
    wrong_selection,
)
from s2sad.compile.shortcuts import Shortcut, Shortcuts, ShortcutWriter, no_shortcut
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
from s2sad.support.properties import cached_property
from s2sad.support.switches import enabled

_checked: dict[Hashable, None] = {}  # the selections that are known to fit a signature


class Transformed(Transform):
    """A derivative of `function`. It takes the arguments that `function` takes.

    A subclass makes a call in `_derive`, and there offers a shortcut for later calls like it.
    """

    _mode = Mode.VJP  # of the derivative that a dump shows
    _own_keywords: tuple[str, ...] = ()  # which it does not pass on
    _definition: tuple[Any, ...] | None = None  # from which `_parameters` were read
    _version = -1  # of the rules, when the last shortcut served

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
        if not self._wrt and self._mode is not Mode.VALUE:
            raise wrong_selection(function, "wrt names no parameter")
        self._shortcut: Shortcut = no_shortcut  # the one that served last
        signature = signature_key(function)
        if (key := (signature, self._wrt, self._outputs)) not in _checked:
            check_keys(function, self._wrt, "wrt")
            check_keys(function, self._outputs, "outputs")
            if signature is not None:
                _keep(_checked, key, None)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        call, trap = None, None
        try:
            if self._version == rules_version[0]:
                if (result := self._shortcut(self._function, args, keywords)) is not None:
                    return result
            known = self._shortcuts().all
            for shortcut in known:
                if (result := shortcut(self._function, args, keywords)) is not None:
                    self._shortcut, self._version = shortcut, rules_version[0]
                    return result
            call = self._invoke(args, keywords)
            if not call.is_as_given:
                own = {name: keywords[name] for name in self._own_keywords if name in keywords}
                keywords = call.keywords | own
                for shortcut in known:
                    if (result := shortcut(call.callee, call.args, keywords)) is not None:
                        return result
        except Trap as fired:
            trap = fired  # the user's exceptions should not be chained to it
        call = call or self._invoke(args, keywords)
        return self._derive(call, self._route(call, trap), keywords)

    def _complete(self) -> None:
        """Initialise one that compiled code has made, and given only its function and options."""
        if not hasattr(self, "_named"):
            type(self).__init__(self, undecorated(self._function), self._options, self._function)

    def _route(self, call: Invocation, trap: Trap | None) -> Any:
        return route(call, self._mode, trap)

    def _derive(self, call: Invocation, way: Compiled | Interpreted, keywords: Any) -> Any:
        """Return what the user's call does. `keywords` has the transform's own too."""
        raise NotImplementedError

    @staticmethod
    def _returned(value: Any, derivative: Any, has_aux: bool) -> Any:
        """Put the value and the derivative in the form that the transform gives."""
        return (derivative, value[1]) if has_aux else derivative

    def _shortcuts(self) -> Shortcuts:
        """Return those of this transform of this code, under the present rules and switches."""
        options = self._options
        if options.passes or options.debug_nans:
            return Shortcuts()
        compiler = compiler_for(options.backend, options.memory)
        key: object
        if signature := signature_key(self._function):
            table, key = compiler.shortcuts, (type(self), options, signature)
        else:
            table, key = self._unshared, compiler
        if (found := table.get(key)) is None:
            _keep(table, key, found := Shortcuts())
        return found

    @cached_property
    def _unshared(self) -> dict[object, Shortcuts]:
        return {}

    def _add_shortcut(
        self, way: Any, keywords: Any, write: Callable[..., Shortcut], *examples: Any
    ) -> None:
        """Have `write(writer, returned, *examples)` make one, if the call was one piece."""
        if isinstance(way, Compiled):
            self._add_shortcut_for(way.whole, way.call, keywords, (), write, *examples)

    def _add_shortcut_for(
        self,
        whole: WholeCall,
        call: Invocation,
        keywords: Any,
        sizes: Hashable,
        write: Callable[..., Shortcut],
        *examples: Any,
    ) -> None:
        def make() -> Shortcut:
            return write(ShortcutWriter(whole, call, [*keywords]), self._returned, *examples)

        if enabled("shortcuts") and not self._options.passes:
            self._shortcuts().add((whole, sizes, *keywords), make)

    def __reduce__(self) -> tuple[Any, ...]:
        self._complete()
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
        self._complete()
        if not args and keywords.keys() <= {*self._own_keywords}:
            args, keywords = assumed_arguments(self._function, self._wrt)
        return self._invoke(args, keywords)

    def _invoke(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Invocation:
        if self._definition is None:
            self._complete()
        definition = definition_of(self._function)
        if self._definition is None or any(map(operator.is_not, definition, self._definition)):
            self._parameters = parameters_of(self._function, self._wrt + self._outputs)
            self._definition = definition
        if self._own_keywords:
            keywords = {k: v for k, v in keywords.items() if k not in self._own_keywords}
        call = invoke(self._function, args, keywords, self._wrt, self._outputs, self._parameters)
        call.options = self._options
        if call.outputs:
            is_bare = not isinstance(self._options.outputs, tuple | list)
            wrapped = _Writer(call.callee, call.outputs, is_bare, self._options.has_aux)
            return replace(call, callee=wrapped, is_as_given=False)
        return call

    def _shaped(self, gradients: Gradients) -> Any:
        return gradients[0] if self._options.is_bare else gradients


def _keep(table: dict[Any, Any], key: object, value: object) -> None:
    if len(table) > MOST_KINDS:
        table.clear()
    table[key] = value


def _restored(
    cls: type[Transformed],
    named: Any,
    is_wrapped: bool,
    options: Options,
    dependencies: PickledDependencies,
) -> Transformed:
    dependencies.unpack()
    return cls(undecorated(named) if is_wrapped else named, options, named)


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
    """What `value_and_grad` returns."""

    _mode = Mode.GRAD

    def _derive(self, call: Invocation, way: Compiled | Interpreted, keywords: Any) -> Any:
        value, gradients = take(call, way, operator.methodcaller("grad"))
        results.main(call, value)
        if isinstance(way, Compiled) and way.whole.is_fused:
            self._add_shortcut(way, keywords, shortcuts.of_gradient)
        return self._returned(value, self._shaped(gradients), self._options.has_aux)

    @staticmethod
    def _returned(value: Any, derivative: Any, has_aux: bool) -> Any:
        return value, derivative


class Grad(ValueAndGrad):
    """What `grad` returns."""

    _returned = staticmethod(Transformed._returned)


class Vjp(Transformed):
    """What `vjp` returns."""

    def _derive(self, call: Invocation, way: Compiled | Interpreted, keywords: Any) -> Any:
        value, pull_back = take(call, way, operator.methodcaller("vjp"))
        results.require_value(call, value)
        has_aux, is_bare = self._options.has_aux, self._options.is_bare

        def gradient(seed: Any) -> Any:  # which must not keep the arguments alive
            gradients = pull_back((seed, None) if has_aux else seed)
            return gradients[0] if is_bare else gradients

        self._add_shortcut(way, keywords, shortcuts.of_pullback, results.main(call, value))
        return self._returned(value, gradient, has_aux)

    @staticmethod
    def _returned(value: Any, derivative: Any, has_aux: bool) -> Any:
        def pullback(seed: Any, into: Any = None) -> Any:
            """Return the gradient of the value weighted by `seed`; also add it to `into`."""
            gradient = derivative(seed)
            if into is not None:
                add_into(into, gradient)
            return gradient

        return (value[0], pullback, value[1]) if has_aux else (value, pullback)
