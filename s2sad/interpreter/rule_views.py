"""Results of a user's rule that are views of its arguments.

Such a result is given memory of its own, since its adjoint has to pass through the rule. That shows
only if one of the two is written and the other is used afterwards, which is refused.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.interpreter.shadow import Allocation
from s2sad.runtime.structure import is_leaf, leaf_values

if TYPE_CHECKING:
    from s2sad.interpreter.recording import Recording

Pairs = Iterable[tuple[Any, Any]]  # an array of the program, and what stood for it in the rule


class RuleViews:
    """The groups of arrays that are views of each other in a plain call, but copies here."""

    def __init__(self, run: Recording) -> None:
        self._run = run
        # Allocations that are one in a plain call, with the name of a function that made them so.
        self._groups: dict[Allocation, dict[Allocation, str]] = {}
        self._has_stale = False

    def note_call(self, callee: Any, arguments: Pairs, results: Pairs) -> None:
        given = [(array, copy) for array, copy in arguments if _is_array(array)]
        for result, returned in results:
            for array, copy in given if _is_array(result) else ():
                if np.may_share_memory(copy, returned):
                    if self._run.fast:  # they would not notice that an array is out of date
                        self._run.fast.stop()
                    source = self._run.about_to_write(array).allocation
                    group = self._groups.setdefault(source, {})
                    view = self._run.about_to_write(result).allocation
                    group[source] = group[view] = getattr(callee, "__name__", "a function")
                    self._groups[view] = group

    def _allocation(self, value: Any) -> Any:
        region = self._run.shadow.region_of(value) if _is_array(value) else None
        return region and region.allocation

    def connect(self, written: Sequence[Any], used: Sequence[Any]) -> bool:
        """Tell whether a write to one array should show in another."""
        if not self._groups:
            return False
        present = set(map(self._allocation, used))
        groups = (self._groups.get(self._allocation(array), ()) for array in written)
        return any(len(present.intersection(group)) > 1 for group in groups)

    def note_write(self, target: Any) -> None:
        if self._groups and (written := self._allocation(target)) in self._groups:
            self._has_stale = True
            for allocation, name in self._groups[written].items():
                del self._groups[allocation]
                if allocation is not written:
                    allocation.on_use = partial(self._refuse, name)

    def check_unchanged(self, arguments: Any) -> None:
        """Refuse if an argument is out of date, since the caller is about to use it."""
        for leaf in leaf_values(arguments) if self._has_stale else ():
            self._run.slot_of(leaf)

    def _refuse(self, name: str) -> None:
        self._run.refusals.refuse(
            f"a write to an array that {name} returns a view of",
            "The result of a function with a rule is kept apart from its argument, so a write to "
            "one would not show in the other, and that one is still in use.",
            f"Make {name} and its rule return a copy, or write to a copy.",
        )


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0 and is_leaf(value)
