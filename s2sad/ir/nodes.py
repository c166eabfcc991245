"""Structured SSA: values, operations that own regions, and functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, ClassVar

from s2sad.ir.types import ANY, INT, Array, Object, Scalar, Type, scalar, type_of
from s2sad.support.errors import Position


class Value:
    """The result of an operation, or a parameter of a region. Compared by identity.

    `name` is the user's name for it, if any; several values may share one. `origin` serves only
    to name the others in a dump: it is a word and whom it concerns, as in `("mean", x)`.
    """

    __slots__ = ("name", "origin", "type")

    def __init__(self, type: Type = ANY, name: str = "") -> None:
        self.type, self.name = type, name
        self.origin: tuple[str, Value | None] | None = None

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


class Const(Value):
    """An operand that is known when the function is compiled."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.type, self.name, self.origin, self.value = type_of(value), "", None, value

    def __repr__(self) -> str:
        return f"Const({self.value!r})"


class Undefined(Value):
    """What a region yields for a result that is never read on that path."""

    __slots__ = ()


class Pack(Value):
    """A tuple, list or slice of operands, written out where it is used. Only calls take one."""

    __slots__ = ("items", "kind")

    def __init__(self, kind: type, items: Iterable[Value]) -> None:
        super().__init__(Object(kind))
        self.kind, self.items = kind, tuple(items)

    def __repr__(self) -> str:
        return f"{self.kind.__name__}{self.items!r}"


Rewrite = Callable[[Value], Value]


@dataclass(eq=False, slots=True)
class Region:
    """Operations in order. They may read any value of the regions that enclose this one."""

    params: list[Value] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True, kw_only=True)
class Operation:
    """A step of a program. It reads operands, defines results, and may own regions."""

    results: list[Value] = field(default_factory=list)
    position: Position | None = None
    derived: bool = False  # added by the compiler, so it may be dropped even if it could raise
    regions: ClassVar[tuple[Region, ...]] = ()

    @property
    def operands(self) -> list[Value]:
        return []

    def rewrite_operands(self, rewrite: Rewrite) -> None:
        """Replace each operand by its image. Regions are left alone."""


@dataclass(eq=False, init=False)
class Call(Operation):
    """Every primitive, operators and indexing included.

    There is one result, or none if it is dropped; with `unpacks`, one for each item returned.
    `function` is the callee if that is known, else None. Every stage asks for it, so it is stored.
    """

    __slots__ = ("_callee", "args", "function", "is_guarded", "is_watched", "keywords", "unpacks")
    callee: Value
    args: list[Value]
    keywords: dict[str, Value]
    unpacks: bool
    is_watched: bool  # a tie in it may cast doubt on the gradient

    def __init__(
        self,
        callee: Value,
        args: list[Value],
        keywords: dict[str, Value] | None = None,
        unpacks: bool = False,
        is_watched: bool = False,
        *,
        results: list[Value] | None = None,
        position: Position | None = None,
        derived: bool = False,
    ) -> None:
        self._callee, self.args, self.keywords = callee, args, {} if keywords is None else keywords
        self.function: Any = callee.value if type(callee) is Const else None
        self.unpacks, self.is_watched = unpacks, is_watched
        self.is_guarded = False  # a dump writes it in the form that is right at singular points
        self.results = [] if results is None else results
        self.position, self.derived = position, derived

    @property  # type: ignore[no-redef]
    def callee(self) -> Value:
        return self._callee

    @callee.setter
    def callee(self, callee: Value) -> None:
        self._callee, self.function = callee, callee.value if type(callee) is Const else None

    @property
    def operands(self) -> list[Value]:
        if self.keywords:
            return [self._callee, *self.args, *self.keywords.values()]
        return [self._callee, *self.args]

    def rewrite_operands(self, rewrite: Rewrite) -> None:
        self.callee = rewrite(self._callee)
        self.args = list(map(rewrite, self.args))
        self.keywords = {k: rewrite(v) for k, v in self.keywords.items()} if self.keywords else {}


@dataclass(eq=False, slots=True)
class If(Operation):
    """A branch. Its results are those of the branch that runs. The condition is a bool."""

    condition: Value
    then: Region
    otherwise: Region

    @property
    def operands(self) -> list[Value]:
        return [self.condition]

    @property
    def regions(self) -> tuple[Region, ...]:  # type: ignore[override]
        return self.then, self.otherwise

    def rewrite_operands(self, rewrite: Rewrite) -> None:
        self.condition = rewrite(self.condition)


@dataclass(eq=False, slots=True)
class Loop(Operation):
    """A `for` loop, or with no iterable a `while` loop. Its results are the last state.

    The body maps `(item, *state)` to `(condition, *state)`. An iteration runs if the latest
    condition is true (at first, `self.condition`) and the iterable has another item.
    In typed IR the iterable is a range, and `reverse` takes it from its end.
    """

    iterable: Value | None
    condition: Value
    initial: list[Value]
    body: Region
    reverse: bool = False
    checkpointed: bool = False

    @property
    def item(self) -> Value:
        return self.body.params[0]

    @property
    def state(self) -> list[Value]:
        return self.body.params[1:]

    @property
    def next_state(self) -> list[Value]:
        return self.body.results[1:]

    @property
    def is_counted(self) -> bool:
        """Tell whether only the end of the iterable stops the loop."""
        conditions = self.condition, self.body.results[0]
        return self.iterable is not None and all(is_const(c, True) for c in conditions)

    @property
    def operands(self) -> list[Value]:
        return [*([self.iterable] if self.iterable else []), self.condition, *self.initial]

    @property
    def regions(self) -> tuple[Region, ...]:  # type: ignore[override]
        return (self.body,)

    def rewrite_operands(self, rewrite: Rewrite) -> None:
        self.iterable = self.iterable and rewrite(self.iterable)
        self.condition = rewrite(self.condition)
        self.initial = [rewrite(value) for value in self.initial]


@dataclass(frozen=True, slots=True)
class Read:
    """The slice of an array that an iteration of a map sees.

    `axis`, if there is one, follows the iterator. The axes in `units` have length 1, and go.
    """

    array: Value
    axis: int | None = 0
    units: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Output:
    """How a map makes one result of what its iterations yield.

    They are stacked, or combined by a ufunc in any order. `lengths` is the shape of the result,
    where None stands for an added axis of length 1.
    """

    lengths: tuple[Value | None, ...]
    reduction: Any = None


@dataclass(eq=False, slots=True)
class Map(Operation):
    """A loop of `length` iterations that may run in any order, or all at once.

    The body maps `(index, *slices)` to one value for each output. It may write its own slices, and
    nothing else. A slice with no axis left is a number, or an array of rank 0 if it is written.
    """

    length: Value
    reads: list[Read] = field(default_factory=list)
    body: Region = field(default_factory=lambda: Region([Value(INT, "i")]))
    outputs: list[Output] = field(default_factory=list)

    def add_read(self, array: Value, axis: int = 0) -> Value:
        """Return the slice of an array along an axis, as a new parameter of the body."""
        kind = array.type
        if not (isinstance(kind, Array) and kind.ndim and 0 <= axis < kind.ndim):
            raise ValueError(f"{array!r} has no axis {axis}")
        part = Array(kind.dtype, kind.ndim - 1) if kind.ndim > 1 else scalar(kind.dtype.type)
        self.reads.append(Read(array, axis))
        self.body.params.append(Value(part, array.name))
        return self.body.params[-1]

    def add_output(self, part: Value, reduction: Any = None, shape: Iterable[Value] = ()) -> Value:
        """Yield a number, or an array of this shape, and return the map's result for it."""
        if not isinstance(part.type, Array | Scalar):
            raise ValueError(f"a map yields numbers and arrays, not {part!r}")
        lengths = (*shape,) if reduction else (self.length, *shape)
        dtype = part.type.dtype
        self.outputs.append(Output(lengths, reduction))
        self.body.results.append(part)
        self.results.append(Value(Array(dtype, len(lengths)) if lengths else scalar(dtype.type)))
        return self.results[-1]

    @property
    def slices(self) -> list[Value]:
        return self.body.params[1:]

    @property
    def operands(self) -> list[Value]:
        lengths = (n for output in self.outputs for n in output.lengths if n is not None)
        return [self.length, *(read.array for read in self.reads), *lengths]

    @property
    def regions(self) -> tuple[Region, ...]:  # type: ignore[override]
        return (self.body,)

    def rewrite_operands(self, rewrite: Rewrite) -> None:
        self.length = rewrite(self.length)
        self.reads = [Read(rewrite(read.array), read.axis, read.units) for read in self.reads]
        self.outputs = [
            Output(tuple(n and rewrite(n) for n in output.lengths), output.reduction)
            for output in self.outputs
        ]


@dataclass(eq=False, slots=True)
class Try(Operation):
    """Yields the body's results or, if it raises, those of the handler, given the exception."""

    body: Region
    handler: Region

    @property
    def regions(self) -> tuple[Region, ...]:  # type: ignore[override]
        return self.body, self.handler


@dataclass(eq=False, slots=True, repr=False)
class Function:
    """A named region. An adjoint also has a `pullback`, which closes over the body's values."""

    name: str
    body: Region
    pullback: Region | None = None
    position: Position | None = None

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.body, self.pullback) if self.pullback else (self.body,)

    def __str__(self) -> str:
        from s2sad.ir.printer import format_function

        return format_function(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from s2sad.ir.dot import to_html

        return to_html(self)


@dataclass(eq=False, slots=True, repr=False)
class Bundle(Function):
    """An interpreted function, with the pieces and the other functions that its derivative uses."""

    parts: list[Function] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Outlined:
    """Untyped IR cut out of a function, such as one of its loops.

    As a callee it takes the body's parameters by position, and returns the tuple of its results.
    """

    function: Function

    def __repr__(self) -> str:
        return self.function.name


def is_const(value: Value, expected: object) -> bool:
    """Tell whether a value is the given constant: that very object, or an equal real number."""
    if not isinstance(value, Const):
        return False
    if type(expected) in (int, float) and type(value.value) in (int, float):
        return bool(value.value == expected)
    return value.value is expected


def is_array_variable(value: Value) -> bool:
    return type(value) is Value and isinstance(value.type, Array)


def range_bounds(args: Sequence[Value]) -> tuple[Value, Value, Value]:
    """Return the start, the stop and the step that the arguments of `range` give."""
    if len(args) == 1:
        return Const(0), args[0], Const(1)
    return args[0], args[1], args[2] if len(args) == 3 else Const(1)


def variables(operands: Iterable[Value]) -> Iterator[Value]:
    """Yield the SSA values among the operands, looking inside packs."""
    for operand in operands:
        if type(operand) is Value:
            yield operand
        elif type(operand) is Pack:
            yield from variables(operand.items)


def walk(region: Region) -> Iterator[Operation]:
    """Yield every operation in program order, each before those that it encloses."""
    pending = [iter(region.operations)]  # nested generators would hand each one up every level
    while pending:
        for op in pending[-1]:
            yield op
            if regions := op.regions:
                pending += [iter(inner.operations) for inner in reversed(regions)]
                break
        else:
            pending.pop()


def walk_all(function: Function) -> Iterator[Operation]:
    """Yield every operation of a function, and then those of its pullback."""
    return chain.from_iterable(map(walk, function.regions))


def calls_in(region: Region) -> Iterator[Call]:
    return (op for op in walk(region) if isinstance(op, Call))


def all_calls(function: Function) -> Iterator[Call]:
    return chain.from_iterable(map(calls_in, function.regions))


def regions_within(region: Region) -> list[Region]:
    """Return a region, and all those that it encloses."""
    return [region, *(inner for op in walk(region) for inner in op.regions)]


def reads(op: Operation) -> Iterator[Value]:
    """Yield each use of a value by an operation, or anywhere inside it."""
    operands = op.operands
    for region in op.regions:
        _add_operands(region, operands)
    return variables(operands)


def _add_operands(region: Region, operands: list[Value]) -> list[Value]:
    for op in region.operations:
        operands += op.operands
        for inner in op.regions:
            _add_operands(inner, operands)
    operands += region.results
    return operands


def free_variables(region: Region) -> list[Value]:
    """Return what a region reads from outside, in order of first use."""
    defined = set(region.params)
    for op in walk(region):
        defined.update(op.results)
        for inner in op.regions:
            defined.update(inner.params)
    used = variables(_add_operands(region, []))
    return [value for value in dict.fromkeys(used) if value not in defined]


def replaced(value: Value, replacements: Mapping[Value, Value]) -> Value:
    if type(value) is Pack:
        return Pack(value.kind, (replaced(item, replacements) for item in value.items))
    return replacements.get(value, value)


def resolved(replacements: Mapping[Value, Value]) -> dict[Value, Value]:
    """Return where each chain of replacements ends."""
    final = dict(replacements)
    for key in final:
        while final[key] in replacements:
            final[key] = replacements[final[key]]
    return final


def substitute(region: Region, replacements: Mapping[Value, Value]) -> None:
    """Replace uses throughout a region, in place."""
    if not replacements:
        return
    for op in region.operations:
        substitute_operands(op, replacements)
        for inner in op.regions:
            substitute(inner, replacements)
    region.results = [replaced(value, replacements) for value in region.results]


def substitute_operands(op: Operation, replacements: Mapping[Value, Value]) -> None:
    """Replace the uses by one operation. Its regions are left alone."""
    for operand in op.operands if replacements else ():
        if operand in replacements or type(operand) is Pack:
            op.rewrite_operands(lambda value: replaced(value, replacements))
            return
