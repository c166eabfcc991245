"""Check every rule through the compiler in forward mode and at second order, on both routes.

A composite is only a program made of the others, so it is left to S2SAD_TEST_THOROUGH=1.
"""

from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_every_rule import (
    COMPILED,
    THOROUGH,
    accuracy,
    assert_same,
    differences,
    inner,
    is_float,
    leaves,
    name_of,
    points,
    random_like,
    repeatable,
    tree_map,
    written_out,
)

import s2sad
from s2sad.rules.registry import Composite

CHECKED = [rule for rule in COMPILED if THOROUGH or not isinstance(rule, Composite)]


def weighted(seed, value):
    if seed is None:
        return 0.0
    if isinstance(seed, tuple | list):
        total = 0.0
        for k in range(len(seed)):
            total = total + weighted(seed[k], value[k])
        return total
    return np.sum(np.real(np.conj(seed) * value))


def check_orders(call, inputs, rng):
    run, wrt = repeatable(call), tuple(range(len(inputs)))
    expected = run(call, inputs)
    if not inputs or isinstance(expected, dict) or not any(map(is_float, leaves(expected))):
        return
    seed, direction = tree_map(lambda x: random_like(x, rng), (expected, inputs))
    seed = tree_map(lambda y, d: d if d is None else np.where(np.isfinite(y), d, 0), expected, seed)
    step, tolerance = accuracy(expected)

    def along(transformed):
        return run(lambda *x: transformed(*x, tangent=direction), inputs)

    def finite(tree):
        return tree_map(lambda s, d: s if s is None else np.where(s != 0, d, 0), seed, tree)

    value, tangent = along(s2sad.jvp(call, wrt, backend="numpy"))
    assert_same(value, expected, 1e-10)
    slope = inner(seed, finite(differences(lambda x: run(call, x), inputs, direction, step)))
    assert_allclose(inner(seed, finite(tangent)), slope, rtol=tolerance, atol=tolerance)

    def scalar(*x):
        return weighted(seed, call(*x))

    gradient = s2sad.grad(scalar, wrt, backend="numpy")
    other = tree_map(lambda x: random_like(x, rng), inputs)
    change = differences(lambda x: inner(other, run(gradient, x)), inputs, direction, step)
    product = along(s2sad.hvp(scalar, wrt, backend="numpy"))
    assert_allclose(inner(other, product), change, rtol=10 * tolerance, atol=10 * tolerance)


@pytest.mark.parametrize("route", ["typed", "dispatched"])
@pytest.mark.parametrize("rule", CHECKED, ids=[name_of(rule.function) for rule in CHECKED])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
def test_rule_serves_forward_mode_and_second_order(rule, route, tmp_path, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "promote" if route == "dispatched" else "")
    for k, (spec, args, keywords, rng) in enumerate(islice(points(rule), None if THOROUGH else 1)):
        path = tmp_path / f"call{k}.py"
        check_orders(*written_out(rule.function, spec, args, keywords, path), rng)
