"""Times `s2sad.dask.value_and_grad` on one worker and on two, each with one thread.

    python tools/benchmarks/workers.py [STEPS]

The machine must be idle, with two cores or more.
"""

import os
import sys
from statistics import median
from time import perf_counter

os.environ.update(S2SAD_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import dask
import numpy as np
from distributed import Client, LocalCluster

import s2sad.dask

SHARDS = 4


def misfit(p, observed):
    """Fit a driven pendulum to one recording."""
    angle, speed, total = 0.1, 0.0, 0.0
    for t in range(len(observed)):
        speed += 0.01 * (p[2] * np.cos(0.02 * t) - p[0] * np.sin(angle) - p[1] * speed)
        angle += 0.01 * speed
        total += (angle - observed[t]) ** 2
    return total


def recording(seed, steps):
    return np.random.default_rng(seed).normal(0.0, 0.1, steps)


def seconds(objective):
    p, times = np.array([1.0, 0.5, 0.3]), []
    for _ in range(25):
        start = perf_counter()
        result = objective(p)
        times.append(perf_counter() - start)
    return median(times[10:]), np.append(*result)  # the first calls compile


def in_process(steps):
    derivative, shards = s2sad.value_and_grad(misfit), [recording(k, steps) for k in range(SHARDS)]
    return seconds(lambda p: list(map(sum, zip(*(derivative(p, shard) for shard in shards)))))


def on_cluster(workers, steps):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster):
        shards = [dask.delayed(recording)(k, steps) for k in range(SHARDS)]
        return seconds(s2sad.dask.value_and_grad(misfit, shards))


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 400_000
    alone, expected = in_process(steps)
    print(f"| no cluster | {1e3 * alone:.0f} ms |")
    for workers in (1, 2):
        time, found = on_cluster(workers, steps)
        np.testing.assert_allclose(found, expected, rtol=1e-9)
        print(f"| {workers} worker{'s' * (workers > 1)} | {1e3 * time:.0f} ms |")
