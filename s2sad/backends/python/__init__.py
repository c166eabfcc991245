"""IR as Python: a function to call, or a module to read.

idioms.py       a dump unpacks a sequence where typed IR reads its items
statements.py   operations become statements, and temporaries nest into expressions
order.py        assignments wait until the old value of their variable is done with
repetition.py   a dump writes what is trivial, such as `t - 1`, at each use
variables.py    values share a variable where their lives allow, and get names
naming.py       a dump names values for what they are, with dataflow.py and vocabulary.py
emit.py         statements become Python's syntax tree
numbers.py      a dump writes a folded constant as its formula
tidying.py      a dump's tree loses its clutter, and jumps.py turns its flags back into jumps
text.py         the tree becomes text, and wrapping.py fits that into 100 columns
helpers.py      what a dump may not import from s2sad is copied into it
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from s2sad.backends.python.constants import BoundConstants, WrittenConstants, identifier
from s2sad.backends.python.definition import define, definition, with_defaults
from s2sad.backends.python.program import located_throughout
from s2sad.backends.python.signature import Signature
from s2sad.backends.python.subroutines import SubroutineDefinitions
from s2sad.ir.nodes import Function
from s2sad.support.errors import CannotCompile
from s2sad.support.recursion import with_deep_stack

__all__ = ["Module", "Signature", "load", "module_text"]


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
    module = ast.Module([located_throughout(tree)], [])
    try:
        code = compile(module, position.file if position else "<s2sad>", "exec", dont_inherit=True)
    except SyntaxError as error:
        if "nested blocks" not in error.msg:
            raise
        raise CannotCompile("its loops are nested deeper than Python allows", position) from None
    made: dict[str, Callable[..., Any]] = {}
    exec(code, constants.namespace, made)
    return made[tree.name]


class Module:
    """A module that runs as it stands, to which functions are added one by one.

    `signatures` are those of all its functions, whose parameters no import may clash with.
    A `standalone` one is guarded and imports nothing from s2sad, or `CannotCompile` is raised.
    """

    def __init__(self, signatures: Sequence[Signature], standalone: bool = False) -> None:
        reserved = {name for signature in signatures for name in signature.names}
        imports = {line for signature in signatures for line in signature.imports}
        self.constants = WrittenConstants(reserved, imports, standalone)
        self.definitions: list[ast.stmt] = []
        self._subroutines = SubroutineDefinitions(
            self.constants, lambda function: self.define(function, None, function.name)
        )

    @with_deep_stack
    def define(self, function: Function, signature: Signature | None, name: str) -> ast.FunctionDef:
        """Return a function's syntax, for the caller to add to `definitions` or to nest."""
        guarded = self.constants.standalone
        self._subroutines.add_callees(function)
        tree = define(function, self.constants, signature, guarded=guarded, bare=True)
        self._subroutines.pair_up(tree)
        tree.name = name
        return tree

    def wrapper(self, name: str, signature: Signature, body: list[ast.stmt]) -> ast.FunctionDef:
        """Return the syntax of a function whose statements are given."""
        return definition(name, with_defaults(signature, self.constants), body)

    @with_deep_stack
    def text(self) -> str:
        # Only a dump pays for importing astor.
        from s2sad.backends.python.text import fitted, helper_text, to_text

        constants = self.constants
        imports = fitted(constants.imports())
        header = "\n\n".join(filter(None, [imports, to_text(constants.definitions)]))
        definitions = *self.definitions, *self._subroutines.definitions
        functions = [to_text([definition]) for definition in definitions]
        helpers = map(helper_text, constants.helpers)
        return "\n\n\n".join(filter(None, [header, *functions, *helpers])) + "\n"


def module_text(
    function: Function, signature: Signature | None = None, *, standalone: bool = False
) -> str:
    """Write one function as a module."""
    module = Module([signature] if signature else [], standalone)
    name = module.constants.claim(identifier(function.name))
    module.definitions.append(module.define(function, signature, name))
    return module.text()
