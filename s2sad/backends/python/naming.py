"""Names for the values of a dump that the user did not name.

A value is named for what it is (`sqrt_v`, `x_minus_mean`, `d_tanh_arg`) if a few words can say
that, and otherwise for the part that it plays (`rate_denominator`, `exp_in_b`).
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterable, Sequence
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from s2sad.analysis.effects import IN_PLACE, index_parts
from s2sad.backends.python import vocabulary as words
from s2sad.backends.python.constants import identifier
from s2sad.backends.python.dataflow import FARTHEST, DataFlow
from s2sad.backends.python.program import Form, Spelt
from s2sad.ir.nodes import Call, Const, Pack, Value, is_const, variables
from s2sad.ir.subroutines import Subroutine
from s2sad.ir.types import Array, Scalar, Shape, TapeType, is_inexact
from s2sad.runtime import chain

_LONGEST, _LONGEST_PART = 28, 16  # characters in a name, and in a phrase inside another


class Descriptions:
    """Suggests names. `parameters` are those of the `def`, whose parts other names start with."""

    def __init__(self, flow: DataFlow, parameters: Iterable[str]) -> None:
        self._usage, self._flow = flow.usage, flow
        self._prefixes = [f"{name}_" for name in sorted(parameters)]
        self._inputs = set(flow.function.body.params)
        self._results = list(variables(flow.function.body.results))
        self._phrases: dict[Value, str] = {}
        self._names: dict[Value, str] = {}

    def suggest(self, value: Value) -> Sequence[str]:
        if isinstance(value.type, TapeType):
            return ["saved"]
        if value in self._usage.items:
            return ["i", "j", "k"] if isinstance(value.type, Scalar) else ["item"]
        name = self._name(value)
        return [identifier(name)] if name else []

    def _name(self, value: Value) -> str:
        value = self._flow.original(value)
        if value.name.strip("_"):
            return value.name
        if value not in self._names:
            self._names[value] = ""  # a description may lead back to the value itself
            self._names[value] = self._as_version(value) or self._by_any_means(value)
        return self._names[value]

    def _as_version(self, value: Value) -> str:
        """Name what is returned, or what a variable is about to become."""
        heir = self._flow.becomes.get(value)
        if self._results == [value]:
            return "result"
        if heir and value in self._flow.advancing and (name := self._name(heir)):
            return f"new_{name}"
        return ""

    def _by_any_means(self, value: Value) -> str:
        op = self._usage.call_of(value)
        function = op and _key(op)
        if op and function in words.COPIES and (name := self._name(op.args[0])):
            is_kept = op.args[0].name or self._usage.counts[op.args[0]] > 1
            return f"{name}_copy" if is_kept else name
        if op and function in (np.shape, np.size):
            return words.modified(function, self._name(op.args[0])) or function.__name__
        phrase, word = self._phrase(value), self._by_rule(value)
        if phrase and not (word and len(phrase) > _LONGEST_PART):
            return phrase
        if op and not word and (function in words.SUFFIXES or function is np.conjugate):
            whole = self._flow.original(op.args[0])
            if self._usage.counts[whole] > 1 and len(name := self._name(whole)) <= _LONGEST_PART:
                return words.modified(function, name)
        return word or self._role(value)

    def _phrase(self, value: Value, depth: int = 0) -> str:
        """Say what a value is, if a few words can."""
        if isinstance(value, Const):
            return words.for_constant(value.value)
        value = self._flow.original(value)
        if value.name.strip("_"):
            return self._short(value)
        if value not in self._phrases and depth < FARTHEST:
            self._phrases[value] = ""
            said = self._describe(value, depth + 1)
            self._phrases[value] = said if len(said) <= _LONGEST else ""
        return self._phrases.get(value, "")

    def _short(self, value: Value) -> str:
        """Return a name as it stands in a phrase, where `params_rate` is just `rate`."""
        for prefix in self._prefixes if value in self._inputs else ():
            if value.name.startswith(prefix) and f"{value.name}_" not in self._prefixes:
                if (rest := value.name.removeprefix(prefix))[:1].isalpha():
                    return rest
        return value.name

    def _noun(self, value: Value, depth: int = 0) -> str:
        """Return a phrase that can stand inside another. Two operators would be ambiguous."""
        phrase = self._phrase(value, depth)
        is_named = bool(self._flow.original(value).name)
        is_short = len(phrase) <= _LONGEST_PART and not words.is_compound(phrase)
        return phrase if is_named or is_short else ""

    def _describe(self, value: Value, depth: int) -> str:
        word, subject = value.origin or ("", None)
        if subject and word in words.ADJOINTS:
            read = self._by_operation(value, depth) if self._is_item(value) else ""
            name = "" if read else self._name(subject)
            return read or (f"{word}_{name}" if name else self._by_operation(value, depth))
        if subject and words.is_telling(word):
            return words.applied(word, self._noun(subject, depth))
        return self._by_operation(value, depth)

    def _copy_of(self, value: Value) -> Call | None:
        op = self._usage.call_of(value)
        return op if op and _key(op) in words.COPIES else None

    def _is_item(self, value: Value) -> bool:
        """Tell whether a value is only read out of an array, which says best what it is."""
        if op := self._copy_of(value):
            return self._is_item(op.args[0])
        op = self._usage.call_of(value)
        return op is not None and op.function is operator.getitem

    def _by_rule(self, value: Value) -> str:
        """Return what the source of a rule calls a value, or one that flows into it."""
        for each in value, *self._flow.sources[value]:
            word, subject = each.origin or ("", None)
            if subject is None and words.is_telling(word):
                return word
        return ""

    def _by_operation(self, value: Value, depth: int) -> str:
        op = self._usage.call_of(value)
        if op is None or op.unpacks or not op.args:
            return ""
        function, (first, *rest) = _key(op), op.args
        if function in words.TRANSPARENT or (function is operator.truth and not first.name):
            return self._phrase(first, depth)
        if function is operator.getitem:
            return self._item(first, rest[0], depth)
        if function is getattr:
            return self._phrase(rest[0])
        if function is chain and (divisor := self._divisor(first)):
            return words.combined(np.divide, self._noun(rest[0], depth), self._noun(divisor, depth))
        if function in words.INFIXES and len(rest) == 1:
            left, right = (self._noun(arg, depth) for arg in op.args)
            numbers = (getattr(arg, "value", None) for arg in op.args)
            return words.combined(function, left, right, *numbers)
        if function in words.SUFFIXES or function in words.PREFIXES:
            return words.modified(function, self._noun(first, depth))
        name, args = _spelling(op)
        if name in words.NOUNS or not args or isinstance(args[0], Const | Pack):
            return ""
        operands = [self._noun(arg, depth) for arg in args[: words.operands_named(function)]]
        return words.applied(name, "_".join(operands)) if all(operands) else ""

    def _divisor(self, value: Value) -> Value | None:
        op = self._usage.call_of(value)
        is_inverse = op and op.function is operator.truediv and is_const(op.args[0], 1)
        return op.args[1] if op and is_inverse else None

    def _item(self, whole: Value, index: Value, depth: int) -> str:
        if isinstance(whole.type, Shape) and isinstance(index, Const):
            op = self._usage.call_of(self._flow.original(whole))
            array = self._noun(op.args[0], depth) if op and op.function is np.shape else ""
            return words.length(array, index.value, whole.type.ndim)
        if isinstance(index, Const) and isinstance(index.value, str):
            return self._phrase(index)
        parts = [
            words.for_index(_literal(part)) or words.for_offset(self._phrase(part, depth))
            for part in _index_parts(index)
        ]
        return words.indexed(self._noun(whole, depth), parts)

    def _role(self, value: Value) -> str:
        """Say what a value is for."""
        flow, op = self._flow, self._usage.call_of(value)
        target, head = flow.fed(value), self._head(value)
        fed = "result" if target in self._results and not target.name else ""
        fed = fed or (self._short(target) if target and target.name else "")
        fed = "" if fed in words.FLAGS else fed
        uses = [_key(reader) for reader in flow.uses(value)]
        if target in flow.adjoints and value not in flow.adjoints:
            fed = "slope" if is_inexact(value.type) else ""
            if fed and chain in uses:
                return fed
        elif fed and value in flow.adjoints and uses and words.ROLES.get(uses[0]) == ("term",):
            return f"{fed}_term"
        if op and op.function is np.asarray and isinstance(op.args[0], Pack):
            head = "array"
        if head in words.NOUNS:
            return "_".join(filter(None, [fed, words.NOUNS[head]]))
        if head and fed:
            return f"{head}_in_{fed}"
        if head:
            return f"{head}_result"
        if word := flow.passed_to.get(value):
            return f"{words.for_function(word)}_arg"
        role = next(
            filter(None, (self._role_in(each, value, fed) for each in flow.uses(value))), ""
        )
        if op and op.function is chain and not role.endswith("_term"):
            seed = next((arg for arg in op.args if arg in flow.adjoints), None)
            name = self._phrase(seed) if seed else ""
            name = self._phrase(copy.args[0]) if seed and (copy := self._copy_of(seed)) else name
            return f"{name}_scaled" if name else role
        return role

    def _head(self, value: Value) -> str:
        """Return the word for the last thing that was done to make a value."""
        if getattr(value.type, "dtype", None) == np.dtype(bool):
            return "mask" if isinstance(value.type, Array) else "test"
        word, subject = value.origin or ("", None)
        if subject and words.is_telling(word):
            return words.for_function(word)
        op = self._usage.call_of(value)
        name = _spelling(op)[0] if op and _key(op) not in words.SILENT else ""
        return name if name in words.NOUNS or words.is_telling(name) else ""

    def _role_in(self, reader: Call, value: Value, fed: str) -> str:
        function = _key(reader)
        place = next((k for k, arg in enumerate(reader.args) if arg is value), None)
        if keyword := next((k for k, arg in reader.keywords.items() if arg is value), None):
            return keyword
        if isinstance(function, Subroutine) and place is not None:
            parameter = function.function.body.params[place].name or "arg"
            return f"{words.for_function(function.__name__)}_{parameter}"
        if function in words.INDEXERS and value in variables(reader.args[1:2]):
            array = self._noun(reader.args[0])
            return f"{array}_index" if array else "index"
        if function is operator.setitem and place == 2:
            item = self._item(reader.args[0], reader.args[1], 0)
            return item and f"new_{item}"
        if function in words.ROLES and place is not None:
            role = words.ROLES[function][min(place, len(words.ROLES[function]) - 1)]
            if not fed:
                return "" if role in words.VAGUE_ROLES else role
            return f"{fed}_{role}"
        name = _spelling(reader)[0] if function not in words.SILENT else ""
        return f"{name}_arg" if words.is_telling(name) and name not in words.NOUNS else ""


def _key(op: Call) -> Any:
    """Return the callee as the vocabulary knows it. One of the user's may define `==`."""
    function = op.function
    has_own_equality = id(type(function).__eq__) != id(object.__eq__)
    is_plain = isinstance(function, BuiltinFunctionType) or not has_own_equality
    return IN_PLACE.get(function, function) if is_plain else None


def _spelling(op: Call) -> tuple[str, list[Value]]:
    """Return the word for what a call does, and the arguments that it does that to."""
    function, args = op.function, op.args
    if isinstance(function, Form) or not isinstance(op.callee, Const):
        return op.callee.name, args
    name = _word(function)
    if isinstance(function, Spelt) and name in ("call", "run") and args:  # of a tape
        return _word(getattr(args[0], "value", None)) or args[0].name, args[1:]
    return name, args


def _word(function: Any) -> str:
    if not isinstance(function, Spelt):
        name = getattr(function, "__name__", "")
        return words.for_function(name) if isinstance(name, str) else ""
    node = function.write()
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _index_parts(index: Value) -> Sequence[Value]:
    if isinstance(index, Const) and type(index.value) is tuple:
        return [Const(part) for part in index.value]
    return index_parts(index)


def _literal(part: Value) -> object:
    """Return an index if it is constant, and otherwise the value itself."""
    if isinstance(part, Pack) and part.kind is slice:
        return slice(*map(_literal, part.items))
    return part.value if isinstance(part, Const) else part
