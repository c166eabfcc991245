"""`scipy.fft`: the Fourier transforms through NumPy's, and the cosine and sine transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import fft

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    as_array,
    inexact,
    lying_along,
    unsupported,
    with_length,
)
from s2sad.rules.numpy.fourier import lengths_and_axes, opposite, resized
from s2sad.rules.registry import Function, composite, constant, example, linear
from s2sad.rules.samples import real, signed

TYPES = [
    *[(signed(5), kind) for kind in (1, 2, 3, 4)],
    *[(signed(4, 2), kind, 6, 0, norm) for kind in (1, 2, 3) for norm in ("ortho", "forward")],
]
OPTIONS = [
    example(signed(4), workers=1),
    *[
        example(real(signed(5)), kind, 4, norm="ortho", orthogonalize=False)
        for kind in (1, 2, 3, 4)
    ],
    example(real(signed(4)), 3, 5, orthogonalize=True),
]
constant(fft.next_fast_len)


def _register_fourier(name: str) -> None:
    function = getattr(np.fft, name)

    @composite(getattr(fft, name), examples=[(signed(3, 4),)])
    def definition(
        x: Array,
        *args: Any,
        overwrite_x: bool = False,
        workers: Option = None,
        plan: Option = None,
        **options: Option,
    ) -> Array:
        if plan is not None:
            raise NotImplementedError("scipy.fft takes no precomputed plan")
        return function(x, *args[:3], **options)


FOURIER = """fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"""
for each in FOURIER.split():
    _register_fourier(each)
composite(fft.fftfreq, examples=[(5, 0.5)])(lambda n, d=1.0: np.fft.fftfreq(n, d))
composite(fft.rfftfreq, examples=[(5, 0.5)])(lambda n, d=1.0: np.fft.rfftfreq(n, d))
composite(fft.fftshift, examples=[(signed(5),)])(lambda x, axes=None: np.fft.fftshift(x, axes))
composite(fft.ifftshift, examples=[(signed(5),)])(lambda x, axes=None: np.fft.ifftshift(x, axes))


def inverse_type(kind: int) -> int:
    return 5 - kind if kind in (2, 3) else kind


def _register_trigonometric(name: str, *halved: tuple[int, ...]) -> None:
    """Register the cosine or the sine transforms.

    Each is a sum of waves, in which some inputs count half: those in `halved`, by type.
    """
    forward: Function = getattr(fft, name)

    def weights(d: Array, kind: int, axis: int) -> Array:
        w = np.ones(d.shape[axis], np.real(d).dtype)
        for k in halved[kind - 1]:
            w[k] = 0.5
        return lying_along(w, axis, d.ndim)

    def with_options(
        x: Array,
        type: int = 2,
        n: Option = None,
        axis: int = -1,
        norm: Option = None,
        overwrite_x: bool = False,
        workers: Option = None,
        orthogonalize: Option = None,
    ) -> Array:
        if orthogonalize is None or orthogonalize == (norm == "ortho"):
            return forward(x, type, n, axis, norm)
        if np.iscomplexobj(x):  # SciPy passes over the option there
            unsupported("a cosine or sine transform of complex numbers with orthogonalize=")
        x, power = inexact(as_array(x)), 0.5 if orthogonalize else -0.5
        if n is not None:
            x = resized(x, np.zeros(with_length(x.shape, axis, n), x.dtype), axis)
        waves = forward(x / weights(x, type, axis) ** power, type, None, axis, norm)
        return waves * weights(waves, inverse_type(type), axis) ** power

    @linear(forward, otherwise=with_options, examples=[*TYPES, *OPTIONS])
    def transpose(
        d: Array, x: Array, type: int = 2, n: Option = None, axis: int = -1, norm: Option = None
    ) -> Array:
        other = inverse_type(type)
        if norm == "ortho":
            return resized(forward(d, other, None, axis, norm), x, axis)
        waves = forward(d / weights(d, other, axis), other, None, axis, norm)
        return resized(weights(d, type, axis) * waves, x, axis)

    @composite(getattr(fft, f"i{name}"), examples=[*TYPES, *OPTIONS])
    def inverse(
        x: Array,
        type: int = 2,
        n: Option = None,
        axis: int = -1,
        norm: Option = None,
        overwrite_x: bool = False,
        workers: Option = None,
        orthogonalize: Option = None,
    ) -> Array:
        kind, norm = inverse_type(type), opposite(norm)
        return with_options(x, kind, n, axis, norm, orthogonalize=orthogonalize)

    for prefix, line in ("", with_options), ("i", inverse):
        _register_blocks(getattr(fft, f"{prefix}{name}n"), line)


def _register_blocks(function: Function, line: Function) -> None:
    @composite(function, examples=[(signed(3, 4),), (signed(3, 4), 3, (5,), (0,), "ortho")])
    def definition(
        x: Array,
        type: int = 2,
        s: Option = None,
        axes: Axes = None,
        norm: Option = None,
        overwrite_x: bool = False,
        workers: Option = None,
        orthogonalize: Option = None,
    ) -> Array:
        x = as_array(x)
        for n, axis in lengths_and_axes(x, s, axes):
            x = line(x, type, n, axis, norm, orthogonalize=orthogonalize)
        return x


_register_trigonometric("dct", (0, -1), (), (0,), ())
_register_trigonometric("dst", (), (), (-1,), ())
