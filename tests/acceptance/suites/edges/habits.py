"""Small programs with habits that are common in scientific packages."""

import collections
import functools
import math

import numpy as np
from case import case
from scipy import integrate, spatial, special, stats


# Solvers written by hand


@case(lambda r: (r.uniform(2, 3),), outcome="right_or_flagged")
def cube_root_by_bisection(a):
    low, high = 0.0, a
    for _ in range(60):
        middle = (low + high) / 2
        if middle**3 > a:
            high = middle
        else:
            low = middle
    return middle


# Special cases at a point where the function is smooth


def rotation(vector):
    angle = np.linalg.norm(vector)
    if angle == 0:
        return np.eye(3)
    k = np.cross(np.eye(3), vector / angle)
    return np.eye(3) + np.sin(angle) * k + (1 - np.cos(angle)) * k @ k


@case(lambda r: (np.zeros(3),), outcome="right_or_flagged")
def turn_from_identity(vector):
    return np.sum((rotation(vector) @ [1.0, 2.0, 3.0] - [2.0, 1.0, 3.0]) ** 2)


@case(lambda r: (0.0,), outcome="right_or_flagged")
def payment_at_zero_rate(rate):
    safe = np.where(rate == 0, 1.0, rate)
    growth = (1 + rate) ** 12
    return growth / np.where(rate == 0, 12.0, (growth - 1) / safe)


# Objects that remember their last result


class Property:
    last = result = None

    def __call__(self, kelvin):
        if kelvin != self.last:
            self.last, self.result = kelvin, math.exp(-2000 / kelvin)
        return self.result


PRESSURE = Property()


@case(lambda r: (r.uniform(340, 360),), outcome="right_or_flagged")
def remembered_from_last_call(kelvin):
    return PRESSURE(kelvin)


@case(lambda r: (350.0,), outcome="right_or_flagged")
def remembered_from_reference_state(kelvin):
    pressure = Property()
    reference = pressure(350.0)
    return pressure(kelvin) / reference


# Integrals


@case(lambda r: (r.uniform(0.5, 1.5),))
def knuckle_volume(d):
    def ring(t):
        n = 0.44 * d + math.sqrt((0.06 * d) ** 2 - t * t)
        return n * n * math.acos(edge / n) - edge * math.sqrt(n * n - edge * edge)

    edge = 0.44 * d + 0.06 * d * math.sin(0.5)
    return integrate.quad(ring, 0.0, 0.06 * d * math.cos(0.5))[0]


# Messages and identity


def add_column(table, name, column):
    for other in table.values():
        if len(column) != len(other):
            raise ValueError("column %s has length %d, not %d" % (name, len(column), len(other)))
    table[name] = column


@case(lambda r: (r.normal(size=3),))
def checked_column(x):
    table = {"mass": np.ones(3)}
    add_column(table, "speed", x)
    return np.sum(table["mass"] * table["speed"] ** 2)


class Kernel:
    def __init__(self, scale, bounds):
        self.scale = scale
        self.bounds = bounds


def clone(kernel):
    given = dict(vars(kernel))
    twin = type(kernel)(**given)
    for name in sorted(set(given)):
        if getattr(twin, name) is not given[name]:
            raise RuntimeError(f"the constructor changes {name}")
    return twin


@case(lambda r: (r.uniform(1, 2, 3),))
def cloned_kernel(scale):
    return np.sum(clone(Kernel(scale, (1e-5, 1e5))).scale ** 2)


DEFAULT_LIMITS = (-1.0, 1.0)


class Gain:
    def __init__(self, value, limits=DEFAULT_LIMITS):
        self.value = value
        self.limits = limits


@case(lambda r: (r.uniform(2, 3),))
def default_recognised_by_identity(x):
    try:
        gain = Gain(x)
    except ValueError:
        return 0.0
    if gain.limits is DEFAULT_LIMITS:
        return gain.value**2
    return np.clip(gain.value, *gain.limits) ** 2


# Wrappers made from text


def with_signature(function):
    scope = {"function": function}
    exec("def wrapper(x, gain=2.0):\n    return function(x, gain)", scope)
    return scope["wrapper"]


@with_signature
def amplify(x, gain):
    return gain * x * x


@case(lambda r: (r.normal(),))
def generated_wrapper(x):
    return amplify(x)


# Arrays and their subclasses


class Length(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = [x.view(np.ndarray) if isinstance(x, Length) else x for x in inputs]
        return super().__array_ufunc__(ufunc, method, *plain, **options).view(Length)


@case(lambda r: (r.normal(size=3),))
def ufunc_through_super(x):
    return np.sum(np.asarray(np.sin(x.view(Length))))


@case(lambda r: (r.normal(size=3),))
def array_namespace(x):
    xp = x.__array_namespace__()
    return xp.sum(xp.sin(x))


@case(lambda r: (r.normal(size=(2, 2)),))
def masked_innovation(gain):
    seen = np.ma.asarray([1.0, 2.0])
    return float(np.sum(np.dot(gain, seen - gain[0]) ** 2))


@case(lambda r: (r.normal(size=3),))
def polynomials_in_a_table(x):
    table = np.empty((1, 1), dtype=object)
    table[0, 0] = x
    for entry in np.nditer(table, flags=["refs_ok"]):
        assert entry.item().size == 3
    return np.polyval(table[0, 0], 2.0) ** 2


@case(lambda r: (r.normal(size=3),))
def item_of_a_table(x):
    table = np.empty((1, 1), dtype=object)
    table[0, 0] = x
    return np.sum(table.item() ** 2)


# SciPy


@case(lambda r: (r.uniform(-0.3, -0.1),))
def lower_branch_by_keyword(x):
    return special.lambertw(x, k=-1).real


SITES = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [5.0, 5.0]])


@case(lambda r: (SITES + 0.02 * r.normal(size=(4, 2)),))
def neighbours_from_a_tree(points):
    tree = spatial.cKDTree(points)
    total = 0.0
    for i, near in enumerate(tree.query_ball_point(points, 2.0)):
        total += np.sum((points[near] - points[i]) ** 2)
    return total


@case(lambda r: (r.uniform(1, 2, 2),))
def density_that_allows_singular(x):
    return stats.multivariate_normal.logpdf([0.1, 0.2], None, np.diag(x), allow_singular=True)


# Caches and sets of numbers


@functools.lru_cache(128)
def element_stiffness(modulus, length):
    return 12 * modulus / length**3


@case(lambda r: (r.uniform(1, 2),), outcome="right_or_refused")
def cached_element(length):
    return element_stiffness(200.0, length)


@case(lambda r: (r.uniform(1, 2),), outcome="right_or_refused")
def distinct_break_points(length):
    points = sorted(set([0.0, length, 0.5 * length]))
    return sum((b - a) ** 2 for a, b in zip(points, points[1:]))


RESULTS = {}


@case(lambda r: (r.normal(size=3),), outcome="right_or_refused")
def cache_by_content(x):
    key = hash(tuple(x))
    RESULTS[key] = np.sum(x**2)
    return RESULTS[key]


@case(lambda r: (r.uniform(1, 2),), outcome="right_or_refused")
def knot_rounded_through_text(knot):
    return float("{:.18f}".format(knot / 3)) ** 2


# A large table of constants

Unit = collections.namedtuple("Unit", "name scale")
UNITS = collections.ChainMap({f"unit{i}": Unit(f"unit{i}", 1.0 + i) for i in range(10_000)})


@case(lambda r: (r.uniform(1, 2),))
def convert_with_a_registry(x):
    for name in ("unit1", "unit2", "unit3"):
        x = x * UNITS[name].scale
    return x


# A number that is read back from text in a helper


def parse(text):
    return float(text)


@case(lambda r: (r.uniform(2, 3),), outcome="right_or_refused")
def parsed_in_a_helper(x):
    return parse(str(x)) * x
