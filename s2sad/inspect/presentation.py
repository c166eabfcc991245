"""Dresses a flat adjoint, for a dump, in the user's parameters and structures."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from s2sad.backends.python import Signature
from s2sad.backends.python.constants import identifier, is_dotted_name
from s2sad.compile.invocation import Invocation, Key
from s2sad.compile.whole import Mode, WholeCall
from s2sad.inspect.names import unused_name
from s2sad.runtime.structure import Path, children, is_container, is_instance, is_leaf, show
from s2sad.specialise import Unknown, argument_names
from s2sad.specialise.values import Global, Source

MOST_WRITTEN_OUT = 64  # elements of a global array that a dump spells out as a default
_IMPORTS = {"np.": "import numpy as np", "Tangent(": "from s2sad import Tangent"}  # by their uses


def signature_of(whole: WholeCall, call: Invocation, leaves: Sequence[Any]) -> Signature:
    signature = _of_adjoint(whole, call, leaves)
    signature.checks += [
        f"if {text} {'is not' if value is None else '!='} {value!r}:\n"
        f"    raise ValueError({f'this code was made for {text} = {value!r}'!r})"
        for text, value in _options(signature, whole, call)
    ]
    is_steady = not any(flags for _, _, flags in whole.paths)
    if whole.mode is Mode.VJP and signature.seed is None and is_steady:
        signature.seed_parts = partial(_seed_parts, whole)
    is_directed = whole.mode in (Mode.JVP, Mode.HVP)
    return _with_tangent(signature, whole, call) if is_directed else signature


def example_of(
    signature: Signature, whole: WholeCall, call: Invocation, leaves: Sequence[Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Return the arguments with which a dump repeats the call that it was made for."""
    inputs = zip(signature.inputs, whole.piece.sources, leaves)
    keywords = {name: leaf for name, source, leaf in inputs if source.argument is None}
    return call.args, keywords | {identifier(name): x for name, x in call.keywords.items()}


def _with_tangent(signature: Signature, whole: WholeCall, call: Invocation) -> Signature:
    """Return the signature of forward mode, which takes `tangent=` and gives the derivative too."""
    outputs, count = whole.piece.outputs, len(whole.piece.function.body.results)

    def tangent(key: Key | None, path: Path) -> str:
        return f"(tangent{'' if call.options.is_bare else [whole.wrt.index(key)]}{show(path)})"

    def returned(texts: list[str]) -> str:
        value, tangents = signature.value(texts[:count]), texts[count:]
        if whole.mode is Mode.HVP:
            product = signature.gradient(tangents)
            return f"({product}, ({value})[1])" if whole.has_aux else product
        found = dict(zip(whole.seeded, tangents))
        derivative = outputs.text([found.get(k, "None") for k in range(count)], constant="None")
        if whole.has_aux:
            return f"({value})[0], ({derivative})[0], ({value})[1]"
        return f"({value}, {derivative})"

    star = "" if "*" in signature.parameters.split(", ") else ", *"
    return replace(
        signature,
        parameters=f"{signature.parameters}{star}, tangent",
        inputs=[*signature.inputs, *(tangent(*place) for place in whole.places)],
        value=returned,
    )


def _of_adjoint(whole: WholeCall, call: Invocation, leaves: Sequence[Any]) -> Signature:
    """Return an adjoint's signature. Globals and cells become keywords, with today's values."""
    names, defaults = _names_by_key(call), _own_defaults(call)
    positional = [names[k] for k in range(len(call.args))]
    optional = {names[name]: name for name in call.keywords} | {name: name for name in defaults}
    parameters = {name: name for name in positional}
    for name in sorted(optional, key=[*defaults, *optional].index):
        parameters[name] = f"{name}={literal(defaults.get(name)) or None}"
    hidden, modules, inputs = dict[str, str](), dict[str, str](), []
    for source, leaf in zip(whole.piece.sources, leaves):
        if source.argument is not None:
            inputs.append(source.conversion.format(names[source.argument] + show(source.path)))
        elif (
            source.text in defaults
            and source.text not in positional
            and leaf is defaults[source.text]
        ):
            inputs.append(source.text)
        else:
            name = unused_name(identifier(source.text or "value"), parameters | hidden)
            default = literal(leaf) or _imported(source, modules)
            hidden[name] = f"{name}={default}" if default else name
            inputs.append(name)
    text = ", ".join(
        [*parameters.values(), "*", *hidden.values()] if hidden else parameters.values()
    )

    def gradient(texts: list[str]) -> str:
        found = dict(zip(whole.places, texts))
        parts = [_gradient(call[key], key, (), names[key], found) for key in whole.wrt]
        return parts[0] if call.options.is_bare else f"({', '.join(parts)},)"

    written = text + "".join(inputs) + gradient(["_"] * len(whole.places))
    imports = [line for use, line in _IMPORTS.items() if use in written]
    return Signature(
        text,
        inputs,
        value=whole.piece.outputs.text,
        gradient=gradient,
        seed=_seed_target(whole) if whole.derivative.function.pullback else None,
        imports=imports + [f"from {module} import {name}" for name, module in modules.items()],
    )


def _names_by_key(call: Invocation) -> dict[Key, str]:
    """Return the name that a dump has for each argument of a call."""
    names: dict[Key, str] = dict(enumerate(argument_names(call.callee, len(call.args))))
    return names | {name: identifier(name) for name in call.keywords}


def _imported(source: Source, modules: dict[str, str]) -> str:
    """Return what reads a global from the user's module, if anything can. Note its module."""
    if not isinstance(start := source.start, Global):
        return ""
    module = str(start.namespace.get("__name__"))
    if (
        not is_dotted_name(module)
        or getattr(sys.modules.get(module), "__dict__", None) is not start.namespace
    ):
        return ""
    is_free = modules.setdefault(start.name, module) == module
    return source.conversion.format(start.name + show(source.path)) if is_free else ""


def _own_defaults(call: Invocation) -> dict[str, Any]:
    try:
        parameters = list(inspect.signature(call.callee, follow_wrapped=False).parameters.values())
    except (TypeError, ValueError):
        return {}
    return {p.name: p.default for p in parameters[len(call.args) :] if p.default is not p.empty}


def literal(value: Any) -> str:
    """Return an expression for a number, a string or a small array; else nothing."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        if value.size > MOST_WRITTEN_OUT or not np.isfinite(value).all():
            return ""
        if isinstance(value, np.generic):
            return f"np.{type(value).__name__}({value.item()!r})"
        dtype = "" if value.dtype == float else f", np.{value.dtype}"
        return f"np.array({value.tolist()!r}{dtype})"
    if type(value) is float and not math.isfinite(value):
        return f"float({str(value)!r})"
    if type(value) is tuple and all(parts := [literal(item) for item in value]):
        return f"({''.join(part + ', ' for part in parts)})"
    return repr(value) if type(value) in (bool, int, float, complex, str, type(None)) else ""


def _gradient(value: Any, key: Key, path: Path, name: str, found: dict[Any, str]) -> str:
    if is_leaf(value) or value is Unknown:
        zero = f"np.zeros_like({name}{show(path)})" if isinstance(value, np.ndarray) else "0.0"
        return found.get((key, path), zero)
    if not (is_container(value) or is_instance(value)):
        return "None"
    parts = {
        step: _gradient(child, key, (*path, step), name, found) for step, child in children(value)
    }
    if isinstance(value, dict):
        return "{" + ", ".join(f"{step[1]!r}: {text}" for step, text in parts.items()) + "}"
    if is_instance(value):
        return f"Tangent({', '.join(f'{identifier(s[1])}={text}' for s, text in parts.items())})"
    items = "".join(f"{text}, " for text in parts.values())
    return f"({items})" if isinstance(value, tuple) else f"[{items}]"


def _seed_target(whole: WholeCall) -> Any:
    """Return how a seed in the form of the value unpacks, if the value is nested tuples."""
    outputs, seeds = whole.piece.outputs, whole.adjoint.seeds
    places = [k for _, k, _ in outputs.paths if k in seeds]
    if not outputs.is_nested_tuples or len(places) != len(seeds) or whole.has_aux:
        return None

    def target(names: list[str]) -> str:
        given = dict(zip(seeds, names))
        return outputs.text([given.get(k, "_") for k in range(len(outputs.results))], constant="_")

    return target


def _seed_parts(whole: WholeCall, seed: str) -> list[str]:
    """Return the text of each part of a seed, in which an object is written as a dict."""
    places = [
        (k, seed + "".join(f"[{key!r}]" for _, key in path[1 if whole.has_aux else 0 :]))
        for path, k, _ in whole.paths
    ]
    return [" + ".join(text for k, text in places if k == each) for each in whole.adjoint.seeds]


def _options(signature: Signature, whole: WholeCall, call: Invocation) -> Iterator[tuple[str, Any]]:
    """Yield the expressions whose values were compiled in, with those values."""
    names = _names_by_key(call)
    read = {source.argument for source in whole.piece.sources}  # such as a text, by its codes
    given = {name: call[key] for key, name in names.items() if key not in read}
    arguments = signature.arguments
    for parameter, default in zip(arguments.args[::-1], arguments.defaults[::-1]):
        if parameter.arg not in signature.inputs:
            given.setdefault(parameter.arg, getattr(default, "value", ...))
    yield from ((name, x) for name, x in given.items() if x is None or type(x) is str)
    for leaf, value in whole.piece.inputs.pinned.items():
        source = whole.piece.inputs.leaves[leaf]
        text = source.text
        if source.argument is not None:
            text = names[source.argument] + show(source.path)
        if source.argument is not None or text in signature.parameter_names:
            yield text, np.asarray(value).item()
