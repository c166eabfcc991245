"""What the results of `differentiate` and `jit` share: they take the name of their function."""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any

from s2sad.api.pickling import PickledDependencies
from s2sad.compile.invocation import Options
from s2sad.rules.common import source_of
from s2sad.support.properties import cached_property


class Decorated:
    """Stands for a function, with options. Calling it has the effect of calling that function."""

    __wrapped__: Any
    _options: Options

    def __reduce__(self) -> Any:
        function = self.__wrapped__
        if hasattr(function, "__self__") and _is_decorated_method(function, type(self)):
            return getattr, (function.__self__, function.__name__)
        name = getattr(function, "__qualname__", "")
        if _find(self.__module__, name) is not self:
            return restored, (type(self), function, self._options, PickledDependencies(self))
        if self.__module__ == "__main__" and type(function) is FunctionType:
            return restored, (type(self), self._twin, self._options, PickledDependencies(self))
        return name

    @cached_property
    def _twin(self) -> Any:
        """A copy of the function under a name of its own, since the decorated form has taken its.

        `pickle` finds the copy by that name. cloudpickle sends it whole to workers that do not have
        this `__main__`.
        """
        f = self.__wrapped__
        twin = source_of(f)
        twin.__name__, twin.__qualname__ = f.__name__, f"{f.__qualname__}._twin"
        twin.__module__ = f.__module__
        vars(twin).update(vars(f))
        return twin


def undecorated(function: Any) -> Any:
    while isinstance(function, Decorated):
        function = function.__wrapped__
    return function


def _is_decorated_method(method: Any, cls: type) -> bool:
    """Tell whether a bound method has its decorator in its class, and was not given it later."""
    return isinstance(getattr(method.__self__, method.__name__, None), cls)


def _find(module: str, name: str) -> Any:
    parts = name.split(".")
    return functools.reduce(lambda x, part: getattr(x, part, None), parts, sys.modules.get(module))


def restored(cls: type, function: Any, options: Options, dependencies: PickledDependencies) -> Any:
    dependencies.unpack()
    if (name := getattr(function, "__qualname__", "")).endswith("._twin"):
        owner = _find("__main__", name := name.removesuffix("._twin"))
        if isinstance(owner, cls) and vars(owner).get("_twin") is function:
            return owner
        function.__qualname__ = name
    return cls(function, options)
