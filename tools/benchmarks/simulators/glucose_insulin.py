"""A model of glucose and insulin, integrated from meal to meal with odeint."""

import numpy as np
from scipy.integrate import odeint
from scipy.interpolate import interp1d

GROUP = "stepping"
WRT = 0

NAMES = ("p1", "p2", "p3", "gut")
insulin = interp1d([0, 60, 200, 400, 700, 2000], [8.0, 50.0, 15.0, 45.0, 10.0, 8.0])


def minimal_model(state, t, p):
    glucose, action, stomach = state
    return [
        -(p["p1"] + action) * glucose + p["p1"] * 90.0 + p["gut"] * stomach,
        -p["p2"] * action + p["p3"] * (insulin(t) - 8.0),
        -p["gut"] * stomach,
    ]


def objective(logs, meals, measured):
    p = {name: 10**value for name, value in zip(NAMES, logs)}
    state, curves = np.array([90.0, 0.0, 0.0]), []
    for k, meal in enumerate(meals):
        state = state + [0.0, 0.0, meal]
        times = np.linspace(240.0 * k, 240.0 * (k + 1), 13)
        solution = odeint(minimal_model, state, times, args=(p,), rtol=1e-10, atol=1e-10)
        curves.append(solution[1:, 0])
        state = solution[-1]
    return np.sum((np.hstack(curves) - measured) ** 2) / measured.size


def make_args(scale=1):
    meals = np.array([60.0, 90.0, 75.0])
    return np.array([-1.6, -1.5, -4.9, -1.4]), meals, np.random.default_rng(1).normal(100, 8, 36)
