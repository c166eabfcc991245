"""Smooth functions at the values for which a rule, or SciPy, might take a short cut."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad

SAMPLE = np.array([1.0, -2.0, 0.5, 0.8])


@pytest.mark.parametrize("order", [1.0, 2.0, 3.0])
def test_norm_has_a_slope_by_its_order(order):
    powers = np.abs(SAMPLE) ** order
    norm = np.sum(powers) ** (1 / order)
    expected = norm / order * (powers @ np.log(np.abs(SAMPLE)) / np.sum(powers) - np.log(norm))
    assert_allclose(s2sad.grad(lambda p: np.linalg.norm(SAMPLE, p))(order), expected)


@pytest.mark.parametrize("order", [2, 2.0])
def test_euclidean_norm_is_curved_where_an_entry_is_zero(order):
    hessian = s2sad.hessian(lambda x: np.linalg.norm(x, order))(np.array([0.0, 2.0]))
    assert_allclose(hessian, [[0.5, 0], [0, 0]])
