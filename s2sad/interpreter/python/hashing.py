"""Hashes of active values, and `functools.lru_cache`."""

from __future__ import annotations

import collections
import functools
import gc
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from s2sad.interpreter.handlers import Args, Keywords, handles, handles_instances
from s2sad.interpreter.python.keys import look_up, varies
from s2sad.interpreter.python.lookup import call_method, is_inherited, written_method
from s2sad.interpreter.python.proxies import is_inert
from s2sad.interpreter.python.unseen import call_unseen
from s2sad.interpreter.recording import Recording
from s2sad.runtime.reach import library_of, reachable

CACHE = type(functools.cache(len))


@handles(hash)
def _hash(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if len(args) != 1 or keywords or not (varies(run, args[0]) or _is_written(args[0])):
        return run.plain(hash, args, keywords)
    (value,) = args
    if _is_written(value):
        found = call_method(run, written_method(value, "__hash__"), value)
        result = hash(_Hashed(found))
        return run.fingerprints.derived(result) if found in run.fingerprints else result
    result = run.fingerprints.take(call_unseen(run, hash, args, {}), value)
    return result if result in run.fingerprints else run.fingerprints.derived(result)


def _is_written(value: Any) -> bool:
    method = written_method(value, "__hash__")
    return hasattr(method, "__code__") and not method.__code__.co_filename.startswith("<")


class _Hashed:
    """Has Python itself reduce what a `__hash__` has returned."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __hash__(self) -> int:
        return self._number


class Memo:
    """Takes the place of an `lru_cache` for one call, wherever a hit could lose a derivative.

    An active number finds only what was computed from that very number. In a recursion it also
    finds what was computed from an equal one, since paths that meet again make it affordable.
    """

    def __init__(self, cache: Any) -> None:
        self._cache, self._depth = cache, 0
        self._by_identity: dict[Any, Any] = {}
        self._by_value: dict[Any, Any] = {}

    def call(self, run: Recording, args: Args, keywords: Keywords) -> Any:
        key = args, tuple(keywords.items()), tuple(map(type, (*args, *keywords.values())))
        exact = key, tuple(map(id, parts := [*_active_parts(run, key[:2])]))
        if not parts and _holds(self._cache, args, keywords):
            run.refuse_call(self._cache, args, keywords, "its cache holds an earlier call's result")
        for value in (*args, *keywords.values()):
            if not (is_inert(value) or is_inherited(value, "__hash__")):
                call_unseen(run, hash, (value,), {})  # which may fill a cached property
        with run.fingerprints.muted():
            if exact in self._by_identity:
                return self._by_identity[exact][0]
        if self._depth and key in self._by_value:
            return self._by_value[look_up(run, self._by_value, key)]
        self._depth += 1
        try:
            result = run.relay(self._cache.__wrapped__, args, keywords)
        finally:
            self._depth -= 1
        if self._cache.cache_info().maxsize != 0:
            with run.fingerprints.muted():
                self._by_identity[exact] = result, parts
                if self._depth:
                    self._by_value[key] = result
        if not self._depth:
            self._by_value.clear()
        return result


def _active_parts(run: Recording, key: Any) -> Iterator[Any]:
    if isinstance(key, tuple | frozenset):
        for part in key:
            yield from _active_parts(run, part)
    elif varies(run, key):
        yield from filter(run.slot_of, reachable([key], ()))
        if key in run.fingerprints:
            yield key


def _holds(cache: Any, args: Args, keywords: Keywords) -> bool:
    """Tell whether a cache may have an entry for a call. Its keys begin with the arguments."""
    if keywords or cache.cache_parameters()["typed"]:
        keys = (key for table in _tables(cache) for key in table)
        return any(type(key) is tuple and key[: len(args)] == args for key in keys)
    key = args[0] if len(args) == 1 and type(args[0]) in (int, str) else args
    return any(key in table for table in _tables(cache))


def _tables(cache: Any) -> list[dict[Any, Any]]:
    return [x for x in gc.get_referents(cache) if type(x) is dict and x is not vars(cache)]


def _is_a_hit_in_a_library(run: Recording, cache: Any, args: Args, keywords: Keywords) -> bool:
    """Tell whether a library's function will not run, so that its globals need no search.

    The user's own cache is searched all the same: a hit there is more likely a mistake.
    """
    function = cache.__wrapped__
    if keywords or type(function) is not FunctionType or cache.cache_parameters()["typed"]:
        return False
    if library_of(function.__code__.co_filename) is None:
        return False
    if not all(is_inert(x) or is_inherited(x, "__hash__") for x in args):
        return False
    return _holds(cache, args, keywords) and not run.search([function, *args], (None,))


@handles_instances(CACHE)
def _cached(run: Recording, cache: Any, args: Args, keywords: Keywords) -> Any:
    """Call an `lru_cache`. One that was made in this call holds our callback, so runs as it is."""
    if not varies(run, (*args, *keywords.values())):
        if _is_a_hit_in_a_library(run, cache, args, keywords):
            return run.plain(cache, args, keywords)
        if any(getattr(held, "func", None) == run.call for held in gc.get_referents(cache)):
            return cache(*args, **keywords)
        if not run.reaches_active(cache, args, keywords):
            return run.plain(cache, args, keywords)
    if id(cache) not in run.memos:
        run.memos[id(cache)] = Memo(cache)
    return run.memos[id(cache)].call(run, args, keywords)


@handles(CACHE.cache_clear)
def _clear(run: Recording, callee: Any, args: Args, keywords: Keywords) -> None:
    run.memos.pop(id(args[0]), None)
    callee(*args, **keywords)


@handles(vars(collections)["_count_elements"])
def _count(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Count items, as a `Counter` does when it is filled."""
    if run.reaches_active(args):
        return run.call(_count_elements, *args)
    return run.plain(callee, args, keywords)


def _count_elements(counts: Any, items: Any) -> None:
    for item in items:
        counts[item] = counts.get(item, 0) + 1
