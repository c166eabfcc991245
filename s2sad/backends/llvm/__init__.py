"""Typed IR as machine code, through LLVM. Importing this package does not import llvmlite."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from s2sad.backends.llvm.layouts import expectations
from s2sad.backends.llvm.variants import Expected
from s2sad.ir.nodes import Function, Operation
from s2sad.support.errors import CannotCompile
from s2sad.support.recursion import with_deep_stack

if TYPE_CHECKING:
    from s2sad.backends.llvm.kernel import Kernel

__all__ = [
    "Expected",
    "call_backs",
    "expectations",
    "get_ready",
    "llvm_text",
    "load",
    "release_memory",
]


def load(
    function: Function,
    fallback: Callable[[Function], Callable[..., Any]],
    expected: tuple[Expected, ...] | None = None,
    shown: int = 0,
    on_failure: Callable[[CannotCompile], object] = lambda why: None,
    in_background: bool = False,
    gives_up: bool = False,
    has_loop: bool = True,
) -> Callable[..., Any]:
    """Return a function as a kernel. It is compiled at its first call, or now as `expected`.

    `fallback` loads the Python form, which runs a call that the kernel gives up. The first
    `shown` results go on to more of the user's code, so they get the layout that NumPy gives them.
    Raises `CannotCompile` if native code cannot hold the function, or cannot run here. If that
    shows only at a later call, `on_failure` is told before the Python form takes over. With
    `in_background`, later calls do not wait for new variants where they can do without. With
    `gives_up`, a call at which it bails out raises a `Trap`. Without `has_loop`, the Python form
    counts as quick even if it has loops.
    """
    made = _new_kernel(function, shown, fallback, on_failure, in_background)
    made.gives_up, made.has_loop = gives_up, made.has_loop and has_loop
    if expected is not None:
        made.prepare(expected)
    return made.with_pullback() if function.pullback else made.function


@with_deep_stack
def get_ready() -> None:
    """Have what all kernels share compiled meanwhile, if no cache has it."""
    from s2sad.backends.llvm import library

    library.start()


@with_deep_stack  # alone, too: a second installation would replace what the first is linked to
def _new_kernel(function: Function, shown: int, *options: Any) -> Kernel:
    from s2sad.backends.llvm import kernel, library, program, threads

    if library.start():  # with an empty cache, the writer is imported while LLVM works
        import_module(f"{__name__}.entry")
    prepared = program.Program(function, shown)
    threads.configure()
    library.install()
    return kernel.Kernel(prepared, *options)


@with_deep_stack
def llvm_text(function: Function, *, optimised: bool = False) -> str:
    """Return the LLVM code of a function for contiguous arguments, and then its pullback's."""
    from s2sad.backends.llvm import entry, program
    from s2sad.backends.llvm.assembly import jit

    texts = [module.text() for module, _ in entry.write_kernels(program.Program(function))]
    return "\n".join(jit.optimised(text) if optimised else text for text in texts)


@with_deep_stack
def call_backs(function: Function) -> list[Operation]:
    """Return the calls that have no native form, for which the kernel calls Python."""
    from s2sad.backends.llvm import entry, program

    prepared = program.Program(function)
    listed = (call for _, notes in entry.write_kernels(prepared) for call in notes["call_backs"])
    return [prepared.called_at(place) for place, always, _ in listed if always]


def release_memory() -> int:
    """Free the memory that kernels keep for reuse between calls. Return how many bytes it was."""
    pool = sys.modules.get(f"{__name__}.pool")
    return 0 if pool is None else int(pool.release_memory())
