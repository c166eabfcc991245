"""Tells whether a call fits the parameters of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def accepts(function: Callable[..., Any], count: int, *keywords: str) -> bool:
    """Tell whether a function takes so many positional arguments, along with these keywords."""
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True
