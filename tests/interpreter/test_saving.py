"""A value may be saved, shown or plotted. It is refused only if a number is read back."""

import array
import contextlib
import csv
import ctypes
import io
import json
import logging
import os
import pathlib
import pickle
import struct

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

import s2sad

X = np.array([0.7310585786, -1.25, 0.4])


def through_a_file(write, mode):
    def save(path, y):
        with open(path, mode) as file:
            write(file, y)

    return save


def from_a_file(read, mode):
    def load(path):
        with open(path, mode) as file:
            return read(file)

    return load


FORMATS = {
    "a.npy": (np.save, np.load),
    "b": (np.save, lambda path: np.load(path + ".npy")),
    "a.npz": (lambda path, y: np.savez(path, y=y), lambda path: np.load(path)["y"]),
    "a.txt": (np.savetxt, np.loadtxt),
    "a.raw": (lambda path, y: y.tofile(path), np.fromfile),
    "a.bin": (
        lambda path, y: pathlib.Path(path).write_bytes(y.tobytes()),
        lambda path: np.frombuffer(pathlib.Path(path).read_bytes()),
    ),
    "b.bin": (
        through_a_file(lambda file, y: file.write(struct.pack("d", y[0])), "wb"),
        from_a_file(lambda file: struct.unpack("d", file.read()), "rb"),
    ),
    "a.pkl": (
        through_a_file(lambda file, y: pickle.dump({"y": y}, file), "wb"),
        from_a_file(lambda file: pickle.load(file)["y"], "rb"),
    ),
    "a.json": (
        through_a_file(lambda file, y: json.dump(y.tolist(), file), "w"),
        from_a_file(json.load, "r"),
    ),
    "a.csv": (
        through_a_file(lambda file, y: csv.writer(file).writerow(y), "w"),
        lambda path: np.loadtxt(path, delimiter=","),
    ),
    "b.txt": (
        through_a_file(lambda file, y: file.write(f"{y[0]} 1\n"), "w"),
        np.genfromtxt,
    ),
    "c.txt": (
        through_a_file(lambda file, y: print(y[0], file=file), "w"),
        from_a_file(lambda file: [float(line) for line in file], "r"),
    ),
    "a.mat": (
        lambda path, y: scipy.io.savemat(path, {"y": y}),
        lambda path: scipy.io.loadmat(path)["y"][0],
    ),
}
NAMES = [n if k == 0 else pytest.param(n, marks=pytest.mark.slow) for k, n in enumerate(FORMATS)]


@pytest.mark.parametrize("name", NAMES)
def test_saved_value_is_refused_only_if_it_is_read_back(name, tmp_path):
    (save, load), path = FORMATS[name], str(tmp_path / name)

    def saves(x):
        save(path, y := x * x)
        return y.sum()

    def reads_back(x):
        save(path, x * x)
        return load(path)[0] * x[0]

    assert_allclose(s2sad.grad(saves)(X), 2 * X)
    assert_allclose(load(path)[0], X[0] ** 2)
    assert_allclose(s2sad.jvp(saves)(X, tangent=X)[1], 2 * X @ X)
    with pytest.raises(s2sad.DifferentiationError, match=r"test_saving\.py:\d+") as caught:
        s2sad.grad(reads_back)(X)
    assert "stop_gradient" not in str(caught.value)


def test_stream_in_memory_is_not_read_back():
    def f(x):
        np.save(stream := io.BytesIO(), x)
        stream.seek(0)
        return np.load(stream)[0]

    with pytest.raises(s2sad.DifferentiationError, match="reads back"):
        s2sad.grad(f)(X)


def captured(x):
    with contextlib.redirect_stdout(stream := io.StringIO()):
        print(2 * x[0])
    return float(stream.getvalue())


def from_a_message(x):
    try:
        raise ValueError(x[0])
    except ValueError as error:
        return float(str(error))


def into_a_buffer(x):
    (doubles := array.array("d")).frombytes(x.tobytes())
    return doubles[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "f",
    [
        captured,
        from_a_message,
        into_a_buffer,
        lambda x: ctypes.c_double.from_buffer_copy(x.tobytes()).value,
        lambda x: np.array(list(x.tobytes()), np.uint8).view(float)[0],
        lambda x: np.frombuffer(x.tobytes(), np.int64).view(float)[0],
        lambda x: pickle.Unpickler(io.BytesIO(pickle.dumps(x))).load()[0],
    ],
)
def test_roundabout_way_back_is_refused(f):
    with pytest.raises(s2sad.DifferentiationError, match="reads back|parses"):
        s2sad.grad(f)(X)


def test_older_file_may_be_read_after_a_save(tmp_path):
    np.save(data := tmp_path / "data.npy", [1.0, 2.0, 3.0])
    os.utime(data, (0, 0))

    def f(x):
        np.save(tmp_path / "checkpoint", x)
        return x @ np.load(data)

    assert_allclose(s2sad.grad(f)(X), [1, 2, 3])


TABLE = {"gain": "6.125 m", "rows": "[2.5, 8.0]"}


def test_unrelated_text_may_be_parsed(route):
    def f(x):
        logging.getLogger("quiet").debug("at %s", x)
        label = json.dumps(x.tolist()) + repr(x)
        gain = float(TABLE["gain"].split()[0]) + json.loads(TABLE["rows"])[0]
        return gain * x[0] * bool(label)

    assert_allclose(s2sad.grad(f, backend=route)(X), [8.625, 0, 0])


def test_literal_may_be_parsed_after_any_text(route):
    def f(x):
        np.savetxt(io.StringIO(), x)
        return float("2.5") * x[0]

    assert_allclose(s2sad.grad(f, backend=route)(X), [2.5, 0, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "f",
    [
        lambda x: float(str(x[0])[:7]),
        lambda x: float("0." + str(x[0]).split(".")[1]),
        lambda x: float(f"T{x[1]:.2e}"[1:]),
        lambda x: float(f"{x[1]:.2%}".rstrip("%")),
        lambda x: float(f"{1e4 * x[0]:,.3f}".replace(",", "")),
        lambda x: float(("%8.5f%8.5f" % (x[1], x[2]))[8:]),  # noqa: UP031
        lambda x: float(str(x[2] - 0.4).encode()),
    ],
)
def test_text_that_was_edited_is_still_refused(f, route):
    with pytest.raises(s2sad.DifferentiationError, match="became text"):
        s2sad.grad(f, backend=route)(X)


@pytest.mark.slow
def test_plot_is_refused_only_if_a_number_is_taken_from_it(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    plt, edges = pytest.importorskip("matplotlib.pyplot"), np.array([-2.0, 0.0, 2.0])

    def plots(x):
        figure, axes = plt.subplots()
        with plt.rc_context({"lines.linewidth": 2}):
            axes.plot(edges, y := x * x, label=f"{x[0]:.2f}")
        axes.hist(x, bins=edges)
        plt.scatter(x, y)
        axes.legend()
        axes.set_ylim(0, 2 * axes.get_ylim()[1])
        figure.savefig(tmp_path / "fit.png")
        plt.close(figure)
        return y @ edges

    def limit(x):
        plt.plot(x)
        return plt.ylim()[1]

    assert_allclose(s2sad.grad(plots)(X), 2 * X * edges)
    assert (tmp_path / "fit.png").exists()
    for f in limit, lambda x: plt.hist(x)[1][1], lambda x: plt.contour(np.outer(x, x)).levels[1]:
        with pytest.raises(s2sad.DifferentiationError, match="plotted or saved"):
            s2sad.grad(f)(X)
    plt.close("all")


@pytest.mark.slow
def test_hdf5_file(tmp_path):
    h5py, path = pytest.importorskip("h5py"), tmp_path / "a.h5"

    def saves(x):
        with h5py.File(path, "w") as file:
            file.create_group("run")["y"] = x * x
            file.attrs["first"] = x[0]
        return x @ x

    def reads_back(x):
        saves(x)
        with h5py.File(path) as file:
            return file["run/y"][:].sum()

    assert_allclose(s2sad.grad(saves)(X), 2 * X)
    with pytest.raises(s2sad.DifferentiationError, match=r"test_saving\.py:\d+"):
        s2sad.grad(reads_back)(X)


@pytest.mark.parametrize("knot", [0.0, 0.5, 1 / 3])
def test_a_number_that_is_read_straight_back_in_full_keeps_its_slope(route, knot):
    def rounded(x):
        digits = 18
        return 3 * float(("{:." + str(digits) + "f}").format(x)) + float(f"{x:.17g}")

    assert s2sad.grad(rounded, backend=route)(knot) == 4.0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: eval(f"{x} * y", {"y": x}),
        lambda x: eval(f"lambda t: {x} * t")(x),
        lambda x: eval(compile(f"2 * {x}", "formula", "eval")),
    ],
)
def test_a_number_that_is_pasted_into_a_formula_is_refused(route, function):
    with pytest.raises(s2sad.DifferentiationError, match="text"):
        s2sad.grad(function, backend=route)(0.7)


def test_a_formula_may_have_numbers_of_its_own_after_a_value_was_shown(route):
    def shows(x, formula):
        return eval(formula, {"y": x, "label": f"{x}"})

    assert s2sad.grad(shows, backend=route)(0.7, "2.5 * y") == 2.5


def test_a_format_that_rounds_is_refused_even_where_it_loses_nothing(route):
    with pytest.raises(s2sad.DifferentiationError, match="text"):
        s2sad.grad(lambda x: float(f"{x:.2f}"), backend=route)(0.5)


def in_a_buffer_of_bytes(x, copies):
    buffer = np.zeros(x.nbytes, np.uint8)
    buffer.view(float)[:] = x
    spare = np.zeros(x.nbytes, np.uint8).view(float)
    return np.sum((buffer.copy() if copies else buffer).view(float) ** 2 + spare)


def test_floats_in_a_buffer_of_bytes_are_refused_once_copied_as_bytes():
    x = np.array([1.0, 3.0])
    np.testing.assert_array_equal(s2sad.grad(in_a_buffer_of_bytes)(x, False), 2 * x)
    with pytest.raises(s2sad.DifferentiationError, match=r"(?s)view.*test_saving.py:\d+"):
        s2sad.grad(in_a_buffer_of_bytes)(x, True)
