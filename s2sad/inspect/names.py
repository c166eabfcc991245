"""The names that a dump gives to parameters and variables."""

from __future__ import annotations

from collections.abc import Container
from itertools import count


def unused_name(stem: str, taken: Container[str]) -> str:
    """Return the first of `stem`, `stem_1`, `stem_2` and so on that is not taken."""
    names = (f"{stem}_{k}" if k else stem for k in count())
    return next(name for name in names if name not in taken)
