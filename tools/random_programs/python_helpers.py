"""What random programs leave to Python. It prints, so a call that is lost or repeated shows."""

import collections
import functools
import itertools
import logging

import numpy as np

from s2sad import non_differentiable

TALLY = {"turns": 0}
Counter, OrderedDict = collections.Counter, collections.OrderedDict
defaultdict = collections.defaultdict


class _Printer(logging.Handler):
    def emit(self, record):
        print(record.getMessage())


LOG = logging.getLogger("random_programs")
LOG.propagate = False
LOG.addHandler(_Printer())


def _announce(k):
    print("item", k)
    return True


def announced(items):
    return itertools.compress(items, map(_announce, itertools.count()))


def changing_types():
    return announced(itertools.cycle([0.5, 0.25, 1, 0.75, np.float64(-0.5), True]))


@functools.lru_cache
def ramp(size):
    return np.linspace(0.25, 1.0, size)


@non_differentiable
def side(value):
    print("side")
    return 1 if np.sum(value) > 0.137 else 2
