"""For each callee, the kinds of operand for which a fast path does what its handler would do.

A *recipe* is a list of cases, packed into bytes. The first case that fits is taken.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Sequence
from functools import cache, lru_cache
from types import BuiltinFunctionType, MethodDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from s2sad.interpreter.fast import flat_tape
from s2sad.interpreter.fast.layout import (
    CASE,
    KIND_BITS,
    TESTED_OPERANDS,
    Action,
    Operand,
    Permit,
)
from s2sad.interpreter.handlers import has_own_handler
from s2sad.ir import language
from s2sad.ir.operators import BINARY, COMPARISONS, IN_PLACE
from s2sad.rules import registry
from s2sad.rules.comparisons import TESTS
from s2sad.rules.registry import Constant, Elementwise, find_rule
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
OPERATORS = (*BINARY, *IN_PLACE, *COMPARISONS, *_UNARY, *_TRUTH)
# The attributes of an array or a number that have nothing to do with its floats.
_MEASURES = frozenset({"shape", "ndim", "size", "dtype", "strides", "itemsize", "nbytes", "flags"})


class Case(NamedTuple):
    """What is done with operands of these kinds. `rest` has the kinds of any further ones."""

    action: Action
    operands: Sequence[Operand]
    permits: Permit = Permit.RUN
    rest: Operand = Operand.ABSENT
    code: int = 0

    def packed(self) -> tuple[int, int, int, int]:
        kinds = [*self.operands, *[self.rest] * TESTED_OPERANDS][:TESTED_OPERANDS]
        mask = sum(int(kind) << KIND_BITS * k for k, kind in enumerate(kinds))
        return self.action, mask, self.permits, self.code


def recipe(*cases: Case) -> bytes:
    return np.array([*map(Case.packed, cases), (Action.END, 0, 0, 0)], CASE).tobytes()


def _call(*operands: Operand, rest: Operand = Operand.ABSENT) -> Case:
    return Case(Action.CALL, operands, rest=rest)


def _write(*operands: Operand, rest: Operand = Operand.ABSENT) -> Case:
    return Case(Action.CALL, operands, Permit.WRITE, rest)


NONE = recipe()
ALWAYS = recipe(_call(rest=_ANY))
IGNORED = recipe(Case(Action.NOTHING, (), rest=_ANY))
OFFER = recipe(Case(Action.DECLINE_AGAIN, (), rest=_ANY))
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
    return cases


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
        Case(Action.GET_ELEMENT, [_ARRAY, _INDEX]),
    ],
    operator.setitem: [
        _write(Operand.SEQUENCE, Operand.INTEGER, _GIVEN),
        _write(Operand.DICT, _KEY, _GIVEN),
        Case(Action.SET_ELEMENT, [_ARRAY, _INDEX, _NUMBER | Operand.ARRAY], Permit.WRITE),
    ],
    operator.contains: [_call(Operand.DICT | Operand.TEXT, Operand.INTEGER | Operand.TEXT)],
    setattr: [Case(Action.SET_ATTRIBUTE, [_GIVEN, Operand.TEXT, _GIVEN], Permit.WRITE)],
    language.unpack: [Case(Action.UNPACK, [Operand.SEQUENCE, Operand.INTEGER])],
    language.load_global: [Case(Action.LOAD_GLOBAL, [_GIVEN, Operand.TEXT])],
    language.load_cell: [Case(Action.LOAD_CELL, [_GIVEN, Operand.TEXT])],
}
_ATTRIBUTE = Case(Action.GET_ATTRIBUTE, [_GIVEN, Operand.TEXT])


@cache
def of_syntax(function: Any) -> bytes | None:
    """Return the recipe of a callee that the front end writes for an operator or a statement."""
    if function in OPERATORS:
        return recipe(*_of_operator(function))
    return recipe(*_OF_SYNTAX[function]) if function in _OF_SYNTAX else None


@cache
def of_attribute(name: object) -> bytes:
    if name == "T":
        return recipe(_call(_ARRAY, Operand.TEXT), _ATTRIBUTE)
    measures = [_call(_ARRAY | _NUMBER, Operand.TEXT)] if name in _MEASURES else []
    return recipe(*measures, _ATTRIBUTE)


_SEVERAL = _REFERENCES | Operand.ABSENT
_BUILT_INS: dict[Any, list[Case]] = {
    len: [_call(_REFERENCES | _ARRAY)],
    range: [_call(Operand.INTEGER, rest=Operand.INTEGER | Operand.ABSENT)],
    isinstance: [_call(_GIVEN, Operand.CLASS)],
    getattr: [_ATTRIBUTE],
    setattr: _OF_SYNTAX[setattr],
    bool: _of_operator(bool),
    enumerate: [_call(_REFERENCES, Operand.INTEGER | Operand.ABSENT)],
    zip: [_call(rest=_SEVERAL)],
    **{cls: [_call(_SEVERAL)] for cls in (list, tuple)},
    **{function: [_call(_REFERENCES)] for function in (iter, reversed)},
    **{function: [_call(_GIVEN)] for function in (type, id, callable)},
    **{pick: [_call(_NUMBER, _NUMBER, rest=_NUMBER | Operand.ABSENT)] for pick in (min, max)},
}
_CONVERSIONS = abs, round, int, float, np.array, np.asarray  # their handlers add nothing here
# The first operand of a method is its object.
_METHODS: dict[Any, list[Case]] = {
    **{add: [_write(_GIVEN, _GIVEN)] for add in (list.append, deque.append, deque.appendleft)},
    **{take: [_write(_GIVEN)] for take in (deque.pop, deque.popleft)},
    list.pop: [_write(_GIVEN, Operand.INTEGER | Operand.ABSENT)],
    list.extend: [_write(_GIVEN, Operand.SEQUENCE)],
    dict.get: [_call(_GIVEN, _KEY, _ANY)],
    **{
        view: [_call(_GIVEN)] for view in (dict.keys, dict.values, dict.items, dict.copy, list.copy)
    },
}


def of_built_in(callee: Any) -> bytes:
    """Return the recipe of a built-in function, method or class, or one of NumPy's functions."""
    owner = callee.__self__ if type(callee) is BuiltinFunctionType else None
    if owner is not None and type(owner) is not ModuleType:
        members = (vars(cls).get(callee.__name__) for cls in type(owner).__mro__)
        methods = [each for each in members if type(each) is MethodDescriptorType]
        is_known = methods and methods[0].__get__(owner) == callee
        return _of_callee(methods[0], registry.version[0]) if is_known else NONE
    if type(callee) is type and callee.__module__ not in ("builtins", "numpy"):
        return NONE
    return _of_callee(callee, registry.version[0])


@lru_cache(maxsize=4096)
def _of_callee(callee: Any, rules: int) -> bytes:
    if registry.is_foreign(callee):
        return NONE
    if callee in _BUILT_INS or callee in _METHODS:
        return recipe(*(_BUILT_INS | _METHODS)[callee])
    if type(callee) is MethodDescriptorType:
        is_plain = callee.__objclass__ is np.ndarray and not callee.__name__.startswith("_")
        cases = _by_rule(callee) if is_plain and not has_own_handler(callee) else []
        return recipe(*(case._replace(permits=case.permits | Permit.WRITE) for case in cases))
    is_plain = callee in _CONVERSIONS or not has_own_handler(callee)
    return recipe(*_by_rule(callee)) if is_plain else NONE
