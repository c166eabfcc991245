"""What a person can look at: the adjoint's text and IR, and how its loops will run."""

from __future__ import annotations

import inspect
import keyword
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sad import frontend
from s2sad.api.direct import Direct, find_direct
from s2sad.api.selection import Invocation, Key, name_of, position_of
from s2sad.backends import python
from s2sad.compiler import compiler_for
from s2sad.dispatch import instrument, record
from s2sad.errors import NotStatic, Position, refusal
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import Function, Loop, walk
from s2sad.specialise import Unknown


def untyped_ir(function: Any) -> Function:
    plain = getattr(function, "__func__", function)
    try:
        if not inspect.isfunction(plain):
            raise NotStatic("it is not a Python function")
        return clone_function(frontend.lower(plain.__code__))
    except NotStatic as why:
        raise refusal(
            f"cannot read {name_of(function)}",
            why.position or position_of(function),
            f"That is because {why.reason}.",
        ) from None


def _direct(call: Invocation, has_aux: bool) -> Direct | NotStatic:
    found = find_direct(compiler_for("numpy"), call, has_aux, scalar=False)
    return found if isinstance(found, NotStatic) else found[0]


def adjoint_ir(call: Invocation, has_aux: bool) -> Function:
    direct = _direct(call, has_aux)
    if isinstance(direct, NotStatic):
        return instrument(untyped_ir(call.callee))
    return clone_function(direct.adjoint.function)


def source(call: Invocation, has_aux: bool) -> str:
    function = adjoint_ir(call, has_aux)
    return python.module_text(replace(function, name=function.name + "_vjp"))


def assumed_arguments(function, wrt):
    raise NotImplementedError


def explain(call, has_aux, scalar, backend):
    raise NotImplementedError
