"""Makes the IR or the text of an interpreted function's derivative, from one survey."""

from __future__ import annotations

import ast
from typing import Any

from s2sad.backends.python import Signature
from s2sad.backends.python.constants import identifier
from s2sad.backends.python.program import load
from s2sad.compile.compiler import compiler_for
from s2sad.compile.invocation import Invocation, name_of
from s2sad.inspect.taped.glue import Glue, Glues
from s2sad.inspect.taped.spelling import Speller, names_of, parameter_list
from s2sad.inspect.taped.survey import Survey
from s2sad.interpreter.tape import Tape
from s2sad.ir.nodes import Bundle, Operation
from s2sad.specialise import Unknown


def _through(function: Any, args: Any, keywords: Any) -> Any:
    return function(*args, **keywords)


class TapedDerivative:
    """Raises `CannotCompile` if the function has no source.

    With no example arguments nothing can be run, so there are no pieces.
    """

    def __init__(self, call: Invocation) -> None:
        self._call = call
        self.was_run = not any(arg is Unknown for arg in (*call.args, *call.keywords.values()))
        stepped: set[Operation] = set()
        while True:  # a second time only if a loop proves unfit to be a piece after it ran as one
            survey = Survey(stepped)
            if self.was_run:
                survey.run(call)
            self._glues = Glues(survey, compiler_for("numpy", passes=call.options.passes))
            if not (unfit := survey.mixed_loops()):
                self._root = self._add_root(survey)
                unfit = self._glues.failed_loops
            if not unfit:
                return
            stepped = stepped | unfit

    def _add_root(self, survey: Survey) -> Glue:
        call = self._call
        code = call.callee.__code__
        if not survey.plan_of(code).instances:
            survey.plan_of(code).instances.append(call.callee)
        constant = set(range(len(names_of(code)))) - set(self._varied())
        is_recursive = survey.is_called_from_inside(code)
        return self._glues.add(code, () if is_recursive else constant)

    def _varied(self) -> list[int]:
        """Return the place of each differentiated argument among the function's parameters."""
        names = names_of(self._call.callee.__code__)
        return [names.index(key) if isinstance(key, str) else key for key in self._call.wrt]

    def ir(self) -> Bundle:
        root, glues = self._root.function, self._glues.made.values()
        parts = [glue.function for glue in glues if glue is not self._root]
        parts += [callee.function for glue in glues for callee in glue.pieces]
        return Bundle(root.name, root.body, None, root.position, parts)

    def text(self) -> str:
        call, root = self._call, self._root
        parameters, defaults = parameter_list(root.code, call.callee)
        entry = Signature(", ".join(parameters), [], defaults=defaults)
        speller = Speller(self._glues, [entry])
        module = speller.module
        name = module.constants.claim(identifier(f"{name_of(call.callee)}_vjp"))
        others = [g for g in self._glues.made.values() if g is not root and speller.is_at_top(g)]
        speller.add(root, is_root=True)
        for glue in others:
            speller.add(glue)

        varied = self._varied()
        wrt = varied[0] if call.options.is_bare else tuple(varied)
        given = "".join(f"{each}, " for each in names_of(root.code))
        aux = ", has_aux=True" if call.options.has_aux else ""
        text = f"return {speller.tape}.vjp({speller.name(root)}, ({given}), wrt={wrt}{aux})"
        table = [speller.versions(others)] if others else []
        tape = ast.Assign([load(speller.tape)], ast.Call(module.constants.node(Tape), table, []))
        module.definitions.insert(0, module.wrapper(name, entry, [tape, *ast.parse(text).body]))
        return module.text()
