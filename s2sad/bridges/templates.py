"""Nested values with their arrays taken out, so that others can be put in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from types import NoneType
from typing import Any

import numpy as np

from s2sad.runtime.labelled import is_labelled
from s2sad.runtime.structure import (
    Path,
    Step,
    children,
    is_container,
    is_inside_instance,
    is_instance,
    is_sparse,
    show,
    with_branches,
)

_ATOMS = frozenset({float, int, bool, complex, str, NoneType})


class ArrayHole:
    """The place of an array that was taken out."""


class _Constant:
    """A NumPy array that stays in the template. A function may write to it, so it gets a copy."""

    def __init__(self, array: Any) -> None:
        self.array = array


class _Branches:
    """A container or an instance that has holes or constants somewhere inside."""

    def __init__(self, node: Any, branches: list[tuple[Step, Any]]) -> None:
        self.cls, self.branches = type(node), branches
        # An empty shell, so that the template does not keep the arrays alive.
        if self.cls in (tuple, list, dict):
            self.shell = None
        else:
            self.shell = with_branches(node, [(step, None) for step, _ in branches])

    def filled(self, items: list[Any]) -> Any:
        if self.cls is dict:
            return {key: item for ((_, key), _), item in zip(self.branches, items)}
        if self.shell is None:
            return self.cls(items)
        return with_branches(self.shell, [(s, item) for (s, _), item in zip(self.branches, items)])


_PARTS = ArrayHole, _Constant, _Branches


class Template:
    """A tree with a hole at each of its `paths`. `constant_bytes` is the size of what it copies."""

    def __init__(self, root: Any = None, paths: Iterable[Path] = ()) -> None:
        self.root, self.paths, self.constant_bytes = root, list(paths), 0

    def fill(self, arrays: Iterable[Any], copies_constants: bool = False) -> Any:
        """Return the tree with the arrays in its holes."""
        return _filled(self.root, iter(arrays), copies_constants)

    def mirror(self, arrays: Iterable[Any]) -> Any:
        """Return a seed or a tangent of the tree: it is None wherever there is no hole."""
        return _mirrored(self.root, iter(arrays))


_ONE_HOLE = Template(ArrayHole(), [()])


def _filled(part: Any, arrays: Iterator[Any], copies_constants: bool) -> Any:
    cls = type(part)
    if cls is ArrayHole:
        return next(arrays)
    if cls is _Branches:
        return part.filled([_filled(child, arrays, copies_constants) for _, child in part.branches])
    if cls is _Constant:
        return part.array.copy("K") if copies_constants else part.array
    return part


def _mirrored(part: Any, arrays: Iterator[Any]) -> Any:
    if type(part) is _Branches:
        return part.filled([_mirrored(child, arrays) for _, child in part.branches])
    return next(arrays) if type(part) is ArrayHole else None


def take_apart(tree: Any, is_array: Callable[[Any], bool]) -> tuple[Template, list[Any]]:
    """Return a tree's template, and the arrays that were in its holes."""
    if is_array(tree):
        return _ONE_HOLE, [tree]
    splitter = _Splitter(is_array)
    splitter.template.root = splitter.visit(tree, ())
    return splitter.template, splitter.arrays


def with_holes(tree: Any) -> Template:
    """Return the template of a tree that has an `ArrayHole` in the place of each array."""
    return take_apart(tree, lambda node: type(node) is ArrayHole)[0]


@functools.cache
def row_of_holes(count: int, cls: type) -> Template:
    """Return the template of a tuple of arrays, or of a dict of them by position."""
    holes = [ArrayHole() for _ in range(count)]
    return with_holes(dict(enumerate(holes)) if cls is dict else tuple(holes))


class _Splitter:
    """One walk over a tree, which gathers its `arrays` and builds its `template`."""

    def __init__(self, is_array: Callable[[Any], bool]) -> None:
        self.is_array, self.template = is_array, Template()
        self.arrays: list[Any] = []
        self._is_cyclic: dict[int, bool] = {}  # of each node that encloses the one at hand
        self._plain: set[int] = set()  # nodes with nothing to take out

    def visit(self, node: Any, path: Path) -> Any:
        if self.is_array(node):
            self.template.paths.append(path)
            self.arrays.append(node)
            return ArrayHole()
        if type(node) in _ATOMS:
            return node
        if isinstance(node, np.ndarray) and node.dtype != object:
            if is_inside_instance(path):  # a copy would part it from its views
                return node
            self.template.constant_bytes += node.nbytes
            return _Constant(node)
        if id(node) in self._is_cyclic:
            self._is_cyclic[id(node)] = True
            return node
        if id(node) in self._plain or not (is_container(node) or is_instance(node)):
            return node
        return self._visit_branches(node, path)

    def _visit_branches(self, node: Any, path: Path) -> Any:
        before, self._is_cyclic[id(node)] = len(self.arrays), False
        branches = [(step, self.visit(child, (*path, step))) for step, child in children(node)]
        is_cyclic, has_holes = self._is_cyclic.pop(id(node)), len(self.arrays) > before
        if has_holes and (is_cyclic or is_labelled(node) or is_sparse(node)):
            what = "contains itself" if is_cyclic else "cannot hold another library's arrays"
            place = f" at {show(path)}" if path else ""
            raise TypeError(
                f"the {type(node).__name__}{place} {what}; "
                "use plain arrays, in tuples, lists, dicts or dataclasses"
            )
        if not is_cyclic and any(type(child) in _PARTS for _, child in branches):
            return _Branches(node, branches)
        self._plain.add(id(node))
        return node
