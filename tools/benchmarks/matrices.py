"""Time dense Jacobians and Hessians beside JAX's, and check that the two agree."""

import argparse
import importlib
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from modes import steady
from run import XLA_FLAGS, clock

import s2sad

STEPS = 200


def residual(p, t, y, xp=np):
    return p[0] * xp.exp(-p[1] * t) + p[2] - y


def network(x, w1, w2, w3, xp=np):
    return w3 @ xp.tanh(w2 @ xp.tanh(w1 @ x))


def step(y, rates, coupling, xp=np):
    return y + 0.01 * (rates * y * (1 - y) + coupling @ xp.sin(y))


def stepper(rates, y, coupling):
    for _ in range(STEPS):
        y = step(y, rates, coupling)
    return y


def jax_stepper(rates, y, coupling, xp):
    loop = importlib.import_module("jax").lax.fori_loop
    return loop(0, STEPS, lambda _, y: step(y, rates, coupling, xp), y)


def forces(x):
    total = np.zeros(len(x))
    for i in range(len(x)):
        for j in range(i):
            gap = x[i] - x[j]
            push = gap * np.exp(-gap * gap)
            total[i] += push
            total[j] -= push
    return total


def jax_forces(x, xp):
    gap = x[:, None] - x
    return xp.sum(gap * xp.exp(-gap * gap), axis=1)


def rosenbrock(x, xp=np):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def logistic(w, features, labels, xp=np):
    return xp.sum(xp.log1p(xp.exp(-labels * (features @ w))))


class Case(NamedTuple):
    function: Callable[..., Any]
    port: Callable[..., Any]
    transform: str  # JAX's name for it
    args: tuple[Any, ...]


def cases() -> dict[str, Case]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return rng.normal(size=shape) / np.sqrt(shape[-1])

    def layers(inputs: int, hidden: int, outputs: int) -> tuple[Any, ...]:
        weights = normal(hidden, inputs), normal(hidden, hidden), normal(outputs, hidden)
        return normal(inputs), *weights

    points = np.array([1.0, 2.0, 0.5]), np.linspace(0, 1, 1000), normal(1000)
    model = 1 + normal(40), rng.uniform(0.3, 0.7, 40), 0.2 * normal(40, 40)
    data = normal(200), normal(1000, 200), np.sign(normal(1000))
    return {
        "residual 1000x3": Case(residual, residual, "jacfwd", points),
        "network 100x200": Case(network, network, "jacrev", layers(200, 256, 100)),
        "network 200x100": Case(network, network, "jacfwd", layers(100, 256, 200)),
        "network 50x2000": Case(network, network, "jacrev", layers(2000, 128, 50)),
        "stepper 40x40": Case(stepper, jax_stepper, "jacfwd", model),
        "forces 60x60": Case(forces, jax_forces, "jacfwd", (rng.normal(size=60),)),
        "rosenbrock 10x10": Case(rosenbrock, rosenbrock, "hessian", (normal(10),)),
        "rosenbrock 200x200": Case(rosenbrock, rosenbrock, "hessian", (normal(200),)),
        "logistic 200x200": Case(logistic, logistic, "hessian", data),
    }


def ours(case: Case) -> Callable[[], Any]:
    transform = s2sad.hessian if case.transform == "hessian" else s2sad.jacobian
    return partial(transform(case.function), *case.args)


def jaxs(case: Case) -> Callable[[], Any]:
    jax = importlib.import_module("jax")
    matrix = jax.jit(getattr(jax, case.transform)(partial(case.port, xp=jax.numpy)))
    placed = jax.device_put(case.args)
    return lambda: matrix(*placed).block_until_ready()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only cases whose name contains this")
    parser.add_argument("--no-peers", action="store_true", help="leave JAX out")
    options = parser.parse_args()
    os.environ |= {"XLA_FLAGS": XLA_FLAGS, "JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu"}
    tools = [ours, jaxs] if not options.no_peers and importlib.util.find_spec("jax") else [ours]
    columns = "first", "steady", "jax first", "jax steady"
    print(f"{'ms':20}" + "".join(f"{name:>12}" for name in columns))
    are_right, ratios = [], []
    with tempfile.TemporaryDirectory() as os.environ["S2SAD_CACHE_DIR"]:
        for name, case in cases().items():
            if options.k in name:
                calls = [tool(case) for tool in tools]
                times = [time for call in calls for time in (clock(call)[0], steady(call))]
                are_right.append(np.allclose(calls[0](), calls[-1](), 1e-9, 1e-12))
                cells = "".join(f"{1e3 * time:12.3f}" for time in times)
                print(f"{name:20}{cells if are_right[-1] else '       WRONG'}", flush=True)
                ratios += [time / times[1] for time in times[3:] if are_right[-1]]
    if ratios:
        print(f"\nGeometric mean of jax steady / steady: {geometric_mean(ratios):.2f}")
    return int(not all(are_right))


if __name__ == "__main__":
    sys.exit(main())
