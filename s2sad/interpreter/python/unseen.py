"""Looks after what the user's code stores while a solver or a logger calls it, out of sight."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.python.lookup import lookup
from s2sad.interpreter.recording import Recording
from s2sad.runtime.reach import library_of_class, reachable
from s2sad.runtime.structure import attributes, is_instance, is_leaf, leaves, rebuild, store


def call_unseen(
    run: Recording, callee: Any, args: Args, keywords: Keywords, is_declared: bool = False
) -> Any:
    """Call what may call the user's code, and check the attributes of their objects afterwards.

    A cached property that was filled is emptied, to be computed in sight if it is read again. Any
    other new number is flagged if the result depends on it, unless the user has declared the
    callee constant.
    """
    reached = reachable([callee, args, keywords], run.followed)
    owners = [x for x in reached if library_of_class(type(x)) is None and is_instance(x)]
    if not (owners and run.reaches_active(callee, args, keywords)):
        return callee(*args, **keywords)
    before = list(map(attributes, owners))
    result = callee(*args, **keywords)

    def doubted(_: Any, leaf: Any) -> Any:
        return leaf if run.slot_of(leaf) else run.ties.stored_unseen(leaf)

    for owner, old in zip(owners, before):
        for name, value in attributes(owner).items():
            if old.get(name) is value or all(run.slot_of(leaf) for _, leaf in leaves(value)):
                continue
            if isinstance(lookup(type(owner), name), cached_property):
                del vars(owner)[name]
            elif not is_declared and (is_leaf(value) or type(value) is tuple):
                store(owner, ("attr", name), rebuild(value, doubted))
    return result
