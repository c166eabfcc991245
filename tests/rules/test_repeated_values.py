"""Smooth functions of a matrix, where its eigenvalues or singular values repeat.

Each derivative is right or refused, in every mode and on both routes. `Row.right` has the modes in
which a refusal would be needless.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from smooth import MODES, verdict

import s2sad

W = np.random.default_rng(5).normal(size=(4, 4))
Q, Q4 = np.linalg.qr(W[:3, :3])[0], np.linalg.qr(W)[0]
EYE, PAIR = np.eye(3), np.diag([1.0, 1, 3])
PAIRS = [
    *(PAIR, Q @ PAIR @ Q.T, PAIR + 0j, np.diag([1, 1 + 3e-16, 3]), np.diag([1, 1 + 1e-12, 3])),
    Q @ np.diag([2, 2 + 1e-8, 3]) @ Q.T,
]
ISOMETRIES = [EYE, Q, Q4[:, :2], Q4[:2], 1j * Q]
SPARSE = np.eye(4, 3) * [2, 0, 0]
DEFICIENT = [
    *(SPARSE, SPARSE.T, np.outer(W[0], W[1, :3]), np.eye(4, 3) * [2, 1, 0]),
    *(Q4[:, :3] * [2, 1, 0] @ Q, np.diag([2, 1, 0j]), np.diag([2.0, 1, 0])),
]
JORDAN = np.array([[0, 1, 0], [0, 0, 0], [0, 0, 3.0]])
LESLIE = np.array([[1, 2, 0, 0], [0.5, 0, 0, 0], [0, 0.5, 0, 0], [0, 0, 0.5, 0]])
DEFECTIVE = [JORDAN, LESLIE, W[:3, :3] @ (JORDAN + EYE) @ np.linalg.inv(W[:3, :3])]


def eigh(a):
    return np.linalg.eigh((a + a.conj().T) / 2)


def strain(a):
    w, v = eigh(a)
    return v * np.log(w) @ v.conj().T


def shear(a):
    return strain(a)[0, 1].real + strain(a)[0, 1].imag


def total_strain(a):
    return np.sum(strain(a)).real


def dilation(a):
    return np.trace(strain(a)).real


def squared_strain(a):
    return np.sum(strain(a) * strain(a).conj()).real


def product_of_strains(a):
    return (strain(a)[0, 0] * strain(a)[0, 1]).real


def shear_after_a_piece(a):
    with contextlib.nullcontext():
        w, v = eigh(a)
    return (v * np.log(w) @ v.conj().T)[0, 1].real


def shear_by_scipy(a):
    w, v = linalg.eigh(a + a.conj().T)
    return (v * np.log(w / 2) @ v.conj().T)[0, 1].real


def shear_of_bands(a):
    w, v = linalg.eigh_tridiagonal(np.diag(a), np.diag(a, 1))
    return (v * np.log(w) @ v.T)[0, 1]


def shear_by_eig(a):
    w, v = np.linalg.eig(a)
    return (v * np.log(w) @ np.linalg.inv(v))[0, 1].real


def leading_share(a):
    w, v = eigh(a)
    return w[-1] * np.abs(v[:, -1] @ W[0, :3]) ** 2 / np.sum(w * w)


def projector(a):
    v = eigh(a)[1][:, :2]
    return np.sum((v @ v.conj().T)[0, 1:]).real


def rubber(a):
    return np.log(np.sum(np.linalg.eigvalsh(a.conj().T @ a) ** 1.3))


def rubber_ignoring_vectors(a):
    return np.sum(eigh(a)[0] ** 1.3)


def squares(a):
    return np.linalg.eigvalsh(a + a.conj().T) ** 2


def energy_across_pieces(a):
    with contextlib.nullcontext():
        return np.sum(np.sqrt(squares(a) + 1))


def even_in_singular_values(a):
    return np.log(np.sum(np.cos(np.linalg.svd(a)[1] / 3)))


def nuclear_norm(a):
    return np.linalg.norm(a, "nuc")


def weighted(a):
    return np.sum(W[: len(a), : a.shape[1]] * a).real


def polar_factor(a):
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return weighted(u @ vh)


def rebuilt_corner(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return (u * s @ vh)[-1, -2].real + (u * s @ vh)[-1, -1].imag


def rebuilt_misfit(a):
    u, s, vh = np.linalg.svd(a)
    return np.sum((u[:, : len(s)] * s @ vh[: len(s)] - W[: len(u), : len(vh)]) ** 2).real


def rank_one_part(a):
    u, s, vh = np.linalg.svd(a)
    return weighted(s[0] * np.outer(u[:, 0], vh[0]))


def null_vector(a):
    return np.abs(np.linalg.svd(a)[2][-1] @ W[0, :3]) ** 2


def pseudo_inverse(a):
    return weighted(np.linalg.pinv(a, 0.2))


def least_squares(a):
    return np.sum(np.linalg.lstsq(a, W[0, : len(a)])[0] ** 3).real


def sum_of_squares(a):
    return np.sum(np.linalg.eigvals(a) ** 2).real


def growth_rate(a):
    return np.max(np.abs(np.linalg.eigvals(a)))


def stable_shares(a):
    w, v = np.linalg.eig(a)
    x = v[:, np.argmax(w.real)]
    return (x @ W[0, : len(a)] / np.sum(x)).real


def volume(a):
    return np.linalg.det(a)


class Row(NamedTuple):
    function: Any
    points: list
    right: tuple = ()


REVERSE, FIRST = MODES[:1], MODES[:2]
ROWS = [
    *(Row(f, [EYE, *PAIRS]) for f in (shear, total_strain, squared_strain, product_of_strains)),
    *(Row(f, [EYE, *PAIRS]) for f in (shear_after_a_piece, shear_by_scipy, shear_by_eig)),
    Row(shear_of_bands, [EYE, PAIR]),
    *(Row(f, PAIRS, REVERSE) for f in (dilation, leading_share, projector)),
    *(Row(f, [EYE, *PAIRS], MODES) for f in (rubber, rubber_ignoring_vectors)),
    Row(energy_across_pieces, [EYE, *PAIRS], FIRST),
    Row(even_in_singular_values, DEFICIENT + ISOMETRIES, MODES),
    *(Row(f, ISOMETRIES, MODES) for f in (nuclear_norm, least_squares)),
    Row(polar_factor, ISOMETRIES, REVERSE),
    *(Row(f, DEFICIENT + ISOMETRIES) for f in (rebuilt_corner, rebuilt_misfit)),
    Row(rank_one_part, DEFICIENT, FIRST),
    Row(null_vector, DEFICIENT[3:], FIRST),
    Row(pseudo_inverse, DEFICIENT + ISOMETRIES, MODES),
    Row(sum_of_squares, DEFECTIVE),
    Row(sum_of_squares, PAIRS, FIRST),
    *(Row(f, DEFECTIVE + PAIRS, FIRST) for f in (growth_rate, stable_shares)),
    Row(volume, [Q * [2, 1, 0] @ Q, np.diag([1, 2, 1e-17]), np.outer(W[0], W[1])], MODES),
]
every_row = pytest.mark.parametrize("row", ROWS, ids=[row.function.__name__ for row in ROWS])


def allowed(mode, right):
    return ["right"] if mode in right else ["right", "refused"]


@pytest.mark.parametrize("row", ROWS[::3], ids=[row.function.__name__ for row in ROWS[::3]])
def test_first_derivatives_at_the_plainest_point(row):
    for mode in FIRST:
        assert verdict(mode, row.function, row.points[0]) in allowed(mode, row.right), mode


@every_row
@pytest.mark.parametrize("route", ["typed", "dispatched"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
def test_every_mode_at_every_point(row, route, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "promote" if route == "dispatched" else "")
    right = row.right if route == "typed" else row.right[:1]
    for k, x in enumerate(row.points):
        for mode in (*MODES, *["reverse twice", "forward twice"] * (route == "typed" or k == 0)):
            assert verdict(mode, row.function, x) in allowed(mode, right), (mode, k)
        stretch = np.eye(*x.shape, dtype=x.dtype) * [1, 2, 4, 3][: x.shape[1]]
        for e in stretch, x:  # these may keep the vectors apart
            for mode in MODES[1:]:
                assert verdict(mode, row.function, x, e) in allowed(mode, right), (mode, k)


def test_stiffness_of_many_elements_some_of_them_at_rest():
    def energy(c):
        return np.sum(np.linalg.eigvalsh(c) ** 2)  # the sum of the squares of the entries

    c = np.stack([EYE, Q @ PAIR @ Q.T, np.diag([1.0, 2, 3])])
    e = np.tril(np.stack([W[:3, :3], W[1:, 1:], W[1:, :3]]))
    assert_allclose(s2sad.hvp(energy)(c, tangent=e), 2 * e + 2 * np.tril(e, -1), atol=1e-12)


def test_hessian_of_an_energy_at_rest_has_its_shear_moduli():
    def energy(a):
        return np.sum(np.linalg.svdvals(a) ** 2)

    assert_allclose(s2sad.hessian(energy)(EYE).reshape(9, 9), 2 * np.eye(9), atol=1e-12)


def test_low_levels_beside_an_enormous_one_do_not_count_as_repeated():
    def ground(x):
        return np.linalg.eigh(np.array([[1, 0, 0], [x, 2, 0], [0, 0, 1e16]]))[1][0, 0] ** 2

    assert_allclose(s2sad.grad(ground)(0.3), -0.6 / 1.36**1.5)  # of 1/2 + 1/2 / sqrt(1 + 4 x^2)


def test_forward_mode_refuses_at_the_line_of_the_factorisation():
    place = rf"test_repeated_values.py:{eigh.__code__.co_firstlineno + 1},"
    with pytest.raises(s2sad.DifferentiationError, match=place):
        s2sad.jacobian(strain, mode="forward")(EYE)


def test_vectors_of_a_repeated_value_stay_those_of_a_plain_call():
    for function, x in (np.linalg.eigh, EYE), (np.linalg.eig, EYE), (np.linalg.svd, SPARSE):
        for got, want in zip(s2sad.vjp(lambda a, f=function: f(a))(x)[0], function(x)):
            assert_allclose(got, want, atol=1e-10)


def test_vector_whose_twin_was_not_asked_for_is_refused():
    def f(e):
        return linalg.eigh_tridiagonal(np.diag(PAIR), e, select="i", select_range=(0, 0))[1].sum()

    with pytest.raises(s2sad.DifferentiationError, match="repeated"):
        s2sad.grad(f)(np.zeros(2))


@pytest.mark.parametrize(
    "vectors",
    [
        lambda a: np.linalg.eigh(a, "L")[1],
        lambda a: np.linalg.eigh(a, "U")[1],
        lambda a: np.linalg.svd(a[:, :3], False)[0],
        lambda a: np.linalg.svd(a[:3], False)[2],
    ],
)
def test_forward_mode_follows_the_phase_of_complex_vectors(vectors):
    def f(a):
        return weighted(1j * vectors(a) ** 2)  # a sign may flip from one matrix to the next

    assert verdict("forward", f, W + 1j * Q4, step=1e-5) == "right"


def test_single_precision_at_rest():
    with pytest.raises(s2sad.DifferentiationError, match="repeated"):
        s2sad.grad(shear)(np.eye(3, dtype=np.float32))
    assert_allclose(s2sad.grad(dilation)(np.eye(3, dtype=np.float32)), EYE, atol=1e-6)
