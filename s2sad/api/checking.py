"""Holds a gradient against finite differences."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.api.selection import Selector, as_keys, invoke
from s2sad.api.transforms import vjp
from s2sad.runtime.structure import leaves, like, rebuild, show
from s2sad.runtime.tangent import flatten


def check_grad(
    f: Callable[..., Any],
    /,
    *args: Any,
    wrt: Selector = 0,
    rtol: float | None = None,
    backend: str = "auto",
    **keywords: Any,
) -> None:
    """Raise `AssertionError` unless the gradient of `f` at these arguments matches differences.

    Each floating-point leaf of each `wrt` argument is moved along two random directions, and a
    result that is not a scalar is weighted at random. `f` only ever gets copies. `rtol` is 1e-6,
    or 1e-2 in single precision; the error of the differences is allowed on top of that.
    """
    keys, rng = as_keys(wrt, "wrt"), np.random.default_rng(0)
    call = invoke(f, args, keywords, keys)
    given = copy.deepcopy((call.args, call.keywords))
    value, pullback = vjp(call.callee, call.wrt, backend=backend)(*given[0], **given[1])
    seed = rebuild(value, lambda _, leaf: like(leaf, _random_like(leaf, rng)))
    weights = flatten(seed)[0]
    is_single = any(
        np.asarray(leaf).dtype in ("f4", "c8") for _, leaf in leaves((call.args, value))
    )
    tolerance = rtol or (1e-2 if is_single else 1e-6)

    for label, key, gradient in zip(keys, call.wrt, pullback(seed)):
        (point, unflatten), slopes, start = flatten(call[key]), flatten(gradient)[0], 0

        def weighted(shift: Any, key: Any = key, at: Any = point, build: Any = unflatten) -> float:
            moved = copy.deepcopy(call)
            moved[key] = build(at + shift)
            return float(weights @ flatten(moved.callee(*moved.args, **moved.keywords))[0])

        for path, leaf in leaves(call[key]):
            part = slice(start, start := start + flatten(leaf)[0].size)
            for _ in range(2 * (part.stop > part.start)):
                direction = np.zeros_like(point)
                direction[part] = _random_like(point[part], rng) * (np.abs(point[part]).mean() or 1)
                want, error = _slope(weighted, direction, is_single)
                got = float(slopes @ direction)
                if not abs(got - want) <= tolerance * abs(want) + 10 * error:
                    raise AssertionError(
                        f"the gradient by argument {label!r}{show(path)} gives a slope of {got:.9g}, "
                        f"but differences give {want:.9g} (within {error:.1g})"
                    )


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
