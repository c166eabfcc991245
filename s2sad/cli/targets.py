"""Finds the function and the arguments that a command line names, by running the user's code."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from s2sad.support.errors import DifferentiationError
from s2sad.support.identity import FOLDER

TARGET_FORMS = "FILE.py:FUNCTION or package.module:function"
EXAMPLE = '--args "0.3, np.ones(4), steps=10"'


class UsageError(Exception):
    """The command cannot do as it was asked. The message is all that the user needs."""


@contextlib.contextmanager
def running(what: str) -> Iterator[None]:
    """Report an exception from the user's own code by its line, without our frames."""
    try:
        yield
    except (DifferentiationError, UsageError):
        raise
    except (Exception, SystemExit) as error:
        frames = [
            f"\n  {os.path.basename(frame.filename)}:{frame.lineno}, in {frame.name}:  {frame.line}"
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.line and not frame.filename.startswith((FOLDER, *_library_folders()))
        ]
        raise UsageError(
            f"{what} raised {type(error).__name__}: {error}{''.join(frames)}"
        ) from None


def _library_folders() -> tuple[str, ...]:
    return os.path.dirname(os.__file__) + os.sep, os.path.dirname(np.__file__) + os.sep


def find_function(target: str) -> tuple[ModuleType, Any]:
    place, _, path = target.rpartition(":")
    if not place or not path:
        raise UsageError(f"expected {TARGET_FORMS}, not {target!r}")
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
    with running(f"importing {name}"):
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
    with running(f"importing {file}"):
        # Not from cached bytecode, which goes stale if a file is edited twice in one second.
        exec(loader.source_to_code(file.read_bytes(), loader.path), vars(module))
    return module


def parse_arguments(
    text: str, module: ModuleType, function: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    try:
        code = compile(f"(lambda *args, **keywords: (args, keywords))({text}\n)", "<args>", "eval")
    except SyntaxError as error:
        raise UsageError(f"--args is not Python ({error.msg}); write it as in {EXAMPLE}") from None
    with running("--args"):
        args, keywords = eval(code, {"np": np, "numpy": np, **vars(module)})
    with contextlib.suppress(ValueError):  # some built-in functions have no signature
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **keywords)
        except TypeError as error:
            raise UsageError(f"--args does not fit the parameters {signature}: {error}") from None
    return args, keywords
