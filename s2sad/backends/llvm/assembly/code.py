"""Memory, calls and structured control flow."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from s2sad.backends.llvm.assembly.module import CodeScope, define, inside, module, write
from s2sad.backends.llvm.assembly.registers import (
    ZERO,
    Int,
    Operand,
    Reg,
    atom,
    emit,
    emit_text,
    integer,
    named,
    pure,
)

LIMIT = 1 << 48  # of lengths and of the ends of ranges, so that sums of a few cannot overflow
BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}


def offset(pointer: Reg, distance: Int | int, *, in_bounds: bool = False) -> Reg:
    distance = integer(distance) if isinstance(distance, int) else distance
    if distance.value == 0:
        return pointer
    flags = "inbounds " if in_bounds else ""
    moved: Reg = pure("ptr", f"getelementptr {flags}i8, {pointer}, {distance}")
    return moved


def _access(tag: str | None) -> str:
    """Return the attributes of a load or a store.

    Accesses with different tags never overlap. Nothing is assumed about alignment.
    """
    if tag is None:
        return "align 1"
    metadata = module().metadata
    root = metadata('!"memory"')
    kind = metadata(f'!"{tag}", {root}, i64 0')
    group = f", !llvm.access.group {_vector_accesses()}" * module().is_vector_code
    return f"align 1, !tbaa {metadata(f'{kind}, {kind}, i64 0')}{group}"


def _vector_accesses() -> str:
    return module().metadata("", distinct=True)


def independent_iterations() -> str:
    """Return the hint that no iteration of a loop of vector code touches what another writes."""
    return f'!"llvm.loop.parallel_accesses", {_vector_accesses()}'


def load(type: str, pointer: Reg, at: Int | int = 0, tag: str | None = None) -> Any:
    return emit(type, f"load {type}, {offset(pointer, at)}, {_access(tag)}")


def load_length(pointer: Reg, at: Int | int = 0) -> Int:
    """Saying that it is defined spares the optimisers a search at each product of lengths."""
    return atom(emit_text("i64", f"load i64, {offset(pointer, at)}, !noundef !{{}}"), 0, LIMIT)


def store(value: Reg, pointer: Reg, at: Int | int = 0, tag: str | None = None) -> None:
    write(f"store {value}, {offset(pointer, at)}, {_access(tag)}")


def stack(size: int) -> Reg:
    """Reserve bytes for the whole of the procedure's run."""
    current = module()
    name = current.register("ptr")
    current.scope.allocas.append(f"{name} = alloca [{size} x i8], align 16")
    return Reg("ptr", name, current.scope)


def spill(values: Sequence[Reg]) -> Reg:
    """Lay out values as a C array of 8-byte items."""
    pointer = stack(8 * len(values))
    for k, value in enumerate(values):
        store(value, pointer, 8 * k)
    return pointer


class Variable:
    """A mutable local. LLVM turns it into registers."""

    def __init__(self, initial: Reg | str) -> None:
        current = module()
        self.type = initial if isinstance(initial, str) else initial.type
        self.address = current.register("ptr")
        current.scope.allocas.append(f"{self.address} = alloca {self.type}")
        if isinstance(initial, Reg):
            self.set(initial)

    def get(self, *bounds: int) -> Any:
        name = emit_text(self.type, f"load {self.type}, ptr {self.address}")
        return atom(name, *bounds) if self.type == "i64" else named(self.type, name)

    def set(self, value: Reg) -> None:
        write(f"store {value}, ptr {self.address}")


def symbol(name: str) -> Reg:
    """Return the address of something outside the module."""
    module().declarations.setdefault(name, f"@{name} = external global i8")
    return Reg("ptr", f"@{name}")


def global_bytes(name: str, size: int) -> Reg:
    """Return the address of zeroed memory that lasts as long as the code."""
    text = f"@{name} = internal global [{size} x i8] zeroinitializer, align 64"
    module().definitions.setdefault(name, text)
    return Reg("ptr", f"@{name}")


def call(result: str, callee: str | Reg, *args: Reg | int, is_pure: bool = False) -> Any:
    """Call a procedure by name or by address. A Python int is passed as an `i64`."""
    values = [integer(arg) if isinstance(arg, int) else arg for arg in args]
    if isinstance(callee, str):
        traits = "nounwind willreturn memory(none) speculatable" if is_pure else "nounwind"
        text = f"declare {result} @{callee}({', '.join(v.type for v in values)}) {traits}"
        module().declarations.setdefault(callee, text)
    target = f"@{callee}" if isinstance(callee, str) else callee.text
    instruction = f"call {result} {target}({', '.join(map(str, values))})"
    if result == "void":
        return write(instruction)
    return (pure if is_pure else emit)(result, instruction)


def intrinsic(name: str, first: Reg, *rest: Operand) -> Any:
    """Call a pure intrinsic whose operands and result have one type."""
    suffix = {"float": "f32", "double": "f64"}.get(first.type, first.type)
    return call(first.type, f"llvm.{name}.{suffix}", first, *map(first.lift, rest), is_pure=True)


def prefetch(pointer: Reg) -> None:
    """Ask for a cache line that will soon be written. The address need not be valid."""
    call("void", "llvm.prefetch.p0", pointer, *(Reg("i32", option) for option in "131"))


def procedure(
    name: str,
    result: str,
    parameters: Sequence[str],
    body: Callable[..., Reg | None],
    traits: str = "",
    *,
    exported: bool = False,
) -> str:
    """Define a procedure, unless the module has it already, and return its name."""
    current = module()
    if name not in current.definitions:
        current.definitions[name] = ""
        with inside(CodeScope(None)) as scope:
            params = [named(type, current.register(type)) for type in parameters]
            listed = ", ".join(map(str, params))
            value = body(*params)
            write("ret void" if value is None else f"ret {value}")
        linkage = "" if exported else "internal "
        define(name, f"{linkage}{result} @{name}({listed}) nounwind {traits}", scope)
    return name


def closure(parameters: Sequence[str], body: Callable[..., None]) -> tuple[Reg, Reg, int]:
    """Define a procedure that reads values of this scope.

    Return it, the context that it takes as its first argument, and its number of lines.
    """
    current = module()
    first, scope = current.serial(), CodeScope(current.scope)
    scope.allocas = []
    with inside(scope):
        params = [named(type, current.register(type)) for type in ("ptr", *parameters)]
        listed = ", ".join(map(str, params))
        body(*params[1:])
        write("ret void")
    lines = list(scope.flattened())
    used = dict.fromkeys(re.findall(r"%v\d+", "\n".join(lines)))
    captured = [Reg(current.types[name], name) for name in used if int(name[2:]) < first]
    for k, value in enumerate(captured):
        scope.allocas += [
            f"%place{k} = getelementptr i8, {params[0]}, i64 {8 * k}",
            f"{value.text} = load {value.type}, ptr %place{k}",
        ]
    define(f"part{first}", f"internal void @part{first}({listed}) nounwind", scope)
    return Reg("ptr", f"@part{first}"), spill(captured), len(lines)


def label() -> str:
    return f"L{module().serial()}"


def _weights(likely: bool | None) -> str:
    if likely is None:
        return ""
    weights = "i32 2000, i32 1" if likely else "i32 1, i32 2000"
    return ", !prof " + module().metadata(f'!"branch_weights", {weights}')


def leave(value: Reg | None = None) -> None:
    write("ret void" if value is None else f"ret {value}", f"{label()}:")


def jump_unless(condition: Reg, target: str) -> None:
    """Go to a label in the rare case that the condition is false."""
    onward = label()
    write(f"br {condition}, label %{onward}, label %{target}{_weights(True)}", f"{onward}:")


def branches(condition: Reg, likely: bool | None = None) -> tuple[CodeScope, CodeScope]:
    """Emit an `if`, and return its two scopes for the caller to fill."""
    scopes = CodeScope(module().scope), CodeScope(module().scope)
    yes, no, end = label(), label(), label()
    write(f"br {condition}, label %{yes}, label %{no}{_weights(likely)}")
    for name, scope in zip((yes, no), scopes):
        write(f"{name}:", scope, f"br label %{end}")
    write(f"{end}:")
    return scopes


@contextmanager
def when(condition: Reg, likely: bool | None = None) -> Iterator[CodeScope]:
    scope = module().scope if condition.value else branches(condition, likely)[0]
    with inside(scope):
        yield scope


@contextmanager
def repeat(condition: Callable[[], Reg], hints: Sequence[str] = ()) -> Iterator[CodeScope]:
    """Run the block, and again while the condition holds. `hints` may grow inside the block."""
    current = module()
    start, end, body = label(), label(), CodeScope(current.scope, repeats=True)
    write(f"br label %{start}", f"{start}:", body)
    with inside(body):
        yield body
        again = condition()
    items = ", ".join(current.metadata(hint) for hint in hints)
    notes = f", !llvm.loop {current.metadata(items, distinct=True)}" if hints else ""
    write(f"br {again}, label %{start}, label %{end}{notes}", f"{end}:")


NO_UNROLLING = '!"llvm.loop.unroll.disable"'
NO_PARTIAL_UNROLLING = '!"llvm.loop.unroll.runtime.disable"'
NO_VECTORS = '!"llvm.loop.isvectorized", i32 1'
PLAIN = (NO_UNROLLING, NO_VECTORS)


def loop(count: Int, hints: Sequence[str] = PLAIN, *, unroll: bool = False) -> Iterator[Int]:
    """Count from 0. The caller's `for` body runs once, unless the count is 1 or it is unrolled."""
    known = count.value
    if known is not None and (unroll or known <= 1):
        yield from map(integer, range(known))
        return
    counter = Variable(ZERO)
    with when(count > 0), repeat(lambda: (index + 1).ne(count), hints):
        index: Int = counter.get(0, LIMIT if known is None else known - 1)
        yield index
        counter.set(index + 1)
