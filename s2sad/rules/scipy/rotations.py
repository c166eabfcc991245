"""`scipy.spatial.transform`: its compiled functions, through the twins that it has in Python.

A twin that goes through the angle, or skips work at a special value, would lose derivatives at the
identity. Those functions have definitions of their own.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation, _rotation_cy, _rotation_xp

from s2sad.rules.common import Array, cast, held, transposed, unsupported
from s2sad.rules.directives import variation
from s2sad.rules.registry import composite
from s2sad.rules.samples import Sample, fraction, real, signed

VECTORS, ANY = real(fraction(2, 3)), real(signed(2, 4))
UNITS = ANY._replace(finish=lambda q: q / np.linalg.norm(q, axis=1, keepdims=True))
MATRICES = Sample(
    (2, 3), finish=lambda v: Rotation.from_rotvec(v).as_matrix(), may_be_complex=False
)
EXAMPLES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("as_matrix", "as_mrp", "as_quat", "inv", "magnitude"), (UNITS,)),
    "from_mrp": (VECTORS,),
    "from_quat": (ANY,),
    "from_euler": ("zyx", VECTORS),
    "as_euler": (UNITS, "zyx"),
    "apply": (UNITS, VECTORS),
    "compose_quat": (UNITS, UNITS),
}


def _register(name: str, arguments: tuple[Any, ...]) -> None:
    twin = getattr(_rotation_xp, name)

    @composite(getattr(_rotation_cy, name), examples=[arguments])
    def definition(*args: Any, **options: Any) -> Any:
        given = [cast(x, float) if isinstance(x, np.ndarray) else x for x in args]
        return np.array(twin(*given, **options))


for each in EXAMPLES.items():
    _register(*each)


SMALL = 1e-4  # a square, below which a series in it stands for a function of its root


def _squares(vectors: Array) -> tuple[Array, Array, Array]:
    """Return the squared lengths, which of them are small, and the lengths of the others."""
    squares = np.sum(vectors * vectors, axis=-1, keepdims=True)
    return squares, squares < SMALL, np.sqrt(np.where(squares < SMALL, 1, squares))


def _exponential(vectors: Array) -> Array:
    s, is_small, half = _squares(vectors / 2)
    sine = np.where(is_small, 1 - s / 6 * (1 - s / 20 * (1 - s / 42)), np.sin(half) / half)
    cosine = np.where(is_small, 1 - s / 2 * (1 - s / 12 * (1 - s / 30)), np.cos(half))
    return np.concatenate((vectors / 2 * sine, cosine), axis=-1)


def _logarithm(quat: Array) -> Array:
    quat = _varying(held(_rotation_xp.as_quat, quat, canonical=True), quat)
    s, is_small, sine = _squares(quat[..., :3])
    cosine = np.where(is_small, quat[..., 3:], 1)
    t = s / cosine**2
    series = (1 - t * (1 / 3 - t * (1 / 5 - t / 7))) / cosine
    ratio = np.where(is_small, series, np.arctan2(sine, quat[..., 3:]) / sine)
    return 2 * quat[..., :3] * ratio * np.sqrt(s + quat[..., 3:] ** 2)  # the norm, as in SciPy


def _varying(found: Array, quat: Array) -> Array:
    """Give SciPy's quaternions the derivatives of others, which may have the opposite sign."""
    return found + variation(quat * np.sign(np.sum(found * quat, axis=-1, keepdims=True)))


@composite(_rotation_cy.from_rotvec, examples=[(VECTORS,), (VECTORS, True)])
def from_rotvec(rotvec: Array, degrees: bool = False) -> Array:
    found, vectors = held(_rotation_cy.from_rotvec, rotvec, degrees), np.asarray(rotvec, float)
    return _varying(found, _exponential(np.deg2rad(vectors) if degrees else vectors))


@composite(_rotation_cy.as_rotvec, examples=[(UNITS,), (UNITS, True)])
def as_rotvec(quat: Array, degrees: bool = False) -> Array:
    found, vectors = held(_rotation_cy.as_rotvec, quat, degrees), _logarithm(cast(quat, float))
    return found + variation(np.rad2deg(vectors) if degrees else vectors)


@composite(_rotation_cy.pow, examples=[(UNITS, real(fraction()))])
def power(quat: Array, n: Array) -> Array:
    found = np.array(held(_rotation_cy.pow, quat, n))
    return _varying(found, _exponential(n * _logarithm(cast(quat, float))))


def _nearest_rotation(matrix: Array) -> Array:
    """Take Newton's steps until they move nothing, and two more for the derivatives."""
    spare = 2
    while spare:
        inverse = transposed(np.linalg.inv(matrix))
        scale = (held(np.abs, np.linalg.det(matrix)) ** (1 / 3))[..., None, None]
        if not np.any(np.abs(matrix / scale - inverse * scale) > 1e-8):
            spare -= 1
        matrix = (matrix / scale + inverse * scale) / 2
    return matrix


@composite(_rotation_cy.from_matrix, examples=[(MATRICES,)])
def from_matrix(matrix: Array, assume_valid: bool = False) -> Array:
    """SciPy skips the projection of a matrix that is orthogonal, but not of its neighbours."""
    found, matrix = held(_rotation_cy.from_matrix, matrix, assume_valid), np.asarray(matrix, float)
    nearest = matrix if assume_valid else _nearest_rotation(matrix)
    return _varying(found, _rotation_xp.from_matrix(nearest, assume_valid=True))


def _leading_vector(matrix: Array) -> Array:
    return np.linalg.eigh(matrix)[1][:, -1]


@composite(_rotation_cy.mean, examples=[(UNITS,), (UNITS, real(fraction(2)))])
def mean(quat: Array, weights: Array = None, axis: Any = None) -> Array:
    found, quat = np.array(held(_rotation_cy.mean, quat, weights, axis)), cast(quat, float)
    if found.size != 4:
        unsupported("the mean of rotations along no axis")
    weighted = quat if weights is None else np.reshape(weights, (-1, 1)) * quat
    return _varying(found, _leading_vector(transposed(weighted) @ quat))


@composite(_rotation_cy.align_vectors, examples=[(real(signed(4, 3)), real(signed(4, 3)))])
def align_vectors(
    a: Array, b: Array, weights: Array = None, return_sensitivity: bool = False
) -> Any:
    """The best quaternion is the leading eigenvector of Davenport's matrix."""
    found, distance, rest = held(_rotation_cy.align_vectors, a, b, weights, return_sensitivity)
    a, b = np.atleast_2d(np.asarray(a, float)), np.atleast_2d(np.asarray(b, float))
    w = np.ones(len(a)) if weights is None else np.asarray(weights, float)
    if return_sensitivity or len(a) == 1 or not np.all(np.isfinite(w)):
        unsupported("align_vectors of one vector, with an infinite weight or with the sensitivity")
    moments, twist = transposed(a) @ (w[:, None] * b), w @ np.cross(b, a)
    trace = np.trace(moments)
    top = np.column_stack((moments + transposed(moments) - trace * np.eye(3), twist))
    davenport = np.vstack((top, np.append(twist, trace)))
    quat = _leading_vector(davenport)
    squares = w @ np.sum(a * a + b * b, axis=1) - 2 * quat @ davenport @ quat
    change = np.sqrt(distance**2 + variation(squares)) - distance if distance else 0.0
    return _varying(np.array(found), quat), distance + variation(change), rest
