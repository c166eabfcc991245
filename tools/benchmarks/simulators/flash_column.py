"""A train of flash drums, each solved for its vapour fraction, with properties from a table."""

import numpy as np
from scipy.optimize import brentq

GROUP = "loops"
WRT = (0, 1)

ANTOINE = {
    "pentane": (3.9892, 1070.617, -40.454),
    "hexane": (4.00266, 1171.53, -48.784),
    "heptane": (4.02832, 1268.636, -56.199),
    "octane": (4.04867, 1355.126, -63.633),
}


def vapour_pressure(species, temperature):
    a, b, c = ANTOINE[species]
    return 10 ** (a - b / (temperature + c))


def flash(feed, temperature, pressure):
    total = sum(feed.values())
    ratios = {species: vapour_pressure(species, temperature) / pressure for species in feed}

    def rachford_rice(beta):
        return sum(feed[s] / total * (k - 1) / (1 + beta * (k - 1)) for s, k in ratios.items())

    try:
        beta = brentq(rachford_rice, 0.0, 1.0, xtol=1e-14)
    except ValueError:
        beta = 0.0 if rachford_rice(0.0) < 0 else 1.0
    vapour = {s: feed[s] * beta * k / (1 + beta * (k - 1)) for s, k in ratios.items()}
    return vapour, {s: feed[s] - vapour[s] for s in feed}


def objective(temperatures, pressure, feeds):
    profit = 0.0
    for row in feeds:
        liquid = dict(zip(ANTOINE, row))
        for temperature in temperatures:
            vapour, liquid = flash(liquid, temperature, pressure)
            profit += vapour["pentane"] - 0.5 * vapour["octane"]
    return profit / len(feeds)


def make_args(scale=1):
    feeds = np.random.default_rng(4).uniform(0.7, 1.3, (int(40 * scale), 4))
    return np.array([338.0, 345.0, 352.0, 358.0]), np.float64(1.0), feeds
