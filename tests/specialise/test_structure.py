"""Containers, objects and closures cost no speed: the whole call still compiles as one kernel."""

import enum
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad

X = np.array([0.3, -0.7, 1.1])


@dataclass
class Params:
    rate: float
    gain: np.ndarray
    steps: int = 20


class State(NamedTuple):
    position: float
    speed: float


@dataclass(frozen=True)
class Frozen:
    level: float
    day: int = 0


class Solver:
    def __init__(self, u, rate):
        self.u, self.old, self.rate, self.time = u.copy(), u.copy(), rate, 0.0

    @property
    def energy(self):
        return self.u @ self.u

    def step(self):
        self.old[:] = self.u - self.rate * np.sin(self.u)
        self.u, self.old = self.old, self.u
        self.u *= 0.99
        self.time += self.rate

    def run(self, steps):
        for _ in range(steps):
            self.step()
        return self.energy * self.time


def reads_fields(p):
    y = p.gain.copy()
    for _ in range(p.steps):
        y -= p.rate * y * p.gain
    return y.sum()


def reads_keys(p):
    y = 1.0
    for _ in range(30):
        y -= p["rate"] * y * p.get("gain", 1.0)
    return y


def carries_a_namedtuple(k):
    state = State(1.0, 0.0)
    for _ in range(40):
        state = state._replace(speed=state.speed - 0.1 * k * state.position)
        state = State(state.position + 0.1 * state.speed, state.speed)
    return state.position


def carries_a_dataclass(k):
    state = Frozen(k)
    while state.day < 40:
        state = replace(state, level=np.sin(state.level) + 0.1 * k, day=state.day + 1)
    return state.level


def builds_a_solver(u):
    return Solver(u, 0.1 * u[0]).run(50)


def closes_over_state(x):
    total = 0.0

    def push(value):
        nonlocal total
        total = 0.5 * total + value * x[0]

    for value in x:
        push(value)
    return total


def sums_a_generator(x):
    return sum(x[i] * x[i - 1] ** 2 for i in range(len(x))) * max(abs(v) for v in x)


def appends_floats(rate):
    history = [0.3]
    for _ in range(100):
        history.append(rate * history[-1] * (1 - history[-1]))
    return np.mean(history) + sum(h * h for h in history) / len(history)


def appends_some(x):
    kept = [v * v for v in np.tile(x, 20) if v > 0]
    return np.sum(np.array(kept) * np.arange(len(kept)))


def appends_arrays(x):
    u, path = np.outer(x, x), []
    for _ in range(40):
        u -= 0.1 * np.sin(u)
        path.append(u.copy())
    return np.sum(np.stack(path) ** 2) + np.sum(path[3] * path[-1])


def appends_ragged_arrays(x):
    rows = [x]
    while len(rows) < 35:
        rows.append(np.concatenate((np.cos(rows[-1]), x[:1])))
    return np.sum(np.concatenate(rows) ** 2) + sum(row[-2] for row in rows)


@pytest.mark.parametrize(
    "function, argument",
    [
        (reads_fields, Params(0.1, X)),
        (reads_keys, {"rate": 0.05, "gain": 0.7, "label": "run"}),
        (carries_a_namedtuple, 0.8),
        (carries_a_dataclass, 0.8),
        (builds_a_solver, X),
        (closes_over_state, X),
        (sums_a_generator, X),
        (appends_floats, 2.8),
        (appends_some, X),
        (appends_arrays, X),
        (appends_ragged_arrays, X),
    ],
)
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_structured_code_is_one_kernel(function, argument, backend):
    s2sad.check_grad(function, argument, backend=backend, mode="reverse")
    value, _ = s2sad.value_and_grad(function, backend=backend)(argument)
    assert_allclose(value, function(argument))
    assert "one kernel" in s2sad.grad(function).explain(argument)


def test_attributes_of_an_argument_are_left_as_by_a_plain_call():
    solver, plain = Solver(X, 0.1), Solver(X, 0.1)
    first, second = solver.u, solver.old
    gradient = s2sad.grad(solver.run, wrt="self")
    assert "one kernel" in gradient.explain(5)
    gradient(5)
    plain.run(5)
    assert solver.u is second and solver.old is first
    assert_allclose([*solver.u, solver.time], [*plain.u, plain.time])
    s2sad.check_grad(Solver.run, Solver(X, 0.1), 5, mode="reverse")


def appends_then_writes(x):
    u, path = x.copy(), []
    for _ in range(40):
        u *= 0.9
        path.append(u)  # every item is the same array
    return np.sum(np.array(path) ** 2)


def test_a_list_holds_references_not_copies():
    assert_allclose(s2sad.grad(appends_then_writes)(X), 80 * 0.9**80 * X)


def against_a_list(rate, observed):
    y, loss = 1.0, 0.0
    for t in range(len(observed)):
        y *= rate
        loss += (y - observed[t]) ** 2
    return loss + rate * sum(observed[2:])


def test_a_long_list_of_numbers_is_data_whatever_its_length():
    gradient = s2sad.grad(against_a_list)
    sources = set()
    for length in (20, 200):
        observed = np.linspace(1, 0, length).tolist()
        s2sad.check_grad(against_a_list, 0.9, observed, mode="reverse")
        s2sad.check_grad(against_a_list, 0.9, [1, *observed], mode="reverse")
        sources.add(gradient.source(0.9, observed))
    assert len(sources) == 1 and "one kernel" in gradient.explain(0.9, observed)


def with_history(rate):
    y, history = 1.0, []
    for _ in range(50):
        y *= rate
        history.append(y)
    return y, history


def test_a_list_that_has_grown_can_be_returned():
    gradient, history = s2sad.grad(with_history, has_aux=True)(0.9)
    assert_allclose(gradient, 50 * 0.9**49)
    assert history == with_history(0.9)[1] and type(history[0]) is float
    _, pullback = s2sad.vjp(with_history)(0.9)
    assert_allclose(pullback((0.0, [1.0, 1.0] + [0.0] * 48)), 1 + 2 * 0.9)


class Material(enum.Enum):
    STEEL = 1

    def __init__(self, _):
        self.stiffness = 2.0

    @property
    def compliance(self):
        return 1 / self.stiffness


def stretches(x):
    return x * (Material.STEEL.stiffness + Material.STEEL.compliance)


def test_attributes_of_enum_members_are_read_on_each_call(monkeypatch):
    gradient = s2sad.grad(stretches)
    assert gradient(1.0) == 2.5
    monkeypatch.setattr(Material.STEEL, "stiffness", 4.0)
    assert gradient(1.0) == 4.25
