"""NumPy's helper objects: `np.vectorize`, and the index tricks `np.r_` and `np.c_`."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from s2sad.rules.common import Array, as_operand, cast, unsupported
from s2sad.rules.numpy.shapes import with_rank
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import real, signed


def _range_of(item: slice) -> Array:
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if isinstance(step, complex):
        return np.linspace(start, item.stop, int(abs(step)))
    return np.arange(start, item.stop, step)


@composite(
    type(np.r_).__getitem__,
    examples=[
        (np.r_, (signed(), signed(3), 0, slice(0, 1, 3j))),
        (np.c_, (signed(3), signed(3, 2))),
        (np.r_, ("0,2", signed(3), [1, 2, 3])),
    ],
)
def joined(self: Any, key: Any) -> Array:
    items = key if isinstance(key, tuple) else (key,)
    axis, ndim, place = (-1, 2, 0) if isinstance(self, type(np.c_)) else (0, 1, -1)
    if not isinstance(self, (type(np.r_), type(np.c_))):
        unsupported("this kind of concatenation")
    if isinstance(items[0], str):
        if items[0] in ("r", "c") or len(items) == 1:
            unsupported("np.r_ or np.c_ making an np.matrix")
        given = [int(number) for number in items[0].split(",")]
        axis, ndim, place = given + [axis, ndim, place][len(given) :]
        items = items[1:]
    values = [_range_of(item) if isinstance(item, slice) else as_operand(item) for item in items]
    dtype, parts = np.result_type(*values), []
    for value in values:
        part, n = with_rank(np.asarray(value, dtype), ndim), np.ndim(value)
        if place != -1 and 0 < n < ndim:
            first = place if place >= 0 else place + ndim - n + 1
            part = np.moveaxis(part, tuple(range(-n, 0)), tuple(range(first, first + n)))
        parts.append(part)
    return np.concatenate(parts, axis)


def _core_ranks(signature: str | None, count: int) -> list[int]:
    if signature is None:
        return [0] * count
    inputs = re.findall(r"\(([^)]*)\)", signature.partition("->")[0])
    return [len(re.findall(r"\w+", names)) for names in inputs]


@composite(
    np.vectorize.__call__,
    examples=[
        (np.vectorize(lambda a, b: a * b if a > b else a - b), real(signed(2, 3)), real(signed(3))),
        (np.vectorize(lambda v: (v @ v, 2 * v), signature="(n)->(),(n)"), signed(2, 3)),
        example(np.vectorize(np.polyval, [complex], excluded={"p"}), p=signed(3), x=signed(2)),
    ],
)
def vectorized(self: Any, /, *args: Any, **keywords: Any) -> Any:
    given: dict[Any, Any] = {**dict(enumerate(args)), **keywords}
    keys = [key for key in given if key not in self.excluded]
    arrays, ranks = [np.asarray(given[key]) for key in keys], _core_ranks(self.signature, len(keys))
    shape = np.broadcast_shapes(*[a.shape[: a.ndim - n] for a, n in zip(arrays, ranks)])
    if not keys or 0 in shape:
        unsupported("np.vectorize with no elements to map over")
    arrays = [np.broadcast_to(a, shape + a.shape[a.ndim - n :]) for a, n in zip(arrays, ranks)]

    def call(index: tuple[int, ...], as_python: bool) -> tuple[Any, ...]:
        items = [a[index].item() if as_python else a[index] for a in arrays]
        current = {**given, **dict(zip(keys, items))}
        positional = [current[k] for k in range(len(args))]
        result = self.pyfunc(*positional, **{name: current[name] for name in keywords})
        return result if isinstance(result, tuple) else (result,)

    # As in NumPy, a first call decides the dtypes, and is made again unless it is cached.
    indices, plain = list(np.ndindex(shape)), self.signature is None
    extra = plain and self.otypes is None and not self.cache
    first = call(indices[0], plain and self.otypes is not None)
    rows = [call(indices[0], True) if extra else first, *[call(i, plain) for i in indices[1:]]]
    dtypes = self.otypes or [np.asarray(part).dtype for part in first]
    columns = [cast(np.array([row[k] for row in rows]), dtypes[k]) for k in range(len(first))]
    results = tuple([np.reshape(column, shape + column.shape[1:]) for column in columns])
    return results[0] if len(results) == 1 else results
