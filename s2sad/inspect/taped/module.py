"""Makes the IR or the text of an interpreted function's derivative, from one survey."""

from __future__ import annotations

import ast
from types import CodeType, FunctionType, MethodType
from typing import Any

from s2sad.backends.python import Signature
from s2sad.backends.python.constants import identifier
from s2sad.backends.python.program import load
from s2sad.compile.compiler import compiler_for
from s2sad.compile.invocation import Invocation, Key, name_of
from s2sad.frontend import NoSource
from s2sad.inspect.guarding import guarded_text
from s2sad.inspect.taped.glue import Glue, Glues
from s2sad.inspect.taped.spelling import Speller, Unspellable, names_of, parameter_list
from s2sad.inspect.taped.survey import Survey
from s2sad.interpreter.tape import Tape
from s2sad.ir.nodes import Bundle, Call, Const, Function, Operation, Region, Value
from s2sad.runtime.reach import library_of
from s2sad.specialise import Unknown, argument_names


def _users_function(callee: Any) -> tuple[FunctionType | None, bool]:
    """Return the function that a call enters, if it is the user's, and whether it takes `self`."""
    function = callee.__func__ if type(callee) is MethodType else callee
    if type(function) is not FunctionType:
        function = type(callee).__call__
    if type(function) is not FunctionType or library_of(function.__code__.co_filename):
        return None, False
    return function, function is not callee


class TapedDerivative:
    """The functions and pieces that make up the derivative of one call.

    With no example arguments nothing can be run, so there are no pieces.
    """

    def __init__(self, call: Invocation, shows_calls: bool = False) -> None:
        self._call = call
        self._function, self._takes_self = _users_function(call.callee)
        self.was_run = not any(arg is Unknown for arg in (*call.args, *call.keywords.values()))
        stepped: set[Operation] = set()
        while True:  # a second time only if a loop that ran as a piece proves unfit to be one
            survey = Survey(stepped)
            entered = survey.run(call) if self.was_run else set()
            self._glues = Glues(
                survey, compiler_for("numpy", passes=call.options.passes), shows_calls
            )
            if not (unfit := survey.mixed_loops()):
                self._root = self._add_roots(survey, entered)
                unfit = self._glues.failed_loops
            if not unfit:
                return
            stepped = stepped | unfit

    def _add_roots(self, survey: Survey, entered: set[CodeType]) -> Glue | None:
        """Return the glue of the function itself, if it has any."""
        root = None
        if self._function is not None:
            code = self._function.__code__
            try:
                plan = survey.plan_of(code)
            except NoSource:
                return None
            if self._function not in plan.instances:
                plan.instances.insert(0, self._function)
            named = range(code.co_argcount + code.co_kwonlyargcount)
            varied = [names_of(code).index(k) if k in code.co_varnames else k for k in self._wrt()]
            constant = [k for k in named if k not in varied]
            root = self._glues.add(code, () if survey.is_called_from_inside(code) else constant)
        for code in sorted(entered, key=lambda each: each.co_firstlineno):
            self._glues.add(code)
        return root

    def _wrt(self, has_glue: bool = True) -> list[Key]:
        """Return the keys for a call that passes by position all that it can."""
        if self._function is None or not has_glue:
            return [key + 1 if isinstance(key, int) else key for key in self._call.wrt]
        code = self._function.__code__
        positional = code.co_varnames[: code.co_argcount]

        def place(key: Key) -> Key:
            if isinstance(key, int):
                return key + 1 if self._takes_self else key
            return positional.index(key) if key in positional else key

        return list(map(place, self._call.wrt))

    def ir(self) -> Bundle:
        root = self._root.function if self._root else self._calling_on_tape()
        glues = self._glues.made.values()
        parts = [glue.function for glue in glues if glue is not self._root and glue.records]
        parts += [callee.function for glue in glues for callee in glue.pieces]
        return Bundle(root.name, root.body, None, root.position, parts)

    def _calling_on_tape(self) -> Function:
        call = self._call
        tape, result = Value(name="tape"), Value(name="result")
        args = [Value(name=name) for name in argument_names(call.callee, len(call.args))]
        named = {name: Value(name=name) for name in call.keywords}
        op = Call(Const(Tape.call), [tape, Const(call.callee), *args], named, results=[result])
        return Function(
            name_of(call.callee), Region([tape, *args, *named.values()], [op], [result])
        )

    def text(self) -> str:
        if not self.was_run:
            return self._spelt()
        pieces = [callee.function for glue in self._glues.made.values() for callee in glue.pieces]
        call = self._call
        keywords = call.keywords
        if self._root is None:
            keywords = {identifier(name): value for name, value in keywords.items()}
        elif self._takes_self:
            owner = getattr(call.callee, "__self__", call.callee)
            keywords = {**keywords, self._root.code.co_varnames[0]: owner}
        return guarded_text(pieces, self._spelt, call.args, keywords)

    def _spelt(self) -> str:
        while True:
            try:
                return self._text()
            except Unspellable as why:
                self._glues.remove(why.glue)
                self._root = None if why.glue is self._root else self._root

    def _text(self) -> str:
        call = self._call
        entry, arguments = self._entry()
        speller = Speller(self._glues, self._root, [entry])
        module, tape = speller.module, speller.tape
        name = module.constants.claim(identifier(f"{name_of(call.callee)}_vjp"))
        table = speller.add_all()

        keys = self._wrt(has_glue=self._root is not None)
        wrt = keys[0] if call.options.is_bare else tuple(keys)
        aux = ", has_aux=True" if call.options.has_aux else ""
        start = speller.name(self._root) if self._root else f"type({tape}).call"
        returned = ast.parse(f"return {tape}.vjp({start}, wrt={wrt!r}{aux})({arguments})").body
        made = ast.Call(module.constants.node(Tape), [table] if table.keys else [], [])
        body = [ast.Assign([load(tape)], made), *returned]
        module.definitions.insert(0, module.wrapper(name, entry, body))
        return module.text()

    def _entry(self) -> tuple[Signature, str]:
        """Return the signature of the dump's first function, and the arguments that it passes on.

        The object of a method, or a callee that has no glue, becomes a keyword parameter.
        """
        call = self._call
        if self._root is None:
            names = argument_names(call.callee, len(call.args))
            keywords = [identifier(name) for name in call.keywords]
            signature = Signature(", ".join([*names, "*", *keywords, "function=None"]), [])
            signature.defaults = {"function": call.callee}
            passed = (f"**{{{key!r}: {name}}}" for key, name in zip(call.keywords, keywords))
            return signature, ", ".join(["function", *names, *passed])
        parameters, defaults = parameter_list(self._root.code, self._function)
        count = self._root.code.co_argcount
        names = [text.partition("=")[0] for text in parameters]
        rest = [n if n.startswith("*") else f"{n}={n}" for n in names[count:] if n != "*"]
        if self._takes_self:
            own, *parameters = parameters
            star = next((k for k, text in enumerate(parameters) if text.startswith("*")), None)
            if star is None or parameters[star].startswith("**"):
                parameters.insert(star := len(parameters) if star is None else star, "*")
            parameters.insert(star + 1, own)
        signature = Signature(", ".join(parameters), [], defaults=defaults)
        return signature, ", ".join(names[:count] + rest)
