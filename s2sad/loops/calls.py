"""The calls that the passes on loops add."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from s2sad.ir.nodes import Call, Const, Operation, Value
from s2sad.ir.types import BOOL, INT, Type


class Unbatchable(ValueError):
    """The arguments are not such as a rearranged loop was written for."""


def expect(condition: Any) -> None:
    """Check what a pass took for granted. If it fails, the plain loop has to run."""
    if not condition:
        raise Unbatchable


class CallList:
    """New operations, in order."""

    def __init__(self, model: Operation) -> None:
        self.operations: list[Operation] = []
        self.position = model.position

    def call(self, function: Any, kind: Type | Value | None, *args: Any, **options: Any) -> Value:
        """Add a call. `kind` is its result or the type of that. Plain arguments are constants."""
        result = kind if isinstance(kind, Value) else Value(kind or INT)
        given = [arg if isinstance(arg, Value) else Const(arg) for arg in args]
        keywords: dict[str, Value] = {name: Const(value) for name, value in options.items()}
        op = Call(Const(function), given, keywords, position=self.position, derived=True)
        op.results = [] if kind is None else [result]
        self.operations.append(op)
        return result

    def expect_at_most(self, array: Value, axis: int, most: Value | int) -> None:
        length = self.call(np.size, INT, array, axis)
        self.call(expect, None, self.call(operator.le, BOOL, length, most))
