"""Holds a gradient against finite differences."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from s2sad.api.transforms import jvp, vjp
from s2sad.compile.invocation import Invocation, Key, Selector, as_keys, invoke
from s2sad.runtime.flattening import flatten
from s2sad.runtime.structure import Path, is_instance, leaves, like, rebuild, show
from s2sad.support.errors import DifferentiationError

_REMEMBERS = "; that is after a plain call at the same point, whose result it seems to remember"


def check_grad(
    f: Callable[..., Any],
    /,
    *args: Any,
    wrt: Selector = 0,
    rtol: float | None = None,
    mode: str = "both",
    backend: str = "auto",
    **keywords: Any,
) -> None:
    """Raise `AssertionError` unless the derivatives of `f` at these arguments match differences.

    Each floating-point leaf of each `wrt` argument is moved along two random directions, and a
    result that is not a scalar is weighted at random. `f` only ever gets copies. `rtol` is 1e-6,
    or 1e-2 in single precision; the error of the differences is allowed on top of that. `mode` is
    "reverse", "forward" or "both", which passes over one of the two if only that one is refused.

    Each derivative is taken twice, the second time right after a plain call at the same point, as
    an optimiser would take it. That shows up a function that remembers its last result.
    """
    if mode not in ("both", *_MODES):
        raise ValueError(f'mode must be "both", "reverse" or "forward", not {mode!r}')
    keys = as_keys(wrt, "wrt")
    trial = _Trial(invoke(f, args, keywords, keys), backend)
    modes = {name: slope for name, slope in _MODES.items() if mode in ("both", name)}
    tolerance = rtol or (1e-2 if trial.is_single else 1e-6)
    for label, key in zip(keys, trial.call.wrt):
        for path, direction in trial.directions(key):
            want, error = _slope(partial(trial.weighted, key), direction, trial.is_single)
            for (name, slope), repeats in product(list(modes.items()), (False, True)):
                try:
                    got = slope(trial, key, direction, repeats) if name in modes else want
                except DifferentiationError:
                    if len(modes) == 1:
                        raise
                    del modes[name]
                    continue
                if not abs(got - want) <= tolerance * abs(want) + 10 * error:
                    raise AssertionError(
                        f"in {name} mode, argument {label!r}{show(path)} gives a slope of "
                        f"{got:.9g}, but differences give {want:.9g} (within {error:.1g})"
                        + (_REMEMBERS if repeats else "")
                    )


class _Trial:
    """A call, with its result weighted into one number, as a function of flattened arguments."""

    def __init__(self, call: Invocation, backend: str) -> None:
        self.call, self.backend, self.rng = call, backend, np.random.default_rng(0)
        self._gradients: dict[bool, dict[Key, Any]] = {}
        value = self._run(lambda callee: callee)
        self.seed = rebuild(value, lambda _, leaf: like(leaf, _random_like(leaf, self.rng)))
        self.weights = flatten(self.seed)[0]
        dtypes = (np.asarray(leaf).dtype for _, leaf in leaves((call.args, value)))
        self.is_single = any(dtype in ("f4", "c8") for dtype in dtypes)

    def _run(self, transform: Callable[[Any], Any], call: Invocation | None = None) -> Any:
        call = copy.deepcopy(call or self.call)
        return transform(call.callee)(*call.args, **call.keywords)

    def directions(self, key: Key) -> Iterator[tuple[Path, Any]]:
        """Yield two random directions for each leaf. Shared memory moves as one variable."""
        point = flatten(self.call[key])[0]
        numbered = flatten(self.call[key])[1](np.arange(point.size, dtype=float))
        for path, leaf in leaves(numbered):
            part = flatten(leaf)[0].astype(int)
            for _ in range(2 if part.size else 0):
                direction, size = np.zeros_like(point), np.abs(point[part]).mean() or 1
                direction[part] = size * _random_like(point[part], self.rng)
                yield path, direction

    def weighted(self, key: Key, shift: Any) -> float:
        (point, unflatten), moved = flatten(self.call[key]), copy.copy(self.call)
        moved[key] = unflatten(point + shift)
        return float(self.weights @ flatten(self._run(lambda callee: callee, moved))[0])

    def _derivative(self, transform: Callable[[Any], Any], repeats: bool) -> Any:
        """Return a derivative. If it `repeats` a plain call, it sees what that left in objects."""
        call = copy.deepcopy(self.call)
        if repeats:
            plain = copy.copy(call)
            given: dict[Key, Any] = dict([*enumerate(call.args), *call.keywords.items()])
            for key, value in given.items():
                is_data = key in call.wrt or not is_instance(value)
                plain[key] = copy.deepcopy(value) if is_data else value
            before = flatten(plain.callee(*plain.args, **plain.keywords))[0]
        value, derivative = transform(call.callee)(*call.args, **call.keywords)
        if repeats and not np.allclose(flatten(value)[0], before, 1e-12, 0):
            return self._derivative(transform, False)  # its state moves on: it is another function
        return derivative

    def reverse(self, key: Key, direction: Any, repeats: bool) -> float:
        if repeats not in self._gradients:
            pull = partial(vjp, wrt=self.call.wrt, backend=self.backend)
            gradients = self._derivative(pull, repeats)(self.seed)
            self._gradients[repeats] = dict(zip(self.call.wrt, gradients))
        return float(flatten(self._gradients[repeats][key])[0] @ direction)

    def forward(self, key: Key, direction: Any, repeats: bool) -> float:
        along = flatten(self.call[key])[1](direction)
        tangent = tuple(along if each == key else None for each in self.call.wrt)
        push = partial(jvp, wrt=self.call.wrt, backend=self.backend)
        change = self._derivative(lambda f: partial(push(f), tangent=tangent), repeats)
        return float(self.weights @ flatten(change)[0])


_MODES = {"reverse": _Trial.reverse, "forward": _Trial.forward}


def _random_like(leaf: Any, rng: np.random.Generator) -> Any:
    size = rng.uniform(0.5, 1, np.shape(leaf)) * rng.choice([-1, 1], np.shape(leaf))
    return (
        size * np.exp(1j * rng.uniform(0, np.pi, np.shape(leaf))) if np.iscomplexobj(leaf) else size
    )


def _slope(f: Callable[[Any], float], direction: Any, is_single: bool) -> tuple[float, float]:
    """Return a fourth-order difference at the step where it settles best, and its error."""

    def at_step(h: float) -> float:
        near, far = (f(k * h * direction) - f(-k * h * direction) for k in (1, 2))
        return (8 * near - far) / (12 * h)

    steps = (3e-2, 1e-2, 3e-3) if is_single else (1e-3, 1e-4, 1e-5, 1e-6)
    slopes = [at_step(h) for h in steps]
    changes = [(abs(b - a), b, h) for a, b, h in zip(slopes, slopes[1:], steps[1:])]
    change, slope, step = min(changes, key=lambda found: np.nan_to_num(found[0], nan=np.inf))
    rounding = np.finfo(np.float32 if is_single else float).eps * abs(f(0 * direction)) / step
    return slope, change + float(rounding)
