"""The callables that `jvp` and `hvp` return."""

from __future__ import annotations

from operator import methodcaller
from typing import Any

from s2sad.api import results
from s2sad.api.route import route, take
from s2sad.api.transformed import Transformed
from s2sad.compile.invocation import Invocation
from s2sad.compile.whole import Mode
from s2sad.runtime.undefined import refusing_marks


class Directional(Transformed):
    """A derivative along one direction. It takes the function's arguments, and then `tangent=`."""

    def _example(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Invocation:
        return super()._example(args, {k: v for k, v in keywords.items() if k != "tangent"})

    def _invoke(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Invocation:
        return super()._invoke(args, {k: v for k, v in keywords.items() if k != "tangent"})

    def _derive(self, call: Invocation, tangents: tuple[Any, ...]) -> Any:
        return take(call, route(call, self._mode), methodcaller(self._mode.value, tangents))

    def _tangents(self, keywords: dict[str, Any]) -> tuple[Any, ...]:
        """Return the tangent of each differentiated argument."""
        if "tangent" not in keywords:
            raise TypeError(f"{self!r} needs the direction, as tangent=")
        tangent, count = keywords["tangent"], len(self._wrt)
        if self._options.is_bare or tangent is None:
            return (tangent,) * count
        if not isinstance(tangent, tuple | list) or len(tangent) != count:
            raise ValueError(f"wrt names {count} parameters, so tangent must be a tuple of {count}")
        return tuple(tangent)


class Jvp(Directional):
    _mode = Mode.JVP

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        call, tangents = self._invoke(args, keywords), self._tangents(keywords)
        value, derivative = refusing_marks(lambda: self._derive(call, tangents))
        results.require_value(call, value)
        return (value[0], derivative, value[1]) if self._options.has_aux else (value, derivative)


class Hvp(Directional):
    _mode = Mode.HVP

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        call, tangents = self._invoke(args, keywords), self._tangents(keywords)
        value, products = refusing_marks(lambda: self._derive(call, tangents))
        product = self._shaped(products)
        return (product, value[1]) if self._options.has_aux else product
