"""The CUDA C of a nest's kernel.

Neighbouring threads take neighbouring values of the innermost iterator, so that they read and
write C-ordered arrays together. With no reduction, a thread computes one element. Otherwise
`lanes` threads of a block share each total, and combine what they have in a fixed order.
The blocks along the grid's second axis each leave a partial total.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence

from s2sad.analysis.effects import index_parts
from s2sad.backends.cuda.formulas import (
    PRELUDE,
    c_type,
    combined,
    element_dtype,
    formula,
    literal,
    operand,
)
from s2sad.backends.cuda.nests import NestResult, PerfectNest
from s2sad.ir.nodes import Call, Pack, Value, variables
from s2sad.ir.types import Array, is_inexact
from s2sad.loops.maps import identity
from s2sad.support.errors import CannotCompile

NAME = "nest"
THREADS = 256  # of a block
_PARAMETER_BYTES = 4096  # CUDA's limit for a kernel


class KernelSource:
    """The text of a kernel, and the values that it takes. Its parameters are, in order:

    - the length of each iterator;
    - for each of `arrays`, its address and its strides in bytes;
    - each of `numbers`. A float comes after an address, which is used instead unless it is null;
    - the address of each result, in C order; a reduction's has a first axis for partial totals;
    - `lanes`, if there is a reduction.
    """

    def __init__(self, nest: PerfectNest) -> None:
        self._nest = nest
        tables = [op.args[0] for op in nest.body if _is_gather(op)]
        self.arrays = list(dict.fromkeys([*(x.array for x in nest.accesses.values()), *tables]))
        local = [*nest.accesses, *(value for op in nest.body for value in op.results)]
        used = [*(arg for op in nest.body for arg in op.args), *(r.element for r in nest.results)]
        self._names = {value: f"v{k}" for k, value in enumerate(local)}
        self._names |= {value: f"i{k}" for k, value in enumerate(nest.indices)}
        named = {*self._names, *tables}
        self.numbers = [value for value in dict.fromkeys(variables(used)) if value not in named]
        self._names |= {value: f"x{k}" for k, value in enumerate(self.numbers)}
        parameters = list(self._parameters())
        size = sum(16 if p.startswith("Complex<double> x") else 8 for p in parameters)
        if size > _PARAMETER_BYTES:
            raise CannotCompile("it has too many operands for one kernel")
        body = [*self._numbers(), *(self._reducing() if nest.reduced else self._elementwise())]
        self.text = "\n".join(
            [
                PRELUDE,
                f'extern "C" __global__ void __launch_bounds__({THREADS}) {NAME}(',
                ",\n".join(f"    {parameter}" for parameter in parameters) + ") {",
                *_indented(body),
                "}\n",
            ]
        )

    def _parameters(self) -> Iterator[str]:
        nest = self._nest
        yield from (f"Index n{k}" for k in range(len(nest.lengths)))
        for k, array in enumerate(self.arrays):
            yield f"char* a{k}"
            yield from (f"Index a{k}_{axis}" for axis in range(getattr(array.type, "ndim", 0)))
        for value in self.numbers:
            if is_inexact(value.type):
                yield f"const {_type(value)}* {self._names[value]}_at"
            yield f"{_type(value)} {self._names[value]}"
        yield from (f"{_type(r.value)}* __restrict__ r{k}" for k, r in enumerate(nest.results))
        if nest.reduced:
            yield "Index lanes"

    def _numbers(self) -> Iterator[str]:
        for name in (self._names[value] for value in self.numbers if is_inexact(value.type)):
            yield f"if ({name}_at) {name} = *{name}_at;"

    def _elementwise(self) -> Iterator[str]:
        iterators = self._nest.kept
        yield f"Index place = Index(blockIdx.x) * {THREADS} + threadIdx.x;"
        yield f"if (place >= {_count(iterators)}) return;"
        yield from _unravelled("place", iterators)
        yield from self._element()

    def _reducing(self) -> Iterator[str]:
        nest = self._nest
        totals = [(k, result) for k, result in enumerate(nest.results) if result.reduction]
        yield f"__shared__ double shared[{2 * THREADS}];"
        yield f"int thread = threadIdx.x, width = {THREADS} / int(lanes);"
        if len(nest.lengths) - 1 in nest.reduced:
            yield "int lane = thread % int(lanes), slot = thread / int(lanes), step = 1;"
        else:
            yield "int lane = thread / width, slot = thread % width, step = width;"
        yield "Index place = Index(blockIdx.x) * width + slot;"
        yield f"Index places = {_count(nest.kept)}, terms = {_count(nest.reduced)};"
        for k, result in totals:
            dtype = element_dtype(result.value)
            yield f"{c_type(dtype)} t{k} = {literal(identity(result.reduction, dtype), dtype)};"
        yield "if (place < places) {"
        yield from _indented(_unravelled("place", nest.kept))
        yield "  Index first = blockIdx.y * lanes + lane, stride = gridDim.y * lanes;"
        yield "  for (Index term = first; term < terms; term += stride) {"
        yield from _indented(_indented([*_unravelled("term", nest.reduced), *self._element()]))
        yield from ("  }", "}")
        for k, result in totals:
            yield from _combined_in_block(k, result)

    def _element(self) -> Iterator[str]:
        """Yield the statements for one value of the iterators."""
        nest, names = self._nest, self._names
        for part, (array, iterators) in nest.accesses.items():
            index = {axis: f"i{i}" for axis, i in enumerate(iterators) if i is not None}
            sort = "&" if isinstance(part.type, Array) else ""
            yield f"{_type(part)}{sort} {names[part]} = {self._item(array, index)};"
        for op in nest.body:
            if op.function is operator.setitem:
                yield f"{names[op.args[0]]} = {self._text(op.args[2], op.args[0])};"
                continue
            args = [names.get(arg, "") for arg in op.args]
            if _is_gather(op):
                text = self._item(
                    op.args[0], dict(enumerate(map(names.get, index_parts(op.args[1]))))
                )
            else:
                text = args[0] if op.function is operator.getitem else formula(op, args)
            yield f"{_type(op.results[0])} {names[op.results[0]]} = {text};"
        for k, result in enumerate(nest.results):
            text, dtype = self._text(result.element, result.value), element_dtype(result.value)
            if result.reduction:
                yield f"t{k} = {combined(result.reduction, dtype, f't{k}', text)};"
            else:
                yield f"r{k}[{_ravelled(len(nest.lengths)) if nest.reduced else 'place'}] = {text};"

    def _item(self, array: Value, index: Mapping[int, object]) -> str:
        """Return an element of an array, given the position along each axis that is not at 0."""
        k = self.arrays.index(array)
        steps = (f" + {position} * a{k}_{axis}" for axis, position in index.items())
        return f"*({_type(array)}*)(a{k}{''.join(steps)})"

    def _text(self, number: Value, target: Value) -> str:
        return operand(number, self._names.get(number, ""), element_dtype(target))


def _is_gather(op: Call) -> bool:
    return op.function is operator.getitem and isinstance(op.args[1], Pack)


def _combined_in_block(k: int, result: NestResult) -> Iterator[str]:
    """Yield a tree of pairwise steps. Every thread of the block reaches each barrier."""
    kind, dtype, cells = _type(result.value), element_dtype(result.value), f"c{k}"
    both = combined(result.reduction, dtype, f"t{k}", f"{cells}[thread + reach * step]")
    yield f"{kind}* {cells} = ({kind}*)shared;"
    yield f"{cells}[thread] = t{k};"
    yield "__syncthreads();"
    yield "for (int reach = int(lanes) / 2; reach > 0; reach /= 2) {"
    yield f"  if (lane < reach) {cells}[thread] = t{k} = {both};"
    yield "  __syncthreads();"
    yield "}"
    yield f"if (lane == 0 && place < places) r{k}[blockIdx.y * places + place] = t{k};"


def _type(value: Value) -> str:
    return c_type(element_dtype(value))


def _count(iterators: Sequence[int]) -> str:
    return " * ".join(f"n{k}" for k in iterators) or "1"


def _unravelled(flat: str, iterators: Sequence[int]) -> Iterator[str]:
    """Yield the definitions of some iterators, from their position in C order."""
    for k in reversed(iterators[1:]):
        yield f"Index i{k} = {flat} % n{k}, before{k} = {flat} / n{k};"
        flat = f"before{k}"
    yield from (f"Index i{k} = {flat};" for k in iterators[:1])


def _ravelled(count: int) -> str:
    return "i0" if count == 1 else f"({_ravelled(count - 1)}) * n{count - 1} + i{count - 1}"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
