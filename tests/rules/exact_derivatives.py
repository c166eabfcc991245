"""Derivatives from mpmath, by one-sided quotients with hundreds of digits to spare."""

import math
from functools import cache
from itertools import product

import mpmath as mp
import numpy as np

FAR = mp.mpf(10) ** 999  # stands for infinity
COARSE, FINE = 50, 120  # a step is 2 ** -these, relative to the finest scale of the arguments
NOT_DEFINED = (ArithmeticError, ValueError, mp.libmp.NoConvergence)


def _lifted(x, side):
    """A zero part of a complex number is moved to the side of a cut that `side` gives its sign."""
    if isinstance(x, complex):
        off = side * mp.ldexp(min(abs(x), 1), -3 * FINE)
        if x.imag == 0:
            return mp.mpc(x.real, math.copysign(1, x.imag) * off)
        return mp.mpc(x.real or math.copysign(1, x.real) * off, x.imag)
    return x if isinstance(x, int) else mp.sign(x) * FAR if math.isinf(x) else mp.mpf(x)


def _distance(a, b):
    return abs(mp.mpmathify(a) - b)


class Exact:
    """A function at one point. `value` is what the library gives there, and picks the branch.

    A complex argument on an axis moves along that axis, so that it stays on its side of a cut.
    """

    def __init__(self, function, args, value):
        self.function, self.is_real = function, not isinstance(value, complex)
        self.directions = [1j if isinstance(x, complex) and x.real == 0 else 1 for x in args]
        sizes = [abs(x) for x in args if not isinstance(x, int) and 0 < abs(x) < math.inf]
        self.scale = min([1, *sizes, *[1 / size for size in sizes if len(args) > 1]])
        self.at, self.quotient = cache(self._at), cache(self._quotient)
        self.args, self.value = args, value
        self.point = [_lifted(x, 1) for x in args]
        if not self.is_real and not self.has_value(1e-3):
            self.point = [_lifted(complex(x) if type(x) is float else x, -1) for x in args]
            self.at.cache_clear()

    def has_value(self, tolerance):
        """Tell whether the library is accurate here. If not, it has no slope worth checking."""
        exact = self.at((), COARSE, self._bits(COARSE))
        return exact is not None and _distance(self.value, exact) <= tolerance * abs(exact) + 1e-320

    def _bits(self, fineness):
        return 2 * (fineness - int(math.log2(self.scale))) + 70

    def _step(self, fineness):
        return mp.ldexp(1, int(math.log2(self.scale)) - fineness)

    def _at(self, moves, fineness, bits):
        with mp.workprec(bits):
            point = list(self.point)
            for k, sign in moves:
                point[k] += sign * self.directions[k] * self._step(fineness)
            try:
                value = mp.mpmathify(self.function(*point))
            except NOT_DEFINED:
                return None
            if self.is_real and abs(mp.im(value)) > mp.ldexp(abs(value), 20 - bits):
                return None
            return (mp.re(value) if self.is_real else value) if mp.isfinite(value) else None

    def _quotient(self, moves, fineness):
        """Take a first or second quotient. It gets more digits until it stands out from noise."""
        corners = [
            tuple(sorted(move for move, on in zip(moves, chosen) if on))
            for chosen in product((0, 1), repeat=len(moves))
        ]
        step = mp.fprod(sign * self.directions[k] * self._step(fineness) for k, sign in moves)
        bits = self._bits(fineness)
        while None not in (values := [self.at(corner, fineness, bits) for corner in corners]):
            with mp.workprec(bits):
                terms = [(-1) ** (len(moves) - len(c)) * v for c, v in zip(corners, values)]
                found, noise = mp.fsum(terms) / step, mp.ldexp(abs(values[0] / step), 10 - bits)
            if noise <= 1e-13 * abs(found) + mp.mpf(1e-320):
                return found
            bits *= 2
        return None

    def estimate(self, by):
        """Return the derivative by these arguments, if the function is smooth. It is cheap."""
        return self.quotient(tuple((k, 1) for k in by), COARSE)

    def limits(self, by):
        """Return the derivative from each side on which the function goes on. It may be inf."""
        found, distinct = [], sorted(set(by))
        for signs in product((1, -1), repeat=len(distinct)):
            moves = tuple((k, signs[distinct.index(k)]) for k in by)
            coarse, fine = self.quotient(moves, COARSE), self.quotient(moves, FINE)
            if coarse is None or fine is None:
                continue
            if abs(fine) > 1.001 * abs(coarse) + mp.mpf(1e-310):
                is_jump = abs(fine) > mp.ldexp(abs(coarse), FINE - COARSE - 1)
                found += [] if is_jump else [mp.inf * (mp.sign(fine) if self.is_real else 1)]
            else:
                found.append(fine if 1.5 * abs(fine) > abs(coarse) else 0)
        return found

    def is_smooth(self, varied):
        """Tell whether there is one finite slope by each argument, and so maybe a curvature."""
        sides = [self.limits((k,)) for k in varied]
        return all(
            found and mp.isfinite(found[0]) and abs(found[0] - found[-1]) <= 1e-12 * abs(found[0])
            for found in sides
        )

    def fault(self, found, by, varied, dtype, tolerance, floor=0.0, part=complex):
        """Say what a derivative should have been, or return None if it is right.

        At a kink anything between the two sides is right, and at a jump anything at all.
        `part` takes what can be seen of a complex derivative.
        """
        limits = np.finfo(dtype)
        floor += 1e3 * float(limits.tiny)

        def is_near(exact):
            if np.isfinite(found):
                gap = _distance(found, mp.mpmathify(part(exact)))
                return mp.isfinite(exact) and gap <= tolerance * abs(exact) + floor
            has_sign = not self.is_real or len(by) > 1 or found * mp.sign(exact) > 0
            return abs(exact) > float(limits.max) and has_sign

        if (estimate := self.estimate(by)) is not None and is_near(estimate):
            return None
        sides = self.limits(by)
        if not sides or any(map(is_near, sides)):
            return None
        if self.is_real and min(sides) <= found <= max(sides):
            return None
        if len(by) > 1 and not (self.is_smooth(varied) and all(map(mp.isfinite, sides))):
            return None
        return f"at {self.args}, by {by}: {found}, not {mp.nstr(mp.mpmathify(part(sides[0])), 15)}"
