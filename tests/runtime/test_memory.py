from itertools import product

import numpy as np

from s2sad.runtime.memory import overruns


def test_an_overrun_is_foreseen_exactly_where_numpy_differs_from_a_copy():
    walks = list(product(range(8, 14), [-3, -2, -1, 1, 2, 3]))
    found = 0
    for (first, step), (start, pace) in product(walks, walks):
        memory = np.arange(24.0)
        target, source = memory[first::step][:3], memory[start::pace][:3]
        expected, foreseen = source.copy(), overruns(target, source)
        target[...] = source
        assert foreseen == (not np.array_equal(target, expected)), (first, step, start, pace)
        found += foreseen
    assert found
