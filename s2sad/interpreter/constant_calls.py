"""Calls to functions whose results have no derivative."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.python.proxies import call_shielded, is_inert
from s2sad.interpreter.python.unseen import call_unseen
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import HOLD_CONSTANT, name_of
from s2sad.interpreter.shadow import AdjointTable, boxed
from s2sad.interpreter.ufunc_options import ufunc_with_options
from s2sad.rules import common
from s2sad.rules.directives import stop_gradient
from s2sad.rules.registry import Rule, is_foreign
from s2sad.runtime.structure import is_leaf


def call_constant(run: Recording, rule: Rule, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Call a function whose result has no derivative, even if it is one of the arguments."""
    if only_looks(rule) and not is_inert((args, keywords)) and run.reaches_active(args, keywords):
        result = call_shielded(run, callee, args, keywords)
        if not is_leaf(result):
            return result
    elif callee is common.held or is_foreign(callee):
        result = call_unseen(run, callee, args, keywords, is_declared=callee is not common.held)
        run.text_taint.check_call(callee, args, keywords, result)
    else:
        result = run.plain(callee, args, keywords)
    if type(result) in (bool, np.bool_, int):
        return result
    if not is_leaf(result):
        return stop_gradient(result) if run.reaches_active(result) else result
    slot = run.slot_of(result)
    if slot is None:
        return result
    if isinstance(slot, int):
        return boxed(result)
    is_numpys = str(getattr(callee, "__module__", "")).startswith("numpy")
    if is_numpys and any(result is out for out in (*args[1:], keywords.get("out"))):
        run.check_write(result)
        run.tape.append((AdjointTable.take, slot))
        run.trace.add(np.asarray, [result.copy()], [result])
        return result
    return result.copy("K")


def only_looks(rule: Rule) -> bool:
    """Tell whether a function only reads its arguments, rather than copy, shuffle or call them."""
    return not rule.effect and rule.function not in (stop_gradient, common.held, sys.getsizeof)


def call_constant_with_traits(
    run: Recording, rule: Rule, callee: Any, args: Args, keywords: Keywords
) -> Any:
    """Call a constant function on active values: it may have an `out`, or refuse such values."""
    if isinstance(callee, np.ufunc) and "out" in keywords:
        return ufunc_with_options(run, callee, args, keywords)
    inputs = {name: value for name, value in keywords.items() if name != "out"}
    if rule.fixed and run.reaches_active(args, inputs):
        run.refusals.refuse(
            name_of(callee),
            f"{run.dependence(args, keywords)}, and it has no derivative by its arguments.",
            f"Write it with other functions, or {HOLD_CONSTANT}.",
        )
    return call_constant(run, rule, callee, args, keywords)
