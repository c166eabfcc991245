"""Nested values as trees: their floating-point leaves, their branches, and copies of them.

Nothing here runs a user's method or recurses, so values may be cyclic and of any depth.
"""

from __future__ import annotations

import enum
import logging
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from functools import lru_cache
from types import BuiltinFunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any, Literal, TypeVar, cast

import numpy as np

from s2sad.runtime.devices import cupy, is_on_device
from s2sad.runtime.labelled import arrays_of, is_labelled, put_array, shallow_copy

T = TypeVar("T")
Step = tuple[Literal["item", "attr"], Any]
Path = tuple[Step, ...]
Task = Generator["Task", Any, Any]

CONTAINERS = (tuple, list, dict, deque)
HEAP_TYPE = 1 << 9  # in `__flags__`: the class was made at run time, as by a `class` statement


def per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Remember a fact about each class."""
    return cast(Callable[[type], T], lru_cache(maxsize=1024)(function))


def show(path: Path) -> str:
    return "".join(f"[{key!r}]" if how == "item" else f".{key}" for how, key in path)


def is_inside_instance(path: Path) -> bool:
    """Tell whether a path goes through an attribute. There, what is shared is one variable."""
    return any(how == "attr" for how, _ in path)


def has_floats(dtype: np.dtype[Any]) -> bool:
    if dtype.names is None:
        return dtype.base.kind in "fc" or (dtype.base is not dtype and has_floats(dtype.base))
    return any(has_floats(dtype[name]) for name in dtype.names)


def is_leaf(value: Any) -> bool:
    """Tell whether a value is a number or an array that has a derivative."""
    if isinstance(value, np.ndarray | np.generic):
        return has_floats(value.dtype)
    return isinstance(value, float | complex) or (is_on_device(value) and has_floats(value.dtype))


def float_fields(array: Any) -> Iterator[Any]:
    """Yield an array itself or, if it has fields, a view of each floating-point one."""
    if array.dtype.names is not None:
        for name in array.dtype.names:
            yield from float_fields(array[name])
    elif array.dtype.kind in "fc":
        yield array


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


@per_class
def _built_in_base(cls: type) -> Any:
    return next(c for c in cls.__mro__ if isinstance(vars(c).get("__new__"), BuiltinFunctionType))


@per_class
def _slots(cls: type) -> dict[str, Any]:
    members = (vars(c).items() for c in reversed(cls.__mro__) if "__slots__" in vars(c))
    return {n: m for found in members for n, m in found if isinstance(m, MemberDescriptorType)}


def attributes(value: Any) -> dict[str, Any]:
    """Return what an object stores in its slots and its `__dict__`."""
    found = {}
    for name, slot in _slots(type(value)).items():
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    if type(value).__dictoffset__:
        namespace = object.__getattribute__(value, "__dict__")
        if namespace is not value:
            found.update((k, v) for k, v in namespace.items() if not str(k).endswith("__"))
    return found


def is_instance(value: Any) -> bool:
    """Tell whether a value is an object that consists of its attributes."""
    if is_sparse(value):
        return has_floats(value.dtype)
    cls = type(value)
    return is_labelled(value) or (
        _built_in_base(cls) in (object, SimpleNamespace)
        and not issubclass(cls, enum.Enum | logging.Filterer)
        and (bool(attributes(value)) or hasattr(cls, "__dataclass_fields__"))
    )


def is_frozen_dataclass(value: Any) -> bool:
    """Tell whether a value is a frozen dataclass, or an instance of one."""
    cls = value if isinstance(value, type) else type(value)
    return bool(getattr(getattr(cls, "__dataclass_params__", None), "frozen", False))


def is_container(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.dtype == object)
    return _built_in_base(type(value)) in CONTAINERS and not is_sparse(value)


def children(value: Any) -> list[tuple[Step, Any]]:
    """Return the branches of a container or an instance."""
    if is_sparse(value):
        name = "_dict" if value.format == "dok" else "data"
        return [(("attr", name), getattr(value, name))]
    if is_labelled(value):
        return [(("attr", name), array) for name, array in arrays_of(value).items()]
    items: Any = ()
    if isinstance(value, np.ndarray):
        items = np.ndenumerate(value)
    elif isinstance(value, dict):
        items = _storage(value).items(value)
    elif isinstance(value, CONTAINERS):
        items = enumerate(_storage(value).__iter__(value))
    found: list[tuple[Step, Any]] = [(("item", key), item) for key, item in items]
    return found + [(("attr", name), item) for name, item in attributes(value).items()]


def same_children(now: list[tuple[Step, Any]], before: list[tuple[Step, Any]]) -> bool:
    """Tell whether two results of `children` have the very same objects at the same steps."""
    return [(step, id(v)) for step, v in now] == [(step, id(v)) for step, v in before]


def _storage(value: Any) -> Any:
    return OrderedDict if isinstance(value, OrderedDict) else _built_in_base(type(value))


def store(node: Any, step: Step, item: Any) -> None:
    """Set one branch of a container other than a tuple, or of an instance, frozen or not."""
    how, key = step
    if how == "item":
        _storage(node).__setitem__(node, key, item)
    elif is_labelled(node):
        put_array(node, key, item)
    elif key in _slots(type(node)):
        _slots(type(node))[key].__set__(node, item)
    else:
        object.__getattribute__(node, "__dict__")[key] = item


def blank(value: Any) -> Any:
    """Make an object of a value's class and size, for `store` to fill. No `__init__` runs."""
    if is_sparse(value):
        return value.copy()
    if is_labelled(value):
        return shallow_copy(value)
    if isinstance(value, np.ndarray):
        return np.empty_like(value)
    base = _storage(value)
    made = base.__new__(type(value))
    if isinstance(value, deque):
        deque.__init__(made, [None] * len(value), value.maxlen)
    elif isinstance(value, list):
        list.extend(made, [None] * list.__len__(value))
    elif isinstance(value, defaultdict):
        made.default_factory = value.default_factory
    if isinstance(value, dict) and type(value).__dictoffset__ and vars(value) is value:
        object.__setattr__(made, "__dict__", made)
    return made


def tuple_like(value: tuple[Any, ...], branches: list[tuple[Step, Any]]) -> Any:
    made = tuple.__new__(type(value), [item for (how, _), item in branches if how == "item"])
    for step, item in branches[len(value) :]:
        store(made, step, item)
    return made


def with_branches(node: Any, branches: list[tuple[Step, Any]]) -> Any:
    """Return a container or an instance like `node`, with other branches."""
    if isinstance(node, tuple):
        return tuple_like(node, branches)
    made = blank(node)
    for step, item in branches:
        store(made, step, item)
    return made


def part_at(tree: Any, path: Path) -> Any:
    """Return the part of a tree that a path leads to. Unlike the rest here, this runs methods."""
    for how, key in path:
        tree = tree[key] if how == "item" else getattr(tree, key)
    return tree


def complete(task: Task) -> Any:
    """Run a recursive task without Python's stack: it yields a subtask to get its result."""
    stack, result = [task], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as stop:
            stack.pop()
            result = stop.value
    return result


def rebuild(
    value: Any,
    leaf: Callable[[Path, Any], Any],
    other: Callable[[Any], Any] = lambda value: value,
    shell: Callable[[Any], Any] = blank,
    is_leaf: Callable[[Any], bool] = is_leaf,
) -> Any:
    """Copy a tree, with the images of its leaves, of its other ends, and of its nodes.

    A container is a value, and is copied at each place where it occurs. An instance, or a
    container inside one, is copied once, and its leaves have the first path that reaches them.
    """
    if is_leaf(value):
        return leaf((), value)
    made: dict[int, Any] = {}
    steps: list[Step] = []

    def visit(node: Any, shared: bool) -> Task:
        if id(node) in made:
            return made[id(node)]
        if not is_container(node):
            if not is_instance(node):
                return other(node)
            shared = True
        if not isinstance(node, tuple):
            made[id(node)] = shell(node)
        branches = []
        for step, child in children(node):
            steps.append(step)
            image = leaf(tuple(steps), child) if is_leaf(child) else (yield visit(child, shared))
            branches.append((step, image))
            steps.pop()
        if isinstance(node, tuple):
            return tuple_like(node, branches)
        for step, image in branches:
            store(made[id(node)], step, image)
        return made[id(node)] if shared else made.pop(id(node))

    try:
        return complete(visit(value, False))
    finally:
        visit = None  # type: ignore[assignment]  # its cycle would keep the leaves alive


def leaves(value: Any) -> Iterator[tuple[Path, Any]]:
    """Yield each floating-point leaf with its path, as `rebuild` meets them."""
    found: list[tuple[Path, Any]] = []
    rebuild(value, lambda path, leaf: found.append((path, leaf)), shell=_scratch)
    return iter(found)


def leaf_values(value: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(value)]


def _scratch(node: Any) -> Any:
    return blank(node) if is_container(node) else SimpleNamespace()


def like(leaf: Any, numbers: Any) -> Any:
    """Give numbers a leaf's class and dtype, copying only if that takes it. None is zero."""
    if is_on_device(leaf):
        array = cupy().zeros_like(leaf) if numbers is None else cupy().asarray(numbers)
        return (array.real if leaf.dtype.kind == "f" else array).astype(leaf.dtype, copy=False)
    numbers = numbers.get() if is_on_device(numbers) else numbers
    if isinstance(leaf, np.ndarray | np.void):
        if numbers is None:
            array = np.zeros(leaf.shape, leaf.dtype)
        else:
            array = np.asarray(np.real(numbers) if leaf.dtype.kind == "f" else numbers, leaf.dtype)
        if isinstance(leaf, np.void):
            return array[()]
        if type(leaf) is np.ndarray:
            return array
        labelled = array.view(type(leaf))
        labelled.__array_finalize__(leaf)
        return labelled
    number = 0.0 if numbers is None else numbers
    if isinstance(leaf, np.generic):
        return leaf.dtype.type(number.real if leaf.dtype.kind == "f" else number)
    return complex(number) if isinstance(leaf, complex) else float(number.real)
