"""Loops that several handlers trace in the place of a built-in function. They never run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def each_item(iterable: Any) -> Iterator[Any]:
    for item in iterable:  # noqa: UP028
        yield item


def as_list(iterable: Any) -> list[Any]:
    return [item for item in iterable]  # noqa: C416


def extend(target: Any, iterable: Any) -> None:
    for item in iterable:
        target.append(item)
