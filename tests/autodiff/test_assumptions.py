"""Bets on where arrays broadcast: what they spare, and what happens when one is lost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad.compile import compiler
from s2sad.inspect import dump

BACKENDS = ["numpy", "native"]


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [shape if isinstance(shape, int) else rng.uniform(0.5, 1.5, shape) for shape in shapes]


def differences(f, args, k):
    gradient = np.zeros_like(args[k])
    for place in np.ndindex(gradient.shape):
        for sign in 1, -1:
            moved = [np.copy(arg) if np.ndim(arg) else arg for arg in args]
            moved[k][place] += sign * 1e-6
            gradient[place] += sign * f(*moved) / 2e-6
    return gradient


def loaded(text):
    exec(compile(text, "<dump>", "exec"), namespace := {})
    return next(value for name, value in namespace.items() if name.endswith("_vjp"))


def product(x, y):
    return np.sum(np.sin(x * y))


def tail(x, y):
    return np.sum(np.sin(x[1:] * y))


def head(x, y, k):
    return np.sum(np.sin(x[:k] * y))


def stored(x, y):
    z = np.cos(x)
    z[1:] = y
    z[:-1] += y
    return np.sum(z * z)


def carried(x, y):
    for _ in range(3):
        x = np.sin(x) * y
    return np.sum(x)


def windows(x, y, k):
    total = 0.0
    for i in range(k):
        total += np.sum(np.sin(x[i : i + 3] * y))
    return total


def branch(x, y):
    z = x if x[0] > 9 else y
    return np.sum(np.sin(z * x))


def batched(x, y):
    return np.sum(np.sin(x @ y))


def solved(x, y):
    return np.sum(np.sin(np.linalg.solve(x + 3 * np.eye(2), y)))


def reshaped(x, y, k):
    return np.sum(np.sin(x.reshape(k, 2) * y))


def spread(x, y):
    return np.sum(np.sin(np.broadcast_to(x, y.shape) * y))


# The first arguments of each set the bet, and all the others lose it.
BETS = [
    (product, [[(3,), (3,)], [(1,), (3,)], [(3,), (1,)], [(1,), (0,)]]),
    (product, [[(2, 1), (2, 3)], [(2, 3), (2, 3)], [(2, 3), (1, 3)], [(1, 3), (2, 1)]]),
    (product, [[(3,), (2, 3)], [(1,), (2, 3)], [(3,), (2, 1)]]),
    (tail, [[(4,), (3,)], [(2,), (3,)], [(4,), (1,)], [(0,), (1,)]]),
    (head, [[(4,), (3,), 3], [(4,), (3,), 1], [(1,), (3,), 3], [(4,), (3,), -3]]),
    (stored, [[(4,), (3,)], [(4,), (1,)]]),
    (carried, [[(3,), (3,)], [(1,), (3,)], [(3,), (1,)]]),
    (windows, [[(5,), (3,), 3], [(5,), (1,), 5], [(1,), (3,), 1]]),
    (branch, [[(3,), (3,)], [(3,), (1,)], [(1,), (3,)]]),
    (batched, [[(2, 2, 3), (2, 3, 2)], [(1, 2, 3), (2, 3, 2)], [(2, 2, 3), (1, 3, 2)]]),
    (solved, [[(3, 2, 2), (3, 2, 1)], [(1, 2, 2), (3, 2, 1)], [(3, 2, 2), (1, 2, 1)]]),
    (reshaped, [[(6,), (3, 2), 3], [(2,), (3, 2), -1], [(6,), (1, 2), -1]]),
    (spread, [[(3,), (2, 3)], [(1,), (2, 3)]]),
]


@pytest.fixture(autouse=True)
def _no_earlier_bets():
    compiler._compiler.cache_clear()


@pytest.mark.parametrize(("f", "calls"), BETS)
def test_a_later_call_that_loses_the_bet_gets_its_gradient(f, calls):
    gradient = s2sad.grad(f, wrt=(0, 1), backend="numpy")
    for shapes in [*calls, *calls]:
        args = arrays(*shapes)
        for k, found in enumerate(gradient(*args)):
            assert found.shape == args[k].shape
            assert_allclose(found, differences(f, args, k), atol=1e-7)


@pytest.mark.parametrize(("f", "calls"), BETS)
def test_a_dump_has_no_unbroadcast_and_raises_if_its_bet_is_lost(f, calls):
    first, *others = (arrays(*shapes) for shapes in calls)
    text = s2sad.grad(f, wrt=(0, 1)).source(*first)
    assert "unbroadcast" not in text
    for k, found in enumerate(loaded(text)(*first)[1](1.0)):
        assert_allclose(found, differences(f, first, k), atol=1e-7)
    for args in others:
        with pytest.raises(s2sad.DifferentiationError, match="arguments of other shapes"):
            loaded(text)(*args)


@pytest.mark.parametrize(("f", "calls"), BETS)
def test_a_standalone_module_assumes_nothing(f, calls):
    gradient = s2sad.grad(f, wrt=(0, 1))
    example = gradient._example(tuple(arrays(*calls[0])), {})
    text = dump.source(example, gradient._mode, standalone=True)
    for args in (arrays(*shapes) for shapes in calls):
        for k, found in enumerate(loaded(text)(*args)[1](1.0)):
            assert_allclose(found, differences(f, args, k), atol=1e-7)


def test_assumptions_are_stated_once_on_entry():
    def layer(W, b, x):
        for _ in range(3):
            x = np.tanh(W @ x + b)
        return np.sum(x)

    lines = s2sad.grad(layer, wrt=(0, 1, 2)).source(*arrays((3, 3), (3, 1), (3, 5))).splitlines()
    stated = [line.strip() for line in lines if "assume(" in line]
    assert stated == ["assume(W.shape[1] == len(W))", "assume(b.shape == (len(W), 1))"]
    assert "np.sum(" in "".join(line for line in lines if "d_b" in line)


def test_other_sizes_keep_the_bet_and_endless_losses_end_it(monkeypatch):
    made, specialise = [], compiler.specialise
    monkeypatch.setattr(
        compiler, "specialise", lambda *a, **k: made.append(1) or specialise(*a, **k)
    )
    gradient = s2sad.grad(product, backend="numpy")
    for n in 1, 5, 0, 2:
        gradient(*arrays((n, 2, n), (n, 2, n)))
    assert len(made) == 1
    for ones in np.ndindex(2, 2, 2):
        args = arrays(tuple(1 if is_one else 2 for is_one in ones), (2, 2, 2))
        assert_allclose(gradient(*args), differences(product, args, 0), atol=1e-7)
    assert len(made) == compiler.MOST_BETS + 1


def test_a_length_that_depends_on_the_data_is_left_to_the_run():
    def masked(x, y):
        return np.sum(np.sin(x[x > 1] * y))

    gradient, y = s2sad.grad(masked), np.array([0.3, 0.6])
    for x in np.array([2.0, 0.0, 3.0]), np.array([2.0, 0.0, 0.5]):
        assert_allclose(gradient(x, y), differences(masked, [x, y], 0), atol=1e-7)


def test_a_mask_that_is_written_has_no_steady_count():
    def narrowed(x):
        mask = x > 0
        wide = x[mask]
        mask[1:] = False
        return np.sum(np.sin(wide * x[mask]))

    (x,) = arrays((3,))
    assert_allclose(s2sad.grad(narrowed)(x), differences(narrowed, [x], 0), atol=1e-7)


def test_what_a_skipped_product_would_require_is_not_taken_as_known():
    def sometimes(x, y, k):
        total = 0.0
        for _ in range(k):
            total += x @ y
        if k > 0:
            total += np.sum(np.stack([x, y]))
        return total + np.sum(np.sin(x * y))

    for args in arrays((3,), (3,), 1), arrays((1,), (3,), 0):
        found = s2sad.grad(sometimes, backend="numpy")(*args)
        assert_allclose(found, differences(sometimes, args, 0), atol=1e-7)


def noisy(x, y, out, rng):
    out += 1.0
    print("step")
    scale = rng.uniform(1, 2)
    for _ in range(2):
        x = np.sin(scale * x[1:] * y)
        x = np.concatenate([x[:1], x])
    return np.sum(x)


def interpreted(x, y, out, rng):
    with np.errstate(all="ignore"):
        return sorted([noisy(x, y, out, rng)], key=id)[0]


@pytest.mark.parametrize("f", [noisy, interpreted])
@pytest.mark.parametrize(
    ("mode", "backend"),
    [("grad", "native"), *((m, "numpy") for m in ("grad", "vjp", "jvp", "hvp"))],
)
def test_a_lost_bet_leaves_the_effects_of_one_plain_call(f, mode, backend, capsys):
    def plain(x, y):
        return noisy(x, y, np.zeros(1), np.random.default_rng(0))

    derivative = getattr(s2sad, mode)(f, backend=backend)
    for x, y in arrays((4,), (3,)), arrays((2,), (3,)):
        out, rng, v = np.zeros(1), np.random.default_rng(0), np.ones_like(x)
        capsys.readouterr()
        found = derivative(x, y, out, rng, **({"tangent": v} if mode in ("jvp", "hvp") else {}))
        assert (out[0], capsys.readouterr().out) == (1.0, "step\n")
        assert rng.random() == np.random.default_rng(0).random(2)[1]
        expected = differences(plain, [x, y], 0)
        if mode == "hvp":
            ahead, behind = (differences(plain, [x + h * v, y], 0) for h in (1e-3, -1e-3))
            assert_allclose(found, (ahead - behind) / 2e-3, atol=1e-4)
        elif mode == "jvp":
            assert_allclose(found[1], expected @ v, atol=1e-7)
        else:
            assert_allclose(found[1](1.0) if mode == "vjp" else found, expected, atol=1e-7)


def test_lengths_that_do_not_fit_raise_numpys_error_where_the_function_does(capsys):
    gradient, out = s2sad.grad(noisy, backend="numpy"), np.zeros(1)
    gradient(*arrays((4,), (3,)), out, np.random.default_rng(0))
    with pytest.raises(ValueError, match="could not be broadcast"):
        gradient(*arrays((3,), (3,)), out, np.random.default_rng(0))
    assert (out[0], capsys.readouterr().out) == (2.0, "step\n" * 2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_compiled_ir_checks_its_assumptions(backend):
    args = arrays((2, 3), (2, 3))
    run = s2sad.ir.compile(s2sad.grad(carried).ir(*args), backend=backend)
    assert_allclose(run(*args)[1](1.0), differences(carried, args, 0), atol=1e-7)
    with pytest.raises(s2sad.DifferentiationError, match="arguments of other shapes"):
        run(*arrays((1, 3), (2, 3)))


def test_an_onnx_model_assumes_nothing():
    onnxruntime = pytest.importorskip("onnxruntime")
    gradient = s2sad.grad(product, backend="numpy")
    gradient(*arrays((3,), (3,)))
    model = s2sad.to_onnx(gradient, *arrays((3,), (3,)))
    x, y = arrays((1,), (3,))
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(
        ["d_x"], {"x": x, "y": y}
    )
    assert_allclose(found, differences(product, [x, y], 0), atol=1e-7)


def mixed(x, y):
    total = 0.0
    for part in sorted([y, y[:1]], key=len, reverse=True):
        total = total + np.sum(np.sin(part * x))
    return total


def forgiving(x, y):
    try:
        return sorted([np.sum(np.sin(x * y))])[0]
    except Exception:
        return x[0]


def test_a_piece_of_a_dump_serves_every_visit_of_its_example():
    args = arrays((3,), (3,))
    _, pullback = loaded(s2sad.grad(mixed, wrt=1).source(*args))(*args)
    assert_allclose(pullback(1.0), differences(mixed, args, 1), atol=1e-7)


def test_no_handler_in_a_dump_swallows_a_lost_bet():
    run = loaded(s2sad.grad(forgiving).source(*arrays((3,), (3,))))
    with pytest.raises(s2sad.DifferentiationError, match="arguments of other shapes"):
        run(*arrays((1,), (3,)))
