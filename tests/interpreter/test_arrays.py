"""Arrays whose adjoints are found by address: views, writes, records and subclasses."""

import operator

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from tiers import dispatched

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def view_taken_before_the_array_turns_active(x):
    buffer = np.zeros(8)
    tail, elements = dispatched(buffer[2:]), iter(buffer)
    buffer[:6] = x * x
    return tail * next(elements)


@program
def memory_lent_by_a_bytearray(x):
    memory = bytearray(48)
    np.frombuffer(memory)[:] = x * x
    return np.frombuffer(memory, offset=8) * x[1:]


@program
def views_that_overlap_themselves(x):
    y = dispatched(x * x)
    windows, rows = sliding_window_view(y, 3), np.broadcast_to(y, (4, 6))
    y[2] = x[0]
    return windows * rows[:, :3] + windows[[0, 0, 1, 3]] * as_strided(y, (4, 3), (8, 8))[1, 1]


def spread(x):
    y = np.sin(x)
    return np.broadcast_to(y, (2, 6)), y[1:], y


@program
def compiled_results_share_fresh_memory(x):
    rows, tail, y = spread(dispatched(x))
    tail *= x[1:]
    return rows * y


def product(a, b):
    total = 0.0
    for i in range(len(a)):
        total += a[i] ** 2 * b[i]
    return total


@program
def compiled_piece_reads_one_array_twice(x):
    y = dispatched(np.cos(x))
    return product(y, y[::-1]) * product(np.broadcast_to(y[0], 6), y)


def shift(target, source):
    for i in range(1, len(source)):
        target[i] += source[i - 1] ** 2 / 4


@program
def compiled_piece_writes_what_it_reads(x):
    y, z = dispatched(x.copy()), np.ones(6)
    shift(y, y)
    shift(z[::2], y[::2])
    shift(z[1::2], z[::2])
    return y * z


def either(flag, a, b):
    return a if flag else b


@program
def compiled_piece_returns_a_constant_argument(x):
    constant = dispatched(np.ones(6))
    chosen = either(x[0] < 0, x, constant)
    chosen *= x
    return constant * either(x[0] > 0, x, constant)


def clear(y):
    y[:3] = 0.0


@program
def overwritten_by_constants_in_many_ways(x):
    y = dispatched(np.outer(np.arange(1, 7), x))
    clear(y[0])
    y[1].fill(2.0)
    np.greater(y[2], 0, out=y[2])
    np.floor(y[3] * 0.13, y[3])
    np.random.default_rng(0).random(out=y[4, :2])
    np.round(y[5, :2], 0, y[5, :2])
    return y * x


@program
def shuffled_in_place(x):
    y = dispatched(x * x)
    np.random.default_rng(1).shuffle(y)
    return y * x


@program
def large_constant_overwritten_between_products(x):
    matrix, y = dispatched(np.ones((60, 6)) / 9), x
    for k in range(4):
        y = dispatched(np.tanh(matrix @ y))[:6] + x
        matrix[k // 2] *= -k
    return y


@program
def flat_iterators(x):
    a = dispatched(np.zeros((2, 3)))
    a.flat[::2] = x[:3] ** 2
    a.T.flat[1] += x[4]
    total = sum(v * k for k, v in enumerate(a.flat)) + np.sum(np.array(a.flat) ** 2)
    return total + sum(v * i * j for (i, j), v in np.ndenumerate(x.reshape(3, 2)))


@program
def attributes_assigned(x):
    y, z = dispatched(x * x), np.zeros(6, complex)
    y.shape = 2, 3
    z.real, z.imag = x, y.ravel()
    y.flat = x[:2]
    return np.abs(z) * y.ravel()


@program
def complex_viewed_as_pairs(x):
    z = dispatched(x.copy()).view(complex)
    z *= z
    return z.view(float) * x


POINT = np.dtype([("at", float, (2,)), ("weight", float), ("tag", int)])


@program
def records_built_swapped_and_selected(x):
    table = np.array([((x[0], x[1]), x[2], 1), (x[3:5], x[5] ** 2, 2)], POINT)
    table[[0, 1]] = table[[1, 0]]
    row = table[0]
    row["weight"] *= row["at"][1]
    at, weight, tag = table[[1, 1]][0]
    both = np.concatenate([table, table.copy()])
    return at * weight * tag + both["weight"].sum() * row[1]


@program
def record_array(x):
    table = np.zeros(3, [("a", float), ("b", float)]).view(np.recarray)
    table.a, table.b = x[:3], x[3:] ** 2
    return table.a * table.b + table[1].b


@program
def object_array_as_a_container(x):
    cells = np.empty((2, 2), object)
    for k, index in enumerate(np.ndindex(2, 2)):
        cells[index] = x[k:] * x[k]
    return cells[0, 1][:3] * cells[1][1] + sum(cell.sum() for cell in cells[0])


class Labelled(np.ndarray):
    def __new__(cls, values, names):
        made = np.array(values).view(cls)
        made.names = names
        return made

    def __array_finalize__(self, source):
        self.names = getattr(source, "names", None)

    def __getitem__(self, key):
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)

    def __setitem__(self, key, value):
        super().__setitem__(self.names.index(key) if isinstance(key, str) else key, value)


@program
def labels_survive_arithmetic(x):
    u = Labelled(x[:3], "abc")
    u["b"] *= u["a"]
    v = np.exp(u) * 2 + np.eye(3) @ u
    v /= np.linalg.norm(v)
    return float(v["c"] * (u @ np.ones((3, 3)))["a"] + v.mean() + sum(v) + x[3:] @ v)


class Squaring(np.ndarray):
    def __mul__(self, other):
        return super().__mul__(other) ** 2


@program
def subclass_redefines_an_operator(x):
    return np.asarray(x.view(Squaring) * x[::-1])


@program
def matrices_and_masked_arrays(x):
    a = np.matrix(x.reshape(2, 3))
    gain = (a * a.T).I ** 2 * np.multiply(a, a).sum(axis=1) / np.linalg.norm(a)
    return gain.A1 * np.ma.masked_less(x, 0).mean() + np.trace(a.T * a)


class Quantity:
    def __init__(self, value):
        self.value = value

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        bare = [v.value if isinstance(v, Quantity) else v for v in inputs]
        return Quantity(2 * getattr(ufunc, method)(*bare, **keywords))

    def __array_function__(self, function, types, args, keywords):
        return 3 * function(args[0].value, *args[1:], **keywords)


@program
def object_takes_over_numpy(x):
    return np.sum(x * np.sin(Quantity(x)))


class OwnSum:
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data

    def sum(self, axis=None, dtype=None, out=None):
        return self.data @ self.data


@program
def numpy_defers_to_a_method(x):
    wrapped = OwnSum(x)
    return np.sum(wrapped) * np.max(wrapped) + np.stack([wrapped, x]).sum() + (x + wrapped)[0]


@program
def ufunc_options(x):
    y = dispatched(np.ones(6))
    np.multiply(x, x, out=(y,), where=x > 0)
    quotient, rest = np.divmod(x, 0.45)
    return np.add(y, x, dtype=complex).real * rest + np.add.reduce(x) * quotient


@program
def value_with_leading_unit_axes(x):
    y = dispatched(np.zeros((2, 6)))
    y[0] = (x * x)[None, None]
    y[1, [0, 0, 2]] = [x[0], x[1], x[2]]
    y[1, np.array(3)] = x[5]
    return y


@program
def operator_called_by_name(x):
    y = dispatched(x * x)
    y.__imul__(x)
    operator.setitem(y, 0, x.__getitem__(1))
    return y.__rsub__(x).__abs__() + float(x[0]).__mul__(float(x[1]))


@program
def zero_dimensional_accumulator(x):
    total = dispatched(np.zeros(()))
    alias = total
    for v in x:
        total += v * total + v
    return alias * 1


@program
def shallow_copy_is_a_new_array(x):
    y = dispatched(x * x)
    z = y.__copy__()
    z[0] = x[1]
    return y * z


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_gradient_matches_differences(function, matches_differences):
    matches_differences(function)
