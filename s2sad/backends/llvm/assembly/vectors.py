"""Explicit vectors of floating-point numbers."""

from __future__ import annotations

from collections.abc import Sequence

from s2sad.backends.llvm.assembly.code import call
from s2sad.backends.llvm.assembly.registers import Reg, pure


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>"


def _element_and_lanes(vector: Reg) -> tuple[str, int]:
    lanes, _, element = vector.type[1:-1].split()
    return element, int(lanes)


def zeros(type: str) -> Reg:
    return Reg(type, "zeroinitializer")


def pack(parts: Sequence[Reg], lanes: int | None = None) -> Reg:
    vector = Reg(vector_type(parts[0].type, lanes or len(parts)), "poison")
    for k, part in enumerate(parts):
        vector = pure(vector.type, f"insertelement {vector}, {part}, i32 {k}")
    return vector


def unpack(vector: Reg) -> list[Reg]:
    element, lanes = _element_and_lanes(vector)
    return [pure(element, f"extractelement {vector}, i32 {k}") for k in range(lanes)]


def splat(part: Reg, lanes: int) -> Reg:
    first, mask = pack([part], lanes), zeros(vector_type("i32", lanes))
    result: Reg = pure(first.type, f"shufflevector {first}, {first.type} poison, {mask}")
    return result


def multiply_add(a: Reg, b: Reg, c: Reg | None) -> Reg:
    if c is None:
        return a.binary("fmul", b)
    element, lanes = _element_and_lanes(a)
    name = f"llvm.fmuladd.v{lanes}f{64 if element == 'double' else 32}"
    result: Reg = call(a.type, name, a, b, c, is_pure=True)
    return result
