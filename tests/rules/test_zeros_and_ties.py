"""Hold the reductions, statistics and other composites of numbers at zeros, ones and ties.

Each example of a rule is taken again with special values. Wherever differences of the plain
function show it to be smooth, the gradient and the curvature must be theirs.
"""

import os
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_every_rule import (
    COMPILED,
    THOROUGH,
    code_of,
    is_float,
    leaves,
    name_of,
    points,
    random_like,
    repeatable,
    tree_map,
    written_out,
)
from test_higher_orders import weighted

import s2sad
from s2sad.rules.registry import Composite, General

MODULES = """arithmetic creation elementary reductions selection statistics stdlib ufunc_methods
distance gammas multivariate physics short_cuts special stats summaries""".split()  # noqa: SIM905
CHECKED = [
    rule
    for rule in COMPILED
    if isinstance(rule, Composite | General)
    and rule.function is not np.partition  # which of two equal entries goes where is not defined
    and os.path.basename(code_of(rule).co_filename)[:-3] in MODULES
]
STEP = 2.0**-13


def is_complex(x):
    return is_float(x) and np.iscomplexobj(x)


def special_versions(inputs):
    """Yield all the inputs as one vector, with one or all of them made special."""
    sizes = [np.size(x) for x in inputs]
    usual, ends = np.concatenate([np.ravel(x) for x in inputs]), np.cumsum(sizes)
    parts = [slice(None), *[slice(end - size, end) for size, end in zip(sizes, ends)]]
    for part in parts[len(inputs) == 1 :]:
        for fill, count in (0.0, None), (1.0, None), (0.0, 1), (0.0, 2), (usual[part][0], 2):
            version = usual.copy()
            version[part][:count] = fill
            yield np.where(np.isnan(usual), usual, version)


def taylor(f, x, direction):
    """Return the slope and the curvature along a line. Each is NaN unless both sides agree."""
    offsets = np.arange(5)
    try:
        sides = [[f(x + sign * STEP * k * direction) for k in offsets] for sign in (1, -1)]
    except (ArithmeticError, ValueError):
        return np.nan, np.nan
    if not np.all(np.isfinite(sides)):
        return np.nan, np.nan
    right, left = np.polynomial.polynomial.polyfit(offsets, np.transpose(sides), 4).T[:, 1:3]
    right, left = right * [1 / STEP, 2 / STEP**2], left * [-1 / STEP, 2 / STEP**2]
    return np.where(np.isclose(right, left, [1e-7, 1e-5], [1e-7, 1e-5]), right, np.nan)


def check(call, inputs, rng):
    """Return how many special points were smooth."""
    run, wrt = repeatable(call), tuple(range(len(inputs)))
    value = run(call, inputs)
    seed = tree_map(lambda y: random_like(y, rng), value)
    seed = tree_map(lambda y, d: d if d is None else np.where(np.isfinite(y), d, 0), value, seed)

    def objective(*x):
        return weighted(seed, call(*x))

    def split(vector):
        parts = np.split(vector, np.cumsum([np.size(x) for x in inputs])[:-1])
        return tuple(p.reshape(x.shape) if np.ndim(x) else p.item() for p, x in zip(parts, inputs))

    def plain(vector):
        value = run(call, split(vector))
        kept = tree_map(lambda d, y: None if d is None else np.where(d != 0, y, 0), seed, value)
        return weighted(seed, kept)

    def joined(tree):
        return np.concatenate([np.ravel(x) for x in tree])

    gradient, product = (mode(objective, wrt, backend="numpy") for mode in (s2sad.grad, s2sad.hvp))
    count = 0
    for x in {x.tobytes(): x for x in special_versions(inputs)}.values():
        a, b = rng.normal(size=(2, len(x)))
        lines = [taylor(plain, x, direction) for direction in (a, b, a + b, a - b)]
        slopes, curvatures = np.transpose(lines)
        # At a kink of a median, each line is smooth, but their slopes do not add up.
        if np.allclose(slopes[2:], [slopes[0] + slopes[1], slopes[0] - slopes[1]], 1e-6, 1e-6):
            count += 1
            found = run(gradient, split(x))
            assert_allclose(joined(found) @ a, slopes[0], 1e-6, 1e-6, err_msg=f"slope at {x}")
            if np.isclose(sum(curvatures[2:]), 2 * sum(curvatures[:2]), 1e-4, 1e-4):
                found = run(partial(product, tangent=split(a)), split(x))
                assert_allclose(joined(found) @ a, curvatures[0], 1e-4, 1e-4, err_msg=f"at {x}")
    return count


@pytest.mark.parametrize("rule", CHECKED, ids=[name_of(rule.function) for rule in CHECKED])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
def test_rule_is_right_wherever_its_function_is_smooth(rule, tmp_path):
    """The first example is tried, and the last, which has the rarest options."""
    examples = [each for each in points(rule) if not any(map(is_complex, leaves(each[1:3])))]
    counts = []
    for k, (spec, args, keywords, rng) in enumerate(examples):
        call, inputs = written_out(rule.function, spec, args, keywords, tmp_path / f"call{k}.py")
        if inputs and (THOROUGH or k in (0, len(examples) - 1)):
            value = repeatable(call)(call, inputs)
            if not isinstance(value, dict) and any(map(is_float, leaves(value))):
                counts.append(check(call, inputs, rng))
    if not any(counts):
        pytest.skip("its function is smooth at none of these points")
