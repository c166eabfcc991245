"""Copies of containers and instances compile, and share what Python's copies share."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
from tiers import X, assert_compiled, assert_right, assert_right_in_every_mode

import s2sad

DEFAULTS = {"solver": {"gain": 1.5, "name": "rk4"}, "weights": np.ones(3), "pair": (1, [2.0])}


@dataclass
class State:
    u: np.ndarray
    v: np.ndarray


def configured(x):
    settings = copy.deepcopy(DEFAULTS)
    settings["solver"]["gain"] *= x[0]
    settings["weights"] *= x
    return settings["solver"]["gain"] * settings["weights"] @ x * settings["pair"][1][0]


def trial_steps(x):
    state = State(x * 2, np.cos(x))
    for _ in range(len(x)):
        trial, view = copy.deepcopy(state), copy.copy(state)
        trial.u += trial.v
        view.v *= 0.5
        state.u, state.v = np.sin(trial.u), state.v + state.u
    return state.u @ state.v


def holds_one_array_twice(x):
    twin = copy.deepcopy(State(u := x * 2, u))
    twin.u *= x
    return twin.v @ u


class Named(dict):
    __getattr__ = dict.get


def named_settings(x):
    own = copy.deepcopy(named := Named(weights=x * 2))
    own["weights"] *= x
    return own.weights @ named.weights


@pytest.mark.parametrize("f", [named_settings, configured, trial_steps, holds_one_array_twice])
def test_it_is_one_piece(f):
    assert_compiled(f)
    assert_right_in_every_mode(f)
    assert DEFAULTS["solver"]["gain"] == 1.5 and DEFAULTS["weights"].sum() == 3


def test_arrays_that_only_the_run_finds_to_be_one_stay_one():
    def f(x):
        u = x * 2
        twin = copy.deepcopy([u, u if x[0] > 0 else x * 3])
        twin[0] *= x
        return twin[1] @ x

    assert_right(f, -X)
    assert_right(f, X)


def test_parts_of_an_argument_that_are_one_stay_one():
    def f(x, settings):
        own = copy.deepcopy(settings)
        own["a"]["k"] = x[0]
        return own["b"]["k"] * x[1]

    gradient, shared = s2sad.grad(f), {"k": 2.0}
    assert list(gradient(X, {"a": {"k": 2.0}, "b": {"k": 2.0}})) == [0, 2, 0]
    assert list(gradient(X, {"a": shared, "b": shared})) == [X[1], X[0], 0]
