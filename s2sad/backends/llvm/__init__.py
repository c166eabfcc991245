"""Typed IR as machine code, through LLVM. Importing this package does not import llvmlite."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from s2sad.ir.nodes import Function, Operation
from s2sad.support.errors import CannotCompile
from s2sad.support.recursion import compiling

__all__ = ["call_backs", "llvm_text", "load", "release_memory"]


def load(
    function: Function,
    fallback: Callable[[Function], Callable[..., Any]],
    example: Sequence[Any] | None = None,
    shown: int = 0,
    on_failure: Callable[[CannotCompile], object] = lambda why: None,
) -> Callable[..., Any]:
    """Return a function as a kernel. It is compiled at its first call, or now for an `example`.

    `fallback` loads the Python form, which runs a call that the kernel gives up. The first
    `shown` results go on to more of the user's code, so they get the layout that NumPy gives them.
    Raises `CannotCompile` if native code cannot hold the function, or cannot run here. If that
    shows only at a later call, `on_failure` is told before the Python form takes over.
    """
    from s2sad.backends.llvm import kernel, library, program, threads

    prepared = program.Program(function, shown)
    with compiling:  # a second installation would replace what the first has been linked to
        threads.configure()
        library.install()
    made = kernel.Kernel(prepared, fallback, on_failure)
    if example is not None:
        made.prepare(tuple(example))
    return made.with_pullback() if function.pullback else made.function


def llvm_text(function: Function, *, optimised: bool = False) -> str:
    """Return the LLVM code of a function for contiguous arguments, and then its pullback's."""
    from s2sad.backends.llvm import entry, program
    from s2sad.backends.llvm.assembly import jit

    texts = [module.text() for module, _ in entry.write_kernels(program.Program(function))]
    return "\n".join(jit.optimised(text) if optimised else text for text in texts)


def call_backs(function: Function) -> list[Operation]:
    """Return the calls that have no native form, for which the kernel calls Python."""
    from s2sad.backends.llvm import entry, program

    prepared = program.Program(function)
    listed = (call for _, notes in entry.write_kernels(prepared) for call in notes["call_backs"])
    return [prepared.called_at(place) for place, always, _ in listed if always]


def release_memory() -> int:
    """Free the memory that kernels keep for reuse between calls. Return how many bytes it was."""
    library = sys.modules.get(f"{__name__}.library")
    return 0 if library is None else int(library.release_memory())
