"""For each callee, the kinds of operand for which a fast path does what its handler would do.

A *recipe* is a list of cases, packed into bytes. The first case that fits, and does not decline,
is taken. If the first takes any operands, their kinds are not looked at, so all must.
"""

from __future__ import annotations

import dataclasses
import operator
import sys
from collections import deque
from collections.abc import Sequence
from functools import cache, lru_cache
from types import BuiltinFunctionType, MemberDescriptorType, MethodDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from s2sad.interpreter.fast import flat_tape
from s2sad.interpreter.fast.layout import (
    CASE,
    KIND_BITS,
    TESTED_OPERANDS,
    Action,
    Demand,
    Operand,
    Permit,
)
from s2sad.interpreter.fast.products import RECORDERS, record_copy, record_product
from s2sad.interpreter.handlers import has_own_handler
from s2sad.interpreter.python.lookup import lookup
from s2sad.ir import language
from s2sad.ir.operators import BINARY, COMPARISONS, IN_PLACE
from s2sad.rules import registry
from s2sad.rules.comparisons import TESTS
from s2sad.rules.registry import Constant, Elementwise, find_rule
from s2sad.runtime.structure import HEAP_TYPE
from s2sad.support.generated import is_generated
from s2sad.support.identity import is_own

_ANY = ~Operand(0)
_GIVEN = _ANY & ~Operand.ABSENT
_WHOLE = Operand.INTEGER | Operand.FLAG
_CONSTANT_NUMBER = _WHOLE | Operand.REAL
_NUMBER = _CONSTANT_NUMBER | Operand.ACTIVE_REAL
_REAL = Operand.INTEGER | Operand.REAL | Operand.ACTIVE_REAL
_CONSTANT = _CONSTANT_NUMBER | Operand.ARRAY
_ARRAY = Operand.ARRAY | Operand.ACTIVE_ARRAY
_ATOM = _CONSTANT_NUMBER | Operand.TEXT | Operand.NONE
_KEY = _ATOM  # hashing it runs no code of the user's, and loses no derivative
_CONTAINER = Operand.SEQUENCE | Operand.DICT | Operand.TEXT
_REFERENCES = _CONTAINER | Operand.ITERABLE  # iterating over it makes no number
_OPTION = _CONSTANT | Operand.NONE | Operand.CLASS | Operand.ABSENT

_UNARY = operator.neg, operator.pos, operator.invert
_TRUTH = operator.truth, operator.not_, bool
OPERATORS = (*BINARY, *IN_PLACE, *COMPARISONS, *_UNARY, *_TRUTH, float)
# The attributes of an array or a number that have nothing to do with its floats.
_MEASURES = frozenset({"shape", "ndim", "size", "dtype", "strides", "itemsize", "nbytes", "flags"})

_REFLECTIVE = frozenset({"__class__", "__dict__", "__name__", "__qualname__", "__code__"})


class Case(NamedTuple):
    """What is done with operands of these kinds. `rest` has the kinds of any further ones."""

    action: Action
    operands: Sequence[Operand]
    permits: Permit = Permit.RUN
    rest: Operand = Operand.ABSENT
    code: int = 0
    takes_keywords: bool = False

    def packed(self) -> tuple[int, int, int, int]:
        kinds = [*self.operands, *[self.rest] * TESTED_OPERANDS][:TESTED_OPERANDS]
        mask = sum(int(kind) << KIND_BITS * k for k, kind in enumerate(kinds))
        permits = self.permits if self.takes_keywords else self.permits | Permit.POSITIONAL
        return self.action, mask, permits, self.code


def recipe(*cases: Case) -> bytes:
    return np.array([*map(Case.packed, cases), (Action.END, 0, 0, 0)], CASE).tobytes()


def _call(*operands: Operand, rest: Operand = Operand.ABSENT) -> Case:
    return Case(Action.CALL, operands, rest=rest)


def _write(*operands: Operand, rest: Operand = Operand.ABSENT) -> Case:
    return Case(Action.CALL, operands, Permit.WRITE, rest)


def _if_inert(demand: Demand, *operands: Operand, permits: Permit = Permit.RUN) -> Case:
    return Case(Action.CALL_IF_INERT, operands, permits, _ANY, demand, takes_keywords=True)


def _by_key(*operands: Operand, permits: Permit = Permit.RUN) -> Case:
    return _if_inert(Demand.KEY | Demand.OF_THE_SECOND, *operands, _GIVEN, permits=permits)


_OF_DATA = _if_inert(Demand.DATA, _GIVEN)
_WRITE_OF_DATA = _if_inert(Demand.DATA, _GIVEN, permits=Permit.WRITE)
_SEARCH = _OF_DATA, _if_inert(Demand.COMPARABLE, _REFERENCES)

NONE = recipe()
ALWAYS = recipe(_call(rest=_ANY))
IGNORED = recipe(Case(Action.NOTHING, (), rest=_ANY))
OFFER = recipe(Case(Action.DECLINE_AGAIN, (), rest=_ANY))
END_OF_LOOP = recipe(Case(Action.END_LOOP, (), rest=_ANY))
ENTER_TRY, LEAVE_TRY = (recipe(Case(Action.COUNT_TRY, (), code=k)) for k in (1, -1))
ITERATION = recipe(Case(Action.FIRST, [_REFERENCES], rest=_ANY))


def _by_rule(callee: Any, function: Any = None) -> list[Case]:
    """Return the cases of a callee that does what a function with a rule of s2sad's own does."""
    rule = find_rule(function := function or callee)
    if rule is None or rule.effect or registry.is_foreign(function) or is_own(function):
        return []
    cases = [_call(_CONSTANT, rest=_OPTION)]
    if isinstance(rule, Elementwise) and (count := flat_tape.operands_of(rule)):
        code = flat_tape.code_of(rule)
        cases.append(Case(Action.RECORD, [_NUMBER] * count, Permit.RECORD, code=code))
        if callee in BINARY or callee in _UNARY or callee is abs or type(callee) is np.ufunc:
            operands = [_REAL | _ARRAY] * count
            cases.append(Case(Action.RECORD_ARRAYS, operands, Permit.RECORD, code=code))
    if isinstance(rule, Constant) and not (rule.fixed or function in TESTS):
        cases.append(Case(Action.CALL_FOR_CONSTANT, [_NUMBER | _ARRAY]))
        if function in BINARY:
            cases.append(Case(Action.CALL_FOR_CONSTANT, [_NUMBER, _NUMBER]))
    for operands, recorder in _RECORDED.get(function, ()):
        code = RECORDERS.index(recorder)
        cases.append(Case(Action.RECORD_IN_PYTHON, operands, Permit.RECORD, code=code))
    return cases


_PRODUCTS = [
    ([Operand.ACTIVE_ARRAY, _ARRAY], record_product),
    ([Operand.ARRAY, Operand.ACTIVE_ARRAY], record_product),
]
_RECORDED: dict[Any, Sequence[tuple[list[Operand], Any]]] = {
    **dict.fromkeys([operator.matmul, np.matmul, np.dot, np.ndarray.dot], _PRODUCTS),
    **dict.fromkeys([np.ndarray.copy, np.copy, np.array], [([Operand.ACTIVE_ARRAY], record_copy)]),
}


def _of_operator(function: Any) -> list[Case]:
    if function in COMPARISONS:
        simple = _CONSTANT | Operand.TEXT | Operand.NONE
        return [_call(simple, simple), Case(Action.COMPARE, [_NUMBER, _NUMBER])]
    if function in _TRUTH:
        return [_call(_CONSTANT | _REFERENCES | Operand.NONE)]
    if function in IN_PLACE:
        numbers = [
            case._replace(operands=[kind & _NUMBER for kind in case.operands])
            for case in _by_rule(function, IN_PLACE[function])
            if case.action is not Action.RECORD_IN_PYTHON
        ]
        return [*numbers, _write(Operand.ARRAY, _CONSTANT)]
    joined = {
        operator.add: [
            _call(Operand.SEQUENCE, Operand.SEQUENCE),
            _call(Operand.TEXT, Operand.TEXT),
        ],
        operator.mul: [_call(Operand.SEQUENCE | Operand.TEXT, Operand.INTEGER)],
    }
    return [_call(_WHOLE, _WHOLE), *_by_rule(function), *joined.get(function, ())]


_INDEX = Operand.INTEGER | Operand.SLICE | Operand.SEQUENCE | Operand.NONE | Operand.ARRAY
_OF_SYNTAX: dict[Any, list[Case]] = {
    operator.getitem: [
        _call(Operand.SEQUENCE | Operand.TEXT, _WHOLE | Operand.SLICE),
        _call(Operand.DICT, _KEY),
        _by_key(Operand.DICT),
        Case(Action.GET_ELEMENT, [_ARRAY, _INDEX]),
    ],
    operator.setitem: [
        _write(Operand.SEQUENCE, Operand.INTEGER, _GIVEN),
        _write(Operand.DICT, _KEY, _GIVEN),
        _by_key(Operand.DICT, permits=Permit.WRITE),
        Case(Action.SET_ELEMENT, [_ARRAY, _INDEX, _NUMBER | Operand.ARRAY], Permit.WRITE),
    ],
    operator.contains: [
        _call(Operand.DICT | Operand.TEXT, Operand.INTEGER | Operand.TEXT),
        _by_key(Operand.DICT | Operand.ITERABLE),
        *_SEARCH,
    ],
    operator.delitem: [_by_key(Operand.DICT, permits=Permit.WRITE)],
    setattr: [Case(Action.SET_ATTRIBUTE, [_GIVEN, Operand.TEXT, _GIVEN], Permit.WRITE)],
    language.build_dict: [_if_inert(Demand.KEY | Demand.OF_EVERY_OTHER)],
    language.build_string: [_OF_DATA],
    language.build_set: [_if_inert(Demand.KEY)],
    language.unpack: [Case(Action.UNPACK, [Operand.SEQUENCE, Operand.INTEGER])],
    language.load_global: [Case(Action.LOAD_GLOBAL, (), rest=_ANY)],
    language.load_cell: [Case(Action.LOAD_CELL, (), rest=_ANY)],
}
_ATTRIBUTE = Case(Action.GET_ATTRIBUTE, [_GIVEN, Operand.TEXT])


def _special_methods(function: Any) -> tuple[str, str, str] | None:
    """Return the method that an operator tries first, its stand-in, and its reflection."""
    if function in BINARY or function in IN_PLACE:
        name = BINARY[IN_PLACE.get(function, function)].name
        first = f"__i{name}__" if function in IN_PLACE else f"__{name}__"
        names = first, f"__{name}__", f"__r{name}__"
    elif function in (*COMPARISONS, *_UNARY, operator.getitem, operator.setitem):
        names = (f"__{function.__name__}__",) * 3
    else:
        return None
    first, stand_in, reflection = map(sys.intern, names)
    return first, stand_in, reflection


def _by_method(function: Any) -> list[Case]:
    cases = [Case(Action.CALL_METHOD, [Operand.OTHER], rest=_ANY)]
    if function in BINARY or function in IN_PLACE:
        cases.append(Case(Action.CALL_METHOD, [_REAL, Operand.OTHER], code=1))
    return cases if _special_methods(function) else []


def site(
    function: Any,
    cases: bytes | None,
    mark: Any = None,
    key: Any = None,
    keywords: Sequence[str] = (),
) -> list[Any]:
    """Return the list that stands for an operation, as `InSite` describes it."""
    is_syntax = cases and function in (*OPERATORS, *_OF_SYNTAX)
    methods = _special_methods(function) if is_syntax else None
    return [cases or NONE, None, mark, key, methods or tuple(map(sys.intern, keywords)) or None]


@cache
def of_syntax(function: Any) -> bytes | None:
    """Return the recipe of a callee that the front end writes for an operator or a statement."""
    if function not in OPERATORS and function not in _OF_SYNTAX:
        return None
    usual = _of_operator(function) if function in OPERATORS else _OF_SYNTAX[function]
    return recipe(*usual, *_by_method(function), *_of_inert_operands(function))


def _of_inert_operands(function: Any) -> list[Case]:
    if function in COMPARISONS:
        return [_OF_DATA, _if_inert(Demand.COMPARABLE, _GIVEN)]
    if function in _TRUTH:
        return [_if_inert(Demand.ALWAYS_TRUE, _GIVEN), _OF_DATA]
    if function in IN_PLACE:
        return [_WRITE_OF_DATA]
    return [_OF_DATA] if function in (*BINARY, *_UNARY, operator.getitem) else []


@cache
def of_attribute(function: Any, name: str) -> bytes:
    """Return the recipe for reading or setting an attribute whose name is written out."""
    if function is setattr:
        return recipe(Case(Action.SET_ATTRIBUTE, (), Permit.WRITE, _ANY))
    if name == "T":
        return recipe(_call(_ARRAY, Operand.TEXT), _ATTRIBUTE)
    if name in _MEASURES:
        return recipe(_call(_ARRAY | _NUMBER, Operand.TEXT), _ATTRIBUTE, _OF_DATA)
    read = Case(Action.GET_ATTRIBUTE, (), rest=_ANY, code=name in _REFLECTIVE)
    return recipe(read, _if_inert(Demand.DATA))


PEEK = recipe(Case(Action.PEEK_AT_ATTRIBUTE, [_GIVEN, Operand.TEXT]))
_EMPTY = dataclasses.MISSING, list, dict, set  # factories of a dataclass's fields
_ASKING = Case(Action.ASK_FOR_ATTRIBUTE, [_GIVEN, Operand.TEXT, _ANY])
_SEVERAL = _REFERENCES | Operand.ABSENT
_BUILT_INS: dict[Any, list[Case]] = {
    super: [_call(rest=_ANY)],
    len: [_call(_REFERENCES | _ARRAY)],
    range: [_call(Operand.INTEGER, rest=Operand.INTEGER | Operand.ABSENT)],
    isinstance: [
        _call(_GIVEN, Operand.CLASS),
        _if_inert(Demand.CLASSES | Demand.OF_THE_SECOND, _GIVEN),
    ],
    issubclass: [_call(_GIVEN, _GIVEN)],
    getattr: [_ATTRIBUTE, _ASKING, _OF_DATA],
    hasattr: [_ASKING, _OF_DATA],
    dict: [Case(Action.CALL, [Operand.DICT | Operand.ABSENT], takes_keywords=True)],
    next: [_call(Operand.ITERABLE, _ANY)],
    **{test: [Case(Action.TEST_ITEMS, [_REFERENCES], code=test is any)] for test in (any, all)},
    **{cls: [_call(), _OF_DATA] for cls in (set, frozenset)},
    **{function: [_OF_DATA] for function in (str, repr, format, sorted, sum, divmod, np.dtype)},
    setattr: _OF_SYNTAX[setattr],
    bool: _of_operator(bool),
    enumerate: [_call(_REFERENCES, Operand.INTEGER | Operand.ABSENT)],
    zip: [_call(rest=_SEVERAL)],
    **{cls: [_call(_SEVERAL)] for cls in (list, tuple)},
    **{function: [_call(_REFERENCES)] for function in (iter, reversed)},
    **{function: [_call(_GIVEN)] for function in (type, id, callable)},
    **{
        pick: [_call(_NUMBER, _NUMBER, rest=_NUMBER | Operand.ABSENT), _OF_DATA]
        for pick in (min, max)
    },
}
_CONVERSIONS = abs, round, int, float, np.array, np.asarray  # their handlers add nothing here
# The first operand of a method is its object.
_METHODS: dict[Any, list[Case]] = {
    **{add: [_write(_GIVEN, _GIVEN)] for add in (list.append, deque.append, deque.appendleft)},
    **{take: [_write(_GIVEN)] for take in (deque.pop, deque.popleft)},
    list.pop: [_write(_GIVEN, Operand.INTEGER | Operand.ABSENT)],
    list.extend: [_write(_GIVEN, Operand.SEQUENCE)],
    np.ndarray.__deepcopy__: [_call(Operand.ARRAY, Operand.DICT)],
    list.insert: [_write(_GIVEN, Operand.INTEGER, _GIVEN)],
    dict.get: [_call(_GIVEN, _KEY, _ANY), _by_key(_GIVEN)],
    dict.update: [_write(Operand.DICT, Operand.DICT)],
    **{use: [_by_key(Operand.DICT, permits=Permit.WRITE)] for use in (dict.pop, dict.setdefault)},
    set.add: [_by_key(Operand.ITERABLE, permits=Permit.WRITE)],
    **{find: [*_SEARCH] for find in (list.index, list.count, tuple.index, tuple.count)},
    **{
        view: [_call(_GIVEN)] for view in (dict.keys, dict.values, dict.items, dict.copy, list.copy)
    },
}


def of_callee(callee: Any) -> bytes:
    """Return the recipe of a class, a built-in function or method, or one of NumPy's functions."""
    if isinstance(callee, type) and callee.__flags__ & HEAP_TYPE:
        return recipe(*_of_class(callee))
    owner = callee.__self__ if type(callee) is BuiltinFunctionType else None
    if owner is not None and type(owner) is not ModuleType:
        members = (vars(cls).get(callee.__name__) for cls in type(owner).__mro__)
        methods = [each for each in members if type(each) is MethodDescriptorType]
        is_known = methods and methods[0].__get__(owner) == callee
        return _of_callee(methods[0], registry.version[0]) if is_known else NONE
    if isinstance(callee, type) and callee.__module__ not in ("builtins", "numpy"):
        return NONE
    return _of_callee(callee, registry.version[0])


def is_lasting(callee: Any) -> bool:
    """Tell whether a callee is one of Python's or NumPy's own, and so keeps its recipe."""
    owner = getattr(callee, "__self__", None) if type(callee) is BuiltinFunctionType else None
    if owner is not None and type(owner) is not ModuleType:
        return type(owner) in (str, list, dict, tuple, set, np.ndarray)
    if isinstance(callee, type):
        return not callee.__flags__ & HEAP_TYPE
    return (
        type(callee) is MethodDescriptorType or has_own_handler(callee) or bool(find_rule(callee))
    )


def _of_class(cls: type) -> list[Case]:
    is_usual = (
        lookup(type(cls), "__call__") is vars(type)["__call__"]
        and type(cls).__hash__ is type.__hash__
    )
    if not is_usual or has_own_handler(cls) or find_rule(cls) or lookup(cls, "__del__"):
        return []
    new, init = lookup(cls, "__new__"), lookup(cls, "__init__")
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        only_stores = is_generated(getattr(new, "__func__", None)) and init is object.__init__
    elif new is not object.__new__:
        return []
    else:
        only_stores = init is object.__init__ or _is_plain_dataclass(cls, init)
    if not (only_stores or new is object.__new__):
        return []
    action = Action.CALL if only_stores else Action.CONSTRUCT
    return [Case(action, (), rest=_ANY, takes_keywords=True)]


def _is_plain_dataclass(cls: Any, init: Any) -> bool:
    """Tell whether `dataclass` wrote the `__init__` of a class, and that runs no other code."""
    parameters = vars(cls).get("__dataclass_params__")
    if not (parameters and parameters.init and is_generated(init) and "__init__" in vars(cls)):
        return False
    fields = dataclasses.fields(cls)
    members = [lookup(cls, field.name) for field in fields]
    return (
        not hasattr(cls, "__post_init__")
        and (parameters.frozen or lookup(cls, "__setattr__") is object.__setattr__)
        and all(field.default_factory in _EMPTY for field in fields)
        and all(type(x) is MemberDescriptorType or not hasattr(type(x), "__set__") for x in members)
    )


@lru_cache(maxsize=4096)
def _of_callee(callee: Any, rules: int) -> bytes:
    if registry.is_foreign(callee):
        return NONE
    if callee in _BUILT_INS or callee in _METHODS:
        return recipe(*(_BUILT_INS | _METHODS)[callee])
    if type(callee) is MethodDescriptorType:
        if callee.__name__.startswith("_"):
            return NONE
        if callee.__objclass__ in (str, list, dict, set, frozenset):
            return recipe(_OF_DATA if callee.__objclass__ is str else _WRITE_OF_DATA)
        is_plain = callee.__objclass__ is np.ndarray and not has_own_handler(callee)
        cases = _with_options(_by_rule(callee)) if is_plain else []
        return recipe(*(case._replace(permits=case.permits | Permit.WRITE) for case in cases))
    is_plain = callee in _CONVERSIONS or not has_own_handler(callee)
    return recipe(*_with_options(_by_rule(callee))) if is_plain else NONE


def _with_options(cases: list[Case]) -> list[Case]:
    """Add to a rule's cases that of any constants. Those may be text, or an `out` to write."""
    constants = _if_inert(Demand.DATA | Demand.NO_TAINT, _GIVEN, permits=Permit.WRITE)
    return [*cases, constants] if cases else []
