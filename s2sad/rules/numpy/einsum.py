"""`np.einsum`, as diagonals, sums and matrix products of two operands at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import Array, Option, as_array, cast, unsupported, writable_diagonal
from s2sad.rules.numpy.products import grouped
from s2sad.rules.numpy.shapes import diagonal
from s2sad.rules.registry import composite, example, linear
from s2sad.rules.samples import signed

# An axis is labelled by a number: a letter's place in this string, or, counting back from -1,
# its place in the ellipsis.
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
Labels = list[int]
Term = tuple[Array, Labels]


def _sublist(subscripts: str) -> list[Any]:
    text = subscripts.replace("...", ".")
    return [... if text[k] == "." else LETTERS.index(text[k]) for k in range(len(text))]


def _expanded(sublist: Any, dots: int) -> Labels:
    return [k for item in sublist for k in (range(-dots, 0) if item is ... else (item,))]


def _parsed(operands: tuple[Any, ...]) -> tuple[list[Term], Labels]:
    """Return each array with its labels, and the labels of the result."""
    if isinstance(operands[0], str):
        left, arrow, right = operands[0].replace(" ", "").partition("->")
        arrays, sublists = operands[1:], [_sublist(part) for part in left.split(",")]
        output = _sublist(right) if arrow else None
    else:
        arrays, sublists = operands[:-1:2], list(operands[1::2])
        output = operands[-1] if len(operands) % 2 else None
    if len(arrays) != len(sublists):
        raise ValueError("the subscripts do not match the number of operands")
    terms = [
        (as_array(a), _expanded(sublist, np.ndim(a) - len(sublist) + 1))
        for a, sublist in zip(arrays, sublists)
    ]
    every = [k for _, labels in terms for k in labels]
    dots = -min([0, *every])
    if output is None:
        output = [..., *sorted([k for k in every if k >= 0 and every.count(k) == 1])]
    result = _expanded(output, dots)
    for a, labels in terms:
        if a.ndim != len(labels):
            raise ValueError("an operand's subscripts do not match its dimensions")
    if dots > 0 and -1 not in result:
        raise ValueError("the output has no '...' for the operands' extra dimensions")
    return terms, result


@linear(writable_diagonal, view=True, examples=[(signed(3, 2, 3), 0, 2)])
def diagonal_transpose(d: Array, a: Array, i: int, j: int) -> Array:
    return diagonal(d, a, 0, i, j)


def _simplified(a: Array, labels: Labels, needed: Labels, is_view: bool = False) -> Term:
    """Take the diagonal of repeated labels, and sum over those that nothing else needs."""
    for j in range(len(labels)):
        i = labels.index(labels[j])
        if i < j:
            if a.shape[i] != a.shape[j]:
                raise ValueError("dimensions in operand for collapsing index don't match")
            rest = [labels[k] for k in range(len(labels)) if k not in (i, j)]
            entries = writable_diagonal(a, i, j) if is_view else np.diagonal(a, 0, i, j)
            return _simplified(entries, [*rest, labels[j]], needed, is_view)
    axes = tuple([k for k in range(len(labels)) if labels[k] not in needed])
    if axes:
        a = np.sum(a) if len(axes) == a.ndim else np.sum(a, axis=axes if axes[1:] else axes[0])
    return a, [k for k in labels if k in needed]


def _arranged(a: Array, labels: Labels, order: Labels) -> Array:
    """Put the axes in this order, with a new one of length 1 for each label that is missing."""
    axes = [labels.index(k) for k in order if k in labels]
    a = a if axes == list(range(len(axes))) else np.transpose(a, tuple(axes))
    if len(labels) in (0, len(order)):
        return a
    return a[tuple([slice(None) if k in labels else None for k in order])]


def _stretched(a: Array, labels: Labels, other: Term, summed: Labels) -> Array:
    """Broadcast the summed axes of length 1, as a matrix product would not."""
    b, others = other
    shape = [
        b.shape[others.index(k)] if k in summed and length == 1 else length
        for k, length in zip(labels, a.shape)
    ]
    return np.broadcast_to(a, tuple(shape))


def _contracted(first: Term, second: Term, needed: Labels) -> Term:
    (a, left), (b, right) = first, second
    batch = [k for k in left if k in right and k in needed]
    summed = [k for k in left if k in right and k not in needed]
    rows, columns = [k for k in left if k not in right], [k for k in right if k not in left]
    if not summed or not (rows or columns):
        order = [*left, *columns]
        return _simplified(_arranged(a, left, order) * _arranged(b, right, order), order, needed)
    a, b = _stretched(a, left, second, summed), _stretched(b, right, first, summed)
    stacked = [[k] for k in batch]
    of_a = [*stacked, rows, summed] if batch or rows else [summed]
    of_b = [*stacked, summed, columns] if batch or columns else [summed]
    x = grouped(a, *[[left.index(k) for k in group] for group in of_a])
    y = grouped(b, *[[right.index(k) for k in group] for group in of_b])
    product = x @ y
    if max(len(rows), len(columns)) > 1 or (batch and not (rows and columns)):
        heights = [a.shape[left.index(k)] for k in rows]
        widths = [b.shape[right.index(k)] for k in columns]
        product = np.reshape(product, (*product.shape[: len(batch)], *heights, *widths))
    return product, [*batch, *rows, *columns]


def _needed(terms: list[Term], skipped: tuple[int, ...], output: Labels) -> Labels:
    return [*output, *[k for i in range(len(terms)) if i not in skipped for k in terms[i][1]]]


def _best_pair(terms: list[Term], output: Labels) -> tuple[int, int]:
    """Choose the two terms whose product has the fewest axes, since sizes are not known yet."""
    pairs = [(i, j) for j in range(len(terms)) for i in range(j)]
    ranks = []
    for i, j in pairs:
        needed, left = _needed(terms, (i, j), output), terms[i][1]
        both = [*left, *[k for k in terms[j][1] if k not in left]]
        ranks.append(len([k for k in both if k in needed]))
    return pairs[ranks.index(min(ranks))]


@composite(
    np.einsum,
    examples=[
        ("kj, ja", signed(2, 3), signed(3, 4)),
        ("ba", signed(2, 3)),
        ("iij", signed(3, 3, 2)),
        ("iij,i->j", signed(3, 3, 2), signed(3)),
        (",jk->", signed(), signed(2, 3)),
        ("...ij,...j->...i", signed(2, 1, 2, 3), signed(4, 3)),
        ("i...j,kj->k...", signed(2, 1, 2, 3), signed(4, 3)),
        ("ij,ij->i", signed(2, 1), signed(2, 3)),
        ("ij,jk", signed(2, 1), signed(3, 2)),
        ("i,j", signed(2), signed(3)),
        example("ni,nj,ij->n", signed(4, 3), signed(4, 2), signed(3, 2), optimize=True),
        (signed(2, 3), [0, 1], signed(3, 4), [..., 1, 2], [2, 0]),
    ],
)
def einsum(
    *operands: Any,
    optimize: Option = False,
    dtype: Option = None,
    order: Option = "K",
    casting: Option = "safe",
) -> Array:
    terms, output = _parsed(operands)
    if casting in ("no", "equiv"):
        unsupported("einsum that forbids casts")
    dtype = np.result_type(*[a for a, _ in terms]) if dtype is None else dtype
    is_view = len(terms) == 1 and all(k in output for k in terms[0][1])
    terms = [
        _simplified(cast(terms[i][0], dtype), terms[i][1], _needed(terms, (i,), output), is_view)
        for i in range(len(terms))
    ]
    for _ in range(len(terms) - 1):
        i, j = _best_pair(terms, output)
        product = _contracted(terms[i], terms[j], _needed(terms, (i, j), output))
        terms = [product, *[terms[k] for k in range(len(terms)) if k not in (i, j)]]
    a, labels = terms[0]
    if len(labels) != len(output):
        raise ValueError("an output subscript is repeated, or never appeared in an input")
    result = cast(_arranged(a, labels, output), dtype)
    if order != "K" and not is_view:
        result = np.asarray(result, order=order)
    return result if output else result[()]
