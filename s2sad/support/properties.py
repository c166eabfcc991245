"""A cached property that is safe across a fork."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

T = TypeVar("T")


def cached_property(method: Callable[[Any], T]) -> functools.cached_property[T]:
    """Return the standard library's cached property, without the lock that it has in Python 3.11.

    All instances share that lock. A child that is forked while another thread holds it would wait
    for it for ever.
    """
    made = functools.cached_property(method)
    vars(made)["lock"] = nullcontext()
    return made
