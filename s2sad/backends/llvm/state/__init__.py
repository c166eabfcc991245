"""What is known about a kernel while it is written, in parts that have one job each.

Almost any instruction may need a check, a reference or an array. So those parts are found as the
module that is being written is, each through a function of its own: `checks()`, `assumptions()`,
`references()`, `allocator()` and `open_loops()`. The `Poller` and the `Epilogue` are passed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from s2sad.analysis.flows import Flows
from s2sad.backends.llvm.assembly.registers import Reg
from s2sad.backends.llvm.state import allocation, assumptions, checks, open_loops, references
from s2sad.backends.llvm.state.epilogue import Epilogue
from s2sad.backends.llvm.state.polling import Poller


@contextmanager
def new_kernel(
    flows: Flows, withdrawn: frozenset[int], table: Reg, is_forward: bool
) -> Iterator[tuple[Poller, Epilogue]]:
    """Make the parts for one kernel. They are the current ones until it has been written."""
    held = references.References(table)
    tests = checks.Checks(covers_arithmetic=is_forward)
    parts: dict[ContextVar[Any], object] = {
        references.current: held,
        checks.current: tests,
        assumptions.current: assumptions.Assumptions(withdrawn, tests),
        allocation.current: allocation.Allocator(flows),
        open_loops.current: open_loops.OpenLoops(tests),
    }
    with made_current(parts):
        yield Poller(tests), Epilogue(tests, held, is_forward)


@contextmanager
def made_current(parts: dict[ContextVar[Any], object]) -> Iterator[None]:
    with ExitStack() as stack:
        for variable, part in parts.items():
            stack.callback(variable.reset, variable.set(part))
        yield
