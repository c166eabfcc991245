"""An aquifer pumped by wells, stepped implicitly with a factorised sparse matrix."""

import json
import logging

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

GROUP = "stepping"
WRT = 0

log = logging.getLogger("aquifer")
SETTINGS = """{"side": 16, "dt": 0.5, "storage": 0.2,
 "wells": [{"cell": [4, 5], "rate": 1.0, "until": 30}, {"cell": [11, 9], "rate": 0.6, "until": 55}],
 "gauges": [[3, 3], [8, 8], [12, 6]]}"""


def operator(conductivity, side):
    difference = sp.diags([-1.0, 1.0], [-1, 0], shape=(side + 1, side))
    gradient = sp.vstack([sp.kron(difference, sp.eye(side)), sp.kron(sp.eye(side), difference)])
    return gradient.T @ sp.diags(conductivity) @ gradient


def objective(log_conductivity, observed):
    settings = json.loads(SETTINGS)
    side, dt = settings["side"], settings["dt"]
    matrix = settings["storage"] / dt * sp.eye(side**2) + operator(np.exp(log_conductivity), side)
    solve = splu(matrix.tocsc()).solve
    gauges = [np.ravel_multi_index(cell, (side, side)) for cell in settings["gauges"]]
    head, misfit = np.zeros(side**2), 0.0
    for step, levels in enumerate(observed):
        source = np.zeros((side, side))
        for well in settings["wells"]:
            if step * dt < well["until"]:
                source[tuple(well["cell"])] -= well["rate"]
        head = solve(settings["storage"] / dt * head + source.ravel())
        misfit += np.sum((head[gauges] - levels) ** 2)
        log.debug("step %d: lowest head %.3f", step, head.min())
    return misfit


def make_args(scale=1):
    rng = np.random.default_rng(14)
    return rng.normal(0.0, 0.3, 2 * 16 * 17), rng.normal(-0.2, 0.05, (int(150 * scale), 3))
