"""A radiative column, translated from Fortran: common blocks, one-based loops and status codes."""

import math
from types import SimpleNamespace

import numpy as np

GROUP = "loops"
WRT = 0

SIGMA = 5.67e-8
common = SimpleNamespace(nlev=30, ncalls=0, iprint=0)


def radtra(temp, tau, flxup, flxdn):
    common.ncalls += 1
    n = common.nlev
    if min(temp[1:]) <= 0:
        return 1
    flxdn[n] = 0.0
    for k in range(n, 0, -1):
        trans = math.exp(-tau[k])
        flxdn[k - 1] = flxdn[k] * trans + (1 - trans) * SIGMA * temp[k] ** 4
    flxup[0] = 240.0 + flxdn[0]
    for k in range(1, n + 1):
        trans = math.exp(-tau[k])
        flxup[k] = flxup[k - 1] * trans + (1 - trans) * SIGMA * temp[k] ** 4
    return 0


def objective(kappa, nsteps):
    n = common.nlev
    temp = [0.0] + [280.0 - 2.0 * k for k in range(n)]
    tau = [0.0] + [kappa[0] * math.exp(-kappa[1] * k / n) for k in range(n)]
    flxup, flxdn = [0.0] * (n + 1), [0.0] * (n + 1)
    istep = 0
    while istep < nsteps:
        istep += 1
        ierr = radtra(temp, tau, flxup, flxdn)
        if ierr != 0:
            raise SystemExit("radtra failed with ierr = %d" % ierr)
        for k in range(1, n + 1):
            temp[k] += 0.05 * (flxup[k - 1] - flxup[k] + flxdn[k] - flxdn[k - 1])
        if common.iprint and istep % common.iprint == 0:
            print("%6d %10.3f" % (istep, temp[1]))
    return (flxup[0] / SIGMA) ** 0.25


def make_args(scale=1):
    return np.array([0.2, 2.0]), int(200 * scale)
