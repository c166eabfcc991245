"""Stand-ins for the arguments of a dump that is given none."""

from __future__ import annotations

import inspect
import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.analysis.effects import BINARY, IN_PLACE
from s2sad.compile.invocation import Key
from s2sad.inspect.dump import untyped_ir
from s2sad.ir import language
from s2sad.ir.nodes import Call, Const, Value, walk
from s2sad.specialise import Unknown

_BY_ANNOTATION = {"float": 1.0, "int": 1, "bool": False, "complex": 1j, "float64": np.float64(1)}
_TAKE_INTEGERS = (range, slice, "range", "zeros", "ones", "empty")


def assumed_arguments(function: Any, wrt: Sequence[Key]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return stand-ins for a function's arguments.

    A parameter is what its annotation or its default says, an int if it counts, else numeric.
    """
    counts = _counting_parameters(function)
    args, keywords = list[Any](), dict[str, Any]()
    for k, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        annotation = getattr(parameter.annotation, "__name__", str(parameter.annotation))
        is_varied = k in wrt or parameter.name in wrt
        example = _BY_ANNOTATION.get(re.sub(r".*\.", "", annotation), Unknown)
        if example is Unknown and parameter.name in counts and not is_varied:
            example = 1
        if parameter.default is parameter.empty or (is_varied and parameter.default is None):
            if parameter.kind == parameter.KEYWORD_ONLY or k > len(args):
                keywords[parameter.name] = example
            else:
                args.append(example)
    return tuple(args), keywords


def _counting_parameters(function: Any) -> set[str]:
    """Return the names that flow, through arithmetic, into a range, a slice or a size."""
    calls = [op for op in walk(untyped_ir(function).body) if isinstance(op, Call)]
    names = {  # a callee is known by the name under which it is looked up
        op.results[0]: op.args[1].value
        for op in calls
        if op.function in (language.load_global, getattr)
        and op.results
        and isinstance(op.args[1], Const)
    }
    counting: set[Value] = set()
    for op in reversed(calls):
        takes_integers = op.function in _TAKE_INTEGERS or names.get(op.callee) in _TAKE_INTEGERS
        passes_on = op.function in (*BINARY, *IN_PLACE, operator.neg, language.build_tuple)
        if takes_integers or (
            passes_on and op.function is not operator.truediv and counting & {*op.results}
        ):
            counting.update(op.args)
    return {value.name for value in counting}
