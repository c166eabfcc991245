"""`scipy.sparse.csgraph`: the length of a shortest path is the sum of the weights along it."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph as graphs

from s2sad.rules.common import Array, Option, held, unsupported
from s2sad.rules.directives import variation
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.samples import positive, real
from s2sad.rules.watching import flag_if_moving


def _search(function: Function, graph: Any, args: Any, options: Any) -> tuple[dict[str, Any], Any]:
    """Return a call's options by name, and its results with the predecessors."""
    given = inspect.signature(function).bind(graph, *args, **options).arguments
    named = {name: value for name, value in given.items() if name not in ("csgraph", "overwrite")}
    return named, function(graph, **{**named, "return_predecessors": True})


def _weights(graph: Any, starts: Array, ends: Array) -> Array:
    weights = np.asarray(graph[starts, ends], float).ravel()
    return np.where(np.isfinite(weights), weights, 0)


def _path_lengths(graph: Any, lengths: Array, before: Array, directed: bool) -> Array:
    """Add up the weights from each source. Each round doubles the number of edges in a sum."""
    sources, ends = np.nonzero(before >= 0)
    starts, total = before[sources, ends], np.zeros(lengths.shape)
    if len(ends) == 0:
        return total
    edges = _weights(graph, starts, ends)
    if not directed:
        rise = lengths[sources, ends] - lengths[sources, starts]
        back = _weights(graph, ends, starts)
        edges = np.where(np.abs(back - rise) < np.abs(edges - rise), back, edges)
    total[sources, ends] = edges
    earlier = np.where(before >= 0, before, np.arange(lengths.shape[1]))
    while True:
        total = total + np.take_along_axis(total, earlier, 1)
        earlier, previous = np.take_along_axis(earlier, earlier, 1), earlier
        if np.array_equal(earlier, previous):
            return total


def _register(function: Function) -> None:
    weights = real(positive(4, 4))

    @composite(
        function, examples=[(weights,), example(weights, directed=False, return_predecessors=True)]
    )
    def definition(csgraph: Any, *args: Option, **options: Option) -> Any:
        if isinstance(csgraph, np.ma.MaskedArray):
            unsupported("the shortest paths of a masked array")
        named, (lengths, before, *rest) = held(_search, function, csgraph, args, options)
        if not named.get("unweighted"):
            graph = csgraph.tocsr() if sparse.issparse(csgraph) else np.asarray(csgraph, float)
            if not sparse.issparse(graph):  # a zero is no edge, but the least weight is one
                flag_if_moving(graph[(graph == 0) & ~np.eye(len(graph), dtype=bool)])
            trees = np.atleast_2d(lengths), np.atleast_2d(before)
            sums = _path_lengths(graph, *trees, named.get("directed", True))
            lengths = lengths + np.reshape(variation(sums), lengths.shape)
        return (lengths, before, *rest) if named.get("return_predecessors") else lengths


for each in "shortest_path dijkstra floyd_warshall bellman_ford johnson".split():  # noqa: SIM905
    _register(getattr(graphs, each))
