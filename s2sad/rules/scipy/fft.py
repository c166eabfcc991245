"""`scipy.fft`: the Fourier transforms through NumPy's, and the cosine and sine transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import fft

from s2sad.rules.common import Array, Axes, Option, as_array, lying_along, unsupported
from s2sad.rules.numpy.fourier import lengths_and_axes, opposite, resized
from s2sad.rules.registry import Function, composite, constant, example, linear
from s2sad.rules.samples import signed

TYPES = [
    *[(signed(5), kind) for kind in (1, 2, 3, 4)],
    *[(signed(4, 2), kind, 6, 0, norm) for kind in (1, 2, 3) for norm in ("ortho", "forward")],
]
constant(fft.next_fast_len)


def _register_fourier(name: str) -> None:
    function = getattr(np.fft, name)

    @composite(getattr(fft, name), examples=[(signed(3, 4),)])
    def definition(
        x: Array, *args: Any, overwrite_x: bool = False, workers: Option = None, **options: Option
    ) -> Array:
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
    """Each is a sum of waves, in which some inputs count half: those in `halved`, by type."""
    forward: Function = getattr(fft, name)

    def weights(d: Array, kind: int, axis: int) -> Array:
        w = np.ones(d.shape[axis], np.real(d).dtype)
        for k in halved[kind - 1]:
            w[k] = 0.5
        return lying_along(w, axis, d.ndim)

    def with_options(
        x: Array,
        *args: Option,
        overwrite_x: bool = False,
        workers: Option = None,
        **options: Option,
    ) -> Array:
        if options.get("orthogonalize") is not None or len(args) > 6:
            unsupported("a cosine or sine transform with orthogonalize")
        return forward(x, *args[:4], **{k: v for k, v in options.items() if k != "orthogonalize"})

    @linear(forward, otherwise=with_options, examples=[*TYPES, example(signed(4), workers=1)])
    def transpose(
        d: Array, x: Array, type: int = 2, n: Option = None, axis: int = -1, norm: Option = None
    ) -> Array:
        other = inverse_type(type)
        if norm == "ortho":
            return resized(forward(d, other, None, axis, norm), x, axis)
        waves = forward(d / weights(d, other, axis), other, None, axis, norm)
        return resized(weights(d, type, axis) * waves, x, axis)

    @composite(getattr(fft, f"i{name}"), examples=TYPES)
    def inverse(
        x: Array,
        type: int = 2,
        n: Option = None,
        axis: int = -1,
        norm: Option = None,
        overwrite_x: bool = False,
        workers: Option = None,
    ) -> Array:
        return forward(x, inverse_type(type), n, axis, opposite(norm))

    for prefix, line in ("", forward), ("i", inverse):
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
    ) -> Array:
        x = as_array(x)
        for n, axis in lengths_and_axes(x, s, axes):
            x = line(x, type, n, axis, norm)
        return x


_register_trigonometric("dct", (0, -1), (), (0,), ())
_register_trigonometric("dst", (), (), (-1,), ())
