"""`scipy.fftpack`, the older interface to the same transforms."""

from __future__ import annotations

from scipy import fft, fftpack

from s2sad.rules.common import Array, Axes, Option
from s2sad.rules.registry import composite
from s2sad.rules.samples import signed
from s2sad.rules.scipy.fft import TYPES, inverse_type


def _register_line(name: str) -> None:
    function = getattr(fft, name)

    @composite(getattr(fftpack, name), examples=[(signed(3, 4), 5, 0)])
    def definition(x: Array, n: Option = None, axis: int = -1, overwrite_x: bool = False) -> Array:
        return function(x, n, axis)


def _register_block(name: str, default: Axes) -> None:
    function = getattr(fft, name)

    @composite(getattr(fftpack, name), examples=[(signed(2, 3, 4),)])
    def definition(
        x: Array, shape: Option = None, axes: Axes = default, overwrite_x: bool = False
    ) -> Array:
        return function(x, shape, axes)


def _register_trigonometric(prefix: str, name: str) -> None:
    """Register a cosine or sine transform. An inverse is that of the other type, unscaled."""
    function = getattr(fft, name)

    @composite(getattr(fftpack, prefix + name), examples=TYPES[:5])
    def definition(
        x: Array,
        type: int = 2,
        n: Option = None,
        axis: int = -1,
        norm: Option = None,
        overwrite_x: bool = False,
    ) -> Array:
        return function(x, inverse_type(type) if prefix else type, n, axis, norm)


for prefix in "", "i":
    _register_line(f"{prefix}fft")
    _register_block(f"{prefix}fft2", (-2, -1))
    _register_block(f"{prefix}fftn", None)
    _register_trigonometric(prefix, "dct")
    _register_trigonometric(prefix, "dst")
