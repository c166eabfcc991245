"""Questions about a nest of loops."""

from __future__ import annotations

from collections.abc import Iterator

from s2sad.ir.nodes import Loop, Region, walk


def loops_in(region: Region) -> Iterator[tuple[Loop, Region]]:
    """Yield each loop at any depth, outer ones first, with the region that it is in."""
    for op in region.operations:
        if isinstance(op, Loop):
            yield op, region
        for inner in op.regions:
            yield from loops_in(inner)


def has_inner_loop(loop: Loop) -> bool:
    return any(isinstance(op, Loop) for op in walk(loop.body))
