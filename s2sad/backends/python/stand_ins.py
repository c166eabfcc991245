"""What a dump holds instead of helpers that would bring much of s2sad along. They go by name."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from s2sad.support.errors import DifferentiationError


def refusal(summary: str, position: object, *advice: str) -> Exception:
    return DifferentiationError("\n".join([summary, *advice]))


def refuse(summary: str, *advice: str) -> NoReturn:
    raise DifferentiationError("\n".join([summary, *advice]))


def real_power(base: Any, exponent: Any) -> Any:
    result = base**exponent
    if isinstance(result, complex):
        raise ValueError(f"cannot differentiate ({base}) ** {exponent}, which is complex")
    return result


def stop_gradient(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def nan_marks(mask: Any, summary: str, *advice: str) -> Any:
    return np.where(mask, np.float32(np.nan), np.float32(1))


def seeds_are_held() -> bool:
    return False


STAND_INS = {
    each.__name__: each
    for each in (refusal, refuse, real_power, stop_gradient, nan_marks, seeds_are_held)
}
