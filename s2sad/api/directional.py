"""The callables that `jvp` and `hvp` return."""

from __future__ import annotations

from typing import Any

from s2sad.api.transformed import Transformed
from s2sad.compile.direct import find_direct
from s2sad.compile.invocation import Invocation
from s2sad.compile.pipeline import compiler_for
from s2sad.compile.pushing import Curving, Pushing, Tangents
from s2sad.interpreter.linearised import Linearised, push_forward
from s2sad.runtime.undefined import refusing_marks
from s2sad.support.errors import CannotCompile


class Directional(Transformed):
    """It takes the arguments of its function, and then `tangent=`."""

    _form: type[Pushing] = Pushing

    def _example(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Invocation:
        return super()._example(args, {k: v for k, v in keywords.items() if k != "tangent"})

    def _invoke(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Invocation:
        return super()._invoke(args, {k: v for k, v in keywords.items() if k != "tangent"})

    def _tangents(self, keywords: dict[str, Any]) -> tuple[Any, ...]:
        """Return the tangent of each differentiated argument."""
        if "tangent" not in keywords:
            raise TypeError(f"{self!r} needs the direction, as tangent=")
        tangent, count = keywords["tangent"], len(self._wrt)
        if self._is_bare or tangent is None:
            return (tangent,) * count
        if not isinstance(tangent, tuple | list) or len(tangent) != count:
            raise ValueError(f"wrt names {count} parameters, so tangent must be a tuple of {count}")
        return tuple(tangent)

    def _static(self, call: Invocation, tangents: Tangents) -> tuple[Any, Any] | None:
        """Return the value and the derivative of a call, if it is typed throughout."""
        options = self._options
        compiler = compiler_for(options.backend)
        found = find_direct(compiler, call, options.has_aux, self.scalar, self._form)
        if isinstance(found, CannotCompile):
            return None
        direct, leaves = found
        trees = direct.trees(call, direct.program.outputs.stores)
        results, (flat,) = direct.sweep(trees, leaves, [tangents], call)
        value = direct.program.finish(leaves, results)
        return value, direct.derivative(trees, self._main(value), results, flat)


class Jvp(Directional):
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        call, tangents = self._invoke(args, keywords), self._tangents(keywords)
        return self._returned(
            *refusing_marks(
                lambda: self._static(call, tangents) or self._dispatched(call, tangents)
            )
        )

    def _dispatched(self, call: Invocation, tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        compiler = compiler_for(self._options.backend)
        with self._minding_counts(call):
            value, derivative = push_forward(
                compiler, call.callee, call.args, call.keywords, call.wrt, tangents
            )
        self._main(value)
        return value, derivative[0] if self._options.has_aux else derivative

    def _returned(self, value: Any, derivative: Any) -> tuple[Any, ...]:
        self._require_value(value)
        return (value[0], derivative, value[1]) if self._options.has_aux else (value, derivative)


class Hvp(Directional):
    scalar = True
    _form = Curving

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        call, tangents = self._invoke(args, keywords), self._tangents(keywords)
        value, products = refusing_marks(
            lambda: self._static(call, tangents) or self._dispatched(call, tangents)
        )
        product = self._shaped(products)
        return (product, value[1]) if self._options.has_aux else product

    def _dispatched(self, call: Invocation, tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        compiler = compiler_for(self._options.backend)
        with self._minding_counts(call):
            made = Linearised(compiler, call.callee, call.args, call.keywords, call.wrt, order=2)
        return made.value, made.curve(
            self._with_aux(self._unit_seed(self._main(made.value))), tangents
        )
