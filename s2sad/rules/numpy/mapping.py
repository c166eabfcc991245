"""`np.vectorize`: a rule for every form of it, and a definition that makes the usual one a loop."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from s2sad.rules.common import Array, as_array, cast, flattened, unsupported
from s2sad.rules.definitions import defines, is_partial, known
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import real, signed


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


@defines(np.vectorize.__init__)
def initialise(self: Any, pyfunc: Any, otypes: Any = None) -> None:
    if otypes is not None and len(otypes) != 1:
        unsupported("np.vectorize with several results")
    self.pyfunc, self._dtype = pyfunc, None if otypes is None else np.dtype(otypes[0])


def _options(mapping: Any) -> tuple[bool, Any]:
    """Tell whether it maps numbers to numbers, and return the dtype that it has been given."""
    is_special = (
        mapping.signature or mapping.excluded or mapping.cache or not callable(mapping.pyfunc)
    )
    otypes = mapping.otypes or [None]
    return not is_special and len(otypes) == 1, otypes[0] and np.dtype(otypes[0]).char


@defines(np.vectorize.__call__)
def mapped(self: Any, *args: Any) -> Array:
    is_usual, dtype = (True, self._dtype) if is_partial(self) else known(_options, self)
    if not (is_usual and args):
        unsupported("np.vectorize with these options")
    arrays = np.broadcast_arrays(*[as_array(arg) for arg in args])
    lines = [flattened(array) for array in arrays]
    if dtype is None:
        if len(lines[0]) == 0:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        dtype = np.asarray(self.pyfunc(*[line[0] for line in lines])).dtype
    result = np.empty(len(lines[0]), dtype)
    for k in range(len(result)):
        result[k] = self.pyfunc(*[line[k].item() for line in lines])
    return np.reshape(result, arrays[0].shape)
