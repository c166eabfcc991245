"""The transforms, and the decorator that offers them all."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, overload

from s2sad.api.directional import Hvp, Jvp
from s2sad.api.matrices import Hessian, Jacobian
from s2sad.api.pickling import PickledDependencies
from s2sad.api.transformed import Grad, ValueAndGrad, Vjp
from s2sad.compile.budgets import parse_size
from s2sad.compile.invocation import Options, Selector
from s2sad.compile.user_passes import Pass, as_passes
from s2sad.ir.nodes import Function
from s2sad.support.properties import cached_property

P = ParamSpec("P")
R = TypeVar("R")


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.__wrapped__ if isinstance(function, Differentiable) else function


def _options(
    wrt: Selector,
    has_aux: bool,
    backend: str,
    passes: Iterable[Pass],
    memory: int | str | None,
    debug_nans: bool,
) -> Options:
    size, chosen = parse_size(memory), as_passes(passes)
    return Options(wrt, has_aux, backend, memory=size, passes=chosen, debug_nans=debug_nans)


def grad(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
    memory: int | str | None = None,
    debug_nans: bool = False,
) -> Grad:
    """Return a function that takes the arguments of `f` and gives the gradient of its result.

    `wrt` is a position, a name, or a tuple of them, which gives a tuple of gradients. With
    `has_aux`, `f` returns `(value, aux)` and this gives `(gradient, aux)`. `backend` is "auto",
    "numpy" (never compile) or "native" (compile every numerical loop, or refuse). `memory`,
    such as "100MB", limits what compiled loops save; they then run parts of themselves again.
    `passes` are functions that rewrite the IR of the adjoint; see `s2sad.ir`. With
    `debug_nans`, nothing is compiled, and a gradient that is not finite raises
    `FloatingPointError` with the line that made it so.
    """
    return Grad(_plain(f), _options(wrt, has_aux, backend, passes, memory, debug_nans), f)


def value_and_grad(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
    memory: int | str | None = None,
    debug_nans: bool = False,
) -> ValueAndGrad:
    """As `grad`, but give `(value, gradient)`; with `has_aux`, `((value, aux), gradient)`."""
    return ValueAndGrad(_plain(f), _options(wrt, has_aux, backend, passes, memory, debug_nans), f)


def vjp(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    outputs: Selector = (),
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
    memory: int | str | None = None,
    debug_nans: bool = False,
) -> Vjp:
    """Return a function that gives `(value, pullback)`; with `has_aux`, `(value, pullback, aux)`.

    `pullback(seed)` is the gradient of the value weighted by a seed of the value's own form.
    `outputs` names parameters that `f` writes its result into; they then make up the value.
    """
    options = _options(wrt, has_aux, backend, passes, memory, debug_nans)
    return Vjp(_plain(f), replace(options, outputs=outputs), f)


def jvp(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    outputs: Selector = (),
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
) -> Jvp:
    """Return a function that gives `(value, derivative)` along a direction, in forward mode.

    It takes the arguments of `f` and `tangent=`, which has the form of the gradient that `grad`
    would give; None is zero. With `has_aux` it gives `(value, derivative, aux)`.
    """
    return Jvp(_plain(f), Options(wrt, has_aux, backend, outputs, passes=as_passes(passes)), f)


def hvp(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
) -> Hvp:
    """Return a function that gives the product of the Hessian of `f` with its `tangent=`."""
    return Hvp(_plain(f), Options(wrt, has_aux, backend, passes=as_passes(passes)), f)


def jacobian(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    mode: str = "auto",
    sparse: bool = False,
    outputs: Selector = (),
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
) -> Jacobian:
    """Return a function that gives the Jacobian, of shape `value.shape + argument.shape`.

    `mode` is "forward", "reverse" or "auto", which goes by the sizes. With `sparse` it is a
    SciPy CSR array of shape `(value.size, argument.size)`. Where the value is a tuple or another
    structure, each array in it is replaced by its Jacobians, in the form of a gradient.
    """
    chosen = as_passes(passes)
    mode = "reverse" if mode == "auto" and chosen and chosen.on_adjoint else mode
    return Jacobian(
        _plain(f), Options(wrt, has_aux, backend, outputs, mode, sparse, passes=chosen), f
    )


def hessian(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    sparse: bool = False,
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
) -> Hessian:
    """Return a function that gives the Jacobian of the gradient of `f`."""
    return Hessian(
        _plain(f), Options(wrt, has_aux, backend, sparse=sparse, passes=as_passes(passes)), f
    )


TRANSFORMS = grad, value_and_grad, vjp, jvp, hvp, jacobian, hessian


class Differentiable(Generic[P, R]):
    """A function that runs as it always did, and offers its derivatives as attributes."""

    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options = options

    def __call__(self, /, *args: P.args, **keywords: P.kwargs) -> R:
        return self.__wrapped__(*args, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Differentiable[..., R]:
        bind = getattr(self.__wrapped__, "__get__", None)
        if bind is None or (instance is None and not isinstance(self.__wrapped__, classmethod)):
            return self
        return Differentiable(bind(instance, owner), self._options)

    def __reduce__(self) -> Any:
        function = self.__wrapped__
        if hasattr(function, "__self__"):
            return getattr, (function.__self__, function.__name__)
        name = getattr(function, "__qualname__", "")
        if _find(self.__module__, name) is not self:
            return _decorated, (function, self._options, PickledDependencies(self))
        if self.__module__ == "__main__" and type(function) is FunctionType:
            return _decorated, (self._twin, self._options, PickledDependencies(self))
        return name

    @cached_property
    def _twin(self) -> FunctionType:
        """A copy of the function, whose own name we have taken. `pickle` finds the copy by its
        name, and cloudpickle sends it whole to workers that do not have this `__main__`.
        """
        f: Any = self.__wrapped__
        twin = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        twin.__kwdefaults__, twin.__qualname__ = f.__kwdefaults__, f"{f.__qualname__}._twin"
        twin.__module__ = f.__module__
        vars(twin).update(vars(f))
        return twin

    @cached_property
    def grad(self) -> Grad:
        return Grad(self.__wrapped__, self._options, self)

    @cached_property
    def value_and_grad(self) -> ValueAndGrad:
        return ValueAndGrad(self.__wrapped__, self._options, self)

    @cached_property
    def vjp(self) -> Vjp:
        return Vjp(self.__wrapped__, self._options, self)

    @cached_property
    def jvp(self) -> Jvp:
        return Jvp(self.__wrapped__, self._options, self)

    def source(self, /, *args: Any, **keywords: Any) -> str:
        """Return the adjoint for such arguments, as the text of a module."""
        return self.vjp.source(*args, **keywords)

    def ir(self, /, *args: Any, **keywords: Any) -> Function:
        """Return the IR of the adjoint for such arguments."""
        return self.vjp.ir(*args, **keywords)

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """Say for each loop whether it runs as native code and, if not, what prevents that."""
        return self.value_and_grad.explain(*args, **keywords)


def _find(module: str, name: str) -> Any:
    parts = name.split(".")
    return functools.reduce(lambda x, part: getattr(x, part, None), parts, sys.modules.get(module))


def _decorated(function: Any, options: Options, dependencies: PickledDependencies) -> Any:
    dependencies.unpack()
    if (name := getattr(function, "__qualname__", "")).endswith("._twin"):
        owner = _find("__main__", name := name.removesuffix("._twin"))
        if isinstance(owner, Differentiable) and vars(owner).get("_twin") is function:
            return owner
        function.__qualname__ = name
    return Differentiable(function, options)


@overload
def differentiate(
    f: Callable[P, R],
    /,
    *,
    wrt: Selector = ...,
    has_aux: bool = ...,
    backend: str = ...,
    passes: Iterable[Pass] = ...,
    memory: int | str | None = ...,
    debug_nans: bool = ...,
) -> Differentiable[P, R]: ...
@overload
def differentiate(
    *,
    wrt: Selector = ...,
    has_aux: bool = ...,
    backend: str = ...,
    passes: Iterable[Pass] = ...,
    memory: int | str | None = ...,
    debug_nans: bool = ...,
) -> Callable[[Callable[P, R]], Differentiable[P, R]]: ...
def differentiate(
    f: Any = None,
    /,
    *,
    wrt: Selector = 0,
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
    memory: int | str | None = None,
    debug_nans: bool = False,
) -> Any:
    """Give a function or method `.grad`, `.value_and_grad`, `.vjp` and `.jvp`.

    It also gets `.source`, `.ir` and `.explain`. Use it bare, or with the options of `grad`.
    """
    options = _options(wrt, has_aux, backend, passes, memory, debug_nans)

    def decorate(f: Any) -> Any:
        if not (callable(f) or isinstance(f, classmethod)):
            raise TypeError(f"expected a function to differentiate, not {f!r}; options go by name")
        return Differentiable(_plain(f), options)

    return decorate if f is None else decorate(f)
