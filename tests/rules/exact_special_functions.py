"""The references and points of `scipy.special`. Importing this module adds them to the others."""

import math

import mpmath as mp
from exact_functions import (
    FEW,
    GAMMAS,
    PLANE,
    POWERS,
    REALS,
    REFERENCES,
    Reference,
    define,
    grid,
    on_both_sides,
    signed,
)
from scipy import special

from s2sad.rules.scipy import kernels, physics

LINE = [0.0, *signed(1e-25, 1e-9, 0.02, 1.0, 5.0, 8.0, 25.0, 1e3, 1e9, 1e25)]
HALF_LINE = [x for x in LINE if x >= 0]
LEVELS = [0.0, 1e-100, 1e-9, 0.3, 0.5, 1 - 2**-20, 1.0]
OFF_AXIS = [1 + 1j, -2 + 0.5j, 9 + 1j, -9 + 8j, 1 + 9j, 8 - 9j, 1e9 + 1j, 1e-9j, 20 + 0j]


def inverse(function, rough):
    """Return the inverse of a function by its last argument, found from a rough value."""

    def solve(*args):
        *shapes, level = args
        start = float(rough(*map(float, args)))
        if start == 0 and function(*shapes, mp.mpf(0)) == level:
            return 0
        x = mp.mpf(start or 1e-20)
        other = x * (1 - mp.mpf(1e-12))
        miss = function(*shapes, other) - level
        for _ in range(20):
            x, other, miss, before = other, x, function(*shapes, x) - level, miss
            x = other - miss * (other - x) / (miss - before) if miss != before else other
            if abs(x - other) <= mp.ldexp(abs(x), -2 * mp.mp.prec // 3):
                return x
        raise ValueError("there is no root")

    return solve


def erfc(x):
    return mp.erfc(x) if abs(x) < 1e100 else 1 - mp.sign(x)


def erfcx(x):
    with mp.extraprec(200):
        return mp.exp(x * x) * mp.erfc(x)


def ndtr(x):
    return erfc(-x / mp.sqrt(2)) / 2


def log_ndtr(x):
    return mp.log(ndtr(x)) if x < 0 else mp.log1p(-ndtr(-x))


def dawsn(x):
    return x * mp.hyp1f1(1, 1.5, -x * x)


def owens_t(h, a):
    """Euler's transformation of the series in `a`."""
    share, q = a * a / (1 + a * a), h * h * (1 + a * a) / 2
    total, weight, mass, below, k = 0, mp.mpf(1), mp.exp(-q), 0, 0
    while weight > mp.eps * total:
        below, k = below + mass, k + 1
        total, mass = total + weight * below, mass * q / k
        weight *= share * 2 * k / (2 * k + 1)
    return a / (2 * mp.pi * (1 + a * a)) * total


def voigt(x, sigma, gamma):
    if sigma == 0:
        return gamma / (mp.pi * (x * x + gamma * gamma))
    return (
        mp.re(erfcx((gamma - 1j * x) / (abs(sigma) * mp.sqrt(2)))) / abs(sigma) / mp.sqrt(2 * mp.pi)
    )


def xlogy(x, y):
    return x * mp.log(y) if x else 0


def boxcox(log, power):
    return mp.expm1(power * log) / power if power else log


def log_of_inverse_boxcox(y, power):
    return mp.log1p(power * y) / power if power else y


define("erfcx", erfcx, grid([*LINE, *OFF_AXIS]))
define("erfi", mp.erfi, grid([*LINE[:15], *OFF_AXIS[:6]]))
define("dawsn", dawsn, grid([*LINE, *OFF_AXIS]))
define("wofz", lambda z: erfcx(-1j * z), grid([*LINE, *OFF_AXIS]))
define("ndtr", ndtr, grid([*REALS, *OFF_AXIS[:4]]))
define("log_ndtr", log_ndtr, grid(LINE))
define("erfinv", inverse(mp.erf, special.erfinv), grid([0.0, *signed(*LEVELS[1:-1])]))
define("erfcinv", inverse(mp.erfc, special.erfcinv), grid([*LEVELS[1:], 2 - 2**-20]))
define("ndtri", inverse(ndtr, special.ndtri), grid(LEVELS[1:-1]))
define("ndtri_exp", inverse(log_ndtr, special.ndtri_exp), grid([-1e-25, -0.5, -1.0, -800.0, -1e9]))
define("owens_t", owens_t, grid([0.0, 1e-9, -1.0, 9.0], [0.0, 1e-9, 0.5, -1.0]))
VOIGTS = grid([0.0, 1.0, -9.5, 11.0, 1e9], [0.0, 1.0], [0.0, 1e-9, 1.0, 40.0])
define("voigt_profile", voigt, VOIGTS, normwise=True)
define("expit", mp.sigmoid, grid(REALS))
define("log_expit", lambda x: -mp.log1p(mp.exp(-x)), grid(REALS))
define("logit", lambda p: mp.log(p / (1 - p)), grid(LEVELS))
define("exprel", lambda x: mp.expm1(x) / x if x else 1, grid([*REALS, 0.009, 0.011]))
MASSES = grid(*[[0.0, 1.0, 1 + 2**-20, 0.3, 1e-25, 1e-200, 1e25, 1e200]] * 2)
define("xlogy", xlogy, MASSES)
define("xlog1py", lambda x, y: x * mp.log1p(y), [*MASSES, (1.0, -0.5)])
define("entr", lambda x: -xlogy(x, x), grid(HALF_LINE))
define("rel_entr", lambda x, y: xlogy(x, x / y), MASSES)
define("kl_div", mp.extraprec(400)(lambda x, y: xlogy(x, x / y) - x + y), MASSES)
ROBUST = grid([0.0, 1.0, 1e-25, 1e25], FEW)
define("huber", lambda d, r: r * r / 2 if abs(r) <= d else d * (abs(r) - d / 2), ROBUST)
define("pseudo_huber", lambda d, r: d * r * r / (mp.hypot(d, r) + d) if r else 0, ROBUST)
LAMBDAS = [0.0, 1e-9, 0.005, 1.0, 2.0, -0.5]
define("boxcox", lambda x, p: boxcox(mp.log(x), p), grid([0.0, 1e-25, 1.0, 3.0, 1e25], LAMBDAS))
define("boxcox1p", lambda x, p: boxcox(mp.log1p(x), p), grid([-1.0, 0.0, 1e-25, 3.0], LAMBDAS))
TRANSFORMED = grid([0.0, 1e-25, -0.4, 1.0, 5.0, 1e9], LAMBDAS)
define("inv_boxcox", lambda y, p: mp.exp(log_of_inverse_boxcox(y, p)), TRANSFORMED)
define("inv_boxcox1p", lambda y, p: mp.expm1(log_of_inverse_boxcox(y, p)), TRANSFORMED)
ANGLES = grid([0.0, 1e-25, 1.0, 45.0, 90.0, -180.0, 1e9])
define("sindg", lambda x: mp.sinpi(x / 180), ANGLES)
define("cosdg", lambda x: mp.cospi(x / 180), ANGLES)
define("tandg", lambda x: mp.sinpi(x / 180) / mp.cospi(x / 180), ANGLES)
define("cosm1", lambda x: -2 * mp.sin(x / 2) ** 2, grid(LINE))
define("exp10", lambda x: 10**x, grid(LINE))
define("powm1", mp.powm1, POWERS)
define("wrightomega", lambda x: mp.lambertw(mp.exp(x)), grid([*LINE[:15], -700.0, 1 + 1j]))

# The gamma function and its quotients.

POLES = [0.0, -1.0, -3.0, -0.8, -2.26]
SHAPES = [1e-9, 0.5, 1.0, 2.0, 30.0, 1e9]
define("loggamma", mp.loggamma, grid([*GAMMAS[:10], *on_both_sides(2.5)]))
define("rgamma", mp.rgamma, grid([*GAMMAS, *POLES, 1 + 1j, -2 + 0j, -2 + 0.1j]))
define("digamma", mp.digamma, grid([*GAMMAS, 1 + 1j, -20.5 + 0.1j, 1e9j]))
POLYGAMMAS = [1e-25, 1.0, 30.0, 1e25, -0.3, -1 + 1e-9, -40.2]
REFERENCES[kernels.trigamma] = Reference(lambda x: mp.psi(1, x), grid(POLYGAMMAS))
define("polygamma", mp.psi, grid([0, 1, 3], POLYGAMMAS[:5]))
ZETAS = [*grid([0.0, 0.5, -1.0, 1 + 2**-20, 2.0, 40.0]), *grid([1.5, 30.0], [1e-9, 1.0, 1e3])]
define("zeta", mp.zeta, ZETAS)
BETAS = [*grid(SHAPES, SHAPES), (0.5, -0.5), (-1.5, 0.5 + 2**-16), (-0.3, 2.0)]
define("beta", mp.beta, BETAS)
define("betaln", lambda a, b: mp.log(abs(mp.beta(a, b))), BETAS)
CHOICES = grid([0.0, 1.0, 2.0, 2 + 2**-30, -0.5, 1e9], [0.0, 1.0, 2.0, 4.0, -1.0, 2.5])
define("binom", mp.binomial, CHOICES, normwise=True)
RISING = [*grid([*POLES, 1e-9, 1.0, 1e9], [0.0, 1e-9, 1.0, 2.5, 5.0]), *grid(POLES, [0, 2, -1])]
RISING = [(z, m) for z, m in RISING if isinstance(m, int) or z + m > 0]
define("poch", mp.rf, RISING, normwise=True)

# Distribution functions.


def lower_gamma(a, x):
    if x < 0 or a < 0:
        raise ValueError("it is not defined there")
    if x > a + 1e4:
        return 1 - upper_gamma(a, x)
    return x**a * mp.exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def upper_gamma(a, x):
    if x > a + 1e4:
        return mp.gammainc(a, x, regularized=True) if x < 1e300 else 0
    with mp.extraprec(int(1.5 * max(x - a, 0)) + 60):
        return 1 - lower_gamma(a, x)


def lower_beta(a, b, x, y=None):
    """Sum the series of positive terms, on whichever side of the mean it converges quickly."""
    y = mp.fsub(1, x, exact=True) if y is None else y
    if x < 0 or y < 0:
        raise ValueError("it is not defined there")
    if x > 0.8 and a * y < 200:
        with mp.extraprec(400):
            return 1 - lower_beta(b, a, y, x)
    total, term, n = 0, mp.mpf(1), 0
    while term > mp.eps * total:
        total, term, n = total + term, term * (a + b + n) / (a + 1 + n) * x, n + 1
    return total * x**a * y**b / (a * mp.beta(a, b))


def upper_beta(a, b, x):
    return lower_beta(b, a, mp.fsub(1, x, exact=True), x)


def fisher(m, n, x, beta=lower_beta):
    with mp.extraprec(400):
        share, rest = m * x / (m * x + n), n / (m * x + n)
    return lower_beta(m / 2, n / 2, share, rest) if beta else lower_beta(n / 2, m / 2, rest, share)


def student(df, t):
    tail = fisher(mp.mpf(1), df, t * t, None) / 2
    return tail if t < 0 else 1 - tail


SHAPES_AND_POINTS = [
    *grid([1e-9, 0.5, 1.0, 2.0, 30.0], [0.0, 1e-25, 1.0, 4.5, 6.0, 200.0, math.inf]),
    *[(0.0, 1.0), (0.0, 9.0), (2e3, 2e3), (2e3, 2.1e3)],
]
QUANTILES = grid([0.5, 1.0, 30.0], [1e-25, 0.5, 1 - 2**-20])
SOME = SHAPES_AND_POINTS[7:28:2]
define("gammainc", lower_gamma, SHAPES_AND_POINTS)
define("gammaincc", upper_gamma, SHAPES_AND_POINTS)
define("gammaincinv", inverse(lower_gamma, special.gammaincinv), QUANTILES)
define("gammainccinv", inverse(upper_gamma, special.gammainccinv), QUANTILES)
define("chdtr", lambda df, x: lower_gamma(df / 2, x / 2), SOME)
define("chdtrc", lambda df, x: upper_gamma(df / 2, x / 2), SOME)
define("chdtri", inverse(REFERENCES[special.chdtrc].function, special.chdtri), QUANTILES[::2])
define("gdtr", lambda rate, a, x: lower_gamma(a, rate * x), [(2.0, *ax) for ax in SOME])
define("gdtrc", lambda rate, a, x: upper_gamma(a, rate * x), [(0.5, *ax) for ax in SOME])
COUNTS = grid([0.0, 1.0, 2.5, 30.0], [0.0, 1e-25, 1.0, 200.0])
define("pdtr", lambda k, mean: upper_gamma(mp.floor(k) + 1, mean), COUNTS)
define("pdtrc", lambda k, mean: lower_gamma(mp.floor(k) + 1, mean), COUNTS)
SHARES = [
    *[(a, b, x) for a, b in [(1.0, 1.0), (0.5, 2.0), (2.0, 3.0)] for x in LEVELS if x != 1e-100],
    *[
        (1e-9, 1.0, 0.5),
        (30.0, 1e-9, 0.5),
        (2e3, 2e3, 0.5),
        (2.0, 1e9, 1e-9),
        (1e9, 0.5, 1 - 2**-30),
    ],
]
SHARE_LEVELS = [(1.0, 1.0, 0.5), (0.5, 2.0, 1e-9), (2.0, 3.0, 0.9), (30.0, 30.0, 1e-9)]
define("betainc", lower_beta, SHARES, normwise=True)
define("betaincc", upper_beta, SHARES[::2], normwise=True)
define("betaincinv", inverse(lower_beta, special.betaincinv), SHARE_LEVELS, normwise=True)
define("betainccinv", inverse(upper_beta, special.betainccinv), SHARE_LEVELS, normwise=True)
RATIOS = [(2.0, 2.0, 1.0), (2.0, 5.0, 0.0), (1.0, 4.0, 1e-9), (4.0, 1.0, 1e25), (9.0, 1e6, 2.0)]
define("fdtr", fisher, RATIOS, normwise=True)
define("fdtrc", lambda m, n, x: fisher(m, n, x, None), RATIOS, normwise=True)
define(
    "fdtri",
    inverse(fisher, special.fdtri),
    [*SHARE_LEVELS, (2.0, 2.0, 0.5), (9.0, 4.0, 0.3)],
    normwise=True,
)
STUDENTS = [*grid([0.5, 1.0, 2.0, 30.0], [0.0, 1e-9, 1.0, -40.0, -1e25, math.inf]), (1e6, -2.0)]
define("stdtr", student, STUDENTS, normwise=True)
define("stdtrit", inverse(student, special.stdtrit), grid([1.0, 2.0, 30.0], [1e-9, 0.5, 0.9]))

# Bessel functions. For a whole order, mpmath takes a slow limit, so the reference is a hair off it.


def beside(function):
    def at_order(v, x):
        with mp.extraprec(30):
            return function(v + mp.ldexp(1, -75), x)

    return at_order


def bessel_y(v, x):
    with mp.extraprec(90):
        return (mp.besselj(v, x) * mp.cospi(v) - mp.besselj(-v, x)) / mp.sinpi(v)


def bessel_k(v, x):
    if abs(x) > 200:
        return mp.besselk(v, x)
    with mp.extraprec(90 + int(3 * abs(x))):
        return mp.pi / 2 * (mp.besseli(-v, x) - mp.besseli(v, x)) / mp.sinpi(v)


bessel_y, bessel_k = beside(bessel_y), beside(bessel_k)
ORDERS = [
    *grid([0.0, 0.5, 1.0, -1.0, -2.3], [1e-9, 1.0, 30.0]),
    *[(2.0, 0.0), (1.0, 0.0), (30.0, 30.0), (40.0, 1.0), (1.5, 600.0), (2.0, 1e6)],
    *grid([0, 2], [1 + 1j, -2 + 0j, complex(-2, -0.0), 0.0, -1.0]),
]
BESSELS = {
    "jv j0 j1": mp.besselj,
    "yv y0 y1 yn": bessel_y,
    "iv i0 i1": mp.besseli,
    "kv k0 k1 kn": bessel_k,
    "ive i0e i1e": lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x)),
    "kve k0e k1e": lambda v, x: bessel_k(v, x) * mp.exp(x),
}
RADII = grid([0.0, 1e-25, 1e-9, 1.0, -1.0, 30.0, 99.0, 201.0, 600.0, 1e9, -1e9, 1e25])
for names, function in BESSELS.items():
    general, first, second, *whole = [getattr(special, name) for name in names.split()]
    is_holomorphic = general is not special.ive
    points = [(v, x) for v, x in ORDERS if is_holomorphic or not isinstance(x, complex)]
    REFERENCES[general] = Reference(function, points, normwise=True)
    radii = RADII if first in (special.i0e, special.k0e) else RADII[:9]
    REFERENCES[first] = Reference(lambda x, f=function: f(0, x), radii)
    REFERENCES[second] = Reference(lambda x, f=function: f(1, x), radii)
    for each in whole:
        points = grid([0, 3, 2.5], [1e-9, 1.0, 30.0])
        REFERENCES[each] = Reference(lambda n, x, f=function: f(int(n), x), points)
WAVES = [(v, x) for v, x in ORDERS[::2] if x != 0 and x != -1]
define("hankel1", lambda v, x: mp.besselj(v, x) + 1j * bessel_y(v, x), WAVES)
define("hankel2", lambda v, x: mp.besselj(v, x) - 1j * bessel_y(v, x), WAVES)
for letter, function in zip("jyik", BESSELS.values()):

    def spherical(n, x, f=function, is_regular=letter in "ji"):
        if x == 0 and is_regular:
            return int(n == 0)
        return mp.sqrt(mp.pi / 2) / mp.sqrt(x) * f(n + 0.5, x)

    define(f"spherical_{letter}n", spherical, grid([0, 1, 2], [0.0, 1e-9, 1.0, 30.0, 1 + 1j]))
define("struve", mp.struveh, grid([0, 1, -1], [0.0, 1e-9, 1.0, -2.0, 30.0, 1e3]))

# Elliptic and exponential integrals.

PARAMETERS = [0.0, 1e-25, 1e-5, 0.09, 0.11, 0.5, 1 - 2**-20, 1.0, -1.0, -1e9, -1e25]
AMPLITUDES = grid([0.0, 1e-9, 1.0, math.pi / 2, -4.0], [0.0, 1e-5, 0.5, 1.0, -30.0])
AMPLITUDES = [(phi, m) for phi, m in AMPLITUDES if m < 1 or abs(phi) < 1.5]
define("ellipk", mp.ellipk, grid(PARAMETERS))
define("ellipe", mp.ellipe, grid(PARAMETERS))
define("ellipkm1", lambda p: mp.pi / 2 / mp.agm(1, mp.sqrt(p)), grid([*HALF_LINE, 1 + 1e-9]))
define("ellipkinc", mp.ellipf, AMPLITUDES)
define("ellipeinc", mp.ellipe, AMPLITUDES)
REFERENCES[physics.amplitude] = Reference(
    lambda u, m: inverse(lambda m, phi: mp.ellipf(phi, m), lambda m, u: physics.amplitude(u, m))(
        m, u
    ),
    [(0.0, 0.5), (1e-9, 0.5), (1.0, 0.0), (1.0, 1.0), (-4.0, 0.5)],
)
DILOGARITHMS = [0.0, 1e-25, 0.6, 1.0, 1 + 1e-9, 1.5, 1e25, 1 + 0j, 1 + 1e-9j, -2 + 0j, -2 - 1j]
define("spence", lambda z: mp.polylog(2, 1 - z), grid(DILOGARITHMS))
define("exp1", mp.e1, grid([*LINE, *PLANE[:8]]))
define("expi", mp.ei, grid([*LINE, *PLANE[:8]]))
define("expn", lambda n, x: mp.expint(int(n), x), grid([0, 1, 2, 3, 0.5], [0.0, 1e-9, 1.0, 200.0]))
LAMBERTS = [*grid([*LINE, -0.36, *PLANE[:8]]), *grid([-0.2, -1e-25, 1.0, -2 + 0j], [-1, 1])]
define("lambertw", mp.lambertw, LAMBERTS)

# Hypergeometric functions and polynomials.

define("hyp0f1", mp.hyp0f1, grid([0.5, 1.0, -1.5, 30.0], [0.0, 1e-9, 1.0, -20.0, 1e3]))
KUMMERS = grid([0.0, 1.0, -2.0, 0.5], [1.0, -1.5], [0.0, 1e-9, 1.0, -30.0, 200.0])
define("hyp1f1", mp.hyp1f1, KUMMERS, normwise=True)
GAUSSES = grid([0.0, 1.5], [-2.0, 1.0], [2.0], [0.0, 1e-9, 0.7, -1.0, -2.0])
define("hyp2f1", mp.hyp2f1, [*GAUSSES, (1, 2, 4, -1e9), (1, 2, 5, 1.0)], normwise=True)
define("hyperu", mp.hyperu, grid([0, 1, -2], [1, 3], [1e-9, 1.0, 1e9]))
ENDS = [0.0, 1.0, -1.0, 1e-9, 1 - 2**-30, 0.6, -1e9]
POLYNOMIALS = grid([0, 1, 2, 5], ENDS)
define("eval_legendre", mp.legendre, POLYNOMIALS)
define("eval_chebyt", mp.chebyt, POLYNOMIALS)
define("eval_chebyu", mp.chebyu, POLYNOMIALS)
define("eval_hermite", mp.hermite, POLYNOMIALS)
define(
    "eval_hermitenorm", lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n, POLYNOMIALS
)
define("eval_laguerre", lambda n, x: mp.laguerre(n, 0, x), POLYNOMIALS)
define("eval_genlaguerre", mp.laguerre, grid([0, 1, 4], [0, 2], ENDS))
define("eval_gegenbauer", mp.gegenbauer, grid([0, 1, 4], [1, 2], ENDS))
define("eval_jacobi", mp.jacobi, grid([0, 1, 4], [0, 1], [2], ENDS))


def legendre(m, n, x):
    """Rodrigues' formula, which takes a negative order too."""
    if abs(x) > 1:
        raise ValueError("it is not defined there")
    k, c = abs(m), (-1) ** m if m > 0 else mp.factorial(n + m) / mp.factorial(n - m)
    terms = (
        (-1) ** j * math.comb(n, j) * math.perm(2 * n - 2 * j, n + k) * x ** (n - 2 * j - k)
        for j in range((n - k) // 2 + 1)
    )
    return c * (1 - x * x) ** (mp.mpf(k) / 2) * mp.fsum(terms) / (2**n * math.factorial(n))


define("lpmv", legendre, grid([0, 1, 2, -2, 3], [3, 4], [*ENDS[:3], *ENDS[4:6], 0.97, -0.97]))
