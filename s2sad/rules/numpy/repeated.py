"""What the rules of eigenvalues and singular values share where two of those values tie.

The vectors of a repeated value have no derivative, though a result made from them may have one.
Within their span, a pullback learns only the diagonal of the gradient: the values' adjoints. If
those are equal in a basis in general position, the rest is zero; otherwise it is not at hand.
LAPACK's basis is often special, as for a diagonal matrix, so the rules turn it by a minute angle.

A mask of *ties* is a matrix for each matrix of a stack, and is false on its diagonal.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from s2sad.rules.common import Array, Pair, Reversed, dagger, refuse, tiny, transposed
from s2sad.rules.numpy.linalg import per_matrix
from s2sad.rules.registry import constant, frule, rrule
from s2sad.rules.samples import real, signed
from s2sad.runtime.undefined import nan_marks

SUMMARY = "cannot differentiate this factorisation here"
WAY_OUT = (
    "Use only quantities that do not depend on it, or a function with a rule of its own:"
    " np.linalg.eigvalsh, svdvals or pinv; scipy.linalg.expm, logm or sqrtm."
)
PARTING = "The result depends on how the vectors of a repeated value part."
BASIS = "The result depends on the phase that LAPACK chose, or on its basis for a repeated value."
CANCELLING = "Two values are so close that rounding swamps a second derivative of their vectors."


def row(values: Array) -> Array:
    return values[..., None, :]


def column(values: Array) -> Array:
    return values[..., :, None]


def gaps_of(values: Array) -> Array:
    return row(values) - column(values)


def diagonal_matrix(values: Array) -> Array:
    return np.where(np.eye(values.shape[-1], dtype=bool), row(values), 0)


def off_diagonal(mask: Array) -> Array:
    return mask & ~np.eye(mask.shape[-1], dtype=bool)


def skew(a: Array) -> Array:
    return a - dagger(a)


def epsilon(a: Array) -> float:
    return float(np.finfo(a.dtype).eps)


def closeness(a: Array) -> float:
    """Return the relative gap below which a difference quotient keeps less than five digits."""
    return max(32 * epsilon(a), 2.0**-35)


def largest(a: Array) -> Array:
    return per_matrix(np.max(np.abs(a), axis=(-2, -1), initial=0))


def top(values: Array) -> Array:
    return np.max(np.abs(values), axis=-1, keepdims=True, initial=0)


def may_tie(values: Array) -> bool:
    """Tell whether any neighbours among sorted values are close, measured by the largest."""
    extent = np.abs(values[..., :1]) + np.abs(values[..., -1:])
    return bool(np.any(np.abs(np.diff(values)) <= closeness(values) * extent))


def tie_tolerances(a: Array, u: Array, values: Array, v: Array) -> Array:
    """Return the distance within which each value of `a @ v = u * values` ties with another.

    The small values of a graded matrix can be far more accurate than its largest one suggests.
    """
    sizes = np.sum(np.abs(u) * (np.abs(a) @ np.abs(v)), axis=-2)
    residuals = np.max(np.abs(a @ v - u * row(values)), axis=-2, initial=0)
    return np.minimum(closeness(values) * sizes + 8 * residuals, closeness(values) * top(values))


def ties_within(values: Array, distances: Array) -> Array:
    return off_diagonal(np.abs(gaps_of(values)) <= np.maximum(row(distances), column(distances)))


def no_ties(values: Array) -> Array:
    return np.zeros((*values.shape, values.shape[-1]), bool)


def perturbation(shape: tuple[int, ...], like: Array, seed: int) -> Array:
    """Return minute numbers with no pattern, and none much smaller than the others."""
    rng = np.random.default_rng(seed)
    sizes = epsilon(like) ** (2 / 3) * rng.uniform(0.5, 1, shape)
    phases = np.exp(2j * np.pi * rng.uniform(size=shape))
    return np.astype(
        sizes * (phases if np.iscomplexobj(like) else np.sign(phases.real)), like.dtype
    )


def turn(vectors: Array, mask: Array, is_unitary: bool = True, seed: int = 0) -> Array:
    """Return what to add to some vectors, to turn those that a mask pairs towards each other."""
    angles = perturbation(mask.shape[-2:], vectors, seed)
    if is_unitary:
        angles = np.triu(angles) - dagger(np.triu(angles))
    counts = np.sum(mask, axis=-1, dtype=np.real(vectors).dtype) + 1
    return vectors @ (mask * angles / np.sqrt(np.maximum(row(counts), column(counts))))


def refuse_choice(cause: str) -> NoReturn:
    refuse(SUMMARY, cause, WAY_OUT)


def undefined_where(tangent: Array, mask: Array, cause: str = PARTING) -> Array:
    """Return a tangent that is refused if the derivative depends on the masked part of it."""
    return tangent * nan_marks(mask, SUMMARY, cause, WAY_OUT) if np.any(mask) else tangent


def coupled(change: Array, ties: Array, whole: Array) -> Array:
    """Return the tied vectors that a change mixes at once, beyond rounding in the `whole` of it."""
    mixes = ties & (np.abs(change) > epsilon(change) ** 0.5 * largest(whole))
    return np.any(mixes | transposed(mixes), axis=-1)


def over_gaps(numerators: Array, values: Array, ties: Array) -> Array:
    """Divide by the gaps between the values. The diagonal and the ties get zero."""
    is_apart = off_diagonal(~ties)
    return np.where(is_apart, numerators / np.where(is_apart, gaps_of(values), 1), 0)


def is_uneven(d_values: Array, values: Array, noise: Array) -> Array:
    """Return the pairs of adjoints that differ more than those of a smooth function would."""
    spread = np.abs(gaps_of(values)) / np.maximum(column(top(values)), np.finfo(values.dtype).tiny)
    rounding = 8 * epsilon(values) * (row(np.abs(d_values)) + column(np.abs(d_values)))
    allowed = rounding + (noise + 4096 * spread) * column(top(d_values))
    return np.abs(gaps_of(d_values)) > allowed


def _weights(overlaps: Array) -> Array:
    """Return the size of the adjoints of each pair of vectors."""
    sizes = np.max(np.abs(overlaps), axis=-2, initial=0)
    return row(sizes) + column(sizes)


def unresolved(overlaps: Array, torque: Array, values: Array, d_values: Array, ties: Array) -> Any:
    """Return the ties at which the torque over the gap is 0 / 0, and refuse unless that is 0.

    It is if the tied vectors enter only through their span. If they are weighted by a function
    of their values, it is that function's slope, which a pullback cannot know.
    """
    eps, weights = epsilon(values), _weights(overlaps)
    is_apart = np.abs(gaps_of(values)) > 32 * eps * column(top(values))
    ties = ties & ~(is_apart & (np.abs(torque) > eps**0.5 * weights))
    noise = eps**0.5 * (largest(overlaps) + column(top(values * d_values)))
    if np.any(~off_diagonal(~ties) & (np.abs(torque) > noise)):
        refuse_choice(BASIS)
    is_weighted = (row(d_values) != 0) & (np.abs(overlaps) > noise)
    if np.any(ties & (is_weighted | is_uneven(d_values, values, 1024 * eps * (weights > 0)))):
        refuse_choice(PARTING)
    return ties


def near_pairs(values: Array) -> Array:
    """Return the pairs so close that the derivative of a quotient by their gap loses its digits."""
    sizes = closeness(values) ** 0.5 * np.abs(values)
    return off_diagonal(np.abs(gaps_of(values)) < row(sizes))


def cancels(overlaps: Array, torque: Array) -> Array:
    return np.abs(torque) < closeness(torque) ** 0.5 * _weights(overlaps)


def ill_conditioned(x: Array, mask: Array) -> Array:
    """Return part of a derivative. Where the mask is true, rounding would swamp the next one."""
    return x.copy()


@frule(ill_conditioned)
def ill_conditioned_forward(x: Array, mask: Array, d_x: Array, _: Any) -> Pair:
    return x.copy(), undefined_where(d_x, mask, CANCELLING).copy()


@rrule(ill_conditioned, examples=[(signed(2), np.zeros(2, bool))])
def ill_conditioned_reverse(x: Array, mask: Array) -> Reversed:
    def pullback(d: Array) -> tuple[Array, None]:
        if np.any(mask & (d != 0)):
            refuse_choice(CANCELLING)
        return d.copy(), None

    return x.copy(), pullback


def equal_at_ties(d_values: Array, values: Array, ties: Array, zeros: Array) -> Array:
    """Return adjoints that agree at the ties and vanish at the zeros. So must their tangents."""
    return d_values.copy()


@frule(equal_at_ties)
def equal_at_ties_forward(
    d_values: Array, values: Array, ties: Array, zeros: Array, change: Array, *_: Any
) -> Pair:
    noise = 1024 * epsilon(values)
    is_lost = np.any(ties & is_uneven(change, values, noise), axis=-1)
    is_lost = is_lost | zeros & (np.abs(change) > noise * top(change))
    return d_values.copy(), undefined_where(change, is_lost).copy()


@rrule(
    equal_at_ties,
    examples=[(signed(2), real(signed(2)), np.zeros((2, 2), bool), np.zeros(2, bool))],
)
def equal_at_ties_reverse(d_values: Array, values: Array, ties: Array, zeros: Array) -> Reversed:
    def pullback(d: Array) -> tuple[Array, None, None, None]:
        return d.copy(), None, None, None  # the values' own pullback will test what comes of it

    return d_values.copy(), pullback


def rotation(change: Array, values: Array, ties: Array) -> Array:
    """Return how far a change, in the basis of the vectors, turns each towards each other one."""
    angles, near = over_gaps(change, values, ties), near_pairs(values) & ~ties
    return ill_conditioned(angles, near) if np.any(near) else angles


def phase_rates(entries: Array, d_entries: Array) -> Array:
    """Return the rates at which complex vectors must turn for one entry of each to stay real.

    LAPACK fixes their phases so. Where it has not, or the entry is too small, they are kept still.
    """
    is_fixed = (np.imag(entries) == 0) & (np.abs(entries) > epsilon(entries) ** 0.4)
    return row(-1j * np.where(is_fixed, np.imag(d_entries), 0) / np.where(is_fixed, entries, 1))


def core_adjoint(
    overlaps: Array, torque: Array, values: Array, d_values: Array, ties: Array
) -> Array:
    """Return the gradient in the basis of the vectors.

    `overlaps` holds their products with their adjoints, and `torque` the part that turns them.
    """
    left, near = ties, near_pairs(values)
    if np.iscomplexobj(overlaps) or np.any(ties):
        left = unresolved(overlaps, torque, values, d_values, ties)
    angles = over_gaps(torque, values, left)
    if np.any(ties | near):
        angles = ill_conditioned(angles, ~left & (ties | near & cancels(overlaps, torque)))
        d_values = equal_at_ties(d_values, values, left, np.zeros(values.shape, bool))
    return angles + diagonal_matrix(d_values)


def not_differentiable(value: Array, origin: Array) -> Array:
    """Return a value that was computed from `origin` at a tie, and has no derivative there."""
    return value.copy()


@frule(not_differentiable)
def not_differentiable_forward(value: Array, origin: Array, _: Array, d_origin: Array) -> Pair:
    zeros = np.zeros(value.shape, np.result_type(value, 1.0))
    return value.copy(), undefined_where(zeros, np.full(value.shape, np.any(d_origin != 0)))


@rrule(not_differentiable, examples=[(np.arange(2), signed(2))])
def not_differentiable_reverse(value: Array, origin: Array) -> Reversed:
    def pullback(d: Array) -> tuple[None, None]:
        if np.any(d != 0):
            refuse_choice(PARTING)
        return None, None

    return value.copy(), pullback


constant(nan_marks, refuses=True, probe=lambda mask, *_: np.ones(np.shape(mask), np.float32))
constant(turn, probe=lambda vectors, *_, **__: vectors)
constant(unresolved, refuses=True, probe=lambda *args: tiny(args[-1]))
constant(coupled, is_uneven, cancels)
