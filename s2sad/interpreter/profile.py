"""What the interpreter has seen at each operation of a function, from which runs are cut."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from enum import Enum, auto
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from s2sad.interpreter.fast.layout import InSite
from s2sad.interpreter.handlers import Args, Keywords, handles_instances
from s2sad.interpreter.reads import INDEX_ARITHMETIC, MISSING, READS, is_direct, is_plain_call
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.ties import unwatched
from s2sad.ir.nodes import Call, Function, Operation, Region, Value, free_variables, walk
from s2sad.ir.types import Object, type_of
from s2sad.rules.comparisons import TESTS
from s2sad.rules.registry import Elementwise, find_rule
from s2sad.specialise.handlers import HANDLERS

ENOUGH_VISITS = 8
LONGEST_TUPLE, DEEPEST_TUPLE = 8, 4
_FUNCTIONS = BuiltinFunctionType, FunctionType, type, np.ufunc
_SETTINGS = ModuleType, type, np.ufunc, np.dtype


class Role(Enum):
    """What an operation did on every visit."""

    READ = auto()  # it only fetched a reference
    INDEX = auto()  # it did arithmetic on integers
    NUMERIC = auto()  # it computed with numbers and arrays, by a rule
    HELPER = auto()  # it called a function that the compiler took whole
    OTHER = auto()


def is_data(value: Any, depth: int = DEEPEST_TUPLE) -> bool:
    """Tell whether a value is made of numbers and arrays, so that a piece can take and give it."""
    if type(value) is tuple:
        is_small = depth > 0 and len(value) <= LONGEST_TUPLE
        return is_small and all(is_data(item, depth - 1) for item in value)
    if type(value) is slice:
        return is_data((value.start, value.stop, value.step), depth)
    return value is None or value is ... or not isinstance(type_of(value), Object)


def is_of_a_library(value: Any) -> bool:
    """Tell whether a value is a library's function, class or module, and so has no parts."""
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | np.ufunc | None)
    return isinstance(value, _SETTINGS) or (callable(value) and find_rule(value) is not None)


def _is_one_access(op: Operation, values: Sequence[Any]) -> bool:
    """Tell whether an operation on an array only measures it, or takes an element or a view."""
    if not isinstance(op, Call):
        return True  # the operations inside it count
    if values[0] is operator.setitem:
        return not any(isinstance(value, np.ndarray | slice) for value in values[2:])
    is_read = values[0] is operator.getitem and not isinstance(values[2], np.ndarray | list)
    return is_read or values[0] is getattr or values[0] is len


class Site:
    """One operation of untyped IR. Instrumented code reports each visit with its values.

    Those are the `operands` and then the results. A branch or a loop reads what its regions do.
    A site `makes_the_call` that it stands for. To report it afterwards, the code would have to
    keep the values in variables, and a generator among them would then be closed late.
    """

    def __init__(self, op: Operation, profile: Profile) -> None:
        self.op, self.profile = op, profile
        self.operands = op.operands if isinstance(op, Call) else free_variables(Region([], [op]))
        self.makes_the_call = is_plain_call(op)
        self.role: Role | None = None
        self.visits = 0
        self.is_active = self.has_arrays = False
        self.makes_arrays = False  # or otherwise works on whole arrays
        self.is_elementwise = False
        self._observed: list[list[Any]] = []

    def observing(self, described: list[Any]) -> list[Any]:
        """Have the fast paths report an operation here, until it has had enough visits."""
        described[InSite.OBSERVER] = self
        self._observed.append(described)
        return described

    @property
    def wants_visits(self) -> bool:
        return self.visits < ENOUGH_VISITS

    def visit(self, run: Recording, values: Sequence[Any]) -> None:
        profile, self.visits = self.profile, self.visits + 1
        for variable, value in zip((*self.operands, *self.op.results), values):
            if not is_data(value):
                profile.objects.add(variable)
                if not is_of_a_library(value):
                    profile.structures.add(variable)
            elif run.slot_of(value) is not None:
                self.is_active = True
            self.has_arrays |= type(value) is np.ndarray
        self.makes_arrays |= self.has_arrays and not _is_one_access(self.op, values)
        role = self._role_in(run, values[: len(self.operands)])
        if {role, self.role} == {Role.INDEX, Role.NUMERIC}:
            role = Role.NUMERIC
        elif self.role not in (None, role):
            role = Role.OTHER
        profile.has_news |= role is not self.role or self.visits == ENOUGH_VISITS
        self.role = role
        while self._observed and not self.wants_visits:
            self._observed.pop()[InSite.OBSERVER] = None

    def _role_in(self, run: Recording, operands: Sequence[Any]) -> Role:
        if not isinstance(op := self.op, Call):
            return Role.NUMERIC
        callee, *args = operands
        for table, role in (READS, Role.READ), (INDEX_ARITHMETIC, Role.INDEX):
            if op.function in table and table[op.function](*args) is not MISSING:
                return role
        if op.function is getattr:
            return Role.NUMERIC if is_data(args[0]) else Role.OTHER
        if isinstance(callee, BuiltinFunctionType) and is_data(owner := callee.__self__):
            callee = getattr(type(owner), callee.__name__, callee)
        if (rule := find_rule(callee)) or (isinstance(callee, _FUNCTIONS) and callee in HANDLERS):
            self.is_elementwise = isinstance(rule, Elementwise)
            if (rule and rule.effect) or self.is_watched(rule.function if rule else callee):
                return Role.OTHER
            return Role.NUMERIC
        return self.role_of_a_helper(run, operands)

    def role_of_a_helper(self, run: Recording, operands: Sequence[Any]) -> Role:
        """Return the role of a call with no rule. One with a loop stays in its own piece."""
        function = operands[0].__func__ if type(operands[0]) is MethodType else operands[0]
        taken, piece = run.last_piece
        if taken is not function or piece is None or piece.has_loop or piece.outputs.stores:
            return Role.OTHER
        return Role.HELPER

    def is_watched(self, callee: Any) -> bool:
        """Tell whether this test is followed from visit to visit, to notice a bisection."""
        is_test = isinstance(self.op, Call) and self.op.is_watched and callee in TESTS
        return is_test and self.is_active and not self.has_arrays


class Profile:
    """The sites of one function, and what is known of the values that pass between them."""

    def __init__(self, function: Function, site: type[Site] = Site) -> None:
        self.sites = {op: site(op, self) for op in walk(function.body)}
        self.objects: set[Value] = set()  # have held something other than data
        self.structures: set[Value] = set()  # of those, more than a library's function or class
        self.has_news = False  # something has changed since the runs were last cut


@handles_instances(Site)
def report_visit(run: Recording, site: Site, args: Args, keywords: Keywords) -> Any:
    op, result, results = site.op, None, list[Any]()
    if site.makes_the_call and isinstance(op, Call):
        if is_direct(op):
            result = args[0](*args[1:], **keywords)
        elif op.is_watched:
            result = run.relay(args[0], args[1:], keywords)
        else:
            result = run.relay(unwatched, args, keywords)
        results += result if op.unpacks else [result]
    if site.wants_visits and run.compiler is not None:
        site.visit(run, (*args, *keywords.values(), *results))
    return result
