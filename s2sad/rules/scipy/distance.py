"""`scipy.spatial.distance`: tables of distances between rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy._lib._array_api import _asarray
from scipy.spatial import distance

from s2sad.rules.common import Array, Option, as_array, cast, held, modulus_power, unsupported
from s2sad.rules.definitions import defines, follow
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import positive, positive_definite, real, signed

ROWS, WEIGHTS = real(signed(4, 3)), real(positive(3))
METRICS = [
    "euclidean",
    "sqeuclidean",
    "cityblock",
    "chebyshev",
    "cosine",
    "correlation",
    "canberra",
    "braycurtis",
    "seuclidean",
    "mahalanobis",
    lambda u, v: np.sum((u - v) ** 4),
]
OPTIONS: list[dict[str, Any]] = [
    *[{"metric": metric} for metric in METRICS],
    {"metric": "minkowski", "p": 3, "w": WEIGHTS},
    {"metric": "seuclidean", "V": WEIGHTS},
    {"metric": "mahalanobis", "VI": real(positive_definite(3, 3))},
]


def _distances(
    u: Array,
    v: Array,
    metric: Any,
    p: Array = 2,
    w: Array = None,
    V: Array = None,
    VI: Array = None,
) -> Array:
    """Measure along the last axis. At distance 0, a root's slope meets the zeros of the squares."""

    def total(terms: Array) -> Array:
        return np.sum(terms if w is None else terms * as_array(w), axis=-1)

    if metric == "sqeuclidean":
        return total((u - v) ** 2)
    if metric == "euclidean":
        return np.sqrt(total((u - v) ** 2))
    if metric == "cityblock":
        return total(np.abs(u - v))
    if metric == "chebyshev" or (metric == "minkowski" and p == np.inf):
        return np.max(np.abs(u - v) if w is None else np.abs(u - v) * (as_array(w) > 0), axis=-1)
    if metric == "minkowski":
        return total(modulus_power(u - v, p)) ** (1 / p)
    if metric == "canberra":
        size = np.abs(u) + np.abs(v)
        return total(np.abs(u - v) / (size + (size == 0)))
    if metric == "braycurtis":
        return total(np.abs(u - v)) / total(np.abs(u + v))
    if metric == "seuclidean":
        return np.sqrt(total((u - v) ** 2 / as_array(V)))
    if metric == "mahalanobis":
        return np.sqrt(total((u - v) @ as_array(VI) * (u - v)))
    if metric == "correlation":
        u, v = [x - np.average(x, -1, w, keepdims=True) for x in (u, v)]
    elif metric != "cosine":
        unsupported("a table of distances in this metric")
    return 1 - total(u * v) / np.sqrt(total(u * u) * total(v * v))


def _with_spread(metric: str, options: dict[str, Any], *tables: Array) -> dict[str, Any]:
    """Complete the options of the two metrics that take their scale from the rows by default."""
    if metric == "seuclidean" and options.get("V") is None:
        return {**options, "V": np.var(np.concatenate(tables), axis=0, ddof=1)}
    if metric == "mahalanobis" and options.get("VI") is None:
        covariance = np.atleast_2d(np.cov(np.concatenate(tables), rowvar=False))
        return {**options, "VI": np.linalg.inv(covariance)}
    return options


def _rows(x: Array) -> Array:
    if np.ndim(x) != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    return cast(as_array(x), float)


@composite(distance.cdist, examples=[example(ROWS, real(signed(2, 3)), **o) for o in OPTIONS])
def cdist(XA: Array, XB: Array, metric: Option = "euclidean", **options: Any) -> Array:
    a, b = _rows(XA), _rows(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    if callable(metric):
        return np.array(
            [[metric(u, v, **options) for v in as_array(XB)] for u in as_array(XA)], float
        )
    return _distances(a[:, None], b, metric, **_with_spread(metric, options, a, b))


@composite(distance.pdist, examples=[example(ROWS, **options) for options in OPTIONS])
def pdist(X: Array, metric: Option = "euclidean", **options: Any) -> Array:
    rows = _rows(X)
    i, j = np.triu_indices(len(rows), 1)
    if callable(metric):
        return np.array(
            [metric(u, v, **options) for u, v in zip(as_array(X)[i], as_array(X)[j])], float
        )
    return _distances(rows[i], rows[j], metric, **_with_spread(metric, options, rows))


@composite(distance.squareform, examples=[(real(signed(6)),), (real(signed(3, 3)), "no", False)])
def squareform(X: Array, force: str = "no", checks: bool = True) -> Array:
    x = as_array(X)
    if x.ndim == 2:
        if checks:
            held(distance.is_valid_dm, x, throw=True)
        return x[np.triu_indices(len(x), 1)]
    n = int(np.sqrt(2 * len(x))) + 1
    if n * (n - 1) != 2 * len(x):
        raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2")
    upper = np.zeros((n, n), x.dtype)
    upper[np.triu_indices(n, 1)] = x
    return upper + np.transpose(upper)


@defines(_asarray)
def converted(array: Any, dtype: Option = None, order: Option = None) -> Array:
    """SciPy's own first looks for the array's library, which in compiled code is NumPy."""
    return np.asarray(array, dtype, order)


follow("scipy.spatial.distance")
