"""What the backward sweep reads from a tape is what the forward sweep saved."""

import numpy as np
from numpy.testing import assert_allclose

import s2sad


def test_the_tangent_of_a_single_precision_number_is_saved_as_its_field():
    def steps(p, dtype):
        c = np.ones(3, dtype)
        for k in range(len(p)):
            c = np.sin(c) * dtype(p[k])
            c[0] += 1
        return np.sum(c * c)

    p, tangent = np.random.default_rng(0).normal(size=(2, 30))
    found = s2sad.hvp(steps, backend="native")(p, np.float32, tangent=tangent)
    gradient = s2sad.grad(steps, backend="numpy")
    ahead, behind = (gradient(p + step * tangent, np.float64) for step in (1e-6, -1e-6))
    assert_allclose(found, (ahead - behind) / 2e-6, atol=1e-4)
