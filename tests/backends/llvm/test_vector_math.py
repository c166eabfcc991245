import math
import sys

import numpy as np
import pytest
from scipy import special

EDGES = [
    0.0,
    -0.0,
    5e-324,
    -5e-324,
    2.2e-308,
    1.0,
    -1.0,
    1.8e308 / 2,
    math.inf,
    -math.inf,
    math.nan,
]


def anywhere(rng, count=40_000):
    """Every exponent and sign is as likely as any other."""
    return rng.integers(0, 2**64, count, np.uint64).view(float)


def ulps(got, wanted):
    with np.errstate(all="ignore"):
        gaps = np.abs(got - wanted) / np.spacing(np.minimum(np.abs(wanted), 1e308))
    is_same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
    is_special = ~np.isfinite(wanted) | ~np.isfinite(got) | (got == wanted)
    return np.where(is_same | (np.isnan(got) & np.isnan(wanted)), 0, np.where(is_special, 99, gaps))


def from_libm(name, *arrays):
    """`math` is the C library. Where it raises, NumPy knows the inf or NaN that is due."""

    def one(*xs):
        try:
            return getattr(math, name)(*xs)
        except (ValueError, OverflowError):
            return getattr(np, name)(*xs)

    with np.errstate(all="ignore"):
        return np.array([one(*xs) for xs in zip(*(x.tolist() for x in arrays))])


@pytest.mark.parametrize(
    ("name", "function", "reach"),
    [
        ("exp", lambda x: np.exp(x), 750),
        ("log", lambda x: np.log(x), 3),
        ("log1p", lambda x: np.log1p(x), 3),
        ("cosh", lambda x: np.cosh(x), 715),
        ("tanh", lambda x: np.tanh(x), 20),
        ("erf", lambda x: special.erf(x), 7),
        ("sin", lambda x: np.sin(x), 1e9),
        ("cos", lambda x: np.cos(x), 1e9),
    ],
)
def test_within_two_ulp_of_libm(compiled, compilations, rng, name, function, reach):
    near_zeros = np.arange(1, 2000) * (math.pi / 2)
    x = np.concatenate(
        [EDGES, near_zeros, anywhere(rng), *rng.uniform(-1, 1, (2, 30_000)) * [[2], [reach]]]
    )
    kernel = compiled(function, x)
    moderate = x[~(np.abs(x) > 1e9) | np.isinf(x)]
    most = 3 if (name, sys.platform) == ("erf", "win32") else 2  # another library, other errors
    for points in moderate, x:  # the widest angles go to the C library
        assert ulps(kernel.run(points)[0], from_libm(name, points)).max() <= most
    assert f"@{name}(" not in compilations[0].text()


def test_hypot_is_within_two_ulp_of_libm(compiled, rng):
    sides = anywhere(rng)
    with np.errstate(all="ignore"):
        alike = sides * rng.uniform(-1, 1, len(sides))
    edges = [grid.ravel() for grid in np.meshgrid(EDGES, EDGES)]
    x, y = np.concatenate([edges, (sides, alike), (sides, anywhere(rng))], axis=1)
    (got,) = compiled(lambda x, y: np.hypot(x, y), x, y).run(x, y)
    assert ulps(got, from_libm("hypot", x, y)).max() <= 2


def test_powers_are_within_two_ulp_of_libm(compiled, rng):
    edges = np.array([*EDGES, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 2.0**53, 1 + 2**-52])
    bases = np.concatenate([np.abs(anywhere(rng)), rng.uniform(0.5, 2, 30_000)])
    with np.errstate(all="ignore"):
        in_range = rng.uniform(-750, 712, len(bases)) / np.log(bases)
    pairs = [
        [grid.ravel() for grid in np.meshgrid(edges, edges)],
        (bases, in_range),
        (rng.uniform(-9, 9, 9999), rng.integers(-99, 99, 9999)),
        (anywhere(rng, 9999), anywhere(rng, 9999)),
    ]
    x, y = np.concatenate(pairs, axis=1)
    (got,) = compiled(lambda x, y: x**y, x, y).run(x, y)
    assert ulps(got, from_libm("pow", x, y)).max() <= 2
