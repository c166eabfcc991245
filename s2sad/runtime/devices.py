"""Recognises CuPy's objects. CuPy is never imported here: whoever has one has imported it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def cupy() -> Any:
    return sys.modules.get("cupy")


def is_on_device(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


def numpy_twin(value: object) -> Any:
    """Return NumPy for CuPy, or NumPy's function for CuPy's of that name; otherwise None."""
    if (module := cupy()) is None:
        return None
    if value is module:
        return np
    name = getattr(value, "__name__", None) if callable(value) else None
    if not isinstance(name, str) or vars(module).get(name) is not value:
        return None
    twin = vars(np).get(name)
    return None if twin is value else twin
