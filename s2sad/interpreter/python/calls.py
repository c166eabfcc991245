"""Calls to functions, classes and callable objects: compiled, transformed, plain or refused."""

from __future__ import annotations

import operator
import weakref
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from s2sad.frontend import NoSource
from s2sad.interpreter.handlers import Args, Keywords, handles_instances
from s2sad.interpreter.heat import CORE_LIBRARIES, NEAR, Heat, goes_by_heat, heat_of, work_so_far
from s2sad.interpreter.operations import TAPE_ORDERS
from s2sad.interpreter.pieces import offer, offer_if_worth_it, offer_within_allowance
from s2sad.interpreter.plans import instrumented, is_slight
from s2sad.interpreter.primitives import call_rule
from s2sad.interpreter.python.binding import bind
from s2sad.interpreter.python.jobs import serial_handler
from s2sad.interpreter.python.lookup import (
    BUILT_IN,
    call_method,
    lookup,
    reject_result,
    written_method,
)
from s2sad.interpreter.python.methods import MOVING_CLASSES
from s2sad.interpreter.python.text import is_reporting, sink
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import HOLD_CONSTANT, name_of
from s2sad.rules.common import derivative_order
from s2sad.rules.registry import Constant, find_rule, missing_rules
from s2sad.runtime.jitted import python_twin, stale_global, vectorised_twin
from s2sad.runtime.reach import library_of, library_of_class, module_of
from s2sad.support.errors import CannotCompile, Position

_CONCURRENT = frozenset({"threading", "concurrent", "multiprocessing", "asyncio", "joblib"})
# The wrappers of the API and of the bridges that only call the user.
_PASSING_ON = "Differentiable.", "_Writer.", "_weighted.", "_picking.", "_pushed."
_MOST_IN_PYTHON, _MOST_IN_A_LIBRARY = 100, 1000  # objects that are searched at each call
_SHORT, _OFTEN = 160, 16  # bytes of code; calls
_READING_FRAMES = frozenset({"_getframe", "currentframe", "stack", "f_back"})
_calls: dict[int, int] = {}  # of short functions, by the identity of their code
_FEW_MISSES, _MANY_MISSES = 2, 32  # after which a search is left out, and tried again
_misses: dict[int, int] = {}  # calls in a row that were not constant, by the identity of the code
_NEVER_FOLLOWED = "python", "numpy", "scipy", "pandas", "s2sad", "tqdm"
_NO_INIT = object.__init__


@handles_instances(FunctionType)
def _function(run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
    code, fast, depth = function.__code__, run.fast, run.depth
    transformed, heat = fast.take_shortcut(code) if fast else None, None
    if transformed is None:
        library = library_of(code.co_filename)
        is_followed, is_trivial = library in run.followed, False
        rule = find_rule(function)
        if rule and (
            not is_followed or isinstance(rule, Constant) or run.reaches_active(args, keywords)
        ):
            return call_rule(run, rule, function, args, keywords)
        if not rule and (lack := missing_rules(module_of(function))):
            return run.opaque(function, args, keywords, lack)
        if library == "pandas":
            from s2sad.interpreter.pandas import FOLLOW, call_pandas

            if (outcome := call_pandas(run, function, args, keywords)) is not FOLLOW:
                return outcome
        if run.versions and (version := run.versions(run, function)):
            return version(*args, **keywords)
        # A context manager that begins with constants may well end with active values.
        if not is_followed and module_of(function) != "contextlib":
            is_trivial = _is_trivial(run, library, function)
            if not is_trivial and _is_constant_call(run, library, function, args, keywords):
                return run.plain(function, args, keywords)
            if handler := _library_handler(run, function, args):
                return handler(run, function, args, keywords)
            if library not in _NEVER_FOLLOWED:
                _follow(run, library)
        if library is not None and library in run.followed and not rule and goes_by_heat(run):
            heat = heat_of(run, library, code)
        if is_followed:
            outcome = _offer(run, library, heat, function, args, keywords)
            if not isinstance(outcome, CannotCompile):
                return outcome
        found = instrumented(run, code, library in run.followed and (not heat or heat.is_hot))
        if isinstance(found, NoSource):
            why = f"its source cannot be used, because {found.reason}"
            return run.opaque(function, args, keywords, why)
        transformed = found.for_call(run, fast and fast.pause_of(code) or 1)
        if fast and heat:
            if not heat.is_offered:
                fast.add_lasting_shortcut(library, code, transformed)
            before = work_so_far(run)
        elif fast and not rule and (is_trivial or (library == "s2sad" and goes_by_heat(run))):
            fast.add_lasting_shortcut(library, code, transformed)
        elif fast and not rule and _is_interpreted_for_a_while(run, library, function):
            fast.add_shortcut(code, transformed)
    if depth.is_exhausted():
        raise run.refusals.too_deep(run.refusals.present_position())
    depth.calls += 1
    try:
        if fast:
            return transformed((*fast.tools, None, function, *bind(function, args, keywords)))
        return transformed(run.call, function, bind(function, args, keywords))
    finally:
        depth.calls -= 1
        if heat:
            heat.note_visit(work_so_far(run) - before)


def _follow(run: Recording, library: str | None) -> None:
    """Interpret all of a library from now on, since its globals may come to hold active values."""
    run.followed.add(library)
    if run.fast and goes_by_heat(run):
        run.fast.follow(library)


def _is_interpreted_for_a_while(run: Recording, library: str | None, function: Any) -> bool:
    """Tell whether the next calls of a function that is being interpreted need no examination."""
    module = module_of(function)
    if library in run.followed or module == "contextlib":
        return True
    return goes_by_heat(run) and library != "pandas" and not module.startswith("scipy.sparse")


def _is_trivial(run: Recording, library: str | None, function: Any) -> bool:
    """Tell whether a function is so short that it is best interpreted, once it is called often."""
    code = function.__code__
    if len(code.co_code) > _SHORT or library not in CORE_LIBRARIES or library == "s2sad":
        return False
    _calls[id(code)] = calls = _calls.get(id(code), 0) + 1
    if calls < _OFTEN or not goes_by_heat(run) or _is_special(function):
        return False
    return _READING_FRAMES.isdisjoint(code.co_names)


def _is_constant_call(
    run: Recording, library: str | None, function: Any, args: Args, keywords: Keywords
) -> bool:
    """Tell whether a library's function is known to reach nothing active, and so can run as it is.

    To interpret it is right in any case, and costs less than searching a large graph at each call.
    """
    roots = function, *args, *keywords.values()
    if run.order > TAPE_ORDERS and derivative_order.__name__ in function.__code__.co_names:
        return False  # a plain call of that answers 2
    if _is_special(function):
        return not run.reaches_active(*roots)
    if not run.fast or library in ("s2sad", "tqdm"):
        return not (run.reaches_active(*roots) or _finds_active_global(run, library, roots))
    misses = _misses.get(key := id(function.__code__), 0)
    is_searched = misses < _FEW_MISSES or misses % _MANY_MISSES == 0 or library == "pandas"
    most = _MOST_IN_PYTHON if library == "python" else _MOST_IN_A_LIBRARY
    is_constant = is_searched and run.search(roots, run.followed, most) is False
    is_constant = is_constant and not _finds_active_global(run, library, roots)
    if not is_constant:
        _misses[key] = misses + 1
    elif misses:
        _misses[key] = -_MANY_MISSES  # it is called both ways, so goes on being searched
    return is_constant


def _finds_active_global(run: Recording, library: str | None, roots: Args) -> bool:
    """Look a little way into a library that is not followed, whose globals others may have set."""
    if library in _NEVER_FOLLOWED:
        return False
    return bool(run.search(roots, {library, *run.followed}, NEAR))


def _is_special(function: Any) -> bool:
    module = module_of(function)
    is_handled = module.partition(".")[0] in _CONCURRENT or module.startswith("scipy.sparse")
    return is_handled or is_reporting(function)


def _offer(
    run: Recording,
    library: str | None,
    heat: Heat | None,
    function: Any,
    args: Args,
    keywords: Keywords,
) -> Any:
    """Run a function of a followed library as a piece, or return why it is not run so."""
    code = function.__code__
    if run.fast and heat:
        outcome = offer_if_worth_it(run, heat, function, args, keywords)
        if heat.is_offered:
            run.fast.drop_lasting_shortcut(library, code)
        return outcome
    outcome = (offer_within_allowance if library else offer)(run, function, args, keywords)
    if not isinstance(outcome, CannotCompile):
        _after_a_piece(run, function)
    elif run.causes and library is None:
        run.causes.add(outcome, Position(code.co_filename, code.co_firstlineno, code.co_name))
    return outcome


def _after_a_piece(run: Recording, function: FunctionType) -> None:
    """Go on offering a function, unless the fast paths do its work for less than a piece costs."""
    if run.fast:
        code, (taken, piece) = function.__code__, run.last_piece
        if not (taken is function and piece and not run.is_replayable and is_slight(piece)):
            run.fast.note_offer_taken(code)
        elif not isinstance(found := instrumented(run, code, True), NoSource):
            run.fast.add_shortcut(code, found.for_call(run, run.fast.pause_of(code) or 1))


def _library_handler(run: Recording, function: Any, args: Args) -> Any:
    """Return what stands in for a library function whose source must not be followed."""
    package, *path = module_of(function).split(".")
    if is_reporting(function):
        return sink
    if package in _CONCURRENT:
        return serial_handler(function, args) or _refuse_concurrency
    if package == "scipy" and path[:1] == ["sparse"]:
        from s2sad.interpreter.sparse.matrices import handler_for

        return handler_for(run, function, args)
    is_compiler = (
        package == "s2sad"
        and path[0] not in ("rules", "interpreter", "runtime")
        and not function.__qualname__.startswith(_PASSING_ON)
    )
    return _refuse_nesting if is_compiler else None


def _refuse_concurrency(run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
    run.refusals.refuse(
        name_of(function),
        f"{run.dependence(args, keywords)}, and work in another thread or process is not recorded.",
        f"Do that work in a plain loop, or {HOLD_CONSTANT}.",
    )


def _refuse_nesting(run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
    run.refusals.refuse(
        name_of(function),
        f"This call to s2sad depends on {run.variables}, and only the transforms can be nested.",
        f"Make it outside the function, or {HOLD_CONSTANT}.",
    )


@handles_instances(MethodType)
def _bound_method(run: Recording, method: Any, args: Args, keywords: Keywords) -> Any:
    if rule := find_rule(method):
        return call_rule(run, rule, method, args, keywords)
    return run.relay(method.__func__, (method.__self__, *args), keywords)


@handles_instances(object)
def _object(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if rule := find_rule(callee):
        return call_rule(run, rule, callee, args, keywords)
    if (python_twin(callee) or vectorised_twin(callee)) and (name := stale_global(callee)):
        return _stale(run, callee, name, args, keywords)
    if (twin := python_twin(callee)) is not None:
        return run.call(twin, *args, **keywords)
    if (twin := vectorised_twin(callee)) is not None:
        return _vectorised(run, callee, twin, args, keywords)
    if method := written_method(callee, "__call__"):
        return call_method(run, method, callee, *args, **keywords)
    if isinstance(callee, type):
        return construct(run, callee, args, keywords)
    if not callable(callee):
        raise TypeError(f"{type(callee).__name__!r} object is not callable")
    if isinstance(callee, staticmethod):
        return run.call(callee.__func__, *args, **keywords)
    if isinstance(callee, weakref.ref):
        return callee()
    source = getattr(callee, "_implementation", None)  # of a NumPy function
    if isinstance(source, FunctionType) and run.reaches_active(args, keywords):
        return run.call(source, *args, **keywords)
    return run.opaque(callee, args, keywords)


def _stale(run: Recording, jitted: Any, name: str, args: Args, keywords: Keywords) -> Any:
    if not run.reaches_active(jitted, args, keywords):
        return run.plain(jitted, args, keywords)
    run.refusals.refuse(
        name_of(jitted),
        f"Numba compiles in the value that {name} has at the time, which may not be its value now.",
        "Pass it as an argument, or call the function's py_func. An array that never changes "
        "may also be made read-only.",
    )


def _vectorised(run: Recording, ufunc: Any, twin: Any, args: Args, keywords: Keywords) -> Any:
    if keywords or len(args) != ufunc.nin or not run.reaches_active(args):
        return run.opaque(ufunc, args, keywords, "it is given more than its operands")
    result = run.call(np.vectorize(twin, [ufunc(*args).dtype]), *args)
    return result if result.ndim else run.call(operator.getitem, result, ())


def construct(run: Recording, cls: Any, args: Args, keywords: Keywords) -> Any:
    """Do what `type.__call__` does."""
    new, init = lookup(cls, "__new__"), lookup(cls, "__init__")
    if isinstance(new, BUILT_IN) and isinstance(init, BUILT_IN):
        if new is object.__new__ and init is object.__init__:
            return type.__call__(cls, *args, **keywords)
        if not issubclass(cls, (*MOVING_CLASSES, float, complex)):
            return run.opaque(cls, args, keywords)
    library = library_of_class(cls)
    is_left_to_init = library == "python" and new is object.__new__ and not run.text_taint.is_set
    if library not in run.followed and cls.__module__ != "contextlib" and not is_left_to_init:
        if not (run.reaches_active(args, keywords) or _finds_active_global(run, library, (init,))):
            return run.plain(type.__call__, (cls, *args), keywords)
        if cls.__module__.startswith("scipy.sparse") and hasattr(cls, "tocoo"):
            from s2sad.interpreter.sparse.matrices import construct_sparse

            return construct_sparse(run, cls, args, keywords)
    if new is object.__new__:
        instance = object.__new__(cls)
    else:
        instance = run.call(cls.__new__, cls, *args, **keywords)
    if isinstance(instance, cls) and (init := lookup(type(instance), "__init__")) is not _NO_INIT:
        returned = call_method(run, init, instance, *args, **keywords)
        if returned is not None:
            reject_result(returned)
    return instance
