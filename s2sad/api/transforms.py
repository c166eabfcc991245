"""The transforms, and the decorator that offers them all."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Generic, ParamSpec, TypeVar, overload

from s2sad.api.decorated import Decorated, restored, undecorated
from s2sad.api.directional import Hvp, Jvp
from s2sad.api.matrices import Hessian, Jacobian, ValueAndJacobian
from s2sad.api.pickling import PickledDependencies
from s2sad.api.transformed import Grad, ValueAndGrad, Vjp
from s2sad.compile.budgets import parse_size
from s2sad.compile.invocation import Options, Selector
from s2sad.compile.user_passes import Pass, as_passes
from s2sad.ir.nodes import Function
from s2sad.support.properties import cached_property

P = ParamSpec("P")
R = TypeVar("R")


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
    return Grad(undecorated(f), _options(wrt, has_aux, backend, passes, memory, debug_nans), f)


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
    return ValueAndGrad(
        undecorated(f), _options(wrt, has_aux, backend, passes, memory, debug_nans), f
    )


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
    return Vjp(undecorated(f), replace(options, outputs=outputs), f)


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
    return Jvp(undecorated(f), Options(wrt, has_aux, backend, outputs, passes=as_passes(passes)), f)


def hvp(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
) -> Hvp:
    """Return a function that gives the product of the Hessian of `f` with its `tangent=`."""
    return Hvp(undecorated(f), Options(wrt, has_aux, backend, passes=as_passes(passes)), f)


def jacobian(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    mode: str = "auto",
    sparse: bool = False,
    diagonal: bool = False,
    outputs: Selector = (),
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
) -> Jacobian:
    """Return a function that gives the Jacobian, of shape `value.shape + argument.shape`.

    `mode` is "forward", "reverse" or "auto", which goes by the sizes. With `sparse` it is a
    SciPy CSR array of shape `(value.size, argument.size)`. Where the value is a tuple or another
    structure, each array in it is replaced by its Jacobians, in the form of a gradient.
    With `diagonal` it is only the slope of each element by the like one of the argument.
    """
    chosen = as_passes(passes)
    mode = "reverse" if mode == "auto" and chosen and chosen.on_adjoint else mode
    options = Options(wrt, has_aux, backend, outputs, mode, sparse, None, chosen, diagonal=diagonal)
    return Jacobian(undecorated(f), options, f)


def value_and_jacobian(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    mode: str = "auto",
    sparse: bool = False,
    diagonal: bool = False,
    outputs: Selector = (),
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
) -> ValueAndJacobian:
    """As `jacobian`, but give `(value, Jacobian)`; with `has_aux`, `((value, aux), Jacobian)`."""
    plain = jacobian(
        f,
        wrt,
        mode=mode,
        sparse=sparse,
        diagonal=diagonal,
        outputs=outputs,
        has_aux=has_aux,
        backend=backend,
        passes=passes,
    )
    return ValueAndJacobian(undecorated(f), plain._options, f)


def hessian(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    sparse: bool = False,
    diagonal: bool = False,
    has_aux: bool = False,
    backend: str = "auto",
    passes: Iterable[Pass] = (),
) -> Hessian:
    """Return a function that gives the Jacobian of the gradient of `f`, or its `diagonal`."""
    chosen = as_passes(passes)
    options = Options(wrt, has_aux, backend, sparse=sparse, passes=chosen, diagonal=diagonal)
    return Hessian(undecorated(f), options, f)


TRANSFORMS = grad, value_and_grad, vjp, jvp, hvp, jacobian, value_and_jacobian, hessian


class Differentiable(Decorated, Generic[P, R]):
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

    @cached_property
    def grad(self) -> Grad:
        return Grad(undecorated(self), self._options, self)

    @cached_property
    def value_and_grad(self) -> ValueAndGrad:
        return ValueAndGrad(undecorated(self), self._options, self)

    @cached_property
    def vjp(self) -> Vjp:
        return Vjp(undecorated(self), self._options, self)

    @cached_property
    def jvp(self) -> Jvp:
        return Jvp(undecorated(self), self._options, self)

    def source(self, /, *args: Any, **keywords: Any) -> str:
        """Return the adjoint for such arguments, as the text of a module."""
        return self.vjp.source(*args, **keywords)

    def ir(self, /, *args: Any, **keywords: Any) -> Function:
        """Return the IR of the adjoint for such arguments."""
        return self.vjp.ir(*args, **keywords)

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """Say for each loop whether it runs as native code and, if not, what prevents that."""
        return self.value_and_grad.explain(*args, **keywords)


def _decorated(function: Any, options: Options, dependencies: PickledDependencies) -> Any:
    """Restore a `Differentiable`. The pickles of earlier releases name this function."""
    return restored(Differentiable, function, options, dependencies)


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
        return Differentiable(f.__wrapped__ if isinstance(f, Differentiable) else f, options)

    return decorate if f is None else decorate(f)
