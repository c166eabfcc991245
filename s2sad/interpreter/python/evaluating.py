"""`eval` and `exec`. An expression that names an active value runs as a function."""

from __future__ import annotations

import operator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from s2sad.frontend.evaluated import function_of_code, function_of_text, variables_of
from s2sad.interpreter.handlers import Args, Keywords, handles
from s2sad.interpreter.recording import Recording
from s2sad.runtime.reach import names_in

_SEEING_ALL = frozenset({"locals", "globals", "vars", "eval", "exec"})


@handles(eval, exec)
def _evaluate(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Call `eval` or `exec`. Text is judged by its names, and not by all in its namespaces."""
    given: Args = (*args, None, None)
    source, outer, inner = given[:3]
    source = source.strip() if type(source) is str else source
    code: Any = compile(source, "<string>", callee.__name__) if type(source) is str else source
    run.text_taint.check_call(callee, (source,), {}, code)
    is_readable = isinstance(code, CodeType) and isinstance(outer, dict) and not keywords
    if is_readable and _SEEING_ALL.isdisjoint(names := names_in(code)[1]):
        inner = outer if inner is None else inner
        # A mapping of another class may compute its items, from anything that it holds.
        local = [inner.get(name) for name in names] if type(inner) is dict else [inner]
        if not run.reaches_active(local, [outer.get(name) for name in names]):
            return run.plain(callee, args, keywords)
        if callee is eval and (call := _as_a_call(run, source, code, outer, inner)):
            return run.call(*call)
    return run.opaque(callee, args, keywords, "the text that it runs is not transformed")


def _as_a_call(
    run: Recording, source: Any, code: CodeType, outer: dict[str, Any], inner: Any
) -> Args | None:
    """Return a function and its arguments that do what an expression does, if there are such."""
    eval("0", outer)  # which gives the globals their built-ins
    variables = variables_of(code)
    given = _items(run, inner, variables)
    if type(source) is str:
        function = function_of_text(source, tuple(given))
    else:
        built_in = outer["__builtins__"]
        for space in outer, vars(built_in) if isinstance(built_in, ModuleType) else built_in or {}:
            given = _items(run, space, [name for name in variables if name not in given]) | given
        function = function_of_code(code) if len(given) == len(variables) else None
    if function is None:
        return None
    return FunctionType(function, outer), *(given[name] for name in variables if name in given)


def _items(run: Recording, space: Any, names: Any) -> dict[str, Any]:
    found = {}
    for name in names:
        try:
            with run.may_catch():
                found[name] = run.call(operator.getitem, space, name)
        except KeyError:
            continue
    return found
