"""The `s2sad` command: shows what the compiler makes of a function."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from s2sad.analysis.shapes.annotation import annotate
from s2sad.api.checking import check_grad
from s2sad.api.decorated import undecorated
from s2sad.api.transformed import Transformed, ValueAndGrad, Vjp
from s2sad.api.transforms import Differentiable
from s2sad.backends import llvm
from s2sad.cli.targets import (
    EXAMPLE,
    TARGET_FORMS,
    UsageError,
    find_function,
    parse_arguments,
    running,
)
from s2sad.compile.compiler import compiler_for
from s2sad.compile.invocation import Options, as_keys
from s2sad.compile.tiering import BACKENDS
from s2sad.inspect import dump
from s2sad.inspect.assumptions import assumed_arguments
from s2sad.inspect.editing import fuse
from s2sad.ir.cloning import clone_function
from s2sad.ir.dot import to_dot
from s2sad.ir.verifier import InvalidIR
from s2sad.specialise import Unroll
from s2sad.support import cache
from s2sad.support.errors import CannotCompile, DifferentiationError, located, refusal

STAGES = {
    "ir": "the function as IR, before types are known",
    "typed": "the same for these arguments, with every call inlined",
    "adjoint": "its forward and backward pass as IR",
    "maps": "those with their array operations fused",
    "python": "those as a Python module (the default)",
    "dot": "those as a picture, for Graphviz",
    "llvm": "those as LLVM code",
}


def main(argv: Sequence[str] | None = None) -> int:
    request = _parser().parse_args(_join_values(sys.argv[1:] if argv is None else argv))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the user's code prints is no result
            text = _answer(request)
    except (UsageError, DifferentiationError, InvalidIR) as error:
        print(f"s2sad: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    try:
        sys.stdout.buffer.write(text.rstrip("\n").encode() + b"\n")  # source is UTF-8 everywhere
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would flush again on leaving
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("target", metavar="TARGET", help=TARGET_FORMS)
    shared.add_argument(
        "--args",
        help=f"example arguments as Python, with np and the module's names at hand: {EXAMPLE}",
    )
    shared.add_argument(
        "--wrt",
        action="append",
        metavar="NAME",
        help="the parameter to differentiate by, or its position; several with commas",
    )
    parser = argparse.ArgumentParser(
        prog="s2sad", description="Show what the compiler makes of a Python function."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    dumps = commands.add_parser("dump", parents=[shared], help="print a function's adjoint")
    stages = "; ".join(f"{name}: {meaning}" for name, meaning in STAGES.items())
    dumps.add_argument("--stage", choices=STAGES, default="python", help=stages)
    dumps.add_argument(
        "--standalone",
        action="store_true",
        help="write a module that needs no s2sad, and gives its numbers at singular points too",
    )
    explain = commands.add_parser(
        "explain", parents=[shared], help="say which loops run as native code, and why not others"
    )
    explain.add_argument("--backend", choices=BACKENDS)
    commands.add_parser("check", parents=[shared], help="hold both modes against differences")
    kept = commands.add_parser("cache", help="show the disk cache of compiled code, or clear it")
    kept.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    return parser


def _join_values(argv: Sequence[str]) -> list[str]:
    """Attach the value of `--args` to it, or argparse would take `-1.0,2.0` for an option."""
    words = iter(argv)
    return [f"--args={next(words, '')}" if word == "--args" else word for word in words]


def _cache(action: str) -> str:
    removed = f"removed: {cache.clear()}\n" if action == "clear" else ""
    sizes = [status.st_size for status in cache.entries().values()]
    if removed and sizes:
        raise UsageError(f"cannot remove {len(sizes)} of the entries in {cache.directory()}")
    return (
        f"folder:  {cache.directory()}\n{removed}entries: {len(sizes)}\n"
        f"size:    {sum(sizes) / 2**20:.1f} of at most {cache.SIZE_LIMIT >> 20} MiB"
    )


def _answer(request: argparse.Namespace) -> str:
    if request.command == "cache":
        return _cache(request.action)
    module, found = find_function(request.target)
    function, options = _with_options(found, request.wrt)
    if request.command == "dump" and request.standalone and request.stage != "python":
        raise UsageError(
            f"--standalone writes Python, so it does not go with --stage {request.stage}"
        )
    if request.command == "dump" and request.stage == "ir":
        return str(dump.untyped_ir(function))

    args, keywords = parse_arguments(request.args, module, function) if request.args else ((), {})
    command = {"dump": _dump, "explain": _explain, "check": _check}[request.command]
    return command(request, function, options, args, keywords)


def _with_options(function: Any, wrt: list[str] | None) -> tuple[Any, Options]:
    """Return the plain function and the options of its decorator, which `--wrt` overrides."""
    options = Options()
    if isinstance(function, Differentiable | Transformed):
        options = function._options
    function = function._function if isinstance(function, Transformed) else undecorated(function)
    if wrt:
        words = [word.strip() for text in wrt for word in text.split(",") if word.strip()]
        keys = tuple(int(word) if word.removeprefix("-").isdecimal() else word for word in words)
        options = replace(options, wrt=keys[0] if len(keys) == 1 else keys)
    return function, options


def _check(
    request: argparse.Namespace, function: Any, options: Options, args: Any, keywords: Any
) -> str:
    if not (args or keywords):
        raise UsageError(f"a check is made at some arguments; give them: {EXAMPLE}")
    with running(request.target):
        try:
            check_grad(function, *args, wrt=options.wrt, backend=options.backend, **keywords)
        except AssertionError as mismatch:
            raise UsageError(str(mismatch)) from None
    return "The derivatives match finite differences."


def _explain(
    request: argparse.Namespace, function: Any, options: Options, args: Any, keywords: Any
) -> str:
    if not (args or keywords):
        raise UsageError(f"what runs natively depends on the arguments; give some: {EXAMPLE}")
    options = replace(options, backend=request.backend or options.backend)
    with running(request.target):
        return ValueAndGrad(function, options, function).explain(*args, **keywords)


def _dump(
    request: argparse.Namespace, function: Any, options: Options, args: Any, keywords: Any
) -> str:
    derivative = Vjp(function, options, function)
    if request.standalone:
        return _standalone(derivative, args, keywords, request.target)
    if request.stage == "dot":
        return to_dot(derivative.ir(*args, **keywords))
    if request.stage == "python":
        return derivative.source(*args, **keywords)
    if request.stage == "adjoint":
        return str(derivative.ir(*args, **keywords))
    if not (args or keywords):
        if request.stage == "llvm":
            raise UsageError(f"native code depends on the arguments; give some: {EXAMPLE}")
        args, keywords = assumed_arguments(function, as_keys(options.wrt, "wrt"))
    try:
        found = compiler_for("numpy", unroll=Unroll.IF_NEEDED).piece_for(function, args, keywords)
        if isinstance(found, CannotCompile):
            raise found
        if request.stage == "typed":
            return str(annotate(clone_function(found[0].function)))
        if request.stage == "maps":
            return str(fuse(derivative.ir(*args, **keywords)))
        return llvm.llvm_text(derivative.ir(*args, **keywords))
    except CannotCompile as why:
        summary = f"{request.target} as a whole has no {request.stage} stage, because {why.reason}"
        advice = "It is compiled piece by piece as it runs; `s2sad explain` shows how."
        raise UsageError(located(summary, why.position, advice)) from None


def _standalone(
    derivative: Transformed, args: tuple[Any, ...], keywords: dict[str, Any], target: str
) -> str:
    try:
        return dump.source(derivative._example(args, keywords), derivative._mode, standalone=True)
    except CannotCompile as why:
        advice = "Change that" if args or keywords else f"Give example arguments, as {EXAMPLE}"
        raise refusal(
            f"cannot write {target} as a standalone module, because {why.reason}",
            why.position,
            f"{advice}, or let your package depend on s2sad.",
        ) from None
