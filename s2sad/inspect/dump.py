"""What a person can look at: a function's IR, and the text of its adjoint."""

from __future__ import annotations

import inspect
import os
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from s2sad import frontend
from s2sad.analysis.shapes.annotation import annotate
from s2sad.autodiff import Request
from s2sad.backends import python
from s2sad.compile.invocation import Invocation, name_of, position_of
from s2sad.compile.whole import Mode, WholeCall, compile_whole
from s2sad.frontend.source import find_definition
from s2sad.inspect.calls import with_calls
from s2sad.inspect.guarding import guarded_text
from s2sad.inspect.presentation import example_of, signature_of
from s2sad.inspect.standalone import heading, shipped
from s2sad.inspect.taped.module import TapedDerivative
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import Call, Const, Function
from s2sad.passes import optimise
from s2sad.passes.deferred import expand
from s2sad.specialise import Specialisation, Unknown, Unroll, specialise
from s2sad.support.errors import CannotCompile, refusal
from s2sad.support.identity import is_own
from s2sad.support.recursion import with_deep_stack


def _python_function(function: Any) -> Any:
    plain = getattr(function, "func", function)
    candidates = (getattr(plain, "__func__", plain), type(plain).__call__)
    return next(filter(inspect.isfunction, candidates), None)


def untyped_ir(function: Any) -> Function:
    try:
        if (found := _python_function(function)) is None:
            raise CannotCompile("it is not written in Python")
        return clone_function(frontend.lower(found.__code__))
    except CannotCompile as why:
        position = why.position or position_of(function)
        cause = f"That is because {why.reason}."
        raise refusal(f"cannot read {name_of(function)}", position, cause) from None


@with_deep_stack
def to_ir(f: Callable[..., Any], /, *args: Any, **keywords: Any) -> Function:
    """Return the IR of `f`. Nothing is run.

    With example arguments it is typed, and every call is inlined, if the code allows that.
    """
    plain = inspect.unwrap(f, stop=lambda each: not is_own(type(each)))
    found = specialise(plain, args, keywords)[0] if args or keywords else None
    if isinstance(found, Specialisation):
        return annotate(clone_function(expand(optimise(found.function))))
    return untyped_ir(plain)


def _whole(
    call: Invocation, mode: Mode, unroll: Unroll | None = None
) -> tuple[WholeCall, Sequence[Any]] | CannotCompile:
    """Compile a call as a dump shows it: a forward pass and its pullback, with no budget."""
    call = replace(call, options=replace(call.options, memory=None))
    return compile_whole(call, Mode.VJP if mode is Mode.GRAD else mode, "numpy", unroll)


def adjoint_ir(call: Invocation, mode: Mode) -> Function:
    found = _whole(call, mode, Unroll.IF_NEEDED)
    if isinstance(found, CannotCompile) and mode is Mode.VALUE:
        return untyped_ir(call.callee)
    if isinstance(found, CannotCompile):
        return annotate(TapedDerivative(call).ir())
    return annotate(clone_function(found[0].derivative.function))


class ModuleText(str):
    """The text of a module, which a notebook shows as code."""

    def _repr_markdown_(self) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", self))])
        return f"{fence}python\n{self}{fence}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self)


def source(call: Invocation, mode: Mode, standalone: bool = False) -> ModuleText:
    """Return the dump of a call. A `standalone` one raises `CannotCompile` if there can be none."""
    is_needed = standalone or call.options.backend == "native"
    found = _whole(call, mode, Unroll.IF_NEEDED if is_needed else None)
    if mode is Mode.VALUE and not isinstance(found, CannotCompile):
        if found[0].piece.outputs.has_outside_parts:
            return _own_source(call, "It is compiled, but returns an object that it did not make.")
    if isinstance(found, CannotCompile):
        if standalone:
            raise found
        if mode is Mode.VALUE:
            return _own_source(call, _why_not_whole(found))
        taped = TapedDerivative(call, shows_calls=True)
        return ModuleText(_comment(_taped_heading(found, mode, taped.was_run)) + taped.text())
    whole, leaves = found
    whole = whole.for_any_sizes() if standalone else whole
    function = whole.derivative.function
    if whole.mode is Mode.VJP and not standalone:
        example = call.callee, call.args, call.keywords, call.wrt
        request = Request(whole.inputs, whole.seeded)
        function = with_calls(whole.piece, whole.adjoint, request, example).function
    function = replace(clone_function(function), name=f"{function.name}_{whole.mode.value}")
    body, outputs = function.body, whole.piece.outputs
    stores = [(owner, name, body.results[k]) for owner, name, k in outputs.plain_stores]
    stores += [(owner, name, Const(known)) for owner, name, known in outputs.constant_stores]
    for owner, name, value in stores:
        target = body.params[owner - len(outputs.objects)]
        body.operations.append(Call(Const(setattr), [target, Const(name), value]))
    signature = signature_of(whole, call, leaves)
    if not standalone:
        write = partial(python.module_text, function, signature)
        if whole.mode is not Mode.VJP or any(leaf is Unknown for leaf in leaves):
            return ModuleText(write())
        return ModuleText(
            guarded_text([function], write, *example_of(signature, whole, call, leaves))
        )
    text = python.module_text(function, shipped(signature, whole, leaves), standalone=True)
    return ModuleText(_comment(heading(whole)) + text)


def _own_source(call: Invocation, heading: str) -> ModuleText:
    """Return the user's own text of a function, under a heading."""
    untyped_ir(call.callee)  # which refuses one that has no source
    found = find_definition(_python_function(call.callee).__code__)
    text = "".join(found.lines[found.node.lineno - 1 : found.node.end_lineno])
    return ModuleText(_comment(heading) + textwrap.dedent(text))


def _why_not_whole(why: CannotCompile) -> str:
    place = f" at {os.path.basename(why.position.file)}:{why.position.line}" if why.position else ""
    return f"This function is not compiled as a whole, because {why.reason}{place}."


def _taped_heading(why: CannotCompile, mode: Mode, was_run: bool) -> str:
    sentences = [_why_not_whole(why)]
    if was_run:
        sentences += [
            "Its numerical work is cut into pieces, each with its own adjoint, for calls like the",
            "example. `tape.run` records a piece, and `tape.call` any other call that may vary.",
        ]
    else:
        sentences += [
            "`tape.call` records each call that may vary. Give example arguments to see the",
            "formulas of its derivative.",
        ]
    if mode in (Mode.JVP, Mode.HVP):
        sentences.append("Only reverse mode is written out for such a function.")
    return " ".join(sentences)


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(" ".join(text.split()), 96)) + "\n"
