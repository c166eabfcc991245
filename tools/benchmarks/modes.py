"""Time jvp against the native value, and hvp against the gradient, beside JAX. Check each."""

import argparse
import copy
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np
from run import (
    BATCH_SECONDS,
    STEADY_SECONDS,
    WORKLOADS,
    XLA_FLAGS,
    build,
    clock,
    directions,
    leaves,
    load,
    remap,
)

import s2sad

Call = Callable[[], Any]
RATIOS = ("jvp", "native"), ("hvp", "grad"), ("jax jvp", "jvp"), ("jax hvp", "hvp")
COLUMNS = "native", "jvp", "jax jvp", "grad", "hvp", "jax hvp"


def steady(call: Call) -> float:
    call()
    best, deadline = clock(call)[0], perf_counter() + STEADY_SECONDS
    while perf_counter() < deadline:
        best = min(best, clock(call, max(1, int(BATCH_SECONDS / best)))[0])
    return best


def ours(work: ModuleType, args: Any, wrt: tuple[int, ...], tangent: Any) -> dict[str, Call]:
    return {
        "jvp": partial(s2sad.jvp(work.objective, wrt), *copy.deepcopy(args), tangent=tangent),
        "grad": partial(s2sad.grad(work.objective, wrt), *copy.deepcopy(args)),
        "hvp": partial(s2sad.hvp(work.objective, wrt), *copy.deepcopy(args), tangent=tangent),
    }


def jaxs(work: ModuleType, args: Any, wrt: tuple[int, ...], tangent: Any) -> dict[str, Call]:
    """Forward mode, and forward over reverse, each jitted as a whole."""
    jax, port = importlib.import_module("jax"), work.jax_objective()

    def along(function: Any, *given: Any) -> Any:
        def of_varied(*varied: Any) -> Any:
            moved = dict(zip(wrt, varied))
            return function(*(moved.get(k, arg) for k, arg in enumerate(given[:-1])))

        return jax.jvp(of_varied, tuple(given[k] for k in wrt), given[-1])

    fixed = [k for k, arg in enumerate(args) if isinstance(arg, int)]
    placed = remap(jax.device_put, (*args, tangent))
    forward = jax.jit(partial(along, port), static_argnums=fixed)
    second = jax.jit(lambda *given: along(jax.grad(port, wrt), *given)[1], static_argnums=fixed)
    return {
        "jax jvp": lambda: jax.block_until_ready(forward(*placed)),
        "jax hvp": lambda: jax.block_until_ready(second(*placed)),
    }


def dot(a: Any, b: Any) -> float:
    return float(sum(np.sum(np.asarray(x) * y) for x, y in zip(leaves(a), leaves(b), strict=True)))


def is_right(work: ModuleType, args: Any, wrt: Any, tangent: Any, calls: dict[str, Call]) -> bool:
    """Compare with the gradient, and with its central differences at two step sizes."""

    def slope(step: float) -> float:
        moved, parts = list(copy.deepcopy(args)), iter(leaves(tangent))
        for k in wrt:
            moved[k] = remap(lambda x: x + step * next(parts), moved[k])
        return dot(s2sad.grad(work.objective, wrt)(*moved), tangent)

    curvatures = [(slope(step) - slope(-step)) / (2 * step) for step in (1e-5, 1e-7, 1e-9)]
    return all(
        np.isclose(call()[1], slope(0.0), 1e-8, 0)
        if name.endswith("jvp")
        else np.isclose(dot(call(), tangent), curvatures, 1e-3, 0).any()
        for name, call in calls.items()
        if name.endswith("vp")
    )


def measure(work: ModuleType, scale: float, peers: bool) -> dict[str, float] | None:
    args, wrt = work.make_args(scale), tuple(np.atleast_1d(work.WRT).tolist())
    parts = iter(directions(work, args))
    tangent = tuple(remap(lambda _: next(parts), args[k]) for k in wrt)
    calls = ours(work, args, wrt, tangent)
    if peers and importlib.util.find_spec("jax") and hasattr(work, "jax_objective"):
        calls |= jaxs(work, args, wrt, tangent)
    if not is_right(work, args, wrt, tangent, calls):
        return None
    times = {name: steady(call) for name, call in calls.items()}
    if work.GROUP == "loops" and importlib.util.find_spec("numba"):  # last: it rebinds the helpers
        native, _ = build("native", importlib.import_module("numba"), work, args)
        times["native"] = steady(partial(native, *copy.deepcopy(args)))
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only workloads whose name contains this")
    parser.add_argument("--group", default="loops", choices=("loops", "stepping", "arrays"))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the work")
    parser.add_argument("--no-peers", action="store_true", help="leave JAX out")
    options = parser.parse_args()
    os.environ |= {"XLA_FLAGS": XLA_FLAGS, "JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu"}
    works = [load(path) for path in sorted(WORKLOADS.glob("[!_]*.py")) if options.k in path.stem]
    print(f"{'steady ms':20}" + "".join(f"{name:>10}" for name in COLUMNS))
    rows = []
    for work in (work for work in works if options.group == work.GROUP):
        rows.append(times := measure(work, options.scale, not options.no_peers))
        cells = (f"{1e3 * times[c]:10.3f}" if c in times else " " * 10 for c in COLUMNS if times)
        print(f"{work.__name__:20}{''.join(cells) or '     WRONG'}", flush=True)
    print("\nGeometric means")
    for a, b in RATIOS:
        if ratios := [row[a] / row[b] for row in rows if row and a in row and b in row]:
            print(f"{a + ' / ' + b:20}{geometric_mean(ratios):10.2f}  ({len(ratios)} workloads)")
    return int(None in rows)


if __name__ == "__main__":
    sys.exit(main())
