"""Every rule takes each of its function's parameters by keyword, and in the function's order."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from one_piece import assert_one_piece, assert_right
from scipy import linalg, signal, special
from test_every_rule import RULES, assert_same, name_of, plain, points

import s2sad
from s2sad.rules.registry import Composite, fits, signature_of

# The options that are refused unless they have their default values.
UNSUPPORTED = {
    **dict.fromkeys(("matmul", "vecdot", "matvec", "vecmat"), "casting order signature subok"),
    **dict.fromkeys(("fftfreq", "rfftfreq"), "xp"),
    **dict.fromkeys(("sph_harm_y", "sph_harm_y_all"), "diff_n"),
    "array": "ndmax",
    "as_strided": "check_bounds",
    "detrend": "overwrite_data",
    "filtfilt": "method irlen",
    "nextafter": "steps",
    "pow": "mod",
    "matrix_balance": "overwrite_a",
    "sliding_window_view": "subok writeable",
    "splint": "full_output",
    "yeojohnson": "nan_policy",
}
EVERYWHERE = {"device", "like"}  # the only device is "cpu", and that is taken


def parameters_of(function):
    if isinstance(function, np.ufunc) and not function.signature:
        return {}  # these share their options
    try:
        found = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}
    return {n: p for n, p in found.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def call_with(parameters, *names):
    """Return the least call that gives these parameters, with all that it can by keyword."""
    required = [name for name, p in parameters.items() if p.default is p.empty]
    by_position = [n for n in required if parameters[n].kind == parameters[n].POSITIONAL_ONLY]
    return len(by_position), [n for n in dict.fromkeys([*required, *names]) if n not in by_position]


def is_dropped(rule, name):
    code = getattr(rule, "definition", None)
    options = inspect.getclosurevars(code).nonlocals.get("options", ()) if code else ()
    return code and code.__name__ == "respelling" and name in [each[0] for each in options]


def short_name(function):
    return function.__qualname__ if hasattr(function, "__qualname__") else function.__name__


def test_every_rule_takes_every_parameter_by_keyword():
    refused, dropped = [], {}
    for rule in RULES:
        parameters = parameters_of(rule.function)
        for name, p in parameters.items():
            if p.kind != p.POSITIONAL_ONLY and name != "out":
                chosen = rule.for_call(*(call := call_with(parameters, name)))
                if not fits(signature_of(chosen), *call):
                    refused.append((name_of(rule.function), name))
                elif is_dropped(chosen, name) and name not in EVERYWHERE:
                    dropped.setdefault(short_name(rule.function), set()).add(name)
    assert refused == []
    unlisted = [(f, n) for f in dropped for n in dropped[f] - set(UNSUPPORTED.get(f, "").split())]
    assert not unlisted, str(unlisted)


def test_no_rule_has_a_parameter_in_the_place_of_another():
    misplaced = []
    for rule in RULES:
        own, taken = [
            [name for name, p in parameters.items() if p.kind < p.VAR_POSITIONAL]
            for parameters in (parameters_of(rule.function), signature_of(rule).parameters)
        ]
        if any(a != b and (b in own or a in taken) for a, b in zip(own, taken)):
            misplaced.append((name_of(rule.function), own, taken))
    assert misplaced == []


COMPOSITES = [
    rule
    for rule in RULES
    if isinstance(rule, Composite)
    and parameters_of(rule.function)
    and "_rotation_cy" not in name_of(rule.function)  # only SciPy calls these
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rule", COMPOSITES, ids=[name_of(r.function) for r in COMPOSITES])
def test_composite_agrees_with_its_function_when_every_default_is_spelt_out(rule):
    _, args, keywords, _ = next(points(rule))
    bound = inspect.signature(rule.function).bind(*args, **keywords)
    bound.apply_defaults()
    kinds = {name: p.kind for name, p in bound.signature.parameters.items()}
    names = [n for n, kind in kinds.items() if kind < inspect.Parameter.VAR_POSITIONAL]
    count = sum(kind == inspect.Parameter.POSITIONAL_ONLY for kind in kinds.values())
    count = len(bound.args) if len(bound.args) > len(names) else count
    args, keywords = bound.args[:count], dict(zip(names[count:], bound.args[count:])) | bound.kwargs
    keywords = {n: x for n, x in keywords.items() if n != "out" and "no value" not in repr(x)}
    try:
        expected = plain(rule.function)(*args, **keywords)
    except (TypeError, ValueError):
        return  # the function itself does not take what its signature says
    chosen = rule.for_call(len(args), keywords)
    while chosen.definition.__name__ == "respelling":  # see what it passes on
        cells = dict(zip(chosen.definition.__code__.co_freevars, chosen.definition.__closure__))
        function, cells["function"].cell_contents = rule.function, lambda *a, **k: (a, k)
        try:
            args, keywords = chosen.definition(*args, **keywords)
        finally:
            cells["function"].cell_contents = function
        chosen = rule.for_call(len(args), keywords)
    assert_same(plain(chosen.definition)(*args, **keywords), expected)


X = np.array([[-0.2, -0.1], [-0.3, -0.15]])
SPELLINGS = {
    "an operand of an elementwise rule": lambda x: special.lambertw(z=x, k=-1).real,
    "a later one, after a default": lambda x: special.lambertw(x, tol=1e-12).real,
    "an optional operand": lambda x: special.zeta(3.0, q=1 + x),
    "the first of a linear rule": lambda x: np.repeat(a=x, repeats=2, axis=0),
    "a general rule's, by another name": lambda x: linalg.expm(A=x),
    "a device": lambda x: np.asarray(x, dtype=None, device="cpu", like=None),
    "a default by position": lambda x: signal.detrend(x, 0, "constant", 0, False),
    "a layout": lambda x: np.einsum("ij,jk->ki", x, x, order="C", casting="safe"),
    "core axes": lambda x: np.matmul(x, x**2, axes=[(1, 0), (0, 1), (1, 0)]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_respelt_call_stays_in_its_piece(name):
    assert_one_piece(SPELLINGS[name], X)


@pytest.mark.parametrize("name", SPELLINGS)
def test_respelt_call_is_interpreted(name, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "promote")
    assert_right(SPELLINGS[name], X)


def test_option_that_a_rule_lacks_is_refused_by_name():
    with pytest.raises(s2sad.DifferentiationError, match="filtfilt with method="):
        s2sad.grad(lambda x: signal.filtfilt([1, 1], [2, 1], x, method="gust")[0])(np.ones(9))


@pytest.mark.parametrize("how", ["copy", "in place", "partition"])
def test_records_sort_by_a_field(how):
    def lightest(x):
        table = np.zeros(3, [("speed", float), ("mass", float)])
        table["speed"], table["mass"] = x**2, [2.0, 3.0, 1.0] * x
        if how == "in place":
            table.sort(order="mass")
        else:
            table = (
                np.sort(table, order="mass")
                if how == "copy"
                else np.partition(table, 0, order="mass")
            )
        return table["speed"][0] + table["mass"][0]

    assert_allclose(s2sad.grad(lightest)(np.array([1.0, 1.1, 1.2])), [0, 0, 3.4])
