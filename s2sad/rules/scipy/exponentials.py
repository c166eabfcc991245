"""`scipy.sparse.linalg`: exponentials, whose series SciPy ends once the value has converged."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from s2sad.rules.common import Array, Option, as_array, cast, held, unsupported
from s2sad.rules.directives import variation
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import real, signed

REACH, TERMS = 4, 30  # the norm that a step may have, and the terms that then give every digit


@composite(sparse_linalg.expm, examples=[(signed(3, 3),)])
def expm(A: Any) -> Array:
    if sparse.issparse(A):
        unsupported("scipy.sparse.linalg.expm of a sparse matrix")
    return linalg.expm(as_array(A))


def _centre_and_radius(a: Any) -> tuple[complex, float]:
    """Return a number, and a bound on the norm of the matrix less that multiple of the identity."""
    if isinstance(a, sparse_linalg.LinearOperator):
        return 0.0, float(sparse_linalg.onenormest(a))
    centre = np.mean(a.diagonal())
    return centre.item(), float(abs(a - centre * sparse.eye_array(a.shape[0])).sum(axis=0).max())


def _advanced(a: Any, x: Array, time: Array, centre: complex, radius: float) -> Array:
    """Return `expm(time * a) @ x`, by a series whose length does not depend on `x`."""
    steps = max(math.ceil(radius * abs(time) / REACH), 1)
    for _ in range(steps):
        term = x
        for k in range(1, TERMS):
            term = (a @ term - centre * term) * (time / steps / k)
            x = x + term
        x = x * np.exp(centre * time / steps)
    return x


@composite(
    sparse_linalg.expm_multiply,
    examples=[(signed(3, 3), signed(3)), example(signed(2, 2), signed(2, 2), real(signed()), 3, 4)],
)
def expm_multiply(
    A: Any,
    B: Array,
    start: Array = None,
    stop: Array = None,
    num: Option = None,
    endpoint: Option = None,
    traceA: Option = None,
) -> Array:
    found = held(sparse_linalg.expm_multiply, A, B, start, stop, num, endpoint, traceA)
    if sparse.issparse(B):
        unsupported("scipy.sparse.linalg.expm_multiply of a sparse right side")
    x, disc = cast(as_array(B), found.dtype), held(_centre_and_radius, A)
    if start is None and stop is None:
        return found + cast(variation(_advanced(A, x, 1.0, *disc)), found.dtype)
    times, states = np.linspace(start, stop, len(found), endpoint is None or endpoint), []
    for time in np.diff(times, prepend=0):
        states.append(x := _advanced(A, x, time, *disc))
    return found + cast(variation(np.array(states)), found.dtype)
