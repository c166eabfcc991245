import copy
import warnings

import numpy as np
import pytest

from s2sad.backends import llvm, python
from s2sad.ir.types import type_of
from s2sad.specialise import inline_typed


class Compiled:
    """A plain function as a kernel. It counts the calls that the kernel gives up."""

    def __init__(self, function, *examples):
        self.function, self.bail_outs = function, 0
        self.ir = inline_typed(function, [type_of(example) for example in examples])
        self.run = llvm.load(self.ir, self._fallback)

    def _fallback(self, ir):
        loaded = python.load(ir, guarded=True)

        def run(*args):
            self.bail_outs += 1
            return loaded(*args)

        return run

    @property
    def call_backs(self):
        return [op.function for op in llvm.call_backs(self.ir)]

    def check(self, *args, bails=False, rtol=1e-13):
        """Compare the results, their types and the arguments afterwards with a plain call's."""
        plain_args, before = copy.deepcopy(args), self.bail_outs
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            wanted = self.function(*plain_args)
            got = self.run(*args)
        wanted = wanted if isinstance(wanted, tuple | list) else (wanted,)
        for k, (a, b) in enumerate(zip((*got, *args), (*wanted, *plain_args), strict=True)):
            assert (type(a), np.shape(a)) == (type(b), np.shape(b)), f"item {k}"
            if np.asarray(b).dtype.kind in "fc":
                assert np.asarray(a).dtype == np.asarray(b).dtype, f"item {k}"
                tolerance = max(rtol, 30 * np.finfo(np.asarray(b).dtype).eps)
                np.testing.assert_allclose(a, b, tolerance, tolerance / 10, err_msg=f"item {k}")
            elif not isinstance(b, np.random.Generator):
                np.testing.assert_array_equal(a, b, err_msg=f"item {k}", strict=True)
        assert self.bail_outs - before == bails
        return got


@pytest.fixture
def compiled():
    return Compiled


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def compilations(monkeypatch):
    """List each module that is compiled, rather than found in a cache."""
    from s2sad.backends.llvm import library, threads
    from s2sad.backends.llvm.assembly import jit

    threads.configure()
    library.install()
    made, real = [], jit._compile
    monkeypatch.setattr(jit, "_compile", lambda *args: made.append(args[0]) or real(*args))
    return made
