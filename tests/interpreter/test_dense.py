"""Matrix wrappers: gradients as dense matrices, and dense seeds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad

WEIGHTS = np.arange(9.0).reshape(3, 3)


class Wrapper:
    def __init__(self, field, form):
        self.field, self.form = field, form

    def __array__(self, dtype=None, copy=None):
        return self.form(self.field)


def weighted(wrapper):
    return np.sum(WEIGHTS * wrapper)


@pytest.mark.parametrize(
    ("field", "form", "projection"),
    [
        (np.ones(3), np.diag, np.diag([0.0, 4.0, 8.0])),
        (2.0, lambda v: np.full((3, 3), v), np.full((3, 3), 4.0)),
        (np.eye(3), lambda a: np.triu(a) + np.triu(a, 1).T, (WEIGHTS + WEIGHTS.T) / 2),
        (np.eye(3), lambda a: np.triu(a, 1) + np.eye(3), np.triu(WEIGHTS, 1)),
    ],
)
def test_natural_gradient_is_the_projection_of_the_dense_one(field, form, projection):
    wrapper = Wrapper(field, form)
    assert_allclose(s2sad.natural(wrapper, s2sad.grad(weighted)(wrapper)), projection, atol=1e-12)


def test_wrapper_that_is_not_linear_has_no_natural_gradient():
    wrapper = Wrapper(np.ones(3), lambda v: np.outer(v, v))
    with pytest.raises(ValueError, match="not linear"):
        s2sad.natural(wrapper, s2sad.grad(weighted)(wrapper))


def test_dense_seed_serves_for_a_wrapper(route):
    _, pullback = s2sad.vjp(lambda x: {"d": Wrapper(x * x, np.diag)})(np.array([1.0, 2.0, 3.0]))
    assert_allclose(pullback({"d": WEIGHTS}), [0, 16, 48])
    with pytest.raises(ValueError, match=r"seed\['d'\] has shape \(2, 2\)"):
        pullback({"d": np.eye(2)})
