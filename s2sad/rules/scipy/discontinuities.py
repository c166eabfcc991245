"""What a compiled integrator asks of the user's function, to learn if its derivative is doubtful.

`move` is an arbitrary direction of the variables, and `drift` the tangent of the state along it.
Where there is no state, these functions take None for it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import Array
from s2sad.rules.embedded import Calls

NUDGE = 1e-6
_HALVINGS = 30


def _point(t: Any, y: Array, drift: Array = None, share: float = 0.0) -> tuple[Any, ...]:
    if y is None:
        return (float(t),)
    return t, y if drift is None else y + share * drift


def has_tie(f: Calls, t: Any, y: Array, drift: Array, move: Array) -> bool:
    """Tell whether a comparison ties, between sides that do not move together."""
    count = f.ties(_point(t, y), None)
    return bool(count > 0 and f.ties(_point(t, y, drift, NUDGE), NUDGE * move) < count)


def has_moving_jump(
    f: Calls, start: Any, stop: Any, drift: Array, move: Array, weights: Any
) -> bool:
    """Tell whether the function jumps between two pairs of a time and a state, at a moving place.

    The half over which it changes more is halved again. Only across a jump does the change stay as
    large, and only if that moves does a nudge take it away.
    """

    def at(share: float, nudge: float, blur: float) -> Array:
        t = start[0] + share * (stop[0] - start[0])
        y = None if drift is None else (start[1] + share * (stop[1] - start[1])) * (1 + blur)
        return weights * f.value(_point(t, y, drift, nudge), nudge * move)

    def size(change: Array) -> Any:
        return np.sum(np.abs(change))

    low, high, below, above, first = 0.0, 1.0, 0 * weights, 0 * weights, np.float64(0)
    for count in range(_HALVINGS):
        middle = float(count) if count < 2 else (low + high) / 2
        value = at(middle, 0.0, 0.0)
        if count == 0 or (count > 1 and size(value - below) < size(above - value)):
            low, below = middle, value
        else:
            high, above = middle, value
        if count == 1:
            first = size(above - below)
        if count > 0 and not size(above - below) > first / 4:
            return False
    jump, rounding, left = size(above - below), np.inf, 0 * weights
    for count in range(4):  # both sides are blurred, and then both are nudged
        is_above = count % 2 == 1
        value = at(high if is_above else low, NUDGE * (count > 1), 1e-12 * (count < 2))
        if count < 2:
            rounding = min(rounding, size(value - (above if is_above else below)))
        left = value - left if count > 1 else left
    is_rounding = jump < 100 * rounding + 1e-9 * size(below)
    return bool(size(left) < jump / 10 and not is_rounding)
