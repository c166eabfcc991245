"""The splines, sparse matrices and distributions that random programs use."""

import numpy as np
from scipy import interpolate, sparse, stats

KNOTS = np.linspace(-1.5, 1.5, 4)
CURVE = interpolate.CubicSpline(KNOTS, [0.5, -0.25, 0.75, 0.125])
B_CURVE = interpolate.make_interp_spline(KNOTS, [0.5, -0.25, 0.75, 0.125], k=2)
MIX = sparse.csr_array([[0.5, 0, 0, 0.25], [0, -0.5, 0, 0], [0.125, 0, 0.25, 0], [0, 0, 0.5, 0]])
BANDS = sparse.dia_matrix(MIX)
PRIOR = stats.halfcauchy(-2.0, 3.0)


def assembled(v):
    a = sparse.lil_array((4, 4))
    for k in range(4):
        a[k, k] += 3.0
        a[k, k - 1] -= np.sin(v[k])
    return a.tocsc()
