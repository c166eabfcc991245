"""Active values as the keys of dicts and the members of sets.

A key that is not found loses nothing. One that is found has been compared with another and is equal
to it, so that comparison is made again in sight, where it counts as a tie.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, KeysView
from types import MappingProxyType
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args
from s2sad.interpreter.python.lookup import is_inherited
from s2sad.interpreter.python.proxies import is_inert
from s2sad.interpreter.python.unseen import call_unseen
from s2sad.interpreter.recording import Recording

KEYED: tuple[Any, ...] = dict, set, frozenset, MappingProxyType, type({}.keys())
_READING = frozenset({"get", "pop", "setdefault"})
_OF_ONE_KEY = _READING | {"add", "discard", "remove", "__contains__", "__delitem__", "move_to_end"}
_ABSENT = object()


def varies(run: Recording, key: Any) -> bool:
    """Tell whether the hash of a key may depend on an active value."""
    if type(key) in (int, str):
        return False
    if isinstance(key, tuple | frozenset):
        return any(varies(run, part) for part in key)
    if key in run.fingerprints:
        return True
    if is_inherited(key, "__hash__") or not isinstance(key, Hashable):
        return False
    return bool(run.search([key], [None]))  # a library hashes what an object holds, and no global


def check_key(run: Recording, key: Any) -> Any:
    """Note a value that is about to serve as a key."""
    run.has_varying_keys = run.has_varying_keys or varies(run, key)
    return key


def look_up(run: Recording, container: Any, key: Any, is_read: bool = False) -> Any:
    """Note that a container is searched for a key, and return an equal key to search with."""
    if type(key) is str or (stored := _match(run, container, key)) is _ABSENT or stored is key:
        return key
    original, *_ = run.renewed.get((id(container), id(stored)), [stored])
    if varies(run, original):
        run.call(operator.eq, key, original)
    elif varies(run, key):
        if is_read:
            run.refusals.refuse(
                "a lookup by value",
                f"The key depends on {run.variables}, and finds an entry that was made for a "
                "constant, or by an earlier call. That entry does not move with the key.",
                "Clear the cache before the call, or use an index or a name as the key.",
            )
        run.call(operator.eq, key, original)
    return stored


def for_storing(run: Recording, mapping: Any, key: Any) -> Any:
    """Return the key to store with. An entry with a new value under a hash counts as new."""
    if key in run.fingerprints and (stored := _match(run, mapping, key)) is not _ABSENT:
        if stored not in run.fingerprints:
            run.renewed.setdefault((id(mapping), id(stored)), (key, mapping, stored))
    return look_up(run, mapping, note_stored(run, key))


def note_stored(run: Recording, key: Any) -> Any:
    """Note a key that is stored. An active one stops the fast paths, which would find it unseen."""
    if run.fast and type(key) not in (int, str) and isinstance(run.slot_of(key), int):
        run.fast.stop()
    return key


def distinct(run: Recording, keys: Iterable[Any]) -> list[Any]:
    """Return keys as a list, having noted those that are equal."""
    listed = [check_key(run, key) for key in keys]
    if run.has_varying_keys:
        seen: set[Any] = set()
        for key in listed:
            seen.add(look_up(run, seen, key))
    return listed


def note_method(run: Recording, name: str, args: Args) -> None:
    """Note the searches that a method of a dict or a set, or an operator, is about to make."""
    container, *others = args
    if name in _OF_ONE_KEY and others:
        look_up(run, container, others[0], name in _READING)
        if name == "setdefault":
            note_stored(run, others[0])
    elif run.has_varying_keys:
        for other in others:
            if issubclass(type(other), (*KEYED, KeysView, list)):
                are_pairs = isinstance(container, dict) and isinstance(other, list)
                for item in list(other):
                    look_up(run, container, item[0] if are_pairs else item)


def _match(run: Recording, container: Any, key: Any) -> Any:
    """Return the key in a container that equals this one, if either of them may vary."""
    check_key(run, key)
    if not (run.has_varying_keys and isinstance(key, Hashable)) or is_inherited(key, "__hash__"):
        return _ABSENT
    base = next(cls for cls in KEYED if isinstance(container, cls))
    contains, members = vars(base)["__contains__"], vars(base)["__iter__"]
    with run.fingerprints.muted():
        is_plain = is_inert(key) or key in run.fingerprints
        arguments = container, key
        if not (contains(*arguments) if is_plain else call_unseen(run, contains, arguments, {})):
            return _ABSENT
        if isinstance(key, int | float | np.number | str | bytes | tuple):
            if contains(container, probe := _KeyProbe(key)) and probe.found is not _ABSENT:
                return probe.found
        wanted = hash(key)
        same = (k for k in members(container) if k is key or (hash(k) == wanted and k == key))
        return next(same, _ABSENT)


class _KeyProbe:
    """Stands for a key in a search, and keeps the one that it is found equal to."""

    __array_ufunc__ = None  # so that NumPy's numbers leave the comparison to it

    def __init__(self, key: Any) -> None:
        self._key, self.found = key, _ABSENT

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        if other == self._key:
            self.found = other
        return self.found is other
