"""Lowers the patterns of a `match` statement to ordinary calls and branches."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import gast

from s2sad.frontend.expressions import Expressions
from s2sad.frontend.names import assigned_names
from s2sad.frontend.paths import FALSE, TRUE, bound
from s2sad.frontend.source import Node
from s2sad.ir import language
from s2sad.ir.nodes import Const, Value


def _capture(name: str) -> str:
    """Return the key that holds a capture until the whole pattern has matched."""
    return f"<{name}#capture>"


class Patterns(Expressions):
    """The lowering of one function's patterns."""

    def matches(self, case: Node, subject: Value) -> Value:
        """Test a case, and bind its names if its pattern fits."""

        def bind_and_guard() -> Value:
            for name in assigned_names([case.pattern]):
                self.store(name, self.path.variables.pop(_capture(name)))
            return self.condition(case.guard) if case.guard else TRUE

        return self.all_of(partial(self._test, case.pattern, subject), bind_and_guard)

    def assume_bound(self, case: Node) -> None:
        for key in map(self.key, assigned_names([case.pattern])):
            if key is not None:
                self.path.variables[bound(key)] = TRUE

    def _test(self, pattern: Node, subject: Value) -> Value:
        match pattern:
            case gast.MatchValue():
                return self.truth(self.call(operator.eq, subject, self.value(pattern.value)))
            case gast.MatchSingleton():
                return self.call(operator.is_, subject, pattern.value)
            case gast.MatchOr():
                return self.any_of(*(partial(self._test, p, subject) for p in pattern.patterns))
            case gast.MatchSequence():
                return self._test_sequence(pattern.patterns, subject)
            case gast.MatchMapping():
                return self.all_of(
                    lambda: self.call(isinstance, subject, Mapping),
                    lambda: self._test_mapping(pattern, subject),
                )
            case gast.MatchClass():
                return self._test_class(pattern, subject)
        if pattern.name:
            self.path.variables[_capture(pattern.name)] = subject
        inner = getattr(pattern, "pattern", None)
        return self._test(inner, subject) if inner else TRUE

    def _test_sequence(self, patterns: list[Node], subject: Value) -> Value:
        stars = [index for index, part in enumerate(patterns) if isinstance(part, gast.MatchStar)]
        compare = operator.ge if stars else operator.eq

        def test_items() -> Value:
            items = self.unpack(subject, len(patterns), *stars)
            return self.all_of(*(partial(self._test, *pair) for pair in zip(patterns, items)))

        return self.all_of(
            lambda: self.call(isinstance, subject, Sequence),
            lambda: self.negate(self.call(isinstance, subject, (str, bytes, bytearray))),
            lambda: self.call(compare, self.call(len, subject), len(patterns) - len(stars)),
            test_items,
        )

    def _test_mapping(self, pattern: Node, subject: Value) -> Value:
        keys = [self.value(key) for key in pattern.keys]

        def test_entry(key: Value, inner: Node) -> Value:
            return self.all_of(
                lambda: self.call(operator.contains, subject, key),
                lambda: self._test(inner, self.call(operator.getitem, subject, key)),
            )

        def capture_rest() -> Value:
            if pattern.rest:
                rest = self.path.variables[_capture(pattern.rest)] = self.call(dict, subject)
                for key in keys:
                    self.call(operator.delitem, rest, key)
            return TRUE

        entries = (partial(test_entry, *pair) for pair in zip(keys, pattern.patterns))
        return self.all_of(*entries, capture_rest)

    def _test_class(self, pattern: Node, subject: Value) -> Value:
        cls = self.value(pattern.cls)

        def test_attribute(name: Value, inner: Node) -> Value:
            return self.choose(
                self.call(hasattr, subject, name),
                lambda: self._test(inner, self.call(getattr, subject, name)),
                lambda: FALSE,
            )

        def test_positional(index: int, inner: Node) -> Value:
            name = self.call(language.matched_attribute, cls, index)
            return self.choose(
                self.call(operator.is_, name, None),
                partial(self._test, inner, subject),
                partial(test_attribute, name, inner),
            )

        tests: list[Callable[[], Value]] = [partial(self.call, isinstance, subject, cls)]
        tests += [partial(test_positional, *pair) for pair in enumerate(pattern.patterns)]
        for name, inner in zip(pattern.kwd_attrs, pattern.kwd_patterns):
            tests.append(partial(test_attribute, Const(name), inner))
        return self.all_of(*tests)
