"""Makes a call of compiled code that has no rule, and judges it by what it leaves behind."""

from __future__ import annotations

import io
import re
import sys
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from s2sad.interpreter.fingerprints import HASHING
from s2sad.interpreter.handlers import Args, Keywords, handles
from s2sad.interpreter.opaque import accelerators, neighbours, saving
from s2sad.interpreter.opaque.barrier import Barrier
from s2sad.interpreter.opaque.footprint import Footprint, Hidden, hides_state
from s2sad.interpreter.packages import defining_module, package_of
from s2sad.interpreter.recording import Recording, without_rule
from s2sad.interpreter.refusals import name_of
from s2sad.runtime.structure import is_leaf

# Their compiled code keeps data only in the objects that it is given.
_STATELESS = frozenset({"numpy", "scipy", "pandas", "sklearn"})
# These pass raw pointers, or draw numbers whose distribution has a derivative.
_NEVER = re.compile(r"(_?cffi\w*|numba|numpy\.random|scipy\.stats)(\.|$)").match
_INITIALISERS = "__init__", "__new__"
_IS_ABOUT_WRITING = re.compile("read-?only|writ(e?able|eback)", re.IGNORECASE).search
_BUFFERS = io.IOBase, bytearray, memoryview
_CALL_BACKS = FunctionType, MethodType, partial


@handles(without_rule)
def _without_rule(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if known := neighbours.handler_for(callee):
        return known(run, callee, args, keywords, judged_call)
    if equivalent := accelerators.equivalent_of(callee):
        return run.call(equivalent, *args, **keywords)
    if package_of(callee) in HASHING and not run.reaches_active(keywords):
        return saving.hashed(run, callee, args, keywords)
    if saving.is_for_output(callee):
        return saving.output(run, callee, args, keywords)
    if not _can_be_judged(callee, (*args, *keywords.values())):
        run.refuse_call(callee, args, keywords)
    return judged_call(run, callee, args, keywords)


def _can_be_judged(callee: Any, given: Args) -> bool:
    """Tell whether what a call leaves behind shows all that it has done with its arguments.

    The standard library stores and encodes in too many ways. What is safe there has a handler.
    """
    if package_of(callee) in sys.stdlib_module_names or _NEVER(defining_module(callee)):
        return False
    if issubclass(getattr(callee, "__objclass__", object), np.generic | np.ndarray):
        return False  # as `as_integer_ratio`, which gives a float exactly in small integers
    if type(callee) is np.ufunc and all("O" in types for types in callee.types):
        return False  # it calls Python
    return type(callee) is not FunctionType and not any(
        isinstance(value, (*_BUFFERS, *_CALL_BACKS))
        or (hides_state(value) and package_of(value) in sys.stdlib_module_names)
        for value in given
        if not isinstance(value, type)
    )


def judged_call(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return _Attempt(run, callee, args, keywords, name_of(callee)).result()


def hidden_attribute(run: Recording, getter: Any, value: Any, name: str) -> Any:
    """Read a field of an object that has a `Hidden` note."""
    return _Attempt(run, getter, (value, name), {}, f"{type(value).__name__}.{name}").result()


class _Attempt:
    """One call of compiled code with no rule, and the examination of what it has done."""

    def __init__(
        self, run: Recording, callee: Any, args: Args, keywords: Keywords, name: str
    ) -> None:
        self._run, self._callee, self._args, self._keywords = run, callee, args, keywords
        self._name = name
        is_getter = getattr(callee, "__name__", "") == "__getattribute__"
        self._package = package_of(args[0] if is_getter else callee)
        receiver = getattr(callee, "__self__", None if hasattr(callee, "__name__") else callee)
        self._given = [*args, *keywords.values()]
        self._given += [] if isinstance(receiver, type | ModuleType | None) else [receiver]
        self._footprint = Footprint(self._given)

    def result(self) -> Any:
        try:
            with self._footprint.read_only():
                result = self._callee(*self._args, **self._keywords)
        except Exception as error:
            if _IS_ABOUT_WRITING(str(error)) and self._footprint.writable:
                self._refuse("it is compiled code with no rule, which may write to an array")
            self._judge(None, self._footprint.changed())  # the user's code may catch it
            raise
        if self._has_hidden_effect(result, changed := self._footprint.changed()):
            self._refuse("it is compiled code with no rule, called for its effect")
        return self._judge(result, changed)

    def _has_hidden_effect(self, result: Any, changed: list[Any]) -> bool:
        """Tell whether the call seems to be made for an effect that Python cannot see.

        It does if it has no result, or if it gives a status and has an array to put floats in.
        """
        if getattr(self._callee, "__name__", "") in (*_INITIALISERS, "__getattribute__"):
            return False
        if result is None:
            return not changed
        footprint = self._footprint
        is_status = type(result) is int and not self._is_stateless()
        return is_status and bool(footprint.writable) and len(footprint.leaves) > 1

    def _is_stateless(self) -> bool:
        return self._package in _STATELESS

    def _judge(self, result: Any, changed: list[Any]) -> Any:
        run, footprint = self._run, self._footprint
        if any(is_leaf(value) or isinstance(value, FunctionType | bytearray) for value in changed):
            self._refuse("it is compiled code with no rule, which changes numbers")
        made = footprint.made(result)
        self._check_atoms(result, [*changed, *made])
        kin = (value for value in footprint.objects() if package_of(value) == self._package)
        for value in (*self._given, *made, *kin):
            if hides_state(value):
                run.notes.setdefault(id(value), Hidden([value]))
        if not self._is_stateless():
            run.expose(self._package)
        return self._behind_barrier(result, changed, made) if any(map(is_leaf, made)) else result

    def _check_atoms(self, result: Any, holders: list[Any]) -> None:
        """Look at all that is new and no float, since a float may be encoded in it."""
        footprint, values = self._footprint, [result, *holders]
        for holder in holders:
            atoms = footprint.new_atoms(holder)
            is_of_indices = atoms and set(map(type, atoms)) == {int}
            values += (min(atoms), max(atoms)) if is_of_indices else atoms
        changed = set(map(id, holders))
        for value in values:
            if footprint.had(value) and id(value) not in changed:
                continue
            if isinstance(value, np.ndarray) and (old := footprint.viewed(value)) is not None:
                if old.dtype != value.dtype:
                    self._refuse("it reads the bytes of an array, which have no derivative")
                footprint.unlock(value)
            if isinstance(value, str | bytes | bytearray):
                self._run.text_taint.add(value)
            elif isinstance(value, np.ndarray) and value.dtype.kind in "SUT":
                self._run.text_taint.is_set = True
            elif not (is_leaf(value) or footprint.is_discrete(value)):
                self._refuse(f"it gives a {type(value).__name__} in which a float may be encoded")

    def _behind_barrier(self, result: Any, changed: list[Any], made: list[Any]) -> Any:
        run, footprint = self._run, self._footprint
        barrier = Barrier(run, run.lack_of_rule(self._name, self._args, self._keywords))
        for value in made:
            if isinstance(value, np.ndarray) and is_leaf(value):
                if footprint.viewed(value) is not None:
                    continue
                if run.slot_of(value) and not barrier.covers(run.slot_of(value)):
                    self._refuse("it gives an array of its own again, with other contents")
                barrier.add(run, value)
        result = footprint.with_new_numbers(result, changed, partial(barrier.add, run))
        barrier.record(run, filter(run.slot_of, footprint.leaves))
        for value in footprint.made(result):
            if isinstance(value, float | complex | np.inexact) and not run.slot_of(value):
                self._refuse("")  # it lies where it cannot be replaced, as in a set
        return result

    def _refuse(self, lack: str) -> NoReturn:
        refusal = self._run.lack_of_rule(self._name, self._args, self._keywords, lack)
        raise self._run.refusals.remember(refusal.error()) from None
