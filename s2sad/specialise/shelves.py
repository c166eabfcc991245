"""Shelves: Python lists that hold what a column cannot, such as the names of many objects.

The column then has each object's place on the shelf. Nothing is ever taken off one, so shelving an
object again, or not at all, changes no result, and these calls count as having no effect.
"""

from __future__ import annotations

from typing import Any

from s2sad.ir.types import TEXT, Type
from s2sad.rules.call_backs import OPAQUE
from s2sad.rules.registry import constant


def is_shelved(kind: Type) -> bool:
    return kind in (TEXT, OPAQUE)


def new_shelf() -> list[Any]:
    return []


def shelve(shelf: list[Any], item: Any) -> int:
    shelf.append(item)
    return len(shelf) - 1


def fetch(shelf: list[Any], place: int) -> Any:
    return shelf[place]


def place_in(places: dict[Any, int], key: Any) -> int:
    """Return the position of a key in a long dict from outside, or -1."""
    return places.get(key, -1)


for _function in new_shelf, shelve, fetch, place_in:
    constant(_function)
