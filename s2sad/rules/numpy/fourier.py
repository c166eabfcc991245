"""Discrete Fourier transforms. The transpose of each is its inverse, normalised the other way."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    along,
    as_array,
    as_tuple,
    axis_indices,
    lying_along,
    with_length,
)
from s2sad.rules.registry import Function, composite, linear
from s2sad.rules.samples import positive, signed

LINES = [
    (signed(5),),
    (signed(4),),
    (signed(4, 2), 7, 0, "ortho"),
    (signed(2, 5), 4, -1, "forward"),
    (signed(3), 10),
]
BLOCKS = [(signed(2, 3, 4),), (signed(2, 3, 4), (3, 5), (2, 0), "ortho")]


def opposite(norm: Option) -> Option:
    return "ortho" if norm == "ortho" else "backward" if norm == "forward" else "forward"


def resized(d: Array, a: Array, axis: int, may_differ: bool = True) -> Array:
    """Transpose the padding or cutting of `a` to a transform's length, and keep a real one real."""
    d = d if np.iscomplexobj(a) else np.real(d)
    if not may_differ:
        return d
    n = min(np.shape(a)[axis], d.shape[axis])
    d_a = np.zeros(with_length(d.shape, axis, np.shape(a)[axis]), d.dtype)
    d_a[along(d, axis, slice(n))] = d[along(d, axis, slice(n))]
    return d_a


@linear(np.fft.fft, examples=LINES)
def fft(d: Array, a: Array, n: Option = None, axis: int = -1, norm: Option = None) -> Array:
    return resized(np.fft.ifft(d, axis=axis, norm=opposite(norm)), a, axis, n is not None)


@linear(np.fft.ifft, examples=LINES)
def ifft(d: Array, a: Array, n: Option = None, axis: int = -1, norm: Option = None) -> Array:
    return resized(np.fft.fft(d, axis=axis, norm=opposite(norm)), a, axis, n is not None)


@linear(np.fft.rfft, examples=LINES)
def rfft(d: Array, a: Array, n: Option = None, axis: int = -1, norm: Option = None) -> Array:
    n = np.shape(a)[axis] if n is None else n
    return resized(np.fft.ifft(d, n, axis, opposite(norm)), a, axis)


@linear(np.fft.irfft, examples=LINES)
def irfft(d: Array, a: Array, n: Option = None, axis: int = -1, norm: Option = None) -> Array:
    spectrum = np.fft.rfft(d, axis=axis, norm=opposite(norm))
    k = lying_along(np.arange(spectrum.shape[axis]), axis, d.ndim)
    mirrored = (k > 0) & (2 * k < d.shape[axis])  # these stand for their conjugates as well
    return resized(np.where(mirrored, 2 * spectrum, spectrum), a, axis)


@composite(np.fft.hfft, examples=LINES)
def hfft(a: Array, n: Option = None, axis: int = -1, norm: Option = None) -> Array:
    return np.fft.irfft(np.conj(a), n, axis, opposite(norm))


@composite(np.fft.ihfft, examples=LINES)
def ihfft(a: Array, n: Option = None, axis: int = -1, norm: Option = None) -> Array:
    return np.conj(np.fft.rfft(a, n, axis, opposite(norm)))


def lengths_and_axes(a: Array, s: Option, axes: Axes) -> list[tuple[Any, int]]:
    if axes is None:
        axes = tuple(range(-(a.ndim if s is None else len(s)), 0))
    lengths = [None] * len(as_tuple(axes)) if s is None else as_tuple(s)
    if len(lengths) != len(as_tuple(axes)):
        raise ValueError("Shape and axes have different lengths.")
    return [
        (a.shape[k] if n is not None and n == -1 else n, k) for n, k in zip(lengths, as_tuple(axes))
    ]


def _register_blocks(name: str, last: Function, others: Function) -> None:
    """Define the forms for two and for any number of axes, one axis at a time."""

    @composite(getattr(np.fft, f"{name}n"), examples=BLOCKS)
    def several(a: Array, s: Option = None, axes: Axes = None, norm: Option = None) -> Array:
        a = as_array(a)
        steps = lengths_and_axes(a, s, axes)
        for i in range(len(steps)) if name == "irfft" else range(len(steps) - 1, -1, -1):
            n, axis = steps[i]
            a = (last if i == len(steps) - 1 else others)(a, n, axis, norm)
        return a

    @composite(getattr(np.fft, f"{name}2"), examples=BLOCKS)
    def two(a: Array, s: Option = None, axes: Axes = (-2, -1), norm: Option = None) -> Array:
        return several(a, s, axes, norm)


_register_blocks("fft", np.fft.fft, np.fft.fft)
_register_blocks("ifft", np.fft.ifft, np.fft.ifft)
_register_blocks("rfft", np.fft.rfft, np.fft.fft)
_register_blocks("irfft", np.fft.irfft, np.fft.ifft)


@composite(np.fft.fftshift, examples=[(signed(3, 4),), (signed(3, 5), -1)])
def fftshift(x: Array, axes: Axes = None) -> Array:
    axes = axis_indices(axes, np.ndim(x))
    return np.roll(x, [np.shape(x)[k] // 2 for k in axes], axes)


@composite(np.fft.ifftshift, examples=[(signed(3, 4),), (signed(3, 5), -1)])
def ifftshift(x: Array, axes: Axes = None) -> Array:
    axes = axis_indices(axes, np.ndim(x))
    return np.roll(x, [-(np.shape(x)[k] // 2) for k in axes], axes)


@composite(np.fft.fftfreq, examples=[(5,), (6, positive())])
def fftfreq(n: int, d: Array = 1.0) -> Array:
    return ((np.arange(n) + n // 2) % n - n // 2) * (1.0 / (n * d))


@composite(np.fft.rfftfreq, examples=[(5,), (6, positive())])
def rfftfreq(n: int, d: Array = 1.0) -> Array:
    return np.arange(n // 2 + 1) * (1.0 / (n * d))
