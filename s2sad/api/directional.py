"""The callables that `jvp` and `hvp` return."""

from __future__ import annotations

from functools import partial
from operator import methodcaller
from typing import Any

from s2sad.api import results
from s2sad.api.route import Compiled, Interpreted, take
from s2sad.api.transformed import Transformed
from s2sad.compile import shortcuts
from s2sad.compile.invocation import Invocation, Options, as_keys
from s2sad.compile.whole import Mode
from s2sad.runtime.undefined import refusing_marks


class Directional(Transformed):
    """A derivative along one direction. It takes the function's arguments, and then `tangent=`."""

    _own_keywords = ("tangent",)

    def _derive(self, call: Invocation, way: Compiled | Interpreted, keywords: Any) -> Any:
        derive = methodcaller(self._mode.value, self._tangents(keywords))
        value, derivative = refusing_marks(lambda: take(call, way, derive))
        if self._mode is Mode.HVP:
            derivative = self._shaped(derivative)
        else:
            results.require_value(call, value)
        examples = results.main(call, value), partial(_by_argument, self._options)
        self._add_shortcut(way, keywords, shortcuts.of_directional, *examples)
        return self._returned(value, derivative, self._options.has_aux)

    def _tangents(self, keywords: dict[str, Any]) -> tuple[Any, ...]:
        if "tangent" not in keywords:
            raise TypeError(f"{self!r} needs the direction, as tangent=")
        return _by_argument(self._options, keywords["tangent"])


def _by_argument(options: Options, tangent: Any) -> tuple[Any, ...]:
    """Return the tangent of each differentiated argument."""
    count = len(as_keys(options.wrt, "wrt"))
    if options.is_bare or tangent is None:
        return (tangent,) * count
    if not isinstance(tangent, tuple | list) or len(tangent) != count:
        raise ValueError(f"wrt names {count} parameters, so tangent must be a tuple of {count}")
    return tuple(tangent)


class Jvp(Directional):
    """What `jvp` returns."""

    _mode = Mode.JVP

    @staticmethod
    def _returned(value: Any, derivative: Any, has_aux: bool) -> Any:
        return (value[0], derivative, value[1]) if has_aux else (value, derivative)


class Hvp(Directional):
    """What `hvp` returns."""

    _mode = Mode.HVP
