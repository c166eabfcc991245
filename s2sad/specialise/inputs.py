"""What a specialisation reads from outside, and the code that finds it again on a later call."""

from __future__ import annotations

import copy
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import partial
from itertools import takewhile
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from s2sad.ir.nodes import Const, Outlined, Value
from s2sad.ir.types import NUMERIC, Array, Scalar, Type, type_of
from s2sad.rules.call_backs import OPAQUE, is_reporter
from s2sad.rules.definitions import definition_of
from s2sad.rules.registry import find_rule
from s2sad.runtime.devices import is_on_device, numpy_twin
from s2sad.runtime.foreign import hides_floats, is_foreign
from s2sad.runtime.jitted import python_twin, stale_global
from s2sad.runtime.structure import (
    HEAP_TYPE,
    Path,
    is_inside_instance,
)
from s2sad.specialise import data
from s2sad.specialise.handlers import HANDLERS
from s2sad.specialise.unrolling import FEW_STEPS
from s2sad.specialise.values import (
    ITEMS,
    STANDARD_DICTS,
    SYSTEM_FACTS,
    Abstract,
    Closure,
    Global,
    Partial,
    Record,
    Source,
    Tuple,
    is_dict_subclass,
    lift,
    reads_as_a_dict,
)
from s2sad.support.errors import CannotCompile
from s2sad.support.identity import top_package
from s2sad.support.versions import PLACEHOLDER

Loader = Callable[[Any, tuple[Any, ...], dict[str, Any]], Sequence[Any] | None]
MOST_ITEMS = 64  # a longer container is data, and not structure to be unrolled
MOST_DEPTH, MOST_READS = 64, 100_000  # of the parts of objects from outside
# Nobody adds members to the classes of these packages.
_STEADY = "abc", "enum", "typing", "numpy", "scipy", "s2sad"
_SINGLETONS = (
    *(type, ModuleType, Enum, np.ufunc, Outlined, property),
    *(type(None), type(...), type(NotImplemented), type(PLACEHOLDER), *SYSTEM_FACTS),
)


class Unknown:
    """Stands, among example arguments, for a real scalar or an array of any rank."""


def is_plain_class(cls: type) -> bool:
    """Tell whether instances keep all their state in ordinary attributes."""
    bases = cls.__mro__[:-1]
    hooked = any("__getattribute__" in vars(base) for base in bases)
    in_python = all(base.__flags__ & HEAP_TYPE and "__module__" in vars(base) for base in bases)
    return in_python and not hooked and not any("__new__" in vars(base) for base in bases)


def is_plain_namedtuple(cls: type) -> bool:
    """Tell whether instances are tuples with named fields, and give their items as tuples do."""
    protocol = ("__iter__", "__reversed__", "__contains__", "__array__")
    is_usual = all(getattr(cls, name, None) is getattr(tuple, name, None) for name in protocol)
    if not (issubclass(cls, tuple) and hasattr(cls, "_fields") and is_usual):
        return False
    subclasses = takewhile(lambda base: "_fields" not in vars(base), cls.__mro__)
    generated = {*cls._fields, "_replace", "_make", "__init__"}
    return all(generated.isdisjoint(vars(base)) for base in subclasses)


class Inputs:
    """All that one specialisation has read from outside.

    Each read adds lines to a loader, which returns the leaves or None if a guard fails.
    """

    def __init__(
        self,
        wrt: Sequence[int | str] = (),
        as_data: frozenset[int] = frozenset(),
        as_opaque: frozenset[int] = frozenset(),
    ) -> None:
        """`wrt` is given for a whole call, in which nothing else can be differentiated.

        `as_data` has the ids of strings that are to be read as arrays, and
        `as_opaque` those of objects that are left to Python.
        """
        self._wrt, self._as_data, self._as_opaque = wrt, as_data, as_opaque
        self.leaves: dict[Value, Source] = {}
        self.pinned: dict[Value, Any] = {}  # the leaves whose values are compiled in
        self.tuples: list[Source] = []  # those from outside, which `Tuple.origin` numbers from 1
        self.namespaces: dict[int, dict[str, Any]] = {}  # of the modules that it reads
        self.texts: list[str] = []  # the strings that are compiled in
        self.compiled_in: list[Source] = []  # those, what is pinned, and lists and dicts read whole
        self.read_list: Callable[[Source], Record | None] = lambda source: None  # as a series
        self.shares_instances = False
        self.on_device = False  # it reads CuPy's arrays or functions, and takes them for NumPy's
        self.host_array = ""  # the name of a NumPy array that it reads
        self._is_closed = False
        self._lines: list[str] = []
        self._postponed: list[str] = []
        self._sources: list[Source] = []
        self._required: set[str] = set()
        self._names: dict[str, Any] = {}
        self._read: dict[str, Abstract] = {}
        self._functions: dict[int, Abstract] = {}  # what `fixed` has returned, by identity
        self._instances: dict[int, Record] = {}
        self._classes: dict[type, None] = {}

    def closed(self) -> Inputs:
        """Return a view of what has been read so far, through which nothing new can be read."""
        view = copy.copy(self)
        view._is_closed = True
        return view

    @property
    def has_guards(self) -> bool:
        return bool(self._lines or self._classes)

    @property
    def is_whole(self) -> bool:
        return bool(self._wrt)

    @property
    def sources(self) -> list[Source]:
        return self._sources

    @property
    def names_read(self) -> set[str]:
        """The globals, and the members of modules and classes, that have been read."""
        codes = (code for code in self._read if code.startswith("k"))
        return {word for code in codes for word in re.findall(r"\w+", code)}

    def guards(self) -> tuple[str, dict[str, Any], list[Source]]:
        """Return the text of the guards, the objects that it names, and all that was read."""
        return "\n".join(self._lines), self._names, self._sources

    def name(self, constant: object) -> str:
        """Return what the loader calls an object."""
        self._names[name := f"k{id(constant)}"] = constant
        return name

    def require(self, condition: str) -> None:
        if condition not in self._required:
            self._required.add(condition)
            self._lines.append(f"if not ({condition}): return None")

    def watch(self, cls: type) -> None:
        """Guard the names and the kinds of all the members of a class and of its metaclass.

        What a class lacks, such as `__iadd__`, decides what runs as much as what it has.
        """
        bases = (base for base in (*cls.__mro__, *type(cls).__mro__) if base.__flags__ & HEAP_TYPE)
        self._classes.update(
            (base, None) for base in bases if top_package(base.__module__) not in _STEADY
        )

    def read(
        self,
        example: Any,
        code: str,
        text: str,
        argument: int | str | None = None,
        path: Path = (),
        start: Global | type[CellType] | None = None,
    ) -> Abstract:
        """Return the abstract form of what the expression `code` gives in the loader."""
        if code not in self._read:
            if self._is_closed:
                raise CannotCompile(f"a rule reads {text} only in its backward pass")
            if len(path) > MOST_DEPTH or len(self._read) > MOST_READS:
                raise CannotCompile("it reads an object that is made of too many parts")
            variable = f"v{len(self._lines)}"
            self._lines.append(f"{variable} = {code}")
            self._sources.append(
                source := Source(example, variable, text, argument, path, start=start)
            )
            self._read[code] = self._abstract(source)
        return self._read[code]

    def derive(self, parent: Source, example: Any, code: str, text: str) -> Source:
        """Have the loader compute something from an object, only for later lines to read."""
        if self._is_closed:
            raise CannotCompile(f"a rule reads {text} only in its backward pass")
        source = replace(parent, example=example, variable=f"v{len(self._lines)}", text=text)
        self._lines.append(f"{source.variable} = {code}")
        self._sources.append(source)
        return source

    def postponed(self, parent: Source, example: Any, code: str, suffix: str) -> Value:
        """Return a leaf that the loader computes once all is read, when it has to `catch_up`."""
        variable, text = f"w{len(self._postponed)}", parent.text + suffix
        self._postponed.append(f"{variable} = {code}")
        self._sources.append(replace(parent, example=example, variable=variable, text=text))
        return self.leaf(self._sources[-1])

    def catch_up(self) -> None:
        self._lines += self._postponed

    @property
    def instances(self) -> list[Record]:
        return list(self._instances.values())

    def long_lists(self) -> list[int]:
        """Return the ids of the lists that have been read whole, and have more than a few items."""
        read = (source.example for source in self.compiled_in)
        return [id(each) for each in read if type(each) in (list, tuple) and len(each) > FEW_STEPS]

    def item(self, parent: Source, key: Any) -> Abstract:
        example = parent.example[key]
        code, text = f"{parent.variable}[{key!r}]", f"{parent.text}[{key!r}]"
        if type(key) not in (int, str):
            code = f"{parent.variable}[{self.name(key)}]"
        elif isinstance(parent.example, tuple) and hasattr(type(parent.example), "_fields"):
            text = f"{parent.text}.{parent.example._fields[key]}"  # type: ignore[attr-defined]
        return self.read(
            example, code, text, parent.argument, (*parent.path, ("item", key)), parent.start
        )

    def attribute(self, parent: Source, name: str, text: str = "") -> Abstract:
        if not name.isidentifier():
            raise CannotCompile(f"{name!r} is not a name")
        code, path = f"{parent.variable}.{name}", (*parent.path, ("attr", name))
        example = getattr(parent.example, name)
        return self.read(
            example, code, text or f"{parent.text}.{name}", parent.argument, path, parent.start
        )

    def fixed(self, constant: Any, text: str = "") -> Abstract:
        """Return the abstract form of an object that nobody rebinds, such as `np.pi`."""
        if (known := self._functions.get(id(constant))) is not None:
            return known
        is_inlined = isinstance(constant, FunctionType) and not _is_primitive(constant)
        if is_inlined and Closure(constant.__code__, constant.__globals__).is_ours:
            source = Source(constant, self.name(constant), constant.__name__)
            known = Closure(constant.__code__, constant.__globals__, source)
        elif is_inlined or _has_parts(constant):
            return self.read(constant, self.name(constant), text)
        if callable(constant):
            return self._functions.setdefault(id(constant), known or lift(constant))
        return lift(constant)

    def pin(self, leaf: Value) -> Const:
        """Specialise on a leaf's present value."""
        source = self.leaves[leaf]
        self.pinned[leaf] = source.example
        self.compiled_in.append(source)
        self.require(f"{source.variable} == {self.name(source.example)}")
        return Const(source.example)

    def leaf(self, source: Source) -> Value:
        name = re.sub(r"\W+", "_", source.text).strip("_")
        kind = NUMERIC if source.example is Unknown else self._type_of(source)
        value = Value(kind, name if name.isidentifier() else "")
        self.leaves[value] = source
        return value

    def _type_of(self, source: Source) -> Type:
        """Return the type of a leaf. Only a whole call can run on a device."""
        example = source.example
        if id(example) in self._as_opaque:
            return OPAQUE
        if self._wrt and is_on_device(example):
            self.on_device = True
            return type_of(np.empty((0,) * example.ndim, example.dtype))
        if isinstance(example, np.ndarray):
            self.host_array = source.text
        return type_of(example)

    def _abstract(self, source: Source) -> Abstract:
        example, variable, cls = source.example, source.variable, type(source.example)
        if example is Unknown:
            self.require(f"{variable} is {self.name(Unknown)}")
            return self.leaf(source)
        if self._wrt and (twin := numpy_twin(example)) is not None:
            self.require(f"{variable} is {self.name(example)}")
            self.on_device = True
            return Const(twin)
        if (twin := python_twin(example)) is not None:
            self.require(f"{variable} is {self.name(example)}")
            stale = stale_global(example)
            self.require(f"{self.name(stale_global)}({variable}) == {stale!r}")
            if stale:
                raise CannotCompile(f"Numba may have compiled {source.text} with another {stale}")
            return self.read(twin, self.name(twin), source.text)
        if isinstance(example, _SINGLETONS) or _is_primitive(example):
            is_bound = isinstance(example, BuiltinFunctionType | MethodType)
            self.require(f"{variable} {'==' if is_bound else 'is'} {self.name(example)}")
            return Const(example)
        self.require(f"type({variable}) is {self.name(cls)}")
        kind = self._type_of(source)
        if kind is OPAQUE or is_reporter(cls):
            return self.leaf(source)
        if isinstance(kind, Array):
            dtype = self.name(kind.dtype)
            self.require(f"{variable}.ndim == {kind.ndim}")
            self.require(f"{variable}.dtype is {dtype} or {variable}.dtype == {dtype}")
        elif cls is np.ndarray:
            self.require(f"{variable}.dtype == {self.name(example.dtype)}")
        elif cls is str and id(example) in self._as_data and self.is_constant(source):
            return data.text(self, source)
        elif cls is str or isinstance(example, np.dtype):
            self.require(f"{variable} == {self.name(example)}")
            if cls is str:
                self.texts.append(example)
                self.compiled_in.append(source)
            return Const(example)
        elif not isinstance(kind, Scalar):
            return self._structure(source)
        return self.leaf(source)

    def _structure(self, source: Source) -> Abstract:
        example, variable, cls = source.example, source.variable, type(source.example)
        if source.argument in self._wrt and is_foreign(example):  # of integers, so far
            self.require(f"not {self.name(hides_floats)}({variable})")
        if cls is FunctionType:
            self.require(f"{variable}.__code__ is {self.name(example.__code__)}")
            self.require(f"{variable}.__globals__ is {self.name(example.__globals__)}")
            return Closure(example.__code__, example.__globals__, source)
        if cls is MethodType:
            function = self.attribute(source, "__func__")
            return Partial(function, (self.attribute(source, "__self__"),))
        if cls is BuiltinFunctionType and (method := _defined_method(example)):
            self.require(f"{variable}.__name__ == {example.__name__!r}")
            return Partial(Const(method), (self.attribute(source, "__self__"),))
        if cls in (slice, range):
            parts = (self.attribute(source, name) for name in ("start", "stop", "step"))
            return Tuple(tuple(parts), cls, self._number(source))
        if cls in (list, tuple, deque) and (series := self.read_list(source)):
            return series
        if cls is tuple or is_plain_namedtuple(cls):
            self.watch(cls)
            self.require_length(source)
            items = tuple(self.item(source, k) for k in range(len(example)))
            return Tuple(items, cls, self._number(source))
        is_held = source.argument in self._wrt and is_inside_instance(source.path)
        if cls in (list, dict) and is_held:
            return self._instance(source)
        if cls in (list, dict, partial):
            return Record(cls, source)
        if _is_defined(cls):
            return self._instance(source)
        if is_dict_subclass(cls) and reads_as_a_dict(example):
            record = self._instance(source)
            if cls.__dictoffset__:
                self.require(f"({variable}.__dict__ is {variable}) is {vars(example) is example}")
                record.loaded |= {"__dict__": record} if vars(example) is example else {}
            record.loaded.setdefault(ITEMS, Record(dict, source, frozen=cls not in STANDARD_DICTS))
            return record
        if cls is CellType or is_plain_class(cls) or cls.__name__ == "SimpleNamespace":
            return self._instance(source)
        return self.leaf(source)

    def _number(self, source: Source) -> Value:
        self.tuples.append(source)
        return Const(len(self.tuples))

    def require_own_attributes(self, record: Record) -> None:
        """Guard that nothing else that was read is, or has, the `__dict__` of an instance."""
        own = record.source
        if own is None or not type(own.example).__dictoffset__:
            return
        others = [(self.name(names), names) for names in self.namespaces.values()]
        for source in self._sources:
            if type(source.example) is dict:
                others.append((source.variable, source.example))
            elif source.example is not own.example and id(source.example) in self._instances:
                if type(source.example).__dictoffset__:
                    others.append((f"{source.variable}.__dict__", vars(source.example)))
        for code, namespace in others:
            if namespace is vars(own.example):
                self.require(f"{own.variable}.__dict__ is {code}")
                raise CannotCompile(f"it reaches the attributes of {own.text} in two ways")
        if others:
            identities = "".join(f"id({code}), " for code, _ in others)
            self.require(f"id({own.variable}.__dict__) not in ({identities})")

    def is_constant(self, source: Source) -> bool:
        """Tell whether no number in an object is differentiated, so that an array may hold them."""
        return bool(self._wrt) and source.argument not in self._wrt

    def attributes_of(self, function: Source) -> Record:
        """Return a function as an instance, for the attributes that the user has given it."""
        return self._instance(function)

    def is_instance(self, source: Source) -> bool:
        return id(source.example) in self._instances

    def _instance(self, source: Source) -> Record:
        """Return the record of an instance. One that two routes reach is one record."""
        if known := self._instances.get(id(source.example)):
            assert known.source is not None
            self.require(f"{source.variable} is {known.source.variable}")
            self.shares_instances |= known.cls not in (CellType, FunctionType)
            return known
        record = Record(type(source.example), source)
        self.watch(record.cls)
        for other in self._instances.values():
            if other.cls is record.cls and other.source is not None:
                self._lines.append(f"if {source.variable} is {other.source.variable}: return None")
        self._instances[id(source.example)] = record
        return record

    def require_length(self, source: Source) -> None:
        if len(source.example) > MOST_ITEMS:
            self.require(f"len({source.variable}) > {MOST_ITEMS}")
            self.compiled_in.append(source)
            raise CannotCompile(f"{source.text} is a long {type(source.example).__name__}")
        self.require(f"len({source.variable}) == {len(source.example)}")
        if not isinstance(source.example, tuple):
            self.compiled_in.append(source)

    def loader(self, leaves: Sequence[Value], most_guards: int | None = None) -> Loader:
        for cls in self._classes:
            members, outline = self.name(vars(cls)), [*vars(cls), *map(type, vars(cls).values())]
            self.require(f"[*{members}, *map(type, {members}.values())] == {self.name(outline)}")
            self.require(f"{self.name(cls)}.__mro__ is {self.name(cls.__mro__)}")
        self._lines = self._lines[:most_guards] if most_guards else self._lines
        return self.guarded([f"return ({''.join(v + ', ' for v in self.variables(leaves))})"], {})

    def variables(self, leaves: Sequence[Value]) -> list[str]:
        return [self.leaves[leaf].variable for leaf in leaves]

    def guarded(self, lines: list[str], names: dict[str, Any]) -> Callable[..., Any]:
        """Make a function of a call that runs `lines` if the guards hold, else returns None."""
        text = [
            "def load(callee, args, keywords):",
            "    try:",
            *(f"        {line}" for line in self._lines),
            "    except (LookupError, AttributeError, ValueError):",
            "        return None",
            *(f"    {line}" for line in lines),
        ]
        namespace = self._names | names
        exec(compile("\n".join(text), "<s2sad guards>", "exec"), namespace)
        function: Callable[..., Any] = namespace["load"]
        return function

    def forget_examples(self) -> None:
        """Let go of the first call's data, which a cache should not keep alive."""
        for source in self._sources:
            source.example = None


def _has_parts(constant: Any) -> bool:
    """Tell whether an object's contents are read. Those of `np.r_` are, by its definition."""
    return _is_defined(type(constant)) or isinstance(constant, np.ndarray | list | dict | partial)


def _is_defined(cls: type) -> bool:
    """Tell whether a definition says what a call or a subscript of a library's object does."""
    methods = (getattr(cls, name, None) for name in ("__call__", "__getitem__"))
    return top_package(cls.__module__) in _STEADY and any(map(definition_of, methods))


def _defined_method(bound: Any) -> Any:
    """Return the method of a compiled class that has been bound, if it has a definition."""
    method = getattr(type(bound.__self__), bound.__name__, None)
    return method if definition_of(method) else None


def _is_primitive(example: Any) -> bool:
    """Tell whether this is a function that is known by its identity, not by its parts."""
    if not callable(example) or _is_defined(type(example)):
        return False
    if isinstance(example, FunctionType) and (example in HANDLERS or definition_of(example)):
        return True
    if isinstance(example, BuiltinFunctionType):
        return isinstance(example.__self__, ModuleType | np.ufunc | type | None) or bool(
            find_rule(example)
        )
    module = getattr(example, "__module__", None)
    is_descriptor = hasattr(example, "__objclass__")
    is_language = module == "s2sad.ir.language"
    is_library = top_package(module) == "numpy" and not isinstance(example, MethodType)
    return is_descriptor or is_language or is_library or find_rule(example) is not None
