"""SciPy's neighbour searches. The indices are constants, and the distances follow from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Handler, Keywords
from s2sad.interpreter.opaque.footprint import Hidden
from s2sad.interpreter.packages import defining_module
from s2sad.interpreter.recording import Recording
from s2sad.rules.directives import stop_gradient

Search = Callable[[Recording, Any, Args, Keywords, Handler], Any]  # the last judges other calls


def handler_for(callee: Any) -> Search | None:
    search = _SEARCHES.get(getattr(callee, "__qualname__", ""))
    return search if search and defining_module(callee).startswith("scipy.spatial.") else None


def _build(run: Recording, callee: Any, args: Args, keywords: Keywords, judged: Handler) -> Any:
    """Make a tree, and keep its points in its note as they were given, since it may copy them."""
    made = judged(run, callee, args, keywords)
    tree, rest = (made, args) if isinstance(callee, type) else (args[0], args[1:])
    options = dict(keywords)
    data = rest[0] if rest else options.pop("data")
    if not run.reaches_active(rest[1:], options):
        run.notes[id(tree)] = Hidden([tree, run.call(np.array, data, float)])
    return made


def _indices(run: Recording, callee: Any, args: Args, keywords: Keywords, judged: Handler) -> Any:
    """Make a search for indices, which leaves nothing of the query in the tree."""
    if run.reaches_active(args[0]) and id(args[0]) not in run.notes:
        return judged(run, callee, args, keywords)  # a triangulation computes more as it goes
    given = [run.call(np.asarray, arg) if _has_methods(arg) else arg for arg in args[1:]]
    return callee(args[0], *given, **keywords)


def _has_methods(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic)


def _query(run: Recording, callee: Any, args: Args, keywords: Keywords, judged: Handler) -> Any:
    def query(
        tree: Any, x: Any, k: Any = 1, eps: Any = 0, p: Any = 2, *rest: Any, **named: Any
    ) -> Any:
        note = run.notes.get(id(tree), (tree, tree.data))
        if len(note) != 2 or run.reaches_active(p):
            return judged(run, callee, args, keywords)
        x = run.call(np.asarray, x, float)
        distances, indices = callee(tree, x, k, eps, p, *rest, **named)
        if not tree.n:
            return distances, indices
        box = stop_gradient(tree.boxsize)
        found = run.call(_distances, note[1], x, np.asarray(indices), p, box)
        return run.call(float, found) if type(distances) is float else found, indices

    return query(*args, **keywords)


def _distances(points: Any, x: Any, indices: Any, p: float, box: Any) -> Any:
    """Return the distances to neighbours. One that was not found has the index `len(points)`."""
    is_found = indices < len(points)
    near = np.take(points, np.where(is_found, indices, 0), axis=0)
    gaps = near - (x[..., None, :] if indices.ndim == x.ndim else x)
    if box is not None:
        gaps = gaps - box * np.round(gaps / np.where(box > 0, box, np.inf))
    return np.where(is_found, np.linalg.norm(gaps, p, axis=-1), np.inf)


_SEARCHES: dict[str, Search] = {
    "cKDTree": _build,
    "cKDTree.__init__": _build,
    "cKDTree.query": _query,
    "cKDTree.query_ball_point": _indices,
    "cKDTree.query_ball_tree": _indices,
    "cKDTree.query_pairs": _indices,
    "Delaunay.find_simplex": _indices,
}
