"""Calls to functions that have a rule, with an argument whose class may change their meaning."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from s2sad.interpreter.constant_calls import only_looks
from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.operands import base_view, redefinitions
from s2sad.interpreter.python.lookup import written_method
from s2sad.interpreter.python.numpy_source import source_behind
from s2sad.interpreter.python.overrides import DISPATCHER, outs_of, parts_of, replaced, ufunc_of
from s2sad.interpreter.python.subclasses import (
    call_on_subclasses,
    call_with_hooks,
    can_repeat,
    changes_numbers,
    is_numpys_own,
    is_subclassed,
    wraps_results,
)
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import name_of
from s2sad.rules.registry import Constant, Rule
from s2sad.runtime.structure import leaves, rebuild

_OF_ARRAYS = "numpy", "scipy"  # the libraries whose functions take a subclass for an array
_CONVERSIONS = np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.ndarray.copy


def call_on_wrappers(
    run: Recording, rule: Rule, callee: Any, args: Args, keywords: Keywords
) -> Any:
    """Make a call that no argument overrides; or return NotImplemented if the rule is to apply."""
    is_numpys: bool = type(callee) is DISPATCHER
    if args and is_numpys and _is_delegated(callee, args[0]):
        return run.call(callee._implementation, *args, **keywords)
    given = *args, *keywords.values()
    parts = parts_of(given)
    subclassed = [  # One that is in a list and has no axes is taken for a number.
        part
        for part in filter(is_subclassed, parts)
        if np.asarray(part).ndim or any(part is each for each in (*given, *outs_of(keywords)))
    ]
    if not subclassed:
        is_wrapped = (is_numpys or ufunc_of(callee)) and any(map(wraps_results, args))
        if is_wrapped and not isinstance(rule, Constant) and "out" not in keywords:
            if can_repeat(callee, parts):
                return call_with_hooks(run, callee, args, keywords)
        return NotImplemented
    library = _library_of(callee)
    if isinstance(rule, Constant):
        has_only_labels = "out" not in keywords and all(map(is_numpys_own, subclassed))
        if has_only_labels or library not in _OF_ARRAYS or not only_looks(rule):
            return NotImplemented
    elif library not in _OF_ARRAYS:  # a function of numbers takes their `__float__`
        _refuse_redefinitions(run, callee, [x for x in subclassed if np.asarray(x).ndim])
        return NotImplemented
    elif callee is np.asarray and not isinstance(args[0] if args else None, list | tuple):
        return run.call(callee, *map(base_view, args), **replaced(keywords, base_view))
    elif np.matrix in map(type, args) and callee not in _CONVERSIONS and "out" not in keywords:
        return _of_matrices(run, callee, args, keywords)
    elif rule.effect or not can_repeat(callee, parts):  # it cannot be called again, on probes
        has_source = library == "numpy" and source_behind(callee) and not rule.effect
        if not (has_source and any(map(changes_numbers, subclassed))):
            _refuse_redefinitions(run, callee, given)
            return NotImplemented
    return call_on_subclasses(run, callee, args, keywords)


def _library_of(callee: Any) -> str:
    if ufunc_of(callee):
        return "numpy"
    return str(getattr(getattr(callee, "__objclass__", callee), "__module__", "")).partition(".")[0]


def _of_matrices(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """NumPy's functions give the same numbers for an `np.matrix`, in another class and shape."""
    result = run.call(callee, *map(base_view, args), **keywords)
    if not any(leaves(result)):
        return result
    natives = (leaf for _, leaf in leaves(callee(*args, **keywords)))

    def converted(_: Any, leaf: Any) -> Any:
        native = next(natives)
        if not isinstance(native, np.ndarray):
            return leaf
        return run.call(np.reshape, run.call(np.asarray, leaf), native.shape).view(type(native))

    return rebuild(result, converted)


def _refuse_redefinitions(run: Recording, callee: Any, values: Iterable[Any]) -> None:
    """Refuse an operand to which a rule that was written for plain arrays does not apply."""
    for value in filter(is_subclassed, values):
        if changed := redefinitions(type(value)):
            run.refusals.refuse(
                f"{name_of(callee)} of a {type(value).__name__}",
                f"The rule is for plain arrays, and this class redefines {min(changed)}.",
                "Convert it with np.asarray first.",
            )


def _is_delegated(function: Any, value: Any) -> bool:
    """Tell whether, like `np.sum`, the function's source defers to the value's own method."""
    name = {"amax": "max", "amin": "min", "around": "round"}.get(function.__name__)
    name = name or function.__name__
    code = getattr(function._implementation, "__code__", None)
    return (
        code is not None
        and name in (*code.co_consts, *code.co_names)
        and function.__module__ == "numpy"
        and bool(written_method(value, name))
        and name not in ("ravel", "trace", "diagonal", "sort", "copy")  # these convert it first
    )
