"""What `in_axes` and `out_axes` say of a call: which arrays are mapped, and along which axis.

An axis that is given for a container holds for all that is in it. The same code serves real
values and the compiler's abstract ones, which differ only in their `Trees`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from s2sad.runtime.devices import is_on_device
from s2sad.runtime.labelled import is_labelled
from s2sad.runtime.structure import (
    Step,
    children,
    is_container,
    is_instance,
    is_sparse,
    show,
    with_branches,
)

Axes: TypeAlias = "int | tuple[Axes, ...] | dict[Any, Axes] | None"
Branches = list[tuple[Step, Any]]
Visit = Callable[[str, Any, int | None], Any]  # of a leaf's name, the leaf and its axis
RESULT = "result"


class Trees:
    """Takes real values apart, and makes calls on them through `call`."""

    def __init__(self, call: Callable[..., Any] = operator.call) -> None:
        self.call = call

    def branches(self, node: Any) -> Branches | None:
        """Return the parts of a container or an instance, or None for anything else."""
        is_array = isinstance(node, np.ndarray) or is_sparse(node) or is_labelled(node)
        return (
            children(node) if not is_array and (is_container(node) or is_instance(node)) else None
        )

    def rebuilt(self, node: Any, branches: Branches) -> Any:
        """Return a container or an instance like `node`, with other parts."""
        return with_branches(node, branches)

    def rank(self, leaf: Any) -> int | None:
        """Return the rank of a number or an array, or None for anything else."""
        if isinstance(leaf, np.ndarray | np.generic) or is_on_device(leaf):
            return int(leaf.ndim)
        return 0 if isinstance(leaf, int | float | complex) else None

    def is_label(self, leaf: Any) -> bool:
        """Tell whether a leaf holds no data, so that every member of a batch may share it."""
        return leaf is None or isinstance(leaf, str) or callable(leaf)

    def constant(self, value: Any) -> Any:
        return value


def as_axes(given: Any, option: str) -> Axes:
    """Return a tree of axes in a plain form, which no later change to it can reach."""
    if given is None or (isinstance(given, int | np.integer) and not isinstance(given, bool)):
        return None if given is None else int(given)
    if (branches := Trees().branches(given)) is None:
        raise TypeError(f"{option} takes integers, None and containers of them, not {given!r}")
    parts = {key: as_axes(part, option) for (_, key), part in branches}
    return tuple(parts.values()) if isinstance(given, tuple | list) else parts


def axes_of_arguments(
    in_axes: Axes, names: Sequence[str], count: int, keywords: Sequence[str]
) -> list[Axes]:
    """Return the axes of `count` positional arguments, and then those of the keywords.

    `names` are those of the function's positional parameters, as far as they are known.
    """
    if isinstance(in_axes, dict):
        if strays := [key for key in in_axes if key not in (*names, *keywords)]:
            raise ValueError(
                f"in_axes names {strays[0]!r}, which is no parameter of the function; "
                "for the axes of one argument that is a dict, put it in a tuple"
            )
        return [in_axes.get(name) for name in (*argument_names(names, count), *keywords)]
    if not isinstance(in_axes, tuple):
        return [in_axes] * (count + len(keywords))
    if not count <= len(in_axes) <= max(count, len(names)):
        raise ValueError(
            f"in_axes has {len(in_axes)} entries, but the call has {count} positional arguments"
        )
    by_name = dict(zip(names, in_axes))
    return [*in_axes[:count], *(by_name.get(name, 0) for name in keywords)]


def argument_names(names: Sequence[str], count: int) -> list[str]:
    return [*names, *(f"argument {k}" for k in range(len(names), count))][:count]


def map_leaves(trees: Trees, tree: Any, axes: Axes, name: str, visit: Visit, option: str) -> Any:
    """Copy a tree with the image of each leaf. An argument that is not mapped counts as one."""
    is_whole = axes is None and option == "in_axes"
    if is_whole or (branches := trees.branches(tree)) is None:
        if isinstance(axes, tuple | dict):
            raise ValueError(f"{option} has a container for {name}, which is not one")
        return visit(name, tree, axes)
    keys = [key for (_, key), _ in branches]
    if isinstance(axes, tuple):
        axes = dict(enumerate(axes))
    elif not isinstance(axes, dict):
        axes = dict.fromkeys(keys, axes)
    if axes.keys() != set(keys):
        raise ValueError(f"{option} has entries {list(axes)} for {name}, which has {keys}")
    images = [
        (step, map_leaves(trees, part, axes[step[1]], name + show((step,)), visit, option))
        for step, part in branches
    ]
    return trees.rebuilt(tree, images)


def _from_the_front(axis: int, rank: int, name: str, option: str) -> int:
    if not -rank <= axis < rank:
        advice = "; give None there to pass it whole" if option == "in_axes" else ""
        raise ValueError(f"{option} names axis {axis} of {name}, which has rank {rank}{advice}")
    return axis % rank


class Members:
    """The calls that a mapped call stands for, one for each position along the mapped axes."""

    def __init__(
        self,
        trees: Trees,
        in_axes: Axes,
        names: Sequence[str],
        args: Sequence[Any],
        keywords: dict[str, Any],
    ) -> None:
        self._trees, self._keywords = trees, list(keywords)
        axes = axes_of_arguments(in_axes, names, len(args), self._keywords)
        labels = [*argument_names(names, len(args)), *keywords]
        self._arguments = list(zip([*args, *keywords.values()], axes, labels))
        lengths: list[tuple[Any, Any]] = []

        def measure(name: str, array: Any, axis: int) -> Any:
            shape = trees.call(np.shape, array)
            length = trees.call(operator.getitem, shape, trees.constant(axis))
            lengths.append((trees.constant(name), length))
            return array

        self._each_mapped(measure)
        if not lengths:
            raise ValueError("vmap needs an array to map over, but in_axes selects none")
        for other in lengths[1:]:
            trees.call(_require_one_length, *lengths[0], *other)
        trees.call(_require_a_member, *lengths[0])
        self.count = lengths[0][1]

    def arguments(self, k: Any) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments of one call. Those that are mapped are views, or numbers."""

        def cut(name: str, array: Any, axis: int) -> Any:
            index = self._trees.call(_index, k, self._trees.constant(axis)) if axis else k
            return self._trees.call(operator.getitem, array, index)

        given = self._each_mapped(cut)
        count = len(given) - len(self._keywords)
        return given[:count], dict(zip(self._keywords, given[count:]))

    def _each_mapped(self, image: Callable[[str, Any, int], Any]) -> list[Any]:
        trees = self._trees

        def visit(name: str, leaf: Any, axis: int | None) -> Any:
            if axis is None or trees.is_label(leaf):
                return leaf
            if (rank := trees.rank(leaf)) is None:
                raise TypeError(
                    f"vmap cannot map over {name}, which is of type {type(leaf).__name__}; "
                    "convert it with np.asarray, or give it None in in_axes"
                )
            return image(name, leaf, _from_the_front(axis, rank, name, "in_axes"))

        return [map_leaves(trees, *argument, visit, "in_axes") for argument in self._arguments]


def result_leaves(trees: Trees, result: Any) -> dict[str, Any]:
    """Return the leaves of one call's result by name."""
    found: dict[str, Any] = {}
    map_leaves(trees, result, 0, RESULT, lambda name, leaf, _: found.setdefault(name, leaf), "")
    return found


def stacked_result(trees: Trees, model: Any, stacks: dict[str, Any], out_axes: Axes) -> Any:
    """Return a result like `model`. `stacks` has its arrays by name, with the new axis first."""

    def visit(name: str, leaf: Any, axis: int | None) -> Any:
        if name not in stacks:
            return leaf
        if axis is None:
            return trees.call(_common, stacks[name], trees.constant(name))
        axis = _from_the_front(axis, trees.rank(stacks[name]) or 0, name, "out_axes")
        first, wanted = trees.constant(0), trees.constant(axis)
        return trees.call(np.moveaxis, stacks[name], first, wanted) if axis else stacks[name]

    return map_leaves(trees, model, out_axes, RESULT, visit, "out_axes")


def require_shape(shape: tuple[int, ...], first: tuple[int, ...], name: str) -> None:
    for axis in range(len(first)):
        if shape[axis] != first[axis]:
            raise ValueError(
                f"vmap cannot stack {name}, whose axis {axis} has length {first[axis]} "
                f"in one call and {shape[axis]} in another"
            )


def _common(stack: Any, name: str) -> Any:
    if np.any((stack != stack[0]) & ~(np.isnan(stack) & np.isnan(stack[0]))):
        raise ValueError(f"out_axes is None for {name}, which differs from call to call")
    return stack[0].copy()


def _index(k: int, axis: int) -> tuple[Any, ...]:
    return (slice(None),) * axis + (k,)


def _require_one_length(name: str, length: int, other: str, its_length: int) -> None:
    if length != its_length:
        raise ValueError(
            f"vmap maps axes of different lengths: {length} in {name}, {its_length} in {other}"
        )


def _require_a_member(name: str, length: int) -> None:
    if length == 0:
        raise ValueError(f"vmap maps an empty axis of {name}, so its result has no known shape")
