"""Judges the derivatives of a smooth function of one array by differences of its plain value."""

import numpy as np

import s2sad

MODES = ("reverse", "forward", "second")
# Central differences of the eighth order.
FIRST = np.array([3, -32, 168, -672, 0, 672, -168, 32, -3]) / 840
SECOND = np.array([-9, 128, -1008, 8064, -14350, 8064, -1008, 128, -9]) / 5040


def direction_like(x, seed):
    rng = np.random.default_rng(seed)
    d = rng.normal(size=np.shape(x))
    return (d + 1j * rng.normal(size=np.shape(x)) if np.iscomplexobj(x) else d)[()]


def differences(f, x, e, step):
    """Return the slope and the curvature along a direction."""
    values = np.array([f(x + k * step * e) for k in range(-4, 5)])
    return FIRST @ values / step, SECOND @ values / step**2


def dot(a, b):
    return np.real(np.vdot(a, b))


def computed(mode, f, x, e, other):
    """Return the slope along `e`, or the Hessian's entry for `e` and `other`."""
    if mode == "reverse":
        return dot(s2sad.grad(f, backend="numpy")(x), e)
    if mode == "forward":
        return s2sad.jvp(f, backend="numpy")(x, tangent=e)[1]
    if mode == "second":
        return dot(s2sad.hvp(f, backend="numpy")(x, tangent=e), other)
    inner = s2sad.grad(f, backend="numpy")
    if mode == "reverse twice":
        return dot(s2sad.grad(lambda x: dot(inner(x), e), backend="numpy")(x), other)
    slope = s2sad.jvp(f, backend="numpy")
    return s2sad.jvp(lambda x: slope(x, tangent=e)[1], backend="numpy")(x, tangent=other)[1]


def verdict(mode, f, x, e=None, *, other=None, step=2e-3, tolerance=1e-6):
    """Return "right", "refused", or the two numbers that differ."""
    e = direction_like(x, 1) if e is None else e
    other = direction_like(x, 2) if other is None else other
    try:
        got = computed(mode, f, x, e, other)
    except s2sad.DifferentiationError as error:
        return "refused" if ".py:" in str(error) else str(error)
    want = differences(f, x, e, step)[0]
    if mode not in ("reverse", "forward"):
        want = (differences(f, x, e + other, step)[1] - differences(f, x, e - other, step)[1]) / 4
    return "right" if abs(got - want) <= tolerance * (1 + abs(want)) else f"{got} for {want}"
