"""Loops stay loops: over short lists and strings, and when they fill lists and dicts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad.compile import compiler
from s2sad.ir.nodes import Loop, walk

X = np.array([0.3, -0.7, 1.1])
CODES = {"a": 0, "b": 2, "c": 1}


def differences(f, *args):
    return np.array([(f(X + d, *args) - f(X - d, *args)) / 2e-6 for d in np.eye(3) * 1e-6])


def check(f, *args, backend="numpy"):
    value, gradient = s2sad.value_and_grad(f, backend=backend)(X, *args)
    assert_allclose(value, f(X, *args), rtol=1e-12)
    assert_allclose(gradient, differences(f, *args), rtol=1e-6, atol=1e-7)


def dump(f, *args):
    return str(s2sad.vjp(f).source(X, *args))


def step(h, w):
    """This is long enough that a few copies of it would be tiresome to read."""
    for _ in (0, 1):
        h = np.tanh(h * w + 0.1) * 0.9 + np.sin(h) * np.cos(h) * 0.2 - 0.1 * h * h + h[::-1] / 9
    return h


def over_list(x, weights):
    for k, w in enumerate(weights):
        x = step(x, w) + 0.01 * k
    return x.sum() / len(weights)


def over_neighbours(x, weights):
    return sum(step(x, a * b).sum() for a, b in zip(weights, weights[1:]))


def by_index(x, weights):
    for k in range(len(weights)):
        x = step(x, weights[-1 - k])
    return x.sum()


def over_tuple(x):
    for w in reversed((0.1, 0.2, 0.3, 0.4, 0.5, 0.6)):
        x = step(x, w)
    return x.sum()


def over_mixed_numbers(x):
    for w in (-0.3, 2, 0.3):
        x = step(x, w // 1)
    return x.sum()


def over_pairs(x):
    for k, w in [(0, 0.5), (2, -0.2), (1, 0.3), (0, 0.9)]:
        x = step(x, w * x[k])
    return x.sum()


def over_varying_numbers(x):
    y = x
    for w in (x[0], x[1] * x[2], x[2], x[0] * x[0]):
        y = step(y, w)
        if y[0] > 5:
            break
    return y.sum()


def over_literal_text(x):
    for letter in "abcacb":
        x = step(x, x[CODES[letter]])
    return x.sum()


def fills_a_list(x):
    sums = []
    for k in range(12):
        x = step(x, 0.1 * k)
        sums.append(x.sum())
    return np.mean(sums[5:])


def keeps_states(x):
    states = [x]
    for t in range(12):
        states.append(0.2 * step(states[t], 0.5) + 0.7 * states[-1])
    return states[-1].sum()


def keyed_by_time(x):
    states = {-1: x}
    for t in range(12):
        states[t] = step(states[t - 1], 0.5)
    return states[11].sum()


def keyed_and_read_again(x, n=6):
    states, sums = {}, {}
    for t in range(2, n + 2):
        states[t] = x = step(x, 0.5)
        sums[t + 1] = states[t].sum()
    total = len(sums) + sums.get(0, 0.5) + (3 in sums)
    for t in states:
        total += states[t] @ states[max(t - 2, 2)] * sums[t + 1]
    return total


def over_rows(x, rows):
    total = 0.0
    for k, w in rows:
        x = step(x, w)
        total += x[k]
    return total / len(rows)


def assigns_items(x):
    sums = [0.0] * 12
    for k in range(1, 12):
        x = step(x, 0.1 * sums[k - 1] + 0.1 * sums[-1])
        sums[k] = x.sum()
        if k % 5 == 0:
            sums[-1] += x[0]
    return np.sum(np.array(sums) ** 2) + sums[3]


WEIGHTS = [0.1, 0.5, -0.2, 0.3, 0.9, 0.4]
LOOPS = [
    *((f, (WEIGHTS,)) for f in (over_list, over_neighbours, by_index)),
    *((f, ()) for f in (over_tuple, over_mixed_numbers, over_pairs, over_varying_numbers)),
    *((f, ()) for f in (over_literal_text, fills_a_list, keeps_states, keyed_by_time)),
    *((f, ()) for f in (keyed_and_read_again, assigns_items)),
    (over_rows, ([(k % 3, 0.1 * k) for k in range(6)],)),
]


@pytest.mark.parametrize(("f", "args"), LOOPS, ids=[f.__name__ for f, _ in LOOPS])
def test_the_body_is_written_once(f, args):
    check(f, *args)
    text = dump(f, *args)
    assert "tape.run" not in text
    assert text.partition("def pullback")[0].count("np.tanh(") <= 2
    slope = s2sad.jvp(f, backend="numpy")(X, *args, tangent=X)[1]
    assert_allclose(slope, differences(f, *args) @ X, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("f", [keeps_states, keyed_by_time])
def test_nothing_is_stored_if_only_the_last_item_is_read(f):
    assert "np.concatenate" not in dump(f)


def spelled(x, text, codes=CODES):
    tokens = [codes[letter] for letter in text]
    states = {-1: x}
    for t, (token, following) in enumerate(zip(tokens, tokens[1:])):
        states[t] = np.sin(states[t - 1]) * x[token] + x[following]
        x = 0.99 * x + 0.002 * states[t]
    return x.sum() / len(text)


def scored(x, text):
    total = x[0]
    for a, b in zip(text[:-1], text[1:]):
        if a == b or a in "ab" and b != "c":
            total = np.sin(total) * x["cba".index(a)]
        total += x[{"a": 1}.get(b, 2)] * ord(b) / 99 + "bc".find(a) + (b in CODES)
    return total


@pytest.fixture
def compilations(monkeypatch):
    calls, specialise = [], compiler.specialise
    monkeypatch.setattr(compiler, "specialise", lambda *a: calls.append(a) or specialise(*a))
    return calls


@pytest.mark.parametrize("f", [spelled, scored])
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_new_text_does_not_compile_again(f, backend, compilations):
    for text in ("abcab", "ccbbaacab", "ab", "abc" * 30):
        check(f, text, backend=backend)
    assert len(compilations) == 1


@pytest.mark.parametrize("f", [over_list, over_neighbours, by_index])
def test_a_new_length_does_not_compile_again(f, compilations):
    for length in (5, 9, 2, 20):
        check(f, np.linspace(0.1, 0.9, length).tolist())
    assert len(compilations) <= 1


@pytest.mark.parametrize("lengths", [(6, 9, 2), (70, 3)])
def test_a_new_number_of_rows_does_not_compile_again(lengths, compilations):
    for length in lengths:
        check(over_rows, [(k % 3, np.float64(k % 7 / 9)) for k in range(length)])
    assert len(compilations) <= 1


def test_rows_of_another_form_are_noticed():
    rows = [(k % 3, 0.1 * k) for k in range(6)]
    check(over_rows, rows)
    check(over_rows, [*rows, (1, 1)])
    with pytest.raises(ValueError, match="too many values"):
        s2sad.grad(over_rows, backend="numpy")(X, [*rows, (1, 0.5, 0.5)])


def test_a_row_that_a_piece_hands_on_is_the_same_tuple():
    def f(x, rows):
        assert hasattr(x, "shape")
        best = rows[0]
        for row in rows:
            x = step(x, row[1])
            if row[0] == 2:
                best = row
        return x.sum() * (2.0 if hasattr(x, "shape") and best is rows[2] else 3.0)

    check(f, [(k, 0.1 * k) for k in range(6)])


def test_a_table_is_read_afresh():
    codes = dict(CODES)
    check(spelled, "abcab", codes)
    codes["a"], codes["é"] = 1, 0
    check(spelled, "abcéb", codes)
    check(spelled, "abcab", codes | {"<pad>": 0})


def test_a_dump_takes_another_text():
    scope = {}
    exec(dump(spelled, "abcab", CODES), scope)
    other = "ccbbaacab", {"c": 0, "a": 1, "b": 2}
    assert_allclose(scope["spelled_vjp"](X, *other)[1](1.0), differences(spelled, *other), 1e-6)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_missing_character_raises_what_python_raises(backend):
    with pytest.raises(KeyError, match="'z'"):
        s2sad.grad(spelled, backend=backend)(X, "abczb")
    with pytest.raises(ValueError, match="substring not found"):
        s2sad.grad(scored, backend=backend)(X, "abzzb")


def test_a_missing_time_raises_key_error():
    def f(x, n, k):
        states = {0: x}
        for t in range(n):
            states[t + 1] = np.sin(states[t])
        return states[k + 0].sum()

    check(f, 4, 2)
    for k in (-1, 5):
        with pytest.raises(KeyError, match=str(k)):
            s2sad.grad(f, backend="numpy")(X, 4, k)


def skips_keys(x, n=5):
    states = {0: x}
    for t in range(1, n):
        states[2 * t] = np.sin(states[2 * t - 2])
    return states[2 * n - 2].sum()


def overwrites_keys(x, n=5):
    states = {0: x}
    for t in range(n):
        states[t] = np.sin(states[t])
        states[t + 1] = states[t] * x
    return states[n - 1].sum() + len(states)


def appends_at_times(x, n=5):
    states = [x]
    for t in range(n):
        if t % 2 == 0:
            states.append(np.sin(states[t // 2]))
        x = x + states[min(t, len(states) - 1)] * states[-1]
    return x.sum()


def writes_the_last(x, n=5):
    states = [x * 1]
    for _ in range(n):
        states.append(np.sin(states[-1]))
        states[-1][0] *= x[1]
    return states[-1].sum() + states[2].sum()


def writes_through_the_last(x, n=5):
    states = [y := x * 1]
    for _ in range(n):
        states[-1][0] *= x[1]
        states.append(y)
    return y @ states[-1]


def assigns_through_an_alias(x, n=4):
    numbers = [0.0, 1.0, x[0]]
    same, copy = numbers, numbers[:]
    for k in range(n):
        same[k % 3] = np.sin(numbers[k % 2] + x[1])
        numbers.append(same[-1] * x[2])
        numbers[-2] = numbers[0] * copy[k % 3]
    return sum(numbers) + sum(copy)


def unpacks_the_results(x):
    a, b, c = [step(x, w) for w in (0.1, 0.2, 0.3)]
    return a @ (b * c)


def counts_past_int64(x):
    total = 0.0
    for n in (2**70, 3, 2**64, 5, 7, 9):
        total += step(x, n % 11 / 10).sum()
    return total


def uses_the_text_whole(x, text="abcabc"):
    for letter in text:
        x = step(x, CODES[letter])
    return x.sum() * text.count("ab")


@pytest.mark.parametrize(
    "f",
    [
        *(skips_keys, overwrites_keys, appends_at_times, writes_the_last, writes_through_the_last),
        *(assigns_through_an_alias, unpacks_the_results, counts_past_int64, uses_the_text_whole),
    ],
)
def test_what_no_array_can_stand_for_is_still_right(f):
    check(f)


@pytest.mark.parametrize("f", [unpacks_the_results, counts_past_int64, uses_the_text_whole])
def test_a_lost_bet_leaves_the_call_compiled(f):
    assert "tape.run" not in dump(f)


def returns_the_rows(x):
    return [step(x, w) for w in (0.1, 0.2, 0.3)]


def test_a_list_that_is_returned_keeps_its_items():
    rows, pullback = s2sad.vjp(returns_the_rows)(X)
    assert_allclose(rows, returns_the_rows(X))
    assert_allclose(pullback([X, X, X]), differences(lambda x: sum(returns_the_rows(x)) @ X), 1e-6)
    assert "tape.run" not in dump(returns_the_rows)


def through_functions(x):
    for layer in (np.sin, np.cos, np.tanh) * 4:
        x = step(layer(x), 0.5)
    return x.sum()


def test_a_long_loop_with_no_type_is_interpreted():
    check(through_functions)
    assert "for layer in" in dump(through_functions)


def test_it_is_unrolled_where_one_typed_function_is_needed():
    typed = s2sad.to_ir(through_functions, X)
    assert not any(isinstance(op, Loop) for op in walk(typed.body))
    assert s2sad.grad(through_functions).ir(X).pullback is not None


def test_a_third_derivative_goes_through_a_tuple():
    def f(y):
        for w in (1.0, 2.0, 0.5, 3.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0):
            y = w * y + 0 * y + 0 * y + 0 * y + 0 * y
        return y**4

    assert_allclose(s2sad.grad(s2sad.grad(s2sad.grad(f)))(2.0), 24 * 3.0**4 * 2.0)


def test_a_model_keeps_an_input_for_each_item_of_a_short_list():
    pytest.importorskip("onnx")
    model = s2sad.to_onnx(s2sad.grad(over_list), X, WEIGHTS)
    assert [each.name for each in model.graph.input] == ["x", *(f"weights.{k}" for k in range(6))]
