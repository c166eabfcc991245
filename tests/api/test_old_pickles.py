"""Transformed functions that the first release pickled still open."""

import math
import pickle

import pytest

# What `pickle.dumps(s2sad.grad(math.sin), 0)` gave, with a gap for the class.
PICKLE = (
    b"cs2sad.api.transformed\n_restored\n(cs2sad.api.%b\ncmath\nsin\nI00\n"
    b"ccopy_reg\n_reconstructor\np3\n(cs2sad.api.transformed\nOptions\nc__builtin__\nobject\np5\nNtR"
    b"(dVwrt\nI0\nsVhas_aux\nI00\nsVbackend\nVauto\np12\nsVoutputs\n(tsVmode\ng12\nsVsparse\nI00\n"
    b"sVmemory\nNsVpasses\nNsVdebug_nans\nI00\nsb"
    b"g3\n(cs2sad.api.luggage\nLuggage\ng5\nNtR(dVregistrations\n(lsVsources\n(lsbtR."
)


@pytest.mark.parametrize(
    ("cls", "call", "expected"),
    [
        (b"transformed\nGrad", lambda g: g(1.0), math.cos(1)),
        (b"transformed\nValueAndGrad", lambda g: g(1.0)[1], math.cos(1)),
        (b"transformed\nVjp", lambda g: g(1.0)[1](1.0), math.cos(1)),
        (b"directional\nJvp", lambda g: g(1.0, tangent=1.0)[1], math.cos(1)),
        (b"directional\nHvp", lambda g: g(1.0, tangent=1.0), -math.sin(1)),
        (b"matrices\nJacobian", lambda g: g(1.0), math.cos(1)),
        (b"matrices\nHessian", lambda g: g(1.0), -math.sin(1)),
    ],
)
def test_an_old_pickle_opens(cls, call, expected):
    assert call(pickle.loads(PICKLE % cls)) == pytest.approx(expected)
