"""Assembles the `def` of a function, with its pullback inside it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sad.backends.python.constants import Constants, LocalNames, WrittenConstants
from s2sad.backends.python.dataflow import DataFlow
from s2sad.backends.python.emit import Emitter, passed_on, substituted
from s2sad.backends.python.idioms import for_reading
from s2sad.backends.python.naming import Descriptions
from s2sad.backends.python.program import Assign, Comment, Expression, Scope, load, locate
from s2sad.backends.python.signature import Signature
from s2sad.backends.python.statements import Writer
from s2sad.backends.python.syntax import Syntax
from s2sad.backends.python.tidying import tidied
from s2sad.backends.python.variables import Liveness, Namer
from s2sad.ir.nodes import Call, Function, Region, Value, walk
from s2sad.ir.subroutines import subroutine_calls

Template = Callable[[list[str]], str]


def define(
    function: Function,
    constants: Constants,
    signature: Signature | None,
    *,
    guarded: bool,
    bare: bool,
) -> ast.FunctionDef:
    """Return the syntax of a function. With `bare`, a lone result is not put in a tuple."""
    is_dump = isinstance(constants, WrittenConstants)
    local = LocalNames(constants, signature.names if signature else ())
    function = for_reading(function) if is_dump else function
    writer = Writer(function, Syntax(constants, guarded), local)
    forward = writer.scope(function.body, 1)
    if signature:
        _bind_inputs(forward, signature, writer)
    scopes = [forward]
    if function.pullback:
        writer.syntax.backward = True
        scopes.append(writer.scope(function.pullback, 2))
    templates = [signature.value, signature.gradient] if signature else [None, None]
    for scope, template in zip(scopes, templates):
        if template:  # it may read a parameter, say for the shape of a zero
            text = ast.parse(template(["_"] * len(scope.results)), mode="eval")
            mentioned = {node.id for node in ast.walk(text) if isinstance(node, ast.Name)}
            scope.also_reads += [v for v, name in forward.pinned.items() if name in mentioned]

    quiet: list[ast.expr] = []  # loaded code is silenced by its caller
    if is_dump and function.pullback and (guarded or _has_guards(function.pullback)):
        silence = [ast.keyword("all", ast.Constant("ignore"))]
        quiet = [ast.Call(constants.node(np.errstate), [], silence)]
    pullback_name = local.claim("pullback") if function.pullback else ""
    if function.pullback and function.position and not is_dump:  # its frame names the user's code
        pullback_name = local.claim(function.position.function)
    flow = DataFlow(function, writer.usage) if is_dump else None
    names, lives = _name_variables(writer, scopes, local, flow)
    bodies, needed = [], passed_on(writer, names, scopes)
    for op in subroutine_calls(function):  # it may be passed a variable that it will not read
        needed.update(names[arg] for arg in map(writer.variable, op.args) if arg in names)
    for scope, liveness in zip(scopes, lives):
        emitter = Emitter(writer, names, set(liveness.conflicts), needed, is_dump)
        emitter.backward = scope is not forward
        bodies.append(emitter.block(scope.block))

    def finished(body: list[ast.stmt], liveness: Liveness) -> list[ast.stmt]:
        return tidied(body, {v: names[v] for v in liveness.conflicts}, flow) if flow else body

    value = _returned(forward, templates[0], bare)
    if function.pullback:
        parameters = [names[param] for param in function.pullback.params]
        if signature:
            parameters, bodies[1][:0] = _one_seed(parameters, signature, local)
        bodies[1].append(ast.Return(_returned(scopes[1], templates[1], is_dump)))
        gap = [Comment()] if is_dump else []
        pullback = definition(pullback_name, _arguments(parameters), finished(bodies[1], lives[1]))
        pullback.decorator_list = quiet
        bodies[0] += [*(gap if bodies[0] else []), pullback, *gap]
        value = ast.Tuple([value, load(pullback_name)], ast.Load())
    if signature:
        arguments = with_defaults(signature, constants)
        bodies[0][:0] = ast.parse("\n".join(signature.checks)).body
    else:
        arguments = _arguments([names[param] for param in forward.params])
    node = definition(function.name, arguments, finished([*bodies[0], ast.Return(value)], lives[0]))
    return locate(node, function.position, writer.file)


def _one_seed(
    parameters: list[str], signature: Signature, local: LocalNames
) -> tuple[list[str], list[ast.stmt]]:
    """Return the parameters that a dump's pullback shows, and what unpacks them into its own."""
    if signature.seed_parts:
        parts = signature.seed_parts(seed := local.claim("seed"))
        lines = (f"{name} = {part}" for name, part in zip(parameters, parts))
        return [seed], ast.parse("\n".join(lines)).body
    if not signature.seed:
        return parameters, []
    if (target := signature.seed(parameters)).isidentifier():
        return [target], []
    seed = local.claim("seed")
    return [seed], ast.parse(f"{target} = {seed}").body if target.strip("(_, )") else []


def _has_guards(region: Region) -> bool:
    return any(isinstance(op, Call) and op.is_guarded for op in walk(region))


def with_defaults(signature: Signature, constants: Constants) -> ast.arguments:
    arguments = signature.arguments
    groups: list[tuple[list[ast.arg], list[Any]]] = [
        (arguments.args, arguments.defaults),
        (arguments.kwonlyargs, arguments.kw_defaults),
    ]
    for parameters, defaults in groups:
        for k in range(-len(defaults), 0):
            if parameters[k].arg in signature.defaults:
                defaults[k] = constants.node(signature.defaults[parameters[k].arg])
    return arguments


def _bind_inputs(scope: Scope, signature: Signature, writer: Writer) -> None:
    """Make the inputs that are not simply parameters into assignments at the top."""
    parameters = signature.parameter_names
    for value, text in zip(scope.params, signature.inputs):
        if text in parameters and text not in scope.pinned.values():
            scope.pinned[value] = text
    loads = [
        Assign([value], Expression(ast.parse(text, mode="eval").body, tuple(scope.pinned)))
        for value, text in zip(scope.params, signature.inputs)
        if value not in scope.pinned and writer.usage.counts[value]
    ]
    scope.params, scope.block = list(scope.pinned), [*loads, *scope.block]


def _name_variables(
    writer: Writer, scopes: list[Scope], local: LocalNames, flow: DataFlow | None
) -> tuple[dict[Value, str], list[Liveness]]:
    usage, carried = writer.usage, set(writer.aliases.values())
    descriptions = Descriptions(flow, local.own) if flow else None

    def suggest(value: Value) -> Sequence[str]:
        if not usage.counts[value] and value not in carried:
            return ["_"]
        return descriptions.suggest(value) if descriptions else []

    lives = [Liveness(scope) for scope in scopes[1:]]
    captured = [value for liveness in lives for value in liveness.free]
    scopes[0].also_reads += captured
    lives.insert(0, Liveness(scopes[0]))
    saved = {popped: writer.variable(pushed) for popped, pushed in usage.saved.items()}
    namer = Namer(suggest, saved)
    namer.name_scope(scopes[0], lives[0], local.taken)
    for scope, liveness in zip(scopes[1:], lives[1:]):
        # Assigning one of these names would hide the variable that the pullback closes over.
        hidden = {namer.names[value] for value in captured}
        reusable = set(scopes[0].pinned.values())
        namer.name_scope(scope, liveness, local.taken - reusable | hidden)
    for node, value in writer.mentions:
        node.id = namer.names.get(value, "")
    local.add(namer.names.values())
    return namer.names, lives


def _returned(scope: Scope, template: Template | None, bare: bool) -> ast.expr:
    nodes = [result.node for result in scope.results]
    if template:
        holes = {f"_result_{index}_": node for index, node in enumerate(nodes)}
        return substituted(ast.parse(template(list(holes)), mode="eval").body, holes)
    return nodes[0] if bare and len(nodes) == 1 else ast.Tuple(nodes, ast.Load())


def _arguments(names: list[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def definition(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    node = ast.parse("def f(): pass").body[0]  # its fields vary with the version of Python
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args, node.body = name, arguments, body
    for place in node._attributes:
        delattr(node, place)
    return node
