"""Typical adjoints: first their numbers, from running the dump, and then how they read.

`S2SAD_REWRITE_GOLDEN=1 pytest` accepts new text. Read the diff before you commit it.
"""

import math
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad

GOLDEN = Path(__file__).parents[2] / "golden"


def decay(rate, y, observed):
    loss = 0.0
    for t in range(len(observed)):
        y = y - rate * y * y
        loss += (y - observed[t]) ** 2
    return loss


def pendulum_energy(angle, speed):
    return 0.5 * speed**2 + 9.81 * (1 - math.cos(angle))


def horner(coefficients, x):
    value = 0.0
    for c in coefficients:
        value = value * x + c
    return value


def newton_root(a):
    x = a
    while abs(x * x - a) > 1e-13:
        x = 0.5 * (x + a / x)
    return x


def huber(residual, delta):
    if residual > delta:
        loss = delta * (residual - 0.5 * delta)
    elif residual < -delta:
        loss = -delta * (residual + 0.5 * delta)
    else:
        loss = 0.5 * residual**2
    return loss


def first_passage(rate, steps):
    level = 1.0
    for _ in range(steps):
        level += rate * math.sqrt(level)
        if level > 3.0:
            break
    return level


def shift(y):
    y[1:] = y[:-1]
    return y @ np.array([1.0, 10.0, 100.0, 1000.0])


def heat(k, u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += k * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u**2)


def forward_substitution(lower, b):
    x = np.zeros(len(b))
    for i in range(len(b)):
        total = b[i]
        for j in range(i):
            total -= lower[i, j] * x[j]
        x[i] = total / lower[i, i]
    return x[-1]


def logistic_loss(weights, features, labels):
    margin = labels * (features @ weights)
    return np.sum(np.log1p(np.exp(-margin)))


def layer(params, x):
    hidden = np.tanh(params["w"] @ x + params["b"])
    return hidden @ hidden


def spring(stiffness, position):
    return -stiffness * position**3


def oscillator(stiffness, position, velocity, steps):
    for _ in range(steps):
        velocity += 0.1 * spring(stiffness, position)
        position += 0.1 * velocity
    return position


def shadowed(np, range, saved):
    pullback = 0.0
    for zip in saved:
        pullback = math.sin(pullback * np) + zip * range
    return pullback


def ramp(*shape):
    return np.cos(np.arange(math.prod(shape))).reshape(shape) + 1.5


CASES = {
    decay: (0, lambda: (0.3, 1.0, ramp(4))),
    pendulum_energy: ((0, 1), lambda: (0.4, 1.2)),
    horner: ((0, 1), lambda: (ramp(4), 0.7)),
    newton_root: (0, lambda: (2.0,)),
    huber: ((0, 1), lambda: (-2.0, 0.5)),
    first_passage: (0, lambda: (0.4, 20)),
    shift: (0, lambda: (ramp(4),)),
    heat: ((0, 1), lambda: (0.2, ramp(6), 3)),
    forward_substitution: ((0, 1), lambda: (ramp(3, 3), ramp(3))),
    logistic_loss: (0, lambda: (ramp(2) - 2, ramp(3, 2), np.array([1.0, -1.0, 1.0]))),
    layer: (0, lambda: ({"w": ramp(2, 3) / 9, "b": ramp(2) / 9}, ramp(3))),
    oscillator: ((0, 1), lambda: (2.0, 1.0, 0.0, 5)),
    shadowed: ((0, 1, 2), lambda: (0.3, 0.7, ramp(3))),
}


@pytest.fixture
def golden():
    def check(name, text):
        if os.environ.get("S2SAD_REWRITE_GOLDEN"):
            (GOLDEN / name).write_text(text, "utf-8")
        assert text == (GOLDEN / name).read_text("utf-8")

    return check


def restarted(rate, tank):
    level = tank.level * rate
    tank.level, tank.last = 0.0, level
    return level


def test_dump_assigns_attributes():
    text = s2sad.grad(restarted).source(3.0, SimpleNamespace(level=2.0, last=0.0))
    exec(text, module := {})
    value, pullback = module["restarted_vjp"](3.0, tank := SimpleNamespace(level=2.0, last=0.0))
    assert (value, pullback(1.0), tank.level, tank.last) == (6.0, 2.0, 0.0, 6.0)


def moved(value, step):
    """Move each number along a direction that is made from its own value."""
    if isinstance(value, dict):
        return {key: moved(item, step) for key, item in value.items()}
    return value + step * np.sin(7 * value)


def slope(gradient, value):
    if isinstance(value, dict):
        return sum(slope(gradient[key], value[key]) for key in value)
    return np.sum(gradient * np.sin(7 * value))


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_dump_runs_and_reads_as_it_did(function, golden):
    wrt, make_args = CASES[function]
    name = f"{function.__name__}_vjp"
    text = s2sad.grad(function, wrt).source(*make_args())
    module = {}
    exec(text, module)
    value, pullback = module[name](*make_args())
    assert_allclose(value, function(*make_args()))

    def at(index, step):
        args = list(make_args())
        args[index] = moved(args[index], step)
        return function(*args)

    gradients = zip(wrt, pullback(1.0)) if isinstance(wrt, tuple) else [(wrt, pullback(1.0))]
    for index, gradient in gradients:
        expected = (at(index, 1e-6) - at(index, -1e-6)) / 2e-6
        assert_allclose(slope(gradient, make_args()[index]), expected, rtol=1e-6, atol=1e-8)
    golden(f"{name}.txt", text)
