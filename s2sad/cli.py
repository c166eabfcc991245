"""The `s2sad` command: shows what the compiler makes of a function."""

from __future__ import annotations

import argparse
import contextlib
import difflib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from s2sad import cache
from s2sad.api import views
from s2sad.api.assumptions import assumed_arguments
from s2sad.api.checking import check_grad
from s2sad.api.selection import as_keys
from s2sad.api.transformed import Options, Transformed, ValueAndGrad, Vjp
from s2sad.api.transforms import Differentiable
from s2sad.backends import native
from s2sad.backends.choice import BACKENDS
from s2sad.compiler import compiler_for
from s2sad.errors import DifferentiationError, NotStatic
from s2sad.ir.dot import to_dot
from s2sad.ir.verifier import InvalidIR

STAGES = {
    "ir": "the function as IR, before types are known",
    "typed": "the same for these arguments, with every call inlined",
    "adjoint": "its forward and backward pass as IR",
    "python": "those as a Python module (the default)",
    "dot": "those as a picture, for Graphviz",
    "llvm": "those as LLVM code",
}
_PACKAGE = os.path.dirname(__file__) + os.sep
_TARGET = "FILE.py:FUNCTION or package.module:function"
_EXAMPLE = '--args "0.3, np.ones(4), steps=10"'


class UsageError(Exception):
    """The command cannot do as it was asked. The message is all that the user needs."""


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
    shared.add_argument("target", metavar="TARGET", help=_TARGET)
    shared.add_argument(
        "--args",
        help=f"example arguments as Python, with np and the module's names at hand: {_EXAMPLE}",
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
    dump = commands.add_parser("dump", parents=[shared], help="print a function's adjoint")
    stages = "; ".join(f"{name}: {meaning}" for name, meaning in STAGES.items())
    dump.add_argument("--stage", choices=STAGES, default="python", help=stages)
    dump.add_argument(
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


def _check(function: Any, options: Options, args: Any, keywords: Any, target: str) -> str:
    if not (args or keywords):
        raise UsageError(f"a check is made at some arguments; give them: {_EXAMPLE}")
    with _running(target):
        try:
            check_grad(function, *args, wrt=options.wrt, backend=options.backend, **keywords)
        except AssertionError as mismatch:
            raise UsageError(str(mismatch)) from None
    return "The derivatives match finite differences."


def _answer(request: argparse.Namespace) -> str:
    if request.command == "cache":
        return _cache(request.action)
    module, function = _find(request.target)
    options = Options()
    if isinstance(function, Differentiable | Transformed):
        options = function._options
        function = function._function if isinstance(function, Transformed) else function.__wrapped__
    if request.wrt:
        words = [word.strip() for text in request.wrt for word in text.split(",") if word.strip()]
        keys = tuple(int(word) if word.removeprefix("-").isdecimal() else word for word in words)
        options = replace(options, wrt=keys[0] if len(keys) == 1 else keys)
    if request.command == "dump" and request.standalone and request.stage != "python":
        raise UsageError(
            f"--standalone writes Python, so it does not go with --stage {request.stage}"
        )
    if request.command == "dump" and request.stage == "ir":
        return str(views.untyped_ir(function))

    args, keywords = _arguments(request.args, module, function) if request.args else ((), {})
    if request.command == "explain":
        if not (args or keywords):
            raise UsageError(f"what runs natively depends on the arguments; give some: {_EXAMPLE}")
        options = replace(options, backend=request.backend or options.backend)
        with _running(request.target):
            return ValueAndGrad(function, options, function).explain(*args, **keywords)
    if request.command == "check":
        return _check(function, options, args, keywords, request.target)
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
            raise UsageError(f"native code depends on the arguments; give some: {_EXAMPLE}")
        args, keywords = assumed_arguments(function, as_keys(options.wrt, "wrt"))
    try:
        found = compiler_for("numpy").specialise(function, args, keywords)
        if isinstance(found, NotStatic):
            raise found
        if request.stage == "typed":
            return str(found[0].function)
        return native.llvm_text(derivative.ir(*args, **keywords))
    except NotStatic as why:
        raise UsageError(
            f"{request.target} as a whole has no {request.stage} stage, because {why.reason}"
            f"{_places(why)}\nIt is compiled piece by piece as it runs; `s2sad explain` shows how."
        ) from None


def _places(why: NotStatic) -> str:
    return "".join(f"\n  {place}" for place in (why.position.stack() if why.position else ()))


def _standalone(
    derivative: Transformed, args: tuple[Any, ...], keywords: dict[str, Any], target: str
) -> str:
    call, has_aux = derivative._example(args, keywords), derivative._options.has_aux
    try:
        return views.source(call, has_aux, derivative._is_bare, derivative._form, standalone=True)
    except NotStatic as why:
        advice = "Change that" if args or keywords else f"Give example arguments, as {_EXAMPLE}"
        raise DifferentiationError(
            f"cannot write {target} as a standalone module, because {why.reason}{_places(why)}\n"
            f"{advice}, or let your package depend on s2sad."
        ) from None


@contextlib.contextmanager
def _running(what: str) -> Iterator[None]:
    """Report an exception from the user's own code by its line, without our frames."""
    try:
        yield
    except (DifferentiationError, UsageError):
        raise
    except (Exception, SystemExit) as error:
        frames = [
            f"\n  {os.path.basename(frame.filename)}:{frame.lineno}, in {frame.name}:  {frame.line}"
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.line and not frame.filename.startswith((_PACKAGE, *_library_folders()))
        ]
        raise UsageError(
            f"{what} raised {type(error).__name__}: {error}{''.join(frames)}"
        ) from None


def _library_folders() -> tuple[str, ...]:
    return os.path.dirname(os.__file__) + os.sep, os.path.dirname(np.__file__) + os.sep


def _find(target: str) -> tuple[ModuleType, Any]:
    place, _, path = target.rpartition(":")
    if not place or not path:
        raise UsageError(f"expected {_TARGET}, not {target!r}")
    place = place.removesuffix(":")  # as pytest spells it
    is_file = place.endswith(".py") or "/" in place or os.sep in place or os.path.isfile(place)
    saved, sys.argv = sys.argv, [place]  # a script may read its options on import
    try:
        module = _import_file(Path(place).expanduser()) if is_file else _import_module(place)
    finally:
        sys.argv = saved
    found: Any = module
    for name in path.split("."):
        if not hasattr(found, name):
            raise UsageError(f"{place} has no function {path}.{_suggestion(found, name)}")
        found = getattr(found, name)
    if not callable(found) or isinstance(found, type):
        raise UsageError(f"{path} in {place} is not a function; its type is {type(found).__name__}")
    return module, found


def _suggestion(owner: Any, wanted: str) -> str:
    home = owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", None)
    functions = {n: x for n, x in getattr(owner, "__dict__", {}).items() if callable(x)}
    if close := difflib.get_close_matches(wanted, functions, 1):
        return f" Did you mean {close[0]}?"
    own = [name for name, x in functions.items() if getattr(x, "__module__", None) == home]
    return f" It defines {', '.join(own[:12])}{', ...' if own[12:] else '.'}" if own else ""


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name} is neither a file nor the name of a module")
    sys.path.insert(0, os.getcwd())  # as under `python -m`
    with _running(f"importing {name}"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise UsageError(f"there is no module {name}; for a file, add .py") from None


def _import_file(file: Path) -> ModuleType:
    """Import a file as a module, so that code under `if __name__ == "__main__"` does not run."""
    if not file.is_file():
        raise UsageError(f"there is no file {file}")
    root, parts = file.resolve().parent, [file.stem.replace(".", "_")]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = [str(root)]
    sys.path.append(str(file.resolve().parent))
    name = ".".join(parts).removesuffix(".__init__")
    while name in sys.modules:  # such as a user's own `random.py`
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(file.resolve()))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with _running(f"importing {file}"):
        # Not from cached bytecode, which goes stale if a file is edited twice in one second.
        exec(loader.source_to_code(file.read_bytes(), loader.path), vars(module))
    return module


def _arguments(
    text: str, module: ModuleType, function: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    try:
        code = compile(f"(lambda *args, **keywords: (args, keywords))({text}\n)", "<args>", "eval")
    except SyntaxError as error:
        raise UsageError(f"--args is not Python ({error.msg}); write it as in {_EXAMPLE}") from None
    with _running("--args"):
        args, keywords = eval(code, {"np": np, "numpy": np, **vars(module)})
    with contextlib.suppress(ValueError):  # some built-in functions have no signature
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **keywords)
        except TypeError as error:
            raise UsageError(f"--args does not fit the parameters {signature}: {error}") from None
    return args, keywords
