"""Finds a sparse matrix from its products with vectors.

Columns that share no row get one colour, and one product gives all the columns of a colour.

A guess at the pattern, from an earlier call or from the diagonals that a few columns touch, is
kept if it accounts for the products with a few random vectors. Otherwise the pattern is found by
halving: given which blocks of columns each row depends on, a few products tell which halves it
depends on. Zero times anything is exactly zero in every sweep, so that takes no tolerance.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.support.frozen import frozen

Product = Callable[[Any], Any]  # from vectors to their images, one in each row of an array
AT_ONCE = 4  # vectors that are asked for together
_PULL_COST, _FIRST_PULL_COST = 2, 8  # of a product with the transpose, in products with the matrix
_MOST_DIAGONALS = 32
_PROBES = 5  # random vectors that check a guess
_SLACK = 100  # rounding errors in a row that are put down to chance


@frozen()
class Pattern:
    """Where a sparse matrix has entries, and the colour of each column.

    The `heavy` rows have too many entries to colour, so each takes a product of its own.
    """

    shape: tuple[int, int]
    rows: Any
    columns: Any
    colours: Any
    heavy: Any


def sparse_matrix(
    shape: tuple[int, int],
    push: Product,
    pull: Product | None,
    guess: Pattern | None,
    epsilon: float,
) -> tuple[Any, Pattern]:
    """Return the matrix and its pattern. `pull` multiplies by the transpose."""
    import scipy.sparse

    rng, values = np.random.default_rng(0), None
    earlier = guess if guess and guess.shape == shape and (pull or not len(guess.heavy)) else None
    if pattern := earlier or _diagonals(shape, push):
        values = _confirmed(pattern, push, rng.uniform(1, 2, (_PROBES, shape[1])), epsilon)
    if pattern is None or values is None:
        pattern = _widened(_search(shape, push, pull is not None, rng), earlier)
        wanted = pattern.colours[pattern.columns]
        values, _ = _compressed(push, pattern.colours, 1.0, pattern.rows, wanted)
    parts = [(values, pattern.rows, pattern.columns)]
    for row in pattern.heavy:
        assert pull is not None
        (entries,) = pull(np.eye(1, shape[0], row))
        (columns,) = np.nonzero(entries)
        parts.append((entries[columns], np.full(len(columns), row), columns))
    values, rows, columns = map(np.concatenate, zip(*parts))
    matrix = scipy.sparse.csr_array((values, (rows, columns)), shape=shape)
    matrix.eliminate_zeros()
    return matrix, pattern


def _compressed(
    push: Product, colours: Any, weights: Any, rows: Any, wanted: Any, probes: Any = ()
) -> tuple[Any, list[Any]]:
    """For each entry, return what the columns of the `wanted` colour add up to in its row.

    Also return the images of `probes`, which follow the colours through the sweeps.
    """
    values, probed = np.zeros(len(rows)), list[Any]()
    count = int(wanted.max(initial=-1)) + 1
    for first in range(0, count + len(probes), AT_ONCE):
        batch = np.arange(first, min(first + AT_ONCE, count))
        along = probes[len(probed) :][: AT_ONCE - len(batch)]
        images = push(np.vstack([(colours == batch[:, None]) * weights, *along]))
        (chosen,) = np.nonzero((wanted >= first) & (wanted < first + AT_ONCE))
        values[chosen] = images[wanted[chosen] - first, rows[chosen]]
        probed.extend(images[len(batch) :])
    return values, probed


def _confirmed(pattern: Pattern, push: Product, probes: Any, epsilon: float) -> Any:
    """Return the entries of a pattern, or None if they are not all that the matrix has.

    An entry outside the pattern is booked to a column of the same colour. A probe hides that only
    if it weighs those two columns almost alike, so one probe is not enough.
    """
    rows, columns, height = pattern.rows, pattern.columns, pattern.shape[0]
    values, images = _compressed(push, pattern.colours, 1.0, rows, pattern.colours[columns], probes)
    for probe, image in zip(probes, images):
        with np.errstate(all="ignore"):
            terms = values * probe[columns]
            error = np.abs(np.bincount(rows, terms, height) - image)
            fits = error <= _SLACK * epsilon * np.bincount(rows, np.abs(terms), height)
        fits[pattern.heavy] = True
        if not fits.all():
            return None
    return values


def _diagonals(shape: tuple[int, int], push: Product) -> Pattern | None:
    """Guess that the matrix has the diagonals that its outer and its middle columns have."""
    height, width = shape
    if width <= AT_ONCE:
        return None
    sampled = np.array([0, width // 2 - 1, width // 2, width - 1])
    which, rows = np.nonzero(push(1.0 * (np.arange(width) == sampled[:, None])))
    offsets = np.unique(rows - sampled[which])
    if len(offsets) > _MOST_DIAGONALS:
        return None
    columns = np.repeat(np.arange(width), len(offsets))
    rows = columns + np.tile(offsets, width)
    is_inside = (rows >= 0) & (rows < height)
    rows, columns = rows[is_inside], columns[is_inside]
    return Pattern(shape, rows, columns, _colouring(rows, columns, shape), rows[:0])


def _search(shape: tuple[int, int], push: Product, can_pull: bool, rng: Any) -> Pattern:
    height, width = shape
    rows = np.arange(height if width else 0)
    blocks, heavy, colours = np.zeros_like(rows), rows[:0], np.zeros(min(width, 1), np.intp)
    for shift in reversed(range(max(width - 1, 0).bit_length())):
        halves = np.arange(width) >> shift
        rows, blocks = np.repeat(rows, 2), (2 * blocks[:, None] + (0, 1)).ravel()
        seeded, wanted = (2 * colours[k >> 1] + (k & 1) for k in (halves, blocks))
        sums, _ = _compressed(push, seeded, rng.uniform(1, 2, width), rows, wanted)
        is_kept = (sums != 0) & (blocks <= halves[-1])
        if can_pull:
            heavy = np.union1d(heavy, _heavy_rows(np.bincount(rows[is_kept], minlength=height)))
            is_kept &= ~np.isin(rows, heavy)
        rows, blocks = rows[is_kept], blocks[is_kept]
        colours = _colouring(rows, blocks, (height, halves[-1] + 1))
    return Pattern(shape, rows, blocks, colours, heavy)


def _heavy_rows(lengths: Any) -> Any:
    """Return the rows that are cheaper to find by a product with the transpose.

    The longest row that is left decides the number of colours. Weigh that against pulls.
    """
    order = np.argsort(-lengths, kind="stable")
    taken = np.arange(len(order) + 1)
    costs = np.append(lengths[order], 0) + _PULL_COST * taken + _FIRST_PULL_COST * (taken > 0)
    return order[: np.argmin(costs)]


def _colouring(rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
    """Give each column in turn the lowest colour that none of its rows has yet."""
    order = np.argsort(columns, kind="stable")
    ends = np.searchsorted(columns[order], np.arange(shape[1] + 1)).tolist()
    members, used, colours = rows[order].tolist(), [0] * shape[0], []
    for start, end in zip(ends, ends[1:]):
        taken, touched = 0, members[start:end]
        for row in touched:
            taken |= used[row]
        lowest = ~taken & (taken + 1)
        for row in touched:
            used[row] |= lowest
        colours.append(lowest.bit_length() - 1)
    return np.array(colours, np.intp)


def _widened(pattern: Pattern, earlier: Pattern | None) -> Pattern:
    """Take in an earlier pattern if that costs little, so that one that flips about settles."""
    if earlier is None or not np.array_equal(pattern.heavy, earlier.heavy):
        return pattern
    width = pattern.shape[1]
    keys = np.union1d(*(each.rows * width + each.columns for each in (pattern, earlier)))
    if len(keys) > 2 * len(pattern.rows):
        return pattern
    rows, columns = np.divmod(keys, width)
    return Pattern(
        pattern.shape, rows, columns, _colouring(rows, columns, pattern.shape), pattern.heavy
    )
