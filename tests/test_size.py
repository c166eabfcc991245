"""Long functions, deep recursion, and source files as people save them.

Nothing here is timed. Work is counted in calls of Python functions.
"""

import gc
import math
import runpy
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad.analysis import aliases
from s2sad.frontend import source

X = np.linspace(0.9, 0.2, 8)
STEPS = np.eye(8) * 1e-6
HEAD = (
    "from math import sin\nimport numpy as np\n\n\ndef helper(a, b):\n    return sin(a) + b\n\n\n"
)


def repeated(count, first, step, last):
    """In `step`, k counts from 1, j is an earlier k, and i is an index of x."""
    steps = (step.format(k=k, j=k // 2, i=k % 8) for k in range(1, count + 1))
    return "\n".join([first.format(n=count), *steps, last.format(n=count)])


SHAPES = {
    "scalars": ("v0 = x[0]", "v{k} = sin(v{j}) * x[{i}]", "return v{n}"),
    "arrays": ("y = x", "y = np.sin(y) + x", "return y.sum()"),
    "elements": ("dy = np.ones({n} + 1)", "dy[{k}] = x[{i}] * dy[{j}]", "return dy @ dy"),
    "slices": ("y = x.copy()", "y[1:] += 0.01 * y[:-1] ** 2", "return y @ y"),
    "branches": ("y = x[0]", "if y > 0.{i}:\n    y = sin(y) + x[{i}]", "return y"),
    "array branches": ("y = x", "if y[0] > 0.{i}:\n    y = np.sin(y) + x", "return y.sum()"),
    "ladder": (
        "t = x[0] * {n}\nif t < 0:\n    y = t",
        "elif t < {k}.05:\n    y = sin(t) * x[{i}]",
        "else:\n    y = t * t\nreturn y",
    ),
    "returns": ("t = x[0] * {n}", "if t < {k}.05:\n    return sin(t) * x[{i}]", "return t * t"),
    "loops": ("y = x[0]", "for i in range(2):\n    y = sin(y) + x[i]", "return y"),
    "array loops": ("y = x", "for i in range(2):\n    y = np.sin(y) + x", "return y.sum()"),
    "body": ("y = x[0]\nfor i in range(2):", "    y = sin(y) + x[{i}]", "return y"),
    "tally": (
        "y = x[0]\nfor i in range(2):\n    count = i",
        "    if y > 0.{i}5:\n        count += 1\n        y = sin(y)\n"
        "    y += x[{i}] * count / {k} / 9",
        "return y",
    ),
    "expression": ("return (x[0]", "+ x[{i}] * x[1] * {k}", ")"),
    "calls": ("y = x[0]", "y = helper(y, x[{i}])", "return y"),
}


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Put a body in a file of its own, as `f(x)` on line 9, and give it an empty disk cache."""

    def defined(body):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        monkeypatch.setenv("S2SAD_CACHE_DIR", str(folder))
        lines = "".join(f"    {line}\n" for line in body.splitlines())
        (folder / "model.py").write_text(f"{HEAD}def f(x):\n{lines}")
        return runpy.run_path(str(folder / "model.py"))["f"]

    return defined


@pytest.fixture(params=["", "recursion"], ids=["compiled", "interpreted"])
def set_limit(request, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", request.param)
    before = sys.getrecursionlimit()
    yield sys.setrecursionlimit
    sys.setrecursionlimit(before)


@pytest.fixture(params=["", "promote"], ids=["compiled", "dispatched"])
def route(request, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", request.param)


def differences(f, x=X):
    return np.array([(f(x + step) - f(x - step)) / 2e-6 for step in STEPS])


def reverse(f):
    return s2sad.grad(f, backend="numpy")(X) @ X


def forward(f):
    return s2sad.jvp(f, backend="numpy")(X, tangent=X)[1]


def work(differentiate, f):
    """Count the calls that a first derivative takes, and check it."""
    count, before = 0, sys.getprofile()

    def tally(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(tally)
    try:
        slope = differentiate(f)
    finally:
        sys.setprofile(before)
    assert_allclose(slope, differences(f) @ X, rtol=1e-5, atol=1e-7)
    return count


def growth(define, differentiate, shape):
    """Return how much more work three times as many statements take."""
    differentiate(define(repeated(3, *SHAPES[shape])))  # rules are loaded once
    small, large = (work(differentiate, define(repeated(n, *SHAPES[shape]))) for n in (26, 78))
    return large / small


@pytest.fixture
def small_families(monkeypatch):
    """Have at these sizes what the alias analysis does at several hundred statements."""
    monkeypatch.setattr(aliases, "MOST_RELATED", 20)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_work_grows_in_proportion(shape, define, small_families):
    assert growth(define, reverse, shape) < 3.5


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["array branches", "ladder", "loops"])
def test_work_grows_in_proportion_on_other_routes(shape, define, small_families, monkeypatch):
    assert growth(define, forward, shape) < 3.5
    monkeypatch.setenv("S2SAD_DISABLE", "promote")
    assert growth(define, reverse, shape) < 3.5


def test_a_write_in_a_large_family_of_aliases_is_seen(define, small_families):
    step = "if x[{i}] > 0.5:\n    y = y.reshape(8)"
    f = define(repeated(24, "z = x * x\ny = z", step, "y[0] = x[1] * y[2]\nreturn z @ z"))
    assert_allclose(s2sad.grad(f, backend="numpy")(X), differences(f), atol=1e-7)


CHAINS = {
    "elif": (
        "if x[0] < 0:\n    y = x[0]",
        "elif x[0] < {k}:\n    y = {k} * x[{i}]",
        "else:\n    y = x[0] ** 2\nreturn y",
    ),
    "elif without else": (
        "y = x[0] ** 2\nif x[0] < 0:\n    pass",
        "elif x[0] < {k}:\n    y *= x[{i}]",
        "return y",
    ),
    "elif that returns": (
        "if x[0] < 0:\n    return x[0]",
        "elif (t := x[0] - {k}) < 0:\n    return t * x[{i}]",
        "return t * t",
    ),
    "return": ("y = x[1]", "y = y + x[{i}]\nif x[0] < {k}:\n    return y * y", "return y"),
    "break and continue": (
        "y = x[1]\nfor i in range(3):",
        "    y = y + x[{i}]\n    if x[0] + i < {k}:\n"
        "        if {k} % 2:\n            break\n        continue",
        "return y * y",
    ),
    "match": (
        "match int(x[0]):",
        "    case {k}:\n        return {k} * x[{i}]",
        "    case n:\n        return n * x[0]",
    ),
    "conditional": ("return (", "{k} * x[{i}] if x[0] < {k} else", "x[0] ** 2)"),
    "and": ("if (x[0] > 0", "and x[0] > {k}", "):\n    return x[1]\nreturn x[2]"),
    "or": ("if (x[0] < 0", "or x[0] < {k}", "):\n    return x[1]\nreturn x[2]"),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_long_chain_takes_each_of_its_arms(chain, define, route):
    f = define(repeated(26, *CHAINS[chain]))
    both = s2sad.value_and_grad(f, backend="numpy")
    for first in np.arange(-0.5, 28):
        value, gradient = both(x := np.array([first, *X[1:]]))
        assert_allclose(value, f(x))
        assert_allclose(gradient, differences(f, x), atol=1e-5)


@pytest.mark.parametrize("chain", ["elif", "elif that returns", "return", "conditional"])
def test_a_long_chain_compiles_in_one_piece(chain, define):
    scope = {}
    exec(s2sad.grad(f := define(repeated(26, *CHAINS[chain]))).source(X), scope)
    assert_allclose(scope["f_vjp"](X)[1](1.0), differences(f), atol=1e-6)


def test_a_sum_of_more_terms_than_the_stack_has_frames(define, set_limit, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "promote")
    set_limit(5000)  # for Python's own compiler
    terms = 4200 if sys.version_info < (3, 12) else 400  # later ones have a fixed limit
    f = define("return " + " + ".join(["x"] * terms))
    set_limit(1000)
    assert s2sad.grad(f)(1.0) == terms


def test_an_expression_that_python_cannot_parse_again_is_refused(define, monkeypatch):
    def overflow(*args, **keywords):
        raise RecursionError

    f = define("return x @ x + 1")
    expected = r"(?s)model\.py:9, in f.*too long an expression"
    with pytest.raises(s2sad.DifferentiationError, match=expected), monkeypatch.context() as patch:
        patch.setattr(source, "_compile", overflow)
        s2sad.grad(f)(X)


def nested(depth):
    return "y = x[0] - x[0]\nreturn " + "y or " * depth + "x[1] * x[2]"


def test_branches_nest_up_to_the_limit(define, route):
    assert_allclose(s2sad.grad(define(nested(200)), backend="numpy")(X)[:3], [0, X[2], X[1]])


def test_nesting_starts_afresh_in_a_helper(define):
    inner = "".join(f"    {line}\n" for line in nested(150).splitlines())
    f = define(f"def g(x):\n{inner}{nested(150).replace('x[1] * x[2]', 'g(x)')}")
    assert_allclose(s2sad.grad(f, backend="numpy")(X)[:3], [0, X[2], X[1]])


def test_deeper_branches_are_refused(define):
    expected = r"(?s)model\.py:9, in f.*nests branches more than 200 deep at line 11"
    with pytest.raises(s2sad.DifferentiationError, match=expected):
        s2sad.grad(define(nested(201)))(X)


def by_function(x, n):
    return x if n == 0 else by_function(x, n=n - 1) + x


def by_unpacking(x, n):
    return x if n == 0 else by_unpacking(*(x, n - 1)) + x


def by_generator(x, n):
    def terms(n):
        yield x
        if n:
            yield from terms(n - 1)

    return sum(terms(n))


class Counter:
    def down(self, x, n):
        return x if n == 0 else self.down(x, n - 1) + x


def by_method(x, n):
    return Counter().down(x, n)


def by_call_back(x, n):
    return x + sum(map(by_call_back, [x] * (n > 0), [n - 1]))


def from_a_shallow_stack(function, *args, **keywords):
    """Make a call without pytest's frames beneath it."""
    outcome = []
    thread = threading.Thread(target=lambda: outcome.append(function(*args, **keywords)))
    thread.start()
    thread.join()
    return outcome[0]


@pytest.mark.parametrize("f", [by_function, by_method, by_unpacking, by_generator])
def test_recursion_goes_to_the_default_limit(f, set_limit):
    set_limit(1000)
    assert from_a_shallow_stack(f, 0.5, 990) == 495.5
    assert s2sad.grad(f)(0.5, 990) == 991
    assert s2sad.jvp(f)(0.5, 990, tangent=1.0) == (495.5, 991)
    assert sys.getrecursionlimit() == 1000


@pytest.mark.slow
@pytest.mark.parametrize("f", [by_function, by_method])
def test_recursion_goes_to_a_raised_limit(f, set_limit):
    set_limit(50_200)
    assert s2sad.value_and_grad(f)(0.5, 50_000) == (f(0.5, 50_000), 50_001)
    assert sys.getrecursionlimit() == 50_200


def test_endless_recursion_raises_what_the_plain_call_raises(set_limit):
    set_limit(1000)
    with pytest.raises(RecursionError):
        s2sad.grad(by_function)(0.5, -1)
    assert sys.getrecursionlimit() == 1000


def test_recursion_that_would_exhaust_the_c_stack_is_refused(set_limit):
    set_limit(200_000)
    expected = r"(?s)recursion that is this deep.*test_size\.py:\d+, in by_call_back"
    with pytest.raises(s2sad.DifferentiationError, match=expected) as caught:
        s2sad.grad(by_call_back)(0.5, 50_000)
    assert len(str(caught.value).splitlines()) < 30


def test_a_limit_that_the_function_sets_stays(set_limit):
    def f(x):
        sys.setrecursionlimit(4000)
        return by_function(x, 3500)

    set_limit(1000)
    assert s2sad.grad(f)(0.5) == 3501
    assert sys.getrecursionlimit() == 4000


@pytest.mark.parametrize("collects", [True, False])
def test_the_cycle_collector_is_left_as_it_was(collects, define):
    (gc.enable if collects else gc.disable)()
    try:
        reverse(define("return x @ x"))
        assert gc.isenabled() == collects
    finally:
        gc.enable()


MODEL = """\
import math


def énergie(größe):
    # é before a statement, since columns count bytes
    naïve = len("é"); total = 0.0
    for étape in range(2):
        total += math.sin(größe) * (lambda à: à * naïve)(größe)
    return total
"""
SAVED = {
    "plain": MODEL.encode(),
    "crlf": MODEL.replace("\n", "\r\n").encode(),
    "cr": MODEL.replace("\n", "\r").encode(),
    "bom": MODEL.encode("utf-8-sig"),
    "tabs": MODEL.replace("    ", "\t").encode(),
    "no last newline": MODEL.rstrip().encode(),
    "coding line": f"# -*- coding: cp1252 -*-\r\n{MODEL}".encode("cp1252"),
    "decomposed names": MODEL.replace("naïve", "nai\u0308ve", 1).encode(),
    "form feed": MODEL.replace("\n\n\n", "\n\f\n# \u2028\n").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_means_the_same_however_it_was_saved(form, tmp_path, route):
    path = tmp_path / "mes modèles" / "mon modèle.py"
    path.parent.mkdir()
    path.write_bytes(SAVED[form])
    gradient = s2sad.grad(runpy.run_path(str(path))["énergie"], backend="numpy")
    assert_allclose(gradient(0.5), 2 * math.sin(0.5) + math.cos(0.5))
    compile(gradient.source(0.5), "dump", "exec")
