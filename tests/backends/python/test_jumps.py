"""A dump has the user's `break`, `continue` and `return`, and takes the path that they took."""

import math
import random
import re

import pytest
from numpy.testing import assert_allclose

import s2sad

POINTS = [0.137 + 0.211 * k for k in range(12)]


def block(draws, depth, in_loop, may_try):
    """Return the lines of some statements, which may jump anywhere that Python allows."""

    def inner(loop=in_loop):
        return ["    " + line for line in block(draws, depth - 1, loop, may_try)]

    def test():
        one, other = (f"math.sin({draws.randint(2, 9)} * {v}) > 0.2" for v in "xy")
        return draws.choice([one, other, f"{one} and {other}", f"not {one} or {other}", "y > x"])

    lines = []
    for _ in range(draws.randint(1, 3)):
        kind = draws.choice("aajjifwt" if depth else "aaj")
        if kind == "j":
            jump = draws.choice(["return x * y", *(["break", "continue"] * 2 if in_loop else [])])
            lines += [
                f"if {test()}:",
                *["    y = y + 0.3 * x"][: draws.randint(0, 1)],
                f"    {jump}",
            ]
        elif kind == "i":
            lines += [f"if {test()}:", *inner(), *draws.choice([[], ["else:", *inner()]])]
        elif kind == "f":
            lines += ["for _ in range(n):", *inner(True), *draws.choice([[], ["else:", *inner()]])]
        elif kind == "w":
            count = f"k{depth}"
            lines += [f"{count} = 0", f"while {count} < n:", f"    {count} += 1", *inner(True)]
        elif kind == "t" and may_try:
            lines += [
                "try:",
                "    y = math.sqrt(y - x) + x",
                *inner(),
                "except ValueError:",
                *inner(),
            ]
        else:
            lines.append(draws.choice(["x = math.cos(x) + 0.3 * y", "y = 0.7 * y + 0.2 * x"]))
    return lines


def check_program(seed, folder):
    """An odd seed gives a function that is interpreted. Return its dump."""
    body = block(random.Random(seed), 3, False, may_try=seed % 2)
    lines = ["y = 0.5", *["hasattr(x, 'a')"][: seed % 2], *body, "return x + y"]
    text = "import math\ndef f(x, n):\n" + "".join(f"    {line}\n" for line in lines)
    (path := folder / f"jumps_{seed}.py").write_text(text)
    exec(compile(text, str(path), "exec"), module := {"__name__": path.stem})
    f = module["f"]
    exec(dump := s2sad.grad(f).source(POINTS[0], 2), dumped := {})
    for x, n in zip(POINTS, [2, 3, 0, 1] * 3):
        value, pullback = dumped["f_vjp"](x, n)
        assert value == f(x, n)
        slope = (f(x + 1e-7, n) - f(x - 1e-7, n)) / 2e-7
        assert_allclose(pullback(1.0), slope, rtol=1e-4, atol=1e-6)
    return dump


@pytest.mark.filterwarnings("ignore::s2sad.GradientWarning")
@pytest.mark.parametrize("seed", range(16))
def test_random_jumps(seed, tmp_path):
    check_program(seed, tmp_path)


def first_large(x, rows):
    hasattr(x, "interpreted")
    for name, (low, high) in rows:
        if name == "skip":
            continue
        first, *rest = name
        for _ in rest:
            if x > high:
                return x * low
            x = x * 1.5
            if x < low:
                break
        else:
            x = x * len(first)
        x = x * 2
    try:
        x = math.log(x)
    except ValueError:
        x = 0.0
    return x


def test_interpreted_code_keeps_its_statements():
    rows = [("skip", (0.0, 0.0)), ("ab", (0.1, 9.0)), ("abc", (0.1, 2.0))]
    text = s2sad.grad(first_large).source(0.5, rows)
    exec(text, module := {})
    value, pullback = module["first_large_vjp"](0.5, rows)
    assert_allclose((value, pullback(1.0)), (0.225, 0.45))
    assert not re.search(r"going|looping|running|isinstance|\bt\d", text)
    for line in "for name, (low, high) in rows:", "first, *rest = name", "except ValueError:":
        assert line in text
