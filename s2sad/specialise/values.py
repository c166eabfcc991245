"""What the specialiser knows about a Python value.

Numbers and arrays are IR values. Whatever only holds them together (a tuple, an instance, a
closure) exists at compile time alone, as one of the classes here.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CellType, CodeType
from typing import Any, TypeAlias

import numpy as np

from s2sad.ir.nodes import Const, Function, Value
from s2sad.ir.types import Array, Scalar
from s2sad.runtime.structure import HEAP_TYPE, Step
from s2sad.support.errors import Position
from s2sad.support.frozen import frozen
from s2sad.support.identity import is_own_module

MADE_HERE = Const(0)
_BUILT_IN = ("builtins", "collections")


@frozen(eq=False)
class Global:
    """A variable of a module."""

    namespace: dict[str, Any]
    name: str


@dataclass(eq=False)
class Source:
    """An object from outside the call, and how each later call finds its counterpart."""

    example: Any
    variable: str  # its name in the guard code
    text: str  # how the user would write it
    argument: int | str | None = None  # the argument that leads to it, if any
    path: tuple[Step, ...] = ()
    conversion: str = "{}"  # how a leaf is made from what is at that path
    start: Global | type[CellType] | None = None  # of the path, if that is no argument


@frozen(eq=False)
class Tuple:
    """A tuple, a namedtuple, a range or a slice.

    If it comes from outside, `origin` is its number there, so that it can keep its identity.
    """

    items: tuple[Abstract, ...]
    cls: type = tuple
    origin: Value = MADE_HERE


@dataclass(eq=False)
class Record:
    """A list, dict, cell or instance. Its fields are in the builder's heap.

    The fields of one from outside are read from `source` on first use, and kept in `loaded`.
    One that stands for several, after a branch or in a loop, is `frozen` along with them.
    """

    cls: type
    source: Source | None = None
    loaded: dict[Any, Abstract] = field(default_factory=dict)
    frozen: bool = False
    name: str = ""  # the user's first name for it
    site: Hashable = None  # where it was made

    @property
    def kind(self) -> Hashable:
        """What the records of one table have in common: a class or, if that is built in, a site."""
        return (self.cls, self.site) if self.cls.__module__ in _BUILT_IN else self.cls


class Table(ABC):
    """Like objects in any number. The only field of a record among them is `{table: row}`.

    The rows of a table of lists have the fields "first" and "count", which bound their positions.
    Each method takes the tracer first.
    """

    @abstractmethod
    def has(self, t: Any, key: Any) -> bool:
        """Tell whether some row may have a field. One that lacks it gives `EMPTY`."""

    @abstractmethod
    def names(self, t: Any) -> list[Any]:
        """Return the keys of a row that is a dict."""

    @abstractmethod
    def get(self, t: Any, row: Value, key: Any) -> Abstract: ...

    @abstractmethod
    def set(self, t: Any, row: Value, key: Any, value: Abstract) -> None: ...

    def item(self, t: Any, position: Value) -> Abstract:
        raise NotImplementedError

    def set_item(self, t: Any, position: Value, item: Abstract) -> None:
        t.give_up("a list from outside is changed")

    def append(self, t: Any, row: Value, item: Abstract) -> None:
        t.give_up("a list from outside is changed")

    def version(self, t: Any) -> object:
        """Return what stays the same while no list in the table changes its length."""
        return None

    @abstractmethod
    def identity(self, t: Any, row: Value) -> tuple[Hashable, Value]:
        """Return a family and a number in it, which are equal only for one object."""


@frozen(eq=False)
class Closure:
    """A Python function. One from outside has a `source`; one made here has the other parts."""

    code: CodeType
    globals: dict[str, Any]
    source: Source | None = None
    cells: tuple[Abstract, ...] = ()
    defaults: Abstract | None = None
    keyword_defaults: Abstract | None = None

    @property
    def is_ours(self) -> bool:
        """Tell whether this is part of s2sad, such as a rule, which no user rebinds or reads."""
        return is_own_module(self.globals.get("__name__"))


@frozen(eq=False)
class Partial:
    """A bound method, or a `functools.partial`."""

    function: Abstract
    args: tuple[Abstract, ...]
    keywords: dict[str, Abstract] = field(default_factory=dict)


@frozen(eq=False)
class Choice:
    """One of two values that have no common type, such as None and a float."""

    flag: Value
    yes: Abstract
    no: Abstract


@dataclass(eq=False)
class Items:
    """An iterable whose items are found by number: a range, a zip, a view of a dict.

    With `bound`, there are at most so many, and they may be unrolled. With `span`, they are
    those of `range(*span)`. An iterator has the `depth` of the loops in which it was made.
    One that `iter` has made has a `state`, with the number of its next item under `PAUSE`.
    """

    length: Callable[[], Value]
    get: Callable[[Value], Abstract]
    bound: int | None = None
    span: tuple[Value, ...] | None = None
    reverse: bool = False
    depth: int | None = None
    checkpointed: bool = False
    state: Record | None = None


@dataclass(eq=False)
class Generator:
    """A call of a generator function. `state` has, under `PAUSE`, how far `next` has taken it."""

    function: Function
    args: list[Abstract]
    is_rule: bool
    state: Record
    depth: int | None
    position: Position | None  # of the call


@frozen(eq=False)
class Text:
    """A string from outside that is read as an array of code points, and so is not compiled in."""

    codes: Value


@frozen(eq=False)
class Character:
    """A string of length one that only the run knows."""

    code: Value


Abstract: TypeAlias = (
    Value | Tuple | Record | Closure | Partial | Choice | Items | Generator | Text | Character
)
Fields = dict[Any, Abstract]
Heap = dict[Record, Fields]

NONE, ZERO, ONE = Const(None), Const(0), Const(1)
EMPTY = Const(type("Empty", (), {})())  # what a cell or attribute holds before it is set
ELEMENT = object()  # the key under which columns have the type or the layout of their items
CONTENTS = "cell_contents"
PAUSE = "pause"
STANDARD_DICTS = Counter, OrderedDict, defaultdict
ITEMS = "<items>"  # the field of a subclass of dict that is a plain dict of its items


SYSTEM_FACTS = type(sys.version_info), type(sys.float_info)  # each class has one instance


def lift(constant: Any) -> Abstract:
    """Return the abstract form of an immutable object."""
    if isinstance(constant, tuple):
        return Tuple(tuple(map(lift, constant)), type(constant))
    if isinstance(constant, slice):
        return Tuple(tuple(map(lift, (constant.start, constant.stop, constant.step))), slice)
    return Const(constant)


def assemble(cls: type, items: list[Any]) -> Any:
    """Make the real counterpart of a `Tuple`, or a list."""
    if cls is slice:
        return slice(*items)
    return items if cls is list else tuple.__new__(cls, items)


def is_dict_subclass(cls: type) -> bool:
    """Tell whether a class is written in Python on top of dict, and makes instances as usual."""
    if cls in STANDARD_DICTS:
        return True
    if cls is dict or cls.__mro__[-2:] != (dict, object):
        return False
    hooks = {"__new__", "__getattribute__", "__del__"}
    return all(
        base.__flags__ & HEAP_TYPE and "__module__" in vars(base) and hooks.isdisjoint(vars(base))
        for base in cls.__mro__[:-2]
    )


def reads_as_a_dict(example: Any) -> bool:
    """Tell whether guards can read the items of a subclass of dict without running its code."""
    cls, names = type(example), ("__getitem__", "__contains__", "__iter__", "__len__")
    if cls in STANDARD_DICTS:  # a key is tested before it is read, so `__missing__` never runs
        return not getattr(example, "__dict__", None)
    is_usual = all(getattr(cls, name) is getattr(dict, name) for name in names)
    return is_usual and not hasattr(cls, "__missing__")


def is_number(value: Abstract) -> bool:
    return isinstance(value, Value) and isinstance(value.type, Scalar | Array)


def is_array(value: Abstract) -> bool:
    return isinstance(value, Value) and isinstance(value.type, Array)


def dtype_of(value: Abstract) -> np.dtype[Any] | None:
    """Return the dtype of a number or an array; for anything else, None."""
    kind = value.type if isinstance(value, Value) else None
    return kind.dtype if isinstance(kind, Scalar | Array) else None


def dtype_option(dtype: np.dtype[Any]) -> dict[str, Value]:
    """Return the keywords with which NumPy makes an array of a dtype. Its default needs none."""
    return {} if dtype == np.dtype(float) else {"dtype": Const(dtype)}


def is_integer(value: Abstract) -> bool:
    kind = value.type if isinstance(value, Value) else None
    return isinstance(kind, Scalar) and kind.dtype.kind in "iu"


def is_same(a: Abstract, b: Abstract) -> bool:
    if isinstance(a, Const) and isinstance(b, Const):
        x, y = a.value, b.value
        is_literal = type(x) is type(y) and isinstance(x, int | float | str)
        return x is y or (is_literal and repr(x) == repr(y))
    return a is b


def describe(value: Abstract) -> str:
    """Name a value's kind for a message."""
    match value:
        case Const():
            return getattr(value.value, "__name__", None) or f"a {type(value.value).__name__}"
        case Value():
            return f"a value of type {value.type}"
        case Tuple() | Record():
            return f"a {value.cls.__name__}"
        case Closure() | Partial():
            return "a function"
        case Text() | Character():
            return "a string"
    return "an iterator" if isinstance(value, Items | Generator) else "a value of varying type"
