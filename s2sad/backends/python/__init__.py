"""IR as Python: a function to call, or a module to read.

statements.py   operations become statements, and temporaries nest into expressions
order.py        assignments wait until the old value of their variable is done with
variables.py    values share a variable where their lives allow, and get names
emit.py         statements become Python's syntax tree
text.py         the tree becomes text
helpers.py      what a dump may not import from s2sad is copied into it
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from s2sad.backends.python.constants import BoundConstants, WrittenConstants, identifier
from s2sad.backends.python.definition import define
from s2sad.backends.python.signature import Signature
from s2sad.ir.nodes import Function
from s2sad.support.errors import CannotCompile
from s2sad.support.recursion import with_deep_stack

__all__ = ["Signature", "load", "module_text"]


@with_deep_stack
def load(function: Function, *, guarded: bool = False, single: bool = False) -> Callable[..., Any]:
    """Compile IR to `f(*params) -> results`, or `(results, pullback)` if it has a pullback.

    Results are a tuple, or with `single` the body's one result. The `guarded` form takes zero
    times anything as zero, and its backward pass never raises on arithmetic. The code bears
    the user's file, function and lines, so tracebacks and warnings point there.
    """
    constants, position = BoundConstants(), function.position
    tree = define(function, constants, None, guarded=guarded, bare=single)
    tree.name = position.function if position else function.name
    module = ast.fix_missing_locations(ast.Module([tree], []))
    try:
        code = compile(module, position.file if position else "<s2sad>", "exec", dont_inherit=True)
    except SyntaxError as error:
        if "nested blocks" not in error.msg:
            raise
        raise CannotCompile("its loops are nested deeper than Python allows", position) from None
    made: dict[str, Callable[..., Any]] = {}
    exec(code, constants.namespace, made)
    return made[tree.name]


@with_deep_stack
def module_text(
    function: Function, signature: Signature | None = None, *, standalone: bool = False
) -> str:
    """Write IR as a module that runs as it stands.

    A `standalone` one is guarded and imports nothing from s2sad, or else `CannotCompile` is raised.
    """
    from s2sad.backends.python.text import to_text  # only a dump pays for importing astor

    imports = signature.imports if signature else []
    constants = WrittenConstants(signature.names if signature else set(), imports, standalone)
    name = constants.claim(identifier(function.name))
    tree = define(function, constants, signature, guarded=standalone, bare=True)
    tree.name = name
    header = "\n\n".join(filter(None, [constants.imports(), to_text(constants.definitions)]))
    helpers = map(ast.unparse, constants.helpers)
    return "\n\n\n".join(filter(None, [header, to_text([tree]), *helpers])) + "\n"
