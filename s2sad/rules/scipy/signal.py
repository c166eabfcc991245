"""`scipy.signal`: convolutions and linear filters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage, signal
from scipy.signal import _spectral_py

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    Pair,
    Reversed,
    as_array,
    axis_indices,
    cast,
    chain_bilinear,
    conj,
    held,
    inexact,
    is_integral,
    lying_along,
    returning,
    source_of,
    unsupported,
    with_rank,
)
from s2sad.rules.directives import variation
from s2sad.rules.numpy.constants import members
from s2sad.rules.registry import Function, composite, constant, example, frule, linear, rrule
from s2sad.rules.samples import Sample, positive, real, signed
from s2sad.rules.scipy.implicit import estimate
from s2sad.runtime import chain

MODES = ("full", "same", "valid")
PAIRS = [
    (a, b, mode)
    for a, b in ((signed(4, 5), signed(2, 3)), (signed(2, 3), signed(4, 4)))
    for mode in MODES
]
constant(signal.savgol_coeffs, fixed=True, probe=returning(np.ones(1)))
POLES = Sample((3,), 0.0, 0.5, lambda a: a + [2, 0, 0])


def _kept(n: int, m: int, mode: str) -> slice:
    """Return the part of a full convolution of these lengths that a mode keeps."""
    if mode == "valid":
        return slice(min(n, m) - 1, max(n, m))
    return slice((m - 1) // 2, (m - 1) // 2 + n) if mode == "same" else slice(None)


def chain_convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    """Convolve, with each product taken as `chain` takes it."""
    return chain_bilinear(lambda x, y: signal.convolve(x, y, mode, method), in1, in2)


def _factor_adjoint(d: Array, a: Array, other: Array, spans: Any, mode: str, method: str) -> Array:
    flipped = conj(np.flip(other))
    if mode == "valid":  # the result may be far smaller than either factor
        if np.size(a) > np.size(other):
            return chain_convolve(d, flipped, "full", method)
        return chain_convolve(d, flipped, "valid", method)
    d_full = np.zeros([n + m - 1 for n, m in zip(np.shape(a), np.shape(other))], d.dtype)
    d_full[spans] = d
    return chain_convolve(d_full, flipped, "valid", method)


def _register_convolution(convolve: Function) -> None:
    @frule(convolve)
    def forward(
        in1: Array, in2: Array, mode: str, method: str, d_1: Array, d_2: Array, *_: None
    ) -> Pair:
        tangent = chain_convolve(d_1, in2, mode, method) + chain_convolve(in1, d_2, mode, method)
        return convolve(in1, in2, mode, method), tangent

    @rrule(convolve, examples=PAIRS)
    def reverse(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Reversed:
        def pullback(d: Array) -> tuple[Array, Array, None, None]:
            spans = tuple([_kept(n, m, mode) for n, m in zip(np.shape(in1), np.shape(in2))])
            d_1 = _factor_adjoint(d, in1, in2, spans, mode, method)
            return d_1, _factor_adjoint(d, in2, in1, spans, mode, method), None, None

        return convolve(in1, in2, mode, method), pullback


_register_convolution(signal.convolve)
_register_convolution(chain_convolve)


@composite(signal.correlate, examples=PAIRS)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return signal.convolve(as_array(in1), conj(np.flip(in2)), mode, method)


@composite(
    signal.fftconvolve,
    signal.oaconvolve,
    examples=[*PAIRS, (signed(2, 5), signed(1, 4), "same", -1)],
)
def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Axes = None) -> Array:
    a, b = inexact(as_array(in1)), inexact(as_array(in2))
    if axes is None:
        return signal.convolve(a, b, mode, "fft")
    axes = axis_indices(axes, a.ndim)
    lengths = [a.shape[k] + b.shape[k] - 1 for k in axes]
    full = np.fft.ifftn(np.fft.fftn(a, lengths, axes) * np.fft.fftn(b, lengths, axes), axes=axes)
    if not np.iscomplexobj(a) and not np.iscomplexobj(b):
        full = np.real(full)
    cut = [k for k in range(a.ndim) if k in axes or mode == "same"]
    spans = [_kept(a.shape[k], full.shape[k] - a.shape[k] + 1, mode) for k in range(a.ndim)]
    return full[tuple([spans[k] if k in cut else slice(None) for k in range(a.ndim)])]


def _convolve2d(a: Array, b: Array, mode: str, boundary: str, fill: Array, lean: int) -> Array:
    """Convolve two images, with the first extended past its edges.

    `lean` moves the centre of an even kernel, which differs for a correlation.
    """
    if mode == "valid":
        return signal.convolve(a, b, mode, "direct")
    before = [m - 1 if mode == "full" else (m - lean) // 2 for m in b.shape]
    widths = [(low, m - 1 if mode == "full" else m - 1 - low) for low, m in zip(before, b.shape)]
    if boundary in ("fill", "pad"):
        padded = np.pad(np.astype(a, np.result_type(a, b)), widths, constant_values=fill)
    else:
        padded = np.pad(a, widths, "wrap" if boundary in ("wrap", "circular") else "symmetric")
    return signal.convolve(padded, b, "valid", "direct")


IMAGES = [*PAIRS, *[(signed(4, 4), signed(3, 2), m, b) for m in MODES for b in ("symm", "wrap")]]


@composite(signal.convolve2d, examples=IMAGES)
def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Array:
    return _convolve2d(as_array(in1), as_array(in2), mode, boundary, fillvalue, 0)


@composite(signal.correlate2d, examples=IMAGES)
def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Array:
    result = _convolve2d(as_array(in1), conj(np.flip(in2)), mode, boundary, fillvalue, 1)
    swapped = mode == "valid" and np.size(in2) > np.size(in1)  # SciPy then conjugates the other
    return conj(result) if swapped else result


def filtered(b: Array, a: Array, x: Array) -> Array:
    """Filter along the last axis, from rest."""
    return signal.lfilter(b, a, x)


@frule(filtered)
def filtered_forward(b: Array, a: Array, x: Array, d_b: Array, d_a: Array, d_x: Array) -> Pair:
    y = filtered(b, a, x)
    return y, filtered(b, a, d_x) + filtered(d_b, a, x) - filtered(d_a, a, y)  # from a * y = b * x


def _lagged_products(g: Array, x: Array, count: int) -> Array:
    products, n = np.zeros(count, np.result_type(g, x)), x.shape[-1]
    for k in range(min(count, n)):
        products[k] = np.sum(chain(g[..., k:], conj(x[..., : n - k])))
    return products


@rrule(filtered, examples=[(signed(2), POLES, signed(2, 6))])
def filtered_reverse(b: Array, a: Array, x: Array) -> Reversed:
    y = filtered(b, a, x)

    def pullback(d: Array) -> tuple[Array, Array, Array]:
        g = filtered(np.ones(1, a.dtype), conj(a), d[..., ::-1])[..., ::-1]
        d_x = filtered(conj(b), conj(a), d[..., ::-1])[..., ::-1]
        return _lagged_products(g, x, len(b)), -_lagged_products(g, y, len(a)), d_x

    return y, pullback


def _normalised(b: Array, a: Array) -> Pair:
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    n = max(len(a), len(b))
    return np.pad(b, (0, n - len(b))) / a[0], np.pad(a, (0, n - len(a))) / a[0]


def _fitted(x: Array, n: int) -> Array:
    """Cut the last axis to this length, or pad it with zeros."""
    return np.pad(x[..., :n], [*[(0, 0)] * (x.ndim - 1), (0, max(n - x.shape[-1], 0))])


@composite(
    signal.lfilter,
    examples=[
        (signed(2), POLES, signed(6)),
        (signed(4), POLES, signed(5, 2), 0, signed(3, 2)),
        (signed(4), POLES, signed(2), 0, signed(3)),
    ],
)
def lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    x = np.moveaxis(x, axis, -1)
    if zi is None:
        return np.moveaxis(filtered(np.atleast_1d(b), np.atleast_1d(a), x), -1, axis)
    (b, a), state, n = _normalised(b, a), np.moveaxis(zi, axis, -1), x.shape[-1]
    y = filtered(b, a, x) + filtered(np.ones(1, a.dtype), a, _fitted(state, n))
    # The final state is what the recurrence would go on to add, were x and y to stop here.
    stop, one = n + len(a) - 1, np.ones(1, a.dtype)
    rest = filtered(b, one, _fitted(x, stop)) - filtered(a, one, _fitted(y, stop))
    final = (rest + _fitted(state, stop))[..., n:]
    return np.moveaxis(y, -1, axis), np.moveaxis(final, -1, axis)


@composite(signal.lfilter_zi, examples=[(signed(2), POLES)])
def lfilter_zi(b: Array, a: Array) -> Array:
    b, a = _normalised(b, a)
    return np.cumsum((b - a * np.sum(b) / np.sum(a))[:0:-1])[::-1]


@composite(
    signal.filtfilt,
    examples=[(signed(2), POLES, signed(12)), (signed(2), POLES, signed(5, 2), 0, None)],
)
def filtfilt(
    b: Array, a: Array, x: Array, axis: int = -1, padtype: Option = "odd", padlen: Option = None
) -> Array:
    x = np.moveaxis(x, axis, -1)
    edge = 0 if padtype is None else 3 * max(np.size(a), np.size(b)) if padlen is None else padlen
    if x.shape[-1] <= edge:
        raise ValueError("The length of the input vector x must be greater than padlen")
    widths = [*[(0, 0)] * (x.ndim - 1), (edge, edge)]
    if padtype in ("odd", "even"):
        x = np.pad(x, widths, "reflect", reflect_type=padtype)
    else:
        x = np.pad(x, widths, "edge")
    state = signal.lfilter_zi(b, a)
    for _ in range(2):
        x = signal.lfilter(b, a, x, zi=state * x[..., :1])[0][..., ::-1]
    return np.moveaxis(x[..., edge : x.shape[-1] - edge], -1, axis)


SECTIONS = [[signed(), signed(), signed(), 1, Sample((), -0.4, 0.4), 0.1]] * 2


@composite(signal.sosfilt, examples=[(SECTIONS, signed(6)), (SECTIONS, signed(6), 0, signed(2, 2))])
def sosfilt(sos: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    sos, finals = as_array(sos), []
    if np.any(sos[:, 3] != 1):
        raise ValueError("sos[:, 3] should be all ones")
    for k in range(len(sos)):
        if zi is None:
            x = signal.lfilter(sos[k, :3], sos[k, 3:], x, axis)
        else:
            x, final = signal.lfilter(sos[k, :3], sos[k, 3:], x, axis, zi[k])
            finals.append(final)
    return x if zi is None else (x, np.stack(finals))


def _bilinear_terms(degree: int) -> Array:
    """Return in row `k` the coefficients of `(z - 1) ** k * (z + 1) ** (degree - k)`."""
    return np.array(
        [np.atleast_1d(np.poly([1] * k + [-1] * (degree - k))) for k in range(degree + 1)]
    )


@composite(signal.bilinear, examples=[([0, real(signed()), 1], real(POLES), real(positive()))])
def bilinear(b: Array, a: Array, fs: Array = 1.0) -> Pair:
    """SciPy drops leading zeros. Their slopes can be kept, unless that shortens the result."""
    found, b, a = held(signal.bilinear, b, a, fs), np.atleast_1d(b), np.atleast_1d(a)
    count = max(len(a), len(b))
    if len(found[0]) < count or len(found[1]) < count:
        return held(source_of, signal.bilinear)(b, a, fs)  # type: ignore[no-any-return]
    terms = held(_bilinear_terms, count - 1) * (2.0 * fs) ** np.arange(count)[:, None]
    above, below = b[::-1] @ terms[: len(b)], a[::-1] @ terms[: len(a)]
    changes = [variation(part / below[0]) for part in (above, below)]
    return found[0] + cast(changes[0], found[0].dtype), found[1] + cast(changes[1], found[1].dtype)


def _polynomial_fit(count: int, degree: int, deriv: int) -> Pair:
    """Return the matrices from samples to a polynomial, and from that to its derivative at them."""
    t, legendre = np.linspace(-1, 1, count), np.polynomial.legendre
    slopes = legendre.legder(np.eye(degree + 1), deriv, 2 / (count - 1))
    return np.linalg.pinv(legendre.legvander(t, degree)).T, legendre.legval(t, slopes)


constant(_polynomial_fit, probe=returning((np.ones((1, 1)), np.ones((1, 1)))))


@composite(
    signal.savgol_filter,
    examples=[(real(signed(8)), 5, 2), example(real(signed(8, 2)), 5, 3, 1, 0.5, 0, "mirror")],
)
def savgol_filter(
    x: Array,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Array = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Array = 0.0,
) -> Array:
    x, half = np.moveaxis(inexact(as_array(x)), axis, -1), window_length // 2
    taps = signal.savgol_coeffs(window_length, polyorder, deriv)
    y = ndimage.convolve1d(x, taps, mode="constant" if mode == "interp" else mode, cval=cval)
    if mode == "interp" and half > 0:
        fit, values = _polynomial_fit(window_length, polyorder, deriv)
        y[..., :half] = x[..., :window_length] @ fit @ values[:, :half]
        y[..., -half:] = x[..., -window_length:] @ fit @ values[:, -half:]
    return np.moveaxis(y / delta**deriv, -1, axis)


@composite(
    signal.upfirdn,
    examples=[
        (signed(4), signed(6), 2, 3),
        (signed(2), signed(3, 2), 3, 1, 0),
        example(signed(5), real(signed(4)), 2, 3, cval=real(signed())),
    ],
)
def upfirdn(
    h: Array,
    x: Array,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Array = None,
) -> Array:
    if mode != "constant":
        unsupported("scipy.signal.upfirdn with a signal that is extended")
    h, x = as_array(h), np.moveaxis(x, axis, -1)
    if cval is not None:  # each phase of the filter passes a constant signal with its own gain
        rest = upfirdn(h, x - cast(as_array(cval), np.result_type(h, x, np.float32)), up, down)
        gains = np.sum(np.reshape(_fitted(h, -(-len(h) // up) * up), (-1, up)), axis=0)
        level = cast(cval * gains[np.arange(rest.shape[-1]) * down % up], rest.dtype)
        return np.moveaxis(rest + level, -1, axis)
    spread = np.zeros((*x.shape[:-1], (x.shape[-1] - 1) * up + 1), np.result_type(h, x, np.float32))
    spread[..., ::up] = x
    full = signal.convolve(spread, with_rank(h, x.ndim))
    return np.moveaxis(full[..., ::down], -1, axis)


@composite(
    *members(_spectral_py, "_fft_helper"),
    examples=[(real(signed(9)), real(signed(4)), lambda x: x, 4, 2, 6, "onesided")],
)
def spectra_of_segments(
    x: Array, win: Array, detrend_func: Any, nperseg: int, noverlap: int, nfft: int, sides: str
) -> Array:
    """SciPy asks for a view that could be written, though it does not write it."""
    windows = np.lib.stride_tricks.sliding_window_view(x, nperseg, -1)
    segments = win * detrend_func(windows[..., :: nperseg - noverlap, :].copy())
    return np.fft.fft(segments, nfft) if sides == "twosided" else np.fft.rfft(segments.real, nfft)


@linear(signal.detrend, examples=[(signed(6),), (signed(6, 2), 0, "constant")])
def detrend(d: Array, data: Array, axis: int = -1, type: str = "linear", bp: Option = 0) -> Array:
    return signal.detrend(d, axis, type, bp)  # an orthogonal projection is its own transpose


@composite(signal.hilbert, examples=[(real(signed(6)),), (real(signed(4, 2)), 5, 0)])
def hilbert(x: Array, N: Option = None, axis: int = -1) -> Array:
    if np.iscomplexobj(x):
        raise ValueError("x must be real.")
    spectrum = np.fft.fft(x, N, axis)
    n = spectrum.shape[axis]
    k = lying_along(np.arange(n), axis, spectrum.ndim)
    doubled = np.where((k == 0) | (2 * k == n), spectrum, 2 * spectrum)
    return np.fft.ifft(np.where(2 * k > n, 0, doubled), axis=axis)


@composite(signal.find_peaks, examples=[example(real(signed(9)), height=-2, prominence=0)])
def find_peaks(x: Array, *args: Option, **options: Option) -> tuple[Array, dict[str, Array]]:
    x = cast(as_array(x), float)
    peaks, properties = held(signal.find_peaks, x, *args, **options)
    for name, found in list(properties.items()):
        if name == "peak_heights":
            properties[name] = x[peaks]
        elif name == "prominences":
            bases = x[properties["left_bases"]], x[properties["right_bases"]]
            properties[name] = x[peaks] - np.maximum(*bases)
        elif not is_integral(found):
            properties[name] = estimate(found, x)
    return peaks, properties
