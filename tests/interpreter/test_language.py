"""Python's protocols and standard library, on values that are differentiated."""

import bisect
import collections
import contextlib
import copy
import dataclasses
import fractions
import functools
import heapq
import itertools
import math
import operator
import queue
import random
import statistics
import types
import weakref

import numpy as np
import pytest

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def default_factory_computes(x):
    table = collections.defaultdict(lambda: x[0] * x[1])
    table["a"] += x[2]
    return table["a"] * table["b"]


class Lazy(dict):
    def __missing__(self, key):
        self[key] = value = np.sin(self["base"] * key)
        return value


@program
def missing_computes(x):
    table = Lazy(base=x[0])
    return table[2] * table[3] + table[2]


class AttributeDict(dict):
    def __init__(self, *args, **keywords):
        super().__init__(*args, **keywords)
        self.__dict__ = self


@program
def dict_as_namespace(x):
    options = AttributeDict(zip("abc", x))
    options.d = options.a * options["b"]
    return options["d"] * options.c


@program
def ordered_chained_and_counted(x):
    ordered = collections.OrderedDict(zip("abc", x))
    ordered.move_to_end("a")
    chained = collections.ChainMap({"b": x[4]}, ordered)
    counter = collections.Counter()
    for key in "abab":
        counter[key] += chained[key] ** 2
    counter.update({"a": x[5]})
    return ordered.popitem()[1] * counter.most_common(1)[0][1] + counter.total()


@program
def user_list_and_user_dict(x):
    items = collections.UserList(x[:3])
    items += x[3:]
    table = collections.UserDict(enumerate(items))
    return math.prod(table.values()) + items[1:][0]


class Path(list):
    def __init__(self, points, scale):
        super().__init__(points)
        self.scale = scale

    def append(self, point):
        super().append(point * self.scale)

    def __getitem__(self, k):
        return 2 * super().__getitem__(k)


@program
def list_subclass(x):
    path = Path(x[:2], x[2])
    path.append(x[3])
    return path[2] * path[0] + sum(path)


class Pair(tuple):
    def __new__(cls, a, b):
        return super().__new__(cls, (a + b, a * b))


@program
def tuple_subclass(x):
    a, b = Pair(*x[:2])
    return a * b


class Metres(float):
    def __new__(cls, value, label=""):
        made = super().__new__(cls, value)
        made.label = label
        return made

    def __add__(self, other):
        return Metres(super().__add__(other), self.label)


@program
def float_subclass(x):
    length = Metres(x[0] * x[1], "rod") + float(x[2])
    return len(length.label) * math.sin(length) * np.cos(length) * length - length**2


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return self if instance is None else np.exp(getattr(instance, self.name))

    def __set__(self, instance, value):
        setattr(instance, self.name, 0.5 * value)


@dataclasses.dataclass
class Spring:
    rest: float
    gain: dataclasses.InitVar[float] = 1.0
    history: list = dataclasses.field(default_factory=list, kw_only=True)
    stiffness = Positive()

    def __post_init__(self, gain):
        self.stiffness = gain * self.rest


@program
def descriptor_and_init_variable(x):
    spring = Spring(x[0], gain=x[1])
    return spring.stiffness * Spring(x[2], history=[x[3]]).history[0]


class Base:
    @property
    def area(self):
        return self.side**2


class Doubling(Base):
    def __setattr__(self, name, value):
        super().__setattr__(name, 2 * value)

    def __getattribute__(self, name):
        value = object.__getattribute__(self, name)
        return np.sin(value) if name == "side" else value

    @property
    def area(self):
        return 3 * super().area


@program
def attribute_hooks_and_inherited_property(x):
    shape = Doubling()
    shape.side = x[0]
    return shape.area


class Scaled(type):
    def __call__(cls, value):
        return super().__call__(3 * value)

    @property
    def doubled(cls):
        return 2 * cls.shared


class Box(metaclass=Scaled):
    shared = 0.0

    def __init__(self, value):
        self.value = value

    def __float__(self):
        return float(self.value**2)


@program
def metaclass_and_float_conversion(x):
    Box.shared = x[3] * x[0]
    return math.sin(Box(x[0])) + float(Box(x[1])) * Box(x[2]).shared + Box.doubled


class OfClass:
    def __get__(self, instance, owner):
        return owner.shared**2


class Rounded(collections.OrderedDict):
    square = OfClass()

    def __setitem__(self, key, value):
        super().__setitem__(key, np.sin(value))


@program
def hooks_that_built_in_code_would_call(x):
    table = Rounded(a=x[0])
    table.update(b=x[1])
    Rounded.shared = x[2]
    return table.copy()["a"] * table["b"] * Rounded.square


@program
def class_defined_inside(x):
    class Local:
        def __call__(self, t):
            return x[0] * t

    return Local()(x[1])


@program
def cache_made_inside(x):
    @functools.cache
    def walk(n):
        return x[n] if n < 2 else np.sin(walk(n - 1)) * walk(n - 2) + x[n]

    return walk(5) + walk.cache_info().hits


@functools.singledispatch
def size(value):
    return value**2


@size.register
def _(value: list):
    return sum(map(size, value))


class Affine:
    def __init__(self, gain):
        self.gain = gain

    def apply(self, shift, t):
        return self.gain * t + shift

    centred = functools.partialmethod(apply, 0.5)

    @functools.singledispatchmethod
    def of(self, t):
        return self.gain**2 * t


@program
def single_dispatch_and_partial_method(x):
    return size([x[0], [x[1]]]) * Affine(x[2]).centred(x[3]) + Affine(x[4]).of(x[5])


@functools.total_ordering
class Part:
    def __init__(self, side):
        self.side = side

    @functools.cached_property
    def volume(self):
        return self.side**3

    def __eq__(self, other):
        return self.volume == other.volume

    def __lt__(self, other):
        return self.volume < other.volume

    def __bool__(self):
        return bool(self.volume)

    def __repr__(self):
        return f"Part({self.volume:.2f})"


@program
def cached_while_compared_and_printed(x):
    parts = [Part(v) for v in x[:3]]
    shown, other = Part(x[3]), Part(x[4])
    print(shown, f"{other}")
    return max(parts).volume * sorted(parts)[0].volume + shown.volume + other.volume


@program
def cached_on_a_heap(x):
    heap = []
    for v in x:
        heapq.heappush(heap, (Part(v), 0))
    return heapq.heappop(heap)[0].volume


@program
def cached_while_searched_and_listed(x):
    parts, shown = [Part(x[0]), Part(x[1])], [Part(x[2])]
    print(shown)
    return (Part(x[5]) in parts) + parts[0].volume * shown[0].volume


@program
def cached_while_tested(x):
    parts = [Part(x[0]), Part(x[1])]
    return all(parts[:1]) * parts[0].volume * next(filter(None, parts[1:])).volume


@program
def array_of_instances(x):
    grid = np.array([[Part(v) for v in row] for row in x.reshape(2, 3)])
    return grid[1, 0].volume * grid.T.ravel()[2].volume


@program
def generator_is_closed_when_its_loop_ends(x):
    log = list[float]([1.0])

    def steps():
        try:
            yield x[0]
        finally:
            log.append(x[1] ** 2)

    for step in steps():
        log.append(step)
        break
    return math.prod(log)


@program
def getters_and_callers(x):
    points = [types.SimpleNamespace(at=complex(a, b)) for a, b in zip(x, x[1:])]
    real, imaginary = operator.attrgetter("at.real", "at.imag")(points[1])
    mean = operator.methodcaller("sum", axis=0)(x) + operator.methodcaller("dot", x)(x)
    return real * imaginary * operator.itemgetter(0, 2)(x)[1] + mean


@program
def heaps_and_bisection(x):
    ordered = []
    for v in x:
        bisect.insort(ordered, v, key=abs)
    merged = list(heapq.merge(sorted(x[:3]), sorted(x[3:])))
    by_sine = sorted(x, key=functools.cmp_to_key(lambda a, b: np.sin(a) - np.sin(b)))
    return heapq.nlargest(2, x)[1] * heapq.nsmallest(1, x)[0] + ordered[1] * merged[2] * by_sine[0]


@program
def queues(x):
    jobs = queue.PriorityQueue()
    for k, v in enumerate(x):
        jobs.put((v * v, k))
    return jobs.get()[0]


@program
def more_of_itertools(x):
    a, b = itertools.tee(itertools.chain.from_iterable(x.reshape(2, 3)))
    grid = itertools.islice(itertools.count(x[0], x[1]), 4)
    kept = itertools.compress(itertools.cycle(x[:2]), [1, 0, 0, 1])
    sums = itertools.accumulate(itertools.takewhile(lambda v: v < 1.5, x))
    return sum(p * q for p, q in zip(a, b)) + math.prod(grid) * sum(kept) + list(sums)[-1]


@program
def iterator_with_a_sentinel(x):
    state = [abs(x[0]) + 1]

    def halve():
        state[0] *= 0.5
        return state[0] if state[0] > 0.1 else None

    return sum(iter(halve, None))


class Samples:
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return len(self.data)

    def __getitem__(self, k):
        return self.data[k] ** 2


@program
def sequence_protocol(x):
    samples = Samples(x)
    first, *_ = reversed(samples)
    return sum(samples) * first + np.sum(np.array(samples) * x)


@program
def copies_of_objects(x):
    spring = Spring(x[0], history=[x[1:3] * 2, collections.deque(x)])
    deep, shallow = copy.deepcopy(spring), copy.copy(spring)
    deep.history[0] *= x[3]
    shallow.history[0] *= x[4]
    return deep.history[0] @ spring.history[0] * deep.stiffness * deep.history[1][2]


@program
def weak_reference(x):
    part = Part(x[0])
    return weakref.ref(part)().volume


@program
def fractions_as_coefficients(x):
    third = fractions.Fraction(1, 3)
    return third * float(x[0]) + float(x[1]) ** 2 / third


@program
def random_module(x):
    generator, values = random.Random(3), list(x)
    generator.shuffle(values)
    return generator.gauss(x[0], x[2]) * generator.choice(values) + generator.uniform(*x[:2])


@program
def more_statistics(x):
    y = [abs(v) for v in x.tolist()]
    fit = statistics.linear_regression(y, x.tolist())
    spread = statistics.pstdev(y) * statistics.harmonic_mean(y) + statistics.quantiles(y)[0]
    return spread + fit.slope + statistics.correlation(y, list(x)) + statistics.fmean(y, y)


@contextlib.contextmanager
def halved_afterwards(table):
    try:
        yield
    finally:
        table["value"] *= 0.5


@program
def context_begins_with_constants(x):
    table = {"value": 1.0}
    with contextlib.ExitStack() as stack:
        stack.enter_context(halved_afterwards(table))
        stack.callback(lambda: table.update(value=np.sin(table["value"])))
        table["value"] = x[0] * x[1]
    return table["value"]


def fill_until_negative(y, x):
    for i in range(len(x)):
        y[i] = x[i] ** 2 + y[i - 1]
        if x[i] < -1:
            raise ValueError(y[i] * x[0])


@program
def compiled_loop_raises_and_is_caught(x):
    y = np.zeros(len(x))
    try:
        fill_until_negative(y, x)
    except ValueError as error:
        y *= error.args[0]
    return y


@program
def variable_survives_an_exception(x):
    total = 0.0
    with contextlib.suppress(IndexError):
        for i in range(100):
            total += x[i] * total + x[i]
    return total


def running_total():
    total = 0.0
    try:
        while True:
            total += (yield total) ** 2
    except ArithmeticError as error:
        return total * error.args[0]


@program
def send_throw_and_return(x):
    def delegate():
        yield (yield from running_total())

    generator = delegate()
    next(generator)
    for v in x[:3]:
        generator.send(v)
    return generator.throw(ArithmeticError(x[4]))


@program
def default_argument_is_active(x):
    def scaled(t, gain=x[0] * x[1], *, shift=x[2]):
        for _ in range(2):
            t = gain * t + shift
        return t

    collections.deque()
    return scaled(2.0) * scaled(x[3])


def swap_first(items):
    items[0], items[1] = items[1], items[0]
    return items[0]


@program
def compiled_piece_only_moves_numbers(x):
    table = collections.deque([{0: x[0] * 2, 1: x[1] ** 2}])[0]
    return swap_first(table) * 3 + table[1]


SCRATCH = types.SimpleNamespace(gain=1.0)


def with_scratch_gain(t):
    return SCRATCH.gain * t


@program
def library_calls_back_into_an_active_global(x):
    SCRATCH.gain = x[0] * x[1]
    return functools.reduce(operator.add, map(with_scratch_gain, [1.0, 2.0])) + np.sum(
        np.vectorize(with_scratch_gain)(np.arange(3.0))
    )


@program
def repetition_by_a_numpy_integer(x):
    return sum([x[0], x[1] ** 2] * np.int64(2)) * sum(np.int64(2) * (x[2],))


@program
def list_plus_array_is_an_array(x):
    y = [x[0], 1.0]
    y += x[1:3]
    return y * ([x[3], x[4]] - x[:2]) / (2.0, x[5])


@program
def equal_numbers_are_not_one_variable(x):
    a = x[0] * 1.0
    b, c, d = float(a), max(a, -9.0), +a
    return round(a, 20) * 0 + b * c.real * d.conjugate() + np.floor(a) * abs(a)


@program
def methods_of_scalars(x):
    s = x[0] * x[1]
    return s.sum() * s.astype(float) + s.copy() * s.item() + s.reshape(1)[0] * s[()] + s.clip(-2, 0)


@program
def text_that_is_never_parsed(x):
    print("%s" % x, f"{x[0]:.2f}", "{}".format([x[1]]), str(x[2]).upper())  # noqa: UP031, UP032
    return x @ np.ones(6, dtype="float64") * np.pad(x, 1, mode="edge")[0] * int("3") + 1 / float(
        "inf"
    )


@program
def formula_without_active_names(x):
    return x[0] * eval("2 * math.pi")


class Dotted(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__
    __delattr__ = dict.__delitem__


@program
def built_in_methods_under_other_names(x):
    options = Dotted(gain=x[0], spare=1.0)
    options.signal = options.gain * x
    del options.spare
    return options["signal"] * len(options)


@program
def smallest_few(x):
    return np.array(heapq.nsmallest(2, x) + heapq.nsmallest(3, list(x), key=abs))


def depth(value, n):
    return value if n == 0 else np.sin(depth(value, n - 1)) + 0.5 * value


@program
def deep_recursion(x):
    return depth(x[0], 800)


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_gradient_matches_differences(function, matches_differences):
    matches_differences(function)
