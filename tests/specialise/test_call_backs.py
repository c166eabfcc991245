"""What is not differentiated stays Python inside a piece, and has the effects of one plain call."""

import collections
import copy
import csv
import datetime
import enum
import functools
import io
import itertools
import json
import logging
import re
import time
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiers import WAY, X, assert_compiled, assert_right, interpreted_calls, printed, slope
from tiers import assert_right_in_every_mode as in_every_mode

import s2sad

log = logging.getLogger("call_backs")
COUNTS = {"steps": 0}
TALLY = collections.Counter()
STEPS = 0


@pytest.fixture(autouse=True)
def nothing_is_known(monkeypatch):
    from s2sad.compile import compiler
    from s2sad.specialise import traps
    from s2sad.specialise.opaque import guards

    compiler._compiler.cache_clear()
    guards._observed_at.cache_clear()
    monkeypatch.setattr(traps, "_hot", set())


def announced(items):
    """Give an iterator that the compiler cannot see into, and that prints as it is advanced."""
    return itertools.compress(items, map(functools.partial(_announce), itertools.count()))


def _announce(k):
    print("fetch", k)
    return True


class Season(enum.Enum):
    DRY = 0.5
    WET = 2.0


@functools.lru_cache
def weights(n):
    return np.linspace(1.0, 2.0, n)


@functools.cache
def harmonic(n):
    return 1.0 if n < 2 else 1 / n + harmonic(n - 1)


@s2sad.non_differentiable
def substeps(x):
    print("substeps")
    return 1 + int(abs(x).max() > 0.9)


def with_logger(x):
    for step in range(40):
        x = x + 0.01 * np.sin(x)
        log.debug("step %d: %g %s", step, x.max(), x)
    return x @ x


def with_timers(x):
    seconds = collections.defaultdict(float)
    for _ in range(40):
        started = time.perf_counter()
        x = np.sin(x)
        seconds["sine"] += time.perf_counter() - started
    print(len(seconds))
    return x @ x


def with_caches(x):
    for step in range(40):
        x = x * weights(len(x)) / harmonic(step + 2) + 0.1
    return x @ x


def with_dates(x):
    day, rain = datetime.date(2024, 2, 20), np.arange(13.0)
    for _ in range(40):
        day += datetime.timedelta(days=3)
        x = np.sin(x) + rain[day.month] * (0.1 if day.weekday() < 5 else 0.2)
        if day.day == 1:
            print(day.isoformat())
    return x @ x


def with_text(x):
    for step in range(40):
        label = f"cell{step}"
        if re.search(r"[37]$", label) and label not in {"cell13", "cell27"}:
            x = np.sin(x) * len(label.upper())
    return x @ x


def with_enums(x):
    for step in range(40):
        x = np.sin(x) * Season(0.5 if step % 3 else 2.0).value
    return x @ x


def with_a_set(x):
    seen = set()
    for step in range(40):
        if step * step % 7 not in seen:
            x = np.sin(x) + 1
        seen.add(step * step % 7)
    return x @ x * len(seen)


def with_an_iterator(x):
    for step in itertools.dropwhile(callable, itertools.count(-40)):
        x = np.sin(x) + 0.01 * x * step
        if step == -5:
            break
    return x @ x


def with_a_file(x):
    out = io.StringIO()
    for step in range(40):
        x = np.sin(x)
        out.write(f"{step} {x[0]:.3f}\n")
        csv.writer(out).writerow([step, x.max()])
    return x @ x


def with_a_marked_function(x):
    x = x.copy()
    for _ in range(40):
        for _ in range(substeps(x)):
            x[:] = 0.95 * x + 0.01 * x * x
    return x @ x


def with_numpy_on_indices(x):
    for _ in range(40):
        others = np.setxor1d(np.arange(3), np.argsort(x)[:1])
        x = np.sin(x) + 0.3 * np.sum(x[others])
    return x @ x


EVERYDAY = [
    *(with_logger, with_timers, with_caches, with_dates, with_text, with_enums, with_a_set),
    *(with_an_iterator, with_a_file, with_a_marked_function, with_numpy_on_indices),
]


@pytest.mark.parametrize("f", EVERYDAY)
def test_an_everyday_line_leaves_its_function_compiled(f):
    assert_compiled(f)


@pytest.mark.slow
@pytest.mark.parametrize("f", EVERYDAY)
def test_its_loop_is_native(f):
    assert "runs as Python" not in (text := s2sad.grad(f).explain(X)), text


@pytest.mark.parametrize("f", [with_caches, with_an_iterator])
def test_it_runs_as_native_code(f):
    assert_right(f, backend="native")


@pytest.mark.slow
@pytest.mark.parametrize("f", EVERYDAY)
def test_every_mode_has_the_effects_of_one_call(f):
    in_every_mode(f)
    assert_right(f, backend="auto")


@pytest.mark.parametrize("f", EVERYDAY)
def test_the_dump_runs(f):
    text = s2sad.vjp(f).source(X)
    exec(compile(text, "dump.py", "exec"), module := {})
    value, pullback = printed(module[f"{f.__name__}_vjp"], X.copy())[0]
    assert_allclose(value, printed(f, X)[0])
    assert_allclose(pullback(1.0) @ WAY, printed(slope, f, X)[0], rtol=1e-5, atol=1e-7)


def test_a_dump_has_the_call_as_it_was_written():
    assert "log.debug('step %d: %g %s', step, " in s2sad.vjp(with_logger).source(X).replace(
        '"', "'"
    )


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_log_records_are_those_of_a_plain_call(caplog, backend):
    def records(f):
        caplog.clear()
        f(X)
        return [(r.getMessage(), r.pathname, r.lineno, r.funcName) for r in caplog.records]

    with caplog.at_level(logging.DEBUG, "call_backs"), interpreted_calls() as counter:
        assert records(s2sad.grad(with_logger, backend=backend)) == records(with_logger)
    assert len(caplog.records) == 40 and not counter.called


class State:
    def __init__(self, x):
        self.x = x

    def __repr__(self):
        return f"State({self.x[0]:.4f})"


def test_an_object_is_logged_once_the_logger_is_on(caplog):
    def f(x, start):
        state = State(x)
        for step in range(40):
            state.x = np.sin(state.x)
            if step == start:
                log.setLevel(logging.DEBUG)
            log.debug("%d %r", step, state)
        return state.x @ state.x

    def messages(g, start):
        with caplog.at_level(logging.DEBUG), caplog.at_level(logging.INFO, "call_backs"):
            caplog.handler.setLevel(logging.DEBUG)
            caplog.clear()
            g(X, start)
        return caplog.text

    gradient = s2sad.grad(f, backend="numpy")
    with interpreted_calls() as counter:
        assert messages(gradient, 99) == ""
    assert not counter.called
    assert messages(gradient, 37) == messages(f, 37) != ""


def test_an_exception_that_python_has_made_is_caught_by_its_class():
    def f(x):
        for step in range(40):
            try:
                try:
                    if step % 7 == 3:
                        raise re.error("odd") if step < 20 else copy.Error(re.escape(str(step)))
                except re.error:
                    x = x + 1
            except Exception:
                x = x * 2
            x = np.sin(x)
        return x @ x

    assert_right(f)


def complain(x):
    warnings.warn(f"large: {x[0]:.1f}", RuntimeWarning, stacklevel=2)


def test_a_warning_names_its_line():
    def f(x):
        for _ in range(40):
            if (x := x * 1.01)[0] > 1.03:
                complain(x)
        return x @ x

    def caught(f):
        with pytest.warns(RuntimeWarning) as found:
            f(X)
        return [(str(w.message), w.filename, w.lineno) for w in found]

    with interpreted_calls() as counter:
        assert caught(s2sad.grad(f)) == caught(f)
    assert not counter.called


def counting(x):
    global STEPS
    for step in range(40):
        x = np.sin(x)
        STEPS += 1
        COUNTS["steps"] += 2
        TALLY[step % 2] += 1
    return x @ x


def test_counters_end_as_after_one_call():
    before = STEPS, COUNTS["steps"], TALLY[1]
    with interpreted_calls() as counter:
        for backend in "numpy", "auto":
            s2sad.grad(counting, backend=backend)(X)
    assert (STEPS, COUNTS["steps"], TALLY[1]) == (before[0] + 80, before[1] + 160, before[2] + 40)
    assert not counter.called


class Counted:
    calls = 0

    def step(self, x):
        Counted.calls += 1
        return np.sin(x) * (1 + self.calls / 40)


def test_a_member_of_a_class_is_read_as_it_is_now():
    def f(x):
        Counted.calls, counted = 0, Counted()
        for _ in range(40):
            x = counted.step(x)
        return x @ x

    assert_compiled(f)
    Counted.calls = 7
    s2sad.grad(f, backend="numpy")(X)
    assert Counted.calls == 40


def test_a_dict_that_is_reached_in_two_ways_shows_its_changes():
    def f(x, first, second):
        for _ in range(40):
            first["steps"] += 1
            x = np.sin(x) * second["steps"] / 20
        return x @ x

    for is_shared in False, True, False:
        given = [a := {"steps": 3}, a if is_shared else {"steps": 3}]
        expected = f(X, *copy.deepcopy(given))
        assert_allclose(s2sad.value_and_grad(f, backend="numpy")(X, *given)[0], expected)
        assert given[0] == {"steps": 43}


def test_counters_keep_their_values_after_an_exception():
    def f(x):
        for step in range(40):
            COUNTS["steps"] += 1
            print(step)
            x = x * datetime.date(2024, 2, step + 1).day
        return x @ x

    COUNTS["steps"], out = 0, io.StringIO()
    with pytest.raises(ValueError, match="day"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.stdout", out)
        s2sad.grad(f, backend="numpy")(X)
    assert COUNTS["steps"] == 30 and out.getvalue().split() == [*map(str, range(30))]


@pytest.mark.filterwarnings("ignore")
def test_lines_reach_a_file_in_order(tmp_path):
    def f(x, path):
        for step in range(40):
            x = np.sin(x)
            print(step, file=open(path, "a"))  # noqa: SIM115
        for step in range(40, 80):
            x = np.sin(x)
            with open(path, "a") as file:
                print(step, file=file)
        return x @ x

    s2sad.grad(f, backend="numpy")(X, path := tmp_path / "steps.txt")
    assert path.read_text().split() == [*map(str, range(80))]


# Guards


@pytest.mark.parametrize("backend", ["numpy", pytest.param("auto", marks=pytest.mark.slow)])
@pytest.mark.parametrize("odd", [2, np.float32(2), np.array([1.0, 2.0, 3.0]), 2 + 0j, None])
def test_a_result_of_another_type_repeats_and_loses_nothing(odd, backend):
    def f(x, items):
        for factor in items:
            print("step")
            x = np.sin(np.real(x * (factor if factor is not None else 3)))
        return x @ x

    for values in [1.5] * 6, [1.5, 1.5, odd, 1.5, odd], [odd, 1.5]:
        expected, text = printed(f, X, announced(values))
        gradient = s2sad.value_and_grad(f, backend=backend)
        (value, found), shown = printed(gradient, X, announced(values))
        assert shown == text
        assert_allclose(value, expected)
        assert_allclose(found @ WAY, printed(slope, lambda x, v=values: f(x, v), X)[0], rtol=1e-5)


def test_a_method_of_an_equal_string_is_replayed():
    def f(x, label, items):
        for step, factor in enumerate(items):
            x = np.sin(x * factor) * len(label.zfill(step))
        return x @ x

    for values in [1.5, 1.5], [1.5, np.float32(2)]:
        label = "".join(["la", "bel"])
        value = printed(s2sad.value_and_grad(f, backend="numpy"), X, label, announced(values))[0][0]
        assert_allclose(value, f(X, label, values))


def test_an_array_that_python_fills_again_is_read_as_it_was_then():
    def f(x, stream, buffer):
        for step in range(40):
            stream.readinto(buffer)
            x = np.sin(x * buffer) / buffer[0]
            if step == 30 and x[0] > 0:
                x = copy.copy(x) * np.polynomial.Polynomial([0.0, 1.0])(1.0)
        return x @ x

    data, buffer = np.linspace(1, 2, 120).tobytes(), np.zeros(3)
    for x in -X, X, X:
        value, gradient = s2sad.value_and_grad(f, backend="numpy")(x, io.BytesIO(data), buffer)
        assert buffer[-1] == 2.0
        assert_allclose(value, f(x, io.BytesIO(data), np.zeros(3)))
        assert_allclose(
            gradient @ WAY, slope(lambda x: f(x, io.BytesIO(data), np.zeros(3)), x), 1e-4
        )


def test_examining_a_tie_makes_no_call_again():
    def f(x, items):
        total = 0.0
        for k in items:
            for j in range(3):
                if abs(x[j] - x[k % 3]) > 0:
                    total += (x[j] - x[k % 3]) ** 2
        return total

    with warnings.catch_warnings(action="error"):
        shown = printed(s2sad.grad(f, backend="numpy"), X, announced(range(4)))[1]
    assert shown == printed(f, X, announced(range(4)))[1]


def test_a_tie_that_matters_is_still_flagged():
    def f(x, items):
        for _ in items:
            x = x * (2.0 if x[0] == 0.7 else 1.0)
        return x @ x

    with pytest.warns(s2sad.GradientWarning):
        printed(s2sad.grad(f, backend="numpy"), X, announced(range(4)))


# What Python can reach

GAIN = 1.0
SETTINGS = {"gain": 1.0}
SCALES = np.ones(3)


@s2sad.non_differentiable
def raise_the_global():
    global GAIN
    GAIN += 0.01


@s2sad.non_differentiable
def raise_the_setting():
    SETTINGS["gain"] += 0.01


@s2sad.non_differentiable
def raise_the_array():
    SCALES[0] += 0.01


@s2sad.non_differentiable
def show_the_counters():
    print(STEPS, COUNTS["steps"])


@pytest.mark.parametrize(
    "meddle", [raise_the_global, raise_the_setting, raise_the_array, show_the_counters]
)
def test_a_call_back_sees_current_state_and_its_changes_are_seen(meddle):
    def f(x):
        global STEPS
        for _ in range(40):
            x = np.sin(x) * GAIN * SETTINGS["gain"] * SCALES
            STEPS += 1
            COUNTS["steps"] += 1
            meddle()
        return x @ x

    def afresh(g):
        global GAIN, STEPS
        GAIN, STEPS, COUNTS["steps"], SETTINGS["gain"], SCALES[0] = 1.0, 0, 0, 1.0, 1.0
        return printed(g, X)

    (value, _), shown = afresh(s2sad.value_and_grad(f, backend="numpy"))
    assert (pytest.approx(value), shown) == afresh(f)


def test_a_handler_that_is_added_later_sees_current_state(caplog):
    def f(x):
        for step in range(40):
            COUNTS["steps"] = step
            log.warning("step")
            x = np.sin(x)
        return x @ x

    def stamp(record):
        record.step = COUNTS["steps"]
        return True

    assert_compiled(f)
    caplog.clear()
    log.addFilter(stamp)
    try:
        s2sad.grad(f, backend="numpy")(X)
    finally:
        log.removeFilter(stamp)
    assert [record.step for record in caplog.records] == [*range(40)]


def test_a_table_shares_its_columns_only_while_it_is_read():
    pd = pytest.importorskip("pandas")

    def reading(x, table):
        rain = table["rain"].to_numpy()
        for step in range(len(table)):
            x = np.sin(x) + rain[step] * table.index[step] / 40
        return x @ x

    def writing(x, table):
        rain = table["rain"].to_numpy()
        for step in range(len(table)):
            table.loc[step, "rain"] = 0.5
            x = np.sin(x) * np.mean(rain * rain)
        return x @ x

    def making(x, table):
        return writing(x, pd.DataFrame({"rain": np.linspace(1, 2, 40)}))

    def new_table():
        return pd.DataFrame({"rain": np.linspace(1, 2, 40)})

    for f in reading, writing, making:
        value = s2sad.value_and_grad(f, backend="numpy")(X, new_table())[0]
        assert_allclose(value, f(X, new_table()))
    assert "can reach" not in s2sad.grad(reading, backend="numpy").explain(X, new_table())


def through_a_container(x):
    kept = collections.OrderedDict()
    for step in range(40):
        kept[step] = x[0] * 2
        x = np.sin(x) * kept[step]
    return x @ x


def through_what_was_stored_before(x):
    kept = collections.UserList([x[0] * 2])
    for _ in range(40):
        x = np.sin(x) * kept[0]
    return x @ x


def through_a_view_that_numpy_gives(x):
    for step in range(40):
        order = np.arange(3)
        np.lib.stride_tricks.as_strided(order)[0] = step % 3
        x = np.sin(x) + 0.3 * x[order]
    return x @ x


def through_a_write(x):
    for _ in range(40):
        w = weights(4)[:3].copy()
        w += x
        x = np.sin(w)
    return x @ x


@pytest.mark.parametrize(
    "f",
    [
        through_a_container,
        through_what_was_stored_before,
        through_a_write,
        through_a_view_that_numpy_gives,
    ],
)
def test_no_derivative_is_lost_in_python(f):
    assert_right(f)


def test_an_unknown_function_of_a_differentiated_value_is_still_refused():
    import fractions

    def f(x):
        for _ in range(40):
            x = x * float(fractions.Fraction(x[0]))
        return x @ x

    with pytest.raises(s2sad.DifferentiationError):
        s2sad.grad(f)(X)


def through_a_pattern(x):
    for _ in range(40):
        x = x * float(re.sub("e", "E", f"{x[0]}"))
    return x @ x


def through_a_print(x):
    for _ in range(40):
        print(x[0], file=(out := io.StringIO()))
        x = x * float(out.getvalue())
    return x @ x


def through_a_table(x):
    writer = csv.writer(out := io.StringIO())
    for _ in range(40):
        writer.writerow([float((x := np.sin(x))[0])])
    return x @ x * float(out.getvalue().split()[-1])


@pytest.mark.parametrize("f", [through_a_pattern, through_a_print, through_a_table])
def test_text_is_still_not_parsed(f):
    with pytest.raises(s2sad.DifferentiationError, match="text"):
        s2sad.grad(f)(X)


def test_a_budget_does_not_repeat_a_call():
    def f(x, items):
        for _ in items:
            x = np.sin(x)
        return x @ x

    shown = printed(s2sad.grad(f, memory="1MB"), X, announced(range(4)))[1]
    assert shown == printed(f, X, announced(range(4)))[1]


def test_the_switch_leaves_it_all_to_the_interpreter(monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "call_backs")
    with interpreted_calls() as counter:
        assert_right(with_an_iterator)
    assert counter.called


def test_a_whole_power_can_be_a_count():
    def f(x, bits):
        total = 0.0
        for k in range(2**bits):
            total += np.sin(k * x).sum()
        return total

    assert_compiled(functools.partial(f, bits=3), backend="auto")


def test_a_whole_power_turns_real_with_a_negative_exponent():
    gradient = s2sad.grad(lambda x, k: sum(x * 2**k for _ in range(20)))
    assert [gradient(1.0, k) for k in (3, -1, 2)] == [160, 10, 80]


def test_python_is_not_given_a_float_for_an_int():
    def f(x):
        for step in range(40):
            x = np.sin(x) * len(json.dumps(0.5 if step % 3 else 0)) / 2
        return x @ x

    for _ in range(3):
        assert_right(f, backend="auto")
