"""Which lengths stayed the same throughout a survey.

A dump has one version of each piece, so it may assume something only of those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from s2sad.analysis.shapes.assumptions import Example, sizes_of
from s2sad.runtime.structure import Path
from s2sad.specialise.values import Source


class SteadySizes:
    """The sizes of the arrays and integers in one variable, with None for those that varied."""

    def __init__(self) -> None:
        self.by_path: dict[Path, Example] = {}

    def note(self, value: Any) -> None:
        for path, sizes in _sizes_within(value, ()):
            before = self.by_path.setdefault(path, sizes)
            if len(before) != len(sizes):
                self.by_path[path] = ()
            elif before != sizes:
                self.by_path[path] = tuple(a if a == b else None for a, b in zip(before, sizes))


def _sizes_within(value: Any, path: Path) -> Iterator[tuple[Path, Example]]:
    if type(value) is tuple:
        for k, item in enumerate(value):
            yield from _sizes_within(item, (*path, ("item", k)))
    else:
        yield path, sizes_of(value)


def steady_examples(
    sources: Sequence[Source], leaves: Sequence[Any], arguments: Sequence[SteadySizes]
) -> list[Example]:
    """Return an example for each leaf of a piece. A global is taken as it is now."""
    return [
        arguments[source.argument].by_path.get(source.path, ())
        if isinstance(source.argument, int)
        else sizes_of(leaf)
        for source, leaf in zip(sources, leaves)
    ]
