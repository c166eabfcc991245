"""Write docs/coverage.md from the registry of rules: python tools/coverage_table.py"""

import contextlib
import importlib
import tempfile
import textwrap
import warnings
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
from rule_examples import draw, tree_map, written_out

import s2sad
from s2sad.api import route
from s2sad.compile.invocation import invoke
from s2sad.compile.whole import Mode, compile_whole
from s2sad.rules.registry import Composite, Constant, Example, all_rules, find_rule
from s2sad.rules.samples import real, signed
from s2sad.support.errors import CannotCompile

PAGE = Path(__file__).parent.parent / "docs" / "coverage.md"
WALKED = [
    "numpy",
    "numpy.linalg",
    "numpy.fft",
    "numpy.lib.stride_tricks",
    "numpy.ndarray",
    "numpy.random",
    "numpy.random.Generator",
    "math",
    "cmath",
]
LISTED = [
    "scipy.special",
    "scipy.linalg",
    "scipy.linalg.blas",
    "scipy.linalg.lapack",
    "scipy.fft",
    "scipy.fftpack",
    "scipy.signal",
    "scipy.ndimage",
    "scipy.sparse.linalg",
    "scipy.sparse.csgraph",
    "scipy.spatial.distance",
    "scipy.integrate",
    "scipy.optimize",
    "scipy.stats",
    "scipy.interpolate",
]

RULE, DEFINED, CONSTANT = "Has a rule", "Defined through other functions", "Constant"
FIXED = "Constant; refused if an argument is differentiated"
SOURCE, COMPILER = "Followed through its source", "Known to the compiler itself"
NO_FLOATS = "Takes no differentiated value"
TEXT = "Makes text; parsing a number later in the call is refused"
BYTES = "Refused, since it exposes or reinterprets bytes"
FILES = "Refused, since what is read back would have lost its derivative"
MATRIX = "Refused, since `np.matrix` changes what operators mean"
OPAQUE = "Refused, since compiled code would read the elements unseen"

# Why each public name that has no rule needs none.
WITHOUT_RULE = {
    "numpy": {
        SOURCE: """poly poly1d polyadd polyder polydiv polyfit polyint polymul polysub roots
            trapz trim_zeros ndenumerate""",
        COMPILER: "vectorize",
        TEXT: """array2string array_repr array_str format_float_positional format_float_scientific
            savetxt""",
        BYTES: "frombuffer from_dlpack ndarray recarray record void memmap",
        FILES: "save savez savez_compressed",
        MATRIX: "matrix asmatrix bmat",
        OPAQUE: "nditer nested_iters broadcast frompyfunc",
        NO_FLOATS: """base_repr binary_repr busday_count busday_offset busdaycalendar is_busday
            datetime64 timedelta64 datetime_as_string datetime_data bytes_ str_ object_ character
            complexfloating flexible floating generic inexact integer number signedinteger
            unsignedinteger flatiter ufunc einsum_path errstate geterr geterrcall seterr seterrcall
            getbufsize setbufsize get_printoptions set_printoptions printoptions fromfile fromregex
            fromstring genfromtxt load loadtxt get_include info show_config show_runtime test
            mintypecode typename ndindex in1d""",
    },
    "numpy.linalg": {NO_FLOATS: "LinAlgError test"},
    "numpy.fft": {NO_FLOATS: "test"},
    "numpy.ndarray": {
        COMPILER: "dtype ndim shape size view",
        BYTES: "byteswap ctypes data getfield setfield tobytes tostring",
        FILES: "dump dumps tofile",
        OPAQUE: "resize to_device",
        NO_FLOATS: "base setflags itemset newbyteorder ptp",  # the last three only raise
    },
    "numpy.random": {
        NO_FLOATS: """BitGenerator Generator MT19937 PCG64 PCG64DXSM Philox SFC64 SeedSequence bytes
            get_bit_generator get_state set_bit_generator set_state random_integers test"""
    },
    "numpy.random.Generator": {NO_FLOATS: "bit_generator bytes spawn"},
}

# For functions that have no rule, or whose rule has no example with a differentiated argument.
LINE, CUBIC = real(signed(2)), real(signed(4))
EXAMPLES = {
    **dict.fromkeys((np.polyadd, np.polydiv, np.polymul, np.polysub), [(CUBIC, LINE)]),
    **dict.fromkeys((np.polyder, np.polyint, np.trim_zeros, np.ndenumerate), [(CUBIC,)]),
    np.fromfunction: [Example((lambda i, a: a * i, (2,)), {"a": LINE})],
    np.polyfit: [(CUBIC, CUBIC, 1)],
}
ATTEMPTS = 3  # a piece whose trap has fired may be compiled again without it
NEVER, SOMETIMES = "†", "‡"

INTRODUCTION = """\
# Library coverage

Generated from the registry by `python tools/coverage_table.py`. A call with an argument that its
rule does not take is refused, unless that has its default value.
A call with no differentiated argument always runs as it stands.
To add a function, see [Writing a rule](rules.md).

The methods `reduce`, `accumulate`, `outer`, `reduceat` and `at` are covered for every ufunc below
that has a rule. So are `minmax`, `top_k` and the `descending` option of the sorts, in the releases
of NumPy that have them.

A call stays in its [compiled piece](guide.md#making-it-fast) unless its name is marked. The tool
finds the marks by differentiating each rule's examples. A solver's mark therefore speaks for the
options in its example, which are often the rarer ones.

| mark | meaning |
| --- | --- |
| † | the call is interpreted, and so is a loop that holds it |
| ‡ | likewise with some arguments |

`np.r_`, `np.c_`, `np.mgrid`, `np.ogrid`, `np.s_` and `np.vectorize` are compiled too, as is a call
of a `poly1d` or of a series from `numpy.polynomial`. The rest of that package is followed through
its source. [Structured values](structured.md) has splines, sparse matrices and distributions.
"""
SCIPY = """\
## SciPy

Each module's rules load when the program has imported that module. A function that is not listed
is followed through its source, and refused where that reaches compiled code.
"""
NOTES = {
    "scipy.integrate": "`solve_ivp` stays in its piece too, unless its result is handed on"
    " whole, or it has events or dense output. See [SciPy's"
    " solvers](solvers.md).",
    "scipy.optimize": "`root` and `root_scalar` stay in their piece too, unless their result is"
    " handed on whole. See [SciPy's solvers](solvers.md).",
    "scipy.stats": "Also `pdf`, `pmf`, `cdf`, `sf`, their logarithms, `ppf` and `isf`, frozen or"
    " not, of {distributions}; and the densities of `multivariate_normal`, `dirichlet` and"
    " `gaussian_kde`. Other distributions, moments, entropies and draws follow SciPy's source,"
    " except where that takes a short cut at one value: `genextreme`, `genpareto`, `kappa4`,"
    " `skewnorm`, `pearson3`, `gennorm`, `genlogistic`, `triang` and `ncx2` are defined again"
    " there.",
    "scipy.interpolate": "Also the evaluation of `PPoly` (so `CubicSpline` and"
    " `PchipInterpolator`), `BPoly`, `BSpline`, `NdBSpline`, `interp1d`,"
    " `RegularGridInterpolator` and FITPACK's splines (`splev`, `splint`, `sproot`,"
    " `UnivariateSpline`, `RectBivariateSpline`), and the roots of a `PPoly`."
    " [Interpolants and fitted splines](rules.md#interpolants-and-fitted-splines) has `griddata`,"
    " radial functions and smoothing.",
    "scipy.sparse.linalg": "Sparse matrices and direct solves are in"
    " [Structured values](structured.md).",
    "scipy.spatial.distance": "Also `Rotation` of `scipy.spatial.transform`: its conversions,"
    " `apply`, `inv`, `magnitude`, `mean`, `align_vectors`, products and powers; and the volume,"
    " area and planes of a `ConvexHull`. Those are interpreted.",
}


def resolve(path):
    if path.rpartition(".")[2] in ("ndarray", "Generator"):
        module, _, name = path.rpartition(".")
        return getattr(importlib.import_module(module), name)
    return importlib.import_module(path)


def public_names(path):
    owner = resolve(path)
    is_whole = path.endswith(("blas", "lapack"))  # their `__all__` leaves out the routines
    listed = dir(owner) if is_whole else getattr(owner, "__all__", dir(owner))
    names = [name for name in listed if not name.startswith("_")]
    return sorted(n for n in set(names) if isinstance(owner, type) or callable(getattr(owner, n)))


def status(path, name):
    """Say how a function is treated, or return None if nothing says."""
    rule = find_rule(getattr(resolve(path), name))
    if rule is None:
        reasons = WITHOUT_RULE.get(path, {})
        return next((reason for reason, names in reasons.items() if name in names.split()), None)
    if isinstance(rule, Constant):
        return FIXED if rule.fixed else CONSTANT
    return DEFINED if isinstance(rule, Composite) else RULE


def is_one_piece(function, written):
    """Differentiate a call with one example's arguments, and tell whether that needed no tape."""
    spec = written if isinstance(written, Example) else Example(written)
    draws = partial(draw, rng=np.random.default_rng(1), imaginary=False)
    args, keywords = tree_map(draws, (spec.args, spec.keywords))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        call, inputs = written_out(function, spec, args, keywords, Path(folder, "call.py"))
        if not inputs:
            return None
        wrt = tuple(range(len(inputs)))
        for _ in range(ATTEMPTS):
            found = compile_whole(invoke(call, inputs, {}, wrt), Mode.VJP)
            if isinstance(found, CannotCompile) or not found[0].piece.attempts:
                return not isinstance(found, CannotCompile)
            counting = mock.patch.object(route, "Interpreted", wraps=route.Interpreted)
            with counting as interpreter, contextlib.suppress(s2sad.DifferentiationError):
                s2sad.vjp(call, wrt)(*inputs)
            if not interpreter.called:
                return True
        return False


@cache
def mark(function):
    """Return the sign for a function whose examples do not all stay in the piece."""
    rule = find_rule(function)
    if isinstance(rule, Constant):
        return ""
    examples = EXAMPLES.get(function, rule.examples if rule else ())
    outcomes = {is_one_piece(function, written) for written in examples} - {None}
    if examples and outcomes != {True}:
        return SOMETIMES if True in outcomes else NEVER
    return ""


def section(path, level):
    groups = {kind: [] for kind in (RULE, DEFINED, CONSTANT, FIXED)}
    for name in public_names(path):
        if kind := status(path, name):
            groups.setdefault(kind, []).append(f"`{name}`{mark(getattr(resolve(path), name))}")
    rows = [f"| {kind} | {', '.join(names)} |\n" for kind, names in groups.items() if names]
    return f"{level} {path}\n\n| treatment | names |\n| --- | --- |\n{''.join(rows)}"


def page():
    all_rules()
    from s2sad.rules.scipy.distributions import BY_NAME

    parts = [INTRODUCTION, *(section(path, "##") for path in WALKED), SCIPY]
    for path in LISTED:
        parts.append(section(path, "###"))
        if path in NOTES:
            note = NOTES[path].format(distributions=", ".join(f"`{name}`" for name in BY_NAME))
            parts.append(textwrap.fill(note, 100) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
    print(f"wrote {PAGE} for NumPy {np.__version__}")
