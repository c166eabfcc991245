"""Optimisations of typed IR. Each changes a function in place, and can be switched off.

A pass returns whether it may have left anything dead.
"""

from s2sad.ir.nodes import Function
from s2sad.passes.copies import elide_copies
from s2sad.passes.cse import share_common
from s2sad.passes.dead import remove_dead
from s2sad.passes.hoist import hoist
from s2sad.passes.overwrites import join_overwrites
from s2sad.passes.simplify import simplify
from s2sad.passes.stores import remove_dead_stores
from s2sad.passes.unread import drop_unread_vectors
from s2sad.support.switches import enabled

__all__ = ["optimise", "remove_dead", "simplify"]
_PIPELINE = (
    ("fold", simplify),
    ("vectors", drop_unread_vectors),
    ("hoist", hoist),
    ("cse", share_common),
    ("stores", remove_dead_stores),
    ("stores", join_overwrites),
    ("copies", elide_copies),
)


def optimise(function: Function) -> Function:
    is_clean = False
    for name, improve in _PIPELINE:
        if enabled(name) and improve(function):
            is_clean = False
        if enabled("dce") and not is_clean:
            remove_dead(function)
            is_clean = True
    return function
