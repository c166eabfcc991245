"""Constants as syntax: bound as globals in loaded code, and spelt out in a dump."""

from __future__ import annotations

import ast
import builtins
import keyword
import math
import re
import sys
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import reduce
from itertools import count
from types import CellType, ModuleType, UnionType
from typing import Any

import numpy as np

from s2sad.backends.python.helpers import copied, has_source
from s2sad.backends.python.program import Comment, call, load, store
from s2sad.ir.types import NUMPY_NUMBERS
from s2sad.support.errors import CannotCompile
from s2sad.support.identity import is_own

_LITERALS = type(None), type(...), bool, int, float, complex, str, bytes
_PUBLIC = "s2sad.runtime", "s2sad"  # what a dump imports from these must work for ever
_MOST_DECORATORS = 4
_CUSTOMARY = {"numpy": "np"}
# Libraries whose functions are written with their module. It is searched for under these names.
_QUALIFIED = "numpy", "numpy.linalg", "numpy.fft", "numpy.random", "math", "cmath", "operator"


def identifier(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)  # as the parser does
    if not name.isidentifier():
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        name = name if name.isidentifier() else f"value{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name


def is_dotted_name(name: str) -> bool:
    return all(identifier(part) == part for part in name.split("."))


class Constants(ABC):
    """Gives the syntax of constants, and keeps the global names that this takes."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.globals: set[str] = set()
        self.locals = set(reserved)  # of any function, which a later global must not clash with
        self.counters: dict[str, count[int]] = {}

    def claim(self, wanted: str) -> str:
        """Return a new global name."""
        name = wanted
        while name in self.globals or name in self.locals:
            name = f"{wanted}_{next(self.counters.setdefault(wanted, count(1)))}"
        self.globals.add(name)
        return name

    @abstractmethod
    def node(self, value: Any) -> ast.expr:
        """Return an expression that gives the value."""


class LocalNames:
    """The names in use inside one function, its pullback included."""

    def __init__(self, constants: Constants, reserved: Iterable[str]) -> None:
        self._constants, self.own = constants, set(reserved)

    @property
    def taken(self) -> set[str]:
        return self.own | self._constants.globals

    def add(self, names: Iterable[str]) -> None:
        self.own.update(names)
        self._constants.locals |= self.own

    def claim(self, wanted: str) -> str:
        taken = self.taken
        name = next(n for k in count() if (n := f"{wanted}_{k}" if k else wanted) not in taken)
        self.add([name])
        return name


def _suggested_name(value: Any) -> str:
    name = getattr(value, "__name__", None) if callable(value) else None
    return identifier(name if isinstance(name, str) else type(value).__name__.upper())


class BoundConstants(Constants):
    def __init__(self) -> None:
        super().__init__()
        self.namespace: dict[str, Any] = {}
        self.names: dict[int, str] = {}

    def node(self, value: Any) -> ast.expr:
        if type(value) in _LITERALS:
            return ast.Constant(value)
        if id(value) not in self.names:
            self.names[id(value)] = name = self.claim(_suggested_name(value).strip("_") + "_")
            self.namespace[name] = value
        return load(self.names[id(value)])


def _address(value: Any) -> tuple[str, list[str]] | None:
    """Return the module that a function or class can be imported from, and its path there."""
    if isinstance(owner := getattr(value, "__self__", None), np.ufunc):
        found = _address(owner)
        return found and (found[0], [*found[1], value.__name__])
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not isinstance(name, str):
        return None
    if value is CellType:  # which has another name there
        return "types", ["CellType"]
    # A method belongs with its class, as `random.random` does. SciPy's ufuncs name no module.
    homes = (getattr(x, "__module__", None) for x in (value, getattr(value, "__objclass__", owner)))
    home = next(filter(None, homes), "scipy.special")
    parts = home.split(".")
    packages = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    for module in _PUBLIC if parts[0] == "s2sad" else ["builtins", *_QUALIFIED, *packages]:
        for path in [name.rpartition(".")[2]], name.split("."):
            scope = vars(sys.modules[module]) if module in sys.modules else {}
            found = reduce(lambda x, part: getattr(x, part, None), path[1:], scope.get(path[0]))
            for _ in range(_MOST_DECORATORS):
                if found is value:
                    return module, path
                found, path = getattr(found, "__wrapped__", None), [*path, "__wrapped__"]
    return None


class WrittenConstants(Constants):
    def __init__(self, reserved: Iterable[str], imports: Iterable[str], standalone: bool) -> None:
        super().__init__(reserved)
        self.standalone = standalone
        self.helpers: list[ast.stmt] = []  # each after those that it needs
        self.given = list(imports)
        self.imported: dict[tuple[str, str | None], str] = {}  # by module and member
        self.definitions: list[ast.stmt] = []
        self.defined: dict[int, tuple[str, Any]] = {}
        for statement in ast.parse("\n".join(self.given)).body:
            for alias in getattr(statement, "names", ()):
                self.globals.add((alias.asname or alias.name).partition(".")[0])

    def imports(self) -> str:
        lines = {*self.given}
        members: dict[str, list[str]] = {}
        for (module, member), name in self.imported.items():
            original = member or module
            text = original if name == original else f"{original} as {name}"
            if member is None:
                lines.add(f"import {text}")
            elif module != "builtins" or name != member:
                members.setdefault(module, []).append(text)
        for module, names in members.items():
            lines.add(f"from {module} import {', '.join(sorted(names))}")
        return "\n".join(sorted(lines, key=lambda line: (line.startswith("from"), line)))

    def _import(self, module: str, member: str | None) -> ast.expr:
        if (module, member) not in self.imported:
            name = member or _CUSTOMARY.get(module, module)
            line = f"import {module}" if name == module else f"import {module} as {name}"
            given = (f"from {module} import {member}" if member else line) in self.given
            self.imported[module, member] = name if given else self.claim(name)
        return load(self.imported[module, member])

    def global_variable(self, namespace: dict[str, Any], name: str, is_assigned: bool) -> ast.expr:
        """Return what reads a variable of a user's module: an import if it can, else its value."""
        value = namespace[name] if name in namespace else getattr(builtins, name, None)
        module = sys.modules.get(home := str(namespace.get("__name__")))
        is_importable = module is not None and vars(module) is namespace and is_dotted_name(home)
        if is_importable and is_assigned:
            return ast.Attribute(self.node(module), name, ast.Load())
        has_own_home = isinstance(value, ModuleType) or (callable(value) and _address(value))
        if is_importable and name in namespace and not has_own_home:
            return self._import(home, name)
        if is_assigned:
            raise CannotCompile(f"it assigns the global {name} of a module that has no import")
        return self.node(value)

    def _dotted(self, module: str, path: list[str]) -> ast.expr:
        if module in _QUALIFIED:
            package, *inner = module.split(".")
            root, path = self._import(package, None), [*inner, *path]
        else:
            root, path = self._import(module, path[0]), path[1:]
        return reduce(lambda node, name: ast.Attribute(node, name, ast.Load()), path, root)

    def node(self, value: Any) -> ast.expr:
        kind = type(value)
        if kind is complex and (repr(value)[0] in "(-" or not math.isfinite(value.imag)):
            return call(self.node(complex), self.node(value.real), self.node(value.imag))
        if kind in (int, float) and repr(value).startswith("-"):
            return ast.UnaryOp(ast.USub(), self.node(-value))
        if kind is float and not math.isfinite(value):
            return self._dotted("numpy", [repr(value)])
        if kind in _LITERALS:
            return ast.Constant(value)
        if kind in NUMPY_NUMBERS:
            return call(self.node(kind), self.node(value.item()))
        if isinstance(value, np.dtype) and value.type in NUMPY_NUMBERS:
            return self.node(value.type)
        if kind is list or kind is tuple:
            display = ast.List if kind is list else ast.Tuple
            return display([self.node(item) for item in value], ast.Load())
        if kind is frozenset and value:
            return ast.Set([self.node(item) for item in sorted(value, key=repr)])
        if kind is range:
            return call(self.node(range), *map(self.node, (value.start, value.stop, value.step)))
        if value is NotImplemented or value is builtins.__build_class__:
            return self._dotted("builtins", [getattr(value, "__name__", repr(value))])
        if isinstance(value, ModuleType) and not is_own(value):
            package, _, member = value.__name__.rpartition(".")
            return self._import(package, member) if package else self._import(member, None)
        address = _address(value) if callable(value) else None
        if address and not (self.standalone and address[0] in _PUBLIC):
            return self._dotted(*address)
        return self._copy(value) if has_source(value) else self._define(value)

    def _copy(self, helper: Any) -> ast.expr:
        if id(helper) not in self.defined:
            self.defined[id(helper)] = (name := self.claim(helper.__name__)), helper
            self.helpers.append(copied(helper, name, self._global))
        return load(self.defined[id(helper)][0])

    def _global(self, value: Any) -> ast.expr:
        """Write out a global that a helper reads."""
        if isinstance(value, UnionType):  # for `isinstance`
            value = value.__args__
        if type(value) in (tuple, set, frozenset):
            return ast.Tuple([self._global(item) for item in value], ast.Load())
        if type(value) is dict:
            keys, items = ([self._global(x) for x in xs] for xs in (value, value.values()))
            return ast.Dict([*keys], items)
        return self.node(value)

    def _define(self, value: Any) -> ast.expr:
        if id(value) not in self.defined:
            name = self.claim(_suggested_name(value))
            self.defined[id(value)] = name, value
            if type(value) is np.ndarray:
                text = call(self.node(np.array), self.node(value.tolist()), self.node(value.dtype))
            elif self.standalone:
                raise CannotCompile(
                    f"it uses a {type(value).__name__}, which cannot be written out"
                )
            else:
                text = ast.Constant(...)
                kind = type(value).__name__
                self.definitions.append(Comment(f"Set this to its {kind}, which has no source."))
            self.definitions.append(ast.Assign([store(name)], text))
        return load(self.defined[id(value)][0])
