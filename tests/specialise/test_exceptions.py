"""`try` and `with` compile. A `raise` that is caught is structure, and any other is exact."""

import contextlib
import logging
import warnings

import numpy as np
import pytest
from tiers import X, assert_compiled, assert_right, assert_right_in_every_mode

import s2sad


class Rejected(RuntimeError):
    pass


def attempt(x, dt):
    new = x - dt * x**3
    if np.max(np.abs(new - x)) > 0.2:
        raise Rejected("too far")
    print("accepted", dt)
    return new


def never_raises(x):
    for _ in range(3):
        try:
            x = x * np.cos(x[0])
        except IndexError:
            x = x * 2
        else:
            x = x + 0.1
        finally:
            x = x * 0.9
    return x @ x


def halves(x):
    for _ in range(4):
        dt = 0.4
        while True:
            try:
                x = attempt(x, dt)
                break
            except Rejected:
                dt /= 2
    return x @ x


def search(x):
    for k in range(3):
        for j in range(3):
            x = np.sin(x) + 0.1 * j
            if k + j == 3:
                raise StopIteration
            print(k, j)
    return x


def leaves_two_loops(x):
    y = x * 2
    try:
        y = y + 1
        y = search(y)
        print("not reached")
    except (KeyError, StopIteration):
        y = y * y
    return y @ x


def passes_a_finally(x):
    total = 0.0
    for dt in (0.5, 0.01):
        try:
            try:
                total += attempt(x, dt) @ x
            except KeyError:
                total -= 100.0
            finally:
                print("cleaned")
                total *= x[0]
        except RuntimeError:
            total += x[1] ** 2
    return total


def one_of_two_passes_a_finally(x):
    for k in range(len(x)):
        try:
            try:
                if k == 0:
                    raise KeyError(k)
                x = attempt(x, 0.5)
            finally:
                x = x * 0.9
        except Rejected:
            x = x * x[0]
        except KeyError:
            x = x + x[1]
    return x @ x


def returns_from_a_try(x):
    try:
        return attempt(x, 0.5) @ x
    except Rejected:
        return attempt(x, 0.01) @ x
    finally:
        print("done")


def raises_another(x):
    try:
        try:
            x = attempt(x, 0.5)
        except Rejected:
            raise ValueError("no") from None
    except ValueError:
        x = x * 3
    return x @ x


class Scaled:
    def __init__(self, state):
        self.state = state

    def __enter__(self):
        self.state.scale *= 2
        return self.state

    def __exit__(self, *exception):
        self.state.scale /= 2


class State:
    def __init__(self, scale):
        self.scale = scale


def own_manager(x):
    state = State(x[0])
    for _ in range(3):
        with Scaled(state) as inner, contextlib.nullcontext():
            x = np.sin(inner.scale * x)
    return x @ x * state.scale


def quiet(x):
    for _ in range(2):
        with np.errstate(divide="ignore", invalid="ignore"):
            x = np.where(x > 0, np.log(np.maximum(x, 0)) + 2, x)
    return x @ x


@np.errstate(all="ignore")
def logarithm(x):
    return np.where(x > 0, np.log(x), x)


def quiet_helper(x):
    return logarithm(x) @ x


def size_of(value):
    try:
        return len(value)
    except TypeError:
        return 1


def probes_and_chains(x):
    try:
        try:
            x = attempt(x, 0.5)
        except Rejected as error:
            raise KeyError(1) from error
    except KeyError:
        x = x * size_of(x[0]) * size_of(x)
    return x @ x


COMPILED = [
    *(never_raises, halves, leaves_two_loops, passes_a_finally, returns_from_a_try),
    *(raises_another, own_manager, quiet, quiet_helper, probes_and_chains),
    one_of_two_passes_a_finally,
]


@pytest.mark.parametrize("f", COMPILED)
def test_it_is_one_piece(f):
    with warnings.catch_warnings(action="error"):
        assert_compiled(f)


@pytest.mark.slow
@pytest.mark.parametrize("f", COMPILED)
def test_it_is_right_in_every_mode_and_as_native_code(f):
    assert_right_in_every_mode(f)
    assert_compiled(f, backend="auto")


def divides(x):
    total = 0.0
    for k in range(4):
        print(k)
        try:
            x[0] *= x[1]
            total += float(x[2]) / (k - 2) + x[k]
        except ZeroDivisionError:
            total *= x[0]
        except IndexError:
            total += x[1] ** 2
    return total


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_an_exception_that_only_the_run_knows_is_handled(backend):
    assert_right(divides, backend=backend)


def test_a_handler_that_logs_the_exception_has_one_to_log(caplog):
    def f(x):
        try:
            x = attempt(x, 0.5)
        except Rejected:
            logging.getLogger("steps").exception("rejected")
        return x @ x

    s2sad.grad(f)(X)
    assert [record.exc_info[0] for record in caplog.records] == [Rejected]


def test_what_an_exception_carries_keeps_its_derivative():
    def f(x):
        try:
            if x[0] > 0:
                raise ValueError(x[0] * 2)
        except ValueError as error:
            return error.args[0] * x[1]
        return x[0]

    assert_right(f)


def cleans_up(x, state):
    try:
        x[0] = 5.0
        print("before")
        return x[7]
    finally:
        state.scale += 1
        print("after")


def test_an_exception_that_escapes_has_had_the_effects_of_a_plain_call(capsys):
    x, state = X.copy(), State(1.0)
    with pytest.raises(IndexError) as caught:
        s2sad.grad(cleans_up)(x, state)
    assert (x[0], state.scale, capsys.readouterr().out) == (5.0, 2.0, "before\nafter\n")
    assert caught.value.__context__ is None


def test_errstate_holds_where_the_caller_has_numpy_raise():
    def outside(x):
        return quiet(x) + np.log(x[1])

    with np.errstate(all="raise"):
        assert_right(quiet)
        with pytest.raises(FloatingPointError):
            s2sad.grad(outside)(X)


def catches_a_warning(x):
    total = 0.0
    for k in range(40):
        try:
            total += np.sum(np.log(x + 0.11 * k))
        except RuntimeWarning:
            total += x[0] ** 2
    return total


def catches_anything(x):
    total = 0.0
    for k in range(40):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                total += np.sum(np.log(x + 0.11 * k))
            except:  # noqa: E722
                total += x[0] ** 2
    return total


def test_a_warning_that_a_filter_makes_an_error_is_caught():
    assert_right(catches_anything, backend="auto")
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert_right(catches_a_warning, backend="auto")


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_a_bracket_without_a_root_is_handled_in_the_piece(backend):
    optimize = pytest.importorskip("scipy.optimize")

    def f(x):
        total = 0.0
        for shift in np.linspace(-3.0, 3.0, 20):
            level = shift * x[0] + x[1]
            try:
                root = optimize.brentq(lambda r, c: r**3 + r - c, 0.0, 1.0, (level,), 1e-14)
            except ValueError:
                root = 0.5 * level
            total += root * x[2]
        return total

    assert_compiled(f, backend=backend)
