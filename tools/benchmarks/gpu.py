"""Times value and gradient on a GPU: s2sad on CuPy arrays, and the JAX port under `jit`.

    python tools/benchmarks/gpu.py [WORKLOAD:SCALE ...]
"""

import os
import runpy
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import numpy as np

import s2sad

DEFAULT = ["gaussian_process:64", "gmm:40", "wave2d:1"]


def seconds(call, wait):
    """Return the median time of a call, once it is warm, and its result."""
    result, times = wait(call()), []
    end = perf_counter() + 1.0
    while len(times) < 5 or perf_counter() < end:
        start = perf_counter()
        wait(call())
        times.append(perf_counter() - start)
    return median(times), result


def synchronised(result):
    cupy.cuda.Device().synchronize()
    return result


def moved(args, to):
    return jax.tree.map(lambda x: to(x) if isinstance(x, np.ndarray) else x, args)


def flat(tree):
    leaves = jax.tree.leaves(tree)
    return np.concatenate([np.ravel(x.get() if hasattr(x, "get") else x) for x in leaves])


def measure(name, scale):
    workload = runpy.run_path(str(Path(__file__).parent / "workloads" / f"{name}.py"))
    args, wrt = workload["make_args"](float(scale)), workload["WRT"]
    ours = s2sad.value_and_grad(workload["objective"], wrt)
    theirs = jax.jit(jax.value_and_grad(workload["jax_objective"](), wrt))
    for_cupy, for_jax = moved(args, cupy.asarray), moved(args, jax.device_put)
    device, found = seconds(lambda: ours(*for_cupy), synchronised)
    peer, expected = seconds(lambda: theirs(*for_jax), jax.block_until_ready)
    for part, reference in zip(found, expected):
        error = np.linalg.norm(flat(part) - flat(reference))
        assert error <= 1e-8 * np.linalg.norm(flat(reference)), f"{name} differs by {error}"
    times = " | ".join(f"{1e3 * time:.3g}" for time in (device, peer))
    print(f"| {name} | {scale} | {times} | {peer / device:.2f} |", flush=True)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print(f"{jax.devices()[0].device_kind}, CuPy {cupy.__version__}, JAX {jax.__version__}")
    print("| workload | scale | s2sad (ms) | JAX (ms) | JAX / s2sad |")
    print("| --- " * 5 + "|")
    for choice in sys.argv[1:] or DEFAULT:
        measure(*choice.split(":"))
